//! Loads one flow in one transaction: every table is staged, and only then is any published.

mod bad_rows;
mod checkpoint;
mod concessions;
mod guards;
mod held;
mod pump;
mod rejects;
mod table;

use std::collections::HashMap;
use std::sync::Arc;

use chrono::NaiveDate;

use towpath_core::{Applied, Connector, Error, Result, Table, Transaction, failpoint};
use towpath_deliver::Load;
use towpath_ledger::TableReport;
use towpath_project::{Flow, Location, OnError};

pub use bad_rows::{locate, refuse_flaws};

use checkpoint::Checkpoint;

use crate::jobs::Job;
use crate::resources::Failure;
use crate::{Engine, RunOptions, Watcher};

/// One business date of a run.
#[derive(Clone, Copy)]
pub struct Day {
    pub date: NaiveDate,
    pub is_last: bool,
    /// The run has several dates.
    pub is_catching_up: bool,
}

pub enum Loaded {
    Tables(Vec<TableReport>),
    Skipped(String),
}

/// What all the tables of one load share.
struct Loading<'a> {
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
        let is_printed = flow.to.connection.location == Location::Standard;
        let untouched = |error: Error| if is_printed { error } else { error.detail("nothing was written") };
        let jobs = self.jobs(flow, day.date)?;
        let target = self.catalog.connector(&flow.to.connection)?;
        let (transaction, failure) = (target.begin()?, Failure::default());

        let always_checkpoints = flow.strategy.load == Load::Append && jobs.len() > 1;
        let claim = |job: &Job| -> Result<(Option<Table>, Checkpoint)> {
            let existing = transaction.claim(&job.target)?;
            let is_kept = existing.is_some() && (always_checkpoints || flow.on_error == OnError::Reject);
            let stored = if is_kept { transaction.checkpoint(&job.target, &flow.name)? } else { None };
            let checkpoint = stored.map(|state| Checkpoint::parse(&state, job));
            Ok((existing, checkpoint.transpose()?.unwrap_or_default()))
        };
        // The first claim comes alone, so that of two runs of one flow, one gets every table.
        let mut claims = jobs.iter().take(1).map(claim).collect::<Result<Vec<_>>>()?;
        claims.extend(failure.map(self.resources.tables, &jobs[claims.len()..], claim)?);

        let stored: Vec<_> = claims.iter().map(|(_, checkpoint)| checkpoint).collect();
        let checkpoint = Checkpoint::next(&jobs, &stored, always_checkpoints && !options.force);
        let pending: Vec<_> = jobs.iter().zip(&claims).collect();

        let loading = Loading {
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
        let staged = failure.map(self.resources.tables, &pending, |(job, (existing, stored))| {
            self.resources.with_turn(|workers| loading.stage(job, existing.as_ref(), stored, workers))
        });
        let staged = staged.map_err(untouched)?;
        if staged.iter().all(Option::is_none) {
            return Ok(Loaded::Skipped("its source has only today's state, which is not this date's".to_owned()));
        }
        failpoint::reach("staged");
        let applied: HashMap<_, _> = transaction.commit()?.into_iter().collect();
        let reports = pending.iter().zip(staged).filter_map(|((job, (existing, _)), report)| {
            let mut report = report?;
            let all_new = Applied { inserted: report.rows_loaded, ..Applied::default() };
            let merged = if existing.is_some() { applied.get(&job.target).copied() } else { Some(all_new) };
            report.merged = merged.filter(|_| flow.strategy.load == Load::Upsert);
            Some(report)
        });
        Ok(Loaded::Tables(reports.collect()))
    }
}
