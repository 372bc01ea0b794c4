//! An input as a table that DataFusion can scan.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result as Planned};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use parking_lot::Mutex;
use towpath_core::text::numbers::Digits;
use towpath_core::{Changes, Column, ColumnView, Error, Filter, Flaw, Result, Table, Type, fit};
use towpath_files::parquet::annotations;

use super::filters;
use crate::input::{Input, Read, Reading};
use crate::load::locate;

/// One table of a query, and what has been learned about it. It outlives each plan.
pub struct Shared {
    pub input: Arc<Input>,
    /// SQL would sort a `Numeric` as text, so it is given a decimal: with the scale that its values have
    /// needed so far, or `None` once they have outgrown 38 digits.
    scales: Mutex<HashMap<String, Option<u8>>>,
    /// The table has changed since the plan was made.
    pub is_stale: AtomicBool,
    /// Rows that could not be read, on their way to whoever reads the query.
    pub flaws: Mutex<Vec<Flaw>>,
    pub notes: Mutex<Vec<String>>,
}

impl Shared {
    pub fn new(input: Arc<Input>) -> Self {
        Self {
            input,
            scales: Mutex::default(),
            is_stale: AtomicBool::new(false),
            flaws: Mutex::default(),
            notes: Mutex::default(),
        }
    }

    fn sql_type(&self, column: &Column) -> Type {
        let scale = (column.ty == Type::Numeric)
            .then(|| self.scales.lock().get(&column.name).copied().unwrap_or(Some(0)))
            .flatten();
        scale.map_or(column.ty, |scale| Type::Decimal(38, scale))
    }

    /// Converts a column for SQL. `None` if its scale has to grow first.
    fn expose(&self, array: &ArrayRef, column: &Column, ty: Type) -> Result<Option<ArrayRef>> {
        let mut misfits = Vec::new();
        let exposed = fit::convert(array, column.ty, ty, &mut misfits)?;
        let (view, scale) = (ColumnView::new(array, column.ty), ty.digits().unwrap_or_default().1);
        let needed = misfits
            .iter()
            .map(|(row, _)| Digits::parse(view.bytes(*row)).map_or(i64::MAX, |number| -number.exponent))
            .max();
        let Some(needed) = needed else { return Ok(Some(exposed)) };
        self.scales
            .lock()
            .insert(column.name.clone(), (i64::from(scale) < needed && needed <= 38).then_some(needed as u8));
        Ok(None)
    }
}

pub struct Provider {
    shared: Arc<Shared>,
    table: Table,
    types: Vec<Type>,
    schema: SchemaRef,
    workers: usize,
}

impl fmt::Debug for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.shared.input.label)
    }
}

impl Provider {
    pub fn new(shared: Arc<Shared>, workers: usize) -> Self {
        let table = shared.input.table();
        let types: Vec<_> = table.columns.iter().map(|column| shared.sql_type(column)).collect();
        let fields = table
            .columns
            .iter()
            .zip(&types)
            .map(|(column, ty)| Field::new(&column.name, ty.arrow(), true).with_metadata(annotations(column)));
        Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), shared, table, types, workers }
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Planned<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Planned<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.table.columns.len()).collect());
        let schema = Arc::new(self.schema.project(&wanted)?);
        // Counting rows needs no column, but reading them needs one.
        let columns =
            if wanted.is_empty() { vec![self.table.key_positions().first().copied().unwrap_or(0)] } else { wanted };
        let filter =
            Filter::All(filters.iter().filter_map(|condition| filters::translate(condition, &self.table)).collect());
        let workers = if limit.is_some() { 1 } else { self.workers };
        let (table, types) = (self.table.project(&columns), columns.iter().map(|&at| self.types[at]).collect());
        let reading = Reading { columns, filter, workers, ..Reading::default() };
        let stream =
            Stream(Arc::new(TableRead { shared: self.shared.clone(), table, types, schema: schema.clone(), reading }));
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(stream)], None, [], false, limit)?))
    }
}

struct TableRead {
    shared: Arc<Shared>,
    table: Table,
    types: Vec<Type>,
    schema: SchemaRef,
    reading: Reading,
}

impl TableRead {
    fn stale(&self) -> Error {
        self.shared.is_stale.store(true, Ordering::SeqCst);
        Error::cancelled()
    }

    fn convert(&self, changes: Changes) -> Result<RecordBatch> {
        let (mut rows, shared) = (changes.rows.clone(), &self.shared);
        if !changes.flaws.is_empty() {
            rows = filter_record_batch(&rows, &fit::sound_rows(rows.num_rows(), &changes.flaws))?;
            shared.flaws.lock().extend(changes.flaws.iter().map(|flaw| {
                let reason =
                    format!("{}, {}: {}", shared.input.label, locate(&changes, &self.table, flaw), flaw.reason);
                Flaw {
                    row: 0,
                    column: None,
                    reason,
                    original: Some(flaw.original.clone().unwrap_or_default()),
                    judged: None,
                }
            }));
        }
        let columns = rows.columns().iter().zip(&self.table.columns).zip(&self.types).take(self.schema.fields().len());
        let arrays =
            columns.map(|((array, column), ty)| shared.expose(array, column, *ty)).collect::<Result<Vec<_>>>()?;
        let arrays = arrays.into_iter().collect::<Option<_>>().ok_or_else(|| self.stale())?;
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows.num_rows())),
        )?)
    }

    /// Sends the batches in the table's order, so that a query with no ORDER BY keeps it.
    fn send_all(&self, send: impl Fn(RecordBatch) -> Result<()> + Sync) -> Result<()> {
        // Another scan of the same table may have revised it since the plan was made.
        if self.shared.input.table().project(&self.reading.columns).columns != self.table.columns {
            return Err(self.stale());
        }
        let order = towpath_core::InOrder::default();
        let read = self.shared.input.read(&self.reading, &|pull| {
            let mut slot = order.slot(pull.number);
            (pull.read)(&mut |changes| {
                let rows = self.convert(changes)?;
                let bytes = rows.get_array_memory_size();
                slot.push(rows, bytes, &send)
            })?;
            slot.finish(&send)
        });
        let Read::Complete(notes) = read? else { return Err(self.stale()) };
        *self.shared.notes.lock() = notes;
        Ok(())
    }
}

struct Stream(Arc<TableRead>);

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.shared.input.label)
    }
}

impl PartitionStream for Stream {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    /// Sources block, so each is read on threads of its own, from when its first batch is wanted.
    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (sender, mut batches) = tokio::sync::mpsc::channel(2);
        let mut start = Some((self.0.clone(), sender));
        let stream = futures::stream::poll_fn(move |context| {
            if let Some((read, sender)) = start.take() {
                std::thread::spawn(move || {
                    if let Err(error) =
                        read.send_all(|rows| sender.blocking_send(Ok(rows)).map_err(|_| Error::cancelled()))
                    {
                        let _ = sender.blocking_send(Err(DataFusionError::External(Box::new(error))));
                    }
                });
            }
            batches.poll_recv(context)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.0.schema.clone(), stream))
    }
}
