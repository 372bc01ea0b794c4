//! MySQL's binary JSON, as the text that SELECT gives for it.

use std::io::Write;

use base64::Engine;

use super::values::{packed_stamp, write_decimal};
use crate::packets::{take_number, take_string};

/// The server refuses documents that are deeper than 100.
const DEEPEST: usize = 128;
const LARGE_ARRAY: u8 = 3;

/// A value. A container is opened only to be written, or to be changed by a difference.
enum Node<'a> {
    Closed(u8, &'a [u8]),
    /// Whether it is an object, and its members. An array's have no keys.
    Open(bool, Vec<(Vec<u8>, Node<'a>)>),
}

/// Writes a document, after any differences that a partial update logged for it.
pub fn write(document: &[u8], mut differences: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // What a NOT NULL column holds until it is given a value.
    let mut root = node(document).unwrap_or(Node::Closed(4, &[0]));
    while let Some(&action) = differences.split_off_first() {
        let path = take_string(&mut differences)?.strip_prefix(b"$")?;
        let value = if action == 2 { None } else { Some(node(take_string(&mut differences)?)?) };
        root.change(path, action == 1, value)?;
    }
    root.write(0, out)
}

fn node(bytes: &[u8]) -> Option<Node<'_>> {
    bytes.split_first().map(|(&kind, rest)| Node::Closed(kind, rest))
}

/// Gives `each` the key and the value of each member of a container.
fn members<'a>(kind: u8, bytes: &'a [u8], mut each: impl FnMut(&'a [u8], Node<'a>) -> Option<()>) -> Option<()> {
    let (width, is_object) = (if kind & 1 == 1 { 4 } else { 2 }, kind < 2);
    let count = take_number(&mut &*bytes, width)? as usize;
    let (mut keys, mut values) =
        bytes.get(2 * width..)?.split_at_checked(if is_object { count * (width + 2) } else { 0 })?;
    for _ in 0..count {
        let mut key =
            || bytes.get(take_number(&mut keys, width)? as usize..)?.get(..take_number(&mut keys, 2)? as usize);
        let key = if is_object { key()? } else { &[] };
        let (&kind, mut slot) = values.split_off(..1 + width)?.split_first()?;
        let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
        each(
            key,
            Node::Closed(kind, if is_inline { slot } else { bytes.get(take_number(&mut slot, width)? as usize..)? }),
        )?;
    }
    Some(())
}

impl<'a> Node<'a> {
    /// With no `value`, removes what is at the path.
    fn change(&mut self, path: &[u8], inserts: bool, value: Option<Self>) -> Option<()> {
        let Some((&step, rest)) = path.split_first() else { return value.map(|value| *self = value) };
        if let Self::Closed(kind @ ..=LARGE_ARRAY, bytes) = *self {
            let mut opened = Vec::new();
            members(kind, bytes, |key, value| Some(()).inspect(|()| opened.push((key.to_vec(), value))))?;
            *self = Self::Open(kind < 2, opened);
        }
        let Self::Open(_, members) = self else { return None };
        let (key, at, rest) = if step == b'[' {
            let (index, rest) = rest.split_at(rest.iter().position(|&byte| byte == b']')?);
            (Vec::new(), str::from_utf8(index).ok()?.parse::<usize>().ok()?.min(members.len()), &rest[1..])
        } else {
            let mut quoted = serde_json::Deserializer::from_slice(rest).into_iter::<String>();
            let (key, end) = match rest.first()? {
                b'"' => (quoted.next()?.ok()?.into_bytes(), quoted.byte_offset()),
                _ => rest.split(|byte| b".[".contains(byte)).next().map(|key| (key.to_vec(), key.len()))?,
            };
            // Members are ordered by the length of their keys first.
            let at = members.partition_point(|(own, _)| (own.len(), own) < (key.len(), &key));
            (key, at, &rest[end..])
        };
        match value {
            Some(value) if rest.is_empty() && inserts => members.insert(at, (key, value)),
            None if rest.is_empty() && at < members.len() => drop(members.remove(at)),
            value => members.get_mut(at)?.1.change(rest, inserts, value)?,
        }
        Some(())
    }

    fn write(&self, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        let is_object = match *self {
            Self::Closed(kind @ 4.., bytes) => return write_scalar(kind, bytes, out),
            Self::Closed(kind, _) => kind < 2,
            Self::Open(is_object, _) => is_object,
        };
        out.push(if is_object { b'{' } else { b'[' });
        let start = out.len();
        let mut member = |key: &[u8], value: &Node| {
            if out.len() > start {
                out.extend_from_slice(b", ");
            }
            if is_object {
                write_string(key, out);
                out.extend_from_slice(b": ");
            }
            value.write(Some(depth + 1).filter(|&depth| depth < DEEPEST)?, out)
        };
        match self {
            Self::Closed(kind, bytes) => members(*kind, bytes, |key, value| member(key, &value))?,
            Self::Open(_, members) => members.iter().try_for_each(|(key, value)| member(key, value))?,
        }
        out.push(if is_object { b'}' } else { b']' });
        Some(())
    }
}

/// Bytes behind a length of seven bits to a byte.
fn counted(mut bytes: &[u8]) -> Option<&[u8]> {
    let digits = bytes.split_off(..=bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?)?;
    bytes.get(..digits.iter().rev().fold(0, |sum, &digit| sum << 7 | usize::from(digit & 0x7F)))
}

fn write_scalar(kind: u8, mut bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match kind {
        4 => out.extend_from_slice(["null", "true", "false"].get(usize::from(*bytes.first()?))?.as_bytes()),
        5..=10 => {
            let width = 2 << ((kind - 5) / 2);
            let unused = if kind % 2 == 1 { 128 - 8 * width } else { 0 };
            write!(out, "{}", i128::from(take_number(&mut bytes, width)?) << unused >> unused).ok()?;
        }
        11 => write_double(f64::from_bits(take_number(&mut bytes, 8)?), out)?,
        12 => write_string(counted(bytes)?, out),
        15 => write_opaque(*bytes.first()?, counted(&bytes[1..])?, out)?,
        _ => return None,
    }
    Some(())
}

fn write_double(value: f64, out: &mut Vec<u8>) -> Option<()> {
    let scientific = format!("{value:e}");
    let (digits, exponent) = scientific.split_once('e')?;
    let (digits, exponent) = (digits.bytes().filter(u8::is_ascii_digit).count() as i32, exponent.parse::<i32>().ok()?);
    match exponent {
        _ if exponent < -15 || (exponent >= 15 && digits <= exponent + 1) => out.write_all(scientific.as_bytes()),
        _ if value.fract() == 0.0 => write!(out, "{value}.0"),
        _ => write!(out, "{value}"),
    }
    .ok()
}

/// A value of one of the server's own types.
fn write_opaque(ty: u8, mut bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if let (246, [precision, scale, digits @ ..]) = (ty, bytes) {
        return write_decimal(digits, *precision, *scale, out);
    }
    if !matches!(ty, 7 | 10..=12) {
        let encoded = base64::prelude::BASE64_STANDARD.encode(bytes);
        let lines: Vec<_> = encoded.as_bytes().chunks(76).collect();
        write_string(&[format!("base64:type{ty}:").as_bytes(), &lines.join(&b'\n')].concat(), out);
        return Some(());
    }
    let packed = take_number(&mut bytes, 8)? as i64;
    let (whole, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xFF_FFFF);
    let (date, rest) =
        (packed_stamp(whole, 0).spelled(false), format!("{:02}:{:02}.{micros:06}", whole >> 6 & 63, whole & 63));
    match ty {
        10 => write!(out, "\"{date}\""),
        11 => write!(out, "\"{}{:02}:{rest}\"", if packed < 0 { "-" } else { "" }, whole >> 12),
        _ => write!(out, "\"{date} {:02}:{rest}\"", whole >> 12 & 31),
    }
    .ok()
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        match b"\"\\\x08\x0C\n\r\t".iter().position(|&special| special == byte) {
            Some(at) => out.extend_from_slice(&[b'\\', b"\"\\bfnrt"[at]]),
            None if byte < b' ' => _ = write!(out, "\\u{byte:04x}"),
            None => out.push(byte),
        }
    }
    out.push(b'"');
}
