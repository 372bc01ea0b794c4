use std::sync::OnceLock;

use towpath_core::{Alteration, Column, Error, FileLock, Result, ScanRequest, Table, TableName, Type};
use towpath_sql::net::Address;
use towpath_sql::{Deletes, Dialect, Pool, References, Session, Settings, Snapshot, Syntax, definition};

use crate::client::Client;
use crate::{catalog, split, types};

/// Collations that tell all text apart, trailing spaces included: MySQL's and MariaDB's.
const EXACT: [&str; 2] = ["utf8mb4_0900_bin", "utf8mb4_nopad_bin"];

pub struct MySql {
    pub address: Address,
    pub collations: OnceLock<Vec<String>>,
}

pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'\'');
    for piece in text.split_inclusive(|byte| matches!(byte, b'\'' | b'\\')) {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|byte| matches!(byte, b'\'' | b'\\')));
    }
    out.push(b'\'');
}

impl Dialect for MySql {
    type Session = Client;

    const SYNTAX: Syntax = Syntax {
        system: "MySQL",
        quote: '`',
        name_bytes: usize::MAX,
        identity: "SELECT DATABASE(), @@server_id /*!50700 , @@server_uuid */ /*M! , @@datadir, @@port */",
        begin: "BEGIN",
        read_uncommitted: Some("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"),
        unlock: Some("SELECT RELEASE_ALL_LOCKS()"),
        null_safe_equal: ["", " <=> ", ""],
        create_scratch: "CREATE TABLE",
        insert_option: "",
        never_skip: "",
        table_options: " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4",
        long_text: "LONGTEXT COLLATE utf8mb4_bin",
        on_same_id: "ON DUPLICATE KEY UPDATE",
        updates_by_join: true,
        deletes: Deletes::Joined,
        analyze: None,
        stages_privately: false,
        times_are_text: false,
        transactional_ddl: false,
        clustered: true,
        settings: Some(Settings {
            own: crate::client::SETTINGS,
            servers_zone: "SET time_zone = DEFAULT",
            time_types: ["datetime(6)", "timestamp(6)"],
        }),
    };

    fn connect(&self, _for_writing: bool) -> Result<Client> {
        Client::connect(&self.address)
    }

    fn tables(&self, client: &mut Client, schema: Option<&str>) -> Result<Vec<String>> {
        catalog::tables(client, schema)
    }

    fn describe(&self, client: &mut Client, name: &TableName) -> Result<Option<Table>> {
        catalog::describe(client, name)
    }

    fn describe_query(&self, client: &mut Client, query: &str) -> Result<Vec<Column>> {
        let columns = client.result_columns(query)?;
        Ok(columns.iter().map(|own| types::column(&own.name, &own.declaration(), true, client.is_mariadb)).collect())
    }

    fn select_from_query(query: &str, given: &[Column], wanted: &[(usize, &Column)]) -> String {
        crate::query::select(query, given, wanted)
    }

    fn references(&self, client: &mut Client, name: &TableName) -> Result<References> {
        catalog::references(client, name)
    }

    fn indexed_columns(name: &TableName) -> String {
        format!(
            "SELECT index_name, column_name FROM information_schema.statistics WHERE table_schema = {} AND table_name = {} ORDER BY 1, seq_in_index",
            catalog::schema(name.schema.as_deref()),
            Self::string(&name.name)
        )
    }

    fn declare(&self, client: &mut Client, incoming: &Table) -> Result<Vec<Column>> {
        let collations = match self.collations.get() {
            Some(known) => known,
            None => {
                let listed = client.query("SELECT collation_name FROM information_schema.collations")?;
                self.collations.get_or_init(|| listed.concat())
            }
        };
        let has = |collation: &str| collations.iter().any(|known| known == collation);
        let exact = EXACT.into_iter().find(|collation| has(collation)).unwrap_or("utf8mb4_bin");
        let columns = incoming.columns.iter().zip(types::declarations(incoming, exact)).map(|(column, foreign)| {
            let is_key = incoming.key.contains(&column.name);
            let declaration =
                match column.declared_in(Self::SYNTAX.system).map(|own| (own, types::split_collation(own))) {
                    // MySQL and MariaDB each have types and collations that the other lacks.
                    Some(("uuid" | "inet4" | "inet6", _)) if !client.is_mariadb => foreign,
                    Some((own, _)) if is_key && !types::can_index(own) => foreign,
                    Some((_, (ty, Some(collation)))) if !has(collation) => {
                        types::collated(ty, if is_key { exact } else { "" })
                    }
                    Some((own, _)) => own.to_owned(),
                    None => foreign,
                };
            types::column(&column.name, &declaration, column.nullable, client.is_mariadb)
        });
        Ok(columns.collect())
    }

    fn lock(&self, client: &mut Client, name: &TableName) -> Result<Option<FileLock>> {
        let (schema, table) = (catalog::schema(name.schema.as_deref()), Self::string(&name.name));
        let sql =
            format!("SELECT GET_LOCK(CONCAT('towpath ', LEFT(SHA2(CONCAT_WS('.', {schema}, {table}), 256), 48)), 0)");
        if client.value(&sql)?.as_deref() == Some("1") { Ok(None) } else { Err(Error::busy(name)) }
    }

    fn check_writable(&self, client: &mut Client, name: &TableName) -> Result<()> {
        catalog::check_transactional(client, name, "so it cannot undo a failed load")
    }

    fn alter(&self, client: &mut Client, table: &Table, alterations: &[Alteration]) -> Result<()> {
        let (name, mut altered) = (Self::table(&table.name), table.clone());
        for alteration in alterations {
            alteration.apply(&mut altered)?;
            let modify = |column: &str| {
                Ok::<_, Error>(format!("MODIFY {}", definition::<Self>(&altered.columns[altered.require(column)?])))
            };
            let change = match alteration {
                Alteration::Add(column) => format!("ADD {}", definition::<Self>(column)),
                Alteration::Rename { from, to } => {
                    format!("RENAME COLUMN {} TO {}", Self::quote(from), Self::quote(to))
                }
                Alteration::Widen(Column { name, .. }) | Alteration::AllowNull(name) => modify(name)?,
            };
            client.execute(&format!("ALTER TABLE {name} {change}"))?;
        }
        Ok(())
    }

    fn snapshot<'a>(&self, pool: &'a Pool<Self>, request: &ScanRequest) -> Result<Snapshot<'a, Self>> {
        split::snapshot(pool, request)
    }

    fn select(column: &Column) -> String {
        Self::quote(&column.name)
    }

    /// The server refuses to compare a column with text that its character set lacks, and takes 50 for the year 2050.
    fn compares(column: &Column, value: &str) -> bool {
        (column.ty != Type::Text && !column.limits.no_short_years)
            || types::collation(column).is_some_and(|collation| value.is_ascii() || collation.starts_with("utf8mb4"))
    }

    /// A zero date is read as NULL.
    fn is_null(column: &Column) -> String {
        let name = Self::quote(&column.name);
        let first = if column.ty == Type::Instant { "1970-01-02" } else { "1000-01-01" };
        if column.ty.has_date() { format!("({name} IS NULL OR {name} < '{first}')") } else { format!("{name} IS NULL") }
    }

    fn differs(column: &Column, a: &str, b: &str) -> String {
        match column.ty {
            Type::Text | Type::Json | Type::Binary => format!("NOT (CAST({a} AS BINARY) <=> CAST({b} AS BINARY))"),
            _ => format!("NOT ({a} <=> {b})"),
        }
    }

    fn folds(column: &Column) -> bool {
        types::collation(column).is_some_and(|collation| !EXACT.contains(&collation))
    }

    fn string(text: &str) -> String {
        let mut literal = Vec::new();
        write_string(text.as_bytes(), &mut literal);
        String::from_utf8_lossy(&literal).into_owned()
    }

    fn index_prefix(column: &Column, parts: usize) -> Option<String> {
        let is_long = !column.declared_in(Self::SYNTAX.system).is_some_and(types::can_index);
        is_long.then(|| format!("{}({})", Self::quote(&column.name), 640 / parts))
    }

    fn rename(from: &TableName, to: &TableName) -> String {
        format!("RENAME TABLE {} TO {}", Self::table(from), Self::table(to))
    }
}
