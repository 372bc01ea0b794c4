//! The patterns of a warehouse. Each works out, from incoming rows and the stored ones of the same keys, what to write.
//!
//! A model has a *main* table, which commits last and holds its [`Star`], and *companions*, which commit before it.

mod combinations;
mod derived;
mod dimension;
mod fact;
mod held;
mod mirror;
mod rows;
mod screen;
mod site;
mod vault;

use std::ops::Deref;

use serde::Serialize;
use towpath_core::{OWN_PREFIX, Result, Spool, Table, TableName, names};

pub use derived::{
    Aggregate, Bridge, By, Calendar, Derivation, Derived, Fill, FiscalYear, Hierarchy, Joined, Language, Levels,
    Orphans, TimeUnit,
};
pub use dimension::{Band, Dimension, Form, Keys, Names};
pub use fact::{
    AUDIT_KEY, Accumulating, Conformed, Every, Fact, Grain, Junk, Lag, LagUnit, Measure, Periodic, Role, RoleKind,
};
pub use site::{Finding, Provenance, Quality, Site, Star, Store, Written};
pub use vault::{EFFECTIVE_FROM, LOAD_DATE, Part, Satellite, Vault, hash_key};

/// The shortest limit on names among the targets.
const NAME_BYTES: usize = 63;

#[derive(Debug, Clone, PartialEq, Serialize)]

pub enum Model {
    Dimension(Dimension),
    Fact(Fact),
    Derived(Derived),
    Vault(Vault),
}

pub trait Pattern {
    /// Its name under `load`.
    fn word(&self) -> &'static str;

    /// No table goes from one kind to another.
    fn kind(&self) -> &'static str {
        self.word()
    }

    fn main_table(&self, to: &TableName) -> TableName {
        to.clone()
    }

    /// The tables that it may write besides that one and `to`.
    fn side_tables(&self, _to: &TableName) -> Vec<TableName> {
        Vec::new()
    }

    /// Whether the current rows of its main table are the source's rows as they last came, in the columns that it has.
    fn keeps_rows(&self) -> bool {
        true
    }

    /// Whether it has all the source's columns, so that one which is renamed there can be told.
    fn keeps_columns(&self) -> bool {
        false
    }

    /// Whether its source may have several rows for one key.
    fn picks_rows(&self) -> bool {
        false
    }

    /// Whether it tells those by something else than an order of their values.
    fn is_dated(&self) -> bool {
        false
    }

    /// Whether a change would do harm if it came a second time.
    fn counts_changes(&self) -> bool {
        false
    }

    /// Whether only new keys matter to it.
    fn only_adds(&self) -> bool {
        false
    }

    /// The columns that [`current`](Self::current) needs besides the key.
    fn telling_columns(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Of its main table's rows, those that stand for the source's now.
    fn current(&self, stored: Spool) -> Result<Spool> {
        Ok(stored)
    }

    fn rules(&self, source: &Table) -> Result<screen::Rules>;

    /// What to write for screened rows.
    fn load(&self, incoming: Incoming, site: &mut Site) -> Result<Vec<Written>>;

    /// Commits what is due without new rows: after a kill, as the dimensions change, and as the days pass.
    fn tend(&self, _site: &mut Site) -> Result<()> {
        Ok(())
    }

    /// Gives the site its findings.
    fn verify(&self, incoming: Incoming, site: &mut Site) -> Result<()> {
        self.load(incoming, site).map(drop)
    }

    /// The tables and columns that rows are looked up by.
    fn indexes(&self, site: &Site) -> Vec<(TableName, Vec<String>)>;
}

impl Deref for Model {
    type Target = dyn Pattern;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Dimension(pattern) => pattern,
            Self::Fact(pattern) => pattern,
            Self::Derived(pattern) => pattern,
            Self::Vault(pattern) => pattern,
        }
    }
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
    /// A hash of its settings.
    pub fn recipe(&self) -> String {
        names::digest(&serde_json::json!(self).to_string())
    }

    /// The tables besides the main one that it may write.
    pub fn companions(&self, to: &TableName) -> Vec<TableName> {
        self.side_tables(to).into_iter().chain([to.clone()]).filter(|name| *name != self.main_table(to)).collect()
    }

    pub fn dimension(&self) -> Option<&Dimension> {
        if let Self::Dimension(dimension) = self { Some(dimension) } else { None }
    }

    pub fn derivation(&self) -> Option<&Derivation> {
        if let Self::Derived(derived) = self { Some(&derived.derivation) } else { None }
    }

    pub fn aggregate(&self) -> Option<&Aggregate> {
        if let Some(Derivation::Aggregate(aggregate)) = self.derivation() { Some(aggregate) } else { None }
    }

    pub fn roles(&self) -> &[Role] {
        if let Self::Fact(fact) = self { &fact.roles } else { &[] }
    }

    /// The column that a fact refers to, if it is a dimension of any kind.
    pub fn key_name(&self, to: &TableName) -> Option<String> {
        match self.derivation() {
            Some(Derivation::Calendar(_)) => Some(Calendar::KEY.to_owned()),
            Some(Derivation::TimeOfDay(_)) => Some(TimeUnit::KEY.to_owned()),
            _ => Some(self.dimension()?.key_name(to)),
        }
    }
}

impl Site<'_> {
    /// Refuses columns that the settings cannot work with, and gives a flaw to each row that cannot be placed.
    pub fn screen(&self, incoming: &mut Incoming) -> Result<()> {
        screen::screen(incoming, &self.model.rules(incoming.rows.table())?, self)
    }

    /// Makes one commit of screened rows.
    pub fn load(&mut self, incoming: Incoming) -> Result<()> {
        let written = self.model.load(incoming, self)?;
        self.commit(written)
    }

    /// Finds what loading these screened rows would change, and what breaks the model's own rules.
    pub fn verify(&mut self, incoming: Incoming) -> Result<Vec<Finding>> {
        (self.findings, self.is_thorough) = (Some(Vec::new()), true);
        self.model.verify(incoming, self)?;
        Ok(self.findings.take().unwrap_or_default())
    }
}
