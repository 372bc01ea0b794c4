//! One sender's folder in a receiver's inbox, as either of them sees it.
//!
//! ```text
//! parcels/ID/part-00001.age …   then manifest.age; the receiver adds `damaged` or `verified`
//! receipts/ID.age               status.age               subscriptions.age
//! ```

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towpath_core::{Error, ErrorKind, Result};
use towpath_places::{Expecting, Site};

use crate::{Node, Peer, SecretKey, keys};

const FORMAT: u32 = 1;
pub const MANIFEST: &str = "manifest.age";
/// The receiver has removed some parts, and waits for them.
pub const DAMAGED: &str = "damaged";
/// The receiver has the whole file, and may have published it.
pub const VERIFIED: &str = "verified";
const STATUS: &str = "status.age";
const SUBSCRIPTIONS: &str = "subscriptions.age";

pub struct Inbox<'a> {
    pub site: Site,
    folder: PathBuf,
    own: &'a str,
    key: &'a SecretKey,
    pub peer: &'a Peer,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    body: String,
    signature: String,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub at: DateTime<Utc>,
    /// Each parcel's id, and its file's name.
    pub owed: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub at: DateTime<Utc>,
}

impl<'a> Inbox<'a> {
    pub fn receiving((site, inbox): &(Site, PathBuf), node: &'a Node, key: &'a SecretKey, sender: &'a Peer) -> Self {
        Self { site: site.clone(), folder: inbox.join(&sender.name), own: &node.name, key, peer: sender }
    }

    pub fn sending((site, inbox): (Site, PathBuf), node: &'a Node, key: &'a SecretKey, receiver: &'a Peer) -> Self {
        Self { site, folder: inbox.join(&node.name), own: &node.name, key, peer: receiver }
    }

    /// A message counts only under its own name, and between its own two nodes.
    fn signed_text(&self, path: &Path, [from, to]: [&str; 2], body: &str) -> String {
        let name: Vec<_> =
            path.strip_prefix(&self.folder).unwrap_or(path).iter().map(|part| part.to_string_lossy()).collect();
        serde_json::json!(["message", from, to, name, body]).to_string()
    }

    pub fn write(&self, path: &Path, message: &impl Serialize) -> Result<()> {
        let body = serde_json::json!(message).to_string();
        let signature = self.key.sign(&self.signed_text(path, [self.own, &self.peer.name], &body));
        let envelope = serde_json::json!(Envelope { format: FORMAT, body, signature }).to_string();
        self.site.write(path, &keys::encrypt(envelope.as_bytes(), [&self.peer.key].into_iter())?, Expecting::Anything)
    }

    /// An error of the kind `Refused` if the peer has not written it so.
    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let Some(bytes) = self.site.read(path)? else { return Ok(None) };
        let refused = |why: String| Error::new(ErrorKind::Refused, format!("{} {why}", path.display()));
        let envelope = self
            .key
            .decrypt(&bytes)
            .and_then(|text| serde_json::from_reader::<_, Envelope>(std::io::BufReader::new(text.take(1 << 30))).ok());
        let envelope = envelope.ok_or_else(|| refused("is damaged, or was encrypted for another key".to_owned()))?;
        if envelope.format != FORMAT {
            return Err(Error::failed(format!("{} is from a newer Towpath", path.display())).hint("upgrade Towpath"));
        }
        let is_signed = self
            .peer
            .key
            .has_signed(&self.signed_text(path, [&self.peer.name, self.own], &envelope.body), &envelope.signature);
        let message = is_signed.then(|| serde_json::from_str(&envelope.body).ok()).flatten();
        message.map(Some).ok_or_else(|| refused(format!("is not signed with the key of `{}`", self.peer.name)))
    }

    pub fn names(&self, folder: &Path) -> Result<BTreeSet<String>> {
        Ok(self
            .site
            .list(folder)?
            .into_iter()
            .flatten()
            .map(|entry| entry.name)
            .filter(|name| !name.starts_with('.'))
            .collect())
    }

    pub fn parcels(&self) -> Result<BTreeSet<String>> {
        self.names(&self.folder.join("parcels"))
    }

    pub fn parcel(&self, id: &str) -> PathBuf {
        self.folder.join("parcels").join(id)
    }

    pub fn receipts(&self) -> Result<BTreeSet<String>> {
        Ok(self
            .names(&self.folder.join("receipts"))?
            .iter()
            .filter_map(|name| name.strip_suffix(".age"))
            .map(str::to_owned)
            .collect())
    }

    pub fn receipt(&self, id: &str) -> PathBuf {
        self.folder.join("receipts").join(format!("{id}.age"))
    }

    pub fn status(&self) -> Result<Option<Status>> {
        self.read(&self.folder.join(STATUS))
    }

    pub fn write_status(&self, owed: Vec<(String, String)>) -> Result<()> {
        self.write(&self.folder.join(STATUS), &Status { at: Utc::now(), owed })
    }

    pub fn subscriptions(&self) -> Result<Vec<String>> {
        self.read(&self.folder.join(SUBSCRIPTIONS)).map(Option::unwrap_or_default)
    }

    pub fn subscribe(&self, patterns: &[String]) -> Result<()> {
        let path = self.folder.join(SUBSCRIPTIONS);
        if patterns.is_empty() { self.site.remove(&path) } else { self.write(&path, &patterns) }
    }
}
