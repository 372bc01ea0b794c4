//! Arrow to the data of COPY.

use arrow::array::RecordBatch;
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

pub fn binary(layout: &Table, rows: &RecordBatch, out: &mut Vec<u8>) {
    let columns = ColumnView::all(rows, layout);
    let is_jsonb: Vec<_> = layout.columns.iter().map(|column| types::type_name(column) == "jsonb").collect();
    out.extend_from_slice(SIGNATURE);
    for row in 0..rows.num_rows() {
        out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
        for (column, &is_jsonb) in columns.iter().zip(&is_jsonb) {
            match column.cells {
                _ if column.is_null(row) => out.extend_from_slice(&[0xFF; 4]),
                Cells::Bool(values) => field(&[values.value(row).into()], out),
                Cells::Int16(values) => field(&values[row].to_be_bytes(), out),
                Cells::Int32(values) => field(&values[row].to_be_bytes(), out),
                Cells::Int64(values) | Cells::Time(values) => field(&values[row].to_be_bytes(), out),
                Cells::Float32(values) => field(&values[row].to_be_bytes(), out),
                Cells::Float64(values) => field(&values[row].to_be_bytes(), out),
                Cells::Decimal(values, scale) => numeric(values[row], scale, out),
                Cells::Date(values) => field(&(values[row] - EPOCH_DAYS).to_be_bytes(), out),
                Cells::Timestamp(values) | Cells::Instant(values) => {
                    field(&(values[row] - EPOCH_MICROS).to_be_bytes(), out)
                }
                Cells::Text(..) if column.ty == Type::Uuid => match uuid::Uuid::try_parse_ascii(column.bytes(row)) {
                    Ok(uuid) => field(uuid.as_bytes(), out),
                    Err(_) => field(&[], out),
                },
                Cells::Text(..) if is_jsonb => {
                    const JSONB_VERSION: u8 = 1;
                    out.extend_from_slice(&(column.bytes(row).len() as u32 + 1).to_be_bytes());
                    out.push(JSONB_VERSION);
                    out.extend_from_slice(column.bytes(row));
                }
                Cells::Text(..) | Cells::Binary(..) => field(column.bytes(row), out),
            }
        }
    }
    out.extend_from_slice(&[0xFF; 2]);
}

#[inline(always)]
fn field(value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(value.len() as u32).to_be_bytes());
    out.extend_from_slice(value);
}

fn numeric(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    // Four header words, and room for 38 digits on either side of a word's edge. Filled from the end.
    let mut words = [[0; 2]; 16];
    let (mut start, mut rest) = (words.len(), unscaled.unsigned_abs());
    let mut take = |divisor: u64| {
        let digit;
        (rest, digit) = match u64::try_from(rest) {
            Ok(small) => ((small / divisor).into(), small % divisor),
            Err(_) => (rest / u128::from(divisor), (rest % u128::from(divisor)) as u64),
        };
        (digit, rest)
    };
    let ragged = usize::from(scale % 4);
    let (mut digit, mut left) = if ragged == 0 { take(10_000) } else { take(POWERS_OF_TEN[ragged] as u64) };
    digit *= POWERS_OF_TEN[(4 - ragged) % 4] as u64;
    loop {
        start -= 1;
        words[start] = (digit as u16).to_be_bytes();
        if left == 0 {
            break;
        }
        (digit, left) = take(10_000);
    }
    let count = (words.len() - start) as i16;
    let header = [count, count - 1 - i16::from(scale.div_ceil(4)), if unscaled < 0 { 0x4000 } else { 0 }, scale.into()];
    words[start - 4..start].copy_from_slice(&header.map(i16::to_be_bytes));
    field(words[start - 4..].as_flattened(), out);
}
