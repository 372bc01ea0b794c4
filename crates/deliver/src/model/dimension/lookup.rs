//! What a fact asks of a dimension: each member's keys by time, and the members whose keys have moved.

use towpath_core::{Column, ColumnView, Comparison, Filter, Result, Spool, Table, Type};

use super::layout::{MOVES_FROM, REVISION};
use super::{Dimension, Form, notes_table};
use crate::model::Site;
use crate::model::held::{Groups, by_key};
use crate::model::rows::columns;

/// Some members' versions.
pub struct Versions<'a> {
    groups: &'a Groups,
    /// For each member, where its versions end in `all`.
    ends: Vec<u32>,
    /// Their starts and keys.
    all: Vec<(i64, i64)>,
}

impl Versions<'_> {
    /// The key of the last version that had started by then, or else of the first. With no time, that of the last.
    #[inline]
    pub fn key(&self, id: u128, time: impl FnOnce() -> Option<i64>) -> Option<i64> {
        let place = *self.groups.places.get(&id)? as usize;
        match &self.all[place.checked_sub(1).map_or(0, |last| self.ends[last] as usize)..self.ends[place] as usize] {
            [(_, only)] => Some(*only),
            own => {
                let time = time().unwrap_or(i64::MAX);
                Some(own[own.partition_point(|&(from, _)| from <= time).saturating_sub(1)].1)
            }
        }
    }
}

impl Dimension {
    pub(in crate::model) fn natural_key(site: &Site) -> Result<Vec<Column>> {
        columns(&site.star.source.table(&site.to), &site.star.source.key)
    }

    /// Whether a key that no member has makes one. Otherwise it takes key 0 until its member comes.
    pub fn infers(&self) -> bool {
        !matches!(self.form, Form::Mini(_))
    }

    /// Gives `each` the versions of at least the members in `among`, as many at a time as there is room for. Their
    /// natural keys are compared in the columns that it gets too.
    pub(in crate::model) fn versions(
        &self,
        site: &Site,
        among: &Spool,
        mut each: impl FnMut(&Versions, &[Column]) -> Result<()>,
    ) -> Result<()> {
        let (calendar, key, natural) = (self.calendar(site), self.key_name(&site.to), &among.table().key);
        let own = [Column::new(&key, Type::Int64), Column::new(&self.names.valid_from, calendar.ty())];
        let like = Table::new(self.versions_table(&site.to), [&among.table().columns[..], &own].concat());
        let stored = site.read(like, Some((among, natural)))?;
        let compared = columns(stored.table(), natural)?;
        by_key(&[&stored], &compared, |held, groups| {
            let (keys, starts) = (held.values(&key), held.values(&self.names.valid_from));
            let mut versions = Versions { groups, ends: Vec::new(), all: Vec::new() };
            for rows in groups.iter() {
                let first = versions.all.len();
                versions.all.extend(
                    rows.iter().map(|&row| {
                        (calendar.read_start(starts.number(row).unwrap_or(0)), keys.number(row).unwrap_or(0))
                    }),
                );
                versions.all[first..].sort_unstable();
                versions.ends.push(versions.all.len() as u32);
            }
            each(&versions, &compared)
        })
    }

    /// The members whose facts may need other keys since a revision, and the earliest time of such a fact, if there is one.
    pub(in crate::model) fn moves(&self, site: &Site, since: u64) -> Result<(Spool, Option<i64>)> {
        let natural = Self::natural_key(site)?;
        let own = [Column::new(MOVES_FROM, Type::Instant), Column::new(REVISION, Type::Int64)];
        let like = Table::new(notes_table(&site.to), [&natural[..], &own].concat());
        let notes = site.read_where(like, None, Filter::compare(REVISION, Comparison::Greater, since.to_string()))?;
        let mut earliest = i64::MAX;
        let moved = notes.map(|_, batch| {
            let rows = batch.rows.clone();
            let [times, revisions] = [0, 1].map(|at| ColumnView::new(rows.column(natural.len() + at), own[at].ty));
            batch.keep(|row| {
                let time =
                    times.ordinal(row).filter(|_| !times.is_null(row) && revisions.ordinal(row) > Some(since as i64));
                time.inspect(|&time| earliest = earliest.min(time)).is_some()
            })
        })?;
        Ok((moved, (earliest > self.calendar(site).beginning()).then_some(earliest)))
    }
}
