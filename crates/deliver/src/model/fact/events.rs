//! A snapshot of either kind is worked out from its events, which it keeps. Only the groups that have changed are.

use hashbrown::HashSet;
use towpath_core::{Result, Spool, Table};

use crate::model::Site;
use crate::model::held::{Held, Row, by_key};
use crate::model::mirror::Difference;
use crate::model::rows::{columns, unify};

/// One group's events.
pub struct Group {
    /// Any row with its key.
    pub key: Row,
    /// With their times, in order.
    pub events: Vec<(i64, Row)>,
    /// The time of its first event before these changes, and the earliest time that they touch.
    pub first_before: Option<i64>,
    pub changed_from: Option<i64>,
}

/// Makes a snapshot's rows.
pub trait Summary {
    fn by(&self) -> &[String];

    /// Its columns and key, for events of this table.
    fn table(&self, events: &Table, at: &str, site: &Site) -> Result<Table>;

    /// Adds some groups' rows, and the keys that they no longer have. With `is_all`, also the rows that have not changed.
    fn summarise(&self, held: &Held, groups: &mut dyn Iterator<Item = Group>, summing: &mut Summing) -> Result<()>;
}

pub struct Summing<'a> {
    pub site: &'a Site<'a>,
    pub events: Table,
    pub at: &'a str,
    /// The rows that have not changed are wanted too.
    pub is_all: bool,
    pub rows: Spool,
    pub removed: Spool,
}

/// The snapshot's rows that change with `difference`, and its keys that go. With `takes_all`, every group is looked at.
pub fn summarise(
    summary: &dyn Summary,
    difference: &mut Difference,
    at: &str,
    takes_all: bool,
    is_all: bool,
    site: &Site,
) -> Result<(Spool, Spool)> {
    let Difference { fresh, replaced, removed } = difference;
    replaced.append(removed)?;
    let mut touched =
        site.spool(Table { columns: columns(fresh.table(), summary.by())?, key: Vec::new(), ..fresh.table().clone() });
    if !(takes_all || site.is_blank) {
        [&*fresh, &*replaced]
            .into_iter()
            .try_for_each(|rows| touched.append(&rows.conformed(touched.table().clone())?))?;
    }
    let mut stored = site.read(fresh.table().clone(), (!takes_all).then_some((&touched, summary.by())))?;
    unify(&mut [fresh, &mut stored, replaced, removed]);
    let (events, table) = (fresh.table().clone(), summary.table(fresh.table(), at, site)?);
    let (by, key) = (columns(&events, summary.by())?, columns(&events, &events.key)?);
    let mut summing = Summing {
        removed: site.spool(crate::model::mirror::keys(&table)),
        rows: site.spool(table),
        site,
        events,
        at,
        is_all,
    };
    by_key(&[fresh, &stored, replaced], &by, |held, groups| {
        let (ids, times, ranks) = (held.ids(&key)?, held.times(at, site.zone)?, held.ranks(&key)?);
        let mut groups = groups.iter().filter_map(|rows| {
            let [fresh, stored, gone] = held.split(rows);
            let earliest = |rows: &mut dyn Iterator<Item = &Row>| rows.filter_map(|&row| times[row]).min();
            let changed_from = earliest(&mut fresh.iter().chain(gone));
            if changed_from.is_none() && !takes_all {
                return None;
            }
            let gone: HashSet<_> = gone.iter().map(|&row| ids[row]).collect();
            let live = fresh.iter().chain(stored.iter().filter(|&&row| !gone.contains(&ids[row])));
            let mut events: Vec<_> = live.filter_map(|&row| Some((times[row]?, row))).collect();
            events.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| ranks.compare(a.1, b.1)));
            Some(Group { key: rows[0], events, first_before: earliest(&mut stored.iter()), changed_from })
        });
        summary.summarise(held, &mut groups, &mut summing)
    })?;
    Ok((summing.rows, summing.removed))
}
