mod html;

use towpath_clean::profile::{ColumnProfile, Counted, Profile};
use towpath_core::{Error, Result, names};
use towpath_engine::Engine;
use towpath_project::{Project, Reference};

use crate::arguments::{self, Common, Report};
use crate::progress::Progress;
use crate::{Exit, output};

const SHOWN_CHARS: usize = 20;

pub fn profile(arguments: arguments::Profile, common: &Common) -> Result<Exit> {
    let arguments::Profile { from, tables, format, from_format, files } = arguments;
    let project = common.find_project().map(|folder| Project::load(&folder)).transpose()?.unwrap_or_default();
    let (name, table) = from.split_once('.').map_or((&*from, None), |(name, table)| (name, Some(table.to_owned())));
    let patterns = match project.connection(name).ok().filter(|_| !std::path::Path::new(&from).is_file()) {
        Some(connection) => {
            super::copy::sources(connection.clone(), &table.into_iter().chain(tables).collect::<Vec<_>>())?
        }
        None => super::copy::sources(
            towpath_project::Connection::unnamed(
                &from,
                "".as_ref(),
                towpath_files::FileOptions { format: from_format, ..files.options() },
            )?,
            &tables,
        )?,
    };
    let engine = Engine::new(project, common.memory);
    let tables: Vec<Reference> =
        patterns.iter().map(|pattern| engine.tables(pattern)).collect::<Result<Vec<_>>>()?.concat();
    if tables.is_empty() {
        return Err(Error::failed(format!("there is no file {from}")));
    }
    let profiles = engine.profile(&tables, &Progress::new(None))?;
    match format {
        Report::Html => output::print(html::page(&profiles))?,
        Report::Table if !common.json => profiles.iter().try_for_each(print)?,
        Report::Table | Report::Json => output::print_json(&profiles)?,
    }
    Ok(Exit::Done)
}

fn short(text: &str) -> String {
    text.chars().take(SHOWN_CHARS).chain(text.chars().nth(SHOWN_CHARS).map(|_| '…')).collect()
}

/// What stands before an estimate.
fn about(column: &ColumnProfile) -> &'static str {
    if column.estimates.is_empty() { "" } else { "~" }
}

fn share(own: &Counted, column: &ColumnProfile, rows: u64) -> String {
    format!("{}{:.0}%", about(column), 100.0 * own.rows as f64 / rows as f64)
}

/// What is said of a table besides its columns.
fn findings(profile: &Profile) -> Vec<String> {
    let unreadable = (profile.unreadable > 0)
        .then(|| format!("{} could not be read", names::counted(profile.unreadable, "more row")));
    let future = profile.columns.iter().filter_map(|column| {
        column
            .future
            .filter(|rows| *rows > 0)
            .map(|rows| format!("in the future: {} of {}", names::counted(rows, "value"), column.name))
    });
    let keys = profile.keys.iter().map(|key| format!("candidate key: {}", key.columns.join(", ")));
    let foreign = profile.foreign_keys.iter().map(|key| {
        let found = key.found.map_or("by its name and range".to_owned(), |found| {
            format!("{}{:.0}% of its values", if key.is_estimate { "~" } else { "" }, 100.0 * found)
        });
        format!("likely foreign key: {} to {} of {} ({found})", key.column, key.key, key.table)
    });
    unreadable.into_iter().chain(future).chain(keys).chain(foreign).collect()
}

fn checks(profile: &Profile) -> String {
    profile.checks.iter().fold("checks:".to_owned(), |text, check| format!("{text}\n  - {check}"))
}

fn print(profile: &Profile) -> Result<()> {
    output::print(format_args!("{}: {}", profile.table, names::counted(profile.rows, "row")))?;
    let row = |column: &ColumnProfile| {
        let commonest = |all: &[Counted]| {
            all.first()
                .map(|own| format!("{} ({})", short(&own.value), share(own, column, profile.rows)))
                .unwrap_or_default()
        };
        let quartiles = column.quantiles.get(1..4).map(|own| about(column).to_owned() + &own[1]);
        let [min, max] = [&column.min, &column.max].map(|end| end.as_deref().map(short).unwrap_or_default());
        let lengths = column.lengths.as_ref().map(|own| format!("{} to {}", own.min, own.max));
        let counts =
            [column.nulls.to_string(), column.blanks.to_string(), format!("{}{}", about(column), column.distinct)];
        let rest = [
            min,
            quartiles.unwrap_or_default(),
            max,
            lengths.unwrap_or_default(),
            commonest(&column.top),
            commonest(&column.patterns),
        ];
        [column.name.clone(), column.type_name.clone()].into_iter().chain(counts).chain(rest).collect()
    };
    let names =
        ["column", "type", "NULLs", "blanks", "distinct", "min", "median", "max", "length", "commonest", "pattern"];
    output::print_table(
        &names.map(|name| (name, ["NULLs", "blanks", "distinct"].contains(&name))),
        profile.columns.iter().map(row),
    )?;
    let estimates =
        profile.columns.iter().any(|column| !column.estimates.is_empty()).then(|| "~ marks an estimate".to_owned());
    estimates.into_iter().chain(findings(profile)).try_for_each(|line| output::print(output::tame(&line)))?;
    output::print(format_args!("{}\n", checks(profile)))
}
