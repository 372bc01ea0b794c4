//! Our columns as Delta's, and back.

use std::collections::HashSet;

use arrow::datatypes::Schema;
use deltalake_core::kernel::{MetadataValue, StructType};
use serde_json::{Value, json};
use towpath_core::{Column, Error, Limits, Result, Table, Type, fit};
use towpath_files::parquet::{annotated, annotations};

/// Delta has no time of day, so it is stored as text and marked with this key.
const TIME: &str = "towpath.time";

pub fn columns(schema: &StructType, arrow: &Schema) -> Vec<Column> {
    let columns = schema.fields().zip(arrow.fields()).map(|(field, arrow)| {
        let metadata = |key: &str| match field.metadata().get(key) {
            Some(MetadataValue::String(value)) => Some(value.clone()),
            _ => None,
        };
        let ty = if metadata(TIME).is_some() { Type::Time } else { fit::type_for(arrow.data_type()) };
        annotated(Column { nullable: field.is_nullable(), ..Column::new(field.name(), ty) }, metadata)
    });
    columns.collect()
}

/// The table as its files hold it.
pub fn stored(table: &Table) -> Table {
    let store = |column: &Column| Column {
        limits: Limits::default(),
        ..column.retyped(if column.ty == Type::Time { Type::Text } else { column.ty })
    };
    Table { columns: table.columns.iter().map(store).collect(), ..table.clone() }
}

pub fn type_name(ty: Type) -> String {
    match ty {
        Type::Bool | Type::Binary | Type::Date | Type::Decimal(..) => return ty.to_string(),
        Type::Int16 => "short",
        Type::Int32 => "integer",
        Type::Int64 => "long",
        Type::Float32 => "float",
        Type::Float64 => "double",
        Type::Timestamp => "timestamp_ntz",
        Type::Instant => "timestamp",
        Type::Numeric | Type::Text | Type::Json | Type::Uuid | Type::Duration | Type::Time => "string",
    }
    .to_owned()
}

pub fn to_json(table: &Table) -> Result<Value> {
    let mut seen = HashSet::new();
    if let Some(twice) = table.column_names().find(|name| !seen.insert(name.to_lowercase())) {
        return Err(Error::failed(format!(
            "Delta cannot tell `{twice}` from another column that differs only in case"
        ))
        .hint("rename one with `select`"));
    }
    let fields = table.columns.iter().map(|column| {
        let mut metadata = annotations(column);
        metadata.extend((column.ty == Type::Time).then(|| (TIME.to_owned(), "true".to_owned())));
        json!({"name": column.name, "type": type_name(column.ty), "nullable": column.nullable, "metadata": metadata})
    });
    Ok(json!({"type": "struct", "fields": fields.collect::<Vec<_>>()}))
}
