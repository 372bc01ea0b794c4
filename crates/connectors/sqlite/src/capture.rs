//! Capturing changes from SQLite, which has one writer at a time and no log to read.

use towpath_core::{Column, Error, Log, Owner, Result, Table, TableName};
use towpath_sql::{Capturing, ChangeTable, Dialect, Pool, Session, Triggers};

use crate::dialect::Sqlite;
use crate::session::File;

impl Capturing for Sqlite {
    const CLOCK: &str = "SELECT strftime('%Y-%m-%d %H:%M:%f'), 0";
    const BEGIN_LOCKING: &[&str] = &[Self::SYNTAX.begin];
    const LOCK_FREE_ROWS: &str = "";

    fn server_log<'a>(_: &'a Pool<Self>, _: &Owner, _: Option<&'static str>) -> Result<Box<dyn Log + 'a>> {
        Err(Error::usage("SQLite has no log of changes").hint("`capture: trigger` sees the same changes"))
    }

    /// No writer can overtake another.
    fn open_transactions(_: &mut File) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }

    /// Any other key may be NULL, or of mixed types.
    fn can_cut(column: &Column, parts: usize) -> bool {
        parts == 1
            && column.declared_in(Self::SYNTAX.system).is_some_and(|declared| declared.eq_ignore_ascii_case("integer"))
    }

    fn changes_per_day(_: &mut File, _: &Table) -> Result<Option<u64>> {
        Ok(None)
    }
}

/// For each unique index, the condition that a row of `t` collides with `NEW` in it. `None` for one on an expression.
fn collisions(file: &mut File, table: &Table) -> Result<Vec<Option<String>>> {
    let parts = file.query(&format!(
        r#"SELECT i.name, c.name, c.coll FROM pragma_index_list({}) i, pragma_index_xinfo(i.name) c WHERE i."unique" AND c.key"#,
        Sqlite::string(&table.name.name)
    ))?;
    let equal = |name: &str, collation: &str| {
        (!name.is_empty())
            .then(|| format!("t.{0} = NEW.{0} COLLATE {1}", Sqlite::quote(name), Sqlite::quote(collation)))
    };
    let all = |parts: Option<Vec<String>>| parts.map(|parts| format!("({})", parts.join(" AND ")));
    let indexes = parts
        .chunk_by(|a, b| a[0] == b[0])
        .map(|index| all(index.iter().map(|part| equal(&part[1], &part[2])).collect()));
    // An INTEGER PRIMARY KEY has no index.
    let key = (table.key.len() == 1).then(|| all(table.key.iter().map(|name| equal(name, "BINARY")).collect()));
    Ok(indexes.chain(key).collect())
}

impl Triggers for Sqlite {
    const BEGIN_SNAPSHOT: &[&str] = &["BEGIN"];

    fn check_triggers(file: &mut File, table: &Table) -> Result<()> {
        match file.value(&format!("SELECT type FROM pragma_table_list({})", Self::string(&table.name.name)))?.as_deref()
        {
            Some("table") => Ok(()),
            _ => Err(Error::usage(format!("{} is not a plain table, so it can have no triggers", table.name))
                .hint("use `capture: diff`")),
        }
    }

    fn hold(file: &mut File, _table: &TableName) -> Result<()> {
        file.execute("BEGIN IMMEDIATE").map(drop)
    }

    /// REPLACE removes the rows in its way and fires no trigger for them. So those rows are noted as suspects
    /// before each write, and as deleted if the write then happens.
    fn install(file: &mut File, changes: &ChangeTable) -> Result<()> {
        let (log, table, holders) = (Self::table(&changes.name), Self::table(&changes.source.name), changes.holders());
        let (now, collisions) = ("strftime('%Y-%m-%d %H:%M:%f')", collisions(file, changes.source)?);
        let record = |op, row| {
            format!("INSERT INTO {log} (op, at, {holders}) VALUES ('{op}', {now}, {});", changes.values::<Self>(row))
        };
        let same = |a: &dyn Fn(usize, &str) -> String, b: &str| {
            let names = changes.source.column_names().map(Self::quote).enumerate();
            let equal = names.map(|(at, name)| format!("{} IS {b}.{name} COLLATE BINARY", a(at, &name)));
            equal
                .collect::<Vec<_>>()
                .chunks(32)
                .map(|some| format!("({})", some.join(" AND ")))
                .collect::<Vec<_>>()
                .join(" AND ")
        };
        let in_the_way = collisions.iter().flatten().cloned().chain(["0".to_owned()]).collect::<Vec<_>>().join(" OR ");
        let suspect = |unless: &str| {
            format!(
                "DELETE FROM {log} WHERE op = 'S'; INSERT INTO {log} (op, at, {holders}) SELECT 'S', {now}, {} FROM {table} t WHERE ({in_the_way}){unless};",
                changes.values::<Self>("t")
            )
        };
        let held = |at, _: &str| format!("{log}.c{at}");
        // Before an insert, a key that SQLite is to choose reads as -1.
        let key = changes
            .source
            .key_positions()
            .into_iter()
            .map(|at| format!("t.{} IS {log}.c{at}", Self::quote(&changes.source.columns[at].name)));
        let located = key.reduce(|all, part| format!("{all} AND {part}")).unwrap_or(in_the_way.clone());
        // A partial index may have let a suspect stay. One that is the new row's twin cannot have.
        let mut convict = format!(
            "UPDATE {log} SET op = 'D' WHERE op = 'S' AND (({}) OR NOT EXISTS (SELECT 1 FROM {table} t WHERE ({located}) AND {})); DELETE FROM {log} WHERE op = 'S';",
            same(&held, "NEW"),
            same(&held, "t")
        );
        if collisions.contains(&None) {
            convict += &format!("INSERT INTO {log} (op, at) VALUES ('X', {now});");
        }
        let triggers = [
            ("bi", "BEFORE INSERT", suspect("")),
            ("bu", "BEFORE UPDATE", suspect(&format!(" AND NOT ({})", same(&|_, name| format!("t.{name}"), "OLD")))),
            ("i", "AFTER INSERT", format!("{convict} {}", record('I', "NEW"))),
            ("u", "AFTER UPDATE", format!("{convict} {} {}", record('B', "OLD"), record('U', "NEW"))),
            (
                "d",
                "AFTER DELETE",
                format!("DELETE FROM {log} WHERE op = 'S' AND {}; {}", same(&held, "OLD"), record('D', "OLD")),
            ),
        ];
        let named = |ending: &str| Self::quote(&format!("{}_{ending}", changes.name.name));
        let triggers = triggers.map(|(ending, when, body)| {
            format!("CREATE TRIGGER {} {when} ON {table} BEGIN {body} END;", named(ending))
        });
        let sql = format!(
            "CREATE TABLE {log} (entry INTEGER PRIMARY KEY AUTOINCREMENT, op TEXT, at DATETIME, {}); \
             CREATE INDEX {} ON {log} (op) WHERE op = 'S'; {} COMMIT",
            changes.definitions::<Self>(),
            named("s"),
            triggers.concat()
        );
        file.execute(&sql).map(drop)
    }

    fn installed(file: &mut File, _schema: Option<&str>) -> Result<Vec<String>> {
        Ok(ChangeTable::of_triggers(&file.query("SELECT name FROM sqlite_schema WHERE type = 'trigger'")?.concat()))
    }

    fn last_entry(file: &mut File, change_table: &TableName) -> Result<i64> {
        let sql = format!("SELECT seq FROM sqlite_sequence WHERE name = {}", Self::string(&change_table.name));
        Ok(file.value(&sql)?.and_then(|last| last.parse().ok()).unwrap_or(0))
    }

    fn remove(file: &mut File, change_table: &TableName) -> Result<()> {
        let drops: String =
            triggers(file, change_table)?.iter().map(|row| format!("DROP TRIGGER {};", Self::quote(&row[0]))).collect();
        file.execute(&format!("BEGIN IMMEDIATE; {drops} DROP TABLE IF EXISTS {}; COMMIT", Self::table(change_table)))
            .map(drop)
    }

    fn signature(file: &mut File, table: &TableName, change_table: &TableName) -> Result<String> {
        let indexes =
            format!(r#"SELECT name FROM pragma_index_list({}) WHERE "unique" ORDER BY 1"#, Self::string(&table.name));
        // The newest trigger fires first, and ours must see a row before another writes it again.
        let others = format!(
            "SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {} COLLATE NOCASE AND instr(name, '_towpath_') <> 1",
            Self::string(&table.name)
        );
        let facts = [triggers(file, change_table)?, file.query(&indexes)?, file.query(&others)?].concat().concat();
        Ok(towpath_core::names::digest(&facts.join(" ")))
    }
}

/// The name of each trigger that fills a change table, and that of its own table.
fn triggers(file: &mut File, change_table: &TableName) -> Result<Vec<Vec<String>>> {
    let start = Sqlite::string(&change_table.name);
    file.query(&format!(
        "SELECT name, tbl_name FROM sqlite_schema WHERE type = 'trigger' AND instr(name, {start}) = 1 ORDER BY 1"
    ))
}
