//! Writes a file again with other columns.

use std::path::Path;

use towpath_core::{Alteration, Changes, Error, Result, Table, fit};

use super::checkpoints;
use super::output::Output;
use super::stage::Stored;
use crate::{FileOptions, Format, disk, source};

pub fn alter(path: &Path, table: &Table, options: &FileOptions, alterations: &[Alteration]) -> Result<()> {
    let format = source::format_of(path, options)?;
    // Text holds any value, and JSON leaves out a key that has none.
    let matters = |alteration: &&Alteration| match alteration {
        Alteration::Rename { .. } => true,
        Alteration::Add(_) => !format.is_json(),
        Alteration::Widen(_) | Alteration::AllowNull(_) => format == Format::Parquet,
    };
    if !alterations.iter().any(|alteration| matters(&alteration)) {
        return Ok(());
    }
    let stored = Stored::open(path.to_owned(), format, options.clone(), table)?;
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
    checkpoints::prepare(path, finished.file.path(), None)?;
    finished.file.move_to(path)?;
    disk::sync_folder(disk::folder_of(path))
}
