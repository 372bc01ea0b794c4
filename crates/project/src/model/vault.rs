//! Hubs, links and satellites. Until the flows are related, a hash key's name is that of its hub or link as it was written.

use serde::Deserialize;
use towpath_core::{Error, Result};
use towpath_deliver::model::{Part, Satellite, Vault};

use super::{List, Named};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HubEntry {
    record_source: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkEntry {
    hubs: Named<List>,
    record_source: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SatelliteEntry {
    of: String,
    columns: Option<List>,
    effective: Option<String>,
    #[serde(default)]
    track_deletes: bool,
    record_source: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EffectivityEntry {
    of: String,
    #[serde(default)]
    by: List,
    effective: Option<String>,
    record_source: Option<String>,
}

impl HubEntry {
    pub fn resolve(&self) -> Vault {
        Vault { part: Part::Hub, record_source: self.record_source.clone() }
    }
}

impl LinkEntry {
    pub fn resolve(&self) -> Result<Vault> {
        if self.hubs.len() < 2 || self.hubs.values().any(|by| by.0.is_empty()) {
            return Err(Error::usage("a link joins two hubs or more")
                .hint("write hubs: {hub_order: [id], hub_customer: [customer_id]}"));
        }
        Ok(Vault {
            part: Part::Link(self.hubs.iter().map(|(hub, by)| (hub.clone(), by.0.clone())).collect()),
            record_source: self.record_source.clone(),
        })
    }
}

impl SatelliteEntry {
    pub fn resolve(&self) -> Vault {
        let (columns, effective) = (self.columns.as_ref().map(|columns| columns.0.clone()), self.effective.clone());
        let satellite = Satellite {
            hash_key: self.of.clone(),
            by: Vec::new(),
            columns,
            effective,
            tracks_deletes: self.track_deletes,
        };
        Vault { part: Part::Satellite(satellite), record_source: self.record_source.clone() }
    }
}

impl EffectivityEntry {
    pub fn resolve(&self) -> Vault {
        let (by, effective) = (self.by.0.clone(), self.effective.clone());
        let satellite =
            Satellite { hash_key: self.of.clone(), by, columns: Some(Vec::new()), effective, tracks_deletes: true };
        Vault { part: Part::Satellite(satellite), record_source: self.record_source.clone() }
    }
}
