//! A source's ordered record of changes: its own log, or the tables that triggers fill.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Changes, Commit, Emit, Notation, Position, Result, ScanRequest, Table, TableName};

/// One flow's reader of a log. What it needs to go on later, it hands out as plain data for the target to keep.
///
/// `begin` or `resume` comes first. Then tables `join`, are followed, and each `read` is confirmed once it is committed.
pub trait Log: Send {
    /// Refuses what would keep it from reading these tables right, and names the setting or grant that is
    /// missing. Each table has the key that its flow uses. Nothing is changed.
    fn check(&mut self, tables: &[Table]) -> Result<()>;

    /// What it runs and installs in the source, for a person to read.
    fn footprint(&self) -> Vec<String>;

    /// Whether reading takes the changes away from the source, so that two targets cannot share a cursor.
    fn consumes(&self) -> bool {
        true
    }

    /// Takes the stored cursor before any table is described, for a log that alone knows its tables. With `skips_lost`,
    /// `resume` goes on with what the log still has.
    fn recall(&mut self, _cursor: Option<&Cursor>, _skips_lost: bool) -> Result<()> {
        Ok(())
    }

    /// Whether the last `read` has stopped at a table that the source had not listed.
    fn has_met_tables(&self) -> bool {
        false
    }

    /// Starts anew: from now, or from a position that a user has named.
    fn begin(&mut self, start: Option<&str>) -> Result<Cursor>;

    /// Goes on from a stored cursor, or fails if the log no longer has all that followed it.
    fn resume(&mut self, cursor: &Cursor) -> Result<Cursor>;

    /// From now on the log has every change of these tables, and any later read of them sees all earlier ones.
    /// `None` for a table that is gone.
    fn join(&mut self, tables: &[Table], how: Joining) -> Result<Vec<Option<(Table, Followed)>>>;

    /// Stops capturing all tables but these, whatever the others are called by now.
    fn retain(&mut self, tables: &[TableName], schemas: &[Option<String>]) -> Result<()>;

    /// Reads a table that has joined, and moves `followed` to exactly the changes that the read saw. A table
    /// with no key needs this, as its changes cannot be applied twice.
    fn read_exactly(&mut self, request: &ScanRequest, followed: &mut Followed, emit: Emit<'_>) -> Result<()>;

    /// Sets the tables that `read` tells of, by their places in this list.
    fn follow(&mut self, tables: Vec<Followed>) -> Result<()>;

    /// A position that is not before any commit so far.
    fn head(&mut self) -> Result<Position>;

    /// Gives `each` whole transactions, until `head` is reached or they have about `most_rows` rows.
    fn read(&mut self, head: Position, most_rows: u64, each: Sink<'_>) -> Result<Cursor>;

    /// All that was read is safe in the target, so the source need not keep it.
    fn confirm(&mut self) -> Result<()>;

    /// Whether the log's idea of a followed table is what the catalog says of it.
    fn agrees(&self, table: usize, described: &Table) -> bool;

    fn notation(&self) -> Notation;
}

pub type Sink<'a> = &'a mut dyn FnMut(usize, Event) -> Result<()>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Joining {
    First,
    /// The table is followed already, and is to be read again.
    Again,
    /// With no snapshot, at the position given to `begin`.
    AtStart,
}

/// All transactions up to `position` have been read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub position: Position,
    /// What the log needs to find that place again, and to know that it is the same log.
    pub token: Value,
}

/// One table of a log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    pub name: TableName,
    /// The target has the table's changes up to here.
    pub position: Position,
    /// The log's own notes on the table as it was there, such as its columns.
    pub layout: Value,
}

pub enum Event {
    /// The table is that of these rows.
    Rows(Arc<Table>, Changes),
    /// Rows went with no event of their own.
    Erased(Erasure),
    /// The table's definition has changed to this. `renames` has columns' earlier names and new ones.
    Altered { table: Table, renames: Vec<(String, String)> },
    /// A new value for [`Followed::layout`].
    Layout(Value),
    /// The table has changed in a way that the log does not spell out, so it must be read again. The text says how.
    Stale(String),

    /// The same, and until then its changes cannot be read.
    Lost(String),
    /// Something that the run's record must show, and how often.
    Counted(String, u64),
}

#[derive(Debug, Clone)]
pub struct Erasure {
    pub table: Arc<Table>,
    /// A column and its value in the rows that went with their parent. `None` if all rows went.
    pub of: Option<(String, i64)>,
    pub commit: Commit,
    /// The table's rows that came before it and are still to be emitted.
    pub rows_due: usize,
}
