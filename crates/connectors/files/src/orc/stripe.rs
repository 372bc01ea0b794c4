//! Encodes some batches as one stripe.

use arrow::array::{Array, ArrayRef, RecordBatch};
use hashbrown::HashMap;
use orc_rust::proto::column_encoding::Kind as Coding;
use orc_rust::proto::stream::Kind;
use orc_rust::proto::{ColumnEncoding, Stream, StripeFooter};
use prost::Message;
use towpath_core::text::times::SECOND;
use towpath_core::{Cells, ColumnView, Table, Type};

use super::runs::{write_bits, write_integers};
use crate::varint;

pub const BLOCK_BYTES: usize = 256 << 10;
/// Times count from 2015.
const EPOCH_SECONDS: i64 = 1_420_070_400;
/// A dictionary is given up if more than half of the values so far are new, from this many on.
const JUDGED_VALUES: usize = 2048;

pub struct Stripe {
    pub bytes: Vec<u8>,
    pub footer_bytes: usize,
    pub rows: usize,
    /// For each column, the values that are not NULL.
    pub counts: Vec<usize>,
}

/// Appends bytes as ORC's blocks of Snappy, and returns their length.
pub fn compress(bytes: &[u8], out: &mut Vec<u8>) -> usize {
    let (start, mut snappy) = (out.len(), snap::raw::Encoder::new());
    for block in bytes.chunks(BLOCK_BYTES) {
        let packed = snappy.compress_vec(block).ok().filter(|packed| packed.len() < block.len());
        let body = packed.as_deref().unwrap_or(block);
        out.extend_from_slice(&(body.len() << 1 | usize::from(packed.is_none())).to_le_bytes()[..3]);
        out.extend_from_slice(body);
    }
    out.len() - start
}

struct Streams {
    bytes: Vec<u8>,
    footer: StripeFooter,
    scratch: Vec<u8>,
}

impl Streams {
    /// Adds a stream of the column whose encoding comes next.
    fn add(&mut self, kind: Kind, write: impl FnOnce(&mut Vec<u8>)) {
        self.scratch.clear();
        write(&mut self.scratch);
        let length = Some(compress(&self.scratch, &mut self.bytes) as u64);
        self.footer.streams.push(Stream {
            kind: Some(kind.into()),
            column: Some(self.footer.columns.len() as u32),
            length,
        });
    }

    fn integers(&mut self, kind: Kind, values: &[i64], is_signed: bool) {
        self.add(kind, |out| write_integers(values, is_signed, out));
    }

    fn end_column(&mut self, coding: Coding, dictionary_size: Option<u32>) {
        self.footer.columns.push(ColumnEncoding { kind: Some(coding.into()), dictionary_size, bloom_encoding: None });
    }

    fn texts(&mut self, kind: Kind, texts: &[&[u8]]) {
        self.add(kind, |out| texts.iter().for_each(|text| out.extend_from_slice(text)));
        self.integers(Kind::Length, &texts.iter().map(|text| text.len() as i64).collect::<Vec<_>>(), false);
    }

    fn column(&mut self, arrays: &[&ArrayRef], ty: Type) {
        if arrays.iter().any(|array| array.null_count() > 0) {
            self.add(Kind::Present, |out| {
                write_bits(arrays.iter().flat_map(|array| (0..array.len()).map(|row| array.is_valid(row))), out)
            });
        }
        let views: Vec<_> = arrays.iter().map(|array| (ColumnView::new(array, ty), array.len())).collect();
        let values = || {
            views
                .iter()
                .flat_map(|(view, rows)| (0..*rows).filter(|&row| !view.is_null(row)).map(move |row| (view, row)))
        };
        fn gather<'a, T>(
            values: impl Iterator<Item = (&'a ColumnView<'a>, usize)>,
            value: impl Fn(&ColumnView<'a>, usize) -> T,
        ) -> Vec<T> {
            let mut all = Vec::new();
            values.for_each(|(view, row)| all.push(value(view, row)));
            all
        }
        let ordinals = || gather(values(), |view, row| view.ordinal(row).unwrap_or(0));
        match ty {
            Type::Bool => self.add(Kind::Data, |out| write_bits(ordinals().into_iter().map(|value| value != 0), out)),
            Type::Int16 | Type::Int32 | Type::Int64 | Type::Date => self.integers(Kind::Data, &ordinals(), true),
            Type::Float32 | Type::Float64 | Type::Decimal(..) => {
                self.add(Kind::Data, |out| {
                    values().for_each(|(view, row)| match view.cells {
                        Cells::Float32(values) => out.extend(values[row].to_le_bytes()),
                        Cells::Float64(values) => out.extend(values[row].to_le_bytes()),
                        Cells::Decimal(values, _) => varint::write_signed(values[row], out),
                        _ => {}
                    })
                });
                if let Type::Decimal(_, scale) = ty {
                    self.integers(
                        Kind::Secondary,
                        &vec![scale.into(); arrays.iter().map(|array| array.len() - array.null_count()).sum()],
                        true,
                    );
                }
            }
            Type::Timestamp | Type::Instant => {
                let (seconds, nanos): (Vec<_>, Vec<_>) = ordinals().into_iter().map(split_time).unzip();
                self.integers(Kind::Data, &seconds, true);
                self.integers(Kind::Secondary, &nanos, false);
            }
            Type::Time => {
                let texts = gather(values(), |view, row| view.text(row).unwrap_or_default());
                self.texts(Kind::Data, &texts.iter().map(String::as_bytes).collect::<Vec<_>>());
            }
            _ => {
                let texts = gather(values(), ColumnView::bytes);
                if let Some((words, codes)) = (ty != Type::Binary).then(|| dictionary(&texts)).flatten() {
                    self.integers(Kind::Data, &codes, false);
                    self.texts(Kind::DictionaryData, &words);
                    return self.end_column(Coding::DictionaryV2, Some(words.len() as u32));
                }
                self.texts(Kind::Data, &texts);
            }
        }
        self.end_column(if ty == Type::Bool || ty.is_float() { Coding::Direct } else { Coding::DirectV2 }, None);
    }
}

/// Readers take a second off a time before 1970 that has a millisecond or more. So 1969's last second cannot have those.
pub fn is_unwritable(micros: i64) -> bool {
    (1000 - SECOND..0).contains(&micros)
}

/// The seconds, and the nanoseconds with the number of their last zeros.
fn split_time(micros: i64) -> (i64, i64) {
    let (seconds, fraction) = (micros.div_euclid(SECOND), micros.rem_euclid(SECOND));
    let nanos = match fraction {
        0 => 0,
        _ if fraction % 1000 == 0 => (fraction / 1000) << 3 | 5,
        _ => fraction << 3 | 2,
    };
    (seconds + i64::from(seconds < 0 && fraction >= 1000) - EPOCH_SECONDS, nanos)
}

/// The distinct texts in order, and each text's place among them, if that saves room.
fn dictionary<'a>(texts: &[&'a [u8]]) -> Option<(Vec<&'a [u8]>, Vec<i64>)> {
    let (mut known, mut codes) = (HashMap::new(), Vec::with_capacity(texts.len()));
    for (seen, &text) in texts.iter().enumerate() {
        let next = known.len() as i64;
        codes.push(*known.entry(text).or_insert(next));
        if seen >= JUDGED_VALUES && known.len() * 2 > seen {
            return None;
        }
    }
    let mut words: Vec<_> = known.into_iter().collect();
    words.sort_unstable();
    let mut places = vec![0; words.len()];
    words.iter().zip(0..).for_each(|((_, code), place)| places[*code as usize] = place);
    codes.iter_mut().for_each(|code| *code = places[*code as usize]);
    (!words.is_empty()).then(|| (words.into_iter().map(|(word, _)| word).collect(), codes))
}

pub fn encode(table: &Table, batches: &[RecordBatch]) -> Stripe {
    let footer = StripeFooter { writer_timezone: Some("UTC".to_owned()), ..StripeFooter::default() };
    let (mut streams, mut counts) = (Streams { bytes: Vec::new(), footer, scratch: Vec::new() }, Vec::new());
    streams.end_column(Coding::Direct, None);
    for (at, column) in table.columns.iter().enumerate() {
        let arrays: Vec<_> = batches.iter().map(|rows| rows.column(at)).collect();
        counts.push(arrays.iter().map(|array| array.len() - array.null_count()).sum());
        streams.column(&arrays, column.ty);
    }
    let footer_bytes = compress(&streams.footer.encode_to_vec(), &mut streams.bytes);
    Stripe { bytes: streams.bytes, footer_bytes, rows: batches.iter().map(RecordBatch::num_rows).sum(), counts }
}
