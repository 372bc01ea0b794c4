//! A file's checkpoints, in a hidden file beside it.
//!
//! That one is written first, and lists the checkpoints of both the old file and the new, each under the
//! file's length and checksum. Whichever of them is in place after a kill, its own checkpoints count.

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Result};

use towpath_places::{Expecting, Site, disk};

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
    let (mut sum, mut length) = (crc32fast::Hasher::new(), 0);
    disk::each_piece(path, |piece| {
        sum.update(piece);
        length += piece.len();
    })?;
    Ok(format!("{length}-{:08x}", sum.finalize()))
}

pub fn read(site: &Site, path: &Path) -> Result<ByFlow> {
    let stored = beside(path);
    let Some(bytes) = site.read(&stored)? else { return Ok(ByFlow::new()) };
    if site.fetch(path)?.is_none() {
        return Ok(ByFlow::new());
    }
    let doing = || format!("cannot read {}", stored.display());
    let mut stored: Stored = serde_json::from_slice(&bytes).context(doing)?;
    if stored.format != FORMAT {
        return Err(Error::failed(format!("the checkpoint of {} is from a newer Towpath", path.display()))
            .hint("upgrade Towpath"));
    }
    Ok(stored.files.remove(&identity(path)?).unwrap_or_default())
}

/// Records the checkpoints that will count once `next` has been renamed to `path`.
pub fn prepare(site: &Site, path: &Path, next: &Path, checkpoint: Option<(String, String)>) -> Result<()> {
    let mut current = read(site, path)?;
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
    site.write(&beside(path), &bytes, Expecting::Anything)
}
