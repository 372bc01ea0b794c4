//! What an aggregate was worked out from. While that is still so, it is up to date.

use chrono::NaiveDate;
use towpath_capture::Capture;
use towpath_core::{Result, TableName, names};
use towpath_deliver::model::Star;
use towpath_project::{Connection, Flow};

use super::{Modelling, model};
use crate::load::Day;
use crate::watch::Unwatched;
use crate::{Engine, RunOptions};

impl Modelling<'_> {
    /// A text that changes with a table's rows: its version in a lake, or else the revision of the model that writes it.
    fn stamp(&self, connection: &Connection, name: &TableName) -> Result<Option<String>> {
        let writes = |flow: &&Flow| {
            flow.to.connection == *connection
                && flow.strategy.model().is_some_and(|model| {
                    !model.only_adds() && (flow.to.name == *name || model.side_tables(&flow.to.name).contains(name))
                })
        };
        let target = self.engine.catalog.connector(connection)?;
        let stamp = match (
            target.version(name)?,
            self.engine.project.flows.iter().find(writes).filter(|_| target.system().is_some()),
        ) {
            (None, Some(flow)) => Some(self.site(flow)?)
                .filter(|site| !(site.is_blank || site.is_adopted))
                .map(|site| format!("{} {}", site.star.life, site.star.revision)),
            (version, _) => version,
        };
        Ok(stamp.map(|stamp| format!("{} {stamp}", connection.label(name))))
    }

    /// `None` unless the flow is an aggregate of all the rows of one table, and each change of that can be told.
    pub fn basis(&self, flow: &Flow) -> Result<Option<String>> {
        let (Some(aggregate), [from]) = (flow.strategy.model().and_then(|model| model.aggregate()), &flow.from[..])
        else {
            return Ok(None);
        };
        let sees_all = flow.sees_deletes()
            && matches!(flow.capture, Capture::Full | Capture::Diff | Capture::Trigger | Capture::Log { start: None });
        if !sees_all
            || flow.select.is_some()
            || flow.rejects()
            || !flow.rules.columns.is_empty()
            || flow.rules.dedup.is_some()
            || from.pattern().is_wild()
            || aggregate.sets.is_some()
        {
            return Ok(None);
        }
        let mut stamps = vec![Some(model(flow).recipe()), self.stamp(&from.connection, &from.name)?];
        for joined in &aggregate.joins {
            let connections = self
                .engine
                .project
                .flows
                .iter()
                .filter(|flow| flow.name == joined.flow)
                .map(|flow| &flow.to.connection);
            stamps.extend(
                connections.map(|connection| self.stamp(connection, &joined.table)).collect::<Result<Vec<_>>>()?,
            );
        }
        Ok(stamps.into_iter().collect::<Option<Vec<_>>>().map(|stamps| names::digest(&stamps.join("\0"))))
    }
}

impl Engine {
    /// An aggregate's state, if it is up to date.
    pub(crate) fn fresh_star(&self, flow: &Flow, date: NaiveDate) -> Result<Option<Star>> {
        let options = RunOptions { force: true, ..RunOptions::on(date) };
        let run = Modelling::new(self, Day::only(date), &options, &Unwatched);
        let star = run.open(flow, false)?.star;
        Ok((star.basis.is_some() && !star.is_torn && star.basis == run.basis(flow)?).then_some(star))
    }
}
