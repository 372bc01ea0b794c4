//! How far a flow has read its topics. The target stores this with the rows.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towpath_core::{Context, Error, Result};
use towpath_messages::read::Shape;

use crate::survey::{Home, Offsets};

/// The flow's, in its cursor.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub cluster: String,
    pub origins: Offsets,
    /// Of the next messages.
    pub offsets: Offsets,
    /// The time of the newest change so far.
    pub latest: Option<i64>,
    pub tables: Vec<TableProgress>,
    /// The tables of which messages have been passed, whether they were followed or not.
    pub passed: Vec<Home>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableProgress {
    pub home: Home,
    pub life: String,
    pub shape: Shape,
    /// If it has joined late, and has not caught up with the flow's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<i64>>,
}

/// One table's, as of its last commit. In a lake that may be ahead of the flow's.
#[derive(Serialize, Deserialize)]
pub struct Committed {
    /// New each time that it joins.
    pub life: String,
    pub offsets: Vec<i64>,
}

pub fn parse<T: serde::de::DeserializeOwned>(stored: &Value) -> Result<T> {
    T::deserialize(stored)
        .context(|| "the checkpoint is not of a topic")
        .map_err(|error: Error| error.hint("run with --full-refresh --drop-history"))
}

/// Moves offsets up to others. A partition that they lack starts at 0.
pub fn advance(offsets: &mut Vec<i64>, to: &[i64]) {
    offsets.resize(offsets.len().max(to.len()), 0);
    offsets.iter_mut().zip(to).for_each(|(own, to)| *own = *to.max(own));
}

pub fn lost(why: String) -> Error {
    Error::failed(why)
        .detail("changes may be missing, so the flow does not go on")
        .hint("--force goes on with what the topic still has")
}
