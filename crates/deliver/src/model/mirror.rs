//! What it takes for a table to have the incoming rows, one for each key.

use towpath_core::{Changes, Op, Result, Spool, Table};

use crate::model::held::{Row, by_key};
use crate::model::rows::{columns, unify};
use crate::model::screen::{Duplicates, named};
use crate::model::{Incoming, Site};

pub struct Difference {
    /// The rows that are new or changed.
    pub fresh: Spool,
    /// The stored rows that those replace, if they were asked for.
    pub replaced: Spool,
    /// The rows whose keys are gone.
    pub removed: Spool,
}

#[derive(Default)]
pub struct Mirror<'a> {
    pub order: &'a [String],
    pub wants_replaced: bool,
    /// A column, and the instant before which a row is as good as gone.
    pub cutoff: Option<(&'a str, i64)>,
    /// A whole read is that of the groups that this has the keys of.
    pub within: Option<&'a Spool>,
}

impl Mirror<'_> {
    /// The table of `incoming` has the stored one's name.
    pub fn difference(
        &self,
        Incoming { mut rows, is_whole, is_key_sure, .. }: Incoming,
        site: &mut Site,
    ) -> Result<Difference> {
        let (like, key) = (rows.table().clone(), rows.table().key.clone());
        self.order.iter().try_for_each(|name| named(&like, name).map(drop))?;
        let (mut is_read, mut is_plain) = (false, is_key_sure && site.is_blank && self.cutoff.is_none());
        for batch in rows.batches() {
            let batch = batch?.1;
            is_read |= batch.marks.is_empty() || batch.marks.iter().any(|mark| mark.op == Op::Read);
            is_plain &= batch.flaws.is_empty() && batch.marks.iter().all(|mark| mark.op == Op::Read);
        }
        if is_plain {
            return Ok(Difference {
                replaced: rows.sibling(),
                removed: rows.sibling(),
                fresh: rows.map(|_, batch| Ok(Changes::inserts(batch.rows)))?,
            });
        }
        // A log tells only of rows that have changed.
        let is_blind = !(is_read || is_whole || self.wants_replaced) && self.order.is_empty();
        let mut stored = match is_whole {
            true => site.read_among(like, self.within)?,
            false if is_blind => rows.sibling(),
            false => site.read(like, Some((&rows, &key)))?,
        };
        unify(&mut [&mut rows, &mut stored]);
        let table = rows.table();
        let (key, order) = (columns(table, &key)?, columns(table, self.order)?);
        let (mut spools, mut duplicates) = ([(); 5].map(|()| rows.sibling()), Duplicates::default());
        by_key(&[&rows, &stored], &key, |held, groups| {
            let hashes = (!stored.is_empty() || !order.is_empty()).then(|| held.hashes(&table.columns)).transpose()?;
            let differs = |a: Row, b: Row| hashes.as_ref().is_none_or(|hashes| hashes[a] != hashes[b]);
            let times = self
                .cutoff
                .map(|(name, cutoff)| held.times(name, site.zone).map(|times| (times, cutoff)))
                .transpose()?;
            let (ranks, mut lists) = (held.ranks(&order)?, [const { Vec::new() }; 5]);
            let [fresh, replaced, removed, missing, changed] = &mut lists;
            for group in groups.iter() {
                let [incoming, stored] = held.split(group);
                let (old, mut sound) =
                    (stored.first().copied(), incoming.iter().copied().filter(|&row| !held.is_flawed(row)).peekable());
                if sound.peek().is_none() && !(incoming.is_empty() && is_whole) {
                    continue;
                }
                let (mut last, mut is_unclear) = (old.filter(|_| !is_whole), false);
                for row in sound {
                    let op = held.mark(row).op;
                    let rank = last.filter(|_| op != Op::Update).map(|last| ranks.compare(row, last));
                    let is_tied =
                        |last: Row| op == Op::Read && Some(last) != old && (order.is_empty() || differs(row, last));
                    match rank {
                        _ if op.removes() => last = None,
                        Some(std::cmp::Ordering::Less) => {}
                        Some(std::cmp::Ordering::Equal) => is_unclear |= last.replace(row).is_some_and(is_tied),
                        _ => (last, is_unclear) = (Some(row), false),
                    }
                }
                if is_unclear {
                    duplicates.add(held, &key, incoming);
                }
                match (
                    last.filter(|&row| {
                        times.as_ref().is_none_or(|(times, cutoff)| times[row].is_none_or(|time| time >= *cutoff))
                    }),
                    old,
                ) {
                    (Some(row), Some(old)) if !differs(row, old) => {}
                    (Some(row), old) => {
                        fresh.push(row);
                        replaced.extend(old.filter(|_| self.wants_replaced));
                        if old.is_some() { &mut *changed } else { &mut *missing }
                            .extend(site.findings.as_ref().map(|_| row));
                    }
                    (None, old) => removed.extend(old.or(incoming.first().copied().filter(|_| is_blind))),
                }
            }
            lists.iter().zip(&mut spools).try_for_each(|(rows, spool)| held.copy(rows, spool))
        })?;
        duplicates.refuse(self.order)?;
        let [fresh, replaced, removed, missing, changed] = spools;
        if site.findings.is_some() {
            site.find("missing", missing);
            site.find("changed", changed);
            site.find("extra", removed.map(|_, batch| Ok(batch))?);
        }
        Ok(Difference { fresh, replaced, removed })
    }
}

/// Finds where a stored table differs from the rows that it should have.
pub fn verify(rows: Spool, site: &mut Site) -> Result<()> {
    Mirror::default().difference(Incoming { is_whole: true, ..Incoming::changes(rows, 0) }, site).map(drop)
}

/// Only a table's key.
pub fn keys(table: &Table) -> Table {
    table.project(&table.key_positions())
}
