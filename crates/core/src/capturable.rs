use crate::{Changes, Result, ScanRequest, Table};

/// What a database offers to change capture, beyond being read.
pub trait Capturable: Send + Sync {
    /// Up to `count` values of the first column of the table's key, each about `rows` rows after the last.
    /// There are fewer at the table's end, and none if that column cannot be cut.
    fn key_bounds(&self, table: &Table, from: Option<&str>, rows: u64, count: usize) -> Result<Vec<String>>;

    fn clock(&self) -> Result<Clock>;

    /// Names for the other sessions' open transactions. `None` if they cannot be listed, but a scan can be
    /// [`uncommitted`](ScanRequest::uncommitted).
    fn open_transactions(&self) -> Result<Option<Vec<String>>>;

    /// Refuses a flag that another owner resets. With `takes`, it becomes this one's.
    fn hold_flag(&self, table: &Table, flag: &Flag, owner: &Owner, takes: bool) -> Result<()>;

    /// Locks the requested rows that no one is writing, and clears the flags of those that `unchanged` keeps.
    /// The request has the key's columns, and `whole` is the table with the flag.
    fn clear_flags(
        &self,
        request: &ScanRequest,
        whole: &Table,
        flag: &Flag,
        unchanged: &dyn Fn(Changes) -> Result<Changes>,
    ) -> Result<()>;

    /// Removes all that the owner with this id, or any owner, has put in the database and in one schema, and says what that was.
    fn uninstall(&self, schema: Option<&str>, id: Option<&str>) -> Result<Vec<String>>;

    /// How many of a table's rows change in a day, as far as the server's statistics tell.
    fn changes_per_day(&self, table: &Table) -> Result<Option<u64>>;

    /// The triggers that may change a row on its way into a table.
    fn rewriting_triggers(&self, table: &Table) -> Result<Vec<String>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogKind {
    Server,
    Triggers,
}

/// One flow into one target. What it puts in a source is named after it.
#[derive(Debug, Clone)]
pub struct Owner {
    pub flow: String,
    /// Sixteen hexadecimal digits.
    pub id: String,
}

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    /// In microseconds since 1970 UTC.
    pub now: i64,
    /// How far the server's own wall clock is ahead of UTC, in microseconds: now, or less if it is about to go back.
    pub offset: i64,
}

/// A column that marks changed rows.
#[derive(Debug, Clone)]
pub struct Flag {
    pub column: String,
    /// Its value in a row that has not changed, in canonical text.
    pub clear: String,
}
