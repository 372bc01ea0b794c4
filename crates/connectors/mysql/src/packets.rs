//! The framing of the protocol. Packets are lent from the socket's buffer, which no library offers.

use towpath_core::{Error, ErrorKind, Result};
use towpath_sql::net::Wire;

/// A payload of this size or more goes on in the next packet.
const FULL: usize = 0xFF_FFFF;

pub struct Packets {
    pub wire: Wire,
    sequence: u8,
    joined: Vec<u8>,
    out: Vec<u8>,
}

impl Packets {
    pub fn new(wire: Wire) -> Self {
        Self { wire, sequence: 0, joined: Vec::new(), out: Vec::new() }
    }

    #[inline]
    fn next_length(&mut self) -> Result<usize> {
        let [a, b, c, sequence] = self.wire.peek()?;
        self.sequence = sequence.wrapping_add(1);
        Ok(u32::from_le_bytes([a, b, c, 0]) as usize)
    }

    #[inline]
    pub fn receive(&mut self) -> Result<&[u8]> {
        let mut length = self.next_length()?;
        if length < FULL {
            return Ok(&self.wire.take(4 + length)?[4..]);
        }
        self.joined.clear();
        loop {
            self.joined.extend_from_slice(&self.wire.take(4 + length)?[4..]);
            if length < FULL {
                return Ok(&self.joined);
            }
            length = self.next_length()?;
        }
    }

    /// Sends the next packet of the exchange in progress.
    pub fn send(&mut self, payload: &[u8]) -> Result<()> {
        self.out.clear();
        for piece in payload.chunks(FULL).chain(payload.len().is_multiple_of(FULL).then_some(&[][..])) {
            let [a, b, c, _] = (piece.len() as u32).to_le_bytes();
            self.out.extend_from_slice(&[a, b, c, self.sequence]);
            self.out.extend_from_slice(piece);
            self.sequence = self.sequence.wrapping_add(1);
        }
        self.wire.send(&self.out)
    }

    /// Starts a new exchange.
    pub fn command(&mut self, code: u8, argument: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(&[&[code], argument].concat())
    }
}

/// Takes a length-encoded integer from the front of `bytes`.
#[inline]
pub fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let (&first, rest) = bytes.split_first()?;
    let width = match first {
        0xFC => 2,
        0xFD => 3,
        0xFE => 8,
        _ => {
            *bytes = rest;
            return Some(first.into());
        }
    };
    let number;
    (number, *bytes) = rest.split_at_checked(width)?;
    Some(number.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

#[inline]
pub fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(bytes)?;
    bytes.split_off(..length)
}

/// Takes a little-endian integer of so many bytes from the front of `bytes`.
#[inline]
pub fn take_number(bytes: &mut &[u8], width: usize) -> Option<u64> {
    Some(bytes.split_off(..width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

pub fn garbled() -> Error {
    Error::failed("the server sent a packet that cannot be read")
}

/// An ERR packet's code and message.
pub fn error_parts(packet: &[u8]) -> Option<(u16, &[u8])> {
    match packet {
        [0xFF, a, b, b'#', _, _, _, _, _, message @ ..] | [0xFF, a, b, message @ ..] => {
            Some((u16::from_le_bytes([*a, *b]), message))
        }
        _ => None,
    }
}

pub fn server_error(code: u16, message: &[u8]) -> Error {
    // Too many connections, a shutdown, a lock that is held, a deadlock, or a killed session.
    let is_passing = [1040, 1053, 1205, 1213, 1317, 1412, 1927, 3169, 4031].contains(&code);
    let error =
        Error::new(if is_passing { ErrorKind::Passing } else { ErrorKind::Failed }, String::from_utf8_lossy(message));
    match code {
        1045 | 1698 => error.hint("check the user and the password in the URL"),
        1142 | 1044 => {
            error.hint("reading needs SELECT; writing also needs INSERT, UPDATE, DELETE, CREATE, ALTER and DROP")
        }
        1046 => error.hint("name the database at the end of the URL"),
        1062 => Error { kind: ErrorKind::Duplicate, ..error }.hint(
            "`upsert` updates rows that are already there; a binary collation keeps keys apart that differ in case",
        ),
        _ => error,
    }
}
