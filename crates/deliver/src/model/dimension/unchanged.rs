//! Sets aside, while the stored rows are read, the members that a whole read finds as they were. Most are.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rayon::prelude::*;
use towpath_core::{Changes, Column, ColumnView, Result, Spool, Table, Type, fit};

use super::Dimension;
use super::layout::{Layout, Pick};
use crate::model::Site;
use crate::model::rows::{ids, push_each};

/// What is held for each incoming row.
const ROW_BYTES: u64 = 40;

struct Member {
    id: u128,
    values: u64,
    /// Its row is sound, is no delete, and is the only one with its key.
    is_plain: bool,
    is_unchanged: AtomicBool,
}

pub struct Unchanged<'a> {
    dimension: &'a Dimension,
    natural: &'a [Column],
    compared: Vec<Column>,
    /// One for each incoming row.
    members: Vec<Member>,
    places: HashTable<u32>,
}

impl<'a> Unchanged<'a> {
    pub fn has_room(rows: &Spool) -> bool {
        rows.rows() * ROW_BYTES <= rows.room().bytes() && u32::try_from(rows.rows()).is_ok()
    }

    /// Leaves in `rows` only the members that may have changed, and gives their stored rows with those of the missing ones.
    pub fn sift(dimension: &'a Dimension, layout: &'a Layout, rows: &mut Spool, site: &Site) -> Result<Spool> {
        let own = Self::new(dimension, layout, rows)?;
        let stored = site.store.read_kept(layout.versions.clone(), &|table, batch| own.mark(table, batch))?;
        let (mut changed, mut versions) = (rows.sibling(), stored.sibling());
        for batch in rows.batches() {
            let (first, batch) = batch?;
            changed.push(batch.keep(|row| !own.members[first as usize + row].is_unchanged.load(Relaxed))?)?;
        }
        // Earlier versions may have come before the current one.
        push_each(&mut versions, (0..stored.batch_count()).collect(), |&at| {
            let batch = stored.batch(at)?;
            let members = own.find(stored.table(), &batch)?;
            batch.keep(|row| members[row].is_none_or(|member| !member.is_unchanged.load(Relaxed)))
        })?;
        *rows = changed;
        Ok(versions)
    }

    fn new(dimension: &'a Dimension, layout: &'a Layout, rows: &Spool) -> Result<Self> {
        let compared: Vec<_> = layout
            .picked()
            .filter(|(from, to, pick)| matches!(pick, Pick::Own | Pick::Latest) && from.name == to.name)
            .map(|(_, column, _)| column)
            .collect();
        let (table, mut members) = (rows.table(), Vec::with_capacity(rows.rows() as usize));
        let deleted = dimension.deleted.as_ref().and_then(|name| table.position(name));
        let of_batch = |&at: &usize| {
            let batch = rows.batch(at)?;
            let flags = deleted.map(|at| ColumnView::new(batch.rows.column(at), table.columns[at].ty));
            let is_flagged =
                |row| flags.as_ref().is_some_and(|flags| !flags.is_null(row) && flags.ordinal(row) != Some(0));
            let prints =
                ids(&batch.rows, table, &layout.natural)?.into_iter().zip(fit::hash_as(&batch.rows, table, &compared)?);
            let member = |(row, (id, values))| {
                let is_plain = !(batch.mark(row).op.removes() || is_flagged(row));
                Member { id, values, is_plain, is_unchanged: AtomicBool::new(false) }
            };
            let mut members: Vec<_> = prints.enumerate().map(member).collect();
            batch.flaws.iter().for_each(|flaw| members[flaw.row].is_plain = false);
            Ok(members)
        };
        for some in Vec::from_iter(0..rows.batch_count()).chunks(8 * rayon::current_num_threads()) {
            members.extend(some.par_iter().map(of_batch).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        let mut places = HashTable::with_capacity(members.len());
        for place in 0..members.len() {
            let id = |place: &u32| members[*place as usize].id;
            match places.entry(
                members[place].id as u64,
                |known| id(known) == members[place].id,
                |known| id(known) as u64,
            ) {
                Entry::Vacant(free) => drop(free.insert(place as u32)),
                Entry::Occupied(first) => {
                    [*first.get() as usize, place].into_iter().for_each(|at| members[at].is_plain = false)
                }
            }
        }
        Ok(Self { dimension, natural: &layout.natural, compared, members, places })
    }

    /// The incoming member of each stored row.
    fn find(&self, table: &Table, batch: &Changes) -> Result<Vec<Option<&Member>>> {
        // Both sides are often in one order, and the next place is in the cache.
        let mut next = 0;
        let find = |id: u128| {
            let has_id = |place: &u32| self.members.get(*place as usize).is_some_and(|member| member.id == id);
            let place = Some(next).filter(has_id).or_else(|| self.places.find(id as u64, has_id).copied())?;
            next = place + 1;
            Some(&self.members[place as usize])
        };
        Ok(ids(&batch.rows, table, self.natural)?.into_iter().map(find).collect())
    }

    /// Takes out the current rows that are as the incoming ones.
    fn mark(&self, table: &Table, batch: Changes) -> Result<Changes> {
        // Whether stored text such as `1.0` counts as a number depends on all its column's values.
        let is_comparable = |column: &Column| {
            table.column(&column.name).is_some_and(|stored| stored.ty != Type::Text || column.ty == Type::Text)
        };
        let has_flags = self.dimension.flag_names().iter().all(|name| table.position(name).is_some());
        if !(has_flags && self.natural.iter().chain(&self.compared).all(is_comparable)) {
            return Ok(batch);
        }
        let (members, values) = (self.find(table, &batch)?, fit::hash_as(&batch.rows, table, &self.compared)?);
        let are_current = self.dimension.are_current(&batch.rows, table)?;
        let is_same =
            |row: usize, member: &&Member| member.is_plain && member.values == values[row] && are_current.value(row);
        let same: Vec<_> =
            members.iter().enumerate().map(|(row, member)| member.filter(|member| is_same(row, member))).collect();
        same.iter().flatten().for_each(|member| member.is_unchanged.store(true, Relaxed));
        batch.keep(|row| same[row].is_none())
    }
}
