//! A tree as a bridge from each node to all that are below it, or as a column for each level.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, RecordBatch};
use hashbrown::{DefaultHashBuilder, HashMap};
use serde::{Deserialize, Serialize};
use towpath_core::{BATCH_ROWS, Changes, Column, Error, Result, Spool, Table, Type, names};

use super::Rows;
use super::tree::{End, Link, MOST_DEPTH, Tree};
use crate::model::held::{Held, Row};
use crate::model::rows::{numbers, required};
use crate::model::screen::{Duplicates, check_names, named};
use crate::model::{Names, Site};

pub const ANCESTOR: &str = "ancestor";
const DESCENDANT: &str = "descendant";
const SHOWN: usize = 10;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Hierarchy {
    pub id: String,
    pub parent: String,
    pub levels: Option<Levels>,
    /// The source is a dimension that tracks the parent.
    pub history: bool,
    pub orphans: Orphans,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Levels {
    /// From the top.
    pub names: Vec<String>,
    pub label: Option<String>,
    /// The column with a node's level, from 1. With none, that is its depth.
    pub level: Option<String>,
    /// What stands in the levels below a node, and in those that its ancestors skip.
    pub ragged: Fill,
    pub skipped: Fill,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    /// The nearest node above.
    #[default]
    Repeat,
    Empty,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Orphans {
    #[default]
    Stop,
    Top,
}

/// A node and one that is above it, or itself, for some time.
#[derive(Clone, Copy)]
struct Pair {
    ancestor: Link,
    descendant: Row,
    depth: usize,
    is_top: bool,
    is_leaf: bool,
    from: i64,
    to: i64,
}

impl Hierarchy {
    /// The id and the parent, in a type that holds both.
    fn ends(&self, source: &Table) -> Result<[Column; 2]> {
        let [id, parent] = [named(source, &self.id)?, named(source, &self.parent)?].map(|at| &source.columns[at]);
        Ok([id, parent].map(|column| column.retyped(id.ty.widen(parent.ty))))
    }

    fn table(&self, source: &Table, site: &Site) -> Result<Table> {
        let like = |of: &str, name: &str, nullable| {
            Ok::<_, Error>(Column {
                name: name.to_owned(),
                nullable,
                generated: false,
                ..source.columns[named(source, of)?].clone()
            })
        };
        let (depth, is_leaf, names) =
            (required("depth", Type::Int32), required("is_leaf", Type::Bool), Names::default());
        let (mut columns, mut key) = match &self.levels {
            None => {
                let ends = [like(&self.id, ANCESTOR, false)?, like(&self.id, DESCENDANT, false)?];
                (
                    [&ends[..], &[depth, required("is_top", Type::Bool), is_leaf]].concat(),
                    vec![DESCENDANT.to_owned(), ANCESTOR.to_owned()],
                )
            }
            Some(levels) => {
                let mut columns = vec![like(&self.id, &self.id, false)?, depth, is_leaf];
                for name in &levels.names {
                    columns.push(like(&self.id, &format!("{name}_id"), true)?);
                    columns.extend(levels.label.as_ref().map(|label| like(label, name, true)).transpose()?);
                }
                (columns, vec![self.id.clone()])
            }
        };
        if self.history {
            columns.extend([required(&names.valid_from, Type::Instant), Column::new(&names.valid_to, Type::Instant)]);
            key.push(names.valid_from);
        }
        let table = Table { key, ..Table::new(site.to.clone(), columns) };
        check_names(&table, "give the levels other names").map(|()| table)
    }

    /// Gives `each` every node with its pairs and a hash of them. With `is_strict`, a tree that is broken now is an error.
    fn pairs(
        &self,
        held: &Held,
        ends: &[Column; 2],
        is_strict: bool,
        mut each: impl FnMut(u128, &[Pair], u64) -> Result<()>,
        hasher: &DefaultHashBuilder,
    ) -> Result<()> {
        let [starts, closes] = [Names::default().valid_from, Names::default().valid_to]
            .map(|name| self.history.then(|| held.values(&name)));
        let span = |row| {
            let time =
                |values: &Option<crate::model::held::Values>| values.as_ref().and_then(|values| values.number(row));
            (time(&starts).unwrap_or(i64::MIN), time(&closes).unwrap_or(i64::MAX))
        };
        let mut tree = Tree::new(held, &ends[0], &ends[1], span)?;
        let shown: Vec<_> = self
            .levels
            .iter()
            .flat_map(|levels| levels.label.iter().chain(&levels.level))
            .map(|name| held.values(name))
            .collect();
        let (mut path, mut pairs, mut orphans, mut duplicates) =
            (Vec::new(), Vec::<Pair>::new(), Vec::new(), Duplicates::default());
        let show = |name: &Column, row| held.values(&name.name).text(row).unwrap_or_default();
        for node in 0..tree.ids.len() as u32 {
            if tree.links(node).windows(2).any(|pair| pair[0].to > pair[1].from) {
                duplicates.add(held, &ends[..1], &Vec::from_iter(tree.links(node).iter().map(|link| link.row)));
                continue;
            }
            pairs.clear();
            // For each depth, the last pair.
            let mut last = Vec::<usize>::new();
            for at in 0..tree.links(node).len() {
                let link = tree.links(node)[at];
                let mut from = link.from;
                while from < link.to {
                    let ((end, until), (is_leaf, leaf_until)) =
                        (tree.walk(link, from, &mut path), tree.is_leaf(node, from));
                    match end {
                        End::TooDeep if is_strict => {
                            return Err(Error::failed(format!(
                                "{} is more than {MOST_DEPTH} levels deep",
                                held.show(&ends[..1], link.row)
                            )));
                        }
                        // The past cannot be mended, so a path that was broken then just ends there.
                        _ if !is_strict || until < i64::MAX => {}
                        End::Cycle(first) => {
                            let ids: Vec<_> = path[first..]
                                .iter()
                                .chain([&path[first]])
                                .take(SHOWN)
                                .map(|link| show(&ends[0], link.row))
                                .collect();
                            return Err(Error::failed(format!(
                                "the parents make a cycle: {}{}",
                                ids.join(" -> "),
                                if ids.len() == SHOWN { " ..." } else { "" }
                            )));
                        }
                        End::Orphan if path.len() == 1 && self.orphans == Orphans::Stop && leaf_until == i64::MAX => {
                            orphans.push(link.row)
                        }
                        _ => {}
                    }
                    let to = until.min(leaf_until);
                    for (depth, &ancestor) in path.iter().enumerate() {
                        let pair = Pair {
                            ancestor,
                            descendant: link.row,
                            depth,
                            is_top: depth + 1 == path.len(),
                            is_leaf,
                            from,
                            to,
                        };
                        let goes_on = |old: &&mut Pair| {
                            (old.to, old.ancestor.node, old.is_top, old.is_leaf)
                                == (from, ancestor.node, pair.is_top, is_leaf)
                        };
                        if let Some(old) = last.get(depth).map(|&at| &mut pairs[at]).filter(goes_on) {
                            old.to = to;
                            continue;
                        }
                        last.resize(last.len().max(depth + 1) * usize::from(self.history), 0);
                        last.get_mut(depth).into_iter().for_each(|last| *last = pairs.len());
                        pairs.push(pair);
                    }
                    from = to;
                }
            }
            let sum = pairs.iter().fold(0, |sum, pair| {
                let texts: Vec<_> = shown.iter().map(|values| values.text(pair.ancestor.row)).collect();
                hasher.hash_one((
                    sum,
                    tree.ids[pair.ancestor.node as usize],
                    pair.depth,
                    pair.is_top,
                    pair.is_leaf,
                    pair.from,
                    pair.to,
                    texts,
                ))
            });
            each(tree.ids[node as usize], &pairs, sum)?;
        }
        is_strict
            .then(|| {
                duplicates.refuse(&[]).map_err(|error| error.hint("a node has one parent; for several, use a `bridge`"))
            })
            .transpose()?;
        let error =
            Error::failed(format!("the parent is missing for {}", names::counted(orphans.len() as u64, "node")));
        let lines = orphans
            .iter()
            .take(SHOWN)
            .map(|&row| format!("{}: {} = {}", held.show(&ends[..1], row), ends[1].name, show(&ends[1], row)));
        if orphans.is_empty() {
            Ok(())
        } else {
            Err(lines.fold(error, Error::detail).hint("`orphans: top` makes each of them a top"))
        }
    }

    /// For each level, the node that stands there for the first of `pairs`.
    fn flatten(
        &self,
        levels: &Levels,
        held: &Held,
        numbered: Option<&crate::model::held::Values>,
        id: &Column,
        pairs: &[Pair],
        rows: &mut Vec<Option<Row>>,
    ) -> Result<()> {
        let (first, show) = (rows.len(), |row| held.show(std::slice::from_ref(id), row));
        for (depth, &Pair { ancestor: Link { row, .. }, .. }) in pairs.iter().rev().enumerate() {
            let level = numbered.map_or(Some(depth + 1), |values| values.text(row)?.parse().ok());
            let Some(level) = level.filter(|level| (rows.len() - first + 1..=levels.names.len()).contains(level))
            else {
                return Err(Error::failed(format!(
                    "{} is at no level between its parent's and `{}`",
                    show(row),
                    levels.names[levels.names.len() - 1]
                ))
                .hint("name more `levels`, or correct its `level`"));
            };
            rows.resize(
                first + level - 1,
                rows[first..].last().copied().flatten().filter(|_| levels.skipped == Fill::Repeat),
            );
            rows.push(Some(row));
        }
        rows.resize(first + levels.names.len(), Some(pairs[0].descendant).filter(|_| levels.ragged == Fill::Repeat));
        Ok(())
    }

    fn flush(
        &self,
        held: &Held,
        source: &Table,
        pairs: &mut Vec<Pair>,
        levels: &mut Vec<Option<Row>>,
        spool: &mut Spool,
    ) -> Result<()> {
        let id = &source.columns[source.require(&self.id)?];
        let of = |ty, value: &dyn Fn(&Pair) -> Option<i64>| numbers(ty, pairs.iter().map(value));
        let (descendants, depths) = (
            held.pick(id, pairs.iter().map(|pair| Some(pair.descendant)))?,
            of(Type::Int32, &|pair| Some(pair.depth as i64))?,
        );
        let is_leaf = of(Type::Bool, &|pair| Some(pair.is_leaf.into()))?;
        let mut arrays: Vec<ArrayRef> = match &self.levels {
            None => vec![
                held.pick(id, pairs.iter().map(|pair| Some(pair.ancestor.row)))?,
                descendants,
                depths,
                of(Type::Bool, &|pair| Some(pair.is_top.into()))?,
                is_leaf,
            ],
            Some(Levels { names, label, .. }) => {
                let own = [Some(id), label.as_ref().and_then(|label| source.column(label))];
                let each =
                    (0..names.len()).flat_map(|level| own.into_iter().flatten().map(move |column| (level, column)));
                let picked = each
                    .map(|(level, column)| held.pick(column, levels.iter().skip(level).step_by(names.len()).copied()));
                [descendants, depths, is_leaf].into_iter().map(Ok).chain(picked).collect::<Result<_>>()?
            }
        };
        if self.history {
            arrays.extend([
                of(Type::Instant, &|pair| Some(pair.from))?,
                of(Type::Instant, &|pair| Some(pair.to).filter(|&to| to < i64::MAX))?,
            ]);
        }
        pairs.clear();
        levels.clear();
        spool.push(Changes::inserts(RecordBatch::try_new(spool.table().schema(), arrays)?))
    }

    /// With `before`, only the rows of the nodes whose paths have changed.
    pub fn derive(&self, before: Option<&Spool>, rows: &Spool, site: &Site) -> Result<Rows> {
        let (source, hasher) = (rows.table(), DefaultHashBuilder::default());
        let (ends, mut spool) = (self.ends(source)?, site.spool(self.table(source, site)?));
        let level = self.levels.as_ref().and_then(|levels| levels.level.as_deref());
        level.map(|name| named(source, name)).transpose()?;
        let (old, mut known) = (before.map(|before| Held::of(&[before])).transpose()?, HashMap::new());
        if let Some(old) = &old {
            self.pairs(
                old,
                &ends,
                false,
                |id, pairs, sum| {
                    known.extend(pairs.first().map(|first| (id, (sum, first.descendant))));
                    Ok(())
                },
                &hasher,
            )?;
        }
        let held = Held::of(&[rows])?;
        let (numbered, mut pending, mut levels, mut changed) =
            (level.map(|name| held.values(name)), Vec::new(), Vec::new(), Vec::new());
        let take = |id, pairs: &[Pair], sum| {
            let (Some(last), false) = (pairs.last(), known.remove(&id).is_some_and(|(was, _)| was == sum)) else {
                return Ok(());
            };
            changed.extend(old.as_ref().map(|_| last.descendant));
            match &self.levels {
                Some(own) => self
                    .flatten(own, &held, numbered.as_ref(), &ends[0], pairs, &mut levels)
                    .map(|()| pending.push(*last))?,
                None => pending.extend(pairs),
            }
            if pending.len() < BATCH_ROWS {
                Ok(())
            } else {
                self.flush(&held, source, &mut pending, &mut levels, &mut spool)
            }
        };
        self.pairs(&held, &ends, !site.awaits_rows, take, &hasher)?;
        self.flush(&held, source, &mut pending, &mut levels, &mut spool)?;
        let Some(old) = old else { return Ok((spool, None)) };
        let id = source.project(&[source.require(&self.id)?]);
        let mut scope = site.spool(Table { key: vec![id.columns[0].name.clone()], ..id });
        held.copy(&changed, &mut scope)?;
        old.copy(&Vec::from_iter(known.into_values().map(|(_, row)| row)), &mut scope)?;
        scope.rename(&[(scope.table().key[0].clone(), spool.table().key[0].clone())]);
        Ok((spool, Some(scope)))
    }
}
