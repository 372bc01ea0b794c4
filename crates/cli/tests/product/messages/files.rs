//! In place of Flume.

use super::{maxwell, project};
use crate::support::{Dir, Topic};

/// The lines of all the files in a folder.
fn lines(dir: &Dir, folder: &str) -> Vec<String> {
    let output = std::process::Command::new("gzip")
        .arg("-dc")
        .args(dir.list(folder))
        .current_dir(dir.path(folder))
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

const FILES: &str = "{url: ./origin, partition_folder: '{date}', compression: gzip, file_prefix: db.}";

#[test]
fn messages_go_as_they_are_by_table_and_by_their_own_day() {
    let topic = need!(Topic::new(1));
    let dir = project(
        &topic,
        "messages: maxwell",
        FILES,
        "f: {from: bus.TOPIC.*, to: 'dw.{table}_inc', load: {messages: {roll_size: 1KiB}}}",
    );
    dir.write("towpath.yaml", format!("timezone: Asia/Shanghai\n{}", dir.read("towpath.yaml")));
    // Flume has been here.
    dir.write("old.jsonl", "{\"a\":1,\"b\":2}\n")
        .ok("copy old.jsonl origin/a_inc/2025-12-31/db.1767000000000.gz --to-format jsonl");
    let midnight = 16 * 3600;
    let all: Vec<_> = (midnight - 20..midnight + 1)
        .map(|at| maxwell("a", "insert", at, &format!(r#""id":{at},"v":"\\ \n \t 名""#), ""))
        .collect();
    topic.send(0, all.iter().chain(&all[5..]).chain([&maxwell("b", "delete", 0, r#""id":1"#, "")]));
    dir.killed_at("after-commit", "run");
    dir.ok("run");
    let values: Vec<_> = all.iter().map(|line| line.split_once('\t').unwrap().1).collect();
    assert_eq!(lines(&dir, "origin/a_inc/2026-01-01"), values[..20]);
    assert_eq!(lines(&dir, "origin/a_inc/2026-01-02"), values[20..]);
    assert_eq!(
        dir.list("origin/a_inc/2026-01-01"),
        ["db.000000001.txt.gz", "db.000000002.txt.gz", "db.000000003.txt.gz"]
    );
    assert_eq!(lines(&dir, "origin/b_inc/2026-01-01").len(), 1);
}

#[test]
fn plain_json_goes_by_a_named_time() {
    let topic = need!(Topic::new(1));
    let flow = "f: {from: bus.TOPIC, to: dw.log, load: {messages: {time: common.ts}}, on_error: reject}";
    let dir = project(&topic, "", &FILES.replace("{date}", "dt={yyyymmdd}"), flow);
    dir.ok("run");
    topic.send(
        0,
        [
            "{\"common\":\n{\"ts\":1767225600000}}",
            r#"{"common":{"ts":"2026-01-02 00:00:00"}}"#,
            "{\"common\":{\"ts\":1767225600000}}",
            r#"{"ts":1}"#,
            "torn {",
        ],
    );
    assert!(dir.ok("run").err.contains("2 rejected"));
    assert_eq!(lines(&dir, "origin/log/dt=20260101"), [r#"{"common":{"ts":1767225600000}}"#; 2]);
    assert_eq!(dir.query("select dt, count(*) from dw.log group by 1 order by 1"), "2026-01-01,2\n2026-01-02,1");
}
