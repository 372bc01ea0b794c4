//! The names of partitions' folders.

use percent_encoding::percent_decode_str;
use towpath_core::{Error, Result};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const VALUE: &str = "{date}";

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
pub struct Template(Option<(String, String)>);

impl Template {
    pub fn new(text: Option<&str>) -> Result<Self> {
        let parts = |text: &str| {
            let (before, after) = text.split_once(VALUE).filter(|_| !text.contains('/') && is_visible(text))?;
            Some((before.to_owned(), after.to_owned()))
        };
        let wrong = || Error::usage("`partition_folder` is the name of one folder, with {date} in it");
        text.map(|text| parts(text).ok_or_else(wrong)).transpose().map(Self)
    }

    pub fn name(&self, column: &str, value: Option<&str>) -> String {
        match &self.0 {
            Some((before, after)) if value.is_some() => format!("{before}{}{after}", escape(value)),
            _ => format!("{}={}", escape(Some(column)), escape(value)),
        }
    }

    /// The column, if the name has it, and the value.
    pub fn parse(&self, name: &str) -> Option<(Option<String>, Option<String>)> {
        let own = self
            .0
            .as_ref()
            .and_then(|(before, after)| name.strip_prefix(before)?.strip_suffix(after))
            .filter(|value| !value.contains('='));
        own.map(|value| (None, unescape(value)))
            .or_else(|| name.split_once('=').map(|(column, value)| (unescape(column), unescape(value))))
    }
}
