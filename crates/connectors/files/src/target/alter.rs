//! Writes a file again with other columns.

use std::path::Path;

use towpath_core::{Alteration, Changes, Error, Result, Table, fit};

use towpath_places::Expecting;

use super::checkpoints;
use super::output::Output;
use super::stage::Stored;
use crate::Files;

pub fn alter(
    files: &Files,
    path: &Path,
    table: &Table,
    alterations: &[Alteration],
    expecting: Expecting,
) -> Result<()> {
    let options = files.options_for(&table.name);
    let format = files.format_to_write(path, &options)?;
    // Text holds any value, and JSON leaves out a key that has none.
    let matters = |alteration: &&Alteration| match alteration {
        Alteration::Rename { .. } => true,
        Alteration::Add(_) => !format.is_json(),
        Alteration::Widen(_) | Alteration::AllowNull(_) => format.is_typed(),
    };
    if !alterations.iter().any(|alteration| matters(&alteration)) {
        return Ok(());
    }
    let stored = Stored::open(files, path, format, options, table)?;
    let (mut renamed, mut altered) = (stored.whole().clone(), stored.whole().clone());
    for alteration in alterations.iter().filter(matters) {
        alteration.apply(&mut altered)?;
        matches!(alteration, Alteration::Rename { .. }).then(|| alteration.apply(&mut renamed)).transpose()?;
    }
    let output = Output::create(Some(path), altered.clone(), format, &stored.options)?;
    let mut part = output.part(0);
    stored.read(&mut |rows, _| {
        let mut changes = fit::conform(Changes::inserts(rows), &renamed, &altered)?;
        changes.flaws.pop().map_or_else(|| part.write_all(&changes.rows), |flaw| Err(Error::failed(flaw.reason)))
    })?;
    part.finish()?;
    let finished = output.finish()?;
    checkpoints::prepare(&files.site, path, finished.file.path(), None)?;
    files.site.put(finished.file, path, expecting)
}
