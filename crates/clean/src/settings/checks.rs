use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use towpath_core::setting::duration;
use towpath_core::text::numbers::Digits;
use towpath_core::{Error, Result, Severity};

use super::List;

#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    pub name: Option<String>,
    #[serde(rename = "else")]
    pub otherwise: Severity,
    assert: Option<String>,
    not_null: Option<List>,
    unique: Option<List>,
    column: List,
    values: Option<Vec<String>>,
    min: Option<String>,
    max: Option<String>,
    pattern: Option<String>,
    references: Option<Referenced>,
    fresh: Option<String>,
    rows: Option<Count>,
    sum: Option<String>,
    equals: Option<String>,
    within: Option<String>,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Referenced {
    table: String,
    column: List,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Count {
    pub min: Option<u64>,
    pub max: Option<u64>,
    /// How far it may be from that of earlier runs.
    pub change: Option<Amount>,
}

/// A number of rows, or a share of them.
#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub enum Amount {
    Rows(u64),
    Percent(f64),
}

impl TryFrom<String> for Amount {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let percent = text.strip_suffix(['%', '％']).and_then(|number| f64::from_str(number.trim()).ok());
        percent
            .filter(|percent| *percent >= 0.0)
            .map(Self::Percent)
            .or(text.parse().ok().map(Self::Rows))
            .ok_or_else(|| format!("`{text}` is neither a number of rows nor a share such as 5%"))
    }
}

impl Amount {
    pub fn is_passed_by(self, rows: u64, whole: u64) -> bool {
        match self {
            Self::Rows(most) => rows > most,
            Self::Percent(most) => 100.0 * rows as f64 > most * whole as f64,
        }
    }
}

impl Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(rows) => write!(out, "{rows}"),
            Self::Percent(percent) => write!(out, "{percent}%"),
        }
    }
}

/// What a check asks.
#[derive(Clone, Copy)]
pub enum Test<'a> {
    Assert(&'a str),
    NotNull(&'a [String]),
    Unique(&'a [String]),
    Values(&'a String, &'a [String]),
    Range(&'a String, Option<&'a str>, Option<&'a str>),
    Pattern(&'a String, &'a str),
    References(&'a [String], &'a Referenced),
    Fresh(&'a String, Duration),
    Rows(&'a Count),
    Total { sum: &'a str, equals: &'a str, within: &'a str },
}

impl Check {
    pub fn test(&self) -> Result<Test<'_>> {
        let needs = |what: &str| Error::usage(format!("it needs {what}"));
        let columns = &self.column.0[..];
        let column = || if let [only] = columns { Ok(only) } else { Err(needs("one `column`")) };
        let (min, max) = (self.min.as_deref(), self.max.as_deref());
        let tests: [Option<Result<Test>>; 10] = [
            self.assert.as_deref().map(|sql| Ok(Test::Assert(sql))),
            self.not_null.as_ref().map(|names| Ok(Test::NotNull(&names.0))),
            self.unique.as_ref().map(|names| Ok(Test::Unique(&names.0))),
            self.values.as_ref().map(|values| Ok(Test::Values(column()?, values))),
            min.or(max).map(|_| Ok(Test::Range(column()?, min, max))),
            self.pattern.as_ref().map(|pattern| Ok(Test::Pattern(column()?, pattern))),
            self.references.as_ref().map(|own| Ok(Test::References(columns, own))),
            self.fresh.as_ref().map(|age| Ok(Test::Fresh(column()?, duration(age)?))),
            self.rows.as_ref().map(|count| Ok(Test::Rows(count))),
            self.sum.as_deref().map(|sum| {
                let equals = self.equals.as_deref().ok_or_else(|| needs("a query in `equals`"))?;
                Ok(Test::Total { sum, equals, within: self.within.as_deref().unwrap_or("0") })
            }),
        ];
        let mut tests = tests.into_iter().flatten();
        let (Some(test), None) = (tests.next(), tests.next()) else {
            return Err(needs(
                "just one of `assert`, `not_null`, `unique`, `values`, `min` and `max`, `pattern`, `references`, `rows`, `fresh` and `sum`",
            ));
        };
        match test? {
            Test::NotNull([]) | Test::Unique([]) => Err(needs("columns")),
            Test::References(own, theirs) if own.is_empty() || own.len() != theirs.column.0.len() => {
                Err(needs("a `column` for each one that it refers to"))
            }
            Test::Rows(Count { min: None, max: None, change: None }) => {
                Err(needs("`min`, `max` or `change` in `rows`"))
            }
            Test::Total { within, .. } if Digits::parse(within.as_bytes()).is_none() => {
                Err(needs("a number in `within`"))
            }
            test if test.is_of_all_rows() && self.otherwise == Severity::Reject => {
                Err(Error::usage("it is of the whole load, so there is no row for it to reject")
                    .hint("`else` can be stop or warn"))
            }
            test => Ok(test),
        }
    }
}

impl<'a> Test<'a> {
    pub fn is_of_all_rows(self) -> bool {
        matches!(self, Self::Fresh(..) | Self::Rows(_) | Self::Total { .. })
    }

    pub fn columns(self) -> &'a [String] {
        match self {
            Self::NotNull(names) | Self::Unique(names) | Self::References(names, _) => names,
            Self::Values(name, _) | Self::Range(name, ..) | Self::Pattern(name, _) | Self::Fresh(name, _) => {
                std::slice::from_ref(name)
            }
            Self::Assert(_) | Self::Rows(_) | Self::Total { .. } => &[],
        }
    }

    pub fn query(self) -> Option<String> {
        match self {
            Self::Assert(sql) => Some(format!("select ({sql}\n)")),
            Self::References(_, theirs) => Some(super::query(&theirs.table, &theirs.column.0)),
            Self::Total { equals, .. } => Some(equals.to_owned()),
            _ => None,
        }
    }
}

/// A check's name, unless it is given one.
impl Display for Test<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Assert(sql) => return out.write_str(&sql.split_whitespace().collect::<Vec<_>>().join(" ")),
            Self::Rows(_) => return out.write_str("rows"),
            Self::Total { sum, .. } => return write!(out, "sum({sum})"),
            Self::NotNull(_) => "not_null",
            Self::Unique(_) => "unique",
            Self::Values(..) => "values",
            Self::Range(..) => "range",
            Self::Pattern(..) => "pattern",
            Self::References(..) => "references",
            Self::Fresh(..) => "fresh",
        };
        write!(out, "{kind}({})", self.columns().join(", "))
    }
}
