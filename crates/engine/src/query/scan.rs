//! Deals a query's result out in splits.

use std::sync::atomic::Ordering;

use arrow::array::{RecordBatch, new_null_array};
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use parking_lot::Mutex;
use towpath_core::{Changes, Emit, ErrorKind, Flaw, Result, Scan, ScanRequest, Split, Type, fit};

use super::{Query, RUNTIME, failed};

const SPLIT_ROWS: usize = 128 << 10;
const SPLIT_BYTES: usize = 32 << 20;

pub struct QueryScan<'a> {
    query: &'a Query,
    request: ScanRequest,
    /// The positions in the result of the columns that are wanted.
    positions: Vec<usize>,
    stream: Mutex<Option<SendableRecordBatchStream>>,
}

impl<'a> QueryScan<'a> {
    pub fn start(query: &'a Query, request: ScanRequest) -> Result<Self> {
        let plan = query.plan()?;
        let whole = Query::table_of(&plan);
        let positions = request.table.column_names().map(|name| whole.require(name)).collect::<Result<_>>()?;
        for (_, table) in &query.tables {
            table.is_stale.store(false, Ordering::SeqCst);
            table.flaws.lock().clear();
        }
        let stream = RUNTIME.block_on(plan.execute_stream()).map_err(|error| failed(ErrorKind::Failed, error))?;
        Ok(Self { query, request, positions, stream: Mutex::new(Some(stream)) })
    }
}

impl Scan for QueryScan<'_> {
    fn readers(&self) -> usize {
        self.request.workers
    }

    /// The last split may have no batches, and only carry the rows that the query's tables could not read.
    fn next_split(&self) -> Result<Option<Split>> {
        let mut guard = self.stream.lock();
        let Some(mut stream) = guard.take() else { return Ok(None) };
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = RUNTIME.block_on(stream.next()) {
            if batch.is_err() && self.query.tables.iter().any(|(_, table)| table.is_stale.load(Ordering::SeqCst)) {
                self.request.findings.replace(self.query.table()?);
                return Ok(None);
            }
            let batch = batch.map_err(|error| failed(ErrorKind::Failed, error))?.project(&self.positions)?;
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
            batches.push(batch);
            if rows >= SPLIT_ROWS || bytes >= SPLIT_BYTES {
                *guard = Some(stream);
                return Ok(Some(Split::Rows(batches)));
            }
        }
        self.query
            .tables
            .iter()
            .flat_map(|(_, table)| std::mem::take(&mut *table.notes.lock()))
            .for_each(|note| self.request.findings.note(note));
        Ok(Some(Split::Rows(batches)))
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Split::Rows(batches) = split else { unreachable!("a query makes only rows") };
        let table = &self.request.table;
        for batch in batches {
            let arrays = batch.columns().iter().zip(&table.columns).map(|(array, column)| {
                Ok(fit::adopt(array, column.ty)?.unwrap_or_else(|| {
                    self.request.findings.revise(column.retyped(Type::Text));
                    new_null_array(&column.ty.arrow(), array.len())
                }))
            });
            emit(Changes::inserts(RecordBatch::try_new(table.schema(), arrays.collect::<Result<_>>()?)?))?;
        }
        let unread = self.query.tables.iter().flat_map(|(_, table)| std::mem::take(&mut *table.flaws.lock()));
        let flaws: Vec<_> = unread.enumerate().map(|(row, flaw)| Flaw { row, ..flaw }).collect();
        if flaws.is_empty() {
            return Ok(());
        }
        let nulls = table.columns.iter().map(|column| new_null_array(&column.ty.arrow(), flaws.len())).collect();
        emit(Changes { flaws, ..Changes::inserts(RecordBatch::try_new(table.schema(), nulls)?) })
    }
}
