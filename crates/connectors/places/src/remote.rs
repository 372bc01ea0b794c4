//! What a server must offer.

use std::fs::File;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use towpath_core::Result;

pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().enable_all().build().expect("threads can be started"));

/// What changes when a file does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// In microseconds since 1970, by the place's clock.
    pub modified: i64,
    /// A hash of the server's own mark for the contents, if it has one.
    #[serde(skip)]
    pub tag: u64,
}

impl Stamp {
    pub fn new(size: u64, modified: SystemTime) -> Self {
        Self {
            size,
            modified: modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as i64,
            tag: 0,
        }
    }

    pub fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.modified.max(0) as u64)
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub name: String,
    /// `None` for a folder.
    pub stamp: Option<Stamp>,
}

/// One connection. Paths start with a slash. After an error of the kind `Passing` it is dropped, and the work goes on with another.
pub trait Remote: Send {
    /// `None` unless it is a file.
    fn stat(&mut self, path: &str) -> Result<Option<Stamp>>;

    /// `None` if there is no such folder.
    fn list(&mut self, folder: &str) -> Result<Option<Vec<Entry>>>;

    /// Appends the bytes from `offset` on.
    fn download(&mut self, path: &str, offset: u64, out: &mut File) -> Result<()>;

    /// Makes a folder and those above it.
    fn make_folder(&mut self, folder: &str) -> Result<()>;

    /// Writes the rest of `file`, after the first `offset` bytes that the server has.
    fn upload(&mut self, file: &mut File, offset: u64, path: &str) -> Result<()>;

    /// Where a file appears only once it is whole, writes it under its own name. Says whether it did: not if it may not replace one.
    fn upload_whole(&mut self, _file: &mut File, _path: &str, _replaces: bool) -> Option<Result<bool>> {
        None
    }

    /// At once, so that a reader finds the old file or the new.
    fn rename(&mut self, from: &str, to: &str, replaces: bool) -> Result<()>;

    fn remove(&mut self, path: &str) -> Result<()>;

    fn remove_empty_folder(&mut self, folder: &str) -> Result<()>;
}

/// A folder and those above it, from the top.
pub fn descent(folder: &str) -> impl Iterator<Item = &str> {
    folder
        .match_indices('/')
        .skip(1)
        .map(|(at, _)| &folder[..at])
        .chain([folder])
        .filter(|folder| !matches!(*folder, "" | "/" | "/~"))
}

/// `/~/` leads from the user's home, where the server's relative paths start.
pub fn from_home(path: &str) -> &str {
    if path == "/~" { "." } else { path.strip_prefix("/~/").unwrap_or(path) }
}
