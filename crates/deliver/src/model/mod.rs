//! The patterns of a warehouse. Each works out, from incoming rows and the stored ones of the same keys, what to write.
//!
//! A model has a *main* table, which commits last and holds its [`Star`], and *companions*, which commit before it.

mod dimension;
mod fact;
mod held;
mod screen;
mod site;

use serde::Serialize;
use towpath_core::{OWN_PREFIX, Result, Spool, TableName, names};

pub use dimension::{Band, Dimension, Form, Keys, Names};
pub use fact::{Accumulating, Every, Fact, Grain, Lag, LagUnit, Measure, Periodic, Role};
pub use site::{Finding, Provenance, Site, Star, Store, Written};

/// The shortest limit on names among the targets.
const NAME_BYTES: usize = 63;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Model {
    Dimension(Dimension),
    Fact(Fact),
}

pub struct Incoming {
    /// With the flow's key. Rows with flaws are left out of the load.
    pub rows: Spool,
    /// A key that is not among the rows is gone.
    pub is_whole: bool,
    /// They are all that the source has now for their keys.
    pub is_state: bool,
    /// No two of the rows have one key.
    pub is_key_sure: bool,
    /// The time of the rows that have none of their own.
    pub time: i64,
    /// That time is one that the user gave, so it may be before that of an earlier load.
    pub is_dated: bool,
}

impl Incoming {
    /// Some changes, in the order in which they happened.
    pub fn changes(rows: Spool, time: i64) -> Self {
        Self { rows, is_whole: false, is_state: false, is_key_sure: false, time, is_dated: false }
    }
}

fn hidden(what: &str, to: &TableName) -> TableName {
    to.sibling(names::prefixed(&format!("{OWN_PREFIX}{what}_"), &to.name, NAME_BYTES))
}

fn suffixed(to: &TableName, suffix: &str) -> TableName {
    to.sibling(format!("{}_{suffix}", to.name))
}

impl Model {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Dimension(_) => "dimension",
            Self::Fact(_) => "fact",
        }
    }

    /// No table goes from one of these to another.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dimension(Dimension { form: Form::History, .. }) => "dimension with a history table",
            Self::Dimension(Dimension { form: Form::Mini(_), .. }) => "mini-dimension",
            Self::Fact(Fact { grain: Grain::Periodic(_), .. }) => "periodic snapshot",
            Self::Fact(Fact { grain: Grain::Accumulating(_), .. }) => "accumulating snapshot",
            _ => self.word(),
        }
    }

    /// Whether its source may have several rows for one key, of which their times or an order pick one.
    pub fn picks_rows(&self) -> bool {
        match self {
            Self::Dimension(dimension) => dimension.effective.is_some() || !dimension.order.is_empty(),
            Self::Fact(fact) => !fact.order.is_empty(),
        }
    }

    /// A hash of its settings.
    pub fn recipe(&self) -> String {
        names::digest(&serde_json::json!(self).to_string())
    }

    pub fn main_table(&self, to: &TableName) -> TableName {
        match self {
            Self::Dimension(dimension) => dimension.versions_table(to),
            Self::Fact(fact) => fact.main_table(to),
        }
    }

    /// The tables besides the main one that it may write.
    pub fn companions(&self, to: &TableName) -> Vec<TableName> {
        let own = match self {
            Self::Dimension(_) => dimension::notes_table(to),
            Self::Fact(_) => fact::audit_table(to),
        };
        [own, to.clone()].into_iter().filter(|name| *name != self.main_table(to)).collect()
    }

    pub fn dimension(&self) -> Option<&Dimension> {
        if let Self::Dimension(dimension) = self { Some(dimension) } else { None }
    }

    pub fn roles(&self) -> &[Role] {
        if let Self::Fact(fact) = self { &fact.roles } else { &[] }
    }

    /// Whether the current rows of its main table are the source's rows, as they last came.
    pub fn keeps_rows(&self) -> bool {
        match self {
            Self::Dimension(dimension) => dimension.effective.is_none() && !matches!(dimension.form, Form::Mini(_)),
            Self::Fact(_) => true,
        }
    }

    /// Refuses columns that its settings cannot work with, and gives a flaw to each row that it cannot place.
    pub fn screen(&self, incoming: &mut Incoming, site: &Site) -> Result<()> {
        let rules = match self {
            Self::Dimension(dimension) => dimension.rules(incoming.rows.table()),
            Self::Fact(fact) => fact.rules(incoming.rows.table())?,
        };
        screen::screen(incoming, &rules, site)
    }

    /// Makes one commit of screened rows.
    pub fn load(&self, incoming: Incoming, site: &mut Site) -> Result<()> {
        let written = match self {
            Self::Dimension(dimension) => dimension.load(incoming, site)?,
            Self::Fact(fact) => fact.load(incoming, site)?,
        };
        site.commit(written)
    }

    /// Does what is due without new rows: after a kill, as the dimensions change, and as the days pass.
    pub fn tend(&self, site: &mut Site) -> Result<()> {
        if site.is_blank {
            return Ok(());
        }
        let is_behind = if let Self::Fact(fact) = self { fact.is_behind(site) } else { site.is_thorough };
        if site.star.is_torn || is_behind {
            let written = match self {
                Self::Dimension(dimension) => dimension.deliver(site.no_rows(), site)?,
                Self::Fact(fact) => fact.load(site.no_rows(), site)?,
            };
            site.commit(written)?;
        }
        if let Self::Fact(fact) = self { fact.tend(site) } else { Ok(()) }
    }

    /// Finds what loading these screened rows would change, and what breaks the model's own rules.
    pub fn verify(&self, incoming: Incoming, site: &mut Site) -> Result<Vec<Finding>> {
        (site.findings, site.is_thorough) = (Some(Vec::new()), true);
        match self {
            Self::Dimension(dimension) => dimension.verify(incoming, site)?,
            Self::Fact(fact) => fact.verify(incoming, site)?,
        }
        Ok(site.findings.take().unwrap_or_default())
    }

    /// The tables and columns that rows are looked up by.
    pub fn indexes(&self, site: &Site) -> Vec<(TableName, Vec<String>)> {
        match self {
            Self::Dimension(dimension) => dimension.indexes(site),
            Self::Fact(fact) => fact.indexes(site),
        }
    }
}
