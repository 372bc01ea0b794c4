//! A Flume agent that takes a topic to HDFS, as a flow.

use regex::Regex;
use serde_json::json;
use towpath_core::{Error, Result};

use crate::folder::Folder;
use crate::hadoop;
use crate::plan::{Plan, Purpose, machine_zone};
use crate::settings::{Settings, wrong};

/// They size Flume's batches and threads, or are for files that are still open, which a flow never shows.
const OF_THE_SOURCE: [&str; 7] = [
    "channels",
    "batchSize",
    "batchDurationMillis",
    "backoffSleepIncrement",
    "maxBackoffSleep",
    "setTopicHeader",
    "topicHeader",
];
const OF_THE_SINK: [&str; 14] = [
    "channel",
    "hdfs.batchSize",
    "hdfs.callTimeout",
    "hdfs.closeTries",
    "hdfs.idleTimeout",
    "hdfs.inUsePrefix",
    "hdfs.inUseSuffix",
    "hdfs.maxOpenFiles",
    "hdfs.minBlockReplicas",
    "hdfs.retryInterval",
    "hdfs.rollTimerPoolSize",
    "hdfs.threadsPoolSize",
    "hdfs.writeFormat",
    "hdfs.emptyInUseSuffix",
];

/// The settings of an agent's only source, channel or sink, and what was written before them.
fn only(settings: &mut Settings, agent: &str, kind: &str) -> Result<Option<(Settings, String)>> {
    let name = format!("{agent}.{kind}");
    let Some(own) = settings.text(&name) else { return Ok(None) };
    if own.contains(' ') {
        return Err(wrong(&name, &own).hint("write a flow for each"));
    }
    let prefix = format!("{name}.{own}.");
    Ok(Some((settings.within(&prefix), prefix)))
}

pub fn translate(mut settings: Settings) -> Result<Plan> {
    let mut plan = Plan::new(Purpose::Import);
    let agent =
        settings.find(|name| name.strip_suffix(".sinks")).ok_or_else(|| Error::usage("the agent has no sink"))?;
    let [source, channel, sink] = ["sources", "channels", "sinks"].map(|kind| only(&mut settings, &agent, kind));
    settings.finish("")?;
    // Any other channel only holds what a flow leaves in the topic.
    let (mut source, prefix) = source?.or(channel?).ok_or_else(|| Error::usage("the agent has no source"))?;
    let kind = source.required("type")?;
    if !kind.ends_with(".KafkaSource") && !kind.ends_with(".KafkaChannel") {
        return Err(wrong(&format!("{prefix}type"), &kind).hint("Towpath imports agents that read Kafka"));
    }
    let is_wrapped =
        source.flag("parseAsFlumeEvent", kind.ends_with("Channel"))? || source.flag("useFlumeEventFormat", false)?;
    if is_wrapped {
        return Err(Error::usage("messages that are Flume's own events are not supported")
            .hint("they are not with `parseAsFlumeEvent = false`"));
    }
    let (servers, topics) =
        (source.required("kafka.bootstrap.servers")?, source.text("kafka.topics").or(source.text("kafka.topic")));
    let (mut consumer, mut has_own_code) = (source.within("kafka.consumer."), false);
    let group = consumer.text("group.id").unwrap_or("flume".into());
    consumer.pass_over(&["auto.offset.reset"]);
    for name in source.text("interceptors").unwrap_or_default().split_whitespace() {
        let mut own = source.within(&format!("interceptors.{name}."));
        match own.required("type")? {
            kind if kind.contains('.') && !kind.starts_with("org.apache.flume.") => {
                plan.note(format!("{kind} is Java, and is not run. It is taken to date each message by its `ts`, and to drop those that are no JSON."));
                has_own_code = true;
            }
            kind if kind.eq_ignore_ascii_case("timestamp") || kind.contains("TimestampInterceptor") => {}
            kind => return Err(wrong(&format!("{prefix}interceptors.{name}.type"), &kind)),
        }
        own.finish(&format!("{prefix}interceptors.{name}."))?;
    }
    source.pass_over(&OF_THE_SOURCE);
    source.finish(&prefix)?;
    let url = crate::kafka::url(&servers, consumer, &format!("{prefix}kafka.consumer."), &mut plan)?;
    let topics = topics.ok_or_else(|| Error::usage(format!("`{prefix}kafka.topics` is missing")))?;

    let (mut sink, prefix) = sink?.unwrap_or_default();
    sink.choice("type", &["hdfs"])?;
    let path = sink.required("hdfs.path")?;
    let (table, day) = path.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
    let (table, day) = (Folder::new(table), day.replace("%Y-%m-%d", "{date}").replace("%Y%m%d", "{yyyymmdd}"));
    let (folder, table) = table.split();
    let header = Regex::new(r"%\{(\w+)\}").expect("the expression is valid");
    let names_tables = header.captures(table).is_some_and(|name| &name[1] != "topic");
    let table = header.replace(table, "{table}");
    if !day.contains('{') || [&day, &*table, &folder.path].iter().any(|part| part.contains('%')) {
        return Err(wrong(&format!("{prefix}hdfs.path"), &path)
            .hint("it must end in a table's folder, and a day's with %Y-%m-%d or %Y%m%d"));
    }
    let compression = match (
        sink.choice("hdfs.fileType", &["SequenceFile", "DataStream", "CompressedStream"])?,
        sink.text("hdfs.codeC"),
    ) {
        ("SequenceFile", _) => return Err(wrong(&format!("{prefix}hdfs.fileType"), "SequenceFile")),
        ("CompressedStream", Some(codec)) => {
            Some(crate::sqoop::compression(&codec).ok_or_else(|| wrong(&format!("{prefix}hdfs.codeC"), &codec))?)
        }
        _ => None,
    };
    let system = hadoop::setting("fs.defaultFS").unwrap_or_else(|| {
        (!folder.path.contains("://"))
            .then(|| plan.note("Put the name node's HOST:PORT in the environment variable NAMENODE."));
        "hdfs://${NAMENODE}".to_owned()
    });
    let file_prefix = format!("{}.", sink.text("hdfs.filePrefix").unwrap_or("FlumeData".into()));
    if file_prefix.contains('%') {
        return Err(wrong(&format!("{prefix}hdfs.filePrefix"), &file_prefix));
    }
    let [seconds, bytes] = ["hdfs.rollInterval", "hdfs.rollSize"]
        .map(|name| sink.parsed::<u64>(name).map(|own| own.filter(|&own| own > 0)));
    let is_by_arrival = sink.flag("hdfs.useLocalTimeStamp", false)?;
    let mut load = json!({"time": (has_own_code && !names_tables && !is_by_arrival).then_some("ts"), "roll_time": seconds?.map(|own| format!("{own}s")), "roll_size": bytes?.map(|own| format!("{}KiB", own.div_ceil(1024)))});
    load.as_object_mut().into_iter().for_each(|own| own.retain(|_, value| !value.is_null()));
    plan.timezone = Some(sink.text("hdfs.timeZone").unwrap_or_else(machine_zone));
    sink.choice("hdfs.rollCount", &["0"])?;
    // A day is rounded already.
    sink.pass_over(&["hdfs.round", "hdfs.roundValue", "hdfs.roundUnit"]);
    sink.pass_over(&OF_THE_SINK);
    sink.finish(&prefix)?;

    let from = topics.split(',').map(|topic| {
        format!(
            "kafka.{}{}",
            if topic.contains('.') { format!("\"{}\"", topic.trim()) } else { topic.trim().to_owned() },
            if names_tables { ".*" } else { "" }
        )
    });
    plan.connect("kafka", json!({"url": url, "messages": names_tables.then_some("maxwell")}));
    names_tables
        .then(|| plan.note("The messages are taken to be Maxwell's. For Canal's or Debezium's, change `messages`."));
    let url = Folder::new(&hadoop::locate(Some(&system), &folder.path)).url();
    plan.connect(
        "files",
        json!({"url": url, "partition_folder": day, "file_prefix": file_prefix, "compression": compression}),
    );
    plan.note("Let the agent empty its channel, and stop it: the flow goes on from its group's offsets. Run it with `towpath run --follow`.");
    let capture = json!({"log": {"start": format!("group:{group}")}});
    plan.set(json!({"from": from.collect::<Vec<_>>(), "capture": capture, "to": format!("files.{table}"), "on_error": "reject"}));
    plan.flow.insert("load".to_owned(), if load == json!({}) { json!("messages") } else { json!({"messages": load}) });
    Ok(plan)
}
