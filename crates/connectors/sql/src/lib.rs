//! The shared SQL base. A database supplies a [`Dialect`]; [`Database`] makes a source and a target of it.

mod checkpoints;
mod database;
mod dialect;
mod filter;
pub mod net;
mod pool;
mod publish;
mod scan;
mod stage;
mod statements;
pub mod tabbed;
mod transaction;

pub use database::Database;
pub use dialect::{Dialect, References, Row, Session, Snapshot, Syntax, arguments, declared};
pub use pool::{Lease, Pool};
pub use scan::ranges;
