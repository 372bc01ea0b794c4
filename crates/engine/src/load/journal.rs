//! The failures of one table's load: their counts, their events, and whether they stop it.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::SpooledTempFile;
use towpath_core::{Breach, Context, Error, ErrorKind, FIT, Judged, READ, Result, Severity, names};
use towpath_ledger::{CheckCount, ErrorEvent, TableReport};
use towpath_project::Flow;

use super::bad_rows::{SHOWN, line};
use crate::Watcher;

const HELD_BYTES: usize = 4 << 20;
/// A share of a handful of changes says nothing, so they count as this many.
const FEWEST_CHANGES: u64 = 100;

#[derive(Clone, Default)]
pub struct Counts {
    pub stopped: u64,
    pub rejected: u64,
    /// Rows that have failed and are loaded all the same.
    pub warned: u64,
    pub checks: BTreeMap<(String, Severity), u64>,
    /// The first rows that stop the load, and the first that are rejected.
    shown: [Vec<Arc<Judged>>; 2],
    of_load: Vec<Breach>,
}

pub struct Journal {
    counts: Mutex<Counts>,
    /// As lines of JSON.
    events: Mutex<BufWriter<SpooledTempFile>>,
}

impl Default for Journal {
    fn default() -> Self {
        Self { counts: Mutex::default(), events: Mutex::new(BufWriter::new(SpooledTempFile::new(HELD_BYTES))) }
    }
}

/// What a journal is of.
pub struct Subject<'a> {
    pub flow: &'a Flow,
    pub source: &'a str,
    pub target: &'a str,
    pub rows: u64,
    /// Every row has been looked at.
    pub is_all: bool,
    pub are_changes: bool,
}

fn keeping() -> &'static str {
    "cannot keep the error events in a temporary file"
}

impl Journal {
    pub fn counts(&self) -> Counts {
        self.counts.lock().clone()
    }

    pub fn is_stopped(&self) -> bool {
        self.counts.lock().stopped > 0
    }

    fn write(&self, breach: &Breach, row: Option<&Judged>, counts: &mut Counts) -> Result<()> {
        let Breach { check, column, severity, reason } = breach.clone();
        *counts.checks.entry((check.clone(), severity)).or_default() += 1;
        let (position, row) = row.map(|row| (row.position.clone(), row.row.clone())).unzip();
        let event = ErrorEvent {
            check: Some(check),
            column,
            position,
            row,
            ..ErrorEvent::of_flow(Default::default(), severity, &reason)
        };
        serde_json::to_writer(&mut *self.events.lock(), &event).context(keeping)
    }

    pub fn add(&self, rows: &[Arc<Judged>]) -> Result<()> {
        let counts = &mut *self.counts.lock();
        for row in rows {
            let severity = row.gravest().severity;
            counts.stopped += u64::from(severity == Severity::Stop);
            counts.rejected += u64::from(severity == Severity::Reject);
            counts.warned += u64::from(severity == Severity::Warn);
            let shown = &mut counts.shown[usize::from(severity == Severity::Reject)];
            shown.extend((severity >= Severity::Reject && shown.len() < SHOWN).then(|| row.clone()));
            row.breaches.iter().try_for_each(|breach| self.write(breach, Some(row), counts))?;
        }
        Ok(())
    }

    /// Takes failures of the whole load.
    pub fn add_of_load(&self, breaches: Vec<Breach>) -> Result<()> {
        let counts = &mut *self.counts.lock();
        breaches.iter().try_for_each(|breach| self.write(breach, None, counts))?;
        counts.of_load.extend(breaches);
        Ok(())
    }

    /// Fails if the load is to stop.
    pub fn judge(&self, subject: &Subject) -> Result<()> {
        let (Subject { flow, source, rows, .. }, Counts { stopped, rejected, shown, of_load, .. }) =
            (subject, self.counts());
        let stop = |message: String, shown: &[Arc<Judged>]| {
            shown.iter().fold(Error::new(ErrorKind::Stopped, message), |error, row| error.detail(line(row)))
        };
        let whole = if subject.are_changes { FEWEST_CHANGES.max(*rows) } else { *rows };
        if stopped > 0 {
            let is_misfit = |row: &Arc<Judged>| [READ, FIT].contains(&row.gravest().check.as_str());
            let (at_least, count, one) =
                (if subject.is_all { "" } else { "at least " }, names::counted(stopped, "row"), stopped == 1);
            let (what, setting) = match shown[0].iter().all(is_misfit) {
                true if flow.name.is_empty() => (
                    format!("{} not fit {}", if one { "does" } else { "do" }, subject.target),
                    "add --on-error reject".to_owned(),
                ),
                true => (
                    format!("{} not fit {}", if one { "does" } else { "do" }, subject.target),
                    format!("set `on_error: reject` on flow `{}`", flow.name),
                ),
                false => (
                    format!("{} the rules for {}", if one { "breaks" } else { "break" }, subject.target),
                    "give that rule `else: reject`".to_owned(),
                ),
            };
            Err(stop(format!("{source}: {at_least}{count} {what}"), &shown[0])
                .hint(format!("{setting} to load the rest and keep these rows for review")))
        } else if let Some(Breach { check, reason, .. }) =
            of_load.iter().find(|breach| breach.severity == Severity::Stop)
        {
            Err(stop(format!("{source} fails the check `{check}`: {reason}"), &[])
                .hint("--force loads it all the same"))
        } else if let Some(most) = flow.max_rejects.filter(|most| most.is_passed_by(rejected, whole)) {
            let reason = format!(
                "{rejected} of {} would be rejected, and `max_rejects` is {most}",
                names::counted(*rows, "row")
            );
            self.add_of_load(vec![Breach {
                check: "max_rejects".to_owned(),
                column: None,
                severity: Severity::Stop,
                reason: reason.clone(),
            }])?;
            Err(stop(format!("{source}: {reason}"), &shown[1]).hint("`towpath errors` lists them"))
        } else {
            Ok(())
        }
    }

    /// Gives a report its figures. `checks` are all that were made, whether they failed or not.
    pub fn fill(&self, report: &mut TableReport, checks: Vec<(String, Severity)>) {
        let mut counts = self.counts();
        for check in checks {
            counts.checks.extend(counts.checks.keys().all(|(name, _)| *name != check.0).then_some((check, 0)));
        }
        let checks = counts.checks.into_iter().filter(|((_, severity), _)| *severity != Severity::Merge);
        report.checks = checks
            .map(|((name, severity), failures)| CheckCount { name, severity: severity.word().to_owned(), failures })
            .collect();
        report.rows_warned = counts.warned;
        report
            .notes
            .extend(counts.of_load.iter().map(|breach| format!("it fails `{}`: {}", breach.check, breach.reason)));
    }

    /// Puts the events on record, once the load has been committed or stopped.
    pub fn publish(&self, watcher: &dyn Watcher, flow: &Flow, target: &str) {
        let mut file = self.events.lock();
        if self.counts.lock().checks.is_empty() {
            return;
        }
        let rewound = file.flush().and_then(|()| file.get_mut().rewind()).context(keeping);
        let events = serde_json::Deserializer::from_reader(BufReader::new(file.get_mut()))
            .into_iter()
            .map(|event| event.context(keeping));
        watcher.errors(&flow.name, Some(target), &mut rewound.err().map(Err).into_iter().chain(events));
    }

    /// Like [`judge`](Self::judge), and puts the events of a load that stops on record.
    pub fn settle(&self, subject: &Subject, watcher: &dyn Watcher) -> Result<()> {
        self.judge(subject).inspect_err(|_| self.publish(watcher, subject.flow, subject.target))
    }
}
