//! Writes CSV and JSON. Each batch is rendered, encoded and compressed on its own part's thread.

use std::fs::File;
use std::io::Write;

use arrow::array::RecordBatch;
use encoding_rs::{Encoding, UTF_8};
use parking_lot::Mutex;
use towpath_core::text::json::ObjectWriter;
use towpath_core::{ColumnView, Context, Error, Flaw, InOrder, Part, Result, Slot, Table};

use crate::options::Compression;
use crate::{FileOptions, Format, csv};

pub struct TextOutput {
    table: Table,
    format: Format,
    separator: u8,
    encoding: &'static Encoding,
    compression: Option<Compression>,
    /// The file, and whether it has a row yet.
    file: Mutex<(File, bool)>,
    doing: String,
    order: InOrder<Vec<u8>>,
}

impl TextOutput {
    /// `doing` is what a failed write says.
    pub fn start(
        file: File,
        doing: String,
        table: Table,
        format: Format,
        compression: Option<Compression>,
        options: &FileOptions,
    ) -> Result<Self> {
        let encoding = options.encoding()?;
        if encoding.output_encoding() != encoding {
            return Err(Error::usage(format!("{} can be read but not written", encoding.name())));
        }
        let separator = options.separator()?.unwrap_or(if format == Format::Tsv { b'\t' } else { b',' });
        let (file, order) = (Mutex::new((file, false)), InOrder::default());
        let output = Self { table, format, separator, encoding, compression, file, doing, order };
        let mut head = if format == Format::Json { b"[\n".to_vec() } else { options.title.clone() };
        if !format.is_json() && options.header != Some(false) {
            csv::write_header(output.table.column_names(), separator, &mut head);
        }
        let head = output
            .encode(head)
            .ok_or_else(|| Error::failed(format!("a column's name cannot be written in {}", encoding.name())))?;
        output.append(&output.compress(head)?)?;
        Ok(output)
    }

    fn append(&self, bytes: &[u8]) -> Result<()> {
        self.file.lock().0.write_all(bytes).context(|| &self.doing)
    }

    fn land(&self, rows: Vec<u8>) -> Result<()> {
        if std::mem::replace(&mut self.file.lock().1, true) && self.format == Format::Json {
            self.append(&self.compress(b",\n".to_vec())?)?;
        }
        self.append(&rows)
    }

    fn render(&self, columns: &[ColumnView], rows: impl Iterator<Item = usize>) -> Vec<u8> {
        let mut out = Vec::new();
        if !self.format.is_json() {
            rows.for_each(|row| csv::write_row(columns, row, self.separator, &mut out));
            return out;
        }
        let (objects, end) =
            (ObjectWriter::new(self.table.column_names()), if self.format == Format::Json { ",\n" } else { "\n" });
        for row in rows {
            objects.write(columns, row, &mut out);
            out.extend_from_slice(end.as_bytes());
        }
        if self.format == Format::Json {
            out.truncate(out.len().saturating_sub(end.len()));
        }
        out
    }

    /// `None` if the encoding lacks a character.
    fn encode(&self, text: Vec<u8>) -> Option<Vec<u8>> {
        if self.encoding == UTF_8 {
            return Some(text);
        }
        let (bytes, _, is_lossy) = self.encoding.encode(str::from_utf8(&text).ok()?);
        // Some encoders put a look-alike in place of a character that they lack.
        (!is_lossy && self.encoding.decode_without_bom_handling(&bytes).0.as_bytes() == text)
            .then(|| bytes.into_owned())
    }

    /// Both formats let compressed pieces follow each other in one file.
    fn compress(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        match self.compression {
            None => Ok(bytes),
            Some(Compression::Zstd) => zstd::bulk::compress(&bytes, 0),
            Some(Compression::Gzip) => {
                let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                member.write_all(&bytes).and_then(|()| member.finish())
            }
        }
        .context(|| "cannot compress")
    }

    pub fn part(&self, number: usize) -> Box<dyn Part + '_> {
        Box::new(TextPart { output: self, slot: self.order.slot(number) })
    }

    pub fn finish(self) -> Result<()> {
        if self.format == Format::Json {
            let end = if self.file.lock().1 { "\n]\n" } else { "]\n" };
            self.append(&self.compress(end.into())?)?;
        }
        Ok(())
    }
}

struct TextPart<'a> {
    output: &'a TextOutput,
    slot: Slot<'a, Vec<u8>>,
}

impl Part for TextPart<'_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        let (output, mut flaws) = (self.output, Vec::new());
        let columns = ColumnView::all(rows, &output.table);
        let bytes = output.encode(output.render(&columns, 0..rows.num_rows())).or_else(|| {
            let sound = (0..rows.num_rows()).filter(|&row| {
                let column = columns.iter().position(|column| {
                    column.ty.is_carried_as_text() && output.encode(column.bytes(row).to_vec()).is_none()
                });
                let reason = |at: usize| {
                    format!("{} has a character that {} lacks", columns[at].shown(row), output.encoding.name())
                };
                flaws.extend(column.map(|at| Flaw { row, column, reason: reason(at), original: None, judged: None }));
                column.is_none()
            });
            output.encode(output.render(&columns, sound))
        });
        let bytes = bytes
            .ok_or_else(|| Error::failed(format!("a column's name cannot be written in {}", output.encoding.name())))?;
        if !bytes.is_empty() {
            let bytes = output.compress(bytes)?;
            let size = bytes.len();
            self.slot.push(bytes, size, |bytes| output.land(bytes))?;
        }
        Ok(flaws)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.slot.finish(|bytes| self.output.land(bytes))
    }
}
