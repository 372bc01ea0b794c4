//! What the server says about tables.

use towpath_core::{Column, Error, Result, Table, TableName};
use towpath_sql::{Dialect, References, Session};

use crate::client::Client;
use crate::dialect::MySql;
use crate::types;

const DENIED: [u16; 2] = [1142, 1143];
const NO_SUCH_TABLE: [u16; 2] = [1146, 1049];

/// Whether the last statement failed for a table that is gone, or that this user may not see.
pub fn is_out_of_sight(client: &Client) -> bool {
    DENIED.contains(&client.error_code) || NO_SUCH_TABLE.contains(&client.error_code)
}

/// The statement that gives this user a privilege.
pub fn grant(client: &mut Client, privilege: &str, on: &str) -> Result<String> {
    let user = client.value("SELECT CURRENT_USER()")?.unwrap_or_default();
    let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
    Ok(format!("run GRANT {privilege} ON {on} TO {}@{}", MySql::string(name), MySql::string(host)))
}

pub fn schema(schema: Option<&str>) -> String {
    schema.map_or("DATABASE()".to_owned(), MySql::string)
}

pub fn tables(client: &mut Client, schema: Option<&str>) -> Result<Vec<String>> {
    let from = schema.map(|schema| format!(" FROM {}", MySql::quote(schema))).unwrap_or_default();
    let rows =
        client.query(&format!("SHOW FULL TABLES{from} WHERE Table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')"))?;
    Ok(rows.into_iter().filter_map(|row| row.into_iter().next()).collect())
}

pub fn describe(client: &mut Client, name: &TableName) -> Result<Option<Table>> {
    let quoted = MySql::table(name);
    let rows = match client.query(&format!("SHOW FULL COLUMNS FROM {quoted}")) {
        Err(_) if NO_SUCH_TABLE.contains(&client.error_code) => return Ok(None),
        rows => rows?,
    };
    // MariaDB's JSON is text with a check.
    let definition = match client.is_mariadb && rows.iter().any(|row| row[1] == "longtext") {
        true => client.query(&format!("SHOW CREATE TABLE {quoted}")).unwrap_or_default().concat().concat(),
        false => String::new(),
    };
    let mut table = Table::new(name.clone(), Vec::new());
    for row in &rows {
        let [name, ty, collation, nullable, key, _, extra, ..] = &row[..] else { continue };
        let is_json = definition.contains(&format!("CHECK (json_valid({}))", MySql::quote(name)));
        let declaration = if is_json { "json".to_owned() } else { types::collated(ty, collation) };
        let generated = extra.contains("VIRTUAL") || extra.contains("STORED");
        table
            .columns
            .push(Column { generated, ..types::column(name, &declaration, nullable == "YES", client.is_mariadb) });
        table.key.extend((key == "PRI").then(|| name.clone()));
    }
    if table.key.len() > 1 {
        // The first index is the primary key, or the unique one that stands in for it.
        let parts = client.query(&format!("SHOW KEYS FROM {quoted}"))?;
        table.key.sort_by_key(|name| parts.iter().position(|part| part[4] == *name));
    }
    table.estimated_rows = estimate(client, &quoted).ok();
    if DENIED.contains(&client.error_code) {
        table.notes.push("only the columns that this user may select are read".to_owned());
    }
    Ok(Some(table))
}

/// The optimizer's guess at how many rows a table, or a table with a condition, has.
pub fn estimate(client: &mut Client, rows: &str) -> Result<u64> {
    let reply = client.run(format!("EXPLAIN FORMAT=TRADITIONAL SELECT * FROM {rows}").as_bytes(), &[])?;
    let at = reply.names.iter().position(|name| name == "rows");
    Ok(at.zip(reply.rows.first()).and_then(|(at, row)| row[at].parse().ok()).unwrap_or(0))
}

pub fn references(client: &mut Client, name: &TableName) -> Result<References> {
    let (schema, table) = (schema(name.schema.as_deref()), MySql::string(&name.name));
    let pairs = client.query(&format!(
        "SELECT table_name, referenced_table_name FROM information_schema.referential_constraints \
         WHERE (constraint_schema = {schema} AND table_name = {table}) OR (unique_constraint_schema = {schema} AND referenced_table_name = {table})"
    ))?;
    Ok(References::of(&name.name, &pairs))
}

/// Refuses a view, and a table whose engine has no transactions.
pub fn check_transactional(client: &mut Client, name: &TableName, consequence: &str) -> Result<()> {
    let engine = client.query(&format!(
        "SELECT t.engine, e.transactions FROM information_schema.tables t LEFT JOIN information_schema.engines e USING (engine) \
         WHERE table_schema = {} AND table_name = {}",
        schema(name.schema.as_deref()),
        MySql::string(&name.name)
    ))?;
    match engine.first().map(|row| (row[0].as_str(), row[1].as_str())) {
        None | Some((_, "YES")) => Ok(()),
        Some(("", _)) => Err(Error::failed(format!("{name} is a view, not a table"))),
        Some((engine, _)) => {
            Err(Error::failed(format!("{name} is stored by {engine}, which has no transactions, {consequence}"))
                .hint(format!("run ALTER TABLE {} ENGINE = InnoDB", MySql::table(name))))
        }
    }
}
