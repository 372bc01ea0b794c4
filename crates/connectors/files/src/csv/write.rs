//! Writes fields with a separator between them. A value that would be misread is quoted, escaped or refused.

use towpath_core::text::{numbers, write_hex};
use towpath_core::{Cells, ColumnView, Error, Result, Table};

use crate::text::Render;
use crate::{FileOptions, Format, Style};

const USUAL_SEPARATORS: &[u8] = b",;|\t";

pub struct Separated {
    separator: Vec<u8>,
    quotes: bool,
    escapes: bool,
    null: Vec<u8>,
    /// The bytes that call for a closer look at a text.
    special: [u8; 6],
    quote_mark: u8,
    quote_all: bool,
    line_end: u8,
    style: Option<Style>,
    is_alone: bool,
    head: Vec<u8>,
}

impl Separated {
    pub fn new(table: &Table, format: Format, options: &FileOptions) -> Result<Self> {
        let separator =
            options.separator()?.unwrap_or_else(|| if format == Format::Tsv { "\t" } else { "," }.into()).into_bytes();
        let escapes = options.escapes == Some(true);
        let (quotes, null) =
            (options.quotes.unwrap_or(!escapes), options.null_marker.clone().unwrap_or_default().into());
        let (quote_mark, line_end) = (options.quote_mark.unwrap_or('"') as u8, options.line_end.unwrap_or('\n') as u8);
        let special = [separator[0], b'\n', b'\r', line_end, quote_mark, if escapes { b'\\' } else { quote_mark }];
        let (quote_all, style) = (quotes && options.quote_all == Some(true), options.style);
        let is_alone = table.columns.len() == 1 && style.is_none();
        let (mut head, own) = (
            options.title.clone(),
            Self {
                separator,
                quotes,
                escapes,
                null,
                special,
                quote_mark,
                quote_all,
                line_end,
                style,
                is_alone,
                head: Vec::new(),
            },
        );
        if options.has_header() {
            for name in table.column_names() {
                own.write(name.as_bytes(), &mut head)
                    .map_err(|why| Error::failed(format!("the name `{name}` {why}")))?;
                head.extend_from_slice(&own.separator);
            }
            head.truncate(head.len().saturating_sub(own.separator.len()));
            head.push(line_end);
        }
        Ok(Self { head, ..own })
    }

    /// `None` if the style has no spelling for it.
    #[inline]
    fn spell(&self, column: &ColumnView, row: usize, out: &mut Vec<u8>) -> Option<()> {
        match (self.style, column.cells) {
            (Some(Style::Datax), Cells::Binary(..)) => out.extend(str::from_utf8(column.bytes(row)).ok()?.bytes()),
            (Some(Style::Sqoop), Cells::Binary(..)) => {
                for (at, byte) in column.bytes(row).chunks(1).enumerate() {
                    out.extend((at > 0).then_some(b' '));
                    write_hex(byte, out);
                }
            }
            (Some(Style::Sqoop), Cells::Float32(values)) if values[row].is_finite() => {
                numbers::write_java_float(values[row], out)
            }
            (Some(Style::Sqoop), Cells::Float64(values)) if values[row].is_finite() => {
                numbers::write_java_float(values[row], out)
            }
            (Some(Style::Sqoop), Cells::Timestamp(values)) if values[row] % 1_000_000 == 0 => {
                column.write_text(row, out);
                out.extend_from_slice(b".0");
            }
            _ => column.write_text(row, out),
        }
        Some(())
    }

    #[inline]
    fn write(&self, text: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        let is_plain = |byte: u8| self.special.iter().fold(true, |plain, &special| plain & (byte != special));
        // In a file of one column, a reader may take any of the usual separators for the file's.
        let is_doubtful = || self.is_alone && text.iter().any(|byte| USUAL_SEPARATORS.contains(byte));
        if (text.first().is_some_and(|&first| first != b' ') && text != self.null || self.style.is_some())
            && !self.quote_all
            && text.iter().fold(true, |plain, &byte| plain & is_plain(byte))
            && !is_doubtful()
        {
            out.extend_from_slice(text);
            return Ok(());
        }
        self.write_special(text, out)
    }

    fn write_special(&self, text: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        let start = out.len();
        out.extend(self.quotes.then_some(self.quote_mark));
        if self.escapes {
            for &byte in text {
                match byte {
                    b'\n' => out.extend_from_slice(br"\n"),
                    b'\r' => out.extend_from_slice(br"\r"),
                    _ if byte == self.quote_mark && !self.quotes => out.push(byte),
                    _ if byte == self.separator[0] && self.quotes && self.style.is_some() => out.push(byte),
                    _ if self.special.contains(&byte) => out.extend([b'\\', byte]),
                    _ => out.push(byte),
                }
            }
        } else if self.quotes {
            for piece in text.split_inclusive(|&byte| byte == self.quote_mark) {
                out.extend_from_slice(piece);
                out.extend(piece.last().filter(|&&byte| byte == self.quote_mark));
            }
        } else {
            // A text's end may also join the start of the separator that follows it.
            let followed = [text, &self.separator].concat();
            if memchr::memmem::find(&followed, &self.separator) != Some(text.len())
                || memchr::memchr3(b'\n', b'\r', self.line_end, text).is_some()
            {
                return Err("holds the separator or a line break; `quotes` or `escapes` would let it pass");
            }
            out.extend_from_slice(text);
        }
        out.extend(self.quotes.then_some(self.quote_mark));
        if out[start..] == self.null && self.style.is_none() {
            Err("would be taken for NULL; `quotes` or another `null_marker` would tell them apart")
        } else {
            Ok(())
        }
    }
}

impl Render for Separated {
    fn frame(&self) -> [&[u8]; 3] {
        [&self.head, b"", b""]
    }

    fn rows(&self, columns: &[ColumnView], rows: usize, out: &mut Vec<u8>) -> Option<()> {
        let is_never_in_numbers =
            |text: &[u8]| text.iter().any(|byte| !byte.is_ascii_alphanumeric() && !b" .:+-".contains(byte));
        let are_numbers_plain = !self.quote_all
            && self.style != Some(Style::Sqoop)
            && is_never_in_numbers(&self.separator[..1])
            && (self.null.is_empty() || is_never_in_numbers(&self.null));
        let mut text = Vec::new();
        for row in 0..rows {
            for column in columns {
                match column.cells {
                    _ if column.is_null(row) => out.extend_from_slice(&self.null),
                    Cells::Text(..) => self.write(column.bytes(row), out).ok()?,
                    _ if are_numbers_plain && !matches!(column.cells, Cells::Binary(..)) => column.write_text(row, out),
                    _ => {
                        text.clear();
                        self.spell(column, row, &mut text)?;
                        self.write(&text, out).ok()?;
                    }
                }
                match self.separator[..] {
                    [byte] => out.push(byte),
                    _ => out.extend_from_slice(&self.separator),
                }
            }
            out.truncate(out.len() - self.separator.len());
            out.push(self.line_end);
        }
        Some(())
    }

    fn refusal(&self, _: usize, column: &ColumnView, row: usize) -> Option<String> {
        let mut text = Vec::new();
        match (!column.is_null(row)).then(|| self.spell(column, row, &mut text))? {
            Some(()) => self.write(&text, &mut Vec::new()).err().map(str::to_owned),
            None => Some("has bytes that are no text".to_owned()),
        }
    }
}
