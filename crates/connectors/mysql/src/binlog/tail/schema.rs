//! The server's tables as of the event in hand, kept up by playing each statement on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towpath_core::{Error, Position, Result, Table};
use towpath_sql::{Pool, Session};

use super::{Definition, Moment, Wanted};
use crate::binlog::charsets::Charsets;
use crate::binlog::layout::Layout;
use crate::binlog::statements::read_statement;
use crate::binlog::{Binlog, server};
use crate::cascades::qualified;
use crate::catalog;
use crate::ddl::{Clause, Name, Spelling, Statement, Tokens};
use crate::dialect::MySql;

const SYSTEM: [&str; 3] = ["information_schema", "performance_schema", "sys"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Schema {
    databases: BTreeMap<String, Database>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Database {
    collation: String,
    /// One that is missing is described when its rows come.
    tables: BTreeMap<String, Layout>,
}

pub struct Keeper<'a> {
    pool: &'a Pool<MySql>,
    pub schema: Arc<Schema>,
    pub charsets: Charsets<'a>,
    pub wanted: Wanted<'a>,
    pub is_mariadb: bool,
    /// The server takes names in any case.
    folds_names: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(pool: &'a Pool<MySql>, schema: Arc<Schema>, wanted: Wanted<'a>) -> Result<Self> {
        let mut client = pool.lease()?;
        let folds_names = client.value("SELECT @@lower_case_table_names")?.is_some_and(|setting| setting != "0");
        Ok(Self { pool, schema, charsets: Charsets::new(pool), wanted, is_mariadb: client.is_mariadb, folds_names })
    }

    fn fold(&self, name: &str) -> String {
        if self.folds_names { name.to_lowercase() } else { name.to_owned() }
    }

    fn get(&self, (database, table): &Name) -> Option<&Layout> {
        self.schema.databases.get(&self.fold(database))?.tables.get(&self.fold(table))
    }

    fn database(&mut self, name: &str) -> &mut Database {
        let name = self.fold(name);
        Arc::make_mut(&mut self.schema).databases.entry(name).or_default()
    }

    fn set(&mut self, name: &Name, layout: Option<Layout>) {
        let table = self.fold(&name.1);
        match layout {
            Some(layout) => _ = self.database(&name.0).tables.insert(table, layout),
            None if self.get(name).is_some() => _ = self.database(&name.0).tables.remove(&table),
            None => {}
        }
    }

    /// Describes the wanted tables, unless an earlier run has.
    pub fn learn_all(&mut self, epoch: u32) -> Result<()> {
        if !self.schema.databases.is_empty() {
            return Ok(());
        }
        let databases =
            self.pool.lease()?.query("SELECT schema_name, default_collation_name FROM information_schema.schemata")?;
        for row in databases.iter().filter(|row| !SYSTEM.contains(&&*row[0])) {
            self.database(&row[0]).collation.clone_from(&row[1]);
            // Another session may drop it meanwhile.
            let tables = catalog::tables(&mut *self.pool.lease()?, Some(&row[0]));
            for table in tables
                .or_else(|error| if error.message.contains("Unknown database") { Ok(Vec::new()) } else { Err(error) })?
            {
                (self.wanted)(&row[0], Some(&table))
                    .then(|| self.learn(&(row[0].clone(), table), epoch))
                    .transpose()?;
            }
        }
        Ok(())
    }

    /// A description holds from a position that no ALTER TABLE has overtaken on the way.
    fn learn(&mut self, name: &Name, epoch: u32) -> Result<()> {
        let mut client = self.pool.lease()?;
        let describe =
            |client: &mut _| Ok::<_, Error>(Binlog::describe(client, &qualified(name))?.map(|(_, layout)| layout));
        let mut earlier = describe(&mut client)?;
        loop {
            let (assumed_until, later) = (Some(server::head(&mut client, epoch)?.0.position), describe(&mut client)?);
            if later == earlier {
                self.set(name, later.map(|layout| Layout { assumed_until, ..layout }));
                return Ok(());
            }
            earlier = later;
        }
    }

    pub fn layout(&mut self, name: &Name, position: Position) -> Result<Layout> {
        self.get(name).is_none().then(|| self.learn(name, position.epoch)).transpose()?;
        self.get(name).cloned().ok_or_else(|| {
            Error::failed(format!(
                "the binlog has rows of {}, which is gone or which this user may not see, so its columns are unknown",
                qualified(name)
            ))
            .hint("grant SELECT on it, or leave it out with `filter`")
        })
    }

    /// Its layout, unless that is from after this position, and so has the statement in it already.
    fn known(&self, name: &Name, position: Position) -> Option<Layout> {
        self.get(name).filter(|layout| layout.assumed_until.is_none_or(|until| until < position)).cloned()
    }

    /// Plays a statement, and tells what it has done to the wanted tables.
    pub fn play(&mut self, held: &[u8], moment: Moment, position: Position) -> Result<Vec<Definition>> {
        let (session, sql, tokens) = read_statement(held, &mut self.charsets)?;
        let (tokens, is_mariadb, wanted, mut told) = (Tokens(&tokens), self.is_mariadb, self.wanted, Vec::new());
        let mut tell = |verb, database: &str, table: Option<&str>, before, after| {
            let (database, table, sql) = (database.to_owned(), table.map(str::to_owned), sql.clone());
            if wanted(&database, table.as_deref()) {
                told.push(Definition { verb, database, table, before, after, sql, moment });
            }
        };
        let whole = |name: &Name, layout: Option<&Layout>| {
            layout.map(|own| (own.collation.clone(), own.table(&qualified(name), is_mariadb)))
        };
        let mentioned = || {
            let near =
                self.schema.databases.iter().filter(|(name, _)| **name == self.fold(&session) || tokens.mentions(name));
            let tables =
                near.flat_map(|(database, own)| own.tables.keys().map(|table| (database.clone(), table.clone())));
            tables.filter(|(_, table)| tokens.mentions(table)).collect::<Vec<Name>>()
        };
        let (renames, clauses) = match Statement::parse(tokens, &session) {
            Some(Statement::Alter { table, clauses, new_name }) => {
                (vec![(table.clone(), new_name.unwrap_or(table))], clauses)
            }
            Some(Statement::Rename(pairs)) => (pairs, Vec::new()),
            other => {
                match other {
                    None => mentioned().iter().for_each(|name| self.set(name, None)),
                    Some(Statement::Writes)
                        if let Some(name) = mentioned().iter().find(|name| wanted(&name.0, Some(&name.1))) =>
                    {
                        return Err(Error::failed(format!("a session has written {} with binlog_format = STATEMENT or MIXED, so the binlog lacks its rows", qualified(name)))
                            .hint("have every session log rows; then start after this with --init_position, and bootstrap the table"));
                    }
                    Some(Statement::Create { table, .. })
                        if tokens.has("if not exists") && self.known(&table, position).is_some() => {}
                    Some(Statement::Create { table, like, clauses }) => {
                        let made = self.created(&table, like, &clauses, position)?;
                        // If it was there already, the statement says nothing of its columns.
                        let is_doubtful = tokens.has("if not exists")
                            && (self.get(&table).is_some() || !wanted(&table.0, Some(&table.1)));
                        (!is_doubtful).then(|| self.set(&table, made.clone()));
                        tell("create", &table.0, Some(&table.1), None, whole(&table, made.as_ref()));
                    }
                    Some(Statement::Drop(tables)) => {
                        for table in tables {
                            self.set(&table, None);
                            tell("drop", &table.0, Some(&table.1), None, None);
                        }
                    }
                    Some(Statement::DropDatabase(name)) => {
                        *self.database(&name) = Database::default();
                        tell("drop", &name, None, None, None);
                    }
                    _ if let Some((verb, name, collation)) = self.play_on_database(tokens, &session)? => {
                        tell(verb, &name, None, None, Some((collation, Table::default())))
                    }
                    _ => {}
                }
                Default::default()
            }
        };
        for (from, to) in renames {
            let before = self.known(&from, position);
            let after = before
                .as_ref()
                .map(|own| own.altered(&clauses, &self.charsets))
                .transpose()?
                .map(|(own, _)| Layout { assumed_until: None, ..own });
            if from != to {
                self.set(&from, None);
            }
            if from != to || after.is_some() {
                self.set(&to, after.clone());
            }
            tell("alter", &from.0, Some(&from.1), whole(&from, before.as_ref()), whole(&to, self.get(&to)));
        }
        Ok(told)
    }

    fn created(
        &mut self,
        table: &Name,
        like: Option<Name>,
        clauses: &[Clause],
        position: Position,
    ) -> Result<Option<Layout>> {
        let collation = self.schema.databases.get(&self.fold(&table.0)).map(|own| own.collation.clone());
        Ok(match (like, collation.filter(|own| !own.is_empty())) {
            (Some(like), _) => self.known(&like, position).map(|own| Layout { assumed_until: None, ..own }),
            (None, Some(collation)) => {
                Some(Layout { collation, ..Layout::default() }.altered(clauses, &self.charsets)?.0)
            }
            (None, None) => None,
        })
    }

    /// For a CREATE or an ALTER of a database: the verb, its name and its collation.
    fn play_on_database(
        &mut self,
        mut tokens: Tokens,
        session: &str,
    ) -> Result<Option<(&'static str, String, String)>> {
        let is_new = tokens.eat_any(&["create database", "create schema"]);
        if !is_new && !tokens.eat_any(&["alter database", "alter schema"]) {
            return Ok(None);
        }
        let (may_exist, mut ahead) = (tokens.eat("if not exists"), tokens);
        let is_unnamed = !is_new && ahead.eat_any(&["default", "character set", "charset", "collate"]);
        let name = if is_unnamed { None } else { tokens.name() }.unwrap_or_else(|| session.to_owned());
        let mut inherited = self.database(&name).collation.clone();
        if is_new && may_exist && !inherited.is_empty() {
            return Ok(None);
        } else if inherited.is_empty() || is_new {
            inherited = self.pool.lease()?.value("SELECT @@global.collation_server")?.unwrap_or_default();
        }
        let collation = self.charsets.collation(&Spelling::of(tokens), &inherited)?;
        self.database(&name).collation.clone_from(&collation);
        Ok(Some((if is_new { "create" } else { "alter" }, name, collation)))
    }
}
