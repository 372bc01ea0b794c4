//! The statements that move staged rows, and checkpoints, into their tables.

use towpath_core::{Applied, Column, Error, Mode, Result, Table, TableName, names};

use crate::{Dialect, References, Session, filter};

const CHECKPOINTS: &str = "_towpath_checkpoints";
const CHECKPOINTS_FORMAT: u32 = 1;

/// A filled staging table, and what is to become of it.
pub struct Sealed {
    pub layout: Table,
    pub existing: Option<Table>,
    pub mode: Mode,
    pub staging: TableName,
    pub references: References,
    /// Key columns in which the target may take for one what the source holds apart.
    pub folded_keys: Vec<String>,
    pub checkpoint: Option<(String, String)>,
}

impl Sealed {
    /// Whether the staging table itself becomes the target. A checkpoint must commit with that.
    pub fn is_renamed<D: Dialect>(&self) -> bool {
        self.existing.is_none()
            && !D::SYNTAX.stages_privately
            && (D::SYNTAX.transactional_ddl || self.checkpoint.is_none())
    }
}

pub fn create_table<D: Dialect>(create: &str, name: &TableName, layout: &Table, with_key: bool) -> String {
    let declare = |column: &Column| {
        let declared = column.declared_in(D::SYNTAX.system).unwrap_or_default();
        format!("{} {declared} {}NULL", D::quote(&column.name), if column.nullable { "" } else { "NOT " })
    };
    let mut parts: Vec<_> = layout.columns.iter().map(declare).collect();
    if with_key && !layout.key.is_empty() && layout.key_positions().iter().all(|&at| D::can_index(&layout.columns[at]))
    {
        parts.push(key_clause::<D>(layout));
    }
    format!("{create} {} ({}){}", D::table(name), parts.join(", "), D::SYNTAX.table_options)
}

/// A key with a part that may be NULL cannot be a primary key.
pub fn key_clause<D: Dialect>(layout: &Table) -> String {
    let is_nullable = layout.key_positions().iter().any(|&at| layout.columns[at].nullable);
    format!("{} ({})", if is_nullable { "UNIQUE" } else { "PRIMARY KEY" }, D::list(&layout.key))
}

/// Orders tables so that each follows those that its foreign keys refer to.
pub fn parents_first(mut waiting: Vec<Sealed>) -> Vec<Sealed> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let waits_for = |parent: &String| waiting.iter().any(|other| other.layout.name.name == *parent);
        let ready = waiting.iter().position(|table| !table.references.parents.iter().any(waits_for));
        ordered.push(waiting.remove(ready.unwrap_or_default()));
    }
    ordered
}

pub fn read_checkpoint<D: Dialect>(
    dialect: &D,
    session: &mut D::Session,
    name: &TableName,
    flow: &str,
) -> Result<Option<String>> {
    let checkpoints = name.sibling(CHECKPOINTS);
    if dialect.describe(session, &checkpoints)?.is_none() {
        return Ok(None);
    }
    let sql = format!(
        "SELECT format_version, state FROM {} WHERE id = {}",
        D::table(&checkpoints),
        checkpoint_id(name, flow)
    );
    match session.query(&sql)?.pop().as_deref() {
        Some([format, state]) if format.parse() == Ok(CHECKPOINTS_FORMAT) => Ok(Some(state.clone())),
        Some(_) => {
            Err(Error::failed(format!("the checkpoint of {name} is from a newer Towpath")).hint("upgrade Towpath"))
        }
        None => Ok(None),
    }
}

/// A hash, so that no collation or length limit can confuse two names.
fn checkpoint_id(name: &TableName, flow: &str) -> String {
    format!("'{}{}'", names::digest(&name.name), names::digest(flow))
}

/// What has to exist before the transaction starts. Each step is safe to repeat.
pub fn prepare<D: Dialect>(session: &mut D::Session, tables: &[Sealed]) -> Result<()> {
    for table in tables.iter().filter(|table| table.checkpoint.is_some()) {
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {} (id CHAR(32) PRIMARY KEY, table_name TEXT NOT NULL, flow TEXT NOT NULL, \
             format_version INTEGER NOT NULL, state TEXT NOT NULL){}",
            D::table(&table.layout.name.sibling(CHECKPOINTS)),
            D::SYNTAX.table_options
        );
        // Two runs may race to make it, and the loser then finds it there.
        session.execute(&sql).or_else(|_| session.execute(&sql))?;
        if table.existing.is_none() && !D::SYNTAX.transactional_ddl {
            session.execute(&create_table::<D>("CREATE TABLE", &table.layout.name, &table.layout, true))?;
        }
    }
    Ok(())
}

/// Changes every table inside the open transaction. `tables` has parents before their children.
pub fn apply<D: Dialect>(session: &mut D::Session, tables: &[Sealed]) -> Result<Vec<Applied>> {
    let plans = tables.iter().map(|table| Statements::new::<D>(table).plan::<D>()).collect::<Result<Vec<_>>>()?;
    let mut applied = vec![Applied::default(); tables.len()];
    let steps = |phase| {
        plans
            .iter()
            .enumerate()
            .map(move |(at, plan)| plan.iter().filter(move |step| step.phase == phase).map(move |step| (at, step)))
    };
    let ordered = steps(Phase::Clear)
        .rev()
        .flatten()
        .chain(steps(Phase::Fill).flatten())
        .chain(steps(Phase::Prune).rev().flatten());
    for (at, step) in ordered {
        let table = &tables[at];
        step.run(session, &mut applied[at]).map_err(|error| error.about(&table.layout.name))?;
    }
    for (table, applied) in tables.iter().zip(&mut applied) {
        if !matches!(table.mode, Mode::Merge { .. }) {
            *applied = Applied::default();
        }
    }
    Ok(applied)
}

/// Foreign keys set the order: children are cleared first, parents filled first and pruned last.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Clear,
    Fill,
    Prune,
}

enum Effect {
    Inserts,
    Updates,
    Deletes,
    Other,
    /// A query for a pair of different keys that the target takes for one.
    FindsFoldedKeys,
}

struct Step {
    phase: Phase,
    effect: Effect,
    sql: String,
}

impl Step {
    fn run(&self, session: &mut impl Session, applied: &mut Applied) -> Result<()> {
        match self.effect {
            Effect::Inserts => applied.inserted += session.execute(&self.sql)?,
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

struct Statements<'a> {
    table: &'a Sealed,
    target: String,
    staging: String,
    /// Each column, with its qualified names in the target and in the staging table.
    pairs: Vec<(&'a Column, String, String)>,
}

impl<'a> Statements<'a> {
    fn new<D: Dialect>(table: &'a Sealed) -> Self {
        let (target, staging) = (D::table(&table.layout.name), D::table(&table.staging));
        let pair = |column: &'a Column| {
            let name = D::quote(&column.name);
            (column, format!("{target}.{name}"), format!("{staging}.{name}"))
        };
        Self { table, pairs: table.layout.columns.iter().map(pair).collect(), target, staging }
    }

    fn is_key(&self, column: &Column) -> bool {
        self.table.layout.key.contains(&column.name)
    }

    fn same_key<D: Dialect>(&self) -> String {
        let equal = self.pairs.iter().filter(|(column, ..)| self.is_key(column)).map(|(column, a, b)| match D::SYNTAX
            .null_safe_equal
        {
            [before, between, after] if column.nullable => format!("{before}{a}{between}{b}{after}"),
            _ => format!("{a} = {b}"),
        });
        equal.collect::<Vec<_>>().join(" AND ")
    }

    /// The columns in which two rows with the same key can differ.
    fn changeable<D: Dialect>(&self) -> impl Iterator<Item = &(&'a Column, String, String)> {
        self.pairs.iter().filter(|(column, ..)| !self.is_key(column) || D::folds(column))
    }

    fn differs<D: Dialect>(&self) -> String {
        let differences = self.changeable::<D>().map(|(column, a, b)| D::differs(column, a, b));
        format!("({})", differences.chain(["1 = 0".to_owned()]).collect::<Vec<_>>().join(" OR "))
    }

    fn insert<D: Dialect>(&self, only_new: bool) -> Step {
        let Self { target, staging, .. } = self;
        let columns = D::list(self.table.layout.column_names());
        let mut sql =
            format!("INSERT INTO {target} ({columns}) {}SELECT {columns} FROM {staging}", D::SYNTAX.insert_option);
        if only_new {
            sql += &format!(" WHERE NOT EXISTS (SELECT 1 FROM {target} WHERE {})", self.same_key::<D>());
        }
        Step { phase: Phase::Fill, effect: Effect::Inserts, sql }
    }

    fn delete(&self, phase: Phase, condition: &str) -> Step {
        Step { phase, effect: Effect::Deletes, sql: format!("DELETE FROM {} WHERE {condition}", self.target) }
    }

    fn delete_unmatched(&self, phase: Phase, matching: &str) -> Step {
        self.delete(phase, &format!("NOT EXISTS (SELECT 1 FROM {} WHERE {matching})", self.staging))
    }

    fn merge<D: Dialect>(&self, delete_missing: bool) -> Vec<Step> {
        let Self { target, staging, .. } = self;
        let (same_key, mut steps) = (self.same_key::<D>(), Vec::new());
        if delete_missing {
            steps.push(self.delete_unmatched(
                if self.table.references.is_referenced { Phase::Prune } else { Phase::Clear },
                &same_key,
            ));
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
        if !set.is_empty() {
            let sql = match D::SYNTAX.updates_by_join {
                true => format!("UPDATE {target} JOIN {staging} ON {same_key} SET {set} WHERE {differs}"),
                false => format!("UPDATE {target} SET {set} FROM {staging} WHERE {same_key} AND {differs}"),
            };
            steps.push(Step { phase: Phase::Fill, effect: Effect::Updates, sql });
        }
        steps.push(self.insert::<D>(true));
        steps
    }

    /// Deletes and inserts, as TRUNCATE or a swap would show some readers an empty table or lose its views.
    fn replace<D: Dialect>(&self, existing: &Table) -> Result<Vec<Step>> {
        let layout = &self.table.layout;
        let is_keyed = !layout.key.is_empty()
            && layout.key.len() == existing.key.len()
            && layout.key.iter().all(|name| existing.key.contains(name));
        let is_whole = existing.columns.iter().filter(|column| !column.generated).count() == layout.columns.len();
        Ok(match (self.table.references.is_referenced, is_keyed) {
            // Deleting a row that stays would break or cascade into the rows that refer to it.
            (true, true) => self.merge::<D>(true),
            (true, false) => {
                let message =
                    format!("other tables refer to {}, so it can be replaced only by its primary key", layout.name);
                return Err(Error::failed(message).hint("load the key's columns too, and set `key` to them"));
            }
            (false, true) if is_whole => {
                let unchanged = format!("{} AND NOT {}", self.same_key::<D>(), self.differs::<D>());
                vec![self.delete_unmatched(Phase::Clear, &unchanged), self.insert::<D>(true)]
            }
            (false, _) => vec![self.delete(Phase::Clear, "1 = 1"), self.insert::<D>(false)],
        })
    }

    fn plan<D: Dialect>(&self) -> Result<Vec<Step>> {
        let Sealed { layout, existing, mode, checkpoint, .. } = self.table;
        let other = |sql| Step { phase: Phase::Fill, effect: Effect::Other, sql };
        let mut steps = match (existing, mode) {
            (None, _) if self.table.is_renamed::<D>() => Vec::new(),
            (None, _) if D::SYNTAX.transactional_ddl => {
                vec![other(create_table::<D>("CREATE TABLE", &layout.name, layout, true)), self.insert::<D>(false)]
            }
            (None, _) | (_, Mode::Append) => vec![self.insert::<D>(false)],
            (Some(existing), Mode::Replace) => self.replace::<D>(existing)?,
            (_, Mode::Merge { delete_missing }) => self.merge::<D>(*delete_missing),
            (_, Mode::Slice { column, value }) => {
                let (column, name, _) = &self.pairs[layout.require(column)?];
                vec![
                    self.delete(Phase::Clear, &format!("{name} = {}", filter::literal::<D>(column, value))),
                    self.insert::<D>(false),
                ]
            }
        };
        if let Some((flow, state)) = checkpoint {
            let (checkpoints, id) = (D::table(&layout.name.sibling(CHECKPOINTS)), checkpoint_id(&layout.name, flow));
            let [name, flow, state] = [&layout.name.name, flow, state].map(|text| D::string(text));
            steps.push(other(format!(
                "INSERT INTO {checkpoints} VALUES ({id}, {name}, {flow}, {CHECKPOINTS_FORMAT}, {state}) {} \
                 format_version = {CHECKPOINTS_FORMAT}, state = {state}",
                D::SYNTAX.on_same_id
            )));
        }
        Ok(steps)
    }
}
