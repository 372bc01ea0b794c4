//! Maxwell's messages and keys, with their members in its order.

use std::io::Write;

use towpath_core::text::json::{tokens, write_string};
use towpath_core::text::numbers::write_integer;
use towpath_core::text::times::{self, SECOND};
use towpath_core::{Cells, Column, ColumnView, Op, Table, Type};
use towpath_mysql::types as mysql;

use super::rows::{Cell, Image};
use super::values::{self, object, pad_fraction, quoted};
use super::{Change, wkt};

/// Maxwell's settings that bear on a row.
#[derive(Clone, Default)]
pub struct Style {
    pub leaves_out_nulls: bool,
    pub has_null_zero_dates: bool,
    pub has_key_values: bool,
    pub has_key_names: bool,
    pub has_array_keys: bool,
    /// The names of the columns that `data` and `old` leave out.
    pub hidden: Vec<String>,
}

/// What a message tells beside its row. What is `None` is left out.
#[derive(Default)]
pub struct Details<'a> {
    pub query: Option<&'a str>,
    pub kind: &'a str,
    /// In seconds since 1970.
    pub time: i64,
    pub xid: Option<u64>,
    pub xoffset: Option<u64>,
    pub is_commit: bool,
    pub position: Option<&'a str>,
    pub gtid: Option<&'a str>,
    pub server_id: Option<u32>,
    pub thread_id: Option<u32>,
    /// In microseconds since 1970.
    pub pushed_at: Option<i64>,
    pub comment: Option<&'a str>,
    /// Ours: it counts a table's changes, where no transaction is told.
    pub seq: Option<i64>,
}

#[derive(Clone, Copy)]
enum Spelling {
    Bare,
    Number,
    Text,
    /// An ENUM, whose empty value is no label.
    Label,
    Labels,
    Json,
    Bytes,
    Geometry,
    /// With so many digits after the seconds.
    Time(Option<u32>),
}

impl Spelling {
    fn of(column: &Column) -> Self {
        match column.ty {
            Type::Json if !mysql::is_text_json(column) => Self::Json,
            Type::Binary if mysql::is_geometry(column) => Self::Geometry,
            Type::Binary => Self::Bytes,
            Type::Date => Self::Time(None),
            Type::Time | Type::Duration | Type::Timestamp | Type::Instant => Self::Time(column.limits.fraction_digits),
            Type::Text if column.limits.is_set => Self::Labels,
            Type::Text if mysql::labels(column).is_some_and(|labels| !labels.contains(&String::new())) => Self::Label,
            Type::Numeric | Type::Float32 | Type::Float64 => Self::Number,
            ty if ty.is_carried_as_text() => Self::Text,
            _ => Self::Bare,
        }
    }

    #[inline]
    fn write(self, view: &ColumnView, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Bare => view.write_text(row, out),
            Self::Number => values::json_number(view, row, out),
            Self::Text | Self::Label => write_string(view.bytes(row), out),
            Self::Labels => {
                out.push(b'[');
                for label in view.bytes(row).split(|&byte| byte == b',').filter(|label| !label.is_empty()) {
                    write_string(label, out);
                    out.push(b',');
                }
                out.pop_if(|last| *last == b',');
                out.push(b']');
            }
            Self::Json => tokens(view.bytes(row))
                .filter(|token| !token[0].is_ascii_whitespace())
                .for_each(|token| out.extend_from_slice(token)),
            Self::Geometry
                if let mut text = Vec::new()
                    && wkt::write(view.bytes(row), &mut text).is_some() =>
            {
                write_string(&text, out)
            }
            Self::Bytes | Self::Geometry => values::base64(view.bytes(row), out),
            Self::Time(digits) => quoted(out, |out| {
                let start = out.len();
                match view.cells {
                    Cells::Instant(values) => times::write_timestamp(values[row], out),
                    _ => view.write_text(row, out),
                }
                pad_fraction(start, digits, out);
            }),
        }
    }
}

pub struct Writer {
    style: Style,
    /// The members that name the table.
    head: Vec<u8>,
    database: String,
    table: String,
    columns: Vec<String>,
    names: Vec<Vec<u8>>,
    spellings: Vec<Spelling>,
    shown: Vec<usize>,
    key: Vec<usize>,
    /// Of each part of the key, as a message's key has it.
    key_names: Vec<Vec<u8>>,
}

impl Writer {
    pub fn new(database: &str, name: &str, table: &Table, style: &Style) -> Self {
        let key_name = |name: &String| {
            values::name(&format!("{}{}", if style.has_array_keys { "" } else { "pk." }, name.to_lowercase()))
        };
        let head = serde_json::json!({"database": database, "table": name}).to_string();
        Self {
            style: style.clone(),
            head: head.as_bytes()[..head.len() - 1].to_vec(),
            database: database.to_owned(),
            table: name.to_owned(),
            columns: table.column_names().map(str::to_owned).collect(),
            names: table.column_names().map(values::name).collect(),
            spellings: table.columns.iter().map(Spelling::of).collect(),
            shown: (0..table.columns.len()).filter(|&at| !style.hidden.contains(&table.columns[at].name)).collect(),
            key: table.key_positions(),
            key_names: table.key.iter().map(key_name).collect(),
        }
    }

    /// Writes nothing, and says so, for NULL and for a value that the log has left out.
    #[inline]
    fn write_value(&self, row: Image, at: usize, out: &mut Vec<u8>) -> bool {
        match (row.cell(at), self.spellings[at]) {
            (Cell::Value(view, row), Spelling::Label) if view.bytes(row).is_empty() => return false,
            (Cell::Value(view, row), Spelling::Time(_))
                if self.style.has_null_zero_dates && view.bytes(row).starts_with(b"0000-00-00") =>
            {
                return false;
            }
            (Cell::Value(view, row), spelling) => spelling.write(view, row, out),
            (Cell::OddDate(text), Spelling::Time(digits))
                if !(self.style.has_null_zero_dates && text.starts_with("0000-00-00")) =>
            {
                quoted(out, |out| {
                    let start = out.len();
                    out.extend_from_slice(text.as_bytes());
                    pad_fraction(start, digits, out);
                })
            }
            _ => return false,
        }
        true
    }

    fn write_or_null(&self, row: Image, at: usize, out: &mut Vec<u8>) {
        if !self.write_value(row, at, out) {
            out.extend_from_slice(b"null");
        }
    }

    #[inline]
    fn write_member(&self, row: Image, at: usize, out: &mut Vec<u8>) -> bool {
        self.write_value(row, at, out)
            || (!self.style.leaves_out_nulls && !matches!(row.cell(at), Cell::Absent) && out.write_all(b"null").is_ok())
    }

    /// A column's value as Java makes text of it. `None` for NULL.
    pub fn text(&self, row: Image, at: usize) -> Option<String> {
        let mut spelled = Vec::new();
        self.write_value(row, at, &mut spelled).then_some(())?;
        match self.spellings[at] {
            Spelling::Labels => Some(format!("[{}]", serde_json::from_slice::<Vec<String>>(&spelled).ok()?.join(", "))),
            _ if spelled.starts_with(b"\"") => serde_json::from_slice(&spelled).ok(),
            _ => String::from_utf8(spelled).ok(),
        }
    }

    /// `row` is `None` in the messages around a bootstrap.
    pub fn write(&self, details: &Details, row: Option<Image>, earlier: Option<Image>, out: &mut Vec<u8>) {
        fn text(name: &str, value: Option<&str>, out: &mut Vec<u8>) {
            if let Some(value) = value {
                out.extend_from_slice(name.as_bytes());
                write_string(value.as_bytes(), out);
            }
        }
        fn number(name: &str, value: Option<impl Into<i128>>, out: &mut Vec<u8>) {
            match value.map(Into::into).inspect(|_| out.extend_from_slice(name.as_bytes())) {
                Some(value) if let Ok(short) = i64::try_from(value) => write_integer(short, out),
                value => value.into_iter().for_each(|value| write_integer(value, out)),
            }
        }
        out.extend_from_slice(&self.head);
        text(r#","query":"#, details.query, out);
        text(r#","type":"#, Some(details.kind), out);
        number(r#","ts":"#, Some(details.time), out);
        number(r#","xid":"#, details.xid, out);
        number(r#","xoffset":"#, details.xoffset, out);
        out.extend_from_slice(if details.is_commit { br#","commit":true"# } else { b"" });
        text(r#","position":"#, details.position, out);
        number(r#","seq":"#, details.seq, out);
        text(r#","gtid":"#, details.gtid, out);
        number(r#","server_id":"#, details.server_id, out);
        number(r#","thread_id":"#, details.thread_id, out);
        details.pushed_at.map(|time| write!(out, r#","push_ts":{}.{:06}"#, time / SECOND, time % SECOND));
        text(r#","comment":"#, details.comment, out);
        let Some(row) = row else { return out.extend_from_slice(br#","data":{}}"#) };
        if self.style.has_key_values {
            out.extend_from_slice(br#","primary_key":["#);
            for (count, &at) in self.key.iter().enumerate() {
                out.extend((count > 0).then_some(b','));
                self.write_or_null(row, at, out);
            }
            out.push(b']');
        }
        if self.style.has_key_names {
            let names: Vec<_> = self.key.iter().map(|&at| &self.columns[at]).collect();
            _ = write!(out, r#","primary_key_columns":{}"#, serde_json::json!(names));
        }
        out.extend_from_slice(br#","data":"#);
        object(&self.names, self.shown.iter().copied(), out, |at, out| self.write_member(row, at, out));
        let changed = |earlier| self.shown.iter().copied().filter(move |&at| row.differs(earlier, at));
        if let Some(mut changed) = earlier.map(|earlier| changed(earlier).peekable())
            && let Some(earlier) = earlier.filter(|_| changed.peek().is_some())
        {
            out.extend_from_slice(br#","old":"#);
            object(&self.names, changed, out, |at, out| self.write_member(earlier, at, out));
        }
        out.push(b'}');
    }

    /// A row of a table with no primary key gets a new one each time.
    pub fn write_key(&self, row: Option<Image>, out: &mut Vec<u8>) {
        let is_array = self.style.has_array_keys;
        match is_array {
            true => _ = write!(out, "[{},{},[", serde_json::json!(self.database), serde_json::json!(self.table)),
            false => out.extend_from_slice(&self.head),
        }
        for (count, (&at, name)) in self.key.iter().zip(&self.key_names).enumerate() {
            out.extend((count > 0 || !is_array).then_some(b','));
            out.extend(is_array.then_some(b'{'));
            out.extend_from_slice(name);
            match row {
                Some(row) => self.write_or_null(row, at, out),
                None => out.extend_from_slice(b"null"),
            }
            out.extend(is_array.then_some(b'}'));
        }
        match is_array {
            true => out.extend_from_slice(b"]]"),
            false if self.key.is_empty() => _ = write!(out, r#","_uuid":"{}"}}"#, uuid::Uuid::new_v4()),
            false => out.push(b'}'),
        }
    }

    pub(super) fn write_change(&self, change: &Change, key: &mut Vec<u8>, value: &mut Vec<u8>) {
        let (time, position, seq) = (change.time.div_euclid(SECOND), change.position, change.number);
        (!self.key.is_empty()).then(|| self.write_key(Some(change.row), key));
        self.write(
            &Details { kind: kind(change.op), time, position, seq, ..Details::default() },
            Some(change.row),
            change.earlier,
            value,
        );
    }
}

pub fn kind(op: Op) -> &'static str {
    match op {
        Op::Read => "bootstrap-insert",
        Op::Insert => "insert",
        Op::Before | Op::Update => "update",
        Op::Delete => "delete",
    }
}
