//! What only PostgreSQL's logical replication does.

use super::Site;
use crate::support::eventually;

const SLOT: &str = "from pg_replication_slots where database = current_database()";
const LONG: &str = "(select string_agg(md5(random()::text), '') from generate_series(1, 640))";

fn site(target: &str) -> Option<Site> {
    Site::new("POSTGRES", target)
}

/// 18
#[test]
fn a_long_value_survives_updates_that_leave_it_alone() {
    for (identity, target) in [("default", "POSTGRES"), ("full", "LAKE"), ("using index t_pkey", "SQLITE")] {
        let site = need!(site(target));
        site.write(&format!(
            "create table t (id int primary key, n int, body text not null); alter table t replica identity {identity}"
        ));
        site.write(&format!("insert into t values (1, 0, {LONG}), (2, 0, {LONG})"));
        let flow =
            |name: &str, settings: &str| format!("{name}: {{from: s.t, to: d.{name}, capture: log, {settings}}}");
        site.flows(
            &[
                flow("t", "load: upsert"),
                flow("log", "load: changelog"),
                flow("soft", "deletes: soft"),
                flow("sized", "select: 'select id, length(body) as n from input'"),
            ]
            .join("\n  "),
        )
        .run();
        site.write(&format!("update t set n = 1; update t set id = 7 where id = 1; insert into t values (3, 0, {LONG}); update t set n = 2; update t set id = 1 where id = 3"));
        site.write("delete from t where id = 2").follows("select * from t");
        assert_eq!(site.rows("select count(*) from log where _op <> 'delete' and body is null"), "0");
        assert_eq!(
            site.rows("select id, n, length(body) from soft where _deleted_at is not null"),
            "2|2|20480 3|2|20480"
        );
        site.dir.ok("verify");
    }
}

#[test]
fn generated_columns_and_deferred_keys_end_up_right() {
    let site = need!(site("SQLITE"));
    site.write("create table t (id int primary key deferrable, n int, twice int generated always as (2 * n) stored); insert into t values (1, 1), (2, 2), (3, 3)");
    site.flow("capture: log").dir.fails("check", 1, &["REPLICA IDENTITY FULL"]);
    site.write("alter table t replica identity full").run();
    site.write("update t set n = n + 10; insert into t values (9, 9)").follows("select * from t");
    site.write("update t set id = id + 1").mirrors("select * from t");
}

/// 34
#[test]
fn a_slot_that_is_lost_or_made_anew_is_a_hard_error() {
    let site = need!(site("SQLITE"));
    site.write("create table t (id int primary key)").flow("capture: log").run();
    let slot = site.database().sql(&format!("select slot_name {SLOT}"));
    site.write(&format!("select pg_drop_replication_slot('{slot}'); insert into t values (1)")).dir.fails(
        "run",
        1,
        &["is gone", "--full-refresh"],
    );
    site.write(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput')")).dir.fails(
        "run",
        1,
        &["ahead of the target"],
    );
    site.dir.ok("run --full-refresh");
    site.write("insert into t values (2)").follows("select * from t");
    site.write(&format!("alter publication {slot} drop table t; insert into t values (3)")).mirrors("select * from t");

    assert!(site.dir.ok("plan").out.contains(&slot));
    assert!(site.dir.ok("uninstall").out.contains(&format!("removed replication slot {slot}")));
    assert_eq!(site.database().sql(&format!("select (select count(*) {SLOT}), count(*) from pg_publication")), "0|0");
    site.write("insert into t values (4)").mirrors("select * from t");
}

/// 35
#[test]
fn an_idle_slot_keeps_moving() {
    let site = need!(site("LAKE"));
    site.write("create table t (id int primary key); create table other (id int)").flow("capture: log").run();
    let busy = || site.database().sql("insert into other select generate_series(1, 1000); select pg_current_wal_lsn()");
    let has_passed = |lsn: &str| site.database().sql(&format!("select confirmed_flush_lsn >= '{lsn}' {SLOT}")) == "t";
    let lsn = busy();
    site.run();
    assert!(has_passed(&lsn));
    let (_follower, lsn) = (site.follow(), busy());
    eventually("the slot to move", || has_passed(&lsn));
}

/// 40
#[test]
fn partitions_come_and_go() {
    let site = need!(site("SQLITE"));
    site.write("create table t (id int primary key, v text) partition by range (id); create table low partition of t for values from (0) to (10)");
    site.write("create table high (v text, id int primary key); insert into high values ('h', 10); insert into t values (1, 'a')").flow("capture: log").run();
    site.write("alter table t attach partition high for values from (10) to (20)").mirrors("select * from t");
    site.write("update t set id = 11 where id = 1; insert into t values (2, 'b')").follows("select * from t");
    site.write("alter table t detach partition high").mirrors("select * from t");
    site.write("truncate low").mirrors("select * from t");
}

/// 37
#[test]
fn columns_are_read_as_they_were_at_each_change() {
    let site = need!(site("POSTGRES"));
    site.write("create table t (id int primary key, a text, b text); insert into t values (1, 'a1', 'b1')")
        .flow("capture: log")
        .run();
    site.write(
        "begin; insert into t values (2, 'a2', 'b2'); alter table t rename a to c; insert into t values (3, 'a3', 'b3'); alter table t add x int; commit;
         insert into t values (4, 'a4', 'b4', 4); alter table t rename c to d; alter table t drop b; alter table t add y text; insert into t values (5, 'a5', 5, 'y5');
         update t set x = 2 where id = 2",
    );
    site.follows("select id, d, x, y from t");
    assert_eq!(site.rows("select id, b from t"), "1|b1 2|b2 3|b3 4|b4 5|NULL");
    site.write("alter table t rename d to swap; alter table t rename y to d; alter table t rename swap to y")
        .mirrors("select id, d, y from t");
    site.write("alter table t alter x type int using x * 100").mirrors("select id, x from t");
    site.write("vacuum full t; insert into t (id) values (6)").follows("select id from t");
}

#[test]
fn a_missing_right_is_named() {
    let site = need!(site("SQLITE"));
    let (user, url) = (site.database().name.clone(), site.source.connection());
    site.write(&format!("create table t (id int primary key); create role {user}_owner; alter table t owner to {user}_owner; create user {user} password 'x'"));
    site.flow("capture: log").dir.write(
        "towpath.yaml",
        site.dir.read("towpath.yaml").replace(&url, &site.database().url_for(&format!("{user}:x"))),
    );
    for _ in 0..3 {
        site.write(site.dir.fails("check", 1, &["hint: run "]).err.split("hint: run ").nth(1).unwrap());
    }
    site.run();
    site.write("insert into t values (1)").follows("select * from t");
}

#[test]
fn a_table_that_is_renamed_away_is_no_longer_published() {
    let site = need!(site("SQLITE"));
    site.write("create table t (id int primary key); insert into t values (1)").flow("capture: log").run();
    site.write("alter table t rename to old; create table t (id int primary key)").mirrors("select * from t");
    site.write("alter table old drop constraint t_pkey; update old set id = 2");
}
