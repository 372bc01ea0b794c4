//! The columns by which `timestamp` and `serial` tell new rows from old.

use arrow::array::{ArrayRef, Int64Array};
use chrono::{NaiveDate, TimeDelta};
use chrono_tz::Tz;
use towpath_core::text::numbers::parse_decimal;
use towpath_core::text::times::{self, DAY, SECOND};
use towpath_core::{
    Changes, Column, ColumnView, Commit, Comparison, Error, Filter, Mark, Op, Result, Table, Type, Zone, clock_reading,
};

use crate::Capture;

pub struct Cursor {
    pub columns: Vec<String>,
    /// In microseconds, or for a serial in numbers.
    pub(crate) lookback: i64,
    pub(crate) is_serial: bool,
    /// That of the times that have none.
    pub(crate) zone: Zone,
}

/// One value of such a column.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    /// Microseconds since 1970, or a serial's number.
    pub value: i64,
    /// It is the reading of some wall clock.
    pub is_local: bool,
    /// For a time that is stored as a number, the microseconds in one.
    pub unit: i64,
}

impl Cursor {
    /// `None` for the other captures.
    pub fn of(capture: &Capture, timezone: Tz) -> Option<Self> {
        let (columns, lookback, is_serial) = match capture {
            Capture::Timestamp { columns, lookback, .. } => {
                (columns.clone(), lookback.as_micros().try_into().unwrap_or(i64::MAX), false)
            }
            Capture::Serial { column, lookback } => (vec![column.clone()], (*lookback).into(), true),
            _ => return None,
        };
        Some(Self { columns, lookback, is_serial, zone: Zone(timezone) })
    }

    pub fn check(&self, table: &Table) -> Result<()> {
        self.columns.iter().try_for_each(|name| {
            let Column { name, ty, .. } = &table.columns
                [table.require(name).map_err(|error| Error { kind: towpath_core::ErrorKind::Usage, ..error })?];
            let is_whole = ty.digits().is_some_and(|(_, scale)| scale == 0) || *ty == Type::Numeric;
            if is_whole || (!self.is_serial && (ty.has_date() || ty.is_number() || *ty == Type::Text)) {
                return Ok(());
            }
            Err(Error::usage(format!(
                "`{name}` of {} is {ty}, and not {}",
                table.name,
                if self.is_serial { "a whole number" } else { "a time" }
            )))
        })
    }

    /// One column's values. NULL, and anything that is no time or number, is `None`.
    pub(crate) fn stamps(&self, table: &Table, changes: &Changes, name: &str) -> Result<Vec<Option<Stamp>>> {
        let at = table.require(name)?;
        let (view, mut text) = (ColumnView::new(changes.rows.column(at), table.columns[at].ty), Vec::new());
        let counted = |number: i64| {
            // Seconds, milliseconds or microseconds since 1970: no two of them give a year that is near.
            let unit = if self.is_serial || number >= 100_000_000_000_000 {
                1
            } else if number >= 100_000_000_000 {
                1000
            } else {
                SECOND
            };
            Stamp { value: number.saturating_mul(unit), is_local: false, unit }
        };
        let stamp = |row| match (clock_reading(&view, row).filter(|_| !self.is_serial), view.ordinal(row)) {
            _ if view.is_null(row) => None,
            (Some((value, is_local)), _) => Some(Stamp { value, is_local, unit: 1 }),
            (_, Some(number)) => Some(counted(number)),
            _ => {
                text.clear();
                view.write_text(row, &mut text);
                parse_decimal(text.split(|&byte| byte == b'.').next()?, 19, 0)?.try_into().ok().map(counted)
            }
        };
        Ok((0..changes.rows.num_rows()).map(stamp).collect())
    }

    /// At least the rows whose value in a column compares so with `value`, where a stored number counts `unit`s.
    pub(crate) fn compare(&self, table: &Table, name: &str, comparison: Comparison, value: i64, unit: i64) -> Filter {
        let Some(column) = table.column(name) else { return Filter::default() };
        let spelled = |value: i64, ty: Type| {
            let array = arrow::compute::cast(&Int64Array::from(vec![value]), &ty.arrow()).ok()? as ArrayRef;
            ColumnView::new(&array, ty).text(0)
        };
        let value = match column.ty {
            ty if ty.digits().is_some() => Some(value.div_euclid(unit).to_string()),
            ty if !ty.has_date() || !times::MICROS.contains(&value) => None,
            Type::Date => NaiveDate::from_epoch_days(value.div_euclid(DAY) as i32).map(|day| day.to_string()),
            ty => spelled(value, ty),
        };
        value.map(|value| Filter::compare(&column.name, comparison, value)).unwrap_or_default()
    }

    fn instant(&self, stamp: Stamp) -> i64 {
        if stamp.is_local { self.zone.instant(stamp.value) } else { stamp.value }
    }

    /// Marks each row with its own time, which is when it changed. One that has none changed `now`.
    pub fn dated(&self, table: &Table, mut changes: Changes, now: i64) -> Result<Changes> {
        let mut times = vec![None; changes.rows.num_rows()];
        for name in self.columns.iter().filter(|_| !self.is_serial) {
            let stamps = self.stamps(table, &changes, name)?;
            times
                .iter_mut()
                .zip(stamps)
                .for_each(|(time, stamp)| *time = stamp.map(|stamp| self.instant(stamp)).max(*time));
        }
        let time = |time: Option<i64>| time.filter(|time| times::MICROS.contains(time)).unwrap_or(now);
        changes.marks =
            times.into_iter().map(|own| Mark::new(Op::Read, Commit { time: time(own), ..Commit::default() })).collect();
        Ok(changes)
    }

    /// At least the rows that [`of_day`](Self::of_day) keeps.
    pub fn day_filter(&self, table: &Table, day: NaiveDate) -> Filter {
        let within = |name: &String| {
            let ty = table.column(name).map_or(Type::Text, |column| column.ty);
            let [start, end] = [day, day + TimeDelta::days(1)].map(|day| {
                let value = i64::from(day.to_epoch_days()) * DAY;
                if matches!(ty, Type::Date | Type::Timestamp) {
                    value
                } else {
                    self.instant(Stamp { value, is_local: true, unit: 1 })
                }
            });
            // A day may start in an hour that the clocks skip or repeat.
            let slack = if ty == Type::Instant { 3600 * SECOND } else { 0 };
            let units = if ty.has_date() { &[1][..] } else { &[1, 1000, SECOND] };
            let span = |&unit| {
                let ends = [(Comparison::GreaterOrEqual, start - slack), (Comparison::LessOrEqual, end + slack)];
                Filter::All(ends.map(|(comparison, value)| self.compare(table, name, comparison, value, unit)).to_vec())
            };
            Filter::Any(units.iter().map(span).collect())
        };
        Filter::Any(self.columns.iter().map(within).collect())
    }

    /// The rows with a time on that day.
    pub fn of_day(&self, table: &Table, changes: Changes, day: NaiveDate) -> Result<Changes> {
        let columns = self.columns.iter().map(|name| self.stamps(table, &changes, name)).collect::<Result<Vec<_>>>()?;
        let is_within = |stamp: Stamp| {
            let local = stamp.value.saturating_add(if stamp.is_local { 0 } else { self.zone.offset_at(stamp.value) });
            local.div_euclid(DAY) == i64::from(day.to_epoch_days())
        };
        changes.keep(|row| columns.iter().any(|stamps| stamps[row].is_some_and(is_within)))
    }
}
