//! Arrow to the data of COPY.

use arrow::array::{ArrayRef, RecordBatch};
use towpath_core::text::numbers::POWERS_OF_TEN;
use towpath_core::{Cells, Column, ColumnView, Table, Type};
use towpath_sql::{Dialect, tabbed};

use crate::decode::SIGNATURE;
use crate::dialect::Postgres;
use crate::types::{self, EPOCH_DAYS, EPOCH_MICROS};

/// Whether we hold the column's values in a form from which its binary one follows. A table with any
/// other column, such as an array, goes by text COPY, where the server's own parser reads each value.
pub fn has_binary_form(column: &Column) -> bool {
    let declaration = column.declared_in(Postgres::SYNTAX.system).unwrap_or_default();
    types::known_type(declaration) == Some(column.ty) && column.ty != Type::Numeric && declaration != "money"
}

pub fn text(layout: &Table, rows: &RecordBatch, out: &mut Vec<u8>) {
    tabbed::write_rows(&ColumnView::all(rows, layout), rows.num_rows(), out, |column, _, out| {
        // The canonical text that follows starts with a backslash, which COPY wants doubled.
        out.extend((column.ty == Type::Binary).then_some(b'\\'));
        false
    });
}

/// Works a column at a time, and visits no NULL: its four bytes are what the buffer is filled with.
pub fn binary(layout: &Table, rows: &RecordBatch, out: &mut Vec<u8>) {
    let mut lengths = Lengths(vec![2 + 4 * rows.num_columns(); rows.num_rows()]);
    layout.columns.iter().zip(rows.columns()).for_each(|(column, array)| visit(column, array, &mut lengths));
    out.extend_from_slice(SIGNATURE);
    let mut places = lengths.0;
    let end = places.iter_mut().fold(out.len(), |start, length| start + std::mem::replace(length, start));
    out.resize(end + 2, 0xFF);
    places.iter().for_each(|&start| out[start..start + 2].copy_from_slice(&(rows.num_columns() as u16).to_be_bytes()));
    for (at, (column, array)) in layout.columns.iter().zip(rows.columns()).enumerate() {
        visit(column, array, &mut Fields { out, places: &mut places, headers: 2 + 4 * at });
    }
}

trait Visitor {
    /// Takes a value of this length, which `write` puts in its place.
    fn value(&mut self, row: usize, length: usize, write: impl FnOnce(&mut [u8]));

    #[inline(always)]
    fn bytes(&mut self, row: usize, bytes: &[u8]) {
        self.value(row, bytes.len(), |place| place.copy_from_slice(bytes));
    }
}

/// Of each row.
struct Lengths(Vec<usize>);

impl Visitor for Lengths {
    #[inline(always)]
    fn value(&mut self, row: usize, length: usize, _write: impl FnOnce(&mut [u8])) {
        self.0[row] += length;
    }
}

struct Fields<'a> {
    out: &'a mut [u8],
    /// Each row's start, moved on by its values so far. With the `headers` before it, that is where its next field goes.
    places: &'a mut [usize],
    headers: usize,
}

impl Visitor for Fields<'_> {
    #[inline(always)]
    fn value(&mut self, row: usize, length: usize, write: impl FnOnce(&mut [u8])) {
        let (header, value) = self.out[self.places[row] + self.headers..][..4 + length].split_at_mut(4);
        header.copy_from_slice(&(length as u32).to_be_bytes());
        write(value);
        self.places[row] += length;
    }
}

fn visit(column: &Column, array: &ArrayRef, visitor: &mut impl Visitor) {
    let view = ColumnView::new(array, column.ty);
    match view.cells {
        Cells::Bool(values) => each_value(array, |row| visitor.bytes(row, &[values.value(row).into()])),
        Cells::Int16(values) => each_value(array, |row| visitor.bytes(row, &values[row].to_be_bytes())),
        Cells::Int32(values) => each_value(array, |row| visitor.bytes(row, &values[row].to_be_bytes())),
        Cells::Int64(values) | Cells::Time(values) => {
            each_value(array, |row| visitor.bytes(row, &values[row].to_be_bytes()))
        }
        Cells::Float32(values) => each_value(array, |row| visitor.bytes(row, &values[row].to_be_bytes())),
        Cells::Float64(values) => each_value(array, |row| visitor.bytes(row, &values[row].to_be_bytes())),
        Cells::Date(values) => each_value(array, |row| visitor.bytes(row, &(values[row] - EPOCH_DAYS).to_be_bytes())),
        Cells::Timestamp(values) | Cells::Instant(values) => {
            each_value(array, |row| visitor.bytes(row, &(values[row] - EPOCH_MICROS).to_be_bytes()))
        }
        Cells::Decimal(values, scale) => each_value(array, |row| {
            visitor.value(row, 8 + 2 * numeric_digits(values[row], scale), |place| {
                write_numeric(values[row], scale, place)
            })
        }),
        Cells::Text(..) if column.ty == Type::Uuid => {
            each_value(array, |row| match uuid::Uuid::try_parse_ascii(view.bytes(row)) {
                Ok(uuid) => visitor.bytes(row, uuid.as_bytes()),
                Err(_) => visitor.bytes(row, &[]),
            })
        }
        Cells::Text(..) if types::type_name(column) == "jsonb" => each_value(array, |row| {
            const JSONB_VERSION: u8 = 1;
            visitor.value(row, 1 + view.bytes(row).len(), |place| {
                place[0] = JSONB_VERSION;
                place[1..].copy_from_slice(view.bytes(row));
            })
        }),
        Cells::Text(..) | Cells::Binary(..) => each_value(array, |row| visitor.bytes(row, view.bytes(row))),
    }
}

#[inline(always)]
fn each_value(array: &ArrayRef, each: impl FnMut(usize)) {
    match array.nulls() {
        Some(nulls) => nulls.valid_indices().for_each(each),
        None => (0..array.len()).for_each(each),
    }
}

/// A numeric has digits in base 10,000, on either side of its point.
#[inline(always)]
fn numeric_digits(unscaled: i128, scale: u8) -> usize {
    let magnitude = unscaled.unsigned_abs();
    let last = u64::try_from(magnitude).map_or_else(|_| magnitude.ilog10(), |small| (small | 1).ilog10());
    (last as usize + usize::from(scale.wrapping_neg() % 4)) / 4 + 1
}

#[inline(always)]
fn write_numeric(unscaled: i128, scale: u8, place: &mut [u8]) {
    let (header, digits) = place.as_chunks_mut::<2>().0.split_at_mut(4);
    let count = digits.len() as i16;
    let words = [count, count - 1 - i16::from(scale.div_ceil(4)), if unscaled < 0 { 0x4000 } else { 0 }, scale.into()];
    header.copy_from_slice(&words.map(i16::to_be_bytes));
    // The last digit is filled up with zeros.
    let (mut rest, mut carry) = (unscaled.unsigned_abs(), 0);
    let filler = POWERS_OF_TEN[usize::from(scale.wrapping_neg() % 4)] as u32;
    for digit in digits.iter_mut().rev() {
        let lowest;
        (rest, lowest) = match u64::try_from(rest) {
            Ok(small) => ((small / 10_000).into(), (small % 10_000) as u32),
            Err(_) => (rest / 10_000, (rest % 10_000) as u32),
        };
        let filled = lowest * filler + carry;
        (*digit, carry) = (((filled % 10_000) as u16).to_be_bytes(), filled / 10_000);
    }
}
