//! Maxwell's settings as an ordinary flow.

use serde_json::json;
use towpath_core::{Error, Result};

use super::Config;
use super::config::Producer;
use super::filter::{Part, Rule};
use crate::plan::{Plan, Purpose};
use crate::selection::{self, Selection, topic_target};
use crate::settings::Settings;

fn only_maxwell(setting: &str) -> Error {
    Error::usage(format!("a flow does not support {setting}")).hint("`towpath maxwell` does")
}

/// A pattern of ours for a part of the filter.
fn pattern(part: &Part) -> Result<String> {
    match part {
        Part::Any => Ok("*".to_owned()),
        Part::Name(name) => Ok(name.clone()),
        Part::Pattern(own) => {
            let text = format!(".*{own}.*").replace(".*^", "").replace("$.*", "");
            selection::pattern(&text).ok_or_else(|| only_maxwell(&format!("/{own}/ in `filter`")))
        }
    }
}

pub fn translate(settings: Settings) -> Result<Plan> {
    let mut plan = Plan::new(Purpose::Import);
    let states_partitions = settings.has(|name| name == "producer_partition_by");
    let config = Config::new(settings, &mut plan)?;
    let Config { members, style, .. } = &config;
    let unsupported = [
        (config.has_ddl, "`output_ddl`"),
        (states_partitions && config.partitioning.by != "primary_key", "this `producer_partition_by`"),
        (
            members.gtid || members.server_id || members.thread_id || members.query || members.push_time,
            "this choice of `output_*`",
        ),
        (
            style.leaves_out_nulls || style.has_key_names || style.has_key_values || style.has_array_keys,
            "this choice of `output_*` and `kafka_key_format`",
        ),
        (config.filter.0.iter().any(|rule| rule.column.is_some()), "a column in `filter`"),
    ];
    unsupported.iter().find(|(is_asked, _)| *is_asked).map_or(Ok(()), |(_, setting)| Err(only_maxwell(setting)))?;

    let mut selection = Selection::default();
    // Maxwell sends all that no rule leaves out, so a filter that only includes changes nothing.
    selection.include("*".to_owned(), "*".to_owned())?;
    for Rule { includes, database, table, .. } in &config.filter.0 {
        let (database, table) = (pattern(database)?, pattern(table)?);
        if *includes { selection.include(database, table) } else { selection.exclude(&database, &table) }?;
    }
    selection.apply(&mut plan)?;
    plan.connect("source", json!({"url": config.source_url}));
    plan.set(json!({ "capture": "log"}));
    plan.note("The first run sends each table whole, as a bootstrap does. `capture: {log: {start: FILE:POS}}` starts at a position instead.");
    for hidden in &config.hidden {
        let name = hidden.as_str().trim_start_matches("^(?:").trim_end_matches(")$");
        selection::pattern(name)
            .filter(|name| !name.contains('*'))
            .map(|name| plan.rule(&name, "drop", json!(true)))
            .ok_or_else(|| only_maxwell("a pattern in `exclude_columns`"))?;
    }
    match &config.producer {
        Producer::Kafka { topic, .. } if topic.contains("%{database}") && selection.only_database().is_none() => {
            return Err(only_maxwell("%{database} in `kafka_topic` for several databases"));
        }
        Producer::Kafka { url, topic, .. } => {
            let topic = topic.replace("%{database}", selection.only_database().unwrap_or_default());
            plan.connect("kafka", json!({"url": url, "messages": "maxwell"}));
            plan.set(json!({"to": topic_target(&topic.replace("%{table}", "{table}")), "missing": "keep"}));
            plan.note("A flow places each message by its key, and gives it `position` and `seq` in place of `xid`. `towpath maxwell` keeps both as they are.");
        }
        _ => {
            plan.connect("changes", json!({"url": "./changes"}));
            plan.set(json!({"to": "changes.{table}", "load": "changelog"}));
            plan.note("The changes go to a table each, in a lake. `towpath maxwell` writes them as lines of JSON.");
        }
    }
    Ok(plan)
}
