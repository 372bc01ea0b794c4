//! Logical replication, through one slot and one publication for each flow.

mod layout;
mod slot;
mod stream;
mod tuples;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use towpath_core::{
    Cursor, Emit, Error, Followed, Joining, Log, Notation, Owner, Position, Result, ScanRequest, Sink, Table, TableName,
};
use towpath_sql::{Dialect, Pool, Session, read_notes, select, write_notes};

pub use slot::uninstall;

use crate::catalog;
use crate::dialect::Postgres;
use layout::{Layout, Sight};
use slot::Slot;
use stream::{Stream, Tracked};

/// How often the catalog is asked for the changes that send no message.
const INSPECT_EVERY: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Token {
    /// The server's system identifier and the database's name.
    database: String,
}

pub struct Replication<'a> {
    pool: &'a Pool<Postgres>,
    slot: Slot,
    cursor: Cursor,
    /// The target has all that is up to here.
    confirmed: Position,
    tables: Vec<Tracked>,
    stream: Option<Stream>,
    next_inspection: Instant,
    /// The position after the catalog was last asked, and what it said.
    inspection: Option<(Position, Vec<Option<Layout>>)>,
}

/// The position of the last commit that starts before this place in the WAL.
fn before(lsn: u64) -> Position {
    Position { offset: lsn.saturating_sub(1), ..Position::default() }
}

impl<'a> Replication<'a> {
    pub fn new(pool: &'a Pool<Postgres>, owner: &Owner) -> Self {
        let (cursor, confirmed, tables, stream, inspection) = Default::default();
        Self {
            pool,
            slot: Slot::of(owner),
            cursor,
            confirmed,
            tables,
            stream,
            next_inspection: Instant::now(),
            inspection,
        }
    }

    fn start_from(&mut self, position: Position) -> Result<Cursor> {
        let database = self
            .pool
            .lease()?
            .value("SELECT system_identifier || ' ' || current_database() FROM pg_control_system()")?;
        self.cursor = Cursor { position, token: write_notes(&Token { database: database.unwrap_or_default() }) };
        self.confirmed = position;
        Ok(self.cursor.clone())
    }
}

impl Log for Replication<'_> {
    fn check(&mut self, tables: &[Table]) -> Result<()> {
        self.slot.check(&mut *self.pool.lease()?, tables)
    }

    fn footprint(&self) -> Vec<String> {
        vec![
            format!("creates the publication and the replication slot {}", self.slot.name),
            "the server keeps its WAL until the flow has loaded it, so run the flow or uninstall it".to_owned(),
        ]
    }

    fn begin(&mut self, start: Option<&str>) -> Result<Cursor> {
        if start.is_some() {
            return Err(Error::usage("`start` is for MySQL; a new slot of PostgreSQL's has no past"));
        }
        self.stream = None;
        let lsn = self.slot.create(&mut *self.pool.lease()?)?;
        self.start_from(before(lsn))
    }

    fn resume(&mut self, cursor: &Cursor) -> Result<Cursor> {
        let (stored, own) = (read_notes::<Token>(&cursor.token)?, self.start_from(cursor.position)?);
        if own.token != write_notes(&stored) {
            return Err(slot::lost("the source is not the database that this flow has read so far"));
        }
        self.slot.check_reaches(&mut *self.pool.lease()?, cursor.position).map(|()| own)
    }

    fn join(&mut self, tables: &[Table], how: Joining) -> Result<Vec<Option<(Table, Followed)>>> {
        self.stream = None;
        let mut client = self.pool.lease()?;
        let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
        let is_new = self.slot.publish(&mut client, tables)? || how == Joining::First;
        // What a transaction wrote before its table was published is in no stream, so a snapshot must see it.
        slot::await_writers(&mut client, &names, is_new)?;
        loop {
            let layouts = layout::read(&mut client, &names, &self.slot.name)?;
            let position = before(slot::flushed(&mut client)?);
            slot::await_writers(&mut client, &names, false)?;
            let described =
                names.iter().map(|name| catalog::describe(&mut client, name)).collect::<Result<Vec<_>>>()?;
            if layouts == layout::read(&mut client, &names, &self.slot.name)? {
                let joined = |(table, layout): (Option<Table>, Option<Layout>)| {
                    let followed =
                        Followed { name: table.as_ref()?.name.clone(), position, layout: write_notes(&layout?) };
                    Some((table?, followed))
                };
                return Ok(described.into_iter().zip(layouts).map(joined).collect());
            }
        }
    }

    fn retain(&mut self, tables: &[TableName], _schemas: &[Option<String>]) -> Result<()> {
        self.slot.publish_only(&mut *self.pool.lease()?, tables)
    }

    fn read_exactly(&mut self, request: &ScanRequest, followed: &mut Followed, emit: Emit<'_>) -> Result<()> {
        let mut client = self.pool.lease()?;
        // The lock comes before the snapshot, as TRUNCATE and a rewrite would show that one an empty table.
        let snapshot = client.value(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK {} IN ACCESS SHARE MODE; SELECT txid_current_snapshot()",
            Postgres::table(&request.table.name)
        ))?;
        let until = before(slot::flushed(&mut *self.pool.lease()?)?);
        let layout =
            Layout { sight: Sight::parse(&snapshot.unwrap_or_default(), until), ..read_notes(&followed.layout)? };
        followed.layout = write_notes(&layout);
        client.read(&select::<Postgres>(&request.table), request, emit)
    }

    fn follow(&mut self, tables: Vec<Followed>) -> Result<()> {
        self.tables = tables.into_iter().map(Tracked::new).collect::<Result<_>>()?;
        (self.stream, self.inspection, self.next_inspection) = (None, None, Instant::now());
        Ok(())
    }

    fn head(&mut self) -> Result<Position> {
        let (mut client, started) = (self.pool.lease()?, Instant::now());
        let is_due = self.inspection.is_none() && started >= self.next_inspection;
        let names: Vec<_> = self.tables.iter().filter(|_| is_due).map(|table| table.name.clone()).collect();
        let layouts = is_due.then(|| layout::read(&mut client, &names, &self.slot.name)).transpose()?;
        let head = before(slot::flushed(&mut client)?);
        if let Some(layouts) = layouts {
            self.tables.iter_mut().for_each(|table| table.is_newer_than_catalog = false);
            (self.inspection, self.next_inspection) =
                (Some((head, layouts)), Instant::now() + INSPECT_EVERY.max(started.elapsed() * 20));
        }
        Ok(head)
    }

    fn read(&mut self, head: Position, most_rows: u64, each: Sink<'_>) -> Result<Cursor> {
        if self.cursor.position < head {
            let stream = match &mut self.stream {
                Some(stream) => stream,
                none => none.insert(Stream::open(self.pool, &self.slot.name, self.cursor.position, self.confirmed)?),
            };
            let mut reading =
                stream::Reading { pool: self.pool, slot: &self.slot.name, tables: &mut self.tables, each };
            self.cursor.position = stream.read(&mut reading, head, most_rows)?;
        }
        if let Some((_, layouts)) = self.inspection.take_if(|(position, _)| *position <= self.cursor.position) {
            for (at, (table, layout)) in self.tables.iter_mut().zip(layouts).enumerate() {
                table.meet_catalog(layout, &mut |event| each(at, event))?;
            }
        }
        Ok(self.cursor.clone())
    }

    fn confirm(&mut self) -> Result<()> {
        self.confirmed = self.cursor.position;
        self.stream.as_mut().map_or(Ok(()), |stream| stream.confirm(self.confirmed))
    }

    /// The catalog is asked here too, with more to go on.
    fn agrees(&self, _table: usize, _described: &Table) -> bool {
        true
    }

    fn notation(&self) -> Notation {
        Notation::Lsn
    }
}
