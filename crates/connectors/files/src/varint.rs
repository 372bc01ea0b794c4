//! Integers in seven bits a byte, as Avro and ORC have them.

use std::io::{self, Read};

#[inline]
pub fn write(mut number: u128, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// With the sign in the lowest bit.
#[inline]
pub fn write_signed(number: i128, out: &mut Vec<u8>) {
    write(((number << 1) ^ (number >> 127)) as u128, out);
}

pub fn read(bytes: &mut impl Read) -> io::Result<u64> {
    let (mut number, mut byte) = (0, [0]);
    for shift in (0..64).step_by(7) {
        bytes.read_exact(&mut byte)?;
        number |= u64::from(byte[0] & 0x7F) << shift;
        if byte[0] < 0x80 {
            break;
        }
    }
    Ok(number)
}
