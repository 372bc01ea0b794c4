//! Sends a table's rows as they are, when a row in Maxwell's table `bootstrap` asks for that.

use std::sync::Arc;
use std::time::Duration;

use towpath_core::{Connector, Error, ErrorKind, Result, ScanRequest, TableName, Type};
use towpath_messages::write::Rows;

use super::config::gather;
use super::relay::{Relay, Route};
use super::store::{Store, literal};
use super::{Config, Host};
use crate::jdbc::backquoted;
use crate::plan::{Plan, Purpose, ROWS, connection, rows, with_query};

/// Makes Maxwell's database and that table, with the columns that its tools write, unless they are there.
pub fn prepare(config: &Config, store: &dyn Connector) -> Result<()> {
    let table = TableName { schema: Some(config.schema_database.clone()), name: "bootstrap".to_owned() };
    if store.describe(&table)?.is_some() {
        return Ok(());
    }
    let columns = "id BIGINT AUTO_INCREMENT PRIMARY KEY, database_name VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL, where_clause TEXT, \
        is_complete TINYINT UNSIGNED NOT NULL DEFAULT 0, inserted_rows BIGINT UNSIGNED NOT NULL DEFAULT 0, total_rows BIGINT UNSIGNED NOT NULL DEFAULT 0, \
        created_at DATETIME, started_at DATETIME, completed_at DATETIME, binlog_file VARCHAR(255), binlog_position INT UNSIGNED DEFAULT 0, \
        client_id VARCHAR(255) NOT NULL DEFAULT 'maxwell', comment VARCHAR(255)";
    store.execute(&[
        format!("CREATE DATABASE IF NOT EXISTS {}", backquoted(&config.schema_database)),
        format!("CREATE TABLE IF NOT EXISTS {} ({columns}) DEFAULT CHARSET = utf8mb4", config.own_table("bootstrap")),
    ])
}

/// A connector whose rows are the open requests. An older Maxwell's table has no comments.
pub fn requests(config: &Config) -> Result<Box<dyn Connector>> {
    let (table, client) = (config.own_table("bootstrap"), literal(&config.client_id));
    let query = format!(
        "SELECT * FROM {table} WHERE is_complete = 0 AND CONVERT(client_id USING utf8mb4) = {client} ORDER BY id"
    );
    with_query(&connection(&config.store_url)?, &query)
}

pub fn serve<'a>(
    config: &'a Config,
    store: &dyn Connector,
    requests: &dyn Connector,
    relay: &mut Relay<'a>,
    host: &dyn Host,
) -> Result<()> {
    for row in rows(requests)? {
        let columns = requests.describe(&TableName::bare(ROWS))?.unwrap_or_default();
        let value = |name| row[columns.position(name)?].as_deref().filter(|value| !value.trim().is_empty());
        let name = TableName {
            schema: value("database_name").map(str::to_owned),
            name: value("table_name").unwrap_or_default().to_owned(),
        };
        let update = |changes: &str| {
            store.execute(&[format!(
                "UPDATE {} SET {changes} WHERE id = {}",
                config.own_table("bootstrap"),
                value("id").unwrap_or("0")
            )])
        };
        update("started_at = NOW()")?;
        // A request that is wrong must not hold up the changes of every table.
        let outcome = match send(config, &name, value("where_clause"), value("comment"), relay, host) {
            Ok(count) => format!("inserted_rows = {count}, total_rows = {count}, completed_at = NOW()"),
            Err(error) if error.kind == ErrorKind::Usage => {
                host.tell(&format!("the bootstrap of {name} has failed: {error}"));
                "completed_at = NULL".to_owned()
            }
            Err(error) => return Err(error),
        };
        update(&format!("is_complete = 1, {outcome}"))?;
    }
    Ok(())
}

/// Returns the number of rows. An error of usage is the request's own fault.
fn send<'a>(
    config: &'a Config,
    name: &TableName,
    condition: Option<&str>,
    comment: Option<&str>,
    relay: &mut Relay<'a>,
    host: &dyn Host,
) -> Result<u64> {
    let (source, database) = (connection(&config.source_url)?, name.schema.as_deref().unwrap_or_default());
    let as_usage =
        |error: Error| if error.kind == ErrorKind::Failed { Error { kind: ErrorKind::Usage, ..error } } else { error };
    let table = towpath_engine::connect(&source)?
        .describe(name)
        .map_err(as_usage)?
        .ok_or_else(|| Error::usage("there is no such table"))?;
    if !config.wants(database, Some(&name.name)) {
        return Err(Error::usage("`filter` leaves it out"));
    }
    let list = |names: Vec<&str>| names.into_iter().map(backquoted).collect::<Vec<_>>().join(", ");
    let order = if table.key.is_empty() {
        String::new()
    } else {
        format!("ORDER BY {}", list(table.key.iter().map(String::as_str).collect()))
    };
    let (columns, from) =
        (list(table.column_names().collect()), format!("{}.{}", backquoted(database), backquoted(&name.name)));
    let source =
        with_query(&source, &format!("SELECT {columns} FROM {from} WHERE {}\n{order}", condition.unwrap_or("TRUE")))?;
    let mut read = source.describe(&TableName::bare(ROWS)).map_err(as_usage)?.unwrap_or_default();
    // As text, a date that no calendar has comes as it is.
    read.columns.iter_mut().filter(|column| column.ty.has_date()).for_each(|column| column.ty = Type::Text);
    let (route, mut count) = (Route::new(config, Arc::new(table)), 0);
    relay.send_found(&route, "bootstrap-start", comment, None)?;
    let mut is_sending = false;
    let sent = source.scan(ScanRequest::whole(read.clone())).map_err(as_usage)?.read_all(&mut |changes| {
        let rows = Rows::new(&changes.rows, &read);
        is_sending = true;
        for row in 0..changes.rows.num_rows() {
            count += u64::from(relay.send_found(&route, "bootstrap-insert", comment, Some(rows.image(row)))?);
        }
        if host.is_stopping() { Err(Error::cancelled()) } else { relay.outlet.hand_on() }.map(|()| is_sending = false)
    });
    sent.map_err(|error| if is_sending { error } else { as_usage(error) })?;
    relay.send_found(&route, "bootstrap-complete", comment, None)?;
    relay.outlet.hand_on()?;
    relay.outlet.flush().map(|()| count)
}

/// What `maxwell-bootstrap` does: asks the running program for a table, and waits. Returns the number of its rows.
pub fn request(arguments: &[String]) -> Result<String> {
    let mut settings = gather(arguments)?;
    let values = [
        Some(settings.required("database")?),
        Some(settings.required("table")?),
        settings.text("where"),
        settings.text("comment"),
    ];
    settings.pass_over(&["quiet"]);
    let config = Config::new(settings, &mut Plan::new(Purpose::Run))?;
    let (store, table) = (Store::connect(&config)?, config.own_table("bootstrap"));
    prepare(&config, &*store)?;
    let names = ["database_name", "table_name", "where_clause", "comment", "client_id"];
    let given = names
        .into_iter()
        .zip(values.into_iter().chain([Some(config.client_id.clone())]))
        .filter_map(|(name, value)| Some((name, literal(&value?))));
    let (set, same): (Vec<_>, Vec<_>) = given
        .map(|(name, value)| (format!("{name} = {value}"), format!("CONVERT({name} USING utf8mb4) = {value}")))
        .unzip();
    store.execute(&[format!("INSERT INTO {table} SET created_at = NOW(), {}", set.join(", "))])?;
    let query = format!(
        "SELECT is_complete, completed_at, inserted_rows FROM {table} WHERE {} ORDER BY id DESC LIMIT 1",
        same.join(" AND ")
    );
    let progress = with_query(&connection(&config.store_url)?, &query)?;
    loop {
        match rows(&*progress)?.pop().as_deref() {
            Some([Some(is_complete), ..]) if is_complete == "0" => std::thread::sleep(Duration::from_millis(200)),
            Some([_, Some(_), Some(count)]) => return Ok(count.clone()),
            _ => return Err(Error::failed("the bootstrap has failed").hint("the log of `towpath maxwell` says why")),
        }
    }
}
