//! Reads tables whole: into an empty target piece by piece, and otherwise as the difference from what it has.

use towpath_capture::drift::{self, Known};
use towpath_capture::{Cursor, MemberState, Reader, Renewal, Watermark, without_removals};
use towpath_core::{
    Error, Followed, Joining, KeyRanges, LogKind, Position, Result, ScanRequest, Spool, Table, failpoint,
};
use towpath_deliver::{Load, SEQ};

use super::commit::{Output, Payload};
use super::members::Described;
use super::tap::{Tap, database};

use crate::clean::Scope;
use crate::input::{Feed, Input, SOURCE};
use crate::reader::InputReader;

/// A kill loses one piece at most. They start small and double, as each commit has a cost of its own.
const PIECE_ROWS: std::ops::RangeInclusive<u64> = 250_000..=2_000_000;

impl Tap<'_> {
    /// Takes the snapshots that have not been taken or finished, or else those of the stale members. Returns the members.
    pub fn snapshot(&mut self, of_stale: bool) -> Result<Vec<usize>> {
        for at in 0..self.members.len() {
            // The pieces so far have other columns, or other rows, than the rest would.
            let (member, recipe) = (&self.members[at], self.recipe());
            let is_outdated = |state: &MemberState| {
                state.recipe != recipe
                    || member.source.as_ref().is_none_or(|source| Known::all(&source.table) != state.columns)
            };
            if member.state.as_ref().is_some_and(|state| state.copied_to.is_some() && is_outdated(state)) {
                self.rejoin(at);
            }
        }
        let is_due =
            |&at: &usize| if of_stale { self.staleness(at).is_some() } else { self.members[at].state.is_none() };
        let starting: Vec<_> = (0..self.members.len()).filter(is_due).collect();
        self.refuse_reading_again(&starting)?;
        let (mut outputs, mut copying, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        for (at, followed) in self.join(&starting, of_stale)? {
            let Some(source) = self.members[at].source.clone() else {
                gone.push(at);
                continue;
            };
            let state = self.first_state(at, &source, followed)?;
            if self.membership(at).is_at_start || self.is_way_back() {
                self.members[at].state = Some(state);
            } else if let Some(output) = self.read_whole(at, &source, &state)? {
                outputs.push(output);
            } else {
                copying.push((at, state));
            }
        }
        let resumed = self
            .members
            .iter()
            .enumerate()
            .filter_map(|(at, member)| Some((at, member.state.clone().filter(|state| state.copied_to.is_some())?)));
        copying.extend(resumed.filter(|(at, _)| !starting.contains(at)));
        let (mut all, mut rows) = (starting, *PIECE_ROWS.start());
        all.extend(copying.iter().map(|(at, _)| *at));
        while !(outputs.is_empty() && copying.is_empty()) {
            for (at, state) in &mut copying {
                outputs.push(self.next_piece(*at, state, self.run.flow.snapshot_rows.unwrap_or(rows))?);
            }
            self.commit(std::mem::take(&mut outputs), true)?;
            failpoint::reach("snapshot-piece");
            copying.retain(|(_, state)| state.copied_to.is_some() && !self.run.watcher.is_stopping());
            rows = (2 * rows).min(*PIECE_ROWS.end());
        }
        let mut left = Vec::new();
        for at in gone.into_iter().rev() {
            self.note(at, ["the source table is gone, and this one stays as it is".to_owned()]);
            left.push(self.members.remove(at).label);
            all.clear();
        }
        (of_stale || !left.is_empty()).then(|| self.leave(&left)).transpose()?;
        Ok(all)
    }

    /// Has the log capture these members from now on. Their descriptions are brought up to that moment.
    fn join(&mut self, members: &[usize], is_again: bool) -> Result<Vec<(usize, Option<Followed>)>> {
        let (mut joined, has_log) = (Vec::new(), self.log.is_some());
        for &at in members {
            let why = self.staleness(at);
            self.note(
                at,
                why.iter()
                    .filter(|_| self.members[at].source.is_some())
                    .map(|why| format!("it was read again, as {why}")),
            );
            let (follows_topics, membership) = (self.run.flow.follows_topics(), self.membership(at));
            membership.is_at_start |= follows_topics;
            (membership.stale, membership.is_handing_over) = (why, has_log && !membership.is_at_start);
            self.followed = None;
        }
        if members.is_empty() {
            return Ok(joined);
        }
        // After a kill, the next run must know that these have joined.
        self.save()?;
        for is_at_start in [true, false] {
            let some: Vec<_> =
                members.iter().copied().filter(|&at| self.membership(at).is_at_start == is_at_start).collect();
            let (present, gone): (Vec<_>, Vec<_>) =
                some.into_iter().partition(|&at| has_log && self.members[at].source.is_some());
            joined.extend(gone.into_iter().map(|at| (at, None)));
            let tables: Vec<_> =
                present.iter().filter_map(|&at| Some(self.members[at].source.as_ref()?.table.clone())).collect();
            let Some(log) = self.log.as_mut().filter(|_| !tables.is_empty()) else { continue };
            let how = if is_at_start {
                Joining::AtStart
            } else if is_again {
                Joining::Again
            } else {
                Joining::First
            };
            for (at, found) in present.into_iter().zip(self.run.patiently(|| log.join(&tables, how))?) {
                let (table, followed) = found
                    .ok_or_else(|| Error::passing(format!("{} was dropped during the run", self.members[at].label)))?;
                let (run, member) = (self.run, &mut self.members[at]);
                member.source =
                    Some(run.engine.described(run.flow, run.sql.as_ref(), table, member.is_shard, run.day.date)?);
                joined.push((at, Some(followed)));
            }
        }
        failpoint::reach("joined");
        joined.sort_by_key(|(at, _)| *at);
        Ok(joined)
    }

    /// The state that a member has once a read that starts now is loaded.
    fn first_state(&mut self, at: usize, source: &Described, followed: Option<Followed>) -> Result<MemberState> {
        let watermark = match Cursor::of(&self.run.flow.capture, self.run.engine.project.timezone)
            .filter(|_| !self.run.flow.capture.is_by_date())
        {
            Some(cursor) => Watermark::default().next(
                &cursor,
                &self.source_reader(&self.input(at)?, source),
                database(&**self.source)?,
            )?,
            None => Watermark::default(),
        };
        self.flags(at)?;
        let (life, columns, key) =
            (self.membership(at).life.clone(), Known::all(&source.table), source.table.key.clone());
        Ok(MemberState { life, recipe: self.recipe(), columns, key, followed, watermark, ..MemberState::default() })
    }

    /// A member's table as a read of it.
    pub fn feed(&self, at: usize) -> Result<Feed> {
        let (run, member) = (self.run, &self.members[at]);
        let table = member.source.as_ref().map(|source| source.table.clone()).unwrap_or_default();
        let source = run.engine.catalog.connector(&crate::jobs::reading(run.flow, self.connection))?;
        Ok(run.engine.windowed(
            run.flow,
            Feed::new(member.label.clone(), source.system().is_some(), source, table),
            run.day.date,
        ))
    }

    pub fn source_reader<'b>(&'b self, input: &'b Input, source: &Described) -> InputReader<'b> {
        InputReader::new(input, &source.table.key, &self.run.engine.resources, self.run.target.system())
    }

    /// Whether the target has none of a member's rows, or is to lose them.
    fn is_blank(&self, at: usize, table: &Table) -> Result<bool> {
        let member = &self.members[at];
        let (exists, checkpoint) = self.run.tables.borrow()[&member.target].clone();
        let is_new_shard = checkpoint.capture.is_some_and(|state| {
            member.is_shard
                && !state.had_rows
                && !state.members.contains_key(member.shard())
                && !state.members.contains_key("")
        });
        if !exists || is_new_shard || matches!(self.renewal(at), Some(Renewal::Anew(_))) {
            return Ok(true);
        }
        let target = self.target_reader(at, table);
        if member.is_shard && target.has_rows()? && target.table().position(SOURCE).is_none() {
            return Err(Error::usage(format!(
                "{} has rows, and no `{SOURCE}` to say which shard each is of",
                target.label
            ))
            .hint("give the shards a new table, or empty this one with --full-refresh --drop-history"));
        }
        let is_changelog = matches!(self.run.flow.strategy.load, Load::Changelog(_));
        if is_changelog && target.has_rows()? && target.table().position(SEQ).is_none() {
            return Err(Error::usage(format!("{} has rows, and is no changelog", target.label))
                .hint("give the changelog a table of its own"));
        }
        // A table that is empty still has columns, which may have been renamed since.
        Ok(!target.has_rows()? && !self.has_been_loaded(member))
    }

    /// `None` if the rows can be copied straight into the target.
    fn read_whole(&mut self, at: usize, source: &Described, state: &MemberState) -> Result<Option<Output>> {
        let (is_blank, mut state) = (self.is_blank(at, &source.table)?, state.clone());
        let read = match (&mut self.log, &mut state.followed) {
            (Some(log), Some(followed)) if source.table.key.is_empty() => {
                let mut table = source.table.clone();
                loop {
                    let request =
                        ScanRequest { bound_for: self.run.target.system(), ..ScanRequest::whole(table.clone()) };
                    let mut spool = Spool::new(table.clone(), &self.run.engine.resources.room);
                    log.read_exactly(&request, followed, &mut |changes| spool.push(changes))?;
                    if !request.findings.apply(&mut table) {
                        break spool;
                    }
                }
            }
            _ if is_blank => return Ok(None),
            _ => {
                let input = self.input(at)?;
                let reader = self.source_reader(&input, source);
                let read = reader.read_all()?;
                self.note(at, reader.notes.take());
                read
            }
        };
        state.seen_until = self.seen_until()?;
        let member = &self.members[at];
        if is_blank {
            let payload =
                Payload::Changes { changes: without_removals(&self.select(at, read, Scope::Whole)?)?, replaces: false };
            return Ok(Some(Output { member: at, state, payload, renames: Vec::new() }));
        }
        self.earlier_state(at).map(|earlier| drift::review(&earlier.columns, &source.table)).transpose()?;
        let is_mirrored =
            self.run.flow.sees_deletes() || (self.renewal(at).is_some() && !self.run.flow.capture.is_by_date());
        // A log has said why a table is empty.
        let may_empty = member.state.is_some() && self.log.is_some();
        self.compare(at, self.select(at, read, Scope::Whole)?, state, is_mirrored, may_empty).map(Some)
    }

    /// The next piece of a member's rows, by its key. `state` is moved past it.
    fn next_piece(&mut self, at: usize, state: &mut MemberState, rows: u64) -> Result<Output> {
        let (mut feed, member) = (self.feed(at)?, &self.members[at]);

        let primary = member
            .source
            .as_ref()
            .filter(|source| source.is_primary)
            // No piece could tell that a value is unique.
            .filter(|_| !self.run.flow.rules.tests().any(|test| matches!(test, towpath_clean::Test::Unique(_))))
            .map(|source| source.own_key.clone())
            .filter(|key| !key.is_empty());
        if let Some((database, key)) =
            self.source.capturable().zip(primary).filter(|_| !self.run.flow.capture.is_by_date())
        {
            let (table, workers) = (Table { key, ..feed.table() }, self.run.engine.resources.threads());
            let is_small = state.copied_to.is_none()
                && table.estimated_rows.is_some_and(|estimate| (1..rows / 2).contains(&estimate));
            let bounds = if is_small {
                Vec::new()
            } else {
                database.key_bounds(&table, state.copied_to.as_deref(), rows.div_ceil(workers as u64), workers)?
            };
            let from = std::mem::replace(&mut state.copied_to, bounds.get(workers - 1).cloned());
            let bounds: Vec<_> = [from]
                .into_iter()
                .chain(bounds.into_iter().map(Some))
                .chain(state.copied_to.is_none().then_some(None))
                .collect();
            feed.ranges = bounds
                .iter()
                .any(Option::is_some)
                .then(|| KeyRanges { column: table.columns[table.key_positions()[0]].clone(), bounds });
        }
        let payload = match self.members[at].source.clone().filter(|_| self.needs_seen_until()) {
            // That position is known only once the rows have been read.
            Some(source) => {
                let input = Input::one(feed);
                let reader = self.source_reader(&input, &source);
                let changes = without_removals(&self.select(at, reader.read_all()?, Scope::Whole)?)?;
                self.note(at, reader.notes.take());
                state.seen_until = self.seen_until()?;
                Payload::Changes { changes, replaces: false }
            }
            None => Payload::Copy(feed),
        };
        Ok(Output { member: at, state: state.clone(), payload, renames: Vec::new() })
    }

    /// A server's log may lack an update's earlier values, and then only a position tells a change from its twin.
    fn needs_seen_until(&self) -> bool {
        self.counts_changes()
            && !self.run.flow.writes_topics()
            && self.run.flow.capture.log_kind() == Some(LogKind::Server)
    }

    fn seen_until(&mut self) -> Result<Option<Position>> {
        let is_needed = self.needs_seen_until();
        self.log.as_mut().filter(|_| is_needed).map(|log| log.head()).transpose()
    }
}
