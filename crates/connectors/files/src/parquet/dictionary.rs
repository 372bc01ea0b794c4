//! The distinct values of a column chunk, and the packing of their numbers.

use hashbrown::HashTable;

#[derive(Default)]
pub struct Dictionary {
    /// Each value's fingerprint and number. A number, or text of up to seven bytes, is its own fingerprint.
    numbers: HashTable<(u64, u32)>,
    /// The values as their page has them, and where each starts.
    pub plain: Vec<u8>,
    starts: Vec<usize>,
    /// Two shortcuts past the hash table: the numbers of the integers from `base` on, and of some short texts.
    near: Vec<u32>,
    base: i64,
    recent: Vec<([u64; 3], u32)>,
}

const UNKNOWN: u32 = u32::MAX;
const RECENT_TEXTS: usize = 256;

#[inline(always)]
fn spread(fingerprint: u64) -> u64 {
    let product = u128::from(fingerprint) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    #[cold]
    fn add(&mut self, fingerprint: u64, pieces: [&[u8]; 2]) -> u32 {
        let number = self.len() as u32;
        if self.numbers.len() == self.numbers.capacity() {
            self.numbers.reserve(3 * self.len().max(16), |(known, _)| spread(*known));
        }
        self.numbers.insert_unique(spread(fingerprint), (fingerprint, number), |(known, _)| spread(*known));
        self.starts.push(self.plain.len());
        pieces.iter().for_each(|piece| self.plain.extend_from_slice(piece));
        number
    }

    /// The number of a value that is stored as the first `WIDTH` bytes of `bits`.
    #[inline(always)]
    pub fn of_word<const WIDTH: usize>(&mut self, bits: u64) -> u32 {
        match self.numbers.find(spread(bits), |(known, _)| *known == bits) {
            Some(&(_, number)) => number,
            None => self.add(bits, [&bits.to_le_bytes()[..WIDTH], &[]]),
        }
    }

    /// Makes ready to number `count` integers by their places in a range, unless that is too wide.
    pub fn cover(&mut self, least: i64, greatest: i64, count: usize) -> bool {
        let place = |value: i64| value.wrapping_sub(self.base) as u64;
        if place(least) <= place(greatest) && place(greatest) < self.near.len() as u64 {
            return true;
        }
        let span = greatest.abs_diff(least);
        if span > 4 * count as u64 {
            return false;
        }
        self.base = least.wrapping_sub(span as i64 / 8);
        self.near.clear();
        self.near.resize((span + span / 4 + 1) as usize, UNKNOWN);
        true
    }

    #[inline]
    pub fn of_covered<const WIDTH: usize>(&mut self, values: impl Iterator<Item = i64>, numbers: &mut Vec<u32>) {
        let (mut near, base) = (std::mem::take(&mut self.near), self.base);
        numbers.extend(values.map(|value| {
            let number = &mut near[value.wrapping_sub(base) as usize];
            if *number == UNKNOWN {
                *number = self.of_word::<WIDTH>(value as u64);
            }
            *number
        }));
        self.near = near;
    }

    /// Appends the numbers of the texts at these starts and of these lengths.
    pub fn of_texts(&mut self, bytes: &[u8], spans: impl Iterator<Item = (usize, usize)>, numbers: &mut Vec<u32>) {
        const MASKS: [u8; 48] = {
            let mut masks = [0; 48];
            let mut at = 0;
            while at < 24 {
                masks[at] = 0xFF;
                at += 1;
            }
            masks
        };
        let mut recent = std::mem::take(&mut self.recent);
        recent.resize(RECENT_TEXTS, ([u64::MAX; 3], UNKNOWN));
        let words =
            |bytes: &[u8; 24]| -> [u64; 3] { std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at])) };
        numbers.extend(spans.map(|(start, length)| {
            let rest = &bytes[start..];
            let mask = 23usize.checked_sub(length).and_then(|unused| MASKS[unused + 1..].first_chunk());
            let Some((text, mask)) = rest.first_chunk().zip(mask) else { return self.of_bytes(rest, length) };
            let ([a, b, c], mask) = (words(text), words(mask));
            let key = [a & mask[0], b & mask[1], c & mask[2] | (length as u64) << 56];
            let (known, number) = &mut recent
                [(spread(key[0] ^ key[1].rotate_left(19) ^ key[2].rotate_left(38)) >> 32) as usize % RECENT_TEXTS];
            if *known != key {
                (*known, *number) = (key, self.of_bytes(rest, length));
            }
            *number
        }));
        self.recent = recent;
    }

    /// The number of the first `length` bytes of `rest`.
    fn of_bytes(&mut self, rest: &[u8], length: usize) -> u32 {
        const LONG: u64 = 0xFF << 56;
        let value = &rest[..length];
        let fingerprint = match rest.first_chunk() {
            _ if length > 7 => xxhash_rust::xxh3::xxh3_64(value) | LONG,
            Some(word) => u64::from_le_bytes(*word) & ((1 << (8 * length)) - 1) | (length as u64) << 56,
            None => value.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)) | (length as u64) << 56,
        };
        let header = (length as u32).to_le_bytes();
        let is_same = |number: u32| {
            let stored = &self.plain[self.starts[number as usize]..];
            stored.starts_with(&header) && &stored[4..4 + length] == value
        };
        match self
            .numbers
            .find(spread(fingerprint), |&(known, number)| known == fingerprint && (length <= 7 || is_same(number)))
        {
            Some(&(_, number)) => number,
            None => self.add(fingerprint, [&header, value]),
        }
    }

    /// A value as a plain page has it.
    pub fn value(&self, number: u32) -> &[u8] {
        &self.plain
            [self.starts[number as usize]..self.starts.get(number as usize + 1).map_or(self.plain.len(), |end| *end)]
    }

    /// Writes a data page's numbers: their width in bits, then one run of them.
    pub fn write_numbers(&self, numbers: &[u32], out: &mut Vec<u8>) {
        let width = (usize::BITS - self.len().saturating_sub(1).leading_zeros()).max(1) as usize;
        out.push(width as u8);
        if let Some(first) = numbers.first().filter(|first| numbers.iter().all(|number| number == *first)) {
            return write_repeated(numbers.len(), &first.to_le_bytes()[..width.div_ceil(8)], out);
        }
        write_packed_header(numbers.len(), out);
        let end = out.len() + numbers.len().div_ceil(8) * width;
        let (mut word, mut bits) = (0u64, 0);
        for &number in numbers {
            word |= u64::from(number) << bits;
            bits += width;
            if bits >= 32 {
                out.extend_from_slice(&(word as u32).to_le_bytes());
                (word, bits) = (word >> 32, bits - 32);
            }
        }
        out.extend_from_slice(&word.to_le_bytes());
        out.resize(end, 0);
    }
}

fn write_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// A run of one value, in Parquet's hybrid of runs and packed bits.
pub fn write_repeated(count: usize, value: &[u8], out: &mut Vec<u8>) {
    write_varint(count << 1, out);
    out.extend_from_slice(value);
}

/// Starts a run of packed values. They follow in whole groups of eight.
pub fn write_packed_header(count: usize, out: &mut Vec<u8>) {
    write_varint(count.div_ceil(8) << 1 | 1, out);
}
