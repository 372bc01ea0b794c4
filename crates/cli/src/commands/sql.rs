use chrono::NaiveDate;
use towpath_core::{Result, names};
use towpath_engine::{Engine, Listing};
use towpath_files::Format;
use towpath_project::Project;

use crate::arguments::{Common, Shown};
use crate::{Exit, output};

/// The most rows that a table on the screen shows.
const TABLE_ROWS: usize = 1000;

pub fn sql(query: &str, shown: Shown, date: Option<NaiveDate>, navigates: bool, common: &Common) -> Result<Exit> {
    let project = common.find_project().map(|folder| Project::load(&folder)).transpose()?.unwrap_or_default();
    // A file's path in a query that is typed here is taken from here.
    let engine = Engine::new(Project { folder: Default::default(), ..project }, common.memory);
    let engine = if navigates { engine } else { engine.without_navigation() };
    show(&engine, engine.listing(query, date.unwrap_or_else(|| engine.default_date()))?, shown, common)
}

pub fn show(engine: &Engine, listing: Listing, shown: Shown, common: &Common) -> Result<Exit> {
    let format = match shown {
        Shown::Table if !common.json => return show_table(&listing).map(|()| Exit::Done),
        Shown::Csv => Format::Csv,
        Shown::Jsonl => Format::Jsonl,
        Shown::Table | Shown::Json => Format::Json,
    };
    engine.print(listing, format).map(|()| Exit::Done)
}

fn show_table(listing: &Listing) -> Result<()> {
    let preview = listing.preview(TABLE_ROWS)?;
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
    Ok(())
}
