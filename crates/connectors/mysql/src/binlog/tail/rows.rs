//! Decodes the wanted tables' rows, and keeps their order.

use std::mem::take;
use std::sync::Arc;

use hashbrown::HashMap;
use towpath_core::{Commit, Error, Event, Followed, Op, Position, Result};
use towpath_sql::{Pool, write_notes};

use super::schema::{Keeper, Schema};
use super::{Batch, Chunk, Entry, Moment, Transaction, Wanted};
use crate::binlog::groups::Player;
use crate::binlog::gtids::Gtid;
use crate::binlog::table_map::{self, Cell, Stored, table_id};
use crate::binlog::tables::{self, MOST_MAPS, amid_transaction};
use crate::binlog::tracked::Tracked;
use crate::cascades::qualified;
use crate::ddl::Name;
use crate::dialect::MySql;
use crate::packets::{garbled, take_number};

/// A chunk ends with this many entries, or bytes of the log.
const CHUNK: (usize, usize) = (4096, 4 << 20);

pub type Each<'e> = &'e mut dyn FnMut(Chunk) -> Result<()>;

struct Map {
    event: Vec<u8>,
    stored: Option<Vec<Stored>>,
    /// `None` if it is not wanted.
    name: Option<Name>,
    /// Its place among the decoders, once it has had rows.
    decoder: Option<usize>,
}

struct Decoder {
    tracked: Tracked,
    /// Its place among the chunk's batches, if it has rows there.
    batch: Option<usize>,
    absent: Vec<(usize, usize, Option<String>)>,
}

pub struct Rows<'a> {
    pub keeper: Keeper<'a>,
    /// Rows since this was last set to 0.
    pub count: u64,
    maps: HashMap<u64, Map>,
    decoders: Vec<Decoder>,
    /// The chunk's batches, by their decoders.
    filled: Vec<usize>,
    entries: Vec<Entry>,
    bytes: usize,
    /// It has had no entry yet.
    beginning: Option<Transaction>,
    moment: Moment,
    images: [Vec<Cell>; 2],
}

impl<'a> Rows<'a> {
    pub fn new(pool: &'a Pool<MySql>, schema: Arc<Schema>, wanted: Wanted<'a>) -> Result<Self> {
        let (maps, decoders, filled, entries, beginning, moment, images) = Default::default();
        Ok(Self {
            keeper: Keeper::new(pool, schema, wanted)?,
            count: 0,
            maps,
            decoders,
            filled,
            entries,
            bytes: 0,
            beginning,
            moment,
            images,
        })
    }

    fn push(&mut self, entry: Entry) {
        self.entries.extend(self.beginning.take().map(Entry::Begin));
        self.entries.push(entry);
    }

    pub fn flush(&mut self, each: Each<'_>) -> Result<()> {
        let mut batches = Vec::new();
        for at in self.filled.drain(..) {
            let Decoder { tracked, batch, absent } = &mut self.decoders[at];
            let mut odd = take(absent);
            odd.extend(tracked.builder.take_odd().into_iter().map(|(column, row, text)| (row, column, Some(text))));
            odd.sort_unstable();
            *batch = None;
            tracked.builder.flush(&mut |event| {
                let Event::Rows(table, changes) = event else { return Ok(()) };
                batches.push(Batch { table, rows: changes.rows, odd: take(&mut odd) });
                Ok(())
            })?;
        }
        self.bytes = 0;
        if self.entries.is_empty() {
            Ok(())
        } else {
            each(Chunk { batches, entries: take(&mut self.entries), ..Chunk::default() })
        }
    }

    /// It is called between transactions, with no rows waiting.
    pub fn forget_old_maps(&mut self) {
        if self.maps.len() > MOST_MAPS {
            (self.maps, self.decoders) = Default::default();
        }
    }

    fn meet_map(&mut self, event: &[u8]) -> Result<bool> {
        let id = table_id(event).ok_or_else(garbled)?;
        if let Some(map) = self.maps.get(&id).filter(|map| map.event == event) {
            return Ok(map.name.is_some());
        }
        let (name, stored) = table_map::parse(event).ok_or_else(garbled)?;
        let is_wanted = (self.keeper.wanted)(&name.0, Some(&name.1));
        self.maps.insert(id, Map { event: event.to_vec(), stored, name: is_wanted.then_some(name), decoder: None });
        Ok(is_wanted)
    }

    fn take_statement(&mut self, held: &[u8], commit: Commit, each: Each<'_>) -> Result<()> {
        let earlier = self.keeper.schema.clone();
        let definitions = self.keeper.play(held, self.moment, commit.position)?;
        if !Arc::ptr_eq(&earlier, &self.keeper.schema) {
            self.flush(each)?;
            self.decoders.clear();
            self.maps.values_mut().for_each(|map| map.decoder = None);
        }
        definitions.into_iter().for_each(|own| self.push(Entry::Definition(Box::new(own))));
        Ok(())
    }

    fn take_rows(&mut self, kind: u8, body: &[u8], commit: Commit) -> Result<()> {
        let map = table_id(body).and_then(|id| self.maps.get_mut(&id)).ok_or_else(garbled)?;
        let Some(name) = &map.name else { return Ok(()) };
        let unreadable =
            || Error::failed(format!("{} has a column in a format that Towpath cannot read", qualified(name)));
        let stored = map.stored.as_ref().ok_or_else(unreadable)?;
        if map.decoder.is_none() {
            let layout = write_notes(&self.keeper.layout(name, commit.position)?);
            let followed = Followed { name: qualified(name), layout, ..Followed::default() };
            let mut tracked = Tracked::new(followed, name.clone(), self.keeper.is_mariadb, true)?;
            if !tracked.prepare(stored, &mut self.keeper.charsets) {
                return Err(Error::failed(format!("{} had other columns than are known for it, and the binlog does not name them", tracked.name))
                    .hint("start after its last change with --init_position and bootstrap it; or, if it was changed outside the binlog, use --recapture_schema"));
            }
            map.decoder = Some(self.decoders.len());
            self.decoders.push(Decoder { tracked, batch: None, absent: Vec::new() });
        }
        let (at, [first, second], charsets) =
            (map.decoder.unwrap_or_default(), &mut self.images, &mut self.keeper.charsets);
        let Decoder { tracked, batch, absent } = &mut self.decoders[at];
        let op = match kind {
            tables::INSERT => Op::Insert,
            tables::DELETE => Op::Delete,
            _ => Op::Update,
        };
        let mut rows = table_map::Rows::new(&body[8..], op == Op::Update).ok_or_else(garbled)?;
        let mut push = |bytes: &[u8], cells: &[Cell], before: &[Cell], op| {
            let (row, is_absent) = (tracked.builder.batch.rows(), |at: &usize| {
                cells[*at] == Cell::Absent && before.get(*at).is_none_or(|own| *own == Cell::Absent)
            });
            absent.extend((0..cells.len()).filter(is_absent).map(|at| (row, at, None)));
            tracked.push(bytes, cells, before, op, commit, charsets).map(|()| row)
        };
        self.entries.extend(self.beginning.take().map(Entry::Begin));
        while !rows.is_empty() {
            rows.next(0, false, stored, first).ok_or_else(garbled)?;
            let mut row = push(rows.bytes, first, &[], if op == Op::Update { Op::Before } else { op })?;
            if op == Op::Update {
                rows.next(1, kind == tables::PARTIAL_UPDATE, stored, second).ok_or_else(garbled)?;
                row = push(rows.bytes, second, first, op)?;
            }
            let batch = *batch.get_or_insert_with(|| {
                self.filled.push(at);
                self.filled.len() - 1
            });
            self.entries.push(Entry::Row { batch, row, op, moment: self.moment });
            self.count += 1;
        }
        self.bytes += body.len();
        Ok(())
    }
}

impl Player for (&mut Rows<'_>, Each<'_>) {
    const IS_DETAILED: bool = true;

    fn meet_map(&mut self, event: &[u8]) -> Result<bool> {
        self.0.meet_map(event)
    }

    fn wants(&self, id: u64) -> Result<bool> {
        Ok(self.0.maps.get(&id).ok_or_else(amid_transaction)?.name.is_some())
    }

    fn begin(&mut self, xid: Option<u64>, thread: Option<u32>, gtid: Option<&Gtid>) {
        self.0.beginning = Some(Transaction { xid, thread, gtid: gtid.map(Gtid::to_string) });
    }

    fn apply(&mut self, kind: u8, mut body: &[u8], commit: Commit) -> Result<()> {
        let (rows, each) = self;
        match kind {
            tables::MAP => _ = rows.meet_map(body)?,
            tables::MOMENT => {
                let [time, server, offset] = [4, 4, 8].map(|width| take_number(&mut body, width).unwrap_or(0));
                rows.moment = Moment {
                    time: time as u32,
                    server: server as u32,
                    position: Position { offset, ..commit.position },
                };
            }
            tables::QUERY => rows.push(Entry::Query(String::from_utf8_lossy(body).into_owned())),
            tables::STATEMENT => rows.take_statement(body, commit, each)?,
            _ => {
                (rows.entries.len() >= CHUNK.0 || rows.bytes >= CHUNK.1).then(|| rows.flush(each)).transpose()?;
                rows.take_rows(kind, body, commit)?;
            }
        }
        Ok(())
    }

    fn end(&mut self) {
        if self.0.beginning.take().is_none() {
            self.0.entries.push(Entry::End);
        }
    }

    fn miss(&mut self, _position: Position) -> Result<()> {
        Err(Error::failed(
            "an XA transaction has committed that was prepared before the start, so its rows are unknown",
        )
        .hint("start before it, or after it, with --init_position"))
    }
}
