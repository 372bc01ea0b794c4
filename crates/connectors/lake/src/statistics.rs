//! The statistics by which Delta readers skip files. A bound that could be too tight is left out.

use arrow::array::Array;
use arrow::datatypes::Schema;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use serde_json::{Map, Value, json};
use towpath_core::text::times;
use towpath_core::{Column, ColumnView, Table, Type};

/// As many columns as Delta indexes by default.
const COLUMNS: usize = 32;

pub fn of(table: &Table, schema: &Schema, file: &ParquetMetaData) -> String {
    let (mut least, mut greatest, mut nulls) = (Map::new(), Map::new(), Map::new());
    for column in table.columns.iter().take(COLUMNS) {
        let Ok(groups) = StatisticsConverter::try_new(&column.name, schema, file.file_metadata().schema_descr()) else {
            continue;
        };
        let named = |value: Value| (column.name.clone(), value);
        let counts = groups.row_group_null_counts(file.row_groups()).ok();
        nulls.extend(counts.map(|counts| named(counts.iter().flatten().sum::<u64>().into())));
        least.extend(
            groups.row_group_mins(file.row_groups()).ok().and_then(|bounds| bound(column, &bounds, false)).map(named),
        );
        greatest.extend(
            groups.row_group_maxes(file.row_groups()).ok().and_then(|bounds| bound(column, &bounds, true)).map(named),
        );
    }
    json!({"numRecords": file.file_metadata().num_rows(), "minValues": least, "maxValues": greatest, "nullCount": nulls}).to_string()
}

fn bound(column: &Column, bounds: &arrow::array::ArrayRef, greatest: bool) -> Option<Value> {
    let order = arrow::compute::SortOptions { descending: greatest, nulls_first: false };
    let row = *arrow::compute::sort_to_indices(bounds, Some(order), Some(1)).ok()?.values().first()? as usize;
    let view = ColumnView::new(bounds, column.ty);
    let text = view.text(row).filter(|_| bounds.is_valid(row))?;
    match column.ty {
        // Readers may take a JSON number for a float, which is exact only so far.
        Type::Int16 | Type::Int32 | Type::Int64 => Some(view.ordinal(row)?.into()),
        Type::Decimal(..=15, _) => {
            serde_json::from_str::<Value>(&text).ok().filter(|number| !number.to_string().contains('e'))
        }
        Type::Timestamp | Type::Instant => {
            // Delta keeps milliseconds here, so the greatest is rounded up.
            let micros = (view.ordinal(row)? + if greatest { 999 } else { 0 }).div_euclid(1000) * 1000;
            let moment = chrono::DateTime::from_timestamp_micros(micros).filter(|_| times::MICROS.contains(&micros))?;
            Some(
                moment
                    .format(if column.ty == Type::Instant { "%Y-%m-%dT%H:%M:%S%.3fZ" } else { "%Y-%m-%dT%H:%M:%S%.3f" })
                    .to_string()
                    .into(),
            )
        }
        ty if ty == Type::Date || ty.is_carried_as_text() => Some(text.into()),
        _ => None,
    }
}

/// A file's statistics once some of its rows are deleted.
pub fn loosened(statistics: Option<&str>, rows: u64) -> String {
    let mut statistics: Map<_, _> = statistics.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    statistics.insert("numRecords".to_owned(), rows.into());
    statistics.insert("tightBounds".to_owned(), false.into());
    Value::from(statistics).to_string()
}
