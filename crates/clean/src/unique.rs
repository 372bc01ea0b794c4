//! Finds the values that several rows have. One pass learns them, and only if there are any does another mark their rows.

use arrow::array::{ArrayRef, BooleanArray};
use hashbrown::HashSet;
use parking_lot::{Mutex, RwLock};
use roaring::RoaringBitmap;
use towpath_core::prints::{Prints, show_key};
use towpath_core::{Column, Result};

use crate::program::{Hit, Judge};
use crate::values::{small_number, views};

#[derive(Default)]
struct Repeated {
    numbers: RoaringBitmap,
    others: HashSet<Vec<u8>>,
}

pub struct Unique {
    /// Places among the columns.
    pub places: Vec<usize>,
    pub columns: Vec<Column>,
    /// Stands for the check among the program's values.
    pub value: usize,
    pub judge: Judge,
    repeated: RwLock<Repeated>,
}

/// The values of one pass.
pub struct Seen {
    /// All the small numbers, and those that have come twice.
    numbers: Mutex<[RoaringBitmap; 2]>,
    others: Prints,
}

impl Unique {
    pub fn new(places: Vec<usize>, columns: Vec<Column>, value: usize, judge: Judge) -> Self {
        Self { places, columns, value, judge, repeated: RwLock::default() }
    }

    pub fn start(&self) -> Result<Seen> {
        Ok(Seen { numbers: Mutex::default(), others: Prints::new(self.columns.clone())? })
    }

    /// Notes the rows that count, and reports those among them whose values are known to be repeated. A row with a NULL is like no other.
    pub fn see(&self, arrays: &[ArrayRef], counts: &[bool], seen: &Seen, hits: &mut Vec<Hit>) -> Result<()> {
        let views = views(arrays, &Vec::from_iter(self.columns.iter().map(|column| column.ty)));
        let (mut numbers, mut others, repeated) = (Vec::with_capacity(counts.len()), Vec::new(), self.repeated.read());
        let mut hit = |row| {
            let reason = format!("another row has {} too", show_key(self.columns.iter().zip(arrays), row));
            hits.push(Hit { row, value: self.value, judge: self.judge.clone(), reason });
        };
        for row in (0..counts.len()).filter(|&row| counts[row] && !views.iter().any(|view| view.is_null(row))) {
            match small_number(&views, row) {
                Some(number) => {
                    numbers.push(number);
                    (!repeated.numbers.is_empty() && repeated.numbers.contains(number)).then(|| hit(row));
                }
                None => others.push(row),
            }
        }
        if !others.is_empty() {
            let mut is_other = vec![false; counts.len()];
            others.iter().for_each(|&row| is_other[row] = true);
            let is_other = BooleanArray::from(is_other);
            let keys =
                arrays.iter().map(|array| arrow::compute::filter(array, &is_other)).collect::<Result<Vec<_>, _>>()?;
            seen.others.add(&keys, &vec![0; others.len()], 0..)?;
            if !repeated.others.is_empty() {
                let keys = seen.others.encode(&keys)?;
                keys.iter()
                    .zip(others)
                    .filter(|(key, _)| repeated.others.contains(key.data()))
                    .for_each(|(_, row)| hit(row));
            }
        }
        numbers.sort_unstable();
        let twice: RoaringBitmap = numbers.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        numbers.dedup();
        let own = RoaringBitmap::from_sorted_iter(numbers).unwrap_or_default();
        let [all, repeated] = &mut *seen.numbers.lock();
        *repeated |= twice | (&own & &*all);
        *all |= own;
        Ok(())
    }

    /// Whether the pass has found repeated values that it did not know of.
    pub fn learn(&self, seen: Seen) -> Result<bool> {
        let repeated = &mut *self.repeated.write();
        let known = (repeated.numbers.len(), repeated.others.len());
        repeated.numbers |= &seen.numbers.lock()[1];
        seen.others.compare(None, |rows, _| {
            repeated.others.extend((rows.len() > 1).then(|| rows[0].key.to_vec()));
            Ok(())
        })?;
        Ok(known != (repeated.numbers.len(), repeated.others.len()))
    }

    pub fn forget(&self) {
        *self.repeated.write() = Repeated::default();
    }
}
