//! Tables in Hive's layout: a folder for each table, and in it one for each partition. A metastore is optional.

mod folders;
mod metastore;
mod read;
mod stage;
mod state;
mod storage;
mod table;
mod thrift;
mod transaction;

use std::path::PathBuf;

use towpath_core::{OWN_PREFIX, Result, Scan, ScanRequest, Source, Table, TableName, Target, Transaction};
use towpath_files::{FileOptions, Files, Format, disk, memo};
use towpath_places::Site;

use folders::Template;
use metastore::Metastore;
use storage::Storage;
use table::HiveTable;

pub struct Hive {
    site: Site,
    folder: PathBuf,
    metastore: Option<Metastore>,
    /// Those of a new table.
    storage: Storage,
    template: Template,
    options: FileOptions,
    /// Our own tables, which Hive does not see.
    own: Files,
}

fn is_own(name: &TableName) -> bool {
    name.name.starts_with(OWN_PREFIX)
}

impl Hive {
    /// Checks the settings, but reaches nothing.
    pub fn new(site: Site, folder: PathBuf, options: FileOptions) -> Result<Self> {
        let own = FileOptions { format: Some(Format::Jsonl), ..FileOptions::default() };
        Ok(Self {
            own: Files::folder(site.clone(), folder.join("_towpath"), own),
            metastore: options.metastore.as_deref().map(Metastore::new).transpose()?,
            storage: Storage::chosen(&options)?,
            template: Template::new(options.partition_folder.as_deref())?,
            site,
            folder,
            options,
        })
    }
}

impl Source for Hive {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        if let Some(metastore) = &self.metastore {
            return metastore.tables(schema);
        }
        let folder = disk::schema_path(&self.folder, schema)?;
        let entries = self.site.list(&folder)?.into_iter().flatten();
        Ok(entries
            .filter(|entry| entry.stamp.is_none() && folders::is_visible(&entry.name))
            .map(|entry| entry.name)
            .collect())
    }

    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        if is_own(name) { self.own.describe(name) } else { Ok(HiveTable::open(self, name)?.table) }
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        if is_own(&request.table.name) {
            self.own.scan(request)
        } else {
            read::scan(&HiveTable::open(self, &request.table.name)?, request)
        }
    }
}

impl Target for Hive {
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
        if is_own(name) {
            return self.own.checkpoint(name, flow);
        }
        let table = HiveTable::open(self, name)?;
        // A killed run's commit is finished even if this one has nothing to load.
        if table.state.pending.is_some() {
            self.begin()?.claim(name).map(drop).or_else(|error| if error.is_busy() { Ok(()) } else { Err(error) })?;
        }
        Ok(table.state.checkpoints.get(flow).cloned())
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(transaction::HiveTransaction::new(self)?))
    }
}
