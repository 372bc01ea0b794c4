use rdkafka::mocking::MockCluster;

use super::{maxwell, project};
use crate::support::{Database, Dir, Running, Topic, eventually, provided};

fn events(ids: std::ops::Range<u32>) -> impl Iterator<Item = String> {
    ids.map(|id| format!(r#"{{"id":{id},"page":"p{id}"}}"#))
}

/// Pitfall 41.
#[test]
fn offsets_commit_with_the_rows() {
    let (topic, pg) = (need!(Topic::new(2)), need!(Database::on("POSTGRES")));
    let dir = project(&topic, "", &pg.url(), "f: {from: bus.TOPIC, to: dw.events}");
    pg.sql("create table events (id bigint constraint small check (id < 49), page text)");
    topic.send(0, events(0..25));
    topic.send(1, events(25..50));
    dir.fails("run", 1, &["small"]);
    pg.sql("alter table events drop constraint small");
    dir.killed_at("batch-written", "run");
    assert_eq!(pg.sql("select count(*) from events"), "0");
    dir.ok("run");
    topic.send(1, events(50..60));
    dir.killed_at("before-confirm", "run");
    std::fs::remove_dir_all(dir.path(".towpath")).unwrap();
    dir.ok("run");
    assert_eq!(pg.sql("select count(*), count(distinct id) from events"), "60|60");
}

#[test]
fn columns_follow_the_messages_and_a_malformed_one_is_a_bad_row() {
    let topic = need!(Topic::new(1));
    let dir = project(&topic, "", "./lake", "f: {from: bus.TOPIC, to: dw.events}");
    assert!(dir.ok("run").err.contains("no message yet"));
    topic.send(0, [r#"{"id":1,"price":null,"at":"2026-01-31T13:05:00Z"}"#, r#"{"id":2,"price":1.5,"late":null}"#]);
    dir.ok("run");
    topic.send(
        0,
        [r#"{"id":3,"price":0.125,"more":{"a":[1]}}"#, "{\"id\":4", "[5]", r#"{"id":6,"id":7}"#, r#"{"id":8}"#],
    );
    dir.fails("run", 1, &["partition 0, offset 3", "json"]);
    dir.write("towpath.yaml", dir.read("towpath.yaml").replace("to: dw.events", "to: dw.events, on_error: reject"));
    assert!(dir.ok("run").err.contains("3 rejected"));
    assert_eq!(
        dir.query("select id, price, at, more from dw.events order by id"),
        "1,,2026-01-31 13:05:00+00:00,\n2,1.500,,\n3,0.125,,\"{\"\"a\"\":[1]}\"\n8,,,"
    );
    assert!(dir.query("select * from dw._towpath_rejects_events").contains("[5]"));
}

#[test]
fn a_keyed_topic_is_a_table_and_a_tombstone_deletes() {
    let topic = need!(Topic::new(1));
    let dir = project(&topic, "", "sqlite:dw.db", "f: {from: bus.TOPIC, to: dw.t, key: id}");
    topic.send(
        0,
        [r#"{"id":1,"v":"a"}"#, r#"{"id":2,"v":"b"}"#, r#"{"id":1,"v":"c"}"#, "{\"id\":2}\tnull", "plain\tnull"],
    );
    dir.ok("run");
    assert_eq!(dir.sqlite("dw.db", "select * from t"), "1|c");
    assert_eq!(dir.csv(&format!("{} --table {}", topic.url(), topic.name)), "id,v\n1,a\n2,b\n1,c\n");
    assert_eq!(dir.query(&format!("select count(*) from bus.{}", topic.name)), "3");
    dir.ok("check");
    dir.fails("verify f", 2, &["no table to compare"]);
}

#[test]
fn repeated_changes_feed_a_dimension_and_a_changelog_once() {
    let topic = need!(Topic::new(1));
    let all = [
        maxwell("customer", "insert", 10, r#""id":1,"city":"Xi'an""#, ""),
        maxwell("customer", "insert", 20, r#""id":2,"city":"Wuhan""#, ""),
        maxwell("customer", "update", 30, r#""id":1,"city":"Dali""#, r#""city":"Xi'an""#),
        maxwell("customer", "delete", 40, r#""id":2,"city":"Wuhan""#, ""),
        maxwell("customer", "update", 50, r#""id":1,"city":"Xi'an""#, r#""city":"Dali""#),
        maxwell("customer", "update", 55, r#""id":1,"city":"Dali""#, r#""city":"Xi'an""#),
    ];
    let flows = "dim: {from: bus.TOPIC.customer, to: dw.dim_customer, load: {dimension: {track: [city]}}}\n  \
        log: {from: bus.TOPIC.customer, to: dw.log, load: changelog}\n  mirror: {from: bus.TOPIC.*, to: 'dw.ods_{table}'}";
    let dir = project(&topic, "messages: maxwell", "./lake", flows);
    topic.send(0, all[..4].iter().chain(&all[1..3]));
    assert!(dir.ok("run").err.contains("came again"));
    // The producer starts again in a later run, from before the first.
    topic.send(0, &all[..5]);
    dir.ok("run");
    topic.send(0, &all[2..]);
    dir.ok("run");
    assert_eq!(
        dir.query("select _op, id, city from dw.log order by _seq"),
        "insert,1,Xi'an\ninsert,2,Wuhan\nupdate,1,Dali\ndelete,2,Wuhan\nupdate,1,Xi'an\nupdate,1,Dali"
    );
    assert_eq!(dir.query("select * from dw.ods_customer"), "1,Dali");
    let versions = "select city, to_char(valid_to, '%S') from dw.dim_customer where id = 1 order by version";
    assert_eq!(dir.query(versions), "Xi'an,30\nDali,50\nXi'an,55\nDali,");
}

#[test]
fn a_statement_that_waited_for_a_later_one_is_still_the_last() {
    let topic = need!(Topic::new(1));
    let dir = project(
        &topic,
        "messages: maxwell",
        "./lake",
        "dim: {from: bus.TOPIC.c, to: dw.dim_c, load: {dimension: {track: [v]}}}",
    );
    topic.send(
        0,
        [
            maxwell("c", "insert", 10, r#""id":1,"v":"a""#, ""),
            maxwell("c", "update", 30, r#""id":1,"v":"b""#, r#""v":"a""#),
        ],
    );
    dir.ok("run");
    topic.send(0, [maxwell("c", "update", 20, r#""id":1,"v":"c""#, r#""v":"b""#)]);
    dir.ok("run");
    assert_eq!(dir.query("select v from dw.dim_c where id = 1 and is_current"), "c");
}

#[test]
fn canals_messages_have_types_and_many_rows_and_no_name_of_their_own() {
    let topic = need!(Topic::new(1));
    let flows = "log: {from: bus.TOPIC, to: dw.log, load: changelog}\n  mirror: {from: bus.TOPIC, to: dw.t}";
    let dir = project(&topic, "messages: canal", "./lake", flows);
    let canal = |id: u32, kind: &str, data: &str, old: &str| {
        let types = r#"{"id":"BIGINT(20) UNSIGNED","size":"enum('S','M')","tags":"set('a','b')","price":"decimal(8,2)","b":"blob","day":"date"}"#;
        format!(
            r#"{{"data":{data},"database":"shop","es":1767225600000,"id":{id},"isDdl":false,"mysqlType":{types},"old":{old},"pkNames":["id"],"sql":"","table":"t","ts":{id},"type":"{kind}"}}"#
        )
    };
    let row = |id: u32, size: u32| {
        format!(r#"{{"id":"{id}","size":"{size}","tags":"3","price":"1.50","b":"\u0000ÿ","day":"0000-00-00"}}"#)
    };
    let update =
        |id, from: u32, to| canal(id, "UPDATE", &format!("[{}]", row(1, to)), &format!(r#"[{{"size":"{from}"}}]"#));
    let insert = |id| canal(id, "INSERT", &format!("[{},{}]", row(1, 1), row(2, 2)), "null");
    // Within one second a value goes there, back and there again. Then Canal restarts.
    let changes = |id| [insert(id), update(id, 1, 2), update(id, 2, 1), update(id, 1, 2)];
    topic.send(0, changes(1).iter().chain(&changes(7)[..2]));
    dir.ok("run");
    assert_eq!(
        dir.query("select _op, id, size from dw.log order by _seq"),
        "insert,1,S\ninsert,2,M\nupdate,1,M\nupdate,1,S\nupdate,1,M"
    );
    assert_eq!(dir.query("select * from dw.t order by id"), "1,M,\"a,b\",1.50,\\x00ff,\n2,M,\"a,b\",1.50,\\x00ff,");
    topic.send(0, [canal(8, "TRUNCATE", "null", "null"), canal(9, "INSERT", &format!("[{}]", row(3, 0)), "null")]);
    dir.ok("run");
    assert_eq!(dir.query("select id, size from dw.t"), "3,\"\"");
}

#[test]
fn tables_join_when_they_turn_up_and_a_killed_lake_takes_each_change_once() {
    let topic = need!(Topic::new(2));
    let dir = project(
        &topic,
        "messages: maxwell",
        "./lake",
        "f: {from: bus.TOPIC.*, exclude: c, to: 'dw.{table}', load: changelog}",
    );
    let insert = |table, id: u32| maxwell(table, "insert", id, &format!(r#""id":{id}"#), "");
    dir.ok("run");
    topic.send(0, [insert("a", 1), insert("c", 2), insert("b", 3)]);
    dir.ok("run");
    topic.send(1, [insert("a", 4), insert("b", 5), insert("d", 6), insert("a", 7)]);
    dir.killed_at("after-commit", "run");
    dir.ok("run");
    let ids = |table| dir.query(&format!("select id from dw.{table} order by _seq")).replace('\n', " ");
    assert_eq!(["a", "b", "d"].map(ids), ["1 4 7", "3 5", "6"]);
    // One that was left out, or whose table was removed, is read from the start.
    dir.write("towpath.yaml", dir.read("towpath.yaml").replace("exclude: c, ", ""));
    std::fs::remove_dir_all(dir.path("lake/b")).unwrap();
    dir.ok("run");
    assert_eq!(["a", "b", "c"].map(ids), ["1 4 7", "3 5", "2"]);
    dir.ok("run --full-refresh");
    dir.ok("run --full-refresh --drop-history");
    assert_eq!(["a", "b", "c"].map(ids), ["1 4 7", "3 5", "2"]);
    let _follower = Running::start(dir.command("run --follow").stderr(std::process::Stdio::null()));
    topic.send(0, [insert("e", 8)]);
    eventually("a new table", || dir.run("sql 'select * from dw.e'").code == Some(0));
}

#[test]
fn what_maxwell_leaves_out_is_null_or_as_it_was() {
    let topic = need!(Topic::new(1));
    let dir = project(&topic, "messages: maxwell", "sqlite:dw.db", "f: {from: bus.TOPIC.t, to: dw.t}");
    topic.send(0, [1, 2].map(|id| maxwell("t", "insert", id, &format!(r#""id":{id},"a":"x","b":"2026/1/2""#), "")));
    dir.ok("run");
    // The first is of output_nulls=false, and the second of binlog_row_image=MINIMAL.
    topic.send(
        0,
        [
            maxwell("t", "update", 3, r#""id":1,"a":"x""#, r#""b":"2026/1/2""#),
            maxwell("t", "update", 4, r#""id":2,"a":"y""#, ""),
        ],
    );
    dir.ok("run");
    assert_eq!(dir.sqlite("dw.db", "select * from t order by id"), "1|x|NULL\n2|y|2026/1/2");
    topic.send(0, [maxwell("t", "insert", 5, r#""id":1"#, "").replace("shop", "other")]);
    dir.fails("run", 2, &["both shop.t and other.t", "`database`"]);
    dir.write("towpath.yaml", dir.read("towpath.yaml").replace("to: dw.t", "to: dw.t, database: shop")).ok("run");
}

/// The broker cannot add partitions, so the topic is made anew with more, and the same messages.
#[test]
fn new_partitions_are_read_in_order_and_a_shorter_topic_is_an_error() {
    let topic = need!(Topic::on("KAFKA_ALONE", 2));
    let dir = project(&topic, "", "sqlite:dw.db", "f: {from: bus.TOPIC, to: dw.t, key: id}");
    topic.send(1, events(0..3));
    dir.ok("run");
    topic.delete();
    topic.create(3);
    dir.fails("run", 1, &["deleted and made anew", "--force"]);
    topic.send(1, events(0..3));
    for (partition, page) in [(1, "old"), (2, "newer"), (0, "newest")] {
        topic.send(
            partition,
            [format!(r#"{{"id":1,"page":"{page}"}}"#), format!(r#"{{"id":1{partition},"page":"{page}"}}"#)],
        );
    }
    dir.ok("run");
    assert_eq!(dir.sqlite("dw.db", "select count(*), (select page from t where id = 1) from t"), "6|newest");
}

/// The mock cluster keeps 5 MiB of a partition.
#[test]
fn offsets_that_retention_has_dropped_are_an_error() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("short", 1, 1).unwrap();
    let topic = Topic { name: "short".to_owned(), servers: cluster.bootstrap_servers() };
    let dir = project(&topic, "", "./lake", "f: {from: bus.TOPIC, to: dw.t}");
    topic.send(0, events(0..10));
    dir.ok("run");
    topic.send(0, (10..100).map(|id| format!(r#"{{"id":{id},"page":"{}"}}"#, "x".repeat(100_000))));
    dir.fails("run", 1, &["dropped the offsets 10 to", "--force"]);
    assert_eq!(dir.query("select count(*) from dw.t"), "10");
    dir.ok("run --force");
    assert_eq!(dir.query("select max(id), count(*) < 100 from dw.t"), "99,true");
}

#[test]
fn a_flow_can_start_at_the_end_or_where_a_group_stands() {
    let topic = need!(Topic::new(1));
    let flows = "late: {from: bus.TOPIC, to: dw.late, capture: {log: {start: latest}}}\n  taken: {from: bus.TOPIC, to: dw.taken, capture: {log: {start: 'group:TOPIC'}}}";
    // Plain JSON names no database, so that leaves nothing out.
    let dir = project(&topic, "database: shop", "sqlite:dw.db", flows);
    topic.send(0, events(0..5));
    dir.fails("run", 2, &["has no offsets"]);
    topic.commit(3);
    topic.send(0, events(5..7));
    for line in ["run", "run --full-refresh --drop-history"] {
        dir.ok(line);
        assert_eq!(
            dir.sqlite("dw.db", "select (select group_concat(id) from late), (select group_concat(id) from taken)"),
            "5,6|3,4,5,6"
        );
        topic.commit(7);
    }
}

#[test]
fn tls_and_a_login() {
    let (dir, port, certificates) = (Dir::new(), need!(provided("KAFKA_LOGIN")), need!(provided("CERTIFICATES")));
    let url = |password: &str, authority: &str| {
        format!("kafka://etl:{password}@localhost:{port}?sasl=scram-sha-512&sslrootcert={certificates}/{authority}.pem")
    };
    let name = format!("secret_{}", std::process::id());
    dir.write("t.csv", "id\n1\n").ok(&format!("copy t.csv {} --as {name}", url("p%40ss%20word", "ca")));
    assert_eq!(dir.csv(&format!("{} --table {name}", url("p%40ss%20word", "ca"))), "id\n1\n");
    assert!(!dir.fails(&format!("copy t.csv {}", url("hunter2", "ca")), 1, &["cannot reach"]).err.contains("hunter2"));
    dir.fails(&format!("copy t.csv {}", url("p%40ss%20word", "stranger")), 1, &["certificate"]);
}

#[test]
fn wrong_settings_are_refused() {
    let topic = Topic { name: "t".to_owned(), servers: "127.0.0.1:1".to_owned() };
    for (bus, flow, words) in [
        ("", "{from: bus.t.orders, to: dw.t}", "names no table"),
        ("messages: maxwell", "{from: bus.t.orders, to: dw.t, capture: full}", "needs `capture: log`"),
        ("", "{from: bus.t, to: dw.t, capture: {log: {start: '7'}}}", "earliest, latest or group:NAME"),
        ("", "{from: dw.t, to: bus.t, capture: diff}", "does not keep"),
        ("", "{from: dw.t, to: bus.t, load: replace}", "needs no `load`"),
        ("", "{from: dw.t, to: dw.u, load: messages}", "is for a topic"),
    ] {
        project(&topic, bus, "sqlite:dw.db", &format!("f: {flow}")).fails("check", 2, &[words]);
    }
    let host = topic.url();
    for (url, words) in [
        (format!("{host}/t"), "no topic"),
        (host.replace("//", "//u:p@"), "`sasl`"),
        (format!("{host}?acks=1"), "guarantees"),
        (format!("{host}?no.such=1"), "no.such"),
    ] {
        Dir::new().fails(&format!("copy {url} - --table t"), 2, &[words]);
    }
}

#[test]
fn a_member_that_can_be_no_column_is_a_bad_row() {
    let topic = need!(Topic::new(1));
    let dir = project(&topic, "", "sqlite:dw.db", "f: {from: bus.TOPIC, to: dw.t, on_error: reject}");
    topic.send(0, ["userId", "userid", "", &"x".repeat(65), "userId"].map(|name| format!(r#"{{"{name}":1}}"#)));
    assert!(dir.ok("run").err.contains("3 rejected"));
    assert_eq!(dir.sqlite("dw.db", "select * from t"), "1\n1");
}
