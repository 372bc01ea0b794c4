//! Sets of keys to look up, and rows' fingerprints in a form that a source and a target share.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::compute::{concat, sort};
use hashbrown::HashSet;
use towpath_core::fit::{self, Normal};
use towpath_core::prints::Prints;
use towpath_core::{Changes, Column, ColumnView, Comparison, Filter, Mark, Op, Result, Spool, Table, Type};

/// Up to this many keys are listed for the server. Past that it is asked for their range.
const MOST_LISTED: usize = 20_000;
/// Past this many, no row is passed over.
const MOST_HELD: usize = 2_000_000;

pub struct Keys {
    columns: Vec<Column>,
    hashes: Option<HashSet<u64>>,
    /// Values of the first column: all, or once they are too many the least and the greatest.
    leading: Vec<ArrayRef>,
    count: usize,
    has_null: bool,
}

impl Keys {
    /// The values in `columns` of the rows that `wanted` keeps of each batch.
    pub fn of(spool: &Spool, columns: &[String], mut wanted: impl FnMut(Changes) -> Result<Changes>) -> Result<Self> {
        let table = spool.table();
        let positions: Vec<_> = columns.iter().map(|name| table.require(name)).collect::<Result<_>>()?;
        let mut keys = Self {
            columns: table.project(&positions).columns,
            hashes: Some(HashSet::new()),
            leading: Vec::new(),
            count: 0,
            has_null: false,
        };
        for batch in spool.batches() {
            let rows = wanted(batch?.1)?.rows;
            let mut leading = rows.column(positions[0]).clone();
            (keys.count, keys.has_null) = (keys.count + rows.num_rows(), keys.has_null || leading.null_count() > 0);
            keys.hashes.take_if(|hashes| hashes.len() > MOST_HELD);
            if let Some(hashes) = &mut keys.hashes {
                hashes.extend(fit::hash_as(&rows, table, &keys.columns)?);
            }
            if keys.count > MOST_LISTED && leading.len() > leading.null_count() {
                let sorted = sort(&leading, None)?;
                leading = concat(&[&sorted.slice(leading.null_count(), 1), &sorted.slice(leading.len() - 1, 1)])?;
            }
            keys.leading.push(leading);
        }
        Ok(keys)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// What a scan of `table` need not go beyond.
    pub fn filter(&self, table: &Table) -> Result<Filter> {
        let (own, theirs) = (&self.columns[0], &table.columns[table.require(&self.columns[0].name)?]);
        let is_ordered = |ty: Type| ty.digits().is_some() || ty.has_date();
        if table.inferred
            || theirs.limits.padded
            || (self.count > MOST_LISTED && !(is_ordered(own.ty) && is_ordered(theirs.ty)))
        {
            return Ok(Filter::default());
        }
        let (all, mut misfits) = (concat(&self.leading.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, Vec::new());
        let sorted = sort(&fit::convert(&all, own.ty, theirs.ty, &mut misfits)?, None)?;
        let view = ColumnView::new(&sorted, theirs.ty);
        let mut values: Vec<_> = (0..sorted.len()).filter_map(|row| view.text(row)).collect();
        values.dedup();
        let column = theirs.name.clone();
        let wanted = match values.first().zip(values.last()) {
            _ if !misfits.is_empty() => return Ok(Filter::default()),
            Some((least, greatest)) if self.count > MOST_LISTED => Filter::All(vec![
                Filter::compare(&column, Comparison::GreaterOrEqual, least),
                Filter::compare(&column, Comparison::LessOrEqual, greatest),
            ]),
            _ => Filter::Among { column: column.clone(), values },
        };
        Ok(if self.has_null { Filter::Any(vec![wanted, Filter::Null { column, is_null: true }]) } else { wanted })
    }

    /// At least the rows that have these keys.
    pub fn keep(&self, table: &Table, changes: Changes) -> Result<Changes> {
        let Some(wanted) = &self.hashes else { return Ok(changes) };
        let hashes = fit::hash_as(&changes.rows, table, &compared(&self.columns, table))?;
        changes.keep(|row| wanted.contains(&hashes[row]))
    }
}

/// `columns` as they are compared with those of `other`, which may pad its text, or keep JSON as it is spelled.
pub fn compared(columns: &[Column], other: &Table) -> Vec<Column> {
    let mut columns = columns.to_vec();
    for column in &mut columns {
        let Some(theirs) = other.column(&column.name).filter(|_| !other.inferred) else { continue };
        column.limits.padded = theirs.limits.padded;
        if (column.ty, theirs.ty) == (Type::Json, Type::Text) {
            column.ty = Type::Text;
        }
    }
    columns
}

/// Fingerprints the rows of spools that have one table. A row with no key is its own key.
pub struct Printer {
    columns: Vec<Column>,
    key: Vec<usize>,
}

impl Printer {
    pub fn new(table: &Table, target: &Table) -> Self {
        Self { columns: compared(&table.columns, target), key: table.key_positions() }
    }

    pub fn prints(&self) -> Result<Prints> {
        let key: Vec<_> = self.key.iter().map(|&at| self.columns[at].clone()).collect();
        Prints::new(if key.is_empty() { vec![Column::new("", Type::Int64)] } else { key })
    }

    fn normal(&self, rows: &RecordBatch, at: usize) -> Result<Normal> {
        Normal::new(rows.column(at), self.columns[at].ty, &self.columns[at])
    }

    pub fn keys(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.key.iter().map(|&at| Ok(self.normal(rows, at)?.values)).collect()
    }

    /// Each print's position is a [`Place`].
    pub fn print(&self, spool: &Spool) -> Result<Prints> {
        let prints = self.prints()?;
        for batch in spool.batches() {
            let (first, changes) = batch?;
            let normal =
                (0..self.columns.len()).map(|at| self.normal(&changes.rows, at)).collect::<Result<Vec<_>>>()?;
            let hashes = fit::hash_normal(&normal, changes.rows.num_rows());
            let keys = match self.key.is_empty() {
                true => vec![Arc::new(hashes.iter().map(|&hash| hash as i64).collect::<Int64Array>()) as ArrayRef],
                false => self.key.iter().map(|&at| normal[at].values.clone()).collect(),
            };
            prints.add(&keys, &hashes, (0..hashes.len()).map(|row| Place::new(first + row as u64, &changes, row).0))?;
        }
        Ok(prints)
    }
}

/// A row's number in its spool, with what its mark says of it. Places sort as their rows do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub u64);

impl Place {
    pub fn new(number: u64, changes: &Changes, row: usize) -> Self {
        let Mark { op, is_partial, .. } = changes.mark(row);
        let stays = op == Op::Update && (row == 0 || changes.mark(row - 1).op != Op::Before);
        Self(
            [stays, op == Op::Before, is_partial, op.removes()]
                .into_iter()
                .fold(number, |bits, is_so| bits << 1 | u64::from(is_so)),
        )
    }

    pub fn number(self) -> u64 {
        self.0 >> 4
    }

    /// It is an update with no `Before`, so the key was there already.
    pub fn stays(self) -> bool {
        self.0 & 8 != 0
    }

    /// It brings a row to a key, which must be free by then.
    pub fn arrives(self) -> bool {
        !self.removes() && !self.stays()
    }

    pub fn removes(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn is_partial(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn is_before(self) -> bool {
        self.0 & 4 != 0
    }
}
