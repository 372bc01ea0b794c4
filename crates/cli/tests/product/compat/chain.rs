//! MySQL to Maxwell to Kafka to HDFS for the changes, and DataX to HDFS for the full copy, with each piece killed.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use super::datax::{database, job};
use super::import::agent;
use super::{maxwell, path};
use crate::support::{Database, Dir, Remote, Running, Topic};

#[test]
fn the_days_files_hold_each_change_once() {
    const ROUNDS: u32 = 8;
    let (mysql, hdfs, topic, dir) =
        (need!(Database::on("MYSQL")), need!(Remote::on("hdfs")), need!(Topic::new(3)), Dir::new());
    mysql.sql("create table orders (id int primary key, step int); create table cart like orders");
    let relay = format!(
        "{} --producer=kafka --kafka.bootstrap.servers={} --kafka_topic={} --producer_partition_by=primary_key",
        maxwell(&mysql),
        topic.servers,
        topic.name
    );
    dir.ok(&format!("{relay} --once"));
    topic.commit(0);
    dir.write("agent.conf", agent(&topic, &hdfs.url("db/%{tableName}_inc/%Y-%m-%d")))
        .write("towpath.yaml", dir.ok("import agent.conf").out);

    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..ROUNDS {
        // Half of the rounds are just before midnight in Shanghai, and half just after. A value goes there and back.
        let (ids, time) = (
            (0..50).map(|id| format!("({}, 0)", round * 50 + id)).collect::<Vec<_>>().join(", "),
            1_767_283_196 + round,
        );
        let update = |step| format!("update orders set step = {step} where id >= {};", round * 50);
        mysql.sql(&format!("set timestamp = {time}; begin; insert into orders values {ids}; insert into cart values (1, 0); {} commit; {} {} delete from cart", update(1), update(0), update(1)));
        if round % 2 == 0 {
            dir.killed_at("before-confirm", &format!("{relay} --once"));
            dir.killed_at(
                ["batch-written", "before-commit", "after-commit", "before-confirm"][round as usize / 2],
                "run",
            );
        } else {
            let _running = [&relay, "run --follow"].map(|line| Running::start(dir.command(line).stderr(Stdio::null())));
            std::thread::sleep(Duration::from_millis(random.u64(200..2000)));
        }
    }
    dir.ok(&format!("{relay} --once"));
    dir.ok("run");
    assert!(topic.read().len() > ROUNDS as usize * 202, "the kills have made no message come twice");
    let day = |table: &str, day: &str| {
        dir.ok(&format!(
            "copy {} - --format jsonl --to-format jsonl",
            hdfs.url(&format!("db/{table}_inc/{day}/db.*.gz"))
        ))
        .out
    };
    for date in ["2026-01-01", "2026-01-02"] {
        let orders = day("orders", date);
        let distinct: std::collections::HashSet<_> = orders.lines().collect();
        assert_eq!(
            (orders.lines().count(), distinct.len(), day("cart", date).lines().count()),
            (800, 800, 8),
            "{date}"
        );
    }

    let columns = json!([{"name": "id", "type": "bigint"}, {"name": "step", "type": "string"}]);
    let writer = json!({"name": "hdfswriter", "defaultFS": format!("hdfs://127.0.0.1:{}", hdfs.port), "path": "${dir}", "fileName": "orders", "fileType": "text",
        "fieldDelimiter": "\t", "compress": "gzip", "writeMode": "truncate", "column": columns});
    dir.write(
        "job.json",
        job(database(&mysql, "reader", json!({"table": ["orders"]}), json!({})), writer, json!({})).to_string(),
    );
    let full = format!("datax job.json -p -Ddir={}/db/orders_full/2026-01-02", path(&hdfs));
    ["staged", "after-commit", "before-commit"].iter().for_each(|point| dir.killed_at(point, &full));
    dir.ok(&full);
    let rows =
        dir.csv(&format!("{} --format tsv --names id,step --to-format csv", hdfs.url("db/orders_full/2026-01-02/*")));
    assert_eq!(rows.replace(',', "|"), format!("id|step\n{}\n", mysql.sql("select * from orders")));
}
