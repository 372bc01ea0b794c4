//! What only `trigger` does.

use super::Site;

/// 47
fn entries_that_commit_out_of_order_are_all_taken(site: Site) {
    site.write("create table t (id int primary key)").flow("capture: trigger, load: changelog").run();
    let mut open = site.open("begin; insert into t values (11)");
    site.write("insert into t values (12)").run();
    open.sql("commit");
    site.run();
    assert_eq!(site.log("id"), "insert|12 insert|11");
    let tables = site.database().tables();
    assert_eq!(site.database().sql(&format!("select count(*) from {}", tables.split(' ').next().unwrap())), "0");
    site.dir.ok("uninstall");
    assert_eq!(site.write("insert into t values (13)").database().tables(), "t");
}

fn no_alter_table_makes_a_write_fail(site: Site) {
    site.write("create table t (id int primary key, a varchar(2), b int)").flow("capture: trigger").run();
    let widen = if site.is_postgres() { "alter a type varchar(9)" } else { "modify a varchar(9)" };
    site.write(&format!("alter table t {widen}; insert into t values (1, 'longer', 1); alter table t drop b; insert into t values (2, 'x'); delete from t where id = 1"));
    site.mirrors("select id, a from t");
    site.write("insert into t values (3, 'y')").follows("select id, a from t");
}

fn a_change_table_that_is_dropped_is_made_anew(site: Site) {
    site.write("create table t (id int primary key)").flow("capture: trigger").run();
    let drop = || format!("drop table {} cascade", site.database().tables().split(' ').next().unwrap());
    site.write(&drop()).write("insert into t values (1)").mirrors("select * from t");
    site.write("insert into t values (2)").follows("select * from t");
    assert!(site.write(&drop()).dir.ok("uninstall").out.contains("_towpath_changes_"));
}

fn a_column_that_is_dropped_and_added_again_is_empty(site: Site) {
    site.write("create table t (id int primary key, a int); insert into t values (1, 1)")
        .flow("capture: trigger")
        .run();
    // MariaDB dates a table's definition to the second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    site.write("alter table t drop a; alter table t add a int").mirrors("select * from t");
}

#[test]
fn an_update_that_mariadb_ignores_is_none() {
    let site = need!(Site::new("MARIADB", "SQLITE"));
    site.write("create table t (id int primary key, u int unique, f float); insert into t values (1, 1, 0.1), (2, 2, null), (3, null, 1), (4, null, 1)").flow("capture: trigger").run();
    site.write("update t set f = f + 0.1, id = id + 10").follows("select id, u from t");
    site.write("update ignore t set u = 1 where id = 12").mirrors("select id, u from t");
    site.write("update ignore t set id = 13 where id = 14").mirrors("select id, u from t");
}

#[test]
fn a_source_that_is_restored_is_read_again() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    site.write("create table t (id integer primary key)").flow("capture: trigger").run();
    let backup = std::fs::read(site.dir.path("source.db")).unwrap();
    for after in ["(7)", "(7), (8), (9)"] {
        site.write("insert into t values (1), (2)").run();
        site.dir.write("source.db", &backup);
        site.write(&format!("insert into t values {after}")).mirrors("select * from t");
    }
}

#[test]
fn a_partition_that_came_and_went_leaves_no_rows() {
    let site = need!(Site::new("POSTGRES", "SQLITE"));
    site.write("create table t (id int primary key) partition by range (id); create table p0 partition of t for values from (0) to (10)");
    site.flows("f: {from: s.t, to: d.t, capture: log}\n  g: {from: s.t, to: d.u, capture: trigger}").run();
    site.write("create table p1 partition of t for values from (10) to (20); insert into t values (1), (11)");
    site.write("drop table p1").mirrors("select * from t");
    site.write("insert into t values (2)").follows("select * from t");
    assert_eq!(site.rows("select * from u"), "1 2");
}

on_each!([a_change_table_that_is_dropped_is_made_anew, a_column_that_is_dropped_and_added_again_is_empty, entries_that_commit_out_of_order_are_all_taken, no_alter_table_makes_a_write_fail] on postgres: "POSTGRES", mysql: "MYSQL", mariadb: "MARIADB");

/// 48
#[test]
fn sqlite_replace_deletes_what_is_in_its_way() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    site.write("create table t (id integer primary key, email text unique collate nocase, n int); create unique index part on t (n) where n > 5");
    site.write("insert into t values (1, 'a', 1), (2, 'b', 1), (3, 'c', 6), (4, 'd', 1)");
    site.flows(
        "f: {from: s.t, to: d.u, capture: trigger}\n  g: {from: s.t, to: d.t, capture: trigger, load: changelog}",
    )
    .run();
    site.write("replace into t values (2, 'A', 1); insert or ignore into t values (9, 'c', 0); update or replace t set n = 6 where id = 4");
    site.write("insert into t values (4, 'x', 0) on conflict do update set email = 'e'; pragma recursive_triggers = on; replace into t values (4, 'e', 6)");
    assert!(!site.run().contains("read again"));
    assert_eq!(site.rows("select * from u"), "2|A|1 4|e|6");
    assert_eq!(
        site.log("id").split_once(" delete").unwrap().1,
        "|1 delete|2 insert|2 delete|3 update|4 update|4 delete|4 insert|4"
    );
}

#[test]
fn a_row_that_another_trigger_writes_again_ends_up_right() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    site.write("create table t (id integer primary key, n int); insert into t values (-1, 0)")
        .flow("capture: trigger")
        .run();
    site.write("create trigger later after insert on t begin update t set n = 1 where id = new.id; end; select 1");
    site.write("insert into t (n) values (0)").mirrors("select * from t");
    site.write("insert into t (n) values (0)").follows("select * from t");

    let site = need!(Site::new("POSTGRES", "SQLITE"));
    site.write("create table t (id int primary key, n int); create function bump() returns trigger language plpgsql as 'begin update t set n = n + 1 where id >= new.id; return null; end'");
    site.write(r#"create trigger "Bump" after insert on t for each row execute function bump()"#)
        .flow("capture: trigger")
        .run();
    site.write("insert into t values (1, 0)").follows("select * from t");
    site.write("insert into t values (2, 0), (3, 0)").mirrors("select * from t");
}
