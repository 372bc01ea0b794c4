//! Fact tables, of all three grains.

mod accumulating;
mod audit;
mod conformed;
mod events;
mod keying;
mod pattern;
mod periodic;
mod settings;
mod stamps;
mod upkeep;

use towpath_core::{Column, Result, Spool, Table, Type};

pub use audit::AUDIT_KEY;
pub use conformed::Conformed;
pub use settings::{Accumulating, Every, Fact, Grain, Junk, Lag, LagUnit, Measure, Periodic, Role, RoleKind};

use super::held::by_key;
use super::mirror::Mirror;
use super::rows::{numbers, push_all};
use super::screen::check_names;
use super::site::Shape;
use super::{Incoming, Pattern, Site, Written};
use audit::Audit;
use events::Summary;
use keying::{Clock, Lookup};

/// The last day that a periodic snapshot is to have. It never goes back.
fn horizon(site: &Site) -> i64 {
    site.star.horizon.map_or(site.provenance.today, |day| day.max(site.provenance.today))
}

impl Fact {
    fn summary(&self) -> Option<(&dyn Summary, &str)> {
        let summary: &dyn Summary = match &self.grain {
            Grain::Transaction => return None,
            Grain::Periodic(periodic) => periodic,
            Grain::Accumulating(accumulating) => accumulating,
        };
        Some((summary, self.at.as_deref()?))
    }

    fn lookups(&self) -> impl Iterator<Item = &Role> {
        self.roles.iter().filter(|role| role.kind == RoleKind::Member)
    }

    /// That of the fact table's own rows.
    fn clock(&self, site: &Site) -> Option<Clock<'_>> {
        let is_day_end = matches!(self.grain, Grain::Periodic(_));
        Some(Clock {
            column: if is_day_end { periodic::PERIOD_END } else { self.at.as_deref()? },
            is_day_end,
            zone: site.zone,
        })
    }

    /// The instant before which rows have expired.
    fn cutoff(&self, site: &Site) -> Option<i64> {
        Some(site.zone.start_of(site.provenance.business_date + 1 - i64::from(self.retention?)))
    }

    fn has_new_periods(&self, site: &Site) -> bool {
        matches!(&self.grain, Grain::Periodic(own) if site.star.horizon.map(|day| own.every.period(day)) != Some(own.every.period(horizon(site))))
    }

    /// Whether its snapshot needs work with no new events.
    fn is_behind(&self, site: &Site) -> bool {
        self.summary().is_some()
            && (site.is_thorough || self.has_new_periods(site) || site.star.recipe != site.model.recipe())
    }

    fn merge(&self, rows: Spool, removals: Option<Spool>) -> Written {
        Written { partition_by: self.partition.clone(), ..Written::merge(rows, removals) }
    }

    /// The rows that retention keeps, and the others.
    fn split_expired(&self, rows: Spool, site: &Site) -> Result<(Spool, Spool)> {
        let mut expired = rows.sibling();
        let Some((clock, cutoff)) = self.clock(site).zip(self.cutoff(site)) else { return Ok((rows, expired)) };
        let kept = rows.map(|_, batch| {
            let arrays = batch.rows.clone();
            let time = clock.reader(&arrays, rows.table())?;
            let has_expired = |row| time(row).is_some_and(|time| time < cutoff);
            expired.push(batch.clone().keep(has_expired)?)?;
            batch.keep(|row| !has_expired(row))
        })?;
        Ok((kept, expired))
    }

    fn with_day(&self, rows: Spool, site: &Site) -> Result<Spool> {
        let rows = self.with_stamps(rows, site)?;
        let Some((name, clock)) = self.partition.as_ref().zip(self.clock(site)) else { return Ok(rows) };
        rows.with_column(Column::new(name, Type::Date), |_, batch| {
            let time = clock.reader(batch, rows.table())?;
            numbers(Type::Date, (0..batch.num_rows()).map(|row| Some(site.zone.day_of(time(row)?))))
        })
    }

    /// The events' part of the commit, if they have a table of their own, and the fact table's, as yet with no keys.
    fn changes(&self, mut incoming: Incoming, site: &mut Site) -> Result<(Option<Written>, Written)> {
        let source = Shape::of(incoming.rows.table());
        incoming.rows.set_name(self.main_table(&site.to));
        let Some((summary, at)) = self.summary() else {
            incoming.rows = self.with_day(incoming.rows, site)?;
            let cutoff = self.at.as_deref().zip(self.cutoff(site));
            let difference = Mirror { order: &self.order, cutoff, ..Mirror::default() }.difference(incoming, site)?;
            site.star.source = source;
            return Ok((None, self.merge(difference.fresh, Some(difference.removed))));
        };
        let mut difference =
            Mirror { order: &self.order, wants_replaced: true, ..Mirror::default() }.difference(incoming, site)?;
        let is_all = site.is_thorough || site.star.is_torn || site.star.recipe != site.model.recipe();
        let (rows, mut removed) =
            events::summarise(summary, &mut difference, at, is_all || self.has_new_periods(site), is_all, site)?;
        let (rows, expired) = self.split_expired(rows, site)?;
        removed.append(&expired.conformed(removed.table().clone())?)?;
        let rows = self.with_day(rows, site)?;
        (site.star.source, site.star.horizon) = (source, Some(horizon(site)));
        let notes = Vec::from_iter((!site.is_blank).then(|| "it was worked out anew from its events".to_owned()));
        let facts = if is_all {
            Written { partition_by: self.partition.clone(), notes, ..Written::replace(rows) }
        } else {
            self.merge(rows, Some(removed))
        };
        Ok((Some(Written::merge(difference.fresh, Some(difference.removed))), facts))
    }

    /// Takes rows that have their junk dimensions' keys.
    fn deliver(&self, incoming: Incoming, site: &mut Site) -> Result<Vec<Written>> {
        let mut audit = Audit::default();
        for batch in incoming.rows.batches() {
            let batch = batch?.1;
            audit.rows_read += batch.count();
            audit.rows_rejected += batch.flaws.len() as u64;
        }
        let (events, mut facts) = self.changes(incoming, site)?;
        facts.rows = self.by_day(facts.rows)?;
        let added: Vec<_> = self
            .lookups()
            .map(|role| role.column.as_str())
            .chain([AUDIT_KEY])
            .map(|name| Column::new(name, Type::Int64))
            .collect();
        let table = Table { columns: [&facts.rows.table().columns[..], &added].concat(), ..facts.rows.table().clone() };
        check_names(&table, "give one of them another name, the source's with `select`")?;
        let (mut keys, mut marks) = (Vec::new(), Vec::new());
        for role in self.lookups() {
            let lookup = Lookup::new(role, self.clock(site), site)?;
            marks.push((role.column.clone(), lookup.mark()));
            let found = lookup.keys(&facts.rows, site, true)?;
            let unknown = found.keys.iter().flatten().filter(|&&key| key == 0).count() as u64;
            facts.notes.extend(role.conformed.as_ref().filter(|_| unknown > 0).map(|own| {
                format!(
                    "`{}` is 0 in {}, with no record of {} so far",
                    role.column,
                    towpath_core::names::counted(unknown, "row"),
                    own.source
                )
            }));
            audit.unknown_keys += unknown;
            audit.inferred_members += found.inferred;
            keys.push(found.keys);
        }
        let (rows, revision) = (std::mem::replace(&mut facts.rows, site.spool(table)), site.revision() as i64);
        push_all(&mut facts.rows, (0..rows.batch_count()).collect(), |&at| {
            let batch = rows.batch(at)?.rows;
            let own = keys.iter().map(|keys| numbers(Type::Int64, keys[at].iter().copied().map(Some)));
            batch
                .columns()
                .iter()
                .cloned()
                .map(Ok)
                .chain(own)
                .chain([numbers(Type::Int64, vec![Some(revision); batch.num_rows()])])
                .collect()
        })?;
        (audit.rows_loaded, audit.rows_deleted) = (rows.rows(), facts.removals.as_ref().map_or(0, Spool::rows));
        facts
            .notes
            .extend((audit.inferred_members > 0).then(|| {
                format!("it has inferred {}", towpath_core::names::counted(audit.inferred_members, "member"))
            }));
        for role in &self.roles {
            let count = role.strays(&facts.rows)?.rows();
            facts.notes.extend((count > 0).then(|| {
                format!(
                    "`{}` does not reach the days of {}; widen its `from` and `to`",
                    role.flow,
                    towpath_core::names::counted(count, "fact")
                )
            }));
        }
        if site.is_blank || facts.mode == towpath_core::Mode::Replace {
            site.star.keyed = marks.into_iter().collect();
            site.star.cutoff = self.cutoff(site);
        }
        site.star.keyed.retain(|name, _| self.roles.iter().any(|role| role.column == *name));
        let is_on_record =
            site.is_blank || site.star.is_torn || audit.rows_loaded + audit.rows_deleted + audit.rows_rejected > 0;
        let audit = is_on_record.then(|| audit.written(site)).transpose()?;
        (site.star.facts, site.star.recipe, site.star.is_torn) =
            (Shape::of(facts.rows.table()), site.model.recipe(), false);
        Ok(audit.into_iter().chain([facts]).chain(events).collect())
    }

    /// Puts each day's rows together, so that a partition is written in one go.
    fn by_day(&self, rows: Spool) -> Result<Spool> {
        let Some(day) = self.partition.as_ref().and_then(|name| rows.table().column(name)) else { return Ok(rows) };
        let mut sorted = rows.sibling();
        by_key(&[&rows], std::slice::from_ref(day), |held, groups| {
            held.copy(&Vec::from_iter(groups.iter().flatten().copied()), &mut sorted)
        })?;
        Ok(sorted)
    }
}
