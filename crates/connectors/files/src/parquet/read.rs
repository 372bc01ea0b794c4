use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::filter_record_batch;
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::LogicalType;
use parquet::file::reader::{ChunkReader, Length};
use roaring::RoaringTreemap;
use towpath_core::{
    BATCH_ROWS, Changes, Column, ColumnView, Context, Emit, Result, Scan, ScanRequest, Split, Table, Type, fit, text,
};

use super::{KEY, annotated};

/// Small row groups are read together, up to this many rows.
const SPLIT_ROWS: i64 = 100_000;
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

    /// Reads the file in order on this thread, and gives `each` every batch with its rows' positions.
    pub fn read_positions(
        &self,
        request: &ScanRequest,
        mut each: impl FnMut(RecordBatch, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let opened = Opened::new(&self.path)?;
        opened.read(self, 0..opened.metadata.metadata().num_row_groups(), request, &mut |rows, span| {
            each(rows, &span.filter(|&position| !self.deleted.contains(position)).collect::<Vec<_>>())
        })
    }
}

/// One open file that many threads read, so that all see the same even if its name is given to another.
#[derive(Clone)]
struct Shared {
    file: Arc<Mutex<File>>,
    length: u64,
    offset: u64,
}

impl Read for Shared {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        file.read(out).inspect(|&count| self.offset += count as u64)
    }
}

impl Length for Shared {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Shared {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, Self { offset, ..self.clone() }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = vec![0; length.min(self.length as usize + 1)];
        Self { offset, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

struct Opened {
    file: Shared,
    metadata: ArrowReaderMetadata,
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
    fn new(path: &Path) -> Result<Self> {
        let doing = || format!("cannot read {}", path.display());
        let file = File::open(path).context(doing)?;
        let file =
            Shared { length: file.metadata().context(doing)?.len(), file: Arc::new(Mutex::new(file)), offset: 0 };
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
        Ok(Self { columns: columns.collect(), file, metadata })
    }

    fn position(&self, name: &str) -> Option<usize> {
        towpath_core::names::find(name, self.columns.iter().map(|column| column.name.as_str()))
    }

    /// Whether a row group's statistics leave room for a row that the request wants.
    fn may_match(&self, group: usize, request: &ScanRequest) -> bool {
        request.filter.may_match(&|name, value| {
            let ty = request.table.column(name)?.ty;
            let statistics =
                StatisticsConverter::try_new(name, self.metadata.schema(), self.metadata.parquet_schema()).ok()?;
            let group = [self.metadata.metadata().row_group(group)];
            let bound = |array: ArrayRef| {
                let array = fit::adopt(&array, ty).ok()?.filter(|array| array.is_valid(0))?;
                ColumnView::new(&array, ty).ordinal(0)
            };
            Some([
                bound(statistics.row_group_mins(group).ok()?)?,
                bound(statistics.row_group_maxes(group).ok()?)?,
                text::ordinal(value, ty)?,
            ])
        })
    }

    /// Gives `each` the live rows of every batch, and the positions that the batch spanned.
    fn read(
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
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), stored.iter().copied()))
            .with_row_groups(groups.collect())
            .with_batch_size((BATCH_BYTES / (row_bytes + 8 * stored.len()).max(1)).clamp(1, BATCH_ROWS));
        let schema = table.schema();
        for batch in reader.build().context(doing)? {
            let batch = batch.context(doing)?;
            let arrays = table.columns.iter().zip(&sources).map(|(column, source)| {
                let Some(source) = *source else {
                    return text::repeated(
                        file.constants.get(&column.name).and_then(Option::as_deref),
                        column.ty,
                        batch.num_rows(),
                    );
                };
                let array = batch.column(stored.partition_point(|&at| at < source));
                Ok(fit::adopt(array, column.ty)?.unwrap_or_else(|| {
                    let wider = column.ty.widen(self.columns[source].ty);
                    request.findings.revise(column.retyped(if wider == column.ty { Type::Text } else { wider }));
                    new_null_array(&column.ty.arrow(), array.len())
                }))
            });
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let mut rows = RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?;
            let span = position..position + batch.num_rows() as u64;
            position = span.end;
            if !file.deleted.is_empty() {
                let live: Vec<_> = span.clone().map(|position| !file.deleted.contains(position)).collect();
                rows = filter_record_batch(&rows, &BooleanArray::from(live))?;
            }
            each(rows, span)?;
        }
        Ok(())
    }
}

pub struct ParquetScan {
    files: Vec<DataFile>,
    request: ScanRequest,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_file: usize,
    splits: VecDeque<Split>,
    /// The files with splits that have not been read, and how many each has.
    open: HashMap<usize, (Arc<Opened>, usize)>,
}

impl ParquetScan {
    pub fn new(files: Vec<DataFile>, request: ScanRequest) -> Self {
        Self { files, request, state: Mutex::default() }
    }

    fn open_next(&self, state: &mut State) -> Result<()> {
        let (file, request) = (state.next_file, &self.request);
        let opened = Opened::new(&self.files[file].path)?;
        state.next_file += 1;
        let is_known =
            |name: &str| request.table.position(name).is_some() || request.unread.iter().any(|unread| unread == name);
        for column in opened.columns.iter().filter(|column| !is_known(&column.name)) {
            request.findings.revise(Column { nullable: true, ..column.clone() });
        }
        let mut rows = 0;
        for (at, group) in
            opened.metadata.metadata().row_groups().iter().enumerate().filter(|(at, _)| opened.may_match(*at, request))
        {
            rows += group.num_rows();
            match state.splits.back_mut() {
                Some(Split::RowGroups { groups, .. }) if groups.end == at && rows <= SPLIT_ROWS => groups.end += 1,
                _ => {
                    rows = group.num_rows();
                    state.splits.push_back(Split::RowGroups { file, groups: at..at + 1 });
                }
            }
        }
        if !state.splits.is_empty() {
            state.open.insert(file, (Arc::new(opened), state.splits.len()));
        }
        Ok(())
    }
}

impl Scan for ParquetScan {
    fn readers(&self) -> usize {
        let is_small = self.request.table.estimated_rows.is_some_and(|rows| rows < 2 * BATCH_ROWS as u64);
        if is_small { 1 } else { self.request.workers }
    }

    fn next_split(&self) -> Result<Option<Split>> {
        let mut state = self.state.lock();
        while state.splits.is_empty() && state.next_file < self.files.len() {
            self.open_next(&mut state)?;
        }
        Ok(state.splits.pop_front())
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Split::RowGroups { file, groups } = split else { unreachable!("a Parquet scan makes only row groups") };
        let mut state = self.state.lock();
        let (opened, unread) = state.open.remove(&file).expect("a file stays open until its splits are read");
        state.open.extend((unread > 1).then(|| (file, (opened.clone(), unread - 1))));
        drop(state);
        opened.read(&self.files[file], groups, &self.request, &mut |rows, _| emit(Changes::inserts(rows)))
    }
}
