//! Hash keys and hash diffs. Each part has its length before it, so no two lists of values give one input.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use sha2::{Digest, Sha256};
use towpath_core::{Column, ColumnView, Limits, Result, Table, Type};

pub fn column(name: &str) -> Column {
    Column { limits: Limits { max_chars: Some(64), ..Limits::default() }, ..Column::new(name, Type::Text) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nulls {
    /// The hash is NULL too.
    Spread,
    /// A NULL is written as `-`.
    Mark,
    /// Each value follows its column's name, and a NULL is left out, so that a new column changes no hash.
    Omit,
}

fn write_part(text: &[u8], input: &mut Vec<u8>) {
    let _ = write!(input, "{}:", text.len());
    input.extend_from_slice(text);
}

pub fn hashes(rows: &RecordBatch, table: &Table, names: &[String], nulls: Nulls) -> Result<ArrayRef> {
    let part = |name: &String| {
        table
            .require(name)
            .map(|at| (ColumnView::new(rows.column(at), table.columns[at].ty), &table.columns[at], name.to_lowercase()))
    };
    let mut parts = names.iter().map(part).collect::<Result<Vec<_>>>()?;
    if nulls == Nulls::Omit {
        parts.sort_by(|a, b| a.2.cmp(&b.2));
    }
    let (mut hashes, mut input, mut text, mut digits) =
        (StringBuilder::with_capacity(rows.num_rows(), 64 * rows.num_rows()), Vec::new(), Vec::new(), [0; 64]);
    for row in 0..rows.num_rows() {
        input.clear();
        for (view, column, name) in &parts {
            if view.is_null(row) {
                input.extend((nulls != Nulls::Omit).then_some(b'-'));
                continue;
            }
            text.clear();
            view.write_text(row, &mut text);
            // Neither a number's scale nor a text's padding is part of its value.
            let has_decimals = view.ty.is_number() && text.contains(&b'.') && !text.iter().any(u8::is_ascii_alphabetic);
            while text
                .pop_if(|last| (has_decimals && *last == b'0') || (column.limits.padded && *last == b' '))
                .is_some()
            {}
            text.pop_if(|last| has_decimals && *last == b'.');
            (nulls == Nulls::Omit).then(|| write_part(name.as_bytes(), &mut input));
            write_part(&text, &mut input);
        }
        let is_known = nulls != Nulls::Spread || parts.iter().all(|(view, ..)| !view.is_null(row));
        hashes.append_option(
            hex::encode_to_slice(Sha256::digest(&input), &mut digits)
                .ok()
                .filter(|()| is_known)
                .and_then(|()| str::from_utf8(&digits).ok()),
        );
    }
    Ok(Arc::new(hashes.finish()))
}
