//! A model's tables, as a load of no rows would make them.

use std::cell::RefCell;

use chrono::NaiveDate;
use towpath_core::{OWN_PREFIX, Result, Spool, Table};
use towpath_deliver::model::{Incoming, Site};
use towpath_project::Flow;

use super::Modelling;
use crate::jobs::Job;
use crate::load::Day;
use crate::plan::TablePlan;
use crate::watch::Unwatched;
use crate::{Engine, RunOptions};

impl Modelling<'_> {
    pub(super) fn rehearse<'s>(&'s self, flow: &'s Flow) -> Result<(Site<'s>, Job)> {
        let ((job, table), mut site) = (self.job(flow)?, self.open(flow, false)?);
        let mut incoming = Incoming::changes(Spool::new(table, &site.room), site.provenance.now);
        // A column that is new may be one renamed, which only its values tell.
        let is_renamed = site.star.source.key.iter().any(|name| incoming.rows.table().position(name).is_none());
        site.is_blank |= is_renamed;
        site.screen(&mut incoming)?;
        site.load(incoming)?;
        Ok((site, job))
    }
}

impl Engine {
    pub(crate) fn plan_model(&self, flow: &Flow, date: NaiveDate) -> Result<Vec<TablePlan>> {
        let options = RunOptions::on(date);
        let run = Modelling {
            planned: Some(RefCell::default()),
            ..Modelling::new(self, Day::only(date), &options, &Unwatched)
        };
        let (_, job) = run.rehearse(flow)?;
        let mut tables = run.planned.iter().flat_map(RefCell::take).collect::<Vec<_>>();
        tables.retain(|table| !table.name.name.starts_with(OWN_PREFIX));
        tables.sort_by_key(|table| table.name != flow.to.name);
        let plan = |table: Table| {
            let exists = self.catalog.describe(&flow.to.connection, &table.name)?.is_some();
            let estimated_rows = job.input.table().estimated_rows.filter(|_| table.name == job.target);
            let plan = TablePlan::new(
                &job.input.label,
                flow.to.connection.label(&table.name),
                exists,
                &Table { estimated_rows, notes: Vec::new(), ..table.clone() },
            );
            self.catalog.plan_table(&flow.to.connection, table);
            Ok(plan)
        };
        tables.into_iter().map(plan).collect()
    }
}
