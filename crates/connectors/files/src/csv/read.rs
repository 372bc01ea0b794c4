//! Turns a split of CSV into batches: the fields of a few rows are found, then parsed a column at a time.

use towpath_core::text::numbers::{self, ShortNumbers};
use towpath_core::text::times;
use towpath_core::{BatchBuilder, Column, ColumnBuilder, Emit, Error, Flaw, Result, ScanRequest, Type, names};

use super::layout::Layout;
use super::tokens::{Fault, Field, Quoting, Record};
use crate::text::Records;
use crate::text::infer::{Spelling, Widening};

/// Few enough that they and their bytes stay in the processor's cache.
const FIELDS_AT_ONCE: usize = 2048;
const LEAST_ROWS_AT_ONCE: usize = 32;

pub struct CsvRecords {
    pub layout: Layout,
    pub spelling: Spelling,
    /// The file's columns, and whether each is spare: nameless, and no column until it holds a value.
    pub columns: Vec<(Column, bool)>,
    /// The fields that a row must have. Only spare ones follow them.
    pub required: usize,
}

impl Records for CsvRecords {
    fn whole(&self, bytes: &[u8]) -> usize {
        self.layout.whole(bytes)
    }

    fn check_end(&self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    fn line_end(&self) -> u8 {
        self.layout.line_end
    }

    fn read(&self, text: &str, first_line: u64, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let (bytes, width) = (text.as_bytes(), self.columns.len().max(1));
        let own_names = || self.columns.iter().map(|(column, _)| column.name.as_str());
        let sources: Vec<_> = request.table.column_names().map(|name| names::find(name, own_names())).collect();
        let is_known = |at: &usize| {
            sources.contains(&Some(*at))
                || names::find(&self.columns[*at].0.name, request.unread.iter().map(String::as_str)).is_some()
        };
        let unknown: Vec<_> = (0..self.columns.len()).filter(|at| !is_known(at)).collect();

        let (mut tokens, mut batch) = (self.layout.cutter(bytes), BatchBuilder::new(&request.table));
        let (mut fields, mut widenings) = (Vec::new(), vec![Widening::default(); sources.len()]);
        let (mut position, mut empty_rows) = (0, 0);
        loop {
            let (mut rows, start) = (0, position);
            fields.clear();
            while (fields.len() < FIELDS_AT_ONCE || rows < LEAST_ROWS_AT_ONCE)
                && let Some(record) = tokens.next_record(&mut fields)
            {
                position = record.span.end;
                let own = &fields[rows * width..];
                // Where NULL has a marker, empty fields are values.
                let is_blank = if self.layout.null_marker.is_some() {
                    width > 1 && matches!(&text[record.span.clone()], "" | "\r")
                } else {
                    record.fault.is_none() && is_empty(own, width, bytes)
                };
                if is_blank {
                    if !(request.reading_back && own.len() == width) {
                        empty_rows += u64::from(own.len() == width);
                        fields.truncate(rows * width);
                        continue;
                    }
                } else if (own.len() != width || record.fault.is_some())
                    && let Some(reason) = self.fault(&record, own, bytes, first_line)?
                {
                    let original = Some(text[record.span].trim_end().to_owned());
                    batch.flaws.push(Flaw { row: batch.rows() + rows, column: None, reason, original, judged: None });
                    fields.truncate(rows * width);
                }
                rows += 1;
                fields.resize(rows * width, Field::NULL);
                batch.lines.push(first_line + record.line);
            }
            if rows == 0 {
                break;
            }
            let column = |at: usize| fields.chunks_exact(width).map(move |row| row[at]);
            for &at in
                unknown.iter().filter(|&&at| !self.columns[at].1 || column(at).any(|field| !field.is_blank(bytes)))
            {
                request.findings.revise(self.columns[at].0.clone());
            }
            for (at, builder) in batch.columns.iter_mut().enumerate() {
                let mut widen = |builder: &mut ColumnBuilder, found| {
                    widenings[at].ask(&request.table.columns[at], found, builder, &request.findings)
                };
                match sources[at] {
                    Some(source) => self.parse(column(source), bytes, builder, &mut widen),
                    None => builder.push_nulls(rows),
                }
            }
            if batch.end_rows(rows, position - start) {
                batch.flush(emit)?;
            }
        }
        if empty_rows > 0 {
            request.findings.count("rows with no values skipped", empty_rows);
        }
        batch.flush(emit)
    }
}

/// One column's fields on their way into its builder.
struct Parsing<'a, Fields, Otherwise> {
    fields: Fields,
    builder: &'a mut ColumnBuilder,
    otherwise: Otherwise,
}

impl<Fields: Iterator<Item = Field>, Otherwise: FnMut(&mut ColumnBuilder, Field)> Parsing<'_, Fields, Otherwise> {
    /// `plain` pushes a value, unless it leaves that to the slow way.
    #[inline(never)]
    fn each(mut self, plain: impl Fn(&mut ColumnBuilder, Field) -> Option<()>) {
        let mut nulls = 0;
        for field in self.fields {
            if field.is_null() {
                nulls += 1;
                continue;
            }
            if nulls > 0 {
                self.builder.push_nulls(std::mem::take(&mut nulls));
            }
            if plain(self.builder, field).is_none() {
                (self.otherwise)(self.builder, field);
            }
        }
        self.builder.push_nulls(nulls);
    }
}

/// A row with no values: an empty line, or a spreadsheet's `,,,`. In a file of one column `""` is a value.
#[inline]
fn is_empty(fields: &[Field], width: usize, bytes: &[u8]) -> bool {
    match fields {
        [only] if width == 1 => only.is_null(),
        [only] => only.is_blank(bytes),
        _ => {
            fields.iter().all(|field| field.is_null())
                || fields.iter().all(|field| field.start == field.end && field.quoting != Quoting::Bare)
        }
    }
}

impl CsvRecords {
    /// Why a record is a bad row, if it is.
    #[cold]
    fn fault(&self, record: &Record, fields: &[Field], bytes: &[u8], first_line: u64) -> Result<Option<String>> {
        let is_ragged =
            fields.len() < self.required || fields.iter().skip(self.columns.len()).any(|field| !field.is_blank(bytes));
        match record.fault {
            Some(Fault::OpenQuote) => {
                Err(Error::failed(format!("a quote in the row on line {} is never closed", first_line + record.line))
                    .hint("if quotes are plain characters in this file, set `quotes` to false"))
            }
            Some(Fault::TextAfterQuote) => {
                Ok(Some("text follows a closing quote; inside a quoted field, a quote is written twice".to_owned()))
            }
            Some(Fault::TooLong) => Ok(Some("the line is longer than the widths add up to".to_owned())),
            Some(Fault::CutCharacter) => Ok(Some(
                "a field ends inside a character; \
                 `widths`, `width_unit` or `encoding` may be wrong"
                    .to_owned(),
            )),
            Some(Fault::UnknownUnit) => Ok(Some(
                "the line is not as long as the widths add up to, \
                 so `width_unit` must say whether they are bytes or characters"
                    .to_owned(),
            )),
            None => Ok(is_ragged.then(|| {
                format!(
                    "the row has {}, and the header {}",
                    names::counted(fields.len() as u64, "field"),
                    if self.required == 0 { self.columns.len() } else { self.required }
                )
            })),
        }
    }

    /// Each common type has a loop of its own for its plainest spelling.
    fn parse(
        &self,
        fields: impl Iterator<Item = Field>,
        bytes: &[u8],
        builder: &mut ColumnBuilder,
        widen: &mut dyn FnMut(&mut ColumnBuilder, Type),
    ) {
        let otherwise = |builder: &mut ColumnBuilder, field: Field| self.parse_any(field, bytes, builder, widen);
        let rest = |field: Field| &bytes[field.start as usize..];
        let has_plain_numbers = self.spelling.has_plain_numbers();
        let column = Parsing { fields, builder, otherwise };
        match column.builder.ty() {
            Type::Text => column.each(|builder, field| {
                match field.quoting {
                    Quoting::Escaped | Quoting::Backslashed => builder.push_with(|out| field.unescape(bytes, out)),
                    _ => builder.push_prefix(rest(field), field.len()),
                }
                Some(())
            }),
            Type::Int64 => {
                let short = ShortNumbers::new(0);
                column.each(|builder, field| {
                    let value = short
                        .parse(bytes, field.start as usize, field.end as usize)
                        .or_else(|| numbers::parse_plain(field.raw(bytes), 0));
                    value.map(|value| builder.push_i64(value))
                })
            }
            Type::Decimal(precision @ 8.., scale) if has_plain_numbers => {
                let short = ShortNumbers::new(scale);
                column.each(|builder, field| {
                    let value = short.parse(bytes, field.start as usize, field.end as usize).map(i128::from);
                    value
                        .or_else(|| numbers::parse_plain_decimal(field.raw(bytes), precision, scale))
                        .map(|value| builder.push_decimal(value))
                })
            }
            Type::Float64 if has_plain_numbers => column.each(|builder, field| {
                // Only a code such as 007 or 12E3 reads as a float and is none, and no code has a point there.
                let has_point = |text: &&[u8]| {
                    memchr::memchr(b'.', text).is_some_and(|at| {
                        at == 1 || matches!(text, [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] | [b'-', b'0', b'.', ..])
                    })
                };
                Some(field.raw(bytes))
                    .filter(has_point)
                    .and_then(numbers::parse_float)
                    .map(|value| builder.push_f64(value))
            }),
            Type::Date => {
                column.each(|builder, field| times::parse_iso_date(field.raw(bytes)).map(|days| builder.push_i32(days)))
            }
            ty @ (Type::Timestamp | Type::Instant) => column.each(|builder, field| {
                let moment = times::parse_moment(field.raw(bytes), self.spelling.order)?;
                (moment.has_time && moment.zoned == (ty == Type::Instant)).then(|| builder.push_i64(moment.micros))
            }),
            _ => column.each(|_, _| None),
        }
    }

    #[inline(never)]
    fn parse_any(
        &self,
        field: Field,
        bytes: &[u8],
        builder: &mut ColumnBuilder,
        widen: &mut dyn FnMut(&mut ColumnBuilder, Type),
    ) {
        if let Err(found) = self.spelling.push_any(builder, &field.value(bytes)) {
            widen(builder, found);
        }
    }
}
