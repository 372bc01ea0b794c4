//! `errors`, `replay` and `match`: looking after the rows that did not go straight in.

use towpath_clean::literal;
use towpath_core::{Error, Result};
use towpath_engine::{Corrections, Engine, RunOptions};
use towpath_ledger::{Ledger, Status};
use towpath_project::Project;

use super::sql::show;
use crate::arguments::{Common, Errors, Match, Replay, Shown};
use crate::progress::Progress;
use crate::{Exit, output};

/// The events that a table on the screen has, unless `--limit` says otherwise.
const SHOWN_EVENTS: u64 = 50;

pub fn errors(arguments: &Errors, common: &Common) -> Result<Exit> {
    let project = Project::load(&common.project_folder()?)?;
    project.check_flow_names(&arguments.flows)?;
    Ledger::open(&project.folder)?;
    // A connection of the project's may have the ledger's name.
    let connections = if arguments.rejected { project.connections.clone() } else { Vec::new() };
    let engine = Engine::new(Project { connections, ..project }, common.memory);
    if arguments.rejected {
        return show(&engine, engine.rejected(&arguments.flows)?, arguments.format, common);
    }
    let is_table = arguments.format == Shown::Table && !common.json;
    let flows = arguments.flows.iter().map(|name| literal(name)).collect::<Vec<_>>().join(", ");
    let conditions = [
        Some(
            arguments
                .severity
                .as_deref()
                .map_or("severity <> 'merge'".to_owned(), |word| format!("severity = {}", literal(word))),
        ),
        (!flows.is_empty()).then(|| format!("flow in ({flows})")),
        arguments.run.map(|run| format!("run = {run}")),
        arguments.check.as_deref().map(|name| format!("check_name = {}", literal(name))),
        arguments.kind.as_deref().map(|kind| format!("kind = {}", literal(kind))),
        arguments.since.map(|date| format!("logged_at >= '{date}'")),
    ];
    let columns = if is_table {
        "run, flow, kind, coalesce(check_name, '') as check_name, severity, coalesce(position, '') as position, reason"
    } else {
        "*"
    };
    let limit = arguments
        .limit
        .or(is_table.then_some(SHOWN_EVENTS))
        .map(|rows| format!(" limit {}", rows.min(i64::MAX as u64)))
        .unwrap_or_default();
    let conditions = conditions.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    let query = format!("select {columns} from ledger.errors where {conditions} order by run desc, id{limit}");
    show(&engine, engine.listing(&query, engine.default_date())?, arguments.format, common)
}

pub fn replay(arguments: &Replay, common: &Common) -> Result<Exit> {
    let project = Project::load(&common.project_folder()?)?;
    let mut corrections =
        Corrections { set: arguments.set.clone(), rows: arguments.ids.iter().map(|id| (id.clone(), None)).collect() };
    if let Some(file) = &arguments.file {
        let (reader, query) = (
            Engine::new(Project::default(), common.memory),
            format!("select reject_id, row_data from {}", literal(file)),
        );
        let rows = reader
            .listing(&query, reader.default_date())
            .map_err(|error| error.about(file))?
            .preview(usize::MAX - 1)?
            .rows;
        if rows.is_empty() {
            return Err(Error::usage(format!("{file} has no rows")));
        }
        corrections.rows.extend(rows.into_iter().map(|row| (row[0].clone().unwrap_or_default(), row[1].clone())));
    }
    let record = super::run::start(&project.folder, &project.version)?;
    let engine = Engine::new(project, common.memory);
    let options = RunOptions { run: Some(record.1), force: arguments.force, ..RunOptions::on(engine.default_date()) };
    let progress = Progress::new(Some(record));
    let (report, left) =
        engine.replay(&arguments.flow, &corrections, &options, &progress).inspect_err(|_| progress.end())?;
    progress.end();
    if common.json {
        let left: Vec<_> =
            left.iter().map(|(id, reason)| serde_json::json!({"reject_id": id, "reason": reason})).collect();
        output::print_json(&serde_json::json!({"flow": report, "left": left}))?;
    } else {
        left.iter().for_each(|(id, reason)| output::log(format_args!("left {id}: {reason}")));
    }
    Ok(Exit::of(report.status == Status::Failed || !left.is_empty(), false))
}

pub fn matches(arguments: &Match, common: &Common) -> Result<Exit> {
    let engine = common.engine()?;
    let (pair, is_same) = match (&arguments.same[..], &arguments.different[..]) {
        ([a, b], _) => ([a, b], true),
        (_, [a, b]) => ([a, b], false),
        _ => {
            return show(
                &engine,
                engine.matches(&arguments.flow, arguments.record.as_deref())?,
                arguments.format,
                common,
            );
        }
    };
    let [a, b] = engine.decide(&arguments.flow, pair.map(String::as_str), is_same)?;
    let (ledger, run) = super::run::start(&common.project_folder()?, "")?;
    ledger.end(run)?;
    output::log(format_args!(
        "{a} and {b} are {} from the next run of `{}` on",
        if is_same { "one" } else { "apart" },
        arguments.flow
    ));
    Ok(Exit::Done)
}
