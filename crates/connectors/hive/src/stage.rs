//! Writes one load's files, one for each partition, out of Hive's sight.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use parking_lot::Mutex;
use towpath_core::fit::sound_rows;
use towpath_core::{ColumnView, Error, Flaw, Mode, Part, Result, Stage, Table, Write};
use towpath_files::merge::Placement;
use towpath_files::{FileOptions, Output, disk};
use towpath_places::Expecting;

use crate::state::Pending;
use crate::storage::Storage;
use crate::table::HiveTable;
use crate::transaction::WORKSHOP;

pub struct HiveStage<'a, 'h> {
    sealed: &'a Mutex<Vec<HiveTable<'h>>>,
    table: HiveTable<'h>,
    mode: Mode,
    layout: Table,
    placement: Placement,
    /// The columns as the files have them.
    stored: Table,
    options: FileOptions,
    /// The only file, unless the rows choose their partitions.
    only: Option<NewFile>,
    routed: Mutex<BTreeMap<Option<String>, Arc<Mutex<NewFile>>>>,
}

struct NewFile {
    path: PathBuf,
    output: Output,
    parts: usize,
}

impl<'a, 'h> HiveStage<'a, 'h> {
    pub fn create(sealed: &'a Mutex<Vec<HiveTable<'h>>>, mut table: HiveTable<'h>, write: Write) -> Result<Self> {
        let Write { table: incoming, mode, partition_by, .. } = write;
        let sliced = if let Mode::Slice { column, .. } = &mode { Some(column.clone()) } else { None };
        if table.table.is_none() {
            table.partition_columns = Vec::from_iter(sliced.clone().or(partition_by));
            let plain = incoming.columns.iter().map(|column| towpath_core::Column::new(&column.name, column.ty));
            table.table = Some(Table { key: Vec::new(), ..Table::new(incoming.name.clone(), plain.collect()) });
        }
        let (whole, by) = (table.table.clone().unwrap_or_default(), table.partition_columns.join(", "));
        let is_sliced_so = sliced
            .as_ref()
            .map(|column| table.partition_columns.iter().map(|own| whole.position(own)).eq([whole.position(column)]));
        let is_unwritable = |(_, ty): &(String, String)| ty.contains('<') || ty == "tinyint";
        let objection = match &mode {
            Mode::Merge { .. } | Mode::Supplant { .. } => Some("Hive's files cannot be updated in part; use `replace`, `partition`, `append` or `changelog`, or a lake".to_owned()),
            _ if table.registered.as_ref().is_some_and(|own| own.has_buckets() || own.columns().iter().any(is_unwritable)) => {
                Some("Towpath cannot write buckets, or the types tinyint, array, map and struct".to_owned())
            }
            _ if table.in_files(&whole).is_empty() => Some("a Hive table needs a column besides its partition's".to_owned()),
            _ if table.partition_columns.len() > 1 => Some(format!("it is partitioned by {by}, and Towpath writes by one column")),
            _ if is_sliced_so == Some(false) && by.is_empty() => Some("it has no partitions".to_owned()),
            _ if is_sliced_so == Some(false) || (mode == Mode::Replace && !by.is_empty()) => Some(format!("it is partitioned by {by}, so its load is {{partition: {by}}}")),
            _ => None,
        };
        objection.map_or(Ok(()), |why| Err(Error::usage(why)))?;
        let (layout, mut stored) = (whole.columns_for(&incoming)?, whole.project(&table.in_files(&whole)));
        stored.columns.iter_mut().for_each(|column| column.ty = table.storage.stored(column.ty));
        stored.key.clear();
        table.table.iter_mut().filter(|_| mode != Mode::Append).for_each(|whole| whole.key.clone_from(&layout.key));
        let (options, placement) = (table.options(&whole), Placement::new(whole, &layout, false)?);
        let is_routed = sliced.is_none() && !by.is_empty();
        let stage =
            Self { sealed, table, mode, layout, placement, stored, options, only: None, routed: Mutex::default() };
        Ok(Self { only: (!is_routed).then(|| stage.new_file()).transpose()?, ..stage })
    }

    fn new_file(&self) -> Result<NewFile> {
        let path = self.table.folder.join(WORKSHOP).join(format!("{}{}", uuid::Uuid::new_v4(), self.ending()));
        disk::make_folder(disk::folder_of(&path))?;
        Ok(NewFile {
            output: Output::create(Some(&path), self.stored.clone(), self.table.storage.format, &self.options)?,
            path,
            parts: 0,
        })
    }

    fn ending(&self) -> String {
        self.options.ending().replacen(".csv", ".txt", 1)
    }

    /// Takes rows with all the table's columns.
    fn write(&self, rows: &RecordBatch, part: &mut dyn Part) -> Result<Vec<Flaw>> {
        let whole = &self.placement.whole;
        let arrays = self.table.in_files(whole).into_iter().zip(&self.stored.columns).map(|(at, stored)| {
            Storage::convert(rows.column(at), whole.columns[at].ty, stored.ty)?
                .ok_or_else(|| Error::failed(format!("Hive cannot hold `{}`", stored.name)))
        });
        let rows = RecordBatch::try_new(self.stored.schema(), arrays.collect::<Result<_>>()?)?;
        let (columns, mut flaws) = (ColumnView::all(&rows, &self.stored), Vec::new());
        for row in (0..rows.num_rows()).filter(|_| self.table.storage.refuses_line_breaks) {
            let column = columns.iter().position(|column| column.bytes(row).iter().any(|byte| b"\r\n".contains(byte)));
            let reason = || "it holds a line break, and the table lacks serialization.escape.crlf".to_owned();
            flaws.extend(column.map(|_| Flaw { row, column, reason: reason(), ..Flaw::default() }));
        }
        let sound = sound_rows(rows.num_rows(), &flaws);
        let (refused, origins) = (part.write(&filter_record_batch(&rows, &sound)?)?, sound.values().set_indices());
        let origins: Vec<_> = origins.take(if refused.is_empty() { 0 } else { usize::MAX }).collect();
        flaws.extend(refused.into_iter().map(|flaw| Flaw { row: origins[flaw.row], ..flaw }));
        flaws.iter_mut().for_each(|flaw| {
            flaw.column = flaw.column.and_then(|at| self.layout.position(&self.stored.columns[at].name))
        });
        Ok(flaws)
    }

    fn route(&self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        let at = self.placement.whole.require(&self.table.partition_columns[0])?;
        let (view, mut groups) =
            (ColumnView::new(rows.column(at), self.placement.whole.columns[at].ty), BTreeMap::<_, Vec<u32>>::new());
        (0..rows.num_rows()).for_each(|row| {
            groups
                .entry((!view.is_null(row)).then(|| (view.ordinal(row), view.bytes(row))))
                .or_default()
                .push(row as u32)
        });
        let mut flaws = Vec::new();
        for own in groups.into_values() {
            let file = match self.routed.lock().entry(view.text(own[0] as usize)) {
                std::collections::btree_map::Entry::Occupied(known) => known.get().clone(),
                std::collections::btree_map::Entry::Vacant(new) => {
                    new.insert(Arc::new(Mutex::new(self.new_file()?))).clone()
                }
            };
            let file = &mut *file.lock();
            let mut part = file.output.part(file.parts);
            file.parts += 1;
            let refused = self.write(&take_record_batch(rows, &UInt32Array::from(own.clone()))?, &mut *part)?;
            flaws.extend(refused.into_iter().map(|flaw| Flaw { row: own[flaw.row] as usize, ..flaw }));
            part.finish()?;
        }
        Ok(flaws)
    }
}

impl Stage for HiveStage<'_, '_> {
    fn layout(&self) -> &Table {
        &self.layout
    }

    fn waits(&self) -> bool {
        false
    }

    fn part(&self, number: usize) -> Result<Box<dyn Part + '_>> {
        Ok(Box::new(HivePart { stage: self, inner: self.only.as_ref().map(|file| file.output.part(number)) }))
    }

    fn remove(&self, _keys: &RecordBatch) -> Result<()> {
        Err(Error::usage("Hive's files cannot be updated in part"))
    }

    fn seal(self: Box<Self>, checkpoint: Option<(String, String)>) -> Result<()> {
        let (prefix, ending) = (self.table.hive.options.file_prefix.as_deref().unwrap_or("part-"), self.ending());
        let Self { sealed, mut table, mode, only, routed, .. } = *self;
        let slice = if let Mode::Slice { value, .. } = &mode { Some(value.clone()) } else { None };
        let routed = routed
            .into_inner()
            .into_iter()
            .filter_map(|(value, file)| Some((value, Arc::into_inner(file)?.into_inner())));
        let (known, mut pending) = (table.partitions()?, Pending::default());
        for (value, NewFile { path, output, .. }) in only.map(|file| (slice, file)).into_iter().chain(routed) {
            let finished = output.finish()?;
            if finished.rows == 0 && mode == Mode::Append {
                continue;
            }
            let folder = match table.partition_columns.first() {
                None => table.folder.clone(),
                Some(column) => known.iter().find(|known| known.values == [value.clone()]).map_or_else(
                    || table.folder.join(table.hive.template.name(&column.to_lowercase(), value.as_deref())),
                    |known| known.folder.clone(),
                ),
            };
            // A file that replaces another has its name, so that a reader finds one of the two.
            table.state.appended += u64::from(mode == Mode::Append);
            let target = folder
                .join(format!("{prefix}{:09}{ending}", if mode == Mode::Append { table.state.appended } else { 0 }));
            let within = |path: &std::path::Path| {
                let outside =
                    || Error::failed(format!("the partition {} is outside its table's folder", folder.display()));
                path.strip_prefix(&table.folder).map(|path| path.display().to_string()).map_err(|_| outside())
            };
            if mode != Mode::Append {
                let others = table.files(&folder)?.into_iter().filter(|(path, _)| *path != target);
                pending.removals.extend(others.map(|(path, _)| within(&path)).collect::<Result<Vec<_>>>()?);
            }
            pending.partitions.extend(
                (!table.partition_columns.is_empty())
                    .then(|| within(&folder).map(|folder| (value, folder)))
                    .transpose()?,
            );
            pending.moves.push((within(&path)?, within(&target)?));
            table.hive.site.put(finished.file, &path, Expecting::Anything)?;
            table.hive.site.forget(&path);
        }
        table.state.pending = Some(pending);
        table.state.checkpoints.extend(checkpoint);
        sealed.lock().push(table);
        Ok(())
    }
}

struct HivePart<'a, 'h> {
    stage: &'a HiveStage<'a, 'h>,
    inner: Option<Box<dyn Part + 'a>>,
}

impl Part for HivePart<'_, '_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        let rows = self.stage.placement.with_nulls(rows)?;
        match &mut self.inner {
            Some(part) => self.stage.write(&rows, &mut **part),
            None => self.stage.route(&rows),
        }
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.inner.map_or(Ok(()), Part::finish)
    }
}
