//! What a connection to a database may have beyond its URL.

use serde::Deserialize;

use crate::setting::FromOne;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DatabaseOptions {
    /// Statements that each session starts with.
    pub session: Vec<String>,
    pub views: Vec<(String, View)>,
    /// A time with no zone is on the server's own clock, and not in UTC.
    pub local_times: bool,
}

/// Rows that the server selects by the user's own SQL: a `query`, or some of a `table`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct View {
    pub query: Option<String>,
    pub table: Option<String>,
    /// Names or expressions. Empty for all.
    pub columns: Vec<String>,
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// New names for the columns, by position.
    pub names: Vec<String>,
}

impl FromOne for View {
    fn from_one(query: &str) -> Self {
        Self { query: Some(query.to_owned()), ..Self::default() }
    }
}

impl View {
    /// Each piece of the user's SQL.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        [&mut self.query, &mut self.table, &mut self.condition].into_iter().flatten().chain(&mut self.columns)
    }
}
