use towpath_core::{Error, Result};
use towpath_engine::{Engine, Refresh, RunOptions};
use towpath_ledger::{Ledger, Status};
use towpath_project::{Flow, Project};

use crate::arguments::{Common, Run};
use crate::progress::Progress;
use crate::{Exit, output};

pub fn run(arguments: &Run, common: &Common) -> Result<Exit> {
    let project = Project::load(&common.project_folder()?)?;
    project.check_flow_names(&arguments.flows.names)?;
    let (folder, version, has_flows) = (project.folder.clone(), project.version.clone(), !project.flows.is_empty());
    let is_followed = |flow: &Flow| {
        (flow.loads_changes() || flow.arriving.is_some())
            && (arguments.flows.names.is_empty() || arguments.flows.names.contains(&flow.name))
    };
    if arguments.follow && !project.flows.iter().any(is_followed) {
        return Err(Error::usage("there is no flow to follow").hint("give one a `capture`, such as `log`"));
    }
    let engine = Engine::new(project, common.memory);
    let last = arguments.to.or(arguments.flows.date).unwrap_or_else(|| engine.default_date());
    let first = arguments.from.unwrap_or(last);
    if first > last {
        return Err(Error::usage(format!("the first date, {first}, is after the last, {last}")));
    }
    if !has_flows {
        output::log("the project has no flows yet");
    }
    let record = start(&folder, &version)?;
    let options = RunOptions {
        is_dated: arguments.to.or(arguments.flows.date).or(arguments.from).is_some(),
        run: Some(record.1),
        flows: arguments.flows.names.clone(),
        dates: (first, last),
        force: arguments.force,
        refresh: match (arguments.full_refresh, arguments.drop_history) {
            (_, true) => Refresh::DropHistory,
            (true, _) => Refresh::All,
            _ => Refresh::None,
        },
        follow: arguments.follow,
        ..RunOptions::on(last)
    };
    let mut progress = Progress::new(Some(record));
    progress.with_dates = first < last;
    arguments.follow.then(|| progress.stop_on_signals()).transpose()?;
    execute(&engine, &options, &progress, common.json)
}

/// Records in a project's ledger that this process has started a run.
pub fn start(folder: &std::path::Path, version: &str) -> Result<(Ledger, i64)> {
    // A correction may be of a value that is to be masked.
    let mut is_correction = false;
    let words = std::env::args_os().skip(1).map(|word| {
        let word = word.to_string_lossy();
        match word
            .split_once('=')
            .filter(|_| std::mem::replace(&mut is_correction, false) || word.starts_with("--set="))
        {
            Some((name, _)) => format!("{name}=***"),
            None => {
                is_correction = word == "--set";
                towpath_core::hide_passwords(&word)
            }
        }
    });
    let ledger = Ledger::open(folder)?;
    let run = ledger.start(&words.collect::<Vec<_>>().join(" "), version)?;
    Ok((ledger, run))
}

pub fn execute(engine: &Engine, options: &RunOptions, progress: &Progress, json: bool) -> Result<Exit> {
    let outcome = engine.run(options, progress)?;
    progress.end();
    let status = Status::of(&outcome.flows);
    if json {
        output::print_json(
            &serde_json::json!({"id": progress.record.as_ref().map(|(_, run)| run), "status": status, "flows": outcome.flows}),
        )?;
    }
    Ok(Exit::of(status == Status::Failed, outcome.is_misused))
}
