//! Describes and reads local files in any format.

use std::path::{Path, PathBuf};

use towpath_core::{Error, Result, Scan, ScanRequest, Source, Table, TableName};

use crate::parquet::{self, DataFile, ParquetScan};
use crate::pieces::{self, PieceScan};
use crate::place::Place;
use crate::text::{self, TextScan};
use crate::{FileOptions, Files, Format, disk};

fn describe_one(path: &Path, options: &FileOptions) -> Result<Table> {
    match options.format_of(path)? {
        Format::Parquet => parquet::describe(path),
        format if format.has_text_records() => Ok(text::open(path, format, options)?.table),
        format => Ok(pieces::open(path, format, options)?.table().clone()),
    }
}

pub fn describe(paths: &[PathBuf], name: &TableName, options: &FileOptions) -> Result<Option<Table>> {
    let mut described: Option<Table> = None;
    for path in paths {
        let mut table = describe_one(path, options)?;
        table.name = name.clone();
        if paths.len() > 1 {
            // What holds for one file need not hold for all.
            (table.key, table.estimated_rows) = (Vec::new(), None);
            table.columns.iter_mut().for_each(|column| column.nullable = true);
        }
        let whole = described.get_or_insert_with(|| table.clone());
        whole.absorb(&table);
        // Text tells its types only as it is read.
        if whole.inferred && !whole.columns.is_empty() {
            break;
        }
    }
    Ok(described)
}

pub fn scan(paths: Vec<PathBuf>, options: FileOptions, request: ScanRequest) -> Result<Box<dyn Scan>> {
    let first = paths.first().ok_or_else(|| Error::failed("the file is gone"))?;
    Ok(match options.format_of(first)? {
        Format::Parquet => Box::new(ParquetScan::new(paths.into_iter().map(DataFile::whole).collect(), request)),
        format if format.has_text_records() => Box::new(TextScan::new(paths, options, request)),
        format => Box::new(PieceScan::new(paths, format, options, request)),
    })
}

impl Source for Files {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        match &self.place {
            Place::Path(path) => Ok(vec![Self::table_name(path)]),
            Place::Standard(_) => Ok(vec!["stdin".to_owned()]),
            Place::Folder(folder) => {
                let folder = disk::schema_path(folder, schema)?;
                let (entries, ending) = (self.site.list(&folder)?.unwrap_or_default(), self.options.ending());
                let files = entries.iter().filter(|entry| !entry.name.starts_with('.'));
                Ok(files.filter_map(|entry| entry.name.strip_suffix(&ending)).map(str::to_owned).collect())
            }
        }
    }

    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        describe(&self.files_of(name)?, name, &self.options_for(name))
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        scan(self.files_of(&request.table.name)?, self.options_for(&request.table.name), request)
    }
}
