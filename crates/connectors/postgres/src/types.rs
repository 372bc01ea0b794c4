//! PostgreSQL's types, as `format_type` spells them, to ours and back.

use towpath_core::{Column, Limits, Type};
use towpath_sql::{Dialect, arguments, declared};

use crate::dialect::Postgres;

/// From 1970 to 2000, where PostgreSQL's dates start.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * towpath_core::text::times::DAY;

/// A declaration without its arguments.
fn bare(declaration: &str) -> String {
    match declaration.split_once('(').zip(declaration.split_once(')')) {
        Some(((before, _), (_, after))) => format!("{before}{after}"),
        None => declaration.to_owned(),
    }
}

pub fn type_name(column: &Column) -> String {
    bare(column.declared_in(Postgres::SYNTAX.system).unwrap_or_default())
}

/// `None` for the types that travel as their text, such as arrays, ranges, enums and geometry.
pub fn known_type(declaration: &str) -> Option<Type> {
    Some(match (bare(declaration).as_str(), &arguments(declaration)[..]) {
        ("boolean", _) => Type::Bool,
        ("smallint", _) => Type::Int16,
        ("integer", _) => Type::Int32,
        ("bigint", _) => Type::Int64,
        ("real", _) => Type::Float32,
        ("double precision", _) => Type::Float64,
        ("numeric", &[precision, scale]) if scale >= 0 => Type::decimal(precision as u32, scale as u32),
        ("numeric", _) => Type::Numeric,
        ("money", _) => Type::Decimal(19, 2),
        ("text" | "character varying" | "character" | "bpchar", _) => Type::Text,
        ("json" | "jsonb", _) => Type::Json,
        ("uuid", _) => Type::Uuid,
        ("bytea", _) => Type::Binary,
        ("date", _) => Type::Date,
        ("time without time zone", _) => Type::Time,
        ("timestamp without time zone", _) => Type::Timestamp,
        ("timestamp with time zone", _) => Type::Instant,
        _ => return None,
    })
}

pub fn column(name: &str, declaration: &str, nullable: bool) -> Column {
    let (known, arguments) = (known_type(declaration), arguments(declaration));
    let ty = known.unwrap_or(Type::Text);
    let first = arguments.first().map(|&number| number as u32);
    let limits = Limits {
        max_chars: first.filter(|_| known == Some(Type::Text)),
        digits: first.zip(arguments.get(1).copied()).filter(|_| ty == Type::Numeric),
        fraction_digits: first.filter(|_| ty.has_date() || ty == Type::Time || bare(declaration) == "interval"),
        no_nul: ty.is_carried_as_text() && declaration != "json",
        padded: bare(declaration) == "character",
        ..Limits::default()
    };
    declared::<Postgres>(Column { nullable, limits, ..Column::new(name, ty) }, declaration)
}

/// The declaration for a column that comes from another system.
pub fn declaration(column: &Column) -> String {
    match (column.ty, column.limits.max_chars, column.limits.digits) {
        (Type::Text, Some(chars @ 1..=10_485_760), _) => return format!("character varying({chars})"),
        (Type::Decimal(precision, scale), ..) => return format!("numeric({precision},{scale})"),
        (Type::Numeric, _, Some((precision, scale))) => return format!("numeric({precision},{scale})"),
        (Type::Numeric, ..) => "numeric",
        (Type::Bool, ..) => "boolean",
        (Type::Int16, ..) => "smallint",
        (Type::Int32, ..) => "integer",
        (Type::Int64, ..) => "bigint",
        (Type::Float32, ..) => "real",
        (Type::Float64, ..) => "double precision",
        (Type::Text, ..) => "text",
        (Type::Json, ..) => "jsonb",
        (Type::Uuid, ..) => "uuid",
        (Type::Binary, ..) => "bytea",
        (Type::Date, ..) => "date",
        (Type::Time, ..) => "time without time zone",
        (Type::Duration, ..) => "interval",
        (Type::Timestamp, ..) => "timestamp without time zone",
        (Type::Instant, ..) => "timestamp with time zone",
    }
    .to_owned()
}

/// For a type that travels as text and cuts or rounds what it is given: itself, and one that does not.
pub fn without_rounding(column: &Column) -> Option<(&str, String)> {
    let own = column.declared_in(Postgres::SYNTAX.system).filter(|own| known_type(own).is_none())?;
    let (element, brackets) = own.split_at(own.find('[').unwrap_or(own.len()));
    let wider = match element {
        "name" | "\"char\"" => "text".to_owned(),
        "real" => "double precision".to_owned(),
        _ if element.starts_with("interval") && element != "interval" => "interval".to_owned(),
        _ if ["numeric(", "time(", "timestamp("].iter().any(|start| element.starts_with(start)) => bare(element),
        _ => return None,
    };
    Some((own, wider + brackets))
}
