//! A flow's `capture`, which is a word or a map of one key.

use std::fmt;
use std::marker::PhantomData;

use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use towpath_capture::Capture;
use towpath_core::{Error, Result};

use crate::variables::expand;
use crate::yaml::{FromOne, Short};

const TIME_LOOKBACK: Duration = Duration::from_secs(300);
const SERIAL_LOOKBACK: u32 = 1000;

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
                out.write_str("a word, or a map of one key")
            }

            fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Self::Value, E> {
                W::deserialize(word.into_deserializer()).map(Either::Word)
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

pub type CaptureEntry = Either<CaptureWord, CaptureMap>;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaptureWord {
    Full,
    Timestamp,
    Serial,
    Flag,
    Trigger,
    Diff,
    Log,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaptureMap {
    Timestamp(Short<TimestampEntry>),
    Serial(Short<SerialEntry>),
    Flag(Short<FlagEntry>),
    Log(LogEntry),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimestampEntry {
    #[serde(alias = "columns")]
    column: Short<Vec<String>>,
    lookback: Option<String>,
    window: Option<WindowWord>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WindowWord {
    Date,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SerialEntry {
    column: String,
    lookback: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlagEntry {
    column: String,
    clear: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogEntry {
    start: Option<String>,
}

impl FromOne for TimestampEntry {
    fn from_one(column: &str) -> Self {
        Self { column: Short(vec![column.to_owned()]), ..Self::default() }
    }

    fn from_list(columns: Vec<String>) -> Option<Self> {
        Some(Self { column: Short(columns), ..Self::default() })
    }
}

impl FromOne for SerialEntry {
    fn from_one(column: &str) -> Self {
        Self { column: column.to_owned(), lookback: None }
    }
}

impl FromOne for FlagEntry {
    fn from_one(column: &str) -> Self {
        Self { column: column.to_owned(), clear: None }
    }
}

impl CaptureEntry {
    pub fn resolve(&self) -> Result<Capture> {
        Ok(match self {
            Self::Word(CaptureWord::Full) => Capture::Full,
            Self::Word(CaptureWord::Trigger) => Capture::Trigger,
            Self::Word(CaptureWord::Diff) => Capture::Diff,
            Self::Word(CaptureWord::Log) => Capture::Log { start: None },
            Self::Word(word) => {
                let word = format!("{word:?}").to_lowercase();
                return Err(Error::usage(format!("`{word}` needs a column")).hint(format!("write {{{word}: COLUMN}}")));
            }
            Self::Map(CaptureMap::Timestamp(Short(TimestampEntry { column, .. }))) if column.0.is_empty() => {
                return Err(Error::usage("`timestamp` needs a column"));
            }
            Self::Map(CaptureMap::Timestamp(Short(TimestampEntry { column, lookback, window }))) => {
                Capture::Timestamp {
                    columns: column.0.clone(),
                    lookback: lookback.as_deref().map_or(Ok(TIME_LOOKBACK), duration)?,
                    by_date: window.is_some(),
                }
            }
            Self::Map(CaptureMap::Serial(Short(SerialEntry { column, lookback }))) => {
                Capture::Serial { column: column.clone(), lookback: lookback.unwrap_or(SERIAL_LOOKBACK) }
            }
            Self::Map(CaptureMap::Flag(Short(FlagEntry { column, clear }))) => {
                Capture::Flag { column: column.clone(), clear: clear.clone() }
            }
            Self::Map(CaptureMap::Log(LogEntry { start })) => {
                Capture::Log { start: start.as_deref().map(expand).transpose()? }
            }
        })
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
