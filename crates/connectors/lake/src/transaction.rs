use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use towpath_core::{Applied, Context, Error, FileLock, Result, Stage, Table, TableName, Transaction, Write};
use towpath_files::disk::{self, Pending};

use crate::Lake;
use crate::commit::{self, Commit};
use crate::log::Snapshot;
use crate::stage::LakeStage;

pub struct LakeTransaction<'a> {
    pub lake: &'a Lake,
    pub sealed: Mutex<Vec<(Commit, Option<Pending>)>>,
    claims: Mutex<HashMap<TableName, Claim>>,
}

struct Claim {
    base: Option<Arc<Snapshot>>,
    /// A hidden folder beside the table, for files that are not finished or not committed.
    workshop: PathBuf,
    _lock: FileLock,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.workshop);
    }
}

impl<'a> LakeTransaction<'a> {
    pub fn new(lake: &'a Lake) -> Self {
        Self { lake, sealed: Mutex::default(), claims: Mutex::default() }
    }

    /// A claimed table as it was when claimed, and its workshop.
    pub fn claimed(&self, name: &TableName) -> Result<(Option<Arc<Snapshot>>, PathBuf)> {
        let claims = self.claims.lock();
        let claim = claims.get(name).ok_or_else(|| Error::failed(format!("{name} has not been claimed")))?;
        Ok((claim.base.clone(), claim.workshop.clone()))
    }
}

impl Transaction for LakeTransaction<'_> {
    fn claim(&self, name: &TableName) -> Result<Option<Table>> {
        let folder = disk::table_path(&self.lake.folder, name)?;
        disk::make_folder(disk::folder_of(&folder))?;
        let lock = FileLock::take(disk::hidden_beside(&folder, "towpath-lock"), name)?;
        let claim = Claim {
            base: self.lake.snapshot(name)?,
            workshop: disk::hidden_beside(&folder, "towpath-tmp"),
            _lock: lock,
        };
        let _ = std::fs::remove_dir_all(&claim.workshop);
        std::fs::create_dir(&claim.workshop).context(|| format!("cannot write in {}", self.lake.folder.display()))?;
        claim.base.as_deref().map(commit::check_writable).transpose()?;
        let table = claim.base.as_ref().map(|base| base.table.clone());
        self.claims.lock().insert(name.clone(), claim);
        Ok(table)
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        Ok(self.claimed(name)?.0.and_then(|base| base.properties.get(&commit::checkpoint_property(flow)).cloned()))
    }

    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>> {
        Ok(Box::new(LakeStage::create(self, write)?))
    }

    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>> {
        let sealed = std::mem::take(&mut *self.sealed.lock());
        let publish = |(commit, entry): (Commit, Option<Pending>)| {
            let outcome = (commit.table.name.clone(), commit.applied);
            entry.map(|entry| commit.publish(entry)).transpose().map(|_| outcome)
        };
        sealed.into_iter().map(publish).collect()
    }
}
