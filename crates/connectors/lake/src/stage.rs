//! Turns one load into the files that a commit adds and removes.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use towpath_core::prints::Prints;
use towpath_core::{Applied, ColumnView, Error, Filter, Flaw, Mode, Part, Result, ScanRequest, Stage, Table, Write};
use towpath_files::disk::{self, Pending};
use towpath_files::merge::{Merge, Placement, Stored};
use towpath_files::parquet::{self, DataFile, ParquetOutput};

use crate::commit::Commit;
use crate::log::LogFile;
use crate::transaction::LakeTransaction;
use crate::{schema, statistics, vectors};

/// A file is rewritten once one row in this many is dead. Until then a deletion vector marks them.
const REWRITE_AT_ONE_IN: u64 = 3;
/// A stored row's number is its file's above these bits, and its position in the file below them.
const POSITION_BITS: u32 = 40;

pub struct LakeStage<'a> {
    transaction: &'a LakeTransaction<'a>,
    mode: Mode,
    is_unique: bool,
    all_differ: bool,
    layout: Table,
    placement: Placement,
    /// The columns that the data files hold: all but a partition's.
    in_files: Vec<usize>,
    output: ParquetOutput,
    /// The position of the partition column, if the rows have more than one value in it. They go to `days`.
    routed_by: Option<usize>,
    days: Mutex<BTreeMap<Option<String>, ParquetOutput>>,
    merge: Option<Merge>,
    commit: Commit,
}

impl<'a> LakeStage<'a> {
    pub fn create(
        transaction: &'a LakeTransaction<'a>,
        Write { table: incoming, mode, partition_by, is_unique, all_differ, are_stored, .. }: Write,
    ) -> Result<Self> {
        let (base, workshop) = transaction.claimed(&incoming.name)?;
        let slice_column = if let Mode::Slice { column, .. } = &mode { Some(column) } else { partition_by.as_ref() };
        let (mut table, partition_columns) = match &base {
            Some(base) => (base.table.clone(), base.partition_columns.clone()),
            None => (
                schema::to_json(&incoming).map(|_| incoming.clone())?,
                Vec::from_iter(slice_column.filter(|_| incoming.columns.len() > 1).cloned()),
            ),
        };
        let layout = schema::stored(&table).columns_for(&incoming)?;
        if matches!(mode, Mode::Replace | Mode::Merge { .. }) {
            table.key.clone_from(&layout.key);
        }
        let is_sliced =
            |column: &String| slice_column.is_some_and(|sliced| table.position(sliced) == table.position(column));
        if !partition_columns.iter().all(is_sliced) {
            let by = partition_columns.join(", ");
            return Err(Error::failed(format!(
                "{} is partitioned by {by}, so only the load {{partition: {by}}} can write it",
                table.name
            )));
        }
        let placement = Placement::new(schema::stored(&table), &layout, are_stored)?;
        let has_rows = base.as_ref().is_some_and(|base| !base.files.is_empty());
        let merge = (has_rows && matches!(mode, Mode::Merge { .. }))
            .then(|| Merge::new(layout.clone(), placement.clone(), false))
            .transpose()?;
        let routed_by = partition_columns
            .first()
            .filter(|_| partition_by.is_some())
            .map(|column| table.require(column))
            .transpose()?;
        let mut commit = Commit::new(
            disk::table_path(&transaction.lake.folder, &table.name)?,
            workshop,
            base,
            table,
            partition_columns,
        );
        commit.operation = if merge.is_some() { "MERGE" } else { commit.operation };
        commit.counts_inserts = merge.is_none() && matches!(mode, Mode::Merge { .. });
        let (in_files, output, days) = (commit.in_files(), commit.output(), Mutex::default());
        Ok(Self {
            transaction,
            mode,
            is_unique,
            all_differ,
            layout,
            placement,
            in_files,
            output,
            routed_by,
            days,
            merge,
            commit,
        })
    }

    /// Writes rows that have all the table's columns.
    fn write_whole(&self, rows: &RecordBatch, part: &mut dyn Part) -> Result<()> {
        match self.routed_by {
            Some(column) => self.route(rows, column),
            None => part.write_all(&rows.project(&self.in_files)?),
        }
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.placement.whole.columns.len()).collect()
    }

    /// Adds each row to the files of its own day.
    fn route(&self, rows: &RecordBatch, column: usize) -> Result<()> {
        let view = ColumnView::new(rows.column(column), self.placement.whole.columns[column].ty);
        let (mut days, own) = (BTreeMap::<_, Vec<u32>>::new(), rows.project(&self.in_files)?);
        (0..rows.num_rows())
            .for_each(|row| days.entry(view.ordinal(row).filter(|_| !view.is_null(row))).or_default().push(row as u32));
        days.into_values().try_for_each(|rows| {
            let (day, rows) = (view.text(rows[0] as usize), take_record_batch(&own, &UInt32Array::from(rows))?);
            self.days.lock().entry(day).or_insert_with(|| self.commit.output()).push(rows)
        })
    }

    /// Gives `each` the live rows of `files`, with these of the table's columns, and their numbers.
    fn read(
        &self,
        files: &[DataFile],
        columns: &[usize],
        filter: &Filter,
        each: &mut dyn FnMut(RecordBatch, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let request = ScanRequest { filter: filter.clone(), ..ScanRequest::columns(&self.placement.whole, columns) };
        files.iter().zip(0u64..).try_for_each(|(file, number)| {
            file.read_positions(&request, |rows, positions| {
                if request.findings.has_revisions() {
                    return Err(Error::failed(format!(
                        "{} holds a value that its column's type cannot",
                        file.path.display()
                    )));
                }
                each(rows, &positions.iter().map(|position| number << POSITION_BITS | position).collect::<Vec<_>>())
            })
        })
    }

    /// Takes `stale` rows out of their files: by a deletion vector if they are few, else by writing the others again.
    /// Returns the files that go, and those that come back with a vector.
    fn retire(
        &self,
        logged: &[LogFile],
        files: &mut [DataFile],
        stale: &RoaringTreemap,
        part: &mut dyn Part,
    ) -> Result<Vec<(LogFile, Option<Marked>)>> {
        let mut dead = HashMap::<usize, RoaringTreemap>::new();
        for number in stale {
            dead.entry((number >> POSITION_BITS) as usize).or_default().insert(number & ((1 << POSITION_BITS) - 1));
        }
        let mut retired = Vec::new();
        for (at, file) in files.iter_mut().enumerate() {
            let Some(dead) = dead.remove(&at) else { continue };
            file.deleted |= dead;
            let rows = parquet::describe(&file.path)?.estimated_rows.unwrap_or(0);
            let marked = if self.transaction.lake.deletion_vectors && file.deleted.len() * REWRITE_AT_ONE_IN < rows {
                let (name, bytes, vector) = vectors::encode(&file.deleted)?;
                let statistics = Some(statistics::loosened(logged[at].statistics.as_deref(), rows));
                let file = LogFile { statistics, vector: Some(vector), ..logged[at].clone() };
                Some(Marked { file, vector: (Pending::holding(self.commit.workshop.join(&name), &bytes)?, name) })
            } else {
                self.read(std::slice::from_ref(file), &self.all_columns(), &Filter::default(), &mut |rows, _| {
                    self.write_whole(&rows, part)
                })?;
                None
            };
            retired.push((logged[at].clone(), marked));
        }
        Ok(retired)
    }

    /// The numbers of the rows whose `column` has one of `values`, in a table that is not partitioned by it.
    fn rows_with(&self, files: &[DataFile], column: usize, values: &[String]) -> Result<RoaringTreemap> {
        let (values, mut found): (HashSet<_>, _) =
            (values.iter().map(String::as_bytes).collect(), RoaringTreemap::new());
        let mut text = Vec::new();
        self.read(files, &[column], &Filter::default(), &mut |rows, numbers| {
            let view = ColumnView::new(rows.column(0), self.placement.whole.columns[column].ty);
            for (row, &number) in numbers.iter().enumerate().filter(|(row, _)| !view.is_null(*row)) {
                text.clear();
                view.write_text(row, &mut text);
                found.extend(values.contains(&text[..]).then_some(number));
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Works out what happens to the stored files, and writes the rows that a merge brings or a rewrite keeps.
    fn settle_stored(&mut self) -> Result<()> {
        let Some(base) = self.commit.base.clone() else { return Ok(()) };
        let data_files = || base.files.iter().map(|file| base.data_file(file)).collect::<Result<Vec<_>>>();
        let (merge, mut part) = (self.merge.take(), self.output.last_part());
        let whole = |file: &LogFile| (file.clone(), None);
        let mut applied = Applied::default();
        let retired = match (&self.mode, merge) {
            (Mode::Replace, _) => base.files.iter().map(whole).collect(),
            (Mode::Slice { value, .. }, _) if let Some(column) = base.partition_columns.first() => base
                .files
                .iter()
                .filter(|file| file.partition.get(column) == Some(&Some(value.clone())))
                .map(whole)
                .collect(),
            (mode, _) if let Some((column, values)) = mode.replaced() => {
                let mut files = data_files()?;
                let stale = self.rows_with(&files, self.placement.whole.require(column)?, values)?;
                self.retire(&base.files, &mut files, &stale, &mut *part)?
            }
            (Mode::Merge { delete_missing }, Some(merge)) => {
                let mut files = data_files()?;
                let key = self
                    .layout
                    .key
                    .iter()
                    .map(|name| self.placement.whole.require(name))
                    .collect::<Result<Vec<_>>>()?;
                let keys: Stored = &|filter, each| self.read(&files, &key, filter, each);
                let difference = merge.compare(
                    &|filter, each| self.read(&files, &self.all_columns(), filter, each),
                    self.all_differ.then_some(keys),
                    *delete_missing,
                )?;
                let retired = self.retire(&base.files, &mut files, &difference.stale, &mut *part)?;
                difference.fresh_rows(|rows| self.write_whole(&rows, &mut *part))?;
                applied = difference.applied;
                retired
            }
            _ => Vec::new(),
        };
        part.finish()?;
        self.commit.applied = applied;
        for (file, marked) in retired {
            self.commit.removed.push(file);
            if let Some(Marked { file, vector }) = marked {
                self.commit.added.push(file);
                self.commit.pending.push(vector);
            }
        }
        Ok(())
    }
}

/// A data file with a new deletion vector.
struct Marked {
    file: LogFile,
    vector: (Pending, String),
}

/// Does for added rows what a database's primary key would.
fn check_unique(whole: &Table, files: &[DataFile]) -> Result<()> {
    let (prints, request) = (Prints::of(whole)?, ScanRequest::columns(whole, &whole.key_positions()));
    for file in files {
        file.read_positions(&request, |rows, positions| prints.add(rows.columns(), positions, 0..))?;
    }
    prints.compare(None, |rows, _| match rows {
        [first, _, ..] => {
            Err(Error::failed(format!("{} already has a row with {}", whole.name, prints.show(first.key)?))
                .hint("`upsert` updates the rows whose keys are already there"))
        }
        _ => Ok(()),
    })
}

impl Stage for LakeStage<'_> {
    fn layout(&self) -> &Table {
        &self.layout
    }

    fn waits(&self) -> bool {
        false
    }

    fn part(&self, number: usize) -> Result<Box<dyn Part + '_>> {
        Ok(match &self.merge {
            Some(merge) => Box::new(merge),
            None => Box::new(LakePart { stage: self, inner: self.output.part(number) }),
        })
    }

    fn remove(&self, keys: &RecordBatch) -> Result<()> {
        self.merge.as_ref().map_or(Ok(()), |merge| merge.remove(keys.columns()))
    }

    fn seal(mut self: Box<Self>, checkpoint: Option<(String, String)>) -> Result<()> {
        self.settle_stored()?;
        let Self { transaction, mode, is_unique, placement, output, days, mut commit, .. } = *self;
        let columns = commit.partition_columns.clone();
        let partition = |value: Option<String>| columns.iter().map(|column| (column.clone(), value.clone())).collect();
        let slice = if let Mode::Slice { value, .. } = &mode { Some(value.clone()) } else { None };
        let mut written = commit.add(output, partition(slice))?;
        for (day, output) in days.into_inner() {
            written.extend(commit.add(output, partition(day))?);
        }

        let key = &placement.whole.key;
        let may_collide = matches!(mode, Mode::Append | Mode::Supplant { .. })
            || matches!(&mode, Mode::Slice { column, .. } if !key.contains(column));
        if let Some(base) = commit.base.as_ref().filter(|_| may_collide && !is_unique && !key.is_empty()) {
            let staying =
                base.files.iter().filter(|file| !commit.removed.iter().any(|removed| removed.path == file.path));
            let mut files = staying.map(|file| base.data_file(file)).collect::<Result<Vec<_>>>()?;
            files.append(&mut written);
            check_unique(&placement.whole, &files)?;
        }
        commit.checkpoint = checkpoint;
        let entry = commit.entry()?;
        transaction.sealed.lock().push((commit, entry));
        Ok(())
    }
}

struct LakePart<'a> {
    stage: &'a LakeStage<'a>,
    inner: Box<dyn Part + 'a>,
}

impl Part for LakePart<'_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        self.stage.write_whole(&self.stage.placement.with_nulls(rows)?, &mut *self.inner).map(|()| Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.inner.finish()
    }
}
