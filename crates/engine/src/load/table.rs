//! Stages one table, starting again whenever a column turns out to need a wider type.

use towpath_core::fit::Fitter;
use towpath_core::prints::Prints;
use towpath_core::{Error, Mode, Result, Table, Type, Write, names};
use towpath_deliver::{Delivery, Load};
use towpath_ledger::TableReport;
use towpath_project::OnError;

use super::checkpoint::Checkpoint;
use super::concessions::Concessions;
use super::held::HeldKeys;
use super::pump::{Pump, Tally};
use super::rejects::{self, Rejects};
use super::{Loading, bad_rows};
use crate::input::{Read, Reading};
use crate::jobs::Job;

/// One table of a load.
struct Staging<'a> {
    loading: &'a Loading<'a>,
    job: &'a Job,
    existing: Option<&'a Table>,
    /// The existing table, if its columns bind this load.
    binding: Option<&'a Table>,
    stored: &'a Checkpoint,
    /// With `on_error: reject`, what the claim of the rejects' table gave.
    rejects: Option<Option<Table>>,
    workers: usize,
}

impl Loading<'_> {
    /// `None` if the table is left out on this date.
    pub(super) fn stage(
        &self,
        job: &Job,
        existing: Option<&Table>,
        stored: &Checkpoint,
        workers: usize,
    ) -> Result<Option<TableReport>> {
        let binding =
            existing.filter(|_| self.target.replace_keeps_columns() || self.flow.strategy.load != Load::Replace);
        let lends_types =
            |existing: &&Table| job.input.table().columns.is_empty() || (binding.is_some() && !existing.inferred);
        existing.filter(lends_types).inspect(|existing| job.input.spell_for(existing, false));
        if !self.may_load(job, &job.shape(binding, self.day.date)?, existing)? {
            return Ok(None);
        }
        let rejects =
            (self.flow.on_error == OnError::Reject).then(|| self.transaction.claim(&rejects::table_for(&job.target)));
        let staging = Staging { loading: self, job, existing, binding, stored, rejects: rejects.transpose()?, workers };
        let mut concessions = Concessions::default();
        loop {
            if let Some(report) = staging.attempt(&mut concessions)? {
                return Ok(Some(report));
            }
        }
    }
}

impl Staging<'_> {
    fn in_target(&self, error: Error) -> Error {
        if error.message.contains(&format!(" {}", self.job.target)) {
            error
        } else {
            error.about(&self.job.target_label)
        }
    }

    /// `None` if the input or the concessions have changed, so that it takes another.
    fn attempt(&self, concessions: &mut Concessions) -> Result<Option<TableReport>> {
        let &Self { loading, job, existing, workers, .. } = self;
        let in_target = |error| self.in_target(error);
        let shape = job.shape(self.binding, loading.day.date)?;
        let (delivery, proposed) = (&shape.delivery, concessions.propose(&shape.delivery.table, job));
        let mode =
            if concessions.keeps_missing { Mode::Merge { delete_missing: false } } else { delivery.mode.clone() };
        let deletes = existing.is_some() && mode == Mode::Merge { delete_missing: true };
        let write =
            Write { table: proposed.clone(), existing: existing.cloned(), mode, reject: self.rejects.is_some() };
        let stage = loading.transaction.stage(write).map_err(in_target)?;

        let keys = needs_key_check(job, delivery, stage.layout()).then(|| Prints::of(stage.layout())).transpose()?;
        let rejects = self.rejects.clone().map(|existing| Rejects::new(loading, job, existing));
        let held = (deletes && rejects.is_some()).then(|| HeldKeys::new(stage.layout())).transpose()?;
        let (meter, mut tally) =
            (loading.watcher.table(&job.target_label, shape.source.estimated_rows), Tally::default());
        let pump = Pump {
            delivery,
            stage: &*stage,
            in_target: &in_target,
            fitter: Fitter::new(&delivery.table, stage.layout()),
            proposed: (existing.is_none() || !loading.target.replace_keeps_columns()).then_some(&proposed),
            keys: keys.as_ref(),
            rejects: rejects.as_ref(),
            held: held.as_ref(),
            digests: loading.always_checkpoints,
            meter: &*meter,
            failure: loading.failure,
            tally: &tally,
        };
        let (columns, filter, bound_for) = (shape.columns.clone(), delivery.filter(), loading.target.system());
        let read = job
            .input
            .read(&Reading { columns, filter, workers, bound_for, reading_back: false }, &|pull| pump.split(pull));

        let asked = Concessions {
            keeps_missing: held.as_ref().is_some_and(|held| !held.are_known()),
            ..std::mem::take(tally.concessions.get_mut())
        };
        if concessions.grant(asked, job) || matches!(read, Ok(Read::Revised)) {
            return Ok(None);
        }
        let (rows_read, rows_rejected, digest) = (*tally.read.get_mut(), *tally.bad.get_mut(), *tally.digest.get_mut());
        if rows_rejected > 0 && rejects.is_none() {
            let is_all = read.is_ok() && *tally.refused.get_mut() == 0;
            return Err(bad_rows::error(job, rows_rejected, is_all, tally.shown.get_mut(), &loading.flow.name));
        }
        let Read::Complete(mut notes) = read? else { return Ok(None) };
        meter.finishing();
        let mut report =
            TableReport { source: job.input.label.clone(), target: job.target_label.clone(), ..TableReport::default() };
        if self.stored.has_had(loading.checkpoint, digest, job)? {
            report.notes.push("it already has these rows, from a run that did not reach all the tables".to_owned());
            return Ok(Some(report));
        }
        keys.map(|keys| refuse_duplicates(&keys, job)).transpose()?;
        if rows_read == rows_rejected {
            loading.check_empty(job, &shape, existing)?;
        }
        if let Some((held, existing)) = held.zip(existing) {
            held.load_again(loading, existing, &*stage, *tally.parts.get_mut() as usize).map_err(in_target)?;
        }
        let state = loading.checkpoint.state(digest)?;
        let checkpoint = (loading.always_checkpoints || rows_rejected > 0).then(|| (loading.flow.name.clone(), state));
        rejects.map(|rejects| rejects.seal(checkpoint.clone())).transpose()?;
        stage.seal(checkpoint).map_err(in_target)?;

        notes.extend(concessions.notes());
        let unfilled = self
            .binding
            .iter()
            .flat_map(|existing| &existing.columns)
            .filter(|column| !column.generated && proposed.position(&column.name).is_none());
        let unfilled: Vec<_> = unfilled.map(|column| column.name.as_str()).collect();
        notes
            .extend((!unfilled.is_empty()).then(|| format!("the rows have no values for `{}`", unfilled.join("`, `"))));
        notes.extend(
            (rows_rejected > 0).then(|| format!("the rejected rows are in {}", rejects::table_for(&job.target))),
        );
        Ok(Some(TableReport { rows_read, rows_loaded: rows_read - rows_rejected, rows_rejected, notes, ..report }))
    }
}

/// A database's own key needs no check, unless its text is parsed on the way, which may make two keys one.
fn needs_key_check(job: &Job, delivery: &Delivery, layout: &Table) -> bool {
    let key = delivery.table.key_positions();
    let is_parsed = |&at: &usize| delivery.table.columns[at].ty == Type::Text && layout.columns[at].ty != Type::Text;
    let is_sure = delivery.key_is_sources && job.input.enforces_key() && !key.iter().any(is_parsed);
    // A database checks what is appended to it.
    !key.is_empty() && !is_sure && (delivery.mode != Mode::Append || layout.columns[0].native.is_none())
}

fn refuse_duplicates(keys: &Prints, job: &Job) -> Result<()> {
    let (mut count, mut shown) = (0, Vec::new());
    keys.compare(None, |rows, _| {
        count += u64::from(rows.len() > 1);
        if rows.len() > 1 && shown.len() < bad_rows::SHOWN {
            shown.push(format!("{}: {} rows", keys.show(rows[0].key)?, rows.len()));
        }
        Ok(())
    })?;
    let error =
        Error::failed(format!("{} has more than one row for {}", job.input.label, names::counted(count, "key")));
    let error = shown
        .into_iter()
        .fold(error, Error::detail)
        .hint("set `key` to columns that are unique, or keep one row for each key with `select`");
    if count == 0 { Ok(()) } else { Err(error) }
}
