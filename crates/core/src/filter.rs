#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A condition that a source may use to read less. A scan returns at least the rows that meet it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    /// `value` is in the canonical text of the column's type.
    Compare {
        column: String,
        comparison: Comparison,
        value: String,
    },
    /// The column has one of these values. Those of an ordered type are in order.
    Among {
        column: String,
        values: Vec<String>,
    },
    Null {
        column: String,
        is_null: bool,
    },
}

impl Default for Filter {
    fn default() -> Self {
        Self::All(Vec::new())
    }
}

impl Filter {
    pub fn compare(column: &str, comparison: Comparison, value: impl Into<String>) -> Self {
        Self::Compare { column: column.to_owned(), comparison, value: value.into() }
    }

    /// Whether a block of rows may hold a match. `locate` is given a column and a value, and answers with
    /// the block's least and greatest values in that column and the value itself, as numbers, if it can.
    /// `may_be_null` is given a column, and says whether the block may have a NULL in it.
    pub fn may_match(
        &self,
        locate: &dyn Fn(&str, &str) -> Option<[i64; 3]>,
        may_be_null: &dyn Fn(&str) -> bool,
    ) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.may_match(locate, may_be_null)),
            Self::Any(parts) => parts.iter().any(|part| part.may_match(locate, may_be_null)),
            Self::Among { column, values } => {
                // Only the first value that is not below the block can be in it.
                let next = values
                    .partition_point(|value| locate(column, value).is_some_and(|[least, _, value]| value < least));
                values
                    .get(next)
                    .is_some_and(|value| locate(column, value).is_none_or(|[_, greatest, value]| value <= greatest))
            }
            Self::Null { column, is_null } => !is_null || may_be_null(column),
            Self::Compare { column, comparison, value } => {
                locate(column, value).is_none_or(|[least, greatest, value]| match comparison {
                    Comparison::Equal => (least..=greatest).contains(&value),
                    Comparison::NotEqual => least != value || greatest != value,
                    Comparison::Less => least < value,
                    Comparison::LessOrEqual => least <= value,
                    Comparison::Greater => greatest > value,
                    Comparison::GreaterOrEqual => greatest >= value,
                })
            }
        }
    }
}
