//! Writes dBASE III. Its header needs each field's width, so the values wait in a temporary file until all are known.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use arrow::array::RecordBatch;
use encoding_rs::Encoding;
use towpath_core::{Cells, ColumnView, Error, Result, Table, Type};

use crate::FileOptions;
use crate::ordered::{Encoder, Lander, Piece};
use crate::text::charset;

const MOST_BYTES: usize = 254;
/// The version, and 2000-01-01 as the date of the last change, so that the same rows give the same file.
pub const OUR_START: [u8; 4] = [3, 100, 1, 1];

#[derive(Clone)]
pub struct DbfEncoder {
    table: Table,
    names: Vec<Vec<u8>>,
    encoding: &'static Encoding,
}

/// Each value after a byte with its length, and the longest of each column.
pub struct Values {
    bytes: Vec<u8>,
    rows: usize,
    widths: Vec<u8>,
}

pub struct DbfLander {
    encoder: DbfEncoder,
    file: File,
    waiting: File,
    rows: usize,
    widths: Vec<u8>,
}

/// A field's letter, and its decimals.
fn kind(ty: Type) -> (u8, u8) {
    match ty {
        Type::Bool => (b'L', 0),
        Type::Date => (b'D', 0),
        Type::Decimal(_, scale) => (b'N', scale),
        _ if ty.is_integer() => (b'N', 0),
        _ if ty.is_float() => (b'F', 15),
        _ => (b'C', 0),
    }
}

impl DbfEncoder {
    pub fn new(table: Table, options: &FileOptions) -> Result<Self> {
        let encoding = options.encoding()?.output_encoding();
        let names = table.column_names().map(|name| {
            charset::encode(name.as_bytes(), encoding).filter(|name| name.len() <= 10).map(Vec::from).ok_or_else(|| {
                Error::failed(format!(
                    "DBF cannot hold the name `{name}`: it has 10 bytes of {} for each",
                    encoding.name()
                ))
                .hint("rename the column with `select` or `columns`")
            })
        });
        if table.columns.len() > 255 {
            return Err(Error::failed("DBF holds at most 255 columns"));
        }
        Ok(Self { names: names.collect::<Result<_>>()?, table, encoding })
    }

    #[inline]
    fn write(&self, column: &ColumnView, row: usize, out: &mut Vec<u8>) -> Result<(), &'static str> {
        let start = out.len();
        match column.cells {
            _ if column.is_null(row) => {}
            Cells::Bool(values) => out.push(if values.value(row) { b'T' } else { b'F' }),
            Cells::Text(..) => out.extend_from_slice(
                &charset::encode(column.bytes(row), self.encoding).ok_or("has a character that the encoding lacks")?,
            ),
            Cells::Date(_) => {
                column.write_text(row, out);
                out.remove(start + 7);
                out.remove(start + 4);
            }
            _ => column.write_text(row, out),
        }
        if out.len() - start > MOST_BYTES { Err("is longer than the 254 bytes that a DBF field holds") } else { Ok(()) }
    }
}

impl Piece for Values {
    fn bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl Encoder for DbfEncoder {
    type Piece = Values;
    type Lander = DbfLander;

    fn start(&self, file: File) -> io::Result<DbfLander> {
        let least = |ty| match kind(ty) {
            (b'D', _) => 8,
            (b'F', _) => 19,
            (_, 0) => 1,
            (_, decimals) => decimals + 2,
        };
        let widths = self.table.columns.iter().map(|column| least(column.ty)).collect();
        Ok(DbfLander { encoder: self.clone(), file, waiting: tempfile::tempfile()?, rows: 0, widths })
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Option<Values>> {
        let (mut bytes, mut widths) = (Vec::new(), vec![0; self.names.len()]);
        for rows in batches {
            let columns = ColumnView::all(rows, &self.table);
            for row in 0..rows.num_rows() {
                for (column, width) in columns.iter().zip(&mut widths) {
                    let start = bytes.len();
                    bytes.push(0);
                    let Ok(()) = self.write(column, row, &mut bytes) else { return Ok(None) };
                    bytes[start] = (bytes.len() - start - 1) as u8;
                    *width = bytes[start].max(*width);
                }
            }
        }
        Ok(Some(Values { bytes, rows: batches.iter().map(RecordBatch::num_rows).sum(), widths }))
    }

    fn refusal(&self, _: usize, column: &ColumnView, row: usize) -> Option<String> {
        self.write(column, row, &mut Vec::new()).err().map(str::to_owned)
    }
}

impl Lander<Values> for DbfLander {
    fn land(&mut self, piece: Values) -> io::Result<()> {
        self.rows += piece.rows;
        self.widths.iter_mut().zip(piece.widths).for_each(|(width, more)| *width = more.max(*width));
        self.waiting.write_all(&piece.bytes)
    }

    fn finish(mut self) -> io::Result<()> {
        let DbfEncoder { table, names, encoding } = &self.encoder;
        let width = 1 + self.widths.iter().map(|&width| u16::from(width)).sum::<u16>();
        let mut head = OUR_START.to_vec();
        head.extend(
            u32::try_from(self.rows)
                .map_err(|_| io::Error::other("DBF holds at most 4,294,967,295 rows"))?
                .to_le_bytes(),
        );
        head.extend([33 + 32 * names.len() as u16, width].into_iter().flat_map(u16::to_le_bytes));
        head.resize(32, 0);
        // GB18030 has no mark, and is read as GBK is.
        let encoding = if *encoding == encoding_rs::GB18030 { encoding_rs::GBK } else { encoding };
        head[29] = super::MARKS
            .iter()
            .find(|(_, label)| Encoding::for_label(label.as_bytes()) == Some(encoding))
            .map_or(0, |(marks, _)| marks[0]);
        let kinds: Vec<_> = table.columns.iter().map(|column| kind(column.ty)).collect();
        for ((name, (letter, decimals)), width) in names.iter().zip(&kinds).zip(&self.widths) {
            let mut field = [0; 32];
            field[..name.len()].copy_from_slice(name);
            (field[11], field[16], field[17]) = (*letter, *width, *decimals);
            head.extend(field);
        }
        head.push(0x0D);
        self.waiting.rewind()?;
        let (mut waiting, mut file) =
            (BufReader::with_capacity(256 << 10, self.waiting), BufWriter::with_capacity(256 << 10, self.file));
        file.write_all(&head)?;
        let mut record = vec![b' '; width.into()];
        for _ in 0..self.rows {
            let mut start = 1;
            record.fill(b' ');
            for (&width, (letter, _)) in self.widths.iter().zip(&kinds) {
                let mut length = [0];
                waiting.read_exact(&mut length)?;
                let from = start + usize::from(if matches!(letter, b'N' | b'F') { width - length[0] } else { 0 });
                waiting.read_exact(&mut record[from..from + usize::from(length[0])])?;
                start += usize::from(width);
            }
            file.write_all(&record)?;
        }
        file.write_all(&[0x1A]).and_then(|()| file.flush())
    }
}
