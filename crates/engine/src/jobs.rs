//! Turns a flow into one job for each table that it writes.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::NaiveDate;
use towpath_core::{Error, Result, Table, TableName};
use towpath_deliver::{Delivery, Strategy};
use towpath_project::{Connection, Flow, Location, Reference};

use crate::Engine;
use crate::input::{Feed, Input};
use crate::query::Sql;
use crate::resources::Failure;

pub struct Job {
    pub input: Input,
    pub target: TableName,
    pub target_label: String,
    strategy: Strategy,
    /// The query uses the business date.
    is_dated: bool,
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
        let source = table.project(&columns);
        let delivery =
            self.strategy.deliver(&source, existing, date).map_err(|error| error.about(&self.input.label))?;
        let depends_on_date = self.is_dated || delivery.slice.as_ref().is_some_and(|slice| slice.is_in_source());
        Ok(Shape { columns, source, delivery, depends_on_date })
    }
}

impl Engine {
    pub(crate) fn jobs(&self, flow: &Flow, date: NaiveDate) -> Result<Vec<Job>> {
        let sql = flow.select.as_deref().map(Sql::parse).transpose()?;
        let feeds = self.feeds(flow)?;
        let is_many = flow.from.len() > 1
            || flow.from.iter().any(|from| !from.connection.is_one_table() && from.pattern().is_wild());
        let mut groups: Vec<(TableName, Vec<Feed>)> = Vec::new();
        let mut positions = HashMap::new();
        for feed in feeds {
            let target = flow.to.for_table(&if flow.to.is_per_table() { feed.name() } else { String::new() });
            let at = *positions.entry(target.clone()).or_insert(groups.len());
            groups.extend((at == groups.len()).then(|| (target, Vec::new())));
            groups[at].1.push(feed);
        }
        groups.extend(flow.from.is_empty().then(|| (flow.to.for_table(""), Vec::new())));
        let job = |(target, mut feeds): (TableName, Vec<Feed>)| {
            let from = match feeds.len() {
                0 => None,
                1 if flow.to.is_per_table() || !is_many => feeds.pop().map(Input::one),
                _ => Some(Input::shards(flow.from.iter().map(Reference::label).collect::<Vec<_>>().join(", "), feeds)),
            };
            let input = match (&sql, from) {
                (None, Some(from)) => from,
                (Some(sql), from) => self.query(sql, from.map(Arc::new), date)?,
                (None, None) => return Err(Error::usage("a flow needs `from` or `select`")),
            };
            let strategy = Strategy { key: input.key_with_source(flow.strategy.key.clone()), ..flow.strategy.clone() };
            Ok(Job {
                input,
                target_label: flow.to.connection.label(&target),
                target,
                strategy,
                is_dated: sql.as_ref().is_some_and(Sql::uses_date),
            })
        };
        groups.into_iter().map(job).collect()
    }

    /// The tables that `from` names, less those that are excluded and those that the flow writes itself.
    fn feeds(&self, flow: &Flow) -> Result<Vec<Feed>> {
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
        if named.is_empty() && !flow.from.is_empty() {
            return Err(Error::failed("`exclude` leaves no table to read"));
        }
        Failure::default().map(self.resources.tables, &named, |(connection, name)| {
            let mut connection = Connection::clone(connection);
            if let (Location::File(_), Location::File(target)) = (&connection.location, &flow.to.connection.location) {
                connection.options.except = Some(target.clone());
            }
            self.catalog.feed(&connection, name)
        })
    }
}
