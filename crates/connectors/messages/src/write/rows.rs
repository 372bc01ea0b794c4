//! A batch's rows, as the writers look at them.

use arrow::array::RecordBatch;
use towpath_core::{Cells, ColumnView, Table};

pub struct Rows<'a> {
    views: Vec<ColumnView<'a>>,
    odd: &'a [(usize, usize, Option<String>)],
}

#[derive(Clone, Copy)]
pub struct Image<'a> {
    rows: &'a Rows<'a>,
    row: usize,
}

pub enum Cell<'a> {
    Value(&'a ColumnView<'a>, usize),
    Null,
    OddDate(&'a str),
    Absent,
}

impl<'a> Rows<'a> {
    pub fn new(batch: &'a RecordBatch, table: &Table) -> Self {
        Self { views: ColumnView::all(batch, table), odd: &[] }
    }

    /// `odd` has, in order, the rows and columns of the NULLs that stand for something else: a date that no calendar has,
    /// with its text, or a value that the log has left out.
    pub fn with_odd(self, odd: &'a [(usize, usize, Option<String>)]) -> Self {
        Self { odd, ..self }
    }

    pub fn image(&'a self, row: usize) -> Image<'a> {
        Image { rows: self, row }
    }
}

impl<'a> Image<'a> {
    #[inline]
    pub(super) fn cell(self, column: usize) -> Cell<'a> {
        let Rows { views, odd } = self.rows;
        if !views[column].is_null(self.row) {
            return Cell::Value(&views[column], self.row);
        }
        match odd.binary_search_by_key(&(self.row, column), |(row, column, _)| (*row, *column)) {
            Ok(at) => odd[at].2.as_deref().map_or(Cell::Absent, Cell::OddDate),
            Err(_) => Cell::Null,
        }
    }

    /// Whether an earlier image is known to have had another value.
    #[inline]
    pub(super) fn differs(self, earlier: Self, column: usize) -> bool {
        match (self.cell(column), earlier.cell(column)) {
            (Cell::Absent, _) | (_, Cell::Absent) | (Cell::Null, Cell::Null) => false,
            (Cell::OddDate(a), Cell::OddDate(b)) => a != b,
            (Cell::Value(own, a), Cell::Value(theirs, b)) => match (own.cells, theirs.cells) {
                (Cells::Float32(own), Cells::Float32(theirs)) => own[a].to_bits() != theirs[b].to_bits(),
                (Cells::Float64(own), Cells::Float64(theirs)) => own[a].to_bits() != theirs[b].to_bits(),
                (Cells::Decimal(own, _), Cells::Decimal(theirs, _)) => own[a] != theirs[b],
                // Two empty slices point nowhere, which makes `memcmp` slow.
                _ if own.bytes(a).is_empty() => own.ordinal(a) != theirs.ordinal(b) || !theirs.bytes(b).is_empty(),
                _ => own.bytes(a) != theirs.bytes(b),
            },
            _ => true,
        }
    }
}
