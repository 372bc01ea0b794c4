//! What the server says of its binlog.

use std::time::Duration;

use towpath_core::{Error, Position, Result, Table};
use towpath_sql::{Dialect, Session};

use super::dump::Place;
use crate::client::Client;
use crate::dialect::MySql;
use crate::{cascades, catalog, ddl};

const SYNTAX_ERROR: u16 = 1064;
const NO_PRIVILEGE: u16 = 1227;

pub fn lost(why: impl Into<String>) -> Error {
    Error::failed(why)
        .detail("changes may be missing, so the flow does not go on")
        .hint("--full-refresh takes a new snapshot, and applies the difference")
}

/// A file's name up to the dot, and its number, which may outgrow six digits.
pub fn split_file(name: &str) -> Option<(String, u32)> {
    let (base, number) = name.rsplit_once('.')?;
    Some((base.to_owned(), number.parse().ok()?))
}

pub fn place(file: &str, offset: &str, epoch: u32) -> Option<Place> {
    let (base, file) = split_file(file)?;
    Some(Place { base, position: Position { epoch, file, offset: offset.parse().ok()? }, ..Place::default() })
}

/// The file, the offset, the databases that alone are logged, those that are not, and on MySQL the GTIDs.
fn status(client: &mut Client) -> Result<Vec<String>> {
    let status = match client.query(if client.is_mariadb { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" }) {
        Err(_) if client.error_code == SYNTAX_ERROR => client.query("SHOW MASTER STATUS"),
        status => status,
    };
    Some(status?.concat()).filter(|status| status.len() >= 4).ok_or_else(|| {
        let options = if client.is_mariadb { "--log-bin --binlog-format=ROW --server-id=1" } else { "--log-bin" };
        Error::failed("the server keeps no binlog").hint(format!("restart it with {options}"))
    })
}

/// The end of the log, and the GTIDs up to there if MySQL gives them out.
pub fn head(client: &mut Client, epoch: u32) -> Result<(Place, Option<String>)> {
    let status = status(client)?;
    Ok((place(&status[0], &status[1], epoch).ok_or_else(crate::packets::garbled)?, status.get(4).cloned()))
}

pub fn identity(client: &mut Client) -> Result<String> {
    Ok(client.value(if client.is_mariadb { "SELECT @@server_id" } else { "SELECT @@server_uuid" })?.unwrap_or_default())
}

/// The number and the size of each file that the server still has.
pub fn files(client: &mut Client, base: &str) -> Result<Vec<(u32, u64)>> {
    let file = |row: Vec<String>| Some((split_file(&row[0]).filter(|(own, _)| own == base)?.1, row[1].parse().ok()?));
    Ok(client.query("SHOW BINARY LOGS")?.into_iter().filter_map(file).collect())
}

/// A commit is in the log before a read can see it. This waits for those that are in between.
pub fn await_commits(client: &mut Client) -> Result<()> {
    const GRACE: Duration = Duration::from_millis(20);
    let delays = client.query("SHOW GLOBAL VARIABLES LIKE 'binlog_group_commit_sync_delay'")?.concat();
    std::thread::sleep(
        GRACE + Duration::from_micros(delays.last().and_then(|micros| micros.parse().ok()).unwrap_or(0)),
    );
    // Without the PROCESS privilege these are only this user's, and the count of those that wait for a replica stands in.
    let committing = |client: &mut Client| {
        let sessions = client.query(
            "SELECT id FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%' OR state IN ('waiting for handler commit', 'Commit', 'query end')",
        )?;
        let status = client.query("SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_%'")?;
        let value = |ending: &str| status.iter().find(|row| row[0].ends_with(ending)).map_or("0", |row| &row[1]);
        let waiting = (value("_wait_sessions") != "0").then(|| format!("{} {}", value("_yes_tx"), value("_no_tx")));
        Ok::<Vec<_>, Error>(sessions.concat().into_iter().chain(waiting).collect())
    };
    let mut awaited = committing(client)?;
    while !awaited.is_empty() {
        std::thread::sleep(GRACE);
        let now = committing(client)?;
        awaited.retain(|session| now.contains(session));
    }
    Ok(())
}

pub fn check(client: &mut Client, tables: &[Table]) -> Result<()> {
    let status = match status(client) {
        Err(_) if client.error_code == NO_PRIVILEGE => return Err(may_not_replicate(client)?),
        status => status?,
    };
    let grants = client.query("SHOW GRANTS")?.concat();
    let may_replicate = |grant: &String| {
        grant.contains(" ON *.* ")
            && ["REPLICATION SLAVE", "REPLICATION REPLICA", "ALL PRIVILEGES"].iter().any(|right| grant.contains(right))
    };
    if !grants.iter().any(may_replicate) {
        return Err(may_not_replicate(client)?);
    }
    if let Some(format) = client.value("SELECT @@global.binlog_format")?.filter(|format| format != "ROW") {
        return Err(Error::failed(format!("the server's binlog_format is {format}, which logs statements and not rows"))
            .hint("run SET GLOBAL binlog_format = 'ROW', put that in the server's settings too, and have the applications reconnect"));
    }
    for table in tables {
        let name = cascades::full_name(client, &table.name)?;
        let lists = |list: &str| list.split(',').any(|listed| listed == name.0);
        if lists(&status[3]) || (!status[2].is_empty() && !lists(&status[2])) {
            return Err(Error::failed(format!("the server leaves `{}` out of its binlog", name.0))
                .hint("change binlog-do-db or binlog-ignore-db, and restart it"));
        }
        let tokens = ddl::tokenize(&cascades::definition(client, &name)?, true);
        let (tokens, quoted) = (ddl::Tokens(&tokens), MySql::table(&table.name));
        if tokens.0.is_empty() && catalog::describe(client, &table.name)?.is_some() {
            return Err(Error::failed(format!("this user sees only some columns of {}", table.name))
                .hint(catalog::grant(client, "SELECT", &quoted)?));
        }
        let is_compressed = table
            .columns
            .iter()
            .any(|column| column.declared_in(MySql::SYNTAX.system).is_some_and(|own| own.contains("COMPRESSED*/")));
        let obstacle = [
            (tokens.has("view"), "is a view"),
            (tokens.has("system versioning"), "is system-versioned"),
            (is_compressed, "has a compressed column"),
        ];
        if let Some((_, obstacle)) = obstacle.iter().find(|(is_so, _)| *is_so) {
            return Err(Error::usage(format!(
                "{} {obstacle}, so its changes cannot be read from the binlog",
                table.name
            ))
            .hint("use `capture: diff`"));
        }
    }
    Ok(())
}

fn may_not_replicate(client: &mut Client) -> Result<Error> {
    Ok(Error::failed("this user may not read the binlog").hint(catalog::grant(
        client,
        "REPLICATION SLAVE, REPLICATION CLIENT",
        "*.*",
    )?))
}

/// Starts a snapshot, and returns the position that it stands at as far as this table goes.
pub fn exact_snapshot(reader: &mut Client, other: &mut Client, table: &Table, epoch: u32) -> Result<Position> {
    const QUIET_ATTEMPTS: u32 = 20;
    let start = |reader: &mut Client| {
        reader.execute("ROLLBACK")?;
        <MySql as towpath_sql::Triggers>::BEGIN_SNAPSHOT.iter().try_for_each(|sql| reader.execute(sql).map(drop))
    };
    if reader.is_mariadb {
        start(reader)?;
        let status = reader.query("SHOW STATUS LIKE 'binlog_snapshot_%'")?;
        let value = |ending: &str| status.iter().find(|row| row[0].ends_with(ending)).map_or("", |row| &row[1]);
        return place(value("_file"), value("_position"), epoch)
            .map(|place| place.position)
            .ok_or_else(crate::packets::garbled);
    }
    let quoted = MySql::table(&table.name);
    for _ in 0..QUIET_ATTEMPTS {
        let before = head(other, epoch)?.0.position;
        await_commits(other)?;
        start(reader)?;
        if head(other, epoch)?.0.position == before {
            return Ok(before);
        }
        // The server is busy, so the table's writers are held off for the instant in which the snapshot starts.
        other.execute("SET lock_wait_timeout = 1")?;
        let is_locked = other.execute(&format!("LOCK TABLES {quoted} READ")).is_ok();
        let position = is_locked.then(|| start(reader).and_then(|()| head(other, epoch)));
        other.execute("UNLOCK TABLES")?;
        other.execute("SET lock_wait_timeout = DEFAULT")?;
        if let Some(position) = position {
            return Ok(position?.0.position);
        }
    }
    let schema = format!("{}.*", MySql::quote(&cascades::full_name(other, &table.name)?.0));
    Err(Error::failed(format!(
        "{} has no key, so its snapshot must start at an instant when nothing is written to it",
        table.name
    ))
    .hint(format!("give it a primary key, or {}", catalog::grant(other, "LOCK TABLES", &schema)?)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn files_are_ordered_by_number() {
        let position = |file| super::place(file, "4", 0).unwrap().position;
        assert!(position("my.bin.999999") < position("my.bin.1000000"));
        assert_eq!(super::place("my.bin.1000000", "4", 0).unwrap().file(), "my.bin.1000000");
    }
}
