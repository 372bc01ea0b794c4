//! Messages that Debezium itself has written.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::{EVERY_TYPE, EVERY_VALUE, SOME_CHANGES, every_row, project};
use crate::support::{Database, OwnServer, Running, Topic, provided};

/// The messages of the table `t`: those of its snapshot of `rows` rows, and of `changes`, which give `more`.
fn messages(source: &Database, settings: &str, rows: usize, changes: &str, more: usize) -> Option<Vec<String>> {
    let setting = provided("DEBEZIUM")?;
    let [java, jars, program] = setting.split(' ').collect::<Vec<_>>()[..] else { panic!("{setting}") };
    let mut command = Command::new(java);
    command.args([
        "-Xmx400m",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &format!("{jars}/*"),
        program,
        "topic.prefix=shop",
        "database.hostname=127.0.0.1",
        "database.password=",
    ]);
    command.arg(format!("database.port={}", source.port)).args(settings.split_whitespace());
    let mut debezium = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    let lines = BufReader::new(debezium.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut own = lines.filter_map(|line| {
        line.split_once('\t').filter(|(topic, _)| topic.ends_with(".t")).map(|(_, rest)| rest.to_owned())
    });
    let mut messages: Vec<_> = own.by_ref().take(rows).collect();
    source.sql(changes);
    messages.extend(own.take(more));
    assert_eq!(messages.len(), rows + more);
    Some(messages)
}

#[test]
fn mysqls_table_is_mirrored_with_schemas_and_without() {
    // Its snapshot stops every writer of the server for a moment.
    let (server, target) =
        (need!(OwnServer::start("MYSQL", "--default-time-zone=+08:00")), need!(Database::on("MYSQL")));
    let (source, topic, bare) = (&server.database, need!(Topic::new(1)), need!(Topic::new(1)));
    source.sql(&format!("{EVERY_TYPE}; {EVERY_VALUE}"));
    target.sql(&format!("{EVERY_TYPE}; create table bare like t"));
    let settings = format!(
        "connector.class=io.debezium.connector.mysql.MySqlConnector database.user=root database.server.id=7001 database.ssl.mode=disabled \
         database.include.list={} bigint.unsigned.handling.mode=precise",
        source.name
    );
    let all = need!(messages(source, &settings, 3, SOME_CHANGES, 8));
    // It has restarted, and sent some again.
    topic.send(0, all.iter().chain(&all[1..7]));
    let payload =
        |text: &str| text.split_once(r#","payload":"#).map_or(text, |(_, rest)| &rest[..rest.len() - 1]).to_owned();
    bare.send(0, all.iter().map(|line| line.split('\t').map(payload).collect::<Vec<_>>().join("\t")));
    let flows = format!(
        "typed: {{from: bus.TOPIC, to: dw.t}}\n  log: {{from: bus.TOPIC, to: dw.log, load: changelog}}\n  bare: {{from: bus.{}, to: dw.bare}}",
        bare.name
    );
    let dir = project(&topic, "messages: debezium", &format!("{}\n  shop: {}", target.url(), source.url()), &flows);
    dir.fails("run", 2, &["no schema", "`types`"]);
    assert_eq!(every_row(&target, "t"), every_row(source, "t"));
    assert_eq!(target.sql("select count(*) from log"), "9");
    dir.write("towpath.yaml", dir.read("towpath.yaml").replace("to: dw.bare", "to: dw.bare, types: shop")).ok("run");
    assert_eq!(every_row(&target, "bare"), every_row(source, "t"));
}

#[test]
fn postgresqls_table_is_mirrored_with_what_its_log_leaves_out() {
    let (source, target, topic) =
        (need!(Database::on("POSTGRES")), need!(Database::on("POSTGRES")), need!(Topic::new(1)));
    source.sql(
        "create table t (id int primary key, n numeric, d numeric(9,3) not null, at timestamptz, plain timestamp, clock time, u uuid, j jsonb, ok bool, b bytea, long text);
        alter table t alter long set storage external;
        insert into t values (1, -12345678901234567890.000000000000000000001, 1.5, '2026-01-31 13:05:00.123456+08', '1900-01-01 00:00:01', '23:59:59.999999',
          'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{\"a\": 1}', true, '\\x00ff', repeat('long', 5000)); insert into t (id, d) values (2, 0)",
    );
    let settings = format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector database.user=postgres database.dbname={0} plugin.name=pgoutput slot.name={0}",
        source.name
    );
    let all = need!(messages(
        &source,
        &settings,
        2,
        "update t set d = -0.001 where id = 1; delete from t where id = 2; insert into t (id, d) values (3, 3)",
        4
    ));
    let dir = project(&topic, "messages: debezium", &target.url(), "f: {from: bus.TOPIC, to: dw.t}");
    for messages in [&all[..2], &all[2..]] {
        topic.send(0, messages);
        dir.ok("run");
    }
    let rows = |database: &Database| {
        database.sql("select id, n, d, at, plain, clock, u, j::jsonb, ok, b, md5(long) from t order by id")
    };
    assert_eq!(rows(&target), rows(&source));
}
