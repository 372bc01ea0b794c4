//! Loads one flow in one transaction: every table is staged, and only then is any published.

mod bad_rows;
mod beside;
mod checkpoint;
mod concessions;
mod drift;
mod guards;
mod held;
mod journal;
mod pace;
mod pump;
mod rejects;
mod table;

use std::collections::HashMap;
use std::sync::Arc;

use chrono::NaiveDate;

use towpath_capture::drift::Known;
use towpath_core::{Applied, Connector, Error, Memo, Mode, Result, Table, Transaction, failpoint};
use towpath_deliver::Load;
use towpath_ledger::TableReport;
use towpath_project::{Flow, Location};

pub use bad_rows::{describe as describe_bad_rows, line as describe_failure, locate, refuse_flaws};
pub use beside::stage as stage_beside;
pub use guards::would_empty;
pub use journal::{Journal, Subject};
pub use rejects::table_for as rejects_table;

pub use checkpoint::Checkpoint;
pub use drift::{is_watched, rename_columns};

use crate::jobs::Job;
use crate::resources::{Failure, Resources};
use crate::{Engine, RunOptions, Watcher};

const UNTOUCHED: &str = "nothing was written";
const RETRIES: u32 = 5;

pub const NOT_THIS_DATE: &str = "its source has only today's state, which is not this date's";

/// One business date of a run.
#[derive(Clone, Copy)]
pub struct Day {
    pub date: NaiveDate,
    pub is_last: bool,
    /// The run has several dates.
    pub is_catching_up: bool,
}

impl Day {
    pub fn only(date: NaiveDate) -> Self {
        Self { date, is_last: true, is_catching_up: false }
    }
}

pub enum Loaded {
    Tables(Vec<TableReport>),
    Skipped(String),
}

/// One table of a load.
pub struct Committed {
    pub report: TableReport,
    pub checkpoint: Checkpoint,
    journal: Journal,
}

/// What all the tables of one load share.
struct Loading<'a> {
    resources: &'a Resources,
    flow: &'a Flow,
    day: Day,
    options: &'a RunOptions,
    target: &'a Arc<dyn Connector>,
    transaction: &'a dyn Transaction,
    watcher: &'a dyn Watcher,
    failure: &'a Failure,
    checkpoint: &'a Checkpoint,
    /// Each table commits the checkpoint, whether it rejects rows or not.
    always_checkpoints: bool,
}

impl Engine {
    pub(crate) fn load(&self, flow: &Flow, day: Day, options: &RunOptions, watcher: &dyn Watcher) -> Result<Loaded> {
        let columns = |jobs: &[Job]| {
            let declared = jobs.iter().map(|job| job.input.table()).filter(|table| !table.inferred);
            declared.map(|table| Known::all(&table)).collect::<Vec<_>>()
        };
        let execute = |statements: &[String]| match statements {
            [] => Ok(()),
            _ => self.catalog.connector(&flow.to.connection)?.execute(statements),
        };
        execute(&flow.hooks.before)?;
        let (mut jobs, mut retries) = (self.jobs(flow, day.date)?, 0..RETRIES);
        let tables = loop {
            let described = columns(&jobs);
            let error = match self.load_jobs(flow, &jobs, day, options, watcher, None) {
                Ok(tables) => break tables,
                Err(error) => error,
            };
            // A table may have been altered between its description and its read.
            let may_retry = error.details.iter().any(|detail| detail == UNTOUCHED)
                && !described.is_empty()
                && retries.next().is_some();
            jobs = may_retry
                .then(|| self.jobs(flow, day.date).ok())
                .flatten()
                .filter(|now| columns(now) != described)
                .ok_or(error)?;
        };
        if tables.is_empty() {
            return Ok(Loaded::Skipped(NOT_THIS_DATE.to_owned()));
        }
        execute(&flow.hooks.after).map_err(|error| error.detail("the rows were loaded"))?;
        Ok(Loaded::Tables(tables.into_iter().map(|table| table.report).collect()))
    }

    /// Commits the jobs, and a memo with them. A job that is left out on this date gives nothing.
    pub(crate) fn load_jobs(
        &self,
        flow: &Flow,
        jobs: &[Job],
        day: Day,
        options: &RunOptions,
        watcher: &dyn Watcher,
        memo: Option<Memo>,
    ) -> Result<Vec<Committed>> {
        let is_plain = flow.to.connection.location != Location::Standard && memo.is_none();
        let untouched = |error: Error| if is_plain { error.detail(UNTOUCHED) } else { error };
        let target = self.catalog.connector(&flow.to.connection)?;
        let (transaction, failure) = (target.begin()?, Failure::default());

        let always_checkpoints = flow.strategy.load == Load::Append && jobs.len() > 1 && memo.is_none();
        let is_remembered = always_checkpoints
            || flow.rejects()
            || !flow.rules.is_empty()
            || jobs.iter().any(|job| job.replayed.is_some() || job.arrival.is_some())
            || memo.is_some()
            || drift::is_watched(flow, &*target);
        let claim = |job: &Job| -> Result<(Option<Table>, Checkpoint)> {
            let existing = transaction.claim(&job.target)?;
            let stored = Checkpoint::read(&*transaction, existing.as_ref().filter(|_| is_remembered), job.owner(flow))?;
            if job.arrival.as_ref().is_some_and(|arrival| arrival.follows_load != stored.load) {
                return Err(Error::busy(&job.target_label));
            }
            if job
                .captured
                .as_ref()
                .is_some_and(|captured| captured.follows_load.is_some_and(|load| load != stored.load))
            {
                return Err(Error::passing(format!("{} was removed or restored during the run", job.target_label))
                    .hint("run again"));
            }
            Ok((existing, stored))
        };
        // The first claim comes alone, so that of two runs of one flow, one gets every table.
        let mut claims = jobs.iter().take(1).map(claim).collect::<Result<Vec<_>>>()?;
        claims.extend(failure.map(self.resources.tables, &jobs[claims.len()..], claim)?);

        let stored: Vec<_> = claims.iter().map(|(_, checkpoint)| checkpoint).collect();
        let checkpoint = Checkpoint::next(jobs, &stored, always_checkpoints && !options.force);
        let pending: Vec<_> = jobs.iter().zip(&claims).collect();

        let loading = Loading {
            resources: &self.resources,
            flow,
            day,
            options,
            target: &target,
            transaction: &*transaction,
            watcher,
            failure: &failure,
            checkpoint: &checkpoint,
            always_checkpoints,
        };
        // A lake commits in the order of sealing, which matters to a model.
        let at_once = if jobs.iter().any(|job| job.starred().is_some()) { 1 } else { self.resources.tables };
        let staged = failure.map(at_once, &pending, |(job, (existing, stored))| {
            self.resources.with_turn(|workers| loading.stage(job, existing.as_ref(), stored, workers))
        });
        let staged = staged.map_err(untouched)?;
        if memo.is_none() && staged.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }
        memo.into_iter().for_each(|memo| transaction.keep_memo(memo));
        (!flow.hooks.clear.is_empty()).then(|| transaction.precede(&flow.hooks.clear)).transpose()?;
        failpoint::reach("staged");
        let applied: HashMap<_, _> = transaction.commit()?.into_iter().collect();
        let tables = pending.iter().zip(staged).filter_map(|((job, (existing, _)), table)| {
            let mut table = table?;
            job.cleaning.iter().for_each(|cleaning| cleaning.committed());
            table.journal.publish(watcher, flow, &job.target_label);
            let is_merged = existing.is_some()
                && job.captured.as_ref().is_none_or(|captured| matches!(captured.mode, Mode::Merge { .. }));
            let all_new = Applied { inserted: table.report.rows_written, ..Applied::default() };
            let merged = if is_merged { applied.get(&job.target).copied() } else { Some(all_new) };
            table.report.merged = merged.filter(|_| job.strategy.load == Load::Upsert);
            Some(table)
        });
        Ok(tables.collect())
    }
}
