//! Runs a flow's rules for one target table, and keeps in the target what they must remember. What the rules do is `clean`'s to say.

mod changes;
mod guard;
mod matches;
mod rejected;
mod replay;
mod whole;

use std::sync::Arc;
use std::time::Instant;

use chrono::NaiveDate;
use parking_lot::Mutex;
use towpath_clean::dedup::Matches;
use towpath_clean::{Cleaner, Pass, Serials, Setting, Surveyed};
use towpath_core::{Breach, Error, Mode, Result, SOURCE, Severity, Spool, Table, TableName, Zone, names};
use towpath_deliver::{Load, Missing};
use towpath_project::Flow;

pub use changes::Scope;
pub use guard::Ruled;
pub use rejected::Replayed;
pub use replay::Corrections;

use crate::input::{Dropped, Input};
use crate::jobs::Group;
use crate::load::Checkpoint;
use crate::query::RuleQueries;
use crate::reader::TargetReader;
use crate::{Engine, RunOptions};

pub struct Cleaning {
    engine: Engine,
    flow: Flow,
    target: TableName,
    setting: Setting,
    /// The rows are rejected ones, of any date.
    is_replay: bool,
    /// For the columns that came last, with when it was made.
    cleaner: Mutex<Option<(Arc<Cleaner>, Instant)>>,
    serials: Mutex<Option<Serials>>,
    last: Mutex<LastRead>,
}

#[derive(Default)]
struct LastRead {
    pass: Option<Pass>,
    dropped: Dropped,
    /// What the next commit is to keep.
    matches: Option<Matches>,
    count: Option<u64>,
}

impl Engine {
    /// `None` if the flow has no rules.
    pub(crate) fn cleaning(&self, flow: &Flow, target: &TableName, date: NaiveDate) -> Option<Arc<Cleaning>> {
        let setting = Setting {
            rules: flow.rules.clone(),
            queries: Arc::new(RuleQueries { engine: self.clone(), date }),
            on_error: flow.on_error.into(),
            key: flow.strategy.key.clone(),
            is_lenient: flow.has_many_targets() && flow.select.is_none(),
            slice: if let Load::Partition(column) = &flow.strategy.load {
                Some((column.clone(), date.to_epoch_days().into()))
            } else {
                None
            },
            zone: Zone(self.project.timezone),
        };
        let (cleaner, serials, last) = Default::default();
        (!flow.rules.is_empty()).then(|| {
            Arc::new(Cleaning {
                engine: self.clone(),
                flow: flow.clone(),
                target: target.clone(),
                setting,
                is_replay: false,
                cleaner,
                serials,
                last,
            })
        })
    }

    /// All the rows of one of the flow's own tables, in these columns.
    fn stored(&self, flow: &Flow, like: Table) -> Result<Spool> {
        let mut like = Spool::new(like, &self.resources.room);
        if crate::catalog::Catalog::is_unmade(&flow.to.connection) {
            return Ok(like);
        }
        let (target, label) =
            (self.catalog.connector(&flow.to.connection)?, flow.to.connection.label(&like.table().name));
        towpath_capture::stored(&TargetReader::plain(self, &target, label, like.table().clone()), &mut like)
    }

    fn checkpoint(&self, flow: &Flow, target: &TableName) -> Result<Checkpoint> {
        let exists = self.catalog.describe(&flow.to.connection, target)?.is_some();
        if exists {
            Checkpoint::peek(&*self.catalog.connector(&flow.to.connection)?, target, &flow.name)
        } else {
            Ok(Checkpoint::default())
        }
    }
}

/// A rule is passed over in a table that lacks its column, so a misspelled one must not be passed over in all.
pub fn require_columns(flow: &Flow, groups: &[Group]) -> Result<()> {
    if flow.rules.is_empty() || !flow.has_many_targets() || flow.select.is_some() {
        return Ok(());
    }
    let tables: Vec<_> = groups.iter().flat_map(|group| &group.feeds).map(|(_, feed)| feed.table()).collect();
    match flow.rules.expected().into_iter().find(|name| tables.iter().all(|table| table.position(name).is_none())) {
        Some(name) => Err(Error::usage(format!("no table has a column `{name}`"))
            .hint(names::suggest(name, tables.iter().flat_map(Table::column_names)))),
        None => Ok(()),
    }
}

impl Cleaning {
    fn for_replay(&self) -> Arc<Self> {
        let ((cleaner, serials, last), Self { engine, flow, target, setting, .. }) = (Default::default(), self);
        let setting = Setting { slice: None, ..setting.clone() };
        Arc::new(Self {
            engine: engine.clone(),
            flow: flow.clone(),
            target: target.clone(),
            setting,
            is_replay: true,
            cleaner,
            serials,
            last,
        })
    }

    /// The rules for these columns.
    pub fn cleaner(&self, input: &Table) -> Result<Arc<Cleaner>> {
        let mut known = self.cleaner.lock();
        known.take_if(|(cleaner, _)| (&cleaner.input().columns, &cleaner.input().key) != (&input.columns, &input.key));
        if let Some((cleaner, _)) = &*known {
            return Ok(cleaner.clone());
        }
        let cleaner = Cleaner::new(self.setting.clone(), input)?;
        cleaner.check_dedup()?;
        Ok(known.insert((Arc::new(cleaner), Instant::now())).0.clone())
    }

    /// What it makes of a table. If the rules do not fit that, a read says why.
    pub fn output(&self, input: Table) -> Table {
        let Ok(cleaner) = self.cleaner(&input) else { return input };
        let mut output = Table { columns: cleaner.output.columns.clone(), key: cleaner.output.key.clone(), ..input };
        output.notes.iter_mut().filter(|_| self.flow.rules.masks()).for_each(hide_values);
        if self.flow.rules.dedup.as_ref().is_some_and(|dedup| dedup.by.0.iter().all(|name| output.key.contains(name))) {
            output.key.retain(|name| name != SOURCE);
        }
        output
    }

    pub fn rules(&self) -> &towpath_clean::Rules {
        &self.flow.rules
    }

    /// Whether rows with different keys in the source still have different ones.
    pub fn keeps_keys(&self, input: &Table) -> bool {
        let origins = self.cleaner(input).and_then(|cleaner| cleaner.origins(&cleaner.output.key));
        self.flow.rules.dedup.is_none() && origins.is_ok_and(|(_, is_exact)| is_exact)
    }

    /// The flow's key for rows that come of `input`.
    pub fn key(&self, input: &Input, wanted: Vec<String>) -> Result<Vec<String>> {
        let needs_key = matches!(self.flow.strategy.load, Load::Upsert | Load::Model(_));
        let key = match &self.flow.rules.dedup {
            Some(dedup) if dedup.matching.is_some() => wanted,
            Some(dedup) if wanted.is_empty() && needs_key && input.table().key.is_empty() => dedup.by.0.clone(),
            Some(dedup) if dedup.by.0.iter().all(|name| wanted.contains(name)) => wanted,
            _ => input.key_with_source(wanted),
        };
        let (by, table) = (self.flow.rules.dedup.as_ref().map_or(&[][..], |dedup| &dedup.by.0), input.table());
        let keeps = needs_key
            && self.flow.strategy.missing == Missing::Keep
            && !self.flow.strategy.model().is_some_and(|model| model.only_adds());
        let is_in_by = |name: &String| by.iter().any(|own| own.eq_ignore_ascii_case(name));
        if keeps && !by.is_empty() && !(if key.is_empty() { &table.key } else { &key }).iter().all(is_in_by) {
            return Err(Error::usage("a stored row that gives way to a duplicate with another key would stay")
                .hint("set `missing: delete`, or give `key` the columns of `by`"));
        }
        Ok(key)
    }

    pub fn dropped(&self) -> Dropped {
        self.last.lock().dropped
    }

    pub fn checks(&self) -> Vec<(String, Severity)> {
        self.cleaner.lock().as_ref().map(|(cleaner, _)| cleaner.checks()).unwrap_or_default()
    }

    /// The checks of the whole load that the last read fails. With `--force` they only warn.
    pub fn conclude(&self, options: &RunOptions, date: NaiveDate) -> Result<Vec<Breach>> {
        let (cleaner, last) = (self.cleaner.lock().clone(), &mut *self.last.lock());
        let Some(((cleaner, _), pass)) = cleaner.zip(last.pass.take()).filter(|_| self.flow.rules.surveys()) else {
            return Ok(Vec::new());
        };
        let (now, end) =
            (chrono::Utc::now().timestamp_micros(), self.setting.zone.start_of(i64::from(date.to_epoch_days()) + 1));
        let load = Surveyed {
            earlier: &self.engine.checkpoint(&self.flow, &self.target)?.counts,
            now: if options.is_dated { now.min(end) } else { now },
        };
        last.count = Some(pass.rows());
        let soften = |breach: Breach| Breach {
            severity: if options.force { Severity::Warn } else { breach.severity },
            ..breach
        };
        Ok(cleaner.conclude(&pass, &load)?.into_iter().map(soften).collect())
    }

    /// Gives masked rows their serial ids.
    fn numbered(&self, cleaner: &Cleaner, rows: Spool) -> Result<Spool> {
        if self.flow.rules.serial().is_none() {
            return Ok(rows);
        }
        let mut known = self.serials.lock();
        let serials = match &mut *known {
            Some(serials) => serials,
            none => none.insert(Serials::new(&self.engine.stored(&self.flow, Serials::table(self.serials_table()))?)?),
        };
        serials.assign(cleaner, &rows, self.is_replay)
    }

    fn serials_table(&self) -> TableName {
        Flow::hidden_table("serials", &self.target)
    }

    /// From masked rows to those that the flow writes.
    fn finished(&self, cleaner: &Cleaner, masked: Spool) -> Result<Spool> {
        let (masked, all) = (self.numbered(cleaner, masked)?, Vec::from_iter(0..cleaner.output.columns.len()));
        let mut rows = Spool::new(Table { inferred: masked.table().inferred, ..cleaner.output.clone() }, masked.room());
        masked.batches().try_for_each(|batch| rows.push(cleaner.project(batch?.1, &all)?))?;
        Ok(rows)
    }

    /// The number of rows that the table's checkpoint is to note.
    pub fn count(&self) -> Option<u64> {
        self.last.lock().count
    }

    pub fn note_count(&self, count: Option<u64>) {
        self.last.lock().count = count;
    }

    pub fn matched(&self) -> Option<u64> {
        self.last.lock().matches.as_ref().map(|matches| matches.revision)
    }

    /// Gives `write` what must commit with the table.
    pub fn remember(&self, mut write: impl FnMut(&Spool, Mode) -> Result<()>) -> Result<()> {
        let serials = self
            .serials
            .lock()
            .as_ref()
            .map(|serials| serials.pending(self.serials_table(), &self.engine.resources.room))
            .transpose()?;
        serials.filter(|rows| !rows.is_empty()).map(|rows| write(&rows, Mode::Append)).transpose()?;
        let last = self.last.lock();
        last.matches
            .iter()
            .filter(|matches| !matches.rows.is_empty())
            .try_for_each(|matches| write(&matches.rows, Mode::Merge { delete_missing: false }))
    }

    pub fn committed(&self) {
        self.serials.lock().iter_mut().for_each(Serials::committed);
        *self.last.lock() = LastRead::default();
    }
}

/// A note, or a server's or a query's message, may quote a value that is to be masked.
pub fn hide_values(line: &mut String) {
    let opens = |&(at, _): &(usize, &str)| !line[..at].ends_with(char::is_alphanumeric);
    if let Some(start) = line.match_indices(['\'', '"']).find(opens).map(|(at, _)| at + 1) {
        line.replace_range(start..line.rfind(['\'', '"']).filter(|end| *end >= start).unwrap_or(line.len()), "***");
    }
}
