//! The first snapshot, and its hand-over to the log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Site;

fn fill(site: &Site, rows: u32) {
    site.write(&format!(
        "create table t (id int primary key, v int); insert into t select n, 0 from {}",
        Site::numbers(rows)
    ));
}

/// Runs `work` while a session adds to `v`, inserts and deletes.
fn while_written(site: &Site, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let mut session = site.open("select 1");
        let is_done = &is_done;
        scope.spawn(move || {
            for round in (1..).take_while(|_| !is_done.load(Relaxed)) {
                let id = round * 37 % 3000;
                session.sql(&format!("begin; update t set v = v + 1 where id = {id}; insert into t values ({}, 0); delete from t where id = {}; commit", 10_000 + round, round * 91 % 3000));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
}

fn a_killed_snapshot_goes_on_where_it_was(site: Site) {
    fill(&site, 1000);
    site.flow("capture: log, snapshot_rows: 200").dir.killed_at("snapshot-piece:3", "run");
    let copied: u32 = site.rows("select count(*) from t").parse().unwrap();
    assert!((500..700).contains(&copied), "{copied}");
    let said = site
        .write("update t set v = 1 where id in (1, 999); delete from t where id in (2, 998)")
        .mirrors("select * from t");
    assert!(said.contains(&format!("({} new, 1 changed, 1 deleted)", 999 - copied)), "{said}");
}

/// 36
fn a_changelog_has_no_gap_and_no_double_at_the_hand_over(site: Site) {
    fill(&site, 3000);
    site.flow("capture: log, load: changelog, snapshot_rows: 500");
    while_written(&site, || {
        site.dir.killed_at("snapshot-piece:2", "run");
        site.run();
    });
    site.run();
    site.dir.ok("verify");
    // Each row starts once, and each update adds exactly 1.
    let steps = "select _op, v - lag(v) over (partition by id order by _seq) as step, row_number() over (partition by id order by _seq) as place from t";
    let faults = format!(
        "select count(*) from ({steps}) where (place = 1) <> (_op in ('snapshot', 'insert')) or (_op = 'update' and step <> 1)"
    );
    assert_eq!(site.rows(&faults), "0");
    assert_ne!(site.rows("select count(*) from t where _op = 'update'"), "0");
}

fn changes_after_the_snapshot_are_kept_even_if_they_undo_each_other(site: Site) {
    fill(&site, 2);
    site.flow("capture: log, load: changelog").dir.killed_at("snapshot-piece", "run");
    site.write("update t set v = 1 where id = 1; update t set v = 0 where id = 1; delete from t where id = 2; insert into t values (2, 0)").run();
    assert_eq!(site.log("id"), "snapshot|1 snapshot|2 update|1 update|1 delete|2 insert|2");
}

fn another_source_table_is_compared_with_what_is_there(site: Site) {
    fill(&site, 2);
    site.flow("capture: log, load: changelog").run();
    site.write("alter table t rename to t2").flows("f: {from: s.t2, to: d.t, capture: log, load: changelog}").run();
    assert_eq!(site.log("id"), "snapshot|1 snapshot|2");
    site.flows("f: {from: 's.t*', to: d.t, capture: log, load: changelog}").dir.fails("run", 2, &["`_source`"]);
}

/// 20, 36
fn twins_are_counted_exactly(site: Site) {
    site.write(&format!("create table t (id int, v int); insert into t select n, 0 from {}", Site::numbers(3000)));
    site.write("insert into t values (-1, null), (-1, null), (-1, null)");
    site.flows("f: {from: s.t, to: d.t, capture: log}\n  g: {from: s.t, to: d.u, capture: log, load: changelog}");
    if site.is_postgres() {
        site.dir.fails("check", 1, &["ALTER TABLE t REPLICA IDENTITY FULL"]);
        site.dir.fails("run", 1, &["REPLICA IDENTITY FULL"]);
        site.write("update t set v = 0 where id = 1; alter table t replica identity full");
    }
    while_written(&site, || drop(site.run()));
    let one = if site.is_postgres() { "ctid = (select min(ctid) from t where id = -1)" } else { "id = -1 limit 1" };
    site.write(&format!("delete from t where {one}")).dir.killed_at("after-commit", "run");
    site.follows("select * from t");
    assert_eq!(site.rows("select count(*) from t where id = -1"), "2");
    site.dir.ok("verify");
}

/// 50, 51
fn the_server_cuts_the_pieces(site: Site) {
    site.write("create table t (id varchar(9) primary key); insert into t values ('3c'), ('B1'), ('d9'), ('Z0'), ('a-b'), ('a&b'), ('é'), ('it''s')");
    site.write("create table t2 (id bigint primary key); insert into t2 values (1), (2), (3), (4), (-5), (9000000000000000000), (9000000000000000001)");
    site.flows("f: {from: 's.t*', to: d, capture: log, snapshot_rows: 2}").mirrors("select * from t");
    site.mirrors("select * from t2");
}

fn an_open_transaction_is_neither_blocked_nor_lost(site: Site) {
    fill(&site, 10);
    site.write("create table other (id int primary key)").flows("f: {from: s.other, to: d.other, capture: log}").run();
    site.flows("f: {from: s.other, to: d.other, capture: log}\n  g: {from: s.t, to: d.t, capture: log}");
    let mut open = site.open("begin; insert into t values (11, 0)");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| site.run());
        std::thread::sleep(std::time::Duration::from_millis(500));
        site.write("insert into t values (12, 0)");
        open.sql("commit");
        run.join().unwrap();
    });
    site.mirrors("select * from t");
}

fn a_refresh_keeps_history_unless_it_is_dropped(site: Site) {
    fill(&site, 2);
    site.flow("capture: log, load: changelog").run();
    site.write("update t set v = 1 where id = 1").dir.ok("run --full-refresh");
    assert_eq!(site.log("id, v"), "snapshot|1|0 snapshot|2|0 update|1|1");
    site.dir.ok("run --full-refresh --drop-history");
    assert_eq!(site.rows("select _op, id, v from t"), "snapshot|1|1 snapshot|2|0");
}

fn a_target_that_is_removed_or_has_rows_is_made_right(site: Site) {
    fill(&site, 3);
    site.dir
        .sqlite("target.db", "create table t (id integer primary key, v integer); insert into t values (1, 9), (7, 7)");
    assert!(site.flow("capture: log").mirrors("select * from t").contains("2 new, 1 changed, 1 deleted"));
    site.dir.sqlite("target.db", "drop table t");
    site.mirrors("select * from t");
}

on_each!([
    a_killed_snapshot_goes_on_where_it_was,
    a_changelog_has_no_gap_and_no_double_at_the_hand_over,
    changes_after_the_snapshot_are_kept_even_if_they_undo_each_other,
    another_source_table_is_compared_with_what_is_there,
    twins_are_counted_exactly,
    the_server_cuts_the_pieces,
    an_open_transaction_is_neither_blocked_nor_lost,
    a_refresh_keeps_history_unless_it_is_dropped,
    a_target_that_is_removed_or_has_rows_is_made_right,
] on postgres: "POSTGRES", mysql: "MYSQL", mariadb: "MARIADB");

#[test]
fn shards_of_several_connections_are_refreshed_together() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    ["a.db", "b.db"].iter().for_each(|file| {
        _ = site.dir.sqlite(file, "create table t (id integer primary key); insert into t values (1)")
    });
    let flow = "f: {from: [a.t, b.t], to: d.t, capture: trigger, load: changelog}";
    site.dir
        .write("towpath.yaml", format!("connections: {{a: a.db, b: b.db, d: ./store}}\nflows:\n  {flow}"))
        .ok("run");
    site.dir.sqlite("b.db", "update t set id = 2");
    site.dir.killed_at("snapshot-piece", "run --full-refresh --drop-history");
    site.run();
    assert_eq!(site.rows("select _op, id, _source from t"), "snapshot|1|a.t snapshot|2|b.t");
}
