//! Stages one table, starting again whenever a column turns out to need a wider type.

use towpath_core::fit::Fitter;
use towpath_core::prints::Prints;
use towpath_core::{Column, Context, Error, Mode, Result, Table, Type, Write, names};
use towpath_deliver::{Delivery, Load};
use towpath_ledger::TableReport;
use towpath_project::OnError;

use super::pump::{Concessions, Pump, Tally};
use super::rejects::{self, Rejects};
use super::{Loading, bad_rows};
use crate::input::{Read, Reading};
use crate::jobs::Job;

impl Concessions {
    fn propose(&self, incoming: &Table, job: &Job) -> Table {
        let mut table = Table { name: job.target.clone(), ..incoming.clone() };
        for column in &mut table.columns {
            if self.as_text.contains(&column.name) {
                *column = column.retyped(Type::Text);
            }
            column.nullable =
                self.nullable.contains(&column.name) || (column.nullable && !incoming.key.contains(&column.name));
        }
        table
    }
}

impl Loading<'_> {
    /// `None` if the table is left out on this date.
    pub(super) fn stage(&self, job: &Job, existing: Option<&Table>, workers: usize) -> Result<Option<TableReport>> {
        let (keeps_columns, reject) = (self.target.replace_keeps_columns(), self.flow.on_error == OnError::Reject);
        let binding = existing.filter(|_| keeps_columns || self.flow.strategy.load != Load::Replace);
        if let Some(existing) = existing
            .filter(|existing| job.input.table().columns.is_empty() || (binding.is_some() && !existing.inferred))
        {
            job.input.spell_for(existing, false);
        }
        if !self.may_load(job, &job.shape(binding, self.day.date)?, existing)? {
            return Ok(None);
        }
        let kept_rejects = reject.then(|| self.transaction.claim(&rejects::table_for(&job.target))).transpose()?;
        let in_target = |error: Error| {
            if error.message.contains(&job.target.name) { error } else { error.about(&job.target_label) }
        };
        let mut concessions = Concessions::default();
        loop {
            let shape = job.shape(binding, self.day.date)?;
            let (delivery, proposed) = (&shape.delivery, concessions.propose(&shape.delivery.table, job));
            let write =
                Write { table: proposed.clone(), existing: existing.cloned(), mode: delivery.mode.clone(), reject };
            let stage = self.transaction.stage(write).map_err(in_target)?;
            let keys =
                needs_key_check(job, delivery, stage.layout()).then(|| Prints::of(stage.layout())).transpose()?;
            let rejects = kept_rejects.clone().map(|existing| Rejects::new(self, job, existing));
            let (meter, tally) = (self.watcher.table(&job.target_label, shape.source.estimated_rows), Tally::default());
            let pump = Pump {
                delivery,
                stage: &*stage,
                in_target: &in_target,
                fitter: Fitter::new(&delivery.table, stage.layout()),
                proposed: (existing.is_none() || !keeps_columns).then_some(&proposed),
                keys: keys.as_ref(),
                rejects: rejects.as_ref(),
                meter: &*meter,
                failure: self.failure,
                tally: &tally,
            };
            let reading = Reading {
                columns: shape.columns.clone(),
                filter: delivery.filter(),
                workers,
                bound_for: self.target.system(),
                reading_back: false,
            };
            let read = job.input.read(&reading, &|pull| pump.split(pull));
            let asked = tally.concessions.into_inner();
            if !asked.is_empty() || matches!(read, Ok(Read::Revised)) {
                concessions.nullable.extend(asked.nullable);
                let texts = asked.as_text.iter().map(|name| Column::new(name, Type::Text)).collect();
                job.input.spell_for(&Table::new(job.target.clone(), texts), false);
                concessions.as_text.extend(asked.as_text);
                continue;
            }
            let (rows_read, rows_rejected) = (tally.read.into_inner(), tally.bad.into_inner());
            if rows_rejected > 0 && !reject {
                let is_all = read.is_ok() && tally.refused.into_inner() == 0;
                return Err(bad_rows::error(
                    &job.input.label,
                    &job.target_label,
                    rows_rejected,
                    is_all,
                    &tally.shown.into_inner(),
                    &self.flow.name,
                ));
            }
            let Read::Complete(mut notes) = read? else { continue };
            meter.finishing();
            keys.map(|keys| refuse_duplicates(&keys, job)).transpose()?;
            if rows_read == rows_rejected {
                self.check_empty(job, &shape, existing)?;
            }
            let state = serde_json::to_string(self.checkpoint).context(|| "cannot write a checkpoint")?;
            let checkpoint = (self.always_checkpoints || rows_rejected > 0).then(|| (self.flow.name.clone(), state));
            rejects.map(|rejects| rejects.seal(checkpoint.clone())).transpose()?;
            stage.seal(checkpoint).map_err(in_target)?;

            notes.extend(
                concessions
                    .as_text
                    .iter()
                    .map(|name| format!("`{name}` is stored as text, the only type there that holds all its values")),
            );
            notes.extend(
                (rows_rejected > 0).then(|| format!("the rejected rows are in {}", rejects::table_for(&job.target))),
            );
            let (source, target) = (job.input.label.clone(), job.target_label.clone());
            return Ok(Some(TableReport {
                source,
                target,
                rows_read,
                rows_loaded: rows_read - rows_rejected,
                rows_rejected,
                merged: None,
                notes,
            }));
        }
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
