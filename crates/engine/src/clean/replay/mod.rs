//! Loads rejected rows that have been corrected. The commit that loads one also notes that it has been replayed.

mod outdated;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use towpath_clean::{Cleaner, Correction, Pass, Rules, Setting};
use towpath_core::{
    BATCH_ROWS, Changes, Column, Commit, Error, Flaw, Mark, Mode, Op, Result, Severity, Spool, Table, Type, fit, names,
};
use towpath_deliver::model::Incoming;
use towpath_deliver::{Load, Stamps, Strategy, fold};
use towpath_ledger::{FlowReport, TableReport};
use towpath_project::Flow;

use super::Scope;
use super::rejected::{DATE, IS_CLEANED, MASKED, NAME, ROW, Rejected};
use crate::capture::{LOCK_PATIENCE, claim_all, flow_lock};
use crate::input::{Feed, Input};
use crate::jobs::{Captured, Job};
use crate::load::{Checkpoint, Day, Loaded, describe_bad_rows, describe_failure};
use crate::reader::TargetReader;
use crate::star::{Modelling, Origin};
use crate::{Engine, RunOptions, Watcher};

/// Which rejected rows to replay, and how they have been corrected.
#[derive(Default)]
pub struct Corrections {
    /// Each with its whole row as JSON, if that is given. With none, all are replayed.
    pub rows: HashMap<String, Option<String>>,
    /// Values for columns of each of them.
    pub set: Vec<(String, String)>,
}

/// One table's replay.
struct Replay<'a> {
    engine: &'a Engine,
    flow: &'a Flow,
    job: Job,
    checkpoint: Checkpoint,
    chosen: Vec<(Rejected, Correction)>,
    /// Why each of the others was left, by its id.
    left: Vec<(String, String)>,
}

impl Engine {
    /// Returns the report, and each row that was left, with the reason.
    pub fn replay(
        &self,
        name: &str,
        corrections: &Corrections,
        options: &RunOptions,
        watcher: &dyn Watcher,
    ) -> Result<(FlowReport, Vec<(String, String)>)> {
        self.project.check_flow_names(&[name.to_owned()])?;
        let flow = self.project.flows.iter().find(|flow| flow.name == name).expect("its name has been checked");
        if flow.rules.dedup.is_some() || flow.strategy.model().is_some_and(|model| model.derivation().is_some()) {
            return Err(Error::usage(format!(
                "the rows of `{name}` depend on each other, so one cannot be loaded alone"
            ))
            .hint("correct it in the source, or clean the rows in a flow before this one"));
        }
        let (target, day, started) =
            (self.catalog.connector(&flow.to.connection)?, Day::only(options.dates.1), Instant::now());
        let _lock =
            claim_all(&*target, &[crate::capture::lock_names(flow), vec![flow_lock(flow)]].concat(), LOCK_PATIENCE)?
                .ok_or_else(|| Error::busy(flow.to.label()))?;
        let (mut replays, mut unknown): (_, HashSet<_>) = (Vec::new(), corrections.rows.keys().collect());
        for job in self.jobs(flow, day.date)? {
            let (checkpoint, mut chosen) = (self.checkpoint(flow, &job.target)?, Vec::new());
            for own in self.waiting(flow, &job.target, &checkpoint)? {
                let id = Self::reject_id(flow, &job.target, own.get(NAME));
                if unknown.remove(&id) || corrections.rows.is_empty() {
                    let (masked, corrected) = (
                        Some(own.get(MASKED).to_owned()).filter(|text| !text.is_empty()),
                        corrections.rows.get(&id).cloned().flatten(),
                    );
                    let correction =
                        Correction { row: own.get(ROW).to_owned(), masked, corrected, set: corrections.set.clone() };
                    chosen.push((own, correction));
                }
            }
            let job = Job { cleaning: job.cleaning.as_ref().map(|cleaning| cleaning.for_replay()), ..job };
            replays.push(Replay { engine: self, flow, job, checkpoint, chosen, left: Vec::new() });
        }
        let mut left: Vec<_> = unknown
            .into_iter()
            .map(|id| (id.clone(), "it has been replayed already, or there is no such row".to_owned()))
            .collect();
        left.sort();
        let tables = replays.into_iter().filter(|replay| !replay.chosen.is_empty()).map(|mut replay| {
            let report = replay.run(day, options, watcher);
            left.append(&mut replay.left);
            report
        });
        let loaded = tables.collect::<Result<_>>().map(Loaded::Tables);
        let report = crate::run::report(flow, day, started, loaded, &Mutex::default());
        watcher.flow_ended(&report);
        Ok((report, left))
    }
}

impl Replay<'_> {
    fn key(&self, existing: &Table, day: Day) -> Result<Vec<String>> {
        let key = match self.flow.strategy.model() {
            Some(_) => self.job.shape(None, day.date).map(|shape| shape.source.key).unwrap_or_default(),
            None => self.job.shape(Some(existing), day.date)?.delivery.table.key,
        };
        Ok(if self.flow.strategy.model().is_some() && !self.job.strategy.key.is_empty() {
            self.job.strategy.key.clone()
        } else {
            key
        })
    }

    /// The rows as the flow would write them, in the order of `chosen`, with a flaw for each that still fails.
    fn cleaned(&self, key: &[String], target: &TargetReader) -> Result<Spool> {
        let (output, room) = (self.job.input.table(), &self.engine.resources.room);
        let reshapes = !self.flow.rules.columns.is_empty();
        let mut rows = Spool::new(output.clone(), room);
        for some in self.chosen.chunk_by(|a, b| a.0.get(IS_CLEANED) == b.0.get(IS_CLEANED)) {
            let all: Vec<_> = some.iter().map(|(_, correction)| correction).collect();
            let Some(cleaning) =
                self.job.cleaning.as_ref().filter(|_| !reshapes || some[0].0.get(IS_CLEANED) != "true")
            else {
                all.chunks(BATCH_ROWS).try_for_each(|all| rows.push(self.rechecked(all, &output)?))?;
                continue;
            };
            let work = |cleaner: &Cleaner, pass: &Pass| {
                let mut masked = Spool::new(cleaner.masked.clone(), room);
                all.chunks(BATCH_ROWS).try_for_each(|all| masked.push(cleaner.replay(all, pass)?)).map(|()| masked)
            };
            let key: Vec<_> = key.iter().filter(|name| output.position(name).is_some()).cloned().collect();
            rows.append(&cleaning.rework(&self.job.input.raw_table(), &work, &key, target, Scope::Part(None))?)?;
        }
        Ok(rows)
    }

    /// Rows that only the target has refused have been through the rules. They pass again the checks that can see their columns in clear.
    fn rechecked(&self, all: &[&Correction], output: &Table) -> Result<Changes> {
        let mut rows = Correction::rows(all, output)?;
        let Some(cleaning) = &self.job.cleaning else { return Ok(rows) };
        let clear = cleaning.cleaner(&self.job.input.raw_table())?.clear_columns();
        for (row, own) in all.iter().enumerate() {
            let masked = own
                .changed(output)
                .into_iter()
                .find(|name| output.position(name).is_some() && clear.position(name).is_none());
            rows.flaws.extend(masked.map(|name| Flaw {
                row,
                reason: format!("`{name}` has been masked, and cannot be corrected"),
                ..Flaw::default()
            }));
        }
        let alone = |check: &towpath_clean::Check| {
            let rules = Arc::new(Rules { checks: vec![check.clone()], ..Rules::default() });
            Cleaner::new(Setting { rules, slice: None, ..cleaning.setting.clone() }, &clear).ok()
        };
        for cleaner in self.flow.rules.checks.iter().filter_map(alone) {
            let checked =
                cleaner.work(fit::conform(Changes::inserts(rows.rows.clone()), output, &clear)?, &cleaner.start()?)?;
            rows.flaws.extend(checked.flaws.into_iter().map(|flaw| Flaw { column: None, ..flaw }));
        }
        Ok(rows)
    }

    fn run(&mut self, day: Day, options: &RunOptions, watcher: &dyn Watcher) -> Result<TableReport> {
        let (Self { engine, flow, job, .. }, connector) =
            (&*self, self.engine.catalog.connector(&self.flow.to.connection)?);
        let existing = connector
            .describe(&job.target)?
            .ok_or_else(|| Error::failed(format!("{} does not exist", job.target_label)))?;
        let key = self.key(&existing, day)?;
        let incoming = Table { name: job.target.clone(), key: key.clone(), ..job.input.table() };
        let target = TargetReader {
            strategy: &flow.strategy,
            ..TargetReader::plain(engine, &connector, job.target_label.clone(), incoming)
        };
        let mut rows = self.cleaned(&key, &target)?;
        if let Load::Partition(column) = &flow.strategy.load
            && rows.table().position(column).is_none()
        {
            rows = rows.with_column(Column::new(column, Type::Date), |first, batch| {
                let dates = self.chosen[first as usize..][..batch.num_rows()].iter().map(|(own, _)| own.get(DATE));
                fit::convert(
                    &(Arc::new(arrow::array::StringArray::from_iter_values(dates)) as _),
                    Type::Text,
                    Type::Date,
                    &mut Vec::new(),
                )
            })?;
        }
        if let Load::Partition(column) = &flow.strategy.load {
            let (mut table, at) = (rows.table().clone(), rows.table().require(column)?);
            table.columns[at] = Column { nullable: false, ..Column::new(&table.columns[at].name, Type::Date) };
            rows = rows.conformed(table)?;
        }
        rows.set_key(key.clone());
        let outdated = if options.force { vec![false; self.chosen.len()] } else { self.outdated(&rows, &target)? };
        let mut reasons: Vec<_> = outdated
            .iter()
            .map(|is_outdated| {
                is_outdated.then(|| "it may take the place of a newer row; --force loads it all the same".to_owned())
            })
            .collect();
        let mark = Mark::new(Op::Insert, Commit { time: options.started, ..Commit::default() });
        let rows = rows.map(|first, batch| {
            for (flaw, own) in
                batch.flaws.iter().zip(describe_bad_rows(&batch, rows.table(), batch.flaws.iter(), Severity::Reject))
            {
                reasons[first as usize + flaw.row].get_or_insert_with(|| {
                    describe_failure(&towpath_core::Judged { position: String::new(), ..(*own).clone() })
                });
            }
            let batch = batch.keep(|row| reasons[first as usize + row].is_none())?;
            Ok(Changes { marks: vec![mark; batch.rows.num_rows()], ..batch })
        })?;
        let mut replayed = self.checkpoint.replayed.clone();
        let done = self.chosen.iter().zip(&reasons).filter(|(_, reason)| reason.is_none());
        replayed.add(done.flat_map(|((own, _), _)| own.earlier.iter().copied().chain([own.id])));
        let report = match rows.is_empty() {
            true => TableReport {
                source: job.input.label.clone(),
                target: job.target_label.clone(),
                ..TableReport::default()
            },
            false => self.load(rows, replayed, day, options, watcher)?,
        };
        let left = self
            .chosen
            .iter()
            .zip(reasons)
            .filter_map(|((own, _), reason)| Some((Engine::reject_id(flow, &job.target, own.get(NAME)), reason?)));
        let left: Vec<_> = left.collect();
        let notes =
            (!left.is_empty()).then(|| format!("it has left {}", names::counted(left.len() as u64, "rejected row")));
        self.left = left;
        Ok(TableReport { notes: report.notes.iter().cloned().chain(notes).collect(), ..report })
    }

    fn load(
        &self,
        rows: Spool,
        replayed: super::Replayed,
        day: Day,
        options: &RunOptions,
        watcher: &dyn Watcher,
    ) -> Result<TableReport> {
        let (Self { engine, flow, job, checkpoint, .. }, key) = (self, rows.table().key.clone());
        let (label, cleaning) = (job.input.label.clone(), job.cleaning.clone());
        if flow.strategy.model().is_some() {
            let modelling = Modelling::new(engine, day, options, watcher);
            modelling.load(
                flow,
                Incoming::changes(rows, options.started),
                Origin { label: label.clone(), cleaning, replayed: Some(replayed), ..Origin::default() },
            )?;
            modelling.tend(flow, false, None)?;
            return Ok(modelling.reports(flow, &label).remove(0));
        }
        let merges = !key.is_empty() && !matches!(flow.strategy.load, Load::Append | Load::Changelog(_));
        let (count, rows) = (rows.rows(), if merges { fold(&rows, false)?.rows } else { rows });
        let sequence = Arc::new(checkpoint.capture.as_ref().map_or(0, |state| state.sequence).into());
        let captured = Captured {
            mode: if merges { Mode::Merge { delete_missing: false } } else { Mode::Append },
            key,
            is_whole: true,
            is_key_sure: true,
            removals: None,
            folded: count - rows.rows(),
            partition_by: match &flow.strategy.load {
                Load::Partition(column) | Load::Changelog(Some(column)) => Some(column.clone()),
                _ => None,
            },
            stamps: Stamps { now: options.started, timezone: engine.project.timezone, notation: None, sequence },
            state: None,
            follows_load: Some(checkpoint.load),
            renames: Vec::new(),
            starred: None,
        };
        let strategy = if flow.strategy.keeps_history() {
            flow.strategy.clone()
        } else {
            Strategy::of(if merges { Load::Upsert } else { Load::Append })
        };
        let input = Input::one(Feed::spooled(&label, rows));
        let job = Job {
            strategy,
            captured: Some(captured),
            cleaning,
            replayed: Some(replayed),
            ..Job::new(flow, input, job.target.clone())
        };
        Ok(engine.load_jobs(flow, &[job], day, options, watcher, None)?.remove(0).report)
    }
}
