//! The messages of `pgoutput`, as events of the followed tables.

use std::collections::HashMap;

use towpath_core::{ChangeBuilder, Commit, Error, Event, Followed, Op, Position, Result, Sink, TableName};
use towpath_sql::{Pool, Session, read_notes, write_notes};

use super::layout::{self, Attribute, Layout};
use super::tuples::{Tuples, take, take_name};
use super::{before, slot};
use crate::catalog;
use crate::client::Client;
use crate::dialect::Postgres;
use crate::types::EPOCH_MICROS;

type Emit<'a> = &'a mut dyn FnMut(Event) -> Result<()>;

pub struct Tracked {
    pub name: TableName,
    position: Position,
    layout: Layout,
    builder: ChangeBuilder,
    /// The names and types of the last Relation message, until a change that counts shows them to be in force.
    announced: Option<Vec<(String, (u32, i32))>>,
    /// For each listed column, whether it is of the replica identity.
    identity: Vec<bool>,
    /// Its changes cannot be read until it has joined again.
    is_lost: bool,
    /// A partition that the layout lacks has been written. It may be gone again by the time that the catalog is asked.
    has_new_partition: bool,
    pub is_newer_than_catalog: bool,
}

impl Tracked {
    pub fn new(Followed { name, position, layout }: Followed) -> Result<Self> {
        let layout: Layout = read_notes(&layout)?;
        let (announced, identity, is_lost, has_new_partition, is_newer_than_catalog) = Default::default();
        let builder = ChangeBuilder::new(layout.table(&name));
        Ok(Self {
            name,
            position,
            layout,
            builder,
            announced,
            identity,
            is_lost,
            has_new_partition,
            is_newer_than_catalog,
        })
    }

    fn lose(&mut self, why: &str, emit: Emit<'_>) -> Result<()> {
        self.is_lost = true;
        emit(Event::Lost(why.to_owned()))
    }

    fn change_to(&mut self, next: Layout, emit: Emit<'_>) -> Result<()> {
        if next == self.layout {
            return Ok(());
        }
        let (table, mut renames) = (next.table(&self.name), Vec::new());
        for column in next.live() {
            let why = match self.layout.live().find(|old| old.number == column.number) {
                Some(old) => {
                    renames.extend((old.name != column.name).then(|| (old.name.clone(), column.name.clone())));
                    continue;
                }
                None if column.is_filled || column.generated => "was added with a value",
                None if self.layout.live().any(|old| old.name == column.name) => "was dropped and added again",
                None => continue,
            };
            emit(Event::Stale(format!("`{}` {why}", column.name)))?;
        }
        if table != *self.builder.table {
            self.builder.flush(emit)?;
            self.builder = ChangeBuilder::new(table.clone());
            emit(Event::Altered { table, renames })?;
        }
        self.layout = next;
        emit(Event::Layout(write_notes(&self.layout)))
    }

    /// Takes in what the catalog said at a position that the stream has now passed.
    pub fn meet_catalog(&mut self, now: Option<Layout>, emit: Emit<'_>) -> Result<()> {
        let Some(now) = now else { return emit(Event::Stale("it was dropped".to_owned())) };
        if now.oid != self.layout.oid {
            return self.lose("another table has taken its name", emit);
        }
        if now.parts != self.layout.parts {
            emit(Event::Stale("its partitions, or its place in the publication, have changed".to_owned()))?;
        }
        if now.file != self.layout.file && now.versions != self.layout.versions {
            emit(Event::Stale("it was rewritten by an ALTER TABLE".to_owned()))?;
        }
        let columns =
            if self.is_newer_than_catalog || self.is_lost { self.layout.columns.clone() } else { now.columns.clone() };
        self.change_to(Layout { columns, sight: self.layout.sight.clone(), ..now }, emit)
    }

    fn meet_announcement(&mut self, client: &mut Client, publication: &str, emit: Emit<'_>) -> Result<()> {
        let Some(listed) = self.announced.take() else { return Ok(()) };
        if std::mem::take(&mut self.has_new_partition) {
            emit(Event::Stale("its partitions have changed".to_owned()))?;
        }
        let known = self.layout.live().filter(|column| !column.generated).map(|column| (&column.name, &column.ty));
        if known.eq(listed.iter().map(|(name, ty)| (name, ty))) {
            return Ok(());
        }
        let now = layout::read(client, std::slice::from_ref(&self.name), publication)?.pop().flatten();
        let columns = now.filter(|now| now.oid == self.layout.oid).and_then(|now| self.layout.between(&now, &listed));
        let Some(mut columns) = columns else { return self.lose("its columns have changed beyond recognition", emit) };
        for Attribute { ty: (ty, modifier), declared, .. } in
            columns.iter_mut().filter(|column| column.declared.is_empty())
        {
            let sql = format!("SELECT format_type(oid, {modifier}), typtype = 'd' FROM pg_type WHERE oid = {ty}");
            *declared = match client.query(&sql)?.pop() {
                Some(found) if found[1] == "t" => catalog::base_type(client, &ty.to_string())?,
                found => found.map_or("text".to_owned(), |found| found[0].clone()),
            };
        }
        self.is_newer_than_catalog = true;
        self.change_to(Layout { columns, ..self.layout.clone() }, emit)
    }
}

/// What one read works with.
pub struct Reading<'a, 'e> {
    pub pool: &'a Pool<Postgres>,
    pub slot: &'a str,
    pub tables: &'a mut [Tracked],
    pub each: Sink<'e>,
}

pub struct Stream {
    client: Client,
    state: State,
    confirmed: Position,
}

struct State {
    position: Position,
    /// The open transaction and its number.
    open: Option<(Commit, u32)>,
    /// The followed tables' places, by their OIDs.
    places: HashMap<u32, usize>,
    /// The table that was announced since the last change. Its partition would be next.
    root: Option<usize>,
    tuples: Tuples,
    rows: u64,
}

fn garbled() -> Error {
    Error::failed("the server sent a change that cannot be read")
}

impl Stream {
    pub fn open(pool: &Pool<Postgres>, slot: &str, position: Position, confirmed: Position) -> Result<Self> {
        let start = super::Notation::Lsn.show(Position { offset: position.offset + 1, ..position });
        let command =
            format!("START_REPLICATION SLOT {slot} LOGICAL {start} (proto_version '1', publication_names '{slot}')");
        let mut waits = 0..slot::RELEASE_WAITS / 5;
        loop {
            let mut client = Client::connect(&pool.dialect.address, true)?;
            // A large commit in the target must not time the stream out.
            client.execute("SET wal_sender_timeout = 0")?;
            let tuples = Tuples::new(&mut client)?;
            match client.start_copy(&command) {
                Err(error) if error.message.contains("is active") && waits.next().is_some() => {
                    std::thread::sleep(std::time::Duration::from_millis(100))
                }
                started => {
                    started?;
                    // Now that no one else can move the slot. The server would skip ahead without a word.
                    slot::Slot { name: slot.to_owned() }.check_reaches(&mut *pool.lease()?, position)?;
                    let state = State { position, open: None, places: HashMap::new(), root: None, tuples, rows: 0 };
                    return Ok(Self { client, state, confirmed });
                }
            }
        }
    }

    pub fn confirm(&mut self, position: Position) -> Result<()> {
        self.confirmed = position;
        self.report(false)
    }

    fn report(&mut self, wants_reply: bool) -> Result<()> {
        let [received, safe] =
            [self.state.position, self.confirmed].map(|position| (position.offset + 1).to_be_bytes());
        self.client.send_copy(&[b"r", &received[..], &safe, &safe, &[0; 8], &[wants_reply.into()]].concat())
    }

    pub fn read(&mut self, reading: &mut Reading, head: Position, most_rows: u64) -> Result<Position> {
        self.state.rows = 0;
        self.report(true)?;
        while self.state.open.is_some() || (self.state.position < head && self.state.rows < most_rows) {
            match self.client.receive_copy()? {
                [b'w', message @ ..] => self.state.take(message.get(24..).ok_or_else(garbled)?, reading)?,
                // The server says how far it has read when it has nothing more, unless it has been told that already.
                [b'k', keepalive @ ..] => {
                    let read_to = before(u64::from_be_bytes(take(&mut &*keepalive).ok_or_else(garbled)?));
                    if self.state.open.is_none() {
                        self.state.position = self.state.position.max(read_to);
                    }
                    self.report(false)?;
                }
                _ => {}
            }
        }
        for (at, table) in reading.tables.iter_mut().enumerate() {
            table.builder.flush(&mut |event| (reading.each)(at, event))?;
        }
        Ok(self.state.position)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.client.end_copy();
    }
}

impl State {
    #[inline]
    fn take(&mut self, message: &[u8], reading: &mut Reading) -> Result<()> {
        let (&tag, mut body) = message.split_first().ok_or_else(garbled)?;
        match tag {
            b'B' => {
                let mut begin = || {
                    let position = Position { offset: u64::from_be_bytes(take(&mut body)?), ..Position::default() };
                    let time = i64::from_be_bytes(take(&mut body)?) + EPOCH_MICROS;
                    Some((Commit { position, time }, u32::from_be_bytes(take(&mut body)?)))
                };
                self.open = Some(begin().ok_or_else(garbled)?);
            }
            b'C' => {
                let end = body.get(9..).and_then(|mut rest| take(&mut rest)).ok_or_else(garbled)?;
                (self.position, self.open) = (before(u64::from_be_bytes(end)), None);
            }
            b'R' => self.announce(body, reading.tables).ok_or_else(garbled)?,
            b'I' | b'U' | b'D' => {
                let oid = u32::from_be_bytes(take(&mut body).ok_or_else(garbled)?);
                let Some((at, commit)) = self.wanted(oid, reading)? else { return Ok(()) };
                let (table, op) = (
                    &mut reading.tables[at],
                    [Op::Insert, Op::Update, Op::Delete][usize::from(tag == b'U') + 2 * usize::from(tag == b'D')],
                );
                self.tuples.push(body, op, commit, &table.identity, &mut table.builder).ok_or_else(garbled)?;
                self.rows += 1 + body.len() as u64 / 1024;
                if table.builder.is_full() {
                    table.builder.flush(&mut |event| (reading.each)(at, event))?;
                }
            }
            b'T' => {
                for oid in body.get(5..).ok_or_else(garbled)?.as_chunks().0 {
                    let Some((at, commit)) = self.wanted(u32::from_be_bytes(*oid), reading)? else { continue };
                    (reading.each)(at, reading.tables[at].builder.erasure(None, commit))?;
                }
            }
            // A type's name, a transaction's origin, or a message.
            b'Y' | b'O' | b'M' => {}
            other => {
                return Err(Error::failed(format!(
                    "the server sent a message `{}`, which Towpath does not know",
                    char::from(other)
                )));
            }
        }
        Ok(())
    }

    fn announce(&mut self, mut body: &[u8], tables: &mut [Tracked]) -> Option<()> {
        let oid = u32::from_be_bytes(take(&mut body)?);
        let found = tables.iter().position(|table| table.layout.oid == oid);
        let root = std::mem::replace(&mut self.root, found);
        let Some(at) = found else {
            if let Some((root, (commit, _))) = root.map(|at| &mut tables[at]).zip(self.open) {
                root.has_new_partition |= commit.position > root.position && !root.layout.has_partition(oid);
            }
            return Some(());
        };
        let (_schema, _name, [_identity, count @ ..]) =
            (take_name(&mut body)?, take_name(&mut body)?, take::<3>(&mut body)?);
        let columns = (0..u16::from_be_bytes(count)).map(|_| {
            let ([flags], name) = (take(&mut body)?, take_name(&mut body)?);
            Some(((name, (u32::from_be_bytes(take(&mut body)?), i32::from_be_bytes(take(&mut body)?))), flags & 1 == 1))
        });
        let (listed, identity) = columns.collect::<Option<(Vec<_>, Vec<_>)>>()?;
        (tables[at].announced, tables[at].identity) = (Some(listed), identity);
        self.places.insert(oid, at);
        Some(())
    }

    /// The place of a table whose change in the open transaction the target lacks.
    #[inline]
    fn wanted(&mut self, oid: u32, reading: &mut Reading) -> Result<Option<(usize, Commit)>> {
        self.root = None;
        let (Some(&at), Some((commit, number))) = (self.places.get(&oid), self.open) else { return Ok(None) };
        let table = &mut reading.tables[at];
        if commit.position <= table.position
            || table.layout.sight.as_ref().is_some_and(|sight| sight.saw(number, commit.position))
        {
            return Ok(None);
        }
        if table.announced.is_some() && !table.is_lost {
            table
                .meet_announcement(&mut *reading.pool.lease()?, reading.slot, &mut |event| (reading.each)(at, event))?;
        }
        Ok((!table.is_lost).then_some((at, commit)))
    }
}
