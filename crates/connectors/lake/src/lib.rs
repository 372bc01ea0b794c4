//! The lake: a folder with one Delta table for each table.
//!
//! `deltalake` reads the log and makes its checkpoints. The data files and the commits are our own, since
//! they must be synced to disk, written on all cores, and able to carry deletion vectors.

mod changes;
mod commit;
mod expiry;
mod log;
mod rewrite;
mod schema;
mod stage;
mod statistics;
mod transaction;
mod vectors;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use towpath_core::{
    Log, LogKind, Owner, Result, Scan, ScanRequest, Source, Table, TableName, Target, Transaction, text,
};
use towpath_files::parquet::ParquetScan;
use towpath_files::{disk, memo};
use towpath_places::Site;

use log::Snapshot;

pub struct Lake {
    site: Site,
    folder: PathBuf,
    deletion_vectors: bool,
    /// How long a replaced version stays readable, if the user has said.
    retention: Option<Duration>,
    /// Replaying a log is slow beside checking that it has not grown.
    snapshots: Mutex<HashMap<PathBuf, Arc<Snapshot>>>,
}

impl Lake {
    pub fn new(site: Site, folder: PathBuf, deletion_vectors: bool, retention: Option<Duration>) -> Self {
        Self { site, folder, deletion_vectors, retention, snapshots: Mutex::default() }
    }

    pub fn is_table(folder: &Path) -> bool {
        let is_entry =
            |entry: std::fs::DirEntry| entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit);
        std::fs::read_dir(folder.join(log::FOLDER)).is_ok_and(|entries| entries.flatten().any(is_entry))
    }

    fn snapshot(&self, name: &TableName) -> Result<Option<Arc<Snapshot>>> {
        let folder = disk::table_path(&self.folder, name)?;
        log::fetch(&self.site, &folder)?;
        if let Some(known) = self.snapshots.lock().get(&folder).filter(|known| known.is_current()) {
            return Ok(Some(known.clone()));
        }
        if !Self::is_table(&folder) {
            return Ok(None);
        }
        let snapshot = Arc::new(Snapshot::load(&self.site, &folder, name)?);
        self.snapshots.lock().insert(folder, snapshot.clone());
        Ok(Some(snapshot))
    }
}

impl Source for Lake {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        let folder = disk::schema_path(&self.folder, schema)?;
        let mut tables = Vec::new();
        for entry in self
            .site
            .list(&folder)?
            .into_iter()
            .flatten()
            .filter(|entry| entry.stamp.is_none() && !entry.name.starts_with('.'))
        {
            let table = folder.join(&entry.name);
            let is_table = if self.site.is_remote() {
                self.site.list(&table.join(log::FOLDER))?.is_some_and(|log| !log.is_empty())
            } else {
                Self::is_table(&table)
            };
            tables.extend(is_table.then_some(entry.name));
        }
        Ok(tables)
    }

    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        Ok(self.snapshot(name)?.map(|snapshot| snapshot.table.clone()))
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        let snapshot =
            self.snapshot(&request.table.name)?.ok_or_else(|| towpath_core::Error::failed("the table is gone"))?;
        let wanted = snapshot.files.iter().filter(|file| {
            let locate = |column: &str, value: &str| {
                let ty = request.table.column(column)?.ty;
                let own = text::ordinal(file.partition.get(column)?.as_deref()?, ty)?;
                Some([own, own, text::ordinal(value, ty)?])
            };
            // An empty partition value is NULL.
            let may_be_null = |column: &str| {
                file.partition.get(column).is_none_or(|value| value.as_deref().is_none_or(str::is_empty))
            };
            request.filter.may_match(&locate, &may_be_null)
        });
        let files = wanted.map(|file| snapshot.data_file(file)).collect::<Result<_>>()?;
        Ok(Box::new(ParquetScan::new(files, request)))
    }

    fn version(&self, name: &TableName) -> Result<Option<String>> {
        Ok(self.snapshot(name)?.map(|table| format!("{} {}", table.metadata["id"], table.version)))
    }

    fn log(&self, _kind: LogKind, _owner: &Owner, _bound_for: Option<&'static str>) -> Result<Box<dyn Log + '_>> {
        Ok(Box::new(changes::LakeLog::new(self)))
    }
}

impl Target for Lake {
    fn system(&self) -> Option<&'static str> {
        None
    }

    fn identity(&self) -> Result<String> {
        self.site.identity(&self.folder)
    }

    fn memo(&self, name: &TableName) -> Result<Option<String>> {
        memo::read(&self.site, &self.folder, name)
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        Ok(self.snapshot(name)?.and_then(|table| table.properties.get(&commit::checkpoint_property(flow)).cloned()))
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(transaction::LakeTransaction::new(self)))
    }
}
