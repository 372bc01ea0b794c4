//! Gives each group of records a member's id that it keeps from run to run, and says why each record is in its group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;
use towpath_core::matches::{self, natural_key};
use towpath_core::{
    BatchBuilder, Column, ColumnView, Error, ErrorKind, Limits, Result, Room, SOURCE, Spool, Table, TableName, Type,
    names,
};
use xxhash_rust::xxh3::xxh3_64;

use super::cluster::{Link, MOST_IN_BLOCK, NEIGHBOURS, Pairing};
use super::compare::{Scorer, block_ids, expressions};
use super::survive::Gives;
use super::{Number, Record, Records, Verdict};
use crate::program::named;
use crate::{Cleaner, Match};

/// The columns from here on say why, and are only ever compared.
const EXPLANATION: usize = 6;

pub fn matches_table(name: TableName) -> Table {
    let key = |name, most| Column {
        nullable: false,
        limits: Limits { max_chars: Some(most), ..Limits::default() },
        ..Column::new(name, Type::Text)
    };
    let rest = [
        (matches::MEMBER, Type::Int64),
        ("first_member_id", Type::Int64),
        (matches::REVISION, Type::Int64),
        ("is_present", Type::Bool),
        ("matched_source", Type::Text),
        ("matched_key", Type::Text),
        ("score", Type::Decimal(4, 3)),
        ("reason", Type::Text),
        ("gives", Type::Text),
    ];
    let columns = [key(matches::SOURCE, 255), key(matches::KEY, 500)]
        .into_iter()
        .chain(rest.map(|(name, ty)| Column::new(name, ty)));
    Table { key: vec![matches::SOURCE.to_owned(), matches::KEY.to_owned()], ..Table::new(name, columns.collect()) }
}

/// What the target has of earlier runs.
pub struct Known {
    pub matches: Spool,
    pub verdicts: Spool,
}

/// The rows that the table of matches is to get.
pub struct Matches {
    pub rows: Spool,
    /// The last one at which any record has changed its member.
    pub revision: u64,
}

#[derive(Clone, Copy)]
struct Stored {
    member: i64,
    first: i64,
    revision: i64,
    is_present: bool,
    explanation: u64,
}

type Explanation = [Option<String>; 5];

fn digest(explanation: &Explanation) -> u64 {
    xxh3_64(
        &explanation.iter().flat_map(|text| text.iter().flat_map(|text| text.bytes()).chain([0])).collect::<Vec<_>>(),
    )
}

fn read_stored(rows: &Spool) -> Result<HashMap<Record, Stored>> {
    let mut stored = HashMap::with_capacity(rows.rows() as usize);
    for batch in rows.batches() {
        let batch = batch?.1.rows;
        let views = ColumnView::all(&batch, rows.table());
        for row in 0..batch.num_rows() {
            let [member, first, revision, is_present] = [2, 3, 4, 5].map(|at| views[at].ordinal(row).unwrap_or(0));
            let [source, key] = [0, 1].map(|at| views[at].text(row).unwrap_or_default());
            let explanation = digest(&std::array::from_fn(|at| views[EXPLANATION + at].text(row)));
            stored.insert(
                Record { source, key },
                Stored { member, first, revision, is_present: is_present == 1, explanation },
            );
        }
    }
    Ok(stored)
}

pub fn key_slots(cleaner: &Cleaner, matching: &Match) -> Result<Vec<usize>> {
    let own = matching.key.iter().map(|name| named(&cleaner.working, name)).collect::<Result<Vec<_>>>()?;
    let mut slots = Some(own).filter(|own| !own.is_empty()).or_else(|| cleaner.key_slots()).unwrap_or_default();
    slots.retain(|&at| cleaner.working.columns[at].name != SOURCE);
    if slots.is_empty()
        || slots.iter().any(|&at| cleaner.program.slots[at].mask.as_ref().is_some_and(|mask| !mask.tells_apart()))
    {
        return Err(Error::usage("`match` needs a key that tells the records of each source apart")
            .hint("name its columns with `key`; if they are masked, it must be by `hash`"));
    }
    Ok(slots)
}

pub struct Resolved<'a> {
    cleaner: &'a Cleaner,
    scorer: Scorer,
    table: Table,
    /// Each row's record. One that was rejected may have none.
    records: Vec<Option<Record>>,
    /// The rows that were matched, in the order of their records.
    numbers: Vec<Number>,
    stored: HashMap<Record, Stored>,
    /// Each row's member.
    members: Vec<Option<i64>>,
    /// For a member that has been merged, the one that it is now part of.
    successors: HashMap<i64, i64>,
    /// The records that have gone and that a verdict ties to a row.
    followers: HashMap<Record, Number>,
    /// For each row but a group's first, the one by which it joined.
    links: HashMap<Number, (Number, Option<f32>)>,
    /// Those of more than one, each with its leading record first.
    pub groups: Vec<Vec<Number>>,
    pub notes: Vec<String>,
}

fn read_records(all: &Records, matching: &Match, sources: &[String]) -> Result<Vec<Option<Record>>> {
    let (cleaner, slots, mut records) = (all.cleaner, key_slots(all.cleaner, matching)?, Vec::new());
    for batch in all.rows.batches() {
        let batch = batch?.1.rows;
        let shown = |&at: &usize| {
            cleaner.program.slots[at].mask.as_ref().map_or(Ok(batch.column(at).clone()), |mask| {
                mask.apply(batch.column(at), cleaner.working.columns[at].ty)
            })
        };
        let arrays = slots.iter().map(shown).collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = arrays
            .iter()
            .zip(&slots)
            .map(|(array, &at)| ColumnView::new(array, cleaner.masked.columns[at].ty))
            .collect();
        for row in 0..batch.num_rows() {
            let source = sources[usize::from(all.source[records.len()])].clone();
            let key = natural_key(&views, row);
            if key.is_none() && all.is_sound[records.len()] {
                return Err(Error::new(ErrorKind::Duplicate, format!("a record of {source} has NULL in its key"))
                    .hint("reject such rows with a `not_null` check"));
            }
            records.push(key.map(|key| Record { source, key }));
        }
    }
    Ok(records)
}

pub(super) fn resolve<'a>(
    all: &Records<'a>,
    matching: &Match,
    sources: &[String],
    known: Known,
) -> Result<Resolved<'a>> {
    let records = read_records(all, matching, sources)?;
    let record = |number: Number| records[number as usize].as_ref();
    let order = |&number: &Number| (all.source[number as usize], record(number).map(|own| (own.key.len(), &own.key)));
    let mut numbers: Vec<_> = (0..records.len() as Number).filter(|&number| all.is_sound[number as usize]).collect();
    numbers.par_sort_unstable_by_key(order);
    if let Some(twice) =
        numbers.windows(2).find(|pair| order(&pair[0]) == order(&pair[1])).and_then(|pair| record(pair[0]))
    {
        return Err(Error::new(ErrorKind::Duplicate, format!("there is more than one record {twice}"))
            .hint("set `key` to columns that are unique in each source"));
    }
    let rank = |own: &Record| {
        let source = sources.iter().position(|name| *name == own.source)? as u16;
        numbers
            .binary_search_by(|number| order(number).cmp(&(source, Some((own.key.len(), &own.key)))))
            .ok()
            .map(|rank| rank as u32)
    };
    let (mut same, mut different, mut followers) = (Vec::new(), Vec::new(), HashMap::new());
    for Verdict { records: [a, b], is_same } in Verdict::standing(&known.verdicts)? {
        match (rank(&a), rank(&b)) {
            (Some(a), Some(b)) => if is_same { &mut same } else { &mut different }.push([a.min(b), a.max(b)]),
            (Some(present), None) if is_same => _ = followers.insert(b, numbers[present as usize]),
            (None, Some(present)) if is_same => _ = followers.insert(a, numbers[present as usize]),
            _ => {}
        }
    }
    let (blocks, compared) = expressions(all.cleaner, matching)?;
    let (scorer, blocks) = (
        Scorer::new(all.rows, matching, &compared)?,
        blocks.iter().map(|block| block_ids(all.rows, block)).collect::<Result<_>>()?,
    );
    let (mut sets, links, crowded) =
        Pairing { scorer: &scorer, numbers: &numbers, different: &different }.cluster(blocks, &same);
    let roots: Vec<_> = (0..numbers.len() as u32).map(|rank| sets.root(rank)).collect();

    let stored = read_stored(&known.matches)?;
    let earlier: Vec<_> = numbers.iter().map(|&number| stored.get(record(number)?).copied()).collect();
    let last = stored.values().map(|own| own.member.max(own.first)).max().unwrap_or(0);
    let (ids, successors) = member_ids(&roots, &earlier, last);
    let (mut members, mut groups) = (vec![None; records.len()], BTreeMap::<u32, Vec<Number>>::new());
    for (rank, (&number, &root)) in numbers.iter().zip(&roots).enumerate() {
        members[number as usize] = Some(ids[&root]);
        (root as usize != rank)
            .then(|| groups.entry(root).or_insert_with(|| vec![numbers[root as usize]]).push(number));
    }
    // A rejected record keeps its member's row as it is, unless another record of that member loads.
    let mut loaded: HashSet<_> = ids.values().copied().chain(successors.keys().copied()).collect();
    for number in (0..records.len()).filter(|&number| !all.is_sound[number]) {
        members[number] = records[number]
            .as_ref()
            .and_then(|own| stored.get(own))
            .map(|own| own.member)
            .filter(|member| loaded.insert(*member));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|group| {
        group.sort_by_key(|&number| (all.source[number as usize], Reverse(all.age[number as usize])))
    });
    let links = rooted(&links, &roots)
        .into_iter()
        .map(|(rank, (to, score))| (numbers[rank as usize], (numbers[to as usize], score)))
        .collect();
    let notes = Vec::from_iter((crowded > 0).then(|| {
        format!("blocks of more than {MOST_IN_BLOCK} had {}, each compared with only the next {NEIGHBOURS}; a finer `block` misses fewer", names::counted(crowded as u64, "record"))
    }));
    let table = matches_table(known.matches.table().name.clone());
    Ok(Resolved {
        cleaner: all.cleaner,
        scorer,
        table,
        records,
        numbers,
        stored,
        members,
        successors,
        followers,
        links,
        groups,
        notes,
    })
}

/// Each set's id by its root, and where each earlier member has gone.
///
/// An earlier member is inherited by the set with most of the records that began in it, and a set keeps the oldest id that it inherits. One
/// that inherits none takes back an id that a record of it began with, if that is free.
fn member_ids(roots: &[u32], earlier: &[Option<Stored>], mut last: i64) -> (HashMap<u32, i64>, HashMap<i64, i64>) {
    let known = || roots.iter().zip(earlier).filter_map(|(&root, own)| Some((root, (*own)?)));
    let mut claims: Vec<_> = known().map(|(root, own)| (own.member, root, own.first == own.member)).collect();
    claims.par_sort_unstable();
    let (mut ids, mut heirs) = (HashMap::with_capacity(roots.len()), Vec::new());
    for own in claims.chunk_by(|a, b| a.0 == b.0) {
        let strength = |set: &&[(i64, u32, bool)]| Reverse((set.iter().filter(|claim| claim.2).count(), set.len()));
        let (member, heir, _) = own.chunk_by(|a, b| a.1 == b.1).min_by_key(strength).map_or(own[0], |set| set[0]);
        ids.entry(heir).or_insert(member);
        heirs.push((member, heir));
    }
    let mut taken: HashSet<_> = heirs.iter().map(|(member, _)| *member).collect();
    for (root, own) in known() {
        (!ids.contains_key(&root) && taken.insert(own.first)).then(|| ids.insert(root, own.first));
    }
    for &root in roots {
        ids.entry(root).or_insert_with(|| {
            last += 1;
            last
        });
    }
    let successors =
        heirs.into_iter().map(|(member, heir)| (member, ids[&heir])).filter(|(member, now)| member != now).collect();
    (ids, successors)
}

/// For each record but a set's root, its neighbour on the way there.
fn rooted(links: &[Link], roots: &[u32]) -> HashMap<u32, (u32, Option<f32>)> {
    let (mut neighbours, mut parents) = (HashMap::<u32, Vec<_>>::new(), HashMap::new());
    for &Link { ends: [a, b], score } in links {
        neighbours.entry(a).or_default().push((b, score));
        neighbours.entry(b).or_default().push((a, score));
    }
    let mut open: VecDeque<_> = neighbours.keys().copied().filter(|&rank| roots[rank as usize] == rank).collect();
    while let Some(next) = open.pop_front() {
        for (other, score) in
            neighbours.remove(&next).unwrap_or_default().into_iter().filter(|(other, _)| neighbours.contains_key(other))
        {
            parents.insert(other, (next, score));
            open.push_back(other);
        }
    }
    parents
}

impl Resolved<'_> {
    pub fn member_of(&self, number: Number) -> Option<i64> {
        self.members[number as usize]
    }

    fn explanation(&self, number: Number, gives: &Gives) -> Explanation {
        let link = self.links.get(&number);
        let other = link.and_then(|(other, _)| self.records[*other as usize].clone());
        let reason =
            link.map(|(other, score)| score.map_or("a verdict".to_owned(), |_| self.scorer.explain(number, *other)));
        let shown = |at: &&u16| !self.cleaner.program.slots[usize::from(**at)].is_dropped;
        let gives = gives.get(&number).map(|own| {
            own.iter()
                .filter(shown)
                .map(|&at| self.cleaner.working.columns[usize::from(at)].name.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        });
        let (source, key) = other.map(|Record { source, key }| (source, key)).unzip();
        [
            source,
            key,
            link.and_then(|(_, score)| *score).map(|score| format!("{score:.3}")),
            reason,
            gives.filter(|names| !names.is_empty()),
        ]
    }

    /// A record that has gone stays in the table, for the facts that name it.
    pub fn matches(mut self, gives: &Gives, room: &Room) -> Result<Matches> {
        let latest = self.stored.values().map(|own| own.revision).max().unwrap_or(0);
        let (mut rows, mut batch, mut revision) =
            (Spool::new(self.table.clone(), room), BatchBuilder::new(&self.table), latest);
        let mut write =
            |record: &Record, was: Option<Stored>, member: i64, is_present: bool, explanation: Explanation| {
                if was.is_some_and(|was| {
                    (was.member, was.is_present, was.explanation) == (member, is_present, digest(&explanation))
                }) {
                    return Ok(());
                }
                let own = was.filter(|was| was.member == member).map_or(latest + 1, |was| was.revision);
                revision = revision.max(own);
                let [source, key, members, first, revisions, present, rest @ ..] = &mut batch.columns[..] else {
                    unreachable!("the table has these")
                };
                source.push_bytes(record.source.as_bytes());
                key.push_bytes(record.key.as_bytes());
                members.push_i64(member);
                first.push_i64(was.map_or(member, |was| was.first));
                revisions.push_i64(own);
                present.push_i32(is_present.into());
                for (column, text) in rest.iter_mut().zip(explanation) {
                    text.and_then(|text| towpath_core::text::push(column, text.as_bytes(), None))
                        .unwrap_or_else(|| column.push_null());
                }
                if batch.end_rows(1, 0) { batch.flush(&mut |changes| rows.push(changes)) } else { Ok(()) }
            };
        let mut stored = std::mem::take(&mut self.stored);
        for &number in &self.numbers {
            let Some((record, member)) = self.records[number as usize].as_ref().zip(self.member_of(number)) else {
                continue;
            };
            write(record, stored.remove(record), member, true, self.explanation(number, gives))?;
        }
        for (record, was) in &stored {
            let member = self
                .followers
                .get(record)
                .and_then(|&number| self.member_of(number))
                .or(self.successors.get(&was.member).copied());
            write(record, Some(*was), member.unwrap_or(was.member), false, Explanation::default())?;
        }
        batch.flush(&mut |changes| rows.push(changes))?;
        Ok(Matches { rows, revision: revision as u64 })
    }
}
