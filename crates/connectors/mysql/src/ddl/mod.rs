//! Reads statements as far as they decide a table's columns and rows.

mod columns;
mod tokens;

pub use columns::{Clause, Definition, Place, Spelling};
pub use tokens::{Token, Tokens, tokenize};

/// A table's database and its name.
pub type Name = (String, String);

pub enum Statement {
    /// `like` is the table whose definition it copies.
    Create {
        table: Name,
        like: Option<Name>,
        clauses: Vec<Clause>,
    },
    Alter {
        table: Name,
        clauses: Vec<Clause>,
        new_name: Option<Name>,
    },
    Rename(Vec<(Name, Name)>),
    Drop(Vec<Name>),
    DropDatabase(String),
    Truncate(Name),
    /// It changes rows, and the log has only its text.
    Writes,
    Other,
}

pub fn table_name(tokens: &mut Tokens, database: &str) -> Option<Name> {
    let first = tokens.name()?;
    Some(if tokens.eat_sign('.') { (first, tokens.name()?) } else { (database.to_owned(), first) })
}

/// Skips MariaDB's limit on waiting for a lock.
fn skip_wait(tokens: &mut Tokens) {
    _ = tokens.eat("nowait") || (tokens.eat("wait") && tokens.skip());
}

impl Statement {
    /// `None` if it is about tables, but cannot be read. `database` is the session's.
    pub fn parse(mut tokens: Tokens, database: &str) -> Option<Self> {
        if tokens.eat("set statement") {
            tokens = tokens.after("for")?;
        }
        let creates = tokens.eat_any(&["create table", "create or replace table"]);
        Some(if creates {
            tokens.eat("if not exists");
            let table = table_name(&mut tokens, database)?;
            let mut body = tokens.group().unwrap_or(tokens);
            if tokens.has("select") {
                return Some(Self::Writes);
            }
            match body.eat("like") {
                true => Self::Create { table, like: Some(table_name(&mut body, database)?), clauses: Vec::new() },
                false => Self::Create { table, like: None, clauses: columns::of_create(body, tokens)? },
            }
        } else if let Some(ignores) = alters_table(&mut tokens) {
            tokens.eat("if exists");
            let (table, mut new_name) = (table_name(&mut tokens, database)?, None);
            skip_wait(&mut tokens);
            let mut clauses = Vec::from_iter(ignores.then_some(Clause::ChangesRows));
            for mut clause in tokens.list() {
                let mut ahead = clause;
                if !ahead.eat_any(&["rename column", "rename index", "rename key"]) && clause.eat("rename") {
                    clause.eat_any(&["to", "as"]);
                    new_name = Some(table_name(&mut clause, database)?);
                } else {
                    clauses.extend(columns::of_alter(clause)?);
                }
            }
            Self::Alter { table, clauses, new_name }
        } else if tokens.eat_any(&["rename table", "rename tables"]) {
            tokens.eat("if exists");
            let pair = |mut pair: Tokens| {
                Some((table_name(&mut pair, database)?, table_name(&mut pair.after("to")?, database)?))
            };
            Self::Rename(tokens.list().map(pair).collect::<Option<_>>()?)
        } else if tokens.eat_any(&["drop table", "drop tables"]) {
            tokens.eat("if exists");
            Self::Drop(tokens.list().map(|mut name| table_name(&mut name, database)).collect::<Option<_>>()?)
        } else if tokens.eat_any(&[
            "drop database",
            "drop schema",
            "create or replace database",
            "create or replace schema",
        ]) {
            tokens.eat("if exists");
            Self::DropDatabase(tokens.name()?)
        } else if tokens.eat_any(&["truncate table", "truncate"]) {
            Self::Truncate(table_name(&mut tokens, database)?)
        } else if tokens.eat_any(&["insert", "replace", "update", "delete", "load", "with", "select", "do", "call"]) {
            Self::Writes
        } else {
            Self::Other
        })
    }
}

/// Takes the start of an ALTER TABLE, and says whether it has IGNORE, which drops rows that break a new rule.
fn alters_table(tokens: &mut Tokens) -> Option<bool> {
    let mut ahead = *tokens;
    ahead.eat_any(&["alter online", "alter"]).then_some(())?;
    let ignores = ahead.eat("ignore");
    ahead.eat("table").then(|| *tokens = ahead).map(|()| ignores)
}
