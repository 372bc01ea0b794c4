//! A model that takes all its source's rows on each run, or all of one day's.

use std::cell::OnceCell;

use towpath_capture::{Reader, Request, drift};
use towpath_core::{Error, ErrorKind, Result, Spool, Table, Zone};
use towpath_deliver::model::{Incoming, Site};
use towpath_project::Flow;

use super::{Modelling, Origin, model};
use crate::Refresh;
use crate::capture::{LOCK_PATIENCE, claim_all, flow_lock};
use crate::jobs::Job;
use crate::load::{Checkpoint, Loaded, NOT_THIS_DATE, would_empty};
use crate::reader::{InputReader, TargetReader};

impl Modelling<'_> {
    pub(super) fn job(&self, flow: &Flow) -> Result<(Job, Table)> {
        let job = self.engine.jobs(flow, self.day.date)?.remove(0);
        let key = if job.strategy.key.is_empty() { job.input.table().key } else { job.strategy.key.clone() };
        job.input.require_columns()?;
        let table = InputReader::new(&job.input, &key, &self.engine.resources, None).table();
        Ok((job, table))
    }

    /// All the rows that the flow's source has now, and what a user should know about them.
    pub(super) fn read(&self, flow: &Flow, job: &Job, key: &[String]) -> Result<(Incoming, Vec<String>)> {
        let (target, time) =
            (self.engine.catalog.connector(&flow.to.connection)?, chrono::Utc::now().timestamp_micros());
        let existing = self.engine.catalog.describe(&flow.to.connection, &job.target)?;
        existing
            .as_ref()
            .filter(|existing| !existing.inferred)
            .inspect(|existing| job.input.spell_for(existing, false));
        let reader = InputReader::new(&job.input, key, &self.engine.resources, target.system());
        let mut rows = reader.read_all()?;
        if rows.table().inferred && existing.is_some() && !self.options.refresh.is_for_all() {
            rows = rows.conformed(drift::keep_types(
                &Checkpoint::peek(&*target, &job.target, &flow.name)?.columns,
                rows.table(),
            ))?;
        }
        rows.set_key(reader.table().key);
        let own = job.input.table().key;
        let is_key_sure =
            job.input.enforces_key() && !own.is_empty() && own.iter().all(|name| rows.table().key.contains(name));
        let is_dated = self.options.is_dated || flow.capture.is_by_date();
        let time = if is_dated {
            Zone(self.engine.project.timezone).start_of(self.day.date.to_epoch_days().into())
        } else {
            time
        };
        Ok((
            Incoming {
                rows,
                is_whole: flow.sees_deletes(),
                is_state: flow.sees_deletes(),
                is_key_sure,
                time,
                is_dated,
            },
            reader.notes.take(),
        ))
    }

    /// Passes a date over. A table that is not there yet is made empty, for the flows that need it on that date.
    pub fn skip(&self, flow: &Flow) -> Result<Loaded> {
        if self.site(flow)?.is_blank {
            let (job, table) = self.job(flow)?;
            let origin = Origin { label: job.input.label, is_whole: true, ..Origin::default() };
            self.load(flow, Incoming::changes(Spool::new(table, &self.engine.resources.room), 0), origin)?;
        }
        Ok(Loaded::Skipped(NOT_THIS_DATE.to_owned()))
    }

    /// Whether a dimension has read the run's date already, and a later one.
    pub fn has_passed(&self, flow: &Flow) -> Result<bool> {
        let Site { star, zone, provenance, .. } = self.site(flow)?;
        let start = zone.start_of(provenance.business_date);
        let is_asked = self.options.is_dated && !self.options.force && self.options.refresh != Refresh::DropHistory;
        Ok(is_asked
            && star.reads.contains(&start)
            && star.latest.is_some_and(|latest| zone.day_of(latest) > provenance.business_date))
    }

    pub fn run(&self, flow: &Flow) -> Result<Loaded> {
        let target = self.engine.catalog.connector(&flow.to.connection)?;
        // Of two runs, the one that has read first must not write last.
        let _lock = claim_all(&*target, &[flow_lock(flow)], LOCK_PATIENCE)?
            .ok_or_else(|| Error { kind: ErrorKind::Failed, ..Error::busy(flow.to.label()) })?;
        let basis = self.basis(flow)?;
        let (job, table) = self.job(flow)?;
        let (mut incoming, mut notes) = self.read(flow, &job, &table.key)?;
        let stored = |rows: &Spool| TargetReader {
            target: &target,
            resources: &self.engine.resources,
            strategy: &flow.strategy,
            incoming: Table { name: job.target.clone(), ..rows.table().clone() },
            label: job.target_label.clone(),
            shard: None,
            input: OnceCell::new(),
        };
        let has_none = incoming.rows.batches().try_fold(true, |has_none, batch| {
            batch.map(|(_, batch)| has_none && batch.flaws.len() >= batch.rows.num_rows())
        })?;
        let has_rows = || match model(flow).telling_columns().is_empty() {
            true => stored(&incoming.rows).has_rows(),
            false => stored(&incoming.rows).read(Request::of(&table.key)).map(|rows| !rows.is_empty()),
        };
        if incoming.is_whole
            && has_none
            && (incoming.rows.is_empty() || flow.rejects())
            && !flow.allow_empty
            && has_rows()?
        {
            return Err(would_empty(&job.input.label, &flow.to.label()));
        }
        let checkpoint =
            target.describe(&job.target)?.map(|_| Checkpoint::peek(&*target, &job.target, &flow.name)).transpose()?;
        let (reader, renames) = (stored(&incoming.rows), &mut Vec::new());
        (incoming.rows, *renames) =
            self.engine.find_renames(flow, &checkpoint.unwrap_or_default(), incoming.rows, &reader)?;
        notes.extend(self.engine.rename(flow, &job.target, renames)?.unwrap_or_default());

        let is_anew = self.options.refresh == Refresh::DropHistory;
        let origin = Origin {
            label: job.input.label.clone(),
            is_whole: true,
            is_anew,
            renames: std::mem::take(renames),
            basis: basis.clone(),
            cleaning: job.cleaning.clone(),
            dropped: job.input.dropped(),
            breaches: job
                .cleaning
                .as_ref()
                .map_or(Ok(Vec::new()), |cleaning| cleaning.conclude(self.options, self.day.date))?,
            ..Origin::default()
        };
        self.load(flow, incoming, origin)?;
        self.tend(flow, true, basis)?;
        let mut reports = self.reports(flow, &job.input.label);
        reports[0].notes.append(&mut notes);
        Ok(Loaded::Tables(reports))
    }

    /// Keys a fact again, and reads nothing of its source.
    pub fn tend_only(&self, flow: &Flow) -> Result<Loaded> {
        self.tend(flow, false, None)?;
        let flows: Vec<_> = model(flow).roles().iter().map(|role| role.flow.as_str()).collect();
        Ok(Loaded::Tables(self.reports(flow, &flows.join(", "))))
    }
}
