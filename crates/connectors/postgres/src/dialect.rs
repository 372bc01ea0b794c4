use towpath_core::{Alteration, Column, Error, FileLock, Result, ScanRequest, Table, TableName, Type};
use towpath_sql::net::Address;
use towpath_sql::{Deletes, Dialect, Pool, References, Session, Settings, Snapshot, Syntax, definition, ranges};

use crate::client::Client;
use crate::{catalog, types};

/// Pages of 8 kB in one split: at most about 32 MB, and at least enough to be worth a connection.
const SPLIT_PAGES: std::ops::RangeInclusive<u64> = 256..=4096;

pub struct Postgres {
    pub address: Address,
}

impl Dialect for Postgres {
    type Session = Client;

    const SYNTAX: Syntax = Syntax {
        system: "PostgreSQL",
        quote: '"',
        name_bytes: 63,
        identity: "SELECT system_identifier, current_database(), current_schema() FROM pg_control_system()",
        read_uncommitted: None,
        begin: "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit TO DEFAULT; SET CONSTRAINTS ALL DEFERRED",
        unlock: Some("SELECT pg_advisory_unlock_all()"),
        null_safe_equal: ["ARRAY[", "] = ARRAY[", "]"],
        create_scratch: "CREATE UNLOGGED TABLE",
        insert_option: "OVERRIDING SYSTEM VALUE ",
        never_skip: "",
        table_options: "",
        long_text: "TEXT",
        on_same_id: "ON CONFLICT (id) DO UPDATE SET",
        updates_by_join: false,
        deletes: Deletes::Using,
        analyze: Some("ANALYZE"),
        stages_privately: false,
        times_are_text: false,
        transactional_ddl: true,
        clustered: false,
        settings: Some(Settings {
            own: crate::client::SETTINGS,
            servers_zone: "RESET TimeZone",
            time_types: ["timestamp without time zone", "timestamp with time zone"],
        }),
    };

    fn connect(&self, _for_writing: bool) -> Result<Client> {
        Client::connect(&self.address, false)
    }

    fn tables(&self, client: &mut Client, schema: Option<&str>) -> Result<Vec<String>> {
        catalog::tables(client, schema)
    }

    fn describe(&self, client: &mut Client, name: &TableName) -> Result<Option<Table>> {
        catalog::describe(client, name)
    }

    fn describe_query(&self, client: &mut Client, query: &str) -> Result<Vec<Column>> {
        catalog::describe_query(client, query)
    }

    fn references(&self, client: &mut Client, name: &TableName) -> Result<References> {
        catalog::references(client, name)
    }

    fn indexed_columns(name: &TableName) -> String {
        format!(
            "SELECT indexrelid, attname FROM pg_index, unnest(indkey) WITH ORDINALITY part(number, place) LEFT JOIN pg_attribute ON attrelid = {0} \
             AND attnum = number WHERE indrelid = {0} AND indpred IS NULL AND indisvalid ORDER BY 1, place",
            catalog::oid(name)
        )
    }

    fn declare(&self, client: &mut Client, incoming: &Table) -> Result<Vec<Column>> {
        let declare = |column: &Column| {
            let declaration = match column.declared_in(Self::SYNTAX.system) {
                Some(own) if types::known_type(own).is_some() || catalog::has_type(client, own)? => own.to_owned(),
                _ => types::declaration(column),
            };
            Ok(types::column(&column.name, &declaration, column.nullable))
        };
        incoming.columns.iter().map(declare).collect()
    }

    fn lock(&self, client: &mut Client, name: &TableName) -> Result<Option<FileLock>> {
        let (schema, table) = (catalog::schema(name.schema.as_deref()), Self::string(&name.name));
        let sql =
            format!("SELECT pg_try_advisory_lock(hashtextextended(concat('towpath ', {schema}, '.', {table}), 0))");
        if client.value(&sql)?.as_deref() == Some("t") { Ok(None) } else { Err(Error::busy(name)) }
    }

    fn check_writable(&self, client: &mut Client, name: &TableName) -> Result<()> {
        match client.value(&format!("SELECT relkind FROM pg_class WHERE oid = {}", catalog::oid(name)))?.as_deref() {
            Some("v" | "m") => Err(Error::failed(format!("{name} is a view, not a table"))),
            _ => Ok(()),
        }
    }

    fn alter(&self, client: &mut Client, table: &Table, alterations: &[Alteration]) -> Result<()> {
        for alteration in alterations {
            let Alteration::Widen(column) = alteration else { continue };
            catalog::check_unviewed(client, &table.name, &column.name)?;
        }
        let statements = alterations.iter().map(|alteration| {
            let change = match alteration {
                Alteration::Add(column) => format!("ADD {}", definition::<Self>(column)),
                Alteration::Rename { from, to } => format!("RENAME {} TO {}", Self::quote(from), Self::quote(to)),
                Alteration::AllowNull(name) => format!("ALTER {} DROP NOT NULL", Self::quote(name)),
                Alteration::Widen(column) => {
                    let (name, declared) =
                        (Self::quote(&column.name), column.declared_in(Self::SYNTAX.system).unwrap_or_default());
                    // A cast that is spelled out would cut text that is too long, and a float would gain digits.
                    let using = if column.ty == Type::Text {
                        String::new()
                    } else {
                        format!(" USING {name}::text::{declared}")
                    };
                    let was_alike = table
                        .column(&column.name)
                        .is_some_and(|old| old.ty.digits().is_some() && column.ty.is_number());
                    format!("ALTER {name} TYPE {declared}{}", if was_alike { "" } else { &using })
                }
            };
            format!("ALTER TABLE {} {change};", Self::table(&table.name))
        });
        client.execute(&statements.collect::<String>()).map(drop)
    }

    /// Splits by physical position, which needs no key, compares no values and cannot be skewed.
    fn snapshot<'a>(&self, pool: &'a Pool<Self>, request: &ScanRequest) -> Result<Snapshot<'a, Self>> {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        let (name, mut first) = (&request.table.name, pool.lease()?);
        // With a filter the server may have an index, which each split would have to walk again.
        if request.workers == 1 || first.version < 14 || request.filter != Default::default() {
            return Ok(Snapshot { sessions: vec![first], conditions: Vec::new() });
        }
        let oid = catalog::oid(name);
        let pages = first.value(&format!(
            "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int FROM pg_class \
             WHERE oid IN (SELECT {oid} UNION SELECT relid FROM pg_partition_tree({oid}))"
        ))?;
        let pages: u64 = pages.and_then(|pages| pages.parse().ok()).unwrap_or(0);
        let step = (pages / (request.workers as u64 * 4)).clamp(*SPLIT_PAGES.start(), *SPLIT_PAGES.end());
        let bounds: Vec<_> = (1..pages / step).map(|split| format!("'({},0)'", split * step)).collect();
        let mut sessions = Vec::new();
        if !bounds.is_empty() {
            // Each session touches the table, so that nothing can truncate or rewrite it between splits.
            let touch = format!("SELECT FROM {} LIMIT 0", Self::table(name));
            let id = first.value(&format!("{BEGIN}; {touch}; SELECT pg_export_snapshot()"))?.unwrap_or_default();
            let join = format!(
                "{BEGIN}; SET TRANSACTION SNAPSHOT {}; SET LOCAL lock_timeout = 1000; {touch}",
                Self::string(&id)
            );
            // A session that cannot connect or would queue behind a schema change is done without.
            let joined = (1..request.workers.min(bounds.len() + 1)).map_while(|_| {
                let mut session = pool.lease().ok()?;
                session.execute(&join).ok().map(|_| session)
            });
            sessions.extend(joined);
        }
        sessions.push(first);
        Ok(Snapshot { sessions, conditions: ranges("ctid", &bounds) })
    }

    fn select(column: &Column) -> String {
        let name = Self::quote(&column.name);
        match types::type_name(column).as_str() {
            "text" | "character varying" | "character" | "bpchar" => name,
            // Its cast to text would add a netmask.
            "inet" => format!("textin(inet_out({name}))"),
            "money" if column.ty == Type::Text => format!("{name}::numeric::text"),
            "money" => format!("{name}::numeric"),
            // As an instant is spelled everywhere else.
            "timestamp with time zone" if column.ty == Type::Text => format!("replace({name}::text, '+00', '+00:00')"),
            _ if column.ty.is_carried_as_text() => format!("{name}::text"),
            _ => name,
        }
    }

    fn compares(_column: &Column, _value: &str) -> bool {
        true
    }

    fn differs(column: &Column, a: &str, b: &str) -> String {
        // Some types have no equality, and others have one that overlooks a difference.
        let cast = if column.ty.is_carried_as_text() { "::text COLLATE \"C\"" } else { "" };
        format!("{a}{cast} IS DISTINCT FROM {b}{cast}")
    }

    fn folds(column: &Column) -> bool {
        types::type_name(column).ends_with("citext")
    }

    fn bytes(hex: &str) -> String {
        format!("'\\x{hex}'")
    }

    fn create_like(staging: &TableName, target: &Table, layout: &Table) -> Option<String> {
        let staging = Self::table(staging);
        let create = format!(
            "{} {staging} (LIKE {} INCLUDING CONSTRAINTS)",
            Self::SYNTAX.create_scratch,
            Self::table(&target.name)
        );
        let unfilled = target.column_names().filter(|name| !layout.column_names().any(|filled| filled == *name));
        let mut changes: Vec<_> = unfilled.map(|name| format!("DROP COLUMN {}", Self::quote(name))).collect();
        // A type that would cut or round is staged as one that does not, with a check that nothing is lost.
        for (column, (own, wider)) in
            layout.columns.iter().filter_map(|column| Some((column, types::without_rounding(column)?)))
        {
            let name = Self::quote(&column.name);
            let rule =
                Self::quote(&towpath_core::names::prefixed("exact value of ", &column.name, Self::SYNTAX.name_bytes));
            changes.push(format!(
                "ALTER {name} TYPE {wider}, ADD CONSTRAINT {rule} CHECK ({name}::{own}::text::{wider} = {name})"
            ));
        }
        Some(changes.iter().fold(create, |sql, change| format!("{sql}; ALTER TABLE {staging} {change}")))
    }

    fn key_name(client: &mut Client, table: &TableName) -> Result<Option<String>> {
        let name = table.sibling(format!("{}_pkey", table.name));
        let is_free = client.value(&format!("SELECT {} IS NULL", catalog::oid(&name)))?.as_deref() == Some("t");
        Ok((is_free && name.name.len() <= Self::SYNTAX.name_bytes).then_some(name.name))
    }
}
