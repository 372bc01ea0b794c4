//! One source connection of a flow: its state in the target, and one round of catching up with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use towpath_capture::{Capture, FlowState, Renewal};
use towpath_core::{Capturable, Connector, Context, Error, ErrorKind, Log, Memo, Owner, Result, TableName, names};
use towpath_deliver::Load;
use towpath_project::{Connection, Flow, Location};

use super::members::Member;
use super::{Run, memo_name};
use crate::Refresh;

/// A round that has loaded nothing is stored this often, which lets the source drop its log.
const SAVE_EVERY: Duration = Duration::from_secs(3);
/// A table whose every change has it read again could keep a run from ending.
const MOST_PASSES: usize = 3;

pub struct Tap<'a> {
    pub(super) run: &'a Run<'a>,
    pub connection: &'a Connection,
    pub source: &'a Arc<dyn Connector>,
    pub name: TableName,
    pub state: FlowState,
    /// The state as the target has it.
    pub saved: Option<(FlowState, String)>,
    /// False if the target is a copy of the one whose state this is, and reading would take that one's changes.
    pub is_at_home: bool,
    pub log: Option<Box<dyn Log + 'a>>,
    pub members: Vec<Member>,
    /// The members that the log follows, in its order. `None` once it has to be told again.
    pub followed: Option<Vec<usize>>,
    pub next_discovery: Instant,
    next_reread: Instant,
    next_save: Instant,
}

pub fn stored_state(target: &dyn Connector, name: &TableName) -> Result<Option<(FlowState, String)>> {
    let parse =
        |text: String| Ok((serde_json::from_str(&text).context(|| format!("cannot read the state {name}"))?, text));
    target.memo(name)?.map(parse).transpose()
}

/// The state of a flow that has not run. Its id is the same each time, so that a target which was wiped leaves
/// nothing behind in the source, and differs between any two targets.
pub fn first_state(flow: &Flow, target: &dyn Connector, name: &TableName) -> Result<FlowState> {
    let host = match &flow.to.connection.location {
        Location::Server(url) => url
            .rsplit('@')
            .next()
            .and_then(|place| place.split([':', '/']).find(|part| !part.is_empty()))
            .map(str::to_owned),
        _ => sysinfo::System::host_name(),
    };
    let home = names::digest(&target.identity()?);
    Ok(FlowState { id: names::digest(&format!("{name} {home} {host:?}")), home, ..FlowState::default() })
}

pub fn database(source: &dyn Connector) -> Result<&dyn Capturable> {
    source.capturable().ok_or_else(|| Error::usage("this capture needs a database"))
}

impl<'a> Tap<'a> {
    /// Reads the state, and changes nothing.
    pub(super) fn new(run: &'a Run<'a>, connection: &'a Connection, source: &'a Arc<dyn Connector>) -> Result<Self> {
        let (name, now) = (memo_name(run.flow, connection), Instant::now());
        let (saved, first) = (stored_state(&*run.target, &name)?, first_state(run.flow, &*run.target, &name)?);
        let state = saved.as_ref().map_or(first.clone(), |(state, _)| state.clone());
        let (log, members, followed) = Default::default();
        let mut tap = Self {
            run,
            connection,
            source,
            name,
            state,
            saved,
            is_at_home: true,
            log,
            members,
            followed,
            next_discovery: now,
            next_reread: now,
            next_save: now,
        };
        tap.open_log()?;
        let cursor = tap
            .state
            .cursor
            .clone()
            .filter(|_| tap.state.capture == run.flow.capture.to_string() && !tap.is_replayed());
        if let Some(log) = &mut tap.log {
            log.recall(cursor.as_ref(), run.options.force)?;
        }
        let consumes = tap.log.as_ref().map_or(matches!(run.flow.capture, Capture::Flag { .. }), |log| log.consumes());
        tap.is_at_home = !consumes || tap.state.home == first.home;
        tap.state.home = first.home;
        Ok(tap)
    }

    pub(super) fn open(run: &'a Run<'a>, connection: &'a Connection, source: &'a Arc<dyn Connector>) -> Result<Self> {
        run.engine.refuse_unlike_tables(run.flow)?;
        let mut tap = Self::new(run, connection, source)?;
        if tap.state.outward_life != *run.outward_life.borrow() {
            run.refresh.replace(Refresh::All);
        }
        let is_refreshed =
            if run.flow.follows_topics() { tap.is_replayed() } else { run.refresh.borrow().is_for_all() };
        if !tap.is_at_home && !run.options.force {
            if !is_refreshed {
                return Err(Error::failed(format!(
                    "{} has been copied or moved here, and two targets cannot share one flow's changes",
                    run.flow.to.label()
                ))
                .hint(
                    "if it was moved, --force goes on; if it is a copy, --full-refresh gives it changes of its own",
                ));
            }
            (tap.state.id, tap.state.cursor) = (first_state(run.flow, &*run.target, &tap.name)?.id, None);
            tap.open_log()?;
        }
        // A cursor is of one capture.
        let capture = run.flow.capture.to_string();
        if tap.state.capture != capture {
            (tap.state.capture, tap.state.cursor) = (capture, None);
            tap.saved.is_some().then(|| tap.uninstall()).transpose()?;
        }
        tap.discover()?;
        tap.check()?;
        if is_refreshed {
            // A history keeps what the log still has. Whatever keeps that from being read is why it is refreshed.
            let keeps_changes = run.flow.strategy.load != Load::Upsert
                && !run.flow.follows_topics()
                && *run.refresh.borrow() == Refresh::All;
            if keeps_changes && tap.state.cursor.is_some() && tap.resume().and_then(|()| tap.catch_up()).is_err() {
                run.tables.borrow_mut().retain(|name, _| tap.members.iter().all(|member| member.target != *name));
                tap.saved = stored_state(&*run.target, &tap.name)?;
                tap.discover()?;
            }
            tap.state.cursor = None;
        }
        match tap.state.cursor {
            Some(_) => tap.resume()?,
            None => tap.begin(is_refreshed)?,
        }
        tap.join_marks()?;
        Ok(tap)
    }

    /// Whether a refresh has its topics read from their start. A history would get their changes twice.
    fn is_replayed(&self) -> bool {
        let (flow, refresh) = (self.run.flow, &*self.run.refresh.borrow());
        flow.follows_topics()
            && (*refresh == Refresh::DropHistory
                || (*refresh == Refresh::All && flow.strategy.keeps_only_the_present()))
    }

    pub fn owner(&self) -> Owner {
        Owner { flow: self.run.flow.name.clone(), id: self.state.id.clone() }
    }

    fn uninstall(&self) -> Result<()> {
        self.source
            .capturable()
            .map_or(Ok(()), |_| self.run.engine.remove_from(self.connection, Some(&self.state.id)).map(drop))
    }

    fn open_log(&mut self) -> Result<()> {
        let (source, kind) = (self.source, self.run.flow.capture.log_kind());
        self.log = kind.map(|kind| source.log(kind, &self.owner(), self.run.target.system())).transpose()?;
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let tables: Vec<_> =
            self.members.iter().filter_map(|member| Some(member.source.as_ref()?.table.clone())).collect();
        self.log.as_mut().map_or(Ok(()), |log| log.check(&tables))
    }

    fn begin(&mut self, is_refreshed: bool) -> Result<()> {
        let has_run = self.members.iter().any(|member| self.has_been_loaded(member));
        let start = if let Capture::Log { start } = &self.run.flow.capture {
            start.as_deref().filter(|_| !is_refreshed && !has_run)
        } else {
            None
        };
        // The state is stored first, so that none that is left by a kill counts on what is about to be replaced.
        if self.saved.as_ref().is_some_and(|(saved, _)| saved.cursor.is_some()) {
            self.save()?;
        }
        self.state.cursor =
            Some(self.log.as_mut().map(|log| self.run.patiently(|| log.begin(start))).transpose()?.unwrap_or_default());
        self.state.marks.take_if(|_| self.run.flow.way.is_some());
        self.state.outward_life.clone_from(&self.run.outward_life.borrow());
        let renewal = match *self.run.refresh.borrow() {
            Refresh::All if self.run.flow.follows_topics() => None,
            Refresh::All => Some(Renewal::Difference),
            Refresh::DropHistory => Some(Renewal::Anew(self.run.name.clone())),
            _ => None,
        };
        for at in 0..self.members.len() {
            let membership = self.rejoin(at);
            (membership.is_at_start, membership.renewal) = (start.is_some(), renewal.clone());
        }
        self.save()
    }

    fn resume(&mut self) -> Result<()> {
        let (Some(log), Some(stored)) = (&mut self.log, self.state.cursor.clone()) else { return Ok(()) };
        let cursor = log.resume(&stored).map_err(|error| error.about(&self.connection.name))?;
        for at in (0..self.members.len()).filter(|_| cursor.position.epoch != stored.position.epoch) {
            // How far it was ahead cannot be told in the new server's files.
            let followed = self.members[at].state.as_ref().and_then(|state| state.followed.as_ref());
            if followed.is_some_and(|followed| followed.position > stored.position) {
                self.rejoin(at);
            }
        }
        (self.state.cursor, self.followed) = (Some(cursor), None);
        Ok(())
    }

    pub fn round(&mut self) -> Result<()> {
        if Instant::now() >= self.next_discovery {
            self.discover()?;
        }
        let is_stored = !self.run.is_following || Instant::now() >= self.next_save;
        is_stored.then(|| self.take_requests()).transpose()?;
        for pass in 0..MOST_PASSES {
            let copied = self.snapshot(false)?;
            // The log must not move on from a snapshot that is unfinished.
            if self.run.watcher.is_stopping() {
                return Ok(());
            }
            let is_altered =
                if self.log.is_some() { self.catch_up_with_all()? } else { self.poll(&copied).map(|()| false)? };
            let is_stale =
                (0..self.members.len()).any(|at| self.staleness(at).is_some()) && Instant::now() >= self.next_reread;
            if !(is_stale || is_altered) || self.run.watcher.is_stopping() || pass + 1 == MOST_PASSES {
                break;
            }
            let started = Instant::now();
            self.discover()?;
            if is_stale {
                self.snapshot(true)?;
                // A table that is stale again and again must not keep its source busy.
                self.next_reread =
                    Instant::now() + if self.run.is_following { 4 * started.elapsed() } else { Duration::ZERO };
            }
        }
        if is_stored && self.run.is_following {
            self.state.rounds += u64::from(!self.run.watcher.is_stopping() && self.has_all());
            self.next_save = Instant::now() + SAVE_EVERY;
        }
        if is_stored { self.save_if_moved() } else { Ok(()) }
    }

    /// Catches up, and takes on each table that the log meets on the way.
    fn catch_up_with_all(&mut self) -> Result<bool> {
        loop {
            let is_altered = self.catch_up()?;
            if self.run.watcher.is_stopping() || !self.log.as_ref().is_some_and(|log| log.has_met_tables()) {
                return Ok(is_altered);
            }
            self.discover()?;
            self.snapshot(false)?;
        }
    }

    /// Whether no table is still to be read again.
    pub fn has_all(&self) -> bool {
        (0..self.members.len()).all(|at| self.staleness(at).is_none())
    }

    /// A failure that came of a table's changing under a read may pass.
    pub fn excuse(&self, error: Error) -> Error {
        let has_changed = |member: &Member| {
            let (Some(source), Ok(now)) = (&member.source, self.source.describe(&member.name)) else { return false };
            now.is_none_or(|now| !now.inferred && towpath_capture::drift::Known::all(&now) != source.described)
        };
        if error.kind != ErrorKind::Passing && self.members.iter().any(has_changed) {
            Error { kind: ErrorKind::Passing, ..error }
        } else {
            error
        }
    }

    /// The state as the next commit is to store it.
    pub fn memo(&mut self) -> Memo {
        self.state.commits += 1;
        Memo {
            name: self.name.clone(),
            text: serde_json::json!(self.state).to_string(),
            replaced: self.saved.as_ref().map(|(_, text)| text.clone()),
        }
    }

    pub fn save(&mut self) -> Result<()> {
        self.commit(Vec::new(), false)
    }

    pub fn save_if_moved(&mut self) -> Result<()> {
        if self.saved.as_ref().is_some_and(|(saved, _)| *saved == self.state) {
            return Ok(());
        }
        self.save()?;
        self.log.as_mut().map_or(Ok(()), |log| log.confirm())
    }
}
