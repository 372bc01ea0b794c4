//! Lines of fields: CSV, TSV, any other separator, and fixed widths.

mod fixed;
pub mod header;
mod layout;
mod marked;
mod read;
mod sniff;
mod tokens;
mod write;

pub use fixed::Padded;
pub use sniff::sniff;
pub use write::Separated;
