//! The values of a row event, straight into Arrow.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use towpath_core::text::numbers::POWERS_OF_TEN;
use towpath_core::text::times;
use towpath_core::{Column, ColumnBuilder, Result, Type};

use super::charsets::{CharsetId, Charsets};
use super::json;
use super::table_map::Stored;
use crate::decode::{Stamp, push_integer};
use crate::packets::take_number;
use crate::types;

/// How one column's stored values become its own.
#[derive(Clone)]
pub enum Read {
    /// The bits of an INT or a FLOAT, or of a BIGINT or a DOUBLE.
    Narrow,
    Wide,
    Integer {
        unsigned: bool,
    },
    Year,
    Bits,
    Decimal(u8, u8),
    Date,
    DateTime,
    Timestamp,
    Time,
    Bytes,
    /// The log leaves out the zeros that fill it to this length.
    Padded(usize),
    Text(CharsetId),
    Label(Arc<[String]>),
    Labels(Arc<[String]>),
    Json,
    /// MariaDB's UUID, INET4 and INET6.
    Uuid,
    Address(usize),
}

pub enum Outcome {
    Pushed,
    /// A date that no calendar has. Nothing was pushed.
    Odd(Stamp),
    Garbled,
}

#[inline]
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[inline]
pub fn integer(mut bytes: &[u8], unsigned: bool) -> i128 {
    let (width, unused) = (bytes.len(), if unsigned { 0 } else { 128 - 8 * bytes.len() });
    i128::from(take_number(&mut bytes, width).unwrap_or(0)) << unused >> unused
}

/// A fraction of a second of so many bytes, each for two digits, in microseconds.
#[inline]
fn micros(fraction: u64, bytes: usize) -> i64 {
    fraction as i64 * [0, 10_000, 100, 1][bytes.min(3)]
}

#[inline]
fn clock(packed: u64) -> i64 {
    (((packed >> 12) * 60 + (packed >> 6 & 63)) * 60 + (packed & 63)) as i64 * times::SECOND
}

/// From the bits for the year times 13 plus the month, the day, the hour, the minute and the second.
#[inline]
pub fn packed_stamp(packed: u64, micros: i64) -> Stamp {
    let months = (packed >> 22) as u32;
    Stamp { date: [months / 13, months % 13, (packed >> 17 & 31) as u32], micros: clock(packed & 0x1_FFFF) + micros }
}

/// The bytes that so many decimal digits take, with up to nine in a group.
pub fn decimal_bytes(digits: u8) -> usize {
    usize::from(digits / 9 * 4) + [0, 1, 1, 2, 2, 3, 3, 4, 4][usize::from(digits % 9)]
}

/// Gives `each` every group's value and its number of digits, and says whether the number is negative.
#[inline]
fn decimal_groups(mut bytes: &[u8], precision: u8, scale: u8, mut each: impl FnMut(u64, usize)) -> Option<bool> {
    let (whole, is_negative, mut is_first) = (precision.checked_sub(scale)?, bytes.first()? & 0x80 == 0, true);
    let full = std::iter::repeat_n(9, usize::from(whole / 9 + scale / 9));
    for digits in [whole % 9].into_iter().chain(full).chain([scale % 9]).filter(|&digits| digits > 0) {
        let bits = 8 * decimal_bytes(digits);
        let group = big_endian(bytes.split_off(..bits / 8)?) ^ (u64::from(std::mem::take(&mut is_first)) << (bits - 1));
        each(if is_negative { !group & ((1 << bits) - 1) } else { group }, digits.into());
    }
    Some(is_negative)
}

pub fn write_decimal(bytes: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    let mut digits = Vec::new();
    let is_negative = decimal_groups(bytes, precision, scale, |group, count| _ = write!(digits, "{group:0count$}"))?;
    let (whole, fraction) = str::from_utf8(&digits).ok()?.split_at_checked(digits.len().checked_sub(scale.into())?)?;
    let (sign, point) = (if is_negative { "-" } else { "" }, if scale > 0 { "." } else { "" });
    write!(out, "{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')).ok()
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

impl Read {
    /// `None` if the column cannot be what the log has stored.
    pub fn of(stored: Stored, column: &Column, charsets: &mut Charsets) -> Option<Self> {
        let (word, labels) = (types::type_name(column), column.limits.labels.clone());
        let widths = [("tinyint", 1), ("smallint", 2), ("mediumint", 3), ("int", 4), ("bigint", 8)];
        Some(match (stored, word) {
            (Stored::Integer(width), _) if widths.contains(&(word, width)) => match (width, column.ty) {
                (4, Type::Int32) => Self::Narrow,
                (8, Type::Int64) => Self::Wide,
                _ => Self::Integer { unsigned: types::is_unsigned(column) },
            },
            (Stored::Float(4), "float") => Self::Narrow,
            (Stored::Float(8), "double") => Self::Wide,
            (Stored::Year, "year") => Self::Year,
            (Stored::Bits(_), "bit") => Self::Bits,
            (Stored::Decimal(precision, scale), "decimal")
                if column.ty == Type::decimal(precision.into(), scale.into()) =>
            {
                Self::Decimal(precision, scale)
            }
            (Stored::Date, "date") => Self::Date,
            (Stored::DateTime(_), "datetime") => Self::DateTime,
            (Stored::Timestamp(_), "timestamp") => Self::Timestamp,
            (Stored::Time(_), "time") => Self::Time,
            (Stored::Label(_), "enum") => Self::Label(labels?),
            (Stored::Labels(_), "set") => Self::Labels(labels?),
            (Stored::Json(_), "json") => Self::Json,
            (Stored::Counted(_), "uuid") => Self::Uuid,
            (Stored::Counted(_), "inet4") => Self::Address(4),
            (Stored::Counted(_), "inet6") => Self::Address(16),
            (Stored::Counted(_), "binary") => Self::Padded(column.limits.exact_bytes? as usize),
            (Stored::Counted(_), _)
                if matches!(column.ty, Type::Text | Type::Json | Type::Binary) && labels.is_none() =>
            {
                types::collation(column).and_then(|collation| charsets.of(collation)).map_or(Self::Bytes, Self::Text)
            }
            _ => return None,
        })
    }

    #[inline]
    pub fn push(&self, bytes: &[u8], builder: &mut ColumnBuilder, charsets: &mut Charsets) -> Result<Outcome> {
        let mut is_sound = Some(());
        let stamp = match self {
            Self::Date => {
                let packed = integer(bytes, true) as u32;
                Stamp { date: [packed >> 9, packed >> 5 & 15, packed & 31], micros: 0 }
            }
            Self::DateTime => {
                packed_stamp(big_endian(&bytes[..5]) & !(1 << 39), micros(big_endian(&bytes[5..]), bytes.len() - 5))
            }
            Self::Timestamp if bytes.iter().all(|&byte| byte == 0) => Stamp::default(),
            Self::Text(charset) => {
                let mut converted = Ok(());
                builder.push_with(|out| converted = charsets.convert(*charset, bytes, out));
                return converted.map(|()| Outcome::Pushed);
            }
            _ => {
                self.push_plain(bytes, builder, &mut is_sound);
                return Ok(is_sound.map_or(Outcome::Garbled, |()| Outcome::Pushed));
            }
        };
        Ok(stamp.push(builder).map_or(Outcome::Odd(stamp), |()| Outcome::Pushed))
    }

    /// `bytes` has the length that the column's [`Stored`] gives.
    #[inline]
    fn push_plain(&self, bytes: &[u8], builder: &mut ColumnBuilder, is_sound: &mut Option<()>) {
        match self {
            Self::Narrow => builder.push_i32(i32::from_le_bytes(padded(bytes))),
            Self::Wide => builder.push_i64(i64::from_le_bytes(padded(bytes))),
            Self::Integer { unsigned } => push_integer(builder, integer(bytes, *unsigned)),
            Self::Year => builder.push_i32(if bytes[0] == 0 { 0 } else { 1900 + i32::from(bytes[0]) }),
            Self::Bits => push_integer(builder, big_endian(bytes).into()),
            &Self::Decimal(precision @ ..=38, scale) => {
                let mut sum = 0;
                let is_negative = decimal_groups(bytes, precision, scale, |group, digits| {
                    sum = sum * POWERS_OF_TEN[digits] + i128::from(group)
                });
                builder.push_decimal(if is_negative == Some(true) { -sum } else { sum });
            }
            &Self::Decimal(precision, scale) => {
                builder.push_with(|out| *is_sound = write_decimal(bytes, precision, scale, out))
            }
            Self::Timestamp => builder.push_i64(
                big_endian(&bytes[..4]) as i64 * times::SECOND + micros(big_endian(&bytes[4..]), bytes.len() - 4),
            ),
            Self::Time => {
                let (bits, signed) = (8 * (bytes.len() - 3), big_endian(bytes) as i64 - (1 << (8 * bytes.len() - 1)));
                let size =
                    clock(signed.unsigned_abs() >> bits) + micros(signed.unsigned_abs() & ((1 << bits) - 1), bits / 8);
                builder.push_with(|out| times::write_duration(size * signed.signum(), out));
            }
            Self::Padded(length) => {
                builder.push_with(|out| out.extend(bytes.iter().chain(std::iter::repeat(&0)).take(*length)))
            }
            // The last label is the empty one, which is stored as 0.
            Self::Label(labels) => {
                let label = labels.get((integer(bytes, true) as usize).checked_sub(1).unwrap_or(labels.len() - 1));
                *is_sound = label.map(|label| builder.push_bytes(label.as_bytes()));
            }
            Self::Labels(labels) => builder.push_with(|out| {
                let (bits, start) = (integer(bytes, true), out.len());
                for (_, label) in labels.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1) {
                    out.extend((out.len() > start).then_some(b','));
                    out.extend_from_slice(label.as_bytes());
                }
            }),
            Self::Json => builder.push_with(|out| *is_sound = json::write(bytes, &[], out)),
            Self::Uuid => builder.push_with(|out| _ = write!(out, "{}", uuid::Uuid::from_bytes(padded(bytes)))),
            Self::Address(4) => builder.push_with(|out| _ = write!(out, "{}", Ipv4Addr::from(padded(bytes)))),
            Self::Address(_) => builder.push_with(|out| write_address(padded::<16>(bytes).into(), out)),
            _ => builder.push_bytes(bytes),
        }
    }
}

/// As MariaDB writes it, which shortens even a single group of zeros.
fn write_address(address: Ipv6Addr, out: &mut Vec<u8>) {
    let groups = address.segments();
    let zeros = (0..8).map(|start| start..start + groups[start..].iter().take_while(|&&group| group == 0).count());
    let zeros = zeros.rev().max_by_key(ExactSizeIterator::len).unwrap_or_default();
    let join = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    let _ = match address.to_ipv4() {
        Some(tail) if zeros == (0..6) => write!(out, "::{tail}"),
        Some(tail) if zeros == (0..5) => write!(out, "::ffff:{tail}"),
        _ if zeros.is_empty() => write!(out, "{}", join(&groups)),
        _ => write!(out, "{}::{}", join(&groups[..zeros.start]), join(&groups[zeros.end..])),
    };
}
