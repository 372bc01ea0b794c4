//! Columns' types, from a message that declares them or from the database that it came from.

use serde::Deserialize;
use serde_json::{Map, Value};
use towpath_core::{Column, Type};
use towpath_mysql::types as mysql;

use super::shape::{Coding, Field};
use crate::Format;

const MILLI: i64 = 1_000_000;
const MICRO: i64 = 1000;

/// From Canal's `mysqlType`.
pub fn of_canal(declared: &str) -> Option<Vec<Field>> {
    let field = |(name, declaration): (String, Value)| {
        let declaration = declaration.as_str()?;
        // Only the labels have a case of their own.
        let (words, labels) = declaration.split_at(declaration.find("('").unwrap_or(declaration.len()));
        Some(of_column(Format::Canal, &mysql::column(&name, &(words.to_lowercase() + labels), true, false)))
    };
    serde_json::from_str::<Map<_, _>>(declared).ok()?.into_iter().map(field).collect()
}

/// A database's column, as a format spells it by default.
pub fn of_column(format: Format, column: &Column) -> Field {
    let (word, is_coarse) = (mysql::type_name(column), column.limits.fraction_digits.is_some_and(|digits| digits <= 3));
    let (ty, coding) = match (format, column.ty) {
        (Format::Maxwell, _) if mysql::is_geometry(column) => (Type::Text, Coding::Plain),
        (Format::Debezium, _) if mysql::is_geometry(column) => (Type::Json, Coding::Embedded),
        (Format::Maxwell, Type::Json) if mysql::is_text_json(column) => (Type::Json, Coding::Plain),
        (Format::Maxwell | Format::Json, Type::Json) => (Type::Json, Coding::Embedded),
        // It is on the clock of Canal's machine, which no message tells.
        (Format::Canal, Type::Instant) => (Type::Timestamp, Coding::Plain),
        (Format::Canal, ty) if let Some(labels) = mysql::labels(column) => {
            (ty, if column.limits.is_set { Coding::Labels(labels) } else { Coding::Label(labels) })
        }
        (Format::Debezium, ty) if word == "bit" => (ty, Coding::Bits),
        (Format::Debezium, ty) if word == "bigint" && mysql::is_unsigned(column) => (ty, Coding::Unsigned),
        (Format::Debezium, ty @ Type::Decimal(_, scale)) => (ty, Coding::Unscaled(scale)),
        (Format::Debezium, Type::Numeric) => {
            (Type::Numeric, Coding::Unscaled(column.limits.digits.map_or(0, |(_, scale)| scale as u8)))
        }
        (Format::Debezium, ty @ (Type::Timestamp | Type::Time)) if is_coarse => (ty, Coding::Nanos(MILLI)),
        (Format::Debezium, ty @ (Type::Timestamp | Type::Time | Type::Duration)) => (ty, Coding::Nanos(MICRO)),
        (_, ty) => (ty, Coding::Plain),
    };
    Field::new(&column.name, ty, coding)
}

/// Kafka Connect's description of a value.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    #[serde(rename = "type")]
    ty: String,
    name: String,
    field: String,
    fields: Vec<Schema>,
    parameters: Map<String, Value>,
}

/// From the schema of Debezium's envelope, or of a row that has been taken out of it.
pub fn of_debezium(declared: &str, is_from_mysql: bool) -> Option<Vec<Field>> {
    let whole: Schema = serde_json::from_str(declared).ok()?;
    let row = whole.fields.iter().find(|own| own.field == "after" && own.ty == "struct").unwrap_or(&whole);
    let field = |schema: &Schema| {
        let number = |name: &str| schema.parameters.get(name)?.as_str()?.parse::<u32>().ok();
        let time = if is_from_mysql { Type::Duration } else { Type::Time };
        let is_logical =
            schema.name.starts_with("io.debezium.") || schema.name.starts_with("org.apache.kafka.connect.");
        let (ty, coding) =
            match (schema.name.rsplit('.').next().filter(|_| is_logical).unwrap_or_default(), &*schema.ty) {
                ("Date" | "IsoDate", _) => (Type::Date, Coding::Plain),
                ("Time", _) => (time, Coding::Nanos(MILLI)),
                ("MicroTime", _) => (time, Coding::Nanos(MICRO)),
                ("NanoTime", _) => (time, Coding::Nanos(1)),
                ("Timestamp" | "IsoTimestamp", _) => (Type::Timestamp, Coding::Nanos(MILLI)),
                ("MicroTimestamp", _) => (Type::Timestamp, Coding::Nanos(MICRO)),
                ("NanoTimestamp", _) => (Type::Timestamp, Coding::Nanos(1)),
                ("ZonedTimestamp", _) => (Type::Instant, Coding::Plain),
                ("Decimal", _) => {
                    let scale = number("scale")?;
                    (
                        Type::decimal(number("connect.decimal.precision").unwrap_or(0), scale),
                        Coding::Unscaled(scale.try_into().ok()?),
                    )
                }
                ("VariableScaleDecimal", _) => (Type::Numeric, Coding::Unscaled(0)),
                ("Bits", _) if number("length").is_some_and(|bits| bits <= 64) => {
                    (if number("length") < Some(64) { Type::Int64 } else { Type::Decimal(20, 0) }, Coding::Bits)
                }
                ("Json", _) => (Type::Json, Coding::Plain),
                ("Uuid", _) => (Type::Uuid, Coding::Plain),
                (_, "boolean") => (Type::Bool, Coding::Plain),
                (_, "int8" | "int16") => (Type::Int16, Coding::Plain),
                (_, "int32") => (Type::Int32, Coding::Plain),
                (_, "int64") => (Type::Int64, Coding::Plain),
                (_, "float" | "float32") => (Type::Float32, Coding::Plain),
                (_, "double" | "float64") => (Type::Float64, Coding::Plain),
                (_, "string") => (Type::Text, Coding::Plain),
                (_, "bytes") => (Type::Binary, Coding::Plain),
                _ => (Type::Json, Coding::Embedded),
            };
        Some(Field::new(&schema.field, ty, coding))
    };
    row.fields.iter().filter(|own| !own.field.starts_with("__")).map(field).collect()
}
