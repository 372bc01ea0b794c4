use std::path::Path;

use chrono::NaiveDate;
use towpath_core::{Result, names};
use towpath_deliver::{Load, Strategy};
use towpath_engine::{Engine, RunOptions};
use towpath_files::{FileOptions, Format};
use towpath_project::{Connection, Flow, Project, Reference};

use crate::arguments::{Common, Shown};
use crate::progress::Progress;
use crate::{Exit, output};

/// The most rows that a table on the screen shows.
const TABLE_ROWS: usize = 1000;

pub fn sql(query: &str, shown: Shown, date: Option<NaiveDate>, navigates: bool, common: &Common) -> Result<Exit> {
    let project = common.find_project().map(|folder| Project::load(&folder)).transpose()?.unwrap_or_default();
    let format = match shown {
        Shown::Table if !common.json => None,
        Shown::Csv => Some(Format::Csv),
        Shown::Jsonl => Some(Format::Jsonl),
        Shown::Table | Shown::Json => Some(Format::Json),
    };
    let to = Reference::new(
        Connection::unnamed("-", Path::new(""), FileOptions { format, ..FileOptions::default() })?,
        "result",
    )?;
    let flow = Flow {
        select: Some(query.to_owned()),
        allow_empty: true,
        ..Flow::new("", Vec::new(), to, Strategy::of(Load::Replace))
    };
    let flows = project.flows.iter().cloned().chain([flow]).collect();
    // A file's path in a query that is typed here is taken from here.
    let engine = Engine::new(Project { flows, folder: Default::default(), ..project }, common.memory);
    let engine = if navigates { engine } else { engine.without_navigation() };
    let date = date.unwrap_or_else(|| engine.default_date());
    if format.is_some() {
        let mut progress = Progress::new(None);
        progress.is_quiet = true;
        return super::run::execute(
            &engine,
            &RunOptions { flows: vec![String::new()], ..RunOptions::on(date) },
            &progress,
            false,
        );
    }
    let preview = engine.preview(query, date, TABLE_ROWS)?;
    let columns: Vec<_> = preview.columns.iter().map(|column| (column.name.as_str(), column.ty.is_number())).collect();
    output::print_table(
        &columns,
        preview.rows.into_iter().map(|row| row.into_iter().map(|cell| cell.unwrap_or("NULL".to_owned())).collect()),
    )?;
    if preview.has_more {
        output::log(format_args!(
            "these are the first {}; --format csv or json prints them all",
            names::counted(TABLE_ROWS as u64, "row")
        ));
    }
    Ok(Exit::Done)
}
