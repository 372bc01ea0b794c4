//! The keys that a fact gets with no lookup: those of days, of times of day, and of combinations of its flags.

use towpath_core::text::times::DAY;
use towpath_core::{Column, ColumnView, Error, Result, Spool, Table, Type, clock_reading};

use super::{Fact, Junk, Role, RoleKind};
use crate::model::combinations::Combining;
use crate::model::rows::numbers;
use crate::model::screen::{check_time, named};
use crate::model::{Band, Calendar, Site, Written};

impl Role {
    /// The facts whose days its calendar lacks, if it has one.
    pub(super) fn strays(&self, facts: &Spool) -> Result<Spool> {
        let Some((first, last)) = self.span else { return Ok(facts.sibling()) };
        let at = facts.table().require(&self.column)?;
        facts.map(|_, batch| {
            let keys = batch.rows.column(at).clone();
            let keys = ColumnView::new(&keys, facts.table().columns[at].ty);
            batch.keep(|row| !keys.is_null(row) && keys.ordinal(row).is_some_and(|key| key < first || key > last))
        })
    }
}

impl Fact {
    /// Adds the keys of its calendars and clocks. A row with no time has none.
    pub(super) fn with_stamps(&self, mut rows: Spool, site: &Site) -> Result<Spool> {
        for role in self.roles.iter().filter(|role| role.kind != RoleKind::Member) {
            let (table, zone) = (rows.table().clone(), site.zone);
            let at = named(&table, &role.by[0])?;
            let is_clock = table.columns[at].ty == Type::Time && role.kind != RoleKind::Day;
            (!is_clock).then(|| check_time(&table, &role.by[0])).transpose()?;
            rows = rows.with_column(Column::new(&role.column, Type::Int32), |_, batch| {
                let view = ColumnView::new(batch.column(at), table.columns[at].ty);
                let key = |row| {
                    let (clock, is_local) = if is_clock {
                        (view.ordinal(row).filter(|_| !view.is_null(row))?, true)
                    } else {
                        clock_reading(&view, row)?
                    };
                    let clock = if is_local { clock } else { clock + zone.offset_at(clock) };
                    Some(if let RoleKind::Time(unit) = role.kind {
                        unit.key(clock)
                    } else {
                        Calendar::key(clock.div_euclid(DAY))
                    })
                };
                numbers(Type::Int32, (0..batch.num_rows()).map(key))
            })?;
        }
        Ok(rows)
    }

    /// Puts a key in the place of each set of flags. Also returns the combinations that are new.
    pub(super) fn without_flags(&self, mut rows: Spool, site: &mut Site) -> Result<(Spool, Vec<Written>)> {
        let mut written = Vec::new();
        for Junk { column, table, flags } in &self.junk {
            let source = rows.table();
            let places = flags.iter().map(|name| named(source, name)).collect::<Result<Vec<_>>>()?;
            let stays = |at: &usize| !places.contains(at) || source.key_positions().contains(at);
            let stored = site.star.facts.table(&site.to);
            if let Some(&at) =
                places.iter().find(|at| !stays(at) && stored.position(&source.columns[**at].name).is_some())
            {
                return Err(Error::usage(format!(
                    "`{}` is a column of {}, and would go stale there as a flag of `{column}`",
                    source.columns[at].name, site.to
                ))
                .hint("leave it out of `junk`, or load into another table"));
            }
            let kept: Table = source.project(&Vec::from_iter((0..source.columns.len()).filter(stays)));
            let bands: Vec<_> = flags.iter().map(|name| Band { column: name.clone(), bounds: Vec::new() }).collect();
            let combining =
                Combining { table: site.to.sibling(table), key: column, bands: &bands, kept, deleted: None };
            let new;
            (rows, new) = combining.combine(&rows, site)?;
            written.push(new);
        }
        Ok((rows, written))
    }
}
