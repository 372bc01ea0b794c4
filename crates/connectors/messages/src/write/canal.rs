//! Canal's flat messages, each with one row. Every value is a string.

use std::io::Write;

use chrono_tz::Tz;
use serde_json::{Map, Value, json};
use towpath_core::text::json::write_string;
use towpath_core::text::times;
use towpath_core::{Cells, Column, Op, Origin, Table, Type, Zone};
use towpath_mysql::types as mysql;

use super::Change;
use super::rows::{Cell, Image};
use super::values::{self, object, pad_fraction, quoted};

pub struct Writer {
    table: Table,
    zone: Zone,
    names: Vec<Vec<u8>>,
    labels: Vec<Option<Vec<String>>>,
    /// The fixed text after `data`, after `id`, and after `old`.
    pieces: [String; 3],
}

/// The number of the column's type in `java.sql.Types`.
fn sql_type(declaration: &str) -> i32 {
    match declaration.split(['(', ' ']).next().unwrap_or_default() {
        "bit" | "set" => -7,
        "tinyint" => -6,
        "smallint" => 5,
        "mediumint" | "int" | "enum" => 4,
        "bigint" => -5,
        "decimal" => 3,
        "float" => 7,
        "double" => 8,
        "char" => 1,
        "date" => 91,
        "time" => 92,
        "datetime" | "timestamp" => 93,
        word if word.ends_with("blob") || word.ends_with("binary") => 2004,
        word if word.ends_with("text") => 2005,
        _ => 12,
    }
}

impl Writer {
    pub fn new(origin: &Origin, table: &Table, timezone: Tz) -> Self {
        let declared =
            table.columns.iter().zip(mysql::declarations(table, "")).map(
                |(column, foreign)| match mysql::declared_type(column) {
                    "" if column.ty == Type::Instant => (column, "timestamp(6)".to_owned()),
                    "" => (column, foreign),
                    own => (column, own.to_owned()),
                },
            );
        let by_name = |value: &dyn Fn(&str) -> Value| {
            Value::Object(
                declared
                    .clone()
                    .map(|(column, own): (&Column, String)| (column.name.clone(), value(&own)))
                    .collect::<Map<_, _>>(),
            )
        };
        let key = (!table.key.is_empty()).then_some(&table.key);
        let pieces = [
            format!(r#"],"database":{},"es":"#, json!(origin.database)),
            format!(r#","isDdl":false,"mysqlType":{},"old":"#, by_name(&|own| json!(own))),
            format!(
                r#","pkNames":{},"sql":"","sqlType":{},"table":{},"ts":"#,
                json!(key),
                by_name(&|own| json!(sql_type(own))),
                json!(origin.table)
            ),
        ];
        let (names, labels) =
            (table.column_names().map(values::name).collect(), table.columns.iter().map(mysql::labels).collect());
        Self { table: table.clone(), zone: Zone(timezone), names, labels, pieces }
    }

    fn write_value(&self, row: Image, at: usize, out: &mut Vec<u8>) -> bool {
        let (Cell::Value(view, row), limits) = (row.cell(at), &self.table.columns[at].limits) else {
            return out.write_all(b"null").is_ok();
        };
        let position = |label: &[u8]| self.labels[at].iter().flatten().position(|own| own.as_bytes() == label);
        match view.cells {
            Cells::Text(..) if limits.is_set => {
                let bits = view
                    .bytes(row)
                    .split(|&byte| byte == b',')
                    .filter_map(position)
                    .fold(0u64, |bits, at| bits | 1 << at);
                _ = write!(out, "\"{bits}\"");
            }
            Cells::Text(..) if self.labels[at].is_some() => {
                _ = write!(out, "\"{}\"", position(view.bytes(row)).map_or(0, |at| at + 1))
            }
            Cells::Text(..) if view.ty != Type::Duration => write_string(view.bytes(row), out),
            Cells::Binary(..) => {
                write_string(view.bytes(row).iter().map(|&byte| char::from(byte)).collect::<String>().as_bytes(), out)
            }
            Cells::Bool(values) => _ = write!(out, "\"{}\"", u8::from(values.value(row))),
            cells => quoted(out, |out| {
                let start = out.len();
                match cells {
                    Cells::Instant(values) => {
                        times::write_timestamp(values[row] + self.zone.offset_at(values[row]), out)
                    }
                    _ => _ = values::number(view, row, out),
                }
                pad_fraction(start, limits.fraction_digits, out);
            }),
        }
        true
    }

    pub fn write(&self, change: &Change, now: i64, key: &mut Vec<u8>, out: &mut Vec<u8>) {
        let (row, all, [after_data, after_id, after_old]) = (change.row, 0..self.names.len(), &self.pieces);
        object(&self.names, self.table.key_positions(), key, |at, out| self.write_value(row, at, out));
        out.extend_from_slice(br#"{"data":["#);
        object(&self.names, all.clone(), out, |at, out| self.write_value(row, at, out));
        _ = write!(
            out,
            r#"{after_data}{},"gtid":"","id":{}{after_id}"#,
            change.time.div_euclid(1000),
            change.number.unwrap_or(0)
        );
        match change.earlier {
            Some(earlier) => {
                out.push(b'[');
                object(&self.names, all.filter(|&at| row.differs(earlier, at)), out, |at, out| {
                    self.write_value(earlier, at, out)
                });
                out.push(b']');
            }
            None => out.extend_from_slice(b"null"),
        }
        let kind = match change.op {
            Op::Update => "UPDATE",
            Op::Delete => "DELETE",
            _ => "INSERT",
        };
        _ = write!(out, r#"{after_old}{},"type":"{kind}""#, now / 1000);
        change.number.map(|number| write!(out, r#","seq":{number}"#));
        out.push(b'}');
    }
}
