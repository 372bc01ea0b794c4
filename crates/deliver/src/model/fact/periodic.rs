//! A periodic snapshot: a row for each group and period, from the group's first event up to the horizon.

use arrow::array::RecordBatch;
use chrono::{Datelike, NaiveDate};
use towpath_core::text::numbers::POWERS_OF_TEN;
use towpath_core::{BATCH_ROWS, Cells, Changes, Column, ColumnBuilder, Error, Result, Spool, Table, Type};

use super::events::{Group, Summary, Summing};
use super::{Every, Measure, Periodic};
use crate::model::Site;
use crate::model::held::{Held, Row, Values};
use crate::model::rows::{columns, numbers, required};
use crate::model::screen::named;

pub const PERIOD: &str = "period";
pub const PERIOD_END: &str = "period_end";
/// More would come of a mistyped year.
const MOST_PERIODS: i64 = 40_000;

impl Every {
    /// The number of the period that a day is in. A week starts on Monday.
    pub fn period(self, day: i64) -> i64 {
        match self {
            Self::Day => day,
            Self::Week => (day + 3).div_euclid(7),
            Self::Month => NaiveDate::from_epoch_days(day as i32)
                .map_or(0, |date| i64::from(date.year()) * 12 + i64::from(date.month0())),
        }
    }

    fn first_day(self, period: i64) -> i64 {
        match self {
            Self::Day => period,
            Self::Week => period * 7 - 3,
            Self::Month => NaiveDate::from_ymd_opt((period / 12) as i32, period as u32 % 12 + 1, 1)
                .unwrap_or_default()
                .to_epoch_days()
                .into(),
        }
    }
}

/// One measure, through the periods of a group.
struct Running<'a> {
    measure: Measure,
    source: Column,
    values: Values<'a>,
    exact: Option<i128>,
    float: f64,
    last: Option<Row>,
    sums: ColumnBuilder,
    lasts: Vec<Option<Row>>,
}

impl Running<'_> {
    fn restart(&mut self) {
        (self.exact, self.float, self.last) = (Some(0), 0.0, None);
    }

    fn add(&mut self, row: Row) {
        let Some((view, at)) = self.values.at(row) else { return };
        self.last = Some(row);
        match view.cells {
            Cells::Float32(values) => self.float += f64::from(values[at]),
            Cells::Float64(values) => self.float += values[at],
            Cells::Decimal(values, _) => self.exact = self.exact.and_then(|sum| sum.checked_add(values[at])),
            _ => self.exact = self.exact.and_then(|sum| sum.checked_add(view.ordinal(at).unwrap_or(0).into())),
        }
    }

    /// `None` if the sum is too large for its type.
    fn write(&mut self) -> Option<()> {
        match self.sums.ty() {
            _ if self.measure == Measure::Last => self.lasts.push(self.last),
            Type::Int64 => self.sums.push_i64(self.exact?.try_into().ok()?),
            Type::Float64 => self.sums.push_f64(self.float),
            _ => self.sums.push_decimal(self.exact.filter(|sum| sum.unsigned_abs() < POWERS_OF_TEN[38] as u128)?),
        }
        Some(())
    }
}

impl Periodic {
    /// Builds rows from their groups, periods and counts of events. With no measures, only their keys.
    fn flush(
        &self,
        held: &Held,
        rows: &mut Vec<(Row, i64, i64)>,
        measures: &mut [Running],
        spool: &mut Spool,
    ) -> Result<()> {
        let by = spool.table().columns[..self.by.len()].iter();
        let mut arrays =
            by.map(|column| held.pick(column, rows.iter().map(|(key, ..)| Some(*key)))).collect::<Result<Vec<_>>>()?;
        arrays.push(numbers(Type::Date, rows.iter().map(|&(_, period, _)| Some(self.every.first_day(period))))?);
        if arrays.len() < spool.table().columns.len() {
            arrays.push(numbers(
                Type::Date,
                rows.iter().map(|&(_, period, _)| Some(self.every.first_day(period + 1) - 1)),
            )?);
            for running in measures {
                arrays.push(if running.measure == Measure::Last {
                    held.pick(&running.source, running.lasts.drain(..))?
                } else {
                    running.sums.finish()?
                });
            }
            arrays.push(numbers(Type::Int64, rows.iter().map(|&(.., count)| Some(count)))?);
        }
        rows.clear();
        spool.push(Changes::inserts(RecordBatch::try_new(spool.table().schema(), arrays)?))
    }
}

impl Summary for Periodic {
    fn by(&self) -> &[String] {
        &self.by
    }

    fn table(&self, events: &Table, _at: &str, site: &Site) -> Result<Table> {
        let mut own = columns(events, &self.by)?;
        own.push(required(PERIOD, Type::Date));
        let key = own.iter().map(|column| column.name.clone()).collect();
        own.push(required(PERIOD_END, Type::Date));
        for (name, measure, of) in &self.measures {
            let of = &events.columns[named(events, of)?];
            own.push(match of.ty {
                _ if *measure == Measure::Last => Column { name: name.clone(), nullable: true, ..of.clone() },
                Type::Decimal(_, scale) => required(name, Type::Decimal(38, scale)),
                ty if ty.is_integer() => required(name, Type::Int64),
                ty if ty.is_float() => required(name, Type::Float64),
                ty => {
                    return Err(Error::usage(format!(
                        "`{}` is {ty}, and only integers, floats and decimals of a stated size can be added up",
                        of.name
                    ))
                    .hint("cast it in `select`, as to decimal(18,2)"));
                }
            });
        }
        own.push(required("event_count", Type::Int64));
        Ok(Table { key, ..Table::new(site.to.clone(), own) })
    }

    fn summarise(&self, held: &Held, groups: &mut dyn Iterator<Item = Group>, summing: &mut Summing) -> Result<()> {
        let (site, by) = (summing.site, columns(&summing.events, &self.by)?);
        let period = |time: i64| self.every.period(site.zone.day_of(time));
        let (reached, horizon) =
            (site.star.horizon.map(|day| self.every.period(day)), self.every.period(super::horizon(site)));
        let mut measures = Vec::new();
        for ((_, measure, of), column) in self.measures.iter().zip(&summing.rows.table().columns[by.len() + 2..]) {
            let (source, sums) =
                (summing.events.columns[summing.events.require(of)?].clone(), ColumnBuilder::new(column.ty));
            measures.push(Running {
                measure: *measure,
                values: held.values(of),
                source,
                exact: None,
                float: 0.0,
                last: None,
                sums,
                lasts: Vec::new(),
            });
        }
        let (mut rows, mut removed) = (Vec::new(), Vec::new());
        for Group { key, events, first_before, changed_from } in groups {
            let first = events.first().map_or(horizon + 1, |&(time, _)| period(time));
            if horizon - first >= MOST_PERIODS {
                return Err(Error::failed(format!(
                    "the first event of {} is more than {MOST_PERIODS} periods ago",
                    held.show(&by, key)
                ))
                .hint("correct its time, or leave it out with `select`"));
            }
            let was = first_before.map(period).zip(reached);
            removed.extend(
                was.into_iter().flat_map(|(was, reached)| was..first.min(reached + 1)).map(|period| (key, period, 0)),
            );
            let from = reached
                .filter(|_| !summing.is_all)
                .map_or(first, |reached| changed_from.map_or(i64::MAX, period).min(reached + 1));
            let mut events = events.into_iter().map(|(time, row)| (period(time), row)).peekable();
            measures.iter_mut().for_each(Running::restart);
            for now in first..=horizon {
                let mut count = 0;
                while let Some((_, row)) = events.next_if(|&(period, _)| period == now) {
                    measures.iter_mut().for_each(|running| running.add(row));
                    count += 1;
                }
                for (running, (name, ..)) in measures.iter_mut().zip(&self.measures) {
                    (now < from).then_some(()).or_else(|| running.write()).ok_or_else(|| {
                        Error::failed(format!("`{name}` of {} is too large for its type", held.show(&by, key)))
                    })?;
                    (running.measure == Measure::Sum).then(|| running.restart());
                }
                rows.extend((now >= from).then_some((key, now, count)));
                (rows.len() == BATCH_ROWS)
                    .then(|| self.flush(held, &mut rows, &mut measures, &mut summing.rows))
                    .transpose()?;
            }
        }
        self.flush(held, &mut rows, &mut measures, &mut summing.rows)?;
        self.flush(held, &mut removed, &mut [], &mut summing.removed)
    }
}
