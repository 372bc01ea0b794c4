//! Maxwell's own database. The position is kept there as a flow's state is, beside what Maxwell itself has left.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towpath_core::{Connector, Context, Cursor, Error, Memo, OWN_PREFIX, Result, TableName, Transaction, names};
use towpath_mysql::tail::{Bookmark, Schema, Server, Start};

use super::relay::Relay;
use super::{Config, Host, bootstrap};
use crate::jdbc::backquoted;
use crate::plan::{connection, rows, with_query};

const LOCK_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Position {
    cursor: Cursor,
    /// The tables' columns are long and seldom change. They take turns in two places, of which this names one.
    side: bool,
}

pub struct Store<'a> {
    config: &'a Config,
    connector: &'a dyn Connector,
    /// The stored position's text, and its side.
    stored: Option<(String, bool)>,
    schema: Option<Arc<Schema>>,
    requests: Option<Box<dyn Connector>>,
    _lock: Option<Box<dyn Transaction + 'a>>,
}

pub fn literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

impl Config {
    /// One of Maxwell's own tables, in SQL.
    pub(super) fn own_table(&self, name: &str) -> String {
        format!("{}.{name}", backquoted(&self.schema_database))
    }

    fn memo_name(&self, part: &str) -> TableName {
        TableName {
            schema: Some(self.schema_database.clone()),
            name: format!("{OWN_PREFIX}maxwell_{}{part}", names::digest(&self.client_id)),
        }
    }

    fn schema_name(&self, side: bool) -> TableName {
        self.memo_name(if side { "_a" } else { "_b" })
    }
}

impl<'a> Store<'a> {
    pub fn connect(config: &Config) -> Result<Box<dyn Connector>> {
        towpath_mysql::open(&config.store_url, Default::default())
    }

    pub fn open(config: &'a Config, connector: &'a dyn Connector) -> Result<Self> {
        let mut store = Self { config, connector, stored: None, schema: None, requests: None, _lock: None };
        if !config.replays {
            bootstrap::prepare(config, connector)?;
            let busy =
                || Error::passing(format!("another program is running with the client_id `{}`", config.client_id));
            store._lock =
                Some(towpath_engine::claim_all(connector, &[config.memo_name("")], LOCK_PATIENCE)?.ok_or_else(busy)?);
            store.requests = config.bootstraps.then(|| bootstrap::requests(config)).transpose()?;
        }
        store.stored = connector
            .memo(&config.memo_name(""))?
            .map(|text| Ok::<_, Error>((text.clone(), parse::<Position>(&text)?.side)))
            .transpose()?;
        Ok(store)
    }

    pub fn start(&mut self, server: &Server, host: &dyn Host) -> Result<Start> {
        let config = self.config;
        match (&config.start, &self.stored) {
            (Some(start), _) => Ok(Start::At(start.clone())),
            (None, Some((text, side))) => {
                let stored = self.connector.memo(&config.schema_name(*side))?.filter(|_| !config.recaptures);
                self.schema = stored.map(|text| parse(&text)).transpose()?;
                Ok(Start::After(Bookmark {
                    cursor: parse::<Position>(text)?.cursor,
                    schema: self.schema.clone().unwrap_or_default(),
                }))
            }
            (None, None) => {
                let start = self.maxwells_position(server)?;
                host.tell(&start.as_ref().map_or("starting at the end of the binlog".to_owned(), |start| {
                    format!("taking over from Maxwell at {start}")
                }));
                Ok(start.map_or(Start::Now, Start::At))
            }
        }
    }

    fn maxwells_position(&self, server: &Server) -> Result<Option<String>> {
        let config = self.config;
        if self.connector.describe(&config.memo_name("").sibling("positions"))?.is_none() {
            return Ok(None);
        }
        let query = format!(
            "SELECT server_id, CONCAT(binlog_file, ':', binlog_position), gtid_set FROM {} WHERE CONVERT(client_id USING utf8mb4) = {} ORDER BY heartbeat_at DESC",
            config.own_table("positions"),
            literal(&config.client_id)
        );
        let (rows, id) = (rows(&*with_query(&connection(&config.store_url)?, &query)?)?, server.id()?);
        let own = rows.iter().find_map(|row| {
            if config.uses_gtids { row[2].clone() } else { row[1].clone().filter(|_| row[0].as_ref() == Some(&id)) }
        });
        if own.is_none() && !rows.is_empty() {
            return Err(Error::failed(format!(
                "the position that Maxwell has stored for `{}` is of another server, or of another `gtid_mode`",
                config.client_id
            ))
            .hint("name the place to start with --init_position"));
        }
        Ok(own)
    }

    pub fn keep(&mut self, Bookmark { cursor, schema }: &Bookmark) -> Result<()> {
        if self.config.replays {
            return Ok(());
        }
        let commit = |name: TableName, text: String, replaced: Option<String>| {
            if replaced.as_ref() == Some(&text) {
                return Ok(());
            }
            let transaction = self.connector.begin()?;
            transaction.keep_memo(Memo { name, text, replaced });
            transaction.commit().map(drop)
        };
        let mut side = self.stored.as_ref().is_some_and(|(_, side)| *side);
        if self.schema.as_ref().is_none_or(|stored| !Arc::ptr_eq(stored, schema)) {
            side = !side;
            let name = self.config.schema_name(side);
            commit(name.clone(), serde_json::json!(schema).to_string(), self.connector.memo(&name)?)?;
        }
        let (text, replaced) = (
            serde_json::json!(Position { cursor: cursor.clone(), side }).to_string(),
            self.stored.take().map(|(text, _)| text),
        );
        commit(self.config.memo_name(""), text.clone(), replaced)?;
        (self.stored, self.schema) = (Some((text, side)), Some(schema.clone()));
        Ok(())
    }

    pub fn serve_requests(&self, relay: &mut Relay<'a>, host: &dyn Host) -> Result<()> {
        self.requests
            .iter()
            .try_for_each(|requests| bootstrap::serve(self.config, self.connector, &**requests, relay, host))
    }
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).context(|| "cannot read the stored position")
}
