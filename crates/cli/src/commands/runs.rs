use towpath_core::{Error, Result};
use towpath_ledger::{Ledger, Run, TableReport};

use crate::arguments::Common;
use crate::{Exit, output};

pub fn runs(only: Option<i64>, limit: u32, common: &Common) -> Result<Exit> {
    let runs = Ledger::open(&common.project_folder()?)?.runs(only, limit)?;
    match (only, runs.first()) {
        (Some(number), None) => return Err(Error::usage(format!("there is no run {number}"))),
        _ if common.json => output::print_json(&runs)?,
        (None, None) => output::log("there have been no runs"),
        (None, Some(_)) => {
            let columns = [
                ("run", true),
                ("started (UTC)", false),
                ("status", false),
                ("read", true),
                ("loaded", true),
                ("rejected", true),
                ("filtered", true),
                ("merged", true),
                ("command", false),
            ];
            output::print_table(&columns, runs.iter().map(summary))?;
        }
        (Some(_), Some(run)) => {
            let Run { id, started_at, user, command, project_version, .. } = run;
            output::print(format_args!(
                "run {id}: {}\n  started: {started_at}\n  user: {user}\n  command: {command}\n  project version: {project_version}",
                run.status.word()
            ))?;
            run.flows.iter().try_for_each(|flow| output::print(output::flow_lines(flow, true)))?;
        }
    }
    Ok(Exit::Done)
}

fn summary(run: &Run) -> Vec<String> {
    let total = |count: fn(&TableReport) -> u64| {
        run.flows.iter().flat_map(|flow| &flow.tables).map(count).sum::<u64>().to_string()
    };
    let started = run.started_at.split('.').next().unwrap_or_default().replace('T', " ");
    let (read, loaded, rejected) =
        (total(|table| table.rows_read), total(|table| table.rows_loaded), total(|table| table.rows_rejected));
    vec![
        run.id.to_string(),
        started,
        run.status.word().to_owned(),
        read,
        loaded,
        rejected,
        total(|table| table.rows_filtered),
        total(|table| table.rows_merged),
        run.command.clone(),
    ]
}
