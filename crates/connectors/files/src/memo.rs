//! Memos as hidden files, for the targets that are folders. The lock of a memo's name keeps other writers out.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Memo, Result, TableName};

use crate::disk::{self, Pending};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    text: String,
}

fn path(folder: &Path, name: &TableName) -> Result<PathBuf> {
    Ok(disk::hidden_beside(&disk::table_path(folder, name)?, "json"))
}

pub fn read(folder: &Path, name: &TableName) -> Result<Option<String>> {
    let path = path(folder, name)?;
    let doing = || format!("cannot read {}", path.display());
    if !path.exists() {
        return Ok(None);
    }
    match serde_json::from_slice(&std::fs::read(&path).context(doing)?).context(doing)? {
        Stored { format: FORMAT, text } => Ok(Some(text)),
        _ => Err(Error::failed(format!("{} is from a newer Towpath", path.display())).hint("upgrade Towpath")),
    }
}

pub fn write(folder: &Path, Memo { name, text, .. }: Memo) -> Result<()> {
    let (path, bytes) = (path(folder, &name)?, serde_json::json!(Stored { format: FORMAT, text }).to_string());
    disk::make_folder(disk::folder_of(&path))?;
    Pending::holding(path.with_extension("towpath-next"), bytes.as_bytes())?.move_to(&path)?;
    disk::sync_folder(disk::folder_of(&path))
}

/// As [`Target::identity`](towpath_core::Target::identity).
pub fn identity(folder: &Path) -> Result<String> {
    // The folder may not be there yet.
    let whole = std::path::absolute(folder).context(|| format!("cannot find {}", folder.display()))?;
    let real =
        whole.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(whole.strip_prefix(above).ok()?)));
    Ok(real.unwrap_or(whole).components().collect::<PathBuf>().display().to_string())
}
