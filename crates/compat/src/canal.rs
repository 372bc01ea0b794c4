//! Canal's `instance.properties` and `canal.properties` as a flow.

use serde_json::json;
use towpath_core::{Error, Result};

use crate::jdbc::Jdbc;
use crate::plan::{Plan, Purpose, machine_zone};
use crate::selection::{Selection, pattern, topic_target};
use crate::settings::{Settings, wrong};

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
    let mut selection = Selection::default();
    wanted.into_iter().try_for_each(|(database, table)| selection.include(database, table))?;
    for (database, table) in tables(own, "canal.instance.filter.black.regex")? {
        selection.exclude(&database, &table)?;
    }
    selection.apply(&mut plan)?;
    let by_file = own
        .text("canal.instance.master.journal.name")
        .map(|file| format!("{file}:{}", own.text("canal.instance.master.position").unwrap_or("4".into())));
    let start = own.text("canal.instance.master.gtid").or(by_file);
    plan.note(match start {
        Some(_) => "`start` is where Canal first began. Put there the position that it has reached, from its meta.dat.",
        None => "The first run sends each table whole, as INSERTs. `capture: {log: {start: FILE:POS}}` starts at Canal's position instead.",
    });
    plan.set(json!({ "capture": start.map_or(json!("log"), |start| json!({"log": {"start": start}}))}));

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
    let topic = match (own.text("canal.mq.topic"), own.text("canal.mq.dynamicTopic"), selection.only_database()) {
        (_, Some(rule), Some(database)) if rule.ends_with(r"\..*") && !rule.contains([',', ':']) => {
            format!("{database}_{{table}}")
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
