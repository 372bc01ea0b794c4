//! A set of entries' numbers. It may have a gap after every one, and must still fit a checkpoint.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use serde::{Deserialize, Serialize};

/// The first and last numbers of each run, in order. They are stored as the steps between them, compressed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Runs(pub Vec<(i64, i64)>);

impl Runs {
    /// `number` is not below any so far.
    pub fn add(&mut self, number: i64) {
        match self.0.last_mut() {
            Some((_, last)) if number <= *last + 1 => *last = number,
            _ => self.0.push((number, number)),
        }
    }
}

impl From<Runs> for String {
    fn from(Runs(runs): Runs) -> Self {
        let ends = runs.into_iter().flat_map(<[i64; 2]>::from);
        let steps: String =
            ends.scan(0, |last, end| Some(format!("{} ", end - std::mem::replace(last, end)))).collect();
        let mut packed = Vec::new();
        DeflateEncoder::new(steps.as_bytes(), Compression::default())
            .read_to_end(&mut packed)
            .expect("memory can be read");
        BASE64_STANDARD.encode(packed)
    }
}

impl TryFrom<String> for Runs {
    type Error = Box<dyn std::error::Error>;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (steps, mut last) = (std::io::read_to_string(DeflateDecoder::new(&BASE64_STANDARD.decode(text)?[..]))?, 0);
        let ends = steps.split_whitespace().map(|step| step.parse::<i64>().inspect(|step| last += step).map(|_| last));
        Ok(Self(
            ends.collect::<Result<Vec<_>, _>>()?.as_chunks().0.iter().map(|&[first, last]| (first, last)).collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::Runs;

    #[test]
    fn every_other_number_takes_little_room() {
        let mut runs = Runs::default();
        (0..100_000).flat_map(|at| [3 * at + 7, 3 * at + 8]).for_each(|number| runs.add(number));
        let stored = String::from(runs.clone());
        assert!(stored.len() < 10_000);
        assert_eq!(Runs::try_from(stored).unwrap().0, runs.0);
    }
}
