//! Publishes staged tables, in the order that their foreign keys allow.

use std::collections::HashSet;

use towpath_core::{Applied, ErrorKind, Mode, Result, Table, TableName};

use crate::statements::{Phase, Statements, Updating};
use crate::{Dialect, References, Session, checkpoints, definition};

/// A filled staging table, and what is to become of it.
pub struct Sealed {
    pub layout: Table,
    pub existing: Option<Table>,
    pub mode: Mode,
    pub staging: TableName,
    /// A staging table of the keys to delete.
    pub removals: Option<TableName>,
    pub references: References,
    /// Key columns in which the target may take for one what the source holds apart.
    pub folded_keys: Vec<String>,
    pub checkpoint: Option<(String, String)>,
    pub needs_checkpoint: bool,
    pub are_stored: bool,
}

impl Sealed {
    /// Whether the staging table itself becomes the target. A checkpoint must commit with that.
    pub fn is_renamed<D: Dialect>(&self) -> bool {
        self.existing.is_none()
            && !D::SYNTAX.stages_privately
            && (D::SYNTAX.transactional_ddl || self.checkpoint.is_none() || !self.needs_checkpoint)
    }
}

pub fn create_table<D: Dialect>(create: &str, name: &TableName, layout: &Table, with_key: bool) -> String {
    let mut parts: Vec<_> = layout.columns.iter().map(definition::<D>).collect();
    let key = layout.project(&layout.key_positions()).columns;
    let prefixes: Vec<_> = key.iter().map(|column| D::index_prefix(column, key.len())).collect();
    if with_key && prefixes.iter().any(Option::is_some) {
        let indexed = key.iter().zip(prefixes).map(|(column, prefix)| prefix.unwrap_or_else(|| D::quote(&column.name)));
        parts.push(format!("KEY ({})", indexed.collect::<Vec<_>>().join(", ")));
    } else if with_key && !key.is_empty() {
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
        let waits_for = |table: &Sealed, parent: &String| {
            *parent != table.layout.name.name && waiting.iter().any(|other| other.layout.name.name == *parent)
        };
        let ready =
            waiting.iter().position(|table| !table.references.parents.iter().any(|parent| waits_for(table, parent)));
        ordered.push(waiting.remove(ready.unwrap_or_default()));
    }
    ordered
}

/// What has to exist before the transaction starts. Each step is safe to repeat.
pub fn prepare<D: Dialect>(session: &mut D::Session, tables: &[Sealed], memo: Option<&TableName>) -> Result<()> {
    let mut schemas = HashSet::new();
    memo.filter(|memo| schemas.insert(&memo.schema)).map(|memo| checkpoints::create::<D>(session, memo)).transpose()?;
    for table in tables.iter().filter(|table| table.checkpoint.is_some()) {
        if schemas.insert(&table.layout.name.schema) {
            checkpoints::create::<D>(session, &table.layout.name)?;
        }
        if table.existing.is_none() {
            // Those of an earlier table of this name must not pass for the new one's.
            session.execute(&checkpoints::forget::<D>(&table.layout.name))?;
        }
        if table.existing.is_none() && !D::SYNTAX.transactional_ddl && !table.is_renamed::<D>() {
            session.execute(&create_table::<D>("CREATE TABLE", &table.layout.name, &table.layout, true))?;
        }
    }
    Ok(())
}

/// Changes every table inside the open transaction. `tables` has parents before their children.
pub fn apply<D: Dialect>(session: &mut D::Session, tables: &[Sealed], updating: Updating) -> Result<Vec<Applied>> {
    let plans = tables
        .iter()
        .map(|table| Statements::new::<D>(table, tables, updating).plan::<D>())
        .collect::<Result<Vec<_>>>()?;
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
        step.run(session, &mut applied[at]).map_err(|mut error| {
            if error.kind == ErrorKind::Duplicate && table.mode != Mode::Append {
error.hint = Some("if the source's values are unique, they clash only on their way from row to row: make the index deferrable, or not unique".to_owned());
}
            error.about(&table.layout.name)
        })?;
    }
    for (table, applied) in tables.iter().zip(&mut applied) {
        if !matches!(table.mode, Mode::Merge { .. }) {
            *applied = Applied::default();
        }
    }
    Ok(applied)
}
