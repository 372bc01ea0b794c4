use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::{Error, Flaw, Result, Source, Table, TableName};

/// One outside system, as both a source and a target.
pub trait Connector: Source + Target {}

impl<T: Source + Target> Connector for T {}

/// Something that tables can be written to.
pub trait Target: Send + Sync {
    /// The name that this system goes by in [`Native`](crate::Native), if it is a database.
    fn system(&self) -> Option<&'static str>;

    /// Whether a table that is replaced keeps its own columns and types. A file takes the incoming ones.
    fn replace_keeps_columns(&self) -> bool {
        true
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>>;
}

/// A load of one or more tables: claim each, stage its rows, seal it, then commit them all.
///
/// Readers see nothing before `commit`. Dropping the transaction, or killing the process, leaves every
/// table as it was; the next claim of a table clears what a killed run left behind.
pub trait Transaction: Send + Sync {
    /// Takes the sole right to write a table until the transaction ends, and describes it if it exists.
    /// If another run holds that right, this fails at once with [`Error::busy`](crate::Error::busy).
    fn claim(&self, name: &TableName) -> Result<Option<Table>>;

    /// The checkpoint that `flow` last committed with a claimed table.
    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>>;

    /// Starts writing a claimed table. A stage that is dropped unsealed may be started again.
    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>>;

    /// Publishes the sealed stages, durably, each together with its checkpoint. A database publishes them
    /// all at once; a lake or a folder does so table by table, in the order of sealing.
    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>>;
}

#[derive(Debug, Clone)]
pub struct Write {
    /// The target's name, with the incoming columns and the key.
    pub table: Table,
    /// What `claim` returned.
    pub existing: Option<Table>,
    pub mode: Mode,
    /// Go on past rows that the target refuses, and report them all.
    pub reject: bool,
}

/// The primitives from which every load is made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mode {
    Replace,
    Append,
    /// Replaces the rows whose `column` has `value`, given in canonical text. All incoming rows have it.
    Slice {
        column: String,
        value: String,
    },
    /// Inserts new keys, updates rows that differ, and leaves the others alone. Incoming keys are unique.
    Merge {
        delete_missing: bool,
    },
}

pub trait Stage: Send + Sync {
    /// The incoming columns, in their order, with the names, types and limits that they have in the target.
    /// Parts take only batches that have been fitted to it.
    fn layout(&self) -> &Table;

    /// Whether a part spends its time waiting for a server, so that reading should go on meanwhile.
    fn waits(&self) -> bool;

    /// A writer for one split. Parts are numbered from 0 with no gaps, and run on many threads at once.
    /// A target that has a row order keeps theirs.
    fn part(&self, number: usize) -> Result<Box<dyn Part + '_>>;

    /// Does all the remaining work that readers cannot see, once every part has finished.
    /// `checkpoint` is a flow's name and its new checkpoint.
    fn seal(self: Box<Self>, checkpoint: Option<(String, String)>) -> Result<()>;
}

/// Dropping a part that has not finished spoils its stage, and releases the parts that wait for it.
pub trait Part: Send {
    /// Writes the rows, except those that the target refuses, which it returns.
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>>;

    fn finish(self: Box<Self>) -> Result<()>;

    /// Writes rows of which none may be refused.
    fn write_all(&mut self, rows: &RecordBatch) -> Result<()> {
        self.write(rows)?.pop().map_or(Ok(()), |flaw| Err(Error::failed(flaw.reason)))
    }
}

/// What a merge did. The other modes leave it empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}
