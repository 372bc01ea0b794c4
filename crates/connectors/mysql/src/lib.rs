//! MySQL and MariaDB. Rows are read from the binary protocol's packets, and written by LOAD DATA LOCAL.

mod binlog;
mod capture;
mod cascades;
mod catalog;
mod client;
mod ddl;
mod decode;
mod dialect;
mod load;
mod login;
mod packets;
mod query;
mod split;
mod triggers;
pub mod types;

use towpath_core::{Connector, DatabaseOptions, Result};
use towpath_sql::Database;
use towpath_sql::net::Address;

pub use binlog::tail;

fn dialect(url: &str) -> Result<dialect::MySql> {
    Ok(dialect::MySql { address: Address::parse(url, 3306, "root", "MYSQL_PWD")?, collations: Default::default() })
}

pub fn open(url: &str, options: DatabaseOptions) -> Result<Box<dyn Connector>> {
    Ok(Box::new(Database::new(dialect(url)?, options)))
}
