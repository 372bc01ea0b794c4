//! Plays the binlog's statements on the followed tables.

use towpath_core::{Commit, Event, Position, Result, Sink};

use super::charsets::Charsets;
use super::layout::Layout;
use super::server::lost;
use super::tables::Tables;
use crate::ddl::{self, Clause, Name, Statement, Token, Tokens};
use crate::packets::garbled;

/// Returns the session's database, the text and its tokens. `held` is whether a backslash escapes, the client's
/// collation, the database with a NUL after it, and the text.
pub fn read_statement(held: &[u8], charsets: &mut Charsets) -> Result<(String, String, Vec<Token>)> {
    let (&[has_escapes, low, high], rest) = held.split_first_chunk().ok_or_else(garbled)?;
    let (database, text) = rest.split_at(rest.iter().position(|&byte| byte == 0).ok_or_else(garbled)?);
    let text = charsets.statement(&text[1..], u16::from_le_bytes([low, high]))?;
    let tokens = ddl::tokenize(&text, has_escapes == 1);
    Ok((String::from_utf8_lossy(database).into_owned(), text, tokens))
}

impl Tables<'_> {
    pub fn apply_statement(&mut self, held: &[u8], commit: Commit, each: Sink<'_>) -> Result<()> {
        let (database, _, tokens) = read_statement(held, &mut self.charsets)?;
        let database = self.folded((database, String::new())).0;
        let (tokens, position) = (Tokens(&tokens), commit.position);
        // The followed tables in whose databases it may work, and of those the ones that it names.
        let is_near = |name: &Name| name.0 == database || tokens.mentions(&name.0);
        let near: Vec<_> = (0..self.tracked.len())
            .filter(|&at| self.tracked[at].wants(position) && is_near(&self.tracked[at].full_name))
            .collect();
        let named: Vec<_> = near.iter().copied().filter(|&at| tokens.mentions(&self.tracked[at].full_name.1)).collect();
        let stale = |tables: &[usize], why: &str, each: Sink<'_>| {
            tables.iter().try_for_each(|&at| each(at, Event::Stale(why.to_owned())))
        };

        match Statement::parse(tokens, &database) {
            None => named.iter().try_for_each(|&at| self.lose(at, "a statement has changed it in a way that Towpath cannot read", position, each)),
            Some(Statement::Other) => Ok(()),
            Some(Statement::Writes) => match named.first() {
                Some(&at) => Err(lost(format!("a session has written {} with binlog_format = STATEMENT or MIXED, so the binlog lacks its rows", self.tracked[at].name))
                    .hint("have every session log rows (those that are open keep the old setting), and run with --full-refresh")),
                None => stale(&near, "a statement was logged without its rows, and may have reached it by a trigger or a view", each),
            },
            Some(Statement::Truncate(table)) => self.followed(table, position).map_or(Ok(()), |at| {
                each(at, self.tracked[at].builder.erasure(None, commit))
            }),
            Some(Statement::Create { table, like, clauses }) => self.create(table, like, &clauses, position, each),
            Some(Statement::Alter { table, clauses, new_name }) => {
                let table = self.folded(table);
                if clauses.iter().any(|clause| matches!(clause, Clause::ChangesRows)) && !tokens.has("references") {
                    stale(&named, "a partition or a foreign key has changed", each)?;
                }
                self.alter(&table, &clauses, position, each)?;
                new_name.map_or(Ok(()), |new_name| self.rename(vec![(table, new_name)], position, each))
            }
            Some(Statement::Rename(pairs)) => self.rename(pairs, position, each),
            Some(Statement::Drop(tables)) => tables.into_iter().try_for_each(|table| {
                self.shadows.remove(&table);
                self.followed(table, position).map_or(Ok(()), |at| self.lose(at, "it was dropped", position, each))
            }),
            Some(Statement::DropDatabase(name)) => {
                let within: Vec<_> = near.into_iter().filter(|&at| self.tracked[at].full_name.0 == name).collect();
                within.into_iter().try_for_each(|at| self.lose(at, "its database was dropped", position, each))
            }
        }
    }

    fn followed(&self, table: Name, position: Position) -> Option<usize> {
        self.place_of(&self.folded(table)).filter(|&at| self.tracked[at].wants(position))
    }

    /// Whether a change of a table is already in the layout that was assumed for it.
    fn is_foreseen(&self, at: usize, position: Position) -> Result<bool> {
        let table = &self.tracked[at];
        if table.is_assumed(position) && table.has_had_rows {
            Err(table.unknown_before_start())
        } else {
            Ok(table.is_assumed(position))
        }
    }

    fn lose(&mut self, at: usize, why: &str, position: Position, each: Sink<'_>) -> Result<()> {
        if self.is_foreseen(at, position)? { Ok(()) } else { self.tracked[at].lose(why, &mut |event| each(at, event)) }
    }

    fn layout_of(&self, table: &Name, position: Position) -> Option<Layout> {
        let followed = self.followed(table.clone(), position).map(|at| &self.tracked[at].layout);
        followed
            .or(self.shadows.get(table))
            .filter(|layout| layout.assumed_until.is_none_or(|until| until < position))
            .cloned()
    }

    fn create(
        &mut self,
        table: Name,
        like: Option<Name>,
        clauses: &[Clause],
        position: Position,
        each: Sink<'_>,
    ) -> Result<()> {
        let table = self.folded(table);
        // A copy that is made to be altered and swapped in has its table's name within its own.
        let is_model = |name: &Name| name.0 == table.0 && table.1.contains(&name.1);
        let model =
            self.tracked.iter().filter(|model| is_model(&model.full_name)).max_by_key(|model| model.full_name.1.len());
        let layout = match (like, model) {
            (Some(like), _) => self.layout_of(&self.folded(like), position),
            (None, Some(model)) => {
                let mut layout = Layout { collation: model.layout.collation.clone(), ..Layout::default() }
                    .altered(clauses, &self.charsets)?
                    .0;
                layout.match_ids(&model.layout);
                Some(layout)
            }
            (None, None) => None,
        };
        match (self.followed(table.clone(), position), layout) {
            // Any other CREATE of a table that is there had IF NOT EXISTS, or else OR REPLACE.
            (Some(at), _) if !self.tracked[at].is_assumed(position) => {
                each(at, Event::Stale("it may have been replaced".to_owned()))
            }
            (Some(at), Some(layout)) if self.is_foreseen(at, position)? => {
                let layout = Layout { key: self.tracked[at].layout.key.clone(), ..layout };
                self.tracked[at].change_to(layout, &mut |event| each(at, event))
            }
            (_, layout) => {
                self.shadows.remove(&table);
                self.shadows.extend(layout.map(|layout| (table, layout)));
                Ok(())
            }
        }
    }

    fn alter(&mut self, table: &Name, clauses: &[Clause], position: Position, each: Sink<'_>) -> Result<()> {
        if let Some(shadow) = self.shadows.get_mut(table) {
            *shadow = shadow.altered(clauses, &self.charsets)?.0;
        }
        if clauses.is_empty() {
            return Ok(());
        }
        // Which rows a parent's deletes reach is judged by today's catalog, which may not have held before this.
        let children: Vec<_> =
            self.watches.iter().filter(|watch| watch.cascade.parent == *table).map(|watch| watch.child).collect();
        let moves_columns = |clause: &Clause| match clause {
            Clause::Add(definition) | Clause::Change(_, definition) => definition.place.is_some(),
            clause => matches!(clause, Clause::Drop(_) | Clause::ChangesRows),
        };
        for &child in
            children.iter().filter(|&&child| self.tracked[child].wants(position) && clauses.iter().any(moves_columns))
        {
            each(child, Event::Stale(format!("its parent {} was altered", table.1)))?;
        }
        let followed = self.followed(table.clone(), position);
        if let Some(at) = followed
            && !self.is_foreseen(at, position)?
        {
            let (layout, changes_rows) = self.tracked[at].layout.altered(clauses, &self.charsets)?;
            self.tracked[at].change_to(layout, &mut |event| each(at, event))?;
            changes_rows
                .then(|| each(at, Event::Stale("an ALTER TABLE has changed its rows".to_owned())))
                .transpose()?;
        }
        let has_cascades = |at| {
            self.watches.iter().any(|watch| watch.child == at)
                || clauses.iter().any(|clause| matches!(clause, Clause::ChangesRows))
        };
        if !children.is_empty() || followed.is_some_and(has_cascades) { self.watch_parents() } else { Ok(()) }
    }

    fn rename(&mut self, pairs: Vec<(Name, Name)>, position: Position, each: Sink<'_>) -> Result<()> {
        // The layout that each name ends with, if it is known.
        let mut moved = Vec::<(Name, Option<Layout>)>::new();
        for (from, to) in pairs {
            let (from, to) = (self.folded(from), self.folded(to));
            let layout = moved
                .iter()
                .rfind(|(name, _)| *name == from)
                .map_or_else(|| self.layout_of(&from, position), |(_, layout)| layout.clone());
            moved.retain(|(name, _)| *name != from && *name != to);
            moved.extend([(from, None), (to, layout)]);
        }
        let has_parent = moved.iter().any(|(name, _)| self.watches.iter().any(|watch| watch.cascade.parent == *name));
        for (name, layout) in moved {
            self.shadows.remove(&name);
            match (self.followed(name.clone(), position), layout) {
                (Some(at), Some(layout)) if !self.is_foreseen(at, position)? => {
                    self.tracked[at].change_to(layout, &mut |event| each(at, event))?;
                    each(at, Event::Stale("another table has taken its name".to_owned()))?;
                }
                (Some(at), _) => {
                    self.lose(at, "it was renamed, or another table has taken its name", position, each)?
                }
                (None, layout) => self.shadows.extend(layout.map(|layout| (name, layout))),
            }
        }
        if has_parent { self.watch_parents() } else { Ok(()) }
    }
}
