use std::collections::HashMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::LogicalType;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::TypePtr;
use roaring::RoaringTreemap;
use towpath_core::{BATCH_ROWS, Column, ColumnView, Context, Error, Result, ScanRequest, Table, Type, fit, text};

use super::{KEY, annotated};
use crate::pieces;
use crate::shared_file::SharedFile;

const BATCH_BYTES: usize = 8 << 20;

/// A Parquet file as a part of a table.
#[derive(Debug, Clone, Default)]
pub struct DataFile {
    pub path: PathBuf,
    /// Columns that have one value in the whole file, and are not stored in it.
    pub constants: HashMap<String, Option<String>>,
    /// The positions of rows that no longer count.
    pub deleted: RoaringTreemap,
}

impl DataFile {
    pub fn whole(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    fn live(&self, span: std::ops::Range<u64>) -> BooleanBuffer {
        let (mut live, mut dead) = (BooleanBufferBuilder::new(0), self.deleted.iter());
        live.append_n((span.end - span.start) as usize, true);
        dead.advance_to(span.start);
        dead.take_while(|&position| position < span.end)
            .for_each(|position| live.set_bit((position - span.start) as usize, false));
        live.finish()
    }

    /// Reads the file in order on this thread, and gives `each` every batch with its rows' positions.
    pub fn read_positions(
        &self,
        request: &ScanRequest,
        mut each: impl FnMut(RecordBatch, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let opened = Opened::new(&self.path)?;
        let (mut groups, mut end) = (Vec::new(), 0);
        for (at, group) in opened.metadata.metadata().row_groups().iter().enumerate() {
            end += group.num_rows() as u64;
            let is_dead = self.deleted.range_cardinality(end - group.num_rows() as u64..end) == group.num_rows() as u64;
            groups.extend((!is_dead && opened.may_match(at, request)).then_some(at));
        }
        groups.chunk_by(|a, b| a + 1 == *b).try_for_each(|run| {
            opened.read(self, run[0]..run[0] + run.len(), request, &mut |rows, span| {
                let positions: Vec<_> =
                    self.live(span.clone()).set_indices().map(|row| span.start + row as u64).collect();
                if positions.is_empty() { Ok(()) } else { each(rows, &positions) }
            })
        })
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.length()
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, self.from(offset)))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read_at(offset, length)?.into())
    }
}

pub struct Opened {
    file: SharedFile,
    pub metadata: ArrowReaderMetadata,
    /// For a file with INT96 times, the same with those in microseconds. In nanoseconds, far years wrap around.
    coarse: Option<ArrowReaderMetadata>,
    columns: Vec<Column>,
}

pub fn describe(path: &Path) -> Result<Table> {
    let Opened { metadata, columns, .. } = Opened::new(path)?;
    let mut table = Table::new(Default::default(), columns);
    table.key =
        metadata.schema().metadata().get(KEY).and_then(|key| serde_json::from_str(key).ok()).unwrap_or_default();
    table.estimated_rows = metadata.metadata().file_metadata().num_rows().try_into().ok();
    // Another program may have kept our metadata and dropped a column.
    Ok(table.project(&Vec::from_iter(0..table.columns.len())))
}

impl Opened {
    pub fn new(path: &Path) -> Result<Self> {
        let doing = || format!("cannot read {}", path.display());
        let file = SharedFile::open(path).context(doing)?;
        let metadata = ArrowReaderMetadata::load(&file, Default::default()).context(doing)?;
        let stored = metadata.parquet_schema().root_schema().get_fields();
        let columns = metadata.schema().fields().iter().zip(stored).map(|(field, stored)| {
            let ty = match stored.get_basic_info().logical_type_ref() {
                Some(LogicalType::Uuid) => Type::Uuid,
                Some(LogicalType::Json) => Type::Json,
                _ => fit::type_for(field.data_type()),
            };
            annotated(Column { nullable: field.is_nullable(), ..Column::new(field.name(), ty) }, |key| {
                field.metadata().get(key).cloned()
            })
        });
        let columns = columns.collect();
        let is_old =
            |stored: &TypePtr| stored.is_primitive() && stored.get_physical_type() == parquet::basic::Type::INT96;
        let coarse = stored.iter().any(is_old).then(|| {
            let fields = metadata.schema().fields().iter().zip(stored).map(|(field, stored)| match field.data_type() {
                DataType::Timestamp(_, zone) if is_old(stored) => {
                    Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
                }
                _ => Field::clone(field),
            });
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
            ArrowReaderMetadata::try_new(metadata.metadata().clone(), options).context(doing)
        });
        Ok(Self { columns, file, coarse: coarse.transpose()?, metadata })
    }

    fn position(&self, name: &str) -> Option<usize> {
        towpath_core::names::find(name, self.columns.iter().map(|column| column.name.as_str()))
    }

    /// Whether a row group's statistics leave room for a row that the request wants.
    pub fn may_match(&self, group: usize, request: &ScanRequest) -> bool {
        let group = [self.metadata.metadata().row_group(group)];
        let statistics =
            |name| StatisticsConverter::try_new(name, self.metadata.schema(), self.metadata.parquet_schema()).ok();
        let locate = |name: &str, value: &str| {
            let Column { name, ty, .. } = request.table.column(name)?;
            let bound = |array: ArrayRef| {
                let array = fit::adopt(&array, *ty).ok()?.filter(|array| array.is_valid(0))?;
                ColumnView::new(&array, *ty).ordinal(0)
            };
            let statistics = statistics(name)?;
            Some([
                bound(statistics.row_group_mins(group).ok()?)?,
                bound(statistics.row_group_maxes(group).ok()?)?,
                text::ordinal(value, *ty)?,
            ])
        };
        let nulls = |name: &str| {
            let statistics = statistics(&request.table.column(name)?.name)?.with_missing_null_counts_as_zero(false);
            statistics.row_group_null_counts(group).ok()?.iter().next()?
        };
        request.filter.may_match(&locate, &|name| nulls(name) != Some(0))
    }

    /// Gives `each` the live rows of every batch, and the positions that the batch spanned.
    pub fn read(
        &self,
        file: &DataFile,
        groups: std::ops::Range<usize>,
        request: &ScanRequest,
        each: &mut dyn FnMut(RecordBatch, std::ops::Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let doing = || format!("cannot read {}", file.path.display());
        let (table, all_groups) = (&request.table, self.metadata.metadata().row_groups());
        let sources: Vec<_> = table
            .column_names()
            .map(|name| self.position(name).filter(|_| !file.constants.contains_key(name)))
            .collect();
        let mut stored: Vec<_> = sources.iter().flatten().copied().collect();
        stored.sort_unstable();
        let row_bytes = all_groups[groups.clone()]
            .iter()
            .map(|group| (group.total_byte_size() / group.num_rows().max(1)) as usize)
            .max()
            .unwrap_or(0);
        let mut position: u64 = all_groups[..groups.start].iter().map(|group| group.num_rows() as u64).sum();
        let reader = |metadata: &ArrowReaderMetadata| {
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), metadata.clone())
                .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), stored.iter().copied()))
                .with_row_groups(groups.clone().collect())
                .with_batch_size((BATCH_BYTES / (row_bytes + 8 * stored.len()).max(1)).clamp(1, BATCH_ROWS))
                .build()
                .context(doing)
        };
        let mut coarse = self.coarse.as_ref().map(reader).transpose()?;
        let schema = table.schema();
        for batch in reader(&self.metadata)? {
            let (batch, coarse) =
                (batch.context(doing)?, coarse.as_mut().and_then(Iterator::next).transpose().context(doing)?);
            let arrays = table.columns.iter().zip(&sources).map(|(column, source)| {
                let Some(source) = *source else {
                    return text::repeated(
                        file.constants.get(&column.name).and_then(Option::as_deref),
                        column.ty,
                        batch.num_rows(),
                    );
                };
                let at = stored.partition_point(|&at| at < source);
                let array = coarse
                    .as_ref()
                    .map_or(Ok(batch.column(at)), |coarse| exact_times(batch.column(at), coarse.column(at)))?;
                pieces::adopt(array, self.columns[source].ty, column, request)
            });
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let mut rows = RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?;
            let span = position..position + batch.num_rows() as u64;
            position = span.end;
            if !file.deleted.is_empty() {
                rows = filter_record_batch(&rows, &BooleanArray::from(file.live(span.clone())))?;
            }
            each(rows, span)?;
        }
        Ok(())
    }
}

/// Of one column read in two units, the one that has lost nothing.
fn exact_times<'a>(fine: &'a ArrayRef, coarse: &'a ArrayRef) -> Result<&'a ArrayRef> {
    let (Some(nanos), Some(micros)) =
        (fine.as_primitive_opt::<TimestampNanosecondType>(), coarse.as_primitive_opt::<TimestampMicrosecondType>())
    else {
        return Ok(fine);
    };
    let pairs = || nanos.iter().flatten().zip(micros.iter().flatten());
    if pairs().all(|(nanos, micros)| nanos == micros.wrapping_mul(1000)) {
        return Ok(coarse);
    }
    let is_in_range = pairs().all(|(nanos, micros)| nanos.div_euclid(1000) == micros);
    is_in_range
        .then_some(fine)
        .ok_or_else(|| Error::failed("a column of INT96 times has both nanoseconds and years outside 1678 to 2261"))
}
