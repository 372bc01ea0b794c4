//! One side of a comparison, with its values in the one form that both sides share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use parking_lot::Mutex;
use towpath_core::fit::{self, Fitter, Normal};
use towpath_core::prints::Prints;

use towpath_core::{Changes, Column, ColumnView, Result, Table, Type};
use towpath_deliver::Delivery;

use crate::input::{Input, Read, Reading, SOURCE};

#[derive(Clone)]
pub struct Side<'a> {
    pub input: &'a Input,
    pub columns: Vec<usize>,
    pub delivery: &'a Delivery,
    /// The columns that are compared, with the types that they are compared in.
    pub common: &'a Table,
    /// The target's, if it is a database.
    pub system: Option<&'static str>,
    pub workers: usize,
    pub is_target: bool,
    /// Rows that do not fit are left out, as the load left them out.
    pub rejects: bool,
    /// The only shards whose rows count. One that is gone keeps its rows in the target.
    pub shards: Option<Vec<&'a str>>,
}

pub struct Cell {
    pub hash: u64,
    pub shown: String,
}

/// A batch with the common columns.
struct Compared {
    /// As this side has them, and their types.
    own: Vec<(ArrayRef, Type)>,
    normal: Vec<Normal>,
    keys: Vec<ArrayRef>,
    hashes: Vec<u64>,
    /// The rows that the load did not reject.
    sound: BooleanArray,
}

/// Stands as the position of a rejected row, whose key may be in the target or not.
pub const REJECTED: u64 = 1;

impl Side<'_> {
    /// Returns the number of rows rejected, or `None` if the input was revised.
    fn read(&self, each: impl Fn(Compared) -> Result<()> + Sync) -> Result<Option<u64>> {
        let reading = Reading {
            columns: self.columns.clone(),
            filter: self.delivery.filter(),
            workers: self.workers,
            bound_for: self.system,
            reading_back: self.is_target,
            uncommitted: false,
        };
        let rejected = AtomicU64::new(0);
        let read = self.input.read_batches(&reading, |changes| each(self.convert(changes, &rejected)?))?;
        Ok(matches!(read, Read::Complete(_)).then(|| rejected.into_inner()))
    }

    fn convert(&self, mut changes: Changes, rejected: &AtomicU64) -> Result<Compared> {
        if let Some((shards, at)) = self.shards.as_ref().zip(self.delivery.table.position(SOURCE)) {
            let labels = changes.rows.column(at).clone();
            let labels = ColumnView::new(&labels, Type::Text);
            changes = changes.keep(|row| shards.iter().any(|shard| shard.as_bytes() == labels.bytes(row)))?;
        }
        let (table, wanted) = (&self.delivery.table, self.delivery.shape(&mut changes)?);
        let rows =
            wanted.as_ref().map_or(Ok(changes.rows.clone()), |wanted| filter_record_batch(&changes.rows, wanted))?;
        if self.rejects {
            changes.flaws.extend(Fitter::new(table, self.common).fit(&changes.rows)?.1);
        } else {
            crate::load::refuse_flaws(&changes, table).map_err(|error| error.about(&self.input.label))?;
        }
        let mut sound = fit::sound_rows(changes.rows.num_rows(), &changes.flaws);
        if let Some(wanted) = &wanted {
            sound = arrow::compute::filter(&sound, wanted)?.as_boolean().clone();
        }
        rejected.fetch_add(sound.false_count() as u64, Relaxed);
        let own: Vec<_> = self.common.columns.iter().map(|column| own_column(&rows, table, column)).collect();
        let normal = own.iter().zip(&self.common.columns).map(|((array, ty), column)| Normal::new(array, *ty, column));
        let normal = normal.collect::<Result<Vec<_>>>()?;
        let hashes = fit::hash_normal(&normal, rows.num_rows());
        let keys = match &self.common.key_positions()[..] {
            [] => vec![Arc::new(hashes.iter().map(|&hash| hash as i64).collect::<Int64Array>()) as ArrayRef],
            key => key.iter().map(|&at| normal[at].values.clone()).collect(),
        };
        Ok(Compared { own, normal, keys, hashes, sound })
    }

    /// Adds every row to `prints`. Returns the numbers of rows compared and rejected, or `None` if the input was revised.
    pub fn print(&self, prints: &Prints) -> Result<Option<(u64, u64)>> {
        let rows = AtomicU64::new(0);
        let rejected = self.read(|batch| {
            rows.fetch_add(batch.sound.true_count() as u64, Relaxed);
            prints.add(
                &batch.keys,
                &batch.hashes,
                batch.sound.values().iter().map(|is_sound| if is_sound { 0 } else { REJECTED }),
            )
        })?;
        Ok(rejected.map(|rejected| (rows.into_inner(), rejected)))
    }

    /// The rows that have these keys.
    pub fn fetch<T: Sync>(&self, prints: &Prints, keys: &BTreeMap<Vec<u8>, T>) -> Result<HashMap<Vec<u8>, Vec<Cell>>> {
        let found = Mutex::new(HashMap::new());
        self.read(|batch| {
            for (row, key) in
                prints.encode(&batch.keys)?.iter().enumerate().filter(|(_, key)| keys.contains_key(key.data()))
            {
                let cells = batch.own.iter().zip(&batch.normal).map(|((own, ty), normal)| Cell {
                    hash: fit::hash_normal(&[normal.slice(row)], 1)[0],
                    shown: ColumnView::new(own, *ty).shown(row),
                });
                found.lock().insert(key.data().to_vec(), cells.collect());
            }
            Ok(())
        })?;
        Ok(found.into_inner())
    }
}

fn own_column(rows: &RecordBatch, table: &Table, column: &Column) -> (ArrayRef, Type) {
    match table.position(&column.name) {
        Some(at) => (rows.column(at).clone(), table.columns[at].ty),
        None => (new_null_array(&column.ty.arrow(), rows.num_rows()), column.ty),
    }
}
