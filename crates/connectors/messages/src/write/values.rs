//! The spellings that several formats share.

use base64::prelude::{BASE64_STANDARD, Engine};
use towpath_core::text::json::write_string;
use towpath_core::text::numbers::write_java_float;
use towpath_core::{Cells, ColumnView};

/// A member's name, and the colon.
pub fn name(name: &str) -> Vec<u8> {
    let mut spelled = Vec::new();
    write_string(name.as_bytes(), &mut spelled);
    spelled.push(b':');
    spelled
}

/// An object of the columns for which `value` writes one.
#[inline]
pub fn object(
    names: &[Vec<u8>],
    columns: impl IntoIterator<Item = usize>,
    out: &mut Vec<u8>,
    mut value: impl FnMut(usize, &mut Vec<u8>) -> bool,
) {
    out.push(b'{');
    for at in columns {
        let start = out.len();
        out.extend_from_slice(&names[at]);
        if value(at, out) { out.push(b',') } else { out.truncate(start) }
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

#[inline]
pub fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

pub fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    quoted(out, |out| out.extend(BASE64_STANDARD.encode(bytes).bytes()));
}

/// As a Java program prints it. Says whether that is a JSON number.
#[inline]
pub fn number(view: &ColumnView, row: usize, out: &mut Vec<u8>) -> bool {
    let start = out.len();
    match view.cells {
        Cells::Float32(values) if values[row].is_finite() => write_java_float(values[row], out),
        Cells::Float64(values) if values[row].is_finite() => write_java_float(values[row], out),
        _ => view.write_text(row, out),
    }
    out[start..].last().is_some_and(u8::is_ascii_digit)
}

/// The same, with NaN and the infinities in quotes.
#[inline]
pub fn json_number(view: &ColumnView, row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    if !number(view, row, out) {
        out.insert(start, b'"');
        out.push(b'"');
    }
}

/// Gives the time that was written from `start` on so many digits after its seconds, if it has fewer.
pub fn pad_fraction(start: usize, digits: Option<u32>, out: &mut Vec<u8>) {
    let Some(digits @ 1..) = digits else { return };
    let point = out[start..].iter().position(|&byte| byte == b'.').map_or(out.len(), |at| start + at);
    out.extend((point == out.len()).then_some(b'.'));
    out.resize(out.len().max(point + 1 + digits as usize), b'0');
}
