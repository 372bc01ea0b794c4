//! XML as a stream of rows: each element at one path is a row, and its attributes and the elements in it are columns.

mod flatten;
mod names;
mod rows;
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use towpath_core::{BatchBuilder, Column, Emit, Flaw, Result, ScanRequest, Split, Table, Type};

use flatten::Flattener;
use rows::Rows;
pub use write::Elements;

use crate::FileOptions;
use crate::pieces::Reader;
use crate::text::infer::{Spelling, Widening, with_room};

const SAMPLE_BYTES: u64 = 256 << 10;

pub struct Document {
    path: PathBuf,
    options: FileOptions,
    row_path: String,
    table: Table,
    spelling: Spelling,
}

impl Document {
    pub fn open(path: &Path, options: &FileOptions) -> Result<Self> {
        let row_path = options.row_path.clone().map_or_else(|| Rows::open(path, options, "")?.find_path(), Ok)?;
        let mut flattener = Flattener::default();
        let (columns, has_more) = loop {
            let (mut rows, mut columns) = (Rows::open(path, options, &row_path)?, Vec::<(String, Vec<String>)>::new());
            let (lists, mut positions) = (flattener.lists.len(), HashMap::new());
            while (columns.is_empty() || rows.position() < SAMPLE_BYTES)
                && let Some(tree) = rows.next()?
            {
                flattener.flatten(tree, &mut |name, value| {
                    let at = *positions.entry(name.to_owned()).or_insert(columns.len());
                    columns.extend((at == columns.len()).then(|| (name.to_owned(), Vec::new())));
                    columns[at].1.extend(value.filter(|value| !value.trim().is_empty()).map(str::to_owned));
                });
            }
            if flattener.lists.len() == lists {
                break (columns, rows.has_more_than_rows);
            }
        };
        let all = columns.iter().flat_map(|(_, values)| values).map(String::as_bytes);
        let spelling = Spelling::of(all, options.date_order, false);
        let columns = columns.iter().map(|(name, values)| match flattener.lists.contains(name) {
            true => Column::new(name, Type::Json),
            false => Column::new(name, with_room(spelling.widest(values.iter().map(String::as_bytes)))),
        });
        let mut table = Table { inferred: true, ..Table::new(Default::default(), columns.collect()) };
        let is_usual = options.row_path.is_some() || (row_path.matches('/').count() <= 2 && !has_more);
        table.notes.extend((!is_usual).then(|| format!("only the elements {row_path} are read; `row_path` decides")));
        Ok(Self { path: path.to_owned(), options: options.clone(), row_path, table, spelling })
    }

    /// Whether the file has our own layout, so that writing its rows again loses nothing.
    pub fn is_ours(path: &Path, options: &FileOptions) -> bool {
        let check = || {
            let mut rows = Rows::open(path, options, &write::row_path(options))?;
            while let Some(tree) = rows.next()? {
                if !tree.is_flat() {
                    return Ok(false);
                }
            }
            Result::<_>::Ok(!rows.has_more_than_rows)
        };
        check().unwrap_or(false)
    }
}

impl Reader for Document {
    fn table(&self) -> &Table {
        &self.table
    }

    fn read(&self, _: Split, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let columns = &request.table.columns;
        let mut positions: HashMap<_, _> = request.unread.iter().map(|name| (name.as_str(), None)).collect();
        positions.extend(columns.iter().enumerate().map(|(at, column)| (column.name.as_str(), Some(at))));
        let may_be_list = |name: &&str| self.table.column(name).is_none_or(|own| own.ty == Type::Json);
        let mut flattener = Flattener::knowing(positions.keys().copied().filter(may_be_list));
        let (mut rows, mut batch) =
            (Rows::open(&self.path, &self.options, &self.row_path)?, BatchBuilder::new(&request.table));
        let (mut filled, mut widenings) = (vec![false; columns.len()], vec![Widening::default(); columns.len()]);
        while let Some(tree) = rows.next()? {
            let (mut guess, mut twice) = (0, None);
            flattener.flatten(tree, &mut |name, value| {
                let is_guessed = columns.get(guess).is_some_and(|column| column.name == name);
                match if is_guessed { Some(Some(guess)) } else { positions.get(name).copied() } {
                    Some(Some(at)) if std::mem::replace(&mut filled[at], true) => twice = Some(at),
                    Some(Some(at)) => {
                        let builder = &mut batch.columns[at];
                        guess = at + 1;
                        match value.map(|value| self.spelling.push_any(builder, value.as_bytes())) {
                            None => builder.push_null(),
                            Some(Err(found)) => widenings[at].ask(&columns[at], found, builder, &request.findings),
                            Some(Ok(())) => {}
                        }
                    }
                    Some(None) => {}
                    None => {
                        let ty = value
                            .filter(|value| !value.trim().is_empty())
                            .map(|value| self.spelling.type_of(value.as_bytes()));
                        let is_list = flatten::is_list(name) && value.is_some_and(|value| value.starts_with('['));
                        request.findings.revise(Column::new(name, if is_list { Type::Json } else { with_room(ty) }));
                    }
                }
            });
            for (builder, is_filled) in batch.columns.iter_mut().zip(&mut filled) {
                if !std::mem::take(is_filled) {
                    builder.push_null();
                }
            }
            if twice.is_some() {
                let reason = "two elements of the row come to this name".to_owned();
                batch.flaws.push(Flaw { row: batch.rows(), column: twice, reason, ..Flaw::default() });
            }
            batch.lines.push(tree.line);
            if batch.end_rows(1, tree.bytes()) {
                batch.flush(emit)?;
            }
        }
        batch.flush(emit)
    }
}
