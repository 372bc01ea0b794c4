use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use towpath_capture::{Capture, Drift};
use towpath_clean::{Amount, Rules};
use towpath_core::{Error, Result, Severity, TableName};
use towpath_deliver::{Deletes, Load, Missing, Strategy};
use towpath_files::{Files, TABLE};

use crate::connection::server_place;
use crate::model::Unsettled;
use crate::{Connection, Location, Pattern};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Stop,
    /// Load the rest, and keep the bad rows with their reasons.
    Reject,
}

impl From<OnError> for Severity {
    fn from(action: OnError) -> Self {
        if action == OnError::Reject { Self::Reject } else { Self::Stop }
    }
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
    pub rules: Arc<Rules>,
    pub max_rejects: Option<Amount>,
    /// A read of no rows may empty the target.
    pub allow_empty: bool,
    pub capture: Capture,
    pub drift: Drift,
    /// How often `--follow` looks for changes.
    pub interval: Option<Duration>,
    /// The rows in each commit of a first snapshot.
    pub snapshot_rows: Option<u64>,
    /// It runs whenever the flow that writes its source does.
    pub follows: bool,
    pub unsettled: Unsettled,
}

impl Flow {
    /// A flow that reads everything, and has no other settings.
    pub fn new(name: &str, from: Vec<Reference>, to: Reference, strategy: Strategy) -> Self {
        let (exclude, select, on_error, allow_empty, capture, drift, interval, snapshot_rows) = Default::default();
        Self {
            name: name.to_owned(),
            from,
            exclude,
            select,
            to,
            strategy,
            on_error,
            allow_empty,
            capture,
            drift,
            interval,
            snapshot_rows,
            rules: Arc::default(),
            max_rejects: None,
            follows: false,
            unsettled: Unsettled::Nothing,
        }
    }

    /// Whether any row may be kept as a reject.
    pub fn rejects(&self) -> bool {
        self.on_error == OnError::Reject || self.rules.rejects()
    }

    /// Whether it has a target for each of several source tables.
    pub fn has_many_targets(&self) -> bool {
        self.to.is_per_table()
            && (self.from.len() > 1
                || self.from.iter().any(|from| !from.connection.is_one_table() && from.pattern().is_wild()))
    }

    pub fn source_label(&self) -> String {
        self.from.iter().map(Reference::label).collect::<Vec<_>>().join(", ")
    }

    /// That of the flow which keeps the versions of a hierarchy's nodes, and runs with it.
    pub fn helper_name(&self) -> String {
        format!("{}_versions", self.name)
    }

    /// Whether it loads changes, and not the rows as they are read.
    pub fn loads_changes(&self) -> bool {
        let is_plain =
            self.capture == Capture::Full || (self.capture.is_by_date() && self.strategy.load != Load::Append);
        !is_plain || self.strategy.keeps_history()
    }

    /// Whether what the source has deleted leaves the target, or is marked there.
    pub fn sees_deletes(&self) -> bool {
        self.strategy.load != Load::Append
            && !self.strategy.model().is_some_and(|model| model.only_adds())
            && (self.capture.sees_deletes() || self.strategy.missing == Missing::Delete)
    }

    /// What is wrong with its settings taken together.
    pub(crate) fn objection(&self, has_missing: bool, reads_pattern: bool) -> Option<&'static str> {
        let (Self { from, to, capture, .. }, load) = (self, &self.strategy.load);
        let is_database =
            |from: &Reference| matches!(from.connection.location, Location::Server(_) | Location::Sqlite(_));
        Some(match load {
            _ if from.is_empty() && self.select.is_none() => "it needs `from` or `select`",
            _ if from.is_empty() && to.is_per_table() => "with no `from`, `to` must name one table",
            _ if to.pattern().is_wild() => "`to` cannot be a pattern; `{table}` stands for each source table's name",
            _ if from.is_empty() && (self.loads_changes() || capture.is_by_date()) => {
                "changes are those of the tables in `from`, which a `select` beside it sees as `input`"
            }
            _ if !(matches!(capture, Capture::Full | Capture::Diff)
                || capture.is_by_date()
                || from.iter().all(|from| {
                    is_database(from) || (matches!(capture, Capture::Log { .. }) && from.connection.is_lake())
                })) =>
            {
                "this capture needs a database; for a lake there is `log`, and for files `diff`"
            }
            _ if self.loads_changes() && to.connection.location == Location::Standard => {
                "changes need a target that can keep a checkpoint"
            }
            Load::Model(_) if to.is_per_table() || to.connection.is_one_table() => {
                "this load goes into one named table of a database, a lake or a folder"
            }
            Load::Replace if *capture != Capture::Full => {
                "`replace` needs all the rows each time; changes go with `upsert`, `changelog` or `append`"
            }
            Load::Partition(_) if *capture != Capture::Full && !capture.is_by_date() => {
                "a partition is replaced whole; for changes by day there is {changelog: {partition: dt}}"
            }
            Load::Replace | Load::Append | Load::Partition(_) if has_missing => {
                "`missing` goes with `load: upsert`, `changelog` or a warehouse's pattern"
            }
            _ if has_missing && capture.sees_deletes() && self.strategy.missing == Missing::Keep => {
                "this capture applies deletes; `deletes: soft` keeps those rows"
            }
            _ if self.strategy.missing == Missing::Delete && capture.is_by_date() => {
                "one day's rows do not tell which others are missing"
            }
            _ if self.strategy.deletes == Deletes::Soft && (*load != Load::Upsert || !self.sees_deletes()) => {
                "`deletes: soft` goes with `load: upsert`, and a capture that sees deletes or `missing: delete`"
            }
            Load::Append if reads_pattern && *capture == Capture::Full => {
                "each run reads all the files that match, so `append` would repeat their rows; use `replace` or `upsert`"
            }
            _ => return None,
        })
    }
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
        let mut letters = table.chars().peekable();
        while let Some(letter) = letters.next() {
            match letter {
                '"' if !is_quoted || letters.next_if_eq(&'"').is_none() => is_quoted = !is_quoted,
                '.' if !is_quoted => parts.push(String::new()),
                _ => parts.last_mut().into_iter().for_each(|part| part.push(letter)),
            }
        }
        let name = match &parts[..] {
            _ if is_quoted || parts.iter().any(String::is_empty) => None,
            [name] => Some(TableName::bare(name)),
            [schema, _] if schema.contains('*') => {
                return Err(Error::usage("a schema cannot be a pattern").hint("list each schema in `from`"));
            }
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
            Location::Standard => TableName::bare("stdout"),
            Location::File(path) if !self.is_per_table() => TableName::bare(Files::table_name(path)),
            _ => self.name.sibling(self.name.name.replace(TABLE, table)),
        }
    }

    /// Where its tables are, and a pattern for them, spelled alike for every way of naming them.
    pub fn extent(&self) -> Extent {
        let (location, TableName { schema, name }) = (&self.connection.location, &self.name);
        let path = |path: &Path| std::path::absolute(path).unwrap_or(path.to_owned()).display().to_string();
        let (place, schema, pattern) = match location {
            Location::Server(url) => {
                (server_place(url), schema.as_ref().map(|schema| schema.to_lowercase()), name.clone())
            }
            Location::Sqlite(file) => (path(file), None, name.clone()),
            Location::Standard => (String::new(), None, "-".to_owned()),
            Location::File(file) => (String::new(), None, path(file)),
            Location::Folder(folder) => {
                let ending =
                    self.connection.options.format.map(|format| format!(".{}", format.extension())).unwrap_or_default();
                (
                    String::new(),
                    None,
                    path(&folder.join(schema.as_deref().unwrap_or_default()).join(format!("{name}{ending}"))),
                )
            }
        };
        let (folder, pattern) = pattern.rsplit_once('/').filter(|_| place.is_empty()).unwrap_or((&place, &pattern));
        Extent { place: Pattern::new(folder), schema, tables: Pattern::new(&pattern.replace(TABLE, "*")) }
    }

    pub fn label(&self) -> String {
        self.connection.label(&self.name)
    }
}

pub struct Extent {
    place: Pattern,
    /// `None` may be any, as a server's default schema is not known here.
    schema: Option<String>,
    tables: Pattern,
}

impl Extent {
    /// Whether some table could be in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let are_schemas_apart = self.schema.is_some() && other.schema.is_some() && self.schema != other.schema;
        !are_schemas_apart && self.tables.overlaps(&other.tables) && self.place.overlaps(&other.place)
    }
}
