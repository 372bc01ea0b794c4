//! One entry of a table's log: made ready out of sight, then published by a link that only one writer can make.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use deltalake_core::kernel::{Action, Add, Remove};
use serde_json::{Value, json};
use towpath_core::{Applied, Context, Error, Result, Table, Type, failpoint};
use towpath_files::disk::{self, Pending};
use towpath_files::parquet::{DataFile, KEY, ParquetOutput, Written};

use towpath_places::{Expecting, Site};

use crate::log::{self, LogFile, Partition, Snapshot};
use crate::{expiry, schema, statistics};

pub const CHECKPOINT_EVERY: u64 = 20;
/// The name of the entry in the workshop, until it is published.
pub const ENTRY: &str = "commit";
const FILE_BYTES: usize = 128 << 20;
/// The operation that moves rows between files and changes none.
pub const COMPACTION: &str = "OPTIMIZE";
pub const VECTORS: &str = "deletionVectors";
const ZONELESS: &str = "timestampNtz";

pub fn checkpoint_property(flow: &str) -> String {
    format!("towpath.checkpoint.{flow}")
}

pub struct Commit {
    pub folder: PathBuf,
    /// Where files wait for the commit.
    pub workshop: PathBuf,
    pub base: Option<Arc<Snapshot>>,
    /// All the table's columns, and the key that it will have.
    pub table: Table,
    pub partition_columns: Vec<String>,
    pub operation: &'static str,
    pub added: Vec<LogFile>,
    pub removed: Vec<LogFile>,
    /// Synced files, and their paths within the table.
    pub pending: Vec<(Pending, String)>,
    pub applied: Applied,
    /// It is a merge into a table with no rows, so all that it adds is new.
    pub counts_inserts: bool,
    pub checkpoint: Option<(String, String)>,
}

/// Refuses a table whose rules another program set and we would not keep.
pub fn check_writable(snapshot: &Snapshot) -> Result<()> {
    const KEPT: [&str; 6] = [VECTORS, ZONELESS, "appendOnly", "invariants", "vacuumProtocolCheck", "variantType"];
    let schema = snapshot.metadata["schemaString"].as_str().unwrap_or_default();
    let fields: Value = serde_json::from_str(schema).unwrap_or_default();
    let features = snapshot.protocol["writerFeatures"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_rule = |(name, value): &(&String, &String)| {
        name.starts_with("delta.constraints.")
            || (["delta.appendOnly", "delta.enableChangeDataFeed"].contains(&name.as_str()) && *value == "true")
    };
    let mut foreign_types = snapshot
        .table
        .columns
        .iter()
        .enumerate()
        .filter(|(at, column)| fields["fields"][at]["type"] != schema::type_name(column.ty));
    let obstacle = (features.filter(|feature| !KEPT.contains(feature)).map(str::to_owned).next())
        .or_else(|| snapshot.properties.iter().find(is_rule).map(|(name, _)| name.clone()))
        .or_else(|| {
            ["delta.invariants", "delta.generationExpression", "delta.identity"]
                .into_iter()
                .find(|rule| schema.contains(rule))
                .map(str::to_owned)
        })
        .or_else(|| foreign_types.next().map(|(_, column)| format!("the type of `{}`", column.name)));
    obstacle.map_or(Ok(()), |what| {
        Err(Error::failed(format!("Towpath cannot write {}, as it does not support {what}", snapshot.folder.display())))
    })
}

impl Commit {
    /// A commit that changes nothing yet.
    pub fn new(
        folder: PathBuf,
        workshop: PathBuf,
        base: Option<Arc<Snapshot>>,
        table: Table,
        partition_columns: Vec<String>,
    ) -> Self {
        let (added, removed, pending, applied, counts_inserts, checkpoint) = Default::default();
        Self {
            folder,
            workshop,
            base,
            table,
            partition_columns,
            operation: "WRITE",
            added,
            removed,
            pending,
            applied,
            counts_inserts,
            checkpoint,
        }
    }

    /// The positions of the columns that the data files hold: all but a partition's.
    pub fn in_files(&self) -> Vec<usize> {
        (0..self.table.columns.len())
            .filter(|&at| !self.partition_columns.contains(&self.table.columns[at].name))
            .collect()
    }

    /// New data files, in the workshop.
    pub fn output(&self) -> ParquetOutput {
        let (folder, id) = (self.workshop.clone(), uuid::Uuid::new_v4());
        let name = move |number| folder.join(format!("part-{number:05}-{id}.snappy.parquet"));
        ParquetOutput::new(
            Table { key: Vec::new(), ..schema::stored(&self.table).project(&self.in_files()) },
            FILE_BYTES,
            name,
        )
    }

    /// Ends an output and adds its files. Returns them as they can be read before the commit.
    pub fn add(&mut self, output: ParquetOutput, partition: Partition) -> Result<Vec<DataFile>> {
        let plain = |text: &str| text.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "_");
        let folder: String = partition
            .iter()
            .map(|(column, value)| format!("{}={}/", plain(column), plain(value.as_deref().unwrap_or_default())))
            .collect();
        let (arrow, stored) = (output.schema().clone(), schema::stored(&self.table).project(&self.in_files()));
        let add = |Written { file, metadata }| {
            let path = format!("{folder}{}", file.path().file_name().unwrap_or_default().to_string_lossy());
            let size = file.path().metadata().context(|| file.writing())?.len() as i64;
            if self.counts_inserts {
                self.applied.inserted += metadata.file_metadata().num_rows() as u64;
            }
            let (statistics, waiting) = (Some(statistics::of(&stored, &arrow, &metadata)), file.path().to_owned());
            self.added.push(LogFile {
                path: path.clone(),
                partition: partition.clone(),
                size,
                statistics,
                vector: None,
            });
            self.pending.push((file, path));
            Ok(DataFile { constants: partition.clone(), ..DataFile::whole(waiting) })
        };
        output.finish(false)?.into_iter().map(add).collect()
    }

    /// The `protocol` action, if the table needs a feature that it lacks.
    fn protocol(&self) -> Option<Value> {
        let known = self.base.as_ref().map(|base| &base.protocol);
        let listed = |list: &str| {
            known
                .and_then(|known| known[list].as_array())
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .collect::<BTreeSet<_>>()
        };
        let zoneless = self.table.columns.iter().any(|column| column.ty == Type::Timestamp).then_some(ZONELESS);
        let needed: BTreeSet<_> = zoneless.into_iter().chain(self.has_vectors().then_some(VECTORS)).collect();
        if needed.is_subset(&listed("readerFeatures")) {
            return known.is_none().then(|| json!({"minReaderVersion": 1, "minWriterVersion": 2}));
        }
        let writer = &(&listed("writerFeatures") | &needed) | &BTreeSet::from(["appendOnly", "invariants"]);
        Some(
            json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": &listed("readerFeatures") | &needed, "writerFeatures": writer}),
        )
    }

    fn has_vectors(&self) -> bool {
        self.added.iter().any(|file| file.vector.is_some())
    }

    /// The `metaData` action, if it changes. Checkpoints are table properties: those outlive the cleaning
    /// of old log entries, and go back with the data when a table is restored.
    fn metadata(&self, now: i64) -> Result<Option<Value>> {
        let mut properties = self.base.as_ref().map_or_else(BTreeMap::new, |base| base.properties.clone());
        properties.insert(log::FORMAT.0.to_owned(), log::FORMAT.1.to_owned());
        properties.insert(KEY.to_owned(), json!(self.table.key).to_string());
        properties.extend(self.checkpoint.as_ref().map(|(flow, state)| (checkpoint_property(flow), state.clone())));
        properties.extend(self.has_vectors().then(|| ("delta.enableDeletionVectors".to_owned(), "true".to_owned())));
        self.base.iter().for_each(|base| expiry::shorten_for_stream(base, &mut properties));
        let mut metadata = match &self.base {
            Some(base) if base.table.columns != self.table.columns => {
                let mut metadata = base.metadata.clone();
                metadata["schemaString"] = json!(schema::to_json(&self.table)?.to_string());
                metadata
            }
            Some(base) if base.properties == properties => return Ok(None),
            Some(base) => base.metadata.clone(),
            None => json!({
                "id": uuid::Uuid::new_v4().to_string(),
                "format": {"provider": "parquet", "options": {}},
                "schemaString": schema::to_json(&self.table)?.to_string(),
                "partitionColumns": self.partition_columns,
                "createdTime": now,
            }),
        };
        metadata["configuration"] = json!(properties);
        Ok(Some(metadata))
    }

    /// Writes the entry, still out of sight. `None` if it would change nothing.
    pub fn entry(&self) -> Result<Option<Pending>> {
        let (now, data_change) = (chrono::Utc::now().timestamp_millis(), self.operation != COMPACTION);
        let mut actions = Vec::from_iter(self.protocol().map(|protocol| json!({"protocol": protocol})));
        actions.extend(self.metadata(now)?.map(|metadata| json!({"metaData": metadata})));
        actions.extend(self.removed.iter().cloned().map(|LogFile { path, partition, size, vector, .. }| {
            let (partition_values, size, deletion_timestamp) = (Some(partition), Some(size), Some(now));
            let remove = Remove {
                path,
                partition_values,
                size,
                deletion_timestamp,
                deletion_vector: vector,
                ..Remove::default()
            };
            json!(Action::Remove(Remove { data_change, extended_file_metadata: Some(true), ..remove }))
        }));
        actions.extend(self.added.iter().cloned().map(|LogFile { path, partition, size, statistics, vector }| {
            let add = Add {
                path,
                partition_values: partition,
                size,
                stats: statistics,
                deletion_vector: vector,
                ..Add::default()
            };
            json!(Action::Add(Add { data_change, modification_time: now, ..add }))
        }));
        if actions.is_empty() {
            return Ok(None);
        }
        let engine = concat!("towpath/", env!("CARGO_PKG_VERSION"));
        actions.insert(0, json!({"commitInfo": {"timestamp": now, "operation": self.operation, "operationParameters": {}, "engineInfo": engine}}));
        let lines: String = actions.iter().map(|action| format!("{action}\n")).collect();
        Pending::holding(self.workshop.join(ENTRY), lines.as_bytes()).map(Some)
    }

    /// Returns the new version.
    pub fn publish(self, site: &Site, entry: Pending) -> Result<u64> {
        let version = self.base.as_ref().map_or(0, |base| base.version + 1);
        let mut folders = BTreeSet::new();
        for (file, path) in self.pending {
            let path = self.folder.join(path);
            if site.is_remote() {
                site.put(file, &path, Expecting::Anything)?;
                continue;
            }
            if folders.insert(disk::folder_of(&path).to_owned()) {
                disk::make_folder(disk::folder_of(&path))?;
            }
            file.move_to(&path)?;
        }
        folders.iter().try_for_each(|folder| disk::sync_folder(folder))?;
        failpoint::reach("before-commit");
        site.put(entry, &log::entry(&self.folder, version), Expecting::Nothing)?;
        failpoint::reach("after-commit");
        if version > 0 && version.is_multiple_of(CHECKPOINT_EVERY) {
            // The commit stands, and the table is whole without a checkpoint.
            let _ = log::write_checkpoint(site, &self.folder, version);
        }
        Ok(version)
    }
}
