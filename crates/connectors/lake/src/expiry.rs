//! Removes a table's old versions: the files that only they have, and then their entries in the log.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path};
use std::time::Duration;

use deltalake_core::kernel::{Action, DeletionVectorDescriptor};
use towpath_core::{Context, Result};

use crate::commit::CHECKPOINT_EVERY;
use crate::log::{self, Snapshot};
use crate::vectors;

const HOUR: Duration = Duration::from_secs(3600);
const USUAL_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// Under a stream, a week of versions would slow every reader. So by default only this many outlive an hour.
const STREAM_VERSIONS: u64 = 1000;

fn age(folder: &Path, version: u64) -> Option<Duration> {
    log::committed(folder, version).map(|time| time.elapsed().unwrap_or_default())
}

/// Has a table that is written all the time forget its removed files as soon as we delete them.
pub fn shorten_for_stream(base: &Snapshot, properties: &mut BTreeMap<String, String>) {
    if base
        .version
        .checked_sub(STREAM_VERSIONS)
        .and_then(|early| age(&base.folder, early))
        .is_some_and(|age| age < 24 * HOUR)
    {
        properties
            .entry("delta.deletedFileRetentionDuration".to_owned())
            .or_insert_with(|| "interval 1 hour".to_owned());
    }
}

/// Readers start from a checkpoint, so versions go only up to one that has expired itself.
pub fn expire(table: &Snapshot, retention: Option<Duration>) -> Result<()> {
    let (folder, doing) = (&table.folder, || format!("cannot remove the old versions of {}", table.folder.display()));
    let checkpoint = |version: u64| folder.join(log::FOLDER).join(format!("{version:020}.checkpoint.parquet"));
    let is_expired = |version: u64, age: Duration| match retention {
        Some(retention) => age > retention,
        None => age > USUAL_RETENTION || (age > HOUR && version + STREAM_VERSIONS < table.version),
    };
    let ages = (1..=table.version / CHECKPOINT_EVERY)
        .rev()
        .map(|at| at * CHECKPOINT_EVERY)
        .map_while(|version| Some((version, age(folder, version)?)));
    let Some((first_kept, _)) =
        { ages }.find(|&(version, age)| is_expired(version, age) && checkpoint(version).exists())
    else {
        return Ok(());
    };

    let paths = |path: &str, vector: Option<&DeletionVectorDescriptor>| {
        [Some(path.to_owned()), vector.and_then(vectors::file_name)].into_iter().flatten()
    };
    let actions = |version| {
        let text = std::fs::read_to_string(log::entry(folder, version)).context(doing)?;
        Ok::<Vec<Action>, towpath_core::Error>(
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
        )
    };
    let oldest =
        (0..=first_kept).rev().take_while(|&version| log::entry(folder, version).exists()).last().unwrap_or(first_kept);
    // A file may come back, with another vector or by a restore.
    let mut gone = HashSet::new();
    for version in oldest..=table.version {
        let actions = actions(version)?;
        for action in actions.iter().filter(|_| version <= first_kept) {
            let Action::Remove(removed) = action else { continue };
            gone.extend(paths(&removed.path, removed.deletion_vector.as_ref()));
        }
        for action in &actions {
            let Action::Add(added) = action else { continue };
            paths(&added.path, added.deletion_vector.as_ref()).for_each(|path| _ = gone.remove(&path));
        }
    }
    table.files.iter().flat_map(|file| paths(&file.path, file.vector.as_ref())).for_each(|path| _ = gone.remove(&path));
    let is_inside = |path: &String| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    let entries = (oldest..first_kept).flat_map(|version| [checkpoint(version), log::entry(folder, version)]);
    for path in gone.into_iter().filter(is_inside).map(|path| folder.join(path)).chain(entries) {
        match std::fs::remove_file(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            removed => removed.context(doing)?,
        }
    }
    Ok(())
}
