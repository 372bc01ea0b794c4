//! Dimensions and facts from captured changes.

use crate::capture::Site;
use crate::support::eventually;

const STAR: &str = "ods: {from: s.o, to: d.ods, capture: log}
  dim_c: {from: s.c, to: d.dim_c, capture: log, load: {dimension: {track: city}}}
  f: {from: d.ods, to: d.f, capture: log, load: {fact: {dimensions: {c_key: {flow: dim_c, by: buyer}}}}}";

#[test]
fn each_change_is_a_version_and_each_transaction_one_change() {
    for (source, capture) in [("MYSQL", "log"), ("MARIADB", "log"), ("POSTGRES", "log"), ("POSTGRES", "trigger")] {
        let site = need!(Site::new(source, "SQLITE"));
        site.write("create table c (id int primary key, city varchar(9)); insert into c values (1, 'A')");
        site.flows(&format!("c: {{from: s.c, to: d.dim_c, capture: {capture}, load: {{dimension: {{track: city}}}}}}"))
            .run();
        site.write("update c set city = 'B'; update c set city = 'A'; delete from c; insert into c values (1, 'A'); update c set id = 2");
        site.write("begin; update c set city = 'X'; update c set city = 'C'; commit").run();
        let cities = site.ask("select id, city from d.dim_c where c_key > 0 order by id, version");
        assert_eq!(cities, format!("1,A 1,B 1,A 1,A 2,A {}2,C", if capture == "trigger" { "2,X " } else { "" }));
        site.write("alter table c add tier int default 3")
            .write("truncate c")
            .write("insert into c values (2, 'C', 3)")
            .run();
        assert_eq!(site.ask("select city, tier from d.dim_c where id = 2 and valid_to is null"), "C,3");
        site.dir.ok("verify");
    }
}

#[test]
fn changes_that_the_snapshot_has_seen_make_no_versions() {
    let site = need!(Site::new("MYSQL", "LAKE"));
    site.write("create table c (id int primary key, city varchar(9)); insert into c values (1, 'A')");
    site.flows("c: {from: s.c, to: d.dim_c, capture: log, load: {dimension: {track: city}}}");
    let run = site.dir.held_at("joined", "run", || _ = site.write("update c set city = 'B'; update c set city = 'C'"));
    assert_eq!((run.code, site.ask("select city from d.dim_c where c_key > 0")), (Some(0), "C".to_owned()));
}

#[test]
fn a_table_of_events_feeds_a_dimension_by_any_capture() {
    for capture in ["log", "trigger", "{serial: 'n'}", "diff"] {
        let site = need!(Site::new("MYSQL", "LAKE"));
        site.write("create table e (n int primary key, id int, city varchar(9), at date); insert into e values (1, 1, 'A', '2026-05-01'), (2, 1, 'A', '2026-05-03')");
        site.flows(&format!("c: {{from: s.e, to: d.dim_c, key: id, capture: {capture}, load: {{dimension: {{track: city, effective: at}}}}}}")).run();
        site.write("insert into e values (3, 1, 'B', '2026-05-02'); delete from e where n = 1").run();
        assert_eq!(super::versions(&site, "city"), "A,1,2 B,2,3 A,3,", "{capture}");
    }
}

#[test]
fn under_follow_a_change_reaches_the_facts() {
    let site = need!(Site::new("POSTGRES", "LAKE"));
    site.write("create table c (id int primary key, city text); create table o (id int primary key, buyer int); insert into c values (1, 'A')");
    let follower = site.flows(STAR).follow();
    let has = |rows: &str| {
        eventually(rows, || site.ask("select f.id, city from d.f join d.dim_c using (c_key) order by 1") == rows)
    };
    site.write("insert into o values (1, 1), (2, 2)");
    has("1,A 2,");
    site.write("update c set city = 'B'; insert into c values (2, 'X'); insert into o values (3, 2)");
    has("1,B 2,X 3,X");
    site.write("delete from o where id = 2; update o set buyer = 1");
    has("1,B 3,B");
    site.dir.ok("verify");
    assert_eq!(follower.terminate(), Some(0));
}

#[test]
fn a_row_that_is_outranked_makes_no_version() {
    let site = need!(Site::new("MYSQL", "LAKE"));
    site.write("create table e (id int, v int, city char(1)); insert into e values (1, 3, 'A')");
    site.flows("c: {from: s.e, to: d.dim_c, key: id, capture: log, load: {dimension: {track: city, order: v}}}").run();
    for change in ["insert into e values (1, 2, 'X')", "delete from e where v = 2", "insert into e values (1, 4, 'B')"]
    {
        site.write(change).run();
    }
    assert_eq!(site.ask("select city from d.dim_c where id = 1 order by version"), "A B");
}
