//! Encodes one column of one row group. Our columns are flat and come in whole arrays, which lets this
//! be much faster than the library's general encoder. The library still frames pages and files.

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder};
use arrow::compute::{filter, is_not_null};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use towpath_core::{Cells, ColumnView, Type, append_prefix};

use super::bounds::Bounds;
use super::dictionary::{Dictionary, write_packed_header, write_repeated};

const PAGE_ROWS: usize = 1 << 15;
const PAGE_BYTES: usize = 256 << 10;
const DICTIONARY_BYTES: usize = 1 << 20;

/// A dictionary is given up if, after so many values, more than this percentage of them are distinct.
const JUDGMENTS: [(usize, usize); 2] = [(2048, 99), (8192, 90)];

/// A finished column chunk.
pub type Chunk = (Bytes, ColumnCloseResult);

pub struct ColumnEncoder {
    descriptor: ColumnDescPtr,
    ty: Type,
    dictionary: Dictionary,
    /// Values still go through the dictionary. Once it is full or of no use, they are written plain.
    is_numbering: bool,
    /// The open page: which rows are not NULL, and their values as numbers, plain bytes, or bits.
    valid: BooleanBufferBuilder,
    numbers: Vec<u32>,
    plain: Vec<u8>,
    bits: BooleanBufferBuilder,
    page_nulls: usize,
    pages: Vec<CompressedPage>,
    page_bytes: usize,
    bounds: Bounds,
    rows: usize,
    nulls: usize,
}

impl ColumnEncoder {
    pub fn new(descriptor: ColumnDescPtr, ty: Type) -> Self {
        let is_numbering = !matches!(descriptor.physical_type(), Physical::BOOLEAN | Physical::FIXED_LEN_BYTE_ARRAY);
        let (dictionary, numbers, plain, pages, bounds) = Default::default();
        let (valid, bits) = (BooleanBufferBuilder::new(0), BooleanBufferBuilder::new(0));
        Self {
            descriptor,
            ty,
            dictionary,
            is_numbering,
            valid,
            numbers,
            plain,
            bits,
            page_nulls: 0,
            pages,
            page_bytes: 0,
            bounds,
            rows: 0,
            nulls: 0,
        }
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.page_bytes + self.plain.len() + 4 * self.numbers.len() + 3 * self.dictionary.plain.len()
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        if nulls.is_some() && self.descriptor.max_def_level() == 0 {
            return Err(ParquetError::General(format!("`{}` cannot be NULL", self.descriptor.name())));
        }
        let values = if nulls.is_some() { filter(array, &is_not_null(array)?)? } else { array.clone() };
        let (before, mut written) = (self.rows - self.nulls, 0);
        for (count, percentage) in
            JUDGMENTS.into_iter().filter(|(count, _)| (before + 1..=before + values.len()).contains(count))
        {
            self.write_values(&values.slice(written, count - before - written));
            self.judge(count, percentage);
            written = count - before;
        }
        self.write_values(&values.slice(written, values.len() - written));
        match nulls {
            Some(nulls) => self.valid.append_buffer(nulls.inner()),
            None => self.valid.append_n(array.len(), true),
        }
        let nulls = array.null_count();
        (self.rows, self.nulls, self.page_nulls) =
            (self.rows + array.len(), self.nulls + nulls, self.page_nulls + nulls);
        let is_full = self.is_numbering && self.dictionary.plain.len() > DICTIONARY_BYTES;
        if is_full || self.valid.len() >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES {
            self.end_page()?;
            self.is_numbering &= !is_full;
        }
        Ok(())
    }

    /// Gives up a dictionary whose `count` values have hardly repeated, and spells out those of the open page.
    fn judge(&mut self, count: usize, percentage: usize) {
        if !self.is_numbering || self.dictionary.len() * 100 <= count * percentage {
            return;
        }
        self.numbers.drain(..).for_each(|number| self.plain.extend_from_slice(self.dictionary.value(number)));
        self.is_numbering = false;
        if self.pages.is_empty() {
            self.bound_dictionary();
            self.dictionary = Dictionary::default();
        }
    }

    fn bound_dictionary(&mut self) {
        if self.descriptor.physical_type() == Physical::BYTE_ARRAY {
            self.bounds.add_bytes((0..self.dictionary.len() as u32).map(|number| &self.dictionary.value(number)[4..]));
        }
    }

    fn write_values(&mut self, array: &ArrayRef) {
        match ColumnView::new(array, self.ty).cells {
            Cells::Bool(values) => {
                self.bounds.add_integers(values.values().iter());
                self.bits.append_buffer(values.values());
            }
            Cells::Int16(values) => self.write_integers::<4, _>(values.iter().copied()),
            Cells::Int32(values) | Cells::Date(values) => self.write_integers::<4, _>(values.iter().copied()),
            Cells::Int64(values) | Cells::Time(values) | Cells::Timestamp(values) | Cells::Instant(values) => {
                self.write_integers::<8, _>(values.iter().copied())
            }
            Cells::Float32(values) => {
                self.bounds.add_floats(values.iter().map(|&value| value.into()));
                self.write_words::<4>(values.iter().map(|value| value.to_bits().into()));
            }
            Cells::Float64(values) => {
                self.bounds.add_floats(values.iter().copied());
                self.write_words::<8>(values.iter().map(|value| value.to_bits()));
            }
            Cells::Decimal(values, _) => match self.descriptor.physical_type() {
                Physical::INT32 => self.write_integers::<4, _>(values.iter().map(|&value| value as i32)),
                Physical::INT64 => self.write_integers::<8, _>(values.iter().map(|&value| value as i64)),
                _ => {
                    self.bounds.add_integers(values.iter().copied());
                    let unused = 16 - self.descriptor.type_length() as usize;
                    values.iter().for_each(|value| self.plain.extend_from_slice(&value.to_be_bytes()[unused..]));
                }
            },
            Cells::Text(offsets, bytes) | Cells::Binary(offsets, bytes) => {
                let spans = offsets.windows(2).map(|pair| (pair[0] as usize, (pair[1] - pair[0]) as usize));
                if self.is_numbering {
                    return self.dictionary.of_texts(bytes, spans, &mut self.numbers);
                }
                self.bounds.add_bytes(spans.clone().map(|(start, length)| &bytes[start..start + length]));
                for (start, length) in spans {
                    self.plain.extend_from_slice(&(length as u32).to_le_bytes());
                    append_prefix(&mut self.plain, &bytes[start..], length);
                }
            }
        }
    }

    fn write_integers<const WIDTH: usize, T: Copy + Ord + Into<i64> + Into<i128>>(
        &mut self,
        values: impl ExactSizeIterator<Item = T> + Clone,
    ) {
        let Some((least, greatest)) = self.bounds.add_integers(values.clone()) else { return };
        let values = values.map(Into::<i64>::into);
        if self.is_numbering && self.dictionary.cover(least.into(), greatest.into(), values.len()) {
            return self.dictionary.of_covered::<WIDTH>(values, &mut self.numbers);
        }
        self.write_words::<WIDTH>(values.map(|value| value as u64));
    }

    fn write_words<const WIDTH: usize>(&mut self, words: impl ExactSizeIterator<Item = u64>) {
        if self.is_numbering {
            return self.numbers.extend(words.map(|word| self.dictionary.of_word::<WIDTH>(word)));
        }
        let start = self.plain.len();
        self.plain.resize(start + WIDTH * words.len(), 0);
        let slots = self.plain[start..].as_chunks_mut::<WIDTH>().0;
        slots.iter_mut().zip(words).for_each(|(slot, word)| slot.copy_from_slice(&word.to_le_bytes()[..WIDTH]));
    }

    fn end_page(&mut self) -> Result<()> {
        let (valid, mut page) =
            (self.valid.finish(), Vec::with_capacity(self.plain.len() + self.numbers.len() * 2 + 64));
        if self.descriptor.max_def_level() > 0 {
            page.extend_from_slice(&[0; 4]);
            if self.page_nulls == 0 {
                write_repeated(valid.len(), &[1], &mut page);
            } else {
                write_packed_header(valid.len(), &mut page);
                page.extend_from_slice(&valid.values()[..valid.len().div_ceil(8)]);
            }
            let length = page.len() as u32 - 4;
            page[..4].copy_from_slice(&length.to_le_bytes());
        }
        let encoding = if self.numbers.is_empty() { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
        if !self.numbers.is_empty() {
            self.dictionary.write_numbers(&self.numbers, &mut page);
        }
        let bits = self.bits.finish();
        page.extend_from_slice(&bits.values()[..bits.len().div_ceil(8)]);
        page.append(&mut self.plain);
        self.numbers.clear();
        let (buf, num_values, levels) = (compress(&page)?, valid.len() as u32, Encoding::RLE);
        (self.page_bytes, self.page_nulls) = (self.page_bytes + buf.len(), 0);
        let data = Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: levels,
            rep_level_encoding: levels,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(data, page.len()));
        Ok(())
    }

    pub fn close(mut self) -> Result<Chunk> {
        let (values, (last_count, percentage)) = (self.rows - self.nulls, JUDGMENTS[1]);
        (values < last_count).then(|| self.judge(values, percentage));
        if !self.valid.is_empty() {
            self.end_page()?;
        }
        let has_dictionary = self.dictionary.len() > 0;
        if has_dictionary {
            let (buf, num_values) = (compress(&self.dictionary.plain)?, self.dictionary.len() as u32);
            self.page_bytes += buf.len();
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            self.pages.insert(0, CompressedPage::new(page, self.dictionary.plain.len()));
        }
        self.bound_dictionary();
        let mut chunk = TrackedWrite::new(Vec::with_capacity(self.page_bytes + 64 * self.pages.len()));
        let mut writer = SerializedPageWriter::new(&mut chunk);
        let written = self.pages.into_iter().map(|page| writer.write_page(page)).collect::<Result<Vec<_>>>()?;
        let chunk = chunk.into_inner()?;
        let encodings =
            [Encoding::PLAIN, Encoding::RLE].into_iter().chain(has_dictionary.then_some(Encoding::RLE_DICTIONARY));
        let metadata = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings.collect())
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(written.iter().map(|page| page.uncompressed_size as i64).sum())
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(written.get(usize::from(has_dictionary)).map_or(0, |page| page.offset as i64))
            .set_statistics(self.bounds.statistics(&self.descriptor, self.ty != Type::Binary, self.nulls as u64))
            .build()?;
        let (bytes_written, rows_written) = (chunk.len() as u64, self.rows as u64);
        Ok((
            chunk.into(),
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }
}

fn compress(page: &[u8]) -> Result<Bytes> {
    thread_local! {
        static SNAPPY: std::cell::RefCell<(snap::raw::Encoder, Vec<u8>)> = std::cell::RefCell::new((snap::raw::Encoder::new(), Vec::new()));
    }
    SNAPPY.with_borrow_mut(|(encoder, room)| {
        room.resize(room.len().max(snap::raw::max_compress_len(page.len())), 0);
        let length = encoder.compress(page, room)?;
        Ok(Bytes::copy_from_slice(&room[..length]))
    })
}
