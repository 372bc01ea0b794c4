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
mod split;
mod triggers;
mod types;

use towpath_core::{Connector, Result};
use towpath_sql::Database;
use towpath_sql::net::Address;

pub fn open(url: &str) -> Result<Box<dyn Connector>> {
    let address = Address::parse(url, 3306, "root", "MYSQL_PWD")?;
    Ok(Box::new(Database::new(dialect::MySql { address, collations: Default::default() })))
}
