//! PostgreSQL 12 and later, by binary COPY in both directions.

mod capture;
mod catalog;
mod client;
mod decode;
mod dialect;
mod encode;
mod login;
mod replication;
mod triggers;
mod types;

use towpath_core::{Connector, DatabaseOptions, Result};
use towpath_sql::Database;
use towpath_sql::net::Address;

pub fn open(url: &str, options: DatabaseOptions) -> Result<Box<dyn Connector>> {
    Ok(Box::new(Database::new(
        dialect::Postgres { address: Address::parse(url, 5432, "postgres", "PGPASSWORD")? },
        options,
    )))
}
