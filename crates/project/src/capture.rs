//! A flow's `capture`, which is a word or a map of one key.

use std::time::Duration;

use serde::Deserialize;
use towpath_capture::Capture;
use towpath_core::setting::{Either, FromOne, Short, duration};
use towpath_core::{Error, Result};

use crate::variables::expand;

const TIME_LOOKBACK: Duration = Duration::from_secs(300);
const SERIAL_LOOKBACK: u32 = 1000;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct CaptureEntry(Either<CaptureWord, CaptureMap>);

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
    #[serde(default)]
    changelog: bool,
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
    pub fn is_of_changelog(&self) -> bool {
        matches!(self.0, Either::Map(CaptureMap::Log(LogEntry { changelog: true, .. })))
    }
    pub fn resolve(&self) -> Result<Capture> {
        Ok(match &self.0 {
            Either::Word(CaptureWord::Full) => Capture::Full,
            Either::Word(CaptureWord::Trigger) => Capture::Trigger,
            Either::Word(CaptureWord::Diff) => Capture::Diff,
            Either::Word(CaptureWord::Log) => Capture::Log { start: None },
            Either::Word(word) => {
                let word = format!("{word:?}").to_lowercase();
                return Err(Error::usage(format!("`{word}` needs a column")).hint(format!("write {{{word}: COLUMN}}")));
            }
            Either::Map(CaptureMap::Timestamp(Short(TimestampEntry { column, .. }))) if column.0.is_empty() => {
                return Err(Error::usage("`timestamp` needs a column"));
            }
            Either::Map(CaptureMap::Timestamp(Short(TimestampEntry { column, lookback, window }))) => {
                Capture::Timestamp {
                    columns: column.0.clone(),
                    lookback: lookback.as_deref().map_or(Ok(TIME_LOOKBACK), duration)?,
                    by_date: window.is_some(),
                }
            }
            Either::Map(CaptureMap::Serial(Short(SerialEntry { column, lookback }))) => {
                Capture::Serial { column: column.clone(), lookback: lookback.unwrap_or(SERIAL_LOOKBACK) }
            }
            Either::Map(CaptureMap::Flag(Short(FlagEntry { column, clear }))) => {
                Capture::Flag { column: column.clone(), clear: clear.clone() }
            }
            Either::Map(CaptureMap::Log(LogEntry { start, .. })) => {
                Capture::Log { start: start.as_deref().map(expand).transpose()? }
            }
        })
    }
}
