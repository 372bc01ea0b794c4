use towpath_core::text::json::ObjectWriter;
use towpath_core::{ColumnView, Table};

use crate::Format;
use crate::text::Render;

pub struct Objects {
    writer: ObjectWriter,
    is_array: bool,
}

impl Objects {
    pub fn new(table: &Table, format: Format) -> Self {
        Self { writer: ObjectWriter::new(table.column_names()), is_array: format == Format::Json }
    }
}

impl Render for Objects {
    fn frame(&self) -> [&[u8]; 3] {
        if self.is_array { [b"[", b",", b"\n]\n"] } else { [b""; 3] }
    }

    fn rows(&self, columns: &[ColumnView], rows: usize, out: &mut Vec<u8>) -> Option<()> {
        for row in 0..rows {
            out.extend(self.is_array.then_some(b'\n'));
            self.writer.write(columns, row, out);
            out.push(if self.is_array { b',' } else { b'\n' });
        }
        out.pop_if(|_| self.is_array);
        Some(())
    }
}
