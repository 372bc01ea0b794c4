//! Fields with a separator of several bytes, or with backslashes that escape.

use super::tokens::{Fault, Field, Quoting};

pub struct Marked {
    pub separator: Vec<u8>,
    pub quotes: bool,
    pub escapes: bool,
}

impl Marked {
    /// Appends the fields of the record at `start`, and returns where it ends.
    pub fn cut(&self, bytes: &[u8], mut start: usize, line_end: u8, fields: &mut Vec<Field>) -> (usize, Option<Fault>) {
        let mut fault = None;
        loop {
            let quoted = (self.quotes && bytes.get(start) == Some(&b'"')).then(|| self.quoted(bytes, start + 1));
            let after = quoted.map_or(start, |field| field.end as usize + 1);
            let Some((end, has_escapes)) = self.field_end(bytes, after, line_end) else {
                fields.extend(quoted);
                return (bytes.len(), Some(Fault::OpenQuote));
            };
            let is_last = bytes.get(end).is_none_or(|&byte| byte == line_end);
            let returns =
                if is_last { bytes[after..end].iter().rev().take_while(|&&byte| byte == b'\r').count() } else { 0 };
            if quoted.is_some() && !bytes[after..end].trim_ascii().is_empty() {
                fault = Some(Fault::TextAfterQuote);
            }
            let quoting = if has_escapes { Quoting::Backslashed } else { Quoting::Bare };
            fields.push(quoted.unwrap_or(Field { start: start as u32, end: (end - returns) as u32, quoting }));
            if is_last {
                return (end, fault);
            }
            start = end + self.separator.len();
        }
    }

    /// The next separator or line end, and whether a backslash comes before it. `None` beyond the end.
    #[inline]
    fn field_end(&self, bytes: &[u8], mut at: usize, line_end: u8) -> Option<(usize, bool)> {
        let (escape, mut has_escapes) = (if self.escapes { b'\\' } else { line_end }, false);
        bytes.get(at..)?;
        while let Some(found) =
            bytes.get(at..).and_then(|rest| memchr::memchr3(self.separator[0], line_end, escape, rest))
        {
            at += found;
            if bytes[at] == line_end
                || self.separator.iter().enumerate().all(|(more, byte)| bytes.get(at + more) == Some(byte))
            {
                return Some((at, has_escapes));
            }
            has_escapes |= bytes[at] == escape;
            at += 1 + usize::from(bytes[at] == escape);
        }
        Some((bytes.len(), has_escapes))
    }

    /// The field that a quote before `start` opens. If it is never closed, it runs to the end.
    fn quoted(&self, bytes: &[u8], start: usize) -> Field {
        let (escape, mut at, mut quoting) = (if self.escapes { b'\\' } else { b'"' }, start, Quoting::Quoted);
        while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', escape, rest)) {
            at += found;
            quoting = match bytes[at] {
                b'\\' => Quoting::Backslashed,
                _ if !self.escapes && bytes.get(at + 1) == Some(&b'"') => Quoting::Escaped,
                _ => return Field { start: start as u32, end: at as u32, quoting },
            };
            at += 2;
        }
        Field { start: start as u32, end: bytes.len() as u32, quoting }
    }

    /// The last line end that ends a record. Only the lines that hold a quote or a backslash are cut up for that.
    pub fn last_end(&self, bytes: &[u8], line_end: u8) -> Option<usize> {
        let (mut last, mut start, mut fields) = (None, 0, Vec::new());
        loop {
            let special = memchr::memchr2(b'"', b'\\', &bytes[start..]).map_or(bytes.len(), |found| start + found);
            last = memchr::memrchr(line_end, &bytes[start..special]).map(|found| start + found).or(last);
            fields.clear();
            let (end, _) = self.cut(bytes, last.map_or(0, |last| last + 1), line_end, &mut fields);
            if end == bytes.len() {
                return last;
            }
            (last, start) = (Some(end), end + 1);
        }
    }
}

/// Appends the text that backslashes spell, as Hive, MySQL and PostgreSQL write it.
pub fn unescape(mut raw: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', raw).filter(|at| at + 1 < raw.len()) {
        out.extend_from_slice(&raw[..at]);
        out.push(match raw[at + 1] {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'b' => 8,
            b'v' => 11,
            b'f' => 12,
            b'0' => 0,
            b'Z' => 26,
            other => other,
        });
        raw = &raw[at + 2..];
    }
    out.extend_from_slice(raw);
}

#[cfg(test)]
mod tests {
    use super::super::layout::{Cutting, Layout};
    use super::*;

    #[test]
    fn a_cut_falls_where_a_record_ends() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..20_000 {
            let marked = Marked { separator: b"||".into(), quotes: random.bool(), escapes: random.bool() };
            let layout = Layout { cutting: Cutting::Marked(marked), line_end: b'\n', null_marker: None, trims: false };
            let bytes: Vec<u8> = (0..random.usize(..40)).map(|_| b"aa|||\"\\\n\n"[random.usize(..9)]).collect();
            let mut cutter = layout.cutter(&bytes);
            let ends = std::iter::from_fn(|| cutter.next_record(&mut Vec::new())).map(|record| record.span.end + 1);
            let last_whole = ends.filter(|&end| end <= bytes.len()).last().unwrap_or(0);
            assert_eq!(layout.whole(&bytes), last_whole, "{:?}", String::from_utf8_lossy(&bytes));
        }
    }
}
