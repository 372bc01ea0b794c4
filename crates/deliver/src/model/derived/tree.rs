//! Parents and children, at any time. With no history, every link holds for ever.

use hashbrown::HashMap;
use towpath_core::{Column, Result};

use crate::model::held::{Held, Row};

pub const MOST_DEPTH: usize = 1000;
const MISSING: u32 = u32::MAX;

/// A node's parent for some time.
#[derive(Clone, Copy)]
pub struct Link {
    pub node: u32,
    pub from: i64,
    pub to: i64,
    parent: Option<u32>,
    pub row: Row,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Top,
    Orphan,
    /// The last node's parent is the one at this place in the path.
    Cycle(usize),
    TooDeep,
}

pub struct Tree {
    /// For each node, its id.
    pub ids: Vec<u128>,
    /// By node and time, and where each node's start.
    links: Vec<Link>,
    starts: Vec<u32>,
    /// By node and time, when it has children.
    parenthood: Vec<(u32, i64, i64)>,
    /// For each node, the last walk that met it.
    met: Vec<u64>,
    walks: u64,
}

impl Tree {
    /// `id` and `parent` have one type. `span` says when a row holds.
    pub fn new(held: &Held, id: &Column, parent: &Column, span: impl Fn(Row) -> (i64, i64)) -> Result<Self> {
        let (own, theirs) = (held.ids(std::slice::from_ref(id))?, held.ids(std::slice::from_ref(parent))?);
        let (names, parents) = (held.values(&id.name), held.values(&parent.name));
        let rows = || held.rows().filter(|&row| names.at(row).is_some());
        let (mut places, mut ids) = (HashMap::new(), Vec::new());
        for row in rows() {
            places.entry(own[row]).or_insert_with(|| {
                ids.push(own[row]);
                ids.len() as u32 - 1
            });
        }
        let link = |row: Row| {
            // A top may be its own parent.
            let parent = (parents.at(row).is_some() && theirs[row] != own[row])
                .then(|| places.get(&theirs[row]).copied().unwrap_or(MISSING));
            Link { node: places[&own[row]], from: span(row).0, to: span(row).1, parent, row }
        };
        let mut links: Vec<_> = rows().map(link).collect();
        links.sort_unstable_by_key(|link| (link.node, link.from));
        let mut starts = vec![0];
        links
            .chunk_by(|a, b| a.node == b.node)
            .for_each(|own| starts.push(starts[starts.len() - 1] + own.len() as u32));
        let mut parenthood: Vec<_> = links.iter().filter_map(|link| Some((link.parent?, link.from, link.to))).collect();
        parenthood.sort_unstable();
        parenthood.dedup_by(|next, last| {
            let meets = next.0 == last.0 && next.1 <= last.2;
            last.2 = if meets { last.2.max(next.2) } else { last.2 };
            meets
        });
        Ok(Self { met: vec![0; ids.len()], walks: 0, ids, links, starts, parenthood })
    }

    pub fn links(&self, node: u32) -> &[Link] {
        self.starts
            .get(node as usize..node as usize + 2)
            .map_or(&[], |ends| &self.links[ends[0] as usize..ends[1] as usize])
    }

    /// Whether a node has no children at a time, and until when.
    pub fn is_leaf(&self, node: u32, time: i64) -> (bool, i64) {
        let next = self
            .parenthood
            .get(self.parenthood.partition_point(|&(own, _, to)| (own, to) <= (node, time)))
            .filter(|next| next.0 == node);
        next.map_or((true, i64::MAX), |&(_, from, to)| if from <= time { (false, to) } else { (true, from) })
    }

    /// Fills `path` from a link upwards, as it is at a time. Returns how it ends, and until when it is so.
    pub fn walk(&mut self, mut link: Link, time: i64, path: &mut Vec<Link>) -> (End, i64) {
        let mut until = i64::MAX;
        self.walks += 1;
        path.clear();
        loop {
            (self.met[link.node as usize], until) = (self.walks, until.min(link.to));
            path.push(link);
            let Some(parent) = link.parent else { return (End::Top, until) };
            let own = self.links(parent);
            match own.get(own.partition_point(|link| link.to <= time)) {
                Some(next) if next.from > time => return (End::Orphan, until.min(next.from)),
                None => return (End::Orphan, until),
                Some(_) if self.met[parent as usize] == self.walks => {
                    return (End::Cycle(path.iter().position(|link| link.node == parent).unwrap_or(0)), until);
                }
                Some(_) if path.len() > MOST_DEPTH => return (End::TooDeep, until),
                Some(next) => link = *next,
            }
        }
    }
}
