//! One column's profile, from its tally and its share of the sampled rows.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use serde::Serialize;
use towpath_core::{Column, Type};

use super::column::{Cell, Tally};
use crate::names::is_han;

const TOP: usize = 10;
const BINS: usize = 20;
const PATTERN_CHARS: usize = 40;
/// A value that a sample has less often may be there by chance.
const LEAST_SAMPLED: u64 = 10;

#[derive(Serialize)]
pub struct Counted {
    pub value: String,
    pub rows: u64,
}

/// With the least and the greatest value that it has. For text, those are lengths.
#[derive(Serialize, Clone, Default)]
pub struct Bin {
    pub from: String,
    pub to: String,
    pub rows: u64,
}

#[derive(Serialize)]
pub struct Lengths {
    pub min: usize,
    pub mean: f64,
    pub max: usize,
}

#[derive(Serialize)]
pub struct ColumnProfile {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub nulls: u64,
    pub blanks: u64,
    /// For dates and times.
    pub future: Option<u64>,
    pub min: Option<String>,
    pub max: Option<String>,
    pub lengths: Option<Lengths>,
    /// The fields that are estimates.
    pub estimates: &'static [&'static str],
    pub distinct: u64,
    /// Those at 5, 25, 50, 75 and 95 in a hundred.
    pub quantiles: Vec<String>,
    pub top: Vec<Counted>,
    pub patterns: Vec<Counted>,
    pub histogram: Vec<Bin>,
    #[serde(skip)]
    pub(super) hidden: Traits,
}

/// What keys and checks are judged by.
pub(super) struct Traits {
    pub ty: Type,
    pub has_repeats: bool,
    pub range: Option<[i128; 2]>,
    /// Of all the values whose hashes start with `level` zeros.
    pub hashes: HashSet<u64>,
    pub level: u32,
}

/// `A` and `a` for a letter, `9` for a digit and `中` for a Chinese character.
fn pattern(text: &str) -> String {
    let sign = |letter: char| match letter {
        '0'..='9' => '9',
        _ if is_han(letter) => '中',
        _ if letter.is_uppercase() => 'A',
        _ if letter.is_alphabetic() => 'a',
        other => other,
    };
    text.chars().take(PATTERN_CHARS).map(sign).chain(text.chars().nth(PATTERN_CHARS).map(|_| '…')).collect()
}

fn histogram(sorted: &[(&Cell, u64)], is_text: bool, scale: f64) -> Vec<Bin> {
    let mut cells: Vec<_> = sorted.iter().filter(|(cell, _)| cell.size.is_finite()).collect();
    cells.sort_by(|a, b| a.0.size.total_cmp(&b.0.size));
    let Some((least, greatest)) = cells.first().zip(cells.last()).map(|(first, last)| (first.0.size, last.0.size))
    else {
        return Vec::new();
    };
    let steps = cells.chunk_by(|a, b| a.0.size == b.0.size).count();
    let mut bins = vec![Bin::default(); steps.min(BINS)];
    for (step, alike) in cells.chunk_by(|a, b| a.0.size == b.0.size).enumerate() {
        let cell = alike[0].0;
        let at = if steps <= BINS {
            step
        } else {
            (((cell.size - least) / (greatest - least) * BINS as f64) as usize).min(BINS - 1)
        };
        bins[at].to = if is_text { cell.size.to_string() } else { cell.text.to_string() };
        (bins[at].rows == 0).then(|| bins[at].from = bins[at].to.clone());
        bins[at].rows += alike.iter().map(|(_, count)| count).sum::<u64>();
    }
    bins.into_iter().map(|bin| Bin { rows: (bin.rows as f64 * scale).round() as u64, ..bin }).collect()
}

impl ColumnProfile {
    pub(super) fn new(column: &Column, tally: Tally, rows: u64, sample: Vec<&Cell>) -> Self {
        let (ty, present, is_exact) = (column.ty, rows - tally.nulls, tally.level == 0);
        let mut counts = HashMap::new();
        match is_exact {
            true => counts.extend(tally.values.iter().map(|(hash, count, cell)| (*hash, (&**cell, *count)))),
            false => sample.into_iter().for_each(|cell| counts.entry(cell.hash).or_insert((cell, 0)).1 += 1),
        }
        let mut cells: Vec<_> = counts.into_values().collect();
        cells.sort_by(|a, b| (a.0.order, &a.0.text).cmp(&(b.0.order, &b.0.text)));
        let (total, is_text) = (cells.iter().map(|(_, count)| count).sum::<u64>(), tally.lengths.is_some());
        let scale = present as f64 / total.max(1) as f64;
        let quantile = |percent: u64| {
            let mut passed = 0;
            cells
                .iter()
                .find(|(_, count)| {
                    passed += count;
                    100 * passed >= percent * total
                })
                .map(|(cell, _)| cell.text.to_string())
        };
        let commonest = |mut all: Vec<(String, u64)>| {
            all.retain(|(_, count)| is_exact || *count >= LEAST_SAMPLED);
            all.sort_by_key(|(_, count)| Reverse(*count));
            all.into_iter()
                .take(TOP)
                .map(|(value, count)| Counted { value, rows: (count as f64 * scale).round() as u64 })
                .collect()
        };
        let mut patterns = std::collections::BTreeMap::new();
        cells
            .iter()
            .filter(|_| ty == Type::Text)
            .for_each(|(cell, count)| *patterns.entry(pattern(&cell.text)).or_default() += count);
        let [min, max] = [0, 1].map(|at| tally.ends.as_ref().map(|ends| ends[at].text.to_string()));
        Self {
            name: column.name.clone(),
            type_name: ty.to_string(),
            nulls: tally.nulls,
            blanks: tally.blanks,
            future: ty.has_date().then_some(tally.future),
            min,
            max,
            lengths: tally.lengths.map(|(min, max, sum)| Lengths {
                min,
                mean: (10.0 * sum as f64 / present as f64).round() / 10.0,
                max,
            }),
            estimates: if is_exact { &[] } else { &["distinct", "quantiles", "top", "patterns", "histogram"] },
            distinct: ((tally.values.len() as u64) << tally.level).min(present),
            quantiles: [5, 25, 50, 75, 95]
                .into_iter()
                .filter(|_| !is_text && ty != Type::Bool)
                .filter_map(quantile)
                .collect(),
            top: commonest(cells.iter().map(|(cell, count)| (cell.text.to_string(), *count)).collect()),
            patterns: commonest(patterns.into_iter().collect()),
            histogram: histogram(&cells, is_text, scale),
            hidden: Traits {
                ty,
                has_repeats: tally.values.iter().any(|(_, count, _)| *count > 1)
                    || cells.iter().any(|(_, count)| *count > 1),
                range: tally.ends.as_ref().map(|ends| [ends[0].order, ends[1].order]),
                hashes: tally.values.iter().map(|(hash, ..)| *hash).collect(),
                level: tally.level,
            },
        }
    }
}
