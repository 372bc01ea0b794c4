use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Fact {
    /// The column that says when a row happened. With none, each row has its members' last versions.
    pub at: Option<String>,
    pub roles: Vec<Role>,
    pub junk: Vec<Junk>,
    pub grain: Grain,
    /// Of two rows with one key, the one that is greater in these columns counts.
    pub order: Vec<String>,
    /// The name of a column for the day of `at`.
    pub partition: Option<String>,
    /// The days that are kept, up to the business date.
    pub retention: Option<u32>,
}

/// One use of a dimension.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Role {
    /// The column that gets the surrogate key.
    pub column: String,
    pub flow: String,
    /// The columns with the natural key.
    pub by: Vec<String>,
    /// In place of the fact's.
    pub at: Option<String>,
    pub kind: RoleKind,
    pub conformed: Option<super::Conformed>,
    /// The first and last keys of its calendar, which no fact depends on.
    #[serde(skip)]
    pub span: Option<(i64, i64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum RoleKind {
    Member,
    /// The key follows from a time, with no lookup.
    Day,
    Time(crate::model::TimeUnit),
}

/// Flags that a fact keeps in a table of their combinations.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Junk {
    pub column: String,
    pub table: String,
    pub flags: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub enum Grain {
    #[default]
    Transaction,
    Periodic(Periodic),
    Accumulating(Accumulating),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Periodic {
    pub every: Every,
    pub by: Vec<String>,
    /// Each with its name, and the column that it is of.
    pub measures: Vec<(String, Measure, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Every {
    Day,
    Week,
    Month,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Measure {
    /// Of the period's rows.
    Sum,
    /// The sum of all rows up to the period's end.
    Balance,
    /// The last value by then.
    Last,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Accumulating {
    pub by: Vec<String>,
    /// The column that says what has happened.
    pub step: String,
    /// Each column, and the step whose time it has.
    pub milestones: Vec<(String, String)>,
    pub lags: Vec<Lag>,
    pub lag_unit: LagUnit,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Lag {
    pub column: String,
    /// The places of two milestones.
    pub between: [usize; 2],
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LagUnit {
    /// By the calendar.
    #[default]
    Days,
    Hours,
    Minutes,
    Seconds,
}
