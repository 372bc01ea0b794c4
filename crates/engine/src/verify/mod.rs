//! Compares what a flow would load now with what its target holds.
//!
//! Each side is read once, and each row becomes its key and a hash of its values. Only if some keys differ
//! are both read again, for the values to show.

mod compare;
mod findings;
mod live;
mod repair;
mod side;

use std::cell::OnceCell;

use chrono::NaiveDate;
use serde::Serialize;
use towpath_capture::{Reader, Request};
use towpath_core::{Column, Error, Result, Spool, Table, Type};
use towpath_deliver::{Load, Strategy};
use towpath_project::{Flow, Location};

use crate::input::{Feed, Input};
use crate::jobs::Job;
use crate::reader::TargetReader;
use crate::resources::Failure;
use crate::{Engine, order};
use compare::{Excuse, Suspects, compare};
use side::Side;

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
    /// Members and facts that break the rules of their model.
    pub broken: u64,
    /// Source rows that do not fit and that the flow rejects. They are no difference.
    pub rejected: u64,
    /// Keys that differ only because the source is being written. They are no difference.
    pub changing: u64,
    /// The differences that `--repair` has found and removed.
    pub repaired: u64,
    pub differences: Vec<Difference>,
    /// A hash of the source's rows.
    #[serde(skip)]
    pub(crate) digest: u64,
    /// Why the two could not be compared.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    /// The key, or the row if there is no key.
    pub key: String,
    /// `missing`, `extra` or `changed`; in a model also `overlap`, `current`, `orphan` or `miskeyed`.
    pub kind: &'static str,
    /// For a changed row, each column that differs, with both values.
    pub columns: Vec<String>,
}

impl Verdict {
    fn count(&self) -> u64 {
        self.missing + self.extra + self.changed + self.broken
    }

    pub fn is_same(&self) -> bool {
        self.count() == 0 && self.problem.is_none()
    }
}

impl Engine {
    pub fn verify(&self, flows: &[String], date: NaiveDate) -> Result<Vec<Verdict>> {
        if self.navigates {
            return self.without_navigation().verify(flows, date);
        }
        let mut verdicts = Vec::new();
        for flow in order::steps(&self.project, flows)?.iter().map(|step| step.flow.on(date, None)) {
            let flow = &*flow;
            if flow.follows_topics() || flow.writes_topics() {
                let error = || Err(Error::usage(format!("`{}` has a topic, which has no table to compare", flow.name)));
                flows.contains(&flow.name).then(error).unwrap_or(Ok(()))?;
                continue;
            }
            let failed = |error: Error| Verdict { problem: Some(error.to_string()), ..Verdict::default() };
            let of_job = |job: &Job| {
                let verdict = self.verify_live(flow, job, date).unwrap_or_else(failed);
                Ok(Verdict {
                    source: job.input.label.clone(),
                    target: flow.strategy.model().map_or(job.target_label.clone(), |_| flow.to.label()),
                    ..verdict
                })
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

    /// The rows of a target that keeps history, as they stand.
    fn current_rows(&self, flow: &Flow, job: &Job, date: NaiveDate) -> Result<Input> {
        let target = TargetReader {
            target: &self.catalog.connector(&flow.to.connection)?,
            resources: &self.resources,
            strategy: &flow.strategy,
            incoming: Table { name: job.target.clone(), ..job.shape(None, date)?.delivery.table },
            label: job.target_label.clone(),
            shard: None,
            input: OnceCell::new(),
        };
        let rows = if target.table().inferred {
            towpath_capture::stored(&target, &mut Spool::new(target.incoming.clone(), target.room()))?
        } else {
            target.read(Request::of(target.incoming.column_names()))?
        };
        Ok(Input::one(Feed::spooled(&job.target_label, rows)))
    }

    /// Also returns the columns that were compared.
    fn verify_job(
        &self,
        flow: &Flow,
        job: &Job,
        date: NaiveDate,
        workers: usize,
        excuse: Excuse<'_>,
    ) -> Result<(Verdict, Option<Suspects>, Table)> {
        if flow.strategy.model().is_some() {
            let (verdict, found, table) = self.examine_model(flow, date)?;
            return findings::judge(verdict, &found, excuse)
                .map(|(verdict, suspects)| (verdict, Some(suspects), table));
        }
        let connection = &flow.to.connection;
        if connection.location == Location::Standard || self.catalog.describe(connection, &job.target)?.is_none() {
            return Err(Error::failed(format!("{} does not exist", job.target_label)));
        }
        let (mut stored, system) =
            (Input::one(self.catalog.feed(connection, &job.target)?), self.catalog.connector(connection)?.system());
        if flow.strategy.keeps_history() {
            stored = self.current_rows(flow, job, date)?;
        }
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
                // A column that has become text has the times as they were spelled then.
                let is_spelled =
                    |stored: &Column| existing.inferred || (stored.ty == Type::Text && column.ty.has_date());
                existing.column(&column.name).filter(|stored| !is_spelled(stored)).unwrap_or(column).clone()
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
            let held = Strategy::of(load).deliver(&existing.project(&positions), None, date)?;

            let rejects = flow.rejects();
            let source = Side {
                input: &job.input,
                columns: shape.columns.clone(),
                delivery: &shape.delivery,
                common: &common,
                system,
                workers,
                is_target: false,
                rejects,
                shards: None,
            };
            let target = Side {
                input: &stored,
                columns: positions,
                delivery: &held,
                is_target: true,
                rejects: false,
                shards: job.input.shard_labels().filter(|_| flow.loads_changes()),
                ..source
            };
            let mirrors = if flow.loads_changes() { flow.sees_deletes() } else { shape.delivery.empties() };
            if let Some((verdict, suspects)) = compare(&source, &target, mirrors, excuse)? {
                return Ok((verdict, suspects, common));
            }
        }
    }
}
