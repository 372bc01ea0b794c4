//! Commits that write stored rows again: with other columns, or in fewer files.

use std::collections::BTreeMap;

use towpath_core::{Alteration, Changes, Error, Result, ScanRequest, Table, fit};

use crate::commit::{COMPACTION, Commit};
use crate::log::{LogFile, Snapshot};
use crate::schema;

/// So many files of about one size become one. Each row is thus written again only a few times.
const FILES_PER_TIER: usize = 8;
const SMALLEST_TIER_BYTES: i64 = 64 << 10;
const LARGE_BYTES: i64 = 32 << 20;

fn partition_of(file: &LogFile) -> BTreeMap<&String, &Option<String>> {
    file.partition.iter().collect()
}

/// The small files that are due to be merged.
pub fn crowded<'a>(files: impl Iterator<Item = &'a LogFile>) -> Vec<LogFile> {
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for file in files.filter(|file| file.size < LARGE_BYTES) {
        let tier = (file.size / SMALLEST_TIER_BYTES).checked_ilog(FILES_PER_TIER as i64);
        tiers.entry((partition_of(file), tier)).or_default().push(file.clone());
    }
    tiers.into_values().filter(|tier| tier.len() >= FILES_PER_TIER).flatten().collect()
}

/// `commit` is empty, and follows `base`.
pub fn compact(mut commit: Commit, base: &Snapshot) -> Result<Commit> {
    commit.operation = COMPACTION;
    rewrite(commit, base, crowded(base.files.iter()), &base.table)
}

/// Delta's readers cannot follow a rename or a wider type, so for those every file is written again.
pub fn alter(mut commit: Commit, base: &Snapshot, alterations: &[Alteration]) -> Result<Commit> {
    let mut renamed = base.table.clone();
    for alteration in alterations {
        alteration.apply(&mut commit.table)?;
        matches!(alteration, Alteration::Rename { .. }).then(|| alteration.apply(&mut renamed)).transpose()?;
    }
    let mut kept = base.table.columns.iter().zip(&commit.table.columns);
    let is_same = kept.all(|(old, new)| old.name == new.name && schema::type_name(old.ty) == schema::type_name(new.ty));
    commit.operation = "CHANGE COLUMN";
    rewrite(commit, base, if is_same { Vec::new() } else { base.files.clone() }, &renamed)
}

/// `renamed` is the stored table with the names that the commit's has.
fn rewrite(mut commit: Commit, base: &Snapshot, mut files: Vec<LogFile>, renamed: &Table) -> Result<Commit> {
    let (request, renamed) = (ScanRequest::whole(schema::stored(&base.table)), schema::stored(renamed));
    let written = schema::stored(&commit.table).project(&commit.in_files());
    files.sort_by(|a, b| partition_of(a).cmp(&partition_of(b)));
    for partition in files.chunk_by(|a, b| a.partition == b.partition) {
        let output = commit.output();
        for file in partition {
            base.data_file(file)?.read_positions(&request, |rows, _| {
                let changes = fit::conform(Changes::inserts(rows), &renamed, &written)?;
                match changes.flaws.first() {
                    None if !request.findings.has_revisions() => output.push(changes.rows),
                    _ => Err(Error::failed(format!("{} holds a value that its column's type cannot", file.path))),
                }
            })?;
        }
        commit.add(output, partition[0].partition.clone())?;
    }
    commit.removed = files;
    Ok(commit)
}
