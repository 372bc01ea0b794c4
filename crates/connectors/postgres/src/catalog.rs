//! What the server's catalogs say about tables.

use towpath_core::{Column, Error, ErrorKind, Result, Table, TableName};
use towpath_sql::{Dialect, References, Session};

use crate::client::Client;
use crate::dialect::Postgres;
use crate::types;

/// An expression for a table's OID, which is NULL if there is no such table.
pub fn oid(name: &TableName) -> String {
    format!("to_regclass({})", Postgres::string(&Postgres::table(name)))
}

pub fn schema(schema: Option<&str>) -> String {
    schema.map_or("current_schema()".to_owned(), Postgres::string)
}

pub fn tables(client: &mut Client, name: Option<&str>) -> Result<Vec<String>> {
    let rows = client.query(&format!(
        "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE nspname = {} AND relkind IN ('r', 'p') AND NOT relispartition \
         AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') ORDER BY 1",
        schema(name)
    ))?;
    Ok(rows.into_iter().flatten().collect())
}

pub fn describe(client: &mut Client, name: &TableName) -> Result<Option<Table>> {
    let found = format!(
        "SELECT oid, reltuples::bigint, relhassubclass AND relkind = 'r', \
         EXISTS (SELECT FROM pg_constraint WHERE conrelid = pg_class.oid AND contype = 'p' AND condeferrable) FROM pg_class WHERE oid = {} AND relkind IN ('r', 'p', 'v', 'm', 'f')",
        oid(name)
    );
    // The server would cut a long name, and find another table.
    let Some(found) = client.query(&found)?.pop().filter(|_| name.name.len() <= Postgres::SYNTAX.name_bytes) else {
        return Ok(None);
    };
    let mut table = Table::new(name.clone(), Vec::new());
    (table.estimated_rows, table.defers_key) = (found[1].parse().ok(), found[3] == "t");
    let columns = client.query(&format!(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull, attgenerated <> '', typtype = 'd', atttypid, \
         (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p') \
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        found[0]
    ))?;
    let mut key = Vec::new();
    for row in &columns {
        let [name, declaration, not_null, generated, is_domain, type_oid, key_position] = &row[..] else { continue };
        let declaration = if is_domain == "t" { base_type(client, type_oid)? } else { declaration.clone() };
        table
            .columns
            .push(Column { generated: generated == "t", ..types::column(name, &declaration, not_null != "t") });
        key.extend(key_position.parse::<u32>().map(|position| (position, name.clone())));
    }
    // The rows of tables that inherit from this one are read too, and its key does not cover those.
    key.retain(|_| found[2] != "t");
    key.sort();
    table.key = key.into_iter().map(|(_, name)| name).collect();
    Ok(Some(table))
}

pub fn describe_query(client: &mut Client, query: &str) -> Result<Vec<Column>> {
    let columns = client.result_columns(&format!("SELECT * FROM ({query}) q LIMIT 0"))?;
    let types: Vec<_> = columns.iter().map(|(_, oid, modifier)| format!("format_type({oid}, {modifier})")).collect();
    let declarations = client.query(&format!("SELECT {}", types.join(", ")))?.concat();
    Ok(columns.iter().zip(declarations).map(|((name, ..), declared)| types::column(name, &declared, true)).collect())
}

/// The type under a domain, and under any domain that it is built on.
pub fn base_type(client: &mut Client, domain_oid: &str) -> Result<String> {
    let sql = format!(
        "WITH RECURSIVE chain(type, modifier, depth) AS (SELECT {domain_oid}::oid, -1, 0 UNION ALL \
         SELECT typbasetype, typtypmod, depth + 1 FROM chain JOIN pg_type t ON t.oid = type WHERE typtype = 'd') \
         SELECT format_type(type, modifier) FROM chain ORDER BY depth DESC LIMIT 1"
    );
    Ok(client.value(&sql)?.unwrap_or_default())
}

pub fn references(client: &mut Client, name: &TableName) -> Result<References> {
    let pairs = client.query(&format!(
        "SELECT child.relname, parent.relname FROM pg_constraint JOIN pg_class child ON child.oid = conrelid \
         JOIN pg_class parent ON parent.oid = confrelid WHERE contype = 'f' AND {} IN (conrelid, confrelid)",
        oid(name)
    ))?;
    Ok(References::of(&name.name, &pairs))
}

/// Refuses a column whose type cannot change, without the lock that trying would take.
pub fn check_unviewed(client: &mut Client, table: &TableName, column: &str) -> Result<()> {
    let sql = format!(
        "SELECT ev_class::regclass FROM pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid \
         JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid WHERE refobjid = {} AND attname = {}",
        oid(table),
        Postgres::string(column)
    );
    client.value(&sql)?.map_or(Ok(()), |view| Err(Error::new(ErrorKind::Refused, format!("the view {view} uses it"))))
}

/// A query for the OIDs of a table and of its partitions.
pub fn family(oid: &str) -> String {
    format!("SELECT {oid}::oid UNION SELECT relid FROM pg_partition_tree({oid})")
}

/// Refuses what neither triggers nor a publication would see all of.
pub fn check_capturable(client: &mut Client, name: &TableName) -> Result<()> {
    let sql = format!(
        "SELECT relkind IN ('r', 'p'), relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid), \
         pg_has_role(relowner, 'USAGE'), current_user FROM pg_class c WHERE oid = {}",
        oid(name)
    );
    match client.query(&sql)?.concat().iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["f", ..] => {
            Err(Error::usage(format!("{name} is not a table, so it has no changes of its own"))
                .hint("use `capture: diff`"))
        }
        [_, "t", ..] => {
            Err(Error::usage(format!("other tables inherit from {name}, and their changes are not its own"))
                .hint("capture those tables, or use `capture: diff`"))
        }
        [_, _, "f", user] => Err(Error::failed(format!("only the owner of {name} can have its changes captured"))
            .hint(format!(
                "run GRANT {} TO {}",
                client
                    .value(&format!("SELECT relowner::regrole FROM pg_class WHERE oid = {}", oid(name)))?
                    .unwrap_or_default(),
                Postgres::quote(user)
            ))),
        _ => Ok(()),
    }
}

/// Whether the server has a type. It may lack another database's enum, or its schema, or an extension.
pub fn has_type(client: &mut Client, declaration: &str) -> Result<bool> {
    let sql = format!("SELECT to_regtype({}) IS NOT NULL", Postgres::string(declaration));
    Ok(client.value(&sql)?.is_some_and(|found| found == "t"))
}
