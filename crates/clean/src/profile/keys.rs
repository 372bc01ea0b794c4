//! Candidate keys, and likely foreign keys.

use arrow::array::RecordBatch;
use hashbrown::HashSet;
use serde::Serialize;
use towpath_core::{Result, Table, Type};

use super::{ColumnProfile, Profile, Sampled};
use crate::program::Judge;
use crate::unique::{Seen, Unique};

const MOST_KEYS: usize = 3;
/// Pairs are looked for among so many columns.
const PAIRED: usize = 24;

#[derive(Serialize)]
pub struct Key {
    pub columns: Vec<String>,
    /// Only samples have been seen to be unique.
    pub is_estimate: bool,
}

#[derive(Serialize)]
pub struct ForeignKey {
    pub column: String,
    pub table: String,
    pub key: String,
    /// The share of its values that the other table has, among those that were sampled on both sides. `None` if none were.
    pub found: Option<f64>,
    pub is_estimate: bool,
}

fn may_be_key(ty: Type) -> bool {
    ty.is_integer() || ty.has_date() || matches!(ty, Type::Text | Type::Uuid | Type::Decimal(_, 0))
}

/// Single columns and, unless one of those is certain, the pair with the fewest values.
pub(super) fn candidates(columns: &[ColumnProfile], sample: &[Sampled], rows: u64, declared: &[String]) -> Vec<Key> {
    let whole =
        || columns.iter().enumerate().filter(|(_, own)| rows > 0 && own.nulls == 0 && may_be_key(own.hidden.ty));
    let singles = whole().filter(|(_, own)| !own.hidden.has_repeats && declared != [own.name.clone()]);
    let singles = singles.map(|(_, own)| Key { columns: vec![own.name.clone()], is_estimate: own.hidden.level > 0 });
    let has_nulls = columns.iter().any(|own| own.nulls > 0 && declared.contains(&own.name));
    let declared = (!declared.is_empty() && !has_nulls).then(|| Key { columns: declared.to_vec(), is_estimate: false });
    let keys: Vec<_> = declared.into_iter().chain(singles).take(MOST_KEYS).collect();
    if keys.iter().any(|key| !key.is_estimate) {
        return keys;
    }
    let few: Vec<_> = whole().take(PAIRED).collect();
    let mut pairs: Vec<_> =
        few.iter().enumerate().flat_map(|(at, a)| few[at + 1..].iter().map(move |b| [*a, *b])).collect();
    let product = |pair: &[(usize, &ColumnProfile); 2]| pair[0].1.distinct.saturating_mul(pair[1].1.distinct);
    pairs.retain(|pair| product(pair) >= rows / 10 * 9);
    pairs.sort_by_key(product);
    let is_unique = |pair: &[(usize, &ColumnProfile); 2]| {
        let mut seen = HashSet::new();
        sample.iter().all(|(_, cells)| seen.insert(pair.map(|(at, _)| cells[at].as_ref().map(|cell| cell.hash))))
    };
    let key = |pair: [(usize, &ColumnProfile); 2]| Key {
        columns: pair.map(|(_, own)| own.name.clone()).into(),
        is_estimate: (sample.len() as u64) < rows,
    };
    keys.into_iter().chain(pairs.into_iter().find(is_unique).map(key)).collect()
}

/// Settles by another read whether some columns are a key.
pub struct KeyTest(Unique, Seen);

impl KeyTest {
    pub fn new(table: &Table, key: &Key) -> Result<Self> {
        let places = key.columns.iter().map(|name| table.require(name)).collect::<Result<Vec<_>>>()?;
        let judge = Judge { check: String::new(), column: None, severity: Default::default() };
        let unique = Unique::new(places.clone(), table.project(&places).columns, 0, judge);
        unique.start().map(|seen| Self(unique, seen))
    }

    pub fn add(&self, rows: &RecordBatch) -> Result<()> {
        self.0.see(rows.project(&self.0.places)?.columns(), &vec![true; rows.num_rows()], &self.1, &mut Vec::new())
    }

    pub fn holds(self) -> Result<bool> {
        self.0.learn(self.1).map(|has_repeats| !has_repeats)
    }
}

/// Small integers are in every table's key, so the values alone prove little.
fn is_named_after(column: &str, table: &str, key: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    let unprefixed =
        |name: &str| plain(name.split_once('_').filter(|(prefix, _)| prefix.len() <= 2).map_or(name, |(_, rest)| rest));
    let noun = plain(table.rsplit('_').next().unwrap_or(table));
    let noun = noun.strip_suffix("ies").or(noun.strip_suffix('s')).unwrap_or(&noun);
    (unprefixed(column) == unprefixed(key) && !["id", "key", "code", "name"].contains(&unprefixed(key).as_str()))
        || (noun.len() > 1 && plain(column).contains(noun))
}

fn foreign_key(child: &ColumnProfile, table: &Profile, key: &ColumnProfile, is_own: bool) -> Option<ForeignKey> {
    let (ours, theirs) = (&child.hidden, &key.hidden);
    let is_text = [ours.ty, theirs.ty].iter().all(|ty| matches!(ty, Type::Text | Type::Uuid));
    (is_text || (ours.ty.is_integer() && theirs.ty.is_integer())).then_some(())?;
    let compared: Vec<_> = ours.hashes.iter().filter(|hash| hash.leading_zeros() >= theirs.level).collect();
    let found = (!compared.is_empty())
        .then(|| compared.iter().filter(|hash| theirs.hashes.contains(**hash)).count() as f64 / compared.len() as f64);
    let is_named = match is_own {
        true => {
            ["parent", "manager", "boss", "reports", "pid"].iter().any(|word| child.name.to_lowercase().contains(word))
        }
        false => is_named_after(&child.name, &table.name, &key.name),
    };
    let is_within =
        ours.range.zip(theirs.range).is_some_and(|(ours, theirs)| theirs[0] <= ours[0] && ours[1] <= theirs[1]);
    let is_likely = found.map_or(is_named && is_within, |found| {
        found >= 0.9 && (is_named || (is_text && ours.has_repeats && compared.len() >= 3))
    });
    is_likely.then(|| ForeignKey {
        column: child.name.clone(),
        table: table.table.clone(),
        key: key.name.clone(),
        found,
        is_estimate: ours.level + theirs.level > 0,
    })
}

pub fn find_foreign_keys(profiles: &mut [Profile]) {
    for at in 0..profiles.len() {
        let keys = profiles.iter().enumerate().flat_map(|(other, table)| {
            let is_key = |column: &&ColumnProfile| table.keys.iter().any(|key| key.columns == [column.name.clone()]);
            table.columns.iter().filter(is_key).map(move |key| (other == at, table, key))
        });
        let keys: Vec<_> = keys.collect();
        let first_key = profiles[at].keys.first().map(|key| &key.columns[..]);
        let children = profiles[at].columns.iter().filter(|child| first_key != Some(std::slice::from_ref(&child.name)));
        let found = children.filter_map(|child| {
            let others = keys.iter().filter(|(is_own, _, key)| !(*is_own && key.name == child.name));
            others.filter_map(|(is_own, table, key)| foreign_key(child, table, key, *is_own)).next()
        });
        profiles[at].foreign_keys = found.collect();
    }
}
