//! A model's target, as `deliver` reads and writes it.

use std::sync::Arc;

use towpath_capture::{Keys, TableState, look_up, read_like};
use towpath_core::{Breach, Connector, Error, Filter, Judged, Keep, Memo, Result, Spool, Table, TableName};
use towpath_deliver::model::{Site, Star, Store, Written};
use towpath_deliver::{Load, Stamps, Strategy};
use towpath_ledger::TableReport;
use towpath_project::Flow;

use super::{Modelling, UPKEEP, model};
use crate::catalog::Catalog;
use crate::clean::{Cleaning, Replayed};
use crate::input::{Dropped, Feed, Input};
use crate::jobs::{Captured, Job, Starred};
use crate::load::{Checkpoint, refuse_flaws};
use crate::query::Sql;
use crate::reader::{InputReader, TargetReader};

/// Past this many keys, reading a table whole costs less than telling its rows apart.
const MOST_LOOKED_UP: u64 = 500_000;

/// Where the rows of a commit have come from.
#[derive(Default)]
pub struct Origin {
    pub label: String,
    /// For captured rows: the main table's state, its count of loads before them, and the flow's state.
    pub capture: Option<(TableState, u64, Memo)>,
    /// They come of reading the source whole.
    pub is_whole: bool,
    pub is_anew: bool,
    pub awaits_values: bool,
    pub awaits_rows: bool,
    pub basis: Option<String>,
    pub renames: Vec<(String, String)>,
    pub rejected: Vec<Arc<Judged>>,
    pub cleaning: Option<Arc<Cleaning>>,
    pub dropped: Dropped,
    /// The checks of the whole load that have failed.
    pub breaches: Vec<Breach>,
    /// As in a [`Job`].
    pub replayed: Option<Replayed>,
}

pub struct Keeper<'a> {
    pub run: &'a Modelling<'a>,
    pub flow: &'a Flow,
}

impl Keeper<'_> {
    /// The state in each of some checkpoints of a table. `None` if there is no such table.
    pub fn stars(&self, name: &TableName, owners: &[&str]) -> Result<Option<Vec<Option<Star>>>> {
        let star = |owner: &&str| {
            Ok(Checkpoint::peek(&*self.run.engine.catalog.connector(&self.flow.to.connection)?, name, owner)?.star)
        };
        self.stored(name)?.map(|_| owners.iter().map(star).collect()).transpose()
    }

    fn stored(&self, name: &TableName) -> Result<Option<Table>> {
        let connection = &self.flow.to.connection;
        if Catalog::is_unmade(connection) {
            Ok(None)
        } else {
            self.run.engine.catalog.connector(connection)?.describe(name)
        }
    }

    pub fn has_rows(&self, name: &TableName) -> Result<bool> {
        let target = self.run.engine.catalog.connector(&self.flow.to.connection)?;
        self.reader(&target, &Table::new(name.clone(), Vec::new())).has_rows()
    }

    fn reader<'t>(&'t self, target: &'t Arc<dyn Connector>, like: &Table) -> TargetReader<'t> {
        TargetReader::plain(self.run.engine, target, self.flow.to.connection.label(&like.name), like.clone())
    }

    fn other(&self, name: &str) -> &Flow {
        self.run.engine.project.flows.iter().find(|flow| flow.name == name).expect("the project has checked each role")
    }

    fn job(
        &self,
        star: &Star,
        Written { rows, mode, removals, partition_by, are_stored, .. }: Written,
        origin: Option<&mut Origin>,
    ) -> Job {
        let (name, key) = (rows.table().name.clone(), rows.table().key.clone());
        let (is_main, label) = (
            name == model(self.flow).main_table(&self.flow.to.name),
            origin.as_ref().map_or(self.flow.to.label(), |origin| origin.label.clone()),
        );
        let (is_sourced, renames) =
            (origin.is_some(), origin.as_ref().map(|origin| origin.renames.clone()).unwrap_or_default());
        let mut origin = origin.filter(|_| is_main);
        let (state, follows_load) =
            origin.as_ref().and_then(|origin| origin.capture.clone()).map(|(state, load, _)| (state, load)).unzip();
        let starred = Starred {
            star: star.clone(),
            owner: if origin.is_some() { self.flow.name.clone() } else { UPKEEP.to_owned() },
            is_sourced,
            are_stored,
            rejected: origin.as_mut().map(|origin| std::mem::take(&mut origin.rejected)),
        };
        let (cleaning, replayed) =
            origin.as_ref().map(|origin| (origin.cleaning.clone(), origin.replayed.clone())).unwrap_or_default();
        let captured = Captured {
            folded: 0,
            mode,
            key,
            is_whole: origin.is_none_or(|origin| origin.is_whole),
            is_key_sure: true,
            removals,
            partition_by,
            stamps: Stamps {
                now: 0,
                timezone: self.run.engine.project.timezone,
                notation: None,
                sequence: Default::default(),
            },
            state,
            follows_load,
            renames,
            starred: Some(starred),
        };
        Job {
            strategy: Strategy::of(Load::Upsert),
            captured: Some(captured),
            cleaning,
            replayed,
            ..Job::new(self.flow, Input::one(Feed::spooled(&label, rows)), name)
        }
    }
}

impl Store for Keeper<'_> {
    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        let planned =
            || self.run.planned.as_ref().map(|_| self.run.engine.catalog.describe(&self.flow.to.connection, name));
        self.stored(name)?.map_or_else(|| planned().unwrap_or(Ok(None)), |table| Ok(Some(table)))
    }

    fn read(&self, like: Table, among: Option<(&Spool, &[String])>, filter: Filter) -> Result<Spool> {
        let (engine, connection) = (self.run.engine, &self.flow.to.connection);
        let mut like = Spool::new(like, &engine.resources.room);
        if self.run.planned.is_some() || among.is_some_and(|(rows, _)| rows.is_empty()) {
            return Ok(like);
        }
        let target = engine.catalog.connector(connection)?;
        let reader = self.reader(&target, like.table());
        let keys =
            among.filter(|(rows, _)| rows.rows() <= MOST_LOOKED_UP).map(|(rows, columns)| Keys::of(rows, columns, Ok));
        look_up(&reader, &mut like, keys.transpose()?.as_ref(), filter)
    }

    fn read_kept(&self, like: Table, keep: Keep<'_>) -> Result<Spool> {
        let mut like = Spool::new(like, &self.run.engine.resources.room);
        if self.run.planned.is_some() {
            return Ok(like);
        }
        let target = self.run.engine.catalog.connector(&self.flow.to.connection)?;
        read_like(&self.reader(&target, like.table()), &mut like, |_| Ok(Filter::default()), keep)
    }

    fn commit(&self, star: &Star, written: Vec<Written>) -> Result<()> {
        let Modelling { engine, day, options, watcher, planned, .. } = self.run;
        if let Some(planned) = planned {
            planned.replace(written.iter().map(|table| table.rows.table().clone()).collect());
            return Ok(());
        }
        let (mut origin, notes): (_, Vec<_>) =
            (self.run.origin.take(), written.iter().map(|table| table.notes.clone()).collect());
        let jobs: Vec<_> = written.into_iter().map(|table| self.job(star, table, origin.as_mut())).collect();
        let memo = origin.and_then(|origin| origin.capture).map(|(.., memo)| memo);
        let committed = engine.load_jobs(self.flow, &jobs, *day, options, *watcher, memo)?;
        for ((job, mut table), notes) in jobs.into_iter().zip(committed).zip(notes) {
            table.report.notes.extend(notes);
            let TableReport { source, target, rows_written, merged, notes, .. } = table.report;
            table.report = TableReport { source, target, rows_written, merged, notes, ..TableReport::default() };
            self.run.committed.borrow_mut().push((job.target, table));
        }
        Ok(())
    }

    fn site(&self, name: &str) -> Result<Site<'_>> {
        let flow = self.other(name);
        let site = if self.run.planned.is_some() { self.run.rehearse(flow)?.0 } else { self.run.site(flow)? };
        if site.is_blank || site.is_adopted {
            return Err(Error::failed(format!("the dimension `{name}` has not been loaded"))
                .hint(format!("run `{name}` first")));
        }
        Ok(site)
    }

    fn query(&self, sql: &str, rows: Spool) -> Result<Spool> {
        let (Modelling { engine, day, .. }, sql) = (self.run, Sql::parse(sql)?);
        let is_plain = rows.batches().try_fold(true, |is_plain, batch| {
            batch.map(|(_, batch)| is_plain && batch.marks.is_empty() && batch.flaws.is_empty())
        })?;
        if !is_plain {
            return engine.select_changes(&sql, &rows, &rows.table().key, true, day.date).map(|(rows, _)| rows);
        }
        let input = engine.query(&sql, Some(Input::one(Feed::spooled("input", rows)).into()), day.date)?;
        let result = InputReader::new(&input, &[], &engine.resources, None).read_all()?;
        result.batches().try_for_each(|batch| refuse_flaws(&batch?.1, result.table()))?;
        Ok(result)
    }

    fn infer(&self, name: &str, keys: Spool) -> Result<()> {
        let (flow, Modelling { engine, day, options, watcher, .. }) = (self.other(name), self.run);
        let dimension = model(flow).dimension().expect("only a dimension is looked up");
        let own = Modelling::new(engine, *day, options, *watcher);
        own.lock(flow, || dimension.infer(keys, &mut own.open(flow, false)?))
    }
}
