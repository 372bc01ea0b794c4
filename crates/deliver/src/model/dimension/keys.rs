//! Surrogate keys. A version keeps its key when its start or its end moves.

use hashbrown::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::stored::Keyed;
use super::timeline::{Change, Version};
use super::{Form, Keys};

pub struct Issuer<'a> {
    pub keys: Keys,
    pub form: &'a Form,
    pub last_key: i64,
    pub last_row_key: i64,
    /// The rows' keys that are new and are hashes, which may be another member's.
    pub hashed: Vec<i64>,
}

/// 63 bits of XXH3 over the parts, each as its length in bytes, a colon and its text.
fn hash(parts: &[String]) -> i64 {
    let text: String = parts.iter().map(|part| format!("{}:{part}", part.len())).collect();
    ((xxh3_64(text.as_bytes()) >> 1) as i64).max(1)
}

impl Issuer<'_> {
    /// `old` and `versions` are in order. `name` gives the parts of the member's natural key.
    pub fn assign(
        &mut self,
        old: &[Keyed],
        versions: &[Version],
        name: &dyn Fn() -> Vec<String>,
        new: &mut Vec<Keyed>,
    ) {
        let member_key = old.first().map(|first| first.key).or_else(|| {
            (*self.form == Form::History && !versions.is_empty()).then(|| {
                self.last_key += 1;
                if self.keys == Keys::Hash { hash(&name()) } else { self.last_key }
            })
        });
        let (mut rest, mut taken) = (old, None::<HashSet<i64>>);
        new.clear();
        for (at, &version) in versions.iter().enumerate() {
            // The first stored version that starts within this one. An inferred one has no start of its own.
            rest = &rest[rest.iter().take_while(|old| !old.is_inferred && old.version.from < version.from).count()..];
            let own = rest
                .split_first()
                .filter(|(old, _)| old.is_inferred || version.to.is_none_or(|to| old.version.from < to));
            let row_key = match (own, self.keys) {
                (Some((old, others)), _) => {
                    rest = others;
                    old.row_key
                }
                (None, Keys::Hash) => {
                    let taken = taken.get_or_insert_with(|| old.iter().map(|old| old.row_key).collect());
                    let mut parts = [name(), vec![version.from.to_string()]].concat();
                    // Another version has started at this time once.
                    while !taken.insert(hash(&parts)) {
                        parts.push(String::new());
                    }
                    self.hashed.push(hash(&parts));
                    hash(&parts)
                }
                (None, Keys::Sequence) => {
                    let last = if *self.form == Form::Plain { &mut self.last_key } else { &mut self.last_row_key };
                    *last += 1;
                    *last
                }
            };
            let key = member_key.filter(|_| *self.form == Form::History).unwrap_or(row_key);
            let is_current = version.to.is_none() && version.change != Change::Delete;
            new.push(Keyed { version, key, row_key, number: at as i64 + 1, is_current, is_inferred: false });
        }
    }
}

/// The time from which a member's facts may need other keys. With `starts_unknown`, a member that was not there had key 0.
pub fn first_move(old: &[Keyed], new: &[Keyed], starts_unknown: bool) -> Option<i64> {
    fn steps(all: &[Keyed]) -> impl Iterator<Item = (i64, i64)> {
        let runs = all.chunk_by(|a, b| a.key == b.key).enumerate();
        runs.map(|(at, run)| (if at == 0 { i64::MIN } else { run[0].version.from }, run[0].key))
    }
    if old.is_empty() && !starts_unknown {
        return None;
    }
    let (mut old, mut new) = (steps(old), steps(new));
    loop {
        match (old.next(), new.next()) {
            (was, is) if was != is => return was.into_iter().chain(is).map(|(from, _)| from).min(),
            (None, _) => return None,
            _ => {}
        }
    }
}
