//! The short forms that settings have in a project.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Result};

/// A list or a map that may also be written as one string.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Short<T>(pub T);

pub trait FromOne: Sized {
    fn from_one(text: &str) -> Self;

    fn from_list(_texts: Vec<String>) -> Option<Self> {
        None
    }
}

impl FromOne for Vec<String> {
    fn from_one(text: &str) -> Self {
        vec![text.to_owned()]
    }

    fn from_list(texts: Vec<String>) -> Option<Self> {
        Some(texts)
    }
}

impl<'de, T: FromOne + Deserialize<'de>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Choice<T>(PhantomData<T>);

        impl<'de, T: FromOne + Deserialize<'de>> Visitor<'de> for Choice<T> {
            type Value = T;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("text (in quotes if it looks like a number or a yes or no)")
            }

            fn visit_str<E>(self, text: &str) -> Result<T, E> {
                Ok(T::from_one(text))
            }

            fn visit_seq<S: SeqAccess<'de>>(self, items: S) -> Result<T, S::Error> {
                T::from_list(Vec::deserialize(SeqAccessDeserializer::new(items))?)
                    .ok_or_else(|| serde::de::Error::custom("a list cannot stand here"))
            }

            fn visit_map<M: MapAccess<'de>>(self, entries: M) -> Result<T, M::Error> {
                T::deserialize(MapAccessDeserializer::new(entries))
            }
        }

        input.deserialize_any(Choice(PhantomData)).map(Self)
    }
}

/// A word or a number, or else a map.
pub enum Either<W, M> {
    Word(W),
    Map(M),
}

impl<'de, W: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Either<W, M> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Choice<W, M>(PhantomData<(W, M)>);

        impl<'de, W: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for Choice<W, M> {
            type Value = Either<W, M>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a word or a map")
            }

            fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Self::Value, E> {
                W::deserialize(word.into_deserializer()).map(Either::Word)
            }

            fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<Self::Value, E> {
                W::deserialize(number.into_deserializer()).map(Either::Word)
            }

            fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<Self::Value, E> {
                W::deserialize(number.into_deserializer()).map(Either::Word)
            }

            fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
                let value = M::deserialize(MapAccessDeserializer::new(&mut entries))?;
                match entries.next_key::<String>()? {
                    None => Ok(Either::Map(value)),
                    Some(key) => Err(serde::de::Error::custom(format!(
                        "`{key}` belongs inside, as in {{timestamp: {{column: updated_at, lookback: 1h}}}}"
                    ))),
                }
            }
        }

        input.deserialize_any(Choice(PhantomData))
    }
}

/// A number and a unit, such as `90s`.
pub fn duration(text: &str) -> Result<Duration> {
    const UNITS: [(&[&str], f64); 5] = [
        (&["ms"], 0.001),
        (&["s", "sec", "second"], 1.0),
        (&["m", "min", "minute"], 60.0),
        (&["h", "hour"], 3600.0),
        (&["d", "day"], 86_400.0),
    ];
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let seconds = UNITS
        .iter()
        .find(|(names, _)| names.contains(&unit) || names[1..].contains(&unit.trim_end_matches('s')))
        .map(|(_, seconds)| *seconds);
    let length =
        number.trim().parse::<f64>().ok().and_then(|number| Some(number * seconds.or((number == 0.0).then_some(0.0))?));
    length
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|length| length.as_secs() <= u32::MAX.into())
        .ok_or_else(|| {
            Error::usage(format!("`{text}` is no length of time"))
                .hint("write a number and ms, s, m, h or d, such as 90s")
        })
}

/// A number of bytes, such as `512MiB`.
pub fn size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power =
        ["", "k", "m", "g", "t"].iter().position(|prefix| *prefix == unit.to_lowercase().trim_end_matches(['i', 'b']));
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64);
    bytes.ok_or_else(|| Error::usage(format!("`{text}` is no size")).hint("write a number and KiB, MiB or GiB"))
}
