//! What each format says around its rows. The rows themselves stay text.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use towpath_core::Op;
use towpath_core::text::times::{self, SECOND};
use towpath_deliver::{COMMITTED_AT, OP, SEQ};
use towpath_files::json::{Members, parse_object, unquoted};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Format, Message};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Action {
    Rows(Op),
    Truncate,
    /// It tells of no row: a table's definition, or the start of a snapshot.
    #[default]
    Nothing,
}

pub struct Row<'a> {
    /// As it is now, or as it was when it was deleted.
    pub members: &'a str,
    /// Before an update: all of it, or the members that differed.
    pub earlier: Option<&'a str>,
}

/// What tells a message that is sent again from a new one.
#[derive(Clone, Copy)]
pub enum Identity {
    /// No other change has this hash.
    Exact(u64),
    /// Another change may have it too, but only at the same `place` in the source's log, if that is known.
    Likely { content: u64, place: Option<u64> },
    /// That of a row as a snapshot found it, which only a table with no key can have twice.
    Found(u64),
}

#[derive(Default)]
pub struct Envelope<'a> {
    pub database: Cow<'a, str>,
    /// Empty if the message names none.
    pub table: Cow<'a, str>,
    /// Of the change, in microseconds since 1970.
    pub time: i64,
    pub(super) text: &'a str,
    pub(super) action: Action,
    pub(super) rows: Vec<Row<'a>>,
    /// Of a row that ceases to be, only the key is sure to be there.
    pub(super) is_partial: bool,
    /// The columns' types, as the format has them.
    pub(super) declared: Option<&'a str>,
    /// An array of the key's names.
    key_names: Option<&'a str>,
    pub(super) message_key: Option<&'a [u8]>,
    pub(super) identity: Option<Identity>,
    pub(super) is_from_mysql: bool,
}

type Raw<'a> = Option<&'a RawValue>;

fn text(raw: Raw<'_>) -> Option<&str> {
    raw.map(RawValue::get)
}

pub fn hash<'a>(parts: impl IntoIterator<Item = Option<&'a str>>) -> u64 {
    parts.into_iter().fold(0, |seed, part| xxh3_64_with_seed(part.unwrap_or_default().as_bytes(), seed))
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).map_err(|error| error.to_string()),
        false => Err("it is no JSON object".to_owned()),
    }
}

pub fn members(text: &str) -> Result<Members<'_>, String> {
    let mut members = Members::new();
    parse_object(text, &mut members).map(|()| members)
}

pub fn member<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    members.iter().find(|(own, _)| own == name).map(|(_, value)| *value)
}

/// Seconds, milliseconds or microseconds since 1970, as microseconds. No two of them give a year that is near.
pub fn counted_time(value: &str) -> Option<i64> {
    let value = value.trim_matches('"');
    let number: i64 = value.split_once('.').map_or(value, |(whole, _)| whole).parse().ok()?;
    let unit = match number {
        100_000_000_000_000.. => 1,
        100_000_000_000.. => 1000,
        _ => SECOND,
    };
    number.checked_mul(unit).filter(|time| times::MICROS.contains(time))
}

impl<'a> Envelope<'a> {
    /// `None` for a message that tells nothing. The error says what is wrong with it.
    pub fn open(format: Format, message: Message<'a>) -> Result<Option<Self>, String> {
        let blank = Self { time: message.time, message_key: message.key, ..Self::default() };
        let Some(value) = message.value else {
            let key = message
                .key
                .and_then(|key| str::from_utf8(key).ok())
                .filter(|key| format == Format::Json && members(key).is_ok());
            return Ok(key.map(|key| Self { is_partial: true, ..blank.with_row(Op::Delete, key, None) }));
        };
        let text = str::from_utf8(value).map_err(|_| "the message is not UTF-8".to_owned())?;
        let blank = Self { text: text.trim_start_matches('\u{feff}'), ..blank };
        let opened = match format {
            Format::Json => blank.of_json(),
            Format::Maxwell => blank.of_maxwell(),
            Format::Canal => blank.of_canal(),
            Format::Debezium if text.trim() == "null" => return Ok(None),
            Format::Debezium => blank.of_debezium(),
        };
        let has_objects = |own: &Self| {
            own.rows
                .iter()
                .flat_map(|row| row.earlier.into_iter().chain([row.members]))
                .all(|row| row.trim_start().starts_with('{'))
        };
        let opened =
            opened.and_then(|own| if has_objects(&own) { Ok(own) } else { Err("its row is no object".to_owned()) });
        let opened = opened.map_err(|why| format!("the message is not in the format `{format}`: {why}"))?;
        Ok(Some(opened).filter(|own| format == Format::Json || own.action != Action::Nothing || !own.table.is_empty()))
    }

    /// Whether it tells of rows, and so of their table's columns.
    pub fn has_rows(&self) -> bool {
        self.rows.iter().any(|row| row.members.contains(':')) && !self.text.is_empty()
    }

    fn with_row(self, op: Op, members: &'a str, earlier: Option<&'a str>) -> Self {
        Self { action: Action::Rows(op), rows: vec![Row { members, earlier }], ..self }
    }

    fn at(self, time: Option<&str>) -> Self {
        Self { time: time.and_then(counted_time).unwrap_or(self.time), ..self }
    }

    /// A row, or one of our own changes.
    fn of_json(self) -> Result<Self, String> {
        let (text, all) = (self.text, members(self.text)?);
        let [Some(op), Some(_), Some(time)] = [OP, SEQ, COMMITTED_AT].map(|name| member(&all, name)) else {
            return Ok(self.with_row(Op::Update, text, None));
        };
        let op = match op.trim_matches('"') {
            "snapshot" => Op::Read,
            "insert" => Op::Insert,
            "update" => Op::Update,
            "delete" => Op::Delete,
            other => return Err(format!("`{OP}` is `{other}`")),
        };
        let time = times::parse_moment(time.trim_matches('"').as_bytes(), None).map_or(self.time, |own| own.micros);
        let identity = Some(Identity::Exact(hash([Some(text)])));
        Ok(Self { time, identity, is_partial: true, ..self.with_row(op, text, None) })
    }

    fn of_maxwell(self) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Maxwell<'a> {
            #[serde(borrow, default)]
            database: Cow<'a, str>,
            #[serde(borrow, default)]
            table: Cow<'a, str>,
            #[serde(rename = "type")]
            kind: &'a str,
            ts: Raw<'a>,
            xid: Raw<'a>,
            xoffset: Raw<'a>,
            commit: Raw<'a>,
            position: Raw<'a>,
            seq: Raw<'a>,
            server_id: Raw<'a>,
            primary_key_columns: Raw<'a>,
            data: Raw<'a>,
            old: Raw<'a>,
        }
        let own: Maxwell = parse(self.text)?;
        let op = match own.kind {
            "insert" => Op::Insert,
            "update" => Op::Update,
            "delete" => Op::Delete,
            "bootstrap-insert" => Op::Read,
            kind if ["bootstrap-", "table-", "database-"].iter().any(|start| kind.starts_with(start)) => {
                let identity = Some(Identity::Exact(hash([Some(self.text)])));
                return Ok(Self { database: own.database, table: own.table, identity, ..self.at(text(own.ts)) });
            }
            other => return Err(format!("its type is `{other}`")),
        };
        let data = text(own.data).filter(|_| !own.table.is_empty()).ok_or("it lacks `table` or `data`")?;
        let values =
            [own.ts, own.xid, own.xoffset, own.commit, own.position, own.seq, own.server_id, own.data, own.old];
        let content = hash([&*own.database, &own.table, own.kind].map(Some).into_iter().chain(values.map(text)));
        let identity = match own.xid {
            _ if own.seq.is_some() => Identity::Exact(content),
            _ if op == Op::Read => Identity::Found(content),
            Some(_) if own.xoffset.or(own.commit).is_some() => Identity::Exact(content),
            xid => Identity::Likely { content, place: xid.map(|_| hash([text(xid)])) },
        };
        let (key_names, identity) = (text(own.primary_key_columns), Some(identity));
        let rest = self.at(text(own.ts)).with_row(op, data, text(own.old));
        Ok(Self { database: own.database, table: own.table, key_names, identity, is_from_mysql: true, ..rest })
    }

    fn of_canal(self) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Canal<'a> {
            database: Option<String>,
            table: Option<String>,
            #[serde(rename = "type")]
            kind: &'a str,
            #[serde(default)]
            is_ddl: bool,
            es: Raw<'a>,
            seq: Raw<'a>,
            sql: Raw<'a>,
            pk_names: Raw<'a>,
            mysql_type: Raw<'a>,
            data: Raw<'a>,
            old: Raw<'a>,
        }
        let own: Canal = parse(self.text)?;
        let (database, table) = (own.database.unwrap_or_default(), own.table.unwrap_or_default());
        let values = [own.es, own.seq, own.sql, own.data, own.old];
        let content = hash([&*database, &table, own.kind].map(Some).into_iter().chain(values.map(text)));
        let action = match own.kind {
            "INSERT" => Action::Rows(Op::Insert),
            "UPDATE" => Action::Rows(Op::Update),
            "DELETE" => Action::Rows(Op::Delete),
            "TRUNCATE" => Action::Truncate,
            kind if own.is_ddl || kind == "QUERY" => Action::Nothing,
            other => return Err(format!("its type is `{other}`")),
        };
        let list = |raw: Raw<'a>| {
            serde_json::from_str::<Vec<Raw>>(text(raw).unwrap_or("[]")).map_err(|_| "`data` and `old` must be arrays")
        };
        let (data, old) = (list(own.data)?, list(own.old)?);
        let row = |(at, row): (usize, Raw<'a>)| {
            Some(Row { members: text(row)?, earlier: old.get(at).copied().and_then(text) })
        };
        let rows: Vec<_> = data.into_iter().enumerate().filter_map(row).collect();
        if matches!(action, Action::Rows(_)) && (rows.is_empty() || table.is_empty()) {
            return Err("it lacks `table` or `data`".to_owned());
        }
        Ok(Self {
            database: database.into(),
            table: table.into(),
            action,
            rows,
            declared: text(own.mysql_type),
            key_names: text(own.pk_names),
            identity: Some(if own.seq.is_some() {
                Identity::Exact(content)
            } else {
                Identity::Likely { content, place: None }
            }),
            is_from_mysql: true,
            ..self.at(text(own.es))
        })
    }

    fn of_debezium(self) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Payload<'a> {
            #[serde(borrow)]
            schema: Raw<'a>,
            payload: Raw<'a>,
            op: Raw<'a>,
            source: Raw<'a>,
            before: Raw<'a>,
            after: Raw<'a>,
            #[serde(rename = "__deleted")]
            deleted: Raw<'a>,
        }
        let outer: Payload = parse(self.text)?;
        let (declared, body, own) = match text(outer.payload).filter(|_| outer.op.or(outer.deleted).is_none()) {
            Some(body) => (text(outer.schema), body, parse(body)?),
            None => (None, self.text, outer),
        };
        if let Some(deleted) = text(own.deleted) {
            let op = if deleted.trim_matches('"') == "true" { Op::Delete } else { Op::Update };
            return Ok(Self { declared, is_partial: true, ..self.with_row(op, body, None) });
        }
        let (op, source) = text(own.op).zip(text(own.source)).ok_or("it lacks `op` or `source`")?;
        let (source, before, after) = (members(source)?, text(own.before), text(own.after));
        let field = |name| member(&source, name).filter(|value| *value != "null");
        let name = |name| field(name).and_then(unquoted).unwrap_or_default();
        let place = hash(["server_id", "file", "pos", "gtid", "lsn", "commit_lsn", "change_lsn", "scn"].map(field));
        let details = ["db", "schema", "table", "ts_ms", "row", "event_serial_no", "sequence"].map(field);
        let content = place ^ hash(details.into_iter().chain([Some(op), before, after]));
        let identity = match op {
            "\"r\"" if field("sequence").is_none() => Identity::Found(content),
            // The rows of one COPY share their position, and may be twins.
            _ if field("sequence").is_some() && (field("lsn").is_none() || op != "\"c\"") => Identity::Exact(content),
            _ => Identity::Likely { content, place: Some(place) },
        };
        let is_from_mysql = matches!(&*name("connector"), "mysql" | "mariadb");
        let database = if field("schema").is_some() { name("schema") } else { name("db") };
        let rest = self.at(field("ts_us").or(field("ts_ms")));
        let rest = Self {
            database,
            table: name("table"),
            declared,
            identity: Some(identity),
            is_from_mysql,
            is_partial: !is_from_mysql,
            ..rest
        };
        Ok(match (op.trim_matches('"'), before, after) {
            ("c", _, Some(row)) => rest.with_row(Op::Insert, row, None),
            ("r", _, Some(row)) => rest.with_row(Op::Read, row, None),
            ("u", _, Some(row)) => rest.with_row(Op::Update, row, before),
            ("d", Some(row), _) => rest.with_row(Op::Delete, row, None),
            ("t", ..) => Self { action: Action::Truncate, ..rest },
            ("m", ..) => rest,
            (op, ..) => return Err(format!("its `op` is `{op}`, and it lacks the row for that")),
        })
    }

    /// The names of its table's key, in any case. Empty if it does not tell them.
    pub(super) fn key(&self, format: Format) -> Vec<String> {
        if let Some(names) = self.key_names.and_then(|names| serde_json::from_str(names).ok()) {
            return names;
        }
        let key =
            self.message_key.and_then(|key| serde_json::from_slice::<serde_json::Value>(key).ok()).unwrap_or_default();
        let names = |key: &serde_json::Value| {
            key.as_object().into_iter().flat_map(|own| own.keys().cloned()).collect::<Vec<_>>()
        };
        match format {
            Format::Maxwell if let Some(parts) = key[2].as_array() => parts.iter().flat_map(names).collect(),
            Format::Maxwell => {
                names(&key).iter().filter_map(|name| Some(name.strip_prefix("pk.")?.to_owned())).collect()
            }
            Format::Debezium => names(if key["schema"].is_object() { &key["payload"] } else { &key }),
            // A plain row's key only keeps it in order.
            Format::Json if self.identity.is_some() => names(&key),
            Format::Json | Format::Canal => Vec::new(),
        }
    }
}
