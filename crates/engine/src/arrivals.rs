//! Loads each of a flow's files once. The record of those that a table has had commits with their rows.

use std::collections::HashSet;
use std::sync::Arc;

use towpath_capture::{Reader, Request};
use towpath_core::{ColumnView, Error, ErrorKind, Mode, Result, Spool, Table, TableName, fit, names};
use towpath_deliver::Load;
use towpath_files::Files;
use towpath_files::arrival::{Arrived, Batch, FILE, Record};
use towpath_ledger::TableReport;
use towpath_project::{Arriving, Flow};

use crate::capture::pause;
use crate::input::Feed;
use crate::jobs::{Group, Job, reading};
use crate::load::{Checkpoint, Day, Loaded};
use crate::reader::{InputReader, TargetReader};
use crate::{Engine, RunOptions, Watcher, registry};

/// What makes a job a load of arrived files.
pub struct Arrival {
    pub batch: Arc<Batch>,
    /// With these files.
    pub record: Record,
    /// The table's count of loads, as the files were chosen for it.
    pub follows_load: u64,
    /// The files whose stored rows go.
    changed: Vec<String>,
    /// For an upsert, the keys that those no longer have.
    pub removals: Option<Spool>,
}

impl Arrival {
    pub fn supplant(&self, mode: &mut Mode) {
        if *mode == Mode::Append && !self.changed.is_empty() {
            *mode = Mode::Supplant { column: FILE.to_owned(), values: self.changed.clone() };
        }
    }
}

struct Arriver<'a> {
    engine: &'a Engine,
    flow: &'a Flow,
    arriving: Arriving,
    day: Day,
    options: &'a RunOptions,
    watcher: &'a dyn Watcher,
    files: Arc<Files>,
    name: TableName,
    target: TableName,
}

impl Engine {
    pub(crate) fn load_arrivals(
        &self,
        flow: &Flow,
        arriving: Arriving,
        day: Day,
        options: &RunOptions,
        watcher: &dyn Watcher,
    ) -> Result<Loaded> {
        let files = Arc::new(registry::files(&reading(flow, &flow.from[0].connection))?);
        let name = TableName::bare(towpath_core::Source::tables(&*files, None)?.concat());
        let arriver = Arriver {
            engine: self,
            flow,
            arriving,
            day,
            options,
            watcher,
            files,
            target: flow.to.for_table(&name.name),
            name,
        };
        arriver.refuse_shared_archive()?;
        let stored = arriver.stored()?.1.files;
        let record = if options.refresh.is_for_all() { &Record::new() } else { &stored };
        let arrivals = arriver.files.arrivals(record, &arriver.prefix(&stored), Some(day.date), &|length| {
            pause(watcher, length);
            !watcher.is_stopping()
        })?;
        let mut reports = Vec::new();
        let is_plain =
            |file: &Arrived| file.flag.as_ref().is_none_or(|flag| flag.is_full.is_none() && flag.date.is_none());
        if arriving.needs_all && !arrivals.fresh.is_empty() && arrivals.fresh.iter().all(is_plain) {
            let mut all = [arrivals.known, arrivals.fresh].concat();
            all.sort_by(|a, b| a.name.cmp(&b.name));
            reports.extend(arriver.load_at_once(&all)?);
        } else {
            arriver.files.put_away(&arrivals.known)?;
            // A flag speaks of its own file alone.
            for files in arrivals.fresh.chunk_by(|a, b| a.flag.is_none() && b.flag.is_none()) {
                arriver.load(files, &mut reports)?;
            }
        }
        if reports.is_empty() {
            let (source, target) = (flow.source_label(), flow.to.connection.label(&arriver.target));
            reports.push(TableReport { source, target, ..TableReport::default() });
        }
        reports[0].notes.extend(arrivals.notes);
        Ok(Loaded::Tables(reports))
    }
}

impl Arriver<'_> {
    fn other_flows(&self) -> impl Iterator<Item = &Flow> {
        self.engine.project.flows.iter().filter(|other| other.name != self.flow.name)
    }

    /// Two flows into one table may have files of one name. A flow keeps the way of naming that it began with.
    fn prefix(&self, record: &Record) -> String {
        let own = format!("{}:", self.flow.name);
        let is_shared = || self.other_flows().any(|other| other.to.label() == self.flow.to.label());
        if record.keys().next().map_or_else(is_shared, |name| name.starts_with(&own)) { own } else { String::new() }
    }

    fn refuse_shared_archive(&self) -> Result<()> {
        let own = self.engine.project.flows.iter().find(|flow| flow.name == self.flow.name).unwrap_or(self.flow);
        let source = &own.from[0].connection;
        let reads_them = |other: &&Flow| other.from.iter().any(|from| from.connection.location == source.location);
        self.other_flows().filter(|_| source.options.archive.is_some()).find(reads_them).map_or(Ok(()), |other| {
            Err(Error::usage(format!("`archive` would move files that the flow {} reads too", other.name))
                .hint("let that flow read this one's target, or remove `archive`"))
        })
    }
    fn stored(&self) -> Result<(Option<Table>, Checkpoint)> {
        let (catalog, connection) = (&self.engine.catalog, &self.flow.to.connection);
        let existing = catalog.describe(connection, &self.target)?.filter(|table| !table.columns.is_empty());
        let checkpoint = existing
            .as_ref()
            .map(|_| Checkpoint::peek(&*catalog.connector(connection)?, &self.target, &self.flow.name));
        Ok((existing, checkpoint.transpose()?.unwrap_or_default()))
    }

    /// Files that share a key are loaded one after another, so that the last wins, as if each had come alone.
    fn load(&self, files: &[Arrived], reports: &mut Vec<TableReport>) -> Result<()> {
        match self.load_at_once(files) {
            Err(error)
                if error.kind == ErrorKind::Duplicate && files.len() > 1 && self.flow.strategy.load == Load::Upsert =>
            {
                files.chunks(files.len().div_ceil(2)).try_for_each(|files| self.load(files, reports))
            }
            loaded => loaded.map(|report| reports.extend(report)),
        }
    }

    fn load_at_once(&self, files: &[Arrived]) -> Result<Option<TableReport>> {
        let (existing, stored) = self.stored()?;
        let mut flow = self.flow.clone();
        let has_key = !flow.strategy.key.is_empty() || existing.as_ref().is_some_and(|table| !table.key.is_empty());
        flow.strategy.load = match (files[0].flag.as_ref().and_then(|flag| flag.is_full), flow.strategy.load) {
            (_, load @ Load::Partition(_)) | (None, load) => load,
            (Some(true), _) => Load::Replace,
            (Some(false), _) if has_key => Load::Upsert,
            (Some(false), _) => Load::Append,
        };
        let (load, label) = (flow.strategy.load.clone(), flow.to.connection.label(&self.target));
        let newest = stored.files.values().filter_map(|file| file.date).max();
        if let Some((own, newest)) = files[0].loaded.date.zip(newest).filter(|(own, newest)| own < newest)
            && matches!(load, Load::Replace | Load::Upsert)
            && !self.options.force
            && !self.options.refresh.is_for_all()
        {
            return Err(Error::failed(format!(
                "{} is of {own}, and {label} has later data, of {newest}",
                files[0].name
            ))
            .hint("--force loads it over that"));
        }
        let is_of_same_day = |(name, file): &(&String, &towpath_files::arrival::Loaded)| {
            file.date.is_some() && file.date == files[0].loaded.date && files.iter().all(|own| own.name != **name)
        };
        if let Some((name, _)) = stored.files.iter().find(is_of_same_day)
            && load == Load::Replace
            && !self.options.force
            && !self.options.refresh.is_for_all()
        {
            return Err(Error::failed(format!("{} would replace {name}, which is of the same date", files[0].name))
                .hint("if it is a further part, its flag file needs `kind=incremental`; --force replaces"));
        }
        let is_unnamed = existing.as_ref().is_some_and(|table| table.position(FILE).is_none());
        if is_unnamed && stored.files.is_empty() && !self.arriving.is_asked_for && self.has_rows(existing.as_ref())? {
            return Err(Error::usage(format!("{label} has rows, but no record of the files that they came from"))
                .hint("set `load: replace` to read all the files on each run, or `load: append` if these files are new to it"));
        }
        let names_files = self.arriving.has_many && !is_unnamed && !matches!(load, Load::Partition(_));
        let batch = Arc::new(Batch::open(self.files.clone(), files, &self.name, names_files)?);
        if batch.is_blank() {
            let notes =
                files.iter().map(|file| format!("{} is empty, and is left for a later run", file.name)).collect();
            return Ok(Some(TableReport {
                source: flow.source_label(),
                target: label,
                notes,
                ..TableReport::default()
            }));
        }
        let feed = Feed::new(
            if let [only] = files { only.name.clone() } else { flow.source_label() },
            false,
            batch.clone(),
            batch.table.clone(),
        );
        let group = Group {
            target: self.target.clone(),
            is_sharded: false,
            feeds: vec![(&self.flow.from[0].connection, feed)],
        };
        let Some(mut job) = self.engine.jobs_of(&flow, vec![group], self.day.date)?.pop() else { return Ok(None) };
        job.is_dated |= files[0].loaded.date.is_some();

        // With no record, any of them may have been loaded before.
        let is_named = names_files && job.input.table().position(FILE).is_some();
        let is_changed = |file: &&Arrived| {
            stored.files.contains_key(&file.name) || (is_named && existing.is_some() && stored.files.is_empty())
        };
        let mut changed: Vec<_> =
            files.iter().filter(|_| self.arriving.has_many).filter(is_changed).map(|file| file.name.clone()).collect();
        if let Some(name) = changed.first().filter(|_| load == Load::Append && !is_named) {
            return Err(Error::failed(format!(
                "{name} has changed since it was loaded, and {label} has no `{FILE}` to tell its rows by"
            ))
            .hint("remove its rows from the table, and give the file another name"));
        }
        changed.retain(|_| is_named);
        let removals = existing
            .filter(|_| load == Load::Upsert && !changed.is_empty())
            .map(|table| self.lost_keys(&job, &table, &changed))
            .transpose()?;
        let mut record = stored.files;
        record.extend(files.iter().map(|file| (file.name.clone(), file.loaded.clone())));
        job.arrival = Some(Arrival { batch, record, follows_load: stored.load, changed, removals });

        let loaded = self.engine.load_jobs(&flow, &[job], self.day, self.options, self.watcher, None)?.pop();
        loaded.iter().try_for_each(|_| self.files.put_away(files))?;
        let note = (files.len() > 1).then(|| format!("read {}", names::counted(files.len() as u64, "file")));
        Ok(loaded
            .map(|table| TableReport { notes: note.into_iter().chain(table.report.notes).collect(), ..table.report }))
    }

    fn with_stored<T>(&self, existing: &Table, work: impl FnOnce(&TargetReader) -> Result<T>) -> Result<T> {
        let (target, label) =
            (self.engine.catalog.connector(&self.flow.to.connection)?, self.flow.to.connection.label(&self.target));
        work(&TargetReader::plain(self.engine, &target, label, existing.clone()))
    }

    fn has_rows(&self, existing: Option<&Table>) -> Result<bool> {
        let Some(existing) = existing else { return Ok(false) };
        self.with_stored(existing, |stored| stored.has_rows())
    }

    /// The stored rows of the changed files whose keys no incoming row has.
    fn lost_keys(&self, job: &Job, existing: &Table, changed: &[String]) -> Result<Spool> {
        let (key, changed) = (
            job.shape(Some(existing), self.day.date)?.delivery.table.key,
            HashSet::<_>::from_iter(changed.iter().map(String::as_bytes)),
        );
        let of_changed = |table: &Table, changes: towpath_core::Changes| {
            let (rows, at) = (changes.rows.clone(), table.require(FILE)?);
            changes.keep(|row| changed.contains(ColumnView::new(rows.column(at), table.columns[at].ty).bytes(row)))
        };
        let stored = self.with_stored(existing, |stored| {
            stored.read(Request { keep: &of_changed, ..Request::of(key.iter().map(String::as_str).chain([FILE])) })
        })?;
        let columns = stored.table().columns[..key.len()].to_vec();
        let (incoming, mut present) =
            (InputReader::new(&job.input, &key, &self.engine.resources, None).read(Request::of(&key))?, HashSet::new());
        for batch in incoming.batches() {
            present.extend(fit::hash_as(&batch?.1.rows, incoming.table(), &columns)?);
        }
        stored.map(|_, changes| {
            let hashes = fit::hash_as(&changes.rows, stored.table(), &columns)?;
            changes.keep(|row| !present.contains(&hashes[row]))
        })
    }
}
