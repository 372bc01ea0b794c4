//! A table's state, as its log has it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use deltalake_core::kernel::{Action, DeletionVectorDescriptor};
use deltalake_core::{DeltaTable, DeltaTableBuilder};
use serde_json::Value;
use towpath_core::{Context, Error, Result, Table, TableName};
use towpath_files::disk;
use towpath_files::parquet::{DataFile, KEY};

use towpath_places::Site;

use crate::{schema, vectors};

pub const FOLDER: &str = "_delta_log";
/// The table property that versions what Towpath keeps in a table's properties and column metadata.
pub const FORMAT: (&str, &str) = ("towpath.format", "1");

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().enable_all().build().expect("threads can be started"));

/// The value of each partition column.
pub type Partition = HashMap<String, Option<String>>;

/// One data file in the log.
#[derive(Debug, Clone)]
pub struct LogFile {
    /// Relative to the table.
    pub path: String,
    pub partition: Partition,
    pub size: i64,
    pub statistics: Option<String>,
    pub vector: Option<DeletionVectorDescriptor>,
}

pub struct Snapshot {
    pub site: Site,
    pub folder: PathBuf,
    pub delta: DeltaTable,
    pub version: u64,
    committed: Option<SystemTime>,
    pub table: Table,
    pub partition_columns: Vec<String>,
    pub properties: BTreeMap<String, String>,
    /// The `metaData` and `protocol` actions.
    pub metadata: Value,
    pub protocol: Value,
    pub files: Vec<LogFile>,
}

pub fn entry(folder: &Path, version: u64) -> PathBuf {
    folder.join(FOLDER).join(format!("{version:020}.json"))
}

pub fn actions(entry: &Path) -> Result<Vec<Action>> {
    let text = std::fs::read_to_string(entry).context(|| format!("cannot read {}", entry.display()))?;
    Ok(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

pub fn committed(folder: &Path, version: u64) -> Option<SystemTime> {
    entry(folder, version).metadata().and_then(|file| file.modified()).ok()
}

/// Brings the local copy of a server's log up to date.
pub fn fetch(site: &Site, table: &Path) -> Result<()> {
    if !site.is_remote() {
        return Ok(());
    }
    let folder = table.join(FOLDER);
    let mut stored: BTreeMap<_, _> =
        site.list(&folder)?.into_iter().flatten().map(|entry| (folder.join(entry.name), entry.stamp)).collect();
    stored.retain(|path, _| path.file_name().is_some_and(|name| !name.to_string_lossy().starts_with('.')));
    disk::entries(&folder)?.iter().filter(|path| !stored.contains_key(*path)).for_each(|path| site.forget(path));
    stored.iter().try_for_each(|(path, stamp)| site.fetch_known(path, *stamp))
}

fn open(folder: &Path) -> Result<DeltaTable> {
    let doing = || format!("cannot read the Delta table {}", folder.display());
    let url =
        url::Url::from_directory_path(folder.canonicalize().context(doing)?).map_err(|()| Error::failed(doing()))?;
    RUNTIME.block_on(async { DeltaTableBuilder::from_url(url)?.load().await }).context(doing)
}

impl Snapshot {
    pub fn load(site: &Site, folder: &Path, name: &TableName) -> Result<Self> {
        let doing = || format!("cannot read the Delta table {}", folder.display());
        let delta = open(folder)?;
        let state = delta.snapshot().context(doing)?;
        let properties: BTreeMap<_, _> = state.metadata().configuration().clone().into_iter().collect();
        if properties.get(FORMAT.0).is_some_and(|format| format != FORMAT.1) {
            return Err(
                Error::failed(format!("{} was written by a newer Towpath", folder.display())).hint("upgrade Towpath")
            );
        }
        if properties.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none") {
            return Err(Error::failed(format!(
                "{} uses Delta's column mapping, which Towpath cannot read",
                folder.display()
            )));
        }
        let (mut files, mut rows) = (Vec::new(), Some(0));
        for file in state.log_data() {
            let vector = file.deletion_vector_descriptor();
            let deleted = vector.as_ref().map_or(0, |vector| vector.cardinality as u64);
            rows = rows.zip(file.num_records()).map(|(rows, more)| rows + (more as u64).saturating_sub(deleted));
            files.push((
                file.modification_time(),
                LogFile {
                    path: file.path().into(),
                    partition: file.partition_values_map(),
                    size: file.size(),
                    statistics: file.stats(),
                    vector,
                },
            ));
        }
        // The order in which they were written.
        files.sort_by(|a, b| (a.0, &a.1.path).cmp(&(b.0, &b.1.path)));
        let mut table = Table::new(name.clone(), schema::columns(&state.schema(), &state.snapshot().arrow_schema()));
        table.key = properties.get(KEY).and_then(|key| serde_json::from_str(key).ok()).unwrap_or_default();
        table.estimated_rows = rows;
        Ok(Self {
            site: site.clone(),
            folder: folder.to_owned(),
            version: state.version(),
            committed: committed(folder, state.version()),
            table,
            partition_columns: state.metadata().partition_columns().to_vec(),
            properties,
            metadata: serde_json::to_value(state.metadata()).context(doing)?,
            protocol: serde_json::to_value(state.protocol()).context(doing)?,
            files: files.into_iter().map(|(_, file)| file).collect(),
            delta,
        })
    }

    pub fn is_current(&self) -> bool {
        self.committed.is_some()
            && self.committed == committed(&self.folder, self.version)
            && !entry(&self.folder, self.version + 1).exists()
    }

    pub fn data_file(&self, file: &LogFile) -> Result<DataFile> {
        // These files never change.
        for name in [Some(file.path.clone()), file.vector.as_ref().and_then(vectors::file_name)]
            .iter()
            .flatten()
            .filter(|_| self.site.is_remote())
        {
            (!self.folder.join(name).exists()).then(|| self.site.fetch(&self.folder.join(name))).transpose()?;
        }
        let deleted =
            file.vector.as_ref().map(|vector| vectors::read(&self.delta, vector)).transpose()?.unwrap_or_default();
        // An empty partition value is NULL.
        let constants = file
            .partition
            .iter()
            .map(|(column, value)| (column.clone(), value.clone().filter(|value| !value.is_empty())));
        Ok(DataFile { path: self.folder.join(&file.path), constants: constants.collect(), deleted })
    }
}

/// Sums the log up, so that readers need not replay all of it.
pub fn write_checkpoint(site: &Site, folder: &Path, version: u64) -> Result<()> {
    let doing = || format!("cannot sum up the log of {}", folder.display());
    RUNTIME.block_on(deltalake_core::checkpoints::create_checkpoint(&open(folder)?, None)).context(doing)?;
    for written in [format!("{version:020}.checkpoint.parquet"), "_last_checkpoint".to_owned()] {
        let path = folder.join(FOLDER).join(written);
        std::fs::File::open(&path).and_then(|file| file.sync_all()).context(doing)?;
        site.send(&path)?;
    }
    disk::sync_folder(&folder.join(FOLDER))
}
