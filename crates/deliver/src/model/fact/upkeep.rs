//! What becomes of stored facts as their dimensions change and the days pass.

use arrow::array::RecordBatch;
use towpath_core::{Changes, Column, ColumnView, Comparison, Filter, Result, Spool, Table, Type, names};

use super::keying::{Lookup, UNSEEN};
use super::{Fact, Role};
use crate::model::mirror::keys;
use crate::model::rows::{columns, numbers};
use crate::model::site::Keyed;
use crate::model::{Site, Written};

/// The facts that have the wrong key for a role, with the right one.
pub struct Wrong {
    pub moved: Spool,
    /// Those whose members are not there, unless they were inferred.
    pub orphans: Spool,
    mark: Keyed,
}

impl Fact {
    /// Some columns of the fact table besides its key.
    fn like(&self, site: &Site, more: &[String]) -> Result<Table> {
        let mut table = site.star.facts.table(&site.to);
        let mut names = table.key.clone();
        for name in more {
            names.extend(
                (!names.iter().any(|known| table.position(known) == table.position(name))).then(|| name.clone()),
            );
        }
        table.columns = columns(&table, &names)?;
        Ok(table)
    }

    pub(super) fn keep_up(&self, site: &mut Site) -> Result<()> {
        let cutoff = self.cutoff(site);
        if let Some((clock, cutoff)) = self.clock(site).zip(cutoff).filter(|_| site.star.cutoff != cutoff) {
            let (like, filter) = (
                self.like(site, &[clock.column.to_owned()])?,
                site.time_filter(&site.to, clock.column, Comparison::Less, cutoff)?,
            );
            let expired = self.split_expired(site.read_where(like, None, filter)?, site)?.1;
            site.star.cutoff = Some(cutoff);
            let note = format!("{} older than its retention went", names::counted(expired.rows(), "row"));
            let written = Written {
                notes: vec![note],
                are_stored: true,
                ..self.merge(site.spool(keys(expired.table())), Some(expired))
            };
            site.commit(Vec::from_iter(
                written.removals.as_ref().is_some_and(|rows| !rows.is_empty()).then_some(written),
            ))?;
        }
        for role in self.lookups() {
            let Some(Wrong { moved, mark, .. }) = self.wrong_keys(role, site, true)? else { continue };
            site.star.keyed.insert(role.column.clone(), mark);
            let note = format!("{} got another `{}`", names::counted(moved.rows(), "row"), role.column);
            let is_new = site.store.describe(&site.to)?.is_some_and(|table| table.position(&role.column).is_none());
            let written = (is_new || !moved.is_empty()).then(|| Written {
                notes: vec![note],
                are_stored: true,
                ..self.merge(moved, None)
            });
            site.commit(Vec::from_iter(written))?;
        }
        Ok(())
    }

    /// `None` if the dimension has not moved since the role was last keyed.
    pub(super) fn wrong_keys(&self, role: &Role, site: &Site, infers: bool) -> Result<Option<Wrong>> {
        let lookup = Lookup::new(role, self.clock(site), site)?;
        let mark = lookup.mark();
        let since = site
            .star
            .keyed
            .get(&role.column)
            .filter(|was| was.basis == mark.basis && was.revision <= mark.revision && !site.is_thorough);
        if since.is_some_and(|since| since.revision >= lookup.site.star.moved && since.matched == mark.matched) {
            return Ok(None);
        }
        let time = lookup.clock.map(|clock| clock.column.to_owned());
        let mut like = self.like(site, &[&role.by[..], time.as_slice()].concat())?;
        like.columns.push(Column::new(&role.column, Type::Int64));
        let stored = match since {
            None => site.read(like, None)?,
            Some(since) => {
                let (mut members, mut earliest) = lookup.dimension.moves(&lookup.site, since.revision)?;
                match &role.conformed {
                    Some(conformed) => {
                        let by = Table { columns: columns(&like, &role.by)?, key: Vec::new(), ..like.clone() };
                        (members, earliest) = (conformed.moves(&members, since.matched, by, &lookup.site)?, None);
                    }
                    None => members
                        .rename(&lookup.site.star.source.key.iter().cloned().zip(role.by.clone()).collect::<Vec<_>>()),
                }
                let from = |(column, earliest): (String, i64)| {
                    let later = site.time_filter(&site.to, &column, Comparison::GreaterOrEqual, earliest);
                    later.map(|later| Filter::Any(vec![later, Filter::Null { column, is_null: true }]))
                };
                site.read_where(
                    like,
                    Some((&members, &role.by)),
                    time.zip(earliest).map(from).transpose()?.unwrap_or_default(),
                )?
            }
        };
        let (found, last) = (lookup.keys(&stored, site, infers)?, stored.table().columns.len() - 1);
        let places = [stored.table().key_positions(), vec![last]].concat();
        let (mut moved, mut orphans) =
            (site.spool(stored.table().project(&places)), site.spool(stored.table().project(&places)));
        for (batch, keys) in stored.batches().zip(&found.keys) {
            let rows = batch?.1.rows.project(&places)?;
            let (was, mut arrays) =
                (ColumnView::new(rows.column(places.len() - 1), Type::Int64), rows.columns().to_vec());
            arrays[places.len() - 1] = numbers(Type::Int64, keys.iter().copied().map(Some))?;
            let right = Changes::inserts(RecordBatch::try_new(rows.schema(), arrays)?);
            orphans.push(right.clone().keep(|row| keys[row] == UNSEEN)?)?;
            moved.push(
                right.keep(|row| keys[row] != UNSEEN && (was.is_null(row) || was.ordinal(row) != Some(keys[row])))?,
            )?;
        }
        Ok(Some(Wrong { moved, orphans, mark }))
    }
}
