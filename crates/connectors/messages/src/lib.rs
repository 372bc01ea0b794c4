//! Rows and changes as JSON messages, whichever system carries them.

pub mod read;
pub mod write;

use std::fmt::{self, Display};

use chrono_tz::Tz;
use serde::Deserialize;

/// The column of a message that is kept whole, and that of its day.
pub const MESSAGE: &str = "message";
pub const DAY: &str = "dt";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Each message is one row.
    #[default]
    Json,
    Maxwell,
    Canal,
    Debezium,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Json, Self::Maxwell, Self::Canal, Self::Debezium];
}

impl Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// How one flow reads or writes messages.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MessageOptions {
    pub format: Format,
    /// Debezium's messages are written without their schemas.
    pub leaves_out_schemas: bool,
    /// Debezium's messages that have no schema are read as JSON has them.
    pub infers_types: bool,
    /// Of a topic with several tables, only this database's.
    pub database: Option<String>,
    /// The flow's own key, for tables that have those columns.
    pub key: Vec<String>,
    /// The members that tell what happened to a row are columns like the others.
    pub keeps_remarks: bool,
    /// Set if the messages are kept as they are, each as one value.
    pub whole: Option<Whole>,
    pub timezone: Tz,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Whole {
    /// The member that tells an event's time, with dots if it is nested.
    pub time: Option<String>,
    /// A commit ends once it has this much for one table.
    pub roll_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    /// When it was sent, in microseconds since 1970.
    pub time: i64,
}
