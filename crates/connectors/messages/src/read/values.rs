//! One value of a message, into its column.

use arrow::datatypes::i256;
use base64::prelude::{BASE64_STANDARD, Engine};
use towpath_core::text::{self, times};
use towpath_core::{ColumnBuilder, Type};
use towpath_files::json::{Typing, unquoted, with_room};

use super::envelope::{member, members};
use super::shape::Coding;
use crate::Format;

/// What Debezium sends for a long value that PostgreSQL's log leaves out, as text and as bytes.
const UNAVAILABLE: [&str; 2] = ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

/// Only [`Pushed`](Self::Pushed) has pushed anything.
pub enum Outcome {
    Pushed,
    Absent,
    ZeroDate,
    /// An inferred column must become this.
    Widen(Type),
    Misfit,
}

fn is_zero_date(value: &str) -> bool {
    value
        .strip_prefix("\"0000-00-00")
        .is_some_and(|rest| rest.len() < 20 && rest.bytes().all(|byte| b"0 :.\"".contains(&byte)))
}

/// `None` if the value tells none. Maxwell spells a date in one way, so any other is a text.
pub fn type_of(format: Format, value: &str) -> Option<Type> {
    let found = Typing::default().type_of(value)?;
    let inner = value.trim_matches('"').as_bytes();
    Some(match found {
        _ if format != Format::Maxwell => found,
        _ if is_zero_date(value) => {
            if inner.len() == 10 {
                Type::Date
            } else {
                Type::Timestamp
            }
        }
        Type::Date if times::parse_iso_date(inner).is_some() => found,
        Type::Timestamp if inner.get(10) == Some(&b' ') && times::parse_iso_timestamp(inner).is_some() => found,
        _ if found.has_date() => Type::Text,
        _ => found,
    })
}

/// `value` is not null. `known` is the column's type, if it has one yet.
#[inline]
pub fn push(format: Format, known: Option<Type>, coding: &Coding, value: &str, builder: &mut ColumnBuilder) -> Outcome {
    if format == Format::Debezium && UNAVAILABLE.contains(&value) {
        return Outcome::Absent;
    }
    if builder.ty().has_date() && is_zero_date(value) {
        return Outcome::ZeroDate;
    }
    if *coding != Coding::Inferred {
        return push_declared(format, coding, value, builder).map_or(Outcome::Misfit, |()| Outcome::Pushed);
    }
    let Some(ty) = known else { return Outcome::Widen(with_room(type_of(format, value))) };
    let is_other_text = format == Format::Maxwell && ty.has_date() && type_of(format, value) != Some(ty);
    match if is_other_text { Err(Type::Text) } else { Typing::default().push(builder, value) } {
        Ok(()) => Outcome::Pushed,
        Err(_) if ty == Type::Text => Outcome::Misfit,
        Err(found) => Outcome::Widen(match ty.widen(found) {
            _ if found == Type::Json => found,
            wider if wider != ty => wider,
            Type::Int64 | Type::Float64 if found.is_number() => Type::Numeric,
            _ => Type::Text,
        }),
    }
}

fn push_declared(format: Format, coding: &Coding, value: &str, builder: &mut ColumnBuilder) -> Option<()> {
    let (ty, is_string, inner) = (builder.ty(), value.starts_with('"'), unquoted(value)?);
    let mut parse = |text: &str| text::push(builder, text.as_bytes(), None);
    match (coding, ty) {
        (Coding::Embedded, _) => builder.push_bytes(value.as_bytes()),
        (Coding::Nanos(unit), _) if !is_string => {
            let nanos = inner.parse::<i128>().ok()?.checked_mul((*unit).into()).filter(|nanos| nanos % 1000 == 0)?;
            let micros = i64::try_from(nanos / 1000).ok()?;
            match ty {
                Type::Duration => builder.push_with(|out| times::write_duration(micros, out)),
                Type::Time => builder.push_i64(Some(micros).filter(|micros| (0..=times::DAY).contains(micros))?),
                _ => builder.push_i64(Some(micros).filter(|micros| times::MICROS.contains(micros))?),
            }
        }
        (Coding::Unscaled(_), _) if value.starts_with('{') => {
            let parts = members(value).ok()?;
            parse(&decimal(&unquoted(member(&parts, "value")?)?, member(&parts, "scale")?.parse().ok()?)?)?
        }
        (Coding::Unscaled(scale), _) if is_string && !inner.contains('.') => parse(&decimal(&inner, (*scale).into())?)?,
        (Coding::Bits, _) if is_string => {
            let bytes = BASE64_STANDARD.decode(&*inner).ok().filter(|bytes| bytes.len() <= 8)?;
            parse(&bytes.iter().rev().fold(0u64, |sum, &byte| sum << 8 | u64::from(byte)).to_string())?
        }
        (Coding::Unsigned, _) if is_string => parse(&decimal(&inner, 0)?)?,
        (Coding::Unsigned, _) if let Ok(number @ ..0) = value.parse::<i64>() => parse(&(number as u64).to_string())?,
        (Coding::Label(labels), _) if let Ok(position) = inner.parse::<usize>() => {
            parse(position.checked_sub(1).map_or(Some(""), |at| labels.get(at).map(String::as_str))?)?
        }
        (Coding::Labels(labels), _) if let Ok(bits) = inner.parse::<i128>() => {
            let chosen = labels.iter().enumerate().filter(|(at, _)| bits >> at.min(&127) & 1 == 1);
            parse(&chosen.map(|(_, label)| label.as_str()).collect::<Vec<_>>().join(","))?
        }
        (_, Type::Date) if !is_string => {
            builder.push_i32(value.parse().ok().filter(|days| times::DAYS.contains(days))?)
        }
        (_, Type::Binary) if format == Format::Canal => {
            builder.push_bytes(&inner.chars().map(|letter| u8::try_from(letter).ok()).collect::<Option<Vec<_>>>()?)
        }
        (_, Type::Binary) if format != Format::Json => builder.push_bytes(&BASE64_STANDARD.decode(&*inner).ok()?),
        (_, Type::Text) if format == Format::Maxwell && value.starts_with('[') => {
            parse(&serde_json::from_str::<Vec<String>>(value).ok()?.join(","))?
        }
        _ if ty.is_integer() && matches!(value, "true" | "false") => parse(if value == "true" { "1" } else { "0" })?,
        _ => parse(&inner)?,
    }
    Some(())
}

/// From the bytes of its digits as a signed number, in base64.
fn decimal(coded: &str, scale: i32) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(coded).ok()?;
    let mut padded = [if *bytes.first()? < 0x80 { 0 } else { 0xFF }; 32];
    padded[32usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
    let number = i256::from_be_bytes(padded).to_string();
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let places = Some(scale.unsigned_abs() as usize).filter(|&places| places <= 1000)?;
    if scale <= 0 {
        return Some(number.clone() + &"0".repeat(places));
    }
    let digits = format!("{digits:0>0$}", places + 1);
    Some(format!("{sign}{}.{}", &digits[..digits.len() - places], &digits[digits.len() - places..]))
}
