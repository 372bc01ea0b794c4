use towpath_core::{Result, names};
use towpath_engine::{Engine, Verdict};

use crate::arguments::Flows;
use crate::{Exit, output};

pub fn verify(engine: &Engine, flows: &Flows, json: bool) -> Result<Exit> {
    let verdicts = engine.verify(&flows.names, flows.date.unwrap_or_else(|| engine.default_date()))?;
    for verdict in &verdicts {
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
    if verdict.rejected > 0 {
        text += &format!(", {} rejected", verdict.rejected);
    }
    for difference in &verdict.differences {
        text += &format!("\n  {:7}  {}", difference.kind, difference.key);
        text.extend(difference.columns.iter().map(|column| format!("\n             {column}")));
    }
    text
}
