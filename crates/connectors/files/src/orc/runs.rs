//! ORC's run-length encodings: of bytes, and the second version's for integers.

use crate::varint;

const LONGEST_RUN: usize = 512;
/// A run must save more than the headers that it adds.
const SHORTEST_RUN: usize = 16;

/// Bits, with the first in a byte's highest place.
pub fn write_bits(bits: impl Iterator<Item = bool>, out: &mut Vec<u8>) {
    let mut bytes = Vec::new();
    for (at, bit) in bits.enumerate() {
        bytes.extend((at % 8 == 0).then_some(0));
        bytes[at / 8] |= u8::from(bit) << (7 - at % 8);
    }
    for piece in bytes.chunks(128) {
        if piece.len() >= 3 && piece.iter().all(|&byte| byte == piece[0]) {
            out.extend([piece.len() as u8 - 3, piece[0]]);
        } else {
            out.push((piece.len() as u8).wrapping_neg());
            out.extend_from_slice(piece);
        }
    }
}

pub fn write_integers(values: &[i64], is_signed: bool, out: &mut Vec<u8>) {
    let stored = |value: i64| (if is_signed { (value << 1) ^ (value >> 63) } else { value }) as u64;
    for block in values.chunks(LONGEST_RUN) {
        let head = |kind: u8, width: u8, out: &mut Vec<u8>| {
            out.extend([kind << 6 | width << 1 | ((block.len() - 1) >> 8) as u8, (block.len() - 1) as u8]);
        };
        let steps = || block.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let ascends =
            block.len() >= SHORTEST_RUN && block.is_sorted() && block[block.len() - 1].checked_sub(block[0]).is_some();
        if !ascends {
            let (code, bits) = width(block.iter().fold(0, |all, &value| all | stored(value)));
            head(1, code, out);
            pack(block.iter().map(|&value| stored(value)), bits, out);
            continue;
        }
        let first = block[1] - block[0];
        let is_even = steps().all(|step| step == first);
        // The first step tells the direction of all, and readers differ on what one of zero tells.
        if first == 0 && !is_even {
            let same = block.iter().take_while(|&&value| value == block[0]).count();
            write_integers(&block[..same - 1], is_signed, out);
            write_integers(&block[same - 1..], is_signed, out);
            continue;
        }
        // The code for one bit means even steps.
        let (code, bits) = width(steps().skip(1).fold(2, |all, step| all | step as u64));
        head(3, if is_even { 0 } else { code }, out);
        varint::write(stored(block[0]).into(), out);
        varint::write_signed(first.into(), out);
        pack(steps().skip(1).filter(|_| !is_even).map(|step| step as u64), bits, out);
    }
}

/// The code and the size of the narrowest width that fills bytes evenly. Such values compress better and unpack sooner.
fn width(all_bits: u64) -> (u8, u32) {
    const WIDTHS: [(u8, u32); 11] =
        [(0, 1), (1, 2), (3, 4), (7, 8), (15, 16), (23, 24), (27, 32), (28, 40), (29, 48), (30, 56), (31, 64)];
    WIDTHS[WIDTHS.partition_point(|&(_, bits)| bits < 64 - all_bits.leading_zeros())]
}

#[inline]
fn pack(values: impl Iterator<Item = u64>, bits: u32, out: &mut Vec<u8>) {
    if bits >= 8 {
        return values.for_each(|value| {
            let end = out.len() + bits as usize / 8;
            out.extend_from_slice(&(value << (64 - bits)).to_be_bytes());
            out.truncate(end);
        });
    }
    let (mut byte, mut room) = (0, 8);
    for value in values {
        room -= bits;
        byte |= (value as u8) << room;
        if room == 0 {
            out.push(std::mem::take(&mut byte));
            room = 8;
        }
    }
    out.extend((room < 8).then_some(byte));
}
