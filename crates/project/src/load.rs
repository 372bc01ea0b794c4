//! A flow's `load`, which is a word or a map of one key.

use std::sync::Arc;

use serde::Deserialize;
use towpath_core::{Error, Result};
use towpath_deliver::Load;
use towpath_deliver::model::{Derivation, Derived, Model, TimeUnit};

use crate::capture::Either;
use crate::model::*;

pub type LoadEntry = Either<LoadWord, LoadMap>;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadWord {
    Replace,
    Append,
    Upsert,
    Changelog,
    Dimension,
    Fact,
    TimeOfDay,
    Shrunken,
    Hub,
    Partition,
    Calendar,
    Hierarchy,
    Bridge,
    Aggregate,
    Cube,
    Link,
    Satellite,
    Effectivity,
    Pit,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum LoadMap {
    Partition(String),
    Changelog { partition: Option<String> },
    Dimension(Option<Box<DimensionEntry>>),
    Fact(Option<Box<FactEntry>>),
    Calendar(CalendarEntry),
    TimeOfDay(TimeUnit),
    Shrunken(List),
    Hierarchy(HierarchyEntry),
    Bridge(BridgeEntry),
    Aggregate(AggregateEntry),
    Cube(AggregateEntry),
    Hub(Option<HubEntry>),
    Link(LinkEntry),
    Satellite(SatelliteEntry),
    Effectivity(EffectivityEntry),
    Pit(List),
}

impl LoadEntry {
    /// The other targets of a dimension.
    pub fn published(&self) -> &[String] {
        if let Self::Map(LoadMap::Dimension(Some(own))) = self { &own.publish.0 } else { &[] }
    }

    /// `Some` if it makes its rows itself, with the table that it reads all the same.
    pub fn own_source(&self) -> Option<Option<&String>> {
        match self {
            Self::Map(LoadMap::Calendar(own)) => Some(own.holidays.as_ref()),
            Self::Word(LoadWord::TimeOfDay) | Self::Map(LoadMap::TimeOfDay(_) | LoadMap::Pit(_)) => Some(None),
            _ => None,
        }
    }

    pub fn unsettled(&self, has_capture: bool) -> Unsettled {
        match self {
            Self::Word(LoadWord::Shrunken) => Unsettled::Shrunken(Vec::new()),
            Self::Map(LoadMap::Shrunken(columns)) => Unsettled::Shrunken(columns.0.clone()),
            Self::Map(LoadMap::Pit(satellites)) => Unsettled::Pit(satellites.0.clone()),
            Self::Map(LoadMap::Aggregate(_)) if !has_capture => Unsettled::Capture,
            Self::Map(LoadMap::Hierarchy(own)) => {
                own.effective.clone().map_or(Unsettled::Nothing, Unsettled::Effective)
            }
            _ => Unsettled::Nothing,
        }
    }

    pub fn resolve(&self) -> Result<Load> {
        let derived = |derivation| {
            Model::Derived(Derived {
                keeps_source: matches!(derivation, Derivation::Hierarchy(_) | Derivation::Bridge(_)),
                derivation,
            })
        };
        let model = match self {
            Self::Word(LoadWord::Replace) => return Ok(Load::Replace),
            Self::Word(LoadWord::Append) => return Ok(Load::Append),
            Self::Word(LoadWord::Upsert) | Self::Map(LoadMap::Pit(_)) => return Ok(Load::Upsert),
            Self::Word(LoadWord::Changelog) => return Ok(Load::Changelog(None)),
            Self::Word(LoadWord::Partition) => {
                return Err(Error::usage("`partition` needs a column").hint("write {partition: dt}"));
            }
            Self::Map(LoadMap::Partition(column)) => return Ok(Load::Partition(column.clone())),
            Self::Map(LoadMap::Changelog { partition }) => return Ok(Load::Changelog(partition.clone())),
            Self::Word(LoadWord::Dimension | LoadWord::Shrunken)
            | Self::Map(LoadMap::Dimension(None) | LoadMap::Shrunken(_)) => Model::Dimension(Default::default()),
            Self::Word(LoadWord::Fact) | Self::Map(LoadMap::Fact(None)) => Model::Fact(Default::default()),
            Self::Word(LoadWord::TimeOfDay) => derived(Derivation::TimeOfDay(TimeUnit::default())),
            Self::Word(LoadWord::Hub) | Self::Map(LoadMap::Hub(None)) => Model::Vault(HubEntry::default().resolve()),
            Self::Word(word) => {
                let word = format!("{word:?}").to_lowercase();
                return Err(
                    Error::usage(format!("`{word}` needs its settings")).hint(format!("write {{{word}: {{...}}}}"))
                );
            }
            Self::Map(LoadMap::Dimension(Some(own))) => Model::Dimension(own.resolve()?),
            Self::Map(LoadMap::Fact(Some(own))) => Model::Fact(own.resolve()?),
            Self::Map(LoadMap::Calendar(own)) => derived(Derivation::Calendar(own.resolve()?)),
            Self::Map(LoadMap::TimeOfDay(unit)) => derived(Derivation::TimeOfDay(*unit)),
            Self::Map(LoadMap::Hierarchy(own)) => derived(Derivation::Hierarchy(own.resolve()?)),
            Self::Map(LoadMap::Bridge(own)) => derived(Derivation::Bridge(own.resolve()?)),
            Self::Map(LoadMap::Aggregate(own)) => derived(Derivation::Aggregate(own.resolve(false)?)),
            Self::Map(LoadMap::Cube(own)) => derived(Derivation::Aggregate(own.resolve(true)?)),
            Self::Map(LoadMap::Hub(Some(own))) => Model::Vault(own.resolve()),
            Self::Map(LoadMap::Link(own)) => Model::Vault(own.resolve()?),
            Self::Map(LoadMap::Satellite(own)) => Model::Vault(own.resolve()),
            Self::Map(LoadMap::Effectivity(own)) => Model::Vault(own.resolve()),
        };
        Ok(Load::Model(Arc::new(model)))
    }
}

/// The key that a pattern implies.
pub fn usual_key(load: &Load) -> Vec<String> {
    match if let Load::Model(model) = load { model.derivation() } else { None } {
        Some(Derivation::Hierarchy(own)) => vec![own.id.clone()],
        Some(Derivation::Bridge(own)) => [&own.group[..], &own.member].concat(),
        _ => Vec::new(),
    }
}
