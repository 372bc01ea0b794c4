use std::fmt::{self, Display};

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::{Column, Error, Flaw, Result, Source, Table, TableName, Type};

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

    /// Tells this place from its copies, by whatever address it is reached.
    fn identity(&self) -> Result<String>;

    /// A text that belongs to no table, as last committed. `name` starts with [`OWN_PREFIX`](crate::OWN_PREFIX).
    fn memo(&self, name: &TableName) -> Result<Option<String>>;

    /// The checkpoint that `flow` last committed with a table that exists.
    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>>;

    /// Makes it quick to find a table's rows by these columns, if this system has a way.
    fn index(&self, _name: &TableName, _columns: &[String]) -> Result<()> {
        Ok(())
    }

    /// Runs a user's statements in one session.
    fn execute(&self, _statements: &[String]) -> Result<()> {
        Err(no_sql())
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>>;
}

fn no_sql() -> Error {
    Error::usage("only a database runs SQL")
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

    /// Changes a claimed table's columns at once, keeping its rows and checkpoints, and describes it anew.
    fn alter(&self, table: &Table, alterations: &[Alteration]) -> Result<Table>;

    /// Has the commit store a [memo](Target::memo), with its tables or after the last. It fails if the stored
    /// one is not `replaced`: a server may finish a killed run's commit after the next run has started.
    fn keep_memo(&self, memo: Memo);

    /// Has the commit run a user's statements first, in its own transaction.
    fn precede(&self, _statements: &[String]) -> Result<()> {
        Err(no_sql())
    }

    /// Starts writing a claimed table. A stage that is dropped unsealed may be started again.
    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>>;

    /// Publishes the sealed stages, durably, each together with its checkpoint. A database publishes them
    /// all at once; a lake or a folder does so table by table, in the order of sealing.
    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>>;
}

#[derive(Debug, Clone)]
pub struct Memo {
    pub name: TableName,
    pub text: String,
    pub replaced: Option<String>,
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
    /// No incoming key is stored yet, so an append need not look.
    pub is_unique: bool,
    /// In a merge, no incoming row is as it is stored, so their values need not be compared.
    pub all_differ: bool,
    /// In a merge, every incoming key is stored, so no row needs the columns that the load lacks.
    pub are_stored: bool,
    /// A date column by which a new table of a lake is partitioned.
    pub partition_by: Option<String>,
    /// The checkpoint must commit with the rows. Otherwise losing it to a kill does no harm.
    pub needs_checkpoint: bool,
    pub origin: Origin,
}

/// The source's table, which a message names.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub database: String,
    pub table: String,
    /// The incoming columns that identify a row, even if it comes many times.
    pub key: Vec<String>,
    /// The rows are those of a changelog.
    pub are_changes: bool,
}

impl Write {
    pub fn new(table: Table, existing: Option<Table>, mode: Mode) -> Self {
        Self {
            table,
            existing,
            mode,
            reject: false,
            is_unique: false,
            all_differ: false,
            are_stored: false,
            partition_by: None,
            needs_checkpoint: true,
            origin: Origin::default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Alteration {
    /// A column that is NULL in the stored rows.
    Add(Column),
    Rename {
        from: String,
        to: String,
    },
    /// The column of this name gets the type that a new table would have for it.
    Widen(Column),
    AllowNull(String),
}

impl Alteration {
    /// Alters a table's description, for a target that has our types.
    pub fn apply(&self, table: &mut Table) -> Result<()> {
        match self {
            Self::Add(column) => table.columns.push(column.clone()),
            Self::Rename { from, to } => table.rename(&[(from.clone(), to.clone())]),
            Self::Widen(column) => {
                let at = table.require(&column.name)?;
                table.columns[at] = Column { nullable: table.columns[at].nullable, ..column.clone() };
            }
            Self::AllowNull(name) => {
                let at = table.require(name)?;
                table.columns[at].nullable = true;
            }
        }
        Ok(())
    }
}

impl Display for Alteration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(column) => write!(out, "add the column `{}`", column.name),
            Self::Rename { from, to } => write!(out, "rename `{from}` to `{to}`"),
            Self::Widen(Column { name, native: Some(native), ty, .. })
                if *ty != Type::Text || native.declared.contains('(') =>
            {
                write!(out, "widen `{name}` to {}", native.declared)
            }
            Self::Widen(column) => write!(out, "widen `{}` to {}", column.name, column.ty),
            Self::AllowNull(name) => write!(out, "allow NULL in `{name}`"),
        }
    }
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
    /// Appends, in place of the rows whose `column` has one of `values`.
    Supplant {
        column: String,
        values: Vec<String>,
    },
    /// Inserts new keys, updates rows that differ, and leaves the others alone. Incoming keys are unique.
    Merge {
        delete_missing: bool,
    },
}

impl Mode {
    /// A column, and its values in the stored rows that go.
    pub fn replaced(&self) -> Option<(&str, &[String])> {
        match self {
            Self::Slice { column, value } => Some((column, std::slice::from_ref(value))),
            Self::Supplant { column, values } => Some((column, values)),
            _ => None,
        }
    }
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

    /// In a merge into a table that exists, deletes the rows with these keys. They have the layout's key
    /// columns, and none is among the incoming rows.
    fn remove(&self, keys: &RecordBatch) -> Result<()>;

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
