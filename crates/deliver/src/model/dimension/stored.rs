//! A member's stored rows as its versions.

use super::layout::Calendar;
use super::timeline::{Change, Version};
use super::{Dimension, Form};
use crate::model::held::{Held, Row, Values};

/// A version with its place in the table.
#[derive(Clone, Copy, PartialEq)]
pub struct Keyed {
    pub version: Version,
    /// What a fact refers to, and what tells the row. They differ where the versions have a table of their own.
    pub key: i64,
    pub row_key: i64,
    pub number: i64,
    pub is_current: bool,
    pub is_inferred: bool,
}

pub struct Stored<'a> {
    calendar: Calendar,
    pub keys: Values<'a>,
    row_keys: Values<'a>,
    starts: Values<'a>,
    ends: Values<'a>,
    numbers: Values<'a>,
    current: Values<'a>,
    inferred: Values<'a>,
    changes: Option<Values<'a>>,
}

impl Change {
    pub fn word(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl<'a> Stored<'a> {
    pub fn new(dimension: &Dimension, key: &str, calendar: Calendar, held: &'a Held) -> Self {
        let names = &dimension.names;
        Self {
            calendar,
            keys: held.values(key),
            row_keys: held.values(if dimension.form == Form::Plain { key } else { &names.history_key }),
            starts: held.values(&names.valid_from),
            ends: held.values(&names.valid_to),
            numbers: held.values(&names.version),
            current: held.values(&names.is_current),
            inferred: held.values(&names.is_inferred),
            changes: (dimension.form == Form::History).then(|| held.values(&names.change_type)),
        }
    }

    /// Puts a member's versions in order. The unknown member has none.
    #[inline]
    pub fn read(&self, rows: &[Row], versions: &mut Vec<Keyed>) {
        versions.clear();
        for &row in rows {
            let word = self.changes.as_ref().and_then(|changes| changes.at(row)).map(|(view, at)| view.bytes(at));
            let change =
                [Change::Delete, Change::Update].into_iter().find(|change| word == Some(change.word().as_bytes()));
            let keyed = Keyed {
                version: Version {
                    from: self.calendar.read_start(self.starts.number(row).unwrap_or(0)),
                    to: self.calendar.read_end(self.ends.number(row)),
                    values: row,
                    change: change.unwrap_or(Change::Insert),
                },
                key: self.keys.number(row).unwrap_or(0),
                row_key: self.row_keys.number(row).unwrap_or(0),
                number: self.numbers.number(row).unwrap_or(0),
                is_current: self.current.number(row) == Some(1),
                is_inferred: self.inferred.number(row) == Some(1),
            };
            versions.extend((keyed.row_key != 0).then_some(keyed));
        }
        versions.sort_unstable_by_key(|keyed| (keyed.version.from, keyed.row_key));
    }
}
