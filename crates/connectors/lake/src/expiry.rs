//! Removes a table's old versions: the files that only they have, and then their entries in the log.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path};
use std::time::Duration;

use deltalake_core::kernel::{Action, DeletionVectorDescriptor};
use towpath_core::Result;
use towpath_places::Site;

use crate::commit::CHECKPOINT_EVERY;
use crate::log::{self, Snapshot, actions};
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

/// The files that an action names.
fn paths(path: &str, vector: Option<&DeletionVectorDescriptor>) -> impl Iterator<Item = String> + use<> {
    [Some(path.to_owned()), vector.and_then(vectors::file_name)].into_iter().flatten()
}

/// Deletes those of these files that are inside the table's folder, and that it does not have now.
fn delete_unused(site: &Site, folder: &Path, table: Option<&Snapshot>, mut files: HashSet<String>) -> Result<()> {
    let used = table.iter().flat_map(|table| &table.files).flat_map(|file| paths(&file.path, file.vector.as_ref()));
    used.for_each(|path| _ = files.remove(&path));
    let is_inside = |path: &&String| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    files.iter().filter(is_inside).try_for_each(|path| site.remove(&folder.join(path)))
}

/// Deletes the files that a killed run moved into a table for an entry that it never published.
pub fn discard(site: &Site, folder: &Path, table: Option<&Snapshot>, entry: &Path) -> Result<()> {
    let added = actions(entry)?.into_iter().flat_map(|action| match action {
        Action::Add(added) => paths(&added.path, added.deletion_vector.as_ref()).collect(),
        _ => Vec::new(),
    });
    delete_unused(site, folder, table, added.collect())
}

/// Readers start from a checkpoint, so versions go only up to one that has expired itself.
pub fn expire(table: &Snapshot, retention: Option<Duration>) -> Result<()> {
    let folder = &table.folder;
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

    let oldest =
        (0..=first_kept).rev().take_while(|&version| log::entry(folder, version).exists()).last().unwrap_or(first_kept);
    // A file may come back, with another vector or by a restore.
    let mut gone = HashSet::new();
    for version in oldest..=table.version {
        let actions = actions(&log::entry(folder, version))?;
        for action in &actions {
            let Action::Remove(removed) = action else { continue };
            for path in paths(&removed.path, removed.deletion_vector.as_ref()) {
                _ = if version <= first_kept { gone.insert(path) } else { gone.remove(&path) };
            }
        }
        for action in &actions {
            let Action::Add(added) = action else { continue };
            paths(&added.path, added.deletion_vector.as_ref()).for_each(|path| _ = gone.remove(&path));
        }
    }
    delete_unused(&table.site, folder, Some(table), gone)?;
    (oldest..first_kept).try_for_each(|version| {
        table.site.remove(&checkpoint(version)).and_then(|()| table.site.remove(&log::entry(folder, version)))
    })
}
