//! Takes in Arrow data that others made: Parquet files and the results of queries.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options, max, min};
use arrow::datatypes::{DataType, Date32Type, DurationMicrosecondType, Field, FieldRef, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::text::{json, times};
use crate::{ColumnBuilder, ColumnView, Result, Type};

/// The type that holds the values of an Arrow type. Nested values become JSON.
pub fn type_for(arrow: &DataType) -> Type {
    use DataType::*;
    match arrow {
        Boolean => Type::Bool,
        Int8 | Int16 | UInt8 => Type::Int16,
        Int32 | UInt16 => Type::Int32,
        Int64 | UInt32 => Type::Int64,
        UInt64 => Type::Decimal(20, 0),
        Float16 | Float32 => Type::Float32,
        Float64 => Type::Float64,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            u32::try_from(*scale).map_or(Type::Numeric, |scale| Type::decimal((*precision).into(), scale))
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::Binary,
        Date32 | Date64 => Type::Date,
        Time32(_) | Time64(_) => Type::Time,
        Duration(TimeUnit::Second | TimeUnit::Millisecond | TimeUnit::Microsecond) => Type::Duration,
        Timestamp(_, None) => Type::Timestamp,
        Timestamp(_, Some(_)) => Type::Instant,
        Dictionary(_, values) => type_for(values),
        RunEndEncoded(_, values) => type_for(values.data_type()),
        nested if nested.is_nested() => Type::Json,
        _ => Type::Text,
    }
}

/// Converts `array` to `ty`, which is its own type or wider. `None` if only text can hold some value:
/// one with nanoseconds, or outside the years 1 to 9999.
pub fn adopt(array: &ArrayRef, ty: Type) -> Result<Option<ArrayRef>> {
    let own = type_for(array.data_type());
    let exactly = |to: &DataType| cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() });
    let adopted: ArrayRef = match array.data_type() {
        DataType::Null => return Ok(Some(arrow::array::new_null_array(&ty.arrow(), array.len()))),
        DataType::Dictionary(_, values) => return adopt(&exactly(values)?, ty),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View if ty.is_carried_as_text() => {
            return Ok(Some(exactly(&DataType::Utf8)?));
        }
        DataType::FixedSizeBinary(16) if ty == Type::Uuid => {
            return Ok(Some(uuids(exactly(&DataType::Binary)?.as_binary())));
        }
        _ if own == Type::Duration => {
            let (micros, mut builder) = (exactly(&DataType::Duration(TimeUnit::Microsecond))?, ColumnBuilder::new(own));
            for micros in micros.as_primitive::<DurationMicrosecondType>() {
                match micros {
                    Some(micros) => builder.push_with(|out| times::write_duration(micros, out)),
                    None => builder.push_null(),
                }
            }
            builder.finish()?
        }
        _ if own == Type::Json => as_json(array)?,
        _ if own.is_carried_as_text() => as_text(array)?,
        _ if ty == Type::Text && (own.has_date() || own == Type::Time) => return as_text(array).map(Some),
        DataType::Timestamp(unit, _) | DataType::Time64(unit) => {
            let ticks = exactly(&DataType::Int64)?;
            let ticks = ticks.as_primitive::<Int64Type>();
            let micros = ticks.unary_opt::<_, Int64Type>(|tick| {
                let micros = match unit {
                    TimeUnit::Second => tick.checked_mul(1_000_000),
                    TimeUnit::Millisecond => tick.checked_mul(1_000),
                    TimeUnit::Microsecond => Some(tick),
                    TimeUnit::Nanosecond => (tick % 1_000 == 0).then_some(tick / 1_000),
                };
                micros.filter(|micros| times::MICROS.contains(micros))
            });
            if micros.null_count() > ticks.null_count() {
                return Ok(None);
            }
            arrow::array::make_array(micros.into_data().into_builder().data_type(own.arrow()).build()?)
        }
        _ => exactly(&own.arrow())?,
    };
    if let Some(days) = adopted.as_primitive_opt::<Date32Type>()
        && [min(days), max(days)].iter().flatten().any(|day| !times::DAYS.contains(day))
    {
        return Ok(None);
    }
    let mut misfits = Vec::new();
    let converted = super::convert(&adopted, own, ty, &mut misfits)?;
    Ok(misfits.is_empty().then_some(converted))
}

fn uuids(array: &BinaryArray) -> ArrayRef {
    let spelled = array.iter().map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()));
    Arc::new(spelled.collect::<StringArray>())
}

fn as_text(array: &ArrayRef) -> Result<ArrayRef> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    let spelled =
        (0..array.len()).map(|row| array.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose());
    Ok(Arc::new(spelled.collect::<Result<StringArray, _>>()?))
}

fn as_json(array: &ArrayRef) -> Result<ArrayRef> {
    let array = arrow::compute::cast(array, &with_text_keys(array.data_type()))?;
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
    let (mut encoder, mut builder) = (make_encoder(&field, &array, &options)?, ColumnBuilder::new(Type::Json));
    for row in 0..array.len() {
        if encoder.is_null(row) { builder.push_null() } else { builder.push_with(|out| encoder.encode(row, out)) }
    }
    builder.finish()
}

/// The same type with text for the keys of its maps, as JSON has no others.
fn with_text_keys(ty: &DataType) -> DataType {
    let within = |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(with_text_keys(field.data_type())));
    match ty {
        DataType::List(item) => DataType::List(within(item)),
        DataType::LargeList(item) => DataType::LargeList(within(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(within).collect()),
        DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let pair = vec![Arc::new(Field::clone(&pair[0]).with_data_type(DataType::Utf8)), within(&pair[1])];
            DataType::Map(Arc::new(Field::clone(entry).with_data_type(DataType::Struct(pair.into()))), *is_sorted)
        }
        other => other.clone(),
    }
}

/// Writes floats as we do, since Arrow's own encoder makes null of NaN and the infinities.
#[derive(Debug)]
struct Floats;

struct FloatEncoder(ArrayRef);

impl Encoder for FloatEncoder {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        json::write_value(&ColumnView::new(&self.0, type_for(self.0.data_type())), row, out);
    }
}

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder =
            || NullableEncoder::new(Box::new(FloatEncoder(array.slice(0, array.len()))), array.nulls().cloned());
        Ok(matches!(array.data_type(), DataType::Float32 | DataType::Float64).then(encoder))
    }
}
