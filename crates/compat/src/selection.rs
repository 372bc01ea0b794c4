//! Maxwell's and Canal's filters of databases and tables, as a flow's `from` and `exclude`.

use serde_json::json;
use towpath_core::{Error, Result};

use crate::plan::Plan;

const ANY_DATABASE: &str = "${DATABASE}";

/// Our pattern for a regular expression of a whole name, if that has only letters and `.*`.
pub fn pattern(expression: &str) -> Option<String> {
    let text = expression.trim_start_matches('^').trim_end_matches('$').replace(".*", "*").replace("**", "*");
    Some(text).filter(|text| {
        !text.is_empty() && text.chars().all(|letter| letter.is_alphanumeric() || "_-*".contains(letter))
    })
}

/// A flow's `to` for a topic that all tables share, or for one that has `{table}` in its name.
pub fn topic_target(topic: &str) -> String {
    let topic = if topic.contains('.') { format!("\"{topic}\"") } else { topic.to_owned() };
    if topic.contains("{table}") { format!("kafka.{topic}") } else { format!("kafka.{topic}.{{table}}") }
}

#[derive(Default)]
pub struct Selection {
    /// Patterns of a database and of its tables.
    wanted: Vec<(String, String)>,
    /// Patterns of tables, in all of those databases.
    excluded: Vec<String>,
    /// Patterns of databases that the user must not put in place of a pattern.
    barred: Vec<String>,
}

fn covers(pattern: &str, database: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(database))
}

/// A flow has no pattern of databases.
fn named(database: &str) -> &str {
    if database.contains('*') { ANY_DATABASE } else { database }
}

impl Selection {
    pub fn include(&mut self, database: String, table: String) -> Result<()> {
        if !self.excluded.is_empty() {
            return Err(Error::usage("a flow cannot include tables after it has left some out")
                .hint("put the rules that include first"));
        }
        self.wanted.push((database, table));
        Ok(())
    }

    pub fn exclude(&mut self, database: &str, table: &str) -> Result<()> {
        let is_covered = |(own, _): &(String, String)| covers(database, own);
        let may_be_covered = |(own, _): &(String, String)| own.contains('*') && database != "mysql";
        if table == "*" {
            self.wanted.retain(|own| !is_covered(own));
            self.barred.extend(self.wanted.iter().any(may_be_covered).then(|| database.to_owned()));
            self.excluded.retain(|_| !self.wanted.is_empty());
        } else if self.wanted.iter().any(|own| is_covered(own) || may_be_covered(own)) {
            if !self.wanted.iter().all(is_covered) {
                return Err(Error::usage(format!("a flow cannot leave out {table} in {database} alone"))
                    .hint("import a filter for each database"));
            }
            self.excluded.push(table.to_owned());
        }
        Ok(())
    }

    /// If all the tables are of one.
    pub fn only_database(&self) -> Option<&str> {
        let (first, _) = self.wanted.first()?;
        self.wanted.iter().all(|(own, _)| own == first).then(|| named(first))
    }

    pub fn apply(&self, plan: &mut Plan) -> Result<()> {
        let from: Vec<_> = self.wanted.iter().map(|(own, table)| format!("source.{}.{table}", named(own))).collect();
        if from.is_empty() {
            return Err(Error::usage("the filter leaves out every table"));
        }
        if from.iter().any(|own| own.contains(ANY_DATABASE)) {
            plan.note(format!("A flow names its databases: write each in `from`, in place of {ANY_DATABASE}."));
            for database in &self.barred {
                plan.note(format!("The filter leaves out the database {database}."));
            }
        }
        plan.set(json!({"from": from, "exclude": self.excluded}));
        Ok(())
    }
}
