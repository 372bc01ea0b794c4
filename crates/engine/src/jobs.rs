//! Turns a flow into one job for each table that it writes.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::NaiveDate;
use towpath_capture::{Capture, Cursor, TableState};
use towpath_core::{Error, Judged, Mode, Origin, Result, Spool, Table, TableName};
use towpath_deliver::model::Star;
use towpath_deliver::{Delivery, Load, Stamps, Strategy};
use towpath_project::{Connection, Flow, Location};

use crate::Engine;
use crate::arrivals::Arrival;
use crate::clean::{Cleaning, Replayed, require_columns};
use crate::input::{Feed, Input};
use crate::query::Sql;
use crate::resources::Failure;
use crate::windowed::Windowed;

pub struct Job {
    pub input: Input,
    pub target: TableName,
    pub target_label: String,
    pub strategy: Strategy,
    /// The read depends on the business date.
    pub is_dated: bool,
    /// A column that is new in the source may have come from the target.
    pub is_two_way: bool,
    pub captured: Option<Captured>,
    /// The flow's rules, which the rows have been through or go through as they are read.
    pub cleaning: Option<Arc<Cleaning>>,
    /// For a replay, all the rejected rows that have been replayed once it commits.
    pub replayed: Option<Replayed>,
    /// For a load of files that have arrived.
    pub arrival: Option<Arrival>,
}

/// What makes a job one commit of a flow's changes.
pub struct Captured {
    pub mode: Mode,
    pub key: Vec<String>,
    /// The changes come of reading the source whole.
    pub is_whole: bool,
    /// No two of the rows have one key.
    pub is_key_sure: bool,
    /// For a merge, rows whose keys are to be deleted.
    pub removals: Option<Spool>,
    /// The changes that later ones have made needless.
    pub folded: u64,
    /// A date column by which a lake partitions the table.
    pub partition_by: Option<String>,
    pub stamps: Stamps,
    /// What the table's checkpoint is to hold.
    pub state: Option<TableState>,
    /// The table's count of loads, as the changes were worked out for it.
    pub follows_load: Option<u64>,
    /// Columns that have been renamed since that load.
    pub renames: Vec<(String, String)>,
    pub starred: Option<Starred>,
}

/// What makes it one table of a dimension or a fact. Its rows hang together, so none can be rejected on the way in.
pub struct Starred {
    pub star: Star,
    /// The name of its checkpoint.
    pub owner: String,
    /// It has the source's columns as they are now.
    pub is_sourced: bool,
    pub are_stored: bool,
    /// For the main table, the source's rows that were left out.
    pub rejected: Option<Vec<Arc<Judged>>>,
}

/// The source tables that feed one target table.
pub struct Group<'a> {
    pub target: TableName,
    pub is_sharded: bool,
    pub feeds: Vec<(&'a Connection, Feed)>,
}

/// A job's columns, for the target as it stands.
pub struct Shape {
    /// Positions in the input's table. A column that the target computes is not among them.
    pub columns: Vec<usize>,
    /// The input's table with only those.
    pub source: Table,
    pub delivery: Delivery,
    /// Each business date gives other rows.
    pub depends_on_date: bool,
}

impl Job {
    pub fn new(flow: &Flow, input: Input, target: TableName) -> Self {
        let (target_label, strategy) = (flow.to.connection.label(&target), flow.strategy.clone());
        Self {
            input,
            target,
            target_label,
            strategy,
            is_dated: false,
            is_two_way: flow.way.is_some(),
            captured: None,
            cleaning: None,
            replayed: None,
            arrival: None,
        }
    }

    pub fn starred(&self) -> Option<&Starred> {
        self.captured.as_ref()?.starred.as_ref()
    }

    /// What a message says of where its rows are from. `shape` has their columns.
    pub fn origin(&self, flow: &Flow, shape: &Shape) -> Origin {
        let from = flow.from.first();
        let table = match from.map(|from| (&from.name.name, from.pattern().is_wild() || from.connection.is_one_table()))
        {
            _ if self.target.schema.is_some() => &self.target.name,
            Some((name, false)) => name,
            _ if flow.select.is_none() && !shape.source.name.name.is_empty() => &shape.source.name.name,
            _ => &self.target.name,
        };
        let keys = [&shape.delivery.table.key, &shape.source.key];
        Origin {
            database: from
                .map(|from| {
                    from.name
                        .schema
                        .clone()
                        .filter(|_| from.connection.is_database())
                        .unwrap_or_else(|| from.connection.database_name())
                })
                .unwrap_or_default(),
            table: table.clone(),
            key: keys.into_iter().find(|key| !key.is_empty()).cloned().unwrap_or_default(),
            are_changes: matches!(self.strategy.load, Load::Changelog(_)) && self.captured.is_some(),
        }
    }

    /// The name of its checkpoint.
    pub fn owner<'a>(&'a self, flow: &'a Flow) -> &'a str {
        self.starred().map_or(&flow.name, |starred| &starred.owner)
    }

    /// `existing` is the target's table, if its columns bind this load.
    pub fn shape(&self, existing: Option<&Table>, date: NaiveDate) -> Result<Shape> {
        let table = self.input.table();
        let is_computed = |at: &usize| {
            existing
                .and_then(|existing| existing.column(&table.columns[*at].name))
                .is_some_and(|column| column.generated)
        };
        let columns: Vec<_> = (0..table.columns.len()).filter(|at| !is_computed(at)).collect();
        if columns.is_empty() {
            self.input.require_columns()?;
            return Err(Error::failed(format!("{} computes all the columns itself", self.target_label)));
        }
        let mut source = table.project(&columns);
        let delivery = match &self.captured {
            Some(Captured { mode, key, is_key_sure, stamps, .. }) => {
                source.key.clone_from(key);
                let delivery = self.strategy.deliver_captured(&source, mode.clone(), stamps.clone());
                delivery.map(|delivery| Delivery { key_is_sources: *is_key_sure, ..delivery })
            }
            None => self.strategy.deliver(&source, existing, date),
        };
        let mut delivery = delivery.map_err(|error| error.about(&self.input.label))?;
        if let Some(arrival) = &self.arrival {
            arrival.supplant(&mut delivery.mode);
        }
        let depends_on_date = self.is_dated || delivery.slice.as_ref().is_some_and(|slice| slice.is_in_source());
        Ok(Shape { columns, source, delivery, depends_on_date })
    }
}

impl Engine {
    /// The flow as a read of all its rows.
    pub(crate) fn jobs(&self, flow: &Flow, date: NaiveDate) -> Result<Vec<Job>> {
        self.jobs_of(flow, self.groups(flow, date)?, date)
    }

    pub(crate) fn jobs_of(&self, flow: &Flow, groups: Vec<Group>, date: NaiveDate) -> Result<Vec<Job>> {
        let sql = flow.select.as_deref().map(Sql::parse).transpose()?;
        let job = |Group { target, is_sharded, feeds }| {
            let from = Self::input(flow, feeds.into_iter().map(|(_, feed)| feed).collect(), is_sharded);
            let (mut key, mut ruled_key, cleaning) =
                (flow.strategy.key.clone(), None, self.cleaning(flow, &target, date));
            if let Some(from) = from.as_ref().filter(|_| flow.loads_changes() && (sql.is_some() || cleaning.is_some()))
            {
                from.spell(&flow.rules);
                let carried = self.carried(flow, sql.as_ref(), from.table(), is_sharded, date)?;
                (key, ruled_key) =
                    (from.key_with_source(carried.in_target), Some(from.key_with_source(carried.selected)));
            }
            // A route takes whole rows, so they keep their key.
            if let Some(from) =
                from.as_ref().filter(|_| flow.follows && flow.strategy.load == Load::Upsert && key.is_empty())
            {
                key = from.table().key;
            }
            let input = match (&sql, from) {
                (None, Some(from)) => from,
                (Some(sql), from) => self.query(sql, from.map(Arc::new), date)?,
                (None, None) => return Err(Error::usage("a flow needs `from` or `select`")),
            };
            let label = input.label.clone();
            let input = input.cleaned(cleaning.clone(), ruled_key).map_err(|error| error.about(label))?;
            let key = match &cleaning {
                Some(cleaning) => cleaning.key(&input, key)?,
                None => input.key_with_source(key),
            };
            let mut strategy = Strategy { key, ..flow.strategy.clone() };
            if flow.loads_changes() {
                // The rows that stand are those of a mirror, which may have no key. What is appended has none.
                let has_key = !(strategy.key.is_empty() && input.table().key.is_empty());
                strategy.load = if has_key && strategy.load != Load::Append { Load::Upsert } else { Load::Append };
                strategy.key.retain(|_| strategy.load == Load::Upsert);
            }
            let is_dated =
                sql.as_ref().is_some_and(Sql::uses_date) || flow.capture.is_by_date() || flow.is_read_by_date();
            Ok(Job { strategy, is_dated, cleaning, ..Job::new(flow, input, target) })
        };
        groups.into_iter().map(job).collect()
    }

    /// `None` if there are no feeds.
    pub(crate) fn input(flow: &Flow, mut feeds: Vec<Feed>, is_sharded: bool) -> Option<Input> {
        match is_sharded {
            true => Some(Input::shards(flow.source_label(), feeds)),
            false => feeds.pop().map(Input::one),
        }
    }

    pub(crate) fn groups<'a>(&self, flow: &'a Flow, date: NaiveDate) -> Result<Vec<Group<'a>>> {
        let is_many = flow.from.len() > 1
            || flow.from.iter().any(|from| !from.connection.is_one_table() && from.pattern().is_wild());
        let target = |source: &str| {
            flow.strategy.model().map_or_else(|| flow.to.for_table(source), |model| model.main_table(&flow.to.name))
        };
        let (mut groups, mut positions) = (Vec::<Group>::new(), HashMap::new());
        for (connection, mut feed) in self.feeds(flow)? {
            if let Capture::Flag { column, .. } = &flow.capture {
                feed = feed.without(column);
            }
            Cursor::of(&flow.capture, self.project.timezone).map(|cursor| cursor.check(&feed.table())).transpose()?;
            let feed = self.windowed(flow, feed, date);
            let target = target(&if flow.to.is_per_table() { feed.name() } else { String::new() });
            let at = *positions.entry(target.clone()).or_insert(groups.len());
            groups.extend((at == groups.len()).then(|| Group {
                target,
                is_sharded: is_many && !flow.to.is_per_table(),
                feeds: Vec::new(),
            }));
            groups[at].is_sharded |= !groups[at].feeds.is_empty();
            groups[at].feeds.push((connection, feed));
        }
        groups.extend(flow.from.is_empty().then(|| Group { target: target(""), is_sharded: false, feeds: Vec::new() }));
        require_columns(flow, &groups)?;
        Ok(groups)
    }

    /// The tables that `from` names, less those that are excluded and those that the flow writes itself.
    fn feeds<'a>(&self, flow: &'a Flow) -> Result<Vec<(&'a Connection, Feed)>> {
        let mut named = Vec::new();
        for from in &flow.from {
            let matches = self.catalog.matches(from)?;
            let is_same_place = from.connection.location == flow.to.connection.location
                && !matches!(from.connection.location, Location::Standard);
            let is_output = |name: &TableName| {
                is_same_place
                    && from.pattern().is_wild()
                    && matches.iter().any(|other| other != name && flow.to.for_table(&other.name) == *name)
            };
            let is_left_out =
                |name: &TableName| flow.exclude.iter().any(|pattern| pattern.matches(&name.name)) || is_output(name);
            let earlier = named.len();
            for name in matches.iter().filter(|name| !is_left_out(name)) {
                if !named[..earlier].contains(&(&from.connection, name.clone())) {
                    named.push((&from.connection, name.clone()));
                }
            }
        }
        if flow.follows_topics() {
            let told = named.iter().map(|(connection, name)| Ok(self.catalog.describe(connection, name)?.is_some()));
            let mut told = told.collect::<Result<Vec<_>>>()?.into_iter();
            named.retain(|_| told.next() == Some(true));
        } else if named.is_empty() && !flow.from.is_empty() {
            return Err(Error::failed("`exclude` leaves no table to read"));
        }
        Failure::default().map(self.resources.tables, &named, |(connection, name)| {
            Ok((*connection, self.catalog.feed(&reading(flow, connection), name)?))
        })
    }

    /// With `window: date`, only the rows of that date.
    pub(crate) fn windowed(&self, flow: &Flow, feed: Feed, date: NaiveDate) -> Feed {
        match Cursor::of(&flow.capture, self.project.timezone).filter(|_| flow.capture.is_by_date()) {
            Some(cursor) => feed.through(|source, table| Arc::new(Windowed { source, table, cursor, date })),
            None => feed,
        }
    }
}

/// A connection as a flow reads it. A pattern of files leaves the flow's own target out.
pub fn reading(flow: &Flow, connection: &Connection) -> Connection {
    let mut connection = connection.clone();
    if let (Location::File(_), Location::File(target)) = (&connection.location, &flow.to.connection.location) {
        connection.options.except = Some(target.clone());
    }
    connection
}
