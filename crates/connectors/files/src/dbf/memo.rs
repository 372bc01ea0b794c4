//! The file beside a table that holds its long values.

use std::path::Path;

use towpath_core::{Context, Error, Result};

use crate::shared_file::SharedFile;
use crate::text::LONGEST_RECORD;

pub struct Memos {
    file: SharedFile,
    block: u64,
    is_foxpro: bool,
}

impl Memos {
    pub fn open(table: &Path) -> Result<Self> {
        let foxpro = super::namesake(table, "fpt");
        let is_foxpro = foxpro.is_some();
        let path = foxpro
            .or_else(|| super::namesake(table, "dbt"))
            .ok_or_else(|| Error::failed("it has memo fields, but no .dbt or .fpt file beside it"))?;
        let doing = || format!("cannot read {}", path.display());
        let file = SharedFile::open(&path).context(doing)?;
        let head = file.read_at(0, 24).context(doing)?;
        let block =
            if is_foxpro { u16::from_be_bytes([head[6], head[7]]) } else { u16::from_le_bytes([head[20], head[21]]) };
        Ok(Self { file, block: if block == 0 { 512 } else { block.into() }, is_foxpro })
    }

    /// The value that a field points to.
    pub fn read(&self, pointer: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let block = match pointer.try_into() {
            _ if pointer.iter().all(|&byte| byte == b' ' || byte == 0) => Some(0),
            Ok(bytes) => Some(u32::from_le_bytes(bytes)),
            Err(_) => str::from_utf8(pointer).ok().and_then(|digits| digits.trim().parse().ok()),
        };
        if block == Some(0) {
            return Ok(None);
        }
        block
            .and_then(|block| self.value(u64::from(block) * self.block))
            .map(Some)
            .ok_or_else(|| "the memo file lacks the value".to_owned())
    }

    fn value(&self, start: u64) -> Option<Vec<u8>> {
        let read = |from: u64, most: usize| {
            self.file.read_at(from, most.min(self.file.length().checked_sub(from)? as usize)).ok()
        };
        let mut bytes = read(start, 512)?;
        let length = match bytes[..] {
            [_, _, _, _, a, b, c, d, ..] if self.is_foxpro => u32::from_be_bytes([a, b, c, d]),
            [0xFF, 0xFF, 8, 0, a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]).checked_sub(8)?,
            // dBASE III marks the end.
            _ => loop {
                if let Some(end) = memchr::memchr(0x1A, &bytes) {
                    bytes.truncate(end);
                    return Some(bytes);
                }
                bytes.extend(
                    read(start + bytes.len() as u64, bytes.len())
                        .filter(|more| (1..LONGEST_RECORD).contains(&more.len()))?,
                );
            },
        } as usize;
        match bytes.get(8..8 + length) {
            Some(value) => Some(value.to_vec()),
            None => read(start + 8, length.min(LONGEST_RECORD)).filter(|value| value.len() == length),
        }
    }
}
