//! The tab-separated text that both PostgreSQL's COPY and MySQL's LOAD DATA read.

use towpath_core::{Cells, ColumnView};

/// Writes the rows. `special` may write a value that is not NULL in its own way, and says if it did.
pub fn write_rows(
    columns: &[ColumnView],
    rows: usize,
    out: &mut Vec<u8>,
    special: impl Fn(&ColumnView, usize, &mut Vec<u8>) -> bool,
) {
    for row in 0..rows {
        for column in columns {
            match column.cells {
                _ if column.is_null(row) => out.extend_from_slice(br"\N"),
                Cells::Text(..) => write_escaped(column.bytes(row), out),
                _ if special(column, row, out) => {}
                _ => column.write_text(row, out),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    if text.iter().fold(true, |plain, &byte| plain & (byte > b'\r') & (byte != b'\\')) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(br"\\"),
            b'\t' => out.extend_from_slice(br"\t"),
            b'\n' => out.extend_from_slice(br"\n"),
            b'\r' => out.extend_from_slice(br"\r"),
            _ => out.push(byte),
        }
    }
}
