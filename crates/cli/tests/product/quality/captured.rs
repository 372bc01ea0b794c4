//! The same rules on every capture.

use fastrand::Rng;

use super::account;
use crate::capture::Site;

const RULES: &str = "columns: {code: {case: upper, rename: sku}, kind: {map: {a: 1, b: 2}, else: reject}, number: {serial: 1}, changed: drop},
    checks: [{assert: v >= 0, else: reject}, {assert: v < 8, else: warn}]";

/// A row that fails leaves the last one that passed, and a key keeps its serial id.
fn follow_random_changes(site: &Site, capture: &str) {
    let (mut random, mut expected, mut ids) =
        (Rng::with_seed(capture.len() as u64), std::collections::BTreeMap::new(), std::collections::HashMap::new());
    site.write(
        "create table t (code varchar(8) primary key, kind varchar(8), v int, changed timestamp null, dirty int)",
    );
    site.flow(&format!("capture: {capture}, {RULES}"));
    for round in 0..5 {
        for code in random.choose_multiple(0..8, 5).into_iter().map(|number| format!("k{number}")) {
            let (kind, v) = (["a", "b", "b", "x"][random.usize(..4)], random.i32(-1..10));
            let exists = !site.source.sql(&site.dir, &format!("select 1 from t where code = '{code}'")).is_empty();
            if round > 0 && random.u8(..4) == 0 {
                site.write(&format!("delete from t where code = '{code}'"));
                expected.remove(&code);
                continue;
            }
            site.write(&match exists {
                true => format!("update t set kind = '{kind}', v = {v}, changed = '2026-01-01 00:00:0{round}', dirty = 1 where code = '{code}'"),
                false => format!("insert into t values ('{code}', '{kind}', {v}, '2026-01-01 00:00:0{round}', 1)"),
            });
            (kind != "x" && v >= 0).then(|| {
                expected
                    .insert(code.clone(), format!("{}|{}|{v}", code.to_uppercase(), if kind == "a" { 1 } else { 2 }))
            });
        }
        site.run();
        assert_eq!(
            site.rows("select sku, kind, v from t"),
            Vec::from_iter(expected.values().cloned()).join(" "),
            "{capture}, round {round}"
        );
        for (sku, id) in site.rows("select sku, number from t").split(' ').filter_map(|row| row.split_once('|')) {
            assert_eq!(ids.entry(sku.to_owned()).or_insert(id.to_owned()), id);
        }
        site.dir.ok("verify");
    }
}

fn rules_hold_on_every_capture(site: Site) {
    let log = (!matches!(site.source, crate::capture::Place::Sqlite(_))).then_some("log");
    for capture in [
        "trigger",
        "diff",
        "{timestamp: changed}, missing: delete",
        "{flag: dirty}, missing: delete",
        "full, load: upsert, missing: delete",
    ]
    .into_iter()
    .chain(log)
    {
        follow_random_changes(&site, capture);
        site.dir.ok("uninstall");
        site.write("drop table t");
        std::fs::remove_file(site.dir.path("target.db")).unwrap();
    }
}

fn a_mirror_keeps_the_last_change_that_passes(site: Site) {
    site.write(
        "create table t (id int primary key, v int, email varchar(9)); insert into t values (1, 1, 'a'), (2, 2, 'b')",
    );
    site.flow(
        "capture: trigger, checks: [{assert: v >= 0, else: reject}, {assert: v <> 7}, {unique: email, else: reject}]",
    )
    .run();
    site.write("update t set v = 5 where id = 1; update t set v = -1 where id = 1; update t set v = 7 where id = 2; update t set v = 8 where id = 2").run();
    assert_eq!((site.rows("select id, v from t").as_str(), account(&site).as_str()), ("1|5 2|8", "4,2,1,0,1"));
    site.write(
        "insert into t values (3, 3, 'a'); update t set email = 'c' where id = 2; insert into t values (4, 4, 'b')",
    )
    .run();
    assert_eq!(site.rows("select id, email from t"), "1|a 2|c 4|b");
    site.write("update t set email = 'c' where id = 1; update t set email = 'b' where id = 2").run();
    assert_eq!(site.rows("select id, email from t"), "1|a 2|c 4|b");
    site.write("update t set v = 7 where id = 4").dir.fails("run", 1, &["`v <> 7`, id = 4"]);
    site.write("delete from t where id = 4").run();
    assert_eq!(site.rows("select id from t"), "1 2");

    // What was rejected loads once its rule is gone.
    site.flow("capture: trigger").mirrors("select * from t");
}

fn a_dimension_and_a_changelog_take_clean_rows(site: Site) {
    site.write("create table t (id int primary key, city varchar(9)); insert into t values (1, ' a'), (2, '?')");
    let rules = "capture: trigger, columns: {city: {trim: true, values: [a, b], else: reject}}";
    site.flows(&format!("f: {{from: s.t, to: d.t, load: changelog, {rules}}}\n  g: {{from: s.t, to: d.dim_t, load: {{dimension: {{track: city}}}}, {rules}}}")).run();
    site.write("update t set city = 'a ' where id = 1").run();
    site.write("update t set city = '!' where id = 1; update t set city = 'b' where id = 2").run();
    assert_eq!(site.rows("select id, city, version from dim_t where t_key > 0"), "1|a|1 2|b|1");
    assert!(site.log("id, city").ends_with("update|2|b") && !site.log("city").contains('!'));
    assert_eq!(site.rows("select count(*) from _towpath_rejects_dim_t"), "2");
    site.dir.ok("verify");
}

on_each!([rules_hold_on_every_capture, a_mirror_keeps_the_last_change_that_passes, a_dimension_and_a_changelog_take_clean_rows] on postgres: "POSTGRES", mysql: "MYSQL", sqlite: "SQLITE");

#[test]
fn a_follower_sees_new_rows_of_the_tables_that_it_looks_into() {
    let site = need!(Site::new("POSTGRES", "LAKE"));
    site.write(
        "create table t (id int primary key, parent int, at timestamptz default now()); create table p (id int)",
    );
    site.flow("capture: log, interval: 50ms, checks: [{column: parent, references: {table: s.p, column: id}}, {assert: at <= now()}]");
    let follower = site.follow();
    for id in 1..4 {
        site.write(&format!("insert into p values ({id}); insert into t values ({id}, {id})"));
        crate::support::eventually("the row", || site.rows("select count(*) from t") == id.to_string());
    }
    assert_eq!(follower.terminate(), Some(0));
}
