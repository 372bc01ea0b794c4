//! Debezium's envelope, as Kafka Connect's JSON converter writes it.

use std::io::Write;

use serde_json::{Value, json};
use towpath_core::text::json::write_string;
use towpath_core::text::numbers::write_integer;
use towpath_core::text::times;
use towpath_core::{Cells, Column, Op, Origin, Table, Type};
use towpath_mysql::types as mysql;

use super::Change;
use super::rows::{Cell, Image};
use super::values::{self, object, quoted};

pub struct Writer {
    table: Table,
    names: Vec<Vec<u8>>,
    key: Vec<usize>,
    /// What stands before the payloads of a key and of a value. They are empty if there are no schemas.
    heads: [String; 2],
    /// The members of `source` before the time, and after `snapshot`.
    source: [String; 2],
}

fn is_in_millis(column: &Column) -> bool {
    column.ty == Type::Timestamp && column.limits.fraction_digits.is_some_and(|digits| digits <= 3)
}

fn plain(name: &str, ty: &str, is_optional: bool) -> Value {
    json!({"type": ty, "optional": is_optional, "field": name})
}

fn schema_of(column: &Column, is_optional: bool) -> Value {
    let (ty, name) = match column.ty {
        Type::Bool => ("boolean", ""),
        Type::Int16 => ("int16", ""),
        Type::Int32 => ("int32", ""),
        Type::Int64 => ("int64", ""),
        Type::Float32 => ("float", ""),
        Type::Float64 => ("double", ""),
        Type::Decimal(..) => ("bytes", "org.apache.kafka.connect.data.Decimal"),
        Type::Numeric | Type::Text => ("string", ""),
        Type::Json => ("string", "io.debezium.data.Json"),
        Type::Uuid => ("string", "io.debezium.data.Uuid"),
        Type::Binary => ("bytes", ""),
        Type::Date => ("int32", "io.debezium.time.Date"),
        Type::Time | Type::Duration => ("int64", "io.debezium.time.MicroTime"),
        Type::Timestamp if is_in_millis(column) => ("int64", "io.debezium.time.Timestamp"),
        Type::Timestamp => ("int64", "io.debezium.time.MicroTimestamp"),
        Type::Instant => ("string", "io.debezium.time.ZonedTimestamp"),
    };
    let mut schema = plain(&column.name, ty, is_optional);
    if !name.is_empty() {
        (schema["name"], schema["version"]) = (json!(name), json!(1));
    }
    if let Type::Decimal(precision, scale) = column.ty {
        schema["parameters"] = json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
    }
    schema
}

impl Writer {
    pub fn new(origin: &Origin, table: &Table, has_schemas: bool) -> Self {
        let (key, prefix) = (table.key_positions(), format!("towpath.{}.{}", origin.database, origin.table));
        let record = |name: &str, fields: Vec<Value>| json!({"type": "struct", "fields": fields, "optional": false, "name": format!("{prefix}.{name}")});
        let member = |name: &str, mut record: Value, is_optional: bool| {
            (record["field"], record["optional"]) = (json!(name), json!(is_optional));
            record
        };
        let row = record("Value", table.columns.iter().map(|column| schema_of(column, true)).collect());
        let source =
            ["version", "connector", "name", "ts_ms", "ts_us", "snapshot", "db", "table", "sequence", "position"]
                .map(|name| plain(name, if name.starts_with("ts_") { "int64" } else { "string" }, true));
        let envelope = vec![
            member("before", row.clone(), true),
            member("after", row, true),
            member("source", record("Source", source.to_vec()), false),
            plain("op", "string", false),
            plain("ts_ms", "int64", true),
        ];
        let schemas = [
            record("Key", key.iter().map(|&at| schema_of(&table.columns[at], true)).collect()),
            record("Envelope", envelope),
        ];
        let is_of_mysql =
            table.columns.iter().any(|column| column.ty == Type::Duration || !mysql::type_name(column).is_empty());
        let connector = if is_of_mysql { "mysql" } else { "towpath" };
        Self {
            table: table.clone(),
            names: table.column_names().map(values::name).collect(),
            key,
            heads: schemas
                .map(|schema| if has_schemas { format!(r#"{{"schema":{schema},"payload":"#) } else { String::new() }),
            source: [
                format!(r#""version":"{}","connector":"{connector}","name":"towpath""#, env!("CARGO_PKG_VERSION")),
                format!(r#""db":{},"table":{}"#, json!(origin.database), json!(origin.table)),
            ],
        }
    }

    fn write_value(&self, row: Image, at: usize, out: &mut Vec<u8>) -> bool {
        let Cell::Value(view, row) = row.cell(at) else { return out.write_all(b"null").is_ok() };
        match view.cells {
            Cells::Text(..) if view.ty == Type::Duration => {
                write_integer(times::parse_duration(view.bytes(row)).unwrap_or(0), out)
            }
            Cells::Text(..) => write_string(view.bytes(row), out),
            Cells::Binary(..) => values::base64(view.bytes(row), out),
            Cells::Decimal(values, _) => {
                // The fewest bytes that keep the sign.
                let spare = values[row].leading_zeros().max(values[row].leading_ones()) - 1;
                values::base64(&values[row].to_be_bytes()[(spare / 8).min(15) as usize..], out);
            }
            Cells::Date(values) => write_integer(values[row], out),
            Cells::Timestamp(values) if is_in_millis(&self.table.columns[at]) => {
                write_integer(values[row].div_euclid(1000), out)
            }
            Cells::Time(values) | Cells::Timestamp(values) => write_integer(values[row], out),
            Cells::Instant(values) => quoted(out, |out| {
                let start = out.len();
                times::write_timestamp(values[row], out);
                out[start + 10] = b'T';
                out.push(b'Z');
            }),
            Cells::Bool(_) => view.write_text(row, out),
            _ => values::json_number(view, row, out),
        }
        true
    }

    pub fn write(&self, change: &Change, now: i64, key: &mut Vec<u8>, out: &mut Vec<u8>) {
        let ([key_head, head], [first, second]) = (&self.heads, &self.source);
        key.extend_from_slice(key_head.as_bytes());
        object(&self.names, self.key.iter().copied(), key, |at, out| self.write_value(change.row, at, out));
        key.extend((!head.is_empty()).then_some(b'}'));
        let (op, before, after) = match change.op {
            Op::Read => ("r", None, Some(change.row)),
            Op::Insert => ("c", None, Some(change.row)),
            Op::Before | Op::Update => ("u", change.earlier, Some(change.row)),
            Op::Delete => ("d", Some(change.row), None),
        };
        out.extend_from_slice(head.as_bytes());
        for (name, row) in [(r#"{"before":"#, before), (r#","after":"#, after)] {
            out.extend_from_slice(name.as_bytes());
            match row {
                Some(row) => object(&self.names, 0..self.names.len(), out, |at, out| self.write_value(row, at, out)),
                None => out.extend_from_slice(b"null"),
            }
        }
        let (time, is_snapshot) = (change.time, change.op == Op::Read);
        let (sequence, position) = (json!(change.number.map(|number| number.to_string())), json!(change.position));
        _ = write!(
            out,
            r#","source":{{{first},"ts_ms":{},"ts_us":{time},"snapshot":"{is_snapshot}",{second},"#,
            time.div_euclid(1000)
        );
        _ = write!(out, r#""sequence":{sequence},"position":{position}}},"op":"{op}","ts_ms":{}}}"#, now / 1000);
        out.extend((!head.is_empty()).then_some(b'}'));
    }
}
