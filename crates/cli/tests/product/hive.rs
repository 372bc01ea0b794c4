//! Hive's layout, its metastore with Spark SQL as the judge, and changelogs as sources.

use std::process::Command;

use crate::support::{Database, Dir, Output, Remote, provided};

/// Runs statements in Spark SQL, and gives each row of their results as a line.
fn spark(dir: &Dir, statements: &[String]) -> String {
    const PROGRAM: &str = "import sys
from pyspark.sql import SparkSession
builder = SparkSession.builder.master('local[1]').enableHiveSupport().config('hive.metastore.uris', 'thrift://127.0.0.1:' + sys.argv[1])
for pair in 'ui.enabled=false', 'sql.shuffle.partitions=1', 'sql.session.timeZone=UTC', 'driver.extraJavaOptions=-XX:TieredStopAtLevel=1':
    builder = builder.config(*('spark.' + pair).split('=', 1))
spark = builder.getOrCreate()
for statement in sys.argv[2:]:
    for row in spark.sql(statement).collect(): print('|'.join(repr(value) if isinstance(value, str) else str(value) for value in row))";
    let setting = provided("HIVE").unwrap();
    let [port, python, java] = setting.split(' ').collect::<Vec<_>>()[..] else { panic!("{setting}") };
    let mut command = Command::new(python);
    command.args(["-c", PROGRAM, port]).args(statements).envs([
        ("JAVA_HOME", java),
        ("TZ", "UTC"),
        ("SPARK_LOCAL_IP", "127.0.0.1"),
    ]);
    let output = Output::from(command.current_dir(dir.path("")).output().unwrap());
    assert_eq!(output.code, Some(0), "{}", output.err);
    output.out
}

/// With pitfall 61.
#[test]
fn spark_reads_our_tables_and_we_read_and_write_its() {
    let (dir, hdfs, mysql) = (Dir::new(), need!(Remote::on("hdfs")), need!(Database::on("MYSQL")));
    let (port, ods) = (need!(provided("HIVE")).split(' ').next().unwrap().to_owned(), &mysql.name);
    mysql.sql(
        r"create table t (id int primary key, note text, price decimal(20,2), day date, at datetime(6), bytes blob);
        insert into t values (1, concat('a\nb\rc\td', char(1 using utf8mb4), 'e\\f 名'), 123456789012345678.91, '2026-01-31', '1960-01-31 13:05:00.123456', x'00ff'),
          (2, '', null, null, null, null), (3, '\\N', -0.01, '1970-01-01', '2040-01-01', '')",
    );
    let hive = |format: &str| {
        format!("{{url: '{}', metastore: 'thrift://127.0.0.1:{port}/{ods}', {format}}}", hdfs.url("ods"))
    };
    let formats = ["text", "orc", "parquet"];
    let full = formats
        .map(|name| format!("  {name}: {{from: shop.t, to: {name}.t_{name}, load: {{partition: dt}}}}\n"))
        .concat();
    dir.write(
        "towpath.yaml",
        format!(
            "connections:\n  shop: {}\n  text: {}\n  orc: {}\n  parquet: {}\nflows:\n{full}  \
             inc: {{from: shop.t, to: orc.t_inc, capture: log, load: {{changelog: {{partition: dt}}}}}}",
            mysql.url(),
            hive("compression: gzip"),
            hive("format: orc"),
            hive("format: parquet"),
        ),
    );
    dir.ok("run --date 2026-01-01");
    dir.ok("run --date 2026-01-02");
    mysql.sql("delete from t where id = 2; alter table t add more int; update t set more = 7 where id = 3");
    dir.killed_at("after-commit", "run text --date 2026-01-02");
    dir.ok("run --date 2026-01-02");

    let mut statements = Vec::new();
    for name in formats {
        statements
            .push(format!("select id, note, price, day, at, hex(bytes), more, dt from {ods}.t_{name} order by dt, id"));
        statements.push(format!("show partitions {ods}.t_{name}"));
    }
    statements.push(format!("select _op, count(*) from {ods}.t_inc group by 1 order by 1"));
    for (name, storage) in [("text", r"row format delimited fields terminated by '\t'"), ("orc", "stored as orc")] {
        let location = hdfs.url(&format!("theirs_{name}"));
        statements.push(format!("create external table {ods}.theirs_{name} (id int, note string, sum decimal(9,2), at timestamp) partitioned by (dt string) {storage} location '{location}'"));
        statements.push(format!("insert into {ods}.theirs_{name} partition (dt = 'a/b:c') values (1, 'x', 1.5, timestamp '2026-01-31 13:05:00.5'), (2, null, null, null)"));
    }
    let (first, third) = (
        r"1|'a\nb\rc\td\x01e\\f 名'|123456789012345678.91|2026-01-31|1960-01-31 13:05:00.123456|'00FF'|None",
        r"3|'\\N'|-0.01|1970-01-01|2040-01-01 00:00:00|''",
    );
    let table = format!(
        "{first}|'2026-01-01'\n2|''|None|None|None|None|None|'2026-01-01'\n{third}|None|'2026-01-01'\n{first}|'2026-01-02'\n{third}|7|'2026-01-02'\n'dt=2026-01-01'\n'dt=2026-01-02'\n"
    );
    assert_eq!(spark(&dir, &statements), format!("{}'delete'|1\n'snapshot'|3\n'update'|1\n", table.repeat(3)));
    dir.ok("verify text orc parquet --date 2026-01-02");

    for name in ["text", "orc"] {
        assert_eq!(
            dir.query(&format!("select * from text.theirs_{name} order by id")),
            "1,x,1.50,2026-01-31 13:05:00.5,a/b:c\n2,,,,a/b:c"
        );
    }
    let copy = format!(
        "copy t.csv {} --metastore thrift://127.0.0.1:{port}/{ods} --as theirs_text --load partition:dt --date 2026-01-03",
        hdfs.url("ods")
    );
    dir.write("t.csv", "id,note\n3,\"two\nlines\"\n").fails(&copy, 1, &["line break"]);
    dir.write("t.csv", "id,note\n3,one\n").ok(&copy);
    assert_eq!(dir.query("select id, note from text.theirs_text where dt = '2026-01-03'"), "3,one");
}

#[test]
fn a_partition_is_replaced_whole_through_a_kill() {
    let dir = Dir::new();
    dir.write("ods/t/dt=2026-01-01/000000_0", "1\ta\n")
        .write("ods/t/dt=2026-01-01/000001_0", "2\t\\N\n")
        .write("ods/t/dt=2026-01-01/_SUCCESS", "");
    dir.write("towpath.yaml", "connections:\n  ods: {url: ods, layout: hive, format: tsv, names: [id, v]}\nflows:\n  f: {from: t.csv, to: ods.t, load: {partition: dt}}");
    assert_eq!(dir.query("select * from ods.t order by id"), "1,a,2026-01-01\n2,,2026-01-01");
    dir.write("t.csv", "id,v\n3,c\n").killed_at("before-commit", "run --date 2026-01-01");
    assert_eq!(dir.query("select count(*) from ods.t"), "2");
    dir.killed_at("after-commit", "run --date 2026-01-01");
    assert_eq!(dir.query("select * from ods.t"), "3,c,2026-01-01");
    dir.ok("run --date 2026-01-02");
    assert_eq!(dir.list("ods/t"), ["_towpath.json", "dt=2026-01-01", "dt=2026-01-02"]);
    assert_eq!(dir.list("ods/t/dt=2026-01-01"), ["_SUCCESS", "part-000000000.txt"]);
    dir.fails("copy t.csv ods --layout hive --load upsert --key id", 2, &["cannot be updated in part"]);
}

#[test]
fn a_template_names_the_folders() {
    let dir = Dir::new();
    let connection = "{url: origin, format: jsonl, compression: gzip, partition_folder: '{date}'}";
    dir.write("towpath.yaml", format!("connections:\n  o: {connection}\nflows:\n  f: {{from: t.csv, to: 'o.{{table}}_full', load: {{partition: dt}}}}"));
    dir.write("t.csv", "id\n1\n").ok("run --date 2026-01-01");
    assert_eq!(dir.csv("origin/t_full/2026-01-01/part-000000000.jsonl.gz"), "id\n1\n");
    assert_eq!(dir.query("select * from o.t_full"), "1,2026-01-01");
}

#[test]
fn a_changelog_is_a_log_wherever_it_is() {
    for (place, capture) in [
        ("{url: log, layout: hive, format: orc}", "log"),
        ("{url: log, format: csv}", "log"),
        ("log", "{log: {changelog: true}}"),
    ] {
        let dir = Dir::new();
        let flows = format!(
            "  a: {{from: t.csv, to: log.t, key: id, load: {{changelog: {{partition: dt}}}}}}\n  b: {{from: log.t, to: db.t, key: id, capture: {capture}}}"
        );
        dir.write("towpath.yaml", format!("connections:\n  log: {place}\n  db: sqlite:t.db\nflows:\n{flows}"));
        dir.write("t.csv", "id,v\n1,a\n2,a\n").ok("run");
        dir.write("t.csv", "id,v\n2,b\n3,b\n").ok("run a");
        dir.write("t.csv", "id,v,w\n2,c,x\n4,c,y\n").ok("run a");
        dir.killed_at("before-commit", "run b");
        dir.ok("run b");
        assert_eq!(dir.sqlite("t.db", "select * from t order by id"), "2|c|x\n4|c|y", "{place}");
        dir.ok("verify b");
        std::fs::remove_dir_all(dir.path("log")).unwrap();
        dir.write("t.csv", format!("id,v,w\n{}", (1..20).map(|id| format!("{id},d,z\n")).collect::<String>()))
            .ok("run a");
        dir.fails("run b", 1, &["has started anew", "--full-refresh"]);
    }
}

#[test]
fn change_files_rebuild_their_table_as_of_any_date() {
    let dir = Dir::new();
    let head = "id,v,_op,_seq,_committed_at\n";
    dir.write("inc/1.csv", format!("{head}2,a,snapshot,2,2026-01-01 01:00:00Z\n1,a,snapshot,1,2026-01-01 01:00:00Z\n"));
    dir.write("inc/2.csv", format!("{head}1,b,update,3,2026-01-01 16:00:00Z\n2,,delete,4,2026-01-03 01:00:00Z\n"));
    let flows = "  t: {from: inc/*.csv, to: dw.t, key: id, capture: log}\n  d: {from: inc/*.csv, to: dw.dim_t, key: id, capture: log, load: {dimension: {track: [v]}}}";
    dir.write("towpath.yaml", format!("timezone: Asia/Shanghai\nconnections: {{dw: lake}}\nflows:\n{flows}"));
    for (flags, rows) in [
        ("2026-01-01", "1,a\n2,a"),
        ("2026-01-02", "1,b\n2,a"),
        ("2026-01-03", "1,b"),
        ("2026-01-01 --full-refresh", "1,a\n2,a"),
        ("2026-01-03", "1,b"),
    ] {
        dir.ok(&format!("run t --date {flags}"));
        assert_eq!(dir.query("select * from dw.t order by id"), rows, "{flags}");
    }
    dir.fails("run t --date 2026-01-01", 2, &["after this date", "--full-refresh"]);
    dir.ok("run d");
    assert_eq!(
        dir.query("select v, valid_to from dw.dim_t where id = 1 order by version"),
        "a,2026-01-01 16:00:00+00:00\nb,"
    );

    dir.write("inc/4.csv", format!("{head}4,d,insert,6,2026-01-05 01:00:00Z\n")).ok("run t --date 2026-01-05");
    dir.write("inc/3.csv", format!("{head}3,late,insert,5,2026-01-04 01:00:00Z\n")).ok("run t --date 2026-01-05");
    assert_eq!(dir.query("select * from dw.t order by id"), "1,b\n3,late\n4,d");
}
