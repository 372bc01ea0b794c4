//! Which peers a file goes to.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use towpath_core::{Context, Error, Result, names};

use crate::Node;

#[derive(Debug, Clone, PartialEq)]
pub enum Rule {
    /// For the files whose names match and that hold a text, as far as either is given.
    Fixed { name: Option<String>, contains: Option<String>, to: Vec<String> },
    /// Gives rules of that kind on each run: a pattern and a peer in each row.
    Query(String),
    /// Each peer gets what it has subscribed to.
    Subscribers,
}

/// Runs a query, and gives its two columns.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Result<Vec<(String, String)>>;

/// A pattern with no slash is for the last part of the name.
pub fn matches(pattern: &str, name: &str) -> bool {
    let own = if pattern.contains('/') { name } else { name.rsplit('/').next().unwrap_or(name) };
    pattern == own || glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(own))
}

/// The same rules, with each query's in its place.
pub fn looked_up(rules: &[Rule], node: &Node, lookup: Lookup<'_>) -> Result<Vec<Rule>> {
    let reachable = || node.peers.iter().filter(|peer| peer.inbox.is_some()).map(|peer| peer.name.as_str());
    let row = |(pattern, peer): (String, String)| match reachable().any(|known| known == peer) {
        true => Ok(Rule::Fixed { name: Some(pattern), contains: None, to: vec![peer] }),
        false => Err(Error::failed(format!("a query routes to `{peer}`, which is no peer with an `inbox`"))
            .hint(names::suggest(&peer, reachable()))),
    };
    let rules = rules.iter().map(|rule| {
        if let Rule::Query(query) = rule {
            lookup(query)?.into_iter().map(row).collect()
        } else {
            Ok(vec![rule.clone()])
        }
    });
    rules.collect::<Result<Vec<Vec<_>>>>().map(|rules| rules.concat())
}

/// Those of the fixed rules. `open` makes the file ready to be read.
pub fn destinations(
    rules: &[Rule],
    file: &str,
    path: &Path,
    open: impl Fn() -> Result<()>,
) -> Result<BTreeSet<String>> {
    let mut peers = BTreeSet::new();
    for rule in rules {
        let Rule::Fixed { name, contains, to } = rule else { continue };
        if name.as_ref().is_none_or(|pattern| matches(pattern, file))
            && contains.as_ref().map_or(Ok(true), |text| open().and_then(|()| holds(path, text)))?
        {
            peers.extend(to.iter().cloned());
        }
    }
    Ok(peers)
}

fn holds(path: &Path, text: &str) -> Result<bool> {
    let search = || {
        let (mut file, mut bytes, finder) = (File::open(path)?, Vec::new(), memchr::memmem::Finder::new(text));
        while (&mut file).take(1 << 20).read_to_end(&mut bytes)? > 0 {
            if finder.find(&bytes).is_some() {
                return Ok(true);
            }
            bytes.drain(..bytes.len().saturating_sub(text.len()));
        }
        std::io::Result::Ok(false)
    };
    search().context(|| format!("cannot read {}", path.display()))
}
