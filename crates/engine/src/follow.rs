//! `run --follow`: each flow that loads changes stays on a thread of its own, and the flows that read its tables run again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towpath_ledger::{FlowReport, Status, TableReport};

use crate::capture::pause;
use crate::load::{Day, Loaded};
use crate::order::Step;
use crate::run::{Outcome, report};
use crate::{Engine, Meter, Refresh, RunOptions, Watcher};

/// A follower's commits go on record together, this often.
const REPORT_EVERY: Duration = Duration::from_secs(60);
/// The least pause between two runs of the flows further on.
const RERUN_EVERY: Duration = Duration::from_secs(5);

/// Stops every flow once one has failed for good, so that whoever keeps the process running learns of it.
struct Together<'a> {
    watcher: &'a dyn Watcher,
    outcome: &'a Mutex<Outcome>,
}

impl Watcher for Together<'_> {
    fn table(&self, label: &str, estimated_rows: Option<u64>) -> Box<dyn Meter> {
        self.watcher.table(label, estimated_rows)
    }

    /// Only the last report of each flow is kept, as the run may have no end.
    fn flow_ended(&self, report: &FlowReport) {
        self.watcher.flow_ended(report);
        let flows = &mut self.outcome.lock().flows;
        flows.retain(|earlier| earlier.flow != report.flow);
        flows.push(report.clone());
    }

    fn errors(&self, flow: &str, target: Option<&str>, events: crate::Events<'_>) {
        self.watcher.errors(flow, target, events);
    }

    fn tell(&self, flow: &str, news: &str) {
        self.watcher.tell(flow, news);
    }

    fn is_stopping(&self) -> bool {
        self.watcher.is_stopping() || self.outcome.lock().is_broken
    }
}

fn work(tables: &[TableReport]) -> u64 {
    tables
        .iter()
        .map(|table| {
            table.rows_read - table.rows_filtered
                + table.rows_written
                + table.merged.map_or(0, |merged| merged.deleted)
                + table.notes.len() as u64
        })
        .sum()
}

impl Engine {
    pub(crate) fn follow(&self, steps: &[Step], options: &RunOptions, watcher: &dyn Watcher, outcome: &Mutex<Outcome>) {
        let (watcher, options) = (
            &Together { watcher, outcome },
            &RunOptions { refresh: Refresh::None, is_dated: false, ..options.clone() },
        );
        let day = || Day::only(self.default_date());
        let is_followed =
            |step: &Step| !step.only_tends && step.flow.loads_changes() && !step.flow.capture.is_by_date();
        // A flow that has not run yet counts as behind what it reads.
        let has_failed = |step: &Step| {
            outcome.lock().flows.iter().any(|report| report.flow == step.flow.name && report.status != Status::Done)
        };
        let is_due: Vec<_> = steps.iter().map(|step| AtomicBool::new(has_failed(step))).collect();
        let has_written = |at: usize| {
            steps
                .iter()
                .zip(&is_due)
                .filter(|(step, _)| step.needs.contains(&at))
                .for_each(|(_, is_due)| is_due.store(true, Relaxed))
        };
        std::thread::scope(|scope| {
            for (at, step) in steps.iter().enumerate().filter(|(_, step)| is_followed(step) && !watcher.is_stopping()) {
                scope.spawn(move || {
                    watcher.tell(&step.flow.name, "following");
                    let (mut since, mut seen) = (Instant::now(), 0);
                    let mut on_round = |tables: &[TableReport]| {
                        if std::mem::replace(&mut seen, work(tables)) != seen {
                            has_written(at);
                        }
                        let is_reported = seen > 0 && since.elapsed() >= REPORT_EVERY;
                        if is_reported {
                            watcher.flow_ended(&report(
                                step.flow,
                                day(),
                                since,
                                Ok(Loaded::Tables(tables.to_vec())),
                                outcome,
                            ));
                            (since, seen) = (Instant::now(), 0);
                        }
                        is_reported
                    };
                    let last = self.capture(step.flow, day(), options, watcher, Some(&mut on_round));
                    watcher.flow_ended(&report(step.flow, day(), since, last.map(Loaded::Tables), outcome));
                });
            }
            let is_polled = |step: &Step| step.flow.arriving.is_some();
            while !watcher.is_stopping() && steps.iter().any(|step| is_followed(step) || is_polled(step)) {
                let started = Instant::now();
                for (at, step) in steps
                    .iter()
                    .enumerate()
                    .filter(|(at, step)| !is_followed(step) && (is_due[*at].swap(false, Relaxed) || is_polled(step)))
                {
                    let report = self.run_flow(step, None, day(), options, watcher, outcome);
                    if is_polled(step) && report.status == Status::Done && work(&report.tables) == 0 {
                        continue;
                    }
                    watcher.flow_ended(&report);
                    if report.status == Status::Done { has_written(at) } else { is_due[at].store(true, Relaxed) }
                }
                pause(watcher, RERUN_EVERY.max(started.elapsed()));
            }
        });
    }
}
