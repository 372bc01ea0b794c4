//! How alike two records are, and which pairs are worth comparing.

use arrow::array::ArrayRef;
use rapidfuzz::distance::osa;
use rayon::prelude::*;
use towpath_core::{ColumnView, Error, Result, Spool};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Number;
use crate::checks::column_or_sql;
use crate::names::{is_han, narrow, pinyin};
use crate::program::evaluate;
use crate::{Cleaner, Expression, Match, Method};

/// Only the start of a longer text is compared.
const MOST_CHARS: usize = 256;
/// What two names come to that are written otherwise and sound the same.
const SAME_SOUND: f32 = 0.9;

/// The expressions of each block, and of each comparison.
pub fn expressions(cleaner: &Cleaner, matching: &Match) -> Result<(Vec<Vec<Expression>>, Vec<Expression>)> {
    let own =
        |sql: &String| cleaner.setting.queries.expression(&column_or_sql(&cleaner.working, sql), &cleaner.working);
    let blocks = matching.block.iter().map(|block| block.0.iter().map(own).collect());
    let compared = matching.compare.iter().map(|(name, comparison)| own(comparison.of.as_ref().unwrap_or(name)));
    Ok((blocks.collect::<Result<_>>()?, compared.collect::<Result<_>>()?))
}

/// What `make` gives for each record's value. NULL, a blank, and a value that cannot be worked out give the default.
fn each_value<T: Default + Send>(
    rows: &Spool,
    expression: &Expression,
    make: impl Fn(&str) -> T + Sync,
) -> Result<Vec<T>> {
    let of_batch = |at| {
        let (batch, mut text) = (rows.batch(at)?.rows, Vec::new());
        let inputs: Vec<ArrayRef> = expression.columns.iter().map(|&at| batch.column(at).clone()).collect();
        let values = evaluate(expression, &inputs, batch.num_rows(), &mut Vec::new())?;
        let view = ColumnView::new(&values, expression.ty);
        let value = |row| {
            text.clear();
            (!view.is_null(row)).then(|| view.write_text(row, &mut text));
            str::from_utf8(&text).ok().map(str::trim).filter(|text| !text.is_empty()).map_or_else(T::default, &make)
        };
        Ok::<Vec<_>, Error>((0..batch.num_rows()).map(value).collect())
    };
    Ok((0..rows.batch_count())
        .into_par_iter()
        .map(of_batch)
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}

/// Each record's block, or 0 if it has none.
pub fn block_ids(rows: &Spool, block: &[Expression]) -> Result<Vec<u64>> {
    let mut ids = vec![1u64; rows.rows() as usize];
    for expression in block {
        for (id, own) in ids.iter_mut().zip(each_value(rows, expression, |text| xxh3_64(text.as_bytes()) | 1)?) {
            *id = if *id == 0 || own == 0 { 0 } else { xxh3_64_with_seed(&own.to_le_bytes(), *id) | 1 };
        }
    }
    Ok(ids)
}

/// One record's value, ready to be compared.
#[derive(Default)]
struct Prepared {
    /// 0 if there is no value.
    hash: u64,
    /// Its letters, its sound, or its words in order with a space after each.
    text: Box<str>,
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().take(MOST_CHARS).map(narrow).flat_map(char::to_lowercase)
}

/// Chinese has no spaces, so each two neighbouring characters are a word.
fn words(text: &str) -> String {
    let (letters, mut words): (Vec<_>, Vec<String>) = (letters(text).collect(), Vec::new());
    for run in letters
        .chunk_by(|a, b| (a.is_alphanumeric(), is_han(*a)) == (b.is_alphanumeric(), is_han(*b)))
        .filter(|run| run[0].is_alphanumeric())
    {
        words.extend(run.windows(if is_han(run[0]) { run.len().min(2) } else { run.len() }).map(String::from_iter));
    }
    words.sort_unstable();
    words.dedup();
    words.join(" ")
}

fn prepare(text: &str, method: Method) -> Prepared {
    let plain = || letters(text).filter(|letter| letter.is_alphanumeric()).collect::<String>();
    let (whole, text) = match method {
        Method::Exact => return Prepared { hash: xxh3_64(text.as_bytes()) | 1, text: Box::default() },
        Method::Edit => (None, plain()),
        Method::Tokens => (None, words(text)),
        // In Latin letters the surname may come last.
        Method::Pinyin => match text.rsplit_once(char::is_whitespace).filter(|_| !text.chars().any(is_han)) {
            Some((given, surname)) => {
                (Some(plain()), format!("{} {}", pinyin(&plain()), pinyin(&format!("{surname}{given}"))))
            }
            None => (Some(plain()), pinyin(&plain())),
        },
    };
    Prepared {
        hash: if text.is_empty() { 0 } else { xxh3_64(whole.as_ref().unwrap_or(&text).as_bytes()) | 1 },
        text: text.into(),
    }
}

/// Texts with nothing to do with each other still share some letters, so one in which half differ comes to 0.
fn by_edits(a: &str, b: &str) -> f32 {
    let (edits, length) = match a.is_ascii() && b.is_ascii() {
        true => (osa::distance(a.bytes(), b.bytes()), a.len().max(b.len())),
        false => (osa::distance(a.chars(), b.chars()), a.chars().count().max(b.chars().count())),
    };
    (1.0 - 2.0 * edits as f32 / length.max(1) as f32).max(0.0)
}

fn by_words(a: &str, b: &str) -> f32 {
    let (mut theirs, mut shared) = (b.split(' ').peekable(), 0);
    for word in a.split(' ') {
        while theirs.next_if(|other| *other < word).is_some() {}
        shared += usize::from(theirs.next_if_eq(&word).is_some());
    }
    2.0 * shared as f32 / (a.split(' ').count() + b.split(' ').count()) as f32
}

struct Field {
    name: String,
    method: Method,
    weight: f32,
    values: Vec<Prepared>,
}

impl Field {
    /// From 0 to 1. `None` if either has no value.
    #[inline]
    fn likeness(&self, a: Number, b: Number) -> Option<f32> {
        let (a, b) = (&self.values[a as usize], &self.values[b as usize]);
        Some(match self.method {
            _ if a.hash == 0 || b.hash == 0 => return None,
            _ if a.hash == b.hash => 1.0,
            Method::Exact => 0.0,
            Method::Edit => by_edits(&a.text, &b.text),
            Method::Tokens => by_words(&a.text, &b.text),
            Method::Pinyin => {
                SAME_SOUND
                    * a.text.split(' ').flat_map(|a| b.text.split(' ').map(|b| by_edits(a, b))).fold(0.0, f32::max)
            }
        })
    }
}

pub struct Scorer {
    fields: Vec<Field>,
    /// The cheapest and weightiest first, so that most pairs are given up early.
    order: Vec<usize>,
    total: f32,
    threshold: f32,
}

impl Scorer {
    pub fn new(rows: &Spool, matching: &Match, expressions: &[Expression]) -> Result<Self> {
        let field = |((name, own), expression): ((&String, &crate::Comparison), _)| {
            Ok(Field {
                name: name.clone(),
                method: own.by,
                weight: own.weight,
                values: each_value(rows, expression, |text| prepare(text, own.by))?,
            })
        };
        let fields: Vec<_> = matching.compare.iter().zip(expressions).map(field).collect::<Result<_>>()?;
        let mut order: Vec<_> = (0..fields.len()).collect();
        order.sort_by(|&a, &b| {
            (fields[a].method != Method::Exact)
                .cmp(&(fields[b].method != Method::Exact))
                .then(fields[b].weight.total_cmp(&fields[a].weight))
        });
        // A score that is the threshold on paper must not miss it by a rounding.
        Ok(Self {
            total: fields.iter().map(|field| field.weight).sum(),
            fields,
            order,
            threshold: matching.threshold - 1e-5,
        })
    }

    /// The weighted mean over the fields that both have, if it reaches the threshold. Those count as at least half the weight, so that
    /// two records which are nearly empty do not match on one field.
    pub fn score(&self, a: Number, b: Number) -> Option<f32> {
        let (mut present, mut lost) = (0.0, 0.0);
        for field in self.order.iter().map(|&at| &self.fields[at]) {
            if let Some(likeness) = field.likeness(a, b) {
                (present, lost) = (present + field.weight, lost + field.weight * (1.0 - likeness));
                (lost <= (1.0 - self.threshold) * self.total).then_some(())?;
            }
        }
        Some((present - lost) / f32::max(present, self.total / 2.0)).filter(|score| *score >= self.threshold)
    }

    pub fn explain(&self, a: Number, b: Number) -> String {
        let each = |field: &Field| {
            field
                .likeness(a, b)
                .map_or_else(|| format!("{} missing", field.name), |likeness| format!("{} {likeness:.2}", field.name))
        };
        self.fields.iter().map(each).collect::<Vec<_>>().join(", ")
    }

    /// Puts like records near each other.
    pub fn sort_key(&self, number: Number) -> Vec<(&str, u64)> {
        self.fields.iter().map(|field| &field.values[number as usize]).map(|value| (&*value.text, value.hash)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_method_gives_its_documented_likeness() {
        for (method, a, b, expected) in [
            (Method::Exact, "a", "A", 0.0),
            (Method::Edit, "O'Brien", "ＯＢＲＩＥＮ", 1.0),
            (Method::Edit, "martha", "marhta", 2.0 / 3.0),
            (Method::Edit, "anna", "otto", 0.0),
            (Method::Tokens, "12 High Street", "High Street, 14", 2.0 / 3.0),
            (Method::Tokens, "上海市徐汇区", "上海徐汇区", 2.0 / 3.0),
            (Method::Pinyin, "张伟", "章炜", 0.9),
            (Method::Pinyin, "曾小明", "Xiaoming Zeng", 0.9),
            (Method::Pinyin, "张伟", "Ｗěi　Zhāng", 0.9),
            (Method::Pinyin, "张伟", "李娜", 0.0),
        ] {
            let field = Field {
                name: String::new(),
                method,
                weight: 1.0,
                values: vec![prepare(a, method), prepare(b, method)],
            };
            assert!((field.likeness(0, 1).unwrap() - expected).abs() < 1e-6, "{a} {b}");
        }
    }
}
