//! Fields of fixed widths. The spaces around a value are padding.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use encoding_rs::{Encoding, UTF_8};
use towpath_core::{ColumnView, Error, Result, Table};

use super::tokens::{Fault, Field, Quoting};
use crate::text::Render;
use crate::{FileOptions, WidthUnit};

pub struct Widths {
    widths: Vec<usize>,
    total: usize,
    unit: Option<WidthUnit>,
    encoding: &'static Encoding,
    /// The bytes that each character takes in the file, once known. Encoding one is slow.
    sizes: Vec<AtomicU8>,
}

impl Widths {
    pub fn new(options: &FileOptions) -> Result<Self> {
        let widths = options.widths.clone().ok_or_else(|| {
            Error::usage("the format `fixed` needs `widths`").hint("list each column's width, as in `--widths 6,20,8`")
        })?;
        let sizes = (0..1 << 16).map(|_| AtomicU8::new(0)).collect();
        Ok(Self { total: widths.iter().sum(), widths, unit: options.width_unit, encoding: options.encoding()?, sizes })
    }

    fn size(&self, letter: char, unit: WidthUnit) -> usize {
        let measure = || self.encoding.encode(letter.encode_utf8(&mut [0; 4])).0.len();
        match self.sizes.get(letter as usize) {
            _ if unit == WidthUnit::Characters => 1,
            _ if self.encoding == UTF_8 || letter.is_ascii() => letter.len_utf8(),
            Some(known) if known.load(Relaxed) == 0 => {
                known.store(measure() as u8, Relaxed);
                known.load(Relaxed).into()
            }
            Some(known) => known.load(Relaxed).into(),
            None => measure(),
        }
    }

    fn length(&self, text: &str, unit: WidthUnit) -> usize {
        text.chars().map(|letter| self.size(letter, unit)).sum()
    }

    /// Appends the fields of the line at `start`, and returns where it ends. It may lack the padding of its last fields.
    pub fn cut(&self, bytes: &[u8], start: usize, line_end: u8, fields: &mut Vec<Field>) -> (usize, Option<Fault>) {
        let end = memchr::memchr(line_end, &bytes[start..]).map_or(bytes.len(), |length| start + length);
        let line = bytes[start..end].strip_suffix(b"\r").unwrap_or(&bytes[start..end]);
        let (mut from, mut fault) = (0, None);
        let wide = Some(line).filter(|line| !line.is_ascii()).and_then(|line| simdutf8::basic::from_utf8(line).ok());
        // Only one unit can make such a line as long as the widths.
        let proven = |text| {
            [WidthUnit::Bytes, WidthUnit::Characters].into_iter().find(|&unit| self.length(text, unit) == self.total)
        };
        let unit = wide.and_then(|text| self.unit.or_else(|| proven(text)));
        for &width in &self.widths {
            let (mut to, mut taken) = ((from + width).min(line.len()), 0);
            if let Some(text) = wide {
                let mut letters = text[from..].chars();
                while taken < width
                    && let Some(letter) = letters.next()
                {
                    taken += self.size(letter, unit.unwrap_or(WidthUnit::Bytes));
                }
                to = line.len() - letters.as_str().len();
                fault = fault
                    .or(unit.is_none().then_some(Fault::UnknownUnit))
                    .or((taken > width).then_some(Fault::CutCharacter));
            }
            let last = line[from..to].iter().rposition(|&byte| byte != b' ').map_or(from, |last| from + last + 1);
            let first = line[from..last].iter().position(|&byte| byte != b' ').map_or(last, |first| from + first);
            fields.push(Field { start: (start + first) as u32, end: (start + last) as u32, quoting: Quoting::Bare });
            from = to;
        }
        (end, fault.or((!line[from..].trim_ascii().is_empty()).then_some(Fault::TooLong)))
    }
}

/// Writes numbers to the right of their fields, and all else to the left.
pub struct Padded {
    widths: Widths,
    null: String,
    head: Vec<u8>,
}

impl Padded {
    pub fn new(table: &Table, options: &FileOptions) -> Result<Self> {
        let (widths, null) = (Widths::new(options)?, options.null_marker.clone().unwrap_or_default());
        if widths.widths.len() != table.columns.len() {
            return Err(Error::usage(format!(
                "there are {} widths for {} columns",
                widths.widths.len(),
                table.columns.len()
            )));
        }
        let (mut head, mut padded) = (options.title.clone(), Self { widths, null, head: Vec::new() });
        if (0..table.columns.len()).any(|at| padded.room(at, padded.null.as_bytes()).is_none()) {
            return Err(Error::usage("`null_marker` is wider than a field"));
        }
        for (at, name) in table.column_names().enumerate().filter(|_| options.has_header()) {
            padded.pad(at, name.as_bytes(), false, &mut head).ok_or_else(|| {
                Error::usage(format!("the name `{name}` is wider than its field")).hint("set `header` to false")
            })?;
        }
        head.extend(options.has_header().then_some(b'\n'));
        padded.head = head;
        Ok(padded)
    }

    /// The padding that a text needs, if it fits.
    fn room(&self, at: usize, text: &[u8]) -> Option<usize> {
        let unit = self.widths.unit.unwrap_or(WidthUnit::Bytes);
        let length = if text.is_ascii() { text.len() } else { self.widths.length(str::from_utf8(text).ok()?, unit) };
        self.widths.widths[at].checked_sub(length)
    }

    fn pad(&self, at: usize, text: &[u8], is_number: bool, out: &mut Vec<u8>) -> Option<()> {
        let room = self.room(at, text)?;
        out.resize(out.len() + if is_number { room } else { 0 }, b' ');
        out.extend_from_slice(text);
        out.resize(out.len() + if is_number { 0 } else { room }, b' ');
        Some(())
    }

    fn objection(&self, text: &[u8]) -> Option<&'static str> {
        match text {
            [b' ', ..] => Some("starts with a space, which would be taken for padding"),
            _ if text.iter().any(|byte| matches!(byte, b'\n' | b'\r')) => Some("holds a line break"),
            _ => (!self.null.is_empty() && text == self.null.as_bytes()).then_some("would be taken for NULL"),
        }
    }
}

impl Render for Padded {
    fn frame(&self) -> [&[u8]; 3] {
        [&self.head, b"", b""]
    }

    fn rows(&self, columns: &[ColumnView], rows: usize, out: &mut Vec<u8>) -> Option<()> {
        let mut text = Vec::new();
        for row in 0..rows {
            for (at, column) in columns.iter().enumerate() {
                text.clear();
                if column.is_null(row) {
                    text.extend_from_slice(self.null.as_bytes());
                } else {
                    column.write_text(row, &mut text);
                    self.objection(&text).is_none().then_some(())?;
                }
                self.pad(at, &text, column.ty.is_number(), out)?;
            }
            out.push(b'\n');
        }
        Some(())
    }

    fn refusal(&self, position: usize, column: &ColumnView, row: usize) -> Option<String> {
        let text = column.text(row)?;
        let too_wide = || format!("is wider than its field of {}", self.widths.widths[position]);
        self.objection(text.as_bytes())
            .map(str::to_owned)
            .or_else(|| self.room(position, text.as_bytes()).is_none().then(too_wide))
    }
}
