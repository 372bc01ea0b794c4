//! Values to text and back, exactly or not at all.

pub mod json;
pub mod numbers;
pub mod times;

use arrow::array::ArrayRef;

use crate::{ColumnBuilder, ColumnView, Error, Result, Type};
use times::DateOrder;

/// Parses `text` as the builder's type and pushes it. Returns `None`, having pushed nothing, if that
/// would change the value. A time with no zone is taken to be in UTC where a zone is needed.
pub fn push(builder: &mut ColumnBuilder, text: &[u8], order: Option<DateOrder>) -> Option<()> {
    let trimmed = text.trim_ascii();
    let integer = || numbers::parse_decimal(trimmed, 19, 0);
    match builder.ty() {
        Type::Text => builder.push_bytes(text),
        Type::Binary => match text.strip_prefix(b"\\x").and_then(|digits| hex::decode(digits).ok()) {
            Some(bytes) => builder.push_bytes(&bytes),
            None => builder.push_bytes(text),
        },
        Type::Bool => builder.push_i32(parse_bool(trimmed)?.into()),
        Type::Int16 => builder.push_i32(i16::try_from(integer()?).ok()?.into()),
        Type::Int32 => builder.push_i32(integer()?.try_into().ok()?),
        Type::Int64 => builder.push_i64(integer()?.try_into().ok()?),
        Type::Float32 => builder.push_f32(numbers::parse_float(trimmed)?),
        Type::Float64 => builder.push_f64(numbers::parse_float(trimmed)?),
        Type::Decimal(precision, scale) => builder.push_decimal(numbers::parse_decimal(trimmed, precision, scale)?),
        Type::Numeric if numbers::Digits::parse(trimmed).is_some() || numbers::is_special(trimmed) => {
            builder.push_bytes(trimmed);
        }
        Type::Json if json::is_valid(text) => builder.push_bytes(text),
        Type::Numeric | Type::Json => return None,
        Type::Uuid => {
            let uuid = uuid::Uuid::try_parse_ascii(trimmed).ok()?;
            builder.push_bytes(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
        }
        Type::Date => builder.push_i32(times::parse_moment(trimmed, order)?.whole_day()?),
        Type::Timestamp | Type::Instant => builder.push_i64(times::parse_moment(trimmed, order)?.micros),
        Type::Time => builder.push_i64(times::parse_time(trimmed)?),
        Type::Duration => {
            let micros = times::parse_duration(trimmed)?;
            builder.push_with(|out| times::write_duration(micros, out));
        }
    }
    Some(())
}

/// An array of `rows` times the value that `text` spells.
pub fn repeated(text: Option<&str>, ty: Type, rows: usize) -> Result<ArrayRef> {
    let Some(text) = text else { return Ok(arrow::array::new_null_array(&ty.arrow(), rows)) };
    let mut builder = ColumnBuilder::new(ty);
    push(&mut builder, text.as_bytes(), None).ok_or_else(|| Error::failed(format!("{} is no {ty}", shown(text))))?;
    Ok(arrow::compute::take(&builder.finish()?, &arrow::array::UInt32Array::from(vec![0; rows]), None)?)
}

/// The number that stores the integer, date or time that `text` spells.
pub fn ordinal(text: &str, ty: Type) -> Option<i64> {
    ColumnView::new(&repeated(Some(text), ty, 1).ok()?, ty).ordinal(0)
}

fn parse_bool(text: &[u8]) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    let (yes, no) = (among(["true", "1", "t", "yes", "y"]), among(["false", "0", "f", "no", "n"]));
    (yes || no).then_some(yes)
}

pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len() * 2, 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("there are two digits for each byte");
}

/// Text as a message shows it: quoted, on one line, and cut if it is long.
pub fn shown(text: &str) -> String {
    const MOST_CHARS: usize = 60;
    let mut shown = String::from("'");
    for letter in text.chars().take(MOST_CHARS) {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown + if text.chars().nth(MOST_CHARS).is_some() { "…'" } else { "'" }
}
