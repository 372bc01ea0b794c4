//! Exact conversion between any two types.

use arrow::array::ArrayRef;

use super::Misfit;
use crate::text::numbers::POWERS_OF_TEN;
use crate::text::times::{self, DateOrder};
use crate::{Cells, ColumnBuilder, ColumnView, Result, Type, text};

pub fn cast(array: &ArrayRef, from: Type, to: Type, misfits: &mut Vec<Misfit>) -> Result<ArrayRef> {
    let (view, mut builder, mut spelled) = (ColumnView::new(array, from), ColumnBuilder::new(to), Vec::new());
    for row in 0..array.len() {
        if view.is_null(row) {
            builder.push_null();
            continue;
        }
        let pushed = match (view.cells, to) {
            (Cells::Decimal(values, scale), _) if to.digits().is_some() => rescale(values[row], scale, &mut builder),
            _ if (from.is_integer() || from == Type::Bool) && to.digits().is_some() => {
                view.ordinal(row).and_then(|value| rescale(value.into(), 0, &mut builder))
            }
            (Cells::Timestamp(values) | Cells::Instant(values), Type::Timestamp | Type::Instant) => {
                builder.push_i64(values[row]);
                Some(())
            }
            (Cells::Text(..), Type::Binary) => {
                builder.push_bytes(view.bytes(row));
                Some(())
            }
            (Cells::Text(..), _) if to.is_number() && is_code(view.bytes(row)) => None,
            (Cells::Text(..), _) => text::push(&mut builder, view.bytes(row), None),
            _ => {
                spelled.clear();
                view.write_text(row, &mut spelled);
                text::push(&mut builder, &spelled, None)
            }
        };
        if pushed.is_none() {
            builder.push_null();
            misfits.push((row, reason(&view, row, to)));
        }
    }
    builder.finish()
}

/// Leading zeros, as in a postcode, are part of the value.
fn is_code(text: &[u8]) -> bool {
    matches!(text.trim_ascii(), [b'0', b'0'..=b'9', ..])
}

fn rescale(unscaled: i128, scale: u8, builder: &mut ColumnBuilder) -> Option<()> {
    let wanted = builder.ty().digits()?.1 as u8;
    let factor = POWERS_OF_TEN[usize::from(wanted.abs_diff(scale))];
    let value = match wanted.cmp(&scale) {
        std::cmp::Ordering::Equal => unscaled,
        std::cmp::Ordering::Greater => unscaled.checked_mul(factor)?,
        std::cmp::Ordering::Less => (unscaled % factor == 0).then(|| unscaled / factor)?,
    };
    match builder.ty() {
        Type::Int16 => builder.push_i32(i16::try_from(value).ok()?.into()),
        Type::Int32 => builder.push_i32(value.try_into().ok()?),
        Type::Int64 => builder.push_i64(value.try_into().ok()?),
        Type::Decimal(precision, _) if value.abs() < POWERS_OF_TEN[usize::from(precision)] => {
            builder.push_decimal(value)
        }
        _ => return None,
    }
    Some(())
}

fn reason(view: &ColumnView, row: usize, to: Type) -> String {
    let reads_as = |order| times::parse_moment(view.bytes(row).trim_ascii(), Some(order)).is_some();
    if to.has_date()
        && (reads_as(DateOrder::Dmy) || reads_as(DateOrder::Mdy))
        && view.bytes(row).get(4).is_some_and(|byte| !b"-/.".contains(byte))
    {
        return format!("{} may have its day or its month first; `date_order` (dmy or mdy) decides", view.shown(row));
    }
    if to.is_number() && is_code(view.bytes(row)) {
        return format!("{} would lose its leading zeros as {to}; a cast in `select` allows that", view.shown(row));
    }
    format!("{} cannot be stored exactly as {to}", view.shown(row))
}
