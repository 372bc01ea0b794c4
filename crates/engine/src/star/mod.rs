//! Runs the flows that load a warehouse's pattern. What to write is `deliver`'s to say.
//!
//! Facts write to their dimensions, and any run may key a fact again. So a model has a lock of its own, which is held
//! from the first read of its tables to their commit. A fact's is always taken before a dimension's.

mod basis;
mod keeper;
mod plan;
mod verify;
mod whole;

use std::cell::RefCell;
use std::time::Duration;

use towpath_core::{Error, OWN_PREFIX, Result, Severity, TableName, Transaction, Zone, names};
use towpath_deliver::model::{Incoming, Model, Provenance, Quality, Site, Star};
use towpath_ledger::TableReport;
use towpath_project::Flow;

pub use keeper::Origin;

use crate::capture::claim_all;
use crate::input::Dropped;
use crate::load::{Checkpoint, Committed, Day, Journal, Subject, describe_bad_rows};
use crate::{Engine, Refresh, RunOptions, Watcher};
use keeper::Keeper;

/// In place of a flow's name, for the checkpoints that come with no rows of its source.
pub const UPKEEP: &str = "_star";
const LOCK_PATIENCE: Duration = Duration::from_secs(3600);

pub struct Modelling<'a> {
    engine: &'a Engine,
    day: Day,
    options: &'a RunOptions,
    watcher: &'a dyn Watcher,
    /// Nothing is read or written, and `planned` gets the tables instead.
    planned: Option<RefCell<Vec<towpath_core::Table>>>,
    /// What the next commit of a source's rows carries with it, and what has been committed.
    origin: RefCell<Option<Origin>>,
    committed: RefCell<Vec<(TableName, Committed)>>,
}

fn model(flow: &Flow) -> &Model {
    flow.strategy.model().expect("only a flow with a model comes here")
}

impl<'a> Modelling<'a> {
    pub fn new(engine: &'a Engine, day: Day, options: &'a RunOptions, watcher: &'a dyn Watcher) -> Self {
        Self { engine, day, options, watcher, planned: None, origin: RefCell::default(), committed: RefCell::default() }
    }

    fn lock<T>(&self, flow: &Flow, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (target, name) = (self.engine.catalog.connector(&flow.to.connection)?, &flow.to.name);
        let name = name.sibling(format!("{OWN_PREFIX}star_{}", names::digest(&name.name)));
        let lock: Option<Box<dyn Transaction>> = claim_all(&*target, &[name], LOCK_PATIENCE)?;
        lock.as_ref().map_or_else(|| Err(Error::busy(flow.to.label())), |_| work())
    }

    /// A model as its main table has it.
    fn site<'s>(&'s self, flow: &'s Flow) -> Result<Site<'s>> {
        let (keeper, model, zone) = (Keeper { run: self, flow }, model(flow), Zone(self.engine.project.timezone));
        let main = model.main_table(&flow.to.name);
        let stars = keeper.stars(&main, &[&flow.name, UPKEEP])?;
        let star = stars.iter().flatten().flatten().max_by_key(|star| star.revision).cloned().unwrap_or_default();
        let (now, business_date) = (chrono::Utc::now().timestamp_micros(), self.day.date.to_epoch_days().into());
        let is_referenced = |other: &Flow| {
            other.strategy.model().is_some_and(|fact| fact.roles().iter().any(|role| role.flow == flow.name))
        };
        Ok(Site {
            store: Box::new(keeper),
            model,
            to: flow.to.name.clone(),
            star,
            zone,
            room: self.engine.resources.room.clone(),
            provenance: Provenance {
                flow: flow.name.clone(),
                source: flow.source_label(),
                run: self.options.run,
                project_version: self.engine.project.version.clone(),
                business_date,
                now,
                quality: Quality::default(),
                today: if self.options.is_dated { business_date } else { zone.day_of(now) },
            },
            is_blank: stars.is_none(),
            is_adopted: stars.is_some_and(|stars| stars[0].is_none()),
            is_thorough: false,
            is_forced: self.options.force,
            is_referenced: self.engine.project.flows.iter().any(is_referenced),
            awaits_values: false,
            awaits_rows: false,
            findings: None,
        })
    }

    /// The same, ready to be written. With `anew`, it is to lose its rows, unless it has done so in this run.
    fn open<'s>(&'s self, flow: &'s Flow, anew: bool) -> Result<Site<'s>> {
        let (mut site, keeper) = (self.site(flow)?, Keeper { run: self, flow });
        if site.provenance.business_date > site.zone.day_of(site.provenance.now)
            && !self.options.force
            && self.planned.is_none()
        {
            return Err(Error::usage(format!(
                "{} is in the future, and {} would keep that date",
                self.day.date,
                flow.to.label()
            ))
            .hint("--force loads it all the same"));
        }
        let (main, kind) = (site.model.main_table(&site.to), site.model.kind());
        // With no main table, the flow's own is replaced. A fact's events have not been lost for good. MySQL makes its
        // tables one by one before the commit, so a kill may leave an empty one.
        if let Some(own) = keeper.stars(&site.to, &[UPKEEP, &flow.name])?.filter(|_| site.is_blank && !anew)
            && !own.iter().flatten().any(|own| own.kind == kind && (own.is_first || site.model.dimension().is_none()))
            && keeper.has_rows(&site.to)?
        {
            return Err(Error::usage(format!(
                "{} exists, and {main} does not, so it is no whole {kind}",
                flow.to.label()
            ))
            .hint("load into another table, or start anew with --full-refresh --drop-history"));
        }
        if site.is_blank || (anew && site.star.emptied_by != self.options.started) {
            let (revision, emptied_by) = (site.star.revision, self.options.started);
            (site.star, site.is_blank, site.is_adopted) =
                (Star { revision, emptied_by, ..Star::default() }, true, false);
        }
        for name in site
            .model
            .side_tables(&site.to)
            .iter()
            .filter(|name| !site.is_adopted && !site.star.companions.contains_key(&name.name))
        {
            if keeper.stars(name, &[UPKEEP])?.is_some_and(|stars| stars[0].is_none()) && keeper.has_rows(name)? {
                return Err(Error::usage(format!(
                    "this {kind} would write {name}, which has rows that are not its own"
                ))
                .hint("give one of them another name"));
            }
        }
        let star = &mut site.star;
        if !["", kind].contains(&star.kind.as_str()) {
            return Err(Error::usage(format!("{} is a {}, and not a {kind}", flow.to.label(), star.kind))
                .hint("load into another table"));
        }
        let (reached, mut is_torn) = (star.revision, site.is_adopted);
        for name in site.model.companions(&site.to) {
            let stars = keeper.stars(&name, &[UPKEEP])?;
            let revision = stars.into_iter().flatten().flatten().next().map_or(0, |own| own.revision);
            is_torn |= star.companions.insert(name.name, revision).unwrap_or(0) != revision;
            star.revision = star.revision.max(revision);
        }
        let first_void = if site.is_blank { 1 } else { reached + 1 };
        star.void.extend((star.revision >= first_void && !site.is_adopted).then_some((first_void, star.revision)));
        if is_torn || site.is_blank {
            (star.life, star.is_torn) = (site.provenance.now.to_string(), !site.is_blank);
        }
        kind.clone_into(&mut star.kind);
        Ok(site)
    }

    /// Makes one commit of a source's rows. Returns the checkpoint of the main table.
    pub fn load(&self, flow: &Flow, mut incoming: Incoming, mut origin: Origin) -> Result<Checkpoint> {
        let (Dropped { filtered, merged }, cleaning) = (origin.dropped, origin.cleaning.clone());
        let (mut rows, journal, target) = (0, Journal::default(), flow.to.label());
        self.lock(flow, || {
            let mut site = self.open(flow, origin.is_anew)?;
            site.star.rename(&origin.renames);
            (site.awaits_values, site.awaits_rows) = (origin.awaits_values, origin.awaits_rows);
            site.star.basis = origin.basis.take();
            site.screen(&mut incoming).map_err(|error| error.about(&origin.label))?;
            let on_error = if origin.replayed.is_some() { Severity::Stop } else { flow.on_error.into() };
            for batch in incoming.rows.batches() {
                let batch = batch?.1;
                rows += batch.count();
                let failed = describe_bad_rows(
                    &batch,
                    incoming.rows.table(),
                    batch.flaws.iter().chain(&batch.warnings),
                    on_error,
                );
                journal.add(&failed)?;
                origin.rejected.extend(failed.into_iter().take(batch.flaws.len()));
            }
            journal.add_of_load(std::mem::take(&mut origin.breaches))?;
            let subject = Subject {
                flow,
                source: &origin.label,
                target: &target,
                rows: rows + merged,
                is_all: true,
                are_changes: origin.capture.is_some(),
            };
            journal.settle(&subject, self.watcher)?;
            let counts = journal.counts();
            let checks = counts
                .checks
                .into_keys()
                .filter(|(_, severity)| *severity != Severity::Merge)
                .map(|(name, _)| name)
                .collect();
            site.provenance.quality =
                Quality { rows_filtered: filtered, rows_merged: merged, rows_warned: counts.warned, checks };
            site.star.matched =
                origin.cleaning.as_ref().and_then(|cleaning| cleaning.matched()).unwrap_or(site.star.matched);
            let label = origin.label.clone();
            self.origin.replace(Some(origin));
            let is_its_own = |error: &Error| !error.message.contains(&flow.to.name.name);
            site.load(incoming).map_err(|error| if is_its_own(&error) { error.about(label) } else { error })
        })?;
        let mut committed = self.committed.borrow_mut();
        let (_, main) = committed.last_mut().expect("a load commits its main table last");
        let (report, rejected) = (&mut main.report, journal.counts().rejected);
        (report.rows_read, report.rows_loaded, report.rows_rejected) =
            (rows + filtered + merged, rows - rejected, rejected);
        (report.rows_filtered, report.rows_merged) = (filtered, merged);
        journal.fill(report, cleaning.map(|cleaning| cleaning.checks()).unwrap_or_default());
        journal.publish(self.watcher, flow, &target);
        Ok(main.checkpoint.clone())
    }

    /// Does what is due with no new rows. With `indexes`, it also builds the ones that are missing.
    /// `basis` is given if all that the source had at that [basis](Self::basis) has been loaded.
    pub fn tend(&self, flow: &Flow, indexes: bool, basis: Option<String>) -> Result<()> {
        self.lock(flow, || {
            let mut site = self.open(flow, false)?;
            if site.is_adopted || site.is_blank {
                return Ok(());
            }
            site.is_thorough = self.options.refresh != Refresh::None && site.star.emptied_by != self.options.started;
            let (revision, was) = (site.star.revision, std::mem::replace(&mut site.star.basis, basis));
            site.model.tend(&mut site)?;
            if site.star.revision == revision && site.star.basis.is_some() && site.star.basis != was {
                site.commit(Vec::new())?;
            }
            let target = self.engine.catalog.connector(&flow.to.connection)?;
            site.model
                .indexes(&site)
                .iter()
                .filter(|_| indexes)
                .try_for_each(|(table, columns)| target.index(table, columns))
        })
    }

    /// What has been committed to the flow's own tables since the last call. Its hidden ones count as its target.
    pub fn reports(&self, flow: &Flow, source: &str) -> Vec<TableReport> {
        let (mut totals, main) = (crate::capture::Totals::default(), model(flow).main_table(&flow.to.name));
        let blank = TableReport { source: source.to_owned(), target: flow.to.label(), ..TableReport::default() };
        totals.add(blank.clone());
        for (name, Committed { report, .. }) in self.committed.take() {
            let is_shown = name == flow.to.name || (name == main && !name.name.starts_with(OWN_PREFIX));
            let TableReport { target, rows_written, merged, notes, .. } = report.clone();
            if name == main {
                let notes = if is_shown { Vec::new() } else { notes.clone() };
                totals.add(TableReport {
                    source: blank.source.clone(),
                    target: blank.target.clone(),
                    rows_written: 0,
                    merged: None,
                    notes,
                    ..report
                });
            }
            if is_shown {
                totals.add(TableReport { target, rows_written, merged, notes, ..blank.clone() });
            }
        }
        totals.reports()
    }
}
