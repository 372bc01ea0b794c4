use serde::Deserialize;
use towpath_core::{Error, Result, TableName};
use towpath_deliver::Strategy;
use towpath_files::{Files, TABLE};

use crate::{Connection, Location, Pattern};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Stop,
    /// Load the rest, and keep the bad rows with their reasons.
    Reject,
}

#[derive(Debug, Clone)]
pub struct Flow {
    pub name: String,
    pub from: Vec<Reference>,
    pub exclude: Vec<Pattern>,
    pub select: Option<String>,
    pub to: Reference,
    pub strategy: Strategy,
    pub on_error: OnError,
    /// A read of no rows may empty the target.
    pub allow_empty: bool,
}

/// Tables of one connection: a name, a pattern of names, or a name with [`TABLE`] in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub connection: Connection,
    pub name: TableName,
}

impl Reference {
    /// `table` is `[schema.]table`. A part in double quotes may hold dots.
    pub fn new(connection: Connection, table: &str) -> Result<Self> {
        let (mut parts, mut is_quoted) = (vec![String::new()], false);
        for letter in table.chars() {
            match letter {
                '"' => is_quoted = !is_quoted,
                '.' if !is_quoted => parts.push(String::new()),
                _ => parts.last_mut().into_iter().for_each(|part| part.push(letter)),
            }
        }
        let name = match &parts[..] {
            _ if is_quoted || parts.iter().any(String::is_empty) => None,
            [name] => Some(TableName::bare(name)),
            [schema, name] => Some(TableName { schema: Some(schema.clone()), name: name.clone() }),
            _ => None,
        };
        let wrong = || {
            Error::usage(format!("`{table}` is no table's name"))
                .hint("write `table` or `schema.table`, with double quotes around a name that holds a dot")
        };
        Ok(Self { connection, name: name.ok_or_else(wrong)? })
    }

    pub fn pattern(&self) -> Pattern {
        Pattern::new(&self.name.name)
    }

    /// Whether a target takes each source table under a name of its own.
    pub fn is_per_table(&self) -> bool {
        match &self.connection.location {
            Location::File(path) => path.to_string_lossy().contains(TABLE),
            Location::Standard => false,
            _ => self.name.name.contains(TABLE),
        }
    }

    /// The table that a target names for a source table.
    pub fn for_table(&self, table: &str) -> TableName {
        match &self.connection.location {
            Location::File(path) if !self.is_per_table() => TableName::bare(Files::table_name(path)),
            _ => self.name.sibling(self.name.name.replace(TABLE, table)),
        }
    }

    /// Whether some table could be named by both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let pattern = |text: &str| Pattern::new(&text.replace(TABLE, "*"));
        match (&self.connection.location, &other.connection.location) {
            (Location::File(a), Location::File(b)) => {
                pattern(&a.to_string_lossy()).overlaps(&pattern(&b.to_string_lossy()))
            }
            (a, b) => {
                let are_schemas_apart = self
                    .name
                    .schema
                    .as_ref()
                    .zip(other.name.schema.as_ref())
                    .is_some_and(|(a, b)| !a.eq_ignore_ascii_case(b));
                let is_default_apart = matches!(a, Location::Folder(_)) && self.name.schema != other.name.schema;
                a == b
                    && !are_schemas_apart
                    && !is_default_apart
                    && pattern(&self.name.name).overlaps(&pattern(&other.name.name))
            }
        }
    }

    pub fn label(&self) -> String {
        self.connection.label(&self.name)
    }
}
