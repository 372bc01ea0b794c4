//! The one place that knows every connector.

use towpath_core::{Connector, Error, Result, names};
use towpath_files::Files;
use towpath_lake::Lake;
use towpath_project::{Connection, Location};

type Open = fn(&str) -> Result<Box<dyn Connector>>;

const SCHEMES: [(&str, Open); 4] = [
    ("postgres", towpath_postgres::open),
    ("postgresql", towpath_postgres::open),
    ("mysql", towpath_mysql::open),
    ("mariadb", towpath_mysql::open),
];

/// Checks the connection's settings, but reaches nothing.
pub fn open(connection: &Connection) -> Result<Box<dyn Connector>> {
    let options = connection.options.clone();
    Ok(match connection.location.clone() {
        Location::Server(url) => {
            let scheme = url.split(':').next().unwrap_or_default();
            let Some((_, open)) = SCHEMES.iter().find(|(known, _)| scheme.eq_ignore_ascii_case(known)) else {
                let hint = names::suggest(scheme, SCHEMES.iter().map(|(known, _)| *known));
                return Err(Error::usage(format!("there is no connector for `{scheme}:`")).hint(hint));
            };
            open(&url)?
        }
        Location::Sqlite(path) => towpath_sqlite::open(path),
        Location::File(path) => Box::new(Files::path(path, options)),
        Location::Standard => Box::new(Files::standard(options)),
        Location::Folder(folder) if options.format.is_some() => Box::new(Files::folder(folder, options)),
        Location::Folder(folder) => Box::new(Lake::new(folder, connection.deletion_vectors, connection.retention)),
    })
}
