//! The settings of flows and connections that DataX's and Sqoop's jobs are made of.

use crate::support::{Database, Dir};

/// The servers are eight hours east of UTC.
fn the_servers_own_sql(server: &str, instant: &str) {
    let (database, dir) = (need!(Database::on(server)), Dir::new());
    let utc = if database.is_postgres { "" } else { "set time_zone = '+00:00';" };
    database.sql(&format!("{utc} create table t (id int primary key, at {instant}, price decimal(6,2)); insert into t values (1, '2026-01-30 15:59:59', 1.5), (2, '2026-01-30 16:00:00.25', 2)"));
    let views = "views: {day: {table: t, where: \"at >= '{date}' -- the server's day\"}, pair: {query: 'select a.id, b.id, a.price * 2, a.at from t a join t b on b.id > a.id;'}, \
        named: {table: t, columns: ['count(*)', 'max(price)'], names: [count, most]}, wrong: {query: select 1, names: [a, b]}}";
    let url = database.url();
    dir.write("towpath.yaml", format!("connections:\n  db: {{url: '{url}', {views}}}\n  local: {{url: '{url}', local_times: true, {views}}}\nflows:\n  \
        day: {{from: db.day, to: ./day.csv}}\n  local: {{from: local.day, to: ./local.csv}}\n  pair: {{from: db.pair, to: ./pair.csv}}"));
    dir.ok("run --date 2026-01-31");
    assert_eq!(
        dir.read("day.csv") + &dir.read("local.csv"),
        "id,at,price\n2,2026-01-30 16:00:00.25+00:00,2.00\nid,at,price\n2,2026-01-31 00:00:00.25,2.00\n"
    );
    assert_eq!(dir.read("pair.csv").lines().nth(1), Some("1,2,3.00,2026-01-30 15:59:59+00:00"));
    assert_eq!(dir.query("select cast(most as double), count from db.named"), "2.0,2");
    assert_eq!(
        dir.query("select max(at) from db.t where at > (select at from db.pair)"),
        "2026-01-30 16:00:00.25+00:00"
    );
    dir.fails("sql 'select * from db.wrong'", 2, &["1 column, where 2"]);
}

#[test]
fn mysqls_own_sql() {
    the_servers_own_sql("MYSQL", "timestamp(2) null");
}

#[test]
fn mariadbs_own_sql() {
    the_servers_own_sql("MARIADB", "timestamp(2) null");
}

#[test]
fn postgresqls_own_sql() {
    the_servers_own_sql("POSTGRES", "timestamptz");
}

#[test]
fn statements_run_around_a_load_and_clear_commits_with_it() {
    let dir = Dir::new();
    let flow = "{from: src.v, to: dw.t, load: append, throttle: {connections: 1, rows_per_second: 1000}, before: 'create table if not exists t (id int check (id < 9), dt text)', \
        clear: \"delete from t where dt = '{date}'\", after: [\"create table if not exists done as select '$${x}' as mark\"]}";
    dir.write("towpath.yaml", format!("connections:\n  dw: sqlite:dw.db\n  src: {{url: 'sqlite:src.db', views: {{v: \"select id, '{{date}}' as dt from s\"}}}}\nflows:\n  f: {flow}"));
    dir.sqlite("src.db", "create table s (id int); insert into s values (1)");
    dir.ok("run --from 2026-01-01 --to 2026-01-02");
    dir.sqlite("src.db", "update s set id = 9");
    dir.fails("run --date 2026-01-02", 1, &["nothing was written"]);
    assert_eq!(dir.sqlite("dw.db", "select count(*), (select mark from done) from t"), "2|${x}");
    dir.sqlite("src.db", "update s set id = 2");
    dir.ok("run --date 2026-01-02");
    assert_eq!(dir.sqlite("dw.db", "select * from t"), "1|2026-01-01\n2|2026-01-02");
}
