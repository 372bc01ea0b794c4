use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::PathBuf;

use crate::{Context, Error, Result};

/// A lock between processes. The system releases it when its holder dies, and it leaves no file behind.
#[derive(Debug)]
pub struct FileLock {
    path: PathBuf,
    _file: File,
}

impl FileLock {
    /// Takes the lock at `path`, or says that another run is writing `table`.
    pub fn take(path: PathBuf, table: impl Display) -> Result<Self> {
        let doing = || format!("cannot write in {}", path.parent().unwrap_or(&path).display());
        loop {
            let mut file = File::options().append(true).create(true).open(&path).context(doing)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Err(Error::busy(table)),
                locked => locked.context(doing)?,
            }
            // The last holder may have removed the file after we opened it. Then our mark is not at `path`.
            let mark = uuid::Uuid::new_v4();
            file.write_all(mark.as_bytes()).inspect_err(|_| drop(fs::remove_file(&path))).context(doing)?;
            let mut found = Vec::new();
            if File::open(&path).and_then(|mut file| file.read_to_end(&mut found)).is_ok()
                && found.ends_with(mark.as_bytes())
            {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
