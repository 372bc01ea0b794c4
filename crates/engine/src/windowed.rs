//! A table as the rows that were created or changed on one business date.

use std::sync::Arc;

use chrono::NaiveDate;
use towpath_capture::Cursor;
use towpath_core::{Emit, Filter, Result, Scan, ScanRequest, Source, Split, Table, TableName, fit};

pub struct Windowed {
    pub source: Arc<dyn Source>,
    pub table: Table,
    pub cursor: Cursor,
    pub date: NaiveDate,
}

impl Source for Windowed {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        self.source.tables(schema)
    }

    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        self.source.describe(name)
    }

    fn scan(&self, mut request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        let wanted = request.table.clone();
        let unasked = self.cursor.columns.iter().filter(|name| wanted.position(name).is_none());
        request.table.columns.extend(unasked.filter_map(|name| self.table.column(name)).cloned());
        request.unread.retain(|name| request.table.position(name).is_none());
        request.filter = Filter::All(vec![request.filter, self.cursor.day_filter(&request.table, self.date)]);
        Ok(Box::new(WindowedScan { of: self, read: request.table.clone(), wanted, inner: self.source.scan(request)? }))
    }
}

struct WindowedScan<'a> {
    of: &'a Windowed,
    inner: Box<dyn Scan + 'a>,
    read: Table,
    wanted: Table,
}

impl Scan for WindowedScan<'_> {
    fn readers(&self) -> usize {
        self.inner.readers()
    }

    fn next_split(&self) -> Result<Option<Split>> {
        self.inner.next_split()
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        self.inner.read(split, &mut |changes| {
            emit(fit::conform(self.of.cursor.of_day(&self.read, changes, self.of.date)?, &self.read, &self.wanted)?)
        })
    }
}
