//! Rows that are written in the project, as a query.

use indexmap::IndexMap;
use towpath_core::text::numbers::Digits;
use towpath_core::text::times::parse_iso_date;
use towpath_core::{Error, Result, names};

pub type Rows = Vec<IndexMap<String, Option<String>>>;

/// A column is of numbers, truth values or dates if all its values are, and otherwise text.
pub fn literal_rows(rows: &Rows) -> Result<String> {
    let columns: Vec<_> = rows.first().ok_or_else(|| Error::usage("`rows` is empty"))?.keys().collect();
    for (row, number) in rows.iter().zip(1..) {
        if let Some(name) = row.keys().find(|name| !columns.contains(name)) {
            return Err(Error::usage(format!("row {number} has `{name}`, and the first has not"))
                .hint(names::suggest(name, columns.iter().map(|name| name.as_str()))));
        }
    }
    let is_number = |text: &str| {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let is_code = digits.len() > 1 && digits.starts_with('0') && !digits.starts_with("0.");
        digits.len() <= 18
            && !is_code
            && digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
            && Digits::parse(text.as_bytes()).is_some()
    };
    let cell = |row: &'_ IndexMap<String, Option<String>>, name: &String| row.get(name).cloned().flatten();
    let ty = |name: &&String| {
        let values: Vec<_> = rows.iter().filter_map(|row| cell(row, name)).collect();
        let all = |test: &dyn Fn(&str) -> bool| !values.is_empty() && values.iter().all(|value| test(value));
        match values.iter().filter_map(|value| Some(value.split_once('.')?.1.len())).max() {
            None if all(&is_number) => "bigint".to_owned(),
            Some(scale) if all(&is_number) => format!("decimal(38,{scale})"),
            _ if all(&|text| ["true", "false"].contains(&text)) => "boolean".to_owned(),
            _ if all(&|text| text.len() == 10 && parse_iso_date(text.as_bytes()).is_some()) => "date".to_owned(),
            _ => "text".to_owned(),
        }
    };
    let selected = columns
        .iter()
        .zip(1..)
        .map(|(name, at)| format!("cast(column{at} as {}) as {}", ty(name), names::quoted(name)));
    let values = |row| {
        columns
            .iter()
            .map(|name| cell(row, name).map_or("null".to_owned(), |text| format!("'{}'", text.replace('\'', "''"))))
            .collect::<Vec<_>>()
            .join(", ")
    };
    Ok(format!(
        "select {} from (values ({}))",
        selected.collect::<Vec<_>>().join(", "),
        rows.iter().map(values).collect::<Vec<_>>().join("), (")
    ))
}
