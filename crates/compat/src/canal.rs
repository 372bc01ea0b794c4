//! Canal's `instance.properties` and `canal.properties` as a flow.

use serde_json::json;
use towpath_core::{Error, Result};

use crate::jdbc::Jdbc;
use crate::plan::{Plan, Purpose, machine_zone};
use crate::settings::{Settings, wrong};

pub const ANY_DATABASE: &str = "${DATABASE}";

/// They steer Canal's server and its buffers, or producers other than Kafka's.
const OF_THE_SERVER: [&str; 39] = [
    "canal.admin.",
    "canal.aliyun.",
    "canal.auto.",
    "canal.conf.dir",
    "canal.destinations",
    "canal.file.",
    "canal.id",
    "canal.ip",
    "canal.port",
    "canal.metrics.",
    "canal.register.",
    "canal.withoutNetty",
    "canal.zkServers",
    "canal.zookeeper.",
    "canal.instance.binlog.",
    "canal.instance.connectionCharset",
    "canal.instance.detecting.",
    "canal.instance.fallbackIntervalInSeconds",
    "canal.instance.filter.druid.ddl",
    "canal.instance.filter.table.error",
    "canal.instance.filter.transaction.entry",
    "canal.instance.get.ddl.isolation",
    "canal.instance.global.",
    "canal.instance.gtidon",
    "canal.instance.memory.",
    "canal.instance.multi.stream.on",
    "canal.instance.mysql.slaveId",
    "canal.instance.network.",
    "canal.instance.parser.",
    "canal.instance.transaction.size",
    "canal.instance.tsdb.",
    "canal.mq.accessChannel",
    "canal.mq.build.",
    "canal.mq.send.",
    "canal.mq.canalBatchSize",
    "canal.mq.canalGetTimeout",
    "pulsarmq.",
    "rabbitmq.",
    "rocketmq.",
];

/// A flow places each message by its key among the partitions that the topic has, and sends no statements.
const OF_ORDER_AND_STATEMENTS: [&str; 9] = [
    "canal.mq.partition",
    "canal.mq.partitionsNum",
    "canal.mq.partitionHash",
    "canal.mq.database.hash",
    "canal.mq.enableDynamicQueuePartition",
    "canal.instance.filter.query.dcl",
    "canal.instance.filter.query.ddl",
    "canal.instance.filter.query.dml",
    "canal.instance.defaultDatabaseName",
];

/// Our pattern for a regular expression of a whole name, if that has only letters and `.*`.
pub fn pattern(expression: &str) -> Option<String> {
    let text = expression.trim_start_matches('^').trim_end_matches('$').replace(".*", "*").replace("**", "*");
    Some(text).filter(|text| {
        !text.is_empty() && text.chars().all(|letter| letter.is_alphanumeric() || "_-*".contains(letter))
    })
}

pub fn note_databases(from: &[String], plan: &mut Plan) {
    if from.iter().any(|own| own.contains(ANY_DATABASE)) {
        plan.note(format!("A flow names its databases: write each in `from`, in place of {ANY_DATABASE}."));
    }
}

/// A flow's `to` for a topic that all tables share, or for one that has `{table}` in its name.
pub fn topic_target(topic: &str) -> String {
    let topic = if topic.contains('.') { format!("\"{topic}\"") } else { topic.to_owned() };
    if topic.contains("{table}") { format!("kafka.{topic}") } else { format!("kafka.{topic}.{{table}}") }
}

/// Each database and table of a list of expressions.
fn tables(settings: &mut Settings, name: &str) -> Result<Vec<(String, String)>> {
    let pair = |own: &str| {
        let own = own.trim();
        let parts = own.split_once(r"\.").or((own == ".*").then_some((own, own))).or(own.split_once('.'));
        parts
            .and_then(|(database, table)| pattern(database).zip(pattern(table)))
            .ok_or_else(|| wrong(name, own).hint("a flow's patterns have only `*`"))
    };
    settings.text(name).iter().flat_map(|list| list.split(',')).map(pair).collect()
}

pub fn translate(mut settings: Settings) -> Result<Plan> {
    let (mut plan, own) = (Plan::new(Purpose::Import), &mut settings);
    let address = own.text("canal.instance.master.address").ok_or_else(|| {
        Error::usage("`canal.instance.master.address` is missing").hint("name instance.properties too")
    })?;
    let source = Jdbc::parse(
        &format!("jdbc:mysql://{address}/"),
        "mysql",
        own.text("canal.instance.dbUsername"),
        own.text("canal.instance.dbPassword"),
        &mut plan,
    )?;
    plan.connect("source", json!({"url": source.url}));
    let mut wanted = tables(own, "canal.instance.filter.regex")?;
    wanted.extend(wanted.is_empty().then(|| ("*".to_owned(), "*".to_owned())));
    let from = wanted.iter().map(|(database, table)| {
        format!("source.{}.{table}", if database.contains('*') { ANY_DATABASE } else { database })
    });
    let from: Vec<_> = from.collect();
    note_databases(&from, &mut plan);
    let is_read = |database: &String| {
        database.contains('*')
            || wanted.iter().any(|(own, _)| own == database || (own.contains('*') && database != "mysql"))
    };
    let exclude: Vec<_> = tables(own, "canal.instance.filter.black.regex")?
        .into_iter()
        .filter(|(database, table)| is_read(database) && table != "*")
        .map(|(_, table)| table)
        .collect();
    let by_file = own
        .text("canal.instance.master.journal.name")
        .map(|file| format!("{file}:{}", own.text("canal.instance.master.position").unwrap_or("4".into())));
    let start = own.text("canal.instance.master.gtid").or(by_file);
    plan.note(match start {
        Some(_) => "`start` is where Canal first began. Put there the position that it has reached, from its meta.dat.",
        None => "The first run sends each table whole, as INSERTs. `capture: {log: {start: FILE:POS}}` starts at Canal's position instead.",
    });
    plan.set(json!({"from": from, "exclude": exclude, "capture": start.map_or(json!("log"), |start| json!({"log": {"start": start}}))}));

    own.choice("canal.serverMode", &["kafka"])?;
    own.choice("canal.mq.flatMessage", &["true"])?;
    let switches = ["filter.rows", "filter.dml.insert", "filter.dml.update", "filter.dml.delete", "enableDruid"]
        .map(|name| format!("canal.instance.{name}"));
    for name in switches.iter().map(String::as_str).chain(["kafka.kerberos.enable", "canal.mq.kafka.kerberos.enable"]) {
        own.choice(name, &["false"])?;
    }
    own.pass_over(&["kafka.kerberos.", "canal.mq.kafka.kerberos."]);
    let mut kafka = own.within("kafka.");
    for (old, name) in [
        ("retries", "retries"),
        ("batchSize", "batch.size"),
        ("maxRequestSize", "max.request.size"),
        ("lingerMs", "linger.ms"),
        ("bufferMemory", "buffer.memory"),
        ("compressionType", "compression.type"),
        ("acks", "acks"),
    ] {
        own.text(&format!("canal.mq.{old}")).inspect(|value| kafka.set(name, value));
    }
    let servers = kafka.text("bootstrap.servers").or(own.text("canal.mq.servers")).unwrap_or_else(|| {
        plan.note("Put the brokers in the environment variable KAFKA_SERVERS, or import canal.properties too.");
        "${KAFKA_SERVERS}".to_owned()
    });
    let url = crate::kafka::url(&servers, kafka, "kafka.", &mut plan)?;
    plan.connect("kafka", json!({"url": url, "messages": "canal"}));
    let topic = match (own.text("canal.mq.topic"), own.text("canal.mq.dynamicTopic"), &wanted[..]) {
        (_, Some(rule), [(database, _), ..])
            if rule.ends_with(r"\..*")
                && !rule.contains([',', ':'])
                && wanted.iter().all(|(own, _)| own == database) =>
        {
            format!("{}_{{table}}", if database.contains('*') { ANY_DATABASE } else { database })
        }
        (_, Some(rule), _) => {
            return Err(wrong("canal.mq.dynamicTopic", &rule).hint("write a flow for each database or topic"));
        }
        (topic, ..) => topic.ok_or_else(|| Error::usage("`canal.mq.topic` is missing"))?,
    };
    plan.set(json!({"to": topic_target(&topic), "missing": "keep"}));
    plan.note("A flow places each message by its key, and sends no statements. It writes a TIMESTAMP in `timezone`, as Canal does in its machine's.");
    plan.timezone = Some(machine_zone());
    own.pass_over(&OF_THE_SERVER);
    own.pass_over(&OF_ORDER_AND_STATEMENTS);
    settings.finish("").map(|()| plan)
}
