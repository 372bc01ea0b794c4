use std::path::PathBuf;

use towpath_core::{Alteration, Column, Error, FileLock, Result, ScanRequest, Table, TableName, Type, names};
use towpath_sql::view::VIEW;
use towpath_sql::{Deletes, Dialect, Pool, References, Session, Snapshot, Syntax};

use crate::session::File;
use crate::types;

pub struct Sqlite {
    pub path: PathBuf,
}

impl Dialect for Sqlite {
    type Session = File;

    /// Rows are staged in temporary tables, so the file is locked only while they are published.
    const SYNTAX: Syntax = Syntax {
        system: "SQLite",
        quote: '"',
        name_bytes: usize::MAX,
        identity: "SELECT file FROM pragma_database_list WHERE name = 'main'",
        begin: "BEGIN IMMEDIATE",
        read_uncommitted: None,
        unlock: None,
        null_safe_equal: ["", " IS ", ""],
        create_scratch: "CREATE TEMP TABLE",
        insert_option: "",
        never_skip: " OR ABORT",
        table_options: "",
        long_text: "TEXT",
        on_same_id: "ON CONFLICT (id) DO UPDATE SET",
        updates_by_join: false,
        deletes: Deletes::ByKey,
        analyze: None,
        stages_privately: true,
        times_are_text: true,
        transactional_ddl: true,
        clustered: true,
        settings: None,
    };

    fn connect(&self, for_writing: bool) -> Result<File> {
        File::open(&self.path, for_writing)
    }

    fn tables(&self, file: &mut File, schema: Option<&str>) -> Result<Vec<String>> {
        let sql = format!(
            r"SELECT name FROM pragma_table_list WHERE schema = {} AND type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY 1",
            Self::string(schema.unwrap_or("main"))
        );
        Ok(file.query(&sql)?.concat())
    }

    fn describe(&self, file: &mut File, name: &TableName) -> Result<Option<Table>> {
        if let Some(schema) = &name.schema {
            return Err(Error::usage(format!("SQLite has no schemas, so there is no `{schema}`")));
        }
        let sql = format!(
            r#"SELECT name, type, "notnull", pk, hidden FROM pragma_table_xinfo({}) WHERE hidden <> 1"#,
            Self::string(&name.name)
        );
        let (mut table, mut key) = (Table::new(name.clone(), Vec::new()), Vec::new());
        for row in file.query(&sql)? {
            let [column, declaration, not_null, key_position, hidden] = &row[..] else { continue };
            // Outside a STRICT table, ANY would turn text into numbers.
            let declaration = if declaration.eq_ignore_ascii_case("any") { "" } else { declaration };
            let mut column = Column {
                generated: hidden != "0",
                ..types::column(column, declaration, not_null == "0" && key_position == "0")
            };
            if declaration.is_empty() {
                // With no declared type, start from the first value's. A later one may widen it.
                let (quoted, table) = (Self::quote(&column.name), Self::table(name));
                let first =
                    file.value(&format!("SELECT typeof({quoted}) FROM {table} WHERE {quoted} IS NOT NULL LIMIT 1"))?;
                column.ty = types::column("", &first.unwrap_or_default(), true).ty;
            }
            key.extend(key_position.parse::<std::num::NonZeroU32>().map(|position| (position, column.name.clone())));
            table.columns.push(column);
        }
        key.sort();
        table.key = key.into_iter().map(|(_, name)| name).collect();
        Ok((!table.columns.is_empty()).then_some(table))
    }

    fn describe_query(&self, file: &mut File, query: &str) -> Result<Vec<Column>> {
        file.execute(&format!("CREATE TEMP VIEW {VIEW} AS {query}"))?;
        let described = self.describe(file, &TableName::bare(VIEW));
        file.execute(&format!("DROP VIEW {VIEW}"))?;
        Ok(described?.unwrap_or_default().columns)
    }

    /// Our connections leave foreign keys unenforced, so they set no order and cascade nowhere.
    fn references(&self, _file: &mut File, _name: &TableName) -> Result<References> {
        Ok(References::default())
    }

    fn indexed_columns(name: &TableName) -> String {
        format!(
            "SELECT i.name, c.name FROM pragma_index_list({}) i, pragma_index_info(i.name) c WHERE NOT i.partial ORDER BY 1, seqno",
            Self::string(&name.name)
        )
    }

    fn declare(&self, _file: &mut File, incoming: &Table) -> Result<Vec<Column>> {
        let declare = |column: &Column| {
            // A declaration is whatever its author typed, so only a plain one is repeated.
            let is_plain = |own: &&str| {
                !own.is_empty() && own.chars().all(|letter| letter.is_ascii_alphanumeric() || " (),".contains(letter))
            };
            let own = column.declared_in(Self::SYNTAX.system).filter(is_plain);
            types::column(&column.name, &own.map_or_else(|| types::declaration(column), str::to_owned), column.nullable)
        };
        Ok(incoming.columns.iter().map(declare).collect())
    }

    fn lock(&self, _file: &mut File, name: &TableName) -> Result<Option<FileLock>> {
        let mut path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone()).into_os_string();
        path.push(format!("-towpath-{}.lock", names::digest(&name.name.to_ascii_lowercase())));
        FileLock::take(path.into(), name).map(Some)
    }

    fn check_writable(&self, file: &mut File, name: &TableName) -> Result<()> {
        match file.value(&format!("SELECT type FROM pragma_table_list({})", Self::string(&name.name)))?.as_deref() {
            Some("view") => Err(Error::failed(format!("{name} is a view, not a table"))),
            _ => Ok(()),
        }
    }

    fn alter(&self, file: &mut File, table: &Table, alterations: &[Alteration]) -> Result<()> {
        crate::alter::alter(file, table, alterations)
    }

    fn snapshot<'a>(&self, pool: &'a Pool<Self>, _request: &ScanRequest) -> Result<Snapshot<'a, Self>> {
        Ok(Snapshot { sessions: vec![pool.lease()?], conditions: Vec::new() })
    }

    fn select(column: &Column) -> String {
        Self::quote(&column.name)
    }

    /// Dates are text in many spellings, decimals are floats, and a column of mixed values has no one order.
    fn compares(column: &Column, _value: &str) -> bool {
        let declaration = column.declared_in(Self::SYNTAX.system).unwrap_or_default().to_uppercase();
        column.ty.is_integer()
            || column.ty == Type::Bool
            || (column.ty == Type::Text && ["CHAR", "TEXT"].iter().any(|word| declaration.contains(word)))
    }

    /// Programs write a time with a space or a `T`, and with three or six decimals.
    fn other_spellings(column: &Column, value: &str) -> Vec<String> {
        let padded = |length| {
            format!(
                "substr({value} || iif(length({value}) = 19, '.', '') || '000000', 1, max({length}, length({value})))"
            )
        };
        let with_t = |time: &str| format!("replace({time}, ' ', 'T')");
        match column.ty {
            Type::Timestamp => vec![padded(23), padded(26), with_t(value), with_t(&padded(23)), with_t(&padded(26))],
            Type::Uuid => vec![format!("upper({value})"), format!("replace({value}, '-', '')")],
            _ => Vec::new(),
        }
    }

    fn differs(_column: &Column, a: &str, b: &str) -> String {
        format!("{a} IS NOT {b} COLLATE BINARY")
    }

    /// The catalog does not say whether a column is NOCASE.
    fn folds(column: &Column) -> bool {
        column.ty == Type::Text
    }
}
