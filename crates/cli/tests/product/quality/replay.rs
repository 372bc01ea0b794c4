use super::{lake, with_csv};
use crate::capture::Site;

const CODES: &str = "columns: {v: {map: {a: 1, b: 2}, else: reject}}";

fn waiting(site: &Site) -> String {
    let listed = site.dir.ok("errors --rejected --format csv").out;
    listed.lines().skip(1).map(|line| line.split(',').next().unwrap()).collect::<Vec<_>>().join(" ")
}

fn a_row_is_replayed_once_through_kills(site: Site) {
    with_csv(&site, "id,v\n1,a\n2,x\n3,y\n4\n", &format!("load: append, on_error: reject, {CODES}"))
        .dir
        .killed_at("before-commit", "run");
    site.run();
    assert_eq!(waiting(&site), "f-1-1 f-1-2 f-1-3");
    site.dir.fails("replay f", 1, &["left f-1-1: `map(v)`: 'x' is no known code", "left f-1-3: it is no JSON object"]);
    site.dir.killed_at("before-commit", "replay f --id f-1-1 --set v=b");
    site.dir.killed_at("after-commit", "replay f --id f-1-1 --set v=b");
    site.dir.fails("replay f --id f-1-1 --set v=b", 1, &["replayed already"]);
    assert_eq!((site.rows("select * from t").as_str(), waiting(&site).as_str()), ("1|1 2|2", "f-1-2 f-1-3"));

    with_csv(&site, "id,v\n5,a\n", &format!("load: append, on_error: reject, {CODES}")).run();
    let listed = site.dir.ok("errors --rejected --format jsonl").out;
    site.dir.write(
        "fixed.jsonl",
        listed.replace(r#""v":"y""#, r#""v":"a""#).replace(r#""row_data":"4""#, r#""row_data":{"id":4,"v":"b"}"#),
    );
    site.dir.ok("replay f --file fixed.jsonl");
    site.dir.fails("replay f --file fixed.jsonl", 1, &["replayed already"]);
    assert_eq!((site.rows("select * from t").as_str(), waiting(&site).as_str()), ("1|1 2|2 3|1 4|2 5|1", ""));
}

fn a_newer_row_is_not_overwritten(site: Site) {
    site.write("create table t (id integer primary key, v text); insert into t values (1, 'a')");
    for (at, load) in ["upsert", "changelog", "dimension", "fact"].into_iter().enumerate() {
        site.flows(&format!("f: {{from: s.t, to: d.t{at}, capture: trigger, load: {load}, {CODES}}}")).run();
        site.write("insert into t values (2, 'x'), (3, 'y'), (4, 'z')").run();
        site.write("update t set v = 'a' where id = 2; delete from t where id = 3").run();
        let said = site.dir.fails("replay f --set v=b", 1, &["a newer row"]).err;
        assert_eq!(said.matches("a newer row").count(), 2, "{said}");
        site.write("insert into t values (5, 'a')").run();
        assert_eq!(
            site.rows(&format!("select id, v from t{at} where id > 1 and v is not null")),
            "2|1 4|2 5|1",
            "{load}"
        );
        site.dir.ok("verify");
        site.write("delete from t where id > 1").dir.ok("uninstall");
    }
    assert_eq!(site.rows("select count(distinct _seq) - count(*) from t1"), "0");
}

fn a_row_goes_into_its_own_slice(site: Site) {
    with_csv(&site, "id,v\n1,a\n2,x\n", &format!("key: id, load: {{partition: dt}}, {CODES}"));
    for date in ["2026-01-01", "2026-01-02"] {
        site.dir.ok(&format!("run --date {date}"));
    }
    site.dir.ok("replay f --id f-1-1 --set v=b");
    assert_eq!(site.rows("select id, v, dt from t"), "1|1|2026-01-01 1|1|2026-01-02 2|2|2026-01-01");
}

into_each!(a_row_is_replayed_once_through_kills, a_newer_row_is_not_overwritten, a_row_goes_into_its_own_slice);

#[test]
fn a_row_that_each_run_rejects_waits_once_and_takes_a_new_rule() {
    let site = lake();
    for _ in 0..3 {
        with_csv(&site, "id,v\n1,a\n2,x\n", CODES).run();
    }
    assert_eq!(waiting(&site), "f-3-1");
    with_csv(&site, "id,v\n1,a\n2,x\n", &CODES.replace("b: 2", "x: 9")).dir.ok("replay f");
    assert_eq!((site.rows("select * from t").as_str(), waiting(&site).as_str()), ("1|1 2|9", ""));
}

#[test]
fn a_row_that_the_target_refused_is_checked_again() {
    let site = need!(Site::new("SQLITE", "POSTGRES"));
    site.target.sql(&site.dir, "create table t (id int primary key, name varchar(3), secret text)");
    let settings = "on_error: reject, load: upsert, drift: freeze, columns: {v: {rename: name}, secret: redact}, checks: [{assert: \"name <> 'no'\"}]";
    with_csv(&site, "id,v,secret\n1,long,s\n2,ok,s\n", settings).run();
    site.dir.fails("replay f --set name=no", 1, &["name <> 'no'"]);
    site.dir.fails("replay f --set name=yes --set secret=clear", 1, &["has been masked"]);
    site.dir.fails("replay f --set name=longer", 1, &["does not fit"]);
    site.dir.ok("replay f --set name=yes");
    assert_eq!(site.rows("select * from t"), "1|yes|*** 2|ok|***");
}

#[test]
fn rows_of_several_dates_go_to_their_own() {
    let site = lake();
    with_csv(
        &site,
        "id,dt,v\n1,2026-01-01,a\n2,2026-01-01,x\n3,2026-01-02,y\n4,2026-01-02,a\n",
        &format!("load: {{partition: dt}}, {CODES}"),
    );
    site.dir.ok("run --from 2026-01-01 --to 2026-01-02");
    assert!(!site.dir.ok("replay f --set v=b").err.contains("had to"));
    assert_eq!(site.rows("select id, dt, v from t where v = 2"), "2|2026-01-01|2 3|2026-01-02|2");
}

#[test]
fn a_later_change_of_the_same_commit_and_another_rows_key_are_safe() {
    let site = lake();
    site.write("create table t (id integer primary key, v text); insert into t values (1, 'a'), (2, 'a'), (3, 'a')");
    site.flow(&format!("capture: trigger, load: fact, {CODES}")).run();
    site.write("update t set v = 'x'; update t set v = 'a' where id = 1; delete from t where id = 2").run();
    site.dir.fails("replay f --set v=b --set id=1", 1, &["a newer row"]);
    site.dir.fails("replay f --set v=b", 1, &["a newer row"]);
    assert_eq!(site.rows("select id, v from t"), "1|1 3|2");
}

#[test]
fn a_replayed_twin_gets_an_id_of_its_own() {
    let site = lake();
    with_csv(&site, "v\na\nx\n", "columns: {id: {serial: 1}, v: {values: [a], else: reject}}").run();
    site.dir.ok("replay f --set v=a");
    assert_eq!(site.rows("select * from t"), "1|a 2|a");
}
