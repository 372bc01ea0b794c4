//! The project as a node that delivers files: `node` and `deliveries`.

use indexmap::IndexMap;
use serde::Deserialize;
use towpath_core::setting::{Either, Short, duration};
use towpath_core::{Error, Result, names};
use towpath_exchange::{Delivery, Node, Peer, Place, Rule};
use towpath_places::Address;

use crate::Project;
use crate::variables::expand;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeEntry {
    name: String,
    key: String,
    inbox: Option<String>,
    receive: Option<String>,
    subscribe: Option<Short<Vec<String>>>,
    forward: Option<Routes>,
    peers: IndexMap<String, PeerEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PeerEntry {
    key: String,
    inbox: Option<String>,
    every: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeliveryEntry {
    from: String,
    to: Routes,
    part_size: Option<String>,
    settle: Option<String>,
}

struct Routes(Vec<Either<String, RuleEntry>>);

/// A list, or one name. Serde's own choice between shapes would hide the key that is wrong.
impl<'de> Deserialize<'de> for Routes {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Choice;

        impl<'de> serde::de::Visitor<'de> for Choice {
            type Value = Routes;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("a peer's name, or a list of names and rules")
            }

            fn visit_str<E>(self, name: &str) -> Result<Routes, E> {
                Ok(Routes(vec![Either::Word(name.to_owned())]))
            }

            fn visit_seq<S: serde::de::SeqAccess<'de>>(self, items: S) -> Result<Routes, S::Error> {
                Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items)).map(Routes)
            }
        }

        input.deserialize_any(Choice)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    to: Option<Short<Vec<String>>>,
    name: Option<String>,
    contains: Option<String>,
    query: Option<String>,
}

const SUBSCRIBERS: &str = "subscribers";

fn place(text: &str, project: &Project) -> Result<Place> {
    let text = expand(text)?;
    Ok(match Address::parse(&text).transpose()? {
        Some((server, path)) => Place { server: Some(server), path },
        None => Place { server: None, path: project.folder.join(text) },
    })
}

fn rules(routes: &Routes, peers: &[Peer]) -> Result<Vec<Rule>> {
    let reachable = || peers.iter().filter(|peer| peer.inbox.is_some()).map(|peer| peer.name.as_str());
    let known =
        |name: &String| match reachable().any(|peer| peer == name) {
            true => Ok(name.clone()),
            false => Err(Error::usage(format!("there is no peer `{name}` with an `inbox`"))
                .hint(names::suggest(name, reachable()))),
        };
    let rule = |entry: &Either<String, RuleEntry>| match entry {
        Either::Word(word) if word == SUBSCRIBERS => Ok(Rule::Subscribers),
        Either::Word(name) => Ok(Rule::Fixed { name: None, contains: None, to: vec![known(name)?] }),
        Either::Map(RuleEntry { query: Some(query), to: None, name: None, contains: None }) => {
            Ok(Rule::Query(query.clone()))
        }
        Either::Map(RuleEntry { query: None, to: Some(to), name, contains }) => Ok(Rule::Fixed {
            name: name.clone(),
            contains: contains.clone(),
            to: to.0.iter().map(known).collect::<Result<_>>()?,
        }),
        Either::Map(_) => {
            Err(Error::usage("a rule has either `to`, with any of `name` and `contains`, or else only `query`"))
        }
    };
    routes.0.iter().map(rule).collect()
}

impl NodeEntry {
    pub fn resolve(&self, project: &Project) -> Result<Node> {
        let is_plain = |name: &String| {
            !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "-_".contains(letter))
        };
        if let Some(name) = self.peers.keys().chain([&self.name]).find(|name| !is_plain(name) || *name == SUBSCRIBERS) {
            return Err(Error::usage(format!("`{name}` cannot name a node: use letters, digits, - and _")));
        }
        if self.inbox.is_some() != self.receive.is_some()
            || (self.inbox.is_none() && (self.forward.is_some() || self.subscribe.is_some()))
        {
            return Err(Error::usage("a node that receives has both an `inbox` and a folder to `receive` into"));
        }
        let peer = |(name, entry): (&String, &PeerEntry)| {
            Ok(Peer {
                name: name.clone(),
                key: expand(&entry.key)?.parse().map_err(|error: Error| error.about(format_args!("peer `{name}`")))?,
                inbox: entry.inbox.as_deref().map(|text| place(text, project)).transpose()?,
                every: entry.every.as_deref().map(duration).transpose()?,
            })
        };
        let peers = self.peers.iter().map(peer).collect::<Result<Vec<_>>>()?;
        Ok(Node {
            name: self.name.clone(),
            folder: project.folder.clone(),
            key: project.folder.join(expand(&self.key)?),
            inbox: self.inbox.as_deref().map(|text| place(text, project)).transpose()?,
            receive: project.folder.join(expand(self.receive.as_deref().unwrap_or_default())?),
            subscribe: self.subscribe.clone().unwrap_or_default().0,
            forward: self.forward.as_ref().map(|routes| rules(routes, &peers)).transpose()?.unwrap_or_default(),
            peers,
            deliveries: Vec::new(),
        })
    }
}

impl DeliveryEntry {
    pub fn resolve(&self, name: &str, node: &Node, project: &Project) -> Result<Delivery> {
        let part_bytes = self.part_size.as_deref().map(towpath_core::setting::size).transpose()?;
        if part_bytes.is_some_and(|bytes| !towpath_exchange::PART_BYTES.contains(&bytes)) {
            return Err(Error::usage("`part_size` must be from 64KiB to 64MiB"));
        }
        let settle = self.settle.as_deref().map(duration).transpose()?;
        Ok(Delivery {
            name: name.to_owned(),
            from: place(&self.from, project)?,
            to: rules(&self.to, &node.peers)?,
            part_bytes,
            settle,
        })
    }
}
