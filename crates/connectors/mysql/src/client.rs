//! One connection, and the commands that we use.

use arrow::array::RecordBatch;
use towpath_core::{Emit, Error, Result, ScanRequest, Table};
use towpath_sql::net::Address;
use towpath_sql::{Row, Session};

use crate::decode::{Decoder, WireType};
use crate::packets::{Packets, error_parts, garbled, server_error, take_length, take_string};
use crate::query::Definition;
use crate::{load, login};

const QUIT: u8 = 1;
const QUERY: u8 = 3;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const CLOSE: u8 = 0x19;
const IN_TRANSACTION: u16 = 1;

/// Nothing that is read or written may depend on the server's settings. A slow target must not time a read out.
pub const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, sql_select_limit = DEFAULT, \
    sql_safe_updates = 0, sql_auto_is_null = 0, net_write_timeout = 86400, wait_timeout = 2147483, lc_messages = 'en_US', \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'";

/// What a statement returned.
#[derive(Default)]
pub struct Reply {
    pub names: Vec<String>,
    pub rows: Vec<Row>,
    pub changed: u64,
    pub warnings: u16,
}

pub struct Client {
    packets: Packets,
    pub is_mariadb: bool,
    pub has_local_infile: bool,
    pub max_packet: usize,
    /// The number of the last error that the server sent.
    pub error_code: u16,
    /// The server's flags after the last statement. `None` while a reply is due.
    status: Option<u16>,
}

impl Client {
    pub fn connect(address: &Address) -> Result<Self> {
        let packets = address.connect(|tls| login::log_in(address, tls))?;
        let mut client =
            Self { packets, is_mariadb: false, has_local_infile: false, max_packet: 0, error_code: 0, status: Some(0) };
        client.execute(SETTINGS)?;
        let facts = client.query("SELECT @@version, @@local_infile, @@max_allowed_packet")?.pop().unwrap_or_default();
        let [version, local_infile, max_packet] = &facts[..] else { return Err(garbled()) };
        client.is_mariadb = version.contains("MariaDB");
        client.has_local_infile = local_infile == "1";
        client.max_packet = max_packet.parse().map_err(|_| garbled())?;

        Ok(client)
    }

    /// The connection, for a command after which it serves no other.
    pub fn into_stream(mut self, command: &[u8]) -> Result<Self> {
        self.status = None;
        self.packets.command(command[0], &command[1..]).map(|()| self)
    }

    pub fn packets(&mut self) -> &mut Packets {
        &mut self.packets
    }

    fn failure(&mut self, packet: &[u8]) -> Option<Error> {
        let (code, message) = error_parts(packet)?;
        // An error does not say whether a transaction is still open.
        (self.error_code, self.status) = (code, Some(IN_TRANSACTION));
        Some(server_error(code, message))
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let packet = self.packets.receive()?.to_vec();
        self.failure(&packet).map_or(Ok(packet), Err)
    }

    /// Gives `each` the packets up to the next EOF, and returns the status that came with it.
    #[inline]
    fn until_eof(&mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<u16> {
        loop {
            match self.packets.receive()? {
                &[0xFE, _, _, a, b] => return Ok(u16::from_le_bytes([a, b])),
                error @ [0xFF, ..] => {
                    let error = error.to_vec();
                    return Err(self.failure(&error).unwrap_or_else(garbled));
                }
                packet => each(packet)?,
            }
        }
    }

    fn columns(&mut self) -> Result<Vec<Definition>> {
        let mut columns = Vec::new();
        self.until_eof(|mut rest| {
            let names = std::iter::from_fn(|| take_string(&mut rest)).take(6).collect::<Vec<_>>();
            let (Some(name), &[_, a, b, c, d, e, f, code, flags, _, decimals, ..]) = (names.get(4), rest) else {
                return Err(garbled());
            };
            let (collation, length) = (u16::from_le_bytes([a, b]), u32::from_le_bytes([c, d, e, f]));
            let name = String::from_utf8_lossy(name).into_owned();
            columns.push(Definition { name, collation, length, code, is_unsigned: flags & 32 != 0, decimals });
            Ok(())
        })?;
        Ok(columns)
    }

    /// Returns the statement's number, and the columns of its result.
    fn prepare(&mut self, sql: &str) -> Result<([u8; 4], Vec<Definition>)> {
        self.status = None;
        self.packets.command(PREPARE, sql.as_bytes())?;
        match self.receive()?[..] {
            [_, a, b, c, d, low, high, 0, 0, ..] if [low, high] != [0, 0] => Ok(([a, b, c, d], self.columns()?)),
            _ => Err(Error::usage("the query must give rows, and have no `?` for a parameter")),
        }
    }

    pub fn result_columns(&mut self, sql: &str) -> Result<Vec<Definition>> {
        let status = self.status;
        let (id, columns) = self.prepare(sql)?;
        self.packets.command(CLOSE, &id)?;
        self.status = status;
        Ok(columns)
    }

    /// Runs a statement. `local_file` is all that a server asking for a file can ever get.
    pub fn run(&mut self, sql: &[u8], local_file: &[u8]) -> Result<Reply> {
        (self.status, self.error_code) = (None, 0);
        self.packets.command(QUERY, sql)?;
        let mut first = self.receive()?;
        if first.first() == Some(&0xFB) {
            for piece in local_file.chunks((self.max_packet / 2).min(256 << 10)).chain([&[][..]]) {
                self.packets.send(piece)?;
            }
            first = self.receive()?;
        }
        let mut reply = Reply::default();
        if let Some(mut ok) = first.strip_prefix(&[0]) {
            reply.changed = take_length(&mut ok).ok_or_else(garbled)? as u64;
            let (Some(_), &[a, b, c, d, ..]) = (take_length(&mut ok), ok) else { return Err(garbled()) };
            (self.status, reply.warnings) = (Some(u16::from_le_bytes([a, b])), u16::from_le_bytes([c, d]));
            return Ok(reply);
        }
        reply.names = self.columns()?.into_iter().map(|column| column.name).collect();
        self.status = Some(self.until_eof(|mut row| {
            let mut value = || match row.strip_prefix(&[0xFB]) {
                Some(rest) => {
                    row = rest;
                    Some(String::new())
                }
                None => take_string(&mut row).map(|text| String::from_utf8_lossy(text).into_owned()),
            };
            reply.rows.push(reply.names.iter().map(|_| value()).collect::<Option<_>>().ok_or_else(garbled)?);
            Ok(())
        })?);
        Ok(reply)
    }
}

impl Session for Client {
    fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.run(sql.as_bytes(), &[])?.changed)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.run(sql.as_bytes(), &[])?.rows)
    }

    /// A prepared statement sends numbers and dates in binary, which spares the server and keeps floats whole.
    fn read(&mut self, sql: &str, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let (id, _) = self.prepare(sql)?;
        self.packets.command(EXECUTE, &[&id[..], &[0, 1, 0, 0, 0]].concat())?;
        self.receive()?;
        let mut decoder = Decoder::new(
            request,
            self.columns()?.into_iter().map(|column| WireType::new(column.code, column.is_unsigned)),
        )?;
        let status = self.until_eof(|row| decoder.push(row, emit))?;
        self.packets.command(CLOSE, &id)?;
        self.status = Some(status);
        decoder.finish(emit)
    }

    fn load(&mut self, staging: &str, layout: &Table, rows: &RecordBatch) -> Result<()> {
        self.execute("BEGIN")?;
        match load::load(self, staging, layout, rows) {
            Ok(()) => self.execute("COMMIT").map(drop),
            Err(error) => {
                self.reset();
                Err(error)
            }
        }
    }

    fn reset(&mut self) -> bool {
        self.status.is_some_and(|status| status & IN_TRANSACTION == 0 || self.execute("ROLLBACK").is_ok())
    }
}

/// Says goodbye, so that the server does not log a lost connection.
impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.status.map(|_| self.packets.command(QUIT, &[]));
    }
}
