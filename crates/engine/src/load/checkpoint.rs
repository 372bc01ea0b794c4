//! What a flow remembers with a table.
//!
//! An append of several tables is not safe to repeat, and a lake commits them one by one. So each table notes which load
//! it has and what that brought, and the run after a kill leaves out the tables that have the same rows.

use serde::{Deserialize, Serialize};
use towpath_capture::TableState;
use towpath_capture::drift::Known;
use towpath_core::{Connector, Context, Error, Result, Table, TableName, Transaction, names};
use towpath_deliver::model::Star;
use towpath_files::arrival::Record;

use crate::clean::{Replayed, Ruled};
use crate::jobs::Job;

const COUNTS_KEPT: usize = 7;

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Counts the flow's loads. Rejected rows are kept under it, so that a repeated load replaces its own.
    pub load: u64,
    /// A hash of the names of all the tables of that load.
    pub tables: String,
    /// A hash of the rows that it appended to this one.
    pub rows: u64,
    /// The columns as they last came, to tell how the source has drifted.
    pub columns: Vec<Known>,
    /// The flow made the table, so its columns are Towpath's to choose.
    pub is_own: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture: Option<TableState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub star: Option<Star>,
    /// The numbers of rows that the last runs have read, for a check of that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<u64>,
    #[serde(default, skip_serializing_if = "Replayed::is_empty")]
    pub replayed: Replayed,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruled: Option<Ruled>,
    /// The files that have arrived and been loaded.
    #[serde(default, skip_serializing_if = "Record::is_empty")]
    pub files: Record,
}

impl Checkpoint {
    /// That of a claimed table. It is empty if there is none, or no table.
    pub fn read(transaction: &dyn Transaction, existing: Option<&Table>, flow: &str) -> Result<Self> {
        let Some(name) = existing.map(|existing| &existing.name) else { return Ok(Self::default()) };
        Self::parse(transaction.checkpoint(name, flow)?, name)
    }

    /// That of a table which exists, and which another run may be writing.
    pub fn peek(target: &dyn Connector, name: &TableName, flow: &str) -> Result<Self> {
        Self::parse(target.checkpoint(name, flow)?, name)
    }

    fn parse(state: Option<String>, name: &TableName) -> Result<Self> {
        state.map_or(Ok(Self::default()), |state| {
            serde_json::from_str(&state).context(|| format!("cannot read the checkpoint of {name}"))
        })
    }

    /// The checkpoint of the load that follows `stored`. With `may_resume`, that is the last one again if
    /// only some of its tables have it.
    pub fn next(jobs: &[Job], stored: &[&Self], may_resume: bool) -> Self {
        let tables = names::digest(&jobs.iter().map(|job| job.target.to_string()).collect::<Vec<_>>().join("\0"));
        let newest = Self {
            load: stored.iter().map(|checkpoint| checkpoint.load).max().unwrap_or(0),
            tables,
            ..Self::default()
        };
        let done = stored.iter().filter(|checkpoint| checkpoint.is_of(&newest)).count();
        let resumes = may_resume && (1..jobs.len()).contains(&done);
        Self { load: newest.load + u64::from(!resumes), ..newest }
    }

    fn is_of(&self, load: &Self) -> bool {
        self.load == load.load && self.tables == load.tables
    }

    /// Whether the table that has this checkpoint has had `load` already, given a hash of the rows read now.
    pub fn has_had(&self, load: &Self, rows: u64, job: &Job) -> Result<bool> {
        if self.is_of(load) && self.rows != rows {
            let error = format!(
                "the last append reached {} but not all the other tables, and its source has changed since",
                job.target_label
            );
            return Err(
                Error::failed(error).hint("--force appends to every table, which repeats any rows that it already has")
            );
        }
        Ok(self.is_of(load))
    }

    pub fn counts_with(&self, count: Option<u64>) -> Vec<u64> {
        let all: Vec<_> = self.counts.iter().copied().chain(count).collect();
        all[all.len().saturating_sub(COUNTS_KEPT)..].to_vec()
    }

    pub fn state(&self) -> Result<String> {
        serde_json::to_string(self).context(|| "cannot write a checkpoint")
    }
}
