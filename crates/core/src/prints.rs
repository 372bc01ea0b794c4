//! Fingerprints of rows by key: what merging, finding duplicates and verifying are built on.
//!
//! Keys are dealt into ranges by their hash, so no collation or sort order is involved. The ranges move
//! to disk when they outgrow their memory, and are compared one at a time.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Cells, Column, ColumnView, Context, Result, Table};

const RANGES: usize = 256;
const MEMORY_BYTES: usize = 32 << 20;
/// A record is the key's hash, the row's hash, its position and the key's length; then the key.
const HEADER_BYTES: usize = 28;

#[derive(Debug, Clone, Copy)]
pub struct Print<'a> {
    key_hash: u64,
    pub key: &'a [u8],
    /// A hash of the row's values.
    pub values: u64,
    /// Whatever its owner needs to find the row again.
    pub position: u64,
}

#[derive(Default)]
struct Store {
    held: Vec<Vec<u8>>,
    held_bytes: usize,
    /// For each range, the offsets and lengths of its pieces in `spill`.
    pieces: Vec<Vec<(u64, usize)>>,
    spill: Option<File>,
}

pub struct Prints {
    key: Vec<Column>,
    converter: RowConverter,
    store: Mutex<Store>,
}

impl Prints {
    pub fn new(key: Vec<Column>) -> Result<Self> {
        let converter = RowConverter::new(key.iter().map(|column| SortField::new(column.ty.arrow())).collect())?;
        let store = Store { held: vec![Vec::new(); RANGES], pieces: vec![Vec::new(); RANGES], ..Store::default() };
        Ok(Self { key, converter, store: Mutex::new(store) })
    }

    /// Fingerprints of a table's rows by its key.
    pub fn of(table: &Table) -> Result<Self> {
        Self::new(table.project(&table.key_positions()).columns)
    }

    /// The keys of some rows, as [`Print::key`] has them.
    pub fn encode(&self, keys: &[ArrayRef]) -> Result<arrow::row::Rows> {
        Ok(self.converter.convert_columns(keys)?)
    }

    pub fn add(&self, keys: &[ArrayRef], values: &[u64], positions: impl Iterator<Item = u64>) -> Result<()> {
        let keys = self.encode(keys)?;
        let mut store = self.store.lock();
        for ((key, values), position) in keys.iter().zip(values).zip(positions) {
            let (key, hash) = (key.data(), xxh3_64(key.data()));
            let range = &mut store.held[hash as usize % RANGES];
            range.extend_from_slice([hash, *values, position].map(u64::to_le_bytes).as_flattened());
            range.extend_from_slice(&(key.len() as u32).to_le_bytes());
            range.extend_from_slice(key);
            store.held_bytes += HEADER_BYTES + key.len();
        }
        if store.held_bytes > MEMORY_BYTES {
            store.spill().context(|| format!("cannot write a temporary file in {}", std::env::temp_dir().display()))?;
        }
        Ok(())
    }

    /// Calls `each` once for every key, with its rows here and its rows in `other`.
    pub fn compare(&self, other: Option<&Self>, mut each: impl FnMut(&[Print], &[Print]) -> Result<()>) -> Result<()> {
        for range in 0..RANGES {
            let take = |prints: &Self| prints.store.lock().take(range).context(|| "cannot read a temporary file");
            let (ours, theirs) = (take(self)?, other.map(take).transpose()?.unwrap_or_default());
            let (ours, theirs) = (sorted(&ours), sorted(&theirs));
            let (mut ours, mut theirs) = (&ours[..], &theirs[..]);
            while let Some(next) = ours.first().into_iter().chain(theirs.first()).map(order).min() {
                let run = |prints: &[Print]| prints.iter().take_while(|print| order(print) == next).count();
                let (here, there);
                ((here, ours), (there, theirs)) = (ours.split_at(run(ours)), theirs.split_at(run(theirs)));
                each(here, there)?;
            }
        }
        Ok(())
    }

    /// A key as a message shows it: `id = 5`.
    pub fn show(&self, key: &[u8]) -> Result<String> {
        let parser = self.converter.parser();
        let arrays = self.converter.convert_rows([parser.parse(key)])?;
        Ok(show_key(self.key.iter().zip(&arrays), 0))
    }
}

pub fn show_key<'a>(key: impl Iterator<Item = (&'a Column, &'a ArrayRef)>, row: usize) -> String {
    let parts =
        key.map(|(column, array)| format!("{} = {}", column.name, ColumnView::new(array, column.ty).shown(row)));
    parts.collect::<Vec<_>>().join(", ")
}

fn order<'a>(print: &Print<'a>) -> (u64, &'a [u8]) {
    (print.key_hash, print.key)
}

fn sorted(mut records: &[u8]) -> Vec<Print<'_>> {
    let mut prints = Vec::new();
    while let Some((header, rest)) = records.split_first_chunk::<HEADER_BYTES>() {
        let (words, length) = header.as_chunks::<8>();
        let key;
        (key, records) = rest.split_at(u32::from_le_bytes([length[0], length[1], length[2], length[3]]) as usize);
        let [key_hash, values, position] = [0, 1, 2].map(|at| u64::from_le_bytes(words[at]));
        prints.push(Print { key_hash, key, values, position });
    }
    prints.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
    prints
}

impl Store {
    fn spill(&mut self) -> std::io::Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        for (held, pieces) in self.held.iter_mut().zip(&mut self.pieces) {
            pieces.push((file.stream_position()?, held.len()));
            file.write_all(held)?;
            held.clear();
        }
        self.held_bytes = 0;
        Ok(())
    }

    fn take(&mut self, range: usize) -> std::io::Result<Vec<u8>> {
        let mut records = std::mem::take(&mut self.held[range]);
        if let Some(file) = &mut self.spill {
            for &(offset, length) in &self.pieces[range] {
                file.seek(SeekFrom::Start(offset))?;
                file.take(length as u64).read_to_end(&mut records)?;
            }
        }
        Ok(records)
    }
}

/// A 64-bit hash of each row's values.
pub fn hash_rows(columns: &[ColumnView], rows: usize) -> Vec<u64> {
    let mut hashes = vec![0u64; rows];
    for column in columns {
        for (row, hash) in hashes.iter_mut().enumerate() {
            let mix = |bytes: &[u8]| xxh3_64_with_seed(bytes, *hash);
            *hash = match column.cells {
                _ if column.is_null(row) => xxh3_64_with_seed(&hash.to_le_bytes(), u64::MAX),
                Cells::Text(..) | Cells::Binary(..) => mix(column.bytes(row)),
                Cells::Decimal(values, _) => mix(&values[row].to_le_bytes()),
                Cells::Float32(values) => mix(&one_spelling(values[row].into())),
                Cells::Float64(values) => mix(&one_spelling(values[row])),
                _ => mix(&column.ordinal(row).unwrap_or_default().to_le_bytes()),
            };
        }
    }
    hashes
}

/// All NaNs are alike, and so are the two zeros.
fn one_spelling(value: f64) -> [u8; 8] {
    if value.is_nan() { f64::NAN } else { value + 0.0 }.to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;
    use crate::Type;

    #[test]
    fn keys_meet_across_a_spill() {
        let side = |ids: std::ops::Range<i64>| {
            let prints = Prints::new(vec![Column::new("id", Type::Int64)]).unwrap();
            for id in ids {
                prints.add(&[Arc::new(Int64Array::from(vec![id]))], &[0], 0..).unwrap();
                if id % 100 == 0 {
                    prints.store.lock().spill().unwrap();
                }
            }
            prints
        };
        let mut seen = [[0; 2]; 2];
        let count = |ours: &[Print], theirs: &[Print]| {
            seen[ours.len()][theirs.len()] += 1;
            Ok(())
        };
        side(0..1000).compare(Some(&side(990..1005)), count).unwrap();
        assert_eq!(seen, [[0, 5], [990, 10]]);
    }
}
