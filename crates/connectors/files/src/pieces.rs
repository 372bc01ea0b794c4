//! Reads files that cut themselves into splits as one table.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use parking_lot::Mutex;
use towpath_core::{Changes, Column, Emit, Error, Result, Scan, ScanRequest, Split, Table, Type, fit};

use crate::{FileOptions, Format, avro, dbf, excel, orc, xml};

/// One open file.
pub trait Reader: Send + Sync {
    fn table(&self) -> &Table;

    /// Called with each number in turn, from 0.
    fn split(&self, file: usize, number: usize) -> Result<Option<Split>> {
        Ok((number == 0).then_some(Split::RowGroups { file, groups: 0..1 }))
    }

    fn read(&self, split: Split, request: &ScanRequest, emit: Emit<'_>) -> Result<()>;
}

pub fn open(path: &Path, format: Format, options: &FileOptions) -> Result<Arc<dyn Reader>> {
    let opened = guarded(|| -> Result<Arc<dyn Reader>> {
        Ok(match format {
            Format::Xlsx => excel::open(path, options)?,
            Format::Xml => Arc::new(xml::Document::open(path, options)?),
            Format::Dbf => Arc::new(dbf::DbfFile::open(path, options)?),
            Format::Orc => Arc::new(orc::OrcFile::open(path, options)?),
            Format::Avro => Arc::new(avro::AvroFile::open(path)?),
            _ => return Err(Error::failed("it is not in the format of the files before it")),
        })
    });
    opened.map_err(|error| error.about(path.display()))
}

thread_local!(static IS_GUARDED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

/// The libraries of these formats panic on some damaged files.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET: std::sync::Once = std::sync::Once::new();
    QUIET.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                usual(panic);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let done = catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    done.unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::failed(format!("cannot be read, and may be damaged: {}", cause.unwrap_or_default())))
    })
}

/// Gives a file's array a column's type. If that is too narrow, it asks for a wider one and gives NULLs.
pub fn adopt(array: &ArrayRef, own: Type, column: &Column, request: &ScanRequest) -> Result<ArrayRef> {
    Ok(fit::adopt(array, column.ty)?.unwrap_or_else(|| {
        let wider = column.ty.widen(own);
        request.findings.revise(column.retyped(if wider == column.ty { Type::Text } else { wider }));
        new_null_array(&column.ty.arrow(), array.len())
    }))
}

/// The wanted columns of a file that is described as `own`. `array` gives the one at a position there.
pub fn adopt_all(
    own: &Table,
    rows: usize,
    request: &ScanRequest,
    array: impl Fn(usize) -> Result<ArrayRef>,
) -> Result<Changes> {
    let arrays = request.table.columns.iter().map(|column| match own.position(&column.name) {
        Some(at) => adopt(&array(at)?, own.columns[at].ty, column, request),
        None => Ok(new_null_array(&column.ty.arrow(), rows)),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(Changes::inserts(RecordBatch::try_new_with_options(
        request.table.schema(),
        arrays.collect::<Result<_>>()?,
        &options,
    )?))
}

type Counted = (Arc<dyn Reader>, usize);

pub struct PieceScan {
    paths: Vec<PathBuf>,
    options: FileOptions,
    request: ScanRequest,
    readers: usize,
    cutter: Mutex<Cutter>,
    /// The files with splits that have not been read, and how many each has.
    unread: Mutex<HashMap<usize, Counted>>,
}

#[derive(Default)]
struct Cutter {
    file: usize,
    /// That file, and the number of its next split.
    open: Option<Counted>,
}

impl PieceScan {
    pub fn new(paths: Vec<PathBuf>, format: Format, options: FileOptions, request: ScanRequest) -> Self {
        let is_serial = matches!(format, Format::Xlsx | Format::Xml);
        let readers = if is_serial { paths.len().min(request.workers) } else { request.workers };
        Self { paths, options, request, readers, cutter: Mutex::default(), unread: Mutex::default() }
    }

    /// Names the file in an error, where the table's name does not already.
    fn blame(&self, file: usize, error: Error) -> Error {
        if self.paths.len() > 1 { error.about(self.paths[file].display()) } else { error }
    }
}

impl Scan for PieceScan {
    fn readers(&self) -> usize {
        self.readers
    }

    fn next_split(&self) -> Result<Option<Split>> {
        let cutter = &mut *self.cutter.lock();
        while let Some(path) = self.paths.get(cutter.file) {
            let (reader, number) = match cutter.open.take() {
                Some(open) => open,
                None => (open(path, self.options.format_of(path)?, &self.options)?, 0),
            };
            if let Some(split) = reader.split(cutter.file, number).map_err(|error| self.blame(cutter.file, error))? {
                self.unread.lock().entry(cutter.file).or_insert_with(|| (reader.clone(), 0)).1 += 1;
                cutter.open = Some((reader, number + 1));
                return Ok(Some(split));
            }
            cutter.file += 1;
        }
        Ok(None)
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let (file, mut unread) = (file_of(&split), self.unread.lock());
        let (reader, count) = unread.remove(&file).expect("a file stays open until its splits are read");
        unread.extend((count > 1).then(|| (file, (reader.clone(), count - 1))));
        drop(unread);
        let name =
            (self.paths.len() > 1).then(|| towpath_core::without_scratch(&self.paths[file].display().to_string()));
        guarded(|| reader.read(split, &self.request, &mut |changes| emit(Changes { file: name.clone(), ..changes })))
            .map_err(|error| self.blame(file, error))
    }
}

/// The position of a split's file among those of its scan.
pub fn file_of(split: &Split) -> usize {
    match split {
        Split::RowGroups { file, .. } | Split::Text { file, .. } => *file,
        _ => unreachable!("a scan of files makes no other splits"),
    }
}
