//! The captures that find changes by a query: `timestamp`, `serial`, `flag` and `diff`.

use towpath_capture::drift::{self, Known};
use towpath_capture::{Capture, Cursor, Flags, Reader, Request, digest, missing_keys, without_removals};
use towpath_core::{Error, Result, Spool, Table, failpoint};
use towpath_deliver::Missing;

use super::commit::{Output, Payload};
use super::members::Described;
use super::tap::{Tap, database};
use crate::clean::Scope;
use crate::input::{Feed, Input};

impl Tap<'_> {
    /// `fresh` are the members that have just been read whole.
    pub fn poll(&mut self, fresh: &[usize]) -> Result<()> {
        let (mut outputs, mut flagged) = (Vec::new(), Vec::new());
        for at in 0..self.members.len() {
            let is_flagged = matches!(self.run.flow.capture, Capture::Flag { .. });
            let (Some(source), Some(state)) = (self.members[at].source.clone(), self.members[at].state.clone()) else {
                continue;
            };
            if (fresh.contains(&at) && !is_flagged) || state.copied_to.is_some() || self.staleness(at).is_some() {
                continue;
            }
            drift::review(&state.columns, &source.table)?;
            let reads_all = matches!(self.run.flow.capture, Capture::Diff | Capture::Full);
            let changed = drift::first_change(&state.columns, &source.table)
                .filter(|_| !reads_all)
                .map(|name| format!("`{name}` is new or has changed"));
            if let Some(why) = changed.or((state.key != source.table.key).then(|| "its key has changed".to_owned())) {
                self.membership(at).stale = Some(why);
                continue;
            }
            outputs.extend(self.poll_one(at, &source, &mut flagged)?);
        }
        if !outputs.is_empty() {
            self.commit(outputs, false)?;
        }
        failpoint::reach("before-confirm");
        flagged.iter().try_for_each(|(flags, rows): &(Flags, Spool)| {
            flags.clear(rows, database(&**self.source)?, self.run.target.system())
        })
    }

    /// Takes a member's flag, if the flow has one, and returns it with a read of the table that has it.
    pub fn flags(&self, at: usize) -> Result<Option<(Flags, Input)>> {
        let (Capture::Flag { column, clear }, member) = (&self.run.flow.capture, &self.members[at]) else {
            return Ok(None);
        };
        let whole = self
            .source
            .describe(&member.name)?
            .ok_or_else(|| Error::passing(format!("{} was dropped during the run", member.label)))?;
        let whole =
            Table { key: member.source.as_ref().map(|source| source.table.key.clone()).unwrap_or_default(), ..whole };
        let flags = Flags::new(whole.clone(), column, clear.as_deref())?;
        database(&**self.source)?.hold_flag(&whole, &flags.flag, &self.owner(), true)?;
        Ok(Some((flags, Input::one(Feed::new(member.label.clone(), true, self.source.clone(), whole)))))
    }

    /// `None` if there is nothing to commit.
    fn poll_one(&self, at: usize, source: &Described, flagged: &mut Vec<(Flags, Spool)>) -> Result<Option<Output>> {
        let (flow, Some(earlier)) = (self.run.flow, &self.members[at].state) else { return Ok(None) };
        let (input, mut state) = (self.input(at)?, earlier.clone());
        let reader = self.source_reader(&input, source);
        let cursor = Cursor::of(&flow.capture, self.run.engine.project.timezone);
        let reads_all = matches!(flow.capture, Capture::Diff | Capture::Full);
        // The sweep comes first, so that a row which returns in between is read.
        let gone =
            (!reads_all && flow.strategy.missing == Missing::Delete).then(|| self.sweep(at, &reader)).transpose()?;
        let read = match (cursor, self.flags(at)?) {
            (Some(cursor), _) if flow.capture.is_by_date() => {
                let read = reader.read_all()?;
                read.map(|_, batch| cursor.dated(read.table(), batch, self.run.now()))?
            }
            (Some(cursor), _) => {
                state.watermark = earlier.watermark.next(&cursor, &reader, database(&**self.source)?)?;
                earlier.watermark.read(&cursor, &reader, self.run.now())?
            }
            (_, Some((flags, whole))) => {
                let rows = flags.read(&self.source_reader(&whole, source))?;
                let read = rows.map(|_, batch| Ok(batch))?;
                flagged.push((flags, rows));
                read
            }
            _ => reader.read_all()?,
        };
        let mut read = self.select(at, read, if reads_all { Scope::Whole } else { Scope::Part(gone.as_ref()) })?;
        if self.has_events(at) {
            read = without_removals(&read)?;
        }
        if let Some(gone) = gone.filter(|gone| !gone.is_empty()) {
            let now = self.run.now();
            read.append(&gone.conformed(read.table().clone())?.map(|_, mut batch| {
                batch.marks.iter_mut().for_each(|mark| mark.commit.time = now);
                Ok(batch)
            })?)?;
        }
        (state.digest, state.columns) = (Some(digest(&read)?), Known::all(&source.table));
        if state == *earlier {
            return Ok(None);
        }
        self.note(at, reader.notes.take());
        let output = match state.digest == earlier.digest {
            true => Output {
                member: at,
                state,
                payload: Payload::Changes { changes: read.sibling(), replaces: false },
                renames: Vec::new(),
            },
            false => self.compare(at, read, state, reads_all && flow.sees_deletes(), false)?,
        };
        Ok(Some(output))
    }

    /// The keys that the target has and the source no longer does.
    fn sweep(&self, at: usize, source: &dyn Reader) -> Result<Spool> {
        let present = if self.members[at].source.as_ref().is_some_and(|source| source.is_key_changed) {
            let rows = without_removals(&self.select(
                at,
                source.read(Request::of(source.table().column_names()))?,
                Scope::Whole,
            )?)?;
            rows.conformed(rows.table().project(&rows.table().key_positions()))?
        } else {
            let mut keys = source.read(Request::of(&source.table().key))?;
            keys.rename(&source.table().key.into_iter().zip(self.selected_key(at)).collect::<Vec<_>>());
            keys
        };
        let (is_empty, target) = (present.is_empty(), self.target_reader(at, present.table()));
        let gone = missing_keys(present, &target)?;
        (is_empty && !gone.is_empty()).then(|| self.refuse_to_empty(at)).transpose().map(|_| gone)
    }
}
