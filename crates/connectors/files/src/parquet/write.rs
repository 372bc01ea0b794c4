//! Each part encodes its own row groups. They then go into the file in order.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use towpath_core::prints::hash_rows;
use towpath_core::{ColumnView, Error, Flaw, InOrder, Part, Result, Slot, Table};

use super::{KEY, annotations};
use crate::disk::Pending;

const GROUP_ROWS: usize = 1 << 20;
const GROUP_BYTES: usize = 32 << 20;

/// A finished and synced file, still under its temporary name.
pub struct Written {
    pub file: Pending,
    pub metadata: ParquetMetaData,
}

type Open = (Pending, SerializedFileWriter<File>);

pub struct ParquetOutput {
    table: Table,
    schema: SchemaRef,
    /// Names the file with a given number. A new one starts once the last has `file_bytes`.
    name: Box<dyn Fn(usize) -> PathBuf + Send + Sync>,
    file_bytes: usize,
    files: Mutex<(Vec<Written>, Option<Open>)>,
    order: InOrder<Vec<ArrowColumnChunk>>,
}

fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(4096)
        .set_data_page_row_count_limit(1 << 16)
}

fn failed(doing: &str, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => Error::failed(format!("{doing}: {cause}")),
        other => Error::failed(format!("{doing}: {other}")),
    }
}

impl ParquetOutput {
    pub fn new(table: Table, file_bytes: usize, name: impl Fn(usize) -> PathBuf + Send + Sync + 'static) -> Self {
        let fields = table.columns.iter().map(|column| {
            Field::new(&column.name, column.ty.arrow(), column.nullable).with_metadata(annotations(column))
        });
        let key =
            serde_json::to_string(&table.key).ok().filter(|_| !table.key.is_empty()).map(|key| (KEY.to_owned(), key));
        let schema = Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), key.into_iter().collect()));
        Self { table, schema, name: Box::new(name), file_bytes, files: Mutex::default(), order: InOrder::default() }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn part(&self, number: usize) -> Box<dyn Part + '_> {
        Box::new(ParquetPart { output: self, slot: self.order.slot(number), writers: Vec::new(), rows: 0 })
    }

    /// A part that follows all the others, which must have finished.
    pub fn last_part(&self) -> Box<dyn Part + '_> {
        self.part(self.order.turn())
    }

    /// Writers for one row group. A dictionary is not tried for a column whose first values hardly repeat.
    fn writers(&self, sample: &RecordBatch) -> Result<Vec<ArrowColumnWriter>, ParquetError> {
        let (mut properties, rows) = (properties(), sample.num_rows().min(1024));
        for (column, view) in self.table.columns.iter().zip(ColumnView::all(sample, &self.table)) {
            let distinct: HashSet<_> = hash_rows(&[view], rows).into_iter().collect();
            if distinct.len() * 100 > rows * 92 {
                properties =
                    properties.set_column_dictionary_enabled(ColumnPath::new(vec![column.name.clone()]), false);
            }
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(std::io::sink(), self.schema.clone(), options)?
            .into_serialized_writer()?
            .1
            .create_column_writers(0)
    }

    /// Adds a row group. With no columns, it only sees to it that a file is open.
    fn land(&self, columns: Vec<ArrowColumnChunk>) -> Result<()> {
        let (written, open) = &mut *self.files.lock();
        let (pending, mut writer) = match open.take() {
            Some(open) => open,
            None => {
                let (pending, file) = Pending::create((self.name)(written.len()))?;
                let writer = ArrowWriter::try_new(file, self.schema.clone(), Some(properties().build()))
                    .and_then(ArrowWriter::into_serialized_writer);
                let writer = writer.map_err(|error| failed(&pending.writing(), error))?.0;
                (pending, writer)
            }
        };
        if !columns.is_empty() {
            let append = || {
                let mut group = writer.next_row_group()?;
                columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
                group.close()
            };
            append().map_err(|error| failed(&pending.writing(), error))?;
        }
        if writer.bytes_written() >= self.file_bytes {
            written.push(close(pending, writer)?);
        } else {
            *open = Some((pending, writer));
        }
        Ok(())
    }

    /// Ends the last file. With no rows there is none, unless `at_least_one`.
    pub fn finish(self, at_least_one: bool) -> Result<Vec<Written>> {
        if at_least_one {
            self.land(Vec::new())?;
        }
        let (mut written, open) = self.files.into_inner();
        written.extend(open.map(|(pending, writer)| close(pending, writer)).transpose()?);
        Ok(written)
    }
}

fn close(file: Pending, mut writer: SerializedFileWriter<File>) -> Result<Written> {
    let synced = writer.finish().and_then(|metadata| Ok(writer.inner().sync_all().map(|()| metadata)?));
    Ok(Written { metadata: synced.map_err(|error| failed(&file.writing(), error))?, file })
}

struct ParquetPart<'a> {
    output: &'a ParquetOutput,
    slot: Slot<'a, Vec<ArrowColumnChunk>>,
    writers: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl ParquetPart<'_> {
    fn encode(&mut self, rows: &RecordBatch) -> Result<(), ParquetError> {
        if self.rows == 0 {
            self.writers = self.output.writers(rows)?;
        }
        self.rows += rows.num_rows();
        for ((writer, field), array) in self.writers.iter_mut().zip(self.output.schema.fields()).zip(rows.columns()) {
            compute_leaves(field, array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.writers.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    fn end_group(&mut self) -> Result<()> {
        let bytes = self.bytes();
        let columns = self.writers.drain(..).map(ArrowColumnWriter::close).collect::<Result<_, _>>();
        self.rows = 0;
        self.slot.push(columns.map_err(|error| failed("cannot encode Parquet", error))?, bytes, |columns| {
            self.output.land(columns)
        })
    }
}

impl Part for ParquetPart<'_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        if rows.num_rows() > 0 {
            self.encode(rows).map_err(|error| failed("cannot encode Parquet", error))?;
        }
        if self.rows >= GROUP_ROWS || self.bytes() >= GROUP_BYTES {
            self.end_group()?;
        }
        Ok(Vec::new())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.rows > 0 {
            self.end_group()?;
        }
        self.slot.finish(|columns| self.output.land(columns))
    }
}
