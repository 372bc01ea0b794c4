use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::json;

use super::{EVERY_TYPE, EVERY_VALUE, SOME_CHANGES, every_row, project};
use crate::support::{Database, Dir, Topic};

/// Through a topic and back, with a kill before the checkpoint so that the changes are sent twice.
fn round_trip(format: &str, reading: &str) {
    let (topic, source, target) = (need!(Topic::new(3)), need!(Database::on("MYSQL")), need!(Database::on("MYSQL")));
    // Plain JSON names no table, so its types are those of the table that has the topic's name.
    source.sql(&format!("{EVERY_TYPE}; {EVERY_VALUE}; create table {} like t", topic.name));
    target.sql(EVERY_TYPE);
    let flows = format!(
        "out: {{from: shop.t, to: bus.TOPIC, capture: log}}\n  back: {{from: bus.TOPIC, to: dw.t, {reading}}}\n  log: {{from: bus.TOPIC, to: dw.log, load: changelog, {reading}}}"
    );
    let dir =
        project(&topic, &format!("messages: {format}"), &format!("{}\n  shop: {}", target.url(), source.url()), &flows);
    dir.ok("run");
    assert_eq!(every_row(&target, "t"), every_row(&source, "t"));
    source.sql(SOME_CHANGES);
    dir.killed_at("before-commit", "run out");
    std::fs::remove_dir_all(dir.path(".towpath")).unwrap();
    dir.ok("run");
    assert_eq!(every_row(&target, "t"), every_row(&source, "t"));
    assert_eq!(target.sql("select count(*) from log"), "9");
    // Three rows, and twice six changes. A key has one partition.
    let messages: Vec<_> = topic.read().into_iter().filter(|message| message.value.is_some()).collect();
    assert_eq!(messages.len(), 15);
    assert!(
        messages
            .iter()
            .all(|one| messages.iter().all(|other| one.key != other.key || one.partition == other.partition))
    );
}

#[test]
fn json_there_and_back() {
    round_trip("json", "types: shop");
}

#[test]
fn maxwell_there_and_back() {
    round_trip("maxwell", "types: shop");
}

#[test]
fn canal_there_and_back() {
    round_trip("canal", "");
}

#[test]
fn debezium_there_and_back() {
    round_trip("debezium", "");
}

#[test]
fn another_client_reads_each_format() {
    let pg = need!(Database::on("POSTGRES"));
    pg.sql("create table t (id int primary key, price numeric(6,2), day date); alter table t replica identity full; insert into t values (1, -1.28, '1970-01-02')");
    let formats = ["json", "maxwell", "canal", "debezium"];
    let topics: Vec<_> = need!(formats.iter().map(|_| Topic::new(1)).collect::<Option<_>>());
    let flow = |(format, topic): (&&str, &Topic)| {
        format!("{format}: {{from: dw.t, to: bus.{}, capture: log, messages: {format}}}", topic.name)
    };
    let dir =
        project(&topics[0], "", &pg.url(), &formats.iter().zip(&topics).map(flow).collect::<Vec<_>>().join("\n  "));
    dir.ok("run");
    pg.sql("update t set price = 2; delete from t");
    dir.ok("run");
    let [plain, maxwell, canal, debezium] = [0, 1, 2, 3].map(|at| topics[at].read());
    let (before, after) = (json!({"price": -1.28}), json!({"id": 1, "price": 2.0, "day": "1970-01-02"}));
    assert_eq!(
        (plain[1].key.as_deref(), &plain[1].json()["_op"], &plain[1].json()["_old"]),
        (Some(r#"{"id":1}"#), &json!("update"), &before)
    );
    assert_eq!(maxwell[1].key, Some(format!(r#"{{"database":"{}","table":"t","pk.id":1}}"#, pg.name)));
    assert_eq!(
        (&maxwell[0].json()["type"], &maxwell[1].json()["data"], &maxwell[1].json()["old"]),
        (&json!("bootstrap-insert"), &after, &before)
    );
    let own = canal[1].json();
    assert_eq!(
        (&own["data"], &own["old"], &own["pkNames"]),
        (&json!([{"id": "1", "price": "2.00", "day": "1970-01-02"}]), &json!([{"price": "-1.28"}]), &json!(["id"]))
    );
    let own = &debezium[1].json()["payload"];
    assert_eq!(
        (&own["op"], &own["before"], &own["after"]["price"]),
        (&json!("u"), &json!({"id": 1, "price": "gA==", "day": 1}), &json!("AMg="))
    );
    assert_eq!((debezium.len(), &debezium[3].value, &debezium[3].key), (4, &None, &debezium[2].key));
    dir.ok("uninstall");
}

#[test]
fn rows_that_go_untold_stop_the_flow() {
    let (topic, mysql) = (need!(Topic::new(1)), need!(Database::on("MYSQL")));
    mysql.sql("create table a (id int primary key); create table b (v int); insert into a values (1); insert into b values (7), (7)");
    let dir =
        project(&topic, "messages: maxwell", &mysql.url(), "f: {from: dw.*, to: 'bus.TOPIC.{table}', capture: log}");
    dir.ok("run");
    mysql.sql("truncate a; insert into a values (2)");
    dir.fails("run", 1, &["TRUNCATE", "missing: keep"]);
    dir.write("towpath.yaml", dir.read("towpath.yaml").replace("capture: log", "capture: log, missing: keep"))
        .ok("run");
    let mut rows: Vec<_> =
        topic.read().iter().map(|message| format!("{} {}", message.json()["table"], message.json()["data"])).collect();
    rows.sort();
    assert_eq!(rows.join(" "), r#""a" {"id":1} "a" {"id":2} "b" {"v":7} "b" {"v":7}"#);
}

#[test]
fn a_row_that_is_too_large_sends_nothing() {
    let (topic, dir) = (need!(Topic::new(1)), Dir::new());
    dir.write("t.csv", format!("id,v\n1,a\n2,{}\n", "x".repeat(1 << 20)));
    dir.fails(
        &format!("copy t.csv {} --as {}", topic.url(), topic.name),
        1,
        &["message.max.bytes", "nothing was written"],
    );
    assert!(topic.read().is_empty());
    dir.fails(&format!("copy t.csv {} --load upsert --key id", topic.url()), 2, &["only be appended"]);
}

#[test]
fn the_checkpoint_waits_for_the_brokers_word() {
    let cluster = MockCluster::new(1).unwrap();
    ["t", "_towpath_checkpoints"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
    let topic = Topic { name: "t".to_owned(), servers: cluster.bootstrap_servers() };
    let dir = project(&topic, "", "sqlite:shop.db", "f: {from: dw.t, to: bus.t, capture: trigger}");
    dir.sqlite("shop.db", "create table t (id integer primary key); insert into t values (1)");
    dir.ok("run");
    dir.sqlite("shop.db", "insert into t values (2)");
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    dir.fails("run", 1, &["did not take a message"]);
    // This failure passes, and the client sends again by itself.
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS]);
    dir.ok("run");
    assert_eq!(dir.query("select id, _op from bus.t order by _seq"), "1,snapshot\n2,insert");
}
