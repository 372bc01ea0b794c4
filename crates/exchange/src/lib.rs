//! Delivers files of any kind between nodes: in parts, compressed, encrypted and signed, exactly once.
//!
//! A sender has a folder in each receiver's inbox, and all that either must remember stands there. So only the
//! sender needs to reach the other, and either may be killed at any moment.

mod inbox;
mod journal;
mod keys;
mod parcel;
mod receive;
mod route;
mod send;
mod transfer;

use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_core::{Error, FileLock, Result};
use towpath_places::{Address, Site, disk};

use inbox::Inbox;
use journal::Journal;
pub use journal::{Event, Happening};
pub use keys::{PublicKey, SecretKey};
pub use route::{Lookup, Rule};

/// The sizes that a part may have. A few parts are in memory at once.
pub const PART_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=64 << 20;

#[derive(Debug, Clone)]
pub struct Place {
    pub server: Option<Address>,
    pub path: PathBuf,
}

impl Place {
    fn open(&self) -> Result<(Site, PathBuf)> {
        Site::open(self.server.as_ref(), &self.path)
    }
}

#[derive(Debug, Clone)]
pub struct Node {
    pub name: String,
    /// The project's.
    pub folder: PathBuf,
    pub key: PathBuf,
    pub inbox: Option<Place>,
    pub receive: PathBuf,
    /// Patterns for the names of the files that it wants.
    pub subscribe: Vec<String>,
    /// Where received files go on to.
    pub forward: Vec<Rule>,
    pub peers: Vec<Peer>,
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug, Clone)]
pub struct Peer {
    pub name: String,
    pub key: PublicKey,
    pub inbox: Option<Place>,
    /// It is late if it has not been heard from for so long.
    pub every: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct Delivery {
    pub name: String,
    /// A file or a pattern.
    pub from: Place,
    pub to: Vec<Rule>,
    pub part_bytes: Option<u64>,
    pub settle: Option<Duration>,
}

/// How a peer stands with this node.
#[derive(Debug, Serialize)]
pub struct Standing {
    pub peer: String,
    pub last_heard: Option<DateTime<Utc>>,
    /// The files that it has for us, and that have not arrived whole.
    pub owes: Vec<String>,
    pub is_late: bool,
}

/// One run of a node.
struct Exchange<'a> {
    node: &'a Node,
    key: SecretKey,
    journal: Journal<'a>,
}

impl Node {
    /// Receives, and then sends. `tell` hears of each event. What fails with one peer or file is an event too.
    pub fn exchange(&self, lookup: Lookup<'_>, tell: &(dyn Fn(&Event) + Sync)) -> Result<()> {
        let own = self.folder.join(".towpath");
        disk::make_folder(&own)?;
        let _lock = FileLock::take(own.join("exchange.lock"), "this node's files")?;
        let exchange =
            Exchange { node: self, key: SecretKey::read(&self.key)?, journal: Journal::open(&self.folder, tell)? };
        exchange.receive()?;
        exchange.send(lookup)
    }

    /// All that this node has sent and received, oldest first.
    pub fn routes(&self, pattern: Option<&str>) -> Result<Vec<Event>> {
        let mut events = journal::read(&self.folder)?;
        events.retain(|event| pattern.is_none_or(|pattern| route::matches(pattern, &event.file)));
        Ok(events)
    }

    pub fn standings(&self) -> Result<Vec<Standing>> {
        let (key, place) = (
            SecretKey::read(&self.key)?,
            self.inbox.as_ref().ok_or_else(|| Error::usage("this node has no `inbox`"))?.open()?,
        );
        let standing = |peer: &Peer| {
            let inbox = Inbox::receiving(&place, self, &key, peer);
            let (status, receipts) = (inbox.status()?, inbox.receipts()?);
            let last_heard = status.as_ref().map(|status| status.at);
            let owes = status
                .into_iter()
                .flat_map(|status| status.owed)
                .filter(|(id, _)| !receipts.contains(id))
                .map(|(_, name)| name)
                .collect();
            let is_late = peer.every.is_some_and(|every| last_heard.is_none_or(|at| at + every < Utc::now()));
            Ok(Standing { peer: peer.name.clone(), last_heard, owes, is_late })
        };
        self.peers.iter().map(standing).collect()
    }
}
