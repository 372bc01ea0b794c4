//! Files as tables: CSV and TSV, JSON and JSON Lines, and Parquet. The lake builds on this crate too.

mod csv;
pub mod disk;
mod json;
pub mod memo;
pub mod merge;
mod options;
pub mod parquet;
mod place;
mod source;
mod target;
mod text;

pub use options::{FileOptions, Format, Kind};
pub use place::{Files, TABLE};
