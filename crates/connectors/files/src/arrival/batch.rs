//! Some arrived files as one table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use towpath_core::{Column, Emit, Error, Result, Scan, ScanRequest, Source, Split, Table, TableName, Type};

use super::{Arrived, flag};
use crate::constants::{self, Labelled};
use crate::{Files, source};

/// The column that tells which file a row came from.
pub const FILE: &str = "_file";

pub struct Batch {
    files: Arc<Files>,
    pub arrived: Vec<Arrived>,
    readable: Vec<Labelled>,
    own: Table,
    /// The same with [`FILE`], if that is wanted.
    pub table: Table,
    /// Those of the last scan.
    rows: AtomicU64,
}

impl Batch {
    /// Refuses a file that is not as its flag says.
    pub fn open(files: Arc<Files>, arrived: &[Arrived], name: &TableName, names_files: bool) -> Result<Self> {
        // A count of rows is of one file.
        for file in arrived
            .iter()
            .filter(|file| arrived.len() > 1 && file.flag.as_ref().is_some_and(|flag| flag.rows.is_some()))
        {
            let alone = Self::open(files.clone(), std::slice::from_ref(file), name, false)?;
            alone.scan(ScanRequest::whole(alone.table.clone()))?.read_all(&mut |_| Ok(()))?;
            alone.confirm()?;
        }
        let mut readable = Vec::new();
        for Arrived { name, flag, path, stamp, .. } in arrived {
            let paths = files.site.fetch_known(path, Some(*stamp)).and_then(|()| {
                flag.iter()
                    .try_for_each(|flag| flag.check(path, stamp.size))
                    .map_err(|error| error.about(path.display()))?;
                files.readable(path, *stamp, &files.options)
            })?;
            readable.extend(paths.into_iter().map(|path| (path, vec![Some(name.clone())])));
        }
        let paths: Vec<_> = readable.iter().map(|(path, _)| path.clone()).collect();
        let own = source::describe(&paths, name, &files.options)?.unwrap_or_default();
        let mut table = own.clone();
        table.columns.retain(|column| !names_files || column.name != FILE);
        table.columns.extend(names_files.then(|| Column::new(FILE, Type::Text)));
        Ok(Self { files, arrived: arrived.to_vec(), readable, own, table, rows: 0.into() })
    }

    /// Whether the files have not even the names of columns.
    pub fn is_blank(&self) -> bool {
        self.own.columns.is_empty()
    }

    /// Once it has been read: no file has changed meanwhile, and a flag's count of rows is right.
    pub fn confirm(&self) -> Result<()> {
        for Arrived { path, stamp, flag, .. } in &self.arrived {
            if self.files.site.stat(path)? != Some(*stamp) {
                return Err(Error::passing(format!("{} changed while it was read", path.display())).hint("run again"));
            }
            let flagged = flag.as_ref().and_then(|flag| flag.rows).filter(|_| self.arrived.len() == 1);
            flagged
                .map_or(Ok(()), |rows| flag::agree("number of rows", &rows, &self.rows.load(Relaxed)))
                .map_err(|error| error.about(path.display()))?;
        }
        Ok(())
    }
}

impl Source for Batch {
    fn tables(&self, _schema: Option<&str>) -> Result<Vec<String>> {
        Ok(vec![self.table.name.name.clone()])
    }

    fn describe(&self, _name: &TableName) -> Result<Option<Table>> {
        Ok(Some(self.table.clone()))
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        self.rows.store(0, Relaxed);
        let names = Vec::from_iter(self.table.column(FILE).map(|column| column.name.clone()));
        let any =
            self.own.columns.first().map_or_else(|| Column::new("", Type::Text), |column| column.retyped(Type::Text));
        // All rows count, whichever a load wants.
        let request = ScanRequest { filter: Default::default(), ..request };
        Ok(Box::new(Counted(
            constants::scan(self.readable.clone(), &names, &any, self.files.options.clone(), request)?,
            &self.rows,
        )))
    }
}

struct Counted<'a>(Box<dyn Scan>, &'a AtomicU64);

impl Scan for Counted<'_> {
    fn readers(&self) -> usize {
        self.0.readers()
    }

    fn next_split(&self) -> Result<Option<Split>> {
        self.0.next_split()
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        self.0.read(split, &mut |changes| {
            self.1.fetch_add(changes.rows.num_rows() as u64, Relaxed);
            emit(changes)
        })
    }
}
