//! Finds the values that a log leaves out, such as a long text that an update did not touch.

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use hashbrown::{HashMap, HashSet};
use towpath_core::{Changes, Op, Result, Spool};
use xxhash_rust::xxh3::xxh3_128;

use crate::hand_over::keep_paired;
use crate::keys::{Keys, Printer};
use crate::reader::{Reader, look_up};

pub struct Filling<'a> {
    /// `None` if its rows are not the source's as they were before these changes.
    pub target: Option<&'a dyn Reader>,
    pub source: &'a dyn Reader,
    /// A row that the source has lost since is deleted now. Otherwise it keeps its NULLs.
    pub deletes_lost_rows: bool,
}

impl Filling<'_> {
    /// A value is taken from the row's last change, or else from the target, or else from the source as it is now.
    pub fn fill(&self, changes: Spool) -> Result<Spool> {
        if !changes.has_absent() {
            return Ok(changes);
        }
        // A column that the source has dropped has no more values.
        let (changes, live) = (fill(changes, self.target, Looking::Back)?, self.source.table());
        let is_live = |at: u32| live.position(&changes.table().columns[at as usize].name).is_some();
        let changes = changes.map(|_, mut batch| {
            batch.absent.retain(|&(_, at)| is_live(at));
            Ok(batch)
        })?;
        if !changes.has_absent() {
            return Ok(changes);
        }
        fill(changes, Some(self.source), Looking::Ahead)?.map(|_, mut batch| {
            let lost: HashSet<_> = std::mem::take(&mut batch.absent)
                .into_iter()
                .filter(|_| self.deletes_lost_rows)
                .map(|(row, _)| row as usize)
                .collect();
            for &row in &lost {
                (batch.marks[row].op, batch.marks[row].is_partial) = (Op::Delete, true);
            }
            Ok(batch)
        })
    }
}

/// For a log with no source to ask. A value that neither the changes nor the target have is NULL.
pub fn fill_from_target(changes: Spool, target: &dyn Reader) -> Result<Spool> {
    if !changes.has_absent() {
        return Ok(changes);
    }
    fill(changes, Some(target), Looking::Back)?.map(|_, batch| Ok(Changes { absent: Vec::new(), ..batch }))
}

/// Gives each row that ceases to be the values that it had. One that was never seen is left out.
pub fn complete_removals(changes: Spool, target: &dyn Reader) -> Result<Spool> {
    let (key, width) = (changes.table().key_positions(), changes.table().columns.len());
    let marked = changes.map(|_, mut batch| {
        for row in (0..batch.marks.len()).filter(|&row| batch.marks[row].is_partial) {
            batch.absent.extend((0..width).filter(|at| !key.contains(at)).map(|at| (row as u32, at as u32)));
        }
        Ok(batch)
    })?;
    if !marked.has_absent() {
        return Ok(changes);
    }
    fill(marked, Some(target), Looking::Back)?.map(|_, mut batch| {
        let unseen: HashSet<_> = std::mem::take(&mut batch.absent).into_iter().map(|(row, _)| row as usize).collect();
        keep_paired(batch, |row| !unseen.contains(&row))
    })
}

pub fn without_removals(changes: &Spool) -> Result<Spool> {
    changes.map(|_, batch| {
        let stays: Vec<_> = (0..batch.rows.num_rows()).map(|row| !batch.mark(row).op.removes()).collect();
        batch.keep(|row| stays[row])
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Looking {
    /// To the row as it was, under the key that it had.
    Back,
    /// To the reader's row of the same key.
    Ahead,
}

/// A row among the changes, or among those that were looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Origin {
    Change(u64),
    Found(u64),
}

/// Where a row's values are: in one row, but for some columns.
#[derive(Clone)]
struct Values {
    row: Origin,
    elsewhere: Box<[(u32, Option<Origin>)]>,
}

impl Values {
    fn of(&self, column: u32) -> Option<Origin> {
        self.elsewhere.iter().find(|(at, _)| *at == column).map_or(Some(self.row), |(_, origin)| *origin)
    }
}

/// What cannot be found stays absent.
fn fill(mut changes: Spool, reader: Option<&dyn Reader>, looking: Looking) -> Result<Spool> {
    // The row whose key a row is looked up by.
    let keyed_by = |batch: &Changes, row: usize| {
        if looking == Looking::Back && row > 0 && batch.mark(row - 1).op == Op::Before { row - 1 } else { row }
    };
    let asking =
        |batch: &Changes| batch.absent.iter().map(|&(row, _)| keyed_by(batch, row as usize)).collect::<HashSet<_>>();
    let keys = Keys::of(&changes, &changes.table().key, |batch| {
        let rows = asking(&batch);
        batch.keep(|row| rows.contains(&row))
    })?;
    let found = match reader {
        Some(reader) => look_up(reader, &mut changes, Some(&keys), Default::default())?,
        None => changes.sibling(),
    };
    let printer = Printer::new(changes.table(), &reader.map(Reader::table).unwrap_or_default());
    let encoder = printer.prints()?;
    let ids = |rows: &RecordBatch| {
        Ok::<Vec<_>, towpath_core::Error>(
            encoder.encode(&printer.keys(rows)?)?.iter().map(|key| xxh3_128(key.data())).collect(),
        )
    };

    let mut latest = HashMap::<u128, Option<Values>>::new();
    for batch in changes.batches() {
        let batch = batch?.1;
        let ids = ids(&batch.rows)?;
        latest.extend(asking(&batch).into_iter().map(|row| (ids[row], None)));
    }
    for batch in found.batches() {
        let (first, batch) = batch?;
        for (id, number) in ids(&batch.rows)?.into_iter().zip(first..) {
            latest
                .entry(id)
                .and_modify(|values| *values = Some(Values { row: Origin::Found(number), elsewhere: Box::default() }));
        }
    }
    let is_computed = |at: u32| changes.table().columns[at as usize].generated;
    changes.map(|first, mut batch| {
        batch.absent.sort_unstable();
        let (ids, mut absent, mut origins) = (ids(&batch.rows)?, &batch.absent[..], Vec::new());
        for (row, id) in ids.iter().enumerate() {
            let (own, op);
            ((own, absent), op) =
                (absent.split_at(absent.partition_point(|cell| cell.0 as usize == row)), batch.mark(row).op);
            let earlier = latest.get(&ids[keyed_by(&batch, row)]).and_then(Option::as_ref);
            let is_same = |at| looking == Looking::Ahead || op.removes() || (op == Op::Update && !is_computed(at));
            let elsewhere: Box<[_]> = own
                .iter()
                .map(|&(_, at)| (at, earlier.filter(|_| is_same(at)).and_then(|values| values.of(at))))
                .collect();
            origins.extend(elsewhere.iter().map(|&(_, origin)| origin));
            if let Some(values) = latest.get_mut(id).filter(|_| looking == Looking::Back && op != Op::Before) {
                *values = (op != Op::Delete).then(|| Values { row: Origin::Change(first + row as u64), elsewhere });
            }
        }
        patch(batch, &origins, &changes, &found)
    })
}

/// Gives each absent cell the value that its column has at its origin, if it has one.
fn patch(batch: Changes, origins: &[Option<Origin>], changes: &Spool, found: &Spool) -> Result<Changes> {
    let mut distinct: Vec<_> = origins.iter().flatten().copied().collect();
    distinct.sort_unstable();
    distinct.dedup();
    let own = changes.gather(
        &distinct
            .iter()
            .map(|origin| if let Origin::Change(number) = origin { Some(*number) } else { None })
            .collect::<Vec<_>>(),
    )?;
    let theirs = found.gather(
        &distinct
            .iter()
            .map(|origin| if let Origin::Found(number) = origin { Some(*number) } else { None })
            .collect::<Vec<_>>(),
    )?;
    let (mut orders, mut absent) = (HashMap::<u32, Vec<(usize, usize)>>::new(), Vec::new());
    for (&(row, column), origin) in batch.absent.iter().zip(origins) {
        let Some(origin) = origin else {
            absent.push((row, column));
            continue;
        };
        let order = orders.entry(column).or_insert_with(|| (0..batch.rows.num_rows()).map(|row| (0, row)).collect());
        order[row as usize] =
            (if let Origin::Change(_) = origin { 1 } else { 2 }, distinct.partition_point(|other| other < origin));
    }
    let mut arrays = batch.rows.columns().to_vec();
    for (column, order) in orders {
        arrays[column as usize] = interleave(
            &[&batch.rows, &own, &theirs].map(|rows| rows.column(column as usize).as_ref() as &dyn Array),
            &order,
        )?;
    }
    Ok(Changes { rows: RecordBatch::try_new(batch.rows.schema(), arrays)?, absent, ..batch })
}
