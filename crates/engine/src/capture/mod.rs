//! Runs a flow that loads changes, in as many commits as it takes.
//!
//! A [`Tap`] is one source connection of the flow, and a [`Member`](members::Member) one of its tables. All that they
//! know is in the target, so after any failure they are dropped and opened again.

mod commit;
mod compare;
mod members;
mod modelled;
mod poll;
mod rules;
mod snapshot;
mod stream;
mod tap;
mod totals;
mod two_way;
mod upkeep;
mod waiting;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use towpath_capture::Capture;
use towpath_core::{Connector, Error, ErrorKind, Result, Severity, TableName, Transaction, names};
use towpath_ledger::{ErrorEvent, Fault, TableReport};
use towpath_project::{Connection, Flow};

pub use upkeep::Removal;

use crate::clean::Cleaning;
use crate::load::{Checkpoint, Day};
use crate::query::Sql;
use crate::{Engine, Refresh, RunOptions, Watcher};
use tap::Tap;
pub use totals::Totals;

/// A run that is not following tries again this often, as after an ALTER TABLE in the middle of a read.
const RETRIES: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A killed run's lock lasts until the server has noticed.
pub const LOCK_PATIENCE: Duration = Duration::from_secs(1);

type OnRound<'a> = &'a mut dyn FnMut(&[TableReport]) -> bool;

/// What the taps of one flow share.
struct Run<'a> {
    engine: &'a Engine,
    flow: &'a Flow,
    day: Day,
    options: &'a RunOptions,
    watcher: &'a dyn Watcher,
    target: Arc<dyn Connector>,
    sql: Option<Sql>,
    /// The checkpoint of each target table, and whether the table exists.
    tables: RefCell<HashMap<TableName, (bool, Checkpoint)>>,
    totals: RefCell<Totals>,
    /// What is still to be done of a refresh. It is not begun again by a retry.
    refresh: RefCell<Refresh>,
    is_following: bool,
    /// No other run has it.
    name: String,
    /// When its model was last tended, and last indexed.
    tended: Cell<[Option<Instant>; 2]>,
    /// The rules of each target table.
    cleanings: RefCell<HashMap<TableName, Option<Arc<Cleaning>>>>,
    next_survey: Cell<Option<Instant>>,
    /// Of a two-way flow.
    other_way: Option<&'a Flow>,
    outward_life: RefCell<String>,
}

/// The connections that a flow reads, each once.
fn connections(flow: &Flow) -> Vec<&Connection> {
    let mut connections = Vec::new();
    for from in &flow.from {
        connections.extend((!connections.contains(&&from.connection)).then_some(&from.connection));
    }
    connections
}

/// The name of a flow's state for one of them, and of the lock on that.
fn memo_name(flow: &Flow, connection: &Connection) -> TableName {
    let place = connections(flow).iter().position(|own| *own == connection).filter(|_| connection.name.is_empty());
    let to = flow.to.for_table("*");
    let digest = names::digest(&format!("{}\0{}\0{place:?}\0{}", flow.name, connection.name, to.name));
    to.sibling(format!("{}flow_{digest}", towpath_core::OWN_PREFIX))
}

pub fn flow_lock(flow: &Flow) -> TableName {
    flow.to.for_table("*").sibling(format!("{}run_{}", towpath_core::OWN_PREFIX, names::digest(&flow.name)))
}

/// Takes the sole right to run a flow. `None` if another run has it.
fn lock<'a>(flow: &Flow, target: &'a dyn Connector, patience: Duration) -> Result<Option<Box<dyn Transaction + 'a>>> {
    claim_all(target, &lock_names(flow), patience)
}

pub fn lock_names(flow: &Flow) -> Vec<TableName> {
    connections(flow).into_iter().map(|connection| memo_name(flow, connection)).collect()
}

/// Holds some names as locks. `None` if another run still has one after that long.
pub fn claim_all<'a>(
    target: &'a dyn Connector,
    names: &[TableName],
    patience: Duration,
) -> Result<Option<Box<dyn Transaction + 'a>>> {
    let started = Instant::now();
    loop {
        let lock = target.begin()?;
        match names.iter().try_for_each(|name| lock.claim(name).map(drop)) {
            Err(error) if error.is_busy() && started.elapsed() >= patience => return Ok(None),
            Err(error) if error.is_busy() => {
                std::thread::sleep(Duration::from_millis(20).max(started.elapsed() / 20).min(LOCK_PATIENCE))
            }
            claimed => return claimed.map(|()| Some(lock)),
        }
    }
}

fn busy(flow: &Flow) -> Error {
    Error::busy(flow.to.label())
}

/// Sleeps, unless the run is to stop.
pub fn pause(watcher: &dyn Watcher, length: Duration) {
    let end = Instant::now() + length;
    while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !watcher.is_stopping()) {
        std::thread::sleep(left.min(Duration::from_millis(50)));
    }
}

impl Engine {
    /// Catches up with the source. With `on_round` it stays, and calls that after each round with what has been
    /// loaded since it last returned true.
    pub(crate) fn capture(
        &self,
        flow: &Flow,
        day: Day,
        options: &RunOptions,
        watcher: &dyn Watcher,
        mut on_round: Option<OnRound<'_>>,
    ) -> Result<Vec<TableReport>> {
        let (back, is_following) = (flow.back(), on_round.is_some());
        let run = Run { is_following, other_way: back.as_ref(), ..Run::new(self, flow, day, options, watcher)? };
        let returning = back.as_ref().map(|back| {
            Run::new(self, back, day, options, watcher).map(|run| Run {
                is_following,
                other_way: Some(flow),
                refresh: RefCell::default(),
                ..run
            })
        });
        let returning = returning.transpose()?;
        let (mut failures, mut has_begun) = (0, false);
        loop {
            let ended = run.session(returning.as_ref(), &mut has_begun, &mut || {
                failures = 0;
                let reports = run.totals.borrow().reports();
                on_round.as_mut().is_some_and(|on_round| on_round(&reports)).then(|| run.totals.take());
            });
            match ended {
                Err(error)
                    if error.kind == ErrorKind::Passing
                        && (run.is_following || (has_begun && failures < RETRIES))
                        && !watcher.is_stopping() =>
                {
                    let wait = (Duration::from_millis(100) * 2u32.pow(failures.min(10))).min(LONGEST_PAUSE);
                    let news =
                        format!("{}; trying again in {:.1} s", Error { hint: None, ..error }, wait.as_secs_f64());
                    watcher.tell(&flow.name, &news);
                    watcher.errors(
                        &flow.name,
                        None,
                        &mut [Ok(ErrorEvent::of_flow(Fault::System, Severity::Warn, &news))].into_iter(),
                    );
                    pause(watcher, wait);
                    failures += 1;
                }
                Err(error) if !(error.kind == ErrorKind::Passing && watcher.is_stopping()) => return Err(error),
                _ => return Ok(run.totals.take().reports()),
            }
        }
    }
}

impl<'a> Run<'a> {
    fn new(
        engine: &'a Engine,
        flow: &'a Flow,
        day: Day,
        options: &'a RunOptions,
        watcher: &'a dyn Watcher,
    ) -> Result<Self> {
        let (target, sql) =
            (engine.catalog.connector(&flow.to.connection)?, flow.select.as_deref().map(Sql::parse).transpose()?);
        let (tables, totals, refresh) = (RefCell::default(), RefCell::default(), RefCell::new(options.refresh.clone()));
        let (is_following, name) = (false, uuid::Uuid::new_v4().to_string());
        Ok(Self {
            engine,
            flow,
            day,
            options,
            watcher,
            target,
            sql,
            tables,
            totals,
            refresh,
            is_following,
            name,
            tended: Cell::default(),
            cleanings: RefCell::default(),
            next_survey: Cell::default(),
            other_way: None,
            outward_life: RefCell::default(),
        })
    }

    fn session(&self, returning: Option<&Run>, has_begun: &mut bool, on_round: &mut dyn FnMut()) -> Result<()> {
        let _lock = lock(self.flow, &*self.target, LOCK_PATIENCE)?.ok_or_else(|| match *has_begun {
            true => busy(self.flow),
            false => Error { kind: ErrorKind::Failed, ..busy(self.flow) },
        })?;
        self.tables.take();
        self.cleanings.take();
        let connections = connections(self.flow);
        let sources = connections
            .iter()
            .map(|connection| self.engine.catalog.connector(connection))
            .collect::<Result<Vec<_>>>()?;
        let taps = connections.iter().zip(&sources).map(|(connection, source)| Tap::open(self, connection, source));
        let mut taps = taps.collect::<Result<Vec<_>>>()?;
        *has_begun = true;
        if self.refresh.borrow().is_for_all() {
            self.refresh.take();
        }
        let mut way_back = None;
        while !self.watcher.is_stopping() {
            self.survey()?;
            let (started, basis) = (Instant::now(), self.basis()?);
            for tap in &mut taps {
                tap.round().map_err(|error| tap.excuse(error))?;
            }
            if let Some(run) = returning.filter(|_| !self.watcher.is_stopping()) {
                let tap = match &mut way_back {
                    Some(tap) => tap,
                    // Only now is its source sure to be there.
                    none => {
                        run.tables.take();
                        run.outward_life.replace(taps[0].state.members.values().map(|own| own.life.as_str()).collect());
                        none.insert(Tap::open(run, &run.flow.from[0].connection, &self.target)?)
                    }
                };
                run.refresh.take();
                tap.round().map_err(|error| tap.excuse(error))?;
                run.totals.take().reports().into_iter().for_each(|report| self.totals.borrow_mut().add(report));
            }
            self.refresh.take();
            if self.flow.follows_topics() && !self.is_following && taps.iter().all(|tap| tap.members.is_empty()) {
                self.watcher.tell(&self.flow.name, &format!("{} has had no message yet", self.flow.source_label()));
            }
            if !self.watcher.is_stopping() {
                self.tend(basis.filter(|_| taps.iter().all(Tap::has_all)))?;
            }
            on_round();
            if !self.is_following {
                break;
            }
            pause(self.watcher, self.interval(started.elapsed()).saturating_sub(started.elapsed()));
        }
        way_back.iter_mut().try_for_each(Tap::save_if_moved)?;
        taps.iter_mut().try_for_each(Tap::save_if_moved)
    }

    /// From the start of one round to that of the next. A capture that queries keeps its source busy a fifth of the time at most.
    fn interval(&self, last_round: Duration) -> Duration {
        let least = Duration::from_millis(match self.flow.capture {
            Capture::Diff | Capture::Full => 10_000,
            _ if self.target.system().is_none() && !self.flow.writes_topics() => 2000,
            Capture::Log { .. } => 100,
            _ => 1000,
        });
        self.flow.interval.unwrap_or(if self.flow.capture.log_kind().is_some() {
            least
        } else {
            least.max(5 * last_round).min(LONGEST_PAUSE.max(least) * 10)
        })
    }

    /// Does something that the source may make wait for its other sessions, and says so if it does.
    fn patiently<T>(&self, work: impl FnOnce() -> T) -> T {
        let ((done, is_done), watcher, flow) = (std::sync::mpsc::channel::<()>(), self.watcher, &self.flow.name);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if is_done.recv_timeout(Duration::from_secs(5)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                    watcher.tell(
                        flow,
                        "the source is slow to start capturing; it may be waiting for a transaction that is open",
                    );
                }
            });
            let _done = done;
            work()
        })
    }

    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_micros()
    }
}
