//! Runs flows: independent ones at once, and date after date.

use std::sync::OnceLock;
use std::time::Instant;

use chrono::NaiveDate;
use parking_lot::Mutex;
use towpath_core::{ErrorKind, Result};
use towpath_deliver::Load;
use towpath_ledger::{Fault, FlowReport, Status};

use towpath_project::Flow;

use crate::clean::hide_values;
use crate::load::{Day, Loaded, NOT_THIS_DATE};
use crate::order::{self, Step};
use crate::star::Modelling;
use crate::{Engine, Watcher};

#[derive(Debug, Clone)]
pub struct RunOptions {
    /// Empty for all.
    pub flows: Vec<String>,
    /// The first business date and the last.
    pub dates: (NaiveDate, NaiveDate),
    /// Today's state may be written as a slice older than the table's newest, and an append that was
    /// interrupted may start afresh.
    pub force: bool,
    /// No load was asked for, so a target that has rows is refused.
    pub only_into_empty: bool,
    pub refresh: Refresh,
    /// After catching up, stay and follow.
    pub follow: bool,
    /// The user has named the dates.
    pub is_dated: bool,
    /// The run's number in the ledger, and its start in microseconds since 1970.
    pub run: Option<i64>,
    pub started: i64,
}

impl RunOptions {
    /// All flows, for one date.
    pub fn on(date: NaiveDate) -> Self {
        Self {
            flows: Vec::new(),
            dates: (date, date),
            force: false,
            only_into_empty: false,
            refresh: Refresh::None,
            follow: false,
            is_dated: false,
            run: None,
            started: chrono::Utc::now().timestamp_micros(),
        }
    }
}

/// Which tables the flows that load changes read whole again.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Refresh {
    #[default]
    None,
    /// Those whose targets have these labels.
    Tables(Vec<String>),
    /// The difference is applied.
    All,
    /// The targets start empty.
    DropHistory,
}

impl Refresh {
    pub fn is_for_all(&self) -> bool {
        matches!(self, Self::All | Self::DropHistory)
    }
}

#[derive(Default)]
pub struct Outcome {
    pub flows: Vec<FlowReport>,
    /// A flow failed because it is wrong as written.
    pub is_misused: bool,
    /// A flow failed in a way that trying again cannot mend.
    pub is_broken: bool,
}

impl Engine {
    pub fn run(&self, options: &RunOptions, watcher: &dyn Watcher) -> Result<Outcome> {
        let steps = order::steps_of_run(&self.project, &options.flows)?;
        let outcome = Mutex::new(Outcome::default());
        let (first, last) = options.dates;
        let mut broken = vec![false; steps.len()];
        for date in first.iter_days().take_while(|date| *date <= last) {
            // How each step ended: `None` if it had nothing to do, or else whether it did it.
            let ended: Vec<OnceLock<Option<bool>>> = steps.iter().map(|_| OnceLock::new()).collect();
            let run_step = |at: usize| {
                let step = &steps[at];
                step.after.iter().for_each(|&earlier| _ = ended[earlier].wait());
                let ended_as = |result| step.needs.iter().find(|&&needed| ended[needed].get() == Some(&Some(result)));
                // What does not depend on the date runs once, and again whenever what it reads has changed.
                let is_due = date == first
                    || step.uses_date
                    || step.flow.capture.is_by_date()
                    || matches!(step.flow.strategy.load, Load::Partition(_))
                    || step.flow.to.connection.is_dated()
                    || step.flow.from.iter().any(|from| from.connection.rebuilding.is_some())
                    || ended_as(true).is_some()
                    || (date == last && step.flow.strategy.model().is_some());
                if broken[at] || !is_due || watcher.is_stopping() {
                    return broken[at].then_some(false);
                }
                let day = Day { date, is_last: date == last, is_catching_up: first < last };
                let report = self.resources.flows.take(|_| {
                    self.run_flow(step, ended_as(false).map(|&needed| &steps[needed]), day, options, watcher, &outcome)
                });
                watcher.flow_ended(&report);
                let result = if report.status == Status::Done {
                    Some(true)
                } else {
                    (report.status == Status::Failed || ended_as(false).is_some()).then_some(false)
                };
                outcome.lock().flows.push(report);
                result
            };
            // Steps start in order, so whatever one waits for has already started.
            let positions: Vec<_> = (0..steps.len()).collect();
            let results = crate::resources::Failure::default()
                .map(4 * self.resources.tables, &positions, |&at| Ok(*ended[at].get_or_init(|| run_step(at))))?;
            broken = results.into_iter().map(|result| result == Some(false)).collect();
        }
        if options.follow && !outcome.lock().is_broken {
            self.follow(&steps, options, watcher, &outcome);
        }
        Ok(outcome.into_inner())
    }

    pub(crate) fn run_flow(
        &self,
        step: &Step,
        failed_need: Option<&Step>,
        day: Day,
        options: &RunOptions,
        watcher: &dyn Watcher,
        outcome: &Mutex<Outcome>,
    ) -> FlowReport {
        let started = Instant::now();
        let is_one_day = step.flow.to.connection.is_dated() && !step.depends_on_date && !day.is_last;
        let flow = step.flow.on(day.date, options.is_dated.then(|| self.end_of(day.date)));
        let step = &Step { flow: &flow, ..step.clone() };
        let loaded = match failed_need {
            Some(needed) => Ok(Loaded::Skipped(format!("it needs `{}`, which did not finish", needed.flow.name))),
            None if is_one_day => Ok(Loaded::Skipped(NOT_THIS_DATE.to_owned())),
            None if let Some(arriving) = flow.arriving => self.load_arrivals(&flow, arriving, day, options, watcher),
            None if step.only_tends => Modelling::new(self, day, options, watcher).tend_only(step.flow),
            None if step.flow.strategy.model().is_some() && !(day.is_last || step.depends_on_date) => {
                Modelling::new(self, day, options, watcher).skip(step.flow)
            }
            None if step.flow.loads_changes() => {
                self.capture(step.flow, day, options, watcher, None).map(Loaded::Tables)
            }
            None if step.flow.strategy.model().is_some() => {
                let modelling = Modelling::new(self, day, options, watcher);
                modelling.has_passed(step.flow).and_then(|has_passed| match has_passed && !step.depends_on_date {
                    true => Ok(Loaded::Skipped(format!("{NOT_THIS_DATE}; --force writes it over what that date has"))),
                    false => modelling.run(step.flow),
                })
            }
            None => self.load(step.flow, day, options, watcher),
        };
        report(step.flow, day, started, loaded, outcome)
    }
}

pub fn report(flow: &Flow, day: Day, started: Instant, loaded: Result<Loaded>, outcome: &Mutex<Outcome>) -> FlowReport {
    let fault = loaded.as_ref().err().and_then(|error| match error.kind {
        ErrorKind::Stopped => None,
        ErrorKind::Duplicate | ErrorKind::Refused => Some(Fault::Data),
        _ => Some(Fault::System),
    });
    let (status, mut tables, message) = match loaded {
        Ok(Loaded::Tables(tables)) => (Status::Done, tables, None),
        Ok(Loaded::Skipped(why)) => (Status::Skipped, Vec::new(), Some(why)),
        Err(mut error) => {
            let mut outcome = outcome.lock();
            outcome.is_misused |= error.kind == ErrorKind::Usage;
            outcome.is_broken |= error.kind != ErrorKind::Passing;
            let may_leak = flow.rules.masks() && !matches!(error.kind, ErrorKind::Stopped | ErrorKind::Usage);
            [&mut error.message].into_iter().chain(&mut error.details).filter(|_| may_leak).for_each(hide_values);
            (Status::Failed, Vec::new(), Some(error.to_string()))
        }
    };
    tables.iter_mut().flat_map(|table| &mut table.notes).filter(|_| flow.rules.masks()).for_each(hide_values);
    FlowReport {
        flow: flow.name.clone(),
        date: day.date.to_string(),
        status,
        seconds: started.elapsed().as_secs_f64(),
        tables,
        message,
        fault,
    }
}
