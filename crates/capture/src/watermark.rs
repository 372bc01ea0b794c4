//! The value below which every row is known to be loaded.
//!
//! It is the greatest value that is not in the future, held back for as long as an open transaction could still
//! commit a lower one. Each run reads again from a little below it, and what it has loaded before is no difference.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use towpath_core::prints::Prints;
use towpath_core::text::times::SECOND;
use towpath_core::{Capturable, Changes, Column, Comparison, Filter, Result, Spool, Table, Type, fit};

use crate::cursor::Stamp;
use crate::{Cursor, Reader, Request};

/// Most transactions end within this many pauses, which spares the next run a longer read.
const PAUSES: u32 = 10;
const PAUSE: Duration = Duration::from_millis(20);

/// For each column, a value and what one counts if it is stored as a number. `None` until there is one.
type Levels = Vec<Option<(i64, i64)>>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    levels: Levels,
    /// What it rises to once these transactions have ended.
    waiting: Option<(Levels, Vec<String>)>,
}

impl Watermark {
    fn low(&self, cursor: &Cursor, column: usize) -> Option<(i64, i64)> {
        self.levels.get(column).copied().flatten().map(|(value, unit)| (value.saturating_sub(cursor.lookback), unit))
    }

    fn filter(&self, cursor: &Cursor, table: &Table) -> Filter {
        let null = |name: &String, is_null| Filter::Null { column: name.clone(), is_null };
        let since = cursor.columns.iter().enumerate().map(|(at, name)| match self.low(cursor, at) {
            Some((low, unit)) => cursor.compare(table, name, Comparison::GreaterOrEqual, low, unit),
            None => null(name, false),
        });
        let undated = Filter::All(cursor.columns.iter().map(|name| null(name, true)).collect());
        if self.levels.iter().all(Option::is_none) {
            Filter::default()
        } else {
            Filter::Any(since.chain([undated]).collect())
        }
    }

    /// The rows that may not be loaded yet. One that has no value at all is read every time.
    pub fn read(&self, cursor: &Cursor, source: &dyn Reader, now: i64) -> Result<Spool> {
        let keep = |table: &Table, changes: Changes| {
            let columns =
                cursor.columns.iter().map(|name| cursor.stamps(table, &changes, name)).collect::<Result<Vec<_>>>()?;
            let is_recent = |row: usize| {
                let mut stamps =
                    columns.iter().enumerate().filter_map(|(at, stamps)| Some((at, stamps[row]?))).peekable();
                stamps.peek().is_none()
                    || stamps.any(|(at, stamp)| self.low(cursor, at).is_none_or(|(low, _)| stamp.value >= low))
            };
            cursor.dated(table, changes.keep(is_recent)?, now)
        };
        let table = source.table();
        source.read(Request { filter: self.filter(cursor, &table), keep: &keep, ..Request::of(table.column_names()) })
    }

    /// The watermark that holds once a read that starts after this call has been loaded.
    pub fn next(&self, cursor: &Cursor, source: &dyn Reader, database: &dyn Capturable) -> Result<Self> {
        let (clock, can_list) = (database.clock()?, database.open_transactions()?.is_some());
        // A time with no zone may be by the server's clock or by the project's, so the earlier one is the limit.
        let offset = [clock.now, clock.now + 7200 * SECOND]
            .map(|instant| cursor.zone.offset_at(instant))
            .into_iter()
            .fold(clock.offset, i64::min);
        let is_past =
            |stamp: &Stamp| cursor.is_serial || stamp.value <= clock.now + if stamp.is_local { offset } else { 0 };
        let (mut highest, committed) = self.survey(cursor, source, (!can_list).then_some(false), &is_past)?;

        let Some(mut open) = database.open_transactions()? else {
            // Whatever has turned up since, committed or not, came late.
            let (_, late) = self.survey(cursor, source, Some(true), &is_past)?;
            late.compare(Some(&committed), |late, committed| {
                for row in late.iter().filter(|_| late.len() > committed.len()) {
                    highest[row.position as usize]
                        .iter_mut()
                        .for_each(|(level, _)| *level = (*level).min(row.values as i64));
                }
                Ok(())
            })?;
            let levels =
                highest.into_iter().enumerate().map(|(at, level)| level.max(self.levels.get(at).copied().flatten()));
            return Ok(Self { levels: levels.collect(), waiting: None });
        };
        let mut still_open = open.clone();
        for _ in 0..if open.is_empty() { 0 } else { PAUSES } {
            std::thread::sleep(PAUSE);
            still_open = database.open_transactions()?.unwrap_or_default();
            open.retain(|name| still_open.contains(name));
            if open.is_empty() {
                break;
            }
        }
        Ok(match &self.waiting {
            _ if open.is_empty() => Self { levels: highest, waiting: None },
            Some((_, awaited)) if awaited.iter().any(|name| still_open.contains(name)) => self.clone(),
            waiting => Self {
                levels: waiting.as_ref().map_or(&self.levels, |(levels, _)| levels).clone(),
                waiting: Some((highest, open)),
            },
        })
    }

    /// Reads from the watermark on, and returns each column's greatest value that is past. If it is said whether
    /// to read what is `uncommitted`, it also returns a print for each key and value, with the column as its position.
    fn survey(
        &self,
        cursor: &Cursor,
        source: &dyn Reader,
        uncommitted: Option<bool>,
        is_past: &(dyn Fn(&Stamp) -> bool + Sync),
    ) -> Result<(Levels, Prints)> {
        let highest =
            Mutex::new((0..cursor.columns.len()).map(|at| self.levels.get(at).copied().flatten()).collect::<Levels>());
        let prints = uncommitted.is_some();
        let (table, found) =
            (source.table(), Prints::new(vec![Column::new("", Type::Int64), Column::new("", Type::Int64)])?);
        let key = table.project(&table.key_positions()).columns.into_iter().filter(|_| prints).collect::<Vec<_>>();
        let keep = |table: &Table, changes: Changes| {
            for (at, name) in cursor.columns.iter().enumerate() {
                let stamps = cursor.stamps(table, &changes, name)?;
                let top =
                    stamps.iter().flatten().filter(|stamp| is_past(stamp)).map(|stamp| (stamp.value, stamp.unit)).max();
                highest.lock().get_mut(at).into_iter().for_each(|own| *own = top.max(*own));
                if prints {
                    let keys = fit::hash_as(&changes.rows, table, &key)?;
                    let (keys, values): (Vec<_>, Vec<_>) = keys
                        .iter()
                        .zip(&stamps)
                        .filter_map(|(&key, stamp)| Some((key as i64 ^ at as i64, (*stamp)?.value)))
                        .unzip();
                    let arrays = [keys, values.clone()].map(|numbers| Arc::new(Int64Array::from(numbers)) as ArrayRef);
                    found.add(
                        &arrays,
                        &values.iter().map(|&value| value as u64).collect::<Vec<_>>(),
                        std::iter::repeat(at as u64),
                    )?;
                }
            }
            changes.keep(|_| false)
        };
        let mut columns: Vec<_> = cursor
            .columns
            .iter()
            .chain(key.iter().map(|column| &column.name))
            .filter_map(|name| table.position(name))
            .collect();
        columns.sort_unstable();
        columns.dedup();
        let request = Request::of(table.project(&columns).column_names());
        source.read(Request {
            filter: self.filter(cursor, &table),
            keep: &keep,
            uncommitted: uncommitted == Some(true),
            ..request
        })?;
        Ok((highest.into_inner(), found))
    }
}
