//! Rows of binary COPY, straight into Arrow.

use towpath_core::text::numbers::POWERS_OF_TEN;
use towpath_core::text::times;
use towpath_core::{BatchBuilder, Column, ColumnBuilder, Emit, Error, Result, ScanRequest, Type};

use crate::client::next_field;
use crate::types::{EPOCH_DAYS, EPOCH_MICROS};

pub const SIGNATURE: &[u8; 19] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

pub struct Decoder<'a> {
    request: &'a ScanRequest,
    batch: BatchBuilder,
    started: bool,
}

impl<'a> Decoder<'a> {
    pub fn new(request: &'a ScanRequest) -> Self {
        Self { request, batch: BatchBuilder::new(&request.table), started: false }
    }

    /// Takes one CopyData message. The server sends one row in each, the first behind the signature.
    #[inline]
    pub fn push(&mut self, mut message: &[u8], emit: Emit<'_>) -> Result<()> {
        let garbled = || Error::failed("the server sent a row that cannot be read");
        if !self.started {
            message = message.strip_prefix(SIGNATURE).ok_or_else(garbled)?;
            self.started = true;
        }
        let mut row = match message {
            [0xFF, 0xFF] => return Ok(()),
            _ => message.get(2..).ok_or_else(garbled)?,
        };
        for (at, builder) in self.batch.columns.iter_mut().enumerate() {
            let rest = row;
            match next_field(&mut row).ok_or_else(garbled)? {
                None => builder.push_null(),
                Some(value) => {
                    if push_value(builder, value, &rest[4..]).is_none() {
                        // NaN, an infinity, a year before 1 or after 9999, or 24:00: only text holds those.
                        let column = Column { ty: Type::Text, ..self.request.table.columns[at].clone() };
                        self.request.findings.revise(column);
                        builder.push_null();
                    }
                }
            }
        }
        if self.batch.end_rows(1, message.len()) { self.batch.flush(emit) } else { Ok(()) }
    }

    pub fn finish(mut self, emit: Emit<'_>) -> Result<()> {
        self.batch.flush(emit)
    }
}

/// `rest` is the value with all that follows it.
#[inline]
fn push_value(builder: &mut ColumnBuilder, value: &[u8], rest: &[u8]) -> Option<()> {
    let narrow = || value.try_into().ok().map(i32::from_be_bytes);
    let wide = || value.try_into().ok().map(i64::from_be_bytes);
    match builder.ty() {
        Type::Bool => builder.push_i32((*value.first()?).into()),
        Type::Int16 => builder.push_i32(i16::from_be_bytes(value.try_into().ok()?).into()),
        Type::Int32 | Type::Float32 => builder.push_i32(narrow()?),
        Type::Int64 | Type::Float64 => builder.push_i64(wide()?),
        Type::Decimal(_, scale) => builder.push_decimal(unscaled(value, scale)?),
        Type::Date => builder.push_i32(narrow()?.checked_add(EPOCH_DAYS).filter(|day| times::DAYS.contains(day))?),
        Type::Time => builder.push_i64(wide().filter(|&micros| micros < times::DAY)?),
        Type::Timestamp | Type::Instant => {
            builder.push_i64(wide()?.checked_add(EPOCH_MICROS).filter(|micros| times::MICROS.contains(micros))?);
        }
        _ => builder.push_prefix(rest, value.len()),
    }
    Some(())
}

/// A numeric is its count of digits in base 10,000, the weight of the first, a sign, a scale, and the digits.
#[inline]
fn unscaled(value: &[u8], scale: u8) -> Option<i128> {
    let ([_, weight, sign, _], digits) = value.as_chunks::<2>().0.split_first_chunk()?;
    let digit = |bytes: &[u8; 2]| u16::from_be_bytes(*bytes);
    let shift = 4 * (i32::from(i16::from_be_bytes(*weight)) + 1 - digits.len() as i32) + i32::from(scale);
    let magnitude = match digits.split_last() {
        None => 0,
        Some((last, leading)) => {
            // The last digit may reach past the scale with zeros, which must go before they overflow.
            let (last, base) = match (digit(last), shift) {
                (last, 0..) => (last, 10_000),
                (last, -1) if last % 10 == 0 => (last / 10, 1000),
                (last, -2) if last % 100 == 0 => (last / 100, 100),
                (last, -3) if last % 1000 == 0 => (last / 1000, 10),
                _ => return None,
            };
            let sum = leading.iter().fold(0i128, |sum, next| sum.wrapping_mul(10_000).wrapping_add(digit(next).into()));
            sum.wrapping_mul(base).wrapping_add(last.into()).wrapping_mul(*POWERS_OF_TEN.get(shift.max(0) as usize)?)
        }
    };
    match sign {
        [0, 0] => Some(magnitude),
        [0x40, 0] => Some(-magnitude),
        _ => None,
    }
}
