//! Keeps a table's rejected rows in a table beside it, which commits with it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use parking_lot::Mutex;
use towpath_core::fit::Fitter;
use towpath_core::{Column, Error, Mode, Result, Stage, Table, TableName, Type, Write, names, text};

use super::Loading;
use super::bad_rows::BadRow;
use crate::jobs::Job;

const LOAD_ID: &str = "load_id";
/// The shortest limit on names among the targets.
const NAME_BYTES: usize = 63;

pub fn table_for(target: &TableName) -> TableName {
    target.sibling(names::prefixed("_towpath_rejects_", &target.name, NAME_BYTES))
}

/// Several flows may write one table.
fn load_id(loading: &Loading) -> String {
    let flow = if loading.flow.name.is_empty() { "copy" } else { &loading.flow.name };
    format!("{flow}-{}", loading.checkpoint.load)
}

pub struct Rejects<'a> {
    loading: &'a Loading<'a>,
    source: &'a str,
    write: Write,
    /// Started by the first bad row, with the number of its next part.
    stage: Mutex<Option<(Box<dyn Stage + 'a>, usize)>>,
}

impl<'a> Rejects<'a> {
    /// `existing` is what the claim of [`table_for`] the job's target gave.
    pub fn new(loading: &'a Loading<'a>, job: &'a Job, existing: Option<Table>) -> Self {
        let texts =
            ["source", "position", "column_name", "reason", "row_data"].map(|name| Column::new(name, Type::Text));
        let columns = [Column::new(LOAD_ID, Type::Text), Column::new("business_date", Type::Date)]
            .into_iter()
            .chain(texts)
            .collect();
        let mode = Mode::Slice { column: LOAD_ID.to_owned(), value: load_id(loading) };
        let write = Write::new(Table::new(table_for(&job.target), columns), existing, mode);
        Self { loading, source: &job.input.label, write, stage: Mutex::default() }
    }

    pub fn keep(&self, rows: &[BadRow]) -> Result<()> {
        let texts = |text: &dyn Fn(&BadRow) -> Option<&str>| {
            Arc::new(rows.iter().map(text).collect::<StringArray>()) as ArrayRef
        };
        let arrays = vec![
            text::repeated(Some(&load_id(self.loading)), Type::Text, rows.len())?,
            text::repeated(Some(&self.loading.day.date.to_string()), Type::Date, rows.len())?,
            text::repeated(Some(self.source), Type::Text, rows.len())?,
            texts(&|row| Some(&row.position)),
            texts(&|row| row.column.as_deref()),
            texts(&|row| Some(&row.reason)),
            texts(&|row| Some(&row.data)),
        ];
        let mut guard = self.stage.lock();
        let (stage, number) = match &mut *guard {
            Some(started) => started,
            none => none.insert((self.loading.transaction.stage(self.write.clone())?, 0)),
        };
        let (rows, mut flaws) = Fitter::new(&self.write.table, stage.layout())
            .fit(&RecordBatch::try_new(self.write.table.schema(), arrays)?)?;
        let mut part = stage.part(*number)?;
        *number += 1;
        flaws.extend(part.write(&rows)?);
        flaws.pop().map_or_else(
            || part.finish(),
            |flaw| {
                Err(Error::failed(format!(
                    "a rejected row cannot be kept in {}: {}",
                    self.write.table.name, flaw.reason
                )))
            },
        )
    }

    /// `checkpoint` makes a database commit a new table with the other, and not after it.
    pub fn seal(self, checkpoint: Option<(String, String)>) -> Result<()> {
        match self.stage.into_inner() {
            Some((stage, _)) => stage.seal(checkpoint.filter(|_| self.loading.target.system().is_some())),
            // A run that was killed between the two tables may have left rows under this load's id.
            None if self.write.existing.is_some() && self.loading.target.system().is_none() => {
                self.loading.transaction.stage(self.write)?.seal(None)
            }
            None => Ok(()),
        }
    }
}
