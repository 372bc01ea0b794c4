//! The route log. It is only the record: losing it loses no file and repeats none.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Result};

use crate::parcel::Label;

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Happening {
    /// All its parts are in the peer's inbox.
    Sent,
    /// The peer's receipt has come.
    Delivered,
    Received,
    /// No rule leads it anywhere.
    Unrouted,
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    format: u32,
    pub at: DateTime<Utc>,
    pub what: Happening,
    /// These three are empty for a failure that concerns no one file.
    pub origin: String,
    pub file: String,
    pub id: String,
    pub peer: String,
    pub detail: String,
}

pub struct Journal<'a> {
    file: File,
    tell: &'a (dyn Fn(&Event) + Sync),
    known: HashSet<(Happening, String, String)>,
    /// By origin, file and peer.
    last_sent: HashMap<[String; 3], String>,
}

fn path(project: &Path) -> PathBuf {
    project.join(".towpath/routes.jsonl")
}

/// A line that a kill has cut short is passed over.
pub fn read(project: &Path) -> Result<Vec<Event>> {
    let bytes = towpath_places::Site::default().read(&path(project))?.unwrap_or_default();
    let events: Vec<Event> =
        bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
    match events.iter().all(|event| event.format == FORMAT) {
        true => Ok(events),
        false => Err(Error::failed("the route log is from a newer Towpath").hint("upgrade Towpath")),
    }
}

impl<'a> Journal<'a> {
    pub fn open(project: &Path, tell: &'a (dyn Fn(&Event) + Sync)) -> Result<Self> {
        let events = read(project)?;
        let sent = events.iter().filter(|event| event.what == Happening::Sent);
        let last_sent = sent
            .map(|event| ([&event.origin, &event.file, &event.peer].map(String::clone), event.id.clone()))
            .collect();
        let known = events.into_iter().map(|event| (event.what, event.id, event.peer)).collect();
        let file =
            File::options().append(true).create(true).open(path(project)).context(|| "cannot write the route log")?;
        Ok(Self { file, tell, known, last_sent })
    }

    /// The id of the last version of a file that an earlier run sent to a peer.
    pub fn last_sent(&self, label: &Label, peer: &str) -> Option<&String> {
        self.last_sent.get(&[label.origin.clone(), label.name.clone(), peer.to_owned()])
    }

    /// In an earlier run.
    pub fn has(&self, what: Happening, id: &str, peer: &str) -> bool {
        self.known.contains(&(what, id.to_owned(), peer.to_owned()))
    }

    pub fn note(&self, what: Happening, label: Option<&Label>, peer: &str, detail: impl ToString) {
        self.note_at(Utc::now(), what, label, peer, detail);
    }

    pub fn note_at(
        &self,
        at: DateTime<Utc>,
        what: Happening,
        label: Option<&Label>,
        peer: &str,
        detail: impl ToString,
    ) {
        let (origin, file, id) =
            label.map(|label| (label.origin.clone(), label.name.clone(), label.id())).unwrap_or_default();
        let event =
            Event { format: FORMAT, at, what, origin, file, id, peer: peer.to_owned(), detail: detail.to_string() };
        if what != Happening::Unrouted || !self.has(what, &event.id, peer) {
            let _ = (&self.file).write_all(format!("\n{}", serde_json::json!(event)).as_bytes());
        }
        (self.tell)(&event);
    }
}
