//! Every load of a file makes it anew: the stored rows that stay, then the incoming ones.

use std::path::{Path, PathBuf};

use arrow::array::{ArrayRef, RecordBatch};
use towpath_core::text::{self, json};
use towpath_core::{
    Applied, Column, ColumnBuilder, ColumnView, Error, Flaw, Limits, Mode, Part, Result, ScanRequest, Stage, Table,
    Type, Write, fit,
};

use super::output::Output;
use super::{FileTransaction, Sealed};
use crate::merge::{Merge, Placement, keep};
use crate::{FileOptions, Files, Format, avro, dbf, excel, orc, packing, source, xml};

pub struct FileStage<'a> {
    transaction: &'a FileTransaction<'a>,
    path: Option<PathBuf>,
    layout: Table,
    output: Output,
    stored: Option<Stored>,
    merge: Option<(Merge, bool)>,
}

/// The file as it is. Text is carried over as it is spelled, and never through an inferred type.
pub struct Stored {
    path: PathBuf,
    pub options: FileOptions,
    placement: Placement,
    /// The incoming columns as the file has them.
    carried: Table,
}

impl Stored {
    pub fn open(
        files: &Files,
        stored: &Path,
        format: Format,
        mut options: FileOptions,
        incoming: &Table,
    ) -> Result<Self> {
        let path = files
            .files_of(&incoming.name)?
            .pop()
            .ok_or_else(|| Error::failed(format!("{} is gone", stored.display())))?;
        refuse_loss(stored, &path, format, &options, true)?;
        let mut whole = source::describe(std::slice::from_ref(&path), &incoming.name, &options)?.unwrap_or_default();
        if format.has_text_records() {
            let opened = crate::text::open(&path, format, &options)?;
            (options.separator, options.title) = (options.separator.take().or(opened.separator), opened.title);
        } else if format == Format::Dbf {
            options.encoding = Some(dbf::DbfFile::open(&path, &options)?.encoding.name().to_owned());
        } else if format == Format::Xlsx {
            options.sheet = Some(excel::sheet_name(&path, &options)?);
        }
        if format.is_json() {
            // An object may leave out any key.
            let new: Vec<_> = incoming
                .column_names()
                .filter(|name| whole.position(name).is_none())
                .map(|name| Column::new(name, Type::Json))
                .collect();
            whole.columns.extend(new);
        }
        loop {
            for column in whole.columns.iter_mut().filter(|_| format.is_text()) {
                column.ty = if format.is_json() { Type::Json } else { Type::Text };
            }
            let request = Self::request(&whole);
            source::scan(vec![path.clone()], options.clone(), request.clone())?.read_all(&mut |_| Ok(()))?;
            if !request.findings.apply(&mut whole) {
                break;
            }
        }
        for column in whole.columns.iter_mut().filter(|_| format == Format::Xlsx) {
            // Cells have types of their own, so a column takes any.
            column.ty = incoming.column(&column.name).map_or(column.ty, |theirs| column.ty.widen(theirs.ty));
        }
        let carried = whole.columns_for(incoming)?;
        // Nothing checks that an appended key is new.
        whole.key.clear();
        Ok(Self { placement: Placement::new(whole, &carried, false)?, path, options, carried })
    }

    fn request(whole: &Table) -> ScanRequest {
        ScanRequest { reading_back: true, ..ScanRequest::whole(whole.clone()) }
    }

    pub fn whole(&self) -> &Table {
        &self.placement.whole
    }

    pub fn read(&self, each: &mut dyn FnMut(RecordBatch, &[u64]) -> Result<()>) -> Result<()> {
        let mut first = 0;
        source::scan(vec![self.path.clone()], self.options.clone(), Self::request(&self.placement.whole))?.read_all(
            &mut |changes| {
                if let Some(flaw) = changes.flaws.first() {
                    return Err(Error::failed(format!(
                        "{}, line {}: {}",
                        self.path.display(),
                        changes.lines.get(flaw.row).unwrap_or(&0),
                        flaw.reason
                    )));
                }
                let positions: Vec<_> = (first..).take(changes.rows.num_rows()).collect();
                first += positions.len() as u64;
                each(changes.rows, &positions)
            },
        )
    }
}

/// A file is written anew from its rows alone, so it must hold nothing else. `unpacked` is its data, if it is an archive.
fn refuse_loss(path: &Path, unpacked: &Path, format: Format, options: &FileOptions, keeps_rows: bool) -> Result<()> {
    let is_ours = || match format {
        Format::Dbf => dbf::DbfFile::open(unpacked, options).is_ok_and(|file| file.is_ours),
        Format::Orc => orc::OrcFile::open(unpacked, options).is_ok_and(|file| file.is_ours),
        _ => avro::AvroFile::open(unpacked).is_ok_and(|file| file.is_ours),
    };
    let lost = match format {
        _ if packing::is_packed(path, options) && packing::count_members(path, options) > 1 => Some("its other files"),
        Format::Xlsx => excel::would_lose(unpacked, options, keeps_rows),
        Format::Xml if keeps_rows && !xml::Document::is_ours(unpacked, options) => Some("its own layout"),
        Format::Dbf | Format::Orc | Format::Avro if keeps_rows && !is_ours() => Some("its own types"),
        _ => None,
    };
    lost.map_or(Ok(()), |lost| {
        Err(Error::failed(format!("writing {} anew would lose {lost}", path.display())).hint("load into another file"))
    })
}

/// A column as the text or the JSON that a file has for it.
fn carry(array: &ArrayRef, from: Type, to: Type) -> Result<ArrayRef> {
    if to != Type::Json {
        return fit::convert(array, from, to, &mut Vec::new());
    }
    let (view, mut builder) = (ColumnView::new(array, from), ColumnBuilder::new(to));
    for row in 0..array.len() {
        if view.is_null(row) {
            builder.push_null()
        } else {
            builder.push_with(|out| json::write_value(&view, row, out))
        }
    }
    builder.finish()
}

impl<'a> FileStage<'a> {
    pub fn create(transaction: &'a FileTransaction<'a>, Write { table, existing, mode, .. }: Write) -> Result<Self> {
        let (path, mut options) = (transaction.path(&table.name)?, transaction.files.options_for(&table.name));
        let format = path.as_ref().map_or(Ok(options.stated_format().unwrap_or(Format::Csv)), |path| {
            transaction.files.format_to_write(path, &options)
        })?;
        let kept = path.clone().filter(|_| existing.is_some() && mode != Mode::Replace);
        if let Some(path) = path.as_ref().filter(|_| kept.is_none()) {
            let unpacked =
                (format == Format::Xlsx).then(|| transaction.files.files_of(&table.name).ok()?.pop()).flatten();
            refuse_loss(path, unpacked.as_ref().unwrap_or(path), format, &options, false)?;
            if format == Format::Dbf {
                dbf::follow_code_page_file(path, &mut options)?;
            }
        }
        let stored =
            kept.map(|path| Stored::open(transaction.files, &path, format, options.clone(), &table)).transpose()?;
        let mut layout = table;
        for column in &mut layout.columns {
            let Limits { max_chars, digits, .. } = column.limits;
            column.limits = if format.describes_itself() {
                Limits { max_chars, digits, ..Limits::default() }
            } else {
                Limits::default()
            };
        }
        let Some(stored) = stored else {
            let output = Output::create(path.as_deref(), layout.clone(), format, &options)?;
            return Ok(Self { transaction, path, layout, output, stored: None, merge: None });
        };
        if !format.is_text() {
            layout = stored.carried.clone();
        }
        let mut whole = stored.placement.whole.clone();
        let merge = match mode {
            Mode::Merge { delete_missing } => {
                whole.key.clone_from(&stored.carried.key);
                Some((Merge::new(stored.carried.clone(), stored.placement.clone(), format.is_text())?, delete_missing))
            }
            _ => None,
        };
        let output = Output::create(path.as_deref(), whole, format, &stored.options)?;
        if merge.is_none() {
            let mut replaced = None;
            if let Some((column, values)) = mode.replaced() {
                let (at, ty) = (stored.placement.whole.require(column)?, layout.columns[layout.require(column)?].ty);
                let own = stored.placement.whole.columns[at].ty;
                let spelled = |value: &String| {
                    Ok(ColumnView::new(&carry(&text::repeated(Some(value), ty, 1)?, ty, own)?, own).text(0))
                };
                replaced =
                    Some((at, own, values.iter().map(spelled).collect::<Result<std::collections::HashSet<_>>>()?));
            }
            let mut part = output.part(0);
            stored.read(&mut |rows, _| match &replaced {
                Some((at, ty, values)) => {
                    let column = ColumnView::new(rows.column(*at), *ty);
                    part.write_all(&keep(&rows, (0..rows.num_rows()).map(|row| !values.contains(&column.text(row))))?)
                }
                None => part.write_all(&rows),
            })?;
            part.finish()?;
        }
        Ok(Self { transaction, path, layout, output, stored: Some(stored), merge })
    }
}

impl Stage for FileStage<'_> {
    fn layout(&self) -> &Table {
        &self.layout
    }

    fn waits(&self) -> bool {
        false
    }

    fn part(&self, number: usize) -> Result<Box<dyn Part + '_>> {
        let Some(stored) = &self.stored else { return Ok(self.output.part(number)) };
        let inner = match &self.merge {
            Some((merge, _)) => Box::new(merge),
            None => self.output.part(number + 1),
        };
        Ok(Box::new(CarryingPart { inner, layout: &self.layout, stored, completes: self.merge.is_none() }))
    }

    fn remove(&self, keys: &RecordBatch) -> Result<()> {
        let (Some((merge, _)), Some(stored)) = (&self.merge, &self.stored) else { return Ok(()) };
        let key = self.layout.key_positions().into_iter().zip(keys.columns());
        let keys = key.map(|(at, array)| carry(array, self.layout.columns[at].ty, stored.carried.columns[at].ty));
        merge.remove(&keys.collect::<Result<Vec<_>>>()?)
    }

    fn seal(self: Box<Self>, checkpoint: Option<(String, String)>) -> Result<()> {
        let mut applied = Applied::default();
        if let (Some((merge, delete_missing)), Some(stored)) = (self.merge, &self.stored) {
            let difference = merge.compare(&|_, each| stored.read(each), None, delete_missing)?;
            let mut part = self.output.part(0);
            stored.read(&mut |rows, positions| {
                part.write_all(&keep(&rows, positions.iter().map(|&position| !difference.stale.contains(position)))?)
            })?;
            difference.fresh_rows(|rows| part.write_all(&rows))?;
            part.finish()?;
            applied = difference.applied;
        }
        let sealed =
            Sealed { name: self.layout.name, file: self.output.finish()?, path: self.path, applied, checkpoint };
        self.transaction.sealed.lock().push(sealed);
        Ok(())
    }
}

struct CarryingPart<'a> {
    inner: Box<dyn Part + 'a>,
    layout: &'a Table,
    stored: &'a Stored,
    /// Whether `inner` wants all the file's columns.
    completes: bool,
}

impl Part for CarryingPart<'_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        let types = self.layout.columns.iter().zip(&self.stored.carried.columns);
        let arrays = rows.columns().iter().zip(types).map(|(array, (from, to))| carry(array, from.ty, to.ty));
        let rows = RecordBatch::try_new(self.stored.carried.schema(), arrays.collect::<Result<_>>()?)?;
        let flaws = self.inner.write(&if self.completes { self.stored.placement.with_nulls(&rows)? } else { rows })?;
        Ok(flaws.into_iter().map(|flaw| Flaw { column: None, ..flaw }).collect())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.inner.finish()
    }
}
