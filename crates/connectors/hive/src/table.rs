//! One table, from what the metastore, our state and the folders say, in that order of trust.

use std::path::{Path, PathBuf};

use towpath_core::{Column, Error, Result, Table, TableName, Type, text};
use towpath_files::{FileOptions, disk, source};
use towpath_places::Stamp;

use crate::metastore::{Declared, Registered};
use crate::state::State;
use crate::storage::{self, Storage, hive_type};
use crate::{Hive, folders};

pub struct HiveTable<'a> {
    pub hive: &'a Hive,
    pub name: TableName,
    pub folder: PathBuf,
    pub state: State,
    pub registered: Option<Registered>,
    pub storage: Storage,
    /// `None` if there is no such table yet.
    pub table: Option<Table>,
    pub partition_columns: Vec<String>,
}

/// A table with no partition columns has one, with no values.
pub struct Partition {
    pub values: Vec<Option<String>>,
    pub folder: PathBuf,
}

impl<'a> HiveTable<'a> {
    pub fn open(hive: &'a Hive, name: &TableName) -> Result<Self> {
        let registered = hive.metastore.as_ref().map(|metastore| metastore.table(name)).transpose()?.flatten();
        let folder = registered
            .as_ref()
            .map_or_else(|| disk::table_path(&hive.folder, name), |table| located(hive, name, table.location()))?;
        let state = State::read(&hive.site, &folder)?;
        let storage = registered.as_ref().map(Storage::of).transpose().map_err(|error| error.about(name))?;
        let storage = storage.or(state.storage.clone()).unwrap_or_else(|| hive.storage.clone());
        let partition_columns = Vec::from_iter(state.partition_column.clone());
        let mut own =
            Self { hive, name: name.clone(), folder, state, registered, storage, table: None, partition_columns };
        let known = own.state.columns.iter().map(|(name, ty)| Column::new(name, ty.parse().unwrap_or(Type::Text)));
        let known = Table { key: own.state.key.clone(), ..Table::new(name.clone(), known.collect()) };
        own.table = match &own.registered {
            Some(registered) => {
                // Ours has each name's case, and types that Hive lacks.
                let column = |(name, declared): &Declared, is_partition: bool| {
                    let is_alike =
                        |own: &&Column| hive_type(own.ty) == *declared || (is_partition && declared == "string");
                    known
                        .column(name)
                        .filter(is_alike)
                        .cloned()
                        .unwrap_or_else(|| storage::column(name, declared, own.storage.format))
                };
                let partitions: Vec<_> =
                    registered.partition_columns().iter().map(|declared| column(declared, true)).collect();
                own.partition_columns = partitions.iter().map(|column| column.name.clone()).collect();
                let mut columns: Vec<_> = registered.columns().iter().map(|declared| column(declared, false)).collect();
                for column in partitions {
                    columns.insert(known.position(&column.name).unwrap_or(usize::MAX).min(columns.len()), column);
                }
                let table = Table { columns, ..known.clone() };
                Some(table.project(&Vec::from_iter(0..table.columns.len())))
            }
            None if known.columns.is_empty() => own.discover()?,
            None => Some(known),
        };
        for name in &own.partition_columns {
            let column = own.table.iter_mut().flat_map(|table| &mut table.columns).find(|column| column.name == *name);
            column.into_iter().for_each(|column| column.nullable = own.state.partition_column.is_none());
        }
        Ok(own)
    }

    /// A table that only its folders tell of.
    fn discover(&mut self) -> Result<Option<Table>> {
        let (mut names, mut partitions) = (Vec::new(), Vec::new());
        self.walk(&self.folder, Vec::new(), &mut names, &mut partitions)?;
        let files =
            partitions.iter().map(|partition| self.files(&partition.folder)).collect::<Result<Vec<_>>>()?.concat();
        // The newest is likeliest to have every column.
        let Some((path, stamp)) = files.last() else { return Ok(None) };
        self.hive.site.fetch_known(path, Some(*stamp))?;
        let options = self.storage.options(self.hive.options.names.clone(), &self.hive.options);
        let mut table = source::describe(std::slice::from_ref(path), &self.name, &options)?.unwrap_or_default();
        table.columns.retain(|column| !names.contains(&column.name));
        table.columns.iter_mut().for_each(|column| column.nullable = true);
        for (at, name) in names.iter().enumerate() {
            let is_date = |value: &String| value.len() == 10 && text::ordinal(value, Type::Date).is_some();
            let are_dates = partitions.iter().filter_map(|partition| partition.values.get(at)?.as_ref()).all(is_date);
            table.columns.push(Column::new(name, if are_dates { Type::Date } else { Type::Text }));
        }
        self.partition_columns = names;
        Ok(Some(Table { key: Vec::new(), estimated_rows: None, ..table }))
    }

    fn walk(
        &self,
        folder: &Path,
        values: Vec<Option<String>>,
        names: &mut Vec<String>,
        found: &mut Vec<Partition>,
    ) -> Result<()> {
        let mut entries = self.hive.site.list(folder)?.unwrap_or_default();
        entries.retain(|entry| folders::is_visible(&entry.name));
        for entry in entries.iter().filter(|entry| entry.stamp.is_none()) {
            let Some((name, value)) = self.hive.template.parse(&entry.name).filter(|_| values.len() < 16) else {
                let error =
                    Error::failed(format!("the folder {} is no partition's", folder.join(&entry.name).display()));
                return Err(error.hint("a partition's is named COLUMN=VALUE, or as `partition_folder` has it"));
            };
            names.extend((names.len() == values.len()).then(|| name.unwrap_or_else(|| "dt".to_owned())));
            self.walk(&folder.join(&entry.name), [&values[..], &[value]].concat(), names, found)?;
        }
        found.extend(
            entries.iter().any(|entry| entry.stamp.is_some()).then(|| Partition { values, folder: folder.to_owned() }),
        );
        Ok(())
    }

    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let mut found = Vec::new();
        match (&self.hive.metastore, &self.registered) {
            _ if self.partition_columns.is_empty() => {
                return Ok(vec![Partition { values: Vec::new(), folder: self.folder.clone() }]);
            }
            (Some(metastore), Some(_)) => {
                for (values, location) in metastore.partitions(&self.name)? {
                    let values = values.iter().map(|value| folders::unless_null(value)).collect();
                    found.push(Partition { values, folder: located(self.hive, &self.name, &location)? });
                }
            }
            _ => self.walk(&self.folder, Vec::new(), &mut Vec::new(), &mut found)?,
        }
        for (value, folder) in self.state.pending.iter().flat_map(|pending| &pending.partitions) {
            let partition = Partition { values: vec![value.clone()], folder: self.folder.join(folder) };
            found.extend(found.iter().all(|known| known.values != partition.values).then_some(partition));
        }
        found.iter_mut().for_each(|partition| partition.values.resize(self.partition_columns.len(), None));
        found.sort_by(|a, b| a.values.cmp(&b.values));
        Ok(found)
    }

    /// The data in a folder, as it will be once the last commit is finished.
    pub fn files(&self, folder: &Path) -> Result<Vec<(PathBuf, Stamp)>> {
        let mut files = Vec::new();
        for entry in self.hive.site.list(folder)?.into_iter().flatten().filter(|entry| folders::is_visible(&entry.name))
        {
            let path = folder.join(entry.name);
            files.push((
                path.clone(),
                entry
                    .stamp
                    .ok_or_else(|| Error::failed(format!("{} is a folder among a table's files", path.display())))?,
            ));
        }
        if let Some(pending) = &self.state.pending {
            files.retain(|(path, _)| pending.removals.iter().all(|gone| self.folder.join(gone) != *path));
            for (from, to) in pending
                .moves
                .iter()
                .map(|(from, to)| (self.folder.join(from), self.folder.join(to)))
                .filter(|(_, to)| disk::folder_of(to) == folder)
            {
                let waiting = self.hive.site.stat(&from)?.map(|stamp| (from, stamp));
                files.retain(|(path, _)| waiting.is_none() || *path != to);
                files.extend(waiting);
            }
        }
        Ok(files)
    }

    /// Of these columns, the positions of those that the files hold.
    pub fn in_files(&self, table: &Table) -> Vec<usize> {
        (0..table.columns.len()).filter(|&at| !self.partition_columns.contains(&table.columns[at].name)).collect()
    }

    pub fn options(&self, table: &Table) -> FileOptions {
        let names = self.in_files(table).into_iter().map(|at| table.columns[at].name.clone()).collect();
        self.storage.options(Some(names), &self.hive.options)
    }

    pub fn declared(&self, table: &Table) -> Vec<Declared> {
        table
            .project(&self.in_files(table))
            .columns
            .into_iter()
            .map(|column| (column.name, hive_type(column.ty)))
            .collect()
    }
}

fn located(hive: &Hive, name: &TableName, location: &str) -> Result<PathBuf> {
    hive.site.path_of(location).ok_or_else(|| {
        Error::failed(format!("the metastore has {name} at {location}, which is not where the connection leads"))
            .hint("name the same server in the connection's `url`")
    })
}
