use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use towpath_core::setting::Either;
use towpath_core::{Error, Result};

use super::List;

#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dedup {
    /// Rows that are equal in these columns are one.
    pub by: List,
    pub keep: Option<Keep>,
    /// A later row is greater in these columns.
    pub order: List,
    #[serde(rename = "match")]
    pub matching: Option<Match>,
    pub survive: IndexMap<String, Survivor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    First,
    Last,
}

/// Which of its records' values a merged row takes. NULLs and blanks come last.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Survivor {
    Source,
    Newest,
    Frequent,
    Longest,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Match {
    /// Two records are compared if they are equal in all the expressions of any one of these.
    pub block: Vec<List>,
    #[serde(deserialize_with = "comparisons")]
    pub compare: IndexMap<String, Comparison>,
    pub threshold: f32,
    /// The column for a member's id.
    #[serde(default = "member_id")]
    pub member: String,
    /// The records' natural key, which is the flow's `key`. Empty for the source's own.
    #[serde(skip_deserializing)]
    pub key: Vec<String>,
}

fn member_id() -> String {
    "member_id".to_owned()
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    pub by: Method,
    #[serde(default = "one")]
    pub weight: f32,
    /// SQL, in place of the column of the comparison's name.
    pub of: Option<String>,
}

fn one() -> f32 {
    1.0
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Exact,
    Tokens,
    Edit,
    Pinyin,
}

fn comparisons<'de, D: Deserializer<'de>>(input: D) -> Result<IndexMap<String, Comparison>, D::Error> {
    let whole = |(name, entry)| match entry {
        Either::Word(by) => (name, Comparison { by, weight: one(), of: None }),
        Either::Map(comparison) => (name, comparison),
    };
    Ok(IndexMap::<String, _>::deserialize(input)?.into_iter().map(whole).collect())
}

impl Dedup {
    pub(super) fn validate(&self) -> Result<()> {
        let why = match &self.matching {
            _ if self.order.0.is_empty() && self.survive.values().any(|rule| *rule == Survivor::Newest) => {
                "`newest` needs an `order`"
            }
            Some(_) if !self.by.0.is_empty() || self.keep.is_some() => {
                "`by` and `keep` are for exact duplicates, and do not go with `match`"
            }
            Some(own) if own.block.is_empty() || own.block.iter().any(|block| block.0.is_empty()) => {
                "`block` needs columns"
            }
            Some(own) if own.compare.is_empty() => "`compare` needs columns",
            Some(own) if !own.compare.values().all(|own| own.weight > 0.0 && own.weight < 1e9) => {
                "a `weight` is above 0"
            }
            Some(own) if !(own.threshold > 0.0 && own.threshold <= 1.0) => "`threshold` is above 0, and at most 1",
            _ => return Ok(()),
        };
        Err(Error::usage(why).about("`dedup`"))
    }
}
