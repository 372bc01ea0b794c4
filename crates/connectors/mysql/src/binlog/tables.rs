//! Plays a committed transaction's row events on the followed tables.

use std::collections::HashMap;

use towpath_core::{ChangeBuilder, Commit, Error, Event, Followed, Op, Position, Result, Sink};
use towpath_sql::{Pool, Session};

use super::charsets::Charsets;
use super::groups::Player;
use super::layout::Layout;
use super::table_map::{self, Cell, Rows, Stored, table_id};
use super::tracked::Tracked;
use super::values;
use crate::cascades::{self, Cascade};
use crate::ddl::Name;
use crate::dialect::MySql;
use crate::packets::garbled;
use crate::{catalog, types};

/// The kinds of event that a transaction holds.
pub const MAP: u8 = 0;
pub const INSERT: u8 = 1;
pub const UPDATE: u8 = 2;
pub const PARTIAL_UPDATE: u8 = 3;
pub const DELETE: u8 = 4;
pub const STATEMENT: u8 = 5;
pub const MOMENT: u8 = 6;
pub const QUERY: u8 = 7;

const NO_FOREIGN_KEY_CHECKS: u8 = 2;
/// A server that keeps reopening its tables keeps giving them new numbers.
pub const MOST_MAPS: usize = 50_000;

pub struct Tables<'a> {
    pub pool: &'a Pool<MySql>,
    pub tracked: Vec<Tracked>,
    /// Copies of followed tables that may be swapped in for them.
    pub shadows: HashMap<Name, Layout>,
    pub charsets: Charsets<'a>,
    pub watches: Vec<Watch>,
    /// Row changes since this was last set to 0. A long row counts as several.
    pub rows: u64,
    maps: HashMap<u64, Map>,
    /// The server takes names in any case.
    folds_names: bool,
    images: [Vec<Cell>; 2],
}

struct Map {
    event: Vec<u8>,
    stored: Option<Vec<Stored>>,
    tracked: Option<usize>,
    watches: Vec<usize>,
}

/// A parent whose changes reach a followed table.
pub struct Watch {
    pub child: usize,
    pub cascade: Cascade,
    /// Where the columns that are referred to stand. Empty if the parent is hidden from this user.
    positions: Vec<usize>,
    is_unsigned: bool,
}

impl<'a> Tables<'a> {
    pub fn new(pool: &'a Pool<MySql>) -> Self {
        let (tracked, shadows, watches, rows, maps, folds_names, images) = Default::default();
        Self { pool, tracked, shadows, charsets: Charsets::new(pool), watches, rows, maps, folds_names, images }
    }

    pub fn follow(&mut self, tables: Vec<Followed>, keeps_odd_dates: bool) -> Result<()> {
        let mut client = self.pool.lease()?;
        self.folds_names = client.value("SELECT @@lower_case_table_names")?.is_some_and(|setting| setting != "0");
        self.tracked.clear();
        for followed in tables {
            let name = self.folded(cascades::full_name(&mut client, &followed.name)?);
            self.tracked.push(Tracked::new(followed, name, client.is_mariadb, keeps_odd_dates)?);
        }
        self.watch_parents()
    }

    pub fn folded(&self, name: Name) -> Name {
        if self.folds_names { (name.0.to_lowercase(), name.1.to_lowercase()) } else { name }
    }

    pub fn place_of(&self, name: &Name) -> Option<usize> {
        self.tracked.iter().position(|table| table.full_name == *name)
    }

    pub fn watch_parents(&mut self) -> Result<()> {
        let (mut client, mut watches) = (self.pool.lease()?, Vec::new());
        for (child, table) in self.tracked.iter().enumerate() {
            for mut cascade in cascades::reaching(&mut client, &table.full_name)? {
                let parent = match catalog::describe(&mut client, &cascades::qualified(&cascade.parent)) {
                    Err(_) if catalog::is_out_of_sight(&client) => None,
                    described => described?.filter(|parent| parent.notes.is_empty()),
                };
                let parent = parent.unwrap_or_default();
                let positions: Vec<_> = cascade.referred.iter().filter_map(|name| parent.position(name)).collect();
                let is_unsigned = positions.first().is_some_and(|&at| types::is_unsigned(&parent.columns[at]));
                cascade.parent = self.folded(cascade.parent);
                watches.push(Watch { child, cascade, positions, is_unsigned });
            }
        }
        self.watches = watches;
        self.maps.clear();
        Ok(())
    }

    /// Takes in a table map, and says whether its table matters.
    #[inline]
    pub fn meet_map(&mut self, event: &[u8]) -> Result<bool> {
        let id = table_id(event).ok_or_else(garbled)?;
        if self.maps.get(&id).is_none_or(|map| map.event != event) {
            let (name, stored) = table_map::parse(event).ok_or_else(garbled)?;
            let name = self.folded(name);
            let watches = (0..self.watches.len()).filter(|&at| self.watches[at].cascade.parent == name).collect();
            self.maps.insert(id, Map { event: event.to_vec(), stored, tracked: self.place_of(&name), watches });
        }
        self.wants(id)
    }

    #[inline]
    pub fn wants(&self, id: u64) -> Result<bool> {
        let map = self.maps.get(&id).ok_or_else(amid_transaction)?;
        Ok(map.tracked.is_some() || !map.watches.is_empty())
    }

    pub fn doubt_all(&mut self, why: &str, position: Position, each: Sink<'_>) -> Result<()> {
        (0..self.tracked.len())
            .filter(|&at| self.tracked[at].wants(position))
            .try_for_each(|at| each(at, Event::Stale(why.to_owned())))
    }

    /// Emits all that is built. It is called between transactions.
    pub fn flush(&mut self, each: Sink<'_>) -> Result<()> {
        if self.maps.len() > MOST_MAPS {
            self.maps.clear();
        }
        self.tracked.iter_mut().enumerate().try_for_each(|(at, table)| table.flush(&mut |event| each(at, event)))
    }

    #[inline]
    fn apply_rows(&mut self, kind: u8, body: &[u8], commit: Commit, each: Sink<'_>) -> Result<()> {
        let map = table_id(body).and_then(|id| self.maps.get(&id)).ok_or_else(garbled)?;
        let mut own = map.tracked.filter(|&at| self.tracked[at].wants(commit.position));
        let Some(stored) = &map.stored else {
            let affected = own.into_iter().chain(map.watches.iter().map(|&at| self.watches[at].child)).next();
            return affected.map_or(Ok(()), |at| {
                Err(Error::failed(format!("{}, or a table that it refers to, has a column in a format that Towpath cannot read", self.tracked[at].name))
                    .hint("rebuild a table that has times in the format of MySQL 5.5 with ALTER TABLE … FORCE, and run with --full-refresh"))
            });
        };
        if let Some(at) = own.take_if(|at| !self.tracked[*at].prepare(stored, &mut self.charsets)) {
            if self.tracked[at].is_assumed(commit.position) {
                return Err(self.tracked[at].unknown_before_start());
            }
            self.tracked[at]
                .lose("its columns have changed with no statement in the binlog", &mut |event| each(at, event))?;
        }
        let watches = if kind == INSERT || body[6] & NO_FOREIGN_KEY_CHECKS != 0 { &[][..] } else { &map.watches };
        if own.is_none() && watches.is_empty() {
            return Ok(());
        }
        let (is_update, [first, second]) = (kind == UPDATE || kind == PARTIAL_UPDATE, &mut self.images);
        let mut rows = Rows::new(&body[8..], is_update).ok_or_else(garbled)?;
        self.rows += body.len() as u64 / 1024;
        while !rows.is_empty() {
            rows.next(0, false, stored, first).ok_or_else(garbled)?;
            is_update.then(|| rows.next(1, kind == PARTIAL_UPDATE, stored, second).ok_or_else(garbled)).transpose()?;
            self.rows += 1;
            if let Some(at) = own {
                let (table, op) = (
                    &mut self.tracked[at],
                    if is_update {
                        Op::Before
                    } else if kind == INSERT {
                        Op::Insert
                    } else {
                        Op::Delete
                    },
                );
                table.push(rows.bytes, first, &[], op, commit, &mut self.charsets)?;
                is_update
                    .then(|| table.push(rows.bytes, second, first, Op::Update, commit, &mut self.charsets))
                    .transpose()?;
                table.has_had_rows = true;
                if table.builder.is_full() {
                    table.flush(&mut |event| each(at, event))?;
                }
            }
            for watch in watches
                .iter()
                .map(|&at| &self.watches[at])
                .filter(|watch| self.tracked[watch.child].wants(commit.position))
            {
                let event = watch.effect(
                    rows.bytes,
                    stored,
                    first,
                    is_update.then_some(second),
                    commit,
                    &self.tracked[watch.child].builder,
                );
                event.map(|event| each(watch.child, event)).transpose()?;
            }
        }
        Ok(())
    }
}

pub fn amid_transaction() -> Error {
    Error::failed("the binlog is being read from the middle of a transaction")
        .hint("the start must be a position that SHOW BINARY LOG STATUS gave")
}

impl Player for (&mut Tables<'_>, Sink<'_>) {
    #[inline]
    fn meet_map(&mut self, event: &[u8]) -> Result<bool> {
        self.0.meet_map(event)
    }

    #[inline]
    fn wants(&self, id: u64) -> Result<bool> {
        self.0.wants(id)
    }

    #[inline]
    fn apply(&mut self, kind: u8, body: &[u8], commit: Commit) -> Result<()> {
        match kind {
            MAP => self.0.meet_map(body).map(drop),
            STATEMENT => self.0.apply_statement(body, commit, self.1),
            _ => self.0.apply_rows(kind, body, commit, self.1),
        }
    }

    fn miss(&mut self, position: Position) -> Result<()> {
        self.0.doubt_all("an XA transaction that was prepared before the flow began has committed", position, self.1)
    }
}

impl Watch {
    /// What the delete or the update of a parent's row does to the child.
    fn effect(
        &self,
        bytes: &[u8],
        stored: &[Stored],
        old: &[Cell],
        new: Option<&Vec<Cell>>,
        commit: Commit,
        child: &ChangeBuilder,
    ) -> Option<Event> {
        let value = |cells: &[Cell], at: usize| {
            if let Cell::Value(range) = cells.get(at)? { bytes.get(range.clone()) } else { None }
        };
        let stale = || Event::Stale(format!("a foreign key has passed on a change of {}", self.cascade.parent.1));
        if let Some(new) = new {
            let is_same = |&at: &usize| new.get(at) == Some(&Cell::Absent) || value(old, at) == value(new, at);
            return (self.cascade.on_update && (self.positions.is_empty() || !self.positions.iter().all(is_same)))
                .then(stale);
        }
        let erased = || {
            let at = *self.positions.first().filter(|&&at| matches!(stored.get(at), Some(Stored::Integer(_))))?;
            let of =
                (self.cascade.erases_by.clone()?, values::integer(value(old, at)?, self.is_unsigned).try_into().ok()?);
            Some(child.erasure(Some(of), commit))
        };
        self.cascade.on_delete.then(|| erased().unwrap_or_else(stale))
    }
}
