//! Where a snapshot meets the log. The log is read from before the snapshot, so some changes are in both.
//!
//! A mirror takes those again with no harm. Any other load drops, key by key, the changes that lead up to the row as
//! the snapshot saw it. That needs no lock and no exact position, and holds for a snapshot of many moments.

use roaring::RoaringTreemap;
use towpath_core::{Changes, Op, Position, Result, Spool};

use crate::keys::{Keys, Place, Printer};
use crate::reader::{Reader, look_up};

/// `changes` reach from before the snapshot to after it. It has seen none that follow `until`.
pub fn drop_seen(changes: Spool, until: Option<Position>, target: &dyn Reader) -> Result<Spool> {
    let mut early = 0;
    let keys = Keys::of(&changes, &changes.table().key, |batch| {
        let count = batch.marks.partition_point(|mark| until.is_none_or(|until| mark.commit.position <= until));
        early += count as u64;
        batch.keep(|row| row < count)
    })?;
    // The snapshot has not read a column that was added meanwhile.
    let (table, have) = (changes.table(), target.table());
    let read = (0..table.columns.len())
        .filter(|&at| have.columns.is_empty() || have.position(&table.columns[at].name).is_some());
    let mut compared = changes.conformed(table.project(&Vec::from_iter(read)))?;
    let stored = look_up(target, &mut compared, Some(&keys), Default::default())?;
    let (printer, mut seen) = (Printer::new(compared.table(), &have), RoaringTreemap::new());
    printer.print(&compared)?.compare(Some(&printer.print(&stored)?), |rows, stored| {
        let mut rows: Vec<_> = rows
            .iter()
            .map(|row| (Place(row.position), row.values))
            .filter(|(place, _)| place.number() < early)
            .collect();
        rows.sort_unstable();
        let is_stored = |hash: u64| stored.iter().any(|row| row.values == hash);
        let is_seen_before = match rows.first() {
            Some((first, hash)) if first.removes() => !first.is_partial() && is_stored(*hash),
            first => stored.is_empty() && !first.is_some_and(|(first, _)| first.stays()),
        };
        let leaves_as_seen = |&at: &usize| match rows[at] {
            (place, hash) if !place.removes() => is_stored(hash),
            (place, _) => {
                stored.is_empty()
                    && !(place.is_before()
                        && rows.get(at + 1).is_some_and(|(next, _)| next.number() == place.number() + 1))
            }
        };
        let count = (0..rows.len()).find(leaves_as_seen).filter(|_| !is_seen_before).map_or(0, |at| at + 1);
        seen.extend(rows[..count].iter().map(|(place, _)| place.number()));
        Ok(())
    })?;
    changes.map(|first, batch| keep_paired(batch, |row| !seen.contains(first + row as u64)))
}

/// Like [`Changes::keep`]. Half an update is a delete or an insert.
pub fn keep_paired(mut changes: Changes, wanted: impl Fn(usize) -> bool) -> Result<Changes> {
    for row in 1..changes.marks.len() {
        match (changes.marks[row - 1].op, wanted(row - 1), wanted(row)) {
            (Op::Before, true, false) => changes.marks[row - 1].op = Op::Delete,
            (Op::Before, false, true) => changes.marks[row].op = Op::Insert,
            _ => {}
        }
    }
    changes.keep(wanted)
}
