//! Tables that are worked out from their source's rows alone. Only the rows that differ are written.
//!
//! One whose source comes in parts keeps a copy of it as its main table, and works out again only the groups that change.

mod aggregate;
mod bridge;
mod calendar;
mod hierarchy;
mod tree;

use serde::Serialize;
use towpath_core::{Changes, Result, Spool, Table, TableName, fit};

pub use aggregate::{Aggregate, By, Joined};
pub use bridge::Bridge;
pub use calendar::{Calendar, FiscalYear, Language, TimeUnit};
pub use hierarchy::{Fill, Hierarchy, Levels, Orphans};

use super::mirror::{Difference, Mirror};
use super::rows::{columns, sifted, unify};
use super::screen::Rules;
use super::site::Shape;
use super::{Incoming, Pattern, Site, Written, hidden};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Derived {
    pub derivation: Derivation,
    pub keeps_source: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Derivation {
    Calendar(Calendar),
    TimeOfDay(TimeUnit),
    Hierarchy(Hierarchy),
    Bridge(Bridge),
    Aggregate(Aggregate),
}

/// A table's rows, and the groups that they are all the rows of. With `None` they are the whole table's.
type Rows = (Spool, Option<Spool>);

impl Derivation {
    /// The columns that tell a group of the source, and of the table too. Empty if any row may bear on any other.
    fn group(&self) -> Vec<String> {
        match self {
            Self::Bridge(bridge) => bridge.group.clone(),
            Self::Aggregate(aggregate) if aggregate.sets.is_none() => vec![aggregate::GROUP_KEY.to_owned()],
            _ => Vec::new(),
        }
    }

    /// `before` is the source as the stored rows have it, if they are right.
    fn derive(&self, before: Option<&Spool>, rows: Spool, site: &Site) -> Result<Rows> {
        let whole = match self {
            Self::Calendar(calendar) => calendar.days(&rows, site)?,
            Self::TimeOfDay(unit) => unit.times(site)?,
            Self::Hierarchy(hierarchy) => return hierarchy.derive(before, &rows, site),
            Self::Bridge(bridge) => bridge.weigh(&rows, site)?,
            Self::Aggregate(aggregate) => aggregate.compute(rows, site)?,
        };
        Ok((whole, None))
    }
}

pub fn without_flaws(rows: &Spool) -> Result<Spool> {
    rows.map(|_, batch| {
        let is_sound = fit::sound_rows(batch.rows.num_rows(), &batch.flaws);
        Ok(Changes::inserts(batch.keep(|row| is_sound.value(row))?.rows))
    })
}

impl Derived {
    /// The rows that change with the source's. `None` if none do.
    fn revise(
        &self,
        Difference { fresh, replaced, removed }: &mut Difference,
        is_all: bool,
        site: &Site,
    ) -> Result<Option<Rows>> {
        replaced.append(removed)?;
        if fresh.is_empty() && replaced.is_empty() && !is_all {
            return Ok(None);
        }
        let (group, key) = (self.derivation.group(), fresh.table().key.clone());
        let mut touched = None;
        if !(is_all || group.is_empty()) {
            let table = Table { columns: columns(fresh.table(), &group)?, key: group.clone(), ..fresh.table().clone() };
            touched.insert(fresh.conformed(table.clone())?).append(&replaced.conformed(table)?)?;
        }
        let mut before = site.read_among(fresh.table().clone(), touched.as_ref())?;
        unify(&mut [fresh, &mut before, replaced, removed]);
        let mut after = sifted(&before, replaced, &key, false)?;
        after.append(fresh)?;
        let (rows, scope) = self.derivation.derive((!is_all).then_some(&before), after, site)?;
        Ok(Some((rows, scope.or(touched))))
    }

    fn written(&self, (rows, scope): Rows, site: &mut Site) -> Result<Written> {
        if site.star.recipe != site.model.recipe() && site.findings.is_none() {
            return Ok(Written::replace(rows));
        }
        let incoming = Incoming { is_whole: true, is_key_sure: true, ..Incoming::changes(rows, 0) };
        let Difference { fresh, removed, .. } =
            Mirror { within: scope.as_ref(), ..Mirror::default() }.difference(incoming, site)?;
        Ok(Written::merge(fresh, Some(removed)))
    }
}

impl Pattern for Derived {
    fn word(&self) -> &'static str {
        match &self.derivation {
            Derivation::Calendar(_) => "calendar",
            Derivation::TimeOfDay(_) => "time_of_day",
            Derivation::Hierarchy(_) => "hierarchy",
            Derivation::Bridge(_) => "bridge",
            Derivation::Aggregate(Aggregate { sets: Some(_), .. }) => "cube",
            Derivation::Aggregate(_) => "aggregate",
        }
    }

    fn main_table(&self, to: &TableName) -> TableName {
        if self.keeps_source { hidden("source", to) } else { to.clone() }
    }

    fn side_tables(&self, to: &TableName) -> Vec<TableName> {
        let Derivation::Aggregate(aggregate) = &self.derivation else { return Vec::new() };
        aggregate.joins.iter().filter(|_| self.keeps_source).map(|joined| joined.copy(to)).collect()
    }

    fn rules(&self, table: &Table) -> Result<Rules> {
        let (mut required, mut times) = (if self.keeps_source { table.key.clone() } else { Vec::new() }, Vec::new());
        match &self.derivation {
            Derivation::Calendar(calendar) if calendar.has_holidays => {
                (required, times) = (vec![calendar::DATE.to_owned()], vec![calendar::DATE.to_owned()])
            }
            Derivation::Hierarchy(hierarchy) if !hierarchy.history => required.push(hierarchy.id.clone()),
            Derivation::Bridge(bridge) => {
                required.extend([&bridge.group[..], &bridge.member, bridge.weight.as_slice()].concat())
            }
            _ => {}
        }
        Ok(Rules { required, times, is_keyless: !self.keeps_source })
    }

    fn load(&self, mut incoming: Incoming, site: &mut Site) -> Result<Vec<Written>> {
        let (source, mut written) = (Shape::of(incoming.rows.table()), Vec::new());
        let is_all = site.is_blank || site.is_thorough || site.star.is_torn || site.star.recipe != site.model.recipe();
        incoming.rows.set_name(self.main_table(&site.to));
        if let Derivation::Aggregate(aggregate) = &self.derivation {
            written = aggregate.prepare(&mut incoming, self.keeps_source, is_all, site)?;
        }
        // A tree that has come only in part would seem to have orphans.
        let waits = site.awaits_rows && !site.is_blank && matches!(self.derivation, Derivation::Hierarchy(_));
        let (rows, kept) = match self.keeps_source {
            true => {
                let mut difference = Mirror { wants_replaced: true, ..Mirror::default() }.difference(incoming, site)?;
                let rows = if waits { None } else { self.revise(&mut difference, is_all, site)? };
                (rows, Some(Written::merge(difference.fresh, Some(difference.removed))))
            }
            false => (Some(self.derivation.derive(None, without_flaws(&incoming.rows)?, site)?), None),
        };
        written.extend(rows.map(|rows| self.written(rows, site)).transpose()?);
        let is_unfinished = site.awaits_rows && matches!(self.derivation, Derivation::Hierarchy(_));
        (site.star.source, site.star.is_torn) = (source, is_unfinished);
        site.star.recipe = if waits { String::new() } else { site.model.recipe() };
        Ok(written.into_iter().chain(kept).collect())
    }

    fn tend(&self, site: &mut Site) -> Result<()> {
        let has_moved =
            if let Derivation::Aggregate(aggregate) = &self.derivation { aggregate.has_moved(site)? } else { false };
        if self.keeps_source && (has_moved || site.is_thorough || site.star.is_torn) {
            let written = self.load(site.no_rows(), site)?;
            site.commit(written)?;
        }
        Ok(())
    }

    fn indexes(&self, site: &Site) -> Vec<(TableName, Vec<String>)> {
        let (main, mut indexes) = (self.main_table(&site.to), Vec::new());
        indexes.extend(
            Some(self.derivation.group())
                .filter(|group| self.keeps_source && !group.is_empty())
                .map(|group| (main.clone(), group)),
        );
        match &self.derivation {
            Derivation::Hierarchy(Hierarchy { levels: None, .. }) => {
                indexes.push((site.to.clone(), vec![hierarchy::ANCESTOR.to_owned()]))
            }
            Derivation::Aggregate(aggregate) if self.keeps_source => {
                indexes.extend(aggregate.joins.iter().map(|joined| (main.clone(), vec![joined.column.clone()])))
            }
            _ => {}
        }
        indexes
    }
}
