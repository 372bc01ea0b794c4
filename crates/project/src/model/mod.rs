//! The settings of the warehouse's patterns, as they are written, and what they imply for a flow and for its neighbours.

mod derived;
mod relate;
mod rows;
mod star;
mod vault;

use indexmap::IndexMap;

pub use derived::{AggregateEntry, BridgeEntry, CalendarEntry, HierarchyEntry};
pub use relate::cheapest_capture;
pub use rows::{Rows, literal_rows};
pub use star::{DimensionEntry, FactEntry};
pub use vault::{EffectivityEntry, HubEntry, LinkEntry, SatelliteEntry};

use towpath_core::setting::Short;

pub type List = Short<Vec<String>>;
type Named<T> = IndexMap<String, T>;

/// What a flow's `load` says that can be settled only once all the flows are known.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Unsettled {
    #[default]
    Nothing,
    /// An aggregate with no `capture` of its own.
    Capture,
    /// The columns that a shrunken dimension has besides its key.
    Shrunken(Vec<String>),
    /// The satellites of a point-in-time table.
    Pit(Vec<String>),
    /// The column that dates a hierarchy's changes.
    Effective(String),
}
