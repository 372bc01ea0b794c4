//! Writes the text formats. Each batch is rendered, encoded and compressed on its own part's thread.

use std::fs::File;
use std::io::{self, Cursor, Write};

use arrow::array::RecordBatch;
use encoding_rs::{Encoding, UTF_8};
use towpath_core::{ColumnView, Error, Result, Table};

use super::charset;
use crate::ordered::{Encoder, Lander};
use crate::{Compression, FileOptions, Format, csv, json, packing, xml};

/// One format's way of spelling rows, in UTF-8.
pub trait Render: Send + Sync {
    /// What stands before the first row, between two batches, and after the last row.
    fn frame(&self) -> [&[u8]; 3];

    /// Fails if it [refuses](Self::refusal) a value.
    fn rows(&self, columns: &[ColumnView], rows: usize, out: &mut Vec<u8>) -> Option<()>;

    fn refusal(&self, _position: usize, _column: &ColumnView, _row: usize) -> Option<String> {
        None
    }
}

pub struct TextEncoder {
    table: Table,
    render: Box<dyn Render>,
    encoding: &'static Encoding,
    compression: Option<Compression>,
}

pub struct TextLander {
    file: File,
    has_rows: bool,
    between: Vec<u8>,
    end: Vec<u8>,
}

impl TextEncoder {
    pub fn new(table: Table, format: Format, compression: Option<Compression>, options: &FileOptions) -> Result<Self> {
        let encoding = options.encoding()?;
        if encoding.output_encoding() != encoding {
            return Err(Error::usage(format!("{} can be read but not written", encoding.name())));
        }
        let render: Box<dyn Render> = match format {
            Format::Json | Format::Jsonl => Box::new(json::Objects::new(&table, format)),
            Format::Xml => Box::new(xml::Elements::new(&table, options)?),
            Format::Fixed => Box::new(csv::Padded::new(&table, options)?),
            _ => Box::new(csv::Separated::new(&table, format, options)?),
        };
        let encoder = Self { table, render, encoding, compression };
        let names =
            encoder.table.column_names().filter(|_| format.is_json() || format == Format::Xml || options.has_header());
        let are_writable = names
            .map(str::as_bytes)
            .chain(encoder.render.frame())
            .all(|text| charset::encode(text, encoding).is_some());
        match are_writable {
            true => Ok(encoder),
            false => Err(Error::failed(format!("a column's name cannot be written in {}", encoding.name()))),
        }
    }

    fn bytes(&self, text: Vec<u8>) -> Option<Vec<u8>> {
        let bytes = if self.encoding == UTF_8 { text } else { charset::encode(&text, self.encoding)?.into_owned() };
        let Some(compression) = self.compression else { return Some(bytes) };
        Some(
            packing::pack(compression, "", &bytes[..], Cursor::new(Vec::new()))
                .expect("memory can be written")
                .into_inner(),
        )
    }
}

impl Encoder for TextEncoder {
    type Piece = Vec<u8>;
    type Lander = TextLander;

    fn start(&self, mut file: File) -> io::Result<TextLander> {
        let [head, between, end] = self.render.frame();
        let piece = |text: &[u8]| self.bytes(text.to_vec()).unwrap_or_default();
        let unless_empty = |text: &[u8]| if text.is_empty() { Vec::new() } else { piece(text) };
        file.write_all(&piece(head))?;
        Ok(TextLander { file, has_rows: false, between: unless_empty(between), end: unless_empty(end) })
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Option<Vec<u8>>> {
        let mut text = Vec::new();
        let rendered = batches
            .iter()
            .try_for_each(|rows| self.render.rows(&ColumnView::all(rows, &self.table), rows.num_rows(), &mut text));
        Ok(rendered.and_then(|()| self.bytes(text)))
    }

    fn refusal(&self, position: usize, column: &ColumnView, row: usize) -> Option<String> {
        let is_lacking = column.ty.is_carried_as_text() && charset::encode(column.bytes(row), self.encoding).is_none();
        let lacking = is_lacking.then(|| format!("has a character that {} lacks", self.encoding.name()));
        lacking.or_else(|| self.render.refusal(position, column, row))
    }
}

impl Lander<Vec<u8>> for TextLander {
    fn land(&mut self, rows: Vec<u8>) -> io::Result<()> {
        if std::mem::replace(&mut self.has_rows, true) {
            self.file.write_all(&self.between)?;
        }
        self.file.write_all(&rows)
    }

    fn finish(mut self) -> io::Result<()> {
        self.file.write_all(&self.end)
    }
}
