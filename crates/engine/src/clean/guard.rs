//! Refuses a change of rules that would leave stored rows in clear, or under keys that no row will have again.

use serde::{Deserialize, Serialize};
use towpath_core::{Error, Result, Table};
use towpath_deliver::Load;
use towpath_project::Flow;

use super::Cleaning;

/// What a table's checkpoint keeps of the rules that its rows have been through.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ruled {
    /// The source's columns that are masked.
    hidden: Vec<String>,
    /// A hash of the rules that change the key's values, if any do.
    key: Option<String>,
}

impl Cleaning {
    /// Whether a later load needs to know anything of this one. If not, no checkpoint is left beside the table.
    pub fn has_state(&self) -> bool {
        self.count().is_some()
            || self.matched().is_some()
            || self.serials.lock().is_some()
            || self.ruled().is_some_and(|ruled| ruled != Ruled::default())
    }
    /// `None` if no rows have come.
    pub fn ruled(&self) -> Option<Ruled> {
        let (cleaner, _) = self.cleaner.lock().clone()?;
        let own = self.flow.rules.matching().map_or(&self.flow.strategy.key, |matching| &matching.key);
        let origins = cleaner
            .origins(if own.is_empty() { &cleaner.output.key } else { own })
            .ok()
            .filter(|(_, is_exact)| !is_exact);
        Some(Ruled { hidden: cleaner.hidden_columns(), key: origins.map(|(sources, _)| cleaner.digest(&sources)) })
    }
}

impl Ruled {
    /// For a table that has rows, with the columns that it has and those that it is to get.
    pub fn follow(&self, earlier: &Self, flow: &Flow, [stored, incoming]: [&Table; 2], label: &str) -> Result<()> {
        let is_rewritten =
            (flow.strategy.load == Load::Replace || flow.sees_deletes()) && flow.rules.matching().is_none();
        let is_left = |name: &str| {
            stored.position(name).is_some() && incoming.position(name).is_none() && flow.strategy.load != Load::Replace
        };
        let stays = |name: &&String| {
            !earlier.hidden.contains(name)
                && stored.position(name).is_some()
                && (is_left(name) || !(is_rewritten && flow.strategy.keeps_only_the_present()))
        };
        let why = match self.hidden.iter().find(stays) {
            Some(name) => format!("{label} has rows from before `{name}` was masked, which would stay in clear"),
            None if self.key != earlier.key
                && !is_rewritten
                && matches!(flow.strategy.load, Load::Upsert | Load::Model(_)) =>
            {
                format!("the rules for the key have changed, so the rows of {label} could come again under other keys")
            }
            None => return Ok(()),
        };
        Err(Error::usage(why)
            .hint("remove that table and those named after it, or load into another; --force goes on all the same"))
    }
}
