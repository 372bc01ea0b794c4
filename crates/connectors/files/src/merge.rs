//! Merging by key, for targets that have no server to do it: which stored rows go, and which rows come.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, interleave};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use hashbrown::HashSet;
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use towpath_core::prints::{Prints, hash_rows};
use towpath_core::text::numbers::Digits;
use towpath_core::{Applied, ColumnBuilder, ColumnView, Context, Error, Filter, Flaw, Part, Result, Table, Type};

use crate::text::infer::number_type;

/// Gives its argument at least the stored rows that meet a filter, with all the table's columns, and a number for each.
pub type Stored<'a> = &'a dyn Fn(&Filter, &mut dyn FnMut(RecordBatch, &[u64]) -> Result<()>) -> Result<()>;

/// Where the columns that a load brings stand among all those of its table.
#[derive(Clone)]
pub struct Placement {
    pub whole: Table,
    positions: Vec<usize>,
}

impl Placement {
    /// With `are_stored`, the rows have their values in the other columns already.
    pub fn new(whole: Table, layout: &Table, are_stored: bool) -> Result<Self> {
        let positions: Vec<_> = layout.column_names().map(|name| whole.require(name)).collect::<Result<_>>()?;
        match whole
            .columns
            .iter()
            .enumerate()
            .find(|(at, column)| !(column.nullable || are_stored || positions.contains(at)))
        {
            Some((_, column)) => Err(Error::failed(format!(
                "`{}` of {} cannot be NULL, and no incoming column fills it",
                column.name, whole.name
            ))),
            None => Ok(Self { whole, positions }),
        }
    }

    /// The rows with all the table's columns. `absent` makes those that the load lacks.
    fn complete(&self, rows: &RecordBatch, absent: impl Fn(usize) -> Result<ArrayRef>) -> Result<RecordBatch> {
        let array = |at| {
            self.positions
                .iter()
                .position(|&own| own == at)
                .map_or_else(|| absent(at), |own| Ok(rows.column(own).clone()))
        };
        Ok(RecordBatch::try_new(self.whole.schema(), (0..self.whole.columns.len()).map(array).collect::<Result<_>>()?)?)
    }

    pub fn with_nulls(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.complete(rows, |at| Ok(new_null_array(&self.whole.columns[at].ty.arrow(), rows.num_rows())))
    }
}

fn spooling() -> String {
    format!("cannot use a temporary file in {}", std::env::temp_dir().display())
}

/// Stands as the position of a key that is to be deleted.
const REMOVED: u64 = u64::MAX;
const MOST_LEADING: usize = 200_000;

/// Collects the incoming rows on disk, and their fingerprints.
pub struct Merge {
    layout: Table,
    placement: Placement,
    /// The rows are a text file's, in which 1.5, 1.50 and "1.5" are one key.
    is_spelled: bool,
    prints: Prints,
    spool: Mutex<(StreamWriter<BufWriter<File>>, u64)>,
    /// The incoming values of the key's first column, while they are few integers. Other stored rows are passed over.
    leading: Mutex<Option<HashSet<i64>>>,
}

impl Merge {
    pub fn new(layout: Table, placement: Placement, is_spelled: bool) -> Result<Self> {
        let spool = StreamWriter::try_new_buffered(tempfile::tempfile().context(spooling)?, &layout.schema())
            .context(spooling)?;
        let leading =
            layout.key_positions().first().filter(|&&at| layout.columns[at].ty.is_integer()).map(|_| HashSet::new());
        Ok(Self {
            prints: Prints::of(&layout)?,
            spool: Mutex::new((spool, 0)),
            leading: Mutex::new(leading),
            layout,
            placement,
            is_spelled,
        })
    }

    fn print(&self, prints: &Prints, rows: &RecordBatch, positions: impl Iterator<Item = u64>) -> Result<()> {
        let values = hash_rows(&ColumnView::all(rows, &self.layout), rows.num_rows());
        prints.add(&self.normal_keys(rows.project(&self.layout.key_positions())?.columns())?, &values, positions)
    }

    fn normal_keys(&self, keys: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let types = self.layout.key_positions().into_iter().map(|at| self.layout.columns[at].ty);
        keys.iter()
            .zip(types)
            .map(|(keys, ty)| if self.is_spelled { one_spelling(keys, ty) } else { Ok(keys.clone()) })
            .collect()
    }

    fn note_leading(&self, keys: &ArrayRef) {
        let (view, mut leading) =
            (ColumnView::new(keys, self.layout.columns[self.layout.key_positions()[0]].ty), self.leading.lock());
        leading.take_if(|leading| keys.null_count() > 0 || leading.len() > MOST_LEADING);
        leading.iter_mut().for_each(|leading| leading.extend((0..keys.len()).filter_map(|row| view.ordinal(row))));
    }

    /// Deletes the stored rows that have these keys.
    pub fn remove(&self, keys: &[ArrayRef]) -> Result<()> {
        self.note_leading(&keys[0]);
        self.prints.add(&self.normal_keys(keys)?, &vec![0; keys[0].len()], std::iter::repeat(REMOVED))
    }

    /// `stored_keys` gives only the key's columns. With it, every incoming row is taken to differ from the stored one.
    pub fn compare(
        self,
        stored: Stored<'_>,
        stored_keys: Option<Stored<'_>>,
        delete_missing: bool,
    ) -> Result<Difference> {
        let (theirs, first) = (Prints::of(&self.layout)?, self.layout.key_positions()[0]);
        let (leading, column) = (self.leading.lock().take().filter(|_| !delete_missing), &self.layout.columns[first]);
        let filter = leading.as_ref().map_or_else(Filter::default, |leading| {
            let mut values: Vec<_> = leading.iter().collect();
            values.sort_unstable();
            Filter::Among { column: column.name.clone(), values: values.iter().map(ToString::to_string).collect() }
        });
        let print = |rows: &RecordBatch, positions: &mut dyn Iterator<Item = u64>| match stored_keys {
            Some(_) => theirs.add(rows.columns(), &vec![0; rows.num_rows()], positions),
            None => self.print(&theirs, rows, positions),
        };
        stored_keys.unwrap_or(stored)(&filter, &mut |rows, positions| {
            let (rows, first) =
                if stored_keys.is_some() { (rows, 0) } else { (rows.project(&self.placement.positions)?, first) };
            let Some(leading) = &leading else { return print(&rows, &mut positions.iter().copied()) };
            let keys = ColumnView::new(rows.column(first), column.ty);
            let is_met: Vec<_> =
                (0..positions.len()).map(|row| keys.ordinal(row).is_some_and(|key| leading.contains(&key))).collect();
            let mut positions =
                positions.iter().zip(&is_met).filter(|(_, is_met)| **is_met).map(|(position, _)| *position);
            print(&keep(&rows, is_met.iter().copied())?, &mut positions)
        })?;
        let is_partial = self.layout.columns.len() < self.placement.whole.columns.len();
        let (mut stale, mut fresh, mut successors, mut applied) =
            (RoaringTreemap::new(), RoaringTreemap::new(), HashMap::new(), Applied::default());
        self.prints.compare(Some(&theirs), |incoming, stored| {
            match (incoming.first(), stored) {
                (Some(twice), _) if incoming.len() > 1 => {
                    return Err(Error::failed(format!("several rows have {}", theirs.show(twice.key)?)));
                }
                (_, [twice, _, ..]) => {
                    let key = theirs.show(twice.key)?;
                    return Err(Error::failed(format!(
                        "{} has {} rows with {key}, so that is no key of it",
                        self.layout.name,
                        stored.len()
                    )));
                }
                (Some(gone), stored) if gone.position == REMOVED => {
                    applied.deleted += stored.iter().filter(|old| stale.insert(old.position)).count() as u64
                }
                (Some(new), []) => applied.inserted += u64::from(fresh.insert(new.position)),
                (Some(new), [old]) if stored_keys.is_some() || new.values != old.values => {
                    applied.updated += u64::from(fresh.insert(new.position) & stale.insert(old.position));
                    successors.extend(is_partial.then_some((old.position, new.position)));
                }
                (None, [old]) if delete_missing => applied.deleted += u64::from(stale.insert(old.position)),
                _ => {}
            }
            Ok(())
        })?;
        // An updated row keeps its values in the columns that the load lacks.
        let (mut kept, mut predecessors) = (Vec::new(), HashMap::new());
        if !successors.is_empty() {
            stored(&filter, &mut |rows, positions| {
                let followers = positions.iter().filter_map(|position| successors.get(position));
                predecessors.extend(followers.enumerate().map(|(row, &new)| (new, (kept.len(), row))));
                kept.push(keep(&rows, positions.iter().map(|position| successors.contains_key(position)))?);
                Ok(())
            })?;
        }
        let mut spool = self.spool.into_inner().0.into_inner().context(spooling)?.into_inner().context(spooling)?;
        spool.rewind().context(spooling)?;
        Ok(Difference { stale, applied, fresh, spool, placement: self.placement, kept, predecessors })
    }
}

fn one_spelling(keys: &ArrayRef, ty: Type) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(ty);
    for key in keys.as_string::<i32>() {
        let key = key.map(|key| crate::json::unquoted(key).filter(|_| ty == Type::Json).unwrap_or(key.into()));
        match key.as_deref().map(str::as_bytes) {
            None => builder.push_null(),
            Some(key) if let Some(number) = number_type(key).and_then(|_| Digits::parse(key)) => {
                builder.push_with(|out| number.write_normal(out))
            }
            Some(key) => builder.push_bytes(key),
        }
    }
    builder.finish()
}

/// The rows for which `wanted` is true.
pub fn keep(rows: &RecordBatch, wanted: impl Iterator<Item = bool>) -> Result<RecordBatch> {
    Ok(filter_record_batch(rows, &BooleanArray::from(wanted.collect::<Vec<_>>()))?)
}

impl Part for &Merge {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        let mut spool = self.spool.lock();
        spool.0.write(rows).context(spooling)?;
        let first = spool.1;
        spool.1 += rows.num_rows() as u64;
        drop(spool);
        self.note_leading(rows.column(self.layout.key_positions()[0]));
        self.print(&self.prints, rows, first..).map(|()| Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub struct Difference {
    /// The numbers of the stored rows that are replaced or deleted.
    pub stale: RoaringTreemap,
    pub applied: Applied,
    fresh: RoaringTreemap,
    spool: File,
    placement: Placement,
    kept: Vec<RecordBatch>,
    /// For an incoming row, the batch and row in `kept` that it replaces.
    predecessors: HashMap<u64, (usize, usize)>,
}

impl Difference {
    /// Gives `each` the new and the changed rows, with all the table's columns.
    pub fn fresh_rows(&self, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        if self.fresh.is_empty() {
            return Ok(());
        }
        let mut first = 0;
        for rows in StreamReader::try_new(BufReader::new(&self.spool), None).context(spooling)? {
            let rows = rows.context(spooling)?;
            let span = first..first + rows.num_rows() as u64;
            first = span.end;
            let rows = keep(&rows, span.clone().map(|position| self.fresh.contains(position)))?;
            each(self.placement.complete(&rows, |at| {
                let null = new_null_array(&self.placement.whole.columns[at].ty.arrow(), 1);
                let sources: Vec<&dyn Array> =
                    self.kept.iter().map(|old| old.column(at).as_ref()).chain([null.as_ref()]).collect();
                let origin = |position| self.predecessors.get(&position).copied().unwrap_or((self.kept.len(), 0));
                Ok(interleave(
                    &sources,
                    &span.clone().filter(|&position| self.fresh.contains(position)).map(origin).collect::<Vec<_>>(),
                )?)
            })?)?;
        }
        Ok(())
    }
}
