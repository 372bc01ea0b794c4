//! The rows of several spools in memory, grouped by a key. What does not fit is taken a share of the keys at a time.

use std::cmp::Ordering;
use std::ops::Index;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use towpath_core::prints::show_key;
use towpath_core::{BATCH_ROWS, Changes, Column, ColumnView, Mark, Result, Spool, Table, Type, Zone, fit};

use super::rows::{ids, push_all};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row {
    batch: u32,
    at: u32,
}

/// A value for each row of the spools that have the columns it comes from.
#[derive(Clone, Default)]
pub struct PerRow<T>(Vec<Vec<T>>);

impl<T> Index<Row> for PerRow<T> {
    type Output = T;

    #[inline]
    fn index(&self, row: Row) -> &T {
        &self.0[row.batch as usize][row.at as usize]
    }
}

/// One column. It is NULL in the spools that lack it.
pub struct Values<'a>(Vec<Option<ColumnView<'a>>>);

impl<'a> Values<'a> {
    /// `None` for NULL.
    #[inline]
    pub fn at(&self, row: Row) -> Option<(&ColumnView<'a>, usize)> {
        self.0[row.batch as usize].as_ref().map(|view| (view, row.at as usize)).filter(|(view, at)| !view.is_null(*at))
    }

    #[inline]
    pub fn number(&self, row: Row) -> Option<i64> {
        self.at(row).and_then(|(view, at)| view.ordinal(at))
    }

    pub fn text(&self, row: Row) -> Option<String> {
        self.at(row).and_then(|(view, at)| view.text(at))
    }
}

/// The order of the rows by some columns. NULL comes first.
pub struct Ranks(Vec<Option<Rows>>);

impl Ranks {
    pub fn compare(&self, a: Row, b: Row) -> Ordering {
        let rank = |row: Row| self.0[row.batch as usize].as_ref().map(|rows| rows.row(row.at as usize));
        rank(a).cmp(&rank(b))
    }
}

pub struct Held {
    tables: Vec<Table>,
    batches: Vec<Changes>,
    /// For each batch, the place of its spool.
    sides: Vec<usize>,
    flawed: HashSet<Row>,
}

/// Each key's rows, in the order of their spools and then their own. The keys are in the order of their first rows.
pub struct Groups {
    rows: Vec<Row>,
    ends: Vec<u32>,
    pub places: HashMap<u128, u32>,
}

impl Groups {
    pub fn get(&self, place: usize) -> &[Row] {
        &self.rows[place.checked_sub(1).map_or(0, |last| self.ends[last] as usize)..self.ends[place] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Row]> {
        (0..self.ends.len()).map(|place| self.get(place))
    }
}

/// Gives `each` all the rows of some keys, until it has had every key. The spools have been [unified](unify).
pub fn by_key(spools: &[&Spool], key: &[Column], mut each: impl FnMut(&Held, &Groups) -> Result<()>) -> Result<()> {
    let mut take = |spools: &[&Spool]| {
        let held = Held::of(spools)?;
        each(&held, &held.groups(key)?)
    };
    let shares =
        spools.iter().map(|spool| spool.bytes()).sum::<u64>().div_ceil(spools[0].room().bytes().max(1)) as usize;
    if shares <= 1 {
        return take(spools);
    }
    let mut split: Vec<Vec<_>> = (0..shares).map(|_| spools.iter().map(|spool| spool.sibling()).collect()).collect();
    for (side, spool) in spools.iter().enumerate() {
        for batch in spool.batches() {
            let batch = batch?.1;
            let places: Vec<_> =
                ids(&batch.rows, spool.table(), key)?.into_iter().map(|id| id as usize % shares).collect();
            for (place, share) in split.iter_mut().enumerate() {
                share[side].push(batch.clone().keep(|row| places[row] == place)?)?;
            }
        }
    }
    split.into_iter().try_for_each(|share| take(&Vec::from_iter(&share)))
}

impl Held {
    pub fn of(spools: &[&Spool]) -> Result<Self> {
        let places: Vec<_> = spools
            .iter()
            .enumerate()
            .flat_map(|(side, spool)| (0..spool.batch_count()).map(move |at| (side, at)))
            .collect();
        let batches: Vec<_> = places.par_iter().map(|&(side, at)| spools[side].batch(at)).collect::<Result<_>>()?;
        let flawed = batches
            .iter()
            .zip(0..)
            .flat_map(|(changes, batch)| changes.flaws.iter().map(move |flaw| Row { batch, at: flaw.row as u32 }));
        Ok(Self {
            tables: spools.iter().map(|spool| spool.table().clone()).collect(),
            sides: places.into_iter().map(|(side, _)| side).collect(),
            flawed: flawed.collect(),
            batches,
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.batches
            .iter()
            .zip(0..)
            .flat_map(|(changes, batch)| (0..changes.rows.num_rows() as u32).map(move |at| Row { batch, at }))
    }

    /// A group's rows of each spool.
    #[inline]
    pub fn split<'r, const SIDES: usize>(&self, mut rows: &'r [Row]) -> [&'r [Row]; SIDES] {
        std::array::from_fn(|side| {
            let own;
            (own, rows) = rows.split_at(rows.partition_point(|row| self.sides[row.batch as usize] == side));
            own
        })
    }

    #[inline]
    pub fn mark(&self, row: Row) -> Mark {
        self.batches[row.batch as usize].mark(row.at as usize)
    }

    #[inline]
    pub fn is_flawed(&self, row: Row) -> bool {
        !self.flawed.is_empty() && self.flawed.contains(&row)
    }

    /// What `work` makes of each batch that has these columns, on all cores.
    fn map<T: Send + Default>(
        &self,
        columns: &[Column],
        work: impl Fn(&RecordBatch, &Table) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let has_all: Vec<_> = self
            .tables
            .iter()
            .map(|table| columns.iter().all(|column| table.position(&column.name).is_some()))
            .collect();
        let batches = self.batches.par_iter().zip(&self.sides);
        batches
            .map(|(batch, &side)| if has_all[side] { work(&batch.rows, &self.tables[side]) } else { Ok(T::default()) })
            .collect()
    }

    pub fn ids(&self, key: &[Column]) -> Result<PerRow<u128>> {
        self.map(key, |rows, table| ids(rows, table, key)).map(PerRow)
    }

    pub fn hashes(&self, columns: &[Column]) -> Result<PerRow<u64>> {
        self.map(columns, |rows, table| fit::hash_as(rows, table, columns)).map(PerRow)
    }

    /// The instants that a column stands for.
    pub fn times(&self, name: &str, zone: Zone) -> Result<PerRow<Option<i64>>> {
        let times = |rows: &RecordBatch, table: &Table| {
            let at = table.require(name)?;
            let view = ColumnView::new(rows.column(at), table.columns[at].ty);
            Ok((0..rows.num_rows()).map(|row| zone.read(&view, row)).collect())
        };
        self.map(&[Column::new(name, Type::Instant)], times).map(PerRow)
    }

    pub fn ranks(&self, columns: &[Column]) -> Result<Ranks> {
        // The text of a number does not sort as it does.
        let ty = |column: &Column| if column.ty == Type::Numeric { Type::Float64.arrow() } else { column.ty.arrow() };
        let converter = RowConverter::new(columns.iter().map(|column| SortField::new(ty(column))).collect())?;
        let rank = |rows: &RecordBatch, table: &Table| {
            let arrays = columns
                .iter()
                .map(|column| Ok(arrow::compute::cast(rows.column(table.require(&column.name)?), &ty(column))?));
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            Ok((!columns.is_empty()).then(|| converter.convert_columns(&arrays)).transpose()?)
        };
        self.map(columns, rank).map(Ranks)
    }

    fn arrays(&self, name: &str) -> impl Iterator<Item = Option<(&ArrayRef, Type)>> {
        let places: Vec<_> =
            self.tables.iter().map(|table| table.position(name).map(|at| (at, table.columns[at].ty))).collect();
        self.batches
            .iter()
            .zip(&self.sides)
            .map(move |(batch, &side)| places[side].map(|(at, ty)| (batch.rows.column(at), ty)))
    }

    pub fn values(&self, name: &str) -> Values<'_> {
        Values(self.arrays(name).map(|array| array.map(|(array, ty)| ColumnView::new(array, ty))).collect())
    }

    fn groups(&self, key: &[Column]) -> Result<Groups> {
        let ids = self.ids(key)?.0;
        let largest = (0..self.tables.len())
            .map(|own| ids.iter().zip(&self.sides).filter(|(_, side)| **side == own).map(|(ids, _)| ids.len()).sum());
        let mut places = HashMap::with_capacity(largest.max().unwrap_or(0));
        let mut ends = Vec::<u32>::new();
        let mut place_of = |id: &u128| {
            let place = *places.entry(*id).or_insert(ends.len() as u32);
            ends.extend((place as usize == ends.len()).then_some(0));
            ends[place as usize] += 1;
            place
        };
        let own: Vec<Vec<_>> = ids.into_iter().map(|ids| ids.iter().map(&mut place_of).collect()).collect();
        // Each count becomes its group's start, and then moves to its end.
        let count = ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut rows = vec![Row::default(); count as usize];
        for (own, batch) in own.iter().zip(0..) {
            for (&place, at) in own.iter().zip(0..) {
                rows[ends[place as usize] as usize] = Row { batch, at };
                ends[place as usize] += 1;
            }
        }
        Ok(Groups { rows, ends, places })
    }

    /// A column's values in some rows. `None` gives NULL.
    pub fn pick(&self, column: &Column, rows: impl Iterator<Item = Option<Row>>) -> Result<ArrayRef> {
        let (null, all): (_, Vec<_>) = (new_null_array(&column.ty.arrow(), 1), self.arrays(&column.name).collect());
        let (mut sources, mut places) = (Vec::<&dyn Array>::new(), vec![usize::MAX; all.len() + 1]);
        let mut origin = |row: Option<Row>| {
            let found = row.and_then(|row| Some((row.batch as usize, row.at as usize, all[row.batch as usize]?.0)));
            let (batch, at, array) = found.unwrap_or((all.len(), 0, &null));
            if places[batch] == usize::MAX {
                places[batch] = sources.len();
                sources.push(array.as_ref());
            }
            (places[batch], at)
        };
        let origins: Vec<_> = rows.map(&mut origin).collect();
        Ok(if origins.is_empty() { null.slice(0, 0) } else { interleave(&sources, &origins)? })
    }

    /// Adds these rows to a spool, in its columns.
    pub fn copy(&self, rows: &[Row], spool: &mut Spool) -> Result<()> {
        let table = spool.table().clone();
        let whole = |rows: &[Row]| {
            let batch = &self.batches[rows[0].batch as usize].rows;
            let is_whole =
                rows.len() == batch.num_rows() && rows.iter().zip(0..).all(|(row, at)| *row == Row { at, ..rows[0] });
            (is_whole && self.tables[self.sides[rows[0].batch as usize]].columns == table.columns)
                .then(|| batch.columns().to_vec())
        };
        // Rows that are in order anyway keep their batches.
        let pieces: Vec<_> = if rows.is_sorted() {
            rows.chunk_by(|a, b| a.batch == b.batch).collect()
        } else {
            rows.chunks(BATCH_ROWS).collect()
        };
        push_all(spool, pieces, |rows| {
            whole(rows).map_or_else(
                || table.columns.iter().map(|column| self.pick(column, rows.iter().copied().map(Some))).collect(),
                Ok,
            )
        })
    }

    /// A row's key as a message shows it.
    pub fn show(&self, key: &[Column], row: Row) -> String {
        let arrays: Vec<_> = key.iter().filter_map(|column| self.pick(column, [Some(row)].into_iter()).ok()).collect();
        show_key(key.iter().zip(&arrays), 0)
    }
}
