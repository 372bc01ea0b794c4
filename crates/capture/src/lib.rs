//! Finds what has changed: by watermark, by comparing, or by completing what a log tells.
//!
//! Each step takes a [`Spool`](towpath_core::Spool) of changes and gives another. What was loaded before is not
//! remembered here: it is read back from the target.

mod cursor;
mod differences;
mod doubts;
pub mod drift;
mod echoes;
mod erasures;
mod fill;
mod flags;
mod hand_over;
mod keys;
mod reader;
mod renames;
mod settings;
mod state;
mod watermark;
mod window;

pub use cursor::Cursor;
pub use differences::{Comparing, digest, missing_keys};
pub use doubts::{has_any, is_out_of_order, lacks_keys, moves_keys, takes_held_key};
pub use echoes::without_echoes;
pub use erasures::spell_out;
pub use fill::{Filling, complete_removals, fill_from_target, without_removals};
pub use flags::Flags;
pub use hand_over::{drop_seen, keep_paired};
pub use keys::Keys;
pub use reader::{Reader, Request, look_up, read_like, stored};
pub use renames::infer_renames;
pub use settings::{Capture, Drift};
pub use state::{FlowState, MemberState, Membership, Renewal, TableState};
pub use watermark::Watermark;
pub use window::Window;
