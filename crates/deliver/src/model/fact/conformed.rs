//! A dimension that several systems feed. A fact names a record of one of them, and the table of matches says whose that is.

use arrow::array::{RecordBatch, StringArray};
use hashbrown::HashMap;
use serde::Serialize;
use towpath_core::matches::{KEY, MEMBER, REVISION, SOURCE, key_parts, natural_key};
use towpath_core::{Changes, Column, ColumnView, Comparison, Filter, Result, Spool, Table, TableName, Type, fit};

use crate::model::Site;
use crate::model::rows::{numbers, push_all};
use crate::model::screen::named;

/// The column that facts get for their members' ids while they are looked up.
pub const MEMBER_OF_FACT: &str = "_towpath_member";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Conformed {
    /// The system that the fact's natural keys are of.
    pub source: String,
    pub matches: TableName,
}

fn texts(values: impl Iterator<Item = Option<String>>) -> arrow::array::ArrayRef {
    std::sync::Arc::new(values.collect::<StringArray>())
}

impl Conformed {
    /// At least the wanted records of its source, each with its member.
    fn records(&self, dimension: &Site, among: Option<&Spool>, filter: Filter) -> Result<HashMap<String, i64>> {
        let columns =
            [(SOURCE, Type::Text), (KEY, Type::Text), (MEMBER, Type::Int64)].map(|(name, ty)| Column::new(name, ty));
        let filter = Filter::All(vec![Filter::compare(SOURCE, Comparison::Equal, &self.source), filter]);
        let stored = dimension.read_where(
            Table::new(self.matches.clone(), columns.into()),
            among.map(|rows| (rows, &rows.table().key[..])),
            filter,
        )?;
        let mut records = HashMap::new();
        for batch in stored.batches() {
            let rows = batch?.1.rows;
            let views = ColumnView::all(&rows, stored.table());
            let own = (0..rows.num_rows()).filter(|&row| views[0].bytes(row) == self.source.as_bytes());
            records.extend(own.filter_map(|row| views[1].text(row).zip(views[2].ordinal(row))));
        }
        Ok(records)
    }

    /// The facts with their members' ids, which are NULL for a record that has not come.
    pub fn with_members(&self, facts: &Spool, by: &[String], dimension: &Site) -> Result<Spool> {
        let places = by.iter().map(|name| named(facts.table(), name)).collect::<Result<Vec<_>>>()?;
        let keys = |rows: &RecordBatch| {
            let views: Vec<_> =
                places.iter().map(|&at| ColumnView::new(rows.column(at), facts.table().columns[at].ty)).collect();
            (0..rows.num_rows()).map(|row| natural_key(&views, row)).collect::<Vec<_>>()
        };
        let mut wanted = dimension.spool(Table {
            key: vec![KEY.to_owned()],
            ..Table::new(self.matches.clone(), vec![Column::new(KEY, Type::Text)])
        });
        push_all(&mut wanted, (0..facts.batch_count()).collect(), |&at| {
            Ok(vec![texts(keys(&facts.batch(at)?.rows).into_iter())])
        })?;
        let records = self.records(dimension, Some(&wanted), Filter::default())?;
        facts.with_column(Column::new(MEMBER_OF_FACT, Type::Int64), |_, rows| {
            numbers(Type::Int64, keys(rows).into_iter().map(|key| records.get(&key?).copied()))
        })
    }

    /// In the columns of `like`, the natural keys of these members' records, and of those that have changed their members since a revision.
    pub fn moves(&self, members: &Spool, since: u64, like: Table, dimension: &Site) -> Result<Spool> {
        let own = members.table().project(&[0]);
        let mut members = members.conformed(Table { key: vec![own.columns[0].name.clone()], ..own })?;
        members.rename(&[(members.table().key[0].clone(), MEMBER.to_owned())]);
        let mut records = self.records(dimension, Some(&members), Filter::default())?;
        records.extend(self.records(
            dimension,
            None,
            Filter::compare(REVISION, Comparison::Greater, since.to_string()),
        )?);
        let parts: Vec<_> = records.keys().filter_map(|key| key_parts(key, like.columns.len())).collect();
        let (spelled, mut keys) = (
            Table { columns: like.columns.iter().map(|column| column.retyped(Type::Text)).collect(), ..like.clone() },
            dimension.spool(like),
        );
        for some in parts.chunks(towpath_core::BATCH_ROWS) {
            let arrays = (0..spelled.columns.len()).map(|at| texts(some.iter().map(|parts| Some(parts[at].clone()))));
            let mut batch = fit::conform(
                Changes::inserts(RecordBatch::try_new(spelled.schema(), arrays.collect())?),
                &spelled,
                keys.table(),
            )?;
            // No fact has a key that its columns cannot hold.
            let fits = fit::sound_rows(some.len(), &std::mem::take(&mut batch.flaws));
            keys.push(batch.keep(|row| fits.value(row))?)?;
        }
        Ok(keys)
    }
}
