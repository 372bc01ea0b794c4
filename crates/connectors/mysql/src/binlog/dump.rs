//! The connection on which the server sends its log, and the place that has been reached in it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use towpath_core::{Error, Position, Result};
use towpath_sql::{Dialect, Session};

use super::gtids::Gtids;
use super::server::{lost, split_file};
use crate::client::Client;
use crate::dialect::MySql;
use crate::packets::{error_parts, garbled, server_error, take_number};

pub const HEADER_BYTES: usize = 19;
const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const HEARTBEAT: u8 = 27;
const CANNOT_READ_LOG: u16 = 1236;
/// The server says something every second, though it may be slow to find where to start.
const PATIENCE: Duration = Duration::from_secs(120);

/// A place between two transactions, with what tells this log from another that has a place of that name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The files' name, up to the dot.
    pub base: String,
    pub position: Position,
    /// When the file was begun.
    pub created: Option<u32>,
    /// The offset and the checksum of the event before it, if that is in this file.
    pub last: Option<(u64, u32)>,
}

impl Place {
    pub fn file(&self) -> String {
        format!("{}.{:06}", self.base, self.position.file)
    }
}

pub struct Raw<'a> {
    pub kind: u8,
    pub flags: u16,
    /// In seconds.
    pub time: u32,
    pub server: u32,
    /// The position after it.
    pub end: Position,
    pub length: u32,
    pub body: &'a [u8],
}

impl<'a> Raw<'a> {
    #[inline]
    pub fn parse(event: &'a [u8], end: Position) -> Option<Self> {
        let (header, body) = event.split_first_chunk::<HEADER_BYTES>()?;
        let word = |at: usize| u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
        Some(Self {
            kind: header[4],
            flags: u16::from_le_bytes([header[17], header[18]]),
            time: word(0),
            server: word(5),
            length: word(9),
            end,
            body,
        })
    }
}

pub struct Dump {
    client: Client,
    has_checksums: bool,
    /// Just after the last event.
    pub place: Place,
}

/// The offset after an event. Its header has only 32 bits of that, which wrap around in a file past 4 GiB.
fn advanced(offset: u64, low: u32) -> u64 {
    offset + u64::from(low.wrapping_sub(offset as u32))
}

impl Dump {
    /// Starts at `from`, or with `gtids` at the first transaction that is not among them.
    pub fn open(mut client: Client, from: &Place, gtids: Option<&Gtids>) -> Result<Self> {
        client.execute(
            "SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4, \
             @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000",
        )?;
        // The server would drop another reader that has the same number.
        let server_id = uuid::Uuid::new_v4().as_fields().0 | 1 << 31;
        let mut place = from.clone();
        place.position.offset = from.last.map_or(from.position.offset, |(offset, _)| offset);
        if let Some(gtids) = gtids {
            client.execute(&format!(
                "SET @slave_connect_state = {}, @slave_gtid_strict_mode = 1",
                MySql::string(&gtids.to_string())
            ))?;
            place = Place { position: Position { epoch: from.position.epoch, file: 0, offset: 4 }, ..Place::default() };
        }
        let file = if gtids.is_some() { String::new() } else { place.file() };
        let by_file = [
            &[0x12],
            &(place.position.offset as u32).to_le_bytes()[..],
            &[0, 0],
            &server_id.to_le_bytes(),
            file.as_bytes(),
        ]
        .concat();
        let mut client =
            client.into_stream(&gtids.and_then(|gtids| gtids.dump_command(server_id)).unwrap_or(by_file))?;
        client.packets().wire.expect_within(PATIENCE)?;

        let (expected, mut dump) = (place.clone(), Self { client, has_checksums: true, place });
        while dump.next()?.kind != FORMAT_DESCRIPTION {}
        if expected.last.is_some() {
            dump.next()?;
        }
        if expected.created.is_some_and(|created| dump.place.created != Some(created))
            || dump.place.last != expected.last
        {
            return Err(lost(format!(
                "{} is not the file that this flow has read: the binlog was reset, or this is another server",
                from.file()
            )));
        }
        Ok(dump)
    }

    #[inline]
    pub fn next(&mut self) -> Result<Raw<'_>> {
        let packet = self.client.packets().receive()?;
        let Some(mut event) = packet.strip_prefix(&[0]).filter(|event| event.len() >= HEADER_BYTES) else {
            return Err(match error_parts(packet) {
                Some((CANNOT_READ_LOG, message)) => {
                    lost("the server cannot send its binlog from where this flow stands")
                        .detail(String::from_utf8_lossy(message))
                }
                Some((code, message)) => server_error(code, message),
                None => Error::passing("the server ended the stream"),
            });
        };
        let (kind, low, place) = (event[4], take_number(&mut &event[13..], 4).unwrap_or(0) as u32, &mut self.place);
        if kind == FORMAT_DESCRIPTION {
            self.has_checksums = event[event.len() - 5] == 1;
        }
        let stated = self.has_checksums.then(|| event.split_off(event.len() - 4..)).flatten();
        let sum = crc32fast::hash(event);
        if kind != FORMAT_DESCRIPTION && stated.is_some_and(|stated| stated != sum.to_le_bytes()) {
            return Err(Error::failed(format!(
                "the event after {}:{} is damaged: its checksum is wrong",
                place.file(),
                place.position.offset
            )));
        }
        let mut raw = Raw::parse(event, place.position).ok_or_else(garbled)?;
        match kind {
            ROTATE => {
                let offset = take_number(&mut raw.body, 8).ok_or_else(garbled)?;
                let (base, file) = split_file(&String::from_utf8_lossy(raw.body)).ok_or_else(garbled)?;
                *place =
                    Place { base, position: Position { file, offset, ..place.position }, created: None, last: None };
            }
            // The server makes some events up, and those have no place.
            _ if low == 0 => {}
            HEARTBEAT | FORMAT_DESCRIPTION => {
                let is_here = kind == FORMAT_DESCRIPTION || raw.body == place.file().as_bytes();
                if is_here && u64::from(low) > place.position.offset {
                    (place.position.offset, place.last) = (low.into(), None);
                }
            }
            _ => {
                place.position.offset = advanced(place.position.offset, low);
                let is_artificial = raw.flags & 0x20 != 0;
                place.last = place
                    .position
                    .offset
                    .checked_sub(packet.len() as u64 - 1)
                    .filter(|_| !is_artificial)
                    .map(|start| (start, sum));
            }
        }
        if kind == FORMAT_DESCRIPTION {
            place.created = Some(raw.time);
        }
        Ok(Raw { end: place.position, ..raw })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn offsets_go_on_past_four_gibibytes() {
        assert_eq!(super::advanced(u64::from(u32::MAX) - 10, 20), (1 << 32) + 20);
        assert_eq!(super::advanced((1 << 32) + 20, 500), (1 << 32) + 500);
    }
}
