//! The rows that go to one target table: one source table, a query, or shards that are read as one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use towpath_clean::Rules;
use towpath_core::{
    Changes, Column, Emit, Error, Filter, KeyRanges, Result, ScanRequest, Source, Spool, Table, Type, fit, text,
};

use crate::clean::Cleaning;
use crate::resources::Failure;

pub use towpath_core::SOURCE;

/// One table of one source.
pub struct Feed {
    pub label: String,
    /// The source is a database, which keeps its keys unique.
    enforces_key: bool,
    source: Arc<dyn Source>,
    /// As described, and as scans have revised it since.
    table: Mutex<Table>,
    /// The only rows to read, in a snapshot that is taken piece by piece.
    pub ranges: Option<KeyRanges>,
}

impl Feed {
    pub fn new(label: String, enforces_key: bool, source: Arc<dyn Source>, table: Table) -> Self {
        Self { label, enforces_key, source, table: Mutex::new(table), ranges: None }
    }

    /// Rows whose keys are known to be unique.
    pub fn spooled(label: &str, spool: Spool) -> Self {
        let table =
            Table { estimated_rows: Some(spool.rows()), inferred: false, notes: Vec::new(), ..spool.table().clone() };
        Self::new(label.to_owned(), true, Arc::new(spool), table)
    }

    pub fn table(&self) -> Table {
        self.table.lock().clone()
    }

    /// The same table without a column.
    pub fn without(mut self, name: &str) -> Self {
        let table = self.table.get_mut();
        *table =
            table.project(&(0..table.columns.len()).filter(|&at| table.position(name) != Some(at)).collect::<Vec<_>>());
        self
    }

    /// The same table, read through what `wrap` makes of its source.
    pub fn through(self, wrap: impl FnOnce(Arc<dyn Source>, Table) -> Arc<dyn Source>) -> Self {
        Self { source: wrap(self.source.clone(), self.table()), ..self }
    }

    pub fn name(&self) -> String {
        self.table.lock().name.name.clone()
    }
}

pub struct Input {
    pub label: String,
    feeds: Vec<Feed>,
    is_sharded: bool,
    /// The flow's rules, and the key that the rows have before them if it is not their own.
    cleaning: Option<(Arc<Cleaning>, Option<Vec<String>>)>,
    /// For a query, what it sees as `input`, and whether it only ever leaves rows of that out.
    selected_from: Option<(Arc<Input>, bool)>,
    /// The rows of the last read, before any rules.
    rows: AtomicU64,
    rereads: AtomicU32,
}

/// The rows of a read that have not been passed on.
#[derive(Clone, Copy, Default)]
pub struct Dropped {
    pub filtered: u64,
    pub merged: u64,
}

/// What a read wants.
#[derive(Clone, Default)]
pub struct Reading {
    /// Positions in [`Input::table`]. There is at least one.
    pub columns: Vec<usize>,
    pub filter: Filter,
    pub workers: usize,
    pub bound_for: Option<&'static str>,
    pub reading_back: bool,
    pub uncommitted: bool,
}

pub enum Read {
    /// With what a user should know about it.
    Complete(Vec<String>),
    /// The input's table has changed, and what was read so far does not count.
    Revised,
}

/// One split, ready to be read.
pub struct Pull<'a> {
    /// From 0, with no gaps.
    pub number: usize,
    /// No other thread reads this input, although there is room for one.
    pub is_alone: bool,
    pub read: Box<dyn FnOnce(Emit<'_>) -> Result<()> + 'a>,
}

impl Input {
    pub fn one(feed: Feed) -> Self {
        Self { is_sharded: false, ..Self::shards(feed.label.clone(), vec![feed]) }
    }

    pub fn shards(label: String, feeds: Vec<Feed>) -> Self {
        Self { label, feeds, is_sharded: true, cleaning: None, selected_from: None, rows: 0.into(), rereads: 0.into() }
    }

    pub fn selected_from(self, from: Option<Arc<Self>>, is_rowwise: bool) -> Self {
        Self { selected_from: from.map(|from| (from, is_rowwise)), ..self }
    }

    /// The same rows after a flow's rules. `key` is the one that they have before those, if it is not their own.
    pub fn cleaned(self, cleaning: Option<Arc<Cleaning>>, key: Option<Vec<String>>) -> Result<Self> {
        let Some(cleaning) = cleaning else { return Ok(self) };
        self.require_columns()?;
        self.spell(cleaning.rules());
        let cleaned = Self { cleaning: Some((cleaning.clone(), key)), ..self };
        cleaning.cleaner(&cleaned.raw_table()).map(|_| cleaned)
    }

    /// Has text files read as they are spelled the columns whose rules need that.
    pub fn spell(&self, rules: &Rules) {
        for mut table in self.feeds.iter().map(|feed| feed.table.lock()).filter(|table| table.inferred) {
            for at in rules.spelled().filter_map(|name| table.position(name)).collect::<Vec<_>>() {
                table.columns[at].ty = Type::Text;
            }
        }
    }

    pub fn dropped(&self) -> Dropped {
        let came = self
            .selected_from
            .iter()
            .filter(|(_, is_rowwise)| *is_rowwise)
            .map(|(from, _)| from.rows.load(Relaxed))
            .sum::<u64>();
        let own = self.cleaning.as_ref().map(|(cleaning, _)| cleaning.dropped()).unwrap_or_default();
        Dropped { filtered: own.filtered + came.saturating_sub(self.rows.load(Relaxed)), ..own }
    }

    /// Those of the tables that the rows come of.
    pub fn source_labels(&self) -> Vec<String> {
        self.selected_from.as_ref().map_or_else(
            || self.feeds.iter().map(|feed| feed.label.clone()).collect(),
            |(from, _)| from.source_labels(),
        )
    }

    /// `None` if it has no shards.
    pub fn shard_labels(&self) -> Option<Vec<&str>> {
        self.is_sharded.then(|| self.feeds.iter().map(|feed| feed.label.as_str()).collect())
    }

    pub fn enforces_key(&self) -> bool {
        self.feeds.iter().all(|feed| feed.enforces_key)
            && self.cleaning.as_ref().is_none_or(|(cleaning, _)| cleaning.keeps_keys(&self.raw_table()))
    }

    pub fn table(&self) -> Table {
        self.cleaning.as_ref().map_or_else(|| self.raw_table(), |(cleaning, _)| cleaning.output(self.raw_table()))
    }

    /// Before any rules.
    pub fn raw_table(&self) -> Table {
        let mut table = self.united();
        self.cleaning.iter().flat_map(|(_, key)| key).for_each(|key| table.key.clone_from(key));
        table
    }

    fn united(&self) -> Table {
        let tables: Vec<_> = self.feeds.iter().map(|feed| feed.table.lock().clone()).collect();
        let mut whole = tables.first().cloned().unwrap_or_default();
        if !self.is_sharded {
            return whole;
        }
        tables.iter().for_each(|table| whole.absorb(table));
        if tables.iter().any(|table| table.key != whole.key) {
            whole.key.clear();
        }
        whole.columns.retain(|column| column.name != SOURCE);
        whole.columns.push(Column { nullable: false, ..Column::new(SOURCE, Type::Text) });
        whole.key = self.key_with_source(whole.key);
        whole.estimated_rows = tables.iter().map(|table| table.estimated_rows).sum();
        whole
    }

    pub fn require_columns(&self) -> Result<()> {
        if self.table().columns.is_empty() {
            Err(Error::failed(format!("{} is empty: it has not even the names of columns", self.label)))
        } else {
            Ok(())
        }
    }

    /// A key of each shard as a key of them all.
    pub fn key_with_source(&self, mut key: Vec<String>) -> Vec<String> {
        key.extend(
            (self.is_sharded && !key.is_empty() && !key.iter().any(|name| name == SOURCE)).then(|| SOURCE.to_owned()),
        );
        key
    }

    /// Has text files read as they are spelled, and not through an inferred type, the columns that `other` keeps so.
    /// With `all`, every column is. A file with no columns at all takes those of `other`.
    pub fn spell_for(&self, other: &Table, all: bool) {
        for mut table in self.feeds.iter().map(|feed| feed.table.lock()).filter(|table| table.inferred) {
            if table.columns.is_empty() {
                table.columns = other.columns.iter().map(|column| Column::new(&column.name, column.ty)).collect();
            }
            let is_ruled =
                |name: &str| self.cleaning.as_ref().is_some_and(|(cleaning, _)| cleaning.rules().touches(name));
            for column in table.columns.iter_mut().filter(|column| !is_ruled(&column.name)) {
                match other.column(&column.name).map(|theirs| theirs.ty) {
                    Some(ty @ (Type::Json | Type::Binary)) => column.ty = ty,
                    Some(ty) if all || (ty.is_carried_as_text() && ty != Type::Numeric) => column.ty = Type::Text,
                    _ => {}
                }
            }
        }
    }

    /// Gives `each` every split, on several threads.
    pub fn read(&self, reading: &Reading, each: &(dyn Fn(Pull<'_>) -> Result<()> + Sync)) -> Result<Read> {
        match &self.cleaning {
            Some((cleaning, _)) => cleaning.read(self, reading, &self.rereads, each),
            None => self.read_raw(reading, each),
        }
    }

    /// The same, before any rules.
    pub fn read_raw(&self, reading: &Reading, each: &(dyn Fn(Pull<'_>) -> Result<()> + Sync)) -> Result<Read> {
        self.rows.store(0, Relaxed);
        let (wanted, number) = (self.raw_table().project(&reading.columns), Mutex::new(0));
        let (mut notes, mut is_revised) = (Vec::new(), false);
        for feed in &self.feeds {
            let table = feed.table.lock().clone();
            if table.columns.is_empty() {
                continue;
            }
            let mut positions: Vec<_> = wanted.column_names().filter_map(|name| table.position(name)).collect();
            positions.extend(positions.is_empty().then_some(0));
            let Reading { workers, bound_for, reading_back, uncommitted, .. } = *reading;
            // A shard's own types may differ from those that the filter is spelled in.
            let filter = if self.is_sharded { Filter::default() } else { reading.filter.clone() };
            let request = ScanRequest {
                filter,
                workers,
                bound_for,
                reading_back,
                uncommitted,
                ranges: feed.ranges.clone(),
                ..ScanRequest::columns(&table, &positions)
            };
            let (findings, own, failure) = (request.findings.clone(), request.table.clone(), Failure::default());
            let unreadable = |error: Error| {
                if error.kind == towpath_core::ErrorKind::Cancelled { error } else { error.about(&feed.label) }
            };
            let scan = feed.source.scan(request).map_err(unreadable)?;
            let done = failure.run(scan.readers(), || {
                loop {
                    let mut next = number.lock();
                    failure.check()?;
                    let Some(split) = scan.next_split().map_err(unreadable)? else { return Ok(()) };
                    let number = *next;
                    *next += 1;
                    drop(next);
                    let read = |emit: Emit<'_>| {
                        // An error from further on passes through the scan, and is not the source's.
                        let mut downstream = None;
                        let scanned = scan.read(split, &mut |changes| {
                            failure.check()?;
                            if is_revised || findings.has_revisions() {
                                return Ok(());
                            }
                            self.rows.fetch_add(changes.rows.num_rows() as u64, Relaxed);
                            let changes =
                                if self.is_sharded { unify(changes, &own, &wanted, &feed.label)? } else { changes };
                            emit(changes).map_err(|error| downstream.insert(error).clone())
                        });
                        scanned.map_err(|error| downstream.unwrap_or_else(|| unreadable(error)))
                    };
                    each(Pull { number, is_alone: scan.readers() == 1 && workers > 1, read: Box::new(read) })?;
                }
            });
            if findings.apply(&mut feed.table.lock()) {
                is_revised = true;
                if done.is_err() {
                    break;
                }
            } else if findings.has_revisions() {
                return Err(Error::failed("a column holds values that no one type can").about(&feed.label));
            } else {
                done?;
                notes.extend(table.notes.into_iter().chain(findings.notes()));
            }
        }
        Ok(if is_revised { Read::Revised } else { Read::Complete(notes) })
    }

    /// Like [`read`](Self::read), for a reader that takes batches in any order.
    pub fn read_batches(&self, reading: &Reading, each: impl Fn(Changes) -> Result<()> + Sync) -> Result<Read> {
        self.read(reading, &|pull| (pull.read)(&mut &each))
    }
}

/// Gives a shard's batch the columns that all shards have together.
fn unify(changes: Changes, own: &Table, wanted: &Table, label: &str) -> Result<Changes> {
    let changes = fit::conform(changes, own, wanted)?;
    let mut arrays = changes.rows.columns().to_vec();
    if let Some(at) = wanted.position(SOURCE) {
        arrays[at] = text::repeated(Some(label), wanted.columns[at].ty, changes.rows.num_rows())?;
    }
    Ok(Changes {
        rows: RecordBatch::try_new(wanted.schema(), arrays)?,
        file: changes.file.or(Some(label.to_owned())),
        ..changes
    })
}
