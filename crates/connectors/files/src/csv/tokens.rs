//! Finds the fields and records of CSV, 64 bytes at a time.

use std::borrow::Cow;
use std::ops::Range;

use wide::u8x16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Syntax {
    pub separator: u8,
    pub line_end: u8,
    /// Whether `"` at the start of a field quotes it. Anywhere else it is just a character.
    pub quotes: bool,
    /// Spaces after a separator are no part of the field.
    pub padded: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Bare,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Escaped,
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub start: u32,
    pub end: u32,
    pub quoting: Quoting,
}

impl Field {
    pub const NULL: Self = Self { start: 0, end: 0, quoting: Quoting::Bare };

    #[inline]
    pub fn raw(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }

    pub fn value(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        if self.quoting != Quoting::Escaped {
            return self.raw(bytes).into();
        }
        let mut second = false;
        let keep = |byte: &u8| {
            second = *byte == b'"' && !second;
            *byte != b'"' || second
        };
        self.raw(bytes).iter().copied().filter(keep).collect()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.start == self.end && self.quoting == Quoting::Bare
    }

    pub fn is_blank(self, bytes: &[u8]) -> bool {
        self.raw(bytes).trim_ascii().is_empty()
    }
}

pub struct Record {
    pub span: Range<usize>,
    /// The number of line ends before it.
    pub line: u64,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    TextAfterQuote,
    OpenQuote,
}

pub struct Tokens<'a> {
    bytes: &'a [u8],
    syntax: Syntax,
    /// One bit for each separator, line end and quote still to come in the 64 bytes from `block`.
    marks: u64,
    block: usize,
    next_record: usize,
    line: u64,
}

impl<'a> Tokens<'a> {
    pub fn new(bytes: &'a [u8], syntax: Syntax) -> Self {
        Self { bytes, syntax, marks: syntax.marks(bytes), block: 0, next_record: 0, line: 0 }
    }

    /// The position of the next separator, line end or quote.
    #[inline(always)]
    fn next_mark(&mut self) -> Option<usize> {
        while self.marks == 0 {
            self.block += 64;
            self.marks = self.syntax.marks(self.bytes.get(self.block..)?);
        }
        let at = self.block + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        Some(at)
    }

    /// Appends the next record's fields.
    #[inline]
    pub fn next_record(&mut self, fields: &mut Vec<Field>) -> Option<Record> {
        let (bytes, Syntax { separator, line_end, padded, .. }) = (self.bytes, self.syntax);
        let (first, line, mut fault) = (self.next_record, self.line, None);
        let (mut start, first_field) = (first, fields.len());
        bytes.get(first)?;
        loop {
            let mut at = self.next_mark().unwrap_or(bytes.len());
            let mut mark = bytes.get(at).copied().unwrap_or(line_end);
            let mut field = Field { start: start as u32, end: at as u32, quoting: Quoting::Bare };
            if mark == b'"' {
                (field, at) = self.around_quote(start, at, &mut fault);
                mark = bytes.get(at).copied().unwrap_or(line_end);
            }
            start = at + 1;
            if mark == separator {
                fields.push(field);
                continue;
            }
            while field.quoting == Quoting::Bare && field.raw(bytes).ends_with(b"\r") {
                field.end -= 1;
            }
            fields.push(field);
            if padded {
                for field in fields[first_field..].iter_mut().filter(|field| field.quoting == Quoting::Bare) {
                    field.start += field.raw(bytes).iter().take_while(|&&byte| byte == b' ').count() as u32;
                }
            }
            (self.next_record, self.line) = (start, self.line + 1);
            return Some(Record { span: first..at, line, fault });
        }
    }

    /// Reads the field at `start`, whose first mark is a quote. Returns it and the position of its end.
    #[inline]
    fn around_quote(&mut self, start: usize, quote: usize, fault: &mut Option<Fault>) -> (Field, usize) {
        let bytes = self.bytes;
        let mut quoted = None;
        if self.syntax.opens(&bytes[start..quote]) {
            let mut quoting = Quoting::Quoted;
            let close = loop {
                match self.next_mark() {
                    Some(at) if bytes[at] != b'"' => self.line += u64::from(bytes[at] == self.syntax.line_end),
                    Some(at) if bytes.get(at + 1) == Some(&b'"') => {
                        self.next_mark();
                        quoting = Quoting::Escaped;
                    }
                    Some(at) => break at,
                    None => {
                        *fault = Some(Fault::OpenQuote);
                        break bytes.len();
                    }
                }
            };
            quoted = Some(Field { start: quote as u32 + 1, end: close as u32, quoting });
        }
        let end = std::iter::from_fn(|| self.next_mark()).find(|&at| bytes[at] != b'"').unwrap_or(bytes.len());
        if quoted.is_some_and(|field| {
            end > field.end as usize + 1 && !bytes[field.end as usize + 1..end].trim_ascii().is_empty()
        }) {
            *fault = Some(Fault::TextAfterQuote);
        }
        (quoted.unwrap_or(Field { start: start as u32, end: end as u32, quoting: Quoting::Bare }), end)
    }
}

impl Syntax {
    #[inline]
    fn marks(self, bytes: &[u8]) -> u64 {
        let Some(block) = bytes.first_chunk::<64>() else { return self.last_marks(bytes) };
        let quote = if self.quotes { b'"' } else { self.separator };
        let [separator, line_end, quote] = [self.separator, self.line_end, quote].map(u8x16::splat);
        block.as_chunks::<16>().0.iter().enumerate().fold(0, |marks, (at, lane)| {
            let lane = u8x16::from_array(*lane);
            marks
                | u64::from((lane.simd_eq(separator) | lane.simd_eq(line_end) | lane.simd_eq(quote)).to_bitmask())
                    << (16 * at)
        })
    }

    #[cold]
    fn last_marks(self, bytes: &[u8]) -> u64 {
        let mut block = [0xFF; 64];
        block[..bytes.len()].copy_from_slice(bytes);
        self.marks(&block)
    }

    /// Whether a quote that follows this start of a field quotes it.
    #[inline]
    fn opens(self, before: &[u8]) -> bool {
        before.is_empty() || (self.padded && before.iter().all(|&byte| byte == b' '))
    }

    /// The length of the longest start of `bytes` that holds only whole records. Only quotes are visited.
    pub fn whole(self, bytes: &[u8]) -> usize {
        let Some(last_line_end) = memchr::memrchr(self.line_end, bytes) else { return 0 };
        // The quoted fields so far, where the open one started, and the last that closed.
        let (mut spans, mut open, mut closed) = (Vec::new(), None, None);
        let quotes_only = Self { separator: b'"', line_end: b'"', ..self };
        let mut quotes = Tokens::new(if self.quotes { &bytes[..last_line_end] } else { &[] }, quotes_only);
        while let Some(at) = quotes.next_mark() {
            match (open.take(), closed) {
                (Some(start), _) => {
                    closed = Some((start, at));
                    spans.push(start..at);
                }
                (None, Some((start, close))) if close + 1 == at => open = Some(start),
                (None, _) => {
                    let spaces = if self.padded {
                        bytes[..at].iter().rev().take_while(|&&byte| byte == b' ').count()
                    } else {
                        0
                    };
                    let starts_field = bytes[..at - spaces]
                        .last()
                        .is_none_or(|&before| before == self.separator || before == self.line_end);
                    open = starts_field.then_some(at);
                }
            }
        }
        // Steps back over each quoted field that holds the line end in question.
        let mut end = last_line_end;
        for span in open.map(|start| start..usize::MAX).into_iter().chain(spans.into_iter().rev()) {
            if span.end < end {
                break;
            }
            if span.start < end {
                let Some(earlier) = memchr::memrchr(self.line_end, &bytes[..span.start]) else { return 0 };
                end = earlier;
            }
        }
        end + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Syntax = Syntax { separator: b',', line_end: b'\n', quotes: true, padded: false };

    #[test]
    fn quotes_hold_separators_and_line_breaks() {
        let bytes = b"a,\"b,\n\"\"c\"\"\",5\" disk,\r\n\"\"";
        let (mut tokens, mut fields) = (Tokens::new(bytes, PLAIN), Vec::new());
        let lines: Vec<_> = std::iter::from_fn(|| tokens.next_record(&mut fields)).map(|record| record.line).collect();
        let values: Vec<_> = fields
            .iter()
            .map(|field| (!field.is_null()).then(|| String::from_utf8(field.value(bytes).into()).unwrap()))
            .collect();
        assert_eq!(lines, [0, 2]);
        assert_eq!(
            values,
            [Some("a"), Some("b,\n\"c\""), Some("5\" disk"), None, Some("")].map(|value| value.map(str::to_owned))
        );
    }

    #[test]
    fn a_cut_falls_where_the_tokens_end_a_record() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let syntax = Syntax { padded: random.bool(), ..PLAIN };
            let bytes: Vec<u8> = (0..random.usize(..150)).map(|_| b"aaa ,,\"\"\n"[random.usize(..9)]).collect();
            let mut tokens = Tokens::new(&bytes, syntax);
            let ends = std::iter::from_fn(|| tokens.next_record(&mut Vec::new())).map(|record| record.span.end + 1);
            let last_whole = ends.filter(|&end| end <= bytes.len()).last().unwrap_or(0);
            assert_eq!(syntax.whole(&bytes), last_whole, "{:?}", String::from_utf8_lossy(&bytes));
        }
    }
}
