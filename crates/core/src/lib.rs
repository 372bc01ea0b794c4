//! What every other crate speaks: tables, changes, errors, and the source and target traits.

mod builder;
mod capturable;
mod change_builder;
mod changes;
mod database;
mod error;
pub mod failpoint;
mod filter;
mod findings;
pub mod fit;
mod in_order;
mod judged;
mod lock;
mod log;
pub mod matches;
pub mod names;
pub mod prints;
mod scratch;
pub mod setting;
mod source;
mod spool;
mod table;
mod target;
pub mod text;
mod types;
mod view;
mod zone;

pub use builder::{BATCH_ROWS, BatchBuilder, ColumnBuilder, append_prefix};
pub use capturable::{Capturable, Clock, Flag, LogKind, Owner};
pub use change_builder::ChangeBuilder;
pub use changes::{Changes, Commit, Flaw, Keep, Mark, Notation, Op, Position};
pub use database::{DatabaseOptions, View};
pub use error::{Context, Error, ErrorKind, Result, hide_passwords};
pub use filter::{Comparison, Filter};
pub use findings::Findings;
pub use in_order::{InOrder, Slot};
pub use judged::{Breach, FIT, Judged, READ, Severity};
pub use lock::FileLock;
pub use log::{Cursor, Erasure, Event, Followed, Joining, Log, Sink};
pub use scratch::{Scratch, without_scratch};
pub use source::{Emit, KeyRanges, Scan, ScanRequest, Source, Split, SplitQueue};
pub use spool::{Room, Spool};
pub use table::{Column, Limits, Native, Table, TableName};
pub use target::{Alteration, Applied, Connector, Memo, Mode, Origin, Part, Stage, Target, Transaction, Write};
pub use types::Type;
pub use view::{Cells, ColumnView};
pub use zone::{Zone, clock_reading};

/// The prefix of every table that Towpath keeps for itself. No table pattern matches it.
pub const OWN_PREFIX: &str = "_towpath_";
/// The table in which a database keeps checkpoints and memos.
pub const CHECKPOINTS: &str = "_towpath_checkpoints";
/// The column that tells the shards of one target apart.
pub const SOURCE: &str = "_source";
