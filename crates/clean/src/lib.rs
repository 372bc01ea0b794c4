//! A flow's `columns`, `checks` and `dedup`, and the profile of a table.
//!
//! A batch goes through the [`Cleaner`] in this order: the rules for columns, the checks, any merging of duplicates, the masks,
//! and the serial ids. So checks and matching see values in clear, and nothing after them does.

mod checks;
mod cleaner;
mod columns;
pub mod dedup;
mod judge;
mod lineage;
mod names;
pub mod profile;
mod program;
mod replay;
mod serial;
mod settings;
mod survey;
mod unique;
mod values;

use arrow::array::ArrayRef;
use towpath_core::{Result, Spool, Table, Type};

pub use cleaner::{Cleaner, Pass, Setting};
pub use names::pinyin;
pub use replay::Correction;
pub use serial::Serials;
pub use settings::*;
pub use survey::Surveyed;

/// SQL, which is the engine's to run.
pub trait Queries: Send + Sync {
    fn expression(&self, sql: &str, table: &Table) -> Result<Expression>;

    fn describe(&self, query: &str) -> Result<Table>;

    fn read(&self, query: &str) -> Result<Spool>;
}

/// Takes the arrays of [`Expression::columns`] and their length. An error of the kind `Refused` is the fault of some row.
pub type Evaluate = Box<dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync>;

pub struct Expression {
    pub ty: Type,
    /// The places in its table of the columns that it reads.
    pub columns: Vec<usize>,
    pub evaluate: Evaluate,
}
