//! How rows meet a stored table when the originals hand them to the server, which rounds them and finds their keys.

use towpath_core::{Column, Result, Table, Type, names};

use crate::jdbc::Jdbc;
use crate::plan::{Plan, rows, with_query};

/// The first unique key that the `written` columns fill, the primary one before any other. Empty if there is none.
pub fn unique_key(
    plan: &Plan,
    connection: &str,
    server: &Jdbc,
    table: &Table,
    written: &[String],
) -> Result<Vec<String>> {
    let is_filled = |key: &[String]| {
        !key.is_empty() && key.iter().all(|name| names::find(name, written.iter().map(String::as_str)).is_some())
    };
    if is_filled(&table.key) || !server.is_mysql() {
        return Ok(table.key.clone());
    }
    let query = format!(
        "SELECT index_name, column_name FROM information_schema.statistics \
         WHERE non_unique = 0 AND table_schema = {} AND table_name = {} ORDER BY index_name, seq_in_index",
        table.name.schema.as_deref().map_or("DATABASE()".to_owned(), |schema| server.literal(schema)),
        server.literal(&table.name.name)
    );
    let parts = rows(&*with_query(&plan.connection(connection)?, &query)?)?;
    let keys = parts.chunk_by(|one, next| one[0] == next[0]);
    let mut keys = keys.map(|parts| parts.iter().map(|part| part[1].clone().unwrap_or_default()).collect::<Vec<_>>());
    Ok(keys.find(|key| is_filled(key)).unwrap_or_default())
}

/// A value with no more places than a decimal column has. `None` if it needs no rounding. What is no number stays as
/// it is, to become a bad row.
pub fn rounded(value: &str, given: Option<Type>, column: &Column) -> Option<String> {
    let Type::Decimal(_, places) = column.ty else { return None };
    let text = format!("cast({value} as varchar)");
    let number = match given {
        Some(Type::Decimal(_, own)) if own <= places => return None,
        Some(ty) if ty.is_integer() => return None,
        Some(Type::Float32 | Type::Float64) => {
            format!("coalesce(try_cast({text} as decimal(38,{places})), try_cast({value} as decimal(38,{places})))")
        }
        _ => format!("try_cast(case when {text} ~ '[0-9]' then {text} end as decimal(38,{places}))"),
    };
    Some(format!("coalesce(cast({number} as varchar), {text})"))
}
