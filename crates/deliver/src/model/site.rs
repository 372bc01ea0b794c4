//! What a model knows of its tables, and how it reaches them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towpath_core::text::times::{self, DAY};
use towpath_core::{
    Column, ColumnView, Comparison, Filter, Keep, Mode, Result, Room, Spool, Table, TableName, Type, Zone,
};

use super::rows::{numbers, sifted};
use super::{Incoming, Model};

/// One model's target.
pub trait Store {
    fn describe(&self, name: &TableName) -> Result<Option<Table>>;

    /// At least the rows that meet `filter`, and that have in some columns the values that a row of `among` has there.
    /// They come in the columns of `like`, widened where needed, and NULL in those that the table lacks.
    fn read(&self, like: Table, among: Option<(&Spool, &[String])>, filter: Filter) -> Result<Spool>;

    /// The same, of the rows that `keep` leaves. It sees them in the table's own types.
    fn read_kept(&self, like: Table, keep: Keep<'_>) -> Result<Spool>;

    /// Publishes the tables in this order, each with the state.
    fn commit(&self, star: &Star, written: Vec<Written>) -> Result<()>;

    /// Another flow's model, as it is now.
    fn site(&self, flow: &str) -> Result<Site<'_>>;

    /// Runs SQL on rows that it knows as `input`. For changes it must work row by row.
    fn query(&self, sql: &str, rows: Spool) -> Result<Spool>;

    /// Has a dimension [infer](super::Dimension::infer) members.
    fn infer(&self, flow: &str, keys: Spool) -> Result<()>;
}

/// What commits with a model's tables.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Star {
    pub kind: String,
    /// Grows with each commit. A companion with a higher one than the main table's is from a run that was killed.
    pub revision: u64,
    /// The revision that each companion should have.
    pub companions: BTreeMap<String, u64>,
    /// The first and last revisions of each run that never reached the main table.
    pub void: Vec<(u64, u64)>,
    /// The companions must be worked out anew.
    pub is_torn: bool,
    /// It is that of the first commit.
    pub is_first: bool,
    pub recipe: String,
    /// The start of the run that began it from nothing.
    pub emptied_by: i64,
    /// The incoming columns and their key.
    pub source: Shape,
    /// Those columns, less the ones that the stored rows are still to get values for.
    pub settled: Vec<String>,

    /// A dimension's facts must all be keyed again when this changes.
    pub life: String,
    /// The last revision that moved any fact to another key.
    pub moved: u64,
    /// The revision of its table of matches.
    pub matched: u64,
    pub last_key: i64,
    pub last_row_key: i64,
    /// The time of the first whole read of each day.
    pub reads: Vec<i64>,
    /// The latest time of any read, and that of the last one if the user gave it.
    pub latest: Option<i64>,
    pub last_dated: Option<i64>,
    /// That of the last read with no date.
    pub last_undated: Option<i64>,
    /// The columns of which it keeps versions.
    pub tracked: Vec<String>,

    /// A fact table's columns.
    pub facts: Shape,
    /// How far each of its roles has followed its dimension.
    pub keyed: BTreeMap<String, Keyed>,
    /// The last day that a periodic snapshot reaches, and the first that retention has kept.
    pub horizon: Option<i64>,
    pub cutoff: Option<i64>,
    /// The tables of combinations that it has made.
    pub combinations: Vec<String>,

    /// For each flow of a hub or a link, the columns that it hashes.
    pub hashed: BTreeMap<String, Vec<String>>,

    /// For each of an aggregate's `by` that is a dimension's: the fact's key for that, and the column.
    pub joined: Vec<Option<(String, String)>>,
    /// Some of its facts have no member there.
    pub has_orphans: bool,
    /// Stands for the tables that it was worked out from, as they were before that.
    pub basis: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keyed {
    /// Stands for the dimension's life, and for the role's settings.
    pub basis: String,
    pub revision: u64,
    #[serde(default)]
    pub matched: u64,
}

/// A table's columns in our own types, which its target may not tell apart.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<(String, String)>,
    pub key: Vec<String>,
}

impl Shape {
    pub fn of(table: &Table) -> Self {
        let columns = table.columns.iter().map(|column| (column.name.clone(), column.ty.to_string()));
        Self { columns: columns.collect(), key: table.key.clone() }
    }

    pub fn table(&self, name: &TableName) -> Table {
        let columns = self.columns.iter().map(|(name, ty)| Column::new(name, ty.parse().unwrap_or(Type::Text)));
        Table { key: self.key.clone(), ..Table::new(name.clone(), columns.collect()) }
    }
}

impl Star {
    pub fn rename(&mut self, renames: &[(String, String)]) {
        let shapes = [&mut self.source, &mut self.facts].into_iter();
        let names = shapes.flat_map(|shape| shape.columns.iter_mut().map(|(name, _)| name).chain(&mut shape.key));
        for name in names.chain(&mut self.settled).chain(&mut self.tracked) {
            renames.iter().find(|(old, _)| old == name).into_iter().for_each(|(_, new)| name.clone_from(new));
        }
    }
}

/// One table's part of a commit. In a merge, every row differs from the stored one.
pub struct Written {
    pub rows: Spool,
    pub mode: Mode,
    /// Rows whose keys are to be deleted.
    pub removals: Option<Spool>,
    pub partition_by: Option<String>,
    /// The rows are all stored already, and bring only some of their columns.
    pub are_stored: bool,
    /// What a user should know about it.
    pub notes: Vec<String>,
}

impl Written {
    pub fn merge(rows: Spool, removals: Option<Spool>) -> Self {
        Self {
            rows,
            mode: Mode::Merge { delete_missing: false },
            removals,
            partition_by: None,
            are_stored: false,
            notes: Vec::new(),
        }
    }

    pub fn append(rows: Spool) -> Self {
        Self { mode: Mode::Append, ..Self::merge(rows, None) }
    }

    pub fn replace(rows: Spool) -> Self {
        Self { mode: Mode::Replace, ..Self::merge(rows, None) }
    }
}

/// Rows that `verify` objects to, with the key that tells them.
pub struct Finding {
    pub kind: &'static str,
    pub rows: Spool,
}

/// What the audit dimension says of a load.
#[derive(Clone, Default)]
pub struct Provenance {
    pub flow: String,
    pub source: String,
    pub run: Option<i64>,
    pub project_version: String,
    /// In days and microseconds since 1970.
    pub business_date: i64,
    pub now: i64,
    /// The day that a periodic snapshot is to reach.
    pub today: i64,
    pub quality: Quality,
}

/// What a flow's rules have made of the rows of a load.
#[derive(Clone, Default)]
pub struct Quality {
    pub rows_filtered: u64,
    pub rows_merged: u64,
    pub rows_warned: u64,
    /// The names of those that have failed.
    pub checks: Vec<String>,
}

pub struct Site<'a> {
    pub store: Box<dyn Store + 'a>,
    pub model: &'a Model,
    pub to: TableName,
    pub star: Star,
    pub zone: Zone,
    pub room: Room,
    pub provenance: Provenance,
    /// The main table does not exist, or its rows are to be discarded.
    pub is_blank: bool,
    /// It has rows that this flow has not written.
    pub is_adopted: bool,
    /// Nothing stored is taken to be right.
    pub is_thorough: bool,
    /// The user has said to go on where history would be lost.
    pub is_forced: bool,
    /// Some fact looks its keys up here.
    pub is_referenced: bool,
    /// The source is about to be read again, for the values of a column that is new.
    pub awaits_values: bool,
    /// More of the first snapshot is to come.
    pub awaits_rows: bool,
    /// `Some` while verifying.
    pub findings: Option<Vec<Finding>>,
}

impl Site<'_> {
    pub(super) fn spool(&self, table: Table) -> Spool {
        Spool::new(table, &self.room)
    }

    pub(super) fn no_rows(&self) -> Incoming {
        Incoming::changes(self.spool(self.star.source.table(&self.to)), self.provenance.now)
    }

    pub(super) fn read(&self, like: Table, among: Option<(&Spool, &[String])>) -> Result<Spool> {
        self.read_where(like, among, Filter::default())
    }

    /// Exactly the rows that have a key of `among`, or all.
    pub(super) fn read_among(&self, like: Table, among: Option<&Spool>) -> Result<Spool> {
        let Some(among) = among else { return self.read(like, None) };
        sifted(&self.read(like, Some((among, &among.table().key)))?, among, &among.table().key, true)
    }

    /// A read's time, and whether it may be late. A run with no date is for the day before it, so a run for that day is the next.
    pub(super) fn dating(&self, time: i64, is_dated: bool) -> (i64, bool) {
        let follows = |&last: &i64| is_dated && time <= last && self.zone.day_of(time) + 1 >= self.zone.day_of(last);
        self.star.last_undated.filter(follows).map_or((time, is_dated), |last| (last + 1, false))
    }

    /// `whole` is the time from which it stands for every key, if it does.
    pub(super) fn note_read(&mut self, time: i64, is_dated: bool, whole: Option<i64>) {
        let Self { star, zone, .. } = self;
        if let Some(whole) = whole {
            let at = star.reads.partition_point(|&read| read <= whole);
            star.reads[..at]
                .last()
                .is_none_or(|&last| zone.day_of(last) != zone.day_of(whole))
                .then(|| star.reads.insert(at, whole));
        }
        (star.latest, star.last_dated) = (star.latest.max(Some(time)), is_dated.then_some(time));
        star.last_undated = star.last_undated.max((!is_dated).then_some(time));
    }

    pub(super) fn read_where(&self, like: Table, among: Option<(&Spool, &[String])>, filter: Filter) -> Result<Spool> {
        if self.is_blank { Ok(self.spool(like)) } else { self.store.read(like, among, filter) }
    }

    /// At least the rows whose time in a column is before an instant, or else not before it, in whatever zone.
    pub(super) fn time_filter(
        &self,
        table: &TableName,
        column: &str,
        comparison: Comparison,
        instant: i64,
    ) -> Result<Filter> {
        let day = instant.div_euclid(DAY) + if comparison == Comparison::Less { 2 } else { -2 };
        let stored = self.store.describe(table)?.and_then(|table| table.column(column).cloned());
        let Some(Column { name, ty, .. }) =
            stored.filter(|column| column.ty.has_date() && times::MICROS.contains(&day.saturating_mul(DAY)))
        else {
            return Ok(Filter::default());
        };
        let value = numbers(ty, [Some(if ty == Type::Date { day } else { day * DAY })])?;
        Ok(Filter::compare(&name, comparison, ColumnView::new(&value, ty).text(0).unwrap_or_default()))
    }

    /// That of the commit in hand.
    pub(super) fn revision(&self) -> u64 {
        self.star.revision + 1
    }

    pub(super) fn find(&mut self, kind: &'static str, rows: Spool) {
        self.findings.iter_mut().zip([rows]).for_each(|(findings, rows)| findings.push(Finding { kind, rows }));
    }

    pub fn commit(&mut self, mut written: Vec<Written>) -> Result<()> {
        let main = self.model.main_table(&self.to);
        if written.iter().all(|table| table.rows.table().name != main) {
            let partition_by = if let Model::Fact(fact) = self.model {
                fact.partition.clone().filter(|_| main == self.to)
            } else {
                None
            };
            written.extend(
                self.store.describe(&main)?.map(|table| Written { partition_by, ..Written::append(self.spool(table)) }),
            );
        }
        written.sort_by_key(|table| table.rows.table().name == main);
        (self.star.revision, self.star.is_first) = (self.star.revision + 1, self.is_blank);
        for table in &mut written {
            if self.is_blank {
                (table.mode, table.removals) = (Mode::Replace, None);
            }
            let name = &table.rows.table().name;
            self.star.companions.extend((*name != main).then(|| (name.name.clone(), self.star.revision)));
        }
        self.store.commit(&self.star, written)?;
        (self.is_blank, self.is_adopted) = (false, false);
        Ok(())
    }
}
