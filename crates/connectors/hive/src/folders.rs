//! The names of partitions' folders.

use percent_encoding::percent_decode_str;
use towpath_core::{Error, Result};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const VALUE: &str = "{date}";
const DIGITS: &str = "{yyyymmdd}";

/// Hive's readers pass over the others.
pub fn is_visible(name: &str) -> bool {
    !name.starts_with(['.', '_'])
}

pub fn escape(value: Option<&str>) -> String {
    let Some(value) = value.filter(|value| !value.is_empty()) else { return NULL.to_owned() };
    let is_special = |letter: char| letter.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(letter);
    value
        .chars()
        .map(|letter| if is_special(letter) { format!("%{:02X}", u32::from(letter)) } else { letter.into() })
        .collect()
}

pub fn unless_null(value: &str) -> Option<String> {
    (value != NULL).then(|| value.to_owned())
}

pub fn unescape(name: &str) -> Option<String> {
    unless_null(&percent_decode_str(name).decode_utf8_lossy())
}

/// What stands around the value in a folder's name. Without one, that is `column=`.
pub struct Template {
    around: Option<(String, String)>,
    /// A date has no dashes.
    is_digits: bool,
}

impl Template {
    pub fn new(text: Option<&str>) -> Result<Self> {
        let is_digits = text.is_some_and(|text| text.contains(DIGITS));
        let parts = |text: &str| {
            let (before, after) = text
                .split_once(if is_digits { DIGITS } else { VALUE })
                .filter(|_| !text.contains('/') && is_visible(text))?;
            Some((before.to_owned(), after.to_owned()))
        };
        let wrong = || Error::usage("`partition_folder` is the name of one folder, with {date} or {yyyymmdd} in it");
        text.map(|text| parts(text).ok_or_else(wrong)).transpose().map(|around| Self { around, is_digits })
    }

    pub fn name(&self, column: &str, value: Option<&str>) -> String {
        match &self.around {
            Some((before, after)) if value.is_some() && self.is_digits => {
                format!("{before}{}{after}", escape(value).replace('-', ""))
            }
            Some((before, after)) if value.is_some() => format!("{before}{}{after}", escape(value)),
            _ => format!("{}={}", escape(Some(column)), escape(value)),
        }
    }

    /// The column, if the name has it, and the value.
    pub fn parse(&self, name: &str) -> Option<(Option<String>, Option<String>)> {
        let own = self
            .around
            .as_ref()
            .and_then(|(before, after)| name.strip_prefix(before)?.strip_suffix(after))
            .filter(|value| !value.contains('='));
        let dashed = |value: &str| match value.len() == 8 && value.is_ascii() && self.is_digits {
            true => Some(format!("{}-{}-{}", &value[..4], &value[4..6], &value[6..])),
            false => unescape(value),
        };
        own.map(|value| (None, dashed(value)))
            .or_else(|| name.split_once('=').map(|(column, value)| (unescape(column), unescape(value))))
    }
}
