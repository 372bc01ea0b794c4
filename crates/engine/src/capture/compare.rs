//! From a member's rows in the source's columns to changes in the target's.

use towpath_capture::{Capture, Comparing, Cursor, MemberState, Reader, drift};
use towpath_core::{Error, Result, Spool, Table, text};
use towpath_deliver::{Deletes, Load};

use super::commit::{Output, Payload};
use super::members::source_column;
use super::tap::Tap;
use crate::input::{Input, SOURCE};
use crate::load::would_empty;

impl Tap<'_> {
    /// Whether the target has just the source's rows, so that taking a change twice does no harm.
    pub fn is_mirror(&self) -> bool {
        matches!(self.run.flow.strategy.load, Load::Upsert | Load::Model(_))
    }

    /// Whether a change that the snapshot has seen would do harm if it came again.
    pub fn counts_changes(&self) -> bool {
        !self.is_mirror() || self.model().is_some_and(|model| model.counts_changes())
    }

    /// A shard's rows with the column that tells them from the others'.
    pub fn labelled(&self, at: usize, rows: Spool) -> Result<Spool> {
        let member = &self.members[at];
        if !member.is_shard || rows.table().position(SOURCE).is_some() {
            return Ok(rows);
        }
        rows.with_column(source_column(), |_, rows| {
            text::repeated(Some(&member.label), source_column().ty, rows.num_rows())
        })
    }

    /// The names of a member's key in the target.
    pub fn selected_key(&self, at: usize) -> Vec<String> {
        let member = &self.members[at];
        let key =
            member.source.as_ref().map(|source| &source.selected_key).or(member.state.as_ref().map(|state| &state.key));
        key.cloned().unwrap_or_default()
    }

    /// A member's table as an input. A text file is read as any load would read it for this target.
    pub fn input(&self, at: usize) -> Result<Input> {
        let input = Input::one(self.feed(at)?);
        input.spell(&self.run.flow.rules);
        if input.table().inferred && !self.run.reshapes() {
            self.run
                .target
                .describe(&self.members[at].target)?
                .filter(|target| !target.inferred)
                .inspect(|target| input.spell_for(target, false));
        }
        Ok(input)
    }

    /// Gives a text file's columns the types that they have had, so that a word among numbers is a bad row.
    pub fn as_known(&self, at: usize, read: Spool) -> Result<Spool> {
        if !read.table().inferred {
            return Ok(read);
        }
        read.conformed(drift::keep_types(&self.run.tables.borrow()[&self.members[at].target].1.columns, read.table()))
    }

    /// Renames columns of a member's target, and says whether all could be.
    pub fn rename(&self, at: usize, renames: &[(String, String)]) -> Result<bool> {
        let (run, member) = (self.run, &self.members[at]);
        // The other shards may still have the old names.
        if renames.is_empty() || member.is_shard {
            return Ok(renames.is_empty());
        }
        let notes = run.engine.rename(run.flow, &member.target, renames)?;
        self.note(at, notes.clone().unwrap_or_default());
        Ok(notes.is_some())
    }

    /// Finds by their values the columns that have been renamed, and renames the target's.
    pub fn follow_renames(&self, at: usize, rows: Spool) -> Result<(Spool, Vec<(String, String)>)> {
        let (run, member) = (self.run, &self.members[at]);
        if member.is_shard {
            return Ok((rows, Vec::new()));
        }
        let target = self.target_reader(at, rows.table());
        let (rows, renames) =
            run.engine.find_renames(run.flow, &run.tables.borrow()[&member.target].1, rows, &target)?;
        self.rename(at, &renames).map(|_| (rows, renames))
    }

    /// The changes that make the target agree with a read. With `is_whole`, that has all the source's rows.
    pub fn compare(
        &self,
        at: usize,
        read: Spool,
        state: MemberState,
        is_whole: bool,
        may_empty: bool,
    ) -> Result<Output> {
        let (flow, (read, renames)) = (self.run.flow, self.follow_renames(at, self.as_known(at, read)?)?);
        let target = self.target_reader(at, read.table());
        self.refuse_new_key(at, &renames, &target.table(), &read.table().key)?;
        if let Some(model) = self.model() {
            let changes = if is_whole && !model.only_adds() { self.with_missing(at, &read, may_empty)? } else { read };
            return Ok(Output { member: at, state, payload: Payload::Changes { changes, replaces: false }, renames });
        }
        let cursor = Cursor::of(&flow.capture, self.run.engine.project.timezone);
        let comparing = Comparing {
            target: &target,
            is_whole,
            clue: cursor
                .as_ref()
                .and_then(|cursor| cursor.columns.first())
                .filter(|name| read.table().position(name).is_some()),
            only_new: matches!(flow.capture, Capture::Serial { .. })
                && self.members[at].state.is_some()
                && self.staleness(at).is_none(),
            is_appended: flow.strategy.load == Load::Append,
            wants_earlier: matches!(flow.strategy.load, Load::Changelog(_)),
            now: self.run.now(),
        };
        let is_empty = !read.batches().try_fold(false, |has_rows, batch| {
            Ok::<_, Error>(
                has_rows
                    || batch.map(|(_, batch)| (0..batch.rows.num_rows()).any(|row| !batch.mark(row).op.removes()))?,
            )
        })?;
        let changes = comparing.differences(read).map_err(|error| error.about(&self.members[at].label))?;
        if is_whole && is_empty && !may_empty && !changes.is_empty() {
            self.refuse_to_empty(at)?;
        }
        Ok(Output { member: at, state, payload: Payload::Changes { changes, replaces: false }, renames })
    }

    /// The state that a member was last loaded with, unless the user has asked to start anew.
    pub fn earlier_state(&self, at: usize) -> Option<MemberState> {
        let member = &self.members[at];
        let stored =
            || self.run.tables.borrow()[&member.target].1.capture.as_ref()?.members.get(member.shard()).cloned();
        member.state.clone().or_else(stored).filter(|_| self.renewal(at).is_none())
    }

    /// `key` is the present one, as the target is to have it.
    fn refuse_new_key(&self, at: usize, renames: &[(String, String)], target: &Table, key: &[String]) -> Result<()> {
        let (member, anew) = (&self.members[at], "remove the target table, and the next run makes it anew");
        let earlier = self.earlier_state(at).filter(|earlier| earlier.recipe == self.recipe());
        if let Some((was, is)) =
            earlier.zip(member.source.as_ref()).map(|(earlier, source)| (earlier.key, &source.table.key))
        {
            let renamed =
                |name: &String| renames.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).to_lowercase();
            if was.len() != is.len() || was.iter().any(|name| !is.iter().any(|own| own.to_lowercase() == renamed(name)))
            {
                let otherwise = if self.is_mirror() { anew } else { "run with --full-refresh" };
                return Err(Error::failed(format!(
                    "the key of {} has changed from ({}) to ({})",
                    member.label,
                    was.join(", "),
                    is.join(", ")
                ))
                .hint(format!("keep the old one with `key` if it is still unique; or else {otherwise}")));
            }
        }
        let has_key = !target.columns.is_empty() && self.model().is_none_or(|model| !model.only_adds());
        match key.iter().find(|name| has_key && target.position(name).is_none()) {
            Some(name) => {
                Err(Error::failed(format!("the key of {} has `{name}`, which its target lacks", member.label))
                    .hint(format!("name another key with `key`; or else {anew}")))
            }
            None => Ok(()),
        }
    }

    pub fn refuse_to_empty(&self, at: usize) -> Result<()> {
        let (flow, member) = (self.run.flow, &self.members[at]);
        if flow.allow_empty {
            return Ok(());
        }
        Err(would_empty(&member.label, &self.report(member).target))
    }

    pub fn is_soft(&self) -> bool {
        self.run.flow.strategy.deletes == Deletes::Soft
    }
}
