//! What a flow does around a load of rows, and how fast it may go.

use std::num::{NonZeroU64, NonZeroUsize};

use serde::Deserialize;

/// The user's statements for the target's database.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Hooks {
    pub before: Vec<String>,
    /// In the transaction that loads the rows, ahead of them.
    pub clear: Vec<String>,
    pub after: Vec<String>,
}

/// Limits on the load that one table puts on its source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Throttle {
    pub connections: Option<NonZeroUsize>,
    pub rows_per_second: Option<NonZeroU64>,
    pub bytes_per_second: Option<NonZeroU64>,
}
