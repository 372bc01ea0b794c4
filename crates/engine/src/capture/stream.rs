//! Catches up with a log. Each commit of the target holds whole transactions of the source.

use towpath_capture::{
    Capture, Filling, Reader, Window, complete_removals, drop_seen, fill_from_target, is_out_of_order, lacks_keys,
    moves_keys, spell_out, takes_held_key, without_echoes, without_removals,
};
use towpath_core::{Error, Followed, Position, Result, Spool, failpoint};

use towpath_deliver::Missing;

use super::commit::{Output, Payload};
use super::tap::Tap;
use super::two_way::{Echoes, out_of_step};
use crate::clean::Scope;

/// The more changes a commit has, the more of them fold away.
const MOST_ROWS: u64 = 2_000_000;

impl Tap<'_> {
    /// Says whether any table's columns have changed on the way.
    pub fn catch_up(&mut self) -> Result<bool> {
        self.lose_rekeyed();
        let followed = self.follow()?;
        let Some(head) = self.log.as_mut().map(|log| log.head()).transpose()? else { return Ok(false) };
        let mut is_altered = false;
        loop {
            // What a snapshot has seen can be told only from all the changes that it may have.
            let is_handing_over = followed.iter().any(|&at| self.membership(at).is_handing_over);
            let (room, keeps_dropped) = (&self.run.engine.resources.room, self.is_mirror());
            let window =
                |&at: &usize| Window::new(self.members[at].state.clone().unwrap_or_default(), keeps_dropped, room);
            let mut windows: Vec<_> = followed.iter().map(window).collect();
            // A two-way flow needs all the changes at once too, to tell which side has changed a row last.
            let (most_rows, mut echoes) =
                (if is_handing_over || self.is_two_way() { u64::MAX } else { MOST_ROWS }, self.echoes());
            let Some(log) = &mut self.log else { return Ok(false) };
            let cursor = log.read(head, most_rows, &mut |at, event| match windows.get_mut(at) {
                Some(window) => window.take(event),
                None => echoes.take(event),
            })?;

            let mut outputs = Vec::new();
            for (&at, window) in followed.iter().zip(windows) {
                is_altered |= window.is_altered;
                outputs.extend(self.output(at, window, cursor.position, &echoes)?);
                let membership = self.membership(at);
                (membership.is_at_start, membership.is_handing_over) = (false, false);
            }
            let is_caught_up = cursor.position >= head;
            self.state.cursor = Some(cursor);
            if !outputs.is_empty() || !is_caught_up {
                self.commit(outputs, false)?;
                failpoint::reach("before-confirm");
                self.log.as_mut().map(|log| log.confirm()).transpose()?;
            }
            if self.run.watcher.is_stopping() {
                return Ok(false);
            }
            if is_caught_up || self.log.as_ref().is_some_and(|log| log.has_met_tables()) {
                break;
            }
        }
        // The descriptions are from before `head`. After an ALTER TABLE they are of no use, and new ones are due.
        for (place, &at) in followed.iter().enumerate().filter(|_| !is_altered) {
            let (log, source) = (self.log.as_ref(), self.members[at].source.as_ref());
            let whole =
                source.map(|source| towpath_core::Table { key: source.own_key.clone(), ..source.table.clone() });
            let has_its_key =
                source.zip(self.members[at].state.as_ref()).is_none_or(|(source, state)| source.table.key == state.key);
            if !has_its_key || log.zip(whole).is_some_and(|(log, whole)| !log.agrees(place, &whole)) {
                self.membership(at).stale.get_or_insert_with(|| "its columns have changed".to_owned());
            }
        }
        Ok(is_altered)
    }

    /// Changes must not be folded by a key that the source has given up.
    fn lose_rekeyed(&mut self) {
        for at in 0..self.members.len() {
            let member = &self.members[at];
            let is_rekeyed = member.source.as_ref().zip(member.state.as_ref()).is_some_and(|(source, state)| {
                source.table.key != state.key
                    && state.key.iter().all(|name| source.table.position(name).is_some())
                    && state.recipe == self.recipe()
            });
            if is_rekeyed && !self.membership(at).is_lost {
                let membership = self.membership(at);
                (membership.stale, membership.is_lost, self.followed) =
                    (Some("its key has changed".to_owned()), true, None);
            }
        }
    }

    /// Tells the log which members to follow, if they have changed, and returns them.
    pub fn follow(&mut self) -> Result<Vec<usize>> {
        if let Some(followed) = &self.followed {
            return Ok(followed.clone());
        }
        let reached = self.state.cursor.as_ref().map(|cursor| cursor.position).unwrap_or_default();
        let tables = self.members.iter().enumerate().filter_map(|(at, member)| {
            let is_lost = self.state.members.get(&member.label)?.is_lost;
            let followed = member
                .state
                .as_ref()
                .filter(|state| state.copied_to.is_none() && !state.is_lost && !is_lost)?
                .followed
                .clone()?;
            Some((at, Followed { position: followed.position.max(reached), ..followed }))
        });
        let (members, mut tables): (Vec<_>, Vec<_>) = tables.unzip();
        tables
            .extend(self.state.marks.clone().map(|marks| Followed { position: marks.position.max(reached), ..marks }));
        self.log.as_mut().map(|log| log.follow(tables)).transpose()?;
        Ok(self.followed.insert(members).clone())
    }

    /// `None` if the window has nothing for the member's table.
    fn output(&mut self, at: usize, mut window: Window, position: Position, echoes: &Echoes) -> Result<Option<Output>> {
        let target = self.report(&self.members[at]).target;
        let mut earlier = self.members[at].state.iter().filter(|_| self.is_two_way()).flat_map(|state| &state.columns);
        if let Some(gone) = earlier.find(|known| window.state.columns.iter().all(|now| now.name != known.name)) {
            return Err(out_of_step(&self.members[at].label, &format!("`{}` was dropped or renamed", gone.name)));
        }
        std::mem::take(&mut window.counts)
            .into_iter()
            .for_each(|(what, times)| self.run.totals.borrow_mut().count(target.clone(), what, times));
        let (is_at_start, is_handing_over) = (self.membership(at).is_at_start, self.membership(at).is_handing_over);
        // With no snapshot, the first window makes the table, and stores the member's state.
        let is_at_start = is_at_start || (self.is_way_back() && is_handing_over);
        let blank = self.members[at]
            .source
            .as_ref()
            .filter(|_| is_at_start)
            .map(|source| Spool::new(source.table.clone(), &self.run.engine.resources.room));
        let Some(changes) = window.changes.take().or(blank) else {
            let membership = self.membership(at);
            (membership.stale, membership.is_lost) =
                (membership.stale.take().or(window.state.stale.clone()), window.state.is_lost);
            self.members[at].state = Some(window.state);
            return Ok(None);
        };
        window.state.followed.iter_mut().for_each(|followed| followed.position = position.max(followed.position));
        window.state.stale.take_if(|_| self.run.flow.follows_topics());
        let (changes, replaces) = self
            .complete(at, changes, &mut window, is_handing_over)
            .map_err(|error| error.about(&self.members[at].label))?;
        if let Some(why) =
            window.state.stale.take_if(|_| self.run.flow.follows_topics()).filter(|_| !self.run.options.force)
        {
            return Err(Error::failed(format!(
                "{}: {why}, and a topic has no table that could be read again",
                self.members[at].label
            ))
            .hint("--force goes on without that"));
        }
        self.run.engine.refuse_unlike_tables(self.run.flow)?;
        let changes = without_echoes(changes, &echoes.commits)?;
        Ok(Some(Output {
            member: at,
            state: window.state,
            payload: Payload::Changes { changes, replaces },
            renames: window.renames,
        }))
    }

    /// Makes of a log's events the changes that the target needs. Also says whether they replace all its rows.
    fn complete(
        &self,
        at: usize,
        mut changes: Spool,
        window: &mut Window,
        is_handing_over: bool,
    ) -> Result<(Spool, bool)> {
        let (member, has_select) = (&self.members[at], self.run.reshapes());
        changes.set_key(window.state.key.clone());
        if has_select {
            window.renames.clear();
        } else if !self.rename(at, &window.renames)? {
            window.doubt("a column has taken a name that another has in the target");
        }
        let has_key = !window.state.key.is_empty();
        let is_loose =
            has_key && member.source.as_ref().is_some_and(|source| !source.is_primary || source.table.defers_key);
        if self.has_events(at) {
            return Ok((self.events(at, changes, window)?, false));
        }
        // A two-way flow's target has changes of its own, so it cannot say what the source had.
        let has_rows = !has_select && !self.is_two_way() && self.model().is_none_or(|model| model.keeps_rows());
        if is_loose && lacks_keys(&changes)? {
            window.doubt("the log leaves out its key");
            return Ok((changes.sibling(), false));
        }
        // A snapshot may have another row under a key that an absent value is looked up by.
        if has_key && is_handing_over && (is_loose || changes.has_absent()) && moves_keys(&changes)? {
            window.doubt("rows have changed their keys during the snapshot");
        }
        let target = self.target_reader(at, changes.table());
        if self.run.flow.follows_topics() && has_key && has_rows {
            changes = fill_from_target(changes, &target)?;
        } else if let Some(source) =
            member.source.as_ref().filter(|_| has_key && changes.has_absent() && !self.run.flow.follows_topics())
        {
            let input = self.input(at)?;
            let filling = Filling {
                target: has_rows.then_some(&target),
                source: &self.source_reader(&input, source),
                deletes_lost_rows: self.is_mirror(),
            };
            changes = filling.fill(changes)?;
        } else if changes.has_absent() {
            window.doubt("the log leaves out some of its values");
        }

        let may_be_out_of_order = (is_loose || self.run.flow.capture == Capture::Trigger) && window.erasures.is_empty();
        if has_key && may_be_out_of_order && is_out_of_order(&changes)? {
            window.doubt("its changes do not follow from one another");
            if self.model().is_some() {
                changes = changes.sibling();
            }
        }

        let (erasures, mut replaces) = (std::mem::take(&mut window.erasures), false);
        let only_empties = self.is_mirror()
            && !self.is_two_way()
            && self.model().is_none()
            && !self.is_soft()
            && !member.is_shard
            && erasures.iter().all(|(_, erasure)| erasure.of.is_none());
        match erasures.last() {
            Some(&(last, _)) if only_empties => {
                (changes, replaces) = (changes.map(|first, batch| batch.keep(|row| first + row as u64 >= last))?, true)
            }
            Some(_) if !self.run.flow.sees_deletes() => {}
            Some(_) if self.run.flow.writes_topics() && self.run.flow.strategy.missing == Missing::Keep => {}
            Some(_) if self.run.flow.writes_topics() => {
                return Err(Error::failed(
                    "rows have gone with a TRUNCATE or with their parent, and no message can tell which",
                )
                .hint("`missing: keep` sends nothing for such rows, as Maxwell and Debezium do"));
            }
            Some(_) if has_key && has_rows => changes = spell_out(changes, &erasures, &target)?,
            Some(_) => window.doubt("rows have gone with a TRUNCATE or with their parent"),
            None => {}
        }

        if has_select {
            (changes, window.renames) = self.follow_renames(at, self.select(at, changes, Scope::Part(None))?)?;
        } else {
            changes = self.select(at, changes, Scope::Part(None))?;
        }
        let target = self.target_reader(at, changes.table());
        if is_handing_over && has_key && self.counts_changes() && !self.run.flow.writes_topics() {
            let (count, have) = (changes.rows(), target.table());
            changes = drop_seen(changes, window.state.seen_until, &target)?;
            if changes.rows() < count && changes.table().column_names().any(|name| have.position(name).is_none()) {
                window.doubt("a column was added during the snapshot");
            }
        }
        if is_loose
            && self.run.flow.sees_deletes()
            && !(is_handing_over || replaces)
            && takes_held_key(&mut changes, &target)?
        {
            window.doubt("two of its rows have had one key");
            if self.model().is_some() {
                changes = changes.sibling();
            }
        }
        if self.is_soft() {
            changes = complete_removals(changes, &target)?;
        }
        if !self.run.flow.sees_deletes() {
            changes = without_removals(&changes)?;
        }
        Ok((changes, replaces))
    }
}
