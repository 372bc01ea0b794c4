//! What the captures that query ask of MySQL.

use towpath_core::{Column, Log, Owner, Result, Table, Type};
use towpath_sql::{Capturing, Dialect, Pool, Session};

use crate::binlog::Binlog;
use crate::client::Client;
use crate::dialect::MySql;
use crate::{catalog, types};

impl Capturing for MySql {
    const CLOCK: &str = "SELECT UTC_TIMESTAMP(6), MIN(TIMESTAMPDIFF(SECOND, t, CONVERT_TZ(t, '+00:00', @@global.time_zone))) \
        FROM (SELECT UTC_TIMESTAMP() AS t UNION SELECT UTC_TIMESTAMP() + INTERVAL 2 HOUR) moments";
    const BEGIN_LOCKING: &[&str] = &["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN"];
    const LOCK_FREE_ROWS: &str = " FOR UPDATE SKIP LOCKED";

    fn server_log<'a>(pool: &'a Pool<Self>, _: &Owner, bound_for: Option<&'static str>) -> Result<Box<dyn Log + 'a>> {
        Ok(Box::new(Binlog::new(pool, bound_for == Some(Self::SYNTAX.system))))
    }

    fn rewriting_triggers(table: &Table) -> Option<String> {
        Some(format!(
            "SELECT trigger_name FROM information_schema.triggers WHERE action_timing = 'BEFORE' AND event_object_schema = {} AND event_object_table = {}",
            crate::catalog::schema(table.name.schema.as_deref()),
            Self::string(&table.name.name)
        ))
    }

    /// Its list needs a privilege, and comes from a cache that may be old.
    fn open_transactions(_: &mut Client) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// An ENUM sorts by position but compares by label.
    fn can_cut(column: &Column, _parts: usize) -> bool {
        let word = types::type_name(column);
        word.ends_with("int")
            || word.ends_with("char")
            || word.ends_with("binary")
            || (word == "decimal" && column.ty != Type::Numeric)
            || column.ty.has_date()
    }

    fn changes_per_day(client: &mut Client, table: &Table) -> Result<Option<u64>> {
        let uptime = client
            .query("SHOW GLOBAL STATUS LIKE 'Uptime'")?
            .concat()
            .pop()
            .and_then(|seconds| seconds.parse::<u64>().ok());
        // The rows that filled the table say nothing of its pace. The schema may be off, or hidden.
        let changed = client.value(&format!(
            "SELECT count_update + count_delete FROM performance_schema.table_io_waits_summary_by_table WHERE object_schema = {} AND object_name = {}",
            catalog::schema(table.name.schema.as_deref()),
            Self::string(&table.name.name)
        ));
        let changed = changed.ok().flatten().and_then(|count| count.parse::<u64>().ok());
        Ok(changed.zip(uptime).map(|(changed, seconds)| changed * 86_400 / seconds.max(86_400)))
    }
}
