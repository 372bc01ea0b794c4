use towpath_core::{Result, names};
use towpath_engine::{FlowPlan, TablePlan};

use crate::arguments::{Common, Flows};
use crate::{Exit, output};

/// Plans the flows, tells their problems, and lets `show` print the plans unless JSON is wanted.
fn report(flows: &Flows, common: &Common, show: impl Fn(&[FlowPlan]) -> Result<()>) -> Result<Exit> {
    let engine = common.engine()?;
    let plans = engine.plan(&flows.names, flows.date.unwrap_or_else(|| engine.default_date()))?;
    if common.json {
        output::print_json(&plans)?
    } else {
        show(&plans)?
    }
    let problems: Vec<_> = plans.iter().filter_map(|plan| Some((&plan.flow, plan.problem.as_ref()?))).collect();
    problems.iter().for_each(|(flow, problem)| output::log(format_args!("error: flow `{flow}`: {problem}")));
    Ok(Exit::of(!problems.is_empty(), plans.iter().any(|plan| plan.is_misused)))
}

pub fn check(flows: &Flows, common: &Common) -> Result<Exit> {
    report(flows, common, |plans| {
        let tables = names::counted(plans.iter().map(|plan| plan.tables.len() as u64).sum(), "table");
        if plans.iter().any(|plan| plan.problem.is_some()) {
            Ok(())
        } else {
            output::print(format_args!("ok: {}, {tables}", names::counted(plans.len() as u64, "flow")))
        }
    })
}

pub fn plan(flows: &Flows, common: &Common) -> Result<Exit> {
    report(flows, common, |plans| {
        plans.iter().try_for_each(|plan| {
            let after =
                if plan.needs.is_empty() { String::new() } else { format!(", after {}", plan.needs.join(", ")) };
            let capture = if plan.capture == "full" { String::new() } else { format!("{}, ", plan.capture) };
            output::print(format_args!("{}: {capture}{}{after}", plan.flow, plan.load))?;
            plan.notes.iter().try_for_each(|note| output::print(format_args!("  note: {note}")))?;
            plan.tables.iter().try_for_each(|table| output::print(lines(table)))
        })?;
        bus_matrix(plans).map_or(Ok(()), |matrix| output::print(format_args!("\nbus matrix:\n{matrix}")))
    })
}

pub fn mondrian(common: &Common) -> Result<Exit> {
    let engine = common.engine()?;
    output::print(engine.mondrian(engine.default_date())?).map(|()| Exit::Done)
}

/// A row for each fact and a column for each dimension, with the keys that join them. `None` if there is no such key.
fn bus_matrix(plans: &[FlowPlan]) -> Option<comfy_table::Table> {
    let mut dimensions: Vec<_> = plans
        .iter()
        .filter(|plan| ["dimension", "calendar", "time_of_day"].contains(&plan.load.as_str()))
        .map(|plan| &plan.flow)
        .collect();
    let mut roles = plans.iter().flat_map(|plan| &plan.dimensions).peekable();
    roles.peek()?;
    roles.for_each(|role| dimensions.extend((!dimensions.contains(&&role.flow)).then_some(&role.flow)));
    let mut matrix = comfy_table::Table::new();
    matrix
        .load_preset(comfy_table::presets::UTF8_FULL_CONDENSED)
        .set_header(["fact"].into_iter().chain(dimensions.iter().map(|name| name.as_str())));
    for fact in plans.iter().filter(|plan| plan.load == "fact") {
        let keys = |flow: &&String| {
            fact.dimensions
                .iter()
                .filter(|role| role.flow == **flow)
                .map(|role| role.column.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        };
        matrix.add_row([fact.flow.clone()].into_iter().chain(dimensions.iter().map(keys)));
    }
    Some(matrix)
}

fn lines(table: &TablePlan) -> String {
    let facts = [
        Some(if table.target_exists { "exists" } else { "new" }.to_owned()),
        table.estimated_rows.map(|rows| format!("about {}", names::counted(rows, "row"))),
        (!table.key.is_empty()).then(|| format!("key {}", table.key.join(", "))),
    ];
    let columns: Vec<_> = table.columns.iter().map(|column| format!("{} {}", column.name, column.ty)).collect();
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    let text = format!("  {} -> {} ({})\n    {}", table.source, table.target, facts.join("; "), columns.join(", "));
    table.notes.iter().fold(text, |text, note| format!("{text}\n    note: {note}"))
}
