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
    /// With backslashes that escape.
    Backslashed,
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
        if matches!(self.quoting, Quoting::Bare | Quoting::Quoted) {
            return self.raw(bytes).into();
        }
        let mut value = Vec::new();
        self.unescape(bytes, &mut value);
        value.into()
    }

    /// Appends its text, with one quote for each two.
    #[inline]
    pub fn unescape(self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.quoting == Quoting::Backslashed {
            return super::marked::unescape(self.raw(bytes), out);
        }
        let (mut end, mut is_second) = (out.len(), false);
        out.resize(end + self.len() + 1, 0);
        for &byte in self.raw(bytes) {
            out[end] = byte;
            end += usize::from(!is_second);
            is_second = (byte == b'"') & !is_second;
        }
        out.truncate(end);
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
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
    /// The rest are those of fixed widths.
    TooLong,
    CutCharacter,
    UnknownUnit,
}

pub struct Tokens<'a> {
    bytes: &'a [u8],
    syntax: Syntax,
    /// One bit for each separator, line end and quote still to come in the 64 bytes from `block`.
    marks: u64,
    /// The same without the separators, and with those that have passed.
    stops: u64,
    block: usize,
    next_record: usize,
    line: u64,
}

impl<'a> Tokens<'a> {
    pub fn new(bytes: &'a [u8], syntax: Syntax) -> Self {
        let (marks, stops) = syntax.marks(bytes);
        Self { bytes, syntax, marks, stops, block: 0, next_record: 0, line: 0 }
    }

    /// The position of the next separator, line end or quote.
    #[inline(always)]
    fn next_mark(&mut self) -> Option<usize> {
        while self.marks == 0 {
            self.block += 64;
            (self.marks, self.stops) = self.syntax.marks(self.bytes.get(self.block..)?);
        }
        let at = self.block + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        Some(at)
    }

    /// Appends the fields from `start` that end before the next line end or quote, and returns where the next one starts.
    #[inline(always)]
    fn bare_fields(&mut self, start: usize, fields: &mut Vec<Field>) -> usize {
        let mut start = start as u32;
        loop {
            let stops = self.marks & self.stops;
            let (mut separators, block) = (self.marks & !stops & stops.wrapping_sub(1), self.block as u32);
            self.marks ^= separators;
            while separators != 0 {
                let end = block + separators.trailing_zeros();
                fields.push(Field { start, end, quoting: Quoting::Bare });
                (start, separators) = (end + 1, separators & (separators - 1));
            }
            let Some(next) = self.bytes.get(self.block + 64..).filter(|_| stops == 0) else { return start as usize };
            (self.marks, self.stops) = self.syntax.marks(next);
            self.block += 64;
        }
    }

    /// Appends the next record's fields.
    #[inline]
    pub fn next_record(&mut self, fields: &mut Vec<Field>) -> Option<Record> {
        let (bytes, Syntax { separator, line_end, padded, .. }) = (self.bytes, self.syntax);
        let (first, line, mut fault) = (self.next_record, self.line, None);
        let (mut start, first_field) = (first, fields.len());
        bytes.get(first)?;
        loop {
            start = self.bare_fields(start, fields);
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

/// A bit for each of the first 64 bytes that is one of `wanted`.
#[inline(always)]
fn find<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> u64 {
    let Some(block) = bytes.first_chunk::<64>() else { return find_in_last(bytes, wanted) };
    block.as_chunks::<16>().0.iter().enumerate().fold(0, |found, (at, lane)| {
        let lane = u8x16::from_array(*lane);
        let matches = wanted.iter().fold(u8x16::splat(0), |matches, &byte| matches | lane.simd_eq(u8x16::splat(byte)));
        found | u64::from(matches.to_bitmask()) << (16 * at)
    })
}

#[cold]
fn find_in_last<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> u64 {
    bytes.iter().rev().fold(0, |found, byte| found << 1 | u64::from(wanted.contains(byte)))
}

impl Syntax {
    #[inline]
    fn marks(self, bytes: &[u8]) -> (u64, u64) {
        let stops = find(bytes, [self.line_end, if self.quotes { b'"' } else { self.line_end }]);
        (stops | find(bytes, [self.separator]), stops)
    }

    /// Whether a quote that follows this start of a field quotes it.
    #[inline]
    fn opens(self, before: &[u8]) -> bool {
        before.is_empty() || (self.padded && before.iter().all(|&byte| byte == b' '))
    }

    /// The length of the longest start of `bytes` that holds only whole records.
    pub fn whole(self, bytes: &[u8]) -> usize {
        if !self.quotes || memchr::memchr(b'"', bytes).is_none() {
            return memchr::memrchr(self.line_end, bytes).map_or(0, |at| at + 1);
        }
        // What the last byte of the block before was: in quotes, and one that a quote may open after.
        let (mut whole, mut was_quoted, mut may_open) = (0, 0, 1);
        for start in (0..bytes.len()).step_by(64) {
            let block = &bytes[start..];
            let (line_ends, mut quotes) = (find(block, [self.line_end]), find(block, [b'"']));
            let mut ends = line_ends | find(block, [self.separator]);
            let mut quoted;
            loop {
                // Each quote turns quoting on or off, until one is found to be just a character.
                quoted = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |odd, shift| odd ^ odd << shift) ^ was_quoted;
                let strays = quotes & quoted & !((ends | quotes) << 1 | may_open);
                if strays == 0 {
                    break;
                }
                let (first, before) = (strays.trailing_zeros(), &bytes[..start + strays.trailing_zeros() as usize]);
                let is_end = |&byte: &u8| byte == self.separator || byte == self.line_end;
                match self.padded && before.iter().rfind(|&&byte| byte != b' ').is_none_or(is_end) {
                    true if first == 0 => may_open = 1,
                    true => ends |= 1 << (first - 1),
                    false => quotes ^= 1 << first,
                }
            }
            whole = (line_ends & !quoted).checked_ilog2().map_or(whole, |last| start + last as usize + 1);
            (was_quoted, may_open) = ((quoted >> 63).wrapping_neg(), (ends | quotes) >> 63);
        }
        whole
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
