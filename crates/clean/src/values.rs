//! Small things that rules do with whole columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, StringBuilder};
use towpath_core::fit::{self, Misfit};
use towpath_core::text::numbers::Digits;
use towpath_core::{Cells, ColumnView, Result, Type};
use xxhash_rust::xxh3::xxh3_128;

pub fn as_text(array: &ArrayRef, ty: Type) -> Result<StringArray> {
    if ty != Type::Binary {
        return Ok(fit::convert(array, ty, Type::Text, &mut Vec::new())?.as_string().clone());
    }
    let view = ColumnView::new(array, ty);
    Ok((0..array.len()).map(|row| view.text(row)).collect())
}

/// What a rule makes of one text, which it may have written to its buffer. An error says what is wrong, after the value.
pub enum Made<'a> {
    Text(&'a str),
    Written,
    Null,
    Failed(String),
}

/// A value that fails stays as it is.
pub fn map_text(
    array: &StringArray,
    misfits: &mut Vec<Misfit>,
    make: impl for<'a> Fn(&'a str, &mut String) -> Made<'a>,
) -> ArrayRef {
    let (mut made, mut buffer) = (StringBuilder::with_capacity(array.len(), array.values().len()), String::new());
    for (row, text) in array.iter().enumerate() {
        buffer.clear();
        match text.map_or(Made::Null, |text| make(text, &mut buffer)) {
            Made::Text(text) => made.append_value(text),
            Made::Written => made.append_value(&buffer),
            Made::Null => made.append_null(),
            Made::Failed(why) => {
                misfits.push((row, format!("{} {why}", towpath_core::text::shown(array.value(row)))));
                made.append_option(text);
            }
        }
    }
    Arc::new(made.finish())
}

pub fn with_nulls(array: &ArrayRef, rows: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    let mut is_null = vec![false; array.len()];
    rows.for_each(|row| is_null[row] = true);
    Ok(arrow::compute::nullif(array, &BooleanArray::from(is_null))?)
}

/// A hash of a row's values that is long enough to stand for them, whatever their types.
pub fn identity(views: &[ColumnView], row: usize, buffer: &mut Vec<u8>) -> u128 {
    buffer.clear();
    for view in views {
        let start = buffer.len();
        (!view.is_null(row)).then(|| view.write_plain(row, buffer));
        buffer.extend_from_slice(&(((buffer.len() - start) as u32) << 1 | u32::from(view.is_null(row))).to_le_bytes());
    }
    xxh3_128(buffer)
}

/// The value of a key of one integer, if a bitmap can hold it. Most keys are such, and need no hash.
#[inline]
pub fn small_number(views: &[ColumnView], row: usize) -> Option<u32> {
    match views {
        [view] if view.ty.is_integer() => view.ordinal(row)?.try_into().ok(),
        [
            view @ ColumnView {
                cells: Cells::Text(..) | Cells::Decimal(..) | Cells::Float32(_) | Cells::Float64(_),
                ..
            },
        ] => {
            let text = if view.ty == Type::Text {
                str::from_utf8(view.bytes(row)).ok()?.into()
            } else {
                std::borrow::Cow::from(view.plain(row)?)
            };
            text.parse().ok().filter(|_| is_integer(&text))
        }
        _ => None,
    }
}

/// Whether a text is an integer that would be written so again.
pub fn is_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    (text == "0" || digits.starts_with(|first: char| ('1'..='9').contains(&first))) && text.parse::<i64>().is_ok()
}

pub fn is_number(text: &str) -> bool {
    Digits::parse(text.as_bytes()).is_some()
}

pub fn views<'a>(arrays: &'a [ArrayRef], types: &[Type]) -> Vec<ColumnView<'a>> {
    arrays.iter().zip(types).map(|(array, ty)| ColumnView::new(array, *ty)).collect()
}
