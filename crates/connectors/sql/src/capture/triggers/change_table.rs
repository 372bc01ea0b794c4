//! Installs and removes one table's triggers and its change table.

use std::collections::BTreeSet;
use std::time::Duration;

use towpath_core::{Error, ErrorKind, Result, Table, TableName, names};

use crate::{Dialect, Pool, Session};

const PREFIX: &str = "_towpath_changes_";
/// Each attempt holds the table's writers up for a second at most.
const ATTEMPTS: u32 = 15;

/// A change table has `entry`, which grows, `op`, `at` in UTC, and `c0`, `c1` and so on for the source's columns.
/// `op` is I, D, or B and then U for an update. X says that a change could not be recorded. Any other is the triggers' own.
pub trait Triggers: Dialect {
    /// Start a transaction that sees all tables at one moment.
    const BEGIN_SNAPSHOT: &[&str];

    /// Names the grant or setting that installing needs, if it is missing.
    fn check_triggers(session: &mut Self::Session, table: &Table) -> Result<()>;

    /// Starts the transaction that `install` ends, in which the table's columns cannot change. It waits as that does.
    fn hold(_session: &mut Self::Session, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// Makes the change table and the triggers. Waiting long for a lock is an error that is [`ErrorKind::Passing`].
    fn install(session: &mut Self::Session, changes: &ChangeTable) -> Result<()>;

    /// The names of the change tables that some trigger or function is there for, though the table may be gone.
    fn installed(session: &mut Self::Session, schema: Option<&str>) -> Result<Vec<String>>;

    /// The highest number that an entry has been given.
    fn last_entry(session: &mut Self::Session, change_table: &TableName) -> Result<i64>;

    /// Drops the triggers that fill a change table, and then the table. It waits as `install` does.
    fn remove(session: &mut Self::Session, change_table: &TableName) -> Result<()>;

    /// A text that is different once rows may have changed with no trigger firing.
    fn signature(session: &mut Self::Session, table: &TableName, change_table: &TableName) -> Result<String>;

    /// The start of a statement that deletes entries by their numbers, and waits for no others.
    fn delete_entries(change_table: &TableName) -> String {
        format!("DELETE FROM {}", Self::table(change_table))
    }
}

pub struct ChangeTable<'a> {
    /// Its triggers' names start with this.
    pub name: TableName,
    pub source: &'a Table,
}

pub fn prefix(id: &str) -> String {
    format!("{PREFIX}{id}")
}

/// What follows the prefix in the names of one table's change tables.
pub fn of_table(id: &str, table: &TableName) -> String {
    format!("{id}_{}", &names::digest(&table.name)[..10])
}

impl<'a> ChangeTable<'a> {
    /// The names of the change tables that these are the triggers of. Each ends in a part of its own.
    pub fn of_triggers(triggers: &[String]) -> Vec<String> {
        triggers.iter().filter_map(|name| Some(name.rsplit_once('_')?.0.to_owned())).collect()
    }

    /// The name tells the columns, so that entries are never read with others.
    pub fn new(source: &'a Table, id: &str) -> Self {
        let columns = names::digest(&serde_json::json!(super::Layout::columns_of(source)).to_string());
        Self { name: source.name.sibling(format!("{}_{}", prefix(&of_table(id, &source.name)), &columns[..6])), source }
    }

    /// `c0, c1` and so on.
    pub fn holders(&self) -> String {
        (0..self.source.columns.len()).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ")
    }

    /// The definitions of those columns, with the source's own types.
    pub fn definitions<D: Dialect>(&self) -> String {
        let declared =
            self.source.columns.iter().map(|column| column.declared_in(D::SYNTAX.system).unwrap_or_default());
        declared.enumerate().map(|(at, declared)| format!("c{at} {declared} NULL")).collect::<Vec<_>>().join(", ")
    }

    /// The values for them, from a row such as `NEW`.
    pub fn values<D: Dialect>(&self, row: &str) -> String {
        self.source.column_names().map(|name| format!("{row}.{}", D::quote(name))).collect::<Vec<_>>().join(", ")
    }
}

/// Replaces a table's triggers. Returns the table as they have it.
pub fn install<D: Triggers>(pool: &Pool<D>, name: &TableName, id: &str) -> Result<Option<Table>> {
    patiently(|| {
        remove_all(pool, name.schema.as_deref(), &|own| own.starts_with(&prefix(&of_table(id, name))))?;
        let mut session = pool.lease()?;
        D::hold(&mut session, name)?;
        let table = pool.dialect.describe(&mut session, name)?;
        table.iter().try_for_each(|table| D::install(&mut session, &ChangeTable::new(table, id))).map(|()| table)
    })
}

fn patiently<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt() {
            Err(error) if error.kind == ErrorKind::Passing => std::thread::sleep(Duration::from_secs(1)),
            done => return done,
        }
    }
    attempt().map_err(|error| Error {
        hint: Some("a transaction may be keeping the table open; run again when it has ended".to_owned()),
        ..error
    })
}

fn remove_all<D: Triggers>(pool: &Pool<D>, schema: Option<&str>, goes: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
    let mut session = pool.lease()?;
    let all = [pool.dialect.tables(&mut session, schema)?, D::installed(&mut session, schema)?].concat();
    let own = BTreeSet::from_iter(all).into_iter().filter(|name| goes(name));
    let remove = |name| {
        let name = TableName { schema: schema.map(str::to_owned), name };
        D::remove(&mut session, &name).inspect_err(|_| _ = session.reset())?;
        Ok(format!("table {name} and its triggers"))
    };
    own.map(remove).collect()
}

/// Removes the change tables whose names `goes` is true for.
pub fn uninstall<D: Triggers>(
    pool: &Pool<D>,
    schema: Option<&str>,
    goes: &dyn Fn(&str) -> bool,
) -> Result<Vec<String>> {
    patiently(|| remove_all(pool, schema, goes))
}
