//! One attempt at a table: read, fit and write, on every worker at once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::{and, filter_record_batch};
use parking_lot::Mutex;
use towpath_core::fit::{Fitter, sound_rows};
use towpath_core::prints::{Prints, hash_rows};
use towpath_core::{Changes, ColumnView, Error, Flaw, Part, Result, Severity, Stage, Table, Type, failpoint};
use towpath_deliver::Delivery;

use super::bad_rows;
use super::concessions::Concessions;
use super::held::HeldKeys;
use super::journal::Journal;
use super::pace::Pace;
use super::rejects::Rejects;
use crate::Meter;
use crate::input::Pull;
use crate::resources::Failure;

/// Once a load is sure to stop, this many more rows are looked at, so that its message can count them.
const ROWS_LOOKED_AT: u64 = 200_000;

/// What an attempt has found.
#[derive(Default)]
pub struct Tally {
    pub read: AtomicU64,
    /// Rows of other business dates.
    pub filtered: AtomicU64,
    pub journal: Journal,
    /// The bad rows that only the target found.
    pub refused: AtomicU64,
    /// Rows seen since the load was sure to stop.
    pub looked_at: AtomicU64,
    /// The number of parts.
    pub parts: AtomicU64,
    /// A hash of all the rows, in any order, if the pump is asked for one.
    pub digest: AtomicU64,

    /// What the next attempt must concede.
    pub concessions: Mutex<Concessions>,
}

pub struct Pump<'a, 'r> {
    pub delivery: &'a Delivery,
    pub stage: &'a dyn Stage,
    /// Names the target in one of its errors.
    pub in_target: &'a (dyn Fn(Error) -> Error + Sync),
    pub fitter: Fitter,
    /// The table that was asked for, if it is new and so may still change.
    pub proposed: Option<&'a Table>,
    pub keys: Option<&'a Prints>,
    pub rejects: Option<&'a Rejects<'r>>,
    pub held: Option<&'a HeldKeys>,
    /// That of a row which the target cannot hold.
    pub on_error: Severity,
    pub digests: bool,
    pub meter: &'a dyn Meter,
    pub pace: Pace,
    /// Of the flow's other tables.
    pub failure: &'a Failure,
    pub tally: &'a Tally,
}

impl Pump<'_, '_> {
    pub fn split(&self, pull: Pull<'_>) -> Result<()> {
        self.tally.parts.fetch_add(1, Relaxed);
        let mut part = self.stage.part(pull.number).map_err(self.in_target)?;
        if !(pull.is_alone || self.stage.waits()) {
            (pull.read)(&mut |changes| self.batch(changes, &mut *part))?;
            return part.finish().map_err(self.in_target);
        }
        // Reading goes on while another thread writes, up to two batches ahead.
        let (sender, batches) = mpsc::sync_channel(2);
        let (read, written) = std::thread::scope(|scope| {
            let writer = scope.spawn(|| batches.into_iter().try_for_each(|changes| self.batch(changes, &mut *part)));
            let read = (pull.read)(&mut move |changes| sender.send(changes).map_err(|_| Error::cancelled()));
            (read, writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        written.and(read).and_then(|()| part.finish().map_err(self.in_target))
    }

    fn batch(&self, mut changes: Changes, part: &mut dyn Part) -> Result<()> {
        self.failure.check()?;
        let rows = changes.rows.num_rows();
        let bytes = changes.bytes();
        self.pace.wait_for(rows as u64, bytes);
        self.meter.rows_read(rows as u64, bytes);
        let wanted = self.delivery.shape(&mut changes)?;
        self.tally.read.fetch_add(wanted.as_ref().map_or(rows, BooleanArray::true_count) as u64, Relaxed);

        if let Some(wanted) = wanted.as_ref().filter(|_| self.delivery.slice.is_some()) {
            self.tally.filtered.fetch_add(wanted.false_count() as u64, Relaxed);
        }

        let (fitted, mut misfits) = self.fitter.fit(&changes.rows)?;
        if self.digests {
            let hashes = hash_rows(&ColumnView::all(&fitted, self.stage.layout()), rows);
            self.tally.digest.fetch_add(hashes.into_iter().fold(0, u64::wrapping_add), Relaxed);
        }
        let mut flaws = std::mem::take(&mut changes.flaws);
        let is_wanted = |flaw: &Flaw| wanted.as_ref().is_none_or(|wanted| wanted.value(flaw.row));
        let unreadable: BTreeSet<_> = flaws.iter().map(|flaw| flaw.row).collect();
        flaws.retain(is_wanted);
        misfits.retain(|flaw| is_wanted(flaw) && !unreadable.contains(&flaw.row) && !self.concede(flaw, &changes));
        flaws.append(&mut misfits);
        if !self.tally.concessions.lock().is_empty() {
            return Ok(());
        }
        let stops = |flaw: &Flaw| {
            self.rejects.is_none()
                || flaw.judged.as_ref().map_or(self.on_error, |own| own.gravest().severity) == Severity::Stop
        };
        let is_doomed = flaws.iter().any(stops) || self.tally.journal.is_stopped();
        if !is_doomed {
            let kept = match ((!flaws.is_empty()).then(|| sound_rows(rows, &flaws)), wanted) {
                (Some(sound), Some(wanted)) => Some(and(&sound, &wanted)?),
                (sound, wanted) => sound.or(wanted),
            };
            flaws.extend(self.write(fitted.clone(), kept, part)?);
            self.held.filter(|_| !flaws.is_empty()).map(|held| held.hold(&fitted, &flaws)).transpose()?;
        }
        self.account_for(flaws, &changes, is_doomed)?;
        let has_seen_enough = is_doomed && self.tally.looked_at.fetch_add(rows as u64, Relaxed) > ROWS_LOOKED_AT;
        if has_seen_enough { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Writes the rows that `kept` marks, or all. Returns those that the target refuses.
    fn write(&self, mut rows: RecordBatch, kept: Option<BooleanArray>, part: &mut dyn Part) -> Result<Vec<Flaw>> {
        if let Some(kept) = &kept {
            rows = filter_record_batch(&rows, kept)?;
        }
        let mut refused = if rows.num_rows() > 0 { part.write(&rows).map_err(self.in_target)? } else { Vec::new() };
        failpoint::reach("batch-written");
        if let Some(keys) = self.keys {
            let key = rows.project(&self.stage.layout().key_positions())?;
            let loaded = filter_record_batch(&key, &sound_rows(rows.num_rows(), &refused))?;
            keys.add(loaded.columns(), &vec![0; loaded.num_rows()], 0..)?;
        }
        self.tally.refused.fetch_add(refused.len() as u64, Relaxed);
        if let Some(kept) = kept.filter(|_| !refused.is_empty()) {
            let origins: Vec<_> = kept.values().set_indices().collect();
            refused.iter_mut().for_each(|flaw| flaw.row = origins[flaw.row]);
        }
        Ok(refused)
    }

    /// Notes that a new table's column must change to take a value, if it can. The next attempt does so.
    fn concede(&self, flaw: &Flaw, changes: &Changes) -> bool {
        let Some((proposed, at)) = self.proposed.zip(flaw.column) else { return false };
        let (column, array) = (&proposed.columns[at], changes.rows.column(at));
        let chars = || {
            ColumnView::new(array, self.delivery.table.columns[at].ty)
                .text(flaw.row)
                .map_or(0, |text| text.chars().count())
        };
        let mut concessions = self.tally.concessions.lock();
        let (names, can) = match array.is_null(flaw.row) {
            true => (&mut concessions.nullable, !column.nullable),
            false => (
                &mut concessions.as_text,
                column.ty != Type::Text || column.limits.max_chars.is_some_and(|most| chars() > most as usize),
            ),
        };
        names.extend(can.then(|| column.name.clone()));
        can
    }

    fn account_for(&self, mut flaws: Vec<Flaw>, changes: &Changes, is_doomed: bool) -> Result<()> {
        if flaws.is_empty() && changes.warnings.is_empty() {
            return Ok(());
        }
        flaws.sort_by_key(|flaw| flaw.row);
        flaws.dedup_by_key(|flaw| flaw.row);
        let mut rows =
            bad_rows::describe(changes, &self.delivery.table, flaws.iter().chain(&changes.warnings), self.on_error);
        self.tally.journal.add(&rows)?;
        rows.truncate(flaws.len());
        rows.retain(|row| row.gravest().severity == Severity::Reject);
        self.rejects.filter(|_| !(is_doomed || rows.is_empty())).map_or(Ok(()), |rejects| rejects.keep(&rows))
    }
}
