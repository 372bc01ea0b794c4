//! What a run did. The ledger stores these, and `--json` prints them.

use serde::{Deserialize, Serialize};
use towpath_core::Applied;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Done,
    Failed,
    Skipped,
    /// Still running, or killed.
    Unfinished,
}

impl Status {
    pub fn of(flows: &[FlowReport]) -> Self {
        if flows.iter().any(|flow| flow.status == Self::Failed) { Self::Failed } else { Self::Done }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Unfinished => "unfinished",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Run {
    pub id: i64,
    pub status: Status,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub command: String,
    pub user: String,
    pub project_version: String,
    pub flows: Vec<FlowReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FlowReport {
    pub flow: String,
    /// The business date.
    pub date: String,
    pub status: Status,
    pub seconds: f64,
    pub tables: Vec<TableReport>,
    /// Why it failed or was skipped.
    pub message: Option<String>,
    /// Whose fault a failure is, unless its rows have error events of their own.
    #[serde(default)]
    pub fault: Option<Fault>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    #[default]
    Data,
    System,
}

impl Fault {
    pub fn word(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::System => "system",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CheckCount {
    pub name: String,
    pub severity: String,
    pub failures: u64,
}

/// The rows read are those loaded, rejected, filtered and merged.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableReport {
    pub source: String,
    pub target: String,
    pub rows_read: u64,
    pub rows_loaded: u64,
    pub rows_rejected: u64,
    pub rows_filtered: u64,
    pub rows_merged: u64,
    /// Of those loaded, the ones that have failed a rule.
    pub rows_warned: u64,
    /// A delete writes none, and a warehouse's pattern may write any number.
    pub rows_written: u64,
    pub checks: Vec<CheckCount>,
    /// What an upsert did with the rows loaded.
    pub merged: Option<Applied>,
    pub notes: Vec<String>,
}
