//! Builds Arrow batches from wire or file bytes, with no allocation per value.

use std::mem::take;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::SchemaRef;

use crate::{Changes, Emit, Error, Flaw, Result, Table, Type};

pub const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;
const BATCH_CELLS: usize = 1 << 18;

/// One column's values. The caller picks the `push` that suits the type, so that none has to look at it.
pub struct ColumnBuilder {
    ty: Type,
    /// Booleans, 16- and 32-bit integers, dates, and the bits of 32-bit floats.
    narrow: Vec<i32>,
    /// 64-bit integers, times, and the bits of 64-bit floats.
    wide: Vec<i64>,
    decimals: Vec<i128>,
    offsets: Vec<i32>,
    bytes: Vec<u8>,
    /// A bit for each row, as far as the last NULL.
    nulls: Vec<u64>,
}

/// Takes the values, and leaves room for as many again.
fn renew<T>(values: &mut Vec<T>) -> Vec<T> {
    let room = values.len() + values.len() / 16;
    std::mem::replace(values, Vec::with_capacity(room))
}

/// Appends the first `length` bytes of `rest`. Copying a fixed size and cutting it back beats a call to copy.
#[inline(always)]
pub fn append_prefix(bytes: &mut Vec<u8>, rest: &[u8], length: usize) {
    match rest.first_chunk::<48>() {
        Some(chunk) if length <= chunk.len() => {
            let end = bytes.len() + length;
            bytes.extend_from_slice(chunk);
            bytes.truncate(end);
        }
        _ => bytes.extend_from_slice(&rest[..length]),
    }
}

impl ColumnBuilder {
    pub fn new(ty: Type) -> Self {
        let (narrow, wide, decimals, bytes, nulls) = Default::default();
        Self { ty, narrow, wide, decimals, offsets: vec![0], bytes, nulls }
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    #[inline]
    pub fn push_i32(&mut self, value: i32) {
        self.narrow.push(value);
    }

    #[inline]
    pub fn push_i64(&mut self, value: i64) {
        self.wide.push(value);
    }

    #[inline]
    pub fn push_f32(&mut self, value: f32) {
        self.narrow.push(value.to_bits() as i32);
    }

    #[inline]
    pub fn push_f64(&mut self, value: f64) {
        self.wide.push(value.to_bits() as i64);
    }

    #[inline]
    pub fn push_decimal(&mut self, unscaled: i128) {
        self.decimals.push(unscaled);
    }

    #[inline]
    pub fn push_bytes(&mut self, value: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(value));
    }

    /// Pushes the first `length` bytes of `rest`.
    #[inline]
    pub fn push_prefix(&mut self, rest: &[u8], length: usize) {
        self.push_with(|bytes| append_prefix(bytes, rest, length));
    }

    /// Pushes the text or bytes that `write` appends.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.offsets.push(self.bytes.len() as i32);
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.push_nulls(1);
    }

    #[inline]
    pub fn push_nulls(&mut self, count: usize) {
        /// Returns the number of values before.
        #[inline]
        fn pad<T: Copy>(values: &mut Vec<T>, count: usize, filler: T) -> usize {
            values.extend(std::iter::repeat_n(filler, count));
            values.len() - count
        }
        let mut row = match self.ty {
            Type::Bool | Type::Int16 | Type::Int32 | Type::Float32 | Type::Date => pad(&mut self.narrow, count, 0),
            Type::Int64 | Type::Float64 | Type::Time | Type::Timestamp | Type::Instant => pad(&mut self.wide, count, 0),
            Type::Decimal(..) => pad(&mut self.decimals, count, 0),
            _ => pad(&mut self.offsets, count, self.bytes.len() as i32) - 1,
        };
        let end = row + count;
        while row < end {
            let bits = (end - row).min(64 - row % 64);
            if row / 64 >= self.nulls.len() {
                self.nulls.resize(row / 64 + 1, 0);
            }
            self.nulls[row / 64] |= u64::MAX >> (64 - bits) << (row % 64);
            row += bits;
        }
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        let (narrow, wide, decimals) = (renew(&mut self.narrow), renew(&mut self.wide), renew(&mut self.decimals));
        let (offsets, bytes) = (renew(&mut self.offsets), renew(&mut self.bytes));
        self.offsets.push(0);
        if i32::try_from(bytes.len()).is_err() {
            return Err(Error::failed("a value is larger than the limit of 2 GiB"));
        }
        let rows = narrow.len() + wide.len() + decimals.len() + offsets.len() - 1;
        let nulls = (!self.nulls.is_empty()).then(|| {
            self.nulls.resize(rows.div_ceil(64), 0);
            let valid: Vec<_> = self.nulls.drain(..).map(|nulls| (!nulls).to_le()).collect();
            NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(valid), 0, rows))
        });
        let offsets = || OffsetBuffer::new(ScalarBuffer::from(offsets));
        Ok(match self.ty {
            Type::Bool => Arc::new(BooleanArray::new(narrow.iter().map(|&value| value != 0).collect(), nulls)),
            Type::Int16 => Arc::new(Int16Array::new(narrow.iter().map(|&value| value as i16).collect(), nulls)),
            Type::Int32 => Arc::new(Int32Array::new(narrow.into(), nulls)),
            Type::Date => Arc::new(Date32Array::new(narrow.into(), nulls)),
            Type::Float32 => Arc::new(Float32Array::new(Buffer::from_vec(narrow).into(), nulls)),
            Type::Float64 => Arc::new(Float64Array::new(Buffer::from_vec(wide).into(), nulls)),
            Type::Int64 => Arc::new(Int64Array::new(wide.into(), nulls)),
            Type::Time => Arc::new(Time64MicrosecondArray::new(wide.into(), nulls)),
            Type::Timestamp | Type::Instant => {
                Arc::new(TimestampMicrosecondArray::new(wide.into(), nulls).with_data_type(self.ty.arrow()))
            }
            Type::Decimal(..) => Arc::new(Decimal128Array::new(decimals.into(), nulls).with_data_type(self.ty.arrow())),
            Type::Binary => Arc::new(BinaryArray::try_new(offsets(), bytes.into(), nulls)?),
            _ => {
                Arc::new(strings(offsets(), bytes, nulls).ok_or_else(|| Error::failed("the text is not valid UTF-8"))?)
            }
        })
    }
}

/// What `StringArray::try_new` makes. Its own check takes ten times as long on text that is not ASCII.
#[expect(unsafe_code)]
fn strings(offsets: OffsetBuffer<i32>, bytes: Vec<u8>, nulls: Option<NullBuffer>) -> Option<StringArray> {
    let is_sound = match bytes.is_ascii() {
        true => *offsets.last()? as usize <= bytes.len(),
        false => simdutf8::basic::from_utf8(&bytes)
            .is_ok_and(|text| offsets.iter().all(|&at| text.is_char_boundary(at as usize))),
    };
    // SAFETY: the offsets ascend, as their type promises, and each lies between two characters of valid text.
    (is_sound && nulls.as_ref().is_none_or(|nulls| nulls.len() + 1 == offsets.len()))
        .then(|| unsafe { StringArray::new_unchecked(offsets, bytes.into(), nulls) })
}

/// Collects rows, and emits a batch whenever it has enough.
pub struct BatchBuilder {
    schema: SchemaRef,
    pub columns: Vec<ColumnBuilder>,
    pub flaws: Vec<Flaw>,
    pub lines: Vec<u64>,
    rows: usize,
    most_rows: usize,
    bytes: usize,
}

impl BatchBuilder {
    pub fn new(table: &Table) -> Self {
        let columns: Vec<_> = table.columns.iter().map(|column| ColumnBuilder::new(column.ty)).collect();
        let most_rows = (BATCH_CELLS / columns.len().max(1)).clamp(1, BATCH_ROWS);
        Self { schema: table.schema(), columns, flaws: Vec::new(), lines: Vec::new(), rows: 0, most_rows, bytes: 0 }
    }

    /// The number of finished rows, which is also the position of the next.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Counts `rows` more rows, which took `bytes` to send or store, and says whether the batch is full.
    #[inline]
    pub fn end_rows(&mut self, rows: usize, bytes: usize) -> bool {
        self.rows += rows;
        self.bytes += bytes;
        self.rows >= self.most_rows || self.bytes >= BATCH_BYTES
    }

    pub fn flush(&mut self, emit: Emit<'_>) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let arrays = self.columns.iter_mut().zip(self.schema.fields()).map(|(column, field)| {
            column.finish().map_err(|error| error.about(format_args!("column `{}`", field.name())))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(take(&mut self.rows)));
        let rows = RecordBatch::try_new_with_options(self.schema.clone(), arrays.collect::<Result<_>>()?, &options)?;
        self.bytes = 0;
        emit(Changes { flaws: take(&mut self.flaws), lines: renew(&mut self.lines), ..Changes::inserts(rows) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_cannot_span_two_values() {
        let finishes = |values: &[&[u8]]| {
            let mut builder = ColumnBuilder::new(Type::Text);
            values.iter().for_each(|value| builder.push_bytes(value));
            builder.finish().is_ok()
        };
        let character = "仓".as_bytes();
        assert!(finishes(&[character, b"", b"a"]));
        assert!(!finishes(&[&character[..1], &character[1..]]) && !finishes(&[b"a\xFF"]));
    }
}
