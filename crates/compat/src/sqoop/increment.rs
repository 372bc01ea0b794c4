//! `--incremental`: the rows past `--last-value`, up to where the table stands now.

use towpath_core::Result;

use super::{Common, DATABASE};
use crate::plan::{rows, with_query};
use crate::settings::Settings;

pub struct Increment {
    /// It is by a growing number, and not by the time of a change.
    pub only_adds: bool,
    pub column: String,
    last: Option<String>,
}

impl Increment {
    pub fn take(flags: &mut Settings) -> Result<Option<Self>> {
        let only_adds = match flags.choice("incremental", &["", "append", "lastmodified"])? {
            "" => return Ok(None),
            mode => mode == "append",
        };
        Ok(Some(Self { only_adds, column: flags.required("check-column")?, last: flags.text("last-value") }))
    }

    /// Also moves the last value to the new end. `from` is in the server's SQL.
    pub fn condition(&mut self, common: &Common, from: &str, within: Option<&String>) -> Result<String> {
        let (server, column) = (&common.server, common.server.quoted(&self.column));
        let query = match self.only_adds {
            true => {
                let later = self
                    .last
                    .as_ref()
                    .map(|last| format!(" AND {column} > {}", server.literal(last)))
                    .unwrap_or_default();
                format!("SELECT MAX({column}) FROM {from}\nWHERE ({}\n){later}", within.map_or("1 = 1", String::as_str))
            }
            false => "SELECT CURRENT_TIMESTAMP".to_owned(),
        };
        let end = rows(&*with_query(&common.plan.connection(DATABASE)?, &query)?)?.concat().pop().flatten();
        let (after, until) = if self.only_adds { (">", "<=") } else { (">=", "<") };
        let ends = [(after, &self.last), (until, &end)]
            .map(|(sign, value)| value.as_ref().map(|value| format!("{column} {sign} {}", server.literal(value))));
        let condition = if end.is_some() {
            ends.into_iter().flatten().collect::<Vec<_>>().join(" AND ")
        } else {
            "1 = 0".to_owned()
        };
        self.last = end.or(self.last.take());
        Ok(condition)
    }

    /// The flags for the next run, a line each, as scripts look for them.
    pub fn advice(&self) -> Vec<String> {
        let mode = if self.only_adds { "append" } else { "lastmodified" };
        let last = self.last.iter().map(|last| format!("  --last-value {last}"));
        [
            "For the rows after these, give:".to_owned(),
            format!(" --incremental {mode}"),
            format!("  --check-column {}", self.column),
        ]
        .into_iter()
        .chain(last)
        .collect()
    }
}
