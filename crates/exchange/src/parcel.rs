//! One file on its way, and what says that it is whole and whose it is.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towpath_core::text::shown;
use towpath_core::{Error, Result};

use crate::{PART_BYTES, SecretKey};

/// What is known of a file before it is read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub origin: String,
    /// From the pattern's folder, with slashes.
    pub name: String,
    pub size: u64,
    /// In microseconds since 1970.
    pub modified: i64,
    pub part_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub label: Label,
    /// The SHA-256 of each part.
    pub parts: Vec<String>,
    /// The origin's, of those two.
    pub signature: String,
    /// The nodes that it has been at, from its origin on.
    pub path: Vec<String>,
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn part_name(at: usize) -> String {
    format!("part-{:05}.age", at + 1)
}

impl Label {
    /// The same at every node. It starts with the file's time, so that a sender's parcels sort in the order of their making.
    pub fn id(&self) -> String {
        format!("{:017}-{}", self.modified.max(0), &digest(serde_json::json!(self).to_string().as_bytes())[..24])
    }

    pub fn part_count(&self) -> usize {
        self.size.div_ceil(self.part_bytes) as usize
    }

    pub fn part_length(&self, at: usize) -> u64 {
        self.part_bytes.min(self.size - at as u64 * self.part_bytes)
    }

    /// Where it is published. No name leads out of the folder, or is a hidden one such as ours.
    pub fn path_in(&self, folder: &Path) -> Result<PathBuf> {
        let is_plain = |part: &str| {
            !(part.is_empty()
                || part.starts_with('.')
                || part.contains(['\\', '/', '\0'])
                || (cfg!(windows) && part.contains(':')))
        };
        [self.origin.as_str()].into_iter().chain(self.name.split('/')).try_fold(folder.to_owned(), |path, part| {
            is_plain(part)
                .then(|| path.join(part))
                .ok_or_else(|| Error::failed(format!("{} cannot be the name of a received file", shown(&self.name))))
        })
    }
}

impl Manifest {
    pub fn new(label: Label, parts: Vec<String>, key: &SecretKey) -> Self {
        let unsigned = Self { path: vec![label.origin.clone()], label, parts, signature: String::new() };
        Self { signature: key.sign(&unsigned.signed_text()), ..unsigned }
    }

    pub fn signed_text(&self) -> String {
        serde_json::json!(["file", self.label, self.parts]).to_string()
    }

    /// Whether it agrees with itself, and with the parcel that `sender` has put it in.
    pub fn is_sound(&self, id: &str, sender: &str) -> bool {
        PART_BYTES.contains(&self.label.part_bytes)
            && self.label.id() == id
            && self.parts.len() == self.label.part_count()
            && self.path.first() == Some(&self.label.origin)
            && self.path.last().is_some_and(|last| last == sender)
    }

    /// A part's own bytes, if they are right. It inflates no further than its length.
    pub fn unwrap(&self, at: usize, wrapped: &[u8], key: &SecretKey) -> Option<Vec<u8>> {
        let (length, mut bytes) = (self.label.part_length(at), Vec::new());
        bytes.reserve_exact(length as usize + 1);
        zstd::Decoder::new(key.decrypt(wrapped)?).ok()?.take(length + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 == length && digest(&bytes) == self.parts[at]).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_its_folder() {
        let path = |origin: &str, name: &str| {
            Label { origin: origin.into(), name: name.into(), size: 0, modified: 0, part_bytes: 1 }
                .path_in(Path::new("in"))
                .ok()
        };
        assert_eq!(path("a", "2026/报表.csv"), Some("in/a/2026/报表.csv".into()));
        for (origin, name) in [
            ("a", "../x"),
            ("a", "/etc/x"),
            ("a", "b/../../x"),
            ("a", r"..\x"),
            ("..", "x"),
            ("/tmp", "x"),
            ("a", ""),
            ("a", ".ssh/x"),
        ] {
            assert_eq!(path(origin, name), None, "{origin} {name}");
        }
    }
}
