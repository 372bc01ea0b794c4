//! One table's changes in order, in memory as far as there is room and otherwise on disk.

mod scan;
mod spill;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{interleave, take_record_batch};

use crate::{BATCH_ROWS, Changes, Column, Flaw, Mark, Result, Table, TableName, fit};
use spill::Spill;

const SMALL_BYTES: usize = 2 << 20;

/// The bytes that some spools may still hold in memory between them.
#[derive(Clone)]
pub struct Room(Arc<AtomicI64>, u64);

impl Room {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(AtomicI64::new(bytes as i64)), bytes)
    }

    /// What they may hold in all.
    pub fn bytes(&self) -> u64 {
        self.1
    }
}

/// Batches may come with different columns. They are read back with those of [`table`](Self::table), which holds them all.
pub struct Spool {
    table: Table,
    batches: Vec<Batch>,
    rows: u64,
    room: Room,
    held_bytes: i64,
    /// With what has spilled.
    bytes: u64,
    has_absent: bool,
    spill: Spill,
}

struct Batch {
    /// The number of its first row.
    first: u64,
    table: Arc<Table>,
    /// If it has spilled, only its flaws and its file's name are here.
    changes: Changes,
    spilled: Option<spill::Piece>,
    is_marked: bool,
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.room.0.fetch_add(self.held_bytes, Relaxed);
    }
}

impl Spool {
    pub fn new(table: Table, room: &Room) -> Self {
        Self {
            table,
            batches: Vec::new(),
            rows: 0,
            room: room.clone(),
            held_bytes: 0,
            bytes: 0,
            has_absent: false,
            spill: Spill::default(),
        }
    }

    /// An empty spool of the same table.
    pub fn sibling(&self) -> Self {
        Self::new(self.table.clone(), &self.room)
    }

    pub fn room(&self) -> &Room {
        &self.room
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn set_key(&mut self, key: Vec<String>) {
        self.table.key = key;
    }

    pub fn set_name(&mut self, name: TableName) {
        self.table.name = name;
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn batch_count(&self) -> usize {
        self.batches.len()
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Whether a log has left any value out.
    pub fn has_absent(&self) -> bool {
        self.has_absent
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Makes room in the table for the columns of a later one.
    pub fn widen(&mut self, later: &Table) {
        if self.table.columns == later.columns {
            return;
        }
        let before = self.table.clone();
        self.table.absorb(later);
        // Where one of the two declarations holds both, it stands.
        for column in &mut self.table.columns {
            let mut declared = [later, &before].into_iter().filter_map(|table| table.column(&column.name));
            if let Some(wide) = declared.find(|declared| declared.ty == column.ty) {
                (column.native, column.limits) = (wide.native.clone(), wide.limits.clone());
            }
        }
    }

    /// Gives columns new names, all at once.
    pub fn rename(&mut self, renames: &[(String, String)]) {
        self.table.rename(renames);
        self.table.columns.retain(|column| !column.name.starts_with(crate::OWN_PREFIX));
        let mut last: Option<(Arc<Table>, Arc<Table>)> = None;
        for batch in &mut self.batches {
            last.take_if(|(old, _)| !Arc::ptr_eq(old, &batch.table));
            let (_, new) = last.get_or_insert_with(|| {
                let mut table = Table::clone(&batch.table);
                table.rename(renames);
                (batch.table.clone(), Arc::new(table))
            });
            batch.table = new.clone();
        }
    }

    /// Adds rows that have this spool's own columns.
    pub fn push(&mut self, changes: Changes) -> Result<()> {
        let last = self.batches.last().map(|last| &last.table).filter(|last| last.columns == self.table.columns);
        self.push_as(&last.cloned().unwrap_or_else(|| Arc::new(self.table.clone())), changes)
    }

    /// Adds rows that have the columns of `table`.
    pub fn push_as(&mut self, table: &Arc<Table>, mut changes: Changes) -> Result<()> {
        self.widen(table);
        let (first, rows, is_marked) = (self.rows, changes.rows.num_rows(), !changes.marks.is_empty());
        if rows == 0 {
            return Ok(());
        }
        self.rows += rows as u64;
        self.has_absent |= !changes.absent.is_empty();
        let bytes = (changes.rows.get_array_memory_size() + changes.marks.len() * size_of::<Mark>()) as i64;
        self.bytes += bytes as u64;
        let spilled = if self.room.0.fetch_sub(bytes, Relaxed) >= bytes {
            self.held_bytes += bytes;
            None
        } else {
            self.room.0.fetch_add(bytes, Relaxed);
            Some(self.spill.write(&mut changes)?)
        };
        self.batches.push(Batch { first, table: table.clone(), changes, spilled, is_marked });
        self.join_small_batches()
    }

    /// Joins the last two batches while they are small and of like size, so that each row is copied only a few times.
    fn join_small_batches(&mut self) -> Result<()> {
        while let [.., earlier, later] = &self.batches[..] {
            let kind = |batch: &Batch| {
                (batch.spilled.is_none(), batch.is_marked, batch.changes.lines.is_empty(), Arc::as_ptr(&batch.table))
            };
            let [rows, more] = [earlier, later].map(|batch| batch.changes.rows.num_rows());
            let bytes = earlier.changes.rows.get_array_memory_size() + later.changes.rows.get_array_memory_size();
            let is_small =
                later.spilled.is_none() && rows <= 2 * more && rows + more <= BATCH_ROWS && bytes < SMALL_BYTES;
            if !is_small || kind(earlier) != kind(later) || earlier.changes.file != later.changes.file {
                break;
            }
            let (joined, at) = (earlier.changes.clone().followed_by(later.changes.clone())?, self.batches.len() - 2);
            self.batches.pop();
            self.batches[at].changes = joined;
        }
        Ok(())
    }

    pub fn append(&mut self, other: &Self) -> Result<()> {
        let table = Arc::new(other.table.clone());
        self.widen(&table);
        other.batches().try_for_each(|batch| self.push_as(&table, batch?.1))
    }

    /// Like [`append`](Self::append), and free if this one is empty.
    pub fn absorb(&mut self, other: Self) -> Result<()> {
        if self.is_empty() && self.table == other.table {
            *self = other;
            return Ok(());
        }
        self.append(&other)
    }

    /// Gives each batch the flaws that `find` sees in it.
    pub fn amend(&mut self, mut find: impl FnMut(&Changes) -> Vec<Flaw>) -> Result<()> {
        for at in 0..self.batches.len() {
            let flaws = find(&self.batch(at)?);
            let Batch { table, changes, .. } = &mut self.batches[at];
            let own = |flaw: Flaw| Flaw {
                column: flaw.column.and_then(|at| table.position(&self.table.columns[at].name)),
                ..flaw
            };
            changes.flaws = flaws.into_iter().map(own).collect();
        }
        Ok(())
    }

    /// Each batch, with the number of its first row.
    pub fn batches(&self) -> impl Iterator<Item = Result<(u64, Changes)>> + '_ {
        (0..self.batches.len()).map(|at| Ok((self.batches[at].first, self.batch(at)?)))
    }

    /// The same changes with the columns of `table`.
    pub fn conformed(&self, table: Table) -> Result<Self> {
        let mut conformed = Self::new(table, &self.room);
        self.batches().try_for_each(|batch| conformed.push(fit::conform(batch?.1, &self.table, &conformed.table)?))?;
        Ok(conformed)
    }

    /// The same changes with one more column, whose values `make` gives for a batch and its first row's number.
    pub fn with_column(&self, column: Column, make: impl Fn(u64, &RecordBatch) -> Result<ArrayRef>) -> Result<Self> {
        let mut wider = self.sibling();
        wider.table.columns.push(column);
        for batch in self.batches() {
            let (first, changes) = batch?;
            let arrays = changes.rows.columns().iter().cloned().chain([make(first, &changes.rows)?]);
            wider.push(Changes { rows: RecordBatch::try_new(wider.table.schema(), arrays.collect())?, ..changes })?;
        }
        Ok(wider)
    }

    /// A spool of the same table with what `change` makes of each batch.
    pub fn map(&self, mut change: impl FnMut(u64, Changes) -> Result<Changes>) -> Result<Self> {
        let mut mapped = self.sibling();
        for batch in self.batches() {
            let (first, changes) = batch?;
            mapped.push(change(first, changes)?)?;
        }
        Ok(mapped)
    }

    pub fn batch(&self, at: usize) -> Result<Changes> {
        let Batch { table, changes, spilled, .. } = &self.batches[at];
        let mut changes = changes.clone();
        spilled.map(|piece| self.spill.read(piece, &mut changes)).transpose()?;
        fit::conform(changes, table, &self.table)
    }

    /// The rows with these numbers, in this order. `None` gives a row of NULLs.
    pub fn gather(&self, numbers: &[Option<u64>]) -> Result<RecordBatch> {
        // Each batch is read once, and only its wanted rows are held.
        let mut wanted = BTreeMap::<usize, Vec<(usize, u32)>>::new();
        for (place, number) in numbers.iter().enumerate().filter_map(|(place, number)| Some((place, (*number)?))) {
            let at = self.batches.partition_point(|batch| batch.first <= number) - 1;
            wanted.entry(at).or_default().push((place, (number - self.batches[at].first) as u32));
        }
        let (mut pieces, mut origins) = (Vec::new(), vec![(wanted.len(), 0); numbers.len()]);
        for (at, rows) in wanted {
            rows.iter().enumerate().for_each(|(row, &(place, _))| origins[place] = (pieces.len(), row));
            let rows: UInt32Array = rows.iter().map(|&(_, row)| row).collect();
            pieces.push(take_record_batch(&self.batch(at)?.rows, &rows)?);
        }
        let arrays = self.table.columns.iter().enumerate().map(|(at, column)| {
            let null = new_null_array(&column.ty.arrow(), 1);
            let sources: Vec<&dyn Array> =
                pieces.iter().map(|piece| piece.column(at).as_ref()).chain([null.as_ref()]).collect();
            Ok(interleave(&sources, &origins)?)
        });
        Ok(RecordBatch::try_new(self.table.schema(), arrays.collect::<Result<_>>()?)?)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int16Array, Int64Array};

    use super::*;
    use crate::{Commit, Op, Position, Type};

    #[test]
    fn batches_come_back_from_disk_with_the_widest_columns() {
        let table = |name, ty| Arc::new(Table::new(TableName::bare("t"), vec![Column::new(name, ty)]));
        let (narrow, wide) = (table("a", Type::Int16), table("b", Type::Int64));
        let commit = Commit { position: Position { epoch: 1, file: 2, offset: 1 << 40 }, time: -5 };
        let marks = vec![Mark { op: Op::Before, is_partial: true, commit }, Mark::new(Op::Update, commit)];
        let mut spool = Spool::new(Table::clone(&narrow), &Room::new(0));
        let rows = RecordBatch::try_new(narrow.schema(), vec![Arc::new(Int16Array::from(vec![1, 2]))]).unwrap();
        spool.push(Changes { absent: vec![(1, 0)], ..Changes::marked(rows, marks.clone()) }).unwrap();
        spool.rename(&[("a".to_owned(), "b".to_owned())]);
        let rows = RecordBatch::try_new(wide.schema(), vec![Arc::new(Int64Array::from(vec![1 << 40]))]).unwrap();
        spool.push_as(&wide, Changes::inserts(rows)).unwrap();

        let first = spool.batch(0).unwrap();
        assert_eq!((first.marks, first.absent), (marks, vec![(1, 0)]));
        let gathered = spool.gather(&[Some(2), None, Some(0)]).unwrap();
        assert_eq!(gathered.column(0).as_ref(), &Int64Array::from(vec![Some(1 << 40), None, Some(1)]));
    }
}
