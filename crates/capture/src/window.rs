//! One table's events between two commits of the target.

use std::collections::BTreeMap;

use towpath_core::{Changes, Erasure, Event, Op, Result, Room, Spool, Table, fit};

use crate::MemberState;
use crate::drift::{self, Known};

pub struct Window {
    /// `None` until something happens to the rows or the columns.
    pub changes: Option<Spool>,
    /// Each with the number of changes before it.
    pub erasures: Vec<(u64, Erasure)>,
    /// Columns' names at the start and at the end.
    pub renames: Vec<(String, String)>,
    pub counts: BTreeMap<String, u64>,
    /// As it will be once the window is committed.
    pub state: MemberState,
    pub is_altered: bool,
    /// An update leaves the columns that the source has dropped as they are.
    keeps_dropped: bool,
    /// The columns that have been dropped on the way.
    dropped: Vec<String>,
    room: Room,
}

impl Window {
    pub fn new(state: MemberState, keeps_dropped: bool, room: &Room) -> Self {
        let (changes, erasures, renames, counts, is_altered, dropped) = Default::default();
        Self { changes, erasures, renames, counts, state, is_altered, keeps_dropped, dropped, room: room.clone() }
    }

    pub fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Rows(table, changes) => {
                let spool = self.changes.get_or_insert_with(|| Spool::new(Table::clone(&table), &self.room));
                spool.widen(&table);
                if spool.table().columns.len() == table.columns.len() || !self.keeps_dropped {
                    return spool.push_as(&table, changes);
                }
                let mut changes: Changes = fit::conform(changes, &table, spool.table())?;
                for (at, _) in
                    spool.table().column_names().enumerate().filter(|(_, name)| table.position(name).is_none())
                {
                    let updates = changes.marks.iter().enumerate().filter(|(_, mark)| mark.op == Op::Update);
                    changes.absent.extend(updates.map(|(row, _)| (row as u32, at as u32)));
                }
                spool.push(changes)?;
            }
            Event::Erased(erasure) => {
                let spool = self.changes.get_or_insert_with(|| Spool::new(Table::clone(&erasure.table), &self.room));
                self.erasures.push((spool.rows() + erasure.rows_due as u64, erasure));
            }
            Event::Altered { table, renames } => self.alter(table, &renames)?,
            Event::Layout(layout) => {
                self.state.followed.iter_mut().for_each(|followed| followed.layout.clone_from(&layout))
            }
            Event::Stale(why) => self.doubt(why),
            Event::Lost(why) => (self.state.stale, self.state.is_lost) = (Some(why), true),
            Event::Counted(what, times) => *self.counts.entry(what).or_default() += times,
        }
        Ok(())
    }

    pub fn doubt(&mut self, why: impl Into<String>) {
        self.state.stale.get_or_insert_with(|| why.into());
    }

    fn alter(&mut self, table: Table, renames: &[(String, String)]) -> Result<()> {
        let renamed = |name: &mut String| {
            renames.iter().find(|(old, _)| old == name).into_iter().for_each(|(_, new)| name.clone_from(new))
        };
        let first_time: Vec<_> =
            renames.iter().filter(|(old, _)| self.renames.iter().all(|(_, last)| last != old)).cloned().collect();
        let erased_by = self.erasures.iter_mut().filter_map(|(_, erasure)| Some(&mut erasure.of.as_mut()?.0));
        self.renames.iter_mut().map(|(_, last)| last).chain(&mut self.state.key).chain(erased_by).for_each(renamed);
        self.renames.extend(first_time);
        self.renames.retain(|(first, last)| first != last);
        drift::rename(&mut self.state.columns, renames);
        let back = self.dropped.iter().find(|name| table.position(name).is_some());
        back.map(|name| format!("`{name}` was dropped and added again")).into_iter().for_each(|why| self.doubt(why));
        let names = self.state.columns.iter().map(|known| known.name.clone());
        self.dropped.extend(names.filter(|name| table.position(name).is_none()));
        drift::review(&self.state.columns, &table)?.into_iter().for_each(|why| self.doubt(why));
        (self.state.columns, self.is_altered) = (Known::all(&table), true);
        match &mut self.changes {
            Some(spool) if !spool.is_empty() => {
                spool.rename(renames);
                spool.widen(&table);
            }
            changes => *changes = Some(Spool::new(table, &self.room)),
        }
        Ok(())
    }
}
