//! Compares what a flow would load now with what its target holds.
//!
//! Each side is read once, and each row becomes its key and a hash of its values. Only if some keys differ
//! are both read again, for the values to show.

mod side;

use std::collections::{BTreeMap, HashMap};

use chrono::NaiveDate;
use serde::Serialize;
use towpath_core::prints::Prints;
use towpath_core::{Column, Error, Result, Table, Type};
use towpath_deliver::{Load, Strategy};
use towpath_project::{Flow, Location, OnError};

use crate::input::Input;
use crate::jobs::Job;
use crate::resources::Failure;
use crate::{Engine, order};
use side::Side;

/// The keys that are shown for one table: the least of those that differ.
const SHOWN: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub flow: String,
    pub source: String,
    pub target: String,
    pub source_rows: u64,
    pub target_rows: u64,
    /// Source rows that the target lacks.
    pub missing: u64,
    /// Target rows that the source lacks, where the load would not have kept them.
    pub extra: u64,
    pub changed: u64,
    /// Source rows that do not fit and that the flow rejects. They are no difference.
    pub rejected: u64,
    pub differences: Vec<Difference>,
    /// Why the two could not be compared.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    /// The key, or the row if there is no key.
    pub key: String,
    /// `missing`, `extra` or `changed`.
    pub kind: &'static str,
    /// For a changed row, each column that differs, with both values.
    pub columns: Vec<String>,
}

impl Verdict {
    pub fn is_same(&self) -> bool {
        self.missing + self.extra + self.changed == 0 && self.problem.is_none()
    }
}

impl Engine {
    pub fn verify(&self, flows: &[String], date: NaiveDate) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        for flow in order::steps(&self.project, flows)?.iter().map(|step| step.flow) {
            let failed = |error: Error| Verdict { problem: Some(error.to_string()), ..Verdict::default() };
            let of_job = |job: &Job| {
                let verdict = self
                    .resources
                    .with_turn(|workers| self.verify_job(flow, job, date, workers))
                    .unwrap_or_else(failed);
                Ok(Verdict { source: job.input.label.clone(), target: job.target_label.clone(), ..verdict })
            };
            let of_flow =
                self.jobs(flow, date).and_then(|jobs| Failure::default().map(self.resources.tables, &jobs, of_job));
            verdicts.extend(
                of_flow
                    .unwrap_or_else(|error| vec![failed(error)])
                    .into_iter()
                    .map(|verdict| Verdict { flow: flow.name.clone(), ..verdict }),
            );
        }
        Ok(verdicts)
    }

    fn verify_job(&self, flow: &Flow, job: &Job, date: NaiveDate, workers: usize) -> Result<Verdict> {
        let connection = &flow.to.connection;
        if connection.location == Location::Standard || self.catalog.describe(connection, &job.target)?.is_none() {
            return Err(Error::failed(format!("{} does not exist", job.target_label)));
        }
        let (stored, system) =
            (Input::one(self.catalog.feed(connection, &job.target)?), self.catalog.connector(connection)?.system());
        match stored.table() {
            table if table.inferred => stored.spell_for(&job.input.table(), true),
            table => job.input.spell_for(&table, false),
        }
        loop {
            let existing = stored.table();
            let shape = job.shape(Some(&existing), date)?;
            let incoming = &shape.delivery.table;
            // A text file has no types of its own, and JSON has no column that is NULL in every row.
            let present = |name: &str| {
                existing.position(name).map_or_else(
                    || if existing.inferred { Ok(None) } else { existing.require(name).map(Some) },
                    |at| Ok(Some(at)),
                )
            };
            let positions: Vec<_> =
                incoming.column_names().map(present).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            let common = |column: &Column| {
                existing.column(&column.name).filter(|_| !existing.inferred).unwrap_or(column).clone()
            };
            let common = Table {
                columns: incoming
                    .columns
                    .iter()
                    .map(|column| Column { name: column.name.clone(), ..common(column) })
                    .collect(),
                ..incoming.clone()
            };
            let load =
                if let Load::Partition(_) = flow.strategy.load { flow.strategy.load.clone() } else { Load::Append };
            let held = Strategy { load, key: Vec::new(), missing: Default::default() }.deliver(
                &existing.project(&positions),
                None,
                date,
            )?;

            let rejects = flow.on_error == OnError::Reject;
            let source = Side {
                input: &job.input,
                columns: shape.columns.clone(),
                delivery: &shape.delivery,
                common: &common,
                system,
                workers,
                is_target: false,
                rejects,
            };
            let target =
                Side { input: &stored, columns: positions, delivery: &held, is_target: true, rejects: false, ..source };
            if let Some(verdict) = compare(&source, &target, &common, shape.delivery.empties())? {
                return Ok(verdict);
            }
        }
    }
}

/// `None` if a side's table was revised, so that both must be read again.
fn compare(source: &Side, target: &Side, common: &Table, mirrors: bool) -> Result<Option<Verdict>> {
    let is_keyed = !common.key.is_empty();
    let prints = || if is_keyed { Prints::of(common) } else { Prints::new(vec![Column::new("", Type::Int64)]) };
    let sides = [(source, prints()?), (target, prints()?)];
    let counts = Failure::default().map(2, &sides, |(side, prints)| side.print(prints))?;
    let [Some((source_rows, rejected)), Some((target_rows, _))] = counts[..] else { return Ok(None) };

    let (mut verdict, mut least) =
        (Verdict { source_rows, target_rows, rejected, ..Verdict::default() }, BTreeMap::new());
    sides[0].1.compare(Some(&sides[1].1), |ours, theirs| {
        let is_same = matches!((ours, theirs), ([a], [b]) if a.values == b.values);
        if is_same || (!ours.is_empty() && ours.iter().all(|print| print.position == side::REJECTED)) {
            return Ok(());
        }
        let is_extra_wrong = mirrors || (is_keyed && !ours.is_empty());
        let mut surplus = HashMap::<u64, i64>::new();
        ours.iter()
            .map(|print| (print, 1))
            .chain(theirs.iter().map(|print| (print, -1)))
            .for_each(|(print, step)| *surplus.entry(print.values).or_default() += step);
        let [missing, extra] =
            [1, -1].map(|sign| surplus.values().map(|count| (count * sign).max(0) as u64).sum::<u64>());
        let changed = missing.min(extra);
        let (missing, extra) = (missing - changed, if is_extra_wrong { extra - changed } else { 0 });
        (verdict.missing, verdict.extra, verdict.changed) =
            (verdict.missing + missing, verdict.extra + extra, verdict.changed + changed);
        if let Some((_, kind)) =
            [(changed, "changed"), (missing, "missing"), (extra, "extra")].into_iter().find(|(count, _)| *count > 0)
        {
            least.extend(ours.iter().chain(theirs).next().map(|print| (print.key.to_vec(), kind)));
            if least.len() > SHOWN {
                least.pop_last();
            }
        }
        Ok(())
    })?;
    if least.is_empty() {
        return Ok(Some(verdict));
    }
    let rows = Failure::default().map(2, &sides, |(side, prints)| side.fetch(prints, &least))?;
    for (key, kind) in least {
        let (ours, theirs) = (rows[0].get(&key), rows[1].get(&key));
        let pairs =
            ours.zip(theirs).into_iter().flat_map(|(ours, theirs)| common.column_names().zip(ours.iter().zip(theirs)));
        let columns = pairs
            .filter(|(_, (a, b))| a.hash != b.hash)
            .map(|(name, (a, b))| format!("{name} is {} in the source, {} in the target", a.shown, b.shown))
            .collect();
        let row = || {
            common
                .column_names()
                .zip(ours.or(theirs).into_iter().flatten())
                .map(|(name, cell)| format!("{name} = {}", cell.shown))
                .collect::<Vec<_>>()
                .join(", ")
        };
        verdict.differences.push(Difference {
            key: if is_keyed { sides[0].1.show(&key)? } else { row() },
            kind,
            columns,
        });
    }
    Ok(Some(verdict))
}
