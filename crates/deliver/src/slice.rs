//! One business date's slice of a table.

use arrow::array::{BooleanArray, RecordBatch, Scalar};
use arrow::compute::kernels::cmp::eq;
use chrono::NaiveDate;
use towpath_core::{Changes, Column, Comparison, Filter, Result, Table, Type, fit, text};

pub struct Slice {
    pub column: String,
    date: String,
    position: usize,
    /// The column's type in the source, if it has it. Then each date's run takes that date's rows.
    /// Otherwise every row is stamped with the date.
    source_type: Option<Type>,
}

impl Slice {
    /// Makes `column` a date in `table`, adding it if need be.
    pub(crate) fn new(table: &mut Table, column: &str, date: NaiveDate) -> Self {
        let source_type = table.column(column).map(|column| column.ty);
        let position = table.position(column).unwrap_or_else(|| {
            table.columns.push(Column::new(column, Type::Date));
            table.columns.len() - 1
        });
        let column = &mut table.columns[position];
        *column = Column { nullable: false, ..column.retyped(Type::Date) };
        Self { column: column.name.clone(), date: date.to_string(), position, source_type }
    }

    /// Whether the rows say themselves which date they are of.
    pub fn is_in_source(&self) -> bool {
        self.source_type.is_some()
    }

    pub(crate) fn source_filter(&self) -> Filter {
        if self.source_type == Some(Type::Date) {
            Filter::Any(vec![
                self.filter(Comparison::Equal),
                Filter::Null { column: self.column.clone(), is_null: true },
            ])
        } else {
            Filter::default()
        }
    }

    /// The rows whose date compares so with this slice's.
    pub fn filter(&self, comparison: Comparison) -> Filter {
        Filter::compare(&self.column, comparison, &self.date)
    }

    pub(crate) fn shape(&self, changes: &mut Changes, table: &Table) -> Result<Option<BooleanArray>> {
        let (mut arrays, mut wanted) = (changes.rows.columns().to_vec(), None);
        match self.source_type {
            None => arrays.push(text::repeated(Some(&self.date), Type::Date, changes.rows.num_rows())?),
            Some(ty) => {
                let mut misfits = Vec::new();
                arrays[self.position] = fit::convert(&arrays[self.position], ty, Type::Date, &mut misfits)?;
                changes.flaws.extend(fit::flaws(self.position, misfits));
                // No date's run would ever load a row that has none.
                let undated =
                    (0..changes.rows.num_rows()).filter(|&row| changes.rows.column(self.position).is_null(row));
                changes.flaws.extend(fit::flaws(
                    self.position,
                    undated.map(|row| (row, "the row has no date".to_owned())).collect(),
                ));
                let date = Scalar::new(text::repeated(Some(&self.date), Type::Date, 1)?);
                let is_wanted: Vec<_> =
                    eq(&arrays[self.position], &date)?.iter().map(|is_equal| is_equal != Some(false)).collect();
                wanted = Some(is_wanted.into());
            }
        }
        changes.rows = RecordBatch::try_new(table.schema(), arrays)?;
        Ok(wanted)
    }
}
