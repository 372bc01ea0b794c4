//! Files as tables, in every format. The lake and Hive build on this crate too.

pub mod arrival;
mod avro;
pub mod constants;
mod csv;
mod dbf;
mod excel;
mod format;
pub mod json;
pub mod memo;
pub mod merge;
mod options;
mod orc;
mod ordered;
mod packing;
pub mod parquet;
mod pieces;
mod place;
mod shared_file;
pub mod source;
mod target;
mod text;
mod varint;
mod xml;

pub use format::{Compression, Format, Kind};
pub use options::{FileOptions, Layout, Style, WidthUnit};
pub use place::{Files, TABLE};
pub use target::Output;
pub use towpath_places::disk;
