//! Captured rows on their way into a warehouse's pattern, which compares them itself.

use std::time::{Duration, Instant};

use towpath_capture::{Renewal, Window, has_any, missing_keys, moves_keys, without_removals};
use towpath_core::{Op, Result, Spool, Zone};
use towpath_deliver::model::{Incoming, Model};

use super::Run;
use super::commit::{Output, Payload};
use super::tap::Tap;
use crate::clean::Scope;
use crate::input::{Input, SOURCE};
use crate::load::Day;
use crate::star::{Modelling, Origin};

const TEND_EVERY: Duration = Duration::from_secs(1);
const INDEX_EVERY: Duration = Duration::from_secs(60);

impl Run<'_> {
    fn modelling(&self) -> Modelling<'_> {
        let day = if self.is_following { Day::only(self.engine.default_date()) } else { self.day };
        Modelling::new(self.engine, day, self.options, self.watcher)
    }

    pub(super) fn basis(&self) -> Result<Option<String>> {
        self.modelling().basis(self.flow)
    }

    pub(super) fn tend(&self, basis: Option<String>) -> Result<()> {
        let [tended, indexed] = self.tended.get().map(|time| time.map(|time| time.elapsed()));
        if self.flow.strategy.model().is_none() || tended.is_some_and(|since| since < TEND_EVERY) {
            return Ok(());
        }
        let (modelling, indexes) = (self.modelling(), indexed.is_none_or(|since| since > INDEX_EVERY));
        modelling.tend(self.flow, indexes, basis)?;
        modelling
            .reports(self.flow, &self.flow.source_label())
            .into_iter()
            .for_each(|report| self.totals.borrow_mut().add(report));
        self.tended.set([Some(Instant::now()), if indexes { Some(Instant::now()) } else { self.tended.get()[1] }]);
        Ok(())
    }
}

impl Tap<'_> {
    pub fn model(&self) -> Option<&Model> {
        self.run.flow.strategy.model()
    }

    /// Whether a member's table may have many rows for one key, so that none of them stands for it.
    pub fn has_events(&self, at: usize) -> bool {
        self.model().is_some_and(|model| model.picks_rows())
            && self.members[at].source.as_ref().is_some_and(|source| !source.is_primary)
    }

    /// What a model can take of such a table's changes. Only a whole read tells which row counts once one has gone.
    pub fn events(&self, at: usize, changes: Spool, window: &mut Window) -> Result<Spool> {
        let (is_dated, only_adds) = self.model().map(|model| (model.is_dated(), model.only_adds())).unwrap_or_default();
        let is_unclear = changes.has_absent() || (!is_dated && has_any(&changes, Op::Update)?);
        if is_unclear
            || (!only_adds && (!window.erasures.is_empty() || has_any(&changes, Op::Delete)? || moves_keys(&changes)?))
        {
            window.doubt("some of its rows were changed or deleted");
        }
        let rows = without_removals(&self.select(
            at,
            if is_unclear { changes.sibling() } else { without_removals(&changes)? },
            Scope::Part(None),
        )?)?;
        rows.map(|_, mut batch| {
            batch.marks.iter_mut().filter(|_| !is_dated).for_each(|mark| mark.op = Op::Read);
            Ok(batch)
        })
    }

    /// A read of all a member's rows, with a delete for each key that only the target has.
    pub fn with_missing(&self, at: usize, read: &Spool, may_empty: bool) -> Result<Spool> {
        let mut read = without_removals(read)?;
        let present = read.conformed(read.table().project(&read.table().key_positions()))?;
        let gone = missing_keys(present, &self.target_reader(at, read.table()))?;
        (read.is_empty() && !gone.is_empty() && !may_empty).then(|| self.refuse_to_empty(at)).transpose()?;
        read.append(&gone.conformed(read.table().clone())?)?;
        Ok(read)
    }

    /// Each output is a commit of its own.
    pub(super) fn commit_modelled(
        &mut self,
        Output { member, state: own, payload, renames }: Output,
        is_whole: bool,
    ) -> Result<()> {
        let (run, target) = (self.run, self.members[member].target.clone());
        let (rows, is_key_sure) = match (payload, self.members[member].source.clone()) {
            (Payload::Copy(feed), Some(source)) => {
                let input = Input::one(feed);
                input.spell(&run.flow.rules);
                let reader = self.source_reader(&input, &source);
                let rows = self.select(member, reader.read_all()?, Scope::Whole)?;
                self.note(member, reader.notes.take());
                (if run.sql.is_some() { without_removals(&rows)? } else { rows }, source.is_primary)
            }
            (Payload::Changes { changes, .. }, _) => (changes, false),
            (Payload::Copy(_), None) => return Ok(()),
        };
        let mut rows = self.labelled(member, rows)?;
        let mut key = rows.table().key.clone();
        key.extend(self.members[member].is_shard.then(|| SOURCE.to_owned()));
        rows.set_key(key);

        let checkpoint = run.tables.borrow()[&target].1.clone();
        let mut state = checkpoint.capture.unwrap_or_default();
        let anew = self.renewal(member).filter(|renewal| *renewal != Renewal::Anew(state.emptied_for.clone()));
        let is_anew = matches!(anew, Some(Renewal::Anew(_)));
        if let Some(Renewal::Anew(name)) = anew {
            (state.emptied_for, state.members) = (name, Default::default());
        }
        let awaits_values = !is_whole && (own.stale.is_some() || self.staleness(member).is_some());
        let awaits_rows = own.copied_to.is_some();
        state.members.insert(self.members[member].shard().to_owned(), own);
        self.advance(member, checkpoint.load, is_whole);

        let (memo, label) = (self.memo(), self.report(&self.members[member]).source);
        let (saved, capture) = ((self.state.clone(), memo.text.clone()), Some((state, checkpoint.load, memo)));
        let origin = Origin {
            label: label.clone(),
            cleaning: run.cleaning(&target),
            capture,
            is_whole,
            is_anew,
            awaits_values,
            awaits_rows,
            renames,
            ..Origin::default()
        };
        let start_of_date = || Zone(run.engine.project.timezone).start_of(run.day.date.to_epoch_days().into());
        let time = if run.options.is_dated { start_of_date() } else { run.now() };
        let modelling = run.modelling();
        let checkpoint = modelling.load(
            run.flow,
            Incoming { is_key_sure, is_state: is_whole || !self.has_events(member), ..Incoming::changes(rows, time) },
            origin,
        )?;
        self.saved = Some(saved);
        run.tables.borrow_mut().insert(target, (true, checkpoint));
        modelling.reports(run.flow, &label).into_iter().for_each(|report| run.totals.borrow_mut().add(report));
        self.members[member].state = self.stored_state(&self.members[member]);
        Ok(())
    }
}
