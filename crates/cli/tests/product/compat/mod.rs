//! In place of Maxwell, DataX, Sqoop, Canal and Flume.

mod chain;
mod datax;
mod import;
mod maxwell;
mod sqoop;
mod views;

use crate::support::{Database, Remote};

fn jdbc(database: &Database) -> String {
    format!(
        "jdbc:{}://127.0.0.1:{}/{}",
        if database.is_postgres { "postgresql" } else { "mysql" },
        database.port,
        database.name
    )
}

fn user(database: &Database) -> &'static str {
    if database.is_postgres { "postgres" } else { "root" }
}

/// A folder's path on its server.
fn path(place: &Remote) -> String {
    format!("/{}", place.url("").split('/').nth(3).unwrap())
}

/// Maxwell's flags for one database of a server that other tests use too.
fn maxwell(database: &Database) -> String {
    let Database { name, port, .. } = database;
    format!(
        "maxwell --user root --host=127.0.0.1 --port={port} --schema_database={name}_maxwell '--filter=exclude: *.*, include: {name}.*'"
    )
}
