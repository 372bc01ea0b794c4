use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use towpath_core::setting::Either;
use towpath_core::{Error, Result, Type};

use super::{ALL, List};

/// Declares the rule, and how a standard fills in what a column leaves unsaid.
macro_rules! column_rule {
    ($($(#[$attribute:meta])* $field:ident: $ty:ty),* $(,)?) => {
        /// What is done to one column, in the order of these fields.
        #[derive(Debug, Clone, Default, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct ColumnRule {
            $($(#[$attribute])* pub $field: Option<$ty>,)*
        }

        impl ColumnRule {
            pub fn or(self, standard: &Self) -> Self {
                Self { $($field: self.$field.or_else(|| standard.$field.clone()),)* }
            }

            fn count(&self) -> usize {
                0 $(+ usize::from(self.$field.is_some()))*
            }
        }
    };
}

column_rule! {
    standard: String,
    sql: String,
    join: Join,
    #[serde(deserialize_with = "serial")]
    serial: Serial,
    garbled: Garbled,
    strip_control: bool,
    half_width: bool,
    trim: bool,
    case: LetterCase,
    null_if: Vec<String>,
    map: IndexMap<String, Option<String>>,
    lookup: Lookup,
    date: List,
    pivot: i32,
    #[serde(rename = "type")]
    ty: String,
    values: Vec<String>,
    min: String,
    max: String,
    pattern: String,
    assert: String,
    #[serde(rename = "else", deserialize_with = "otherwise")]
    otherwise: Else,
    default: String,
    not_null: bool,
    format: String,
    split: Split,
    #[serde(deserialize_with = "mask")]
    mask: Mask,
    rename: String,
    drop: bool,
}

/// A rule that is one word.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnWord {
    Drop,
    Trim,
    Upper,
    Lower,
    Redact,
}

impl From<ColumnWord> for ColumnRule {
    fn from(word: ColumnWord) -> Self {
        match word {
            ColumnWord::Drop => Self { drop: Some(true), ..Self::default() },
            ColumnWord::Trim => Self { trim: Some(true), ..Self::default() },
            ColumnWord::Upper => Self { case: Some(LetterCase::Upper), ..Self::default() },
            ColumnWord::Lower => Self { case: Some(LetterCase::Lower), ..Self::default() },
            ColumnWord::Redact => Self { mask: Some(Mask::default()), ..Self::default() },
        }
    }
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    pub columns: Vec<String>,
    #[serde(default)]
    pub with: String,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Serial {
    pub start: i64,
    #[serde(default)]
    pub by: List,
}

fn serial<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Serial>, D::Error> {
    Ok(Some(match Either::deserialize(input)? {
        Either::Word(start) => Serial { start, by: List::default() },
        Either::Map(serial) => serial,
    }))
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Garbled {
    Find,
    Repair,
    /// It also repairs what looks like GBK that was read as Latin-1.
    Gbk,
}

#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LetterCase {
    Upper,
    Lower,
    Title,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    pub table: String,
    pub code: String,
    pub value: String,
}

impl Lookup {
    pub fn query(&self) -> String {
        super::query(&self.table, &[self.code.clone(), self.value.clone()])
    }
}

/// What becomes of a value that a column's rule cannot take.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Else {
    Stop,
    Reject,
    Null,
    Default,
    /// It stays as it is, with an error event.
    Warn,
    /// It stays as it is.
    Keep,
}

/// YAML takes the word `null` for no value.
fn otherwise<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Else>, D::Error> {
    Ok(Some(Option::deserialize(input)?.unwrap_or(Else::Null)))
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub into: Vec<String>,
    /// A separator.
    pub by: Option<String>,
    /// `surname`, or a number of characters.
    pub after: Option<String>,
}

/// With nothing set, it redacts.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mask {
    pub keep_first: usize,
    pub keep_last: usize,
    /// The key.
    pub hash: Option<String>,
}

impl std::fmt::Debug for Mask {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Mask")
    }
}

fn mask<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Mask>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Word {
        Redact,
    }
    Ok(Some(match Either::deserialize(input)? {
        Either::Word(Word::Redact) => Mask::default(),
        Either::Map(mask) => mask,
    }))
}

impl ColumnRule {
    /// Whether it makes its column, which the source then need not have.
    pub fn adds(&self) -> bool {
        self.sql.is_some() || self.join.is_some() || self.serial.is_some()
    }

    /// What decides the values that pass.
    pub(crate) fn without_tests(&self) -> Self {
        let (values, min, max, pattern, assert, not_null, standard) = Default::default();
        if matches!(self.otherwise, Some(Else::Null | Else::Default)) {
            self.clone()
        } else {
            Self { values, min, max, pattern, assert, not_null, standard, otherwise: None, ..self.clone() }
        }
    }

    /// The other names that its values may end under.
    pub(crate) fn made(&self) -> impl Iterator<Item = &String> {
        self.rename.iter().chain(self.split.iter().flat_map(|split| &split.into))
    }

    pub(super) fn needs_spelling(&self) -> bool {
        let takes_text = [
            self.map.is_some(),
            self.lookup.is_some(),
            self.date.is_some(),
            self.split.is_some(),
            self.mask.is_some(),
            self.pattern.is_some(),
        ];
        (takes_text.contains(&true) && self.sql.is_none() && self.format.is_none() || self.date.is_some())
            || matches!(self.parsed_type(), Ok(Some(Type::Text)))
    }

    pub fn parsed_type(&self) -> Result<Option<Type>> {
        let Some(name) = self.ty.as_ref().map(|name| name.to_lowercase().replace(' ', "")) else { return Ok(None) };
        let usual = match name.as_str() {
            "int" | "integer" | "bigint" => "int64",
            "float" | "double" => "float64",
            "bool" => "boolean",
            "string" => "text",
            "datetime" => "timestamp",
            other => other,
        };
        usual.parse().map(Some).map_err(|()| {
            Error::usage(format!("there is no type `{name}`"))
                .hint("write text, int, 'decimal(12,2)' with its quotes, float, boolean, date, time, timestamp, instant, uuid or json")
        })
    }

    pub(super) fn validate(&self, name: &str) -> Result<()> {
        let several = |all: &[bool]| all.iter().filter(|is_set| **is_set).count() > 1;
        let for_text = [
            self.garbled.is_some(),
            self.strip_control.is_some(),
            self.half_width.is_some(),
            self.trim.is_some(),
            self.case.is_some(),
            self.null_if.is_some(),
            self.otherwise.is_some(),
            self.standard.is_some(),
        ];
        let converts = self.date.is_some() || self.parsed_type()?.is_some_and(|ty| ty != Type::Text);
        let has_short_years =
            self.date.iter().flat_map(|spellings| &spellings.0).any(|text| text.contains("%y") || text.contains("%D"));
        let why = match self {
            _ if name == ALL && for_text.iter().filter(|is_set| **is_set).count() < self.count() => {
                "it stands for all text, and takes only `garbled`, `strip_control`, `half_width`, `trim`, `case` and `null_if`"
            }
            Self { serial: Some(_), .. } if self.count() > 1 => "a `serial` takes no other setting",
            _ if several(&[self.sql.is_some(), self.join.is_some()]) => "it has both `sql` and `join`",
            _ if several(&[self.map.is_some(), self.lookup.is_some()]) => "it has both `map` and `lookup`",
            _ if several(&[self.split.is_some(), self.rename.is_some()]) => {
                "`split` names the new columns, so it takes no `rename`"
            }
            Self { join: Some(Join { columns, .. }), .. } if columns.is_empty() => "`join` needs columns",
            Self { date: Some(spellings), .. } if spellings.0.is_empty() => "`date` needs a spelling, such as '%Y%m%d'",
            Self { pivot: None, .. } if has_short_years => {
                "a two-digit year needs `pivot`, the first year that it can stand for, such as 1930"
            }
            Self { pivot: Some(year), .. } if !(1000..=9900).contains(year) => {
                "`pivot` is a year of four digits, such as 1930"
            }
            Self { otherwise: Some(Else::Default), default: None, .. } => "`else: default` needs a `default`",
            Self { otherwise: Some(Else::Keep | Else::Warn), .. } if converts => {
                "a value that cannot be converted cannot be kept; `else` can be stop, reject, null or default"
            }
            Self { mask: Some(Mask { hash: Some(key), .. }), .. } if key.is_empty() => {
                "the key of a `hash` cannot be empty"
            }
            Self { mask: Some(Mask { hash: Some(_), keep_first, keep_last }), .. }
                if *keep_first > 0 || *keep_last > 0 =>
            {
                "a `hash` keeps no characters"
            }
            Self { split: Some(split), .. } => match (split.into.len(), &split.by, split.after.as_deref()) {
                (2.., Some(by), None) if !by.is_empty() => return Ok(()),
                (2, None, Some(after)) if after == "surname" || after.parse::<usize>().is_ok() => return Ok(()),
                _ => {
                    "`split` goes `into` several columns `by` a separator, or into two `after` the `surname` or a number of characters"
                }
            },
            _ => return Ok(()),
        };
        Err(Error::usage(why))
    }
}
