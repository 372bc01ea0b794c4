//! One comparison of two sides, as they are while it reads them.

use std::collections::{BTreeMap, HashMap, HashSet};

use towpath_core::prints::{Print, Prints};
use towpath_core::{Column, Result, Table, Type};

use super::side::{self, Side};
use super::{Difference, Verdict};
use crate::resources::Failure;

/// The keys that are shown for one table: the least of those that differ.
pub const SHOWN: usize = 20;
/// More differences than this are no mere lag.
const MOST_SUSPECTS: usize = 5_000_000;

/// For each key that differs, a hash of it and of the source's rows with it.
pub type Suspects = HashSet<u64>;

/// Says whether a key, and its entry among [`Suspects`], can be blamed on a source that is being written.
pub type Excuse<'a> = &'a dyn Fn(&[u8], u64) -> bool;

fn suspect(key: &[u8], source: &[Print]) -> u64 {
    source.iter().fold(xxhash_rust::xxh3::xxh3_64(key), |sum, row| sum.wrapping_add(row.values))
}

pub fn prints(common: &Table) -> Result<Prints> {
    if common.key.is_empty() { Prints::new(vec![Column::new("", Type::Int64)]) } else { Prints::of(common) }
}

/// `None` if a side's table was revised, so that both must be read again. There are no suspects if they are too many.
pub fn compare(
    source: &Side,
    target: &Side,
    mirrors: bool,
    excuse: Excuse<'_>,
) -> Result<Option<(Verdict, Option<Suspects>)>> {
    let (common, mut suspects) = (source.common, Some(Suspects::new()));
    let is_keyed = !common.key.is_empty();

    let sides = [(source, prints(common)?), (target, prints(common)?)];
    let counts = Failure::default().map(2, &sides, |(side, prints)| side.print(prints))?;
    let [Some((source_rows, rejected)), Some((target_rows, _))] = counts[..] else { return Ok(None) };

    let (mut verdict, mut least) =
        (Verdict { source_rows, target_rows, rejected, ..Verdict::default() }, BTreeMap::new());
    sides[0].1.compare(Some(&sides[1].1), |ours, theirs| {
        verdict.digest = ours.iter().fold(verdict.digest, |sum, row| sum.wrapping_add(row.values));
        let is_same = matches!((ours, theirs), ([a], [b]) if a.values == b.values);
        if is_same || (!ours.is_empty() && ours.iter().all(|print| print.position == side::REJECTED)) {
            return Ok(());
        }
        let is_extra_wrong = mirrors || (is_keyed && !ours.is_empty());
        let mut surplus = HashMap::<u64, i64>::new();
        ours.iter()
            .map(|print| (print, 1))
            .chain(theirs.iter().map(|print| (print, -1)))
            .for_each(|(print, step)| *surplus.entry(print.values).or_default() += step);
        let [missing, extra] =
            [1, -1].map(|sign| surplus.values().map(|count| (count * sign).max(0) as u64).sum::<u64>());
        let changed = missing.min(extra);
        let (missing, extra) = (missing - changed, if is_extra_wrong { extra - changed } else { 0 });
        let Some(key) =
            ours.iter().chain(theirs).next().map(|print| print.key).filter(|_| missing + extra + changed > 0)
        else {
            return Ok(());
        };
        if excuse(key, suspect(key, ours)) {
            verdict.changing += 1;
            return Ok(());
        }
        suspects.take_if(|suspects| suspects.len() >= MOST_SUSPECTS);
        suspects.iter_mut().for_each(|suspects| _ = suspects.insert(suspect(key, ours)));
        (verdict.missing, verdict.extra, verdict.changed) =
            (verdict.missing + missing, verdict.extra + extra, verdict.changed + changed);
        if let Some((_, kind)) =
            [(changed, "changed"), (missing, "missing"), (extra, "extra")].into_iter().find(|(count, _)| *count > 0)
        {
            least.insert(key.to_vec(), kind);
            if least.len() > SHOWN {
                least.pop_last();
            }
        }
        Ok(())
    })?;
    if least.is_empty() {
        return Ok(Some((verdict, suspects)));
    }
    let rows = Failure::default().map(2, &sides, |(side, prints)| side.fetch(prints, &least))?;
    for (key, kind) in least {
        let (ours, theirs) = (rows[0].get(&key), rows[1].get(&key));
        let pairs =
            ours.zip(theirs).into_iter().flat_map(|(ours, theirs)| common.column_names().zip(ours.iter().zip(theirs)));
        let columns = pairs
            .filter(|(_, (a, b))| a.hash != b.hash)
            .map(|(name, (a, b))| format!("{name} is {} in the source, {} in the target", a.shown, b.shown))
            .collect();
        let row = || {
            common
                .column_names()
                .zip(ours.or(theirs).into_iter().flatten())
                .map(|(name, cell)| format!("{name} = {}", cell.shown))
                .collect::<Vec<_>>()
                .join(", ")
        };
        verdict.differences.push(Difference {
            key: if is_keyed { sides[0].1.show(&key)? } else { row() },
            kind,
            columns,
        });
    }
    Ok(Some((verdict, suspects)))
}
