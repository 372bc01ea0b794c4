//! From messages to changes.

mod declared;
mod envelope;
mod repeats;
mod shape;
mod table;
mod values;

pub use envelope::Envelope;
pub use repeats::Repeats;
pub use shape::Shape;
pub use table::{Reading, TableReader};
