//! Parquet, for single files and for the lake.

mod bounds;
mod column;
mod dictionary;
mod read;
mod scan;
mod write;

use std::collections::HashMap;

pub use read::{DataFile, describe};
pub use scan::ParquetScan;
use towpath_core::{Column, Table, Type};
pub use write::{ParquetOutput, Written};

/// What neither Parquet nor Delta can say about a table, under the keys that hold it in their metadata.
const TYPE: &str = "towpath.type";
const MAX_CHARS: &str = "towpath.maxChars";
const DIGITS: &str = "towpath.digits";
const COLUMNS: &str = "towpath.columns";
pub const KEY: &str = "towpath.key";

/// A column's metadata, as far as its stored type does not tell it.
pub fn annotations(column: &Column) -> HashMap<String, String> {
    let ty = (column.ty.is_carried_as_text() && column.ty != Type::Text).then(|| (TYPE, column.ty.to_string()));
    let max_chars = column.limits.max_chars.map(|chars| (MAX_CHARS, chars.to_string()));
    let digits = column
        .limits
        .digits
        .filter(|_| column.ty == Type::Numeric)
        .map(|(precision, scale)| (DIGITS, format!("{precision},{scale}")));
    [ty, max_chars, digits].into_iter().flatten().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// Reads [`annotations`] back into a column.
pub fn annotated(mut column: Column, metadata: impl Fn(&str) -> Option<String>) -> Column {
    if column.ty == Type::Text || (matches!(column.ty, Type::Decimal(..)) && metadata(TYPE).is_some()) {
        column.ty = metadata(TYPE)
            .and_then(|name| name.parse().ok())
            .filter(|ty: &Type| ty.is_carried_as_text())
            .unwrap_or(Type::Text);
        column.limits.max_chars = metadata(MAX_CHARS).and_then(|chars| chars.parse().ok());
        let digits = |text: String| {
            text.split_once(',').and_then(|(precision, scale)| precision.parse().ok().zip(scale.parse().ok()))
        };
        column.limits.digits = metadata(DIGITS).and_then(digits);
    }
    column
}

/// The same for a whole table, in a format whose metadata belongs to the file.
pub fn table_annotations(table: &Table) -> Vec<(String, String)> {
    let columns: HashMap<_, _> = table.columns.iter().map(|column| (&column.name, annotations(column))).collect();
    vec![
        (KEY.to_owned(), serde_json::json!(table.key).to_string()),
        (COLUMNS.to_owned(), serde_json::json!(columns).to_string()),
    ]
}

/// Reads [`table_annotations`] back.
pub fn annotated_table<'a>(
    columns: impl Iterator<Item = Column>,
    metadata: impl Fn(&str) -> Option<&'a [u8]>,
) -> Table {
    let all: HashMap<String, HashMap<String, String>> =
        metadata(COLUMNS).and_then(|all| serde_json::from_slice(all).ok()).unwrap_or_default();
    let columns = columns.map(|column| {
        let own = all.get(&column.name);
        annotated(column, |key| own?.get(key).cloned())
    });
    let mut table = Table::new(Default::default(), columns.collect());
    table.key = metadata(KEY).and_then(|key| serde_json::from_slice(key).ok()).unwrap_or_default();
    // Another program may have kept our metadata and dropped a column.
    table.project(&Vec::from_iter(0..table.columns.len()))
}
