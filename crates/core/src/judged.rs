//! What is kept of a row that has failed a rule, or that cannot be read or stored.

use serde::{Deserialize, Serialize};

/// The checks that every flow has: that a row can be read, and that the target can hold it.
pub const READ: &str = "read";
pub const FIT: &str = "fit";

/// What a failure does to its row. The gravest of a row's decides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The row has given way to its duplicate.
    #[serde(skip_deserializing)]
    Merge,
    Warn,
    Reject,
    #[default]
    Stop,
}

impl Severity {
    pub fn word(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::Warn => "warn",
            Self::Reject => "reject",
            Self::Stop => "stop",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Breach {
    pub check: String,
    pub column: Option<String>,
    pub severity: Severity,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Judged {
    /// There is at least one.
    pub breaches: Vec<Breach>,
    /// The row's key or line.
    pub position: String,
    /// The row as JSON, or as the text that could not be read.
    pub row: String,
    /// That has the columns which the flow writes, and not those which it reads.
    pub is_cleaned: bool,
    /// What a replay needs in place of the values that are masked.
    pub masked: Option<String>,
}

impl Judged {
    /// The first of the gravest.
    pub fn gravest(&self) -> &Breach {
        self.breaches.iter().rev().max_by_key(|breach| breach.severity).expect("a row is judged for something")
    }
}
