//! Cleans the changes of one commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use towpath_capture::{Keys, Reader, look_up};
use towpath_clean::{Cleaner, Pass};
use towpath_core::{Changes, Column, Result, Spool, Table, fit};
use towpath_deliver::fold;

use super::Cleaning;
use crate::resources::Failure;

/// How long the other tables that rules read, and their clock, are taken to stand still. A failure has them read again at once.
const STANDS_FOR: Duration = Duration::from_secs(5);

/// What the target has besides some rows.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// The rows are all that it is to have.
    Whole,
    /// With the keys that are known to have gone, in the target's columns.
    Part(Option<&'a Spool>),
}

/// Makes masked rows.
pub(super) type Work<'a> = &'a dyn Fn(&Cleaner, &Pass) -> Result<Spool>;

impl Cleaning {
    /// `key` is that of the result, and `target` has the rows that are stored.
    pub fn changes(&self, changes: &Spool, key: &[String], target: &dyn Reader, scope: Scope) -> Result<Spool> {
        let work = |cleaner: &Cleaner, pass: &Pass| {
            let (mut masked, all) =
                (Spool::new(cleaner.masked.clone(), changes.room()), Vec::from_iter(0..changes.batch_count()));
            for some in all.chunks(8 * self.engine.resources.threads()) {
                let cleaned = Failure::default().map(self.engine.resources.threads(), some, |&at| {
                    cleaner.mask(cleaner.work(changes.batch(at)?, pass)?)
                })?;
                cleaned.into_iter().try_for_each(|batch| masked.push(batch))?;
            }
            Ok(masked)
        };
        self.rework(changes.table(), &work, key, target, scope)
    }

    pub(super) fn rework(
        &self,
        input: &Table,
        work: Work<'_>,
        key: &[String],
        target: &dyn Reader,
        scope: Scope,
    ) -> Result<Spool> {
        let (started, has_queries) = (Instant::now(), !self.flow.rules.queries().is_empty());
        let renewed = |since: Duration| {
            self.cleaner.lock().take_if(|(_, made)| has_queries && started.saturating_duration_since(*made) > since);
            self.cleaner(input)
        };
        let once = |cleaner: &Cleaner| -> Result<Spool> {
            let mut rows = self.finished(cleaner, work(cleaner, &cleaner.start()?)?)?;
            rows.set_key(key.to_vec());
            Ok(rows)
        };
        let mut cleaner = renewed(STANDS_FOR)?;
        cleaner.forget();
        let mut rows: Spool = once(&cleaner)?;
        let has_failures = rows.batches().try_fold(false, |any, batch| {
            batch.map(|(_, batch)| any || batch.flaws.len() + batch.warnings.len() > 0)
        })?;
        // A code that is kept when it is unknown fails nothing.
        if has_failures
            || self
                .flow
                .rules
                .columns
                .values()
                .any(|rule| rule.lookup.is_some() && rule.otherwise == Some(towpath_clean::Else::Keep))
        {
            let earlier = std::mem::replace(&mut cleaner, renewed(Duration::ZERO)?);
            rows = if Arc::ptr_eq(&earlier, &cleaner) { rows } else { once(&cleaner)? };
        }
        // A row that is rejected keeps its stored value, which may then clash with another's.
        while learn_clashes(&cleaner, &rows, target, scope)? {
            rows = once(&cleaner)?;
        }
        Ok(rows)
    }
}

fn sound(batch: Changes) -> Result<Changes> {
    let is_sound = fit::sound_rows(batch.rows.num_rows(), &batch.flaws);
    let stays: Vec<_> = (0..is_sound.len())
        .map(|row| is_sound.value(row + usize::from(batch.mark(row).op == towpath_core::Op::Before)))
        .collect();
    batch.keep(|row| stays[row])
}

/// Whether any value that is to be unique would not be once the rows are loaded.
fn learn_clashes(cleaner: &Cleaner, rows: &Spool, target: &dyn Reader, scope: Scope) -> Result<bool> {
    let Some(uniques) = cleaner.unique_columns().ok().filter(|all| !all.is_empty()) else { return Ok(false) };
    let (table, mut pass, mut replaced) = (rows.table(), cleaner.start()?, HashSet::new());
    let (key, sound) = (table.project(&table.key_positions()).columns, rows.map(|_, batch| sound(batch))?);
    let live = if key.is_empty() { towpath_capture::without_removals(&sound)? } else { fold(&sound, false)?.rows };
    for changed in
        [&sound].into_iter().chain(if let Scope::Part(gone) = scope { gone } else { None }).filter(|_| !key.is_empty())
    {
        changed.batches().try_for_each(|batch| {
            fit::hash_as(&batch?.1.rows, changed.table(), &key).map(|hashes| replaced.extend(hashes))
        })?;
    }
    for (at, columns) in uniques.into_iter().enumerate() {
        let own = Table::new(table.name.clone(), columns);
        let see = |batch: Changes, of: &Table| cleaner.see_stored(at, &fit::conform(batch, of, &own)?.rows, &pass);
        live.batches().try_for_each(|batch| see(batch?.1, table))?;
        if matches!(scope, Scope::Whole) || own.column_names().any(|name| target.table().position(name).is_none()) {
            continue;
        }
        let more = key.iter().filter(|column| own.position(&column.name).is_none());
        let columns: Vec<Column> = own.columns.iter().chain(more).cloned().collect();
        let values = Keys::of(&live, &Vec::from_iter(own.column_names().map(str::to_owned)), Ok)?;
        let stored = look_up(
            target,
            &mut Spool::new(Table::new(table.name.clone(), columns), rows.room()),
            Some(&values),
            Default::default(),
        )?;
        for batch in stored.batches() {
            let batch = batch?.1;
            let hashes = if key.is_empty() { Vec::new() } else { fit::hash_as(&batch.rows, stored.table(), &key)? };
            see(batch.keep(|row| hashes.get(row).is_none_or(|hash| !replaced.contains(hash)))?, stored.table())?;
        }
    }
    cleaner.learn(&mut pass)
}
