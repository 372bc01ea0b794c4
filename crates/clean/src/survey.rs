//! The checks of all the rows together: their number, their age, and a total.

use std::time::Duration;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type, i256};
use towpath_core::text::numbers::parse_decimal;
use towpath_core::text::times::{self, SECOND};
use towpath_core::{Breach, Cells, ColumnView, Error, Result, Type, Zone, names};

use crate::checks::column_or_sql;
use crate::program::{Judge, Program, evaluate};
use crate::{Count, Queries, Test};

pub struct Survey {
    pub judge: Judge,
    /// The value that is measured, and its type.
    of: Option<(usize, Type)>,
    kind: Kind,
}

enum Kind {
    Rows(Count),
    Fresh(Duration),
    Total { equals: String, within: String },
}

/// What the rows have come to so far.
#[derive(Clone, Copy, Default)]
pub struct Measure {
    newest: Option<i64>,
    /// Unscaled.
    exact: i256,
    float: f64,
}

/// What is known of a load besides its rows.
pub struct Surveyed<'a> {
    /// The numbers of rows of earlier runs.
    pub earlier: &'a [u64],
    /// The time by which freshness is judged.
    pub now: i64,
}

impl Survey {
    /// `None` if the check is of one row at a time.
    pub fn new(program: &mut Program, test: Test, judge: Judge) -> Result<Option<Self>> {
        let (value, kind) = match test {
            Test::Rows(count) => (None, Kind::Rows(count.clone())),
            Test::Fresh(_, age) => (program.values_of(test.columns())?.pop(), Kind::Fresh(age)),
            Test::Total { sum, equals, within } => {
                let (inputs, own) = program.expression(&column_or_sql(&program.table(), sum))?;
                if program.queries.describe(equals)?.columns.len() != 1 {
                    return Err(Error::usage("the query in `equals` must give one number"));
                }
                let value = program.add(
                    inputs,
                    own.ty,
                    Box::new(move |inputs, rows, misfits| evaluate(&own, inputs, rows, misfits)),
                    None,
                );
                (Some(value), Kind::Total { equals: equals.to_owned(), within: within.to_owned() })
            }
            _ => return Ok(None),
        };
        let of = value.map(|value| (value, program.values[value].ty));
        match (&kind, of) {
            (Kind::Fresh(_), Some((_, ty))) if !ty.has_date() && ty != Type::Text => {
                Err(Error::usage(format!("its column is {ty}, and not a time")))
            }
            (Kind::Total { .. }, Some((_, ty))) if !ty.is_number() && ty != Type::Text => {
                Err(Error::usage(format!("what it sums is {ty}, and not a number")))
            }
            _ => Ok(Some(Self { judge, of, kind })),
        }
    }

    fn scale(ty: Type) -> u8 {
        ty.digits().map_or(12, |(_, scale)| scale as u8)
    }

    pub fn measure(&self, arrays: &[ArrayRef], zone: Zone) -> Result<Measure> {
        let (Some((value, ty)), mut measure) = (self.of, Measure::default()) else { return Ok(Measure::default()) };
        let view = ColumnView::new(&arrays[value], ty);
        let rows = (0..arrays[value].len()).filter(|&row| !view.is_null(row));
        match (&self.kind, view.cells) {
            (Kind::Fresh(_), Cells::Text(..)) => measure.newest = rows.filter_map(|row| zone.read(&view, row)).max(),
            (Kind::Fresh(_), _) => {
                measure.newest = rows.max_by_key(|&row| view.ordinal(row)).and_then(|row| zone.read(&view, row))
            }
            (_, Cells::Float32(_) | Cells::Float64(_)) => {
                let floats = arrow::compute::cast(&arrays[value], &DataType::Float64)?;
                measure.float = arrow::compute::sum(floats.as_primitive::<Float64Type>()).unwrap_or(0.0);
            }
            (_, Cells::Decimal(values, _)) => {
                measure.exact = rows.fold(i256::ZERO, |sum, row| sum.wrapping_add(i256::from_i128(values[row])))
            }
            (_, Cells::Text(..)) => {
                for text in rows.map(|row| view.bytes(row)) {
                    match parse_decimal(text, 38, Self::scale(ty)) {
                        Some(exact) => measure.exact = measure.exact.wrapping_add(i256::from_i128(exact)),
                        None => measure.float += String::from_utf8_lossy(text).parse().unwrap_or(0.0),
                    }
                }
            }
            _ => measure.exact = i256::from_i128(rows.filter_map(|row| view.ordinal(row)).map(i128::from).sum()),
        }
        Ok(measure)
    }

    /// `None` if it passes.
    pub fn conclude(
        &self,
        rows: u64,
        measure: Measure,
        load: &Surveyed,
        queries: &dyn Queries,
    ) -> Result<Option<Breach>> {
        let reason = match &self.kind {
            Kind::Rows(count) => count_objection(count, rows, load.earlier),
            Kind::Fresh(age) => match measure.newest {
                None => Some("no row has a time".to_owned()),
                Some(newest) => (load.now - newest > age.as_micros() as i64).then(|| {
                    let mut time = Vec::new();
                    times::write_timestamp(newest, &mut time);
                    let hours = (load.now - newest) as f64 / (3600 * SECOND) as f64;
                    format!(
                        "the newest row is of {} UTC, which is {hours:.1} hours before",
                        String::from_utf8_lossy(&time)
                    )
                }),
            },
            Kind::Total { equals, within } => self.total_objection(measure, &one_number(queries, equals)?, within),
        };
        let Judge { check, column, severity } = self.judge.clone();
        Ok(reason.map(|reason| Breach { check, column, severity, reason }))
    }

    fn total_objection(&self, Measure { exact, float, .. }: Measure, theirs: &str, within: &str) -> Option<String> {
        let scale = self.of.map_or(0, |(_, ty)| Self::scale(ty));
        let mut ours = Vec::new();
        towpath_core::text::numbers::write_decimal(exact.to_i128().unwrap_or(i128::MAX), scale, &mut ours);
        let ours = String::from_utf8_lossy(&ours).into_owned();
        let decimals = [&ours, theirs, within]
            .map(|text| text.split_once('.').map_or(0, |(_, rest)| rest.len()))
            .into_iter()
            .max();
        let exactly = |text: &str| parse_decimal(text.as_bytes(), 38, decimals?.min(38) as u8).filter(|_| float == 0.0);
        let roughly = |text: &str| text.parse().unwrap_or(f64::NAN);
        let (agrees, ours) = match [&ours, theirs, within].map(exactly) {
            [Some(own), Some(theirs), Some(within)] if decimals <= Some(12) => {
                (own.abs_diff(theirs) <= within.unsigned_abs(), ours)
            }
            _ => {
                // The order in which floats are added decides their last digits.
                let ours = roughly(&ours) + float;
                ((ours - roughly(theirs)).abs() <= roughly(within) + ours.abs() * 1e-12, ours.to_string())
            }
        };
        (!agrees).then(|| format!("the rows come to {ours}, and the query to {theirs}"))
    }
}

impl Measure {
    pub fn add(&mut self, more: Self) {
        *self = Self {
            newest: self.newest.max(more.newest),
            exact: self.exact.wrapping_add(more.exact),
            float: self.float + more.float,
        };
    }
}

fn count_objection(count: &Count, rows: u64, earlier: &[u64]) -> Option<String> {
    let mut earlier = earlier.to_vec();
    earlier.sort_unstable();
    let usual = earlier.get(earlier.len() / 2).copied().zip(count.change);
    let why = match (count.min, count.max, usual) {
        (Some(min), ..) if rows < min => format!("fewer than {min}"),
        (_, Some(max), _) if rows > max => format!("more than {max}"),
        (.., Some((usual, change))) if change.is_passed_by(rows.abs_diff(usual), usual) => {
            format!("more than {change} from the usual {usual}")
        }
        _ => return None,
    };
    Some(format!("it has {}, which is {why}", names::counted(rows, "row")))
}

/// The sum of no rows is 0.
fn one_number(queries: &dyn Queries, query: &str) -> Result<String> {
    let rows = queries.read(query)?;
    if rows.rows() != 1 {
        return Err(Error::failed(format!(
            "the query in `equals` gives {}, and not one",
            names::counted(rows.rows(), "row")
        )));
    }
    Ok(ColumnView::all(&rows.batch(0)?.rows, rows.table())[0].text(0).unwrap_or_else(|| "0".to_owned()))
}
