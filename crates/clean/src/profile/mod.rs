//! What a table holds, from one read in bounded memory. What cannot be counted exactly is estimated from samples, and marked so.

mod column;
mod keys;
mod propose;
mod summary;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde::Serialize;
use towpath_core::{Changes, ColumnView, Result, Table};

pub use keys::{ForeignKey, Key, KeyTest, find_foreign_keys};
pub use summary::{Bin, ColumnProfile, Counted};

use column::{Cell, Tally, mix};

/// The values that are held for all columns together, in each of the two samples.
const CELLS: usize = 512 << 10;

#[derive(Serialize)]
pub struct Profile {
    pub table: String,
    pub rows: u64,
    /// Rows that could not be read, and are not counted.
    pub unreadable: u64,
    pub columns: Vec<ColumnProfile>,
    pub keys: Vec<Key>,
    pub foreign_keys: Vec<ForeignKey>,
    /// Each is a line of YAML.
    pub checks: Vec<String>,
    #[serde(skip)]
    name: String,
}

/// A row's priority, and its values.
type Sampled = (u64, Vec<Option<Cell>>);

pub struct Profiler {
    table: Table,
    /// The most values that a sample of one column has.
    room: usize,
    rows: AtomicU64,
    unreadable: AtomicU64,
    tallies: Vec<Mutex<Tally>>,
    /// The rows whose priority is below the bound.
    sample: Mutex<(u64, Vec<Sampled>)>,
}

impl Profiler {
    /// A time after `now`, which is in microseconds since 1970, is in the future.
    pub fn new(table: &Table, now: i64) -> Self {
        let room = (CELLS / table.columns.len().max(1)).clamp(512, 32 << 10);
        let tallies = table.columns.iter().map(|column| Mutex::new(Tally::new(column.ty, room, now))).collect();
        Self {
            table: table.clone(),
            room,
            rows: 0.into(),
            unreadable: 0.into(),
            tallies,
            sample: Mutex::new((u64::MAX, Vec::new())),
        }
    }

    pub fn add(&self, changes: Changes) -> Result<()> {
        let is_sound = towpath_core::fit::sound_rows(changes.rows.num_rows(), &changes.flaws);
        self.unreadable.fetch_add(is_sound.false_count() as u64, Relaxed);
        let rows = arrow::compute::filter_record_batch(&changes.rows, &is_sound)?;
        let (views, mut waiting): (_, Vec<_>) =
            (ColumnView::all(&rows, &self.table), (0..self.tallies.len()).rev().collect());
        // Each thread takes whichever column is free.
        while let Some(&last) = waiting.last() {
            let free =
                waiting.iter().enumerate().rev().find_map(|(place, &at)| Some((place, self.tallies[at].try_lock()?)));
            let (place, mut tally) = free.unwrap_or_else(|| (waiting.len() - 1, self.tallies[last].lock()));
            tally.add(&views[waiting.remove(place)], rows.num_rows());
        }
        self.add_sample(&rows, &views);
        Ok(())
    }

    fn add_sample(&self, rows: &RecordBatch, views: &[ColumnView]) {
        let first = self.rows.fetch_add(rows.num_rows() as u64, Relaxed);
        let (bound, sample) = &mut *self.sample.lock();
        for row in 0..rows.num_rows() {
            let priority = mix(first + row as u64);
            if priority <= *bound {
                sample.push((priority, views.iter().map(|view| Cell::of(view, row)).collect()));
            }
            if sample.len() > self.room {
                *bound /= 2;
                sample.retain(|(priority, _)| priority <= bound);
            }
        }
    }

    /// The keys that are estimates are still to be [tested](KeyTest), and the checks to be [proposed](Profile::propose).
    pub fn finish(self, label: &str, has_sure_key: bool) -> Profile {
        let (rows, (_, sample)) = (self.rows.into_inner(), self.sample.into_inner());
        let summary = |(at, (tally, column)): (usize, (Mutex<Tally>, _))| {
            ColumnProfile::new(
                column,
                tally.into_inner(),
                rows,
                sample.iter().filter_map(|(_, cells)| cells[at].as_ref()).collect(),
            )
        };
        let columns: Vec<_> = self.tallies.into_iter().zip(&self.table.columns).enumerate().map(summary).collect();
        let keys = keys::candidates(&columns, &sample, rows, if has_sure_key { &self.table.key } else { &[] });
        let (unreadable, name) = (self.unreadable.into_inner(), self.table.name.name);
        Profile {
            table: label.to_owned(),
            rows,
            unreadable,
            columns,
            keys,
            foreign_keys: Vec::new(),
            checks: Vec::new(),
            name,
        }
    }
}
