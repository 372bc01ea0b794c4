//! A model is right if loading its source again would change nothing, and its own rules hold.

use chrono::NaiveDate;
use towpath_core::{Error, Result, Spool, Table};
use towpath_deliver::model::Finding;
use towpath_project::Flow;

use super::Modelling;
use crate::load::{Day, refuse_flaws};
use crate::verify::Verdict;
use crate::watch::Unwatched;
use crate::{Engine, RunOptions};

impl Engine {
    /// Returns a verdict with no differences yet, those that are found, and the source's columns.
    pub(crate) fn examine_model(&self, flow: &Flow, date: NaiveDate) -> Result<(Verdict, Vec<Finding>, Table)> {
        let options = RunOptions::on(date);
        let run = Modelling::new(self, Day::only(date), &options, &Unwatched);
        let (job, table) = run.job(flow)?;
        let (mut incoming, _) = run.read(flow, &job, &table.key)?;
        run.lock(flow, || {
            let mut site = run.site(flow)?;
            if site.is_blank || site.is_adopted {
                return Err(Error::failed(format!("{} has not been loaded by `{}`", flow.to.label(), flow.name)));
            }
            if let Some(time) = site.star.last_dated.filter(|_| !flow.capture.is_by_date()) {
                (incoming.time, incoming.is_dated) = (time, true);
            }
            site.screen(&mut incoming)?;
            let verdict = tally(&incoming.rows, flow.rejects()).map_err(|error| error.about(&job.input.label))?;
            let table = incoming.rows.table().clone();
            Ok((verdict, site.verify(incoming)?, table))
        })
    }
}

fn tally(rows: &Spool, rejects: bool) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    for batch in rows.batches() {
        let batch = batch?.1;
        (!rejects).then(|| refuse_flaws(&batch, rows.table())).transpose()?;
        verdict.rejected += batch.flaws.len() as u64;
    }
    (verdict.source_rows, verdict.digest) = (rows.rows() - verdict.rejected, towpath_capture::digest(rows)?);
    Ok(verdict)
}
