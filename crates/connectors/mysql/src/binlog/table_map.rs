//! How a table's rows are stored in the log, and a row event cut into values.

use std::ops::Range;

use super::values::decimal_bytes;
use crate::ddl::Name;
use crate::packets::{take_length, take_number, take_string};

/// How one column is stored. A number is a count of bytes: of the value, of its fraction, or of its length.
#[derive(Clone, Copy, PartialEq)]
pub enum Stored {
    Integer(usize),
    Float(usize),
    Year,
    Bits(usize),
    Decimal(u8, u8),
    Date,
    DateTime(usize),
    Timestamp(usize),
    Time(usize),
    Label(usize),
    Labels(usize),
    Counted(usize),
    Json(usize),
}

impl Stored {
    /// Takes what the type has in a table map's metadata. `None` for a type of before 2013, or a compressed one.
    fn of(code: u8, metadata: &mut &[u8]) -> Option<Self> {
        let mut next = || metadata.split_off_first().map(|&byte| usize::from(byte));
        let counted = |most_bytes: usize| Self::Counted(if most_bytes > 255 { 2 } else { 1 });
        Some(match code {
            1 | 2 | 8 => Self::Integer(code.into()),
            3 => Self::Integer(4),
            9 => Self::Integer(3),
            4 | 5 => Self::Float(next()?),
            10 | 14 => Self::Date,
            13 => Self::Year,
            15 | 253 => counted(next()? | next()? << 8),
            16 => Self::Bits(next()?.div_ceil(8) + next()?),
            17 => Self::Timestamp(next()?.div_ceil(2)),
            18 => Self::DateTime(next()?.div_ceil(2)),
            19 => Self::Time(next()?.div_ceil(2)),
            245 => Self::Json(next()?),
            246 => Self::Decimal(next()? as u8, next()? as u8),
            242 | 249..=252 | 255 => Self::Counted(next()?),
            254 => match (next()?, next()?) {
                (247, bytes) => Self::Label(bytes),
                (248, bytes) => Self::Labels(bytes),
                // Two bits of the real type are the length's high ones, inverted.
                (real, low) => counted((!real & 0x30) << 4 | low),
            },
            _ => return None,
        })
    }

    #[inline]
    fn length(self, rest: &mut &[u8]) -> Option<usize> {
        Some(match self {
            Self::Integer(bytes)
            | Self::Float(bytes)
            | Self::Bits(bytes)
            | Self::Label(bytes)
            | Self::Labels(bytes) => bytes,
            Self::Counted(bytes) | Self::Json(bytes) => take_number(rest, bytes)? as usize,
            Self::Decimal(precision, scale) => decimal_bytes(precision.checked_sub(scale)?) + decimal_bytes(scale),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(fraction) => 3 + fraction,
            Self::Timestamp(fraction) => 4 + fraction,
            Self::DateTime(fraction) => 5 + fraction,
        })
    }
}

/// The number by which the rest of a statement's events name a table. It starts a map and a row event alike.
#[inline]
pub fn table_id(mut event: &[u8]) -> Option<u64> {
    take_number(&mut event, 6)
}

/// A map's table, and how its columns are stored if that is known.
pub fn parse(event: &[u8]) -> Option<(Name, Option<Vec<Stored>>)> {
    let mut rest = event.get(8..)?;
    let mut name = || {
        Some(String::from_utf8_lossy(take_string(&mut rest)?).into_owned()).filter(|_| rest.split_off_first().is_some())
    };
    let name = (name()?, name()?);
    let (codes, mut metadata) = (take_string(&mut rest)?, take_string(&mut rest)?);
    Some((name, codes.iter().map(|&code| Stored::of(code, &mut metadata)).collect()))
}

#[derive(Clone, PartialEq)]
pub enum Cell {
    Null,
    Absent,
    /// Where it is in the event's rows.
    Value(Range<usize>),
    /// What changed in a JSON document.
    Differences(Range<usize>),
}

#[inline]
fn is_set(bits: &[u8], at: usize) -> bool {
    bits[at / 8] >> (at % 8) & 1 == 1
}

/// One row event.
pub struct Rows<'a> {
    pub bytes: &'a [u8],
    rest: &'a [u8],
    /// The columns that the first image of each row has, and those of an update's second.
    present: [&'a [u8]; 2],
    columns: usize,
}

impl<'a> Rows<'a> {
    /// `event` starts at the number of columns.
    pub fn new(mut event: &'a [u8], is_update: bool) -> Option<Self> {
        let columns = take_length(&mut event)?;
        let first = event.split_off(..columns.div_ceil(8))?;
        let second = if is_update { event.split_off(..columns.div_ceil(8))? } else { first };
        Some(Self { bytes: event, rest: event, present: [first, second], columns })
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Reads a row's first image or its second. A second one `may_differ` by holding changes of JSON documents.
    #[inline]
    pub fn next(&mut self, image: usize, may_differ: bool, stored: &[Stored], cells: &mut Vec<Cell>) -> Option<()> {
        let (present, stored) = (self.present[image], stored.get(..self.columns)?);
        let documents = || stored.iter().filter(|stored| matches!(stored, Stored::Json(_))).count();
        let differing = if may_differ && take_length(&mut self.rest)? & 1 == 1 {
            self.rest.split_off(..documents().div_ceil(8))?
        } else {
            &[]
        };
        let nulls = self.rest.split_off(..(0..stored.len()).filter(|&at| is_set(present, at)).count().div_ceil(8))?;
        let (mut seen, mut seen_documents) = (0, 0);
        cells.clear();
        for (at, stored) in stored.iter().enumerate() {
            let is_document = !differing.is_empty() && matches!(stored, Stored::Json(_));
            (seen, seen_documents) =
                (seen + usize::from(is_set(present, at)), seen_documents + usize::from(is_document));
            cells.push(if !is_set(present, at) {
                Cell::Absent
            } else if is_set(nulls, seen - 1) {
                Cell::Null
            } else {
                let length = stored.length(&mut self.rest)?;
                let start = self.bytes.len() - self.rest.len();
                self.rest.split_off(..length)?;
                if is_document && is_set(differing, seen_documents - 1) {
                    Cell::Differences(start..start + length)
                } else {
                    Cell::Value(start..start + length)
                }
            });
        }
        Some(())
    }
}
