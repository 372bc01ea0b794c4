//! Plans, runs and verifies a project's flows.

mod arrivals;
mod capture;
mod catalog;
mod changelog;
mod clean;
mod follow;
mod input;
mod jobs;
mod listing;
mod load;
mod mondrian;
mod order;
mod plan;
mod profile;
mod propose;
mod query;
mod reader;
mod registry;
mod renames;
mod resources;
mod run;
mod star;
mod verify;
mod watch;
mod windowed;

use std::sync::Arc;

use towpath_core::Result;
use towpath_project::{Project, Reference};

pub use capture::{Removal, claim_all};
pub use clean::Corrections;
pub use listing::{Listing, Preview};
pub use plan::{ColumnPlan, FlowPlan, TablePlan};
pub use propose::Proposal;
pub use registry::open as connect;
pub use run::{Outcome, Refresh, RunOptions};
pub use verify::{Difference, Verdict};
pub use watch::{Events, Meter, Watcher};

#[derive(Clone)]
pub struct Engine {
    project: Arc<Project>,
    catalog: Arc<catalog::Catalog>,
    resources: Arc<resources::Resources>,
    navigates: bool,
}

impl Engine {
    /// `memory` is in bytes. The default is half of what the machine or container has.
    pub fn new(project: Project, memory: Option<u64>) -> Self {
        let resources = Arc::new(resources::Resources::new(memory));
        Self { project: Arc::new(project), catalog: Arc::default(), resources, navigates: true }
    }

    /// The same engine, with queries that read the facts even where an aggregate has the answer.
    pub fn without_navigation(&self) -> Self {
        Self { navigates: false, ..self.clone() }
    }

    /// The tables that a name or a pattern stands for.
    pub fn tables(&self, pattern: &Reference) -> Result<Vec<Reference>> {
        Ok(self.catalog.matches(pattern)?.into_iter().map(|name| Reference { name, ..pattern.clone() }).collect())
    }

    /// The first instant after a business date.
    fn end_of(&self, date: chrono::NaiveDate) -> i64 {
        towpath_core::Zone(self.project.timezone).start_of(i64::from(date.to_epoch_days()) + 1)
    }

    /// The business date of a run that starts now: yesterday, in the project's time zone.
    pub fn default_date(&self) -> chrono::NaiveDate {
        chrono::Utc::now().with_timezone(&self.project.timezone).date_naive() - chrono::Days::new(1)
    }
}
