//! One column's counts as its rows go by.

use hashbrown::HashTable;
use towpath_core::text::times::DAY;
use towpath_core::{Cells, ColumnView, Type};
use xxhash_rust::xxh3::xxh3_64;

/// A longer text is held only in part.
const TEXT_BYTES: usize = 120;

#[inline]
pub fn mix(number: u64) -> u64 {
    let number = (number ^ 0x9e37_79b9_7f4a_7c15).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ number >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 29
}

/// A number that sorts as the float does.
#[inline]
fn float_order(value: f64) -> i128 {
    let bits = (if value.is_nan() { f64::NAN } else { value + 0.0 }).to_bits() as i64;
    i128::from(bits ^ ((bits >> 63) as u64 >> 1) as i64)
}

#[inline]
fn number_hash(order: i128) -> u64 {
    mix(order as u64 ^ ((order >> 64) as u64).rotate_left(1).wrapping_mul(0x2545_f491_4f6c_dd1d))
}

fn start_of(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(TEXT_BYTES)]
}

#[derive(Clone)]
pub struct Cell {
    pub hash: u64,
    /// Sorts as the values do, unless they are text.
    pub order: i128,
    /// Its place in a histogram. For text that is its length.
    pub size: f64,
    pub text: Box<str>,
}

fn characters(bytes: &[u8]) -> usize {
    if bytes.is_ascii() { bytes.len() } else { bytes.iter().filter(|&&byte| byte as i8 >= -0x40).count() }
}

impl Cell {
    pub fn of(view: &ColumnView, row: usize) -> Option<Self> {
        let float = |value: f64| (float_order(value), value);
        let (order, size) = match view.cells {
            _ if view.is_null(row) => return None,
            Cells::Text(..) if view.ty == Type::Numeric => float(view.text(row)?.parse().unwrap_or(f64::NAN)),
            Cells::Text(..) => (0, characters(view.bytes(row)) as f64),
            Cells::Binary(..) => (0, view.bytes(row).len() as f64),
            Cells::Float32(values) => float(values[row].into()),
            Cells::Float64(values) => float(values[row]),
            Cells::Decimal(values, scale) => (values[row], values[row] as f64 / 10f64.powi(scale.into())),
            _ => view.ordinal(row).map(|number| (number.into(), number as f64))?,
        };
        let (bytes, cut) = (view.bytes(row), if view.bytes(row).len() > TEXT_BYTES { "…" } else { "" });
        let (hash, text) = match view.cells {
            Cells::Text(..) => (
                xxh3_64(bytes),
                start_of(bytes).utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned() + cut,
            ),
            Cells::Binary(..) => (xxh3_64(bytes), format!("\\x{}{cut}", hex::encode(start_of(bytes)))),
            _ => (number_hash(order), view.text(row)?),
        };
        Some(Self { hash, order, size, text: text.into() })
    }
}

pub struct Tally {
    room: usize,
    /// Past this, a date or a time is in the future.
    now: i128,
    pub nulls: u64,
    pub blanks: u64,
    pub future: u64,
    pub ends: Option<[Cell; 2]>,
    /// The least, the greatest and the sum.
    pub lengths: Option<(usize, usize, u64)>,
    /// Every value whose hash starts with `level` zeros, with its exact count. The level rises whenever they outgrow their room.
    pub values: HashTable<(u64, u64, Box<Cell>)>,
    pub level: u32,
}

impl Tally {
    pub fn new(ty: Type, room: usize, now: i64) -> Self {
        let now = match ty {
            Type::Date => now.div_euclid(DAY).into(),
            _ if ty.has_date() => now.into(),
            _ => i128::MAX,
        };
        Self {
            room,
            now,
            nulls: 0,
            blanks: 0,
            future: 0,
            ends: None,
            lengths: None,
            values: HashTable::new(),
            level: 0,
        }
    }

    #[inline]
    fn count(&mut self, hash: u64, view: &ColumnView, row: usize) {
        if hash.leading_zeros() < self.level {
            return;
        }
        // The table tells its entries by their first bits, which here are zeros.
        match self.values.find_mut(hash.swap_bytes().rotate_left(16), |known| known.0 == hash) {
            Some(known) => known.1 += 1,
            None => self.insert(hash, view, row),
        }
    }

    #[cold]
    fn insert(&mut self, hash: u64, view: &ColumnView, row: usize) {
        let place = |hash: u64| hash.swap_bytes().rotate_left(16);
        Cell::of(view, row)
            .map(|cell| self.values.insert_unique(place(hash), (hash, 1, Box::new(cell)), |known| place(known.0)));
        if self.values.len() > self.room {
            self.level += 1;
            self.values.retain(|known| known.0.leading_zeros() >= self.level);
        }
    }

    /// Returns the rows with the least value and the greatest.
    #[inline]
    fn add_numbers(&mut self, view: &ColumnView, rows: usize, order: impl Fn(usize) -> i128) -> [usize; 2] {
        let (mut least, mut greatest) = ((i128::MAX, 0), (i128::MIN, 0));
        for row in (0..rows).filter(|&row| !view.is_null(row)) {
            let own = order(row);
            (own < least.0).then(|| least = (own, row));
            (own > greatest.0).then(|| greatest = (own, row));
            self.future += u64::from(own > self.now);
            self.count(if view.ty == Type::Numeric { xxh3_64(view.bytes(row)) } else { number_hash(own) }, view, row);
        }
        [least.1, greatest.1]
    }

    fn add_texts(&mut self, view: &ColumnView, rows: usize, first: usize) -> [usize; 2] {
        let (mut ends, (mut shortest, mut longest, mut sum)) = ([first; 2], self.lengths.unwrap_or((usize::MAX, 0, 0)));
        // The first bytes decide nearly always, and compare as one number.
        let lead = |bytes: &[u8]| {
            bytes.iter().take(2).zip([8, 0]).fold(0u32, |lead, (byte, shift)| lead | u32::from(*byte) << shift)
        };
        let mut leads = [lead(view.bytes(first)); 2];
        for row in (0..rows).filter(|&row| !view.is_null(row)) {
            let bytes = view.bytes(row);
            let (own, length) = (lead(bytes), if view.ty == Type::Binary { bytes.len() } else { characters(bytes) });
            if own <= leads[0] && bytes < view.bytes(ends[0]) {
                (ends[0], leads[0]) = (row, own);
            } else if own >= leads[1] && bytes > view.bytes(ends[1]) {
                (ends[1], leads[1]) = (row, own);
            }
            (shortest, longest, sum) = (shortest.min(length), longest.max(length), sum + length as u64);
            let may_be_blank = bytes.first().is_none_or(|first| !first.is_ascii_graphic());
            self.blanks += u64::from(may_be_blank && str::from_utf8(bytes).is_ok_and(|text| text.trim().is_empty()));
            self.count(xxh3_64(bytes), view, row);
        }
        self.lengths = Some((shortest, longest, sum));
        ends
    }

    pub fn add(&mut self, view: &ColumnView, rows: usize) {
        self.nulls += (0..rows).filter(|&row| view.is_null(row)).count() as u64;
        let Some(first) = (0..rows).find(|&row| !view.is_null(row)) else { return };
        let ends = match view.cells {
            Cells::Int32(values) | Cells::Date(values) => self.add_numbers(view, rows, |row| values[row].into()),
            Cells::Int64(values) | Cells::Timestamp(values) | Cells::Instant(values) => {
                self.add_numbers(view, rows, |row| values[row].into())
            }
            Cells::Decimal(values, _) => self.add_numbers(view, rows, |row| values[row]),
            Cells::Float64(values) => self.add_numbers(view, rows, |row| float_order(values[row])),
            Cells::Float32(values) => self.add_numbers(view, rows, |row| float_order(values[row].into())),
            Cells::Text(..) if view.ty == Type::Numeric => {
                self.add_numbers(view, rows, |row| Cell::of(view, row).map_or(0, |cell| cell.order))
            }
            Cells::Text(..) | Cells::Binary(..) => self.add_texts(view, rows, first),
            _ => self.add_numbers(view, rows, |row| view.ordinal(row).unwrap_or(0).into()),
        };
        let mut all: Vec<_> = ends
            .into_iter()
            .filter_map(|row| Cell::of(view, row))
            .chain(self.ends.take().into_iter().flatten())
            .collect();
        all.sort_by(|a, b| (a.order, &a.text).cmp(&(b.order, &b.text)));
        self.ends = all.first().cloned().zip(all.pop()).map(Into::into);
    }
}
