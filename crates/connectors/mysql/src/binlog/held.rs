//! One transaction's events, held until its end says whether they count.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use towpath_core::{Context, Result};

const MEMORY_BYTES: usize = 8 << 20;

/// Each event is its kind, its length in four bytes, and its body.
#[derive(Default)]
pub struct Held {
    file: Option<File>,
    in_file: u64,
    tail: Vec<u8>,
    savepoints: Vec<(String, u64)>,
}

fn doing() -> String {
    format!("cannot use a temporary file in {}", std::env::temp_dir().display())
}

impl Held {
    /// `body` may come in several pieces.
    #[inline]
    pub fn push(&mut self, kind: u8, body: &[&[u8]]) -> Result<()> {
        self.tail.push(kind);
        self.tail.extend_from_slice(&(body.iter().map(|piece| piece.len()).sum::<usize>() as u32).to_le_bytes());
        body.iter().for_each(|piece| self.tail.extend_from_slice(piece));
        if self.tail.len() > MEMORY_BYTES { self.spill().context(doing) } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::Start(self.in_file))?;
        file.write_all(&self.tail)?;
        self.in_file += self.tail.len() as u64;
        self.tail.clear();
        Ok(())
    }

    pub fn save(&mut self, name: &str) {
        self.savepoints.push((name.to_lowercase(), self.in_file + self.tail.len() as u64));
    }

    /// A savepoint from before the first event is not logged.
    pub fn roll_back_to(&mut self, name: &str) {
        let found = self.savepoints.iter().rposition(|(own, _)| *own == name.to_lowercase());
        self.savepoints.truncate(found.map_or(0, |at| at + 1));
        let length = self.savepoints.last().map_or(0, |(_, length)| *length);
        self.tail.truncate(length.saturating_sub(self.in_file) as usize);
        self.in_file = self.in_file.min(length);
    }

    pub fn clear(&mut self) {
        (self.file, self.in_file) = (None, 0);
        self.tail.clear();
        self.savepoints.clear();
    }

    /// Gives `each` the events in order.
    #[inline]
    pub fn replay(&mut self, mut each: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<()> {
        if let Some(file) = &mut self.file {
            file.rewind().context(doing)?;
            let (mut file, mut header, mut body) = (BufReader::new(file).take(self.in_file), [0; 5], Vec::new());
            while file.limit() > 0 {
                file.read_exact(&mut header).context(doing)?;
                let [kind, length @ ..] = header;
                body.resize(u32::from_le_bytes(length) as usize, 0);
                file.read_exact(&mut body).context(doing)?;
                each(kind, &body)?;
            }
        }
        let mut rest = &self.tail[..];
        while let Some((&[kind, a, b, c, d], after)) = rest.split_first_chunk() {
            let body;
            (body, rest) = after.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
            each(kind, body)?;
        }
        Ok(())
    }
}
