//! Looks at the changes that the next run would load, and takes none of them.

use chrono::NaiveDate;
use towpath_capture::{Cursor, Window};
use towpath_core::{Result, Spool, TableName};

use towpath_project::Flow;

use super::tap::Tap;
use super::{LOCK_PATIENCE, Run, connections, lock};
use crate::load::Day;
use crate::watch::Unwatched;
use crate::{Engine, RunOptions};

impl Engine {
    /// Those of one target table, in its columns. `None` if a run has started meanwhile.
    pub(crate) fn waiting_changes(
        &self,
        flow: &Flow,
        target: &TableName,
        date: NaiveDate,
    ) -> Result<Option<Vec<Spool>>> {
        let coming_back =
            flow.back().map_or(Ok(Some(Vec::new())), |back| self.waiting_changes(&back, &back.to.name, date))?;
        let Some(mut waiting) = coming_back else { return Ok(None) };
        let options = RunOptions::on(date);
        let run = Run::new(self, flow, Day::only(date), &options, &Unwatched)?;
        let _turn = self.resources.peeking.lock();
        let Some(_lock) = lock(flow, &*run.target, LOCK_PATIENCE)? else { return Ok(None) };

        for connection in connections(flow) {
            let source = self.catalog.connector(connection)?;
            let mut tap = Tap::new(&run, connection, &source)?;
            if tap.state.cursor.is_some() && tap.is_at_home {
                tap.find_members()?;
                tap.members.retain(|member| member.target == *target && member.state.is_some());
                waiting.append(&mut tap.waiting()?);
            }
        }
        Ok(Some(waiting))
    }
}

impl Tap<'_> {
    fn waiting(&mut self) -> Result<Vec<Spool>> {
        let (run, mut found) = (self.run, Vec::new());
        if let Some((log, cursor)) = self.log.as_mut().zip(self.state.cursor.as_ref()) {
            log.resume(cursor)?;
        }
        let followed = self.follow()?;
        let window = |&at: &usize| {
            Window::new(self.members[at].state.clone().unwrap_or_default(), false, &run.engine.resources.room)
        };
        let mut windows: Vec<_> = followed.iter().map(window).collect();
        if let Some(log) = &mut self.log {
            let head = log.head()?;
            log.read(head, u64::MAX, &mut |at, event| windows.get_mut(at).map_or(Ok(()), |window| window.take(event)))?;
        }
        found.extend(followed.into_iter().zip(windows).filter_map(|(at, window)| Some((at, window.changes?))));
        for (at, member) in self.members.iter().enumerate().filter(|_| self.log.is_none()) {
            let (Some(source), Some(state), input) = (&member.source, &member.state, self.input(at)?) else { continue };
            found.extend(match (Cursor::of(&run.flow.capture, run.engine.project.timezone), self.flags(at)?) {
                (Some(cursor), _) => Some((at, state.watermark.read(&cursor, &self.source_reader(&input, source), 0)?)),
                (_, Some((flags, whole))) => Some((at, flags.read(&self.source_reader(&whole, source))?)),
                _ => None,
            });
        }
        let in_target = |(at, mut changes): (usize, Spool)| {
            if self.members[at].source.as_ref().is_some_and(|source| source.is_key_changed) {
                return self.select(at, changes, crate::clean::Scope::Whole);
            }
            let key = self.members[at].state.iter().flat_map(|state| state.key.clone()).zip(self.selected_key(at));
            changes.rename(&key.collect::<Vec<_>>());
            self.labelled(at, changes)
        };
        found.into_iter().map(in_target).collect()
    }
}
