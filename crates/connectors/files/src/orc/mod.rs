//! ORC. The library reads it, a stripe to a split. Writing is ours, as the library's has no decimals.

mod runs;
mod stripe;
mod write;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray, TimestampNanosecondArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema};
use bytes::Bytes;
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::statistics::TypeStatistics;
use towpath_core::{BATCH_ROWS, Column, Context, Emit, Error, Result, ScanRequest, Split, Table, Type, fit};

pub use write::OrcEncoder;

use crate::FileOptions;
use crate::parquet::annotated_table;
use crate::pieces::{self, Reader};
use crate::shared_file::SharedFile;

const UNREADABLE: fn() -> &'static str = || "cannot be read as ORC";
/// The columns that hold a time of day, for which ORC has only text.
const TIMES: &str = "towpath.times";

impl ChunkReader for SharedFile {
    type T = Self;

    fn len(&self) -> u64 {
        self.length()
    }

    fn get_read(&self, offset: u64) -> io::Result<Self> {
        Ok(self.from(offset))
    }

    fn get_bytes(&self, offset: u64, length: u64) -> io::Result<Bytes> {
        self.read_at(offset, length as usize).map(Bytes::from)
    }
}

pub struct OrcFile {
    file: SharedFile,
    table: Table,
    /// The columns' names in the file. An old Hive's are `_col0` and so on, and only its metastore has the real ones.
    stored: Vec<String>,
    stripes: Vec<usize>,
    pub is_ours: bool,
}

impl OrcFile {
    pub fn open(path: &Path, options: &FileOptions) -> Result<Self> {
        let file = SharedFile::open(path).context(|| "cannot be read")?;
        let builder = ArrowReaderBuilder::try_new(file.clone()).context(UNREADABLE)?;
        let (schema, metadata) = (builder.schema(), builder.file_metadata());
        let own = |key: &str| metadata.user_custom_metadata().get(key).map(Vec::as_slice);
        let times: Vec<String> = own(TIMES).and_then(|names| serde_json::from_slice(names).ok()).unwrap_or_default();
        let stored: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let given = options.names.as_ref().filter(|_| stored.iter().all(|name| name.starts_with("_col")));
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            Column::new(
                given.and_then(|names| names.get(at)).unwrap_or(field.name()),
                if times.contains(field.name()) { Type::Time } else { fit::type_for(field.data_type()) },
            )
        });
        let table = Table { estimated_rows: Some(metadata.number_of_rows()), ..annotated_table(columns, own) };
        Ok(Self {
            stripes: metadata.stripe_metadatas().iter().map(|stripe| stripe.offset() as usize).collect(),
            is_ours: own(TIMES).is_some(),
            file,
            table,
            stored,
        })
    }
}

/// The bounds of a column of times, a day wider than its statistics say, if they reach back before 1970.
fn early_bounds(metadata: &FileMetadata, name: &str) -> Option<Range<i128>> {
    let column = metadata.root_data_type().children().iter().find(|column| column.name() == name)?;
    match metadata.column_file_statistics().get(column.data_type().column_index())?.type_statistics()? {
        &TypeStatistics::Timestamp { min_utc, max_utc, .. } if min_utc < 0 => {
            Some((i128::from(min_utc) - 86_400_000) * 1_000_000..(i128::from(max_utc) + 86_400_000) * 1_000_000)
        }
        _ => None,
    }
}

/// Arrow's C++ writer gives a time before 1970 negative nanoseconds, which the library reads as unsigned.
/// The time is then too late by a power of two, which depends on how many zeros the writer took off.
fn unwrapped(read: i128, bounds: &Range<i128>) -> Result<i128> {
    let meant = [(64, 1000), (63, 100), (61, 1)].into_iter().find_map(|(power, unit)| {
        let early = read - (1 << power);
        // The library has also taken a second off, unless the time is in the last one of 1969.
        let meant = if early < -1_000_000_000 { early + 1_000_000_000 } else { early };
        (read % 1000 != 0 && early < 0 && meant >= bounds.start && meant % unit == 0).then_some(meant)
    });
    match meant {
        Some(_) if bounds.contains(&read) => Err(Error::failed(
            "a time with nanoseconds may be from before 1970 or after 2000, and ORC's reader cannot tell",
        )),
        meant => Ok(meant.unwrap_or(read)),
    }
}

/// Times that were read as nanoseconds in 128 bits, in a unit that holds them all.
fn times(nanos: &ArrayRef, ty: Type, early: Option<&Range<i128>>) -> Result<ArrayRef> {
    let (read, zone) = (nanos.as_primitive::<Decimal128Type>(), (ty == Type::Instant).then_some("UTC"));
    let nanos = early.map_or_else(|| Ok(read.clone()), |bounds| read.try_unary(|time| unwrapped(time, bounds)))?;
    let micros = nanos.try_unary(|nanos| match i64::try_from(nanos) {
        Ok(nanos) => (nanos % 1000 == 0).then_some(nanos / 1000).ok_or(()),
        Err(_) => i64::try_from(nanos / 1000).ok().filter(|_| nanos % 1000 == 0).ok_or(()),
    });
    if let Ok(micros) = micros {
        return Ok(Arc::new(TimestampMicrosecondArray::with_timezone_opt(micros, zone)));
    }
    let fine = nanos
        .try_unary(i64::try_from)
        .map_err(|_| Error::failed("a column of times has both nanoseconds and years outside 1678 to 2261"))?;
    Ok(Arc::new(TimestampNanosecondArray::with_timezone_opt(fine, zone)))
}

impl Reader for OrcFile {
    fn table(&self) -> &Table {
        &self.table
    }

    fn split(&self, file: usize, number: usize) -> Result<Option<Split>> {
        Ok(self.stripes.get(number).map(|&offset| Split::RowGroups { file, groups: offset..offset + 1 }))
    }

    fn read(&self, split: Split, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let Split::RowGroups { groups: offsets, .. } = split else { unreachable!("an ORC file is cut into stripes") };
        let builder = ArrowReaderBuilder::try_new(self.file.clone()).context(UNREADABLE)?;
        let wanted =
            request.table.column_names().filter_map(|name| self.table.position(name)).map(|at| &self.stored[at]);
        // The rows are counted by some column.
        let mut wanted: Vec<_> = wanted.collect();
        wanted.extend(self.stored.iter().take(wanted.is_empty().into()));
        let bounds: Vec<_> = self.stored.iter().map(|name| early_bounds(builder.file_metadata(), name)).collect();
        let mask = ProjectionMask::named_roots(builder.file_metadata().root_data_type(), &wanted);
        let builder = builder.with_projection(mask).with_file_byte_range(offsets).with_batch_size(BATCH_ROWS);
        let fields = builder
            .schema()
            .fields()
            .iter()
            .map(|field| match field.data_type() {
                DataType::Timestamp(..) => Field::clone(field).with_data_type(DataType::Decimal128(38, 9)),
                _ => Field::clone(field),
            })
            .collect::<Vec<_>>();
        for rows in builder.with_schema(Arc::new(Schema::new(fields))).build() {
            let rows = rows.context(UNREADABLE)?;
            emit(pieces::adopt_all(&self.table, rows.num_rows(), request, |at| {
                let (name, ty) = (&self.stored[at], &self.table.columns[at].ty);
                let array = rows.column(rows.schema_ref().index_of(name)?);
                if matches!(ty, Type::Timestamp | Type::Instant) {
                    times(array, *ty, bounds[at].as_ref())
                } else {
                    Ok(array.clone())
                }
            })?)?;
        }
        Ok(())
    }
}
