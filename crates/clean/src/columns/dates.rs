//! Dates from text and to it, by the patterns of `strftime`.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::StringArray;
use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems};
use chrono::{DateTime, NaiveTime};
use towpath_core::text::shown;
use towpath_core::text::times::{DAY, MICROS, SECOND};
use towpath_core::{ColumnBuilder, ColumnView, Error, Result, Type};

use crate::program::Kernel;
use crate::values::as_text;

fn items(pattern: &str) -> Result<Vec<Item<'static>>> {
    let items = StrftimeItems::new(pattern).parse_to_owned().ok();
    items.filter(|items| items.iter().any(|item| matches!(item, Item::Numeric(..) | Item::Fixed(_)))).ok_or_else(|| {
        Error::usage(format!("`{pattern}` is no pattern of a date"))
            .hint("write it as for strftime, such as '%Y-%m-%d %H:%M:%S'")
    })
}

fn type_of(item: &Item) -> Type {
    match item {
        Item::Numeric(Numeric::Timestamp, _) => Type::Instant,
        Item::Fixed(Fixed::TimezoneOffset | Fixed::TimezoneOffsetColon | Fixed::RFC2822 | Fixed::RFC3339) => {
            Type::Instant
        }
        Item::Numeric(Numeric::Hour | Numeric::Hour12, _) => Type::Timestamp,
        _ => Type::Date,
    }
}

/// In microseconds since 1970.
fn read(text: &str, items: &[Item], pivot: Option<i32>) -> Option<i64> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, items.iter()).ok()?;
    // `%Y` would take 80 for the year 80.
    parsed.year().is_none_or(|year| year >= 1000).then_some(())?;
    // Without separators, 2026111 may be January or November.
    let is_run = items.iter().all(|item| matches!(item, Item::Numeric(..))) && parsed.timestamp().is_none();
    (!is_run || text.len().is_multiple_of(2) || parsed.ordinal().is_some()).then_some(())?;
    if let Some((short, pivot)) = parsed.year_mod_100().zip(pivot).filter(|_| parsed.year_div_100().is_none()) {
        parsed.set_year((pivot + (short - pivot).rem_euclid(100)).into()).ok()?;
    }
    if parsed.timestamp().is_none() && parsed.month().is_some() && parsed.day().is_none() {
        parsed.set_day(1).ok()?;
    }
    let offset = parsed.offset().unwrap_or(0);
    let local = match parsed.hour_mod_12().is_some() || parsed.timestamp().is_some() {
        true => parsed.to_naive_datetime_with_offset(offset).ok()?,
        false => parsed.to_naive_date().ok()?.and_time(NaiveTime::MIN),
    };
    let micros = local.and_utc().timestamp_micros() - i64::from(offset) * SECOND;
    (parsed.nanosecond().unwrap_or(0).is_multiple_of(1000) && MICROS.contains(&micros)).then_some(micros)
}

/// The first spelling that fits counts.
pub fn parse(spellings: &[String], pivot: Option<i32>, from: Type) -> Result<(Type, Kernel)> {
    let all = spellings.iter().map(|pattern| items(pattern)).collect::<Result<Vec<_>>>()?;
    let have = |ty| all.iter().filter(|items| items.iter().any(|item| type_of(item) == ty)).count();
    let ty = match (have(Type::Instant), have(Type::Timestamp)) {
        (0, 0) => Type::Date,
        (0, _) => Type::Timestamp,
        (zoned, _) if zoned == all.len() => Type::Instant,
        _ => return Err(Error::usage("either all the spellings of a `date` have a zone, or none")),
    };
    let spellings = spellings.join(" or ");
    let kernel: Kernel = Box::new(move |inputs, _, misfits| {
        let mut made = ColumnBuilder::new(ty);
        for (row, text) in as_text(&inputs[0], from)?.iter().enumerate() {
            let text = text.map(str::trim).filter(|text| !text.is_empty());
            match text.and_then(|text| all.iter().find_map(|items| read(text, items, pivot))) {
                Some(micros) if ty == Type::Date => made.push_i32(micros.div_euclid(DAY) as i32),
                Some(micros) => made.push_i64(micros),
                None => {
                    made.push_null();
                    misfits
                        .extend(text.map(|text| (row, format!("{} is no date of the form {spellings}", shown(text)))));
                }
            }
        }
        made.finish()
    });
    Ok((ty, kernel))
}

/// An instant is written in UTC.
pub fn format(pattern: &str, from: Type) -> Result<Kernel> {
    if !from.has_date() {
        return Err(Error::usage(format!("it is {from}, and `format` is for dates"))
            .hint("parse it first, with `date` or `type: date`"));
    }
    let items = items(pattern)?;
    Ok(Box::new(move |inputs, rows, _| {
        let view = ColumnView::new(&inputs[0], from);
        let written = |row| {
            let micros = view.ordinal(row).filter(|_| !view.is_null(row))? * if from == Type::Date { DAY } else { 1 };
            let mut text = String::new();
            write!(text, "{}", DateTime::from_timestamp_micros(micros)?.format_with_items(items.iter())).ok()?;
            Some(text)
        };
        Ok(Arc::new((0..rows).map(written).collect::<StringArray>()))
    }))
}
