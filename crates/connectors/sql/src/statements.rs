//! The statements that move one table's staged rows into it.

use towpath_core::{Applied, Column, ColumnView, Error, Mode, Result, text};

use crate::publish::{Sealed, create_table};
use crate::{Deletes, Dialect, Session, Syntax, checkpoints, filter};

/// Foreign keys set the order: children are cleared first, parents filled first and pruned last.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Clear,
    Fill,
    Prune,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Updating {
    InPlace,
    /// The changed rows are deleted first where nothing is lost by that, so that they can swap unique values.
    ByInsert,
}

enum Effect {
    Inserts,
    /// The rows that count as updated are among them.
    InsertsAgain,
    Updates,
    Deletes,
    Other,
    /// A query for a pair of different keys that the target takes for one.
    FindsFoldedKeys,
}

pub struct Step {
    pub phase: Phase,
    effect: Effect,
    sql: String,
}

impl Step {
    pub fn run(&self, session: &mut impl Session, applied: &mut Applied) -> Result<()> {
        match self.effect {
            Effect::Inserts => applied.inserted += session.execute(&self.sql)?,
            Effect::InsertsAgain => applied.inserted += session.execute(&self.sql)?.saturating_sub(applied.updated),
            Effect::Updates => applied.updated += session.execute(&self.sql)?,
            Effect::Deletes => applied.deleted += session.execute(&self.sql)?,
            Effect::Other => drop(session.execute(&self.sql)?),
            Effect::FindsFoldedKeys => {
                if let Some([stored, incoming]) = session.query(&self.sql)?.pop().as_deref() {
                    let message =
                        format!("the key's collation takes '{incoming}' for '{stored}', which is another key");
                    return Err(Error::failed(message).hint("give the key column a binary collation that does not pad"));
                }
            }
        }
        Ok(())
    }
}

/// The condition that two values of a key's column are the same, as the server sees it.
fn equal<D: Dialect>(column: &Column, a: &str, b: &str) -> String {
    let [before, between, after] = if column.nullable { D::SYNTAX.null_safe_equal } else { ["", " = ", ""] };
    format!("{before}{a}{between}{b}{after}")
}

pub struct Statements<'a> {
    table: &'a Sealed,
    target: String,
    staging: String,
    /// Rows that refer to this table may be pointed elsewhere by the same commit, so its deletes come last.
    has_moving_children: bool,
    updating: Updating,
    /// Each column, with its qualified names in the target and in the staging table.
    pairs: Vec<(&'a Column, String, String)>,
}

impl<'a> Statements<'a> {
    /// `all` are the tables of the commit.
    pub fn new<D: Dialect>(table: &'a Sealed, all: &[Sealed], updating: Updating) -> Self {
        let is_updated = |child: &&Sealed| child.references.is_referenced || matches!(child.mode, Mode::Merge { .. });
        let has_moving_children = table.references.is_referenced
            && all.iter().filter(is_updated).any(|child| child.references.parents.contains(&table.layout.name.name));
        let (target, staging) = (D::table(&table.layout.name), D::table(&table.staging));
        let pair = |column: &'a Column| {
            let name = D::quote(&column.name);
            (column, format!("{target}.{name}"), format!("{staging}.{name}"))
        };
        Self {
            table,
            pairs: table.layout.columns.iter().map(pair).collect(),
            target,
            staging,
            has_moving_children,
            updating,
        }
    }

    fn is_key(&self, column: &Column) -> bool {
        self.table.layout.key.contains(&column.name)
    }

    fn same_key<D: Dialect>(&self) -> String {
        self.same_key_in::<D>(&self.target)
    }

    /// The condition that a row of `stored`, which has the target's columns, has a staged row's key.
    fn same_key_in<D: Dialect>(&self, stored: &str) -> String {
        let keys = self.pairs.iter().filter(|(column, ..)| self.is_key(column));
        keys.map(|(column, _, staged)| equal::<D>(column, &format!("{stored}.{}", D::quote(&column.name)), staged))
            .collect::<Vec<_>>()
            .join(" AND ")
    }

    /// Whether the load's key is the target's primary key.
    fn is_keyed(&self) -> bool {
        let (key, primary) =
            (&self.table.layout.key, self.table.existing.as_ref().map_or(&[][..], |existing| &existing.key));
        !key.is_empty() && key.len() == primary.len() && key.iter().all(|name| primary.contains(name))
    }

    /// Whether the load has a value for every column of the target.
    fn is_whole(&self) -> bool {
        let columns = self.table.existing.iter().flat_map(|existing| &existing.columns);
        columns.filter(|column| !column.generated).count() == self.pairs.len()
    }

    /// The columns in which two rows with the same key can differ.
    fn changeable<D: Dialect>(&self) -> impl Iterator<Item = &(&'a Column, String, String)> {
        self.pairs.iter().filter(|(column, ..)| !self.is_key(column) || D::folds(column))
    }

    fn differs<D: Dialect>(&self) -> String {
        let differences = self.changeable::<D>().map(|(column, a, b)| D::differs(column, a, b));
        filter::joined(&differences.collect::<Vec<_>>(), " OR ").unwrap_or("1 = 0".to_owned())
    }

    fn insert<D: Dialect>(&self, only_new: bool) -> Step {
        let Self { target, staging, .. } = self;
        let columns = D::list(self.table.layout.column_names());
        let staged = self.pairs.iter().map(|(.., staged)| staged.as_str()).collect::<Vec<_>>().join(", ");
        let Syntax { never_skip, insert_option, .. } = D::SYNTAX;
        let mut sql =
            format!("INSERT{never_skip} INTO {target} ({columns}) {insert_option}SELECT {staged} FROM {staging}");
        if only_new && self.is_keyed() {
            sql += &format!(" WHERE NOT EXISTS (SELECT 1 FROM {target} WHERE {})", self.same_key::<D>());
        } else if only_new {
            // The key may have no index. Some servers would then search the whole table for each row, but index a subquery.
            let (key, same_key) = (D::list(&self.table.layout.key), self.same_key_in::<D>("known"));
            sql += &format!(
                " LEFT JOIN (SELECT DISTINCT {key}, 1 AS _towpath_found FROM {target}) known ON {same_key} WHERE _towpath_found IS NULL"
            );
        }
        Step { phase: Phase::Fill, effect: Effect::Inserts, sql }
    }

    fn delete(&self, phase: Phase, condition: &str) -> Step {
        Step { phase, effect: Effect::Deletes, sql: format!("DELETE FROM {} WHERE {condition}", self.target) }
    }

    fn delete_unmatched(&self, phase: Phase, matching: &str) -> Step {
        self.delete(phase, &format!("NOT EXISTS (SELECT 1 FROM {} WHERE {matching})", self.staging))
    }

    /// Deletes the rows whose keys are in the table `removals`.
    fn remove<D: Dialect>(&self, removals: &str) -> Step {
        let (target, phase) = (&self.target, if self.has_moving_children { Phase::Prune } else { Phase::Clear });
        let keys = self.pairs.iter().filter(|(column, ..)| self.is_key(column));
        let same = keys.clone().map(|(column, stored, _)| {
            let removed = format!("{removals}.{}", D::quote(&column.name));
            // A key that has only changed its case is another key.
            let exactly = if D::folds(column) {
                format!(" AND NOT ({})", D::differs(column, stored, &removed))
            } else {
                String::new()
            };
            let spellings =
                D::other_spellings(column, &removed).into_iter().map(|spelling| format!(" OR {stored} = {spelling}"));
            format!("({}{exactly}{})", equal::<D>(column, stored, &removed), spellings.collect::<String>())
        });
        let same = same.collect::<Vec<_>>().join(" AND ");
        let sql = match D::SYNTAX.deletes {
            Deletes::Joined => format!("DELETE {target} FROM {removals} STRAIGHT_JOIN {target} ON {same}"),
            Deletes::Using => format!("DELETE FROM {target} USING {removals} WHERE {same}"),
            Deletes::ByKey => {
                let stored = keys.map(|(_, stored, _)| stored.as_str()).collect::<Vec<_>>().join(", ");
                let row = if self.is_keyed() { stored } else { format!("{target}.rowid") };
                format!("DELETE FROM {target} WHERE ({row}) IN (SELECT {row} FROM {removals} JOIN {target} ON {same})")
            }
        };
        Step { phase, effect: Effect::Deletes, sql }
    }

    fn merge<D: Dialect>(&self, delete_missing: bool) -> Vec<Step> {
        let Self { target, staging, .. } = self;
        let same_key = self.same_key::<D>();
        let mut steps =
            Vec::from_iter(self.table.removals.as_ref().map(|removals| self.remove::<D>(&D::table(removals))));
        for (column, stored, incoming) in self.pairs.iter().filter(|(column, ..)| self.is_key(column)) {
            steps.extend(D::other_spellings(column, incoming).into_iter().map(|spelling| {
                let name = D::quote(&column.name);
                let sql = format!(
                    "UPDATE {staging} SET {name} = {spelling} WHERE {spelling} IN (SELECT {stored} FROM {target})"
                );
                Step { phase: Phase::Clear, effect: Effect::Other, sql }
            }));
        }
        if delete_missing {
            steps.push(
                self.delete_unmatched(if self.has_moving_children { Phase::Prune } else { Phase::Clear }, &same_key),
            );
        } else {
            let folded = self.pairs.iter().filter(|(column, ..)| self.table.folded_keys.contains(&column.name));
            steps.extend(folded.map(|(column, a, b)| Step {
                phase: Phase::Fill,
                effect: Effect::FindsFoldedKeys,
                sql: format!(
                    "SELECT {a}, {b} FROM {staging} JOIN {target} ON {same_key} WHERE {} LIMIT 1",
                    D::differs(column, a, b)
                ),
            }));
        }
        let assign = |(column, a, b): &(&Column, String, String)| {
            format!("{} = {b}", if D::SYNTAX.updates_by_join { a.clone() } else { D::quote(&column.name) })
        };
        let (set, differs) = (self.changeable::<D>().map(assign).collect::<Vec<_>>().join(", "), self.differs::<D>());
        if self.updating == Updating::ByInsert && self.is_whole() && !self.table.references.is_referenced {
            let changed =
                self.delete(Phase::Fill, &format!("EXISTS (SELECT 1 FROM {staging} WHERE {same_key} AND {differs})"));
            steps.extend([
                Step { effect: Effect::Updates, ..changed },
                Step { effect: Effect::InsertsAgain, ..self.insert::<D>(true) },
            ]);
            return steps;
        }
        if !set.is_empty() {
            let sql = match D::SYNTAX.updates_by_join {
                true => format!("UPDATE {target} JOIN {staging} ON {same_key} SET {set} WHERE {differs}"),
                false => format!(
                    "UPDATE{} {target} SET {set} FROM {staging} WHERE {same_key} AND {differs}",
                    D::SYNTAX.never_skip
                ),
            };
            steps.push(Step { phase: Phase::Fill, effect: Effect::Updates, sql });
        }
        if self.table.are_stored {
            return steps;
        }
        // A subquery of long text cannot be indexed either. Taking the known rows out of the staging table uses its index.
        let sifts = D::SYNTAX.updates_by_join && !self.is_keyed() && !self.has_moving_children;
        let sql = format!("DELETE {staging} FROM {staging} JOIN {target} ON {same_key}");
        steps.extend(sifts.then_some(Step { phase: Phase::Fill, effect: Effect::Other, sql }));
        steps.push(self.insert::<D>(!sifts));
        steps
    }

    /// Deletes and inserts, as TRUNCATE or a swap would show some readers an empty table or lose its views.
    fn replace<D: Dialect>(&self) -> Result<Vec<Step>> {
        let layout = &self.table.layout;

        Ok(match (self.table.references.is_referenced, self.is_keyed()) {
            // Deleting a row that stays would break or cascade into the rows that refer to it.
            (true, true) => self.merge::<D>(true),
            (true, false) => {
                let message =
                    format!("other tables refer to {}, so it can be replaced only by its primary key", layout.name);
                return Err(Error::failed(message).hint("load the key's columns too, and set `key` to them"));
            }
            (false, true) if self.is_whole() => {
                let unchanged = format!("{} AND NOT {}", self.same_key::<D>(), self.differs::<D>());
                vec![self.delete_unmatched(Phase::Clear, &unchanged), self.insert::<D>(true)]
            }
            (false, _) => vec![self.delete(Phase::Clear, "1 = 1"), self.insert::<D>(false)],
        })
    }

    pub fn plan<D: Dialect>(&self) -> Result<Vec<Step>> {
        let Sealed { layout, existing, mode, checkpoint, .. } = self.table;
        let other = |sql| Step { phase: Phase::Fill, effect: Effect::Other, sql };
        let mut steps = match (existing, mode) {
            (None, _) if self.table.is_renamed::<D>() => Vec::new(),
            (None, _) if D::SYNTAX.transactional_ddl => {
                // With no list of columns, SQLite copies the rows as they are stored.
                let sql = format!("INSERT INTO {} SELECT * FROM {}", self.target, self.staging);
                let insert = Step { phase: Phase::Fill, effect: Effect::Inserts, sql };
                vec![other(create_table::<D>("CREATE TABLE", &layout.name, layout, true)), insert]
            }
            (None, _) | (_, Mode::Append) => vec![self.insert::<D>(false)],
            (_, Mode::Replace) => self.replace::<D>()?,
            (_, Mode::Merge { delete_missing }) => self.merge::<D>(*delete_missing),
            (_, mode) => {
                let (column, values) = mode.replaced().unwrap_or_default();
                let (column, name, _) = &self.pairs[layout.require(column)?];
                // SQLite compares dates as text, so a value is spelled as this column's are.
                let literal = |value: &String| {
                    let value = ColumnView::new(&text::repeated(Some(value), column.ty, 1)?, column.ty).text(0);
                    Ok(filter::literal::<D>(column, &value.unwrap_or_default()))
                };
                let literals = values.iter().map(literal).collect::<Result<Vec<_>>>()?.join(", ");
                vec![self.delete(Phase::Clear, &format!("{name} IN ({literals})")), self.insert::<D>(false)]
            }
        };
        steps
            .extend(checkpoint.as_ref().map(|(flow, state)| other(checkpoints::write::<D>(&layout.name, flow, state))));
        Ok(steps)
    }
}
