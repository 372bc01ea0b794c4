use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Dimension {
    /// Type 2. `*` stands for all the columns that are not `fixed`.
    pub track: Vec<String>,
    /// Type 0.
    pub fixed: Vec<String>,
    /// Each of these gets a second column: for its value before the last change, its first value, or its last.
    pub previous: Vec<String>,
    pub original: Vec<String>,
    pub current: Vec<String>,
    pub effective: Option<String>,
    /// A column that is true in a row which says that its member is gone.
    pub deleted: Option<String>,
    /// Of two rows with one key and time, the one that is greater in these columns counts.
    pub order: Vec<String>,
    pub form: Form,
    /// Versions span whole days, and their ends are inclusive.
    pub zipper: bool,
    pub keys: Keys,
    pub names: Names,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub enum Form {
    /// The table has the versions.
    #[default]
    Plain,
    /// The table has a row for each member, and another has the versions and the deletes.
    History,
    /// The table has a row for each combination of these, and another says which one a member had when.
    Mini(Vec<Band>),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Band {
    pub column: String,
    /// In rising order. With none, the values are taken as they are.
    pub bounds: Vec<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keys {
    #[default]
    Sequence,
    Hash,
}

/// Of the columns that a dimension adds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Names {
    /// By default, `NAME_key` for `dim_NAME`.
    pub key: Option<String>,
    pub valid_from: String,
    pub valid_to: String,
    pub is_current: String,
    pub version: String,
    pub is_inferred: String,
    pub history_key: String,
    pub change_type: String,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            key: None,
            valid_from: "valid_from".to_owned(),
            valid_to: "valid_to".to_owned(),
            is_current: "is_current".to_owned(),
            version: "version".to_owned(),
            is_inferred: "is_inferred".to_owned(),
            history_key: "history_key".to_owned(),
            change_type: "change_type".to_owned(),
        }
    }
}
