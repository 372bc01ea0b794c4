//! Builds one table's changes from a log's events.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};

use crate::{BatchBuilder, Changes, Commit, Erasure, Event, Mark, Op, Result, Table, Type, fit};

pub struct ChangeBuilder {
    pub table: Arc<Table>,
    pub batch: BatchBuilder,
    marks: Vec<Mark>,
    absent: Vec<(u32, u32)>,
    /// Values that only text can hold: their columns, rows and spellings.
    odd: Vec<(usize, usize, String)>,
    is_partial: bool,
    is_full: bool,
}

impl ChangeBuilder {
    pub fn new(table: Table) -> Self {
        let (marks, absent, odd, is_partial, is_full) = Default::default();
        Self { batch: BatchBuilder::new(&table), table: Arc::new(table), marks, absent, odd, is_partial, is_full }
    }

    /// Stands for a value that the log leaves out of a row with this operation.
    pub fn push_absent(&mut self, column: usize, op: Op) {
        self.batch.columns[column].push_null();
        if op.removes() {
            self.is_partial = true;
        } else {
            self.absent.push((self.batch.rows() as u32, column as u32));
        }
    }

    /// Pushes a value that the column's type lacks, such as an infinite date. Its batch has the column as text.
    #[cold]
    pub fn push_odd(&mut self, column: usize, text: &[u8]) {
        self.batch.columns[column].push_null();
        self.odd.push((column, self.batch.rows(), String::from_utf8_lossy(text).into_owned()));
    }

    #[inline]
    pub fn end_row(&mut self, mark: Mark, bytes: usize) {
        self.marks.push(Mark { is_partial: take(&mut self.is_partial), ..mark });
        self.is_full = self.batch.end_rows(1, bytes) && mark.op != Op::Before;
    }

    /// The event for rows that go, after all those pushed so far, with no change of their own.
    pub fn erasure(&self, of: Option<(String, i64)>, commit: Commit) -> Event {
        Event::Erased(Erasure { table: self.table.clone(), of, commit, rows_due: self.batch.rows() })
    }

    /// The columns, rows and spellings of the odd values so far, which then stay NULL.
    pub fn take_odd(&mut self) -> Vec<(usize, usize, String)> {
        take(&mut self.odd)
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn flush(&mut self, emit: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        self.is_full = false;
        let (marks, absent, odd) = (&mut self.marks, &mut self.absent, take(&mut self.odd));
        self.batch.flush(&mut |changes| {
            let (table, rows) = if odd.is_empty() {
                (self.table.clone(), changes.rows)
            } else {
                respell(&self.table, &changes.rows, &odd)?
            };
            emit(Event::Rows(table, Changes { rows, marks: take(marks), absent: take(absent), ..changes }))
        })
    }
}

fn respell(table: &Table, rows: &RecordBatch, odd: &[(usize, usize, String)]) -> Result<(Arc<Table>, RecordBatch)> {
    let (mut table, mut arrays) = (table.clone(), rows.columns().to_vec());
    for (at, column) in table.columns.iter_mut().enumerate().filter(|(at, _)| odd.iter().any(|odd| odd.0 == *at)) {
        let spelled = fit::convert(&arrays[at], column.ty, Type::Text, &mut Vec::new())?;
        let mut texts: Vec<_> = spelled.as_string::<i32>().iter().collect();
        odd.iter().filter(|odd| odd.0 == at).for_each(|(_, row, text)| texts[*row] = Some(text));
        (arrays[at], column.ty) = (Arc::new(StringArray::from(texts)), Type::Text);
    }
    let rows = RecordBatch::try_new(table.schema(), arrays)?;
    Ok((Arc::new(table), rows))
}
