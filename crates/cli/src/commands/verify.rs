use towpath_core::{Result, names};
use towpath_engine::{Engine, Verdict};

use towpath_project::Project;

use crate::arguments::{Common, Flows};
use crate::progress::Progress;
use crate::{Exit, output};

pub fn verify(engine: &Engine, flows: &Flows, json: bool) -> Result<Exit> {
    report(&engine.verify(&flows.names, flows.date.unwrap_or_else(|| engine.default_date()))?, json)
}

pub fn repair(flows: &Flows, common: &Common) -> Result<Exit> {
    let project = Project::load(&common.project_folder()?)?;
    project.check_flow_names(&flows.names)?;
    let progress = Progress::new(Some(super::run::start(&project.folder, &project.version)?));
    let engine = Engine::new(project, common.memory);
    let verdicts = engine.repair(&flows.names, flows.date.unwrap_or_else(|| engine.default_date()), &progress)?;
    progress.end();
    report(&verdicts, common.json)
}

fn report(verdicts: &[Verdict], json: bool) -> Result<Exit> {
    for verdict in verdicts {
        match &verdict.problem {
            Some(problem) => output::log(format_args!("error: {problem}")),
            None if !json => output::print(lines(verdict))?,
            None => {}
        }
    }
    if json {
        output::print_json(&verdicts)?;
    }
    Ok(Exit::of(!verdicts.iter().all(Verdict::is_same), false))
}

fn lines(verdict: &Verdict) -> String {
    let Verdict { source, target, missing, extra, changed, .. } = verdict;
    let mut text = match verdict.is_same() {
        true => format!("{source} = {target}: {}", names::counted(verdict.source_rows, "row")),
        false => format!("{source} differs from {target}: {changed} changed, {missing} missing, {extra} extra"),
    };
    let others = [
        (verdict.broken, "against its rules"),
        (verdict.rejected, "rejected"),
        (verdict.changing, "changing meanwhile"),
        (verdict.repaired, "repaired"),
    ];
    text.extend(others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")));
    for difference in &verdict.differences {
        text += &format!("\n  {:8} {}", difference.kind, difference.key);
        text.extend(difference.columns.iter().map(|column| format!("\n             {column}")));
    }
    text
}
