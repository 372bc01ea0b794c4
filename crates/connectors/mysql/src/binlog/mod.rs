//! The binlog of MySQL and MariaDB. It is read by file and offset, and by GTID on a server that has taken over.

mod charsets;
mod dump;
mod groups;
mod gtids;
mod held;
mod json;
mod layout;
mod server;
mod statements;
mod table_map;
mod tables;
pub mod tail;
mod tracked;
mod values;

use serde::{Deserialize, Serialize};
use towpath_core::{
    Cursor, Emit, Error, Followed, Joining, Log, Notation, Position, Result, ScanRequest, Sink, Table, TableName,
};
use towpath_sql::{Dialect, Pool, Session, has_same_columns, read_notes, select, write_notes};

use crate::client::Client;
use crate::dialect::MySql;
use crate::{cascades, catalog, types};
use dump::{Dump, Place};
use groups::{Groups, Resume};
use gtids::Gtids;
use layout::Layout;
use server::lost;
use tables::Tables;

#[derive(Serialize, Deserialize)]
struct Token {
    /// The server in whose files `place` is. It is empty while only `gtids` can tell where to go on.
    server: String,
    /// It is before the cursor's position while an XA transaction is undecided.
    place: Place,
    gtids: Option<String>,
}

pub struct Binlog<'a> {
    pool: &'a Pool<MySql>,
    keeps_odd_dates: bool,
    tables: Tables<'a>,
    stream: Option<Stream>,
}

struct Stream {
    dump: Dump,
    groups: Groups,
    server: String,
    position: Position,
    /// When it is read by GTID, the position up to which the server may be leaving transactions out.
    skips_until: Position,
}

impl Stream {
    /// Gives a player whole transactions, until `head` is reached or it has enough at a position.
    #[inline]
    fn play<P: groups::Player>(
        &mut self,
        head: Position,
        player: &mut P,
        has_enough: impl Fn(&P, Position) -> bool,
    ) -> Result<()> {
        while !self.groups.is_between() || (self.position < head && !has_enough(player, self.position)) {
            self.groups.take(&self.dump.next()?, player)?;
            if self.groups.is_between() {
                self.groups.rest_at(&self.dump.place);
                self.position = self.position.max(self.dump.place.position);
            }
        }
        Ok(())
    }
    fn cursor(&self) -> Cursor {
        let Resume { place, gtids } = self.groups.earliest();
        let server = if place.position < self.skips_until { String::new() } else { self.server.clone() };
        let token = Token { server, place: place.clone(), gtids: gtids.as_ref().map(Gtids::to_string) };
        Cursor { position: self.position, token: write_notes(&token) }
    }
}

impl<'a> Binlog<'a> {
    pub fn new(pool: &'a Pool<MySql>, keeps_odd_dates: bool) -> Self {
        Self { pool, keeps_odd_dates, tables: Tables::new(pool), stream: None }
    }

    fn open(&mut self, Resume { place, gtids }: Resume, by_gtid: bool, position: Position) -> Result<Cursor> {
        let mut client = Client::connect(&self.pool.dialect.address)?;
        let server = server::identity(&mut client)?;
        let skips_until =
            if by_gtid { server::head(&mut client, position.epoch)?.0.position } else { Position::default() };
        let dump = Dump::open(client, &place, gtids.as_ref().filter(|_| by_gtid))?;
        let groups = Groups::new(Resume { place: dump.place.clone(), gtids });
        Ok(self.stream.insert(Stream { dump, groups, server, position, skips_until }).cursor())
    }

    fn position(&self) -> Position {
        self.stream.as_ref().map(|stream| stream.position).unwrap_or_default()
    }

    /// A table with its layout.
    fn describe(client: &mut Client, name: &TableName) -> Result<Option<(Table, Layout)>> {
        let Some(table) = catalog::describe(client, name)? else { return Ok(None) };
        let (schema, own) = cascades::full_name(client, name)?;
        let sql = format!("SHOW TABLE STATUS FROM {} WHERE Name = {}", MySql::quote(&schema), MySql::string(&own));
        let layout = Layout::of(&table, client.query(&sql)?.concat().get(14).cloned().unwrap_or_default());
        Ok(Some((table, layout)))
    }
}

impl Log for Binlog<'_> {
    fn check(&mut self, tables: &[Table]) -> Result<()> {
        server::check(&mut *self.pool.lease()?, tables)
    }

    fn footprint(&self) -> Vec<String> {
        vec!["reads the binlog as a replica does, and installs nothing; the server must keep its binlog between two runs".to_owned()]
    }

    fn consumes(&self) -> bool {
        false
    }

    fn begin(&mut self, start: Option<&str>) -> Result<Cursor> {
        let mut client = self.pool.lease()?;
        let (head, executed) = server::head(&mut client, 0)?;
        let named =
            start.and_then(|start| start.rsplit_once(':')).and_then(|(file, offset)| server::place(file, offset, 0));
        if let Some(start) = start.filter(|_| named.is_none()) {
            let gtids = Gtids::parse(start, client.is_mariadb).filter(|_| !start.trim().is_empty());
            let wrong = || {
                Error::usage(format!("`start` is `{start}`"))
                    .hint("write a file and a position, such as binlog.000012:157, or a set of GTIDs")
            };
            return self.open(
                Resume { place: Place::default(), gtids: Some(gtids.ok_or_else(wrong)?) },
                true,
                Position::default(),
            );
        }
        let place = named.unwrap_or(head);
        if !server::files(&mut client, &place.base)?
            .iter()
            .any(|&(file, size)| file == place.position.file && place.position.offset <= size.min(u32::MAX.into()))
        {
            return Err(Error::failed(format!(
                "the server's binlog has no {}:{}",
                place.file(),
                place.position.offset
            ))
            .hint("SHOW BINARY LOGS lists what it still has"));
        }
        let is_mariadb = client.is_mariadb;
        let gtids = match is_mariadb {
            true => client.value(&format!(
                "SELECT BINLOG_GTID_POS({}, {})",
                MySql::string(&place.file()),
                place.position.offset
            ))?,
            false if start.is_none() && client.value("SELECT @@gtid_mode")?.as_deref() == Some("ON") => executed,
            false => None,
        };
        let (gtids, position) = (gtids.and_then(|gtids| Gtids::parse(&gtids, client.is_mariadb)), place.position);
        self.open(Resume { place, gtids }, false, position)
    }

    fn resume(&mut self, cursor: &Cursor) -> Result<Cursor> {
        let (Token { server, mut place, gtids: spelled }, mut client) =
            (read_notes(&cursor.token)?, self.pool.lease()?);
        let gtids = spelled.as_ref().and_then(|gtids| Gtids::parse(gtids, client.is_mariadb));
        let (is_same, files) = (server == server::identity(&mut client)?, server::files(&mut client, &place.base)?);
        if is_same && files.iter().any(|&(file, size)| file == place.position.file && size >= place.position.offset) {
            return self.open(Resume { place, gtids }, false, cursor.position);
        }
        let is_purged = is_same && files.first().is_some_and(|&(file, _)| file > place.position.file);
        // A file that was purged after the last transaction in it was read is no loss. A reset starts the GTIDs again.
        let theirs = match (is_purged, client.is_mariadb) {
            (true, true) => {
                format!("SELECT BINLOG_GTID_POS({}, 4)", MySql::string(&format!("{}.{:06}", place.base, files[0].0)))
            }
            (true, false) => "SELECT @@gtid_purged".to_owned(),
            (false, true) => "SELECT @@gtid_binlog_pos".to_owned(),
            (false, false) => "SELECT @@gtid_executed".to_owned(),
        };
        let theirs = client.value(&theirs)?.and_then(|theirs| Gtids::parse(&theirs, client.is_mariadb));
        let goes_on =
            |(ours, theirs): (&Gtids, &Gtids)| theirs.covers(ours) && (!is_same || (is_purged && ours.covers(theirs)));
        // An empty set would fit any server.
        if !gtids.as_ref().zip(theirs.as_ref()).is_some_and(goes_on) || spelled.is_some_and(|ours| ours.is_empty()) {
            return Err(lost(match (is_same, is_purged) {
                (_, true) => format!("the server has purged {}, where this flow stands", place.file()),
                (true, _) => format!("the server's binlog was reset, and has no {}:{}", place.file(), place.position.offset),
                _ => "the source is not the server that this flow has read so far, and its GTIDs do not show it to have taken over".to_owned(),
            }));
        }
        let position = if is_same {
            cursor.position
        } else {
            Position { epoch: cursor.position.epoch + 1, ..Position::default() }
        };
        place.position = position;
        self.open(Resume { place, gtids }, true, position)
    }

    fn join(&mut self, tables: &[Table], how: Joining) -> Result<Vec<Option<(Table, Followed)>>> {
        let mut client = self.pool.lease()?;
        server::check(&mut client, tables)?;
        let describe_all = |client: &mut Client| {
            tables.iter().map(|table| Self::describe(client, &table.name)).collect::<Result<Vec<_>>>()
        };
        let mut earlier = describe_all(&mut client)?;
        loop {
            let head = server::head(&mut client, self.position().epoch)?.0.position;
            (how != Joining::AtStart).then(|| server::await_commits(&mut client)).transpose()?;
            let later = describe_all(&mut client)?;
            let layouts = |tables: &[Option<(Table, Layout)>]| {
                tables.iter().map(|table| Some(table.as_ref()?.1.clone())).collect::<Vec<_>>()
            };
            if layouts(&earlier) == layouts(&later) {
                let (position, assumed_until) =
                    if how == Joining::AtStart { (self.position(), Some(head)) } else { (head, None) };
                let joined = |(table, layout): (Table, Layout)| {
                    let followed = Followed {
                        name: table.name.clone(),
                        position,
                        layout: write_notes(&Layout { assumed_until, ..layout }),
                    };
                    (table, followed)
                };
                return Ok(later.into_iter().map(|table| table.map(joined)).collect());
            }
            earlier = later;
        }
    }

    fn retain(&mut self, _tables: &[TableName], _schemas: &[Option<String>]) -> Result<()> {
        Ok(())
    }

    fn read_exactly(&mut self, request: &ScanRequest, followed: &mut Followed, emit: Emit<'_>) -> Result<()> {
        let mut reader = self.pool.lease()?;
        followed.position =
            server::exact_snapshot(&mut reader, &mut *self.pool.lease()?, &request.table, self.position().epoch)?;
        reader.read(&select::<MySql>(&request.table), request, emit)
    }

    fn follow(&mut self, tables: Vec<Followed>) -> Result<()> {
        self.tables.follow(tables, self.keeps_odd_dates)
    }

    fn head(&mut self) -> Result<Position> {
        Ok(server::head(&mut *self.pool.lease()?, self.position().epoch)?.0.position)
    }

    fn read(&mut self, head: Position, most_rows: u64, each: Sink<'_>) -> Result<Cursor> {
        let (stream, tables) = (self.stream.as_mut().ok_or_else(Error::cancelled)?, &mut self.tables);
        // Nothing may be committed before it is known that the columns were those assumed.
        let is_sure = |tables: &Tables, position| {
            tables.tracked.iter().all(|table| table.layout.assumed_until.is_none_or(|until| until <= position))
        };
        tables.rows = 0;
        stream.play(head, &mut (&mut *tables, &mut *each as Sink), |(tables, _), position| {
            tables.rows >= most_rows && is_sure(tables, position)
        })?;
        tables.flush(each)?;
        Ok(stream.cursor())
    }

    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    fn agrees(&self, table: usize, described: &Table) -> bool {
        let own = &self.tables.tracked[table].builder.table;
        let storage = |table: &Table| {
            let storage = |column| {
                (
                    types::collation(column).map(|collation| charsets::charset_of(collation).to_owned()),
                    types::is_unsigned(column),
                )
            };
            table.columns.iter().map(storage).collect::<Vec<_>>()
        };
        has_same_columns(own, described) && storage(own) == storage(described)
    }

    fn notation(&self) -> Notation {
        Notation::File(self.stream.as_ref().map(|stream| stream.dump.place.base.clone()).unwrap_or_default())
    }
}
