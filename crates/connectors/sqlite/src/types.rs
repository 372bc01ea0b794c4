//! SQLite's declared types to ours and back.

use towpath_core::{Column, Limits, Type};
use towpath_sql::{arguments, declared};

use crate::dialect::Sqlite;

/// Reads a declaration by its name where we know it, and otherwise by SQLite's rules of affinity.
pub fn column(name: &str, declaration: &str, nullable: bool) -> Column {
    let (upper, arguments) = (declaration.to_uppercase(), arguments(declaration));
    let has = |words: &[&str]| words.iter().any(|word| upper.contains(word));
    let ty = match (upper.split('(').next().unwrap_or_default().trim(), &arguments[..]) {
        ("BOOL" | "BOOLEAN", _) => Type::Bool,
        ("DATE", _) => Type::Date,
        ("TIME", _) => Type::Time,
        ("DATETIME" | "TIMESTAMP", _) => Type::Timestamp,
        ("TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", _) => Type::Instant,
        ("JSON" | "JSON TEXT", _) => Type::Json,
        ("UUID" | "UUID TEXT", _) => Type::Uuid,
        ("DECIMAL" | "NUMERIC", &[precision, scale]) if scale >= 0 => Type::decimal(precision as u32, scale as u32),
        ("DECIMAL" | "NUMERIC", _) => Type::Numeric,
        _ if has(&["INT"]) => Type::Int64,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Type::Text,
        _ if has(&["BLOB"]) => Type::Binary,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Type::Float64,
        _ => Type::Text,
    };
    let is_exact_number = matches!(ty, Type::Decimal(16.., _) | Type::Numeric);
    let limits = Limits {
        max_chars: arguments.first().map(|&chars| chars as u32).filter(|_| ty == Type::Text && has(&["CHAR"])),
        // NaN would be stored as NULL.
        no_nan: ty.is_float(),
        machine_numbers: is_exact_number,
        parses_numbers: matches!(ty, Type::Text | Type::Json)
            && !declaration.is_empty()
            && !has(&["CHAR", "CLOB", "TEXT"]),
        ..Limits::default()
    };
    declared::<Sqlite>(Column { nullable, limits, ..Column::new(name, ty) }, declaration)
}

/// The declaration for a column that comes from another system. `TEXT` in a name keeps text from
/// being turned into a number.
pub fn declaration(column: &Column) -> String {
    match (column.ty, column.limits.max_chars) {
        (Type::Text, Some(chars)) => return format!("VARCHAR({chars})"),
        (Type::Decimal(precision, scale), _) => return format!("DECIMAL({precision},{scale})"),
        (Type::Numeric, _) => "NUMERIC",
        (Type::Bool, _) => "BOOLEAN",
        (Type::Int16 | Type::Int32 | Type::Int64, _) => "INTEGER",
        (Type::Float32 | Type::Float64, _) => "REAL",
        (Type::Text | Type::Duration, _) => "TEXT",
        (Type::Json, _) => "JSON TEXT",
        (Type::Uuid, _) => "UUID TEXT",
        (Type::Binary, _) => "BLOB",
        (Type::Date, _) => "DATE",
        (Type::Time, _) => "TIME",
        (Type::Timestamp, _) => "DATETIME",
        (Type::Instant, _) => "TIMESTAMPTZ",
    }
    .to_owned()
}
