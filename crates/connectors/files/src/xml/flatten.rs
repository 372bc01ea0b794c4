//! One row's tree as named values. `address/city` is `address_city`, and an `item` that repeats is the JSON array `item_list`.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::rows::Tree;

const LIST: &str = "_list";

pub fn is_list(name: &str) -> bool {
    name.ends_with(LIST)
}

#[derive(Default)]
pub struct Flattener {
    /// The columns of the elements that have repeated in some row. One such element alone goes there too.
    pub lists: HashSet<String>,
    name: String,
    /// For each depth, the names of the children of the last element there, if they all differed.
    shapes: Vec<Vec<String>>,
}

type Each<'a> = &'a mut dyn FnMut(&str, Option<&str>);

impl Flattener {
    pub fn knowing<'a>(columns: impl Iterator<Item = &'a str>) -> Self {
        Self { lists: columns.filter(|name| is_list(name)).map(str::to_owned).collect(), ..Self::default() }
    }

    pub fn flatten(&mut self, tree: &Tree, each: Each<'_>) {
        if !tree.text(0).trim().is_empty() {
            each(tree.name(0), Some(tree.text(0)));
        }
        self.children(tree, 0, 0, each);
    }

    /// Most rows have the last one's elements, or some of them, in the same order.
    fn has_no_repeats(&mut self, tree: &Tree, at: usize, depth: usize) -> bool {
        self.shapes.resize(self.shapes.len().max(depth + 1), Vec::new());
        let (names, mut known) = (tree.children(at).map(|child| tree.name(child)), self.shapes[depth].iter());
        if names.clone().all(|name| known.any(|known| known == name)) {
            return true;
        }
        let mut seen = HashSet::new();
        let are_distinct = names.clone().all(|name| seen.insert(name));
        if are_distinct {
            self.shapes[depth] = names.map(str::to_owned).collect();
        }
        are_distinct
    }

    fn children(&mut self, tree: &Tree, at: usize, depth: usize, each: Each<'_>) {
        if self.has_no_repeats(tree, at, depth) {
            return tree.children(at).for_each(|child| self.group(tree, &[child], depth, each));
        }
        groups(tree, at).values().for_each(|group| self.group(tree, group, depth, each));
    }

    /// Elements of one name in one parent.
    fn group(&mut self, tree: &Tree, group: &[usize], depth: usize, each: Each<'_>) {
        let (outer, first) = (self.name.len(), group[0]);
        self.name.extend((depth > 0).then_some('_'));
        self.name.push_str(tree.name(first));
        let list = (group.len() > 1 || !self.lists.is_empty()).then(|| format!("{}{LIST}", self.name));
        match list.filter(|list| group.len() > 1 || self.lists.contains(list)) {
            Some(list) => {
                each(&list, Some(&Value::from_iter(group.iter().map(|&at| json(tree, at))).to_string()));
                self.lists.insert(list);
            }
            None if tree.nodes[first].end == first + 1 => {
                each(&self.name, (!tree.nodes[first].is_nil).then(|| tree.text(first)))
            }
            None => {
                if !tree.text(first).is_empty() {
                    each(&self.name, Some(tree.text(first)));
                }
                self.children(tree, first, depth + 1, each);
            }
        }
        self.name.truncate(outer);
    }
}

fn groups(tree: &Tree, at: usize) -> indexmap::IndexMap<&str, Vec<usize>> {
    let mut groups = indexmap::IndexMap::<_, Vec<_>>::new();
    tree.children(at).for_each(|child| groups.entry(tree.name(child)).or_default().push(child));
    groups
}

fn json(tree: &Tree, at: usize) -> Value {
    let mut members: Map<_, _> = groups(tree, at)
        .into_iter()
        .map(|(name, group)| match group[..] {
            [only] => (name.to_owned(), json(tree, only)),
            _ => (name.to_owned(), group.iter().map(|&child| json(tree, child)).collect()),
        })
        .collect();
    if members.is_empty() {
        return if tree.nodes[at].is_nil { Value::Null } else { tree.text(at).into() };
    }
    members.extend(Some(tree.text(at)).filter(|text| !text.is_empty()).map(|text| ("#text".to_owned(), text.into())));
    members.into()
}
