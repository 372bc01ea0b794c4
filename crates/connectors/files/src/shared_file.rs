use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

/// One open file that many threads read, so that all see the same even if its name is given to another.
#[derive(Clone)]
pub struct SharedFile {
    file: Arc<Mutex<File>>,
    length: u64,
    offset: u64,
}

impl SharedFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { length: file.metadata()?.len(), file: Arc::new(Mutex::new(file)), offset: 0 })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// A reader that starts at `offset`.
    pub fn from(&self, offset: u64) -> Self {
        Self { offset, ..self.clone() }
    }

    pub fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        // A damaged file may ask for any length.
        let mut bytes = vec![0; length.min(self.length as usize + 1)];
        self.from(offset).read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Read for SharedFile {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        file.read(out).inspect(|&count| self.offset += count as u64)
    }
}
