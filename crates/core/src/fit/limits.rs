//! Finds the values that a column of the right type would still refuse, cut or round.

use arrow::array::ArrayRef;

use super::Misfit;
use crate::text::{json, numbers, times};
use crate::{Cells, Column, ColumnView, Type};

pub fn check(array: &ArrayRef, column: &Column, misfits: &mut Vec<Misfit>) {
    let (view, limits) = (ColumnView::new(array, column.ty), &column.limits);
    let mut each = |fault: &mut dyn FnMut(usize) -> Option<String>| {
        misfits.extend((0..array.len()).filter(|&row| !view.is_null(row)).filter_map(|row| Some((row, fault(row)?))));
    };
    let mut buffer = Vec::new();
    let mut spelled = |row: usize, test: &dyn Fn(&[u8]) -> bool| {
        buffer.clear();
        view.write_text(row, &mut buffer);
        test(&buffer)
    };
    let system = column.native.as_ref().map_or("the target", |native| native.system);

    if let Cells::Text(offsets, bytes) = view.cells {
        if let Some(most) = limits.max_chars.map(|most| most as usize)
            && offsets.windows(2).map(|pair| pair[1] - pair[0]).max().is_some_and(|longest| longest as usize > most)
        {
            each(&mut |row| {
                let chars = view.bytes(row).iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
                (chars > most)
                    .then(|| format!("{} has {chars} characters, and the column holds {most}", view.shown(row)))
            });
        }
        if limits.no_nul && memchr::memchr(0, bytes).is_some() {
            each(&mut |row| {
                view.bytes(row).contains(&0).then(|| format!("the text holds a NUL byte, which {system} cannot store"))
            });
        }
        if limits.no_nul && column.ty == Type::Json && memchr::memmem::find(bytes, br"\u0000").is_some() {
            each(&mut |row| {
                holds_nul(view.bytes(row)).then(|| format!("the JSON holds a NUL, which {system} cannot store"))
            });
        }
        if let Some(labels) = &limits.labels {
            each(&mut |row| {
                let (value, mut labels) = (view.bytes(row), labels.iter().map(String::as_bytes));
                let mut members = value.split(|&byte| limits.is_set && byte == b',');
                let is_known = members.all(|member| labels.any(|label| label == member));
                (!is_known).then(|| format!("{} is not spelled as the column's labels are", view.shown(row)))
            });
        }
        if limits.parses_numbers {
            each(&mut |row| {
                is_respelled(view.bytes(row)).then(|| format!("{system} would turn {} into a number", view.shown(row)))
            });
        }
    }
    if let Some(length) = limits.exact_bytes {
        each(&mut |row| {
            (view.bytes(row).len() != length as usize).then(|| format!("the column holds exactly {length} bytes"))
        });
    }
    if limits.no_short_years {
        each(&mut |row| {
            view.ordinal(row)
                .filter(|year| (1..100).contains(year))
                .map(|year| format!("{year} would be taken for another year"))
        });
    }
    if let Some((precision, scale)) = limits.digits {
        let fits = |text: &[u8]| numbers::Digits::parse(text).is_none_or(|number| number.fits(precision, scale));
        each(&mut |row| {
            (!spelled(row, &fits)).then(|| format!("{} does not fit ({precision},{scale}) digits", view.shown(row)))
        });
    }
    if let Some(digits) = limits.fraction_digits.filter(|&digits| digits < 6) {
        each(&mut |row| {
            let micros = view.ordinal(row).or_else(|| times::parse_duration(view.bytes(row)))?;
            (micros % 10i64.pow(6 - digits) != 0).then(|| {
                format!("{} would be rounded: the column keeps {digits} decimals of a second", view.shown(row))
            })
        });
    }
    if limits.no_nan || limits.no_infinity {
        each(&mut |row| {
            let value = match view.cells {
                Cells::Float32(values) => values[row].into(),
                Cells::Float64(values) => values[row],
                _ if numbers::is_special(view.bytes(row)) => view.text(row)?.parse().ok()?,
                _ => return None,
            };
            (if f64::is_nan(value) { limits.no_nan } else { limits.no_infinity && value.is_infinite() })
                .then(|| format!("{system} cannot store {value} in this column"))
        });
    }
    if limits.machine_numbers {
        let is_kept =
            |token: &[u8]| !matches!(token.first(), Some(b'-' | b'0'..=b'9')) || numbers::is_machine_number(token);
        let all_kept = |text: &[u8]| json::tokens(text).all(is_kept);
        let is_short = |row: usize| match view.cells {
            Cells::Decimal(values, scale) => numbers::short_decimal_as_float(values[row], scale).is_some(),
            _ => view.ty.is_integer(),
        };
        each(&mut |row| {
            (!is_short(row) && !spelled(row, &all_kept)).then(|| format!("{system} would round {}", view.shown(row)))
        });
    }
}

fn holds_nul(document: &[u8]) -> bool {
    json::tokens(document).any(|token| serde_json::from_slice::<String>(token).is_ok_and(|text| text.contains('\0')))
}

/// Whether text is a number that would not come back as it is spelled.
fn is_respelled(text: &[u8]) -> bool {
    let Some(number) = numbers::Digits::parse(text.trim_ascii()) else { return false };
    let mut normal = Vec::new();
    number.write_normal(&mut normal);
    normal != text || !numbers::is_machine_number(text)
}
