use std::path::PathBuf;

use parking_lot::Mutex;
use towpath_core::{
    Alteration, Applied, Error, FileLock, Memo, Result, Stage, Table, TableName, Target, Transaction, Write, failpoint,
};
use towpath_files::{disk, memo};

use crate::stage::HiveStage;
use crate::table::HiveTable;
use crate::{Hive, folders, is_own};

/// In a table's folder, for the files that wait for a commit.
pub const WORKSHOP: &str = "_towpath_tmp";

pub struct HiveTransaction<'a> {
    hive: &'a Hive,
    own: Box<dyn Transaction + 'a>,
    sealed: Mutex<Vec<HiveTable<'a>>>,
    memo: Mutex<Option<Memo>>,
    claims: Mutex<Vec<Claim<'a>>>,
}

struct Claim<'a> {
    hive: &'a Hive,
    folder: PathBuf,
    /// From the commit on, what waits there is part of the table.
    is_committed: bool,
    _lock: FileLock,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.is_committed {
            let _ = self.hive.site.remove_folder(&self.folder.join(WORKSHOP));
        }
    }
}

impl<'a> HiveTransaction<'a> {
    pub fn new(hive: &'a Hive) -> Result<Self> {
        Ok(Self {
            hive,
            own: hive.own.begin()?,
            sealed: Mutex::default(),
            memo: Mutex::default(),
            claims: Mutex::default(),
        })
    }
}

impl HiveTable<'_> {
    /// Makes the table known to the metastore, and notes it in the state.
    fn declare(&mut self) -> Result<()> {
        let table = self.table.clone().unwrap_or_default();
        if let Some(metastore) = self.hive.metastore.as_ref().filter(|_| self.registered.is_none()) {
            let partitions: Vec<_> =
                self.partition_columns.iter().map(|name| (name.clone(), "string".to_owned())).collect();
            metastore.create(
                &self.name,
                &self.hive.site.url(&self.folder)?,
                [&self.declared(&table), &partitions],
                &self.storage,
            )?;
            self.registered = metastore.table(&self.name)?;
            // Its folders may be older than that.
            let (registered, site) = (self.registered.take(), &self.hive.site);
            for partition in self.partitions()?.iter().filter(|partition| partition.values.len() == 1) {
                let value = partition.values[0].clone().unwrap_or_else(|| folders::escape(None));
                let is_there = !self
                    .state
                    .pending
                    .iter()
                    .flat_map(|pending| &pending.partitions)
                    .any(|(own, _)| *own == partition.values[0]);
                registered
                    .iter()
                    .filter(|_| is_there)
                    .try_for_each(|table| metastore.add_partition(table, &value, &site.url(&partition.folder)?))?;
            }
            self.registered = registered;
        }
        self.state.columns = table.columns.iter().map(|column| (column.name.clone(), column.ty.to_string())).collect();
        (self.state.key, self.state.partition_column) = (table.key, self.partition_columns.first().cloned());
        self.state.storage = Some(self.storage.clone());
        Ok(())
    }

    /// Does what the last commit has left to do. Each step may have been done already.
    fn finish(&mut self) -> Result<()> {
        let (site, Some(pending)) = (&self.hive.site, self.state.pending.take()) else { return Ok(()) };
        for (from, to) in &pending.moves {
            site.stat(&self.folder.join(from))?
                .map(|_| site.rename(&self.folder.join(from), &self.folder.join(to)))
                .transpose()?;
        }
        pending.removals.iter().try_for_each(|path| site.remove(&self.folder.join(path)))?;
        if let Some((metastore, table)) = self.hive.metastore.as_ref().zip(self.registered.as_ref()) {
            for (value, folder) in &pending.partitions {
                metastore.add_partition(
                    table,
                    &value.clone().unwrap_or_else(|| folders::escape(None)),
                    &site.url(&self.folder.join(folder))?,
                )?;
            }
        }
        self.state.write(site, &self.folder)?;
        site.remove_folder(&self.folder.join(WORKSHOP))
    }
}

impl Transaction for HiveTransaction<'_> {
    fn claim(&self, name: &TableName) -> Result<Option<Table>> {
        if is_own(name) {
            return self.own.claim(name);
        }
        let lock = self.hive.site.lock(&disk::table_path(&self.hive.folder, name)?, name)?;
        let mut table = HiveTable::open(self.hive, name)?;
        table.finish()?;
        self.hive.site.remove_folder(&table.folder.join(WORKSHOP))?;
        self.claims.lock().push(Claim { hive: self.hive, folder: table.folder, is_committed: false, _lock: lock });
        Ok(table.table)
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        if is_own(name) {
            self.own.checkpoint(name, flow)
        } else {
            Ok(HiveTable::open(self.hive, name)?.state.checkpoints.remove(flow))
        }
    }

    /// The files stay as they are: Hive reads a column that one lacks as NULL.
    fn alter(&self, table: &Table, alterations: &[Alteration]) -> Result<Table> {
        if is_own(&table.name) {
            return self.own.alter(table, alterations);
        }
        let (mut stored, mut altered) = (HiveTable::open(self.hive, &table.name)?, table.clone());
        for alteration in alterations {
            if matches!(alteration, Alteration::Rename { .. }) && stored.storage.format != towpath_files::Format::Csv {
                return Err(Error::failed(format!("cannot {alteration}: the stored files find their columns by name"))
                    .hint("keep the old name with `columns` or `select`"));
            }
            alteration.apply(&mut altered)?;
        }
        if let Some((metastore, registered)) = self.hive.metastore.as_ref().zip(stored.registered.as_ref()) {
            let (mut columns, before) = (stored.declared(&altered), stored.declared(table));
            // A column that has not changed keeps its own declaration.
            columns
                .iter_mut()
                .zip(before.iter().zip(registered.columns()))
                .filter(|(new, (old, _))| **new == **old)
                .for_each(|(new, (_, own))| *new = own);
            metastore.alter(&table.name, registered, &columns)?;
        }
        stored.table = Some(altered.clone());
        stored.declare()?;
        stored.state.write(&self.hive.site, &stored.folder).map(|()| altered)
    }

    fn keep_memo(&self, memo: Memo) {
        *self.memo.lock() = Some(memo);
    }

    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>> {
        if is_own(&write.table.name) {
            return self.own.stage(write);
        }
        let table = HiveTable::open(self.hive, &write.table.name)?;
        Ok(Box::new(HiveStage::create(&self.sealed, table, write)?))
    }

    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>> {
        let Self { hive, own, sealed, memo, claims } = *self;
        let mut outcomes = own.commit()?;
        for mut table in sealed.into_inner() {
            failpoint::reach("before-commit");
            table.declare().map_err(|error| error.about(&table.name))?;
            claims.lock().iter_mut().for_each(|claim| claim.is_committed |= claim.folder == table.folder);
            table.state.write(&hive.site, &table.folder)?;
            failpoint::reach("after-commit");
            table.finish()?;
            outcomes.push((table.name, Applied::default()));
        }
        memo.into_inner().map(|kept| memo::write(&hive.site, &hive.folder, kept)).transpose()?;
        Ok(outcomes)
    }
}
