//! All that has been seen of one member, by time. Its versions follow from that alone, whatever the order of arrival.
//!
//! Most sightings are implied: by the start or the end of a version, or by a read of the whole source. The others
//! are *notes*, in a table of their own. A note needs no tracked values, as they are those of the version that it is in.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use towpath_core::Position;

use super::layout::{Calendar, Pick};
use crate::model::held::{PerRow, Ranks, Row};

/// What all the members' timelines share.
pub struct Rules<'a> {
    pub calendar: Calendar,
    /// The times of the whole reads, each of which has seen every member as it was.
    pub reads: &'a [i64],
    /// A change of this starts a version.
    pub tracked: PerRow<u64>,
    /// Each remembered column, and the row from which a version has it.
    pub remembered: Vec<(PerRow<u64>, Pick)>,
    pub ranks: Option<Ranks>,
    /// A delete is a version too.
    pub has_tombstones: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    pub from: i64,
    pub to: Option<i64>,
    pub values: Row,
    pub change: Change,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Version,
    Note,
    New,
}

#[derive(Clone, Copy)]
struct Sighting {
    /// Where versions span days, the time within the day.
    exact: i64,
    /// `None` if the member was gone.
    values: Option<Row>,
    /// The rows with its remembered columns, and with its fixed ones.
    memo: Option<Row>,
    fixed: Option<Row>,
    origin: Origin,
    /// It starts a version, though nothing that is tracked now has changed with it.
    is_pinned: bool,
    /// No later arrival can come before it, or a whole read implies it.
    is_forgettable: bool,
    /// What a note has said of it, if there is one.
    noted: Option<(i64, Row)>,
}

pub struct Note {
    pub at: i64,
    pub exact: i64,
    pub memo: Option<Row>,
}

pub struct Timeline<'a> {
    rules: &'a Rules<'a>,
    sightings: BTreeMap<i64, Sighting>,
    /// The last change that came in order: its transaction, and its time here.
    last_in_order: Option<(Position, i64)>,
}

impl Sighting {
    fn new(exact: i64, values: Option<Row>, origin: Origin) -> Self {
        Self {
            exact,
            values,
            memo: values,
            fixed: values,
            origin,
            is_pinned: false,
            is_forgettable: false,
            noted: None,
        }
    }
}

impl<'a> Timeline<'a> {
    /// `stored` is in order.
    pub fn new(rules: &'a Rules<'a>, stored: impl Iterator<Item = Version>) -> Self {
        let (mut sightings, mut last) = (BTreeMap::new(), None::<Version>);
        for version @ Version { from, to, values, change } in stored {
            let is_same = |last: Version| {
                last.to == Some(from)
                    && last.change != Change::Delete
                    && rules.tracked[last.values] == rules.tracked[values]
            };
            let sighting = Sighting::new(from, (change != Change::Delete).then_some(values), Origin::Version);
            // Where two overlap, the later one stands.
            sightings.split_off(&from);
            sightings.insert(from, Sighting { is_pinned: last.replace(version).is_some_and(is_same), ..sighting });
            sightings.extend(to.map(|to| (to, Sighting::new(to, None, Origin::Version))));
        }
        Self { rules, sightings, last_in_order: None }
    }

    fn as_of(&self, at: i64) -> Option<Sighting> {
        self.sightings.range(..=at).next_back().map(|(_, sighting)| *sighting)
    }

    /// Takes in a stored note. Of several for one time, the last counts.
    pub fn recall(&mut self, at: i64, exact: i64, note: Row) {
        let sighting = Sighting::new(exact, self.as_of(at).and_then(|sighting| sighting.values), Origin::Note);
        let is_pinned = self.sightings.get(&at).is_some_and(|sighting| sighting.is_pinned);
        self.sightings.insert(at, Sighting { memo: Some(note), noted: Some((exact, note)), is_pinned, ..sighting });
    }

    pub fn was_gone_after(&self, time: i64) -> bool {
        self.sightings.range(self.rules.calendar.slot(time)..).any(|(_, sighting)| sighting.values.is_none())
    }

    /// Forgets a future that the source no longer has, as after a mistyped year.
    pub fn withdraw_after(&mut self, time: i64) {
        self.sightings.split_off(&(time + 1));
    }

    fn rank(&self, row: Option<Row>, other: &Sighting) -> Ordering {
        self.rules
            .ranks
            .as_ref()
            .zip(row.zip(other.memo))
            .map_or(Ordering::Equal, |(ranks, (a, b))| ranks.compare(a, b))
    }

    /// Whether `order` puts a row before the last one seen.
    pub fn is_outranked(&self, row: Row) -> bool {
        self.sightings.last_key_value().is_some_and(|(_, last)| self.rank(Some(row), last).is_lt())
    }

    /// A sighting that follows all the others, whatever the clocks say. Those of one transaction are one.
    pub fn see_next(&mut self, time: i64, values: Option<Row>, transaction: Position) {
        let (slot, last) = (self.rules.calendar.slot(time), self.sightings.last_key_value().map(|(at, _)| *at));
        let at = match self.last_in_order {
            Some((position, at)) if position == transaction && position != Position::default() && Some(at) == last => {
                at
            }
            _ => last.map_or(slot, |last| slot.max(last + i64::from(!self.rules.calendar.is_zipper))),
        };
        self.last_in_order = Some((transaction, at));
        self.put(at, Sighting { is_forgettable: true, ..Sighting::new(at, values, Origin::New) }, false);
    }

    /// A sighting at its own time. `row` is the row that tells of it, if any does.
    pub fn see(&mut self, time: i64, values: Option<Row>, row: Option<Row>, is_of_whole_read: bool) {
        let at = self.rules.calendar.slot(time);
        // The next whole read has seen the member as it was without this.
        let next_read = self.rules.reads.get(self.rules.reads.partition_point(|&read| read <= at));
        if let Some(&read) = next_read.filter(|&&read| self.sightings.range(at + 1..=read).next().is_none()) {
            let (values, memo) = self.as_of(read).map_or((None, None), |then| (then.values, then.memo));
            self.sightings
                .insert(read, Sighting { memo, is_forgettable: true, ..Sighting::new(read, values, Origin::Version) });
        }
        let rank = self
            .sightings
            .get(&at)
            .filter(|_| !is_of_whole_read)
            .map_or(Ordering::Equal, |old| time.cmp(&old.exact).then(self.rank(row, old)));
        if rank.is_ge() {
            self.put(
                at,
                Sighting { memo: row, is_forgettable: is_of_whole_read, ..Sighting::new(time, values, Origin::New) },
                rank.is_gt(),
            );
        }
    }

    /// A mere correction leaves the fixed columns as they are.
    fn put(&mut self, at: i64, mut sighting: Sighting, outranks: bool) {
        if let Some(old) = self.sightings.get(&at) {
            (sighting.is_pinned, sighting.noted) = (old.is_pinned, old.noted);
            sighting.fixed = old.fixed.filter(|_| !outranks).or(sighting.fixed);
        }
        self.sightings.insert(at, sighting);
    }

    pub fn versions(&self, versions: &mut Vec<Version>) {
        versions.clear();
        for (&from, sighting) in &self.sightings {
            let open = versions.last_mut().filter(|last| last.to.is_none());
            let (values, change) = match (
                open.as_deref().filter(|open| open.change != Change::Delete).map(|open| open.values),
                sighting.values,
            ) {
                (None, None) => continue,
                (Some(was), Some(is)) if self.rules.tracked[was] == self.rules.tracked[is] && !sighting.is_pinned => {
                    // It may have values for a column that is new.
                    open.filter(|_| sighting.origin == Origin::New).into_iter().for_each(|open| open.values = is);
                    continue;
                }
                (Some(was), None) => (was, Change::Delete),
                (was, Some(is)) => (is, if was.is_some() { Change::Update } else { Change::Insert }),
            };
            open.into_iter().for_each(|open| open.to = Some(from));
            versions.extend((change != Change::Delete || self.rules.has_tombstones).then_some(Version {
                from,
                to: None,
                values,
                change,
            }));
        }
    }

    /// The row from which all the member's versions have a column.
    pub fn pick(&self, pick: Pick) -> Option<Row> {
        let mut present = self.sightings.values().filter(|sighting| sighting.values.is_some());
        match pick {
            Pick::Natural | Pick::Own | Pick::Latest => present.next_back()?.values,
            Pick::First => present.next()?.fixed,
            Pick::Original => present.next()?.memo,
            Pick::Previous(column) => {
                let (hashes, last) = (&self.rules.remembered[column].0, present.next_back()?.memo?);
                present.rev().filter_map(|sighting| sighting.memo).find(|&memo| hashes[memo] != hashes[last])
            }
        }
    }

    /// The sightings that neither these versions nor the stored notes imply. With `needs_one`, at least one.
    pub fn notes(&self, versions: &[Version], needs_one: bool, mut each: impl FnMut(Note)) {
        let is_alike = |memo: Option<Row>, other: &dyn Fn(Pick) -> Option<Row>| {
            self.rules
                .remembered
                .iter()
                .all(|(hashes, pick)| memo.map(|row| hashes[row]) == other(*pick).map(|row| hashes[row]))
        };
        let (latest, first) = (self.pick(Pick::Latest), self.pick(Pick::First));
        let (mut last_memo, mut spare, mut has_noted) = (None, None, false);
        for (&at, &Sighting { exact, values, memo, origin, is_forgettable, noted, .. }) in &self.sightings {
            let within = versions[..versions.partition_point(|version| version.from <= at)].last();
            let is_edge = within.is_some_and(|version| version.from == at || version.to == Some(at));
            let is_implied = match (noted, values) {
                (Some((was, note)), _) => exact == was && (memo.is_none() || is_alike(memo, &|_| Some(note))),
                _ if exact != at => false,
                (_, None) => is_forgettable || (is_edge && (memo.is_none() || self.rules.ranks.is_none())),
                _ if is_edge => is_alike(memo, &|pick| match pick {
                    Pick::Latest => latest,
                    Pick::First => first,
                    _ => values,
                }),
                _ => is_forgettable && is_alike(memo, &|_| last_memo),
            };
            last_memo = memo.filter(|_| values.is_some()).or(last_memo);
            if !is_implied {
                each(Note { at, exact, memo });
                has_noted = true;
            } else if spare.is_none() || origin == Origin::New {
                spare = Some(Note { at, exact, memo });
            }
        }
        spare.filter(|_| needs_one && !has_noted).into_iter().for_each(each);
    }
}
