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

on_each!([entries_that_commit_out_of_order_are_all_taken, no_alter_table_makes_a_write_fail] on postgres: "POSTGRES", mysql: "MYSQL", mariadb: "MARIADB");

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
