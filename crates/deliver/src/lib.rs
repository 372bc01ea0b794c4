//! Load strategies: what a flow's `load` means, in terms of the primitives that every target has.

mod current;
mod fold;
mod history;
pub mod model;
mod slice;

use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::array::BooleanArray;
use chrono::NaiveDate;
use serde::Deserialize;
use towpath_core::{Changes, Error, Filter, Mode, Result, Table};

pub use fold::{Folded, fold, fold_twins};
pub use history::{COMMITTED_AT, History, OLD, OP, POSITION, SEQ, Stamps};
pub use slice::Slice;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    Replace,
    Append,
    Upsert,
    /// Replaces the business date's slice. The column is added if the rows lack it.
    Partition(String),
    /// Keeps each change as a row. It may name a column for the day of the change.
    #[serde(skip)]
    Changelog(Option<String>),
    #[serde(skip)]
    Model(Arc<model::Model>),
}

impl Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replace => out.write_str("replace"),
            Self::Append => out.write_str("append"),
            Self::Upsert => out.write_str("upsert"),
            Self::Changelog(None) => out.write_str("changelog"),
            Self::Changelog(Some(column)) => write!(out, "{{changelog: {{partition: {column}}}}}"),
            Self::Model(model) => out.write_str(model.word()),
            Self::Partition(column) => write!(out, "{{partition: {column}}}"),
        }
    }
}

/// What `upsert` does with the stored keys that a read lacks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    #[default]
    Keep,
    Delete,
}

/// What `upsert` does with a row that is deleted in the source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    #[default]
    Hard,
    /// The row stays, with the time of the delete.
    Soft,
}

/// A flow's settings for loading.
#[derive(Debug, Clone, PartialEq)]
pub struct Strategy {
    pub load: Load,
    /// Empty for the source's own.
    pub key: Vec<String>,
    pub missing: Missing,
    pub deletes: Deletes,
}

/// How one table's rows reach its target.
pub struct Delivery {
    /// The columns that are written, and their key.
    pub table: Table,
    pub mode: Mode,
    pub slice: Option<Slice>,
    pub history: Option<History>,
    /// The key is the source's own, and not one that the rows merely ought to have.
    pub key_is_sources: bool,
}

impl Strategy {
    pub fn of(load: Load) -> Self {
        Self { load, key: Vec::new(), missing: Missing::default(), deletes: Deletes::default() }
    }

    pub fn model(&self) -> Option<&model::Model> {
        if let Load::Model(model) = &self.load { Some(model) } else { None }
    }

    /// Whether the target keeps rows that the source no longer has, and marks them so.
    pub fn keeps_history(&self) -> bool {
        self.history().is_some()
    }

    /// Whether the target has no rows as they were at other times.
    pub fn keeps_only_the_present(&self) -> bool {
        matches!(self.load, Load::Replace | Load::Upsert) && !self.keeps_history()
    }

    /// The setting by which it keeps a history, if it does.
    pub fn history(&self) -> Option<&'static str> {
        match self.load {
            Load::Changelog(_) => Some("load: changelog"),
            _ => (self.deletes == Deletes::Soft).then_some("deletes: soft"),
        }
    }

    /// The delivery of captured rows, whose key is known to be sound.
    pub fn deliver_captured(&self, source: &Table, mode: Mode, stamps: Stamps) -> Result<Delivery> {
        let mut table = source.clone();
        let history = self.keeps_history().then(|| History::new(&mut table, &self.load, stamps)).transpose()?;
        if self.load != Load::Upsert {
            table.key.clear();
        }
        Ok(Delivery { table, mode, slice: None, history, key_is_sources: true })
    }

    pub fn deliver(&self, source: &Table, existing: Option<&Table>, date: NaiveDate) -> Result<Delivery> {
        let mut table = source.clone();
        let slice =
            if let Load::Partition(column) = &self.load { Some(Slice::new(&mut table, column, date)) } else { None };
        let within = |key: &[String]| {
            key.iter().map(|name| table.column(name).map(|column| column.name.clone())).collect::<Option<Vec<_>>>()
        };
        let targets = existing.and_then(|existing| within(&existing.key)).filter(|key| !key.is_empty());
        let mut key = match (&self.key[..], &self.load) {
            // A table that is appended to may well get a key again.
            ([], Load::Append) => targets.unwrap_or_default(),
            ([], Load::Replace) => targets.unwrap_or_else(|| source.key.clone()),
            ([], _) if source.key.is_empty() => targets.unwrap_or_default(),
            ([], _) => source.key.clone(),
            (declared, _) => declared
                .iter()
                .map(|name| Ok(table.columns[table.require(name)?].name.clone()))
                .collect::<Result<_>>()?,
        };
        if let Some(slice) = slice.as_ref().filter(|slice| !key.is_empty() && !key.contains(&slice.column)) {
            key.insert(0, slice.column.clone());
        }
        let mode = match (&slice, &self.load) {
            (Some(slice), _) => Mode::Slice { column: slice.column.clone(), value: date.to_string() },
            (None, Load::Upsert) if key.is_empty() => {
                return Err(Error::usage("`upsert` needs a key, and the rows have none")
                    .hint("name its columns with `key` (`--key`)"));
            }
            (None, Load::Upsert) => Mode::Merge { delete_missing: self.missing == Missing::Delete },
            (None, Load::Append) => Mode::Append,
            (None, _) => Mode::Replace,
        };
        let is_sound = |name: &String| key.contains(name) && source.column(name).is_some_and(|column| !column.nullable);
        let key_is_sources = !source.key.is_empty() && source.key.iter().all(is_sound);
        table.key = key;
        Ok(Delivery { table, mode, slice, history: None, key_is_sources })
    }
}

impl Delivery {
    /// What the source need not go beyond.
    pub fn filter(&self) -> Filter {
        self.slice.as_ref().map(Slice::source_filter).unwrap_or_default()
    }

    /// Gives a batch the columns of [`table`](Self::table). The mask, if any, is true for the rows that belong to this load.
    pub fn shape(&self, changes: &mut Changes) -> Result<Option<BooleanArray>> {
        match (&self.slice, &self.history) {
            (Some(slice), _) => slice.shape(changes, &self.table),
            (_, Some(history)) => history.shape(changes, &self.table),
            _ => Ok(None),
        }
    }

    /// Whether a load of no rows would take stored rows away.
    pub fn empties(&self) -> bool {
        !matches!(self.mode, Mode::Append | Mode::Merge { delete_missing: false })
    }
}
