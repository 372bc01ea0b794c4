//! Folds changes into what they leave behind, so that a mirror takes any number of them in one merge.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use roaring::RoaringTreemap;
use towpath_core::prints::{Print, Prints};
use towpath_core::{Changes, Column, Op, Result, Spool, Type, fit};

const SOUND: u64 = 0;
const FLAWED: u64 = 1;
const BEFORE_FLAWED: u64 = 2;

pub struct Folded {
    /// The last change of each key that is still there. With soft deletes, that of every key. Rows with flaws that came after it stay too.
    pub rows: Spool,
    /// The last change of each other key.
    pub removed: Spool,
}

pub fn fold(changes: &Spool, is_soft: bool) -> Result<Folded> {
    let (prints, key) = (Prints::of(changes.table())?, changes.table().key_positions());
    let (mut rows, mut removed) = (changes.sibling(), changes.sibling());
    for batch in changes.batches() {
        let (first, batch) = batch?;
        let mut kinds = vec![SOUND; batch.rows.num_rows()];
        for flaw in &batch.flaws {
            kinds[flaw.row] = FLAWED;
        }
        for row in batch
            .flaws
            .iter()
            .filter(|flaw| batch.mark(flaw.row).op == Op::Update)
            .filter_map(|flaw| flaw.row.checked_sub(1))
        {
            kinds[row] = if batch.mark(row).op == Op::Before { BEFORE_FLAWED } else { kinds[row] };
        }
        prints.add(batch.rows.project(&key)?.columns(), &kinds, first..)?;
    }
    let mut is_last = vec![0u64; changes.rows().div_ceil(64) as usize];
    prints.compare(None, |rows, _| {
        // An update that is rejected leaves the row as the change before it has, unless it takes the row to another key.
        let is_undone =
            |row: &&Print| row.values == BEFORE_FLAWED && rows.iter().any(|next| next.position == row.position + 1);
        let last = rows.iter().filter(|row| row.values != FLAWED && !is_undone(row)).map(|row| row.position).max();
        let rejected =
            rows.iter().filter(|row| row.values == FLAWED && Some(row.position) > last).map(|row| row.position);
        last.into_iter().chain(rejected).for_each(|kept| is_last[kept as usize / 64] |= 1 << (kept % 64));
        Ok(())
    })?;
    for batch in changes.batches() {
        let (first, batch) = batch?;
        let is_last = |row: usize| is_last[(first as usize + row) / 64] >> ((first as usize + row) % 64) & 1 == 1;
        let goes: Vec<_> = (0..batch.rows.num_rows()).map(|row| batch.mark(row).op.removes() && !is_soft).collect();
        let (staying, going) =
            (batch.clone().keep(|row| is_last(row) && !goes[row])?, batch.keep(|row| is_last(row) && goes[row])?);
        // With no marks, the order no longer matters.
        rows.push(if is_soft { staying } else { Changes { marks: Vec::new(), ..staying } })?;
        removed.push(Changes::inserts(going.rows))?;
    }
    Ok(Folded { rows, removed })
}

/// For a table with no key, the rows that are left when each removal has taken one of its twins, judged by
/// `columns`. Also says whether every removal found one.
pub fn fold_twins(changes: &Spool, columns: &[Column]) -> Result<(Spool, bool)> {
    let (prints, table) = (Prints::new(vec![Column::new("", Type::Int64)])?, changes.table());
    for batch in changes.batches() {
        let (first, batch) = batch?;
        let hashes = fit::hash_as(&batch.rows, table, columns)?;
        let removes: Vec<_> = (0..hashes.len()).map(|row| batch.mark(row).op.removes().into()).collect();
        prints.add(
            &[Arc::new(hashes.iter().map(|&hash| hash as i64).collect::<Int64Array>()) as ArrayRef],
            &removes,
            first..,
        )?;
    }
    let (mut staying, mut is_whole) = (RoaringTreemap::new(), true);
    prints.compare(None, |twins, _| {
        let removals = twins.iter().filter(|twin| twin.values == 1).count();
        is_whole &= 2 * removals <= twins.len();
        staying.extend(twins.iter().filter(|twin| twin.values == 0).skip(removals).map(|twin| twin.position));
        Ok(())
    })?;
    let left = changes.map(|first, batch| {
        Ok(Changes { marks: Vec::new(), ..batch.keep(|row| staying.contains(first + row as u64))? })
    })?;
    Ok((left, is_whole))
}
