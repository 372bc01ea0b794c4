//! Hive's metastore. The numbers are those of the fields in its Thrift definition.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use ::thrift::protocol::TType;
use towpath_core::{Error, Result, TableName};

use crate::storage::Storage;
use crate::thrift::{Value, call};

const STORAGE: i16 = 7;
const COLUMNS: i16 = 1;
const LOCATION: i16 = 2;
const SERDE: i16 = 7;

pub struct Metastore {
    server: String,
    database: String,
}

/// A name and a Hive type.
pub type Declared = (String, String);

pub struct Registered(Value);

fn declared(columns: &Value) -> Vec<Declared> {
    columns
        .items()
        .iter()
        .map(|column| (column.field(1).text().to_owned(), column.field(2).text().to_owned()))
        .collect()
}

fn declaration(columns: &[Declared]) -> Value {
    let column = |(name, ty): &Declared| Value::of([(1, name.to_lowercase().as_str().into()), (2, ty.as_str().into())]);
    Value::List(TType::Struct, columns.iter().map(column).collect())
}

impl Registered {
    pub fn location(&self) -> &str {
        self.0.field(STORAGE).field(LOCATION).text()
    }

    pub fn columns(&self) -> Vec<Declared> {
        declared(self.0.field(STORAGE).field(COLUMNS))
    }

    pub fn partition_columns(&self) -> Vec<Declared> {
        declared(self.0.field(8))
    }

    pub fn serde(&self) -> &str {
        self.0.field(STORAGE).field(SERDE).field(2).text()
    }

    pub fn input_format(&self) -> &str {
        self.0.field(STORAGE).field(3).text()
    }

    /// The table's own go before its SerDe's.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.0.field(9).get(name).or_else(|| self.0.field(STORAGE).field(SERDE).field(3).get(name))
    }

    pub fn has_buckets(&self) -> bool {
        matches!(self.0.field(STORAGE).field(6), Value::I32(1..))
    }
}

impl Metastore {
    pub fn new(url: &str) -> Result<Self> {
        let rest = url.strip_prefix("thrift://").filter(|rest| !rest.is_empty());
        let rest = rest.ok_or_else(|| Error::usage("write `metastore` as thrift://HOST:PORT/DATABASE"))?;
        let (server, database) = rest
            .split_once('/')
            .filter(|(_, database)| !database.is_empty())
            .unwrap_or((rest.trim_end_matches('/'), "default"));
        let has_port = server.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        Ok(Self {
            server: if has_port { server.to_owned() } else { format!("{server}:9083") },
            database: database.to_owned(),
        })
    }

    /// `None` if it throws the exception that is numbered `expected`.
    fn ask(&self, method: &str, arguments: Value, expected: i16) -> Result<Option<Value>> {
        let lost = |cause: &dyn std::fmt::Display| {
            Error::passing(format!("cannot reach the metastore {}: {cause}", self.server))
        };
        let connect = || {
            let none = Err(std::io::ErrorKind::NotFound.into());
            let server = self.server.to_socket_addrs()?.fold(none, |server: std::io::Result<_>, socket| {
                server.or_else(|_| TcpStream::connect_timeout(&socket, Duration::from_secs(15)))
            })?;
            server.set_read_timeout(Some(Duration::from_secs(600))).map(|()| server)
        };
        let reply = call(&connect().map_err(|error| lost(&error))?, method, &arguments)
            .map_err(|error| lost(&format!("{error:?}")))?;
        let Value::Struct(mut fields) = reply else { return Ok(None) };
        match fields.pop_first() {
            None => Ok(Some(Value::of([]))),
            Some((0, result)) => Ok(Some(result)),
            Some((id, _)) if id == expected => Ok(None),
            Some((_, exception)) => {
                Err(Error::failed(format!("the metastore refuses {method}: {}", exception.field(1).text())))
            }
        }
    }

    fn database<'a>(&'a self, schema: Option<&'a str>) -> Value {
        schema.unwrap_or(&self.database).into()
    }

    fn naming(&self, name: &TableName) -> Value {
        Value::of([(1, self.database(name.schema.as_deref())), (2, name.name.to_lowercase().as_str().into())])
    }

    pub fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        let names = self.ask("get_all_tables", Value::of([(1, self.database(schema))]), -1)?;
        Ok(names.iter().flat_map(Value::items).map(|name| name.text().to_owned()).collect())
    }

    pub fn table(&self, name: &TableName) -> Result<Option<Registered>> {
        Ok(self.ask("get_table", self.naming(name), 2)?.map(Registered))
    }

    /// Each partition's values and location.
    pub fn partitions(&self, name: &TableName) -> Result<Vec<(Vec<String>, String)>> {
        let all = self.ask("get_partitions", self.naming(name).with(3, Value::I16(-1)), -1)?;
        let partition = |own: &Value| {
            (
                own.field(1).items().iter().map(|value| value.text().to_owned()).collect(),
                own.field(6).field(LOCATION).text().to_owned(),
            )
        };
        Ok(all.iter().flat_map(Value::items).map(partition).collect())
    }

    /// An external table, so that dropping it in Hive keeps its files. The database is made too, if need be.
    pub fn create(
        &self,
        name: &TableName,
        location: &str,
        [columns, partition_columns]: [&[Declared]; 2],
        storage: &Storage,
    ) -> Result<()> {
        let database = self.database(name.schema.as_deref());
        if self.ask("get_database", Value::of([(1, database.clone())]), 1)?.is_none() {
            self.ask(
                "create_database",
                Value::of([(1, Value::of([(1, database.clone()), (4, Value::texts([]))]))]),
                1,
            )?;
        }
        let ([input, output, serde], properties) = (storage.classes(), storage.properties());
        let serde = Value::of([
            (2, serde.into()),
            (3, Value::texts(properties.iter().map(|(name, value)| (*name, value.as_str())))),
        ]);
        let no_list = |kind| Value::List(kind, Vec::new());
        let storage = Value::of([
            (COLUMNS, declaration(columns)),
            (LOCATION, location.into()),
            (3, input.into()),
            (4, output.into()),
            (5, Value::Bool(false)),
            (6, Value::I32(-1)),
            (SERDE, serde),
            (8, no_list(TType::String)),
            (9, no_list(TType::Struct)),
            (10, Value::texts([])),
        ]);
        let table = Value::of([
            (1, name.name.to_lowercase().as_str().into()),
            (2, database),
            (3, "towpath".into()),
            (STORAGE, storage),
            (8, declaration(partition_columns)),
            (9, Value::texts([("EXTERNAL", "TRUE"), ("DO_NOT_UPDATE_STATS", "true")])),
            (12, "EXTERNAL_TABLE".into()),
        ]);
        self.ask("create_table", Value::of([(1, table)]), 1).map(drop)
    }

    /// Gives the table and all its partitions these columns.
    pub fn alter(&self, name: &TableName, Registered(table): &Registered, columns: &[Declared]) -> Result<()> {
        let (storage, Value::List(kind, mut wanted)) = (table.field(STORAGE), declaration(columns)) else {
            return Ok(());
        };
        // A column keeps its comment.
        wanted
            .iter_mut()
            .zip(storage.field(COLUMNS).items())
            .for_each(|(new, old)| *new = old.clone().with(2, new.field(2).clone()));
        let altered = table.clone().with(STORAGE, storage.clone().with(COLUMNS, Value::List(kind, wanted)));
        let context = Value::of([(1, Value::texts([("CASCADE", "true")]))]);
        self.ask("alter_table_with_environment_context", self.naming(name).with(3, altered).with(4, context), -1)
            .map(drop)
    }

    /// One that is there already loses its statistics, from which Hive would answer a count.
    pub fn add_partition(&self, Registered(table): &Registered, value: &str, location: &str) -> Result<()> {
        let partition = Value::of([
            (1, Value::List(TType::String, vec![value.into()])),
            (2, table.field(2).clone()),
            (3, table.field(1).clone()),
            (6, table.field(STORAGE).clone().with(LOCATION, location.into())),
            (7, Value::texts([])),
        ]);
        if self.ask("add_partition", Value::of([(1, partition.clone())]), 2)?.is_some() {
            return Ok(());
        }
        self.ask(
            "alter_partition",
            Value::of([(1, table.field(2).clone()), (2, table.field(1).clone()), (3, partition)]),
            -1,
        )
        .map(drop)
    }
}
