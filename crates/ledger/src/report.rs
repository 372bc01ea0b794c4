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
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableReport {
    pub source: String,
    pub target: String,
    pub rows_read: u64,
    pub rows_loaded: u64,
    pub rows_rejected: u64,
    /// What an upsert did with the rows loaded.
    pub merged: Option<Applied>,
    pub notes: Vec<String>,
}
