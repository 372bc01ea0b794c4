use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;

use crate::text::{numbers, times};
use crate::{Table, Type};

/// A column's values, with their type looked up once.
#[derive(Clone, Copy)]
pub enum Cells<'a> {
    Bool(&'a BooleanArray),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    /// Unscaled values, and the scale.
    Decimal(&'a [i128], u8),
    /// Offsets and bytes, for every type that is carried as text.
    Text(&'a [i32], &'a [u8]),
    Binary(&'a [i32], &'a [u8]),
    Date(&'a [i32]),
    Time(&'a [i64]),
    Timestamp(&'a [i64]),
    Instant(&'a [i64]),
}

pub struct ColumnView<'a> {
    pub ty: Type,
    pub cells: Cells<'a>,
    nulls: Option<&'a NullBuffer>,
}

impl<'a> ColumnView<'a> {
    /// `array` must have the Arrow type of `ty`.
    pub fn new(array: &'a ArrayRef, ty: Type) -> Self {
        let cells = match ty {
            Type::Bool => Cells::Bool(array.as_boolean()),
            Type::Int16 => Cells::Int16(array.as_primitive::<Int16Type>().values()),
            Type::Int32 => Cells::Int32(array.as_primitive::<Int32Type>().values()),
            Type::Int64 => Cells::Int64(array.as_primitive::<Int64Type>().values()),
            Type::Float32 => Cells::Float32(array.as_primitive::<Float32Type>().values()),
            Type::Float64 => Cells::Float64(array.as_primitive::<Float64Type>().values()),
            Type::Decimal(_, scale) => Cells::Decimal(array.as_primitive::<Decimal128Type>().values(), scale),
            Type::Binary => Cells::Binary(array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().values()),
            Type::Date => Cells::Date(array.as_primitive::<Date32Type>().values()),
            Type::Time => Cells::Time(array.as_primitive::<Time64MicrosecondType>().values()),
            Type::Timestamp => Cells::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values()),
            Type::Instant => Cells::Instant(array.as_primitive::<TimestampMicrosecondType>().values()),
            _ => Cells::Text(array.as_string::<i32>().value_offsets(), array.as_string::<i32>().values()),
        };
        Self { ty, cells, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0) }
    }

    pub fn all(rows: &'a RecordBatch, table: &Table) -> Vec<Self> {
        rows.columns().iter().zip(&table.columns).map(|(array, column)| Self::new(array, column.ty)).collect()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// The bytes of a text or binary value. Empty for other types.
    #[inline]
    pub fn bytes(&self, row: usize) -> &'a [u8] {
        match self.cells {
            Cells::Text(offsets, bytes) | Cells::Binary(offsets, bytes) => {
                &bytes[offsets[row] as usize..offsets[row + 1] as usize]
            }
            _ => &[],
        }
    }

    /// A boolean, integer, date or time as the number that stores it.
    #[inline]
    pub fn ordinal(&self, row: usize) -> Option<i64> {
        match self.cells {
            Cells::Bool(values) => Some(values.value(row).into()),
            Cells::Int16(values) => Some(values[row].into()),
            Cells::Int32(values) | Cells::Date(values) => Some(values[row].into()),
            Cells::Int64(values) | Cells::Time(values) | Cells::Timestamp(values) | Cells::Instant(values) => {
                Some(values[row])
            }
            _ => None,
        }
    }

    /// Appends a value's canonical text, from which [`text::push`](crate::text::push) gets the value back.
    #[inline]
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match self.cells {
            Cells::Bool(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Cells::Int16(values) => numbers::write_integer(values[row], out),
            Cells::Int32(values) => numbers::write_integer(values[row], out),
            Cells::Int64(values) => numbers::write_integer(values[row], out),
            Cells::Float32(values) => numbers::write_float(values[row], out),
            Cells::Float64(values) => numbers::write_float(values[row], out),
            Cells::Decimal(values, scale) => numbers::write_decimal(values[row], scale, out),
            Cells::Text(..) => out.extend_from_slice(self.bytes(row)),
            Cells::Binary(..) => {
                out.extend_from_slice(b"\\x");
                crate::text::write_hex(self.bytes(row), out);
            }
            Cells::Date(values) => times::write_date(values[row], out),
            Cells::Time(values) => times::write_duration(values[row], out),
            Cells::Timestamp(values) => times::write_timestamp(values[row], out),
            Cells::Instant(values) => {
                times::write_timestamp(values[row], out);
                out.extend_from_slice(b"+00:00");
            }
        }
    }

    /// A value's canonical text, or `None` for NULL.
    pub fn text(&self, row: usize) -> Option<String> {
        (!self.is_null(row)).then(|| {
            let mut text = Vec::new();
            self.write_text(row, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        })
    }

    /// Appends a value's text, less a number's trailing zeros. So 7, 7.00 and the text `7` are alike.
    pub fn write_plain(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        self.write_text(row, out);
        let text = &out[start..];
        if self.ty.is_number()
            && !self.ty.is_integer()
            && text.contains(&b'.')
            && !text.iter().any(u8::is_ascii_alphabetic)
        {
            let zeros = text.iter().rev().take_while(|&&digit| digit == b'0').count();
            out.truncate(out.len() - zeros);
            out.pop_if(|last| *last == b'.');
        }
    }

    pub fn plain(&self, row: usize) -> Option<String> {
        let mut text = Vec::new();
        (!self.is_null(row)).then(|| self.write_plain(row, &mut text))?;
        String::from_utf8(text).ok()
    }

    /// A value as a message shows it: text is quoted, and a long value is cut.
    pub fn shown(&self, row: usize) -> String {
        match self.text(row) {
            None => "NULL".to_owned(),
            Some(text) if self.ty.is_number() => text,
            Some(text) => crate::text::shown(&text),
        }
    }
}
