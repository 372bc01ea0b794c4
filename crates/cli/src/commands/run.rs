use towpath_core::{Error, Result};
use towpath_engine::{Engine, RunOptions};
use towpath_ledger::{Ledger, Status};
use towpath_project::Project;

use crate::arguments::{Common, Run};
use crate::progress::Progress;
use crate::{Exit, output};

pub fn run(arguments: &Run, common: &Common) -> Result<Exit> {
    let project = Project::load(&common.project_folder()?)?;
    project.check_flow_names(&arguments.flows.names)?;
    let (folder, version, has_flows) = (project.folder.clone(), project.version.clone(), !project.flows.is_empty());
    let engine = Engine::new(project, common.memory);
    let last = arguments.to.or(arguments.flows.date).unwrap_or_else(|| engine.default_date());
    let first = arguments.from.unwrap_or(last);
    if first > last {
        return Err(Error::usage(format!("the first date, {first}, is after the last, {last}")));
    }
    if !has_flows {
        output::log("the project has no flows yet");
    }
    let options = RunOptions {
        flows: arguments.flows.names.clone(),
        dates: (first, last),
        force: arguments.force,
        only_into_empty: false,
    };
    let mut progress = Progress::new(Some(start(&folder, &version)?));
    progress.with_dates = first < last;
    execute(&engine, &options, &progress, common.json)
}

/// Records in a project's ledger that this process has started a run.
pub fn start(folder: &std::path::Path, version: &str) -> Result<(Ledger, i64)> {
    let words = std::env::args_os().skip(1).map(|word| towpath_core::hide_passwords(&word.to_string_lossy()));
    let ledger = Ledger::open(folder)?;
    let run = ledger.start(&words.collect::<Vec<_>>().join(" "), version)?;
    Ok((ledger, run))
}

pub fn execute(engine: &Engine, options: &RunOptions, progress: &Progress, json: bool) -> Result<Exit> {
    let outcome = engine.run(options, progress)?;
    // The data is committed, so a failure to say so must not look like a failed load.
    if let Some(Err(error)) = progress.record.as_ref().map(|(ledger, run)| ledger.lock().end(*run)) {
        output::log(format_args!("warning: {error}"));
    }
    let status = Status::of(&outcome.flows);
    if json {
        output::print_json(
            &serde_json::json!({"id": progress.record.as_ref().map(|(_, run)| run), "status": status, "flows": outcome.flows}),
        )?;
    }
    Ok(Exit::of(status == Status::Failed, outcome.is_misused))
}
