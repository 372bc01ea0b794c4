//! A copy is a project with one flow, which has no name.

use std::path::Path;

use towpath_core::{Error, Result};
use towpath_deliver::{Load, Strategy};
use towpath_engine::{Engine, RunOptions};
use towpath_files::{FileOptions, Format, Kind};
use towpath_lake::Lake;
use towpath_project::{Connection, Flow, Location, Pattern, Project, Reference, Role, TABLE};

use super::{run, verify};
use crate::Exit;
use crate::arguments::{Common, Copy, FileFlags, Flows};
use crate::progress::Progress;

pub fn copy(arguments: Copy, common: &Common) -> Result<Exit> {
    let (from, to) = connections(&arguments.from, &arguments.to, arguments.files)?;
    if to.location == Location::Standard && (common.json || arguments.verify) {
        return Err(Error::usage("--json and --verify cannot go with a copy to standard output")
            .hint("--format json writes the rows as JSON"));
    }
    let mut to = to;
    if let Some(topics) = &mut to.topics {
        if arguments.verify || arguments.load.as_ref().is_some_and(|load| *load != Load::Append) {
            return Err(Error::usage("a topic can only be appended to, and has no table to verify"));
        }
        topics.role = Role::Writer;
    }
    let load = arguments.load.clone().unwrap_or(if to.topics.is_some() { Load::Append } else { Load::Replace });
    if arguments.missing.is_some() && load != Load::Upsert {
        return Err(Error::usage("--missing goes with --load upsert"));
    }
    let (is_sent, to) = (to.topics.is_some(), target(to, arguments.name.as_deref())?);
    let mut from = sources(from, &arguments.tables)?;
    let exclude: Vec<_> = arguments.exclude.iter().map(|text| Pattern::new(text)).collect();
    if !to.is_per_table() && from.iter().any(|from| from.pattern().is_wild()) {
        from = narrowed(from, &exclude, &to, arguments.name.is_some())?;
    }
    let strategy = Strategy {
        key: arguments.key.iter().map(|name| name.trim().to_owned()).collect(),
        missing: arguments.missing.unwrap_or_default(),
        ..Strategy::of(load)
    };
    let (on_error, allow_empty) = (arguments.on_error.unwrap_or_default(), arguments.allow_empty);
    let flow = Flow { exclude, on_error, allow_empty, ..Flow::new("", from, to, strategy) };

    let engine = Engine::new(Project { flows: vec![flow], ..Project::default() }, common.memory);
    let date = arguments.date.unwrap_or_else(|| engine.default_date());
    let options = RunOptions {
        force: arguments.force,
        only_into_empty: arguments.load.is_none() && !is_sent,
        ..RunOptions::on(date)
    };
    let progress = Progress::new(common.find_project().map(|folder| run::start(&folder, "")).transpose()?);
    match run::execute(&engine, &options, &progress, common.json)? {
        Exit::Done if arguments.verify => {
            verify::verify(&engine, &Flows { names: Vec::new(), date: Some(date) }, common.json)
        }
        exit => Ok(exit),
    }
}

/// Deals the flags for files to the two sides.
fn connections(from: &str, to: &str, flags: FileFlags) -> Result<(Connection, Connection)> {
    let FileFlags {
        format,
        text,
        to_format,
        to_encoding,
        to_separator,
        to_widths,
        compression,
        to_flag_file,
        layout,
        metastore,
    } = flags;
    let open = |text, options| Connection::unnamed(text, Path::new(""), options);
    let as_files = |text| {
        open(text, FileOptions { format: Some(Format::Csv), ..FileOptions::default() }).map(|side| side.location)
    };
    let kind = |text| match as_files(text) {
        Ok(Location::File(path)) => Kind::of(&path),
        _ => Kind::of(Path::new("")),
    };
    let has_format = |text| kind(text).is_known();
    let hive = FileOptions { layout, metastore, ..FileOptions::default() };
    let is_hive_written = hive.is_hive() && matches!(as_files(to), Ok(Location::Folder(_)));
    let is_hive_read = hive.is_hive() && !is_hive_written;
    let could_be_files = |text| {
        open(text, FileOptions { format: Some(Format::Csv), ..FileOptions::default() })
            .is_ok_and(|side| side.holds_files())
    };
    let is_lake = || {
        Lake::is_table(Path::new(from))
            || towpath_files::disk::entries(Path::new(from))
                .is_ok_and(|entries| entries.iter().any(|table| Lake::is_table(table)))
    };
    let to_needs_format = to_format.is_none() && could_be_files(to) && !has_format(to);
    // Standard input can tell its own format, and standard output cannot.
    let from_needs_format = could_be_files(from) && !(has_format(from) || is_lake() || [from, to] == ["-"; 2]);
    let is_format_from =
        (from_needs_format && !is_hive_written) || (!to_needs_format && could_be_files(from) && has_format(from));
    let (from_format, format) = if is_format_from { (format, None) } else { (None, format) };

    let mut text = text.options();
    let reads_text = match from_format.or(kind(from).format) {
        Some(format) => !format.describes_itself() || kind(from).compression.is_some(),
        None => from == "-" || is_hive_read || matches!(as_files(from), Ok(Location::File(_))),
    };
    // A setting that only the written format has is for that.
    let (read_format, written_format) = (from_format.or(kind(from).format), to_format.or(format).or(kind(to).format));
    let is_written = |own| written_format == Some(own) && read_format.is_some_and(|read| read != own);
    let own = FileOptions {
        sheet: text.sheet.take_if(|_| is_written(Format::Xlsx)),
        row_path: text.row_path.take_if(|_| is_written(Format::Xml)),
        ..FileOptions::default()
    };
    let (read, written) = if reads_text { (text, FileOptions::default()) } else { (FileOptions::default(), text) };
    let written = FileOptions {
        format: to_format.or(format),
        encoding: to_encoding,
        separator: to_separator,
        widths: to_widths,
        compression,
        flag_file: to_flag_file,
        ..own
    }
    .or(&written);
    let (read, written) = if is_hive_read { (read.or(&hive), written) } else { (read, written.or(&hive)) };
    let (from, to) = (open(from, FileOptions { format: from_format, ..read })?, open(to, written)?);
    if !to.holds_files() && to.options != FileOptions::default() {
        return Err(Error::usage("there are options for files, but no file that they could be for"));
    }
    Ok((from, to))
}

/// A Delta table's own folder, as its lake and its name.
fn lake_table(connection: &Connection) -> Option<Reference> {
    let Location::Folder(folder) = &connection.location else { return None };
    let folder = Some(folder).filter(|folder| Lake::is_table(folder) && connection.is_lake())?;
    let lake = Connection {
        location: Location::Folder(folder.parent()?.join(if folder.components().count() == 1 { "." } else { "" })),
        ..connection.clone()
    };
    Some(Reference { connection: lake, name: towpath_core::TableName::bare(folder.file_name()?.to_str()?) })
}

pub fn sources(from: Connection, tables: &[String]) -> Result<Vec<Reference>> {
    match (lake_table(&from), tables) {
        (Some(table), _) => Ok(vec![table]),
        _ if from.is_one_table() => Ok(vec![Reference::new(from, "file")?]),
        (None, []) => Ok(vec![Reference::new(from, "*")?]),
        (None, tables) => tables.iter().map(|table| Reference::new(from.clone(), table)).collect(),
    }
}

fn target(to: Connection, name: Option<&str>) -> Result<Reference> {
    lake_table(&to).map_or_else(|| Reference::new(to, name.unwrap_or(TABLE)), Ok)
}

/// A pattern that goes to one target stands for its only table, unless `--as` asks for all of them as shards.
fn narrowed(from: Vec<Reference>, exclude: &[Pattern], to: &Reference, is_named: bool) -> Result<Vec<Reference>> {
    let engine = Engine::new(Project::default(), None);
    let mut tables = from.iter().map(|from| engine.tables(from)).collect::<Result<Vec<_>>>()?.concat();
    tables.retain(|table| !exclude.iter().any(|pattern| pattern.matches(&table.name.name)));
    match tables.len() {
        1 => Ok(tables),
        _ if is_named => Ok(from),
        count => Err(Error::usage(format!("there are {count} tables to copy, and {} holds one", to.label()))
            .hint("choose one with --table, or put {table} in the target's name")),
    }
}
