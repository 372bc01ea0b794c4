//! Has a target's table follow its source's columns. Each step is safe to repeat, as it comes before the commit.

use std::cell::OnceCell;

use towpath_capture::drift::{self, Known};
use towpath_capture::{Drift, infer_renames};
use towpath_core::{Alteration, Connector, ErrorKind, Mode, Result, Table, Transaction, Type};
use towpath_deliver::Load;
use towpath_project::{Flow, Location};

use super::Loading;
use crate::input::SOURCE;
use crate::jobs::Job;
use crate::reader::{InputReader, TargetReader};

/// A `copy` has no last run to compare with, and a file that is replaced takes any columns.
pub fn is_watched(flow: &Flow, target: &dyn Connector) -> bool {
    let is_made_anew = flow.strategy.load == Load::Replace && !target.replace_keeps_columns();
    !flow.name.is_empty() && !is_made_anew && flow.to.connection.location != Location::Standard
}

/// Renames a claimed table's columns. Also says whether all the new names were free.
pub fn rename_columns(
    flow: &Flow,
    transaction: &dyn Transaction,
    mut table: Table,
    renames: &[(String, String)],
) -> Result<(Table, bool)> {
    let mut are_free = true;
    for (from, to) in renames {
        let Some(from) = table.column(from).map(|column| column.name.clone()).filter(|from| from != to) else {
            continue;
        };
        if table.position(to).is_some_and(|taken| table.columns[taken].name != from) {
            are_free = false;
            continue;
        }
        let rename = [Alteration::Rename { from, to: to.clone() }];
        (flow.drift == Drift::Freeze).then(|| drift::refuse(&[], &table, &rename)).transpose()?;
        table = transaction.alter(&table, &rename)?;
    }
    Ok((table, are_free))
}

/// One table's drift, through all the attempts at it.
pub struct Drifting {
    pub existing: Option<Table>,
    pub known: Vec<Known>,
    pub done: Vec<Alteration>,
    /// Why some columns could not be widened.
    pub notes: Vec<String>,
    /// The table and the known columns before any but a rename.
    before: Option<Table>,
    first_known: Vec<Known>,
}

impl Drifting {
    pub fn start(loading: &Loading, job: &Job, existing: Option<&Table>, known: &[Known]) -> Result<Self> {
        let mut drifting = Self {
            existing: existing.cloned(),
            known: known.to_vec(),
            done: Vec::new(),
            notes: Vec::new(),
            before: None,
            first_known: Vec::new(),
        };
        match (&job.captured, existing) {
            (Some(captured), _) => drift::rename(&mut drifting.known, &captured.renames),
            (None, Some(existing)) if !known.is_empty() && is_watched(loading.flow, &**loading.target) => {
                let key = if job.strategy.key.is_empty() { job.input.table().key } else { job.strategy.key.clone() };
                let source = InputReader::new(&job.input, &key, loading.resources, loading.target.system());
                let target = TargetReader {
                    target: loading.target,
                    resources: loading.resources,
                    strategy: &job.strategy,
                    incoming: Table { name: job.target.clone(), key, ..job.input.table() },
                    label: job.target_label.clone(),
                    shard: None,
                    input: OnceCell::new(),
                };
                let incoming = job.shape(Some(existing), loading.day.date)?.delivery.table;
                let has_new = incoming.column_names().any(|name| existing.position(name).is_none());
                let own: Vec<_> = known
                    .iter()
                    .filter(|known| {
                        incoming.position(&known.name).is_none() || job.input.table().position(&known.name).is_some()
                    })
                    .cloned()
                    .collect();
                let renames = if has_new {
                    infer_renames(&own, &source, &target, job.strategy.keeps_only_the_present())?
                } else {
                    Vec::new()
                };
                drifting.existing =
                    Some(rename_columns(loading.flow, loading.transaction, existing.clone(), &renames)?.0);
                drift::rename(&mut drifting.known, &renames);
                drifting.done.extend(renames.into_iter().map(|(from, to)| Alteration::Rename { from, to }));
            }
            _ => {}
        }
        Ok(Self { before: drifting.existing.clone(), first_known: drifting.known.clone(), ..drifting })
    }

    pub fn follow(&mut self, loading: &Loading, incoming: &Table) -> Result<()> {
        let Some(existing) = self
            .existing
            .as_ref()
            .filter(|existing| !existing.columns.is_empty() && is_watched(loading.flow, &**loading.target))
        else {
            self.known = Known::all(incoming);
            return Ok(());
        };
        let (alterations, mut known) = drift::follow(&self.known, incoming, existing);
        (loading.flow.drift == Drift::Freeze)
            .then(|| drift::refuse(&self.known, incoming, &alterations))
            .transpose()?;
        match self.alter(loading, &alterations) {
            Err(error) if error.kind == ErrorKind::Refused => {}
            done => return done.map(|()| self.known = known),
        }
        // Most values still fit a column that stays narrow. It is known as before, so that each load tries again.
        for alteration in &alterations {
            match (self.alter(loading, std::slice::from_ref(alteration)), alteration) {
                (Err(error), Alteration::Widen(column)) if error.kind == ErrorKind::Refused => {
                    self.notes.push(format!("the table could not {alteration}: {}", error.message));
                    drift::keep(&mut known, &self.known, &column.name);
                }
                (done, _) => done?,
            }
        }
        self.known = known;
        Ok(())
    }

    fn alter(&mut self, loading: &Loading, alterations: &[Alteration]) -> Result<()> {
        if let Some(existing) = self.existing.as_mut().filter(|_| !alterations.is_empty()) {
            *existing = loading.transaction.alter(existing, alterations)?;
            self.done.extend_from_slice(alterations);
        }
        Ok(())
    }

    /// Why the rows that a commit of changes leaves alone may be wrong. With `is_whole`, it has compared them all.
    pub fn doubt(&self, job: &Job, is_whole: bool) -> Option<String> {
        let (before, is_known) =
            (self.before.as_ref()?, |name: &str| self.first_known.iter().any(|known| known.name == name));
        let why = |done: &Alteration| match done {
            // The target may spell the stored values otherwise than we do.
            Alteration::Widen(column)
                if column.ty == Type::Text && !before.column(&column.name)?.ty.is_carried_as_text() =>
            {
                Some(format!("`{}` has become text", column.name))
            }
            Alteration::Add(column) if !is_whole && is_known(&column.name) => {
                Some(format!("the target had lost `{}`", column.name))
            }
            _ => None,
        };
        let is_one_source =
            !is_whole && job.input.table().position(SOURCE).is_none() && job.captured.as_ref()?.mode != Mode::Replace;
        let is_back = |known: &&Known| {
            is_one_source
                && !job.is_two_way
                && !self.first_known.is_empty()
                && !is_known(&known.name)
                && before.position(&known.name).is_some()
        };
        self.done
            .iter()
            .find_map(why)
            .or_else(|| Some(format!("the target has earlier values of `{}`", self.known.iter().find(is_back)?.name)))
    }
}
