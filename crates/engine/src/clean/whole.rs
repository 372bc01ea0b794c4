//! Cleans a read of all a source's rows. They stream through, unless a rule needs them all at hand.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use towpath_clean::dedup::{Known, matches_table, verdicts_table};
use towpath_clean::{Cleaner, Pass};
use towpath_core::{Emit, Error, Filter, InOrder, Result, Spool};
use towpath_project::Flow;

use super::{Cleaning, LastRead};
use crate::input::{Dropped, Feed, Input, Pull, Read, Reading};

/// A source that is being written may bring new repeated values at each read.
const MOST_READS: u32 = 5;

type Each<'a> = &'a (dyn Fn(Pull<'_>) -> Result<()> + Sync);

impl Cleaning {
    /// `rereads` counts the reads of this input that have found repeated values.
    pub fn read(&self, input: &Input, reading: &Reading, rereads: &AtomicU32, each: Each<'_>) -> Result<Read> {
        let table = input.raw_table();
        let cleaner = self.cleaner(&table)?;
        let is_passed_on = matches!(&self.setting.slice, Some((column, _)) if !self.flow.rules.touches(column));
        let filter = if is_passed_on { reading.filter.clone() } else { Filter::default() };
        let (raw, mut pass) =
            (Reading { columns: (0..table.columns.len()).collect(), filter, ..reading.clone() }, cleaner.start()?);
        if self.flow.rules.gathers() {
            return self.gather(input, &cleaner, pass, [&raw, reading], each);
        }
        let read = input.read_raw(&raw, &|Pull { number, is_alone, read }| {
            let read = |emit: Emit<'_>| {
                read(&mut |changes| {
                    emit(cleaner.project(cleaner.mask(cleaner.work(changes, &pass)?)?, &reading.columns)?)
                })
            };
            each(Pull { number, is_alone, read: Box::new(read) })
        })?;
        if matches!(read, Read::Complete(_)) && cleaner.learn(&mut pass)? {
            return match rereads.fetch_add(1, Relaxed) {
                MOST_READS.. => {
                    Err(Error::passing("each read finds more values that are not unique").about(&input.label))
                }
                _ => Ok(Read::Revised),
            };
        }
        let last = &mut *self.last.lock();
        (last.dropped.filtered, last.pass) = (pass.filtered(), Some(pass));
        Ok(read)
    }

    fn gather(
        &self,
        input: &Input,
        cleaner: &Cleaner,
        mut pass: Pass,
        [raw, reading]: [&Reading; 2],
        each: Each<'_>,
    ) -> Result<Read> {
        let (working, order) =
            (Mutex::new(Spool::new(cleaner.working.clone(), &self.engine.resources.room)), InOrder::default());
        let read = input.read_raw(raw, &|pull| {
            let (mut slot, land) = (order.slot(pull.number), |changes| working.lock().push(changes));
            (pull.read)(&mut |changes| {
                let changes = cleaner.work(changes, &pass)?;
                let bytes = changes.rows.get_array_memory_size();
                slot.push(changes, bytes, land)
            })?;
            slot.finish(land)
        })?;
        let (Read::Complete(mut notes), mut rows) = (read, working.into_inner()) else { return Ok(Read::Revised) };
        let mut last = LastRead { dropped: Dropped { filtered: pass.filtered(), merged: 0 }, ..LastRead::default() };
        if self.flow.rules.dedup.is_some() {
            let mut merged = cleaner
                .merge(&rows, &input.source_labels(), self.known()?)
                .map_err(|error| error.about(&input.label))?;
            notes.append(&mut merged.notes);
            (last.dropped.merged, last.matches) = (merged.merged, merged.matches);
            rows = merged.rows.map(|_, batch| cleaner.recheck(batch, &pass))?;
            if cleaner.learn(&mut pass)? {
                let again = cleaner.start()?;
                rows = merged.rows.map(|_, batch| cleaner.recheck(batch, &again))?;
            }
        } else if cleaner.learn(&mut pass)? {
            return Ok(Read::Revised);
        }
        let mut masked = Spool::new(cleaner.masked.clone(), rows.room());
        rows.batches().try_for_each(|batch| masked.push(cleaner.mask(batch?.1)?))?;
        drop(rows);
        let finished = Input::one(Feed::spooled(&input.label, self.finished(cleaner, masked)?));
        *self.last.lock() = LastRead { pass: Some(pass), count: self.count(), ..last };
        finished.read(reading, each).map(|_| Read::Complete(notes))
    }

    fn known(&self) -> Result<Option<Known>> {
        let read = || {
            let matches = self.engine.stored(&self.flow, matches_table(self.flow.matches_table()))?;
            Ok(Known { matches, verdicts: self.engine.stored(&self.flow, verdicts_of(&self.flow))? })
        };
        self.flow.rules.matching().map(|_| read()).transpose()
    }
}

pub(super) fn verdicts_of(flow: &Flow) -> towpath_core::Table {
    verdicts_table(Flow::hidden_table("verdicts", &flow.to.for_table("")))
}
