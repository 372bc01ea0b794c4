//! The key pipeline: from a row's natural keys and time to its members' versions.

use arrow::array::{Array, ArrayRef, RecordBatch};
use hashbrown::HashSet;
use rayon::prelude::*;
use towpath_core::{Changes, Column, ColumnView, Error, Result, Spool, Table, Type, Zone, names};

use super::Role;
use super::conformed::MEMBER_OF_FACT;
use crate::model::rows::{ids, push_all};
use crate::model::screen::{check_time, named};
use crate::model::site::Keyed;
use crate::model::{Dimension, Site};

/// Stands for the key of a row whose member is not there.
pub const UNSEEN: i64 = -1;

/// How a table's rows are dated.
#[derive(Clone, Copy)]
pub struct Clock<'a> {
    pub column: &'a str,
    /// The column has days, and means their ends.
    pub is_day_end: bool,
    pub zone: Zone,
}

impl Clock<'_> {
    pub fn reader<'r>(self, rows: &'r RecordBatch, table: &Table) -> Result<impl Fn(usize) -> Option<i64> + use<'r>> {
        let at = table.require(self.column)?;
        let (view, Self { is_day_end, zone, .. }) = (ColumnView::new(rows.column(at), table.columns[at].ty), self);
        Ok(move |row| {
            zone.read(&view, row).map(|time| if is_day_end { zone.start_of(zone.day_of(time) + 1) - 1 } else { time })
        })
    }
}

/// One role, with its dimension as it is now.
pub struct Lookup<'a> {
    pub role: &'a Role,
    pub clock: Option<Clock<'a>>,
    pub dimension: &'a Dimension,
    pub site: Site<'a>,
}

#[derive(Default)]
pub struct Found {
    /// For each batch, each row's key.
    pub keys: Vec<Vec<i64>>,
    pub inferred: u64,
}

impl<'a> Lookup<'a> {
    pub fn new(role: &'a Role, clock: Option<Clock<'a>>, facts: &'a Site) -> Result<Self> {
        let site = facts.store.site(&role.flow)?;
        let dimension = site.model.dimension().expect("a role that is looked up is a dimension's");
        let own = role.at.as_deref().map(|column| Clock { column, is_day_end: false, zone: facts.zone });
        Ok(Self { role, clock: own.or(clock), dimension, site })
    }

    /// How far rows that are looked up from now on have followed the dimension.
    pub fn mark(&self) -> Keyed {
        let settings = serde_json::json!([
            self.role,
            self.clock.map(|clock| clock.column),
            self.site.zone.0.name(),
            self.site.star.life
        ]);
        Keyed {
            basis: names::digest(&settings.to_string()),
            revision: self.site.star.revision,
            matched: self.site.star.matched,
        }
    }

    /// The role's columns under the names that the dimension has for them, in types that hold the values of both.
    fn natural_key(&self, facts: &Table, by: &[String]) -> Result<Table> {
        let (Role { column, flow, .. }, theirs) = (self.role, Dimension::natural_key(&self.site)?);
        let wrong = |why: String| Error::usage(format!("`{column}` cannot be looked up in `{flow}`: {why}"));
        if by.len() != theirs.len() {
            return Err(wrong(format!(
                "its key is ({}), and `by` is ({})",
                self.site.star.source.key.join(", "),
                by.join(", ")
            )));
        }
        self.clock.map(|clock| check_time(facts, clock.column)).transpose()?;
        let common = |(name, theirs): (&String, Column)| {
            let own = facts.columns[named(facts, name).map_err(|error| error.about(format_args!("`{column}`")))?].ty;
            let is_exact = |ty: Type| ty.is_number() && !ty.is_float();
            let ty = match (own, theirs.ty) {
                (own, theirs) if own == theirs || (is_exact(own) && is_exact(theirs)) => own.widen(theirs),
                (Type::Uuid, Type::Text) | (Type::Text, Type::Uuid) => Type::Text,
                (own, Type::Text) if own.is_integer() => Type::Text,
                _ => {
                    return Err(wrong(format!("`{name}` is {own}, and `{}` is {}", theirs.name, theirs.ty))
                        .hint("cast one of them in `select`"));
                }
            };
            Ok(Column::new(theirs.name, ty))
        };
        let columns = by.iter().zip(theirs).map(common).collect::<Result<_>>()?;
        Ok(Table { key: self.site.star.source.key.clone(), ..Table::new(self.site.to.clone(), columns) })
    }

    /// Each row's key: 0 if a part of its natural key is NULL, and [`UNSEEN`] if it has no member and `infers` is false.
    pub fn keys(&self, rows: &Spool, facts: &Site, infers: bool) -> Result<Found> {
        let Some(conformed) = &self.role.conformed else { return self.keys_by(&self.role.by, rows, facts, infers) };
        let found = self.keys_by(
            &[MEMBER_OF_FACT.to_owned()],
            &conformed.with_members(rows, &self.role.by, &self.site)?,
            facts,
            infers,
        )?;
        let mut all = found.keys.into_iter().flatten();
        let keys = rows.batches().map(|batch| Ok(all.by_ref().take(batch?.1.rows.num_rows()).collect()));
        Ok(Found { keys: keys.collect::<Result<_>>()?, inferred: found.inferred })
    }

    fn keys_by(&self, by: &[String], rows: &Spool, facts: &Site, infers: bool) -> Result<Found> {
        let (natural, table) = (self.natural_key(rows.table(), by)?, rows.table());
        let places = by.iter().map(|name| table.require(name)).collect::<Result<Vec<_>>>()?;
        let own = |batch: &RecordBatch| -> Result<Vec<ArrayRef>> {
            let convert = |(&at, column): (&usize, &Column)| {
                towpath_core::fit::convert(batch.column(at), table.columns[at].ty, column.ty, &mut Vec::new())
            };
            places.iter().zip(&natural.columns).map(convert).collect()
        };
        let mut wanted = facts.spool(natural.clone());
        push_all(&mut wanted, (0..rows.batch_count()).collect(), |&at| own(&rows.batch(at)?.rows))?;
        let (mut found, clock) = (Found::default(), self.clock);
        for batch in rows.batches() {
            let batch = batch?.1.rows;
            let with_nulls: Vec<_> =
                places.iter().map(|&at| batch.column(at)).filter(|array| array.null_count() > 0).collect();
            found.keys.push(
                (0..batch.num_rows())
                    .map(|row| if with_nulls.iter().any(|array| array.is_null(row)) { 0 } else { UNSEEN })
                    .collect(),
            );
        }
        let look = |among: &Spool, keys: &mut [Vec<i64>]| {
            self.dimension.versions(&self.site, among, |versions, compared| {
                keys.par_iter_mut().enumerate().filter(|(_, keys)| keys.contains(&UNSEEN)).try_for_each(|(at, keys)| {
                    let batch = rows.batch(at)?.rows;
                    let times = clock.map(|clock| clock.reader(&batch, table)).transpose()?;
                    let ids = ids(&RecordBatch::try_new(natural.schema(), own(&batch)?)?, &natural, compared)?;
                    for (row, (key, id)) in keys.iter_mut().zip(ids).enumerate().filter(|(_, (key, _))| **key == UNSEEN)
                    {
                        *key = versions.key(id, || times.as_ref()?(row)).unwrap_or(UNSEEN);
                    }
                    Ok(())
                })
            })
        };
        look(&wanted, &mut found.keys)?;
        if !self.dimension.infers() {
            found.keys.iter_mut().flatten().for_each(|key| *key = (*key).max(0));
        }
        let (mut unseen, mut seen) = (wanted.sibling(), HashSet::new());
        for (at, keys) in found.keys.iter().enumerate().filter(|(_, keys)| infers && keys.contains(&UNSEEN)) {
            let batch = RecordBatch::try_new(natural.schema(), own(&rows.batch(at)?.rows)?)?;
            let ids = ids(&batch, &natural, &natural.columns)?;
            unseen.push(Changes::inserts(batch).keep(|row| keys[row] == UNSEEN && seen.insert(ids[row]))?)?;
        }
        if !unseen.is_empty() {
            found.inferred = unseen.rows();
            facts.store.infer(&self.role.flow, unseen.map(|_, batch| Ok(batch))?)?;
            look(&unseen, &mut found.keys)?;
            if found.keys.iter().any(|keys| keys.contains(&UNSEEN)) {
                return Err(
                    Error::passing(format!("`{}` has lost a member during the run", self.role.flow)).hint("run again")
                );
            }
        }
        Ok(found)
    }
}
