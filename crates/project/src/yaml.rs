//! The project's files as they are written.

use std::num::NonZeroU64;
use std::path::Path;

use indexmap::IndexMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::Spanned;
use towpath_capture::{Capture, Drift};
use towpath_clean::{Amount, Check, Dedup};
use towpath_core::setting::{FromOne, Short, duration};

use towpath_core::{DatabaseOptions, Error, Result, View, names};
use towpath_deliver::{Deletes, Load, Missing, Strategy};
use towpath_files::{FileOptions, Files, Kind, file_settings};

use crate::capture::CaptureEntry;
use crate::load::{LoadEntry, usual_key};
use crate::model::{Rows, Unsettled, literal_rows};
use crate::node::{DeliveryEntry, NodeEntry};
use crate::routes::{self, RouteEntry};
use crate::rules::Columns;
use crate::topics::TopicSettings;
use crate::variables::expand;
use crate::{
    Arriving, Connection, Flow, Hooks, Location, OnError, Pattern, Project, Rebuilding, Reference, TABLE, Throttle, Way,
};

pub type Flows = Option<IndexMap<String, Spanned<FlowEntry>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProjectFile {
    pub standards: Option<Columns>,
    pub timezone: Option<Spanned<String>>,
    pub connections: Option<IndexMap<String, Spanned<Short<ConnectionEntry>>>>,
    pub node: Option<Spanned<NodeEntry>>,
    pub deliveries: Option<IndexMap<String, Spanned<DeliveryEntry>>>,
    pub flows: Flows,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowsFile {
    pub flows: Flows,
}

/// A struct that also has the settings for files and for messages.
macro_rules! with_file_options {
    ({ $($setting:ident: $kind:ty,)* } $name:ident { $($field:ident: $ty:ty),* $(,)? }) => {
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($field: Option<$ty>,)*
            messages: Option<towpath_messages::Format>,
            types: Option<String>,
            database: Option<String>,
            schemas: Option<bool>,
            $($setting: Option<$kind>,)*
        }

        impl $name {
            fn topic_settings(&self) -> TopicSettings {
                let (types, database) = (self.types.clone(), self.database.clone());
                TopicSettings { messages: self.messages, types, database, schemas: self.schemas }
            }

            fn file_options(&self) -> FileOptions {
                FileOptions { $($setting: self.$setting.clone(),)* ..FileOptions::default() }
            }
        }
    };
}

file_settings!(with_file_options ConnectionEntry {
    url: String,
    file: String,
    deletion_vectors: bool,
    retention: String,
    session: Short<Vec<String>>,
    views: IndexMap<String, Short<View>>,
    local_times: bool,
});

file_settings!(with_file_options FlowEntry {
    from: Short<Vec<String>>,
    exclude: Short<Vec<String>>,
    select: String, rows: Rows,
    capture: CaptureEntry,
    to: String,
    key: Short<Vec<String>>,
    load: LoadEntry,
    missing: Missing,
    deletes: Deletes,
    drift: Drift,
    interval: String,
    snapshot_rows: NonZeroU64,
    on_error: OnError,
    columns: Columns,
    checks: Vec<Check>,
    dedup: Dedup,
    max_rejects: Amount,
    allow_empty: bool,
    two_way: bool,
    routes: Vec<RouteEntry>,
    before: Short<Vec<String>>,
    clear: Short<Vec<String>>,
    after: Short<Vec<String>>,
    throttle: Throttle,
    reread: bool,
});

impl FromOne for ConnectionEntry {
    fn from_one(url: &str) -> Self {
        Self { url: Some(url.to_owned()), ..Self::default() }
    }
}

pub fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    use serde_saphyr::Error::{SerdeUnknownField, SerdeUnknownVariant};
    serde_saphyr::from_str(text).map_err(|error| {
        // A snippet could show a password.
        let cause = error.without_snippet();
        let error = match cause.original_error() {
            SerdeUnknownField { field, expected, .. } => {
                Error::usage(format!("unknown key `{field}`")).hint(names::suggest(field, expected.iter().copied()))
            }
            SerdeUnknownVariant { variant, expected, .. } => Error::usage(format!("unknown value `{variant}`"))
                .hint(names::suggest(variant, expected.iter().copied())),
            _ => {
                let message = cause.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let mut error =
                    Error::usage(message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message));
                let lookalike = text.lines().position(|line| {
                    line.split('#').next().is_some_and(|line| line.contains(['\u{a0}', '\u{3000}', '：']))
                });
                error.hint = lookalike.map(|at| {
                    format!(
                        "line {} has a wide or no-break space, or a wide colon, where YAML needs a plain one",
                        at + 1
                    )
                });
                error
            }
        };
        error.about(
            cause.location().map_or(path.display().to_string(), |at| format!("{}:{}", path.display(), at.line())),
        )
    })
}

pub fn located<T>(error: Error, path: &Path, value: &Spanned<T>) -> Error {
    if path == Path::new("") {
        error
    } else {
        error.about(format_args!("{}:{}", path.display(), value.referenced.line()))
    }
}

fn statements(given: &Option<Short<Vec<String>>>) -> Result<Vec<String>> {
    given.iter().flat_map(|given| &given.0).map(|sql| expand(sql)).collect()
}

impl ConnectionEntry {
    fn database_options(&self) -> Result<DatabaseOptions> {
        let view = |(name, Short(view)): (&String, &Short<View>)| {
            let mut view = view.clone();
            view.texts().try_for_each(|text| expand(text).map(|expanded| *text = expanded))?;
            match (&view.query, &view.table) {
                (Some(_), None) if view.columns.is_empty() && view.condition.is_none() => Ok((name.clone(), view)),
                (None, Some(_)) => Ok((name.clone(), view)),
                _ => Err(Error::usage(format!(
                    "the view `{name}` needs a `query`, or else a `table` with any `columns` and `where`"
                ))),
            }
        };
        let views = self.views.iter().flatten().map(view).collect::<Result<_>>()?;
        Ok(DatabaseOptions { session: statements(&self.session)?, views, local_times: self.local_times == Some(true) })
    }

    pub fn resolve(&self, name: &str, folder: &Path) -> Result<Connection> {
        if name.is_empty() || name.contains(['.', '/']) {
            return Err(Error::usage("its name cannot hold a dot or a slash"));
        }
        let url = expand(self.url.as_deref().ok_or_else(|| Error::usage("it needs a `url`"))?)?;
        let mut connection = Connection::unnamed(&url, folder, self.file_options())?;
        if let Some(file) = &self.file {
            let (Location::Folder(path) | Location::File(path)) = &connection.location else {
                return Err(Error::usage("`file` names one in a folder, which `url` is not"));
            };
            connection.location = Location::File(path.join(expand(file)?));
        }
        match &mut connection.topics {
            Some(topics) => self.topic_settings().apply(topics),
            None if self.topic_settings() == TopicSettings::default() => {}
            None => return Err(Error::usage("it has settings for messages, but is not Kafka")),
        }
        connection.database = self.database_options()?;
        if !connection.is_database() && connection.database != DatabaseOptions::default() {
            return Err(Error::usage("`session`, `views` and `local_times` are for a database"));
        }
        if !connection.holds_files() && connection.options != FileOptions::default() {
            return Err(Error::usage("it has options for files, but is neither a file nor a folder with a `format`"));
        }
        Ok(Connection {
            name: name.to_owned(),
            deletion_vectors: self.deletion_vectors.unwrap_or(true),
            retention: self.retention.as_deref().map(duration).transpose()?,
            ..connection
        })
    }
}

/// `connection.table`, a connection alone (then with `whole` for the table), or the path of a file.
pub fn reference(text: &str, whole: &str, project: &Project, options: &FileOptions) -> Result<Reference> {
    let text = expand(text)?;
    let (name, table) = text.split_once('.').unwrap_or((&text, whole));
    let is_path = text.contains(['/', '\\']) || text == "-" || Kind::of(Path::new(&text)).is_known();
    match project.connection(name) {
        Ok(connection) => Reference::new(connection.clone(), table),
        Err(_) if is_path => Reference::new(Connection::unnamed(&text, &project.folder, options.clone())?, whole),
        Err(unknown) => Err(unknown),
    }
}

impl FlowEntry {
    /// The flows that copy this one's dimension to other targets, or route its rows.
    pub fn publishers(&self, flow: &Flow, project: &Project) -> Result<Vec<Flow>> {
        let publisher = |text: &String| {
            routes::destination(flow, text, project).and_then(|(name, to)| routes::follower(flow, name, to, None))
        };
        let published = self.load.iter().flat_map(LoadEntry::published).map(publisher).collect::<Result<Vec<_>>>()?;
        Ok([published, routes::flows(self.routes.as_deref().unwrap_or_default(), flow, project)?].concat())
    }

    /// `texts` gets any further file that the flow reads.
    pub fn resolve(&self, name: &str, project: &Project, texts: &mut String) -> Result<Flow> {
        let list = |short: &Option<Short<Vec<String>>>| short.as_ref().map(|short| short.0.clone()).unwrap_or_default();
        let options = self.file_options();
        options.validate()?;
        let own_source = self.load.as_ref().and_then(LoadEntry::own_source);
        let has_source = self.from.is_some() || self.select.is_some() || self.capture.is_some();
        if (own_source.is_some() && (has_source || self.rows.is_some() || self.missing.is_some()))
            || (self.rows.is_some() && has_source)
        {
            return Err(Error::usage("it makes its own rows, so it has no `from`, `select` or `capture`"));
        }
        let mut from = own_source
            .map_or(list(&self.from), |table| Vec::from_iter(table.cloned()))
            .iter()
            .map(|text| reference(text, "*", project, &options))
            .collect::<Result<Vec<_>>>()?;
        // The flow's options for files are for those that it reads, or else for those that it writes.
        let reads_files = from.iter().any(|from| from.connection.holds_files());
        let to = self.to.as_deref().ok_or_else(|| Error::usage("it needs `to`"))?;
        let mut to =
            reference(to, TABLE, project, &if reads_files { FileOptions::default() } else { options.clone() })?;
        let with_options = |connection: &mut Connection| connection.options = options.clone().or(&connection.options);
        from.iter_mut()
            .map(|from| &mut from.connection)
            .filter(|connection| connection.holds_files())
            .for_each(with_options);
        if !reads_files {
            with_options(&mut to.connection);
            if !to.connection.holds_files() && options != FileOptions::default() {
                return Err(Error::usage("it has options for files, but neither `from` nor `to` names any"));
            }
        }

        let select = match self.select.as_deref().map(str::trim) {
            Some(file) if file.ends_with(".sql") && !file.contains('\n') => {
                Some(crate::read(&project.folder.join(file), texts)?)
            }
            None if own_source == Some(None) => Some("select 1 as one".to_owned()),
            None => self.rows.as_ref().map(literal_rows).transpose()?,
            query => query.map(str::to_owned),
        };
        let reads_pattern = from
            .iter()
            .any(|from| matches!(&from.connection.location, Location::File(path) if Files::is_pattern(path)));
        let (mut key, mut rules) =
            (list(&self.key), project.rules(self.columns.as_ref(), self.checks.as_ref(), self.dedup.as_ref())?);
        if let Some(matching) = rules.dedup.as_mut().and_then(|dedup| dedup.matching.as_mut()) {
            matching.key = std::mem::replace(&mut key, vec![matching.member.clone()]);
        }
        let reads_topics = from.iter().any(|from| from.connection.topics.is_some());
        let usual = if reads_topics { Capture::Log { start: None } } else { Capture::Full };
        let (mut capture, rereads) =
            (self.capture.as_ref().map_or(Ok(usual), CaptureEntry::resolve)?, self.reread == Some(true));
        if matches!(capture, Capture::Log { .. })
            && (reads_files || self.capture.as_ref().is_some_and(CaptureEntry::is_of_changelog))
        {
            // It has all its history, so there is no snapshot.
            capture = Capture::Log { start: Some(String::new()) };
            from.iter_mut()
                .for_each(|from| from.connection.rebuilding = Some(Rebuilding { key: key.clone(), until: None }));
        }
        // A query or `dedup` may need all the files' rows.
        let takes_each = select.is_none() && rules.dedup.is_none() && self.missing != Some(Missing::Delete);
        let is_one_place = matches!(&from[..], [only] if only.connection.is_one_table())
            && to.connection.location != Location::Standard;
        let usual = match () {
            () if to.connection.topics.is_some() && (capture == Capture::Full || capture.is_by_date()) => Load::Append,
            () if to.connection.topics.is_some() => Load::Changelog(None),
            () if capture != Capture::Full || (reads_pattern && !key.is_empty()) => Load::Upsert,
            () if reads_pattern && takes_each && is_one_place => Load::Append,
            () => Load::Replace,
        };
        let load = self.load.as_ref().map_or(Ok(usual), LoadEntry::resolve)?;
        let arriving =
            Arriving::of(&from, &load, takes_each).filter(|_| is_one_place && capture == Capture::Full && !rereads);
        let arriving =
            arriving.map(|arriving| Arriving { is_asked_for: self.load.is_some() || load != Load::Append, ..arriving });
        // `shop.log_*` and `log_*` both name tables of the flow's sources.
        let exclude =
            list(&self.exclude).iter().map(|text| Pattern::new(text.rsplit('.').next().unwrap_or(text))).collect();
        let is_compared = capture == Capture::Full
            && (matches!(load, Load::Changelog(_) | Load::Model(_))
                || (load == Load::Upsert && rules.matching().is_some()));
        let is_told = to.connection.topics.is_some() && capture.sees_deletes() && load != Load::Append;
        let missing = self.missing.unwrap_or(if is_compared || is_told { Missing::Delete } else { Missing::Keep });
        let unsettled = self.load.as_ref().map(|load| load.unsettled(self.capture.is_some())).unwrap_or_default();
        let strategy = Strategy {
            key: if key.is_empty() { usual_key(&load) } else { key },
            load,
            missing,
            deletes: self.deletes.unwrap_or_default(),
        };
        let mut flow = Flow {
            name: name.to_owned(),
            hooks: Hooks {
                before: statements(&self.before)?,
                clear: statements(&self.clear)?,
                after: statements(&self.after)?,
            },
            throttle: self.throttle.unwrap_or_default(),
            rereads,
            from,
            exclude,
            select,
            to,
            strategy,
            on_error: self.on_error.unwrap_or_default(),
            rules: rules.into(),
            max_rejects: self.max_rejects,
            allow_empty: self.allow_empty == Some(true) || own_source.is_some(),
            follows: matches!(unsettled, Unsettled::Shrunken(_)),
            unsettled,
            arriving,
            reads_by_date: false,
            way: (self.two_way == Some(true)).then_some(Way::Out),
            capture,
            drift: self.drift.unwrap_or_default(),
            interval: self.interval.as_deref().map(duration).transpose()?,
            snapshot_rows: self.snapshot_rows.map(NonZeroU64::get),
        };
        flow.settle_topics(&self.topic_settings(), self.load.as_ref().and_then(LoadEntry::whole).as_ref(), project)?;
        flow.topics_objection()
            .or(flow.objection(self.missing.is_some(), reads_pattern))
            .or(flow.rules_objection())
            .map_or(Ok(flow), |why| Err(Error::usage(why)))
    }
}
