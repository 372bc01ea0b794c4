//! Memos as hidden files, for the targets that are folders. The lock of a memo's name keeps other writers out.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Memo, Result, TableName};
use towpath_places::{Expecting, Site, disk};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    text: String,
}

fn path(folder: &Path, name: &TableName) -> Result<PathBuf> {
    Ok(disk::hidden_beside(&disk::table_path(folder, name)?, "json"))
}

pub fn read(site: &Site, folder: &Path, name: &TableName) -> Result<Option<String>> {
    let path = path(folder, name)?;
    let Some(bytes) = site.read(&path)? else { return Ok(None) };
    match serde_json::from_slice(&bytes).context(|| format!("cannot read {}", path.display()))? {
        Stored { format: FORMAT, text } => Ok(Some(text)),
        _ => Err(Error::failed(format!("{} is from a newer Towpath", path.display())).hint("upgrade Towpath")),
    }
}

pub fn write(site: &Site, folder: &Path, Memo { name, text, .. }: Memo) -> Result<()> {
    site.write(
        &path(folder, &name)?,
        serde_json::json!(Stored { format: FORMAT, text }).to_string().as_bytes(),
        Expecting::Anything,
    )
}
