//! The rules as a project has them.

mod checks;
mod columns;
mod dedup;

use indexmap::IndexMap;
use serde::Serialize;
use towpath_core::setting::Short;
use towpath_core::{Error, Result, Severity, names};

pub use checks::{Amount, Check, Count, Test};
pub use columns::{ColumnRule, ColumnWord, Else, Garbled, Join, LetterCase, Lookup, Mask, Serial, Split};
pub use dedup::{Comparison, Dedup, Keep, Match, Method, Survivor};

type List = Short<Vec<String>>;

/// Stands in `columns` and in `survive` for all columns.
pub const ALL: &str = "*";

#[derive(Debug, Clone, Default, Serialize)]
pub struct Rules {
    pub columns: IndexMap<String, ColumnRule>,
    pub checks: Vec<Check>,
    pub dedup: Option<Dedup>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty() && self.checks.is_empty() && self.dedup.is_none()
    }

    /// Refuses what is wrong whatever the rows are, and gives each check a name of its own.
    pub fn settle(&mut self) -> Result<()> {
        for (name, rule) in &self.columns {
            rule.validate(name).map_err(|error| error.about(format_args!("column `{name}`")))?;
        }
        if self.columns.values().filter(|rule| rule.serial.is_some()).count() > 1 {
            return Err(Error::usage("only one column can be a `serial`"));
        }
        let mut taken = Vec::new();
        for (check, number) in self.checks.iter_mut().zip(1..) {
            let own = check.test().map_err(|error| error.about(format_args!("check {number}")))?.to_string();
            let name = check.name.get_or_insert(own);
            if taken.contains(name) {
                return Err(Error::usage(format!("two checks are called `{name}`")).hint("give one a `name`"));
            }
            taken.push(name.clone());
        }
        self.dedup.as_ref().map_or(Ok(()), Dedup::validate)
    }

    pub fn rejects(&self) -> bool {
        self.columns.values().any(|rule| rule.otherwise == Some(Else::Reject))
            || self.checks.iter().any(|check| check.otherwise == Severity::Reject)
    }

    pub fn masks(&self) -> bool {
        self.columns.values().any(|rule| rule.mask.is_some())
    }

    pub fn matching(&self) -> Option<&Match> {
        self.dedup.as_ref()?.matching.as_ref()
    }

    pub fn serial(&self) -> Option<(&String, &Serial)> {
        self.columns.iter().find_map(|(name, rule)| Some((name, rule.serial.as_ref()?)))
    }

    /// Whether all the rows must be at hand, and in their order, before any is passed on.
    pub fn gathers(&self) -> bool {
        self.dedup.is_some() || self.serial().is_some()
    }

    /// Whether any check is of all the rows together.
    pub fn surveys(&self) -> bool {
        self.tests().any(|test| test.is_of_all_rows())
    }

    pub fn tests(&self) -> impl Iterator<Item = Test<'_>> {
        self.checks.iter().filter_map(|check| check.test().ok())
    }

    /// The queries of other tables that it makes, and its expressions as queries.
    pub fn queries(&self) -> Vec<String> {
        let of_column = |rule: &ColumnRule| {
            let own = rule.sql.iter().chain(&rule.assert).map(|sql| format!("select ({sql}\n)"));
            Vec::from_iter(own.chain(rule.lookup.as_ref().map(Lookup::query)))
        };
        self.columns.values().flat_map(of_column).chain(self.tests().filter_map(|test| test.query())).collect()
    }

    /// Of a text file, the columns to read as they are spelled.
    pub fn spelled(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().filter(|(_, rule)| rule.needs_spelling()).map(|(name, _)| name)
    }

    /// Whether a column of this name may be other than the source's.
    pub fn touches(&self, name: &str) -> bool {
        self.columns.iter().any(|(own, rule)| {
            own.eq_ignore_ascii_case(name) || rule.made().any(|made| made.eq_ignore_ascii_case(name))
        })
    }

    /// The columns that it takes to be the source's.
    pub fn expected(&self) -> Vec<&String> {
        let is_made = |name: &String| {
            self.columns.values().flat_map(ColumnRule::made).any(|made| made == name)
                || self.columns.get(name).is_some_and(ColumnRule::adds)
        };
        let checked = self.tests().flat_map(|test| test.columns());
        self.columns.keys().filter(|name| *name != ALL).chain(checked).filter(|name| !is_made(name)).collect()
    }
}

/// A query of some columns of `connection.table` or of a file.
fn query(table: &str, columns: &[String]) -> String {
    let is_path = table.contains(['/', '\\']);
    let is_plain =
        |part: &str| !part.is_empty() && part.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let spell = |name: &str| if is_plain(name) || name.contains('"') { name.to_owned() } else { names::quoted(name) };
    let table = if is_path { literal(table) } else { table.split('.').map(spell).collect::<Vec<_>>().join(".") };
    let columns = columns.iter().enumerate().map(|(at, name)| format!("t.{} as _{at}", spell(name)));
    format!("select {} from {table} as t", columns.collect::<Vec<_>>().join(", "))
}

/// Text in a query.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
