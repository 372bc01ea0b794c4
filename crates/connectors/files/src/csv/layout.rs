//! The three ways of cutting a line into fields, behind one face.

use super::fixed::Widths;
use super::marked::Marked;
use super::tokens::{Field, Quoting, Record, Syntax, Tokens};
use crate::text::count_lines;

pub struct Layout {
    pub cutting: Cutting,
    pub line_end: u8,
    /// With one, an empty field is the empty string.
    pub null_marker: Option<Vec<u8>>,
    /// The spaces around a field with no quotes are no part of it.
    pub trims: bool,
}

pub enum Cutting {
    Simple(Syntax),
    Marked(Marked),
    Fixed(Widths),
}

pub struct Cutter<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
    tokens: Option<Tokens<'a>>,
    next: usize,
    line: u64,
}

impl Layout {
    pub fn cutter<'a>(&'a self, bytes: &'a [u8]) -> Cutter<'a> {
        let tokens = if let Cutting::Simple(syntax) = self.cutting { Some(Tokens::new(bytes, syntax)) } else { None };
        Cutter { layout: self, bytes, tokens, next: 0, line: 0 }
    }

    /// The length of the longest start of `bytes` that holds only whole records.
    pub fn whole(&self, bytes: &[u8]) -> usize {
        let mut ends = memchr::memrchr_iter(self.line_end, bytes);
        let end = match &self.cutting {
            Cutting::Simple(syntax) => return syntax.whole(bytes),
            Cutting::Marked(marked) if marked.quotes && memchr::memchr(b'"', bytes).is_some() => {
                marked.last_end(bytes, self.line_end)
            }
            Cutting::Marked(marked) if marked.escapes => {
                ends.find(|&end| bytes[..end].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0)
            }
            _ => ends.next(),
        };
        end.map_or(0, |end| end + 1)
    }
}

impl Cutter<'_> {
    /// Appends the next record's fields.
    #[inline]
    pub fn next_record(&mut self, fields: &mut Vec<Field>) -> Option<Record> {
        let first = fields.len();
        let record = match &mut self.tokens {
            Some(tokens) => tokens.next_record(fields),
            None => self.next_other(fields),
        }?;
        for field in fields[first..].iter_mut().take_while(|_| self.layout.trims) {
            let (raw, is_space) = (field.raw(self.bytes), |byte: &&u8| b" \t".contains(byte));
            if !self.bytes[..field.start as usize].ends_with(b"\"") {
                let leading = raw.iter().take_while(is_space).count();
                field.end -= raw[leading..].iter().rev().take_while(is_space).count() as u32;
                field.start += leading as u32;
            }
        }
        if let Some(marker) = &self.layout.null_marker {
            for field in &mut fields[first..] {
                let is_quoted = || self.bytes[..field.start as usize].ends_with(b"\"");
                if field.raw(self.bytes) == marker && !is_quoted() {
                    *field = Field::NULL;
                } else if field.is_null() {
                    field.quoting = Quoting::Quoted;
                }
            }
        }
        Some(record)
    }

    fn next_other(&mut self, fields: &mut Vec<Field>) -> Option<Record> {
        let (bytes, start, line, line_end) = (self.bytes, self.next, self.line, self.layout.line_end);
        // DOS ends a file with Ctrl-Z.
        bytes.get(start..).filter(|rest| !matches!(rest, [] | [0x1A]))?;
        let (end, fault) = match &self.layout.cutting {
            Cutting::Marked(marked) => marked.cut(bytes, start, line_end, fields),
            Cutting::Fixed(widths) => widths.cut(bytes, start, line_end, fields),
            Cutting::Simple(_) => return None,
        };
        (self.next, self.line) = (end + 1, line + 1 + count_lines(&bytes[start..end], line_end));
        Some(Record { span: start..end, line, fault })
    }
}
