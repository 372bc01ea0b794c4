//! CSV and TSV. An empty field is NULL, and `""` is the empty string.

mod header;
mod read;
mod sniff;
mod tokens;

pub use sniff::sniff;
use towpath_core::{Cells, ColumnView};

pub fn write_header<'a>(names: impl Iterator<Item = &'a str>, separator: u8, out: &mut Vec<u8>) {
    for name in names {
        write_text(name.as_bytes(), separator, out);
        out.push(separator);
    }
    out.pop();
    out.push(b'\n');
}

pub fn write_row(columns: &[ColumnView], row: usize, separator: u8, out: &mut Vec<u8>) {
    for column in columns {
        match column.cells {
            _ if column.is_null(row) => {}
            Cells::Text(..) if columns.len() == 1 => write_alone(column.bytes(row), separator, out),
            Cells::Text(..) => write_text(column.bytes(row), separator, out),
            // No number or date holds one of the usual separators.
            _ if b",;|\t".contains(&separator) => column.write_text(row, out),
            _ => write_text(column.text(row).unwrap_or_default().as_bytes(), separator, out),
        }
        out.push(separator);
    }
    out.pop();
    out.push(b'\n');
}

/// In a file of one column, a reader may take any of the usual separators for the file's.
fn write_alone(text: &[u8], separator: u8, out: &mut Vec<u8>) {
    write_text(text, text.iter().copied().find(|byte| b",;|\t".contains(byte)).unwrap_or(separator), out);
}

fn write_text(text: &[u8], separator: u8, out: &mut Vec<u8>) {
    let is_plain = |byte: u8| (byte != separator) & (byte != b'"') & (byte != b'\n') & (byte != b'\r');
    if text.first().is_some_and(|&first| first != b' ') && text.iter().fold(true, |plain, &byte| plain & is_plain(byte))
    {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for piece in text.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|&&byte| byte == b'"'));
    }
    out.push(b'"');
}
