//! What the captures that query ask of PostgreSQL.

use towpath_core::{Column, Log, Owner, Result, Table, Type};
use towpath_sql::{Capturing, Dialect, Pool, Session};

use crate::client::Client;
use crate::dialect::Postgres;
use crate::{catalog, replication, types};

impl Capturing for Postgres {
    /// Our sessions run in UTC, so the server's own zone is the one that they would be reset to.
    const CLOCK: &str = "SELECT now(), min(extract(epoch FROM (t AT TIME ZONE reset_val) - (t AT TIME ZONE 'UTC')))::int \
        FROM pg_settings, unnest(ARRAY[now(), now() + '2 hours']) t WHERE name = 'TimeZone'";
    const BEGIN_LOCKING: &[&str] = &["BEGIN ISOLATION LEVEL READ COMMITTED"];
    const LOCK_FREE_ROWS: &str = " FOR NO KEY UPDATE SKIP LOCKED";

    fn server_log<'a>(pool: &'a Pool<Self>, owner: &Owner, _: Option<&'static str>) -> Result<Box<dyn Log + 'a>> {
        Ok(Box::new(replication::Replication::new(pool, owner)))
    }

    fn uninstall_log(client: &mut Client, id: Option<&str>) -> Result<Vec<String>> {
        replication::uninstall(client, id)
    }

    fn rewriting_triggers(table: &Table) -> Option<String> {
        let name = Self::string(&Self::table(&table.name));
        Some(format!(
            "SELECT tgname FROM pg_trigger WHERE tgrelid = {name}::regclass AND tgtype & 3 = 3 AND tgenabled IN ('O', 'A')"
        ))
    }

    /// Those that have not written yet count too, as `now()` is the time at which they began.
    fn open_transactions(client: &mut Client) -> Result<Option<Vec<String>>> {
        let open = client.query(
            "SELECT pid || ' ' || virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'virtualxid' AND granted \
             AND datname = current_database() AND usesysid IS NOT NULL AND application_name <> 'towpath' \
             UNION SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()",
        )?;
        Ok(Some(open.concat()))
    }

    fn can_cut(column: &Column, _parts: usize) -> bool {
        let is_plain_text = ["text", "character varying", "character"].contains(&types::type_name(column).as_str());
        is_plain_text
            || column.ty.is_integer()
            || column.ty.has_date()
            || matches!(column.ty, Type::Uuid | Type::Binary | Type::Numeric)
            || types::type_name(column) == "numeric"
    }

    fn changes_per_day(client: &mut Client, table: &Table) -> Result<Option<u64>> {
        // The rows that filled the table say nothing of its pace.
        let sql = format!(
            "SELECT (sum(n_tup_upd + n_tup_del) / greatest(1, extract(epoch FROM now() - coalesce( \
             (SELECT stats_reset FROM pg_stat_database WHERE datname = current_database()), pg_postmaster_start_time())) / 86400))::bigint \
             FROM pg_stat_all_tables WHERE relid IN ({})",
            catalog::family(&catalog::oid(&table.name))
        );
        Ok(client.value(&sql)?.and_then(|count| count.parse().ok()))
    }
}
