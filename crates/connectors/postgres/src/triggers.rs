//! The trigger that fills a change table.

use towpath_core::{Error, Result, Table, TableName, names};
use towpath_sql::{ChangeTable, Dialect, Session, Triggers};

use crate::catalog;
use crate::client::Client;
use crate::dialect::Postgres;

/// Writers queue behind a statement that waits for their table.
const BEGIN_BRIEFLY: &str = "BEGIN; SET LOCAL lock_timeout = 1000; SET LOCAL synchronous_commit TO DEFAULT";
/// Types from here on are a database's own.
const FIRST_OWN_OID: u32 = 16_384;

/// Triggers fire in the order of their names. Ours must see a row before another writes it again.
fn trigger_name(change_table: &TableName) -> String {
    format!("0{}", change_table.name)
}

impl Triggers for Postgres {
    const BEGIN_SNAPSHOT: &[&str] = &["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"];

    fn check_triggers(client: &mut Client, table: &Table) -> Result<()> {
        catalog::check_capturable(client, &table.name)?;
        let schema = catalog::schema(table.name.schema.as_deref());
        let sql = format!(
            "SELECT format('GRANT CREATE ON SCHEMA %I TO %I', {schema}, current_user) WHERE NOT has_schema_privilege({schema}, 'CREATE')"
        );
        client.value(&sql)?.map_or(Ok(()), |grant| {
            Err(Error::failed("this user may not make a change table").hint(format!("run {grant}")))
        })
    }

    fn hold(client: &mut Client, table: &TableName) -> Result<()> {
        client.execute(&format!("{BEGIN_BRIEFLY}; LOCK {} IN SHARE ROW EXCLUSIVE MODE", Self::table(table))).map(drop)
    }

    /// The function checks the columns before it names them, so that no ALTER TABLE can make a write fail.
    fn install(client: &mut Client, changes: &ChangeTable) -> Result<()> {
        let (source, holders) = (changes.source, changes.holders());
        let schema = client.value(&format!("SELECT {}", catalog::schema(changes.name.schema.as_deref())))?;
        let (log, table) = (Self::table(&TableName { schema, ..changes.name.clone() }), Self::table(&source.name));
        let types = format!(
            "SELECT string_agg(atttypid || ' ' || atttypmod, ' ' ORDER BY attname) FROM pg_attribute WHERE attname IN ({}) AND attrelid =",
            source.column_names().map(Self::string).collect::<Vec<_>>().join(", ")
        );
        let expected =
            Self::string(&client.value(&format!("{types} {}", catalog::oid(&source.name)))?.unwrap_or_default());
        // A column of a database's own type would keep that type from being dropped.
        let mut definitions = Vec::new();
        for (at, column) in source.columns.iter().enumerate() {
            let declared = column.declared_in(Self::SYNTAX.system).unwrap_or_default();
            let is_own =
                client.value(&format!("SELECT to_regtype({})::oid >= {FIRST_OWN_OID}", Self::string(declared)))?;
            definitions.push(format!("c{at} {}", if is_own.as_deref() == Some("f") { declared } else { "text" }));
        }
        let row = |op, row| format!("(_entry, '{op}', clock_timestamp(), {})", changes.values::<Self>(row));
        let insert = format!("INSERT INTO {log} (entry, op, at, {holders}) VALUES");
        // A partition that is new may be dropped again, with its rows, before a run has seen it.
        let known = client.query(&catalog::family(&catalog::oid(&source.name)))?.concat().join(",");
        let missed = format!("INSERT INTO {log} (entry, op, at) VALUES (_entry, 'X', clock_timestamp())");
        let body = format!(
            "DECLARE _entry bigint := nextval(pg_get_serial_sequence({}, 'entry')); BEGIN \
             IF ({types} TG_RELID) IS DISTINCT FROM {expected} THEN {missed}; RETURN NULL; \
             ELSIF TG_OP = 'INSERT' THEN {insert} {}; ELSIF TG_OP = 'DELETE' THEN {insert} {}; ELSE {insert} {}, {}; \
             END IF; IF TG_RELID <> ALL ('{{{known}}}'::oid[]) THEN {missed}; END IF; RETURN NULL; END",
            Self::string(&log),
            row('I', "NEW"),
            row('D', "OLD"),
            row('B', "OLD"),
            row('U', "NEW"),
        );
        let trigger = Self::quote(&trigger_name(&changes.name));
        // The trigger's condition makes it depend on the change table, which then cannot be dropped without it.
        let sql = format!(
            "CREATE TABLE {log} (entry bigserial, op text COLLATE \"C\", at timestamptz, {}, PRIMARY KEY (entry, op)); \
             CREATE FUNCTION {log}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp \
             SET TimeZone = 'UTC' SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres' SET extra_float_digits = 3 AS {}; \
             REVOKE ALL ON FUNCTION {log}() FROM PUBLIC; \
             CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW WHEN ({}::regclass IS NOT NULL) EXECUTE FUNCTION {log}(); \
             ALTER TABLE {table} ENABLE ALWAYS TRIGGER {trigger}; COMMIT",
            definitions.join(", "),
            Self::string(&body),
            Self::string(&log)
        );
        client.execute(&sql).map(drop)
    }

    fn installed(client: &mut Client, schema: Option<&str>) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT proname FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = {} AND prorettype = 'trigger'::regtype",
            catalog::schema(schema)
        );
        Ok(client.query(&sql)?.concat())
    }

    fn last_entry(client: &mut Client, change_table: &TableName) -> Result<i64> {
        let sql = format!(
            "SELECT pg_sequence_last_value(pg_get_serial_sequence({}, 'entry'))",
            Self::string(&Self::table(change_table))
        );
        Ok(client.value(&sql)?.and_then(|last| last.parse().ok()).unwrap_or(0))
    }

    fn remove(client: &mut Client, change_table: &TableName) -> Result<()> {
        let log = Self::table(change_table);
        client
            .execute(&format!(
                "{BEGIN_BRIEFLY}; DROP FUNCTION IF EXISTS {log}() CASCADE; DROP TABLE IF EXISTS {log}; COMMIT"
            ))
            .map(drop)
    }

    /// TRUNCATE and a rewrite give a table a new file, and disabling a trigger gives its row a new version.
    fn signature(client: &mut Client, table: &TableName, change_table: &TableName) -> Result<String> {
        let facts = client.query(&format!(
            "SELECT c.oid, relfilenode, relnatts, t.xmin FROM pg_class c LEFT JOIN pg_trigger t ON tgrelid = c.oid AND tgname = {} WHERE c.oid IN ({}) ORDER BY 1",
            Self::string(&trigger_name(change_table)),
            catalog::family(&catalog::oid(table))
        ))?;
        Ok(names::digest(&facts.concat().join(" ")))
    }
}
