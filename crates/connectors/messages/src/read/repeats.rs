//! Knows the messages that a producer sends again, when it restarts from a position that it had stored.

use std::mem::take;

use hashbrown::{HashMap, HashSet};
use towpath_core::Op;
use towpath_files::json::Members;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::envelope::{Action, Envelope, Identity, hash, member, members};

/// One row's step from one state to the next, as hashes. `None` is no row.
struct Step {
    key: u64,
    from: Option<u64>,
    to: Option<u64>,
}

#[derive(Default)]
struct Generation {
    seen: HashSet<u64>,
    /// By a key's hash, the state and the time that its last change has left.
    rows: HashMap<u64, (Option<u64>, i64)>,
    first: Option<u64>,
}

/// The recent messages of one ordered stream. At least `capacity` of them are remembered, and at most twice that.
pub struct Repeats {
    capacity: usize,
    newer: Generation,
    older: Generation,
    /// Messages came before the first that is remembered.
    has_forgotten: bool,
    /// The hash and the place of the last one that was taken.
    last: Option<(u64, Option<u64>)>,
    /// The producer has gone back, and has not reached that one again.
    is_behind: bool,
}

impl Repeats {
    pub fn new(capacity: usize, has_forgotten: bool) -> Self {
        let (newer, older, last, is_behind) = Default::default();
        Self { capacity, newer, older, has_forgotten, last, is_behind }
    }

    /// Whether a message can be known again at all.
    pub fn apply_to(envelope: &Envelope) -> bool {
        envelope.identity.is_some()
    }

    /// `None` for a repeat. Otherwise the change's time, which is not before that of its row's last change: a statement
    /// is dated by its start, and may have waited for a later one.
    pub fn take(&mut self, envelope: &Envelope, key: &[String]) -> Option<i64> {
        let (content, place, is_exact) = match envelope.identity {
            None => return Some(envelope.time),
            Some(Identity::Exact(content)) => (content, None, true),
            Some(Identity::Found(content)) => (content, None, !key.is_empty()),
            Some(Identity::Likely { content, place }) => (content, place, false),
        };
        let steps = steps(envelope, key, is_exact);
        if self.newer.seen.contains(&content) || self.older.seen.contains(&content) {
            // Its forerunners may have been taken again, which only all that follows them can put right.
            if self.has_forgotten && !self.is_behind && self.older.first.or(self.newer.first) == Some(content) {
                *self = Self::new(self.capacity, true);
            } else {
                let is_elsewhere = place.is_some() && self.last.is_some_and(|(_, last)| last != place);
                let is_astray = |step: &Step| self.row(step.key).is_some_and(|(state, _)| state != step.from);
                if is_exact || is_elsewhere || self.is_behind || steps.first().is_some_and(is_astray) {
                    self.is_behind = self.last.is_some_and(|(last, _)| last != content);
                    return None;
                }
            }
        }
        if self.newer.seen.len().max(self.newer.rows.len()) >= self.capacity {
            self.has_forgotten |= self.older.first.is_some();
            self.older = take(&mut self.newer);
        }
        let time = steps.iter().filter_map(|step| Some(self.row(step.key)?.1)).fold(envelope.time, i64::max);
        self.newer.rows.extend(steps.iter().map(|step| (step.key, (step.to, time))));
        self.newer.seen.insert(content);
        self.newer.first.get_or_insert(content);
        (self.last, self.is_behind) = (Some((content, place)), false);
        if envelope.action == Action::Truncate {
            (self.newer.rows, self.older.rows) = Default::default();
        }
        Some(time)
    }

    fn row(&self, key: u64) -> Option<(Option<u64>, i64)> {
        self.newer.rows.get(&key).or_else(|| self.older.rows.get(&key)).copied()
    }
}

fn steps(envelope: &Envelope, key: &[String], is_exact: bool) -> Vec<Step> {
    let Action::Rows(op) = envelope.action else { return Vec::new() };
    let table = hash([Some(&*envelope.database), Some(&envelope.table)]);
    match envelope.message_key {
        _ if key.is_empty() => return Vec::new(),
        // Only its time matters, so the row need not be parsed.
        Some(own) if is_exact => return vec![Step { key: xxh3_64_with_seed(own, table), from: None, to: None }],
        _ => {}
    }
    let mut steps = Vec::new();
    for row in &envelope.rows {
        let [now, earlier] =
            [Some(row.members), row.earlier].map(|text| text.and_then(|text| members(text).ok()).unwrap_or_default());
        let hashes = |over: &Members| {
            let values = || now.iter().map(|(name, value)| (name, member(over, name).or(Some(value))));
            let own = values().filter(|(name, _)| key.iter().any(|part| part.eq_ignore_ascii_case(name)));
            (table ^ hash(own.map(|(_, value)| value)), Some(hash(values().map(|(_, value)| value))))
        };
        let ((key, state), (earlier_key, earlier_state)) = (hashes(&Members::new()), hashes(&earlier));
        match op {
            Op::Delete => steps.push(Step { key, from: state, to: None }),
            Op::Update if key == earlier_key => steps.push(Step { key, from: earlier_state, to: state }),
            Op::Update => steps.extend([
                Step { key: earlier_key, from: earlier_state, to: None },
                Step { key, from: None, to: state },
            ]),
            _ => steps.push(Step { key, from: None, to: state }),
        }
    }
    steps
}
