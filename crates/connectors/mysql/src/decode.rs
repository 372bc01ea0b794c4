//! Rows of the binary protocol, straight into Arrow.

use std::io::Write;

use mysql_common::constants::ColumnType;
use towpath_core::text::{self, numbers, times};
use towpath_core::{BatchBuilder, Column, ColumnBuilder, Emit, Error, Flaw, Result, ScanRequest, Type};
use towpath_sql::Dialect;

use crate::dialect::MySql;
use crate::packets::{garbled, take_length, take_string};

/// How the server sends a column.
#[derive(Clone, Copy)]
pub struct WireType {
    code: Option<ColumnType>,
    unsigned: bool,
}

impl WireType {
    pub fn new(code: u8, unsigned: bool) -> Self {
        Self { code: ColumnType::try_from(code).ok(), unsigned }
    }
}

#[derive(Clone, Copy)]
enum Read {
    /// Four bytes that are already the value: an INT or a FLOAT.
    Narrow,
    /// Eight bytes that are already the value: a BIGINT or a DOUBLE.
    Wide,
    Integer {
        bytes: usize,
        unsigned: bool,
    },
    Bits,
    Decimal(u8, u8),
    Date {
        has_time: bool,
    },
    Duration,
    Bytes,
    /// Text that has to be parsed.
    Parsed,
}

impl Read {
    fn of(wire: WireType, ty: Type) -> Option<Self> {
        use ColumnType::*;
        let integer = |bytes| ty.digits().map(|_| Self::Integer { bytes, unsigned: wire.unsigned });
        match (wire.code, ty) {
            (Some(MYSQL_TYPE_LONG | MYSQL_TYPE_INT24), Type::Int32) | (Some(MYSQL_TYPE_FLOAT), Type::Float32) => {
                Some(Self::Narrow)
            }
            (Some(MYSQL_TYPE_LONGLONG), Type::Int64) | (Some(MYSQL_TYPE_DOUBLE), Type::Float64) => Some(Self::Wide),
            (Some(MYSQL_TYPE_TINY), _) => integer(1),
            (Some(MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR), _) => integer(2),
            (Some(MYSQL_TYPE_LONG | MYSQL_TYPE_INT24), _) => integer(4),
            (Some(MYSQL_TYPE_LONGLONG), _) => integer(8),
            (Some(MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE), _) => None,
            (Some(MYSQL_TYPE_BIT), _) => ty.digits().map(|_| Self::Bits),
            (Some(MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP), _) => (ty.has_date()
                || ty == Type::Text)
                .then_some(Self::Date { has_time: wire.code != Some(MYSQL_TYPE_DATE) }),
            (Some(MYSQL_TYPE_TIME), _) => (ty == Type::Duration).then_some(Self::Duration),
            (_, Type::Decimal(precision, scale)) => Some(Self::Decimal(precision, scale)),
            _ if ty.is_carried_as_text() || ty == Type::Binary => Some(Self::Bytes),
            _ => Some(Self::Parsed),
        }
    }
}

/// A date and time as the server has it, which need not exist.
#[derive(Clone, Copy, PartialEq, Default)]
pub struct Stamp {
    pub date: [u32; 3],
    pub micros: i64,
}

impl Stamp {
    #[inline]
    fn read(bytes: &[u8]) -> Self {
        match bytes {
            [y1, y2, month, day, time @ ..] => Self {
                date: [u16::from_le_bytes([*y1, *y2]).into(), (*month).into(), (*day).into()],
                micros: clock(time),
            },
            _ => Self::default(),
        }
    }

    /// Pushes a date that the calendar has into a column of dates or times.
    #[inline]
    pub fn push(self, builder: &mut ColumnBuilder) -> Option<()> {
        let days = times::days(self.date[0], self.date[1], self.date[2])?;
        match builder.ty() {
            Type::Date => builder.push_i32(days),
            _ => builder.push_i64(i64::from(days) * times::DAY + self.micros),
        }
        Some(())
    }

    pub fn spelled(self, has_time: bool) -> String {
        let mut spelled = Vec::new();
        self.write(has_time, &mut spelled);
        String::from_utf8_lossy(&spelled).into_owned()
    }

    /// Why a row with a date that no calendar has cannot be loaded.
    pub fn flaw(self, row: usize, column: usize) -> Flaw {
        let spelled = self.spelled(self.micros != 0);
        Flaw {
            judged: None,
            row,
            column: Some(column),
            reason: format!("'{spelled}' is no date in the calendar"),
            original: Some(spelled),
        }
    }

    fn write(self, has_time: bool, out: &mut Vec<u8>) {
        let [year, month, day] = self.date;
        let _ = write!(out, "{year:04}-{month:02}-{day:02}");
        if has_time {
            out.push(b' ');
            times::write_duration(self.micros, out);
        }
    }
}

/// Hours, minutes, seconds and microseconds, from which the server drops trailing zeros.
#[inline]
fn clock(bytes: &[u8]) -> i64 {
    let &[hours, minutes, seconds, ref fraction @ ..] = bytes else { return 0 };
    let seconds = (i64::from(hours) * 60 + i64::from(minutes)) * 60 + i64::from(seconds);
    seconds * times::SECOND + fraction.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes).into())
}

/// What a run's record calls them.
pub fn zero_dates(column: &Column) -> String {
    format!("zero dates in `{}` read as NULL", column.name)
}

pub struct Decoder<'a> {
    request: &'a ScanRequest,
    reads: Vec<Read>,
    batch: BatchBuilder,
    /// The dates of the current row that no calendar has.
    odd_dates: Vec<(usize, Stamp)>,
}

impl<'a> Decoder<'a> {
    pub fn new(request: &'a ScanRequest, wire: impl Iterator<Item = WireType>) -> Result<Self> {
        let reads = wire.zip(&request.table.columns).map(|(wire, column)| {
            Read::of(wire, column.ty)
                .ok_or_else(|| Error::failed(format!("the type of `{}` changed during the run", column.name)))
        });
        Ok(Self {
            request,
            reads: reads.collect::<Result<_>>()?,
            batch: BatchBuilder::new(&request.table),
            odd_dates: Vec::new(),
        })
    }

    #[inline]
    pub fn push(&mut self, packet: &[u8], emit: Emit<'_>) -> Result<()> {
        self.push_values(packet).ok_or_else(garbled)?;
        while let Some((at, stamp)) = self.odd_dates.pop() {
            self.account_for(at, stamp);
        }
        if self.batch.end_rows(1, packet.len()) { self.batch.flush(emit) } else { Ok(()) }
    }

    #[inline]
    fn push_values(&mut self, packet: &[u8]) -> Option<()> {
        // A header byte, then one bit for each NULL, starting at the third bit.
        let (nulls, mut rest) = packet.get(1..)?.split_at_checked((self.reads.len() + 2).div_ceil(8))?;
        for (at, (read, builder)) in self.reads.iter().zip(&mut self.batch.columns).enumerate() {
            if nulls[(at + 2) / 8] >> ((at + 2) % 8) & 1 == 1 {
                builder.push_null();
                continue;
            }
            match *read {
                Read::Narrow => builder.push_i32(i32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?)),
                Read::Wide => builder.push_i64(i64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)),
                Read::Bytes => {
                    let length = take_length(&mut rest).filter(|&length| length <= rest.len())?;
                    builder.push_prefix(rest, length);
                    rest = &rest[length..];
                }
                Read::Decimal(precision, scale) => {
                    builder.push_decimal(numbers::parse_decimal(take_string(&mut rest)?, precision, scale)?)
                }
                Read::Integer { bytes, unsigned } => {
                    let value = rest.split_off(..bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | i128::from(byte));
                    let unused = if unsigned { 0 } else { 128 - 8 * bytes };
                    push_integer(builder, value << unused >> unused);
                }
                Read::Bits => push_integer(
                    builder,
                    take_string(&mut rest)?.iter().fold(0, |sum, &byte| sum << 8 | i128::from(byte)),
                ),
                Read::Parsed => text::push(builder, take_string(&mut rest)?, None)?,
                Read::Duration => {
                    let micros = match take_string(&mut rest)? {
                        &[negative, a, b, c, d, ref time @ ..] => {
                            let micros =
                                i64::from(u32::from_le_bytes([a, b, c, d])).checked_mul(times::DAY)? + clock(time);
                            if negative == 1 { -micros } else { micros }
                        }
                        _ => 0,
                    };
                    builder.push_with(|out| times::write_duration(micros, out));
                }
                Read::Date { has_time } => {
                    let stamp = Stamp::read(take_string(&mut rest)?);
                    if builder.ty() == Type::Text {
                        builder.push_with(|out| stamp.write(has_time, out));
                    } else if stamp.push(builder).is_none() {
                        builder.push_null();
                        self.odd_dates.push((at, stamp));
                    }
                }
            }
        }
        Some(())
    }

    /// Another MySQL takes any date, as text. Elsewhere the all-zero date is NULL, and the rest are bad rows.
    #[cold]
    fn account_for(&mut self, at: usize, stamp: Stamp) {
        let (column, findings) = (&self.request.table.columns[at], &self.request.findings);
        if self.request.bound_for == Some(MySql::SYNTAX.system) {
            findings.revise(Column { ty: Type::Text, ..column.clone() });
        } else if stamp == Stamp::default() {
            findings.count(zero_dates(column), 1);
            if !column.nullable {
                findings.revise(Column { nullable: true, ..column.clone() });
            }
        } else {
            self.batch.flaws.push(stamp.flaw(self.batch.rows(), at));
        }
    }

    pub fn finish(mut self, emit: Emit<'_>) -> Result<()> {
        self.batch.flush(emit)
    }
}

#[inline]
pub fn push_integer(builder: &mut ColumnBuilder, value: i128) {
    match builder.ty() {
        Type::Int16 | Type::Int32 => builder.push_i32(value as i32),
        Type::Int64 => builder.push_i64(value as i64),
        _ => builder.push_decimal(value),
    }
}
