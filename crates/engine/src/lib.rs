//! Plans, runs and verifies a project's flows.

mod capture;
mod catalog;
mod follow;
mod input;
mod jobs;
mod load;
mod mondrian;
mod order;
mod plan;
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

use towpath_core::Result;
use towpath_project::{Project, Reference};

pub use capture::Removal;
pub use plan::{ColumnPlan, FlowPlan, TablePlan};
pub use propose::Proposal;
pub use query::Preview;
pub use run::{Outcome, Refresh, RunOptions};
pub use verify::{Difference, Verdict};
pub use watch::{Meter, Watcher};

pub struct Engine {
    project: Project,
    catalog: catalog::Catalog,
    resources: resources::Resources,
}

impl Engine {
    /// `memory` is in bytes. The default is half of what the machine or container has.
    pub fn new(project: Project, memory: Option<u64>) -> Self {
        Self { project, catalog: Default::default(), resources: resources::Resources::new(memory) }
    }

    /// The tables that a name or a pattern stands for.
    pub fn tables(&self, pattern: &Reference) -> Result<Vec<Reference>> {
        Ok(self.catalog.matches(pattern)?.into_iter().map(|name| Reference { name, ..pattern.clone() }).collect())
    }

    /// The business date of a run that starts now: yesterday, in the project's time zone.
    pub fn default_date(&self) -> chrono::NaiveDate {
        chrono::Utc::now().with_timezone(&self.project.timezone).date_naive() - chrono::Days::new(1)
    }
}
