//! Signs that a log's changes do not tell what has become of each key, so that the table must be read again.

use towpath_core::{Changes, Op, Result, Spool, fit};

use crate::keys::{Keys, Place, Printer};
use crate::reader::{Reader, look_up};

/// Whether any update changes a key.
pub fn moves_keys(changes: &Spool) -> Result<bool> {
    let key = changes.table().project(&changes.table().key_positions()).columns;
    for batch in changes.batches() {
        let batch = batch?.1;
        let hashes = fit::hash_as(&batch.rows, changes.table(), &key)?;
        if hashes.windows(2).zip(&batch.marks).any(|(pair, mark)| mark.op == Op::Before && pair[0] != pair[1]) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether some key's changes do not follow from one another. They may not where a trigger writes a row again,
/// or where two rows share a key in the middle of a statement.
pub fn is_out_of_order(changes: &Spool) -> Result<bool> {
    let mut is_broken = false;
    Printer::new(changes.table(), changes.table()).print(changes)?.compare(None, |rows, _| {
        let mut rows: Vec<_> = rows.iter().map(|row| (Place(row.position), row.values)).collect();
        rows.sort_unstable();
        is_broken |=
            rows.iter().zip(&rows[1..]).any(|(&(first, was), &(next, is))| match (first.removes(), next.removes()) {
                (true, removes) => removes,
                (false, true) => !next.is_partial() && was != is,
                (false, false) => !next.stays(),
            });
        Ok(())
    })?;
    Ok(is_broken)
}

/// Whether a row comes to a key that another row has in the target.
pub fn takes_held_key(changes: &mut Spool, target: &dyn Reader) -> Result<bool> {
    let keys = Keys::of(changes, &changes.table().key, |batch| {
        let arrives: Vec<_> = (0..batch.rows.num_rows()).map(|row| Place::new(0, &batch, row).arrives()).collect();
        batch.keep(|row| arrives[row])
    })?;
    let stored = look_up(target, changes, Some(&keys), Default::default())?;
    let (printer, mut is_taken) = (Printer::new(changes.table(), &target.table()), false);
    printer.print(changes)?.compare(Some(&printer.print(&stored)?), |rows, stored| {
        is_taken |= !stored.is_empty() && rows.iter().map(|row| Place(row.position)).min().is_some_and(Place::arrives);
        Ok(())
    })?;
    Ok(is_taken)
}

/// Whether the log has left a part of the key out of some row.
pub fn lacks_keys(changes: &Spool) -> Result<bool> {
    let key = changes.table().key_positions();
    let lacks = |batch: &Changes| {
        let is_unknown =
            |row: usize| batch.marks[row].is_partial && key.iter().any(|&at| batch.rows.column(at).is_null(row));
        (0..batch.marks.len()).any(is_unknown) || batch.absent.iter().any(|&(_, at)| key.contains(&(at as usize)))
    };
    changes.batches().try_fold(false, |is_found, batch| Ok(is_found || lacks(&batch?.1)))
}

pub fn has_any(changes: &Spool, op: Op) -> Result<bool> {
    changes.batches().try_fold(false, |is_found, batch| Ok(is_found || batch?.1.marks.iter().any(|mark| mark.op == op)))
}
