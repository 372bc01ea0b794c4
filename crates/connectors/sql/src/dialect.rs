use arrow::array::RecordBatch;
use towpath_core::{Alteration, Column, Emit, FileLock, Native, Result, ScanRequest, Table, TableName, Type};

use crate::{Lease, Pool};

/// One row of a catalog query, as text. NULL is empty.
pub type Row = Vec<String>;

/// One connection.
pub trait Session: Send {
    /// Runs a statement, and returns the number of rows that it changed.
    fn execute(&mut self, sql: &str) -> Result<u64>;

    fn query(&mut self, sql: &str) -> Result<Vec<Row>>;

    /// Runs a query for the request's columns on the fastest path that there is.
    fn read(&mut self, sql: &str, request: &ScanRequest, emit: Emit<'_>) -> Result<()>;

    /// Adds all the rows to a staging table, or none. A value that the server refuses, or would
    /// change, is an error of the kind [`Refused`](towpath_core::ErrorKind::Refused).
    fn load(&mut self, staging: &str, layout: &Table, rows: &RecordBatch) -> Result<()>;

    /// Ends any open transaction, and says whether the session can be used again.
    fn reset(&mut self) -> bool;

    /// The first value of a query's first row.
    fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.query(sql)?.into_iter().flatten().next())
    }
}

/// What differs between databases and can be said as data.
pub struct Syntax {
    /// The system's name, for messages and for [`Native`].
    pub system: &'static str,
    pub quote: char,
    /// The longest name in bytes, where the server would cut a longer one.
    pub name_bytes: usize,
    /// A query for a text that tells this database from its copies.
    pub identity: &'static str,
    /// Starts a transaction whose commit is durable.
    pub begin: &'static str,
    /// Lets the next statement see rows that are not committed, if the server can.
    pub read_uncommitted: Option<&'static str>,
    /// Gives up every lock that the session took, sooner than the server would see the session end.
    pub unlock: Option<&'static str>,
    /// What stands before, between and after two values to let NULL equal NULL, and still drive a join.
    pub null_safe_equal: [&'static str; 3],
    /// Starts the statement that makes a staging table whose rows will be copied out again.
    pub create_scratch: &'static str,
    /// What stands between an INSERT's columns and its SELECT.
    pub insert_option: &'static str,
    /// Follows INSERT and UPDATE, where a table's own rules could otherwise skip or replace a row.
    pub never_skip: &'static str,
    /// What follows the columns in CREATE TABLE.
    pub table_options: &'static str,
    /// The type of a text that may be longer than 64 kB.
    pub long_text: &'static str,
    /// Turns an INSERT into an update where a row has the same `id`. The assignments follow.
    pub on_same_id: &'static str,
    /// An update from another table is `UPDATE a JOIN b`, and not `UPDATE a FROM b`.
    pub updates_by_join: bool,
    pub deletes: Deletes,
    /// Gathers a staging table's statistics before a join, if the planner needs that.
    pub analyze: Option<&'static str>,
    /// Staging tables are temporary, and belong to one session.
    pub stages_privately: bool,
    /// Times are stored and compared as text, so an instant is written with its offset.
    pub times_are_text: bool,
    /// A statement such as RENAME does not commit the transaction around it.
    pub transactional_ddl: bool,
    /// Rows are stored in key order, so the key is declared before they load and not after.
    pub clustered: bool,
    /// `None` if a session has no time zone.
    pub settings: Option<Settings>,
}

pub struct Settings {
    /// Makes what we read and write independent of the server's settings.
    pub own: &'static str,
    /// Gives a session the time zone that any other client has.
    pub servers_zone: &'static str,
    /// The declarations of a time with no zone, and of an instant.
    pub time_types: [&'static str; 2],
}

/// How the rows that another table names are deleted, without a walk through all the others.
pub enum Deletes {
    Joined,
    Using,
    ByKey,
}

/// Sessions that all see one moment, and the conditions that divide a table between them.
pub struct Snapshot<'a, D: Dialect> {
    pub sessions: Vec<Lease<'a, D>>,
    /// Empty if the table is read whole.
    pub conditions: Vec<String>,
}

/// A table's foreign keys.
#[derive(Default)]
pub struct References {
    /// The names of the tables that it refers to.
    pub parents: Vec<String>,
    pub is_referenced: bool,
}

impl References {
    /// From rows of a child's name and its parent's.
    pub fn of(table: &str, pairs: &[Row]) -> Self {
        let parents = pairs.iter().filter(|pair| pair[0] == table).map(|pair| pair[1].clone());
        Self { parents: parents.collect(), is_referenced: pairs.iter().any(|pair| pair[1] == table) }
    }
}

pub trait Dialect: Send + Sync + Sized {
    type Session: Session;
    const SYNTAX: Syntax;

    fn connect(&self, for_writing: bool) -> Result<Self::Session>;

    fn tables(&self, session: &mut Self::Session, schema: Option<&str>) -> Result<Vec<String>>;

    fn describe(&self, session: &mut Self::Session, name: &TableName) -> Result<Option<Table>>;

    /// The columns of a user's query, which is not run.
    fn describe_query(&self, session: &mut Self::Session, query: &str) -> Result<Vec<Column>>;

    /// Selects the `wanted` ones of that query's columns, by their positions, in a session of any time zone. An instant
    /// that is wanted with no zone is on the session's clock.
    fn select_from_query(query: &str, given: &[Column], wanted: &[(usize, &Column)]) -> String {
        crate::view::over_numbered::<Self>(query, given.len(), wanted, |at, column| match (given[at].ty, column.ty) {
            (Type::Instant, Type::Timestamp) => format!("CAST({} AS timestamp)", Self::quote(&column.name)),
            _ => Self::select(column),
        })
    }

    fn references(&self, session: &mut Self::Session, name: &TableName) -> Result<References>;

    /// A query for the name of each index of a table and those of its columns, in their order.
    fn indexed_columns(name: &TableName) -> String;

    /// The columns that a new table gets for these incoming ones, each with its [`Native`] declaration.
    fn declare(&self, session: &mut Self::Session, incoming: &Table) -> Result<Vec<Column>>;

    /// Takes the right to write a table. It lasts as long as the session, or as the returned lock.
    fn lock(&self, session: &mut Self::Session, name: &TableName) -> Result<Option<FileLock>>;

    /// Refuses a table that cannot be changed all or nothing.
    fn check_writable(&self, session: &mut Self::Session, name: &TableName) -> Result<()>;

    /// Changes a table's columns. Those of the alterations have been declared.
    fn alter(&self, session: &mut Self::Session, table: &Table, alterations: &[Alteration]) -> Result<()>;

    fn snapshot<'a>(&self, pool: &'a Pool<Self>, request: &ScanRequest) -> Result<Snapshot<'a, Self>>;

    /// The expression by which [`Session::read`] gets a column.
    fn select(column: &Column) -> String;

    /// Whether the server compares this column's values as we do. For text it is enough that equal
    /// values are equal there too.
    fn compares(column: &Column, value: &str) -> bool;

    /// A condition that holds for every value that is read as NULL.
    fn is_null(column: &Column) -> String {
        format!("{} IS NULL", Self::select(column))
    }

    /// Expressions for the other ways in which a table may spell the key `value`, where keys are compared as text.
    fn other_spellings(_column: &Column, _value: &str) -> Vec<String> {
        Vec::new()
    }

    /// A condition that two values of a column differ in any way, NULL being a value.
    fn differs(column: &Column, a: &str, b: &str) -> String;

    /// Whether the server may take different values of a key column for the same.
    fn folds(column: &Column) -> bool;

    fn string(text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// A literal for the bytes that these hexadecimal digits spell.
    fn bytes(hex: &str) -> String {
        format!("x'{hex}'")
    }

    /// Makes a staging table with the target's own rules for single rows, so that a row which breaks one
    /// is refused by itself. `None` where only the types can be copied.
    fn create_like(_staging: &TableName, _target: &Table, _layout: &Table) -> Option<String> {
        None
    }

    /// For a column that no key can include whole, the part of it that an index of `parts` columns can.
    fn index_prefix(_column: &Column, _parts: usize) -> Option<String> {
        None
    }

    /// The name for the key of a new table, if the server would name it after the staging table.
    fn key_name(_session: &mut Self::Session, _table: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    fn rename(from: &TableName, to: &TableName) -> String {
        format!("ALTER TABLE {} RENAME TO {}", Self::table(from), Self::quote(&to.name))
    }

    fn quote(name: &str) -> String {
        let quote = Self::SYNTAX.quote;
        format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
    }

    fn table(name: &TableName) -> String {
        name.schema.iter().chain([&name.name]).map(|part| Self::quote(part)).collect::<Vec<_>>().join(".")
    }

    fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
        names.into_iter().map(|name| Self::quote(name.as_ref())).collect::<Vec<_>>().join(", ")
    }
}

/// A column as CREATE TABLE has it.
pub fn definition<D: Dialect>(column: &Column) -> String {
    let declared = column.declared_in(D::SYNTAX.system).unwrap_or_default();
    format!("{} {declared} {}NULL", D::quote(&column.name), if column.nullable { "" } else { "NOT " })
}

/// `column`, marked as declared so in the dialect's system.
pub fn declared<D: Dialect>(column: Column, declaration: &str) -> Column {
    Column { native: Some(Native { system: D::SYNTAX.system, declared: declaration.to_owned() }), ..column }
}

/// The numbers in a declaration's brackets: 15 and 2 for `numeric(15,2)`.
pub fn arguments(declaration: &str) -> Vec<i32> {
    let inside = declaration.split_once('(').and_then(|(_, rest)| rest.split_once(')')).unwrap_or_default().0;
    inside.split(',').map_while(|number| number.trim().parse().ok()).collect()
}
