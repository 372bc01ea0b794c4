//! Takes the parcels in this node's inbox: verifies and joins their parts, publishes each file, and writes its receipt.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use towpath_core::{Context, Error, ErrorKind, Result, failpoint};
use towpath_places::{Expecting, Site, Stamp, disk};

use crate::inbox::{DAMAGED, Inbox, MANIFEST, Receipt, VERIFIED};
use crate::parcel::{Manifest, digest, part_name};
use crate::{Exchange, Happening, Node};

impl Node {
    /// For the files that are being joined, on the disk that they are published on.
    fn workshop(&self) -> PathBuf {
        self.receive.join(".towpath-incoming")
    }

    /// Keeps each file that is to be passed on, and its manifest, whatever becomes of the published one.
    pub(crate) fn onward(&self) -> PathBuf {
        self.receive.join(".towpath-onward")
    }
}

impl Exchange<'_> {
    pub(crate) fn receive(&self) -> Result<()> {
        let Some(place) = self.node.inbox.as_ref().map(crate::Place::open).transpose()? else { return Ok(()) };
        let inboxes: Vec<_> =
            self.node.peers.iter().map(|peer| Inbox::receiving(&place, self.node, &self.key, peer)).collect();
        // One file may come by two ways.
        let mut had = BTreeSet::new();
        inboxes.iter().try_for_each(|inbox| inbox.receipts().map(|receipts| had.extend(receipts)))?;
        let mut waiting = BTreeSet::new();
        for inbox in &inboxes {
            let parcels = inbox.subscribe(&self.node.subscribe).and_then(|()| inbox.parcels())?;
            // A later file waits for an earlier one, as it may hold later changes.
            for id in &parcels {
                match self.take(inbox, id, &mut had) {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => self.journal.note(Happening::Failed, None, &inbox.peer.name, error),
                }
                break;
            }
            waiting.extend(parcels);
        }
        let is_abandoned =
            |path: &&PathBuf| path.file_name().is_some_and(|id| !waiting.contains(&*id.to_string_lossy()));
        disk::entries(&self.node.workshop())?
            .iter()
            .filter(is_abandoned)
            .try_for_each(|path| Site::default().remove(path))
    }

    /// Says whether the parcel is done with.
    fn take(&self, inbox: &Inbox, id: &str, had: &mut BTreeSet<String>) -> Result<bool> {
        let (folder, site) = (inbox.parcel(id), &inbox.site);
        if !had.contains(id) {
            let names = inbox.names(&folder)?;
            let Some(manifest) = self.manifest(inbox, id)? else { return Ok(false) };
            let (target, joined) = (manifest.label.path_in(&self.node.receive)?, self.node.workshop().join(id));
            if !names.contains(VERIFIED) || joined.exists() {
                let wanted = self.join(inbox, &manifest, &joined)?;
                if !wanted.is_empty() {
                    site.write(&folder.join(DAMAGED), b"", Expecting::Anything)?;
                    wanted.iter().try_for_each(|name| site.remove(&folder.join(name)))?;
                    let detail = format!("damaged or missing, and asked for again: {}", wanted.join(", "));
                    self.journal.note(Happening::Failed, Some(&manifest.label), &inbox.peer.name, detail);
                    return Ok(false);
                }
                self.keep_onward(&manifest, &joined)?;
                // From here on, a joined file that is gone has been published, even if someone has taken it away.
                site.write(&folder.join(VERIFIED), b"", Expecting::Anything)?;
                failpoint::reach("verified");
                let is_outdated = Site::default()
                    .stat(&target)?
                    .is_some_and(|stored| stored.modified > manifest.label.modified && manifest.path.len() > 1);
                if is_outdated { Site::default().remove(&joined) } else { Site::default().rename(&joined, &target) }?;
                failpoint::reach("published");
            }
            self.journal.note(
                Happening::Received,
                Some(&manifest.label),
                &inbox.peer.name,
                format!("by {}", manifest.path.join(", ")),
            );
        }
        inbox.write(&inbox.receipt(id), &Receipt { at: chrono::Utc::now() })?;
        had.insert(id.to_owned());
        failpoint::reach("receipted");
        site.remove_folder(&folder).map(|()| true)
    }

    /// `None` while the sender is still at work. One that is not to be believed is removed, so that it is sent again.
    fn manifest(&self, inbox: &Inbox, id: &str) -> Result<Option<Manifest>> {
        let path = inbox.parcel(id).join(MANIFEST);
        let checked = inbox.read::<Manifest>(&path).and_then(|manifest| {
            let is_sound = |manifest: &Manifest| {
                // An origin that is no peer of ours is taken on the sender's word.
                let origin = self.node.peers.iter().find(|peer| peer.name == manifest.label.origin);
                manifest.is_sound(id, &inbox.peer.name)
                    && !manifest.path.contains(&self.node.name)
                    && origin.is_none_or(|origin| origin.key.has_signed(&manifest.signed_text(), &manifest.signature))
            };
            let forged =
                || Error::new(ErrorKind::Refused, format!("{} is not as its origin signed it", path.display()));
            manifest.as_ref().is_none_or(is_sound).then_some(manifest).ok_or_else(forged)
        });
        checked.or_else(|error| {
            if error.kind == ErrorKind::Refused { inbox.site.remove(&path).and(Err(error)) } else { Err(error) }
        })
    }

    /// Fills in the parts that `joined` lacks, and returns the names of those that must come again.
    fn join(&self, inbox: &Inbox, manifest: &Manifest, joined: &Path) -> Result<Vec<String>> {
        let (label, doing) = (&manifest.label, || format!("cannot write in {}", self.node.receive.display()));
        disk::make_folder(disk::folder_of(joined))?;
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(joined).context(doing)?;
        let mut wanted = Vec::new();
        for at in 0..manifest.parts.len() {
            let (start, path, mut stored) = (
                SeekFrom::Start(at as u64 * label.part_bytes),
                inbox.parcel(&label.id()).join(part_name(at)),
                Vec::new(),
            );
            file.seek(start)
                .and_then(|_| (&file).take(label.part_length(at)).read_to_end(&mut stored))
                .context(doing)?;
            if digest(&std::mem::take(&mut stored)) == manifest.parts[at] {
                continue;
            }
            let is_plausible = inbox.site.stat(&path)?.is_some_and(|part| part.size < 2 * label.part_bytes);
            let wrapped = is_plausible.then(|| inbox.site.read(&path)).transpose()?.flatten();
            inbox.site.forget(&path);
            match wrapped.and_then(|wrapped| manifest.unwrap(at, &wrapped, &self.key)) {
                Some(bytes) => file.seek(start).and_then(|_| file.write_all(&bytes)).context(doing)?,
                None => wanted.push(part_name(at)),
            }
            failpoint::reach("part-joined");
        }
        file.set_modified(Stamp { modified: label.modified, ..Stamp::default() }.time())
            .and_then(|()| file.sync_all())
            .context(doing)?;
        disk::sync_folder(disk::folder_of(joined)).map(|()| wanted)
    }

    fn keep_onward(&self, manifest: &Manifest, joined: &Path) -> Result<()> {
        if self.node.forward.is_empty() {
            return Ok(());
        }
        let (kept, site) = (self.node.onward().join(manifest.label.id()), Site::default());
        disk::make_folder(&self.node.onward())?;
        site.remove(&kept)?;
        let copy = |_| fs::copy(joined, &kept).and_then(|_| File::open(&kept)?.sync_all());
        fs::hard_link(joined, &kept).or_else(copy).context(|| format!("cannot write {}", kept.display()))?;
        let onward =
            Manifest { path: [&manifest.path[..], std::slice::from_ref(&self.node.name)].concat(), ..manifest.clone() };
        site.write(&kept.with_extension("json"), serde_json::json!(onward).to_string().as_bytes(), Expecting::Anything)
    }
}
