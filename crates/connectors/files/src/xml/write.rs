//! Writes each row as an element, with one element in it for each column.

use towpath_core::{Cells, ColumnView, Error, Result, Table};

use super::names::escape;
use crate::FileOptions;
use crate::text::Render;

/// From the root to the rows.
pub fn row_path(options: &FileOptions) -> String {
    let given = options.row_path.as_deref().unwrap_or("row").trim_matches('/');
    if given.contains('/') { format!("/{given}") } else { format!("/rows/{given}") }
}

pub struct Elements {
    head: String,
    end: String,
    row: [String; 2],
    /// Each column's opening tag, its closing tag, and its element for NULL.
    columns: Vec<[String; 3]>,
}

impl Elements {
    pub fn new(table: &Table, options: &FileOptions) -> Result<Self> {
        let path = row_path(options);
        let mut steps: Vec<_> = path.split('/').skip(1).collect();
        if steps.iter().any(|step| step.is_empty() || escape(step) != *step) {
            return Err(Error::usage(
                "the `row_path` of a file to write is plain names with slashes between, such as orders/order",
            ));
        }
        let row = steps.pop().unwrap_or_default();
        let mut head = format!("<?xml version=\"1.0\" encoding=\"{}\"?>\n", options.encoding()?.name());
        for (at, step) in steps.iter().enumerate() {
            head += &format!(
                "<{step}{}>\n",
                if at == 0 { " xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\"" } else { "" }
            );
        }
        let tags = |name: String| [format!("<{name}>"), format!("</{name}>"), format!("<{name} xsi:nil=\"true\"/>")];
        Ok(Self {
            head,
            end: steps.iter().rev().map(|step| format!("</{step}>\n")).collect(),
            row: [format!("<{row}>"), format!("</{row}>\n")],
            columns: table.column_names().map(escape).map(tags).collect(),
        })
    }
}

fn write_text(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if text.iter().fold(true, |plain, &byte| plain & (byte >= b' ') & !matches!(byte, b'<' | b'>' | b'&' | 0xEF)) {
        out.extend_from_slice(text);
        return Some(());
    }
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'<' => out.extend_from_slice(b"&lt;"),
            b'>' => out.extend_from_slice(b"&gt;"),
            b'&' => out.extend_from_slice(b"&amp;"),
            b'\r' => out.extend_from_slice(b"&#13;"),
            0xEF if matches!(text[at + 1..], [0xBF, 0xBE | 0xBF, ..]) => return None,
            b'\t' | b'\n' | b' '.. => out.push(byte),
            _ => return None,
        }
    }
    Some(())
}

impl Render for Elements {
    fn frame(&self) -> [&[u8]; 3] {
        [self.head.as_bytes(), b"", self.end.as_bytes()]
    }

    fn rows(&self, columns: &[ColumnView], rows: usize, out: &mut Vec<u8>) -> Option<()> {
        for row in 0..rows {
            out.extend_from_slice(self.row[0].as_bytes());
            for (column, [open, close, null]) in columns.iter().zip(&self.columns) {
                if column.is_null(row) {
                    out.extend_from_slice(null.as_bytes());
                    continue;
                }
                out.extend_from_slice(open.as_bytes());
                if let Cells::Text(..) = column.cells {
                    write_text(column.bytes(row), out)?
                } else {
                    column.write_text(row, out)
                }
                out.extend_from_slice(close.as_bytes());
            }
            out.extend_from_slice(self.row[1].as_bytes());
        }
        Some(())
    }

    fn refusal(&self, _: usize, column: &ColumnView, row: usize) -> Option<String> {
        let is_refused = column.ty.is_carried_as_text() && write_text(column.bytes(row), &mut Vec::new()).is_none();
        is_refused.then(|| "holds a control character, which XML cannot".to_owned())
    }
}
