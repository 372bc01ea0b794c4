//! A row for each day, or for each time of day.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use chrono::{Datelike, NaiveDate};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use towpath_core::text::times::{DAY, SECOND};
use towpath_core::{BATCH_ROWS, Column, ColumnView, Error, Result, Spool, Table, Type};

use crate::model::Site;
use crate::model::rows::{numbers, push_all, required};
use crate::model::screen::named;

pub const DATE: &str = "date";
const CHINESE: [&str; 12] = ["一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二"];

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Calendar {
    pub from: NaiveDate,
    pub to: NaiveDate,
    /// A month, from 1.
    pub fiscal_start: u32,
    pub fiscal_year: FiscalYear,
    pub language: Language,
    /// The source's rows are holidays and make-up working days.
    pub has_holidays: bool,
}

/// The calendar year after which a fiscal year is named.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FiscalYear {
    Start,
    #[default]
    End,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    #[default]
    En,
    Zh,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeUnit {
    #[default]
    Minute,
    Second,
}

/// A column, and how a row's value comes of its number.
enum Maker<'a> {
    Number(&'static str, Type, &'a (dyn Fn(i64) -> i64 + Sync)),
    Word(&'static str, &'a (dyn Fn(i64) -> Option<String> + Sync)),
}

/// The first column is the key.
fn generate(rows: std::ops::Range<i64>, makers: &[Maker], site: &Site) -> Result<Spool> {
    let columns = makers.iter().map(|maker| match maker {
        Maker::Number(name, ty, _) => required(name, *ty),
        Maker::Word(name, _) => Column::new(*name, Type::Text),
    });
    let mut table = Table::new(site.to.clone(), columns.collect());
    table.key = vec![table.columns[0].name.clone()];
    let mut spool = site.spool(table);
    push_all(&mut spool, rows.clone().step_by(BATCH_ROWS).collect(), |&first| {
        let some = || first..rows.end.min(first + BATCH_ROWS as i64);
        let make = |maker: &Maker| match maker {
            Maker::Number(_, ty, value) => numbers(*ty, some().map(|row| Some(value(row)))),
            Maker::Word(_, value) => Ok(Arc::new(some().map(value).collect::<StringArray>()) as ArrayRef),
        };
        makers.iter().map(make).collect()
    })?;
    Ok(spool)
}

fn date(day: i64) -> NaiveDate {
    NaiveDate::from_epoch_days(day as i32).unwrap_or_default()
}

/// By their days: a name, and whether it is a working day.
fn holidays(rows: &Spool, site: &Site) -> Result<HashMap<i64, (Option<String>, bool)>> {
    let (table, mut days) = (rows.table(), HashMap::new());
    let (dates, names, kinds) = (named(table, DATE)?, named(table, "name")?, table.position("is_workday"));
    if let Some(other) = table.column_names().nth(2).filter(|_| kinds.is_none()) {
        return Err(Error::usage(format!("the holidays have a column `{other}`, and no `is_workday`"))
            .hint("name the columns date, name and is_workday"));
    }
    for batch in rows.batches() {
        let batch = batch?.1.rows;
        let views = ColumnView::all(&batch, table);
        for row in 0..batch.num_rows() {
            let day = site.zone.day_of(site.zone.read(&views[dates], row).unwrap_or_default());
            let is_workday =
                match kinds.and_then(|at| views[at].text(row)).unwrap_or_default().trim().to_lowercase().as_str() {
                    "true" | "1" | "yes" | "y" | "是" | "班" => true,
                    "false" | "0" | "no" | "n" | "否" | "休" | "" => false,
                    other => {
                        return Err(Error::failed(format!("`is_workday` of {} is '{other}'", date(day)))
                            .hint("write true or false, 是 or 否, 班 or 休"));
                    }
                };
            if days.insert(day, (views[names].text(row), is_workday)).is_some() {
                return Err(Error::failed(format!("the holidays have {} twice", date(day))));
            }
        }
    }
    Ok(days)
}

impl Calendar {
    pub const KEY: &str = "date_key";

    /// 20260131 for the last of January 2026.
    pub fn key(day: i64) -> i64 {
        let date = date(day);
        i64::from(date.year()) * 10_000 + i64::from(date.month() * 100 + date.day())
    }

    /// Its first and last keys.
    pub fn span(&self) -> (i64, i64) {
        (Self::key(self.from.to_epoch_days().into()), Self::key(self.to.to_epoch_days().into()))
    }

    pub fn days(&self, rows: &Spool, site: &Site) -> Result<Spool> {
        use Maker::{Number, Word};
        let holidays = if self.has_holidays { holidays(rows, site)? } else { HashMap::new() };
        let (month, weekday) =
            (|day| i64::from(date(day).month()), |day| i64::from(date(day).weekday().number_from_monday()));
        let fiscal_month = |day| (month(day) - i64::from(self.fiscal_start)).rem_euclid(12) + 1;
        let fiscal_year = |day| {
            let start = i64::from(date(day).year()) - i64::from(month(day) < self.fiscal_start.into());
            start + i64::from(self.fiscal_year == FiscalYear::End && self.fiscal_start > 1)
        };
        let name = |day, english: &str, chinese: String| {
            Some(if self.language == Language::Zh { chinese } else { date(day).format(english).to_string() })
        };
        let makers = [
            Number(Self::KEY, Type::Int32, &Self::key),
            Number(DATE, Type::Date, &|day| day),
            Number("year", Type::Int32, &|day| date(day).year().into()),
            Number("quarter", Type::Int32, &|day| (month(day) + 2) / 3),
            Number("month", Type::Int32, &month),
            Number("day", Type::Int32, &|day| date(day).day().into()),
            Number("year_month", Type::Int32, &|day| Self::key(day) / 100),
            Number("day_of_year", Type::Int32, &|day| date(day).ordinal().into()),
            Number("day_of_week", Type::Int32, &weekday),
            Number("iso_year", Type::Int32, &|day| date(day).iso_week().year().into()),
            Number("iso_week", Type::Int32, &|day| date(day).iso_week().week().into()),
            Number("fiscal_year", Type::Int32, &fiscal_year),
            Number("fiscal_quarter", Type::Int32, &|day| (fiscal_month(day) + 2) / 3),
            Number("fiscal_month", Type::Int32, &fiscal_month),
            Word("month_name", &|day| name(day, "%B", format!("{}月", CHINESE[month(day) as usize - 1]))),
            Word("day_name", &|day| {
                name(
                    day,
                    "%A",
                    format!("星期{}", if weekday(day) == 7 { "日" } else { CHINESE[weekday(day) as usize - 1] }),
                )
            }),
            Number("is_weekend", Type::Bool, &|day| (weekday(day) > 5).into()),
            Number("is_holiday", Type::Bool, &|day| {
                holidays.get(&day).is_some_and(|(_, is_workday)| !is_workday).into()
            }),
            Number("is_workday", Type::Bool, &|day| {
                holidays.get(&day).map_or(weekday(day) <= 5, |(_, is_workday)| *is_workday).into()
            }),
            Word("holiday_name", &|day| holidays.get(&day)?.0.clone()),
        ];
        generate(self.from.to_epoch_days().into()..i64::from(self.to.to_epoch_days()) + 1, &makers, site)
    }
}

impl TimeUnit {
    pub const KEY: &str = "time_key";

    /// 1405, or 140530, for a wall clock's reading in microseconds.
    pub fn key(self, clock: i64) -> i64 {
        let second = clock.rem_euclid(DAY) / SECOND;
        let minutes = second / 3600 * 100 + second / 60 % 60;
        if self == Self::Minute { minutes } else { minutes * 100 + second % 60 }
    }

    pub fn times(self, site: &Site) -> Result<Spool> {
        use Maker::Number;
        let step = if self == Self::Minute { 60 } else { 1 };
        let makers = [
            Number(Self::KEY, Type::Int32, &|row| self.key(row * step * SECOND)),
            Number("time", Type::Time, &|row| row * step * SECOND),
            Number("hour", Type::Int32, &|row| row * step / 3600),
            Number("quarter_hour", Type::Int32, &|row| row * step / 900 % 4 + 1),
            Number("minute", Type::Int32, &|row| row * step / 60 % 60),
            Number("second", Type::Int32, &|row| row * step % 60),
        ];
        generate(0..86_400 / step, &makers, site)
    }
}
