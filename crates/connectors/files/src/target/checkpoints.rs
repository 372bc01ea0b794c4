//! A file's checkpoints, in a hidden file beside it.
//!
//! That one is written first, and lists the checkpoints of both the old file and the new, each under the
//! file's length and checksum. Whichever of them is in place after a kill, its own checkpoints count.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Result};

use crate::disk::{self, Pending};

const FORMAT: u32 = 1;

type ByFlow = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    files: BTreeMap<String, ByFlow>,
}

fn beside(path: &Path) -> PathBuf {
    disk::hidden_beside(path, "towpath.json")
}

fn identity(path: &Path) -> Result<String> {
    let sum = || {
        let (mut file, mut sum, mut length) =
            (BufReader::with_capacity(1 << 20, File::open(path)?), crc32fast::Hasher::new(), 0);
        while let piece @ [_, ..] = file.fill_buf()? {
            let read = piece.len();
            sum.update(piece);
            file.consume(read);
            length += read;
        }
        io::Result::Ok(format!("{length}-{:08x}", sum.finalize()))
    };
    sum().context(|| format!("cannot read {}", path.display()))
}

pub fn read(path: &Path) -> Result<ByFlow> {
    let stored = beside(path);
    if !stored.exists() || !path.exists() {
        return Ok(ByFlow::new());
    }
    let doing = || format!("cannot read {}", stored.display());
    let mut stored: Stored = serde_json::from_slice(&fs::read(&stored).context(doing)?).context(doing)?;
    if stored.format != FORMAT {
        return Err(Error::failed(format!("the checkpoint of {} is from a newer Towpath", path.display()))
            .hint("upgrade Towpath"));
    }
    Ok(stored.files.remove(&identity(path)?).unwrap_or_default())
}

/// Records the checkpoints that will count once `next` has been renamed to `path`.
pub fn prepare(path: &Path, next: &Path, checkpoint: Option<(String, String)>) -> Result<()> {
    let mut current = read(path)?;
    if current.is_empty() && checkpoint.is_none() {
        return Ok(());
    }
    let mut files = BTreeMap::new();
    if !current.is_empty() {
        files.insert(identity(path)?, current.clone());
    }
    current.extend(checkpoint);
    files.insert(identity(next)?, current);
    let bytes = serde_json::to_vec(&Stored { format: FORMAT, files }).context(|| "cannot write a checkpoint")?;
    Pending::holding(disk::hidden_beside(path, "towpath-next"), &bytes)?.move_to(&beside(path))?;
    disk::sync_folder(disk::folder_of(path))
}
