use std::fmt::{self, Display};
use std::time::Duration;

use serde::Deserialize;
use towpath_core::LogKind;

/// How a flow finds the rows to load.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Capture {
    #[default]
    Full,
    /// With `by_date` there is no watermark: each run reads its business date's rows.
    Timestamp {
        columns: Vec<String>,
        lookback: Duration,
        by_date: bool,
    },
    Serial {
        column: String,
        lookback: u32,
    },
    Flag {
        column: String,
        clear: Option<String>,
    },
    Trigger,
    Diff,
    /// With `start` there is no snapshot.
    Log {
        start: Option<String>,
    },
}

impl Capture {
    pub fn log_kind(&self) -> Option<LogKind> {
        match self {
            Self::Trigger => Some(LogKind::Triggers),
            Self::Log { .. } => Some(LogKind::Server),
            _ => None,
        }
    }

    pub fn sees_deletes(&self) -> bool {
        matches!(self, Self::Trigger | Self::Diff | Self::Log { .. })
    }

    pub fn is_by_date(&self) -> bool {
        matches!(self, Self::Timestamp { by_date: true, .. })
    }
}

impl Display for Capture {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Full => "full",
            Self::Timestamp { .. } => "timestamp",
            Self::Serial { .. } => "serial",
            Self::Flag { .. } => "flag",
            Self::Trigger => "trigger",
            Self::Diff => "diff",
            Self::Log { .. } => "log",
        })
    }
}

/// What a flow does when its source's columns change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drift {
    #[default]
    Follow,
    Freeze,
}
