//! Stages one table, starting again whenever a column turns out to need a wider type.

use std::sync::atomic::Ordering::Relaxed;

use arrow::compute::filter_record_batch;
use towpath_capture::{Drift, TableState};
use towpath_core::fit::{Fitter, sound_rows};
use towpath_core::prints::Prints;
use towpath_core::{Error, ErrorKind, Mode, Result, Severity, Spool, Stage, Table, Type, Write, names};
use towpath_deliver::{Delivery, Load};
use towpath_ledger::TableReport;

use super::checkpoint::Checkpoint;
use super::concessions::Concessions;
use super::drift::{Drifting, is_watched};
use super::held::HeldKeys;
use super::pace::Pace;
use super::pump::{Pump, Tally};
use super::rejects::{self, Rejects};
use super::{Committed, Journal, Loading, Subject, bad_rows, beside};
use crate::input::{Read, Reading};
use crate::jobs::Job;

/// One table of a load.
struct Staging<'a> {
    loading: &'a Loading<'a>,
    job: &'a Job,
    /// The existing table's columns bind this load.
    is_bound: bool,
    stored: &'a Checkpoint,
    /// If the flow rejects rows, what the claim of the rejects' table gave.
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
    ) -> Result<Option<Committed>> {
        self.check_history(job, stored)?;
        existing.map(|existing| self.check_rules(job, existing, stored)).transpose()?;
        let binding = existing.filter(|_| self.target.replace_keeps_columns() || job.strategy.load != Load::Replace);
        let lends_types =
            |existing: &&Table| job.input.table().columns.is_empty() || (binding.is_some() && !existing.inferred);
        existing.filter(lends_types).inspect(|existing| job.input.spell_for(existing, false));
        if !self.may_load(job, &job.shape(binding, self.day.date)?, existing)? {
            return Ok(None);
        }
        let has_rejects = job.replayed.is_none() && job.starred().is_none_or(|starred| starred.rejected.is_some());
        let rejects =
            (self.flow.rejects() && has_rejects).then(|| self.transaction.claim(&rejects::table_for(&job.target).name));
        let workers = workers.min(self.flow.throttle.connections.map_or(usize::MAX, usize::from));
        let staging =
            Staging { loading: self, job, is_bound: binding.is_some(), stored, rejects: rejects.transpose()?, workers };
        let mut concessions = Concessions::default();
        let known = if job.starred().is_none_or(|starred| starred.is_sourced) { &stored.columns[..] } else { &[] };
        let mut drifting = Drifting::start(self, job, existing, known).map_err(|error| staging.in_target(error))?;
        loop {
            if let Some(mut table) = staging.attempt(&mut concessions, &mut drifting)? {
                table.report.notes.extend(drifting.done.iter().map(|done| format!("the table had to {done}")));
                table.report.notes.append(&mut drifting.notes);
                return Ok(Some(table));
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

    fn next_checkpoint(&self, digest: u64, drifting: &Drifting) -> Checkpoint {
        let &Self { loading, job, stored, .. } = self;
        let (existing, captured) = (drifting.existing.as_ref(), job.captured.as_ref());
        // A replay is no load of the source, and moves nothing else on.
        if let Some((replayed, captured)) = job.replayed.clone().zip(captured) {
            let capture = stored.capture.clone().map(|state| TableState {
                sequence: state.sequence.max(captured.stamps.sequence.load(Relaxed)),
                ..state
            });
            return Checkpoint {
                replayed,
                capture,
                star: job.starred().map(|starred| starred.star.clone()),
                ..stored.clone()
            };
        }
        Checkpoint {
            counts: stored.counts_with(job.cleaning.as_ref().and_then(|cleaning| cleaning.count())),
            replayed: stored.replayed.clone(),
            ruled: job.cleaning.as_ref().and_then(|cleaning| cleaning.ruled().or(stored.ruled.clone())),
            rows: digest,
            files: job.arrival.as_ref().map(|arrival| arrival.record.clone()).unwrap_or_default(),
            columns: if job.starred().is_none_or(|starred| starred.is_sourced) {
                &drifting.known
            } else {
                &stored.columns
            }
            .clone(),
            star: job.starred().map(|starred| starred.star.clone()),
            is_own: existing.is_none() || stored.is_own,
            capture: captured.and_then(|captured| Some((captured, captured.state.clone()?))).map(
                |(captured, state)| {
                    let (mut state, doubt) = (state, drifting.doubt(job, captured.is_whole));
                    state.members.values_mut().for_each(|member| member.stale = member.stale.take().or(doubt.clone()));
                    TableState {
                        history: job.strategy.history().map(str::to_owned),
                        sequence: captured.stamps.sequence.load(Relaxed),
                        ..state
                    }
                },
            ),
            ..loading.checkpoint.clone()
        }
    }

    /// `None` if the input or the concessions have changed, so that it takes another.
    fn attempt(&self, concessions: &mut Concessions, drifting: &mut Drifting) -> Result<Option<Committed>> {
        let &Self { loading, job, workers, stored, .. } = self;
        let in_target = |error| self.in_target(error);
        let shape = job.shape(drifting.existing.as_ref().filter(|_| self.is_bound), loading.day.date)?;
        let (delivery, proposed) = (&shape.delivery, concessions.propose(&shape.delivery.table, job));
        drifting.follow(loading, &proposed).map_err(in_target)?;
        let (existing, captured) = (drifting.existing.as_ref(), job.captured.as_ref());
        // Changes get the columns that a first load of them would.
        let may_concede = existing.is_none()
            || !loading.target.replace_keeps_columns()
            || (captured.is_some() && stored.is_own && loading.flow.drift == Drift::Follow);
        let mode =
            if concessions.keeps_missing { Mode::Merge { delete_missing: false } } else { delivery.mode.clone() };
        let deletes = existing.is_some() && mode == Mode::Merge { delete_missing: true };
        let on_error = if self.rejects.is_some() && job.starred().is_none() {
            loading.flow.on_error.into()
        } else {
            Severity::Stop
        };
        let write = Write {
            reject: on_error == Severity::Reject,
            all_differ: captured.is_some_and(|captured| captured.starred.is_some() || !captured.is_whole),
            are_stored: job.starred().is_some_and(|starred| starred.are_stored),
            is_unique: captured.is_some_and(|captured| captured.is_key_sure),
            partition_by: captured.and_then(|captured| captured.partition_by.clone()),
            needs_checkpoint: captured.is_some()
                || job.arrival.is_some()
                || loading.always_checkpoints
                || self.rejects.is_some()
                || job.cleaning.is_some(),
            origin: job.origin(loading.flow, &shape),
            ..Write::new(proposed.clone(), existing.cloned(), mode)
        };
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
            proposed: may_concede.then_some(&proposed),
            keys: keys.as_ref(),
            rejects: rejects.as_ref().filter(|_| job.starred().is_none()),
            held: held.as_ref(),
            on_error,
            digests: loading.always_checkpoints,
            meter: &*meter,
            pace: Pace::new(loading.flow.throttle),
            failure: loading.failure,
            tally: &tally,
        };
        let (columns, filter, bound_for) = (shape.columns.clone(), delivery.filter(), loading.target.system());
        let read = job
            .input
            .read(&Reading { columns, filter, workers, bound_for, ..Reading::default() }, &|pull| pump.split(pull));

        let asked = Concessions {
            keeps_missing: held.as_ref().is_some_and(|held| !held.are_known()),
            ..std::mem::take(tally.concessions.get_mut())
        };
        if concessions.grant(asked, job) || matches!(read, Ok(Read::Revised)) {
            return Ok(None);
        }
        let (rows_read, digest, journal) =
            (*tally.read.get_mut(), *tally.digest.get_mut(), std::mem::take(&mut tally.journal));
        let dropped = job.input.dropped();
        let subject = Subject {
            flow: loading.flow,
            source: &job.input.label,
            target: &job.target_label,
            rows: rows_read + dropped.merged,
            is_all: read.is_ok() && *tally.refused.get_mut() == 0,
            are_changes: captured.is_some(),
        };
        if let Some(cleaning) =
            job.cleaning.as_ref().filter(|_| captured.is_none() && read.is_ok() && !journal.is_stopped())
        {
            journal.add_of_load(cleaning.conclude(loading.options, loading.day.date)?)?;
        }
        if read.is_ok() || journal.is_stopped() {
            journal.settle(&subject, loading.watcher).map_err(|error| match (job.starred(), &job.replayed) {
                (_, Some(_)) => error.hint("correct those values too"),
                (Some(_), _) => error.hint("change those values, or leave their rows out, in `select`"),
                _ => error,
            })?;
        }
        let rows_rejected = journal.counts().rejected;
        let left_out = job.starred().and_then(|starred| starred.rejected.as_deref()).unwrap_or_default();
        rejects.iter().try_for_each(|rejects| {
            left_out.chunks(towpath_core::BATCH_ROWS).try_for_each(|rows| rejects.keep(rows))
        })?;
        let (rows_read, rows_rejected) = (rows_read + left_out.len() as u64, rows_rejected + left_out.len() as u64);
        let Read::Complete(mut notes) = read? else { return Ok(None) };
        job.arrival.iter().try_for_each(|arrival| arrival.batch.confirm())?;
        meter.finishing();
        let mut report =
            TableReport { source: job.input.label.clone(), target: job.target_label.clone(), ..TableReport::default() };
        if self.stored.has_had(loading.checkpoint, digest, job)? {
            report.notes.push("it already has these rows, from a run that did not reach all the tables".to_owned());
            return Ok(Some(Committed { report, checkpoint: stored.clone(), journal: Journal::default() }));
        }
        keys.map(|keys| refuse_duplicates(&keys, job, &delivery.table.key)).transpose()?;
        if rows_read == rows_rejected && captured.is_none() {
            loading.check_empty(job, &shape, existing)?;
        }
        if let Some((held, existing)) = held.zip(existing) {
            held.load_again(loading, existing, &*stage, *tally.parts.get_mut() as usize).map_err(in_target)?;
        }
        let gone = job.arrival.as_ref().and_then(|arrival| arrival.removals.as_ref());
        if let Some(removals) =
            captured.and_then(|captured| captured.removals.as_ref()).or(gone).filter(|_| existing.is_some())
        {
            remove(removals, &*stage).map_err(in_target)?;
        }
        let next = self.next_checkpoint(digest, drifting);
        let has_drifted = next.columns != stored.columns && is_watched(loading.flow, &**loading.target);
        let is_due = captured.is_some()
            || job.arrival.is_some()
            || !stored.files.is_empty()
            || loading.always_checkpoints
            || rows_rejected > 0
            || matches!(self.rejects, Some(Some(_)))
            || job.cleaning.as_ref().is_some_and(|cleaning| cleaning.has_state())
            || has_drifted
            || stored.capture.is_some()
            || stored.star.is_some()
            || stored.ruled.is_some();
        let checkpoint =
            is_due.then(|| next.state()).transpose()?.map(|state| (job.owner(loading.flow).to_owned(), state));
        let beside = checkpoint.clone().filter(|_| loading.target.system().is_some());
        rejects.map(|rejects| rejects.seal(beside.clone())).transpose()?;
        job.cleaning.iter().try_for_each(|cleaning| {
            cleaning.remember(|rows, mode| beside::stage(loading.transaction, rows, mode, beside.clone()))
        })?;
        stage.seal(checkpoint).map_err(in_target)?;

        notes.extend(concessions.notes());
        let unfilled = existing
            .iter()
            .filter(|_| self.is_bound && job.starred().is_none_or(|starred| starred.rejected.is_some()))
            .flat_map(|existing| &existing.columns)
            .filter(|column| !column.generated && proposed.position(&column.name).is_none());
        let unfilled: Vec<_> = unfilled.map(|column| column.name.as_str()).collect();
        notes
            .extend((!unfilled.is_empty()).then(|| format!("the rows have no values for `{}`", unfilled.join("`, `"))));
        notes.extend(
            (rows_rejected > 0).then(|| format!("the rejected rows are in {}", rejects::table_for(&job.target).name)),
        );
        let (removed, folded) =
            captured.map_or((0, 0), |own| (own.removals.as_ref().map_or(0, Spool::rows), own.folded));
        let (rows_written, rows_filtered, rows_merged) =
            (rows_read - rows_rejected, dropped.filtered + *tally.filtered.get_mut(), dropped.merged + folded);
        let rows_read = rows_read + removed + rows_filtered + rows_merged;
        report = TableReport {
            rows_read,
            rows_loaded: rows_written + removed,
            rows_rejected,
            rows_filtered,
            rows_merged,
            rows_written,
            notes,
            ..report
        };
        journal.fill(&mut report, job.cleaning.as_ref().map(|cleaning| cleaning.checks()).unwrap_or_default());
        Ok(Some(Committed { report, checkpoint: next, journal }))
    }
}

/// A key that does not fit the target is not stored there.
fn remove(removals: &Spool, stage: &dyn Stage) -> Result<()> {
    let key = stage.layout().project(&stage.layout().key_positions());
    let own = removals
        .table()
        .project(&key.column_names().map(|name| removals.table().require(name)).collect::<Result<Vec<_>>>()?);
    removals.conformed(own.clone())?.batches().try_for_each(|batch| {
        let (keys, misfits) = Fitter::new(&own, &key).fit(&batch?.1.rows)?;
        let keys = filter_record_batch(&keys, &sound_rows(keys.num_rows(), &misfits))?;
        if keys.num_rows() == 0 { Ok(()) } else { stage.remove(&keys) }
    })
}

/// A database's own key needs no check, unless its text is parsed on the way, which may make two keys one.
fn needs_key_check(job: &Job, delivery: &Delivery, layout: &Table) -> bool {
    let key = delivery.table.key_positions();
    let is_parsed = |&at: &usize| delivery.table.columns[at].ty == Type::Text && layout.columns[at].ty != Type::Text;
    let is_sure = delivery.key_is_sources && job.input.enforces_key() && !key.iter().any(is_parsed);
    // A database checks what is appended to it.
    !key.is_empty() && !is_sure && (delivery.mode != Mode::Append || layout.columns[0].native.is_none())
}

fn refuse_duplicates(keys: &Prints, job: &Job, key: &[String]) -> Result<()> {
    let (mut count, mut shown) = (0, Vec::new());
    keys.compare(None, |rows, _| {
        count += u64::from(rows.len() > 1);
        if rows.len() > 1 && shown.len() < bad_rows::SHOWN {
            shown.push(format!("{}: {} rows", keys.show(rows[0].key)?, rows.len()));
        }
        Ok(())
    })?;
    let error = Error::new(
        ErrorKind::Duplicate,
        format!("{} has more than one row for {}", job.input.label, names::counted(count, "key")),
    );
    let error = shown.into_iter().fold(error, Error::detail).hint(match job.input.table().key {
        own if job.strategy.key.is_empty() && !own.is_empty() && !own.iter().all(|name| key.contains(name)) => format!(
            "the source's key is ({}), and the target's ({}): change the target's, or remove that table",
            own.join(", "),
            key.join(", ")
        ),
        _ => "set `key` to columns that are unique, or keep one row for each key with `dedup`".to_owned(),
    });
    if count == 0 { Ok(()) } else { Err(error) }
}
