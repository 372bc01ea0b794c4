//! A flow's slot and publication, which have one name.

use std::time::Duration;

use towpath_core::{Error, Owner, Position, Result, Table, TableName};
use towpath_sql::{Dialect, Session};

use crate::catalog;
use crate::client::Client;
use crate::dialect::Postgres;

const PAUSE: Duration = Duration::from_millis(20);
/// The times that a dead run's connection is waited for, until the server has noticed.
pub const RELEASE_WAITS: u32 = 250;

pub struct Slot {
    pub name: String,
}

pub fn lost(why: impl Into<String>) -> Error {
    Error::failed(why)
        .detail("changes may be missing, so the flow does not go on")
        .hint("--full-refresh takes a new snapshot, and applies the difference")
}

fn number(text: Option<String>) -> Result<u64> {
    text.and_then(|text| text.parse().ok()).ok_or_else(|| Error::failed("the server gave no position in its WAL"))
}

/// The end of a record that follows every commit so far. It is on disk, as only that is streamed.
pub fn flushed(client: &mut Client) -> Result<u64> {
    match client.value("SELECT lsn - '0/0' FROM pg_current_wal_insert_lsn() lsn WHERE lsn <= pg_current_wal_flush_lsn()")? {
        None => number(client.value(
            "BEGIN; SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'towpath', '') - '0/0'; COMMIT",
        )?),
        lsn => number(lsn),
    }
}

/// Waits for the transactions that are writing these tables now: for all, or for those that may be committing.
pub fn await_writers(client: &mut Client, tables: &[TableName], all: bool) -> Result<()> {
    const COMMITTING_PAUSES: u32 = 10;
    let oids = tables.iter().map(catalog::oid).collect::<Vec<_>>().join(", ");
    let sql = format!(
        "SELECT virtualtransaction, state LIKE 'idle in%' OR pid IS NULL, wait_event IN ('SyncRep', 'WALSync', 'WALWrite') \
         FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) WHERE granted AND mode = 'RowExclusiveLock' \
         AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation IN \
         (SELECT coalesce(relid, root) FROM unnest(ARRAY[{oids}]::regclass[]) root LEFT JOIN pg_partition_tree(root) ON true)"
    );
    let mut awaited = client.query(&sql)?;
    for pauses in 0.. {
        if awaited.is_empty() {
            break;
        }
        std::thread::sleep(PAUSE);
        let is_awaited = |now: &Vec<String>| {
            awaited.iter().any(|before| before[0] == now[0])
                && (all || now[2] == "t" || (now[1] != "t" && pauses < COMMITTING_PAUSES))
        };
        awaited = client.query(&sql)?.into_iter().filter(is_awaited).collect();
    }
    Ok(())
}

fn drop_slot(client: &mut Client, name: &str) -> Result<()> {
    let sql = format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {}",
        Postgres::string(name)
    );
    for _ in 0..RELEASE_WAITS {
        match client.execute(&sql) {
            Err(error) if error.message.contains("is active") => std::thread::sleep(PAUSE),
            done => return done.map(drop),
        }
    }
    Err(Error::failed(format!("a run is reading the slot {name}")).hint("stop that run first"))
}

pub fn uninstall(client: &mut Client, id: Option<&str>) -> Result<Vec<String>> {
    let own = format!("~ ('^towpath_.*_' || {} || '$')", id.map_or("'[0-9a-f]{16}'".to_owned(), Postgres::string));
    let mut removed = Vec::new();
    for name in client
        .query(&format!(
            "SELECT slot_name FROM pg_replication_slots WHERE database = current_database() AND slot_name {own}"
        ))?
        .concat()
    {
        drop_slot(client, &name)?;
        removed.push(format!("replication slot {name}"));
    }
    for name in client.query(&format!("SELECT pubname FROM pg_publication WHERE pubname {own}"))?.concat() {
        client.execute(&format!("DROP PUBLICATION {}", Postgres::quote(&name)))?;
        removed.push(format!("publication {name}"));
    }
    Ok(removed)
}

impl Slot {
    pub fn of(owner: &Owner) -> Self {
        let plain = owner.flow.chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == '_').take(30);
        Self { name: format!("towpath_{}_{}", plain.collect::<String>().to_lowercase(), owner.id) }
    }

    pub fn check(&self, client: &mut Client, tables: &[Table]) -> Result<()> {
        let needs = [
            ("NOT pg_is_in_recovery()", "the server is a standby", "'connect to the primary'"),
            (
                "current_setting('wal_level') = 'logical'",
                "the server's wal_level is not logical",
                "'run ALTER SYSTEM SET wal_level = logical, and restart the server'",
            ),
            (
                "EXISTS (SELECT FROM pg_roles WHERE pg_has_role(oid, 'USAGE') AND (rolname = 'rds_replication' OR (rolname = current_user AND (rolsuper OR rolreplication))))",
                "this user may not replicate",
                "format('run ALTER ROLE %I REPLICATION', current_user)",
            ),
            (
                "has_database_privilege(current_database(), 'CREATE')",
                "this user may not create a publication",
                "format('run GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)",
            ),
            (
                &format!(
                    "(SELECT count(*) FROM pg_replication_slots WHERE slot_name <> '{}') < current_setting('max_replication_slots')::int",
                    self.name
                ),
                "the server has no free replication slot",
                "'raise max_replication_slots, or remove unused slots with `towpath uninstall`'",
            ),
        ];
        for (need, problem, hint) in needs {
            client
                .value(&format!("SELECT {hint} WHERE NOT ({need})"))?
                .map_or(Ok(()), |hint| Err(Error::failed(problem).hint(hint)))?;
        }
        let mut alters = Vec::new();
        for table in tables {
            catalog::check_capturable(client, &table.name)?;
            alters.extend(missing_identities(client, table)?);
        }
        let error = Error::failed(
            "some tables are not logged, or the log would lack the key of a changed row; publishing such a table can make its updates fail",
        );
        if alters.is_empty() {
            Ok(())
        } else {
            Err(alters
                .into_iter()
                .fold(error, Error::detail)
                .hint("run these statements in the source, or leave those tables out with `exclude`"))
        }
    }

    /// Makes both anew, and returns where the slot starts. The server waits for the transactions that have written.
    pub fn create(&self, client: &mut Client) -> Result<u64> {
        let (name, options) =
            (&self.name, if client.version >= 13 { " WITH (publish_via_partition_root)" } else { "" });
        drop_slot(client, name)?;
        client.execute(&format!("BEGIN; SET LOCAL synchronous_commit TO DEFAULT; DROP PUBLICATION IF EXISTS {name}; CREATE PUBLICATION {name}{options}; COMMIT"))?;
        number(
            client
                .value(&format!("SELECT lsn - '0/0' FROM pg_create_logical_replication_slot('{name}', 'pgoutput')"))?,
        )
    }

    /// Refuses a slot that no longer has all that follows `position`.
    pub fn check_reaches(&self, client: &mut Client, position: Position) -> Result<()> {
        let name = &self.name;
        let slot = client.query(&format!(
            "SELECT confirmed_flush_lsn - '0/0', restart_lsn, EXISTS (SELECT FROM pg_publication WHERE pubname = '{name}' AND pubinsert AND pubupdate AND pubdelete AND pubtruncate) \
             FROM pg_replication_slots WHERE slot_name = '{name}'"
        ))?;
        match slot.first().map(Vec::as_slice) {
            Some([_, restart, _]) if restart.is_empty() => {
                Err(lost(format!("the server has removed WAL that the slot {name} needs")))
            }
            Some([confirmed, ..]) if confirmed.parse().is_ok_and(|lsn| super::before(lsn) > position) => {
                Err(lost(format!(
                    "the slot {name} is ahead of the target: it was made anew or moved, or the target was restored"
                )))
            }
            Some([.., is_published]) if is_published != "t" => {
                Err(lost(format!("the publication {name} is gone, or leaves some changes out")))
            }
            Some(_) => Ok(()),
            None => Err(lost(format!("the replication slot {name} is gone"))),
        }
    }

    fn has(&self, client: &mut Client, table: &TableName) -> Result<Option<bool>> {
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{}' AND prrelid = c.oid) \
             FROM pg_class c WHERE oid = {}",
            self.name,
            catalog::oid(table)
        );
        Ok(client.value(&sql)?.map(|has| has == "t"))
    }

    /// Adds the tables that the publication lacks, and says whether there were any.
    pub fn publish(&self, client: &mut Client, tables: &[Table]) -> Result<bool> {
        self.check(client, tables)?;
        let mut is_new = false;
        for table in tables {
            if self.has(client, &table.name)? == Some(false) {
                client.execute(&format!(
                    "ALTER PUBLICATION {} ADD TABLE {}",
                    self.name,
                    Postgres::table(&table.name)
                ))?;
                is_new = true;
            }
        }
        Ok(is_new)
    }

    pub fn publish_only(&self, client: &mut Client, tables: &[TableName]) -> Result<()> {
        let (name, oids) = (&self.name, tables.iter().map(catalog::oid).collect::<Vec<_>>().join(", "));
        let others = client.query(&format!(
            "SELECT prrelid::regclass FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid \
             WHERE pubname = '{name}' AND array_position(ARRAY[{oids}]::oid[], prrelid) IS NULL"
        ))?;
        others
            .concat()
            .iter()
            .try_for_each(|table| client.execute(&format!("ALTER PUBLICATION {name} DROP TABLE {table}")).map(drop))
    }
}

/// The statements that a table and its partitions need before the log has the earlier values of the flow's key.
fn missing_identities(client: &mut Client, table: &Table) -> Result<Vec<String>> {
    let key = table.key.iter().map(|name| Postgres::string(name)).collect::<Vec<_>>().join(", ");
    let sql = format!(
        "SELECT format(CASE relpersistence WHEN 'p' THEN 'ALTER TABLE %s REPLICA IDENTITY FULL;' ELSE 'ALTER TABLE %s SET LOGGED;' END, oid::regclass) \
         FROM pg_class c WHERE oid IN ({}) AND (relpersistence <> 'p' OR relreplident <> 'f' AND NOT ({} AND EXISTS (SELECT FROM pg_index \
         WHERE indrelid = c.oid AND indimmediate AND indisvalid AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END \
         AND ARRAY[{key}]::name[] <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey[0:indnkeyatts - 1])))))",
        catalog::family(&catalog::oid(&table.name)),
        !table.key.is_empty()
    );
    Ok(client.query(&sql)?.concat())
}
