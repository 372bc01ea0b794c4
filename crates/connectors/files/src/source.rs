use std::path::{Path, PathBuf};

use towpath_core::{Error, Result, Scan, ScanRequest, Source, Table, TableName};

use crate::parquet::{self, DataFile, ParquetScan};
use crate::place::Place;
use crate::text::{self, TextScan};
use crate::{FileOptions, Files, Format, Kind, disk};

pub(crate) fn format_of(path: &Path, options: &FileOptions) -> Result<Format> {
    options.format.or(Kind::of(path).format).ok_or_else(|| {
        Error::usage(format!("the name of {} does not tell its format", path.display()))
            .hint("set `format` to csv, tsv, json, jsonl or parquet")
    })
}

pub(crate) fn describe(paths: &[PathBuf], name: &TableName, options: &FileOptions) -> Result<Option<Table>> {
    let mut described: Option<Table> = None;
    for path in paths {
        let format = format_of(path, options)?;
        let mut table =
            if format == Format::Parquet { parquet::describe(path)? } else { text::open(path, format, options)?.table };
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

pub(crate) fn scan(paths: Vec<PathBuf>, options: FileOptions, request: ScanRequest) -> Result<Box<dyn Scan>> {
    let first = paths.first().ok_or_else(|| Error::failed("the file is gone"))?;
    Ok(match format_of(first, &options)? {
        Format::Parquet => Box::new(ParquetScan::new(paths.into_iter().map(DataFile::whole).collect(), request)),
        _ => Box::new(TextScan::new(paths, options, request)),
    })
}

impl Source for Files {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        match &self.place {
            Place::Path(path) => Ok(vec![Self::table_name(path)]),
            Place::Standard(_) => Ok(vec!["stdin".to_owned()]),
            Place::Folder(folder) => {
                let extension = self.options.format.map(Format::extension);
                let files = disk::entries(folder, schema)?
                    .into_iter()
                    .filter(|path| path.extension().and_then(|end| end.to_str()) == extension);
                Ok(files.map(|path| Kind::of(&path).stem).collect())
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
