//! Takes each member's incoming rows into its timeline, and finds the rows that change with that.

use towpath_core::{Column, Op, Position, Result};

use super::keys::Issuer;
use super::layout::{EXACT_AT, Layout, Pick, REVISION, SEEN_AT};
use super::output::Output;
use super::stored::{Keyed, Stored};
use super::timeline::{Change, Rules, Timeline, Version};
use super::{Dimension, Form};
use crate::model::held::{Groups, Held, PerRow, Row, Values};
use crate::model::screen::Duplicates;

/// What holds for all the members of one load.
pub struct Load<'a> {
    pub dimension: &'a Dimension,
    pub layout: &'a Layout,
    pub key_name: String,
    pub calendar: super::Calendar,
    pub time: i64,
    pub is_whole: bool,
    /// The rows that have no time of their own may be older than the stored ones.
    pub is_dated: bool,
    /// The rows are all that the source has now for their members, so the last of each is its present.
    pub is_state: bool,
    pub now: i64,
    /// The rows are only keys that facts have.
    pub infers: bool,
    /// Members that have no incoming rows are looked at too.
    pub takes_all: bool,
    /// The stored rows are as these settings would have them.
    pub is_settled: bool,
    /// The columns that the stored rows have had values for. A value in another is no change.
    pub settled: Option<&'a [String]>,
    pub reads: &'a [i64],
    pub void: &'a [(u64, u64)],
}

/// The stored columns that come from one row of a member: a hash of them there, and as they are stored.
struct Source {
    pick: Pick,
    incoming: PerRow<u64>,
    /// `None` if the names are the same.
    stored: Option<PerRow<u64>>,
    null: u64,
}

pub struct Members<'a> {
    load: &'a Load<'a>,
    held: &'a Held,
    rules: Rules<'a>,
    stored: Stored<'a>,
    sources: Vec<Source>,
    effective: Option<PerRow<Option<i64>>>,
    deleted: Option<Values<'a>>,
    notes: [Values<'a>; 3],
}

#[derive(Default)]
struct Scratch {
    rows: Vec<Row>,
    old: Vec<Keyed>,
    versions: Vec<Version>,
    new: Vec<Keyed>,
}

impl<'a> Members<'a> {
    pub fn new(load: &'a Load<'a>, held: &'a Held) -> Result<Self> {
        let Load { dimension, layout, calendar, .. } = *load;
        let own = |wanted: Pick| -> Vec<Column> {
            layout
                .picked()
                .filter(|(from, to, pick)| *pick == wanted && from.name == to.name)
                .map(|(_, column, _)| column)
                .collect()
        };
        let mut sources = Vec::new();
        for pick in [Pick::Own, Pick::Latest, Pick::First] {
            sources.push(Source { pick, incoming: held.hashes(&own(pick))?, stored: None, null: 0 });
        }
        for (from, to, pick) in layout.picked().filter(|(from, to, _)| from.name != to.name) {
            let null = towpath_core::prints::hash_rows(
                &[towpath_core::ColumnView::new(&held.pick(from, [None].into_iter())?, from.ty)],
                1,
            )[0];
            sources.push(Source {
                pick,
                incoming: held.hashes(std::slice::from_ref(from))?,
                stored: Some(held.hashes(&[to])?),
                null,
            });
        }
        let mut tracked = own(Pick::Own);
        tracked.retain(|column| {
            load.settled.is_none_or(|settled| {
                towpath_core::names::find(&column.name, settled.iter().map(String::as_str)).is_some()
            })
        });
        let remembered = layout.remembered.iter().map(|column| {
            let pick =
                layout.picked().find(|(_, stored, _)| stored.name == column.name).map_or(Pick::Own, |(.., pick)| pick);
            Ok((held.hashes(std::slice::from_ref(column))?, pick))
        });
        let rules = Rules {
            calendar,
            reads: if dimension.effective.is_some() { &[] } else { load.reads },
            tracked: if tracked == own(Pick::Own) { sources[0].incoming.clone() } else { held.hashes(&tracked)? },
            remembered: remembered.collect::<Result<_>>()?,
            ranks: (!layout.order.is_empty()).then(|| held.ranks(&layout.order)).transpose()?,
            has_tombstones: dimension.form == Form::History,
        };
        Ok(Self {
            stored: Stored::new(dimension, &load.key_name, calendar, held),
            effective: dimension.effective.as_ref().map(|name| held.times(name, calendar.zone)).transpose()?,
            deleted: dimension.deleted.as_ref().map(|name| held.values(name)),
            notes: [SEEN_AT, EXACT_AT, REVISION].map(|name| held.values(name)),
            load,
            held,
            rules,
            sources,
        })
    }

    pub fn take(
        &self,
        groups: &Groups,
        issuer: &mut Issuer,
        duplicates: &mut Duplicates,
        output: &mut Output,
    ) -> Result<()> {
        let (load, mut scratch) = (self.load, Scratch::default());
        let natural: Vec<_> = load.layout.natural.iter().map(|column| self.held.values(&column.name)).collect();
        for group in groups.iter() {
            let [incoming, stored, notes] = self.held.split(group);
            if incoming.is_empty() && !(load.is_whole || load.takes_all) {
                continue;
            }
            self.stored.read(stored, &mut scratch.old);
            if self.is_unchanged(incoming, &scratch.old) || (incoming.is_empty() && scratch.old.is_empty()) {
                continue;
            }
            let member = incoming.first().or(stored.first()).copied().unwrap_or_default();
            let name = || natural.iter().map(|values| values.text(member).unwrap_or_default()).collect();
            if load.infers {
                let version =
                    Version { from: load.calendar.beginning(), to: None, values: member, change: Change::Insert };
                if scratch.old.is_empty() {
                    issuer.assign(&[], &[version], &name, &mut scratch.new);
                    output.add_inferred(Keyed { is_inferred: true, ..scratch.new[0] }, false);
                }
                continue;
            }
            let mut timeline =
                Timeline::new(&self.rules, scratch.old.iter().filter(|old| !old.is_inferred).map(|old| old.version));
            self.recall(notes, &mut scratch.rows, &mut timeline);
            if !self.arrange(incoming, &mut scratch.rows) {
                duplicates.add(self.held, &load.layout.natural, incoming);
                continue;
            }
            self.see(&scratch.rows, incoming.is_empty(), &mut timeline);
            timeline.versions(&mut scratch.versions);
            if let ([], [inferred @ Keyed { is_inferred: true, .. }]) = (&scratch.versions[..], &scratch.old[..]) {
                output.add_inferred(*inferred, true);
                timeline.notes(&[], false, |note| output.note(member, note, None));
                continue;
            }
            issuer.assign(&scratch.old, &scratch.versions, &name, &mut scratch.new);
            if let Form::Mini(_) = load.dimension.form {
                scratch
                    .new
                    .iter_mut()
                    .for_each(|new| new.key = self.stored.keys.number(new.version.values).unwrap_or(0));
            }
            self.compare(member, &timeline, &mut scratch, output);
        }
        Ok(())
    }

    /// The common case, in which no timeline is needed: the member has come once, in order, and is as it was.
    #[inline]
    fn is_unchanged(&self, incoming: &[Row], old: &[Keyed]) -> bool {
        let (&[row], Some(last)) = (incoming, old.last()) else { return false };
        self.load.is_settled
            && last.is_current
            && !last.is_inferred
            && self.sources[..2].iter().all(|source| source.incoming[row] == source.incoming[last.version.values])
            && !self.removes(row)
    }

    fn removes(&self, row: Row) -> bool {
        self.held.mark(row).op.removes()
            || self.deleted.as_ref().is_some_and(|flags| flags.number(row).is_some_and(|flag| flag != 0))
    }

    fn recall(&self, notes: &[Row], rows: &mut Vec<Row>, timeline: &mut Timeline) {
        let [times, exact, revisions] = &self.notes;
        let revision = |row: Row| revisions.number(row).unwrap_or(0) as u64;
        rows.clear();
        rows.extend(
            notes
                .iter()
                .filter(|&&row| !self.load.void.iter().any(|&(first, last)| (first..=last).contains(&revision(row)))),
        );
        rows.sort_by_key(|&row| revision(row));
        rows.iter()
            .for_each(|&row| timeline.recall(times.number(row).unwrap_or(0), exact.number(row).unwrap_or(0), row));
    }

    /// Puts in order the incoming rows that count. False if nothing tells which of two does.
    fn arrange(&self, incoming: &[Row], rows: &mut Vec<Row>) -> bool {
        let op = |at: usize| incoming.get(at).map(|&row| self.held.mark(row).op);
        let counts = |&at: &usize| {
            !self.held.is_flawed(incoming[at]) && (op(at), op(at + 1)) != (Some(Op::Before), Some(Op::Update))
        };
        rows.clear();
        rows.extend((0..incoming.len()).filter(counts).map(|at| incoming[at]));
        // A log has its own order.
        if rows.len() < 2 || rows.iter().any(|&row| self.held.mark(row).op != Op::Read) {
            return true;
        }
        let (times, ranks) = (self.effective.as_ref(), self.rules.ranks.as_ref());
        let order = |a: &Row, b: &Row| {
            times
                .map(|times| times[*a])
                .cmp(&times.map(|times| times[*b]))
                .then(ranks.map_or(std::cmp::Ordering::Equal, |ranks| ranks.compare(*a, *b)))
        };
        rows.sort_by(order);
        let is_repeat = |a: Row, b: Row| {
            (times.is_some() || ranks.is_some())
                && self.removes(a) == self.removes(b)
                && self.sources[..3].iter().all(|source| source.incoming[a] == source.incoming[b])
        };
        let is_clear = rows.windows(2).all(|pair| order(&pair[0], &pair[1]).is_ne() || is_repeat(pair[0], pair[1]));
        rows.drain(..if times.is_some() { 0 } else { rows.len() - 1 });
        is_clear
    }

    fn see(&self, rows: &[Row], is_missing: bool, timeline: &mut Timeline) {
        let load = self.load;
        let is_dated = load.is_dated && self.effective.is_none();
        match (is_missing && load.is_whole, is_dated) {
            (true, true) => timeline.see(load.time, None, None, true),
            (true, false) => timeline.see_next(load.time, None, Position::default()),
            _ => {}
        }
        for (at, &row) in rows.iter().enumerate() {
            let (mark, values) = (self.held.mark(row), (!self.removes(row)).then_some(row));
            let time = Some(mark.commit.time).filter(|&time| time != 0).unwrap_or(load.time);
            match self.effective.as_ref().and_then(|times| times[row]).filter(|_| !mark.op.removes()) {
                Some(effective) => {
                    timeline.see(effective, values, Some(row), false);
                    if load.is_state && (mark.op != Op::Read || at + 1 == rows.len()) && self.deleted.is_none() {
                        // A row that has returned may still have a time from before its delete.
                        if timeline.was_gone_after(effective) {
                            timeline.see_next(time, values, mark.commit.position);
                        } else {
                            timeline.withdraw_after(effective.max(load.now));
                        }
                    }
                }
                None if is_dated => timeline.see(load.time, values, Some(row), load.is_whole),
                None if mark.op == Op::Read && !load.is_whole && timeline.is_outranked(row) => {}
                None => timeline.see_next(time, values, mark.commit.position),
            }
        }
    }

    /// Gives `output` the versions that differ from the stored ones.
    fn compare(
        &self,
        member: Row,
        timeline: &Timeline,
        Scratch { old, versions, new, .. }: &mut Scratch,
        output: &mut Output,
    ) {
        let picks = output.start_member(member, |pick| timeline.pick(pick));
        let moves_from = super::keys::first_move(old, new, matches!(self.load.dimension.form, Form::Mini(_)));
        timeline
            .notes(versions, moves_from.is_some() && output.keeps_moves, |note| output.note(member, note, moves_from));
        output.has_moves |= moves_from.is_some();
        old.sort_unstable_by_key(|old| old.row_key);
        let mut kept = 0;
        for (at, &keyed) in new.iter().enumerate() {
            let stored = old.binary_search_by_key(&keyed.row_key, |old| old.row_key).ok().map(|at| old[at]);
            let is_same = stored.is_some_and(|stored| {
                let change = if self.rules.has_tombstones { keyed.version.change } else { stored.version.change };
                let has_values = |source: &Source| {
                    let row = if source.pick == Pick::Own {
                        Some(keyed.version.values)
                    } else {
                        output.picked(picks, source.pick)
                    };
                    row.map_or(source.null, |row| source.incoming[row])
                        == source.stored.as_ref().unwrap_or(&source.incoming)[stored.version.values]
                };
                stored == Keyed { version: Version { values: stored.version.values, change, ..keyed.version }, ..keyed }
                    && self.sources.iter().all(has_values)
            });
            kept += usize::from(stored.is_some());
            let is_latest = keyed.version.change != Change::Delete
                && new[at + 1..].iter().all(|later| later.version.change == Change::Delete);
            output.add(keyed, picks, is_same, is_latest);
        }
        if kept < old.len() {
            new.sort_unstable_by_key(|new| new.row_key);
            old.iter()
                .filter(|old| new.binary_search_by_key(&old.row_key, |new| new.row_key).is_err())
                .for_each(|old| output.remove(old, new.is_empty()));
        }
        let is_there = |all: &[Keyed]| all.iter().any(|keyed| keyed.is_current && !keyed.is_inferred);
        output.end_member(member, picks, is_there(old), is_there(new));
    }
}
