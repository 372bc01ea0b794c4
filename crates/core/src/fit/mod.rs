//! Fits rows to a target's columns. A value arrives exact, or its row is reported.

mod cast;
mod foreign;
mod limits;
mod normal;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::SchemaRef;

pub use foreign::{adopt, type_for};
pub use normal::{Normal, hash_as, hash_normal};

use crate::{Changes, Column, Flaw, Result, Table, Type};

/// A row of one column that does not fit, and why.
pub type Misfit = (usize, String);

/// Converts batches of one table to the columns of another, position by position.
pub struct Fitter {
    from: Vec<Type>,
    to: Vec<Column>,
    schema: SchemaRef,
}

impl Fitter {
    pub fn new(from: &Table, to: &Table) -> Self {
        Self {
            from: from.columns.iter().map(|column| column.ty).collect(),
            to: to.columns.clone(),
            schema: to.schema(),
        }
    }

    /// Every row is returned. Those with a flaw hold no reliable value in the column concerned.
    pub fn fit(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<Flaw>)> {
        let (mut arrays, mut flaws) = (Vec::new(), Vec::new());
        for (at, array) in rows.columns().iter().enumerate() {
            let mut misfits = Vec::new();
            let column = &self.to[at];
            if !column.nullable && array.null_count() > 0 {
                let nulls = (0..array.len()).filter(|&row| array.is_null(row));
                misfits.extend(nulls.map(|row| (row, "the column cannot be NULL".to_owned())));
            }
            let array = convert(array, self.from[at], column.ty, &mut misfits)?;
            limits::check(&array, column, &mut misfits);
            arrays.push(array);
            flaws.extend(self::flaws(at, misfits));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok((RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?, flaws))
    }
}

/// Converts one column. A value that would change becomes NULL and a misfit.
pub fn convert(array: &ArrayRef, from: Type, to: Type, misfits: &mut Vec<Misfit>) -> Result<ArrayRef> {
    if from == to || (from.is_carried_as_text() && to == Type::Text) {
        return Ok(array.clone());
    }
    cast::cast(array, from, to, misfits)
}

/// Gives a batch of `own` the columns of `wanted`, by name. Those that it lacks are NULL.
pub fn conform(mut changes: Changes, own: &Table, wanted: &Table) -> Result<Changes> {
    let is_alike = |(a, b): (&Column, &Column)| a.ty == b.ty && a.name == b.name;
    if own.columns.len() == wanted.columns.len() && own.columns.iter().zip(&wanted.columns).all(is_alike) {
        changes.rows = RecordBatch::try_new(wanted.schema(), changes.rows.columns().to_vec())?;
        return Ok(changes);
    }
    let moved: Vec<_> = own.column_names().map(|name| wanted.position(name)).collect();
    // A row that has failed a rule has done so whichever columns are wanted.
    changes.flaws.retain_mut(|flaw| {
        let had_column = flaw.column.is_some();
        flaw.column = flaw.column.and_then(|at| moved[at]);
        !had_column || flaw.column.is_some() || flaw.judged.is_some()
    });
    changes.absent.retain_mut(|(_, at)| moved[*at as usize].map(|to| *at = to as u32).is_some());
    let mut arrays = Vec::new();
    for (at, column) in wanted.columns.iter().enumerate() {
        let mut misfits = Vec::new();
        arrays.push(match own.position(&column.name) {
            Some(from) => convert(changes.rows.column(from), own.columns[from].ty, column.ty, &mut misfits)?,
            None => new_null_array(&column.ty.arrow(), changes.rows.num_rows()),
        });
        changes.flaws.extend(flaws(at, misfits));
    }
    Ok(Changes { rows: RecordBatch::try_new(wanted.schema(), arrays)?, ..changes })
}

/// The misfits of the column at `position`, as flaws of their batch.
pub fn flaws(position: usize, misfits: Vec<Misfit>) -> impl Iterator<Item = Flaw> {
    misfits.into_iter().map(move |(row, reason)| Flaw {
        row,
        column: Some(position),
        reason,
        original: None,
        judged: None,
    })
}

/// The mask that keeps the rows with no flaw.
pub fn sound_rows(rows: usize, flaws: &[Flaw]) -> BooleanArray {
    let mut keep = vec![true; rows];
    flaws.iter().for_each(|flaw| keep[flaw.row] = false);
    keep.into()
}
