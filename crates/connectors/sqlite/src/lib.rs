//! SQLite. A value need not have its column's type there, so each one is checked as it is read.

mod alter;
mod capture;
mod dialect;
mod session;
mod types;

use std::path::PathBuf;

use towpath_core::{Connector, DatabaseOptions};
use towpath_sql::Database;

pub fn open(path: PathBuf, options: DatabaseOptions) -> Box<dyn Connector> {
    Box::new(Database::new(dialect::Sqlite { path }, options))
}
