//! Gathers events into transactions, and passes on those that commit.

use std::collections::HashMap;
use std::io::Read;

use mysql_common::binlog::BinlogCtx;
use mysql_common::binlog::consts::BinlogVersion;
use mysql_common::binlog::events::{FormatDescriptionEvent, GtidEvent};
use mysql_common::io::ParseBuf;
use towpath_core::text::times;
use towpath_core::{Commit, Context, Error, Position, Result};

use super::dump::{HEADER_BYTES, Place, Raw};
use super::gtids::{Gtid, Gtids};
use super::held::Held;
use super::server::lost;
use super::table_map::table_id;
use super::tables;
use crate::ddl;
use crate::packets::{garbled, take_length, take_number};

/// Where a later run starts to read.
#[derive(Clone)]
pub struct Resume {
    pub place: Place,
    /// `None` unless every transaction before that place has a GTID that we know.
    pub gtids: Option<Gtids>,
}

/// What takes the events of the transactions that commit.
pub trait Player {
    /// It is given a `MOMENT` before each event, and the `QUERY` of rows where the server logs that.
    const IS_DETAILED: bool = false;

    /// Takes in a table map, and says whether its table matters.
    fn meet_map(&mut self, event: &[u8]) -> Result<bool>;

    fn wants(&self, id: u64) -> Result<bool>;

    fn begin(&mut self, _xid: Option<u64>, _thread: Option<u32>, _gtid: Option<&Gtid>) {}

    fn apply(&mut self, kind: u8, body: &[u8], commit: Commit) -> Result<()>;

    fn end(&mut self) {}

    /// An XA transaction has committed that was prepared before the start, so its rows are unknown.
    fn miss(&mut self, position: Position) -> Result<()>;
}

pub struct Groups {
    /// The session that has begun the transaction.
    thread: Option<u32>,
    /// After the last whole transaction.
    pub resume: Resume,
    held: Held,
    state: State,
    gtid: Option<Gtid>,
    /// The commit's time in microseconds, if the server has logged it.
    time: Option<i64>,
    /// The name of the open XA transaction, once it has been given.
    xa: Option<Vec<u8>>,
    /// The XA transactions whose outcome is still to come, and where to read them again.
    prepared: HashMap<Vec<u8>, (Held, Resume)>,
    format: FormatDescriptionEvent<'static>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Between,
    /// A GTID has come, and one statement may be all that follows.
    Named,
    Open,
}

impl Groups {
    pub fn new(resume: Resume) -> Self {
        let (held, gtid, time, xa, prepared) = Default::default();
        Self {
            thread: None,
            resume,
            held,
            state: State::Between,
            gtid,
            time,
            xa,
            prepared,
            format: FormatDescriptionEvent::new(BinlogVersion::Version4),
        }
    }

    pub fn is_between(&self) -> bool {
        self.state == State::Between
    }

    /// The place from which all that has not been passed on can be read again.
    pub fn earliest(&self) -> &Resume {
        self.prepared
            .values()
            .map(|(_, resume)| resume)
            .min_by_key(|resume| resume.place.position)
            .unwrap_or(&self.resume)
    }

    /// Notes that the stream is between transactions here.
    pub fn rest_at(&mut self, place: &Place) {
        // The server cannot be asked for an offset past 4 GiB, but such a file ends at once.
        if place.position.offset <= u32::MAX.into() {
            self.resume.place.base.clone_from(&place.base);
            let own = &mut self.resume.place;
            (own.position, own.created, own.last) = (place.position, place.created, place.last);
        }
    }

    #[inline]
    pub fn take<P: Player>(&mut self, raw: &Raw, player: &mut P) -> Result<()> {
        let mut body = raw.body;
        match raw.kind {
            19 => {
                // A table may join between an XA transaction's two steps.
                if player.meet_map(body)? || self.xa.is_some() {
                    self.held.push(tables::MAP, &[body])?;
                }
            }
            23..=25 | 30..=32 | 39 | 166..=171 => {
                if self.xa.is_some() || player.wants(table_id(body).ok_or_else(garbled)?)? {
                    self.hold_moment::<P>(raw)?;
                    self.hold_rows(raw.kind, body).ok_or_else(garbled)??;
                }
            }
            29 if P::IS_DETAILED => self.held.push(tables::QUERY, &[body.get(1..).unwrap_or_default()])?,
            2 | 18 | 165 => self.take_statement(raw, player)?,
            16 => self.commit(raw, player)?,
            33 | 34 | 42 => {
                let context = BinlogCtx::new(HEADER_BYTES + body.len(), &self.format, raw.kind);
                let event: GtidEvent = ParseBuf(body).parse(context).map_err(|_| garbled())?;
                let tag = event.tag().map(ToString::to_string).unwrap_or_default();
                let gtid = (raw.kind != 34).then(|| Gtid::MySql(uuid::Uuid::from_bytes(event.sid()), tag, event.gno()));
                self.begin(State::Named, gtid, Some(event.original_commit_timestamp() as i64).filter(|&time| time > 0));
            }
            162 => {
                const STANDALONE: u64 = 1;
                const PREPARED_XA: u64 = 64;
                let [number, domain, flags] = [8, 4, 1].map(|width| take_number(&mut body, width).unwrap_or(0));
                let state = if flags & STANDALONE == 0 { State::Open } else { State::Named };
                self.begin(
                    state,
                    Some(Gtid::MariaDb(domain as u32, raw.server, number)),
                    Some(i64::from(raw.time) * times::SECOND),
                );
                self.xa = (flags & PREPARED_XA != 0).then(Vec::new);
            }
            // XA PREPARE, which may be a commit in one step.
            38 if body.first() == Some(&1) => self.commit(raw, player)?,
            38 => {
                let earliest = self.resume.clone();
                self.prepared.insert(self.xa.take().unwrap_or_default(), (std::mem::take(&mut self.held), earliest));
                self.end();
            }
            40 => self.unpack(raw, player)?,
            26 => return Err(lost("the server has noted that its binlog lacks some changes")),
            // The server's housekeeping, and what only accompanies a statement.
            3..=5 | 9 | 11 | 13..=15 | 17 | 27..=29 | 35..=37 | 41 | 160 | 161 | 163 | 164 => {}
            _ if raw.flags & 0x80 != 0 => {}
            kind => {
                return Err(Error::failed(format!(
                    "the binlog has an event of type {kind}, which Towpath does not know"
                ))
                .hint("upgrade Towpath"));
            }
        }
        Ok(())
    }

    /// A transaction that a crash cut off is dropped by the next one's start.
    fn begin(&mut self, state: State, gtid: Option<Gtid>, time: Option<i64>) {
        self.held.clear();
        (self.state, self.gtid, self.time, self.xa) = (state, gtid, time, None);
    }

    fn end(&mut self) {
        match (&mut self.resume.gtids, self.gtid.take()) {
            (Some(gtids), Some(gtid)) => gtids.add(gtid),
            (gtids, _) => *gtids = None,
        }
        self.begin(State::Between, None, None);
    }

    fn moment(&self, raw: &Raw) -> Commit {
        Commit { position: raw.end, time: self.time.unwrap_or(i64::from(raw.time) * times::SECOND) }
    }

    fn commit<P: Player>(&mut self, raw: &Raw, player: &mut P) -> Result<()> {
        let commit = self.moment(raw);
        player.begin(
            take_number(&mut &*raw.body, 8).filter(|_| raw.kind == 16),
            self.thread.take(),
            self.gtid.as_ref(),
        );
        self.held.replay(|kind, body| player.apply(kind, body, commit))?;
        player.end();
        self.end();
        Ok(())
    }

    /// An event's time, its server and the offset at which it starts.
    #[inline]
    fn hold_moment<P: Player>(&mut self, raw: &Raw) -> Result<()> {
        let start = raw.end.offset.saturating_sub(raw.length.into());
        if P::IS_DETAILED {
            self.held.push(tables::MOMENT, &[&raw.time.to_le_bytes(), &raw.server.to_le_bytes(), &start.to_le_bytes()])
        } else {
            Ok(())
        }
    }

    /// Holds a row event of any version as its table's number, its flags, and all from the number of columns on.
    #[inline]
    fn hold_rows(&mut self, kind: u8, body: &[u8]) -> Option<Result<()>> {
        let (start, mut rest) = body.split_at_checked(8)?;
        if matches!(kind, 30..=32 | 39 | 169..) {
            let extra = (take_number(&mut rest, 2)? as usize).checked_sub(2)?;
            rest.split_off(..extra)?;
        }
        let action = match kind {
            23 | 30 | 166 | 169 => tables::INSERT,
            25 | 32 | 168 | 171 => tables::DELETE,
            39 => tables::PARTIAL_UPDATE,
            _ => tables::UPDATE,
        };
        if kind < 166 {
            return Some(self.held.push(action, &[start, rest]));
        }
        let mut rows = rest;
        let bitmaps = take_length(&mut rows)?.div_ceil(8) * if action == tables::UPDATE { 2 } else { 1 };
        rows.split_off(..bitmaps)?;
        Some(self.held.push(action, &[start, &rest[..rest.len() - rows.len()], &inflate(rows)?]))
    }

    fn take_statement<P: Player>(&mut self, raw: &Raw, player: &mut P) -> Result<()> {
        let (fixed, rest) = raw.body.split_at_checked(if raw.kind == 18 { 26 } else { 13 }).ok_or_else(garbled)?;
        let (settings, rest) =
            rest.split_at_checked(u16::from_le_bytes([fixed[11], fixed[12]]).into()).ok_or_else(garbled)?;
        let (database, text) = rest.split_at_checked(usize::from(fixed[8]) + 1).ok_or_else(garbled)?;
        let inflated = (raw.kind == 165).then(|| inflate(text).ok_or_else(garbled)).transpose()?;
        let text = inflated.as_deref().unwrap_or(text);
        let savepoint =
            |name: &[u8]| ddl::Tokens(&ddl::tokenize(&String::from_utf8_lossy(name), false)).name().unwrap_or_default();
        match text {
            b"BEGIN" => (self.state, self.thread) = (State::Open, take_number(&mut &*fixed, 4).map(|id| id as u32)),
            b"COMMIT" => self.commit(raw, player)?,
            // What a table with no transactions got is logged apart, and committed.
            b"ROLLBACK" => self.end(),
            _ if let Some(name) = text.strip_prefix(b"SAVEPOINT ") => self.held.save(&savepoint(name)),
            _ if let Some(name) = text.strip_prefix(b"ROLLBACK TO ") => self.held.roll_back_to(&savepoint(name)),
            _ if let Some(name) = text.strip_prefix(b"XA START ").or(text.strip_prefix(b"XA END ")) => {
                (self.state, self.xa) = (State::Open, Some(name.to_vec()))
            }
            _ if let Some(name) = text.strip_prefix(b"XA ROLLBACK ") => {
                self.prepared.remove(name);
                self.end();
            }
            _ if let Some(name) = text.strip_prefix(b"XA COMMIT ") => {
                match self.prepared.remove(name) {
                    Some((held, _)) => self.held = held,
                    None if self.xa.is_some() => {}
                    None => player.miss(raw.end)?,
                }
                self.commit(raw, player)?;
            }
            _ => {
                self.hold_moment::<P>(raw)?;
                self.held.push(tables::STATEMENT, &[&session(settings), database, text])?;
                if self.state != State::Open {
                    self.commit(raw, player)?;
                }
            }
        }
        Ok(())
    }

    /// Takes the events of a transaction that MySQL has compressed. They have no checksums or places of their own.
    fn unpack<P: Player>(&mut self, raw: &Raw, player: &mut P) -> Result<()> {
        let (mut body, mut is_compressed) = (raw.body, true);
        while let field @ 1.. = take_length(&mut body).ok_or_else(garbled)? {
            let value = crate::packets::take_string(&mut body).ok_or_else(garbled)?;
            is_compressed &= field != 2 || value == [0];
        }
        let doing = || "cannot unpack a compressed transaction of the binlog";
        let mut events: Box<dyn Read> =
            if is_compressed { Box::new(zstd::Decoder::with_buffer(body).context(doing)?) } else { Box::new(body) };
        let mut event = Vec::new();
        while !self.is_between() {
            event.resize(HEADER_BYTES, 0);
            events.read_exact(&mut event).context(doing)?;
            event.resize((take_number(&mut &event[9..], 4).unwrap_or(0) as usize).max(HEADER_BYTES), 0);
            events.read_exact(&mut event[HEADER_BYTES..]).context(doing)?;
            self.take(&Raw { length: raw.length, ..Raw::parse(&event, raw.end).ok_or_else(garbled)? }, player)?;
        }
        Ok(())
    }
}

/// MariaDB's compression: a byte that gives the width of the length, the length, and zlib.
fn inflate(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    flate2::read::ZlibDecoder::new(bytes.get(1 + usize::from(bytes.first()? & 7)..)?).read_to_end(&mut plain).ok()?;
    Some(plain)
}

/// From a statement's settings: whether a backslash escapes, and the number of the client's collation.
fn session(mut settings: &[u8]) -> [u8; 3] {
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    let mut mode = 0;
    let collation = loop {
        let skipped = match settings.split_off_first() {
            Some(0 | 3) => take_number(&mut settings, 4),
            Some(1) => take_number(&mut settings, 8).inspect(|&bits| mode = bits),
            Some(6) => crate::packets::take_string(&mut settings).map(|_| 0),
            Some(4) => break take_number(&mut settings, 2).unwrap_or(0),
            _ => None,
        };
        if skipped.is_none() {
            break 0;
        }
    };
    [u8::from(mode & NO_BACKSLASH_ESCAPES == 0), collation as u8, (collation >> 8) as u8]
}
