//! One connection, speaking the simple query protocol and COPY.

use arrow::array::RecordBatch;
use towpath_core::{Emit, Error, ErrorKind, Result, ScanRequest, Table};
use towpath_sql::net::{Address, Wire};
use towpath_sql::{Dialect, Row, Session};

use crate::decode::Decoder;
use crate::dialect::Postgres;
use crate::{encode, login};

/// Nothing that is read or written may depend on the server's or the role's settings. Only staging tables
/// are written outside a transaction, and the commit that publishes them flushes all that came before it.
pub const SETTINGS: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; \
    SET extra_float_digits = 3; SET standard_conforming_strings = on; SET bytea_output = 'hex'; \
    SET synchronize_seqscans = off; SET synchronous_commit = off; SET jit = off; SET client_min_messages = error";

/// The server stops a dead client's statement, and keeps the idle session that holds our locks.
const SETTINGS_SINCE_14: &str = "SET idle_session_timeout = 0; SET client_connection_check_interval = 1000";

/// The server takes 1 kB for each value of a row, and with glibc gives it back to the system after each wide row, at a
/// great cost. Once it has freed one larger block, it keeps that much.
const KEEP_MEMORY: &str = "SELECT octet_length(repeat(repeat(' ', 2000), 1000))";

pub struct Client {
    wire: Wire,
    pub version: u32,
    /// From the last ReadyForQuery: `I` when idle, `T` or `E` in a transaction. `None` while a reply is due.
    status: Option<u8>,
    out: Vec<u8>,
    keeps_memory: bool,
}

#[inline]
pub fn next_message(wire: &mut Wire) -> Result<(u8, &[u8])> {
    let [tag, length @ ..] = wire.peek::<5>()?;
    let length = u32::from_be_bytes(length).max(4) as usize;
    Ok((tag, &wire.take(1 + length)?[5..]))
}

pub fn server_error(body: &[u8]) -> Error {
    let field =
        |code| body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[code])).map(String::from_utf8_lossy);
    let state = field(b'C').unwrap_or_default();
    let mut error = Error::failed(field(b'M').unwrap_or_default());
    if let Some(rule) = field(b'n').filter(|_| state == "23514") {
        // The server would name the staging table.
        error.message = format!("the row fails the check `{rule}`");
    }
    error.details.extend(field(b'D').map(String::from));
    // A data exception, a NULL, or a failed CHECK.
    if state.starts_with("22") || state == "23502" || state == "23514" {
        error.kind = ErrorKind::Refused;
    }
    // A lost connection, a shutdown, too many connections, a deadlock, or a lock or a slot that is held.
    if state.starts_with("08")
        || ["57P01", "57P02", "57P03", "57P05", "53300", "40001", "40P01", "55P03", "55006"].contains(&&*state)
    {
        error.kind = ErrorKind::Passing;
    }
    match &*state {
        "28P01" | "28000" => error.hint("check the user and the password in the URL"),
        "42501" => {
            error.hint("reading needs SELECT; writing needs INSERT, UPDATE, DELETE, SELECT, and CREATE in the schema")
        }
        "23505" => {
            Error { kind: ErrorKind::Duplicate, ..error }.hint("`upsert` updates the rows whose keys are already there")
        }
        _ => error,
    }
}

impl Client {
    /// A connection that `replicates` takes the commands of logical replication too.
    pub fn connect(address: &Address, replicates: bool) -> Result<Self> {
        let (wire, version) = address.connect(|tls| login::log_in(address, tls, replicates))?;
        let mut client = Self { wire, version, status: Some(b'I'), out: Vec::new(), keeps_memory: false };
        client.execute(SETTINGS)?;
        if version >= 14 {
            // Not every platform has the second one, and nothing depends on either.
            let _ = client.execute(SETTINGS_SINCE_14);
        }
        Ok(client)
    }

    /// Runs a command that starts a copy in both directions, which only dropping the connection ends.
    pub fn start_copy(&mut self, command: &str) -> Result<()> {
        self.wire.expect_trickle();
        self.put_query(command);
        self.status = None;
        self.wire.send(&self.out)?;

        loop {
            match next_message(&mut self.wire)? {
                (b'W', _) => return Ok(()),
                (b'E', body) => return Err(server_error(body)),
                _ => {}
            }
        }
    }

    /// The next piece of such a copy. It is empty for a mere notice.
    #[inline]
    pub fn receive_copy(&mut self) -> Result<&[u8]> {
        match next_message(&mut self.wire)? {
            (b'd', body) => Ok(body),
            (b'E', body) => Err(server_error(body)),
            (b'c' | b'C', _) => Err(Error::passing("the server ended the stream")),
            _ => Ok(&[]),
        }
    }

    pub fn send_copy(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.clear();
        self.put_message(b'd', |out| out.extend_from_slice(bytes));
        self.wire.send(&self.out)
    }

    /// Ends the copy once the server has seen all that was sent, and has let go of the slot.
    pub fn end_copy(&mut self) -> Result<()> {
        self.wire.expect_within(std::time::Duration::from_secs(2))?;
        self.out.clear();
        self.put_message(b'c', |_| ());
        self.exchange(|_, _| Ok(()))
    }

    /// The name, the type's OID and its modifier for each column of a query's result.
    pub fn result_columns(&mut self, sql: &str) -> Result<Vec<(String, u32, i32)>> {
        let mut columns = Vec::new();
        self.put_query(sql);
        self.exchange(|tag, body| {
            let mut rest = body.get(2..).filter(|_| tag == b'T').unwrap_or_default();
            while let Some(end) = rest.iter().position(|&byte| byte == 0)
                && let Some(([.., a, b, c, d, _, _, e, f, g, h, _, _], next)) =
                    rest[end + 1..].split_first_chunk::<18>()
            {
                let name = String::from_utf8_lossy(&rest[..end]).into_owned();
                columns.push((name, u32::from_be_bytes([*a, *b, *c, *d]), i32::from_be_bytes([*e, *f, *g, *h])));
                rest = next;
            }
            Ok(())
        })?;
        Ok(columns)
    }

    fn put_message(&mut self, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.out.len();
        self.out.extend_from_slice(&[tag, 0, 0, 0, 0]);
        write(&mut self.out);
        let length = (self.out.len() - start - 1) as u32;
        self.out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    }

    fn put_query(&mut self, sql: &str) {
        self.out.clear();
        self.put_message(b'Q', |out| out.extend_from_slice(&[sql.as_bytes(), b"\0"].concat()));
    }

    /// Sends what was put, and gives `each` the replies up to the server's next ReadyForQuery.
    #[inline]
    fn exchange(&mut self, mut each: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<()> {
        self.status = None;
        self.wire.send(&self.out)?;
        let mut failure = None;
        loop {
            match next_message(&mut self.wire) {
                Ok((b'Z', status)) => {
                    self.status = status.first().copied();
                    return failure.map_or(Ok(()), Err);
                }
                Ok((b'E', body)) => failure = Some(server_error(body)),
                Ok((tag, body)) => each(tag, body)?,
                Err(lost) => return Err(failure.unwrap_or(lost)),
            }
        }
    }
}

/// The values of a DataRow, or of one row of binary COPY, after the count of them.
#[inline]
pub fn next_field<'a>(row: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, rest) = row.split_first_chunk()?;
    let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else {
        *row = rest;
        return Some(None);
    };
    let value;
    (value, *row) = rest.split_at_checked(length)?;
    Some(Some(value))
}

impl Session for Client {
    fn execute(&mut self, sql: &str) -> Result<u64> {
        let mut changed = 0;
        self.put_query(sql);
        self.exchange(|tag, body| {
            if tag == b'C' {
                let count = String::from_utf8_lossy(body).trim_end_matches('\0').rsplit(' ').next().map(str::parse);
                changed = count.and_then(Result::ok).unwrap_or(0);
            }
            Ok(())
        })?;
        Ok(changed)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.put_query(sql);
        self.exchange(|tag, body| {
            if let (b'D', Some(mut row)) = (tag, body.get(2..)) {
                let values = std::iter::from_fn(|| next_field(&mut row));
                rows.push(
                    values.map(|value| String::from_utf8_lossy(value.unwrap_or_default()).into_owned()).collect(),
                );
            }
            Ok(())
        })?;
        Ok(rows)
    }

    fn read(&mut self, sql: &str, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        if request.table.columns.len() > 32 && !std::mem::replace(&mut self.keeps_memory, true) {
            self.execute(KEEP_MEMORY)?;
        }
        let mut decoder = Decoder::new(request);
        self.put_query(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)"));
        self.exchange(|tag, body| if tag == b'd' { decoder.push(body, emit) } else { Ok(()) })?;
        decoder.finish(emit)
    }

    fn load(&mut self, staging: &str, layout: &Table, rows: &RecordBatch) -> Result<()> {
        let is_binary = layout.columns.iter().all(encode::has_binary_form);
        let (columns, format) = (Postgres::list(layout.column_names()), if is_binary { "binary" } else { "text" });
        // The rows follow the statement unasked. If it fails, the server skips them.
        self.put_query(&format!("COPY {staging} ({columns}) FROM STDIN (FORMAT {format})"));
        self.put_message(b'd', |out| {
            if is_binary { encode::binary(layout, rows, out) } else { encode::text(layout, rows, out) }
        });
        self.put_message(b'c', |_| ());
        self.exchange(|_, _| Ok(()))
    }

    fn reset(&mut self) -> bool {
        self.status.is_some_and(|status| status == b'I' || self.execute("ROLLBACK").is_ok())
    }
}

/// Says goodbye, so that the server does not log a lost connection.
impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.status.map(|_| self.wire.send(&[b'X', 0, 0, 0, 4]));
    }
}
