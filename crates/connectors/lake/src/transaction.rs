use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use towpath_core::{
    Alteration, Applied, Context, Error, FileLock, Memo, Result, Stage, Table, TableName, Transaction, Write,
};
use towpath_files::disk::{self, Pending};
use towpath_files::memo;

use crate::commit::{self, Commit};
use crate::log::Snapshot;
use crate::stage::LakeStage;
use crate::{Lake, expiry, rewrite};

pub struct LakeTransaction<'a> {
    pub lake: &'a Lake,
    pub sealed: Mutex<Vec<(Commit, Option<Pending>)>>,
    claims: Mutex<HashMap<TableName, Claim>>,
    memo: Mutex<Option<Memo>>,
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
        Self { lake, sealed: Mutex::default(), claims: Mutex::default(), memo: Mutex::default() }
    }

    /// Commits what `change` makes of a claimed table as it is now, and returns the table after that.
    fn amend(
        &self,
        name: &TableName,
        change: impl FnOnce(Commit, &Snapshot) -> Result<Commit>,
    ) -> Result<Arc<Snapshot>> {
        let current = || self.lake.snapshot(name)?.ok_or_else(|| Error::failed(format!("{name} is gone")));
        let (base, workshop) = (current()?, self.claimed(name)?.1);
        let commit = Commit::new(
            base.folder.clone(),
            workshop,
            Some(base.clone()),
            base.table.clone(),
            base.partition_columns.clone(),
        );
        let commit = change(commit, &base)?;
        commit.entry()?.map(|entry| commit.publish(&self.lake.site, entry)).transpose()?;
        current()
    }

    fn tidy(&self, name: &TableName, compacts: bool) -> Result<()> {
        let table = if compacts { Some(self.amend(name, rewrite::compact)?) } else { self.lake.snapshot(name)? };
        let is_due = |table: &Arc<Snapshot>| table.version % commit::CHECKPOINT_EVERY <= u64::from(compacts);
        table.filter(is_due).map_or(Ok(()), |table| expiry::expire(&table, self.lake.retention))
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
        if !self.lake.site.can_refuse_to_replace() {
            return Err(Error::usage("a lake cannot be written by FTP, which has no atomic commit")
                .hint("set `format` to write plain files"));
        }
        let lock = self.lake.site.lock(&folder, name)?;
        let claim = Claim {
            base: self.lake.snapshot(name)?,
            workshop: disk::hidden_beside(&folder, "towpath-tmp"),
            _lock: lock,
        };
        let _ = expiry::discard(&self.lake.site, &folder, claim.base.as_deref(), &claim.workshop.join(commit::ENTRY));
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

    fn alter(&self, table: &Table, alterations: &[Alteration]) -> Result<Table> {
        let altered = self.amend(&table.name, |commit, base| rewrite::alter(commit, base, alterations))?;
        self.claims.lock().entry(table.name.clone()).and_modify(|claim| claim.base = Some(altered.clone()));
        Ok(altered.table.clone())
    }

    fn keep_memo(&self, memo: Memo) {
        *self.memo.lock() = Some(memo);
    }

    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>> {
        Ok(Box::new(LakeStage::create(self, write)?))
    }

    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>> {
        let sealed = std::mem::take(&mut *self.sealed.lock());
        let (mut outcomes, mut untidy) = (Vec::new(), Vec::new());
        for (commit, entry) in sealed {
            outcomes.push((commit.table.name.clone(), commit.applied));
            let Some(entry) = entry else { continue };
            let stored = commit.base.iter().flat_map(|base| &base.files);
            let staying = stored.filter(|file| !commit.removed.iter().any(|removed| removed.path == file.path));
            let (name, is_crowded) =
                (commit.table.name.clone(), !rewrite::crowded(staying.chain(&commit.added)).is_empty());
            let is_summed_up =
                commit.base.is_some() & (commit.publish(&self.lake.site, entry)? % commit::CHECKPOINT_EVERY == 0);
            untidy.extend((is_crowded || is_summed_up).then_some((name, is_crowded)));
        }
        self.memo.lock().take().map(|kept| memo::write(&self.lake.site, &self.lake.folder, kept)).transpose()?;
        for (name, is_crowded) in untidy {
            // The load stands, and the next one tries again.
            let _ = self.tidy(&name, is_crowded);
        }
        Ok(outcomes)
    }
}
