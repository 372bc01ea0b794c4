//! Works out a file's separator, where its header is, and its columns' first types.

use std::collections::BTreeMap;

use towpath_core::text::shown;
use towpath_core::text::times::DateOrder;
use towpath_core::{Column, Error, Result, Table, Type, names};

use super::fixed::Widths;
use super::header::{is_data, title_rows, unique_names};
use super::layout::{Cutting, Layout};
use super::marked::Marked;
use super::read::CsvRecords;
use super::tokens::{Fault, Field, Record, Syntax};
use crate::text::Sniffed;
use crate::text::infer::{Spelling, with_room};
use crate::{FileOptions, Format};

/// The records that decide the separator.
const JUDGED_RECORDS: usize = 200;

pub struct Row {
    pub record: Record,
    pub fields: Vec<Field>,
    /// How many fields are not blank.
    pub filled: usize,
}

impl Row {
    pub fn last_line(&self, bytes: &[u8]) -> u64 {
        self.record.line + crate::text::count_lines(&bytes[self.record.span.clone()], b'\n')
    }
}

/// The rows that are not empty.
fn rows<'a>(bytes: &'a [u8], layout: &'a Layout, is_all: bool) -> impl Iterator<Item = Row> + 'a {
    let mut tokens = layout.cutter(bytes);
    let all = std::iter::from_fn(move || {
        let mut fields = Vec::new();
        let record = tokens.next_record(&mut fields).filter(|record| is_all || record.span.end < bytes.len())?;
        Some(Row { filled: fields.iter().filter(|field| !field.is_blank(bytes)).count(), record, fields })
    });
    all.filter(|row| row.filled > 0 || (layout.null_marker.is_some() && row.fields.len() > 1))
}

/// `None` if the sample is too short to hold a header and a record.
pub fn sniff(sample: &str, is_all: bool, format: Format, options: &FileOptions) -> Result<Option<Sniffed>> {
    let first_end = sample.find(['\r', '\n']).unwrap_or(sample.len());
    if sample[..first_end].contains('\0') {
        return Err(Error::failed("this is not CSV text: its first line holds NUL bytes")
            .hint("if it is UTF-16, set `encoding` to utf-16le"));
    }
    let line_end =
        if sample[first_end..].starts_with('\r') && !sample[first_end..].trim_start_matches('\r').starts_with('\n') {
            b'\r'
        } else {
            b'\n'
        };
    // Excel's way of naming the separator.
    let declared =
        sample[..first_end].strip_prefix("sep=").filter(|rest| rest.len() == 1).map(|rest| rest.as_bytes()[0]);
    let skipped = options.skip_lines.unwrap_or(declared.is_some().into());
    let offset: usize = sample.split_inclusive(char::from(line_end)).take(skipped).map(str::len).sum();
    let bytes = &sample.as_bytes()[offset..];

    let (mut layout, separator, width) = choose_layout(bytes, is_all, line_end, declared, format, options)?;
    let has_semicolons = separator.as_deref() == Some(";");
    let sampled: Vec<_> = rows(bytes, &layout, is_all).collect();
    if !is_all && sampled.len() < 2 {
        return Ok(None);
    }
    let has_header = options.has_header();
    let title = if has_header && options.skip_lines.is_none() { title_rows(&sampled, width, bytes)? } else { 0 };
    let mut table = Table::default();
    if title > 0 {
        let above = names::counted(sampled[title].record.line, "line");
        table.notes.push(format!("skipped {above} above the header; `skip_lines` decides"));
    }
    let header = sampled.get(title).filter(|_| has_header);
    let is_padded = header.is_some_and(|header| {
        let pads = |field: &Field| field.quoting == super::tokens::Quoting::Bare && field.raw(bytes).starts_with(b" ");
        header.fields.len() > 1 && header.fields[1..].iter().all(pads) && !pads(&header.fields[0])
    });
    if let Cutting::Simple(syntax) = &mut layout.cutting {
        syntax.padded = is_padded;
    }
    let start = offset + header.map_or(0, |header| header.record.span.start);
    let bytes = &sample.as_bytes()[start..];
    layout.null_marker = options.null_marker.clone().filter(|marker| !marker.is_empty()).map(String::into_bytes);
    let mut sampled: Vec<_> = rows(bytes, &layout, is_all).collect();
    let header = header.map(|_| sampled.remove(0));
    let body = header.as_ref().map_or(start, |header| (start + header.record.span.end + 1).min(sample.len()));

    let given: Vec<_> = match &header {
        _ if let Some(names) = &options.names => names.clone(),
        Some(header) if let Some(fault) = header.record.fault => {
            return Err(Error::failed(match fault {
                Fault::OpenQuote | Fault::TextAfterQuote => "a quote in the header is not closed where it should be",
                _ => "the header does not fit `widths`; `width_unit` says whether they are bytes or characters",
            }));
        }
        Some(header) => {
            header.fields.iter().map(|field| String::from_utf8_lossy(&field.value(bytes)).trim().to_owned()).collect()
        }
        None => vec![String::new(); sampled.first().map_or(0, |row| row.fields.len())],
    };
    let is_spare = |at: usize| has_header && given[at].is_empty();
    let required =
        (0..given.len()).rposition(|at| !is_spare(at)).filter(|_| !options.allows_short_rows).map_or(0, |at| at + 1);
    sampled.retain(|row| {
        row.fields.len() >= required && row.fields.iter().skip(given.len()).all(|field| field.is_blank(bytes))
    });
    let values = |at: usize| {
        sampled
            .iter()
            .filter_map(move |row| row.fields.get(at))
            .filter(|field| !field.is_blank(bytes))
            .map(|field| field.raw(bytes))
    };
    let spelling = Spelling::of((0..given.len()).flat_map(values), options.date_order, has_semicolons);
    let widest = |at: usize, spelling: Spelling| spelling.widest(values(at));
    let mut types: Vec<_> = (0..given.len()).map(|at| widest(at, spelling)).collect();
    // Where semicolons are the custom, so is a point between thousands.
    let continental = Spelling { decimal_comma: true, grouped: true, ..spelling };
    for at in (0..given.len()).filter(|_| has_semicolons && !spelling.proves_point && spelling.has_plain_numbers()) {
        if matches!((types[at], widest(at, continental)), (Some(Type::Decimal(_, 3)), Some(Type::Decimal(_, 0)))) {
            types[at] = Some(Type::Text);
            table.notes.push(format!("`{}` stays text, as its points may mark decimals or thousands", given[at]));
        }
    }
    if has_header && options.header.is_none() && is_data(&given, &types, spelling) {
        let error =
            Error::failed(format!("the first row, {}, looks like data and not like names", shown(&given.join(","))));
        return Err(error.hint("set `header` (`--header`) to false if the file has none, or else to true"));
    }

    let columns: Vec<_> =
        unique_names(&given).into_iter().zip(&types).map(|(name, ty)| Column::new(name, with_room(*ty))).collect();
    for (at, column) in columns.iter().enumerate().filter(|(at, _)| !is_spare(*at) || types[*at].is_some()) {
        let is_date_in = |order| widest(at, Spelling { order: Some(order), ..spelling }).is_some_and(Type::has_date);
        if column.ty == Type::Text && (is_date_in(DateOrder::Dmy) || is_date_in(DateOrder::Mdy)) {
            table.notes.push(format!(
                "`{}` stays text, as its dates may have the day or the month first; `date_order` decides",
                column.name
            ));
        } else if column.ty == Type::Text
            && let Some(odd) = odd_one_out(values(at), spelling)
        {
            table.notes.push(format!(
                "`{}` stays text, as it holds {}",
                column.name,
                shown(&String::from_utf8_lossy(odd))
            ));
        }
        table.columns.push(column.clone());
    }
    let columns = columns.into_iter().enumerate().map(|(at, column)| (column, is_spare(at))).collect();
    let records = Box::new(CsvRecords { layout, spelling, columns, required });
    Ok(Some(Sniffed { records, table, title: start, body, separator }))
}

/// The first value that keeps a column from being one of numbers or dates, if it looks meant as such.
fn odd_one_out<'a>(values: impl Iterator<Item = &'a [u8]>, spelling: Spelling) -> Option<&'a [u8]> {
    let with_comma = Spelling { decimal_comma: true, ..spelling };
    let (mut count, mut plausible, mut odd) = (0, 0, None);
    for value in values.take(JUDGED_RECORDS) {
        let is_typed = spelling.type_of(value) != Type::Text;
        count += 1;
        plausible += usize::from(is_typed || with_comma.type_of(value) != Type::Text);
        odd = odd.or((!is_typed).then_some(value));
    }
    odd.filter(|_| plausible * 2 > count)
}

/// With the separator, if there is one, and the number of fields that most rows have.
fn choose_layout(
    bytes: &[u8],
    is_all: bool,
    line_end: u8,
    declared: Option<u8>,
    format: Format,
    options: &FileOptions,
) -> Result<(Layout, Option<String>, usize)> {
    let layout =
        |cutting| Layout { cutting, line_end, null_marker: None, trims: options.style == Some(crate::Style::Datax) };
    if format == Format::Fixed {
        return Ok((layout(Cutting::Fixed(Widths::new(options)?)), None, options.widths.as_ref().map_or(0, Vec::len)));
    }
    let (given, escapes) = (options.separator()?, options.escapes == Some(true));
    let quotes = options.quotes.or(escapes.then_some(false));
    let separator = match given {
        Some(separator) if separator.len() > 1 => separator,
        _ => {
            let given = given.map(|separator| separator.as_bytes()[0]).or(declared);
            let (syntax, width) = choose_syntax(bytes, is_all, line_end, given, format, quotes);
            let separator = char::from(syntax.separator).to_string();
            if !escapes {
                return Ok((layout(Cutting::Simple(syntax)), Some(separator), width));
            }
            separator
        }
    };
    let layout = layout(Cutting::Marked(Marked {
        separator: separator.clone().into(),
        quotes: quotes.unwrap_or(true),
        escapes,
    }));
    let mut widths: Vec<_> = rows(bytes, &layout, is_all).take(JUDGED_RECORDS).map(|row| row.fields.len()).collect();
    widths.sort_unstable();
    Ok((layout, Some(separator), widths.get(widths.len() / 2).copied().unwrap_or(1)))
}

/// The syntax under which most rows have the same number of fields, and that number.
fn choose_syntax(
    bytes: &[u8],
    is_all: bool,
    line_end: u8,
    separator: Option<u8>,
    format: Format,
    quotes: Option<bool>,
) -> (Syntax, usize) {
    let usual = if format == Format::Tsv { b"\t,;|\x01" } else { b",\t;|\x01" };
    let separators = separator.as_ref().map_or(&usual[..], std::slice::from_ref);
    // Many programs write TSV with no quoting at all.
    let unquoted_tabs = (quotes.is_none() && separators.contains(&b'\t')).then_some((b'\t', false));
    let candidates = separators.iter().map(|&separator| (separator, quotes.unwrap_or(true))).chain(unquoted_tabs);
    let judged = candidates.enumerate().map(|(rank, (separator, quotes))| {
        let syntax = Syntax { separator, line_end, quotes, padded: false };
        let layout = Layout {
            cutting: Cutting::Simple(Syntax { padded: true, ..syntax }),
            line_end,
            null_marker: None,
            trims: false,
        };
        let rows: Vec<_> = rows(bytes, &layout, is_all).take(JUDGED_RECORDS).collect();
        let mut widths = BTreeMap::<usize, usize>::new();
        rows.iter()
            .filter(|row| row.record.fault.is_none())
            .for_each(|row| *widths.entry(row.fields.len()).or_default() += 1);
        let (width, count) = widths
            .into_iter()
            .max_by_key(|&(width, count)| (count * (1 + usize::from(width > 1)), width))
            .unwrap_or((1, 0));
        // A header that the separator splits like the rows is the best sign, as values may hold any of them.
        let splits_first = rows.first().is_some_and(|row| row.fields.len() > 1);
        let is_plausible = width > 1
            && (splits_first
                || (count > 1 && rows.iter().skip_while(|row| row.fields.len() == 1).all(|row| row.fields.len() > 1)));
        let share = if is_plausible { 1000 * count / rows.len() } else { usize::from(splits_first) };
        let usual_first = usize::from(rank == 0 && format == Format::Tsv);
        (
            (share, usual_first, if is_plausible { width } else { 1 }, usize::MAX - rank),
            (syntax, if is_plausible { width } else { 1 }),
        )
    });
    judged.max_by_key(|(score, _)| *score).map(|(_, choice)| choice).expect("there is a candidate")
}
