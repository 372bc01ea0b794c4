//! The rows that go to one target table: one source table, a query, or shards that are read as one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use towpath_core::{Changes, Column, Emit, Error, Filter, Result, ScanRequest, Source, Table, Type, fit, text};

use crate::resources::Failure;

/// Tells the shards of one target apart.
const SOURCE: &str = "_source";

/// One table of one source.
pub struct Feed {
    label: String,
    /// The source is a database, which keeps its keys unique.
    enforces_key: bool,
    source: Arc<dyn Source>,
    /// As described, and as scans have revised it since.
    table: Mutex<Table>,
}

impl Feed {
    pub fn new(label: String, enforces_key: bool, source: Arc<dyn Source>, table: Table) -> Self {
        Self { label, enforces_key, source, table: Mutex::new(table) }
    }

    pub fn name(&self) -> String {
        self.table.lock().name.name.clone()
    }
}

pub struct Input {
    pub label: String,
    feeds: Vec<Feed>,
    is_sharded: bool,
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
        Self { label: feed.label.clone(), feeds: vec![feed], is_sharded: false }
    }

    pub fn shards(label: String, feeds: Vec<Feed>) -> Self {
        Self { label, feeds, is_sharded: true }
    }

    pub fn enforces_key(&self) -> bool {
        self.feeds.iter().all(|feed| feed.enforces_key)
    }

    pub fn table(&self) -> Table {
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
            for column in &mut table.columns {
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
        let (wanted, number) = (self.table().project(&reading.columns), Mutex::new(0));
        let (mut notes, mut is_revised) = (Vec::new(), false);
        for feed in &self.feeds {
            let table = feed.table.lock().clone();
            if table.columns.is_empty() {
                continue;
            }
            let mut positions: Vec<_> = wanted.column_names().filter_map(|name| table.position(name)).collect();
            positions.extend(positions.is_empty().then_some(0));
            let Reading { workers, bound_for, reading_back, .. } = *reading;
            // A shard's own types may differ from those that the filter is spelled in.
            let filter = if self.is_sharded { Filter::default() } else { reading.filter.clone() };
            let request =
                ScanRequest { filter, workers, bound_for, reading_back, ..ScanRequest::columns(&table, &positions) };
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
fn unify(mut changes: Changes, own: &Table, wanted: &Table, label: &str) -> Result<Changes> {
    changes
        .flaws
        .iter_mut()
        .for_each(|flaw| flaw.column = flaw.column.and_then(|at| wanted.position(&own.columns[at].name)));
    let rows = changes.rows.num_rows();
    let mut arrays = Vec::new();
    for (at, column) in wanted.columns.iter().enumerate() {
        let mut misfits = Vec::new();
        arrays.push(match own.position(&column.name).filter(|_| column.name != SOURCE) {
            Some(position) => {
                fit::convert(changes.rows.column(position), own.columns[position].ty, column.ty, &mut misfits)?
            }
            None => text::repeated((column.name == SOURCE).then_some(label), column.ty, rows)?,
        });
        changes.flaws.extend(fit::flaws(at, misfits));
    }
    Ok(Changes {
        rows: RecordBatch::try_new(wanted.schema(), arrays)?,
        file: changes.file.or(Some(label.to_owned())),
        ..changes
    })
}
