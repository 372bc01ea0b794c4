//! The shared SQL base. A database supplies a [`Dialect`]; [`Database`] makes a source and a target of it.

mod capture;
mod checkpoints;
mod database;
mod dialect;
mod filter;
mod indexes;
pub mod net;
mod pool;
mod publish;
mod scan;
mod stage;
mod statements;
pub mod tabbed;
mod transaction;
pub mod view;

pub use capture::{Capturing, ChangeTable, Triggers, has_same_columns, read_notes, write_notes};
pub use database::Database;
pub use dialect::{
    Deletes, Dialect, References, Row, Session, Settings, Snapshot, Syntax, arguments, declared, definition,
};
pub use pool::{Lease, Pool};
pub use publish::create_table;
pub use scan::{ranges, select};
