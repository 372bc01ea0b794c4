//! A flow's `load`, which is a word or a map of one key.

use std::sync::Arc;

use serde::Deserialize;
use towpath_core::{Error, Result};
use towpath_deliver::Load;
use towpath_deliver::model::{Derivation, Derived, Model, TimeUnit};

use crate::model::*;
use crate::topics::WholeEntry;
use towpath_core::setting::Either;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct LoadEntry(Either<LoadWord, LoadMap>);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadWord {
    Replace,
    Append,
    Upsert,
    Changelog,
    Messages,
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
    Messages(Option<WholeEntry>),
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
        if let Either::Map(LoadMap::Dimension(Some(own))) = &self.0 { &own.publish.0 } else { &[] }
    }

    /// `Some` if it keeps each message whole.
    pub fn whole(&self) -> Option<WholeEntry> {
        match &self.0 {
            Either::Word(LoadWord::Messages) => Some(WholeEntry::default()),
            Either::Map(LoadMap::Messages(own)) => Some(own.clone().unwrap_or_default()),
            _ => None,
        }
    }

    /// `Some` if it makes its rows itself, with the table that it reads all the same.
    pub fn own_source(&self) -> Option<Option<&String>> {
        match &self.0 {
            Either::Map(LoadMap::Calendar(own)) => Some(own.holidays.as_ref()),
            Either::Word(LoadWord::TimeOfDay) | Either::Map(LoadMap::TimeOfDay(_) | LoadMap::Pit(_)) => Some(None),
            _ => None,
        }
    }

    pub fn unsettled(&self, has_capture: bool) -> Unsettled {
        match &self.0 {
            Either::Word(LoadWord::Shrunken) => Unsettled::Shrunken(Vec::new()),
            Either::Map(LoadMap::Shrunken(columns)) => Unsettled::Shrunken(columns.0.clone()),
            Either::Map(LoadMap::Pit(satellites)) => Unsettled::Pit(satellites.0.clone()),
            Either::Map(LoadMap::Aggregate(_)) if !has_capture => Unsettled::Capture,
            Either::Map(LoadMap::Hierarchy(own)) => {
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
        let model = match &self.0 {
            Either::Word(LoadWord::Replace) => return Ok(Load::Replace),
            Either::Word(LoadWord::Append | LoadWord::Messages) | Either::Map(LoadMap::Messages(_)) => {
                return Ok(Load::Append);
            }
            Either::Word(LoadWord::Upsert) | Either::Map(LoadMap::Pit(_)) => return Ok(Load::Upsert),
            Either::Word(LoadWord::Changelog) => return Ok(Load::Changelog(None)),
            Either::Word(LoadWord::Partition) => {
                return Err(Error::usage("`partition` needs a column").hint("write {partition: dt}"));
            }
            Either::Map(LoadMap::Partition(column)) => return Ok(Load::Partition(column.clone())),
            Either::Map(LoadMap::Changelog { partition }) => return Ok(Load::Changelog(partition.clone())),
            Either::Word(LoadWord::Dimension | LoadWord::Shrunken)
            | Either::Map(LoadMap::Dimension(None) | LoadMap::Shrunken(_)) => Model::Dimension(Default::default()),
            Either::Word(LoadWord::Fact) | Either::Map(LoadMap::Fact(None)) => Model::Fact(Default::default()),
            Either::Word(LoadWord::TimeOfDay) => derived(Derivation::TimeOfDay(TimeUnit::default())),
            Either::Word(LoadWord::Hub) | Either::Map(LoadMap::Hub(None)) => {
                Model::Vault(HubEntry::default().resolve())
            }
            Either::Word(word) => {
                let word = format!("{word:?}").to_lowercase();
                return Err(
                    Error::usage(format!("`{word}` needs its settings")).hint(format!("write {{{word}: {{...}}}}"))
                );
            }
            Either::Map(LoadMap::Dimension(Some(own))) => Model::Dimension(own.resolve()?),
            Either::Map(LoadMap::Fact(Some(own))) => Model::Fact(own.resolve()?),
            Either::Map(LoadMap::Calendar(own)) => derived(Derivation::Calendar(own.resolve()?)),
            Either::Map(LoadMap::TimeOfDay(unit)) => derived(Derivation::TimeOfDay(*unit)),
            Either::Map(LoadMap::Hierarchy(own)) => derived(Derivation::Hierarchy(own.resolve()?)),
            Either::Map(LoadMap::Bridge(own)) => derived(Derivation::Bridge(own.resolve()?)),
            Either::Map(LoadMap::Aggregate(own)) => derived(Derivation::Aggregate(own.resolve(false)?)),
            Either::Map(LoadMap::Cube(own)) => derived(Derivation::Aggregate(own.resolve(true)?)),
            Either::Map(LoadMap::Hub(Some(own))) => Model::Vault(own.resolve()),
            Either::Map(LoadMap::Link(own)) => Model::Vault(own.resolve()?),
            Either::Map(LoadMap::Satellite(own)) => Model::Vault(own.resolve()),
            Either::Map(LoadMap::Effectivity(own)) => Model::Vault(own.resolve()),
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
