//! The one place that knows every connector.

use towpath_core::{Connector, DatabaseOptions, Error, Result, names};
use towpath_files::Files;
use towpath_hive::Hive;
use towpath_kafka::Kafka;
use towpath_lake::Lake;
use towpath_places::Site;
use towpath_project::{Connection, Location, Role, Topics};

use crate::changelog::Changelog;

type Open = fn(&str, DatabaseOptions) -> Result<Box<dyn Connector>>;

const SCHEMES: [(&str, Open); 4] = [
    ("postgres", towpath_postgres::open),
    ("postgresql", towpath_postgres::open),
    ("mysql", towpath_mysql::open),
    ("mariadb", towpath_mysql::open),
];

/// Checks the connection's settings, but reaches nothing.
pub fn open(connection: &Connection) -> Result<Box<dyn Connector>> {
    if let Some(rebuilding) = connection.rebuilding.clone() {
        return Ok(Box::new(Changelog {
            inner: open(&Connection { rebuilding: None, ..connection.clone() })?,
            rebuilding,
            is_in_files: connection.holds_files(),
        }));
    }
    let options = connection.options.clone();
    Ok(match connection.location.clone() {
        Location::Server(url) if let Some(topics) = &connection.topics => Box::new(kafka(&url, topics)?),
        Location::Server(url) => {
            let scheme = url.split(':').next().unwrap_or_default();
            let Some((_, open)) = SCHEMES.iter().find(|(known, _)| scheme.eq_ignore_ascii_case(known)) else {
                let hint = names::suggest(
                    scheme,
                    SCHEMES.iter().map(|(known, _)| *known).chain(["kafka"]).chain(towpath_places::Address::schemes()),
                );
                return Err(Error::usage(format!("there is no connector for `{scheme}:`")).hint(hint));
            };
            open(&url, connection.database.clone())?
        }
        Location::Sqlite(path) => towpath_sqlite::open(path, connection.database.clone()),
        Location::File(_) | Location::Standard => Box::new(files(connection)?),
        Location::Folder(folder) => {
            let (site, folder) = Site::open(connection.server.as_ref(), &folder)?;
            match connection.holds_files() {
                true if options.is_hive() => Box::new(Hive::new(site, folder, options)?),
                true => Box::new(Files::folder(site, folder, options)),
                false => Box::new(Lake::new(site, folder, connection.deletion_vectors, connection.retention)),
            }
        }
    })
}

fn kafka(url: &str, Topics { options, role, .. }: &Topics) -> Result<Kafka> {
    let role = match role {
        Role::Reader => towpath_kafka::Role::Reader,
        Role::Writer => towpath_kafka::Role::Writer,
        Role::Follower { start, types, .. } => {
            towpath_kafka::Role::Follower { start: start.clone(), types: types.as_deref().map(open).transpose()? }
        }
    };
    Kafka::new(url, options.clone(), role)
}

/// A connection that is one table.
pub fn files(connection: &Connection) -> Result<Files> {
    let Location::File(path) = &connection.location else { return Ok(Files::standard(connection.options.clone())) };
    Site::open(connection.server.as_ref(), path).map(|(site, path)| Files::path(site, path, connection.options.clone()))
}
