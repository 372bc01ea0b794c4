//! Values in the one form in which a source's and a target's can be compared.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};

use crate::prints::hash_rows;
use crate::text::json;
use crate::text::numbers::Digits;
use crate::{Column, ColumnBuilder, ColumnView, Result, Table, Type};

pub struct Normal {
    pub values: ArrayRef,
    pub ty: Type,
    /// The values that could not be converted, as their text.
    pub misfits: Option<ArrayRef>,
}

impl Normal {
    /// Converts an array of type `ty` for `column`, and gives one spelling to values that a target may respell.
    pub fn new(array: &ArrayRef, ty: Type, column: &Column) -> Result<Self> {
        let mut misfits = Vec::new();
        let mut values = super::convert(array, ty, column.ty, &mut misfits)?;
        if matches!(column.ty, Type::Json | Type::Numeric) || (column.limits.padded && column.ty == Type::Text) {
            let mut builder = ColumnBuilder::new(column.ty);
            for text in values.as_string::<i32>() {
                match (text, column.ty) {
                    (None, _) => builder.push_null(),
                    (Some(text), Type::Json) => builder.push_with(|out| json::write_normal(text, out)),
                    (Some(text), Type::Numeric) if let Some(number) = Digits::parse(text.as_bytes()) => {
                        builder.push_with(|out| number.write_normal(out))
                    }
                    (Some(text), _) => builder.push_bytes(text.trim_end_matches(' ').as_bytes()),
                }
            }
            values = builder.finish()?;
        }
        let misfits = (!misfits.is_empty()).then(|| {
            let (view, mut texts) = (ColumnView::new(array, ty), vec![None; array.len()]);
            misfits.iter().for_each(|(row, _)| texts[*row] = view.text(*row));
            Arc::new(StringArray::from(texts)) as ArrayRef
        });
        Ok(Self { values, ty: column.ty, misfits })
    }

    pub fn slice(&self, row: usize) -> Self {
        let misfits = self.misfits.as_ref().map(|misfits| misfits.slice(row, 1));
        Self { values: self.values.slice(row, 1), ty: self.ty, misfits }
    }
}

/// A hash of each row.
pub fn hash_normal(columns: &[Normal], rows: usize) -> Vec<u64> {
    let views: Vec<_> = columns.iter().map(|column| ColumnView::new(&column.values, column.ty)).collect();
    let mut hashes = hash_rows(&views, rows);
    for misfits in columns.iter().filter_map(|column| column.misfits.as_ref()) {
        let marks = hash_rows(&[ColumnView::new(misfits, Type::Text)], rows);
        (0..rows)
            .filter(|&row| misfits.is_valid(row))
            .for_each(|row| hashes[row] = hashes[row].rotate_left(1) ^ marks[row]);
    }
    hashes
}

/// A hash of each row of `table`, by its values in the columns of these names, compared in their types.
pub fn hash_as(rows: &RecordBatch, table: &Table, columns: &[Column]) -> Result<Vec<u64>> {
    let normal = columns.iter().map(|column| {
        let at = table.require(&column.name)?;
        Normal::new(rows.column(at), table.columns[at].ty, column)
    });
    Ok(hash_normal(&normal.collect::<Result<Vec<_>>>()?, rows.num_rows()))
}
