//! Makes Maxwell's messages of a log's rows, and sends them.

use std::collections::HashMap;
use std::sync::Arc;

use towpath_core::{Op, Result, Table, TableName};
use towpath_messages::write::maxwell::{Details, Style, Writer, kind};
use towpath_messages::write::{Image, Rows};
use towpath_mysql::tail::{Chunk, Definition, Entry, Transaction};

use super::config::{Config, Producer};
use super::definitions;
use super::filter::Part;
use super::outlet::{Message, Outlet};

/// All that is fixed for one table's messages.
pub struct Route<'a> {
    table: Arc<Table>,
    writer: Writer,
    topic: String,
    includes: bool,
    /// The filter's rules for the columns that it has.
    rules: Vec<(bool, usize, &'a Part)>,
}

#[derive(Default, Clone)]
struct Draft {
    topic: String,
    hashed: String,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Draft {
    fn send(&self, outlet: &mut Outlet) -> Result<()> {
        outlet.send(Message { topic: &self.topic, hashed: &self.hashed, key: &self.key, value: &self.value })
    }
}

pub struct Relay<'a> {
    config: &'a Config,
    pub outlet: Outlet<'a>,
    routes: HashMap<TableName, Arc<Route<'a>>>,
    transaction: Transaction,
    query: Option<String>,
    xoffset: u64,
    draft: Draft,
    /// A chunk's last row, as it is if more of its transaction follow, and if none does.
    undecided: Option<[Draft; 2]>,
}

fn topic(template: &str, database: &str, table: &str) -> String {
    template.replace("%{database}", database).replace("%{table}", table)
}

impl<'a> Route<'a> {
    pub fn new(config: &'a Config, table: Arc<Table>) -> Self {
        let (database, name) = (table.name.schema.as_deref().unwrap_or_default(), &table.name.name);
        let hidden = table.column_names().filter(|name| config.hidden.iter().any(|pattern| pattern.is_match(name)));
        let (style, verdict) = (
            Style { hidden: hidden.map(str::to_owned).collect(), ..config.style.clone() },
            config.filter.verdict(database, name),
        );
        let rules = verdict
            .rules
            .into_iter()
            .filter_map(|(includes, column, value)| Some((includes, table.position(column)?, value)));
        let topic = if let Producer::Kafka { topic: own, .. } = &config.producer {
            topic(own, database, name)
        } else {
            String::new()
        };
        Self {
            writer: Writer::new(database, name, &table, &style),
            topic,
            includes: verdict.includes,
            rules: rules.collect(),
            table,
        }
    }

    #[inline]
    fn includes(&self, row: Image) -> bool {
        let deciding =
            self.rules.iter().rfind(|(_, at, value)| value.matches_value(self.writer.text(row, *at).as_deref()));
        deciding.map_or(self.includes, |(includes, ..)| *includes)
    }

    /// The text that chooses a row's partition.
    fn hashed(&self, config: &Config, by: &str, row: Option<Image>, transaction: &Transaction) -> String {
        let (TableName { schema, name }, own) = (&self.table.name, &config.partitioning);
        let database = schema.clone().unwrap_or_default();
        let joined = |columns: Vec<usize>| {
            Some(columns.into_iter().filter_map(|at| self.writer.text(row?, at)).collect::<String>())
                .filter(|own| !own.is_empty())
        };
        match by {
            "table" => name.clone(),
            "primary_key" if self.table.key.is_empty() => database + name,
            "primary_key" => joined(self.table.key_positions()).unwrap_or_else(|| "None".to_owned()),
            "transaction_id" => transaction.xid.map_or("null".to_owned(), |xid| xid.to_string()),
            "thread_id" => transaction.thread.map_or("null".to_owned(), |thread| thread.to_string()),
            "random" => fastrand::u32(..).to_string(),
            "column" => joined(own.columns.iter().filter_map(|name| self.table.position(name)).collect())
                .unwrap_or_else(|| self.hashed(config, own.fallback, row, transaction)),
            _ => database,
        }
    }
}

impl<'a> Relay<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let (routes, transaction, query, draft, undecided) = Default::default();
        Ok(Self { config, outlet: Outlet::new(config)?, routes, transaction, query, xoffset: 0, draft, undecided })
    }

    fn route(&mut self, table: &Arc<Table>) -> Arc<Route<'a>> {
        match self.routes.get(&table.name).filter(|route| Arc::ptr_eq(&route.table, table)) {
            Some(route) => route.clone(),
            None => self
                .routes
                .entry(table.name.clone())
                .insert_entry(Arc::new(Route::new(self.config, table.clone())))
                .get()
                .clone(),
        }
    }

    fn write(&self, route: &Route, details: &Details, [row, earlier]: [Option<Image>; 2], draft: &mut Draft) {
        draft.value.clear();
        route.writer.write(details, row, earlier, &mut draft.value);
        if self.outlet.is_keyed() {
            draft.key.clear();
            route.writer.write_key(row, &mut draft.key);
            draft.topic.clone_from(&route.topic);
            draft.hashed = route.hashed(self.config, self.config.partitioning.by, row, &self.transaction);
        }
    }

    fn pushed_at(&self) -> Option<i64> {
        self.config.members.push_time.then(|| chrono::Utc::now().timestamp_micros())
    }

    /// Sends a message of a bootstrap, unless the filter leaves its row out. Says whether it has.
    pub fn send_found(&mut self, route: &Route, kind: &str, comment: Option<&str>, row: Option<Image>) -> Result<bool> {
        if row.is_some_and(|row| !route.includes(row)) {
            return Ok(false);
        }
        let details = Details {
            kind,
            comment,
            time: chrono::Utc::now().timestamp(),
            pushed_at: self.pushed_at(),
            ..Details::default()
        };
        let mut draft = std::mem::take(&mut self.draft);
        self.write(route, &details, [row, None], &mut draft);
        self.draft = draft;
        self.draft.send(&mut self.outlet).map(|()| true)
    }

    /// Returns the number of entries that count towards storing the position.
    pub fn send(&mut self, Chunk { batches, entries, notation }: &Chunk) -> Result<u64> {
        let routes: Vec<_> = batches.iter().map(|batch| self.route(&batch.table)).collect();
        let rows: Vec<_> =
            batches.iter().map(|batch| Rows::new(&batch.rows, &batch.table).with_odd(&batch.odd)).collect();
        let is_kept = |entry: &&Entry| !matches!(entry, &&Entry::Row { batch, row, .. } if !routes[batch].includes(rows[batch].image(row)));
        let (entries, members): (Vec<_>, _) = (entries.iter().filter(is_kept).collect(), &self.config.members);
        let (mut draft, mut count) = (std::mem::take(&mut self.draft), 0);
        for (at, entry) in entries.iter().enumerate() {
            let is_deciding = |entry: &&&Entry| matches!(entry, Entry::Row { .. } | Entry::End);
            if let Some(drafts) = self.undecided.take_if(|_| is_deciding(&entry)) {
                drafts[usize::from(matches!(entry, Entry::End))].send(&mut self.outlet)?;
            }
            match entry {
                Entry::Begin(transaction) => (self.transaction, self.xoffset) = (transaction.clone(), 0),
                Entry::Query(query) => self.query = Some(query.clone()),
                Entry::End => (self.transaction, self.query) = Default::default(),
                Entry::Definition(definition) => {
                    count += 1;
                    self.config
                        .has_ddl
                        .then(|| self.send_definition(definition, notation.show(definition.moment.position)))
                        .transpose()?;
                }
                &&Entry::Row { batch, row, op, moment } => {
                    let position = members.position.then(|| notation.show(moment.position));
                    let details = |is_last: bool| Details {
                        query: self.query.as_deref().filter(|_| members.query),
                        kind: kind(op),
                        time: moment.time.into(),
                        xid: self.transaction.xid.filter(|_| members.commit),
                        xoffset: (members.commit && members.xoffset && !is_last).then_some(self.xoffset),
                        is_commit: members.commit && is_last,
                        position: position.as_deref(),
                        gtid: self.transaction.gtid.as_deref().filter(|_| members.gtid),
                        server_id: members.server_id.then_some(moment.server),
                        thread_id: self.transaction.thread.filter(|_| members.thread_id),
                        pushed_at: self.pushed_at(),
                        ..Details::default()
                    };
                    let images = [Some(rows[batch].image(row)), (op == Op::Update).then(|| rows[batch].image(row - 1))];
                    let next = entries[at + 1..].iter().find(is_deciding);
                    self.write(&routes[batch], &details(matches!(next, Some(Entry::End))), images, &mut draft);
                    if next.is_some() {
                        draft.send(&mut self.outlet)?;
                    } else {
                        let mut last = Draft::default();
                        self.write(&routes[batch], &details(true), images, &mut last);
                        self.undecided = Some([draft.clone(), last]);
                    }
                    (self.xoffset, count) = (self.xoffset + 1, count + 1);
                }
            }
        }
        self.draft = draft;
        self.outlet.hand_on().map(|()| count)
    }

    fn send_definition(&mut self, definition: &Definition, position: String) -> Result<()> {
        let (Config { members, producer, partitioning, .. }, database) = (self.config, &definition.database);
        let gtid = self.transaction.gtid.as_deref().filter(|_| members.gtid);
        let value = definitions::message(definition, members.position.then_some(&position), gtid).to_string();
        let (table, mut key) = (definition.table.as_deref(), Vec::new());
        Writer::new(database, table.unwrap_or_default(), &Table::default(), &self.config.style)
            .write_key(None, &mut key);
        let topic = if let Producer::Kafka { ddl_topic, .. } = producer {
            topic(ddl_topic, database, table.unwrap_or_default())
        } else {
            String::new()
        };
        let hashed = table.filter(|_| partitioning.by == "table").unwrap_or(database);
        self.outlet.send(Message { topic: &topic, hashed, key: &key, value: value.as_bytes() })
    }
}
