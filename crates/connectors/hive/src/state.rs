//! What we keep in a table's folder. Writing it is the commit: it names the renames that are still to be done, and
//! whoever comes next does them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Result};
use towpath_places::{Expecting, Site, Stamp};

use crate::storage::Storage;

const FORMAT: u32 = 1;
const FILE: &str = "_towpath.json";

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct State {
    format: u32,
    /// Each name and type, the partition's too.
    pub columns: Vec<(String, String)>,
    pub key: Vec<String>,
    pub partition_column: Option<String>,
    pub storage: Option<Storage>,
    /// Counts the files that have been appended.
    pub appended: u64,
    pub checkpoints: BTreeMap<String, String>,
    pub pending: Option<Pending>,
    #[serde(skip)]
    pub stamp: Option<Stamp>,
}

/// Paths are from the table's folder.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Pending {
    pub moves: Vec<(String, String)>,
    pub removals: Vec<String>,
    /// The value and the folder of each partition that has been written.
    pub partitions: Vec<(Option<String>, String)>,
}

impl State {
    pub fn read(site: &Site, folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let (stamp, Some(bytes)) = (site.stat(&path)?, site.read(&path)?) else { return Ok(Self::default()) };
        let (doing, newer) =
            (|| format!("cannot read {}", path.display()), || format!("{} is from a newer Towpath", path.display()));
        let state: serde_json::Value = serde_json::from_slice(&bytes).context(doing)?;
        if state["format"] != FORMAT {
            return Err(Error::failed(newer()).hint("upgrade Towpath"));
        }
        Ok(Self { stamp, ..serde_json::from_value(state).context(doing)? })
    }

    pub fn write(&mut self, site: &Site, folder: &Path) -> Result<()> {
        self.format = FORMAT;
        let path = folder.join(FILE);
        site.write(&path, serde_json::json!(self).to_string().as_bytes(), Expecting::Still(self.stamp))?;
        site.stat(&path).map(|stamp| self.stamp = stamp)
    }
}
