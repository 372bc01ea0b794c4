//! One new file in any format.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use towpath_core::{Context, Error, Flaw, Part, Result, Scratch, Table};

use crate::disk::{self, Pending};
use crate::ordered::{self, Writer};
use crate::parquet::ParquetOutput;
use crate::text::TextEncoder;
use crate::{Compression, FileOptions, Format, Kind, avro, dbf, excel, orc, packing};

pub struct Output {
    writing: Writing,
    /// What it is put in once it is whole, and its name there.
    archive: Option<(Compression, String)>,
    /// Has the permissions that the new file takes over.
    replaced: PathBuf,
    /// For standard output.
    private: Option<Scratch>,
    rows: AtomicU64,
}

enum Writing {
    Ordered(Box<dyn Writer>, Pending),
    Parquet(Box<ParquetOutput>),
}

/// A complete file under its temporary name.
pub struct Finished {
    pub file: Pending,
    pub rows: u64,
    _private: Option<Scratch>,
}

impl Output {
    /// `path` is the name that it will have, or `None` for standard output.
    pub fn create(path: Option<&Path>, table: Table, format: Format, options: &FileOptions) -> Result<Self> {
        let private = path.is_none().then(Scratch::new).transpose()?;
        let named = path
            .map(Path::to_owned)
            .or_else(|| Some(private.as_ref()?.path(format!("out{}", options.ending()).as_ref())))
            .unwrap_or_default();
        let (temporary, kind) = (disk::hidden_beside(&named, "towpath-tmp"), Kind::of(&named));
        if options.compression.is_some_and(|compression| Some(compression) != kind.compression) {
            return Err(Error::usage(format!(
                "the name of {} does not end as its `compression` has it",
                named.display()
            )));
        }
        let inner = named
            .file_stem()
            .filter(|_| kind.compression.is_some())
            .or(named.file_name())
            .unwrap_or_default()
            .to_string_lossy();
        if format == Format::Xlsx && kind.format.is_some() && !inner.to_lowercase().ends_with(".xlsx") {
            return Err(Error::usage(format!(
                "{} cannot be written: of the workbooks, only .xlsx can",
                named.display()
            )));
        }
        let streamed = kind.compression.filter(|&compression| format.is_text() && compression != Compression::Zip);
        let member = if kind.format.is_some() { inner.into_owned() } else { format!("{inner}.{}", format.extension()) };
        let archive = kind.compression.filter(|_| streamed.is_none()).map(|compression| (compression, member));
        let writing = if format == Format::Parquet {
            Writing::Parquet(ParquetOutput::new(table, usize::MAX, move |_| temporary.clone()).into())
        } else {
            let (pending, file) = Pending::create(temporary)?;
            let (own, doing) = (table.clone(), format!("cannot write {}", named.display()));
            let writer = match format {
                Format::Xlsx => ordered::writer(excel::SheetEncoder::new(own, options)?, table, file, doing),
                Format::Dbf => ordered::writer(dbf::DbfEncoder::new(own, options)?, table, file, doing),
                Format::Orc => ordered::writer(orc::OrcEncoder(own), table, file, doing),
                Format::Avro => ordered::writer(avro::AvroEncoder::new(&own), table, file, doing),
                _ => ordered::writer(TextEncoder::new(own, format, streamed, options)?, table, file, doing),
            };
            Writing::Ordered(writer?, pending)
        };
        Ok(Self { writing, archive, replaced: named, private, rows: 0.into() })
    }

    pub fn part(&self, number: usize) -> Box<dyn Part + '_> {
        let inner = match &self.writing {
            Writing::Ordered(writer, _) => writer.part(number),
            Writing::Parquet(output) => output.part(number),
        };
        Box::new(Counting { inner, rows: &self.rows })
    }

    pub fn finish(self) -> Result<Finished> {
        let mut file = match self.writing {
            Writing::Parquet(output) => output.finish(true)?.remove(0).file,
            Writing::Ordered(writer, pending) => writer.finish().map(|()| pending)?,
        };
        if let Some((compression, member)) = &self.archive {
            let (packed, out) = Pending::create(disk::hidden_beside(&self.replaced, "towpath-tmp-packed"))?;
            let plain = File::open(file.path()).map(|plain| BufReader::with_capacity(256 << 10, plain));
            plain
                .and_then(|plain| packing::pack(*compression, member, plain, BufWriter::new(out))?.flush())
                .context(|| packed.writing())?;
            file = packed;
        }
        if self.private.is_none() {
            File::options()
                .append(true)
                .open(file.path())
                .and_then(|file| file.sync_all())
                .context(|| file.writing())?;
        }
        if let Ok(old) = self.replaced.metadata() {
            fs::set_permissions(file.path(), old.permissions()).context(|| file.writing())?;
        }
        Ok(Finished { file, rows: self.rows.into_inner(), _private: self.private })
    }
}

struct Counting<'a> {
    inner: Box<dyn Part + 'a>,
    rows: &'a AtomicU64,
}

impl Part for Counting<'_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        self.inner
            .write(rows)
            .inspect(|refused| _ = self.rows.fetch_add((rows.num_rows() - refused.len()) as u64, Relaxed))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.inner.finish()
    }
}
