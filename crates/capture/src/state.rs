//! What a flow keeps in its target between two commits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towpath_core::{Cursor, Followed, Position, TableName};

use crate::Watermark;
use crate::drift::Known;

/// For one flow and one source connection. In a lake it is written after the tables, so each has reached its cursor.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowState {
    /// Names what the flow has put in the source.
    pub id: String,
    /// A hash of the target's identity, to notice a copy of it.
    pub home: String,
    /// The kind of capture, and where it stands. `None` until it has begun.
    pub capture: String,
    pub cursor: Option<Cursor>,
    /// By the label of each source table.
    pub members: BTreeMap<String, Membership>,
    /// Counts the commits, so that no two states are alike.
    pub commits: u64,
    /// Counts the stored rounds that have caught up with the source as it was when they began.
    pub rounds: u64,
    /// The last request to read tables again that has been taken on.
    pub request: String,
    /// For a two-way flow: the source's table of checkpoints, whose changes show which commits the other way has made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marks: Option<Followed>,
    /// For the way back: the [life](Membership::life) of the way out's table. With a new one, it starts anew too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub outward_life: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub name: TableName,
    pub target: TableName,
    /// New each time that the table joins. A [`MemberState`] with another is of no use.
    pub life: String,
    /// The target table's count of loads, to notice that it has been restored to an earlier one.
    pub load: u64,
    /// It is to start at the flow's `start`, with no snapshot.
    pub is_at_start: bool,
    /// The log's next changes may be in the snapshot already.
    pub is_handing_over: bool,
    /// Why the table must be read again, if that was found when it had nothing to commit.
    pub stale: Option<String>,
    /// Until then, the log cannot read its changes.
    pub is_lost: bool,
    /// The user has asked for a new snapshot, and none is committed yet.
    pub renewal: Option<Renewal>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Renewal {
    Difference,
    /// The target table is emptied first: once for this name, however many shards it has.
    Anew(String),
}

/// For one target table. It commits with the table's rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TableState {
    /// By the label of each shard. A table with one source has it under no label.
    pub members: BTreeMap<String, MemberState>,
    /// The name of the last [`Renewal::Anew`] that emptied it.
    pub emptied_for: String,
    /// The table had rows before the flow first wrote it.
    pub had_rows: bool,
    /// The setting by which the table keeps a history.
    pub history: Option<String>,
    /// The last number in a changelog.
    pub sequence: i64,
}

/// For one source table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberState {
    pub life: String,
    /// A hash of the flow's settings that decide its rows.
    pub recipe: String,
    pub columns: Vec<Known>,
    pub key: Vec<String>,
    /// While the first snapshot is under way, the key from which it goes on.
    pub copied_to: Option<String>,

    /// Why the table must be read again.
    pub stale: Option<String>,
    pub is_lost: bool,
    pub followed: Option<Followed>,
    /// The snapshot has seen no change that the log has after this.
    pub seen_until: Option<Position>,
    pub watermark: Watermark,
    /// A hash of the rows that the last run read.
    pub digest: Option<u64>,
}
