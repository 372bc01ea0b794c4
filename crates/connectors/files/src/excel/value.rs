//! A cell's value, and its way into a column.

use std::borrow::Cow;
use std::io::Write;

use calamine::{DataRef, ExcelDateTime};
use towpath_core::text::numbers::{self, POWERS_OF_TEN};
use towpath_core::text::times::{self, DAY, SECOND};
use towpath_core::{ColumnBuilder, Type, text};

use crate::text::infer::Spelling;

/// Stands for a formula whose result the file does not hold.
pub const NO_RESULT: &str = "=";
/// The whole numbers that a spreadsheet may have cut to 15 digits. Larger ones are nobody's ids.
pub const LONG: std::ops::Range<f64> = 1e15..1e21;

#[derive(Clone, PartialEq)]
pub enum Value<'a> {
    Empty,
    Text(Cow<'a, str>),
    Number(f64),
    Bool(bool),
    /// In microseconds.
    Moment(i64),
    Time(i64),
    /// What the cell shows in place of a value.
    Fault(String),
}

pub fn explain(fault: &str) -> String {
    match fault {
        NO_RESULT => "the file holds a formula but not its result; open it in a spreadsheet and save it".to_owned(),
        _ if fault.starts_with('#') => format!("the cell shows the error {fault}; `null_marker` can make that NULL"),
        _ if fault.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("a number near {fault} has more digits than a spreadsheet can hold; store it as text")
        }
        _ => format!("the cell holds {fault}, which is no date or time"),
    }
}

fn moment(time: ExcelDateTime) -> Option<Value<'static>> {
    let serial = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&serial) {
        return (serial.abs() < 1e7).then(|| Value::Time((serial * 86_400_000.0).round() as i64 * 1000));
    }
    let (year, month, day, hour, minute, second, milli) =
        (0.0..2_958_466.0).contains(&serial).then(|| time.to_ymd_hms_milli())?;
    let seconds = i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    Some(Value::Moment(
        i64::from(times::days(year.into(), month.into(), day.into())?) * DAY
            + seconds * SECOND
            + i64::from(milli) * 1000,
    ))
}

/// OpenDocument's `PT13H05M00S`.
fn iso_time(text: &str) -> Option<i64> {
    let (hours, rest) = text.trim_start_matches('-').strip_prefix("PT")?.strip_suffix('S')?.split_once('H')?;
    let sign = if text.starts_with('-') { "-" } else { "" };
    times::parse_duration(format!("{sign}{hours}:{}", rest.replace('M', ":")).as_bytes())
}

impl<'a> From<DataRef<'a>> for Value<'a> {
    #[inline]
    fn from(data: DataRef<'a>) -> Self {
        match data {
            DataRef::Empty | DataRef::SharedString("") => Self::Empty,
            DataRef::String(text) if text.is_empty() => Self::Empty,
            DataRef::String(text) => Self::Text(text.into()),
            DataRef::SharedString(text) => Self::Text(text.into()),
            DataRef::Int(number) => Self::Number(number as f64),
            // Beyond 2^53, the digits in the file may not be the float's.
            DataRef::Float(number)
                if (9e15..LONG.end).contains(&number.abs())
                    && number.abs().to_string().trim_end_matches('0').len() > 15 =>
            {
                Self::Fault(number.to_string())
            }
            DataRef::Float(number) => Self::Number(number),
            DataRef::Bool(value) => Self::Bool(value),
            DataRef::DateTime(time) => {
                moment(time).unwrap_or_else(|| Self::Fault(format!("the day number {}", time.as_f64())))
            }
            DataRef::DateTimeIso(text) => match times::parse_moment(text.as_bytes(), None) {
                Some(moment) if !moment.zoned => Self::Moment(moment.micros),
                _ => Self::Text(text.into()),
            },
            DataRef::DurationIso(text) => iso_time(&text).map_or(Self::Text(text.into()), Self::Time),
            DataRef::Error(error) => Self::Fault(error.to_string()),
        }
    }
}

impl Value<'_> {
    pub fn to_owned(&self) -> Value<'static> {
        match *self {
            Self::Empty => Value::Empty,
            Self::Text(ref text) => Value::Text(text.to_string().into()),
            Self::Number(number) => Value::Number(number),
            Self::Bool(value) => Value::Bool(value),
            Self::Moment(micros) => Value::Moment(micros),
            Self::Time(micros) => Value::Time(micros),
            Self::Fault(ref fault) => Value::Fault(fault.clone()),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    #[inline]
    pub fn is_null(&self, marker: Option<&str>) -> bool {
        match self {
            Self::Text(text) => marker == Some(text),
            Self::Fault(text) => marker == Some(text),
            other => matches!(other, Self::Empty),
        }
    }

    pub fn is_long(&self) -> bool {
        matches!(self, Self::Number(number) if LONG.contains(&number.abs()))
    }

    pub fn spell(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Empty => {}
            Self::Text(ref text) => out.extend_from_slice(text.as_bytes()),
            Self::Fault(ref text) => out.extend_from_slice(text.as_bytes()),
            Self::Number(number) if number == 0.0 || (1e-9..LONG.end).contains(&number.abs()) => {
                _ = write!(out, "{}", number + 0.0)
            }
            Self::Number(number) => numbers::write_float(number, out),
            Self::Bool(value) => _ = write!(out, "{value}"),
            Self::Moment(micros) if micros % DAY == 0 => times::write_date((micros / DAY) as i32, out),
            Self::Moment(micros) => times::write_timestamp(micros, out),
            Self::Time(micros) => times::write_duration(micros, out),
        }
    }

    /// `None` for a blank or a fault. With `is_typed`, text that spells a number is one.
    pub fn ty(&self, spelling: Spelling, is_typed: bool) -> Option<Type> {
        let mut text = Vec::new();
        self.spell(&mut text);
        Some(match self {
            Self::Fault(_) => return None,
            _ if text.trim_ascii().is_empty() => return None,
            Self::Text(_) if !is_typed => spelling
                .date_type(text.trim_ascii())
                .filter(|_| text.get(4) != Some(&b'.') || text.len() >= 10)
                .unwrap_or(Type::Text),
            // Such as 0.30000000000000004, which a formula gives.
            Self::Number(number)
                if number.fract() != 0.0
                    && text
                        .iter()
                        .skip_while(|byte| !(b'1'..=b'9').contains(byte))
                        .filter(|byte| byte.is_ascii_digit())
                        .count()
                        > 15 =>
            {
                Type::Float64
            }
            _ => spelling.type_of(&text),
        })
    }

    /// Returns its type if the column cannot hold it.
    #[inline]
    pub fn push(&self, spelling: Spelling, builder: &mut ColumnBuilder, scratch: &mut Vec<u8>) -> Result<(), Type> {
        // The only decimal of 15 digits or fewer that reads as this float.
        let unscaled = |number: f64, precision: u8, scale: u8| {
            let power = POWERS_OF_TEN[usize::from(scale)] as f64;
            let unscaled = (number * power).round();
            (scale <= 22
                && unscaled.abs() < POWERS_OF_TEN[usize::from(precision.min(15))] as f64
                && unscaled / power == number)
                .then_some(unscaled as i64)
        };
        match (self, builder.ty()) {
            (Self::Text(text), _) => spelling.push_any(builder, text.as_bytes())?,
            (&Self::Number(number), Type::Int64) if let Some(whole) = unscaled(number, 15, 0) => {
                builder.push_i64(whole)
            }
            (&Self::Number(number), Type::Decimal(precision, scale))
                if let Some(unscaled) = unscaled(number, precision, scale) =>
            {
                builder.push_decimal(unscaled.into())
            }
            (&Self::Number(number), Type::Float64) => builder.push_f64(number),
            (&Self::Moment(micros), Type::Date) if micros % DAY == 0 => builder.push_i32((micros / DAY) as i32),
            (&Self::Moment(micros), Type::Timestamp) => builder.push_i64(micros),
            (_, ty) => {
                scratch.clear();
                self.spell(scratch);
                if matches!(ty, Type::Text | Type::Binary | Type::Json) {
                    return text::push(builder, scratch, None).ok_or(Type::Text);
                }
                let found = self.ty(spelling, true).unwrap_or(Type::Text);
                spelling.push(builder, scratch, found).ok_or(found)?;
            }
        }
        Ok(())
    }
}
