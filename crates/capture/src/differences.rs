//! Turns rows that were merely read into changes, by comparing their hashes with the target's.

use arrow::compute::interleave_record_batch;
use hashbrown::HashMap;
use roaring::RoaringTreemap;
use towpath_core::prints::{Print, hash_rows};
use towpath_core::{BATCH_ROWS, Changes, ColumnView, Commit, Error, Flaw, Mark, Op, Result, Spool};

use crate::keys::{Keys, Place, Printer};
use crate::reader::{Reader, look_up};

/// How a read is compared. In it, a `Delete` says that a key was found to be gone.
pub struct Comparing<'a> {
    pub target: &'a dyn Reader,
    /// The read has all the source's rows, so those that only the target has are deleted.
    pub is_whole: bool,
    /// With no key, a column by which the rows can be looked up.
    pub clue: Option<&'a String>,
    /// A key that the target has is left as it is.
    pub only_new: bool,
    /// The target only gains rows, so it may have a key many times.
    pub is_appended: bool,
    /// Each update is to have its `Before`.
    pub wants_earlier: bool,
    /// For the changes that have no time of their own.
    pub now: i64,
}

#[derive(Default)]
struct Found {
    new: RoaringTreemap,
    changed: RoaringTreemap,
    /// For a changed row, the stored one.
    earlier: HashMap<u64, u64>,
    gone: RoaringTreemap,
}

impl Comparing<'_> {
    pub fn differences(&self, mut read: Spool) -> Result<Spool> {
        let by =
            if read.table().key.is_empty() { Vec::from_iter(self.clue.cloned()) } else { read.table().key.clone() };
        let keys = (!self.is_whole && !by.is_empty()).then(|| Keys::of(&read, &by, Ok)).transpose()?;
        let stored = look_up(self.target, &mut read, keys.as_ref(), Default::default())?;
        let printer = Printer::new(read.table(), &self.target.table());
        let (ours, mut found) = (printer.print(&read)?, Found::default());
        ours.compare(Some(&printer.print(&stored)?), |rows, stored| {
            let mut present = rows.iter().filter(|row| !Place(row.position).removes());
            let number = |row: &Print| Place(row.position).number();
            match (present.next(), stored) {
                _ if read.table().key.is_empty() => {
                    found.new.extend(rows.iter().skip(stored.len()).map(number));
                    found.gone.extend(stored.iter().skip(rows.len()).filter(|_| self.is_whole).map(number));
                }
                (Some(twice), _) if present.next().is_some() => {
                    return Err(Error::failed(format!(
                        "the source has more than one row with {}",
                        ours.show(twice.key)?
                    ))
                    .hint("set `key` to columns that are unique"));
                }
                (Some(row), []) => _ = found.new.insert(number(row)),
                (Some(row), [old, ..]) if !self.only_new && stored.iter().all(|old| old.values != row.values) => {
                    found.changed.insert(number(row));
                    found.earlier.extend(self.wants_earlier.then(|| (number(row), number(old))));
                }
                (None, _) if self.is_whole || !rows.is_empty() => found.gone.extend(stored.iter().map(number)),
                _ => {}
            }
            Ok(())
        })?;
        // Deletes come first, so that a unique value can pass from one row to another.
        let commit = Commit { time: self.now, ..Commit::default() };
        let mut changes = stored.map(|first, batch| {
            let gone = batch.keep(|row| !self.is_appended && found.gone.contains(first + row as u64))?.rows;
            Ok(Changes::marked(gone.clone(), vec![Mark::new(Op::Delete, commit); gone.num_rows()]))
        })?;
        for batch in read.batches() {
            let (first, batch) = batch?;
            changes.push(self.changed_rows(first, batch, &found, &stored)?)?;
        }
        Ok(changes)
    }

    fn changed_rows(&self, first: u64, mut batch: Changes, found: &Found, stored: &Spool) -> Result<Changes> {
        let numbers = first..first + batch.rows.num_rows() as u64;
        let commit = |row| {
            batch.marks.get(row).map_or(Commit { time: self.now, ..Commit::default() }, |mark: &Mark| mark.commit)
        };
        let op = |number| if found.new.contains(number) { Op::Insert } else { Op::Update };
        batch.marks = numbers.clone().enumerate().map(|(row, number)| Mark::new(op(number), commit(row))).collect();
        let is_kept = |number: &u64| found.new.contains(*number) || found.changed.contains(*number);
        let kept = batch.keep(|row| is_kept(&(first + row as u64)))?;
        let earlier: Vec<_> = numbers.filter(is_kept).map(|number| found.earlier.get(&number).copied()).collect();
        if earlier.iter().all(Option::is_none) {
            return Ok(kept);
        }
        let (mut order, mut marks, mut moved) = (Vec::with_capacity(BATCH_ROWS), Vec::new(), Vec::new());
        for (row, (earlier, mark)) in earlier.iter().zip(&kept.marks).enumerate() {
            order.extend(earlier.map(|_| (1, row)));
            marks.extend(earlier.map(|_| Mark::new(Op::Before, mark.commit)));
            moved.push(order.len());
            order.push((0, row));
            marks.push(*mark);
        }
        let rows = interleave_record_batch(&[&kept.rows, &stored.gather(&earlier)?], &order)?;
        let [flaws, warnings] = [kept.flaws, kept.warnings]
            .map(|all| all.into_iter().map(|flaw| Flaw { row: moved[flaw.row], ..flaw }).collect());
        Ok(Changes { flaws, warnings, ..Changes::marked(rows, marks) })
    }
}

/// The keys that the target has and `present` lacks, each as a `Delete`. `present` has only the key's columns.
pub fn missing_keys(mut present: Spool, target: &dyn Reader) -> Result<Spool> {
    let stored = look_up(target, &mut present, None, Default::default())?;
    let (printer, mut gone) = (Printer::new(present.table(), &target.table()), RoaringTreemap::new());
    printer.print(&stored)?.compare(Some(&printer.print(&present)?), |stored, present| {
        gone.extend(stored.iter().filter(|_| present.is_empty()).map(|row| Place(row.position).number()));
        Ok(())
    })?;
    stored.map(|first, batch| {
        let rows = batch.keep(|row| gone.contains(first + row as u64))?.rows;
        Ok(Changes::marked(
            rows.clone(),
            vec![Mark { op: Op::Delete, is_partial: true, ..Mark::default() }; rows.num_rows()],
        ))
    })
}

/// A hash of a read, in any order of its rows.
pub fn digest(read: &Spool) -> Result<u64> {
    let names = xxhash_rust::xxh3::xxh3_64(read.table().column_names().collect::<Vec<_>>().join("\0").as_bytes());
    read.batches().try_fold(names, |sum, batch| {
        let changes = batch?.1;
        let hashes = hash_rows(&ColumnView::all(&changes.rows, read.table()), changes.rows.num_rows());
        Ok(hashes
            .iter()
            .enumerate()
            .fold(sum, |sum, (row, hash)| sum.wrapping_add(hash.rotate_left(changes.mark(row).op as u32))))
    })
}
