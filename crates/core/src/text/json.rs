//! JSON as text. Numbers are never parsed into floats, so none is rounded.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::numbers::Digits;
use crate::{Cells, ColumnView, Type};

/// Documents nested deeper than this are compared as they are spelled.
const DEEPEST: usize = 128;

pub fn is_valid(text: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(text).is_ok()
}

pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    if text.iter().fold(true, |plain, &byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')) {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    } else {
        serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a Vec takes any string");
    }
}

/// Writes rows as JSON objects, each on one line.
pub struct ObjectWriter {
    keys: Vec<Vec<u8>>,
}

impl ObjectWriter {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let keys = names.enumerate().map(|(at, name)| {
            let mut key = if at == 0 { Vec::new() } else { vec![b','] };
            write_string(name.as_bytes(), &mut key);
            key.push(b':');
            key
        });
        Self { keys: keys.collect() }
    }

    pub fn write(&self, columns: &[ColumnView], row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for (key, column) in self.keys.iter().zip(columns) {
            out.extend_from_slice(key);
            write_value(column, row, out);
        }
        out.push(b'}');
    }
}

pub fn write_value(column: &ColumnView, row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    match column.cells {
        _ if column.is_null(row) => out.extend_from_slice(b"null"),
        // In valid JSON a line break can only be spacing.
        _ if column.ty == Type::Json => out.extend(column.bytes(row).iter().filter(|byte| !b"\r\n".contains(byte))),
        _ if column.ty == Type::Numeric && is_valid(column.bytes(row)) => column.write_text(row, out),
        Cells::Text(..) => write_string(column.bytes(row), out),
        Cells::Float32(values) if values[row].is_finite() => column.write_text(row, out),
        Cells::Float64(values) if values[row].is_finite() => column.write_text(row, out),
        Cells::Bool(_) | Cells::Int16(_) | Cells::Int32(_) | Cells::Int64(_) | Cells::Decimal(..) => {
            column.write_text(row, out);
        }
        cells => {
            out.extend_from_slice(if matches!(cells, Cells::Binary(..)) { b"\"\\" } else { b"\"" });
            column.write_text(row, out);
            if matches!(cells, Cells::Timestamp(_) | Cells::Instant(_)) && out[start + 11] == b' ' {
                out[start + 11] = b'T';
            }
            out.push(b'"');
        }
    }
}

/// The pieces of a document, in order: each string with its quotes, each number, and each other byte.
pub fn tokens(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut length = 1;
        match text.first()? {
            b'"' => {
                while text.get(length).is_some_and(|&byte| byte != b'"') {
                    length += if text[length] == b'\\' { 2 } else { 1 };
                }
                length += 1;
            }
            b'-' | b'0'..=b'9' => length = text.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count(),
            _ => {}
        }
        let token;
        (token, text) = text.split_at(length.min(text.len()));
        Some(token)
    })
}

/// One spelling for all documents that mean the same, whatever their spacing, key order and escapes.
pub fn write_normal(text: &str, out: &mut Vec<u8>) {
    normalize(text, 0, out);
}

fn normalize(text: &str, depth: usize, out: &mut Vec<u8>) {
    let text = text.trim_ascii();
    let opens = |bracket| depth < DEEPEST && text.starts_with(bracket);
    if opens('{')
        && let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text)
    {
        out.push(b'{');
        for (key, value) in members {
            write_string(key.as_bytes(), out);
            normalize(value.get(), depth + 1, out);
        }
        out.push(b'}');
    } else if opens('[')
        && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text)
    {
        out.push(b'[');
        items.iter().for_each(|item| normalize(item.get(), depth + 1, out));
        out.push(b']');
    } else if opens('"')
        && let Ok(string) = serde_json::from_str::<String>(text)
    {
        write_string(string.as_bytes(), out);
    } else if let Some(number) = Digits::parse(text.as_bytes()) {
        number.write_normal(out);
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b',');
}
