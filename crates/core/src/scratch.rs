//! Temporary folders that stand for another place, such as a server or an archive.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Context, FileLock, Result};

const PREFIX: &str = "towpath-scratch-";
const RANDOM_LETTERS: usize = 8;

/// A folder that only this user can look into. It goes when this is dropped, or after a kill when the next one is made.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _lock: FileLock,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        static SWEPT: std::sync::Once = std::sync::Once::new();
        SWEPT.call_once(sweep);
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let doing = || format!("cannot write in {}", std::env::temp_dir().display());
        let folder = builder.prefix(PREFIX).rand_bytes(RANDOM_LETTERS).tempdir().context(doing)?;
        let lock = FileLock::take(folder.path().join(".lock"), "")?;
        std::fs::write(folder.path().join(".locked"), "").context(doing)?;
        Ok(Self { folder, _lock: lock })
    }

    /// Messages call what is under a name in it by that name alone.
    pub fn path(&self, name: &Path) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn sweep() {
    let entries = std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    for folder in
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)).map(|entry| entry.path())
    {
        if !folder.is_symlink() && folder.join(".locked").exists() && FileLock::take(folder.join(".lock"), "").is_ok() {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

/// Leaves every scratch folder out of the paths in a text.
pub fn without_scratch(text: &str) -> String {
    let start = std::env::temp_dir().join(PREFIX).display().to_string();
    let mut parts = text.split(&start);
    parts.next().into_iter().chain(parts.map(|part| part.get(RANDOM_LETTERS + 1..).unwrap_or_default())).collect()
}
