//! The triggers that fill a change table.

use towpath_core::{Error, Result, Table, TableName, names};
use towpath_sql::{ChangeTable, Dialect, Session, Triggers};

use crate::client::Client;
use crate::dialect::MySql;
use crate::{cascades, catalog};

const NO_PRIVILEGE: u16 = 1227;
const NO_SUCH_TABLE: u16 = 1146;

/// Writers queue behind a statement that waits for their table.
fn briefly(client: &mut Client, statements: &[String]) -> Result<()> {
    client.execute("SET lock_wait_timeout = 1")?;
    let done = statements.iter().try_for_each(|sql| client.execute(sql).map(drop));
    client.execute("SET lock_wait_timeout = DEFAULT").and(done)
}

/// The schema, name and table of each trigger that fills a change table.
fn triggers(client: &mut Client, change_table: &TableName) -> Result<Vec<Vec<String>>> {
    client.query(&format!(
        "SELECT trigger_schema, trigger_name, event_object_table FROM information_schema.triggers WHERE LEFT(trigger_name, {}) = {} ORDER BY 1, 2",
        change_table.name.len(),
        MySql::string(&change_table.name)
    ))
}

/// InnoDB's numbers for a table and its partitions. TRUNCATE, which fires no trigger, gives it new ones, and so does
/// adding or dropping a column.
fn storage(client: &mut Client, table: &TableName) -> Result<Vec<String>> {
    let (schema, name) = cascades::full_name(client, table)?;
    let spelled = [schema, name].map(|part| match client.is_mariadb {
        true => format!("CAST(CONVERT({} USING filename) AS BINARY)", MySql::string(&part)),
        false => MySql::string(&part),
    });
    let (list, path) = (
        if client.is_mariadb { "innodb_sys_tables" } else { "innodb_tables" },
        format!("CONCAT({}, '/', {})", spelled[0], spelled[1]),
    );
    Ok(client
        .query(&format!(
            "SELECT * FROM information_schema.{list} WHERE SUBSTRING_INDEX(name, '#', 1) = {path} ORDER BY table_id"
        ))?
        .concat())
}

/// The condition that an update has happened. MariaDB also fires the trigger for a row that UPDATE IGNORE has left alone.
fn is_updated(table: &Table, name: &str) -> String {
    let key = |a: &str, b: &str| {
        table.key.iter().map(|name| format!("{a}.{0} = {b}.{0}", MySql::quote(name))).collect::<Vec<_>>().join(" AND ")
    };
    let stored = table.columns.iter().filter(|column| !column.generated);
    let is_new = stored
        .map(|column| format!(" AND CAST(t.{0} AS BINARY) <=> CAST(NEW.{0} AS BINARY)", MySql::quote(&column.name)));
    format!(
        "EXISTS (SELECT 1 FROM {name} t WHERE {}{}) AND (({}) OR NOT EXISTS (SELECT 1 FROM {name} t WHERE {}))",
        key("t", "NEW"),
        is_new.collect::<String>(),
        key("OLD", "NEW"),
        key("t", "OLD")
    )
}

impl Triggers for MySql {
    const BEGIN_SNAPSHOT: &[&str] =
        &["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"];

    fn check_triggers(client: &mut Client, table: &Table) -> Result<()> {
        catalog::check_transactional(client, &table.name, "so its triggers would record writes that fail")?;
        match storage(client, &table.name) {
            Err(_) if client.error_code == NO_PRIVILEGE => {
                return Err(Error::failed("this user could not notice a TRUNCATE")
                    .hint(catalog::grant(client, "PROCESS", "*.*")?));
            }
            listed => listed?,
        };
        let grants = client.query("SHOW GRANTS")?.concat();
        let has = |privilege: &str, on: &str| {
            grants
                .iter()
                .any(|grant| (grant.contains(privilege) || grant.contains("ALL PRIVILEGES")) && grant.contains(on))
        };
        if !has("TRIGGER", " ON ") {
            let schema = Self::quote(&cascades::full_name(client, &table.name)?.0);
            let grant = catalog::grant(client, "CREATE, DROP, TRIGGER, INSERT, DELETE", &format!("{schema}.*"))?;
            return Err(Error::failed("this user may not install triggers").hint(grant));
        }
        if client.value("SELECT @@log_bin AND NOT @@log_bin_trust_function_creators")?.as_deref() == Some("1")
            && !has("SUPER", " *.* ")
        {
            return Err(Error::failed("with the binlog on, the server lets only a user with SUPER install triggers")
                .hint("run SET GLOBAL log_bin_trust_function_creators = 1"));
        }
        Ok(())
    }

    /// A trigger that fails, as after an ALTER TABLE, notes that and lets the write go on.
    fn install(client: &mut Client, changes: &ChangeTable) -> Result<()> {
        let source = cascades::full_name(client, &changes.source.name)?;
        let log = Self::table(&TableName { schema: Some(source.0.clone()), ..changes.name.clone() });
        let missed = format!("INSERT INTO {log} (op, at) VALUES ('X', UTC_TIMESTAMP(6))");
        let record = |entry, op, row| {
            format!(
                "INSERT INTO {log} (entry, op, at, {}) VALUES ({entry}, '{op}', UTC_TIMESTAMP(6), {});",
                changes.holders(),
                changes.values::<Self>(row)
            )
        };
        let mut update = record("NULL", 'B', "OLD") + &record("LAST_INSERT_ID()", 'U', "NEW");
        if client.is_mariadb && !changes.source.key.is_empty() {
            update = format!(
                "IF {} THEN {update} ELSE {missed}; END IF;",
                is_updated(changes.source, &Self::table(&cascades::qualified(&source)))
            );
        }
        let mut triggers = vec![
            (source.clone(), "INSERT", record("NULL", 'I', "NEW")),
            (source.clone(), "UPDATE", update),
            (source.clone(), "DELETE", record("NULL", 'D', "OLD")),
        ];
        for cascade in cascades::reaching(client, &source)? {
            let same = cascade
                .referred
                .iter()
                .map(|name| format!("CAST(OLD.{0} AS BINARY) <=> CAST(NEW.{0} AS BINARY)", Self::quote(name)));
            let if_changed = format!("IF NOT ({}) THEN {missed}; END IF;", same.collect::<Vec<_>>().join(" AND "));
            triggers.extend(cascade.on_delete.then(|| (cascade.parent.clone(), "DELETE", format!("{missed};"))));
            triggers.extend(cascade.on_update.then_some((cascade.parent, "UPDATE", if_changed)));
        }
        let mut statements = vec![format!(
            "CREATE TABLE {log} (entry BIGINT NOT NULL AUTO_INCREMENT, op CHAR(1) NOT NULL, at DATETIME(6), {}, PRIMARY KEY (entry, op)){}",
            changes.definitions::<Self>(),
            Self::SYNTAX.table_options
        )];
        statements.extend(triggers.into_iter().enumerate().map(|(at, (table, event, body))| {
            let name = Self::table(&cascades::qualified(&(table.0.clone(), format!("{}_{at}", changes.name.name))));
            let table = Self::table(&cascades::qualified(&table));
            format!("CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION, SQLWARNING \
                 BEGIN DECLARE EXIT HANDLER FOR {NO_SUCH_TABLE} BEGIN END; {missed}; END; {body} END")
        }));
        briefly(client, &statements)
    }

    fn installed(client: &mut Client, schema: Option<&str>) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {}",
            catalog::schema(schema)
        );
        Ok(ChangeTable::of_triggers(&client.query(&sql)?.concat()))
    }

    /// The catalog's own figure may be a day old.
    fn last_entry(client: &mut Client, change_table: &TableName) -> Result<i64> {
        let definition = client.query(&format!("SHOW CREATE TABLE {}", Self::table(change_table)))?.concat().concat();
        let next = definition
            .rsplit_once(" AUTO_INCREMENT=")
            .and_then(|(_, rest)| rest.split(' ').next()?.parse::<i64>().ok());
        Ok(next.unwrap_or(1) - 1)
    }

    fn remove(client: &mut Client, change_table: &TableName) -> Result<()> {
        let drop =
            |row: &Vec<String>| format!("DROP TRIGGER IF EXISTS {}.{}", Self::quote(&row[0]), Self::quote(&row[1]));
        let mut statements: Vec<_> = triggers(client, change_table)?.iter().map(drop).collect();
        statements.push(format!("DROP TABLE IF EXISTS {}", Self::table(change_table)));
        briefly(client, &statements)
    }

    fn signature(client: &mut Client, table: &TableName, change_table: &TableName) -> Result<String> {
        let source = cascades::full_name(client, table)?;
        let parents = cascades::reaching(client, &source)?.into_iter().map(|cascade| cascade.parent.1).collect();
        // MariaDB's InnoDB shows no sign of a column that was dropped and added again.
        let defined = format!(
            "SELECT create_time FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
            Self::string(&source.0),
            Self::string(&source.1)
        );
        let defined = if client.is_mariadb { client.query(&defined)?.concat() } else { Vec::new() };
        Ok(names::digest(
            &[triggers(client, change_table)?.concat(), storage(client, table)?, parents, defined].concat().join(" "),
        ))
    }

    /// A walk through the table would wait for the entries that are not committed.
    fn delete_entries(change_table: &TableName) -> String {
        format!("DELETE {0} FROM {0} FORCE INDEX (PRIMARY)", Self::table(change_table))
    }
}
