//! Writes only the rows that differ.

use std::time::Instant;

use chrono::NaiveDate;
use parking_lot::Mutex;
use towpath_core::{Error, Result};
use towpath_deliver::{Load, Missing};
use towpath_project::Flow;

use super::Verdict;
use crate::load::{Day, Loaded};
use crate::star::Modelling;
use crate::{Engine, Outcome, Refresh, RunOptions, Watcher, order, run};

impl Engine {
    /// Verifies each flow, repairs the tables that differ, and verifies it again, before those that read it.
    pub fn repair(&self, flows: &[String], date: NaiveDate, watcher: &dyn Watcher) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        for flow in order::steps(&self.project, flows)?.iter().map(|step| step.flow) {
            let verify = || self.verify(std::slice::from_ref(&flow.name), date);
            let before = verify()?;
            let labels: Vec<_> =
                before.iter().filter(|verdict| !verdict.is_same()).map(|verdict| verdict.target.clone()).collect();
            if labels.is_empty() {
                verdicts.extend(before);
                continue;
            }
            let (day, started) = (Day::only(date), Instant::now());
            let mended = self.mend(flow, labels, day, watcher);
            watcher.flow_ended(&run::report(flow, day, started, mended, &Mutex::new(Outcome::default())));
            verdicts.extend(verify()?.into_iter().map(|after| {
                let found = before.iter().find(|before| before.target == after.target).map_or(0, Verdict::count);
                Verdict { repaired: found.saturating_sub(after.count()), ..after }
            }));
        }
        Ok(verdicts)
    }

    fn mend(&self, flow: &Flow, labels: Vec<String>, day: Day, watcher: &dyn Watcher) -> Result<Loaded> {
        let options = RunOptions { refresh: Refresh::Tables(labels.clone()), ..RunOptions::on(day.date) };
        if flow.loads_changes() {
            if self.is_running(flow)? {
                self.request_repair(flow, &labels)?;
                if self.await_follower(flow)? {
                    if flow.strategy.model().is_some() {
                        return Modelling::new(self, day, &options, watcher).tend_only(flow);
                    }
                    return Ok(Loaded::Skipped("the run that follows its source has made the repair".to_owned()));
                }
            }

            return self.capture(flow, day, &options, watcher, None).map(Loaded::Tables);
        }
        if flow.strategy.model().is_some() {
            return Modelling::new(self, day, &options, watcher).run(flow);
        }
        if flow.strategy.load == Load::Append {
            return Err(Error::failed("what `append` has loaded cannot be repaired, as its rows have no key"));
        }
        let (mut jobs, keeps_columns) =
            (self.jobs(flow, day.date)?, self.catalog.connector(&flow.to.connection)?.replace_keeps_columns());
        jobs.retain(|job| labels.contains(&job.target_label));
        for job in jobs.iter_mut().filter(|_| flow.strategy.load == Load::Replace && keeps_columns) {
            if !(job.strategy.key.is_empty() && job.input.table().key.is_empty()) {
                (job.strategy.load, job.strategy.missing) = (Load::Upsert, Missing::Delete);
            }
        }
        let tables = self.load_jobs(flow, &jobs, day, &RunOptions::on(day.date), watcher, None)?;
        Ok(Loaded::Tables(tables.into_iter().map(|table| table.report).collect()))
    }
}
