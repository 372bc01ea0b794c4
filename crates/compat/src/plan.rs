//! A project of one flow, as it would be written.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use towpath_core::{
    ColumnView, Connector, Context, DatabaseOptions, Error, Result, ScanRequest, Table, TableName, View,
};
use towpath_project::{Connection, Project, Reference};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// It is written out, so it has no passwords and reaches no server.
    Import,
}

#[derive(Clone)]
pub struct Plan {
    pub purpose: Purpose,
    pub timezone: Option<String>,
    pub connections: Map<String, Value>,
    pub flow: Map<String, Value>,
    /// What a person should know before using it.
    pub notes: Vec<String>,
}

/// Leaves out the members that are null or empty.
fn trimmed(mut value: Value) -> Value {
    value
        .as_object_mut()
        .into_iter()
        .for_each(|own| own.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!({})));
    value
}

/// Keeps `${` from being taken for a variable.
fn escape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(items) => items.iter_mut().for_each(escape),
        Value::Object(members) => members.values_mut().for_each(escape),
        _ => {}
    }
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string().replace("%5F", "_").replace("%2D", "-").replace("%2E", ".")
}

impl Plan {
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, timezone: None, connections: Map::new(), flow: Map::new(), notes: Vec::new() }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }

    /// A login and its `@`. In an import, the password is left to a variable that is named after its `owner`.
    pub fn login(&mut self, owner: &str, user: Option<&str>, password: Option<&str>) -> String {
        let is_variable = |text: &str| self.purpose == Purpose::Import && text.starts_with("${") && text.ends_with('}');
        let Some(user) = user.map(|user| if is_variable(user) { user.to_owned() } else { encoded(user) }) else {
            return String::new();
        };
        match password.filter(|password| !password.is_empty()) {
            None => format!("{user}@"),
            Some(password) if is_variable(password) => format!("{user}:{password}@"),
            Some(password) if self.purpose == Purpose::Run => format!("{user}:{}@", encoded(password)),
            Some(_) => {
                let variable = format!("{}_PASSWORD", owner.to_uppercase());
                self.note(format!("Put the password in the environment variable {variable}."));
                format!("{user}:${{{variable}}}@")
            }
        }
    }

    pub fn connect(&mut self, name: &str, settings: Value) {
        let settings = trimmed(settings);
        let is_short = settings.as_object().is_some_and(|own| own.len() == 1);
        self.connections.insert(name.to_owned(), if is_short { settings["url"].clone() } else { settings });
    }

    /// Sets keys of the flow.
    pub fn set(&mut self, keys: Value) {
        if let Value::Object(keys) = trimmed(keys) {
            self.flow.extend(keys);
        }
    }

    pub fn view(
        query: Option<&str>,
        table: Option<&str>,
        columns: &[String],
        condition: Option<&str>,
        names: &[String],
    ) -> Value {
        trimmed(json!({"query": query, "table": table, "columns": columns, "where": condition, "names": names}))
    }

    /// Adds a rule for one column.
    pub fn rule(&mut self, column: &str, key: &str, value: Value) {
        self.flow.entry("columns").or_insert_with(|| json!({}))[column][key] = value;
    }

    fn document(&self, flow: Option<&str>) -> Value {
        const ORDER: [&str; 4] = ["from", "select", "capture", "to"];
        let mut keys: Vec<_> = self.flow.clone().into_iter().collect();
        keys.sort_by_key(|(key, _)| ORDER.iter().position(|own| own == key).unwrap_or(ORDER.len()));
        let (mut connections, mut keys) = (json!(self.connections), Map::from_iter(keys));
        if self.purpose == Purpose::Run {
            let expanded =
                keys.iter_mut().filter(|(key, _)| ["from", "to", "before", "clear", "after"].contains(&key.as_str()));
            expanded.map(|(_, value)| value).chain([&mut connections]).for_each(escape);
        }
        trimmed(
            json!({"timezone": self.timezone, "connections": connections, "flows": flow.map(|name| json!({name: keys}))}),
        )
    }

    pub fn text(&self, flow: &str) -> Result<String> {
        let notes: String = self.notes.iter().map(|note| format!("# {}\n", note.replace(['\r', '\n'], " "))).collect();
        Ok(notes + &serde_saphyr::to_string(&self.document(Some(flow))).context(|| "cannot write YAML")?)
    }

    /// Like a `copy`, its flow has no name, and so no memory of earlier runs.
    pub fn project(&self) -> Result<Project> {
        Project::parse(&self.document(Some("")).to_string())
            .map_err(|error| Error { message: error.message.replace("flow ``: ", ""), ..error })
    }

    pub fn connection(&self, name: &str) -> Result<Connection> {
        Project::parse(&self.document(None).to_string())?.connection(name).cloned()
    }

    /// `connection.table` as it is now. `None` in an import.
    pub fn describe(&self, table: &str) -> Result<Option<Table>> {
        if self.purpose == Purpose::Import {
            return Ok(None);
        }
        let (connection, name) = table.split_once('.').unwrap_or((table, "file"));
        let Reference { connection, name } = Reference::new(self.connection(connection)?, name)?;
        let found = towpath_engine::connect(&connection)?.describe(&name)?;
        found.map(Some).ok_or_else(|| Error::failed(format!("there is no table {name}")))
    }
}

pub fn connection(url: &str) -> Result<Connection> {
    Connection::unnamed(url, "".as_ref(), Default::default())
}

/// A connector whose table `rows` is what a query gives.
pub fn with_query(connection: &Connection, query: &str) -> Result<Box<dyn Connector>> {
    let views = vec![(ROWS.to_owned(), View { query: Some(query.to_owned()), ..View::default() })];
    towpath_engine::connect(&Connection {
        database: DatabaseOptions { views, ..connection.database.clone() },
        ..connection.clone()
    })
}

pub const ROWS: &str = "rows";

/// The few rows of such a connector, as text.
pub fn rows(connector: &dyn Connector) -> Result<Vec<Vec<Option<String>>>> {
    let (table, mut rows) = (connector.describe(&TableName::bare(ROWS))?.unwrap_or_default(), Vec::new());
    connector.scan(ScanRequest::whole(table.clone()))?.read_all(&mut |changes| {
        let views = ColumnView::all(&changes.rows, &table);
        rows.extend((0..changes.rows.num_rows()).map(|row| views.iter().map(|view| view.text(row)).collect()));
        Ok(())
    })?;
    Ok(rows)
}

/// A text in a query of ours.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A column's name without the quotes that SQL gives it.
pub fn unquoted(name: &str) -> String {
    name.trim().trim_matches(['`', '"']).to_owned()
}

/// The time zone that a JVM on this machine would have.
pub fn machine_zone() -> String {
    let named = std::env::var("TZ").ok().or_else(|| iana_time_zone::get_timezone().ok());
    named.filter(|name| name.parse::<chrono_tz::Tz>().is_ok()).unwrap_or_else(|| "UTC".to_owned())
}
