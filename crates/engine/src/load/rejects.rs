//! Keeps a table's rejected rows in a table beside it, which commits with it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use parking_lot::Mutex;
use towpath_core::{Column, Judged, Mode, Result, Stage, Table, TableName, Type, Write, text};
use towpath_project::Flow;

use super::{Loading, beside};
use crate::jobs::Job;

const LOAD_ID: &str = "load_id";

pub fn table_for(target: &TableName) -> Table {
    let texts = ["source", "position", "check_name", "column_name", "reason", "row_data", "masked"]
        .map(|name| (name, Type::Text));
    let columns = [("reject_id", Type::Text), (LOAD_ID, Type::Text), ("business_date", Type::Date)]
        .into_iter()
        .chain(texts)
        .chain([("is_cleaned", Type::Bool)]);
    Table::new(Flow::hidden_table("rejects", target), columns.map(|(name, ty)| Column::new(name, ty)).collect())
}

/// Several flows may write one table.
fn load_id(loading: &Loading) -> String {
    let flow = if loading.flow.name.is_empty() { "copy" } else { &loading.flow.name };
    format!("{flow}-{}", loading.checkpoint.load)
}

struct Started<'a> {
    stage: Box<dyn Stage + 'a>,
    parts: usize,
    rows: usize,
}

pub struct Rejects<'a> {
    loading: &'a Loading<'a>,
    source: &'a str,
    write: Write,
    /// The first bad row starts it.
    started: Mutex<Option<Started<'a>>>,
}

impl<'a> Rejects<'a> {
    /// `existing` is what the claim of [`table_for`] the job's target gave.
    pub fn new(loading: &'a Loading<'a>, job: &'a Job, existing: Option<Table>) -> Self {
        let mode = Mode::Slice { column: LOAD_ID.to_owned(), value: load_id(loading) };
        Self {
            loading,
            source: &job.input.label,
            write: Write::new(table_for(&job.target), existing, mode),
            started: Mutex::default(),
        }
    }

    pub fn keep(&self, rows: &[Arc<Judged>]) -> Result<()> {
        let (mut guard, load) = (self.started.lock(), load_id(self.loading));
        let started = match &mut *guard {
            Some(started) => started,
            none => {
                none.insert(Started { stage: self.loading.transaction.stage(self.write.clone())?, parts: 0, rows: 0 })
            }
        };
        let texts = |text: &dyn Fn(&Judged) -> Option<&str>| {
            Arc::new(rows.iter().map(|row| text(row)).collect::<StringArray>()) as ArrayRef
        };
        let arrays = vec![
            Arc::new(StringArray::from_iter_values(
                (1..=rows.len()).map(|number| format!("{load}-{}", started.rows + number)),
            )) as ArrayRef,
            text::repeated(Some(&load), Type::Text, rows.len())?,
            text::repeated(Some(&self.loading.day.date.to_string()), Type::Date, rows.len())?,
            text::repeated(Some(self.source), Type::Text, rows.len())?,
            texts(&|row| Some(&row.position)),
            texts(&|row| Some(&row.gravest().check)),
            texts(&|row| row.gravest().column.as_deref()),
            texts(&|row| Some(&row.gravest().reason)),
            texts(&|row| Some(&row.row)),
            texts(&|row| row.masked.as_deref()),
            Arc::new(rows.iter().map(|row| Some(row.is_cleaned)).collect::<BooleanArray>()),
        ];
        (started.parts, started.rows) = (started.parts + 1, started.rows + rows.len());
        let rows = RecordBatch::try_new(self.write.table.schema(), arrays)?;
        beside::write_part(&*started.stage, started.parts - 1, &self.write.table, [Ok(rows)].into_iter())
    }

    /// `checkpoint` is as for [`beside::stage`].
    pub fn seal(self, checkpoint: Option<(String, String)>) -> Result<()> {
        match self.started.into_inner() {
            Some(Started { stage, .. }) => stage.seal(checkpoint),
            // A run that was killed between the two tables may have left rows under this load's id.
            None if self.write.existing.is_some() && self.loading.target.system().is_none() => {
                self.loading.transaction.stage(self.write)?.seal(None)
            }
            None => Ok(()),
        }
    }
}
