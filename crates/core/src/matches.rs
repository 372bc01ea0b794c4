//! The table that says which member of a conformed dimension each source's record is. Matching writes it, and facts read it.

use crate::ColumnView;

pub const SOURCE: &str = "source";
pub const KEY: &str = "natural_key";
pub const MEMBER: &str = "member_id";
/// Grows whenever a record gets another member.
pub const REVISION: &str = "revision";

/// A key as text; one of several columns is a JSON list of texts. `None` if it has a NULL.
pub fn natural_key(views: &[ColumnView], row: usize) -> Option<String> {
    match views {
        [only] => only.plain(row),
        _ => serde_json::to_string(&views.iter().map(|view| view.plain(row)).collect::<Option<Vec<_>>>()?).ok(),
    }
}

/// The texts of a key of so many columns.
pub fn key_parts(key: &str, columns: usize) -> Option<Vec<String>> {
    if columns == 1 {
        Some(vec![key.to_owned()])
    } else {
        serde_json::from_str(key).ok().filter(|parts: &Vec<_>| parts.len() == columns)
    }
}
