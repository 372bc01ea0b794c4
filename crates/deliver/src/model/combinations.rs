//! A table with a row for each combination of some columns that has occurred: a mini-dimension, or a junk dimension.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array};
use arrow::datatypes::{DataType, Float64Type};
use hashbrown::HashMap;
use towpath_core::{Changes, Column, ColumnView, Error, Flaw, Limits, Result, Spool, Table, TableName, Type, fit};

use super::Band;
use crate::model::rows::{ids, numbers, required, unify};
use crate::model::screen::{check_names, named};
use crate::model::{Site, Written};

impl Band {
    fn column(&self, source: &Table) -> Result<Column> {
        let own = &source.columns[named(source, &self.column)?];
        if self.bounds.is_empty() {
            return Ok(Column { nullable: true, generated: false, ..own.clone() });
        }
        if !own.ty.is_number() {
            return Err(Error::usage(format!("`{}` is {}, and only a number has bands", own.name, own.ty))
                .hint("cast it in `select`"));
        }
        Ok(Column {
            limits: Limits { max_chars: Some(64), ..Limits::default() },
            ..Column::new(format!("{}_band", own.name), Type::Text)
        })
    }

    /// A band includes its lower bound.
    fn values(&self, rows: &RecordBatch, source: &Table) -> Result<ArrayRef> {
        let own = rows.column(source.require(&self.column)?);
        let (Some(first), Some(last)) = (self.bounds.first(), self.bounds.last()) else { return Ok(own.clone()) };
        let between = self.bounds.windows(2).map(|pair| format!("{} to <{}", pair[0], pair[1]));
        let labels: Vec<_> = [format!("<{first}")].into_iter().chain(between).chain([format!(">={last}")]).collect();
        let values = arrow::compute::cast(own, &DataType::Float64)?;
        let label =
            |value: f64| (!value.is_nan()).then(|| &labels[self.bounds.partition_point(|bound| *bound <= value)]);
        Ok(Arc::new(values.as_primitive::<Float64Type>().iter().map(|value| label(value?)).collect::<StringArray>()))
    }
}

pub struct Combining<'a> {
    pub table: TableName,
    pub key: &'a str,
    pub bands: &'a [Band],
    /// The columns that the rows keep.
    pub kept: Table,
    /// A column that is true in the rows that have no combination.
    pub deleted: Option<&'a str>,
}

impl Combining<'_> {
    /// The rows with their combinations' keys in place of their values, and the combinations that are new.
    pub fn combine(self, rows: &Spool, site: &mut Site) -> Result<(Spool, Written)> {
        let Self { table: name, key, bands, kept, deleted } = self;
        let (source, key) = (rows.table(), required(key, Type::Int64));
        let values = Table::new(site.to.clone(), bands.iter().map(|band| band.column(source)).collect::<Result<_>>()?);
        let table = Table {
            key: vec![key.name.clone()],
            ..Table::new(name.clone(), [std::slice::from_ref(&key), &values.columns].concat())
        };
        check_names(&table, "rename the source's with `select`")?;
        let (mut stored, mut new) = (site.read(table.clone(), None)?, site.spool(table.clone()));
        unify(&mut [&mut stored, &mut new]);
        let (compared, mut known, mut last) = (new.table().columns[1..].to_vec(), HashMap::new(), 0);
        check_kept(&name, site)?;
        site.star.combinations.extend((!site.star.combinations.contains(&name.name)).then_some(name.name));
        if stored.is_empty() {
            let nulls = values.columns.iter().map(|column| arrow::array::new_null_array(&column.ty.arrow(), 1));
            let unknown = RecordBatch::try_new(
                table.schema(),
                [numbers(Type::Int64, [Some(0)])?].into_iter().chain(nulls).collect(),
            )?;
            new.push(fit::conform(Changes::inserts(unknown), &table, new.table())?)?;
        }
        for batch in stored.batches().chain(new.batches()) {
            let batch = batch?.1.rows;
            let keys = ColumnView::new(batch.column(0), Type::Int64);
            for (row, id) in ids(&batch, stored.table(), &compared)?.into_iter().enumerate() {
                let own = keys.ordinal(row).unwrap_or(0);
                known.entry(id).and_modify(|first: &mut i64| *first = own.min(*first)).or_insert(own);
                last = own.max(last);
            }
        }
        let mut keyed = site.spool(Table { columns: [&kept.columns[..], &[key]].concat(), ..kept.clone() });
        for batch in rows.batches() {
            let batch = batch?.1;
            let banded = RecordBatch::try_new(
                values.schema(),
                bands.iter().map(|band| band.values(&batch.rows, source)).collect::<Result<_>>()?,
            )?;
            let (is_sound, mut firsts) = (fit::sound_rows(banded.num_rows(), &batch.flaws), Vec::new());
            let key_of = |(row, id): (usize, u128)| {
                let is_gone = deleted.iter().filter_map(|name| source.position(name)).any(|at| {
                    let flags = ColumnView::new(batch.rows.column(at), source.columns[at].ty);
                    !flags.is_null(row) && flags.ordinal(row) != Some(0)
                });
                (is_sound.value(row) && !batch.mark(row).op.removes() && !is_gone).then(|| {
                    *known.entry(id).or_insert_with(|| {
                        firsts.push(row as u32);
                        last + firsts.len() as i64
                    })
                })
            };
            let keys = numbers(Type::Int64, ids(&banded, &values, &compared)?.into_iter().enumerate().map(key_of))?;
            last += firsts.len() as i64;
            let all = RecordBatch::try_new(table.schema(), [std::slice::from_ref(&keys), banded.columns()].concat())?;
            let firsts = arrow::compute::take_record_batch(&all, &UInt32Array::from(firsts))?;
            new.push(fit::conform(Changes::inserts(firsts), &table, new.table())?)?;

            let flaws = batch.flaws.iter().map(|flaw| Flaw { column: None, ..flaw.clone() }).collect();
            let batch = fit::conform(Changes { flaws, ..batch }, source, &kept)?;
            keyed.push(Changes {
                rows: RecordBatch::try_new(keyed.table().schema(), [batch.rows.columns(), &[keys]].concat())?,
                ..batch
            })?;
        }
        Ok((keyed, Written::merge(new, None)))
    }
}

/// Nothing else has the values of the combinations.
pub fn check_kept(table: &TableName, site: &Site) -> Result<()> {
    if site.star.combinations.contains(&table.name) && site.store.describe(table)?.is_none() && !site.is_blank {
        return Err(Error::failed(format!("{table} is gone, and other rows refer to it"))
            .hint("restore it, or start anew with --full-refresh --drop-history"));
    }
    Ok(())
}
