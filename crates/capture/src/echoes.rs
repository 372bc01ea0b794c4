//! Keeps a change from going back to where it came from.

use std::collections::BTreeSet;

use roaring::RoaringTreemap;
use towpath_core::prints::Prints;
use towpath_core::{Position, Result, Spool};

use crate::keep_paired;

/// `echoes` are the commits that came from the other side. Where one is a key's last, both sides have that row, so the
/// key's earlier changes go too.
pub fn without_echoes(changes: Spool, echoes: &BTreeSet<Position>) -> Result<Spool> {
    if echoes.is_empty() {
        return Ok(changes);
    }
    let (prints, key) = (Prints::of(changes.table())?, changes.table().key_positions());
    for batch in changes.batches() {
        let (first, batch) = batch?;
        let are_echoes: Vec<_> = batch.marks.iter().map(|mark| echoes.contains(&mark.commit.position).into()).collect();
        prints.add(batch.rows.project(&key)?.columns(), &are_echoes, first..)?;
    }
    let mut settled = RoaringTreemap::new();
    prints.compare(None, |rows, _| {
        if rows.iter().max_by_key(|row| row.position).is_some_and(|last| last.values == 1) {
            settled.extend(rows.iter().map(|row| row.position));
        }
        Ok(())
    })?;
    changes.map(|first, batch| keep_paired(batch, |row| !settled.contains(first + row as u64)))
}
