//! A flow's `select` and rules on changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use towpath_core::{Error, Result, Spool, Table, TableName};
use towpath_ledger::TableReport;
use towpath_project::Flow;

use super::Run;
use super::members::source_column;
use super::tap::Tap;
use crate::Engine;
use crate::clean::{Cleaning, Scope};
use crate::input::{Feed, Input, Read, Reading, SOURCE};
use crate::load::{Journal, Subject};
use crate::query::Sql;
use crate::reader::TargetReader;

/// A follower reads its source whole for the checks of all the rows this often, or a tenth of the time if that is less.
const SURVEY_EVERY: Duration = Duration::from_secs(600);

/// The columns of a key on its way.
pub struct Carried {
    pub in_source: Vec<String>,
    /// After the `select`.
    pub selected: Vec<String>,
    pub in_target: Vec<String>,
    /// The rules leave its values as they are.
    pub is_exact: bool,
}

impl Engine {
    /// `wanted` names it in the target, or is empty for the table's own.
    pub(crate) fn carried(
        &self,
        flow: &Flow,
        sql: Option<&Sql>,
        mut table: Table,
        is_shard: bool,
        date: chrono::NaiveDate,
    ) -> Result<Carried> {
        let wanted: Vec<_> = flow.strategy.key.iter().filter(|name| !is_shard || *name != SOURCE).cloned().collect();
        table.key.retain(|name| !is_shard || name != SOURCE);
        table.columns.extend((is_shard && table.position(SOURCE).is_none()).then(source_column));
        let through_select = |wanted: &[String]| match sql {
            Some(sql) => self.carried_key(sql, table.clone(), wanted, date),
            None if wanted.is_empty() => Ok((table.key.clone(), table.key.clone())),
            None => wanted
                .iter()
                .map(|name| table.require(name).map(|at| table.columns[at].name.clone()).map(|own| (own.clone(), own)))
                .collect(),
        };
        let Some(cleaning) = self.cleaning(flow, &TableName::default(), date) else {
            return through_select(&wanted).map(|(in_source, selected)| Carried {
                in_source,
                in_target: selected.clone(),
                selected,
                is_exact: true,
            });
        };
        let empty = Input::one(Feed::spooled("input", Spool::new(table.clone(), &self.resources.room)));
        let selected = sql
            .map(|sql| self.query(sql, Some(empty.into()), date))
            .transpose()?
            .map_or(table.clone(), |query| query.table());
        let own = if wanted.is_empty() {
            through_select(&[])?.1
        } else {
            through_select(&[]).map(|key| key.1).unwrap_or_default()
        };
        let cleaner = cleaning.cleaner(&Table { key: own.clone(), ..selected })?;
        cleaner.unique_columns()?;
        let cursor =
            towpath_capture::Cursor::of(&flow.capture, self.project.timezone).filter(|_| !flow.capture.is_by_date());
        if let Some(name) = cleaner
            .hidden_columns()
            .into_iter()
            .find(|name| cursor.iter().flat_map(|own| &own.columns).any(|own| own.eq_ignore_ascii_case(name)))
        {
            return Err(Error::usage(format!("the checkpoint would have a value of `{name}`, which is masked"))
                .hint("capture by another column, or by `log` or `trigger`"));
        }
        let named = |name: &String| cleaner.output.column(name).map_or(name, |column| &column.name).clone();
        let in_target = if wanted.is_empty() { cleaner.output.key.clone() } else { wanted.iter().map(named).collect() };
        let (mut origins, is_exact) = cleaner.origins(&in_target)?;
        origins.retain(|name| name != SOURCE);
        if origins.is_empty() && (!own.is_empty() || !in_target.is_empty() || flow.rules.serial().is_some()) {
            return Err(Error::usage(format!(
                "on changes the rules must keep a key, and {} has none after them",
                table.name
            ))
            .hint("do not drop or split its columns, and mask them only by `hash`; or name others with `key`"));
        }
        let (in_source, selected) = if origins.is_empty() { Default::default() } else { through_select(&origins)? };
        Ok(Carried { in_source, selected, in_target, is_exact })
    }
}

impl Run<'_> {
    pub(super) fn cleaning(&self, target: &TableName) -> Option<Arc<Cleaning>> {
        self.cleanings
            .borrow_mut()
            .entry(target.clone())
            .or_insert_with(|| self.engine.cleaning(self.flow, target, self.day.date))
            .clone()
    }

    /// Whether the target's columns may be other than the source's.
    pub(super) fn reshapes(&self) -> bool {
        self.sql.is_some() || !self.flow.rules.columns.is_empty()
    }

    /// Makes the checks of the whole load, if they are due. Changes say nothing of that, so the source is read whole.
    pub(super) fn survey(&self) -> Result<()> {
        let started = Instant::now();
        if !self.flow.rules.surveys() || self.next_survey.get().is_some_and(|due| started < due) {
            return Ok(());
        }
        let date = if self.is_following { self.engine.default_date() } else { self.day.date };
        for job in self.engine.jobs(self.flow, date)? {
            let reading = Reading { columns: vec![0], workers: self.engine.resources.threads(), ..Reading::default() };
            while let Read::Revised = job.input.read_batches(&reading, |_| Ok(()))? {}
            let Some((surveyed, own)) = job.cleaning.as_ref().zip(self.cleaning(&job.target)) else { continue };
            let (journal, source) = (Journal::default(), &job.input.label);
            let target =
                if self.flow.strategy.model().is_some() { self.flow.to.label() } else { job.target_label.clone() };
            journal.add_of_load(surveyed.conclude(self.options, date)?)?;
            journal.settle(
                &Subject { flow: self.flow, source, target: &target, rows: 0, is_all: true, are_changes: true },
                self.watcher,
            )?;
            journal.publish(self.watcher, self.flow, &target);
            own.note_count(surveyed.count());
            let mut report = TableReport { source: source.clone(), target, ..TableReport::default() };
            journal.fill(&mut report, surveyed.checks());
            self.totals.borrow_mut().add(report);
        }
        self.next_survey.set(Some(Instant::now() + SURVEY_EVERY.max(10 * started.elapsed())));
        Ok(())
    }
}

impl Tap<'_> {
    /// The key that a member's rows have when they reach the rules.
    pub fn ruled_key(&self, at: usize) -> Vec<String> {
        let member = &self.members[at];
        let mut key = member.source.as_ref().map_or_else(|| self.selected_key(at), |source| source.ruled_key.clone());
        key.extend((member.is_shard && !key.is_empty()).then(|| SOURCE.to_owned()));
        key
    }

    /// From the source's columns to the target's.
    pub fn select(&self, at: usize, mut changes: Spool, scope: Scope) -> Result<Spool> {
        let (run, member) = (self.run, &self.members[at]);
        let (cleaning, mut key) = (run.cleaning(&member.target), self.ruled_key(at));
        if run.sql.is_some() || cleaning.is_some() {
            changes = self.labelled(at, changes)?;
        }
        if let Some(sql) = &run.sql {
            let own: Vec<_> = key.iter().filter(|name| !member.is_shard || *name != SOURCE).cloned().collect();
            let filtered;
            (changes, filtered) = run.engine.select_changes(sql, &changes, &own, self.is_mirror(), run.day.date)?;
            run.totals.borrow_mut().add(TableReport {
                rows_read: filtered,
                rows_filtered: filtered,
                ..self.report(member)
            });
        }
        let Some(cleaning) = cleaning else { return Ok(changes) };
        changes.set_key(key);
        key = self.selected_key(at);
        key.extend((member.is_shard && !key.is_empty()).then(|| SOURCE.to_owned()));
        let incoming = Table { key: key.clone(), ..cleaning.output(changes.table().clone()) };
        let target = TargetReader { shard: None, ..self.target_reader(at, &incoming) };
        let mut changes =
            cleaning.changes(&changes, &key, &target, if member.is_shard { Scope::Part(None) } else { scope })?;
        changes.set_key(self.selected_key(at));
        Ok(changes)
    }
}
