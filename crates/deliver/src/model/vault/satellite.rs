//! A satellite: a row for each state that a key has had. A correction, and late data, are more rows.

use std::collections::BTreeMap;

use serde::Serialize;
use towpath_core::text::times::SECOND;
use towpath_core::{BATCH_ROWS, Changes, Column, Error, Op, Position, Result, SOURCE, Spool, Table, Type};

use super::hash::{self, Nulls};
use super::{LOAD_DATE, RECORD_SOURCE, Vault, business_key};
use crate::model::held::{Held, Row, Values, by_key};
use crate::model::rows::{columns, numbers, push_all, required, unify};
use crate::model::screen::{Duplicates, check_names, named};
use crate::model::{Incoming, Site, Written};

const HASH_DIFF: &str = "hash_diff";
pub const IS_DELETED: &str = "is_deleted";
pub const EFFECTIVE_FROM: &str = "effective_from";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Satellite {
    /// That of its hub or link.
    pub hash_key: String,
    /// The columns that it is the hash of, if they are not the flow's key. The key then drives it.
    pub by: Vec<String>,
    /// `None` for all.
    pub columns: Option<Vec<String>>,
    pub effective: Option<String>,
    pub tracks_deletes: bool,
}

/// A row to insert.
#[derive(Clone, Copy)]
struct Entry {
    values: Row,
    is_deleted: bool,
    /// When it holds from. With no `effective`, that is its load date.
    time: i64,
    load_date: i64,
}

struct Stored<'a>([Values<'a>; 3]);

impl<'a> Stored<'a> {
    fn new(held: &'a Held) -> Self {
        Self([LOAD_DATE, EFFECTIVE_FROM, IS_DELETED].map(|name| held.values(name)))
    }

    /// By time. Of two with one time, the later load counts.
    fn entries(&self, rows: &[Row]) -> BTreeMap<i64, Entry> {
        let [loads, times, deletes] = &self.0;
        let entry = |&values: &Row| {
            let load_date = loads.number(values).unwrap_or(0);
            Entry {
                values,
                is_deleted: deletes.number(values) == Some(1),
                time: times.number(values).unwrap_or(load_date),
                load_date,
            }
        };
        let mut all: Vec<_> = rows.iter().map(entry).collect();
        all.sort_unstable_by_key(|entry| entry.load_date);
        all.into_iter().map(|entry| (entry.time, entry)).collect()
    }
}

/// Each key's last row, unless that is a delete.
pub fn current(stored: &Spool) -> Result<Spool> {
    let mut current = stored.sibling();
    by_key(&[stored], &columns(stored.table(), &stored.table().key)?, |held, groups| {
        let stored = Stored::new(held);
        let lasts = groups
            .iter()
            .filter_map(|rows| stored.entries(rows).into_values().next_back().filter(|last| !last.is_deleted));
        held.copy(&Vec::from_iter(lasts.map(|last| last.values)), &mut current)
    })?;
    Ok(current)
}

/// One key's rows, and those that this load adds.
struct History<'a> {
    diffs: &'a Values<'a>,
    entries: BTreeMap<i64, Entry>,
    /// `None` with no `effective`. Otherwise the next load date that is free.
    load_date: Option<i64>,
    added: &'a mut Vec<Entry>,
}

impl History<'_> {
    fn as_of(&self, time: i64) -> Option<Entry> {
        self.entries.range(..=time).next_back().map(|(_, entry)| *entry)
    }

    fn has(&self, entry: Option<Entry>, values: Option<Row>) -> bool {
        let diff = |row: Row| self.diffs.at(row).map(|(view, at)| view.bytes(at));
        entry.filter(|entry| !entry.is_deleted).map(|entry| diff(entry.values)) == values.map(diff)
    }

    /// A delete repeats the values before it.
    fn insert(&mut self, time: i64, values: Option<Row>) {
        let Some(own) = values.or(self.as_of(time).map(|entry| entry.values)) else { return };
        let entry =
            Entry { values: own, is_deleted: values.is_none(), time, load_date: self.load_date.unwrap_or(time) };
        self.load_date = self.load_date.map(|free| free + 1);
        self.entries.insert(time, entry);
        self.added.push(entry);
    }

    fn see_next(&mut self, time: i64, values: Option<Row>) {
        let last = self.as_of(i64::MAX);
        if !self.has(last, values) {
            self.insert(last.map_or(time, |last| time.max(last.time + 1)), values);
        }
    }

    /// The corrections of a date follow its start by microseconds. `reads` are the dates of whole reads.
    fn see_on(&mut self, date: i64, values: Option<Row>, reads: &[i64], tracks_deletes: bool) {
        let then = self.as_of(date + SECOND);
        if self.has(then, values) {
            return;
        }
        // The next whole read has seen the key as it was without this.
        let next = reads
            .iter()
            .find(|&&read| read > date + SECOND)
            .filter(|&&read| self.as_of(read + SECOND).map(|entry| entry.time) == then.map(|entry| entry.time));
        self.insert(then.map_or(date, |then| date.max(then.time + 1)), values);
        next.filter(|_| tracks_deletes || then.is_some())
            .into_iter()
            .for_each(|&read| self.insert(read, then.filter(|then| !then.is_deleted).map(|then| then.values)));
    }
}

impl Satellite {
    /// The rows with the satellite's own columns, but for its times.
    fn hashed(&self, vault: &Vault, rows: &Spool, site: &Site) -> Result<Spool> {
        let source = rows.table();
        let all = || source.column_names().map(str::to_owned).collect();
        let named_ones = [&self.columns.clone().unwrap_or_else(all)[..], &self.by, self.effective.as_slice()].concat();
        let (mut payload, key) =
            (named_ones.iter().map(|name| named(source, name)).collect::<Result<Vec<_>>>()?, source.key_positions());
        payload.sort_unstable();
        payload.dedup();
        payload.retain(|at| !key.contains(at) && source.columns[*at].name != SOURCE);
        let (places, by) =
            ([&key[..], &payload].concat(), if self.by.is_empty() { business_key(source) } else { self.by.clone() });
        let payload: Vec<_> = payload.iter().map(|&at| source.columns[at].name.clone()).collect();
        let own = source.project(&places).columns.into_iter().map(|column| Column { generated: false, ..column });
        let columns = [hash::column(&self.hash_key)]
            .into_iter()
            .chain(own)
            .chain([hash::column(HASH_DIFF), required(RECORD_SOURCE, Type::Text)]);
        let (mut hashed, label) = (
            site.spool(Table { key: source.key.clone(), ..Table::new(site.to.clone(), columns.collect()) }),
            &site.provenance.source,
        );
        let schema = hashed.table().schema();
        let hash = |at| {
            let batch = rows.batch(at)?;
            let ends = [
                hash::hashes(&batch.rows, source, &payload, Nulls::Omit)?,
                vault.record_sources(&batch.rows, source, label)?,
            ];
            let arrays = [
                &[hash::hashes(&batch.rows, source, &by, Nulls::Mark)?],
                batch.rows.project(&places)?.columns(),
                &ends,
            ]
            .concat();
            let flaws = batch.flaws.iter().map(|flaw| towpath_core::Flaw { column: None, ..flaw.clone() }).collect();
            Ok(Changes { rows: arrow::array::RecordBatch::try_new(schema.clone(), arrays)?, flaws, ..batch })
        };
        crate::model::rows::push_each(&mut hashed, (0..rows.batch_count()).collect(), |&at| hash(at))?;
        Ok(hashed)
    }

    pub fn add(&self, vault: &Vault, incoming: Incoming, site: &mut Site) -> Result<Written> {
        let Incoming { is_whole, is_state, .. } = incoming;
        let (time, is_dated) = site.dating(incoming.time, incoming.is_dated);
        let (mut rows, is_late) = (
            self.hashed(vault, &incoming.rows, site)?,
            is_dated && site.star.latest.is_some_and(|latest| time < latest),
        );
        let mut times = vec![required(LOAD_DATE, Type::Instant)];
        times.extend(self.effective.as_ref().map(|_| required(EFFECTIVE_FROM, Type::Instant)));
        times.extend(self.tracks_deletes.then(|| required(IS_DELETED, Type::Bool)));
        let with_times = |table: &Table| Table { columns: [&table.columns[..], &times].concat(), ..table.clone() };
        check_names(&with_times(rows.table()), "rename the source's with `select`, or leave it out of `columns`")?;
        let kept = site.store.describe(&site.to)?.filter(|_| !site.is_blank);
        if let Some(new) = kept.and_then(|kept| times.iter().find(|column| kept.position(&column.name).is_none())) {
            return Err(Error::usage(format!("the rows that {} has would have no `{}`", site.to, new.name))
                .hint("give this form a satellite of its own, or start anew with --full-refresh --drop-history"));
        }
        let sweeps = is_whole && self.tracks_deletes && !(is_late && self.effective.is_some());
        let mut stored = site.read(with_times(rows.table()), (!sweeps).then_some((&rows, &rows.table().key)))?;
        unify(&mut [&mut rows, &mut stored]);
        let (own, key) = (rows.table(), columns(rows.table(), &rows.table().key)?);
        let mut new = site.spool(Table { key: [&own.key[..], &[LOAD_DATE.to_owned()]].concat(), ..with_times(own) });
        let mut duplicates = Duplicates::default();
        by_key(&[&rows, &stored], &key, |held, groups| {
            let (diffs, loads, stored_rows, mut added) =
                (held.values(HASH_DIFF), held.values(LOAD_DATE), Stored::new(held), Vec::new());
            let effective = self.effective.as_ref().map(|name| held.times(name, site.zone)).transpose()?;
            let (effective, is_dated) = (|row: Row| effective.as_ref()?[row], is_dated && effective.is_none());
            for group in groups.iter() {
                let [incoming, stored] = held.split(group);
                let free = self.effective.as_ref().map(|_| {
                    stored
                        .iter()
                        .filter_map(|&row| loads.number(row))
                        .fold(site.provenance.now, |free, load| free.max(load + 1))
                });
                let mut history =
                    History { diffs: &diffs, entries: stored_rows.entries(stored), load_date: free, added: &mut added };
                let mut rows: Vec<_> = incoming.iter().copied().filter(|&row| !held.is_flawed(row)).collect();
                if rows.iter().all(|&row| held.mark(row).op == Op::Read) {
                    rows.sort_by_key(|&row| effective(row));
                    if rows.windows(2).any(|pair| {
                        effective(pair[0]) == effective(pair[1]) && diffs.text(pair[0]) != diffs.text(pair[1])
                    }) {
                        duplicates.add(held, &key, incoming);
                    }
                }
                let missing = (incoming.is_empty() && sweeps).then_some(None);
                for (at, row) in rows.iter().copied().map(Some).chain(missing).enumerate() {
                    let (mark, next) = (
                        row.map(|row| held.mark(row)).unwrap_or_default(),
                        rows.get(at + 1).map(|&row| held.mark(row)),
                    );
                    let (values, time) = (
                        row.filter(|_| !mark.op.removes()),
                        Some(mark.commit.time).filter(|&own| own != 0).unwrap_or(time),
                    );
                    let is_overtaken = next.is_some_and(|next| {
                        (mark.op, next.op) == (Op::Before, Op::Update)
                            || (self.effective.is_none()
                                && next.commit.position == mark.commit.position
                                && mark.commit.position != Position::default())
                    });
                    match values.and_then(effective) {
                        _ if is_overtaken || (values.is_none() && !self.tracks_deletes) => {}
                        Some(from) => {
                            (!history.has(history.entries.get(&from).copied(), values))
                                .then(|| history.insert(from, values));
                            let is_back = history.entries.range(from..).any(|(_, entry)| entry.is_deleted);
                            (is_back && is_state && !is_late && next.is_none_or(|next| next.op != Op::Read))
                                .then(|| history.see_next(time, values));
                        }
                        None if is_dated => history.see_on(time, values, &site.star.reads, self.tracks_deletes),
                        None => history.see_next(time, values),
                    }
                }
            }
            push_all(&mut new, added.chunks(BATCH_ROWS).collect(), |some| {
                let stamps = times.iter().map(|column| {
                    let of = |entry: &Entry| match column.name.as_str() {
                        LOAD_DATE => entry.load_date,
                        EFFECTIVE_FROM => entry.time,
                        _ => entry.is_deleted.into(),
                    };
                    numbers(column.ty, some.iter().map(|entry| Some(of(entry))))
                });
                own.columns
                    .iter()
                    .map(|column| held.pick(column, some.iter().map(|entry| Some(entry.values))))
                    .chain(stamps)
                    .collect()
            })
        })?;
        duplicates.refuse(self.effective.as_slice()).map_err(|error| {
            error.hint("set `key` to columns that are unique, or keep one row for each key with `select`")
        })?;
        if is_whole || !rows.is_empty() {
            site.note_read(time, is_dated, (is_whole && self.effective.is_none()).then_some(time));
        }
        Ok(Written::append(new))
    }
}
