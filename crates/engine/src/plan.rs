//! What a run would do, found without writing anything.

use chrono::NaiveDate;
use serde::Serialize;
use towpath_capture::{Capture, Drift, drift};
use towpath_core::{Mode, Result, Table};
use towpath_deliver::{Load, Stamps};
use towpath_project::{Flow, Location};

use crate::jobs::Job;
use crate::load::is_watched;
use crate::{Engine, order};

#[derive(Debug, Serialize)]
pub struct FlowPlan {
    pub flow: String,
    pub capture: String,
    pub load: String,
    /// What the capture runs or installs in the source, and what it cannot see.
    pub notes: Vec<String>,
    /// The flows that write what this one reads.
    pub needs: Vec<String>,
    /// For a fact, the flow of the dimension that each of its keys refers to.
    pub dimensions: Vec<RolePlan>,
    pub tables: Vec<TablePlan>,
    /// Why the flow would fail.
    pub problem: Option<String>,
    #[serde(skip)]
    pub is_misused: bool,
}

#[derive(Debug, Serialize)]
pub struct TablePlan {
    pub source: String,
    pub target: String,
    pub target_exists: bool,
    pub key: Vec<String>,
    pub estimated_rows: Option<u64>,
    pub columns: Vec<ColumnPlan>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RolePlan {
    pub column: String,
    pub flow: String,
}

impl TablePlan {
    pub(crate) fn new(source: &str, target: String, target_exists: bool, table: &Table) -> Self {
        let columns = table.columns.iter().map(|column| ColumnPlan {
            name: column.name.clone(),
            ty: column.ty.to_string(),
            nullable: column.nullable,
        });
        let Table { key, estimated_rows, notes, .. } = table.clone();
        Self {
            source: source.to_owned(),
            target,
            target_exists,
            key,
            estimated_rows,
            columns: columns.collect(),
            notes,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct ColumnPlan {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub nullable: bool,
}

impl Engine {
    pub fn plan(&self, flows: &[String], date: NaiveDate) -> Result<Vec<FlowPlan>> {
        let steps = order::steps(&self.project, flows)?;
        let mut plans = Vec::<FlowPlan>::new();
        for step in &steps {
            let (flow, mut notes) = (step.flow.on(date, None), Vec::new());
            let step = order::Step { flow: &flow, ..step.clone() };
            let planned = self.jobs(step.flow, date).and_then(|jobs| {
                if step.flow.capture != Capture::Full || step.flow.loads_changes() {
                    notes = self.check_capture(step.flow, date)?;
                }
                if step.flow.strategy.model().is_some() {
                    return self.plan_model(step.flow, date);
                }
                jobs.iter().map(|job| self.plan_job(step.flow, job, date)).collect()
            });
            // Files may be still to come.
            let is_early =
                |error: &towpath_core::Error| flow.arriving.is_some() && error.message.starts_with("there is no file");
            let planned = planned.or_else(|error| {
                if is_early(&error) {
                    notes.push(error.message + " yet");
                    Ok(Vec::new())
                } else {
                    Err(error)
                }
            });
            let (tables, problem) = planned.map_or_else(|error| (Vec::new(), Some(error)), |tables| (tables, None));
            // What a broken flow would make is unknown, so those that read it cannot be judged.
            let problem = problem.filter(|_| step.needs.iter().all(|&needed| !plans[needed].tables.is_empty()));
            plans.push(FlowPlan {
                flow: step.flow.name.clone(),
                capture: step.flow.capture.to_string(),
                load: step.flow.strategy.load.to_string(),
                notes,
                needs: step.needs.iter().map(|&needed| steps[needed].flow.name.clone()).collect(),
                dimensions: step
                    .flow
                    .strategy
                    .model()
                    .iter()
                    .flat_map(|model| model.roles())
                    .map(|role| RolePlan { column: role.column.clone(), flow: role.flow.clone() })
                    .collect(),
                tables,
                is_misused: problem.as_ref().is_some_and(|error| error.kind == towpath_core::ErrorKind::Usage),
                problem: problem.map(|error| error.to_string()),
            });
        }
        Ok(plans)
    }

    fn plan_job(&self, flow: &Flow, job: &Job, date: NaiveDate) -> Result<TablePlan> {
        let connection = &flow.to.connection;
        let existing = if connection.location == Location::Standard {
            None
        } else {
            self.catalog.describe(connection, &job.target)?
        };
        let target = self.catalog.connector(connection)?;
        let binds = flow.strategy.load != Load::Replace || target.replace_keeps_columns();
        let mut binding = existing.clone().filter(|existing| binds && !existing.inferred);
        let mut incoming = Table { name: job.target.clone(), ..job.shape(binding.as_ref(), date)?.delivery.table };
        if flow.loads_changes() {
            let stamps =
                Stamps { now: 0, timezone: self.project.timezone, notation: None, sequence: Default::default() };
            incoming = Table {
                key: incoming.key.clone(),
                ..flow.strategy.deliver_captured(&incoming, Mode::Append, stamps)?.table
            };
        }
        if let Some(existing) = binding.as_mut().filter(|_| is_watched(flow, &*target)) {
            let (alterations, _) = drift::follow(&[], &incoming, existing);
            (flow.drift == Drift::Freeze).then(|| drift::refuse(&[], &incoming, &alterations)).transpose()?;
            alterations.iter().try_for_each(|alteration| alteration.apply(existing))?;
            incoming.notes.extend(
                alterations
                    .iter()
                    .map(|alteration| format!("the table will have to {alteration}, unless that is one renamed")),
            );
        }
        let layout = binding.map_or(Ok(incoming.clone()), |existing| existing.columns_for(&incoming))?;
        let layout = Table { estimated_rows: incoming.estimated_rows, notes: incoming.notes.clone(), ..layout };
        let plan = TablePlan::new(&job.input.label, job.target_label.clone(), existing.is_some(), &layout);
        self.catalog.plan_table(connection, Table { notes: Vec::new(), ..incoming });
        Ok(plan)
    }
}
