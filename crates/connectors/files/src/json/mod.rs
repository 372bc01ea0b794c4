//! JSON Lines, an array of objects, or objects one after another. Each object is a row, and what is
//! nested in it stays JSON. Values are kept as their text until their column's type is known.

mod values;
mod write;

use std::collections::HashMap;
use std::ops::Range;

use towpath_core::{BatchBuilder, Column, Emit, Error, Flaw, Result, ScanRequest, Table, Type};

pub use crate::text::infer::with_room;
pub use values::{Members, Typing, parse_object, unquoted};
pub(crate) use write::Objects;

use crate::FileOptions;
use crate::text::infer::{Spelling, Widening};
use crate::text::{Records, Sniffed};

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Lines,
    Array,
    Sequence,
}

struct JsonRecords {
    framing: Framing,
    typing: Typing,
}

/// `None` if the sample is too short to hold a record.
pub(crate) fn sniff(sample: &str, is_all: bool, options: &FileOptions) -> Result<Option<Sniffed>> {
    let start = sample.trim_start();
    let (framing, body) = match start.lines().next() {
        Some(_) if start.starts_with('[') => (Framing::Array, sample.len() - start.len() + 1),
        Some(line) if start.starts_with('{') && !line.trim_end().ends_with('}') => (Framing::Sequence, 0),
        Some(line) if Framing::Sequence.spans(line.as_bytes()).nth(1).is_some() => (Framing::Sequence, 0),
        _ => (Framing::Lines, 0),
    };
    let mut records = JsonRecords { framing, typing: Typing::default() };
    let text = &sample[body..];
    let text = if is_all { text } else { &text[..records.whole(text.as_bytes())] };
    if text.is_empty() && !is_all {
        return Ok(None);
    }
    let (mut members, mut first_fault) = (Members::new(), None);
    for span in framing.spans(text.as_bytes()) {
        if let Err(fault) = parse_object(&text[span], &mut members) {
            first_fault.get_or_insert(fault);
        }
    }
    if let Some(fault) = first_fault.filter(|_| members.is_empty()) {
        return Err(
            Error::failed(format!("the first record cannot be read: {fault}")).hint("each row must be a JSON object")
        );
    }
    let strings = members.iter().filter_map(|(_, value)| value.strip_prefix('"')?.strip_suffix('"')).map(str::as_bytes);
    records.typing.spelling.order = Spelling::of(strings, options.date_order, false).order;
    let (mut types, mut positions) = (Vec::<(&str, Option<Type>)>::new(), HashMap::new());
    for (name, value) in &members {
        let at = *positions.entry(name).or_insert_with(|| {
            types.push((name, None));
            types.len() - 1
        });
        types[at].1 = types[at].1.into_iter().chain(records.typing.type_of(value)).reduce(Type::widen);
    }
    let columns = types.into_iter().map(|(name, ty)| Column::new(name, with_room(ty))).collect();
    Ok(Some(Sniffed {
        records: Box::new(records),
        table: Table::new(Default::default(), columns),
        title: 0,
        body,
        separator: None,
    }))
}

impl Framing {
    /// Where each record is. The last may be unfinished, and then runs to the end.
    fn spans(self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let is_between =
            move |byte: &u8| byte.is_ascii_whitespace() || (self == Self::Array && matches!(byte, b',' | b']'));
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = end + bytes[end..].iter().position(|byte| !is_between(byte))?;
            let length = if self == Self::Lines {
                memchr::memchr(b'\n', &bytes[start..])
            } else {
                value_length(&bytes[start..])
            };
            end = length.map_or(bytes.len(), |length| start + length);
            Some(start..end)
        })
    }
}

/// The length of the value at the start of `bytes`, by its brackets and quotes alone.
fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0usize, 0);
    loop {
        match bytes.get(at)? {
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
                if bytes[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b',' | b']' | b'\n' if depth == 0 && at > 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

impl Records for JsonRecords {
    fn whole(&self, bytes: &[u8]) -> usize {
        match self.framing {
            Framing::Lines => memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1),
            framing => {
                framing.spans(bytes).map(|span| span.end).take_while(|&end| end < bytes.len()).last().unwrap_or(0)
            }
        }
    }

    fn check_end(&self, bytes: &[u8]) -> Result<()> {
        match self.framing {
            Framing::Array if !bytes.trim_ascii_end().ends_with(b"]") => {
                Err(Error::failed("the file ends before its array does"))
            }
            _ => Ok(()),
        }
    }

    fn line_end(&self) -> u8 {
        b'\n'
    }

    fn read(&self, text: &str, first_line: u64, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let columns = &request.table.columns;
        let mut positions: HashMap<_, _> = request.unread.iter().map(|name| (name.as_str(), None)).collect();
        positions.extend(columns.iter().enumerate().map(|(at, column)| (column.name.as_str(), Some(at))));
        let (mut batch, mut members) = (BatchBuilder::new(&request.table), Members::new());
        let (mut values, mut widenings) = (vec![None; columns.len()], vec![Widening::default(); columns.len()]);
        let (mut line, mut counted) = (first_line, 0);
        for span in self.framing.spans(text.as_bytes()) {
            line += text.as_bytes()[counted..span.start].iter().filter(|&&byte| byte == b'\n').count() as u64;
            counted = if self.framing == Framing::Lines { span.end } else { span.start };
            let mut fault = parse_object(&text[span.clone()], &mut members)
                .err()
                .map(|cause| format!("the row is not a JSON object: {cause}"));
            // Outside JSON Lines, nothing tells where the next row starts.
            if let Some(fault) = fault.as_ref().filter(|_| self.framing != Framing::Lines) {
                return Err(Error::failed(format!("line {line}: {fault}")));
            }
            for (guess, (name, value)) in members.drain(..).enumerate() {
                let is_guessed = columns.get(guess).is_some_and(|column| column.name == name);
                match if is_guessed { Some(Some(guess)) } else { positions.get(&*name).copied() } {
                    Some(Some(at)) if values[at].replace(value).is_some() => {
                        fault = Some(format!("the object has `{name}` twice"))
                    }
                    None if value != "null" => {
                        request.findings.revise(Column::new(name, with_room(self.typing.type_of(value))))
                    }
                    _ => {}
                }
            }
            for (at, (builder, value)) in batch.columns.iter_mut().zip(&mut values).enumerate() {
                if let Err(found) = self.typing.push(builder, value.take().unwrap_or("null")) {
                    widenings[at].ask(&columns[at], found, builder, &request.findings);
                }
            }
            if let Some(reason) = fault {
                let original = Some(text[span.clone()].trim_end().to_owned());
                batch.flaws.push(Flaw { row: batch.rows(), column: None, reason, original, judged: None });
            }
            batch.lines.push(line);
            if batch.end_rows(1, span.len()) {
                batch.flush(emit)?;
            }
        }
        batch.flush(emit)
    }
}
