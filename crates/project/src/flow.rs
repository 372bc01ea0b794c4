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
use crate::{Connection, Hooks, Location, Pattern, Throttle};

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
    /// It loads each file once.
    pub arriving: Option<Arriving>,
    /// The business date has been put into the path of its source.
    pub reads_by_date: bool,
    /// Set if changes go both ways between its two tables.
    pub way: Option<Way>,
    pub hooks: Hooks,
    pub throttle: Throttle,
    /// It reads all the files of a pattern each time.
    pub rereads: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Out,
    Back,
}

#[derive(Debug, Clone, Copy)]
pub struct Arriving {
    /// Its files have many names, and a changed one replaces its own rows.
    pub has_many: bool,
    /// The flow says how to load, so a table that has rows of unknown files is no surprise.
    pub is_asked_for: bool,
    /// A load must see all the files that there are, unless their flags say what each is.
    pub needs_all: bool,
}

impl Arriving {
    /// With `takes_each`, a file's rows can be loaded without the others'.
    pub fn of(from: &[Reference], load: &Load, takes_each: bool) -> Option<Self> {
        let [Reference { connection, .. }] = from else { return None };
        let Location::File(path) = &connection.location else { return None };
        let is_pattern = Files::is_pattern(path);
        let has_many = is_pattern || connection.is_dated();
        let is_flagged = connection.options.flag_file.is_some();
        let is_arriving = match load {
            Load::Append => has_many || connection.awaits_files(),
            Load::Upsert if is_pattern => takes_each || is_flagged,
            Load::Replace if is_pattern => is_flagged,
            Load::Partition(_) if is_pattern => false,
            Load::Replace | Load::Partition(_) | Load::Upsert => connection.awaits_files(),
            Load::Changelog(_) | Load::Model(_) => false,
        };
        let needs_all = is_pattern && (*load == Load::Replace || (*load == Load::Upsert && !takes_each));
        is_arriving.then_some(Self { has_many, is_asked_for: true, needs_all })
    }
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
            arriving: None,
            reads_by_date: false,
            way: None,
            hooks: Hooks::default(),
            throttle: Throttle::default(),
            rereads: false,
        }
    }

    /// The other direction of a two-way flow.
    pub fn back(&self) -> Option<Self> {
        let from = self.from.first().filter(|_| self.way == Some(Way::Out))?;
        let target = Reference { name: self.to.for_table(&from.name.name), ..self.to.clone() };
        Some(Self {
            name: format!("{}_back", self.name),
            from: vec![target],
            to: from.clone(),
            way: Some(Way::Back),
            ..self.clone()
        })
    }

    /// What comes back must be what went out.
    fn can_go_both_ways(&self) -> bool {
        let system = |table: &Reference| match &table.connection.location {
            Location::Server(url) => Some(url.starts_with("postgres")),
            _ => None,
        };
        matches!(&self.from[..], [from] if !from.pattern().is_wild() && system(from).is_some() && system(from) == system(&self.to))
            && self.capture == (Capture::Log { start: None })
            && self.strategy.load == Load::Upsert
            && self.strategy.key.is_empty()
            && !self.strategy.keeps_history()
            && self.select.is_none()
            && self.rules.is_empty()
            && !self.rejects()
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
        let is_database = |from: &Reference| from.connection.is_database();
        let is_view = |table: &Reference| {
            table.name.schema.is_none()
                && table.connection.database.views.iter().any(|(name, _)| *name == table.name.name)
        };
        Some(match load {
            _ if self.way.is_some() && !self.can_go_both_ways() => {
                "`two_way` is for one table, as it is, in two PostgreSQL or two MySQL databases, with `capture: log`"
            }
            _ if self.hooks != Hooks::default()
                && (!to.connection.is_database()
                    || self.loads_changes()
                    || self.strategy.model().is_some()
                    || self.arriving.is_some()) =>
            {
                "`before`, `clear` and `after` are for a flow that loads the rows of a whole read into a database"
            }
            _ if is_view(to) || (from.iter().any(is_view) && !matches!(capture, Capture::Full | Capture::Diff)) => {
                "a view can only be read, with `capture: full` or `diff`"
            }
            _ if from.is_empty() && self.select.is_none() => "it needs `from` or `select`",
            _ if from.is_empty() && to.is_per_table() => "with no `from`, `to` must name one table",
            _ if to.pattern().is_wild() => "`to` cannot be a pattern; `{table}` stands for each source table's name",
            _ if from.is_empty() && (self.loads_changes() || capture.is_by_date()) => {
                "changes are those of the tables in `from`, which a `select` beside it sees as `input`"
            }
            _ if !(matches!(capture, Capture::Full | Capture::Diff)
                || capture.is_by_date()
                || from.iter().all(|from| {
                    is_database(from)
                        || (matches!(capture, Capture::Log { .. })
                            && (from.connection.is_lake()
                                || from.connection.rebuilding.is_some()
                                || from.connection.topics.is_some()))
                })) =>
            {
                "this capture needs a database; for a lake or a changelog there is `log`, and for files `diff`"
            }
            _ if self.arriving.is_none() && from.iter().any(|from| from.connection.awaits_files()) => {
                "`flag_file`, `wait`, `settle` and `archive` are for one file or pattern whose files are loaded one by one; load those into a table first"
            }
            _ if (self.loads_changes() || self.strategy.model().is_some()) && to.connection.is_dated() => {
                "this load keeps one table, so `to` cannot hold a date; `layout: hive` has a folder for each day"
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
            _ if has_missing
                && !self.writes_topics()
                && capture.sees_deletes()
                && self.strategy.missing == Missing::Keep =>
            {
                "this capture applies deletes; `deletes: soft` keeps those rows"
            }
            _ if self.strategy.missing == Missing::Delete && capture.is_by_date() => {
                "one day's rows do not tell which others are missing"
            }
            _ if self.strategy.deletes == Deletes::Soft && (*load != Load::Upsert || !self.sees_deletes()) => {
                "`deletes: soft` goes with `load: upsert`, and a capture that sees deletes or `missing: delete`"
            }
            Load::Append if reads_pattern && *capture == Capture::Full && self.arriving.is_none() && !self.rereads => {
                "to append each file once, give each pattern a flow of its own"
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
            Location::File(file) => (String::new(), None, crate::dated::any_date(&path(file))),
            Location::Folder(folder) => {
                let ending = if self.connection.holds_files() && !self.connection.options.is_hive() {
                    self.connection.options.ending()
                } else {
                    String::new()
                };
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
