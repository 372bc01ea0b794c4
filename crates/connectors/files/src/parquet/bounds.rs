//! The least and the greatest value of a column chunk, as its statistics.

use parquet::basic::Type as Physical;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

/// Longer bounds are cut, so that they do not swell the footer.
const LONGEST: usize = 64;

/// Only the pair that suits the column is ever set.
#[derive(Default)]
pub struct Bounds {
    integers: Option<(i128, i128)>,
    floats: Option<(f64, f64)>,
    bytes: Option<(Vec<u8>, Vec<u8>)>,
    /// Readers disagree on where NaN sorts, so a chunk with one has no bounds.
    has_nan: bool,
}

impl Bounds {
    /// Returns the bounds of these alone.
    #[inline]
    pub fn add_integers<T: Copy + Ord + Into<i128>>(&mut self, mut values: impl Iterator<Item = T>) -> Option<(T, T)> {
        let first = values.next()?;
        let (least, greatest) =
            values.fold((first, first), |(least, greatest), value| (least.min(value), greatest.max(value)));
        let known = self.integers.unwrap_or((least.into(), greatest.into()));
        self.integers = Some((known.0.min(least.into()), known.1.max(greatest.into())));
        Some((least, greatest))
    }

    pub fn add_floats(&mut self, values: impl Iterator<Item = f64>) {
        for value in values {
            let (least, greatest) = self.floats.unwrap_or((value, value));
            (self.floats, self.has_nan) =
                (Some((least.min(value), greatest.max(value))), self.has_nan || value.is_nan());
        }
    }

    pub fn add_bytes<'a>(&mut self, mut values: impl Iterator<Item = &'a [u8]>) {
        let Some(first) = values.next() else { return };
        // The first byte settles most comparisons, and spares a call.
        let (least, greatest) = values.fold((first, first), |(least, greatest), value| {
            let is_least = value.first() <= least.first() && value < least;
            let is_greatest = value.first() >= greatest.first() && value > greatest;
            (if is_least { value } else { least }, if is_greatest { value } else { greatest })
        });
        let cut = |value: &[u8]| value[..value.len().min(LONGEST + 4)].to_vec();
        let (known_least, known_greatest) = self.bytes.take().unwrap_or_else(|| (cut(least), cut(greatest)));
        self.bytes = Some((known_least.min(cut(least)), known_greatest.max(cut(greatest))));
    }

    pub fn statistics(self, column: &ColumnDescriptor, is_text: bool, nulls: u64) -> Statistics {
        fn of<S, T>(pair: Option<(S, S)>, nulls: u64, convert: impl Fn(S) -> T) -> ValueStatistics<T> {
            let (least, greatest) = pair.map(|(least, greatest)| (convert(least), convert(greatest))).unzip();
            ValueStatistics::new(least, greatest, None, Some(nulls), false)
        }
        // Both zeros must lie within the bounds.
        let floats = self
            .floats
            .filter(|_| !self.has_nan)
            .map(|(least, greatest)| (if least == 0.0 { -0.0 } else { least }, greatest + 0.0));
        match column.physical_type() {
            Physical::BOOLEAN => Statistics::Boolean(of(self.integers, nulls, |value| value != 0)),
            Physical::INT32 => Statistics::Int32(of(self.integers, nulls, |value| value as i32)),
            Physical::INT64 | Physical::INT96 => Statistics::Int64(of(self.integers, nulls, |value| value as i64)),
            Physical::FLOAT => Statistics::Float(of(floats, nulls, |value| value as f32)),
            Physical::DOUBLE => Statistics::Double(of(floats, nulls, |value| value)),
            Physical::FIXED_LEN_BYTE_ARRAY => {
                let bytes = |value: i128| {
                    FixedLenByteArray::from(value.to_be_bytes()[16 - column.type_length() as usize..].to_vec())
                };
                Statistics::FixedLenByteArray(of(self.integers, nulls, bytes))
            }
            Physical::BYTE_ARRAY => {
                let is_exact =
                    self.bytes.as_ref().is_some_and(|(least, greatest)| least.len().max(greatest.len()) <= LONGEST);
                let pair = self
                    .bytes
                    .and_then(|(least, greatest)| Some((prefix(&least, is_text).to_vec(), above(&greatest, is_text)?)));
                let is_exact = is_exact && pair.is_some();
                Statistics::ByteArray(
                    of(pair, nulls, ByteArray::from).with_min_is_exact(is_exact).with_max_is_exact(is_exact),
                )
            }
        }
    }
}

fn prefix(value: &[u8], is_text: bool) -> &[u8] {
    let cut = &value[..value.len().min(LONGEST)];
    if is_text { cut.utf8_chunks().next().map_or(cut, |chunk| chunk.valid().as_bytes()) } else { cut }
}

/// A short value that is no less than any which starts with `value`'s prefix.
fn above(value: &[u8], is_text: bool) -> Option<Vec<u8>> {
    if value.len() <= LONGEST {
        return Some(value.to_vec());
    }
    let mut cut = prefix(value, is_text).to_vec();
    if !is_text {
        let last = cut.pop()?.checked_add(1)?;
        return Some([&cut[..], &[last]].concat());
    }
    let mut text = String::from_utf8(cut).ok()?;
    let last = char::from_u32(u32::from(text.pop()?) + 1)?;
    text.push(last);
    Some(text.into_bytes())
}
