//! Writes one sheet. A value that a cell would change is written as text, and text is never a formula.

use std::fs::File;
use std::io::{self, BufWriter};

use arrow::array::RecordBatch;
use rust_xlsxwriter::{DocProperties, Format, Workbook, Worksheet, XlsxError};
use towpath_core::text::numbers::{POWERS_OF_TEN, short_decimal_as_float};
use towpath_core::text::times::DAY;
use towpath_core::{Cells, ColumnView, Error, Result, Table, Type};

use super::value::LONG;
use crate::ordered::{Encoder, Lander, Piece};
use crate::{FileOptions, packing};

pub const AUTHOR: &str = "Towpath";

const MOST_ROWS: usize = 1 << 20;
const MOST_CHARS: usize = 32_767;
/// The day number of 1970-01-01, and the first that all spreadsheets agree on: 1900-03-01.
const EPOCH: i64 = 25_569;
const FIRST_DAY: i64 = 61;

#[derive(Clone)]
pub struct SheetEncoder {
    table: Table,
    name: String,
    has_header: bool,
}

pub struct SheetLander {
    sheet: SheetEncoder,
    book: Workbook,
    file: File,
    rows: usize,
}

impl SheetEncoder {
    pub fn new(table: Table, options: &FileOptions) -> Result<Self> {
        let name = options.sheet.clone().unwrap_or_else(|| "Sheet1".to_owned());
        rust_xlsxwriter::utility::check_sheet_name(&name).map_err(|error| Error::usage(error.to_string()))?;
        Ok(Self { table, name, has_header: options.header != Some(false) })
    }

    fn lay_out(&self, sheet: &mut Worksheet) -> Result<(), XlsxError> {
        sheet.set_name(&self.name)?;
        for (column, at) in self.table.columns.iter().zip(0..) {
            let least = if column.ty.has_date() && column.ty != Type::Date { 20 } else { 12 };
            sheet.set_column_width(at, (column.name.len() as u32 + 2).clamp(least, 40))?;
        }
        for (name, at) in self.table.column_names().zip(0..).filter(|_| self.has_header) {
            sheet.set_freeze_panes(1, 0)?.write_string_with_format(0, at, name, &Format::new().set_bold())?;
        }
        Ok(())
    }
}

fn is_too_long(column: &ColumnView, row: usize) -> bool {
    column.bytes(row).len() > MOST_CHARS / 3
        && column.text(row).is_some_and(|text| text.encode_utf16().count() > MOST_CHARS)
}

/// The number that a cell holds for a value, if that is exact.
fn number(column: &ColumnView, row: usize) -> Option<f64> {
    let days = |micros: i64| (micros % 1000 == 0).then(|| micros as f64 / DAY as f64);
    let is_short = |number: i128| number.abs() < POWERS_OF_TEN[15];
    match column.cells {
        Cells::Int16(_) | Cells::Int32(_) | Cells::Int64(_) => {
            column.ordinal(row).filter(|&whole| is_short(whole.into())).map(|whole| whole as f64)
        }
        Cells::Decimal(values, mut scale) => {
            let mut unscaled = values[row];
            while !is_short(unscaled) && scale > 0 && unscaled % 10 == 0 {
                (unscaled, scale) = (unscaled / 10, scale - 1);
            }
            short_decimal_as_float(unscaled, scale).filter(|_| is_short(unscaled))
        }
        Cells::Float32(values) => values[row].to_string().parse().ok(),
        Cells::Float64(values) => Some(values[row]),
        Cells::Date(values) => {
            Some(i64::from(values[row]) + EPOCH).filter(|&day| day >= FIRST_DAY).map(|day| day as f64)
        }
        Cells::Timestamp(values) => days(values[row] + EPOCH * DAY).filter(|&day| day >= FIRST_DAY as f64),
        Cells::Time(values) => days(values[row]).filter(|&day| day < 1.0),
        _ => None,
    }
    .filter(|number: &f64| {
        number.is_finite() && !LONG.contains(&number.abs()) && (*number == 0.0 || number.is_normal())
    })
}

fn format(ty: Type) -> Option<Format> {
    let code = match ty {
        Type::Date => "yyyy-mm-dd".to_owned(),
        Type::Timestamp => "yyyy-mm-dd hh:mm:ss".to_owned(),
        Type::Time => "hh:mm:ss".to_owned(),
        // The general format shows twelve digits with an exponent.
        Type::Int64 | Type::Decimal(_, 0) => "0".to_owned(),
        Type::Decimal(_, scale @ ..=10) => format!("0.{}", "0".repeat(scale.into())),
        _ => return None,
    };
    Some(Format::new().set_num_format(code))
}

impl Piece for RecordBatch {
    fn bytes(&self) -> usize {
        self.get_array_memory_size()
    }
}

impl Encoder for SheetEncoder {
    type Piece = RecordBatch;
    type Lander = SheetLander;

    fn start(&self, file: File) -> io::Result<SheetLander> {
        let mut book = Workbook::new();
        book.set_properties(&DocProperties::new().set_author(AUTHOR));
        book.set_zip_compression_level(packing::DEFLATE_LEVEL);
        let sheet = book.add_worksheet_with_constant_memory().map_err(io::Error::other)?;
        for (column, at) in self.table.columns.iter().zip(0..) {
            format(column.ty)
                .map(|format| sheet.set_column_format(at, &format))
                .transpose()
                .map_err(io::Error::other)?;
        }
        self.lay_out(sheet).map_err(io::Error::other)?;
        Ok(SheetLander { sheet: self.clone(), book, file, rows: self.has_header.into() })
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        let rows = arrow::compute::concat_batches(&batches[0].schema(), batches)?;
        let is_refused = ColumnView::all(&rows, &self.table)
            .iter()
            .any(|column| (0..rows.num_rows()).any(|row| is_too_long(column, row)));
        Ok((!is_refused).then_some(rows))
    }

    fn refusal(&self, _: usize, column: &ColumnView, row: usize) -> Option<String> {
        is_too_long(column, row).then(|| "is longer than the 32,767 characters that a cell holds".to_owned())
    }
}

impl SheetLander {
    fn write(&mut self, rows: &RecordBatch) -> Result<(), XlsxError> {
        let (sheet, columns) = (self.book.worksheet_from_index(0)?, ColumnView::all(rows, &self.sheet.table));
        for row in 0..rows.num_rows() {
            let line = (self.rows + row) as u32;
            for (column, at) in columns.iter().zip(0..).filter(|(column, _)| !column.is_null(row)) {
                match (number(column, row), column.cells) {
                    (Some(number), _) => sheet.write_number(line, at, number),
                    (None, Cells::Bool(values)) => sheet.write_boolean(line, at, values.value(row)),
                    _ => sheet.write_string(line, at, column.text(row).unwrap_or_default()),
                }?;
            }
        }
        Ok(())
    }
}

impl Lander<RecordBatch> for SheetLander {
    fn land(&mut self, rows: RecordBatch) -> io::Result<()> {
        if self.rows + rows.num_rows() > MOST_ROWS {
            return Err(io::Error::other("a sheet holds at most 1,048,576 rows"));
        }
        self.write(&rows).map_err(io::Error::other)?;
        self.rows += rows.num_rows();
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        let mut file = BufWriter::new(self.file);
        self.book.save_to_writer(&mut file).map_err(io::Error::other)?;
        io::Write::flush(&mut file)
    }
}
