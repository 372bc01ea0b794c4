//! Reads files with columns that they do not hold: one value for each file, such as its name or its partition.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use towpath_core::{Changes, Column, Emit, Flaw, Result, Scan, ScanRequest, Split, Table, text};

use crate::{FileOptions, pieces, source};

/// A file, and the text of its value in each of those columns.
pub type Labelled = (PathBuf, Vec<Option<String>>);

struct ConstantScan {
    inner: Box<dyn Scan>,
    wanted: Table,
    /// For each wanted column, its place among those that are read, or else among the constants.
    sources: Vec<Result<usize, usize>>,
    values: Vec<Vec<Option<String>>>,
}

/// `any` is a column of the files, by which their rows are counted if no other is wanted.
pub fn scan(
    files: Vec<Labelled>,
    names: &[String],
    any: &Column,
    options: FileOptions,
    mut request: ScanRequest,
) -> Result<Box<dyn Scan>> {
    let (wanted, mut own) = (request.table.clone(), 0..);
    let source = |name: &str| {
        names.iter().position(|constant| constant == name).map_or_else(|| Ok(own.next().unwrap_or(0)), Err)
    };
    let sources = wanted.column_names().map(source).collect();
    request.table.columns.retain(|column| !names.contains(&column.name));
    request.table.columns.extend(request.table.columns.is_empty().then(|| any.clone()));
    request.table.key.clear();
    // A file may have such a column too.
    request.unread.extend_from_slice(names);
    let (paths, values) = files.into_iter().unzip();
    Ok(Box::new(ConstantScan { inner: source::scan(paths, options, request)?, wanted, sources, values }))
}

impl Scan for ConstantScan {
    fn readers(&self) -> usize {
        self.inner.readers()
    }

    fn next_split(&self) -> Result<Option<Split>> {
        self.inner.next_split()
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let values = &self.values[pieces::file_of(&split)];
        self.inner.read(split, &mut |changes| {
            let arrays = self.sources.iter().zip(&self.wanted.columns).map(|(source, column)| match *source {
                Ok(at) => Ok(changes.rows.column(at).clone()),
                Err(at) => text::repeated(values[at].as_deref(), column.ty, changes.rows.num_rows()),
            });
            let rows = RecordBatch::try_new(self.wanted.schema(), arrays.collect::<Result<_>>()?)?;
            let moved = |flaw: Flaw| Flaw {
                column: flaw.column.and_then(|at| self.sources.iter().position(|source| *source == Ok(at))),
                ..flaw
            };
            emit(Changes { rows, flaws: changes.flaws.into_iter().map(moved).collect(), ..changes })
        })
    }
}
