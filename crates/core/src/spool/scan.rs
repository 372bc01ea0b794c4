//! A spool as a source of one table.

use super::Spool;
use crate::{Emit, Result, Scan, ScanRequest, Source, Split, SplitQueue, Table, TableName, fit};

const SPLIT_BATCHES: usize = 16;

impl Source for Spool {
    fn tables(&self, _schema: Option<&str>) -> Result<Vec<String>> {
        Ok(vec![self.table.name.name.clone()])
    }

    fn describe(&self, _name: &TableName) -> Result<Option<Table>> {
        Ok(Some(self.table.clone()))
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        let count = self.batches.len();
        // Changes are read by one thread, which keeps their order.
        let is_ordered = self.batches.iter().any(|batch| batch.is_marked);
        let step = if is_ordered { count.max(1) } else { SPLIT_BATCHES };
        let splits = (0..count).step_by(step).map(|first| Split::Batches(first..count.min(first + step)));
        let readers = request.workers.min(count.div_ceil(step)).max(1);
        Ok(Box::new(SpoolScan { spool: self, table: request.table, splits: SplitQueue::new(splits), readers }))
    }
}

struct SpoolScan<'a> {
    spool: &'a Spool,
    table: Table,
    splits: SplitQueue,
    readers: usize,
}

impl Scan for SpoolScan<'_> {
    fn readers(&self) -> usize {
        self.readers
    }

    fn next_split(&self) -> Result<Option<Split>> {
        Ok(self.splits.next())
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Split::Batches(mut batches) = split else { unreachable!("a spool makes only batches") };
        batches.try_for_each(|at| emit(fit::conform(self.spool.batch(at)?, &self.spool.table, &self.table)?))
    }
}
