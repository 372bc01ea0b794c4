//! Commits members' rows to their tables, each with its state, and the tap's state with them.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use towpath_capture::{MemberState, Reader, Renewal, Request, TableState, stored};
use towpath_core::{ColumnView, Error, Mode, Result, Spool, Table, TableName, Type, fit};
use towpath_deliver::{Folded, Load, SEQ, Stamps, fold, fold_twins};

use super::tap::Tap;
use crate::Engine;
use crate::input::{Feed, Input, SOURCE};
use crate::jobs::{Captured, Job};

pub struct Output {
    pub member: usize,
    pub state: MemberState,
    pub payload: Payload,
    /// The target's columns that have been renamed for it.
    pub renames: Vec<(String, String)>,
}

pub enum Payload {
    /// Rows of the source that the target does not have.
    Copy(Feed),
    /// In the target's columns. With `replaces`, the table loses the rows that it has.
    Changes { changes: Spool, replaces: bool },
}

impl Tap<'_> {
    /// With `are_whole`, the outputs come of reading their tables whole, so those are no longer stale.
    pub fn commit(&mut self, outputs: Vec<Output>, are_whole: bool) -> Result<()> {
        if self.model().is_some() && !outputs.is_empty() {
            // The flow's state must not move on before its last shard has.
            let (cursor, count) = (self.state.cursor.clone(), outputs.len());
            for (at, output) in outputs.into_iter().enumerate() {
                self.state.cursor = self
                    .saved
                    .as_ref()
                    .filter(|_| at + 1 < count)
                    .map_or(cursor.clone(), |(saved, _)| saved.cursor.clone());
                self.commit_modelled(output, are_whole)?;
            }
            return Ok(());
        }
        let mut tables = Vec::<(TableName, Vec<Output>)>::new();
        let mut later = Vec::new();
        for output in outputs {
            let target = &self.members[output.member].target;
            match tables.iter_mut().find(|(name, _)| name == target) {
                // One shard may be copied while another is compared, and a table takes one kind at a time.
                Some((_, first))
                    if std::mem::discriminant(&first[0].payload) != std::mem::discriminant(&output.payload) =>
                {
                    later.push(output)
                }
                Some((_, outputs)) => outputs.push(output),
                None => tables.push((target.clone(), vec![output])),
            }
        }
        let members: Vec<_> = tables.iter().flat_map(|(_, outputs)| outputs).map(|output| output.member).collect();
        let jobs = tables
            .into_iter()
            .map(|(target, outputs)| self.job(target, outputs, are_whole))
            .collect::<Result<Vec<_>>>()?;
        let follows = jobs.iter().filter_map(|job| job.captured.as_ref()?.follows_load).max().unwrap_or(0);
        members.iter().for_each(|&at| self.advance(at, follows, are_whole));

        let (run, memo) = (self.run, self.memo());
        let text = memo.text.clone();
        let committed = run.engine.load_jobs(run.flow, &jobs, run.day, run.options, run.watcher, Some(memo))?;
        self.saved = Some((self.state.clone(), text));
        for (job, table) in jobs.iter().zip(committed) {
            run.tables.borrow_mut().insert(job.target.clone(), (true, table.checkpoint));
            run.totals.borrow_mut().add(table.report);
        }
        for at in members {
            self.members[at].state = self.stored_state(&self.members[at]);
        }
        if later.is_empty() { Ok(()) } else { self.commit(later, are_whole) }
    }

    /// Has the state say that a member's table has had the load after `follows`.
    pub fn advance(&mut self, at: usize, follows: u64, is_whole: bool) {
        let is_whole = is_whole || self.run.flow.follows_topics();
        let membership = self.membership(at);
        membership.load = follows + 1;
        if is_whole {
            (membership.stale, membership.is_lost, membership.renewal) = (None, false, None);
        }
    }

    fn job(&self, target: TableName, outputs: Vec<Output>, is_whole: bool) -> Result<Job> {
        let (run, first) = (self.run, outputs[0].member);
        let (is_shard, label) = (self.members[first].is_shard, self.report(&self.members[first]).source);
        let (exists, checkpoint) = run.tables.borrow()[&target].clone();
        let mut state = checkpoint.capture.map_or_else(|| self.first_table_state(first, exists), Ok)?;
        let (mut feeds, mut all, mut renames, mut replaces_all, mut is_key_sure) =
            (Vec::new(), None::<Spool>, Vec::new(), false, true);
        for Output { member, state: own, payload, renames: renamed } in outputs {
            if let Some(Renewal::Anew(name)) =
                self.renewal(member).filter(|renewal| *renewal != Renewal::Anew(state.emptied_for.clone()))
            {
                (state.emptied_for, state.had_rows, replaces_all) = (name, false, true);
                state.members.clear();
            }
            state.members.insert(self.members[member].shard().to_owned(), own);
            renames.extend(renamed.into_iter().filter(|_| !is_shard));
            match payload {
                Payload::Copy(feed) => {
                    is_key_sure &= self.members[member].source.as_ref().is_some_and(|source| source.is_primary)
                        && run.sql.is_none();
                    feeds.push(feed);
                }
                Payload::Changes { changes, replaces } => {
                    let changes = self.labelled(member, changes)?;
                    replaces_all |= replaces;
                    match &mut all {
                        Some(all) => all.append(&changes)?,
                        none => *none = Some(changes),
                    }
                }
            }
        }
        let mut key = all.as_ref().map_or_else(|| self.selected_key(first), |all| all.table().key.clone());
        key.extend((is_shard && !key.is_empty()).then(|| SOURCE.to_owned()));
        let mut folded = 0;
        let (input, mut mode, removals) = match all {
            Some(mut changes) => {
                changes.set_key(key.clone());
                let count = changes.batches().map(|batch| Ok(batch?.1.count())).sum::<Result<u64>>()?;
                let (rows, mode, removals) = self.folded(first, changes, replaces_all, &mut state)?;
                folded = count.saturating_sub(rows.rows() + removals.as_ref().map_or(0, Spool::rows));
                (Input::one(Feed::spooled(&label, rows)), mode, removals)
            }
            None => {
                let from = Engine::input(run.flow, feeds, is_shard).ok_or_else(Error::cancelled)?;
                let input = match &run.sql {
                    Some(sql) => run.engine.query(sql, Some(Arc::new(from)), run.day.date)?,
                    None => from,
                };
                (input.cleaned(run.cleaning(&target), Some(self.ruled_key(first)))?, Mode::Append, None)
            }
        };
        if replaces_all {
            mode = Mode::Replace;
        }
        key.iter().try_for_each(|name| input.table().require(name).map(drop))?;
        let stamps = Stamps {
            now: run.now(),
            timezone: run.engine.project.timezone,
            notation: self.log.as_ref().map(|log| log.notation()),
            sequence: Arc::new(AtomicI64::new(state.sequence)),
        };
        let captured = Captured {
            mode,
            key,
            is_whole,
            is_key_sure,
            removals,
            folded,
            partition_by: run.flow.day_column(),
            stamps,
            state: Some(state),
            follows_load: Some(checkpoint.load),
            renames,
            starred: None,
        };
        Ok(Job { captured: Some(captured), cleaning: run.cleaning(&target), ..Job::new(run.flow, input, target) })
    }

    /// The rows to write, how, and those whose keys are to be deleted.
    fn folded(
        &self,
        at: usize,
        changes: Spool,
        replaces: bool,
        state: &mut TableState,
    ) -> Result<(Spool, Mode, Option<Spool>)> {
        if !self.is_mirror() {
            return Ok((changes, Mode::Append, None));
        }
        if !changes.table().key.is_empty() {
            let Folded { rows, removed } = fold(&changes, self.is_soft())?;
            return Ok((rows, Mode::Merge { delete_missing: false }, (!replaces).then_some(removed)));
        }
        let removes = changes.batches().try_fold(false, |removes, batch| {
            Ok::<_, Error>(removes || batch?.1.marks.iter().any(|mark| mark.op.removes()))
        })?;
        if !removes {
            return Ok((changes, Mode::Append, None));
        }
        // No statement deletes just one of several twins everywhere, so the table is written anew.
        let (target, mut all) = (self.target_reader(at, changes.table()), changes.sibling());
        let kept = target.table().columns.into_iter().filter(|column| changes.table().position(&column.name).is_none());
        all.widen(&Table {
            columns: changes.table().columns.iter().cloned().chain(kept).collect(),
            ..changes.table().clone()
        });
        let mut all = if replaces { all } else { stored(&target, &mut all)? };
        all.append(&changes)?;
        let compared: Vec<_> =
            changes.table().column_names().filter_map(|name| all.table().column(name).cloned()).collect();
        let (rows, is_whole) = fold_twins(&all, &compared)?;
        let own = state.members.get_mut(self.members[at].shard()).filter(|_| !is_whole);
        own.into_iter().for_each(|own| own.stale = Some("a row that was deleted is not in the target".to_owned()));
        Ok((rows, Mode::Replace, None))
    }

    fn first_table_state(&self, at: usize, exists: bool) -> Result<TableState> {
        let target = self.target_reader(at, &Table::default());
        let mut state = TableState {
            had_rows: exists && (self.run.flow.keeps_messages() || target.has_rows()?),
            ..TableState::default()
        };
        if state.had_rows && matches!(self.run.flow.strategy.load, Load::Changelog(_)) {
            let numbers = target.all_versions(Request::of([SEQ]))?;
            for batch in numbers.batches() {
                let batch =
                    fit::convert(batch?.1.rows.column(0), numbers.table().columns[0].ty, Type::Int64, &mut Vec::new())?;
                let view = ColumnView::new(&batch, Type::Int64);
                state.sequence = (0..batch.len()).filter_map(|row| view.ordinal(row)).fold(state.sequence, i64::max);
            }
        }
        Ok(state)
    }
}
