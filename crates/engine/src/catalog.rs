//! Opens each connection once, and finds its tables.

use std::sync::Arc;

use parking_lot::Mutex;
use towpath_core::{Connector, Error, OWN_PREFIX, Result, Table, TableName, names};
use towpath_project::{Connection, Extent, Location, Reference, Role};

use crate::input::Feed;
use crate::registry;

#[derive(Default)]
pub struct Catalog {
    connectors: Mutex<Vec<(Connection, Arc<dyn Connector>)>>,
    /// While planning, the tables that earlier flows would make.
    planned: Mutex<Vec<(Extent, Table)>>,
}

impl Catalog {
    pub fn connector(&self, connection: &Connection) -> Result<Arc<dyn Connector>> {
        let mut connectors = self.connectors.lock();
        if let Some((_, connector)) = connectors.iter().find(|(known, _)| known == connection) {
            return Ok(connector.clone());
        }
        let connector: Arc<dyn Connector> = registry::open(connection)?.into();
        connectors.push((connection.clone(), connector.clone()));
        Ok(connector)
    }

    pub fn plan_table(&self, connection: &Connection, table: Table) {
        self.planned.lock().push((extent(connection, &table.name), table));
    }

    fn planned(&self, connection: &Connection, name: &TableName) -> Vec<Table> {
        let wanted = extent(connection, name);
        self.planned
            .lock()
            .iter()
            .filter(|(extent, _)| extent.overlaps(&wanted))
            .map(|(_, table)| table.clone())
            .collect()
    }

    /// A SQLite file that does not exist yet has no tables, and asking must not make it.
    pub fn is_unmade(connection: &Connection) -> bool {
        matches!(&connection.location, Location::Sqlite(path) if !path.exists())
    }

    fn tables(&self, connection: &Connection, schema: &Option<String>) -> Result<Vec<String>> {
        let mut tables = if Self::is_unmade(connection) {
            Vec::new()
        } else {
            self.connector(connection)?.tables(schema.as_deref())?
        };
        let planned: Vec<_> = self
            .planned(connection, &TableName { schema: schema.clone(), name: "*".to_owned() })
            .into_iter()
            .map(|table| table.name.name)
            .filter(|name| !tables.contains(name))
            .collect();
        tables.extend(planned);
        Ok(tables)
    }

    /// The table of exactly this name.
    pub fn describe(&self, connection: &Connection, name: &TableName) -> Result<Option<Table>> {
        let stored = if Self::is_unmade(connection) { None } else { self.connector(connection)?.describe(name)? };
        Ok(stored.or_else(|| self.planned(connection, name).pop().map(|table| Table { name: name.clone(), ..table })))
    }

    /// The names that a reference stands for. A pattern matches none of Towpath's own tables.
    pub fn matches(&self, reference: &Reference) -> Result<Vec<TableName>> {
        let Reference { connection, name } = reference;
        if connection.is_one_table() {
            return Ok(self.connector(connection)?.tables(None)?.into_iter().map(TableName::bare).collect());
        }
        let pattern = reference.pattern();
        if !pattern.is_wild() {
            return Ok(vec![name.clone()]);
        }
        let tables = self.tables(connection, &name.schema)?;
        let matching: Vec<_> = tables
            .iter()
            .filter(|table| pattern.matches(table) && !table.starts_with(OWN_PREFIX))
            .map(|table| name.sibling(table))
            .collect();
        if matching.is_empty() && !is_followed(connection) {
            Err(missing(connection, name, &tables))
        } else {
            Ok(matching)
        }
    }

    /// A table to read, by its exact name or else by the only one that differs in case.
    pub fn feed(&self, connection: &Connection, name: &TableName) -> Result<Feed> {
        let table = match self.describe(connection, name)? {
            Some(table) => table,
            None => {
                let tables = self.tables(connection, &name.schema)?;
                let alike = names::find(&name.name, tables.iter().map(String::as_str))
                    .map(|at| self.describe(connection, &name.sibling(&tables[at])));
                alike.transpose()?.flatten().ok_or_else(|| missing(connection, name, &tables))?
            }
        };
        let connector = self.connector(connection)?;
        Ok(Feed::new(connection.label(&table.name), connector.system().is_some(), connector, table))
    }
}

/// A topic's tables are known only by their messages, which may be still to come.
fn is_followed(connection: &Connection) -> bool {
    connection.topics.as_ref().is_some_and(|topics| matches!(topics.role, Role::Follower { .. }))
}

fn extent(connection: &Connection, name: &TableName) -> Extent {
    let mut connection = connection.clone();
    if let Location::File(path) = &mut connection.location {
        *path = path.to_string_lossy().replace(towpath_project::TABLE, &name.name).into();
    }
    Reference { connection, name: name.clone() }.extent()
}

fn missing(connection: &Connection, name: &TableName, tables: &[String]) -> Error {
    let label = connection.label(name);
    match &connection.location {
        _ if connection.topics.is_some() => {
            Error::failed(format!("{label} has no messages, so it has not even the names of columns"))
        }
        Location::File(_) => Error::failed(format!("there is no file {label}")),
        Location::Sqlite(path) | Location::Folder(path) if !path.exists() && connection.server.is_none() => {
            Error::failed(format!("there is no table {label}, as {} does not exist", path.display()))
        }
        Location::Folder(path) if tables.is_empty() && connection.is_lake() => {
            Error::failed(format!("there is no Delta table in {}", path.display()))
                .hint("to read the files of a folder, set `format` or give a pattern such as `*.csv`")
        }
        _ => Error::failed(format!("there is no table {label}")).hint(names::suggest(
            &name.name,
            tables.iter().map(String::as_str).filter(|table| !table.starts_with(OWN_PREFIX)),
        )),
    }
}
