//! Works out what each peer is owed, and sends it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use towpath_core::{Context, Error, Result};
use towpath_places::{Site, Stamp, disk};

use crate::inbox::{DAMAGED, Inbox, MANIFEST, Receipt};
use crate::parcel::{Label, Manifest, part_name};
use crate::transfer::{self, Transfer};
use crate::{Delivery, Exchange, Happening, Lookup, Rule, route};

const PART_BYTES: u64 = 16 << 20;
/// Peers that answer within this time of each other share one read of each file. The others wait for no one.
const GRACE: Duration = Duration::from_secs(1);

pub struct Outgoing {
    pub label: Label,
    pub site: Site,
    pub path: PathBuf,
    pub stamp: Stamp,
    /// For a file that is passed on.
    pub manifest: Option<Manifest>,
    to: BTreeSet<String>,
    is_for_subscribers: bool,
}

impl Outgoing {
    pub fn fetch(&self) -> Result<()> {
        self.site.fetch_known(&self.path, Some(self.stamp))
    }

    fn routed(mut self, rules: &[Rule]) -> Result<Self> {
        self.to = route::destinations(rules, &self.label.name, &self.path, || self.fetch())?;
        Ok(Self { is_for_subscribers: rules.contains(&Rule::Subscribers), ..self })
    }

    fn is_for(&self, peer: &Reached) -> bool {
        self.to.contains(peer.name())
            || (self.is_for_subscribers
                && peer.subscriptions.iter().any(|pattern| route::matches(pattern, &self.label.name)))
    }

    /// For two files of one name.
    fn clashes_with(&self, other: &Self) -> bool {
        let may_meet = self.is_for_subscribers || !self.to.is_disjoint(&other.to) || self.label == other.label;
        self.manifest.is_none() && self.path != other.path && may_meet
    }

    /// In a ring, a file stops before it comes back.
    fn has_been_at(&self, peer: &str) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| manifest.path.iter().any(|node| node == peer))
    }

    fn is_owed(&self, peer: &Reached) -> bool {
        self.is_for(peer) && !self.has_been_at(peer.name()) && !peer.receipts.contains(&self.label.id())
    }
}

/// A peer's inbox as it was found.
struct Reached<'a> {
    inbox: Inbox<'a>,
    subscriptions: Vec<String>,
    parcels: BTreeMap<String, BTreeSet<String>>,
    receipts: BTreeSet<String>,
}

impl<'a> Reached<'a> {
    fn new(inbox: Inbox<'a>) -> Result<Self> {
        // In this order, a parcel that the receiver is just taking is seen in one or the other.
        let parcels = inbox
            .parcels()?
            .into_iter()
            .map(|id| Ok((id.clone(), inbox.names(&inbox.parcel(&id))?)))
            .collect::<Result<_>>()?;
        Ok(Self { parcels, receipts: inbox.receipts()?, subscriptions: inbox.subscriptions()?, inbox })
    }

    fn name(&self) -> &str {
        &self.inbox.peer.name
    }
}

fn is_whole(parcel: &BTreeSet<String>) -> bool {
    parcel.contains(MANIFEST) && !parcel.contains(DAMAGED)
}

impl Exchange<'_> {
    /// A file that cannot be sent is reported, and is `None`.
    fn own_files(&self, delivery: &Delivery, lookup: Lookup<'_>) -> Result<Vec<Option<Outgoing>>> {
        let ((site, pattern), rules) = (delivery.from.open()?, route::looked_up(&delivery.to, self.node, lookup)?);
        let root = disk::fixed_folder(&pattern);
        site.list(&root.join("."))?.ok_or_else(|| Error::failed(format!("there is no folder {}", root.display())))?;
        let mut files = site.matches(&pattern)?;
        let is_data = |path: &PathBuf| {
            !path.strip_prefix(root).unwrap_or(path).iter().any(|part| part.to_string_lossy().starts_with("_towpath"))
        };
        files.retain(|(path, _)| is_data(path) && !disk::is_unfinished(path));
        std::thread::sleep(site.time_to_settle(files.iter().map(|(_, stamp)| *stamp), delivery.settle));
        let now: BTreeMap<_, _> = site.matches(&pattern)?.into_iter().collect();
        let outgoing = files.into_iter().filter(|(path, stamp)| now.get(path) == Some(stamp)).map(|(path, stamp)| {
            let name = path
                .strip_prefix(root)
                .unwrap_or(&path)
                .iter()
                .map(|part| part.to_string_lossy())
                .collect::<Vec<_>>()
                .join("/");
            let part_bytes = delivery.part_bytes.unwrap_or(PART_BYTES);
            let label =
                Label { origin: self.node.name.clone(), name, size: stamp.size, modified: stamp.modified, part_bytes };
            label.path_in(root)?;
            Outgoing {
                label,
                site: site.clone(),
                path,
                stamp,
                manifest: None,
                to: BTreeSet::new(),
                is_for_subscribers: false,
            }
            .routed(&rules)
        });
        let report =
            |error: &Error| self.journal.note(Happening::Failed, None, "", error.clone().about(&delivery.name));
        Ok(outgoing.map(|file: Result<_>| file.inspect_err(report).ok()).collect())
    }

    fn onward_files(&self, lookup: Lookup<'_>) -> Result<Vec<Outgoing>> {
        let (site, rules, mut files) =
            (Site::default(), route::looked_up(&self.node.forward, self.node, lookup)?, Vec::new());
        for stored in disk::entries(&self.node.onward())?.iter().filter(|path| path.extension().is_some()) {
            let manifest: Manifest = serde_json::from_slice(&site.read(stored)?.unwrap_or_default())
                .context(|| format!("cannot read {}", stored.display()))?;
            let (path, label) = (stored.with_extension(""), manifest.label.clone());
            match site.stat(&path)? {
                Some(stamp) => files.push(
                    Outgoing {
                        label,
                        site: site.clone(),
                        path,
                        stamp,
                        manifest: Some(manifest),
                        to: BTreeSet::new(),
                        is_for_subscribers: false,
                    }
                    .routed(&rules)?,
                ),
                None => site.remove(stored)?,
            }
        }
        Ok(files)
    }

    pub(crate) fn send(&self, lookup: Lookup<'_>) -> Result<()> {
        let own = self
            .node
            .deliveries
            .iter()
            .map(|delivery| self.own_files(delivery, lookup).map_err(|error| error.about(&delivery.name)));
        let (mut by_id, mut is_all) = (BTreeMap::<String, Outgoing>::new(), true);
        let mut found = Vec::new();
        for gathered in own.chain([self.onward_files(lookup).map(|files| files.into_iter().map(Some).collect())]) {
            found.extend(
                gathered
                    .inspect_err(|error| self.journal.note(Happening::Failed, None, "", error))
                    .unwrap_or(vec![None]),
            );
        }
        is_all &= found.iter().all(Option::is_some);
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        found.into_iter().flatten().for_each(|file| {
            by_name.entry((file.label.origin.clone(), file.label.name.clone())).or_default().push(file)
        });
        for namesakes in by_name.into_values() {
            let mut pairs = namesakes.iter().flat_map(|a| namesakes.iter().map(move |b| (a, b)));
            if let Some((a, b)) = pairs.find(|(a, b)| a.clashes_with(b)) {
                let why = format!(
                    "{} and {} would be received under one name; deliver them from a folder above both",
                    a.path.display(),
                    b.path.display()
                );
                self.journal.note(Happening::Failed, Some(&a.label), "", why);
                is_all = false;
                continue;
            }
            for mut file in namesakes {
                if let Some(twin) = by_id.remove(&file.label.id()) {
                    file.to.extend(twin.to);
                    file.is_for_subscribers |= twin.is_for_subscribers;
                }
                by_id.insert(file.label.id(), file);
            }
        }
        let (answer, answers) = mpsc::channel();
        let (mut reached, mut are_all_reached) = (Vec::new(), true);
        std::thread::scope(|scope| {
            for (peer, place) in self.node.peers.iter().filter_map(|peer| Some((peer, peer.inbox.as_ref()?))) {
                let answer = answer.clone();
                scope.spawn(move || {
                    answer
                        .send((
                            peer,
                            place
                                .open()
                                .and_then(|place| Reached::new(Inbox::sending(place, self.node, &self.key, peer))),
                        ))
                        .is_ok()
                });
            }
            drop(answer);
            while let Ok(first) = answers.recv() {
                let mut round = Vec::new();
                for (peer, found) in [first].into_iter().chain(std::iter::from_fn(|| answers.recv_timeout(GRACE).ok()))
                {
                    are_all_reached &= found.is_ok();
                    round.extend(
                        found
                            .and_then(|peer| self.settle_up(peer, &by_id, is_all))
                            .inspect_err(|error| self.journal.note(Happening::Failed, None, &peer.name, error)),
                    );
                }
                self.serve(&round, &by_id);
                reached.append(&mut round);
            }
        });
        for file in by_id.values().filter(|file| are_all_reached || !file.is_for_subscribers) {
            let is_done = |name: &String| file.has_been_at(name) || reached.iter().any(|peer| peer.name() == name);
            if file.to.is_empty() && !reached.iter().any(|peer| file.is_for(peer)) {
                self.journal.note(Happening::Unrouted, Some(&file.label), "", "it matches no rule, and is kept");
            } else if file.manifest.is_some()
                && file.to.iter().all(is_done)
                && !reached.iter().any(|peer| file.is_owed(peer))
            {
                file.site.remove(&file.path).and_then(|()| file.site.remove(&file.path.with_extension("json")))?;
            }
        }
        Ok(())
    }

    /// Takes in a peer's receipts, clears what will never be whole, and tells it what is to come. With `is_all`, `files` lacks none.
    fn settle_up<'a>(
        &self,
        peer: Reached<'a>,
        files: &BTreeMap<String, Outgoing>,
        is_all: bool,
    ) -> Result<Reached<'a>> {
        let (inbox, name) = (&peer.inbox, peer.name());
        for (id, file) in files
            .iter()
            .filter(|(id, _)| peer.receipts.contains(*id) && !self.journal.has(Happening::Delivered, id, name))
        {
            let receipt: Option<Receipt> = inbox.read(&inbox.receipt(id))?;
            receipt.into_iter().for_each(|receipt| {
                self.journal.note_at(receipt.at, Happening::Delivered, Some(&file.label), name, "")
            });
        }
        for (id, file) in files
            .iter()
            .filter(|(id, file)| file.manifest.is_none() && file.is_for(&peer) && peer.receipts.contains(*id))
        {
            if self.journal.last_sent(&file.label, name).is_some_and(|last| last != id) {
                let why = "it is again as it once was, and the peer has had another since; `touch` it to send it";
                self.journal.note(Happening::Failed, Some(&file.label), name, why);
            }
        }
        let is_dead = |(id, names): &(&String, &BTreeSet<String>)| {
            is_all
                && !is_whole(names)
                && !peer.receipts.contains(*id)
                && files.get(*id).is_none_or(|file| !file.is_owed(&peer))
        };
        for (id, names) in peer.parcels.iter().filter(is_dead) {
            if names.contains(DAMAGED) {
                self.journal.note(
                    Happening::Failed,
                    None,
                    name,
                    format!("the parcel {id} arrived damaged, and its file has changed or gone since"),
                );
            }
            inbox.site.remove_folder(&inbox.parcel(id))?;
        }
        let owed = files
            .iter()
            .filter(|(_, file)| file.is_owed(&peer))
            .map(|(id, file)| (id.clone(), file.label.name.clone()));
        inbox.write_status(owed.collect()).map(|()| peer)
    }

    /// A peer that fails gets no later file in this run, so that its files keep their order.
    fn serve(&self, peers: &[Reached], files: &BTreeMap<String, Outgoing>) {
        let mut failed = BTreeSet::new();
        for (id, file) in files {
            let due = peers.iter().filter(|peer| {
                file.is_owed(peer) && !failed.contains(peer.name()) && !peer.parcels.get(id).is_some_and(is_whole)
            });
            let mut transfers: Vec<_> = due
                .map(|peer| Transfer {
                    inbox: &peer.inbox,
                    present: peer.parcels.get(id).cloned().unwrap_or_default(),
                    failure: None,
                })
                .collect();
            if transfers.is_empty() {
                continue;
            }
            let own_failure = transfer::send(file, &mut transfers, &self.key).err();
            file.site.forget(&file.path);
            for Transfer { inbox, present, failure } in transfers {
                let (name, label) = (inbox.peer.name.as_str(), Some(&file.label));
                let again: Vec<_> =
                    (0..file.label.part_count()).map(part_name).filter(|part| !present.contains(part)).collect();
                match failure.or(own_failure.clone()) {
                    Some(error) => {
                        failed.insert(name);
                        self.journal.note(Happening::Failed, label, name, error);
                    }
                    None if present.contains(DAMAGED) => {
                        self.journal.note(Happening::Sent, label, name, format!("again: {}", again.join(", ")))
                    }
                    None => self.journal.note(
                        Happening::Sent,
                        label,
                        name,
                        format!("{} of {} parts", again.len(), file.label.part_count()),
                    ),
                }
            }
        }
    }
}
