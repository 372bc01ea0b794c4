//! Making, naming and sifting the rows of spools.

use arrow::array::{ArrayRef, RecordBatch};
use hashbrown::HashSet;
use rayon::prelude::*;
use towpath_core::fit::Normal;
use towpath_core::{Changes, Column, ColumnBuilder, ColumnView, Result, Spool, Table, Type};
use xxhash_rust::xxh3::xxh3_128;

/// A column of booleans, integers, dates or times, from the numbers that store them.
pub fn numbers(ty: Type, values: impl IntoIterator<Item = Option<i64>>) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(ty);
    for value in values {
        match value {
            None => builder.push_null(),
            Some(value) if matches!(ty, Type::Bool | Type::Int32 | Type::Date) => builder.push_i32(value as i32),
            Some(value) => builder.push_i64(value),
        }
    }
    builder.finish()
}

pub fn required(name: &str, ty: Type) -> Column {
    Column { nullable: false, ..Column::new(name, ty) }
}

pub fn columns(table: &Table, names: &[String]) -> Result<Vec<Column>> {
    names.iter().map(|name| Ok(table.columns[table.require(name)?].clone())).collect()
}

/// A hash of each row's values in these columns, compared in their types. It is long enough to stand for them.
pub fn ids(rows: &RecordBatch, table: &Table, key: &[Column]) -> Result<Vec<u128>> {
    let normal = |column: &Column| {
        let at = table.require(&column.name)?;
        Normal::new(rows.column(at), table.columns[at].ty, column)
    };
    let normal = key.iter().map(normal).collect::<Result<Vec<_>>>()?;
    let (views, mut bytes): (Vec<_>, _) =
        (normal.iter().map(|normal| ColumnView::new(&normal.values, normal.ty)).collect(), Vec::new());
    let id = |row| {
        bytes.clear();
        for view in &views {
            let start = bytes.len();
            match view.ordinal(row) {
                _ if view.is_null(row) => bytes.push(0),
                Some(number) => bytes.extend_from_slice(&number.to_le_bytes()),
                None => view.write_text(row, &mut bytes),
            }
            bytes
                .extend_from_slice(&(((bytes.len() - start) as u32) << 1 | u32::from(view.is_null(row))).to_le_bytes());
        }
        xxh3_128(&bytes)
    };
    Ok((0..rows.num_rows()).map(id).collect())
}

/// Gives the columns that several spools have one type in all of them.
pub fn unify(spools: &mut [&mut Spool]) {
    let tables: Vec<_> = spools.iter().map(|spool| spool.table().clone()).collect();
    for spool in spools {
        let mut table = spool.table().clone();
        for column in &mut table.columns {
            let ty = tables
                .iter()
                .filter_map(|other| other.column(&column.name))
                .fold(column.ty, |ty, other| ty.widen(other.ty));
            if ty != column.ty {
                *column = column.retyped(ty);
            }
        }
        spool.widen(&table);
    }
}

/// The rows that have in `key` the values of some row of `among`, or else those that do not.
pub fn sifted(rows: &Spool, among: &Spool, key: &[String], are_kept: bool) -> Result<Spool> {
    let common = |(own, theirs): (Column, Column)| own.retyped(own.ty.widen(theirs.ty));
    let key: Vec<_> = columns(rows.table(), key)?.into_iter().zip(columns(among.table(), key)?).map(common).collect();
    let (mut known, mut kept) = (HashSet::new(), rows.sibling());
    among.batches().try_for_each(|batch| ids(&batch?.1.rows, among.table(), &key).map(|ids| known.extend(ids)))?;
    push_each(&mut kept, (0..rows.batch_count()).collect(), |&at| {
        let batch = rows.batch(at)?;
        let ids = ids(&batch.rows, rows.table(), &key)?;
        batch.keep(|row| known.contains(&ids[row]) == are_kept)
    })?;
    Ok(kept)
}

/// Adds a batch for each piece to a spool. They are made on all cores, a few at a time.
pub fn push_each<T: Sync>(
    spool: &mut Spool,
    pieces: Vec<T>,
    make: impl Fn(&T) -> Result<Changes> + Sync,
) -> Result<()> {
    for some in pieces.chunks(8 * rayon::current_num_threads()) {
        some.par_iter().map(&make).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|batch| spool.push(batch))?;
    }
    Ok(())
}

/// The same, from each batch's columns.
pub fn push_all<T: Sync>(
    spool: &mut Spool,
    pieces: Vec<T>,
    make: impl Fn(&T) -> Result<Vec<ArrayRef>> + Sync,
) -> Result<()> {
    let schema = spool.table().schema();
    push_each(spool, pieces, |piece| Ok(Changes::inserts(RecordBatch::try_new(schema.clone(), make(piece)?)?)))
}
