//! One sheet of a workbook as a table.

mod book;
mod header;
mod ods;
mod value;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use towpath_core::text::shown;
use towpath_core::{BatchBuilder, Column, Emit, Flaw, Result, ScanRequest, Split, Table, Type, names};

use book::{Book, Row};
use header::Header;
use value::Value;
pub use write::SheetEncoder;

use crate::FileOptions;
use crate::pieces::Reader;
use crate::text::infer::{Spelling, Widening, with_room};

const SAMPLE_ROWS: usize = 1000;

struct Sheet {
    book: Mutex<Book>,
    header: Header,
    table: Table,
    spelling: Spelling,
    null_marker: Option<String>,
}

type Identity = (PathBuf, Option<(u64, SystemTime)>, FileOptions);

/// A sheet is described and then read, and opening it takes in all the workbook's strings.
static LAST: Mutex<Option<(Identity, Arc<Sheet>)>> = Mutex::new(None);

pub fn open(path: &Path, options: &FileOptions) -> Result<Arc<dyn Reader>> {
    let stamp = path.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
    let identity = (path.to_owned(), stamp, options.clone());
    let known = LAST.lock().take().filter(|(known, _)| *known == identity);
    let sheet = known.map_or_else(|| Sheet::open(path, options).map(Arc::new), |(_, sheet)| Ok(sheet))?;
    *LAST.lock() = Some((identity, sheet.clone()));
    Ok(sheet)
}

pub fn sheet_name(path: &Path, options: &FileOptions) -> Result<String> {
    Book::open(path, options).map(|book| book.sheet)
}

/// What writing a workbook anew would lose. With `keeps_rows`, its rows are to be written again.
pub fn would_lose(path: &Path, options: &FileOptions, keeps_rows: bool) -> Option<&'static str> {
    let book = Book::open(path, &FileOptions { sheet: None, ..options.clone() }).ok()?;
    let is_other =
        options.sheet.as_ref().is_some_and(|sheet| names::find(sheet, [book.sheet.as_str()].into_iter()).is_none());
    if book.has_more_sheets || is_other {
        return Some("its other sheets");
    }
    (keeps_rows && !is_ours(path)).then_some("its own layout")
}

/// A spreadsheet that saves it puts its own user there.
fn is_ours(path: &Path) -> bool {
    let properties = || {
        let mut parts = zip::ZipArchive::new(std::fs::File::open(path).ok()?).ok()?;
        std::io::read_to_string(std::io::Read::take(parts.by_name("docProps/core.xml").ok()?, 1 << 16)).ok()
    };
    properties().is_some_and(|text| text.contains(&format!("<cp:lastModifiedBy>{}<", write::AUTHOR)))
}

impl Sheet {
    fn open(path: &Path, options: &FileOptions) -> Result<Self> {
        let (mut book, mut sample) = (Book::open(path, options)?, Vec::new());
        book.rows(&mut |row| {
            sample.push(row.to_owned());
            Ok(sample.len() < SAMPLE_ROWS + options.skip_lines.unwrap_or(0))
        })?;
        let header = Header::find(&sample, &book.merges, options)?;
        sample.retain(|row| row.number >= header.body);
        let is_null = |value: &Value| value.is_null(options.null_marker.as_deref());
        let values =
            |at: usize| sample.iter().filter_map(move |row| row.values.get(at)).filter(move |value| !is_null(value));
        let texts = sample.iter().flat_map(|row| &row.values).filter_map(Value::text).map(str::as_bytes);
        let typed = Spelling::of(texts, options.date_order, false);
        // Cells of numbers are spelled with a point.
        let spelling = Spelling { decimal_comma: false, grouped: typed.grouped && !typed.decimal_comma, ..typed };
        let mut table = Table {
            inferred: true,
            notes: [book.note.clone(), header.note.clone()].into_iter().flatten().collect(),
            ..Table::default()
        };
        for (at, (name, is_spare)) in header.names.iter().enumerate() {
            // Text is a number only among numbers.
            let has_typed = values(at).any(|value| value.text().is_none() && !matches!(value, Value::Fault(_)));
            let ty = values(at).filter_map(|value| value.ty(spelling, has_typed)).reduce(Type::widen);
            let odd = values(at)
                .find(|value| has_typed && value.ty(spelling, true) == Some(Type::Text))
                .and_then(Value::text);
            table.notes.extend(odd.map(|odd| format!("`{name}` stays text, as it holds {}", shown(odd))));
            table.columns.extend((!is_spare || ty.is_some()).then(|| Column::new(name, with_room(ty))));
        }
        table.estimated_rows = book.last_row.checked_sub(header.body).map(|rows| u64::from(rows) + 1);
        Ok(Self { book: Mutex::new(book), header, table, spelling, null_marker: options.null_marker.clone() })
    }

    fn name(&self, at: usize) -> String {
        self.header.names.get(at).map_or_else(|| format!("column_{}", at + 1), |(name, _)| name.clone())
    }
}

impl Reader for Sheet {
    fn table(&self) -> &Table {
        &self.table
    }

    fn read(&self, _: Split, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let columns = &request.table.columns;
        let (mut batch, mut widenings) = (BatchBuilder::new(&request.table), vec![Widening::default(); columns.len()]);
        // The sheet's column for each of the table's, and whether each of the sheet's is known, as far as rows have reached.
        let (mut sources, mut known) = (vec![usize::MAX; columns.len()], Vec::new());
        let (mut scratch, mut long_numbers) = (Vec::new(), 0);
        let is_null = |value: &Value| value.is_null(self.null_marker.as_deref());
        for column in self.table.columns.iter().filter(|own| request.table.position(&own.name).is_none()) {
            if names::find(&column.name, request.unread.iter().map(String::as_str)).is_none() {
                request.findings.revise(column.clone());
            }
        }
        self.book.lock().rows(&mut |Row { number, values }| {
            if *number < self.header.body {
                return Ok(true);
            }
            for at in known.len()..values.len() {
                let name = self.name(at);
                let wanted = request.table.position(&name).inspect(|&position| sources[position] = at);
                known.push(wanted.is_some() || names::find(&name, request.unread.iter().map(String::as_str)).is_some());
            }
            for (at, value) in values.iter().enumerate().filter(|&(at, value)| !known[at] && !is_null(value)) {
                request.findings.revise(Column::new(self.name(at), with_room(value.ty(self.spelling, false))));
            }
            let (row, mut bytes) = (batch.rows(), 0);
            for (at, builder) in batch.columns.iter_mut().enumerate() {
                match values.get(sources[at]).filter(|value| !is_null(value)) {
                    None => builder.push_null(),
                    Some(Value::Fault(fault)) => {
                        builder.push_null();
                        let reason = value::explain(fault);
                        batch.flaws.push(Flaw {
                            row,
                            column: Some(at),
                            reason,
                            original: Some(fault.clone()),
                            judged: None,
                        });
                    }
                    Some(value) => {
                        (bytes, long_numbers) =
                            (bytes + value.text().map_or(8, str::len), long_numbers + u64::from(value.is_long()));
                        if let Err(found) = value.push(self.spelling, builder, &mut scratch) {
                            widenings[at].ask(&columns[at], found, builder, &request.findings);
                        }
                    }
                }
            }
            batch.lines.push(u64::from(*number) + 1);
            batch.end_rows(1, bytes).then(|| batch.flush(emit)).transpose().map(|_| true)
        })?;
        if long_numbers > 0 {
            request
                .findings
                .count("numbers of over 15 digits, of which a spreadsheet has kept the first 15", long_numbers);
        }
        batch.flush(emit)
    }
}
