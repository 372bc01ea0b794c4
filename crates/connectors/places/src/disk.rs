//! Files that appear whole and durable, or not at all.

use std::fs::{self, File};
use std::io::{self, BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use towpath_core::{Context, Error, Result, TableName};

/// A file that is removed when this is dropped, unless it has been moved into place.
#[derive(Debug)]
pub struct Pending(PathBuf);

impl Pending {
    pub fn create(path: PathBuf) -> Result<(Self, File)> {
        // A killed run may have left one, and nothing else may be written through.
        let _ = fs::remove_file(&path);
        let file = File::create_new(&path).context(|| format!("cannot write in {}", folder_of(&path).display()))?;
        Ok((Self(path), file))
    }

    /// A pending file that holds `bytes`, synced.
    pub fn holding(path: PathBuf, bytes: &[u8]) -> Result<Self> {
        let (pending, mut file) = Self::create(path)?;
        file.write_all(bytes).and_then(|()| file.sync_all()).context(|| pending.writing())?;
        Ok(pending)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// What a failed write was doing.
    pub fn writing(&self) -> String {
        format!("cannot write in {}", folder_of(&self.0).display())
    }

    /// Renames the file, which must have been synced. Its new folder still has to be.
    pub fn move_to(self, path: &Path) -> Result<()> {
        fs::rename(&self.0, path).context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// A file that goes to disk while it is written, so that little is left for its last sync.
pub struct Syncing {
    file: BufWriter<File>,
    unsynced: usize,
    running: Option<JoinHandle<io::Result<()>>>,
}

impl Syncing {
    const STEP_BYTES: usize = 8 << 20;

    pub fn new(file: File) -> Self {
        Self { file: BufWriter::with_capacity(512 << 10, file), unsynced: 0, running: None }
    }

    /// The system reports a failed write only to the first sync that follows it.
    fn join(&mut self) -> io::Result<()> {
        self.running
            .take()
            .map_or(Ok(()), |running| running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.join().and_then(|()| self.file.get_ref().sync_all())
    }
}

impl Write for Syncing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= Self::STEP_BYTES && self.running.as_ref().is_none_or(JoinHandle::is_finished) {
            let file = self.join().and_then(|()| self.file.get_ref().try_clone())?;
            (self.unsynced, self.running) = (0, Some(std::thread::Builder::new().spawn(move || file.sync_data())?));
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    /// No one reads the file before its sync.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The folder of a schema's tables.
pub fn schema_path(folder: &Path, schema: Option<&str>) -> Result<PathBuf> {
    schema.map_or(Ok(folder.to_owned()), |schema| table_path(folder, &TableName::bare(schema)))
}

/// Reads a file from start to end.
pub fn each_piece(path: &Path, mut each: impl FnMut(&[u8])) -> Result<()> {
    let mut read = || {
        let mut file = io::BufReader::with_capacity(256 << 10, File::open(path)?);
        while let piece @ [_, ..] = file.fill_buf()? {
            let length = piece.len();
            each(piece);
            file.consume(length);
        }
        io::Result::Ok(())
    };
    read().context(|| format!("cannot read {}", path.display()))
}

/// Programs give such an ending to a file until it is whole.
pub fn is_unfinished(path: &Path) -> bool {
    const ENDINGS: [&str; 7] = ["tmp", "temp", "part", "partial", "filepart", "crdownload", "_copying_"];
    path.extension().is_some_and(|ending| ENDINGS.iter().any(|own| ending.eq_ignore_ascii_case(own)))
}

/// The deepest folder of a pattern that has no wildcard.
pub fn fixed_folder(pattern: &Path) -> &Path {
    // The brackets of a server's IPv6 address are none.
    let is_wild = |path: &Path| path.to_string_lossy().replace("//[", "").contains(['*', '?', '[']);
    pattern.ancestors().skip(1).find(|above| !is_wild(above)).unwrap_or(Path::new(""))
}

/// `.NAME.ending` beside `path`.
pub fn hidden_beside(path: &Path, ending: &str) -> PathBuf {
    path.with_file_name(format!(".{}.{ending}", path.file_name().unwrap_or_default().to_string_lossy()))
}

pub fn sync_folder(folder: &Path) -> Result<()> {
    // Windows cannot open a folder, and needs no such step.
    if cfg!(windows) {
        return Ok(());
    }
    File::open(folder).and_then(|folder| folder.sync_all()).context(|| format!("cannot write in {}", folder.display()))
}

/// Makes a folder and those above it, durably.
pub fn make_folder(folder: &Path) -> Result<()> {
    let missing: Vec<_> =
        folder.ancestors().take_while(|above| !above.as_os_str().is_empty() && !above.is_dir()).collect();
    fs::create_dir_all(folder).context(|| format!("cannot make the folder {}", folder.display()))?;
    missing.into_iter().try_for_each(|made| sync_folder(folder_of(made)))
}

/// Where a table stands inside a folder. A name from a database cannot lead out of it.
pub fn table_path(folder: &Path, name: &TableName) -> Result<PathBuf> {
    name.schema.iter().chain([&name.name]).try_fold(folder.to_owned(), |path, part| {
        if part.is_empty() || part.starts_with('.') || part.contains(['/', '\\', '\0']) {
            return Err(Error::failed(format!("`{part}` cannot be the name of a file"))
                .hint("give the table another with `to` or `--as`"));
        }
        Ok(path.join(part))
    })
}

/// The entries of a folder, in order and without the hidden ones.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        listed => listed.context(|| format!("cannot read {}", folder.display()))?,
    };
    paths.retain(|path| path.file_name().is_some_and(|name| !name.to_string_lossy().starts_with('.')));
    paths.sort();
    Ok(paths)
}
