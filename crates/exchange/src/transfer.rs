//! Reads one file once, and puts the parts that each of several inboxes lacks.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::sync::mpsc;

use towpath_core::{Context, Error, Result, failpoint};
use towpath_places::Expecting;

use crate::inbox::{DAMAGED, Inbox, MANIFEST};
use crate::parcel::{Manifest, digest, part_name};
use crate::send::Outgoing;
use crate::{SecretKey, keys};

const ZSTD_LEVEL: i32 = 1;

pub struct Transfer<'a> {
    pub inbox: &'a Inbox<'a>,
    /// The names that the parcel's folder has had from the start.
    pub present: BTreeSet<String>,
    pub failure: Option<Error>,
}

impl Transfer<'_> {
    fn attempt(&mut self, work: impl FnOnce(&Inbox) -> Result<()>) {
        self.failure = self.failure.take().or_else(|| work(self.inbox).err());
    }
}

/// An error is the file's own. Each transfer keeps its own failure.
pub fn send(file: &Outgoing, transfers: &mut [Transfer], key: &SecretKey) -> Result<()> {
    let (label, id, doing) = (&file.label, file.label.id(), || format!("cannot read {}", file.path.display()));
    file.fetch()?;
    let mut source = File::open(&file.path).context(doing)?;
    let lacking = |at: usize| {
        transfers
            .iter()
            .filter(|own| !own.present.contains(&part_name(at)))
            .map(|own| &own.inbox.peer.key)
            .collect::<Vec<_>>()
    };
    let recipients: Vec<_> = (0..label.part_count()).map(lacking).collect();
    // The next part is made while the last is on its way.
    let (made, parts) = mpsc::sync_channel(0);
    let digests = std::thread::scope(|scope| {
        let maker = scope.spawn(move || {
            let (mut digests, mut bytes) = (Vec::new(), Vec::new());
            for (at, recipients) in recipients.iter().enumerate() {
                bytes.resize(label.part_length(at) as usize, 0);
                source.read_exact(&mut bytes).context(doing)?;
                digests.push(digest(&bytes));
                if !recipients.is_empty() {
                    let packed = zstd::bulk::compress(&bytes, ZSTD_LEVEL).context(|| "cannot compress")?;
                    let wrapped = keys::encrypt(&{ packed }, recipients.iter().copied())?;
                    made.send((at, wrapped)).map_err(|_| Error::cancelled())?;
                }
            }
            Result::<_>::Ok(digests)
        });
        for (at, wrapped) in parts {
            std::thread::scope(|scope| {
                for transfer in transfers.iter_mut().filter(|own| !own.present.contains(&part_name(at))) {
                    let (path, wrapped) = (transfer.inbox.parcel(&id).join(part_name(at)), &wrapped);
                    scope.spawn(move || {
                        transfer.attempt(|inbox| {
                            inbox.site.write(&path, wrapped, Expecting::Anything).map(|()| inbox.site.forget(&path))
                        })
                    });
                }
            });
            failpoint::reach("part-sent");
            if transfers.iter().all(|own| own.failure.is_some()) {
                break;
            }
        }
        maker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    if transfers.iter().all(|own| own.failure.is_some()) {
        return Ok(());
    }
    let (digests, is_same) = (digests?, file.site.stat(&file.path)? == Some(file.stamp));
    let manifest = file.manifest.clone().unwrap_or_else(|| Manifest::new(label.clone(), digests.clone(), key));
    if !is_same || manifest.parts != digests {
        return Err(Error::failed(format!("{} changed before it was sent whole", file.path.display())));
    }
    for transfer in transfers {
        transfer.attempt(|inbox| {
            inbox
                .write(&inbox.parcel(&id).join(MANIFEST), &manifest)
                .and_then(|()| inbox.site.remove(&inbox.parcel(&id).join(DAMAGED)))
        });
    }
    failpoint::reach("manifest-sent");
    Ok(())
}
