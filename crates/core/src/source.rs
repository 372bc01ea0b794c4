use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use crate::{Capturable, Changes, Column, Error, Filter, Findings, Log, LogKind, Owner, Result, Table, TableName};

/// Something that tables can be read from. Calls block, and may come from many threads at once.
pub trait Source: Send + Sync {
    /// The tables of one schema, or of the default one. Views are left out.
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>>;

    /// `None` if there is no table or view of exactly that name.
    fn describe(&self, name: &TableName) -> Result<Option<Table>>;

    /// Opens one read. All its splits see the table as it was at one moment.
    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>>;

    /// A reader of its changes that has done nothing yet. `bound_for` is as in [`ScanRequest`].
    fn log(&self, _kind: LogKind, _owner: &Owner, _bound_for: Option<&'static str>) -> Result<Box<dyn Log + '_>> {
        Err(Error::usage("this source has no log of changes"))
    }

    /// A text that changes whenever the table's rows do, if this source has one.
    fn version(&self, _name: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    /// `None` unless it is a database.
    fn capturable(&self) -> Option<&dyn Capturable> {
        None
    }
}

/// Neighbouring ranges of a key's first column, which the server compares.
#[derive(Debug, Clone)]
pub struct KeyRanges {
    pub column: Column,
    /// Each range runs from one of these up to the next. `None` is an open end.
    pub bounds: Vec<Option<String>>,
}

#[derive(Clone)]
pub struct ScanRequest {
    /// The table as described, with only the columns wanted, and with the revisions of earlier scans.
    pub table: Table,
    /// The columns that were left out on purpose. Any other that turns up is a revision.
    pub unread: Vec<String>,
    pub filter: Filter,
    /// The most threads that will read at once.
    pub workers: usize,
    /// The system that the rows are going to, if it is a database. It can take values that only it has.
    pub bound_for: Option<&'static str>,
    /// The table is a target of ours being read back, so a row with no values is a row.
    pub reading_back: bool,
    /// Of a [`Capturable`] source, only these rows. Each range may be seen at a moment of its own.
    pub ranges: Option<KeyRanges>,
    /// Rows that are not yet committed are read too, if the source can do that.
    pub uncommitted: bool,
    pub findings: Arc<Findings>,
}

impl ScanRequest {
    pub fn whole(table: Table) -> Self {
        let (unread, filter, ranges, findings) = Default::default();
        Self {
            table,
            unread,
            filter,
            workers: 1,
            bound_for: None,
            reading_back: false,
            ranges,
            uncommitted: false,
            findings,
        }
    }

    /// A request for some of a table's columns.
    pub fn columns(table: &Table, positions: &[usize]) -> Self {
        let unread = table.column_names().enumerate().filter(|(at, _)| !positions.contains(at));
        Self { unread: unread.map(|(_, name)| name.to_owned()).collect(), ..Self::whole(table.project(positions)) }
    }
}

/// A share of a scan. It is plain data, so that any worker can read it.
#[derive(Debug, Clone)]
pub enum Split {
    /// The rows that meet an SQL condition, or all of them.
    Where(Option<String>),
    /// Some row groups of one of the scan's files.
    RowGroups { file: usize, groups: Range<usize> },
    /// Whole records, in UTF-8, cut from one of the scan's files.
    Text { file: usize, first_line: u64, bytes: Vec<u8> },
    /// Rows that are already computed.
    Rows(Vec<RecordBatch>),
    /// Some batches of a spool.
    Batches(Range<usize>),
}

/// Takes each batch of a split, in order. It blocks while the target is behind.
pub type Emit<'a> = &'a mut dyn FnMut(Changes) -> Result<()>;

pub trait Scan: Send + Sync {
    /// How many threads can usefully read at once: at least 1, at most as many as were asked for.
    fn readers(&self) -> usize;

    /// The next split in the table's order. Together the splits hold each row exactly once.
    fn next_split(&self) -> Result<Option<Split>>;

    /// Reads one of this scan's splits. After an error the scan is of no more use.
    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()>;

    /// Reads all that is left, in order, on this thread.
    fn read_all(&self, emit: Emit<'_>) -> Result<()> {
        while let Some(split) = self.next_split()? {
            self.read(split, emit)?;
        }
        Ok(())
    }
}

/// Splits that are all known when a scan opens.
pub struct SplitQueue(Mutex<VecDeque<Split>>);

impl SplitQueue {
    pub fn new(splits: impl IntoIterator<Item = Split>) -> Self {
        Self(Mutex::new(splits.into_iter().collect()))
    }

    pub fn next(&self) -> Option<Split> {
        self.0.lock().pop_front()
    }
}
