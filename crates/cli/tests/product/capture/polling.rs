//! `timestamp`, `serial`, `flag` and `diff`.

use super::{Place, Site};

fn dated(site: &Site, more: &str) {
    let ty = if site.is_postgres() { "timestamp" } else { "datetime" };
    site.write(&format!("create table t (id int primary key, v int, at {ty}{}); insert into t (id, v, at) values (1, 0, '2026-01-01 08:00:00')", more.replace("TIME", ty)));
}

/// 43, 44, 45
fn ties_nulls_and_future_dates_lose_nothing(site: Site) {
    dated(&site, "");
    site.flow("capture: {timestamp: {column: at, lookback: 0s}}, load: changelog").run();
    for row in
        ["2, 0, '2026-01-01 08:00:00'", "3, 0, '2091-01-01 00:00:00'", "4, 0, '2026-01-01 09:00:00'", "5, 0, null"]
    {
        site.write(&format!("insert into t values ({row})")).run();
    }
    site.write("update t set v = 1 where id in (1, 4, 5)").run();
    site.run();
    // The row that was not stamped is below the watermark.
    assert_eq!(site.rows("select _op, id from t"), "insert|2 insert|3 insert|4 insert|5 snapshot|1 update|4 update|5");
    assert_eq!(
        site.rows("select _committed_at, _old from t where _op = 'update' and id = 4"),
        r#"2026-01-01 01:00:00+00:00|{"v":0}"#
    );
}

fn either_of_two_columns_brings_a_row_and_a_sweep_finds_deletes(site: Site) {
    dated(&site, ", changed TIME");
    site.flow("capture: {timestamp: [at, changed]}").run();
    assert!(site.dir.ok("plan").out.contains("cannot see deletes"));
    site.write("insert into t values (2, 0, '2026-02-01 00:00:00', null), (3, 0, '2026-03-01 00:00:00', null)").run();
    site.write("update t set v = 1, changed = '2026-03-02 00:00:00' where id = 1; delete from t where id = 2").run();
    assert_eq!(site.rows("select id, v from t"), "1|1 2|0 3|0");
    site.flow("capture: {timestamp: [at, changed]}, missing: delete").mirrors("select id, v from t");
    site.write("delete from t").dir.fails("run", 1, &["allow_empty"]);
}

fn a_day_can_be_run_again(site: Site) {
    dated(&site, ", made bigint");
    // The second number is the first second of 2 January in Shanghai.
    site.write("insert into t values (2, 0, '2026-01-01 23:59:59', null), (3, 0, '2026-01-02 00:00:00', 1767283199), (4, 0, null, 1767283200000)");
    site.flow("capture: {timestamp: {columns: [at, made], window: date}}, load: {partition: dt}")
        .dir
        .ok("run --from 2026-01-01 --to 2026-01-02");
    site.write("delete from t where id = 2").dir.ok("run --date 2026-01-01");
    assert_eq!(site.rows("select dt, id from t"), "2026-01-01|1 2026-01-01|3 2026-01-02|3 2026-01-02|4");
    site.dir.ok("verify --date 2026-01-02");
}

fn a_serial_appends_each_row_once(site: Site) {
    site.write("create table t (id int, v int); insert into t values (1, 0), (5000, 0)")
        .flow("capture: {serial: id}, load: append")
        .run();
    site.write("insert into t values (4990, 0), (5001, 0)").dir.killed_at("after-commit", "run");
    site.mirrors("select * from t");
}

fn a_flag_is_cleared_only_for_what_was_loaded(site: Site) {
    site.write(
        "create table t (id int primary key, v int, dirty int default 1); insert into t (id, v) values (1, 0), (2, 0)",
    );
    site.flow("capture: {flag: dirty}, load: changelog").run();
    let flagged = || site.source.sql(&site.dir, "select id from t where dirty = 1");
    assert_eq!(flagged(), "");
    site.write("update t set v = 1, dirty = 1").dir.killed_at("before-commit", "run");
    assert_eq!(flagged().lines().count(), 2);
    site.dir.killed_at("before-confirm", "run");
    site.dir.held_at("before-confirm", "run", || _ = site.write("update t set v = 2, dirty = 1 where id = 2"));
    assert_eq!(flagged(), "2");
    site.run();
    assert_eq!(site.rows("select id, v from t"), "1|0 1|1 2|0 2|1 2|2");

    site.flows("f: {from: s.t, to: d.t, capture: {flag: dirty}, load: changelog}\n  g: {from: s.t, to: d.u, capture: {flag: dirty}}");
    site.dir.fails("check g", 1, &["is reset by a flow `f`"]);
    site.dir.fails("run g", 1, &["is reset by a flow `f`"]);
    assert!(site.dir.ok("uninstall f").out.contains("_towpath_flags"));
    site.dir.ok("run g");
}

/// 23, 49
fn a_diff_finds_only_what_differs(site: Site) {
    site.write("create table t (a varchar(9), b varchar(9), v int); insert into t values ('a-b', 'k', 0), ('aB', 'k', 0), ('a&b', 'k', 0), (null, 'k', 0)");
    site.flows("f: {from: s.t, to: d.t, capture: diff, key: [a, b], load: changelog}\n  g: {from: s.t, to: d.twins, capture: diff}").run();
    site.run();
    site.write("update t set v = 1 where a is null; delete from t where a = 'a-b'").run();
    assert_eq!(site.rows("select _op, a, v from t where _op <> 'snapshot'"), "delete|a-b|0 update|NULL|1");
    site.dir.ok("verify");
    // 24
    site.write("insert into t values ('a&b', 'k', 5)").dir.fails("run f", 1, &["more than one row with a = 'a&b'"]);
}

on_each!([
    ties_nulls_and_future_dates_lose_nothing,
    either_of_two_columns_brings_a_row_and_a_sweep_finds_deletes,
    a_day_can_be_run_again,
    a_serial_appends_each_row_once,
    a_flag_is_cleared_only_for_what_was_loaded,
    a_diff_finds_only_what_differs,
] on postgres: "POSTGRES", mysql: "MYSQL", mariadb: "MARIADB", sqlite: "SQLITE");

mod late {
    use super::*;

    /// 42, 46
    fn a_late_commit_is_not_left_behind(site: Site) {
        dated(&site, "");
        site.flows("f: {from: s.t, to: d.t, capture: {timestamp: {column: at, lookback: 0s}}}\n  g: {from: s.t, to: d.u, capture: {serial: {column: id, lookback: 0}}}").run();
        let mut open = site.open("begin; insert into t values (2, 0, '2026-01-01 09:00:00')");
        site.write("insert into t values (3, 0, '2026-01-02 09:01:00')").run();
        site.write("insert into t values (4, 0, '2026-01-03 09:01:00')").run();
        assert_eq!(site.rows("select id from t"), "1 3 4");
        open.sql("commit");
        site.mirrors("select id from t");
        assert_eq!(site.rows("select id from u"), "1 2 3 4");
    }

    fn a_row_that_is_being_written_keeps_its_flag(site: Site) {
        site.write("create table t (id int primary key, v int, state char(1)); insert into t values (1, 0, 'Y')");
        let mut open = site.open("begin; update t set v = 1, state = 'Y'");
        site.flow("capture: {flag: state}").dir.fails("check", 2, &["clear: 'N'"]);
        site.flow("capture: {flag: {column: state, clear: N}}").run();
        open.sql("commit");
        site.mirrors("select id, v from t");
        assert_eq!(site.database().sql("select state from t"), "N");
    }

    on_each!([a_late_commit_is_not_left_behind, a_row_that_is_being_written_keeps_its_flag] on postgres: "POSTGRES", mysql: "MYSQL", mariadb: "MARIADB");
}

#[test]
fn a_file_is_diffed_too() {
    let site =
        Site { dir: crate::support::Dir::new(), source: Place::Sqlite("none.db"), target: Place::Sqlite("target.db") };
    site.flows("f: {from: ./t.csv, to: d.t, capture: diff, key: id, deletes: soft}")
        .dir
        .write("t.csv", "id,v\n1,a\n2,b\n")
        .ok("run");
    site.dir.write("t.csv", "id,v\n1,A\n3,c\n").ok("run");
    assert_eq!(site.rows("select id, v, _deleted_at is null from t"), "1|A|1 2|b|0 3|c|1");
    site.dir.write("t.csv", "id,v\n").fails("run", 1, &["allow_empty"]);
    site.dir.write("t.csv", "id,v\n2,b\n").ok("run");
    assert_eq!(site.rows("select id from t where _deleted_at is null"), "2");
}
