//! Which record gives a merged row each of its values.

use std::cmp::Reverse;

use arrow::array::Array;
use arrow::compute::interleave;
use hashbrown::HashMap;
use towpath_core::{Changes, ColumnView, Result, Spool};

use super::{Number, Records, replaced, with_warnings};
use crate::{ALL, Survivor};

/// For each record of a group, the columns that it gives.
pub type Gives = HashMap<Number, Vec<u16>>;

/// Takes a batch of what is left, and the number that each of its rows had.
type Finish<'a> = &'a dyn Fn(Changes, &[Number]) -> Result<Changes>;

pub fn is_missing(view: &ColumnView, row: usize) -> bool {
    view.is_null(row) || (view.ty.is_carried_as_text() && view.bytes(row).trim_ascii().is_empty())
}

impl Records<'_> {
    /// `None` where the leading record's value stands, whatever it is. So it is for the columns that tell a record.
    fn rules(&self) -> Vec<Option<Survivor>> {
        let (table, survive) = (self.rows.table(), &self.dedup.survive);
        let usual = survive.get(ALL).copied().or(self.dedup.matching.as_ref().map(|_| Survivor::Source));
        let own = |at| survive.iter().find(|(name, _)| table.position(name) == Some(at)).map(|(_, rule)| *rule);
        let naming = self.cleaner.naming_slots();
        let is_naming = |at: usize| naming.contains(&at) || table.columns[at].name == towpath_core::SOURCE;
        (0..table.columns.len()).map(|at| own(at).or(usual).filter(|_| !is_naming(at))).collect()
    }

    /// A place in a group, whose values start at `first` in the view. Of equals, the earlier in the group counts.
    fn choose(&self, rule: Survivor, group: &[Number], view: &ColumnView, first: usize) -> Option<usize> {
        let present = (0..group.len()).filter(|&at| !is_missing(view, first + at));
        let age = |at: usize| Reverse(self.age[group[at] as usize]);
        match rule {
            Survivor::Source => present.min_by_key(|&at| (self.source[group[at] as usize], age(at))),
            Survivor::Newest => present.min_by_key(|&at| age(at)),
            Survivor::Longest => {
                present.min_by_key(|&at| Reverse(view.text(first + at).map(|text| text.trim().chars().count())))
            }
            Survivor::Frequent => {
                let mut counts = HashMap::<_, (usize, usize)>::new();
                present.for_each(|at| counts.entry(view.text(first + at)).or_insert((0, at)).0 += 1);
                counts.into_values().min_by_key(|&(count, at)| (Reverse(count), at)).map(|(_, at)| at)
            }
        }
    }

    /// The rows, less all but the first of each group, which takes the values that survive.
    pub(super) fn survivors(&self, groups: &[Vec<Number>], finish: Finish<'_>) -> Result<(Spool, Gives)> {
        let (rules, table, mut is_gone) = (self.rules(), self.rows.table(), vec![false; self.age.len()]);
        groups.iter().flat_map(|group| &group[1..]).for_each(|&number| is_gone[number as usize] = true);
        let led: HashMap<_, _> =
            groups.iter().filter(|_| rules.iter().any(Option::is_some)).map(|group| (group[0], group)).collect();
        let (mut gives, mut strays) = (Gives::new(), Vec::new());
        let rows = self.rows.map(|first, mut batch| {
            let stays = |row: usize| !is_gone[first as usize + row];
            let numbers: Vec<_> = (0..batch.rows.num_rows())
                .filter(|&row| stays(row))
                .map(|row| (first as usize + row) as Number)
                .collect();
            strays.extend(batch.warnings.extract_if(.., |warning| !stays(warning.row)));
            let mut batch = batch.keep(stays)?;
            let own: Vec<_> =
                numbers.iter().enumerate().filter_map(|(row, number)| Some((row, *led.get(number)?))).collect();
            let records = self
                .rows
                .gather(&Vec::from_iter(own.iter().flat_map(|(_, group)| *group).map(|&number| Some(number.into()))))?;
            for (at, rule) in
                rules.iter().enumerate().filter_map(|(at, rule)| Some((at, rule.filter(|_| !own.is_empty())?)))
            {
                let (view, mut start) = (ColumnView::new(records.column(at), table.columns[at].ty), 0);
                let mut origins: Vec<_> = (0..numbers.len()).map(|row| (0, row)).collect();
                for (row, group) in &own {
                    if let Some(chosen) = self.choose(rule, group, &view, start) {
                        origins[*row] = (1, start + chosen);
                        gives.entry(group[chosen]).or_default().push(at as u16);
                    }
                    start += group.len();
                }
                let sides: [&dyn Array; 2] = [batch.rows.column(at), records.column(at)];
                batch.rows = replaced(&batch.rows, at, interleave(&sides, &origins)?)?;
            }
            finish(batch, &numbers)
        })?;
        Ok((with_warnings(rows, strays)?, gives))
    }
}
