//! The rows of one sheet, from any kind of workbook.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use calamine::{Data, DataRef, Dimensions, Reader, SheetType, SheetVisible, Sheets};
use towpath_core::{Context, Error, Result, names};

use super::value::{NO_RESULT, Value};
use crate::FileOptions;
use crate::packing::Allowance;

pub struct Book {
    sheets: Sheets<BufReader<File>>,
    pub sheet: String,
    pub has_more_sheets: bool,
    pub note: Option<String>,
    /// In the order of their first rows.
    pub merges: Vec<Dimensions>,
    /// As far as the file tells it.
    pub last_row: u32,
}

/// Both rows and columns count from 0.
pub struct Row<'a> {
    pub number: u32,
    pub values: Vec<Value<'a>>,
}

impl Row<'_> {
    pub fn to_owned(&self) -> Row<'static> {
        Row { number: self.number, values: self.values.iter().map(Value::to_owned).collect() }
    }
}

/// Takes a row, and says whether it wants more.
type Each<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<bool>;

const UNREADABLE: fn() -> &'static str = || "cannot be read as a workbook";

/// Inflates a zipped workbook within its limit, and says whether any part may have merged cells. Asking the library
/// for those costs as much as reading the sheet.
fn survey(path: &Path, options: &FileOptions) -> Result<bool> {
    let file = File::open(path).context(|| "cannot be read")?;
    let mut allowance = Allowance::of(&file, options).context(UNREADABLE)?;
    let Ok(mut archive) = zip::ZipArchive::new(BufReader::new(file)) else { return Ok(true) };
    let (finder, mut has_merges, mut bytes) = (memchr::memmem::Finder::new("mergeCell"), false, Vec::new());
    for at in 0..archive.len() {
        let mut part = archive.by_index(at).context(UNREADABLE)?;

        while let read @ 1.. = (&mut part).take(256 << 10).read_to_end(&mut bytes).context(UNREADABLE)? {
            allowance.spend(read).context(UNREADABLE)?;
            has_merges |= finder.find(&bytes).is_some();
            bytes.drain(..bytes.len().saturating_sub(finder.needle().len()));
        }
    }
    Ok(has_merges)
}

/// People give any kind of workbook any of their endings.
fn open_any(path: &Path) -> Result<Sheets<BufReader<File>>> {
    use calamine::open_workbook as open;
    calamine::open_workbook_auto(path).or_else(|error| {
        let others = open(path).map(Sheets::Xlsx).ok().or_else(|| open(path).map(Sheets::Xls).ok());
        others.ok_or_else(|| {
            Error::failed(format!("{}: {error}", UNREADABLE()))
                .hint("if it is text under a workbook's name, set `format` to csv")
        })
    })
}

impl Book {
    pub fn open(path: &Path, options: &FileOptions) -> Result<Self> {
        let (has_merges, mut sheets) = (survey(path, options)?, open_any(path)?);
        let all: Vec<_> =
            sheets.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect();
        let all_names = || all.iter().map(|sheet| sheet.name.trim());
        let chosen = match &options.sheet {
            Some(name) => names::find(name.trim(), all_names()).ok_or_else(|| {
                Error::failed(format!("there is no sheet `{name}`"))
                    .hint(format!("there are {}", Vec::from_iter(all_names()).join(", ")))
            })?,
            None => all
                .iter()
                .position(|sheet| sheet.visible == SheetVisible::Visible)
                .ok_or_else(|| Error::failed("it shows no sheet"))?,
        };
        let sheet = all[chosen].name.clone();
        let mut merges = match &mut sheets {
            Sheets::Xlsx(book) if has_merges => book.merge_cells_by_sheet_name(&sheet).context(UNREADABLE)?,
            Sheets::Xlsb(book) => book.merge_cells_by_sheet_name(&sheet).context(UNREADABLE)?,
            Sheets::Xls(book) => book.merge_cells_by_sheet_name(&sheet).context(UNREADABLE)?,
            Sheets::Ods(_) => super::ods::merges(path, &sheet).context(UNREADABLE)?,
            _ => Vec::new(),
        };
        merges.retain(|merge| merge.end.1 < MOST_COLUMNS);
        merges.sort_by_key(|merge| merge.start);
        let note = (options.sheet.is_none() && all.len() > 1).then(|| {
            format!("read the sheet `{sheet}`, of {}; `sheet` decides", Vec::from_iter(all_names()).join(", "))
        });
        Ok(Self { has_more_sheets: sheets.sheets_metadata().len() > 1, sheets, sheet, note, merges, last_row: 0 })
    }

    /// Gives `each` the rows that have a value. A merged cell's value stands in each of its rows, in its first column.
    pub fn rows(&mut self, each: Each<'_>) -> Result<()> {
        let (sheet, merges) = (&self.sheet, &self.merges[..]);
        match &mut self.sheets {
            Sheets::Xlsx(book) => {
                let mut cells = book.worksheet_cells_reader(sheet).context(UNREADABLE)?;
                self.last_row = cells.dimensions().end.0;
                gather(merges, each, || {
                    Ok(cells.next_cell_with_formula_metadata().context(UNREADABLE)?.map(|cell| match cell.value {
                        DataRef::Empty if cell.formula.is_some() => (cell.pos, Value::Fault(NO_RESULT.to_owned())),
                        value => (cell.pos, value.into()),
                    }))
                })
            }
            Sheets::Xlsb(book) => {
                let mut cells = book.worksheet_cells_reader(sheet).context(UNREADABLE)?;
                gather(merges, each, || {
                    Ok(cells
                        .next_cell()
                        .context(UNREADABLE)?
                        .map(|cell| (cell.get_position(), cell.get_value().clone().into())))
                })
            }
            sheets => {
                let range = sheets.worksheet_range(sheet).context(UNREADABLE)?;
                let ((top, left), mut cells) = (range.start().unwrap_or_default(), range.used_cells());
                gather(merges, each, || {
                    Ok(cells
                        .next()
                        .map(|(row, column, data)| ((top + row as u32, left + column as u32), borrowed(data).into())))
                })
            }
        }
    }
}

fn borrowed(data: &Data) -> DataRef<'_> {
    match data {
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::String(text) => DataRef::SharedString(text),
        Data::Bool(value) => DataRef::Bool(*value),
        Data::DateTime(time) => DataRef::DateTime(*time),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::Empty => DataRef::Empty,
    }
}

const MOST_COLUMNS: u32 = 16_384;

fn gather<'a>(
    mut merges: &[Dimensions],
    each: Each<'_>,
    mut next: impl FnMut() -> Result<Option<((u32, u32), Value<'a>)>>,
) -> Result<()> {
    let (mut row, mut spanning) = (Row { number: 0, values: Vec::new() }, Vec::<(&Dimensions, Value<'a>)>::new());
    let put = |values: &mut Vec<Value<'a>>, column: u32, value| {
        values.resize(values.len().max(column as usize + 1), Value::Empty);
        values[column as usize] = value;
    };
    loop {
        let cell = next()?;
        if cell.as_ref().is_none_or(|((number, _), _)| *number != row.number) && !row.values.is_empty() {
            spanning.retain(|(merge, _)| merge.end.0 >= row.number);
            spanning.iter().for_each(|(merge, value)| put(&mut row.values, merge.start.1, value.clone()));
            while let Some(merge) = merges.first().filter(|merge| merge.start.0 <= row.number) {
                let value = row.values.get(merge.start.1 as usize).filter(|_| merge.start.0 == row.number);
                spanning.extend(value.map(|value| (merge, value.clone())));
                merges = &merges[1..];
            }
            if !each(&row)? {
                return Ok(());
            }
            row.values.clear();
        }
        match cell {
            None => return Ok(()),
            Some((_, Value::Empty)) => {}
            Some(((_, MOST_COLUMNS..), _)) => {
                return Err(Error::failed("a cell lies beyond the last column that a sheet can have"));
            }
            Some(((number, column), value)) => {
                row.number = number;
                put(&mut row.values, column, value);
            }
        }
    }
}
