//! Each part encodes its own row groups. They then go into the file in order.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use parking_lot::Mutex;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::writer::SerializedFileWriter;
use towpath_core::{Error, Flaw, InOrder, Part, Result, Slot, Table};

use super::column::{Chunk, ColumnEncoder};
use super::{KEY, annotations};
use crate::disk::{Pending, Syncing};

const GROUP_ROWS: usize = 1 << 20;
const GROUP_BYTES: usize = 32 << 20;
/// A part with fewer values than this shares its row group.
const SMALL_CELLS: usize = 16 << 10;

/// A finished and synced file, still under its temporary name.
pub struct Written {
    pub file: Pending,
    pub metadata: ParquetMetaData,
}

type Open = (Pending, SerializedFileWriter<Syncing>);

pub struct ParquetOutput {
    table: Table,
    schema: SchemaRef,
    /// Names the file with a given number. A new one starts once the last has `file_bytes`.
    name: Box<dyn Fn(usize) -> PathBuf + Send + Sync>,
    file_bytes: usize,
    files: Mutex<(Vec<Written>, Option<Open>)>,
    order: InOrder<Piece>,
    /// Gathers the rows of parts that are too small for a row group of their own.
    shared: Mutex<Group>,
}

enum Piece {
    Group(Vec<Chunk>),
    Rows(RecordBatch),
}

/// A row group that is being encoded.
#[derive(Default)]
struct Group {
    encoders: Vec<ColumnEncoder>,
    rows: usize,
}

impl Group {
    fn write(&mut self, rows: &RecordBatch, output: &ParquetOutput) -> Result<()> {
        if self.rows == 0 {
            self.encoders = output.encoders().map_err(unencodable)?;
        }
        self.rows += rows.num_rows();
        self.encoders
            .iter_mut()
            .zip(rows.columns())
            .try_for_each(|(encoder, array)| encoder.write(array))
            .map_err(unencodable)
    }

    fn bytes(&self) -> usize {
        self.encoders.iter().map(ColumnEncoder::bytes).sum()
    }

    fn is_full(&self) -> bool {
        self.rows >= GROUP_ROWS || self.bytes() >= GROUP_BYTES
    }

    /// Ends the group and starts another. `None` if it has no rows.
    fn close(&mut self) -> Result<Option<Vec<Chunk>>> {
        let Self { encoders, rows } = std::mem::take(self);
        (rows > 0).then(|| encoders.into_iter().map(ColumnEncoder::close).collect()).transpose().map_err(unencodable)
    }
}

fn unencodable(error: ParquetError) -> Error {
    failed("cannot encode Parquet", error)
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
        Self {
            table,
            schema,
            name: Box::new(name),
            file_bytes,
            files: Mutex::default(),
            order: InOrder::default(),
            shared: Mutex::default(),
        }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn part(&self, number: usize) -> Box<dyn Part + '_> {
        Box::new(ParquetPart {
            output: self,
            slot: self.order.slot(number),
            group: Group::default(),
            first: Some(Vec::new()),
        })
    }

    /// Adds rows on this thread, to an output that has no parts.
    pub fn push(&self, rows: RecordBatch) -> Result<()> {
        self.land(Piece::Rows(rows))
    }

    /// A part that follows all the others, which must have finished.
    pub fn last_part(&self) -> Box<dyn Part + '_> {
        self.part(self.order.turn())
    }

    /// Encoders for one row group.
    fn encoders(&self) -> Result<Vec<ColumnEncoder>, ParquetError> {
        let stored = ArrowSchemaConverter::new().convert(&self.schema)?;
        Ok(stored
            .columns()
            .iter()
            .zip(&self.table.columns)
            .map(|(stored, column)| ColumnEncoder::new(stored.clone(), column.ty))
            .collect())
    }

    fn land(&self, piece: Piece) -> Result<()> {
        let mut shared = self.shared.lock();
        if let Piece::Rows(rows) = &piece {
            shared.write(rows, self)?;
            if !shared.is_full() {
                return Ok(());
            }
        }
        let own = if let Piece::Group(columns) = piece { Some(columns) } else { None };
        shared.close()?.into_iter().chain(own).try_for_each(|columns| self.append(columns))
    }

    /// Adds a row group. With no columns, it only sees to it that a file is open.
    fn append(&self, columns: Vec<Chunk>) -> Result<()> {
        let (written, open) = &mut *self.files.lock();
        let (pending, mut writer) = match open.take() {
            Some(open) => open,
            None => {
                let (pending, file) = Pending::create((self.name)(written.len()))?;
                let writer = ArrowWriter::try_new(Syncing::new(file), self.schema.clone(), None)
                    .and_then(ArrowWriter::into_serialized_writer);
                let writer = writer.map_err(|error| failed(&pending.writing(), error))?.0;
                (pending, writer)
            }
        };
        if !columns.is_empty() {
            let append = || {
                let mut group = writer.next_row_group()?;
                columns.into_iter().try_for_each(|(bytes, column)| group.append_column(&bytes, column))?;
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
        let last = self.shared.lock().close()?;
        last.or(at_least_one.then(Vec::new)).map(|columns| self.append(columns)).transpose()?;
        let (mut written, open) = self.files.into_inner();
        written.extend(open.map(|(pending, writer)| close(pending, writer)).transpose()?);
        Ok(written)
    }
}

fn close(file: Pending, mut writer: SerializedFileWriter<Syncing>) -> Result<Written> {
    let synced = writer.finish().and_then(|metadata| Ok(writer.inner_mut().sync().map(|()| metadata)?));
    Ok(Written { metadata: synced.map_err(|error| failed(&file.writing(), error))?, file })
}

struct ParquetPart<'a> {
    output: &'a ParquetOutput,
    slot: Slot<'a, Piece>,
    group: Group,
    /// Its batches, for as long as it is small.
    first: Option<Vec<RecordBatch>>,
}

impl ParquetPart<'_> {
    fn push(&mut self, piece: Piece, bytes: usize) -> Result<()> {
        self.slot.push(piece, bytes, |piece| self.output.land(piece))
    }

    fn end_group(&mut self) -> Result<()> {
        let bytes = self.group.bytes();
        self.group.close()?.map_or(Ok(()), |columns| self.push(Piece::Group(columns), bytes))
    }
}

impl Part for ParquetPart<'_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        let is_small = self.first.is_some();
        let mut batches = self.first.take().unwrap_or_default();
        batches.extend((rows.num_rows() > 0).then(|| rows.clone()));
        let cells = batches.iter().map(RecordBatch::num_rows).sum::<usize>() * rows.num_columns();
        if is_small
            && cells < SMALL_CELLS
            && batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() < GROUP_BYTES / 8
        {
            self.first = Some(batches);
            return Ok(Vec::new());
        }
        batches.iter().try_for_each(|rows| self.group.write(rows, self.output))?;
        if self.group.is_full() {
            self.end_group()?;
        }
        Ok(Vec::new())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        for rows in self.first.take().unwrap_or_default() {
            let bytes = rows.get_array_memory_size();
            self.push(Piece::Rows(rows), bytes)?;
        }
        self.end_group()?;
        self.slot.finish(|piece| self.output.land(piece))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use arrow::array::{Array, ArrayRef};
    use arrow::compute::concat_batches;
    use arrow::compute::kernels::cmp::{gt, lt};
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
    use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
    use towpath_core::{Column, ColumnBuilder, Type};

    use super::*;

    /// `rows` values drawn from `distinct`, one in `null_one_in` of them NULL.
    fn column(ty: Type, rows: usize, distinct: u64, null_one_in: u32, random: &mut fastrand::Rng) -> ArrayRef {
        let mut builder = ColumnBuilder::new(ty);
        for _ in 0..rows {
            let mut value = fastrand::Rng::with_seed(random.u64(..distinct));
            match ty {
                _ if random.u32(..null_one_in) == 0 => builder.push_null(),
                Type::Bool => builder.push_i32(value.bool().into()),
                Type::Int16 => builder.push_i32(value.i16(..).into()),
                Type::Int32 => builder.push_i32(value.i32(..)),
                Type::Int64 => builder.push_i64(value.i64(..)),
                // These lie close together.
                Type::Date => builder.push_i32(value.i32(-900..900)),
                Type::Timestamp => builder.push_i64(i64::MAX - value.i64(0..900)),
                Type::Float32 => builder.push_f32(value.f32() - 0.5),
                Type::Float64 => builder.push_f64(value.f64() - 0.5),
                Type::Decimal(precision, _) => builder.push_decimal(value.i128(..) % 10i128.pow(precision.into())),
                _ => {
                    let longest = if value.bool() { 12 } else { 90 };
                    let text: String =
                        (0..value.usize(..longest)).map(|_| ['\0', 'a', '仓'][value.usize(..3)]).collect();
                    builder.push_bytes(text.as_bytes());
                }
            }
        }
        builder.finish().unwrap()
    }

    #[test]
    fn a_dictionary_is_kept_where_it_helps() {
        let table = Table::new(Default::default(), vec![Column::new("a", Type::Int64)]);
        let has_dictionary = |rows, distinct| {
            let mut encoder = ParquetOutput::new(table.clone(), 0, |_| PathBuf::new()).encoders().unwrap().remove(0);
            encoder.write(&column(Type::Int64, rows, distinct, u32::MAX, &mut fastrand::Rng::with_seed(6))).unwrap();
            encoder.close().unwrap().1.metadata.dictionary_page_offset().is_some()
        };
        assert!(has_dictionary(100_000, 30_000) && has_dictionary(500, 50));
        assert!(!has_dictionary(100_000, 60_000) && !has_dictionary(500, u64::MAX));
    }

    #[test]
    fn the_library_reads_back_what_we_encode_within_our_bounds() {
        use Type::*;
        let types = [
            Bool,
            Int16,
            Int32,
            Int64,
            Float32,
            Float64,
            Decimal(9, 2),
            Decimal(18, 2),
            Decimal(23, 2),
            Text,
            Binary,
            Date,
            Timestamp,
        ];
        let table = Table::new(Default::default(), types.map(|ty| Column::new(ty.to_string(), ty)).into());
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
        // Each batch's rows, distinct values and rarity of NULL. The last plan fills its dictionary and goes on plain.
        let plans: [&[(usize, u64, u32)]; 6] = [
            &[(1, 1, u32::MAX)],
            &[(5000, u64::MAX, 99)],
            &[(100, 1, 1)],
            &[(33_000, 2, 1), (13, 1, 3), (1001, 700, u32::MAX)],
            &[(999, u64::MAX, 5), (6000, u64::MAX, 9), (7, 2, 2)],
            &[(5000, 3, 9), (40_000, u64::MAX, u32::MAX), (333, 50, 2)],
        ];
        for plan in plans {
            let mut batch = |&(rows, distinct, nulls)| {
                RecordBatch::try_new(
                    table.schema(),
                    types.map(|ty| column(ty, rows + 3, distinct, nulls, &mut random)).into(),
                )
                .unwrap()
                .slice(3, rows)
            };
            let (batches, path): (Vec<_>, _) = (plan.iter().map(&mut batch).collect(), folder.path().join("t"));
            let output = ParquetOutput::new(table.clone(), usize::MAX, move |_| path.clone());
            let mut part = output.part(0);
            batches.iter().for_each(|rows| assert_eq!(part.write(rows).unwrap(), []));
            part.finish().unwrap();
            let written = output.finish(true).unwrap().remove(0);

            let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(written.file.path()).unwrap()).unwrap();
            let (metadata, whole) = (reader.metadata().clone(), concat_batches(&table.schema(), &batches).unwrap());
            assert!(
                reader.with_batch_size(1 << 20).build().unwrap().next().unwrap().unwrap().columns() == whole.columns()
            );
            for (name, values) in table.column_names().zip(whole.columns()) {
                let statistics =
                    StatisticsConverter::try_new(name, whole.schema_ref(), metadata.file_metadata().schema_descr())
                        .unwrap();
                let least = statistics.row_group_mins(metadata.row_groups()).unwrap();
                let greatest = statistics.row_group_maxes(metadata.row_groups()).unwrap();
                assert_eq!(least.is_null(0), values.null_count() == values.len(), "{name}");
                let [least, greatest] = [least, greatest].map(arrow::array::Scalar::new);
                assert_eq!(
                    lt(values, &least).unwrap().true_count() + gt(values, &greatest).unwrap().true_count(),
                    0,
                    "{name}"
                );
                assert_eq!(
                    statistics.row_group_null_counts(metadata.row_groups()).unwrap().value(0),
                    values.null_count() as u64
                );
            }
        }
    }
}
