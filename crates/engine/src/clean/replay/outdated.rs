//! Tells the rejected rows that are no longer the newest of their keys.

use std::collections::{BTreeSet, HashSet};

use parking_lot::Mutex;
use towpath_capture::{Keys, look_up};
use towpath_clean::Correction;
use towpath_core::{Error, Flaw, Result, Severity, Spool, fit};
use towpath_deliver::Load;

use super::Replay;
use crate::clean::rejected::{DATE, IS_CLEANED, ROW, Rejected};
use crate::input::{Read, Reading};
use crate::load::describe_bad_rows;
use crate::reader::TargetReader;

impl Replay<'_> {
    /// For each chosen row, whether the source still has it as it was rejected.
    fn still_in_source(&self) -> Result<Vec<bool>> {
        let output = self.job.input.table();
        // A row that the target has refused was kept with the columns that the load adds.
        let as_read = |own: &Rejected| match own.get(IS_CLEANED) == "true" {
            true => Correction::rows(&[&Correction { row: own.get(ROW).to_owned(), ..Correction::default() }], &output)
                .map(|rows| match rows.flaws.is_empty() {
                    true => describe_bad_rows(&rows, &output, [&Flaw::default()].into_iter(), Severity::Reject)[0]
                        .row
                        .clone(),
                    false => own.get(ROW).to_owned(),
                }),
            false => Ok(own.get(ROW).to_owned()),
        };
        let texts = self.chosen.iter().map(|(own, _)| as_read(own)).collect::<Result<Vec<_>>>()?;
        let (wanted, found): (HashSet<_>, _) = (texts.iter().collect(), Mutex::new(HashSet::new()));
        let has_misfits = self.chosen.iter().any(|(own, _)| own.get(IS_CLEANED) == "true");
        let depends_on_date = self.job.is_dated || matches!(self.flow.strategy.load, Load::Partition(_));
        let dates: BTreeSet<_> =
            self.chosen.iter().map(|(own, _)| own.get(DATE).parse().ok().filter(|_| depends_on_date)).collect();
        for date in dates {
            let jobs = self.engine.jobs(self.flow, date.unwrap_or_else(|| self.engine.default_date()))?;
            let input = jobs.into_iter().find(|job| job.target == self.job.target).ok_or_else(Error::cancelled)?.input;
            let read = || {
                let table = input.table();
                let reading = Reading {
                    columns: (0..table.columns.len()).collect(),
                    workers: self.engine.resources.threads(),
                    ..Reading::default()
                };
                input.read_batches(&reading, |changes| {
                    let all: Vec<_> = (0..changes.rows.num_rows())
                        .filter(|_| has_misfits)
                        .map(|row| Flaw { row, ..Flaw::default() })
                        .collect();
                    let rows = describe_bad_rows(&changes, &table, changes.flaws.iter().chain(&all), Severity::Reject);
                    found.lock().extend(rows.iter().filter(|own| wanted.contains(&own.row)).map(|own| own.row.clone()));
                    Ok(())
                })
            };
            while let Read::Revised = read()? {}
        }
        let found = found.into_inner();
        Ok(texts.iter().map(|text| found.contains(text)).collect())
    }

    /// For each row, whether the target lacks its key.
    fn are_new(rows: &Spool, target: &TargetReader) -> Result<Vec<bool>> {
        let (table, mut known, mut are_new) = (rows.table(), HashSet::new(), Vec::new());
        let key = table.project(&table.key_positions());
        if key.columns.is_empty() {
            return Ok(vec![false; rows.rows() as usize]);
        }
        let stored = look_up(
            target,
            &mut Spool::new(key.clone(), rows.room()),
            Some(&Keys::of(rows, &table.key, Ok)?),
            Default::default(),
        )?;
        for batch in stored.batches() {
            known.extend(fit::hash_as(&batch?.1.rows, stored.table(), &key.columns)?);
        }
        for batch in rows.batches() {
            are_new.extend(fit::hash_as(&batch?.1.rows, table, &key.columns)?.iter().map(|hash| !known.contains(hash)));
        }
        Ok(are_new)
    }

    /// For each chosen row, whether it could replace a newer one, or bring back one that has been deleted since.
    pub(super) fn outdated(&self, rows: &Spool, target: &TargetReader) -> Result<Vec<bool>> {
        let (Self { flow, job, .. }, key) = (self, &rows.table().key);
        if flow.strategy.load == Load::Append {
            return Ok(vec![false; self.chosen.len()]);
        }
        // Among changes, a later one may be in the same commit.
        let is_old = |own: &Rejected| own.id.0 < self.checkpoint.load || flow.loads_changes();
        let (raw, in_rows) = (
            job.input.raw_table(),
            Vec::from_iter(key.iter().filter(|name| job.input.table().position(name).is_some()).cloned()),
        );
        let origins = job
            .cleaning
            .as_ref()
            .map(|cleaning| cleaning.cleaner(&raw)?.origins(&in_rows))
            .transpose()?
            .unwrap_or_default()
            .0;
        let is_moved = |own: &Correction| {
            [own.changed(&raw), own.changed(rows.table())]
                .concat()
                .iter()
                .any(|name| key.contains(name) || origins.contains(name))
        };
        let still = if self.chosen.iter().any(|(own, _)| is_old(own)) { self.still_in_source()? } else { Vec::new() };
        let (are_new, keeps_missing) =
            (Self::are_new(rows, target)?, !flow.sees_deletes() && flow.strategy.load != Load::Replace);
        let is_outdated = |(at, (own, correction)): (usize, &(Rejected, Correction))| {
            (is_old(own) && !still[at] && !(keeps_missing && are_new[at])) || (is_moved(correction) && !are_new[at])
        };
        Ok(self.chosen.iter().enumerate().map(is_outdated).collect())
    }
}
