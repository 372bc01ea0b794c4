//! Indexes on a target's tables, for the rows that are looked up there.

use towpath_core::{Column, OWN_PREFIX, Result, TableName};

use crate::{Dialect, Pool, Session};

/// Builds an index, unless the table has one that starts with these columns, or is not there.
pub fn ensure<D: Dialect>(pool: &Pool<D>, name: &TableName, columns: &[String]) -> Result<()> {
    let mut session = pool.dedicate()?;
    let Some(table) = pool.dialect.describe(&mut session, name)? else { return Ok(()) };
    let Some(columns) = columns.iter().map(|name| table.column(name)).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let parts = session.query(&D::indexed_columns(name))?;
    let indexes =
        parts.chunk_by(|a, b| a[0] == b[0]).map(|index| index.iter().map(|part| part[1].clone()).collect::<Vec<_>>());
    let serves = |index: Vec<String>| {
        index.get(..columns.len()).is_some_and(|first| columns.iter().all(|column| first.contains(&column.name)))
    };
    if indexes.chain([table.key.clone()]).any(serves) {
        return Ok(());
    }
    let part = |column: &&Column| D::index_prefix(column, columns.len()).unwrap_or_else(|| D::quote(&column.name));
    let index = D::quote(&format!("{OWN_PREFIX}index_{:08x}", uuid::Uuid::new_v4().as_fields().0));
    let sql = format!(
        "CREATE INDEX {index} ON {} ({})",
        D::table(name),
        columns.iter().map(part).collect::<Vec<_>>().join(", ")
    );
    session.execute(&sql).map(drop).map_err(|error| error.about(format_args!("cannot index {name}")))
}
