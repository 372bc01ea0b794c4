//! A spool as a source of one table.

use std::borrow::Borrow;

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
        Ok(Box::new(SpoolScan::new(self, request)))
    }
}

impl Spool {
    pub fn into_scan(self, request: ScanRequest) -> Box<dyn Scan> {
        Box::new(SpoolScan::new(self, request))
    }
}

impl<S: Borrow<Spool>> SpoolScan<S> {
    fn new(spool: S, request: ScanRequest) -> Self {
        let count = spool.borrow().batches.len();
        // Changes are read by one thread, which keeps their order.
        let is_ordered = spool.borrow().batches.iter().any(|batch| batch.is_marked);
        let step = if is_ordered { count.max(1) } else { SPLIT_BATCHES };
        let splits = (0..count).step_by(step).map(|first| Split::Batches(first..count.min(first + step)));
        let readers = request.workers.min(count.div_ceil(step)).max(1);
        Self { spool, table: request.table, splits: SplitQueue::new(splits), readers }
    }
}

struct SpoolScan<S> {
    spool: S,
    table: Table,
    splits: SplitQueue,
    readers: usize,
}

impl<S: Borrow<Spool> + Send + Sync> Scan for SpoolScan<S> {
    fn readers(&self) -> usize {
        self.readers
    }

    fn next_split(&self) -> Result<Option<Split>> {
        Ok(self.splits.next())
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Split::Batches(mut batches) = split else { unreachable!("a spool makes only batches") };
        let spool = self.spool.borrow();
        batches.try_for_each(|at| emit(fit::conform(spool.batch(at)?, &spool.table, &self.table)?))
    }
}
