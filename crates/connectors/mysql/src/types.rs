//! MySQL's types, as SHOW COLUMNS spells them, to ours and back.

use towpath_core::{Column, Limits, Table, Type};
use towpath_sql::{Dialect, arguments, declared};

use crate::dialect::MySql;

const COLLATE: &str = " COLLATE ";
/// An index holds 3,072 bytes and a row 65,535, and a character may take four.
const KEY_BYTES: u32 = 3072;
const ROW_CHARS: u32 = 12_000;
const GEOMETRY: [&str; 9] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
    "geomcollection",
];

fn own(column: &Column) -> &str {
    column.declared_in(MySql::SYNTAX.system).unwrap_or_default()
}

fn first_word(declaration: &str) -> &str {
    declaration.split(['(', ' ']).next().unwrap_or_default()
}

pub fn type_name(column: &Column) -> &str {
    first_word(own(column))
}

pub fn is_geometry(column: &Column) -> bool {
    GEOMETRY.contains(&type_name(column))
}

/// MariaDB's JSON, which its log has as any other text.
pub fn is_text_json(column: &Column) -> bool {
    type_name(column) == "json" && !column.limits.machine_numbers
}

/// The column's type in MySQL's words, with no collation. Empty if it is another system's.
pub fn declared_type(column: &Column) -> &str {
    split_collation(own(column)).0
}

pub fn is_unsigned(column: &Column) -> bool {
    own(column).contains(" unsigned")
}

/// A declaration's type and its collation.
pub fn split_collation(declaration: &str) -> (&str, Option<&str>) {
    match declaration.rsplit_once(COLLATE) {
        Some((ty, collation)) if !collation.contains('\'') => (ty, Some(collation)),
        _ => (declaration, None),
    }
}

pub fn collation(column: &Column) -> Option<&str> {
    split_collation(own(column)).1
}

pub fn collated(ty: &str, collation: &str) -> String {
    if collation.is_empty() { ty.to_owned() } else { format!("{ty}{COLLATE}{collation}") }
}

/// The labels of an ENUM or a SET.
pub fn labels(column: &Column) -> Option<Vec<String>> {
    let mut letters = split_collation(own(column)).0.split_once("('")?.1.chars().peekable();
    let (mut labels, mut label) = (Vec::new(), String::new());
    while let Some(letter) = letters.next() {
        match letter {
            '\'' if letters.next_if_eq(&'\'').is_some() => label.push('\''),
            '\'' => {
                labels.push(std::mem::take(&mut label));
                letters.nth(1);
            }
            '\\' => label.extend(letters.next().map(|escaped| match escaped {
                'n' => '\n',
                'r' => '\r',
                '0' => '\0',
                other => other,
            })),
            other => label.push(other),
        }
    }
    Some(labels)
}

pub fn column(name: &str, declaration: &str, nullable: bool, is_mariadb: bool) -> Column {
    let (word, arguments) = (first_word(declaration), arguments(declaration));
    let first = arguments.first().map(|&number| number as u32);
    let digits = first.map(|precision| (precision, arguments.get(1).copied().unwrap_or(0)));
    let mut limits = Limits::default();
    let ty = match (word, declaration.contains(" unsigned")) {
        ("tinyint" | "year", _) | ("smallint", false) => Type::Int16,
        ("smallint" | "mediumint", _) | ("int", false) => Type::Int32,
        ("int", true) | ("bigint", false) => Type::Int64,
        ("bit", _) if first < Some(64) => Type::Int64,
        ("bigint" | "bit", _) => Type::Decimal(20, 0),
        ("float", _) => Type::Float32,
        ("double", _) => Type::Float64,
        ("decimal", _) => digits.map_or(Type::Numeric, |(precision, scale)| Type::decimal(precision, scale as u32)),
        ("date", _) => Type::Date,
        ("datetime", _) => Type::Timestamp,
        ("timestamp", _) => Type::Instant,
        ("time", _) => Type::Duration,
        ("json", _) => Type::Json,
        ("uuid", _) => Type::Uuid,
        ("binary" | "varbinary" | "vector", _) => Type::Binary,
        _ if word.ends_with("blob") || GEOMETRY.contains(&word) => Type::Binary,
        _ => Type::Text,
    };
    match ty {
        Type::Float32 | Type::Float64 | Type::Numeric => {
            (limits.digits, limits.no_nan, limits.no_infinity) = (digits, true, true)
        }
        Type::Timestamp | Type::Instant | Type::Duration => limits.fraction_digits = first.or(Some(0)),
        // MariaDB keeps a document's text.
        Type::Json => limits.machine_numbers = !is_mariadb,
        Type::Int16 => limits.no_short_years = word == "year",
        Type::Binary if word == "binary" => limits.exact_bytes = first,
        Type::Text if word == "set" => limits.is_set = true,
        Type::Text if word.ends_with("char") => (limits.max_chars, limits.padded) = (first, word == "char"),
        _ => {}
    }
    let mut column = declared::<MySql>(Column { nullable, limits, ..Column::new(name, ty) }, declaration);
    // The server would take a number for a position, and any case for a label.
    column.limits.labels = labels(&column).map(|labels| labels.into_iter().chain([String::new()]).collect());
    column
}

/// Whether a key can include a column of this declaration whole.
pub fn can_index(declaration: &str) -> bool {
    let word = first_word(declaration);
    !(word.ends_with("text") || word.ends_with("blob") || word == "json" || GEOMETRY.contains(&word))
        && (!word.starts_with("var")
            || arguments(declaration).first().is_some_and(|&length| length as u32 * 4 <= KEY_BYTES))
}

/// Declarations for a table that comes from another system. Keys get `exact`, a collation that tells all text apart.
pub fn declarations(table: &Table, exact: &str) -> Vec<String> {
    let key = table.key_positions();
    let is_long = |at: &&usize| table.columns[**at].ty.is_carried_as_text() || table.columns[**at].ty == Type::Binary;
    let long_parts = key.iter().filter(is_long).count().max(1) as u32;
    let key_chars = (KEY_BYTES - 32 * (key.len() as u32).saturating_sub(long_parts).min(32)) / 4 / long_parts;
    // Short strings are stored inside the row, which has less room than a wide table may ask for.
    let mut row_chars = if table.columns.len() > 30 { 1500 } else { ROW_CHARS };
    let declare = |(at, column): (usize, &Column)| match (column.ty, column.limits.max_chars) {
        (Type::Text | Type::Json, chars) if key.contains(&at) => {
            collated(&format!("varchar({})", chars.unwrap_or(key_chars).min(key_chars)), exact)
        }
        (Type::Binary, _) if key.contains(&at) => format!("varbinary({key_chars})"),
        (Type::Text, Some(chars)) if chars <= row_chars => {
            row_chars -= chars;
            format!("varchar({chars})")
        }
        (Type::Decimal(precision, scale @ ..=30), _) => format!("decimal({precision},{scale})"),
        (Type::Numeric, _) => match column.limits.digits {
            Some((precision @ ..=65, scale @ 0..=30)) if scale as u32 <= precision => {
                format!("decimal({precision},{scale})")
            }
            _ => "decimal(65,30)".to_owned(),
        },
        (ty, _) => plain_declaration(ty).to_owned(),
    };
    table.columns.iter().enumerate().map(declare).collect()
}

fn plain_declaration(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "tinyint(1)",
        Type::Int16 => "smallint",
        Type::Int32 => "int",
        Type::Int64 => "bigint",
        Type::Float32 => "float",
        Type::Float64 => "double",
        Type::Json => "json",
        Type::Uuid => "char(36)",
        Type::Binary => "longblob",
        Type::Date => "date",
        Type::Time | Type::Duration => "time(6)",
        // TIMESTAMP ends in 2038, so an instant is kept as its time in UTC.
        Type::Timestamp | Type::Instant => "datetime(6)",
        Type::Text | Type::Numeric | Type::Decimal(..) => "longtext",
    }
}
