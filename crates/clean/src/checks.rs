//! The checks of one row at a time. Each is a step that gives its first input back.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, NullArray};
use hashbrown::HashSet;
use regex::Regex;
use roaring::RoaringBitmap;
use towpath_core::prints::show_key;
use towpath_core::{Column, ColumnView, Error, Result, Table, Type, names, text};

use crate::program::{Kernel, Program, evaluate};
use crate::values::{as_text, identity, is_number, small_number, views};
use crate::{Expression, Queries, Test, literal};

/// What a column's own checks call it in SQL.
pub const VALUE: &str = "value";

fn unchanged(inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    Ok(inputs.first().cloned().unwrap_or_else(|| Arc::new(NullArray::new(rows))))
}

/// NULL passes, as it does a database's CHECK.
fn holds(
    condition: Expression,
    reason: impl Fn(&[ArrayRef], usize) -> String + Send + Sync + 'static,
) -> Result<Kernel> {
    if condition.ty != Type::Bool {
        return Err(Error::usage(format!("it is {}, and no condition", condition.ty)));
    }
    Ok(Box::new(move |inputs, rows, misfits| {
        let results = evaluate(&condition, &inputs[..condition.columns.len()], rows, misfits)?;
        let failed = !results.as_boolean().values();
        misfits.extend(failed.set_indices().filter(|&row| results.is_valid(row)).map(|row| (row, reason(inputs, row))));
        unchanged(inputs, rows)
    }))
}

/// A condition on one value.
pub fn of_value(queries: &dyn Queries, ty: Type, sql: &str, why: String) -> Result<Kernel> {
    let condition = queries.expression(sql, &Table::new(Default::default(), vec![Column::new(VALUE, ty)]))?;
    holds(condition, move |inputs, row| format!("{} {why}", ColumnView::new(&inputs[0], ty).shown(row)))
}

/// A constant in SQL beside a value of this type.
fn constant(text: &str, ty: Type) -> Result<String> {
    match ty {
        _ if ty.is_number() && is_number(text) => Ok(text.to_owned()),
        _ => {
            let value = text::repeated(Some(text), ty, 1).map_err(|error| Error::usage(error.message))?;
            let text = literal(&ColumnView::new(&value, ty).text(0).unwrap_or_default());
            Ok(if ty == Type::Bool { format!("cast({text} as boolean)") } else { text })
        }
    }
}

pub fn among(queries: &dyn Queries, ty: Type, values: &[String]) -> Result<Kernel> {
    let list = values.iter().map(|value| constant(value, ty)).collect::<Result<Vec<_>>>()?;
    let sql = if list.is_empty() { format!("{VALUE} is null") } else { format!("{VALUE} in ({})", list.join(", ")) };
    of_value(queries, ty, &sql, "is not one of the allowed values".to_owned())
}

pub fn within(queries: &dyn Queries, ty: Type, min: Option<&str>, max: Option<&str>) -> Result<Kernel> {
    // One word in a file makes a column of numbers text, which must not then be compared as such.
    let is_spelled = ty == Type::Text && min.into_iter().chain(max).all(is_number);
    let bound = |(operator, bound): (&str, Option<&str>)| match bound? {
        bound if is_spelled => {
            Some(Ok(format!("coalesce(try_cast({VALUE} as double) {operator} {bound}, {VALUE} is null)")))
        }
        bound => Some(constant(bound, ty).map(|bound| format!("{VALUE} {operator} {bound}"))),
    };
    let bounds = [(">=", min), ("<=", max)].into_iter().filter_map(bound).collect::<Result<Vec<_>>>()?;
    let why = match (min, max) {
        (Some(min), Some(max)) => format!("is not from {min} to {max}"),
        (Some(min), None) => format!("is not at least {min}"),
        (None, max) => format!("is not at most {}", max.unwrap_or_default()),
    };
    of_value(queries, ty, &bounds.join(" and "), why)
}

pub fn matches(ty: Type, pattern: &str) -> Result<Kernel> {
    // Otherwise `\d` would take the digits of every script.
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{})$", ascii_digits(pattern))));
    let (whole, pattern) =
        (whole.map_err(|error| Error::usage(format!("the pattern is wrong: {error}")))?, pattern.to_owned());
    Ok(Box::new(move |inputs, rows, misfits| {
        // A clone has a cache of its own, which threads would otherwise contend for.
        let (texts, whole) = (as_text(&inputs[0], ty)?, whole.clone());
        // Most columns with a pattern are of short codes that repeat.
        let mut passed = [u128::MAX; 64];
        for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
            let code = short_code(&texts.values()[texts.value_offsets()[row] as usize..], text.len());
            let known = &mut passed[((code.unwrap_or(0) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize];
            if code == Some(*known) || whole.is_match(text) {
                *known = code.unwrap_or(*known);
            } else {
                misfits.push((row, format!("{} does not match {pattern}", text::shown(text))));
            }
        }
        unchanged(inputs, rows)
    }))
}

/// The first `length` bytes of `rest` and that length, as one number, if they fit.
#[inline]
fn short_code(rest: &[u8], length: usize) -> Option<u128> {
    let bytes = u128::from_le_bytes(*rest.first_chunk().filter(|_| length < 16)?);
    Some(bytes & ((1 << (8 * length)) - 1) | (length as u128) << 120)
}

fn ascii_digits(pattern: &str) -> String {
    pattern.split(r"\\").map(|part| part.replace(r"\d", "[0-9]")).collect::<Vec<_>>().join(r"\\")
}

pub fn not_null(names: Vec<String>) -> Kernel {
    Box::new(move |inputs, rows, misfits| {
        for (array, name) in inputs.iter().zip(&names).filter(|(array, _)| array.null_count() > 0) {
            let reason = if names.len() == 1 { "it is NULL".to_owned() } else { format!("`{name}` is NULL") };
            misfits.extend((0..rows).filter(|&row| array.is_null(row)).map(|row| (row, reason.clone())));
        }
        unchanged(inputs, rows)
    })
}

/// The keys of another table.
#[derive(Default)]
struct Known {
    /// A bit for each number that is low enough.
    low: Vec<u64>,
    numbers: RoaringBitmap,
    others: HashSet<u128>,
}

impl Known {
    const LOW: u32 = 1 << 27;

    fn read(queries: &dyn Queries, query: &str) -> Result<Self> {
        let (rows, mut known, mut buffer) = (queries.read(query)?, Self::default(), Vec::new());
        for batch in rows.batches() {
            let batch = batch?.1.rows;
            let views = ColumnView::all(&batch, rows.table());
            for row in (0..batch.num_rows()).filter(|&row| !views.iter().any(|view| view.is_null(row))) {
                match small_number(&views, row) {
                    Some(number @ ..Self::LOW) => {
                        known.low.resize(known.low.len().max(number as usize / 64 + 1), 0);
                        known.low[number as usize / 64] |= 1 << (number % 64);
                    }
                    Some(number) => _ = known.numbers.insert(number),
                    None => _ = known.others.insert(identity(&views, row, &mut buffer)),
                }
            }
        }
        Ok(known)
    }

    #[inline]
    fn has(&self, views: &[ColumnView], row: usize, buffer: &mut Vec<u8>) -> bool {
        match small_number(views, row) {
            Some(number @ ..Self::LOW) => {
                self.low.get(number as usize / 64).is_some_and(|bits| bits >> (number % 64) & 1 == 1)
            }
            Some(number) => self.numbers.contains(number),
            None => self.others.contains(&identity(views, row, buffer)),
        }
    }
}

fn refers(queries: Arc<dyn Queries>, query: String, columns: Vec<Column>) -> Result<Kernel> {
    queries.describe(&query)?;
    let (known, types) = (OnceLock::new(), Vec::from_iter(columns.iter().map(|column| column.ty)));
    Ok(Box::new(move |inputs, rows, misfits| {
        let known = known.get_or_init(|| Known::read(&*queries, &query)).as_ref().map_err(Error::clone)?;
        let (views, mut buffer) = (views(inputs, &types), Vec::new());
        for row in
            (0..rows).filter(|&row| !known.has(&views, row, &mut buffer) && !views.iter().any(|view| view.is_null(row)))
        {
            misfits
                .push((row, format!("the other table has no row for {}", show_key(columns.iter().zip(inputs), row))));
        }
        unchanged(inputs, rows)
    }))
}

/// A check's inputs and kernel. `None` if it is not of one row at a time.
pub fn step(program: &Program, test: Test) -> Result<Option<(Vec<usize>, Kernel)>> {
    let (inputs, queries) = (program.values_of(test.columns())?, &*program.queries);
    let types = program.types(&inputs);
    let kernel = match test {
        Test::Assert(sql) => {
            let (inputs, condition) = program.expression(sql)?;
            let columns = program.table().project(&condition.columns).columns;
            let reason = move |inputs: &[ArrayRef], row| match show_key(columns.iter().zip(inputs), row) {
                values if values.is_empty() => "it is false".to_owned(),
                values => format!("it is false for {values}"),
            };
            return Ok(Some((inputs, holds(condition, reason)?)));
        }
        Test::NotNull(names) => not_null(names.to_vec()),
        Test::Values(_, values) => among(queries, types[0], values)?,
        Test::Range(_, min, max) => within(queries, types[0], min, max)?,
        Test::Pattern(_, pattern) => matches(types[0], pattern)?,
        Test::References(names, _) => {
            let columns = names.iter().zip(types).map(|(name, ty)| Column::new(name, ty)).collect();
            refers(program.queries.clone(), test.query().unwrap_or_default(), columns)?
        }
        Test::Unique(_) | Test::Fresh(..) | Test::Rows(_) | Test::Total { .. } => return Ok(None),
    };
    Ok(Some((inputs, kernel)))
}

/// A column's name in SQL, or else the SQL itself.
pub fn column_or_sql(table: &Table, text: &str) -> String {
    table.column(text).map_or(text.to_owned(), |column| names::quoted(&column.name))
}
