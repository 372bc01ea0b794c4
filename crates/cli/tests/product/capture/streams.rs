//! What `log` and `trigger` must do alike.

use super::Site;

fn both(site: Site, case: fn(&Site, &str)) {
    if !matches!(site.source, super::Place::Sqlite(_)) {
        case(&site, "log");
        site.dir.ok("uninstall");
        site.write("drop table t");
        std::fs::remove_file(site.dir.path("target.db")).unwrap();
    }
    case(&site, "trigger");
}

/// 17, 19
fn keys_change_and_rows_come_and_go(site: Site) {
    both(site, |site, capture| {
        site.write(
            "create table t (id int primary key, v varchar(9)); insert into t values (1, 'a'), (7, 'b'), (8, 'c')",
        );
        site.flow(&format!("capture: {capture}")).run();
        site.write("update t set id = 70 where id = 7; begin; insert into t values (3, 'x'); delete from t where id = 3; commit");
        site.write("delete from t where id = 8; insert into t values (8, 'back'); update t set v = null where id = 1");
        site.follows("select * from t");
        assert_eq!(site.rows("select * from t"), "1|NULL 70|b 8|back");
        assert!(site.run().contains("0 rows"));
    });
}

fn a_changelog_has_every_state_once(site: Site) {
    both(site, |site, capture| {
        site.write("create table t (id int primary key, v varchar(9), w int); insert into t values (1, 'a', 5)");
        if site.is_postgres() {
            site.write("alter table t replica identity full");
        }
        site.flow(&format!("capture: {capture}, load: changelog")).run();
        site.write(
            "update t set v = 'b'; update t set v = 'a', w = null; begin; insert into t values (2, 'x', 1); rollback",
        );
        site.write("update t set id = 3; insert into t values (4, 'n', 4); delete from t where id = 4").run();
        site.run();
        let expected = r#"snapshot|1|a|NULL update|1|b|{"v":"a"} update|1|a|{"v":"b","w":5} delete|1|a|NULL insert|3|a|{"id":1} insert|4|n|NULL delete|4|n|NULL"#;
        assert_eq!(site.log("id, v, _old"), expected);
        assert_eq!(site.rows("select count(_position), count(distinct _seq), max(abs(unixepoch(_committed_at) - unixepoch())) < 300 from t"), "6|7|1");
        site.dir.ok("verify");
    });
}

fn a_kill_at_any_point_repeats_nothing(site: Site) {
    both(site, |site, capture| {
        site.write("create table t (id int primary key)").flow(&format!("capture: {capture}, load: changelog")).run();
        for (id, point) in
            ["batch-written", "staged", "before-commit", "after-commit", "before-confirm"].iter().enumerate()
        {
            site.write(&format!("insert into t values ({id})")).dir.killed_at(point, "run");
            site.run();
        }
        assert_eq!(site.log("id"), "insert|0 insert|1 insert|2 insert|3 insert|4");
    });
}

fn two_flows_and_two_targets_each_get_every_change(site: Site) {
    both(site, |site, capture| {
        site.write("create table t (id int primary key); insert into t values (1)");
        site.flows(&format!(
            "f: {{from: s.t, to: d.t, capture: {capture}}}\n  g: {{from: s.t, to: d.u, capture: {capture}}}"
        ))
        .run();
        let project = site.dir.read("towpath.yaml").replace("sqlite:source.db", "sqlite:../source.db");
        site.dir.write("other/towpath.yaml", &project).ok("run -C other");
        site.write("insert into t values (2)").run();
        site.dir.ok("run -C other");
        assert_eq!(site.rows("select t.id, u.id from t join u using (id)"), "1|1 2|2");
        assert_eq!(site.dir.sqlite("other/target.db", "select sum(id) from t"), "3");

        // A copy of a target must not take the original's changes.
        site.dir
            .write("copy/towpath.yaml", project)
            .write("copy/target.db", std::fs::read(site.dir.path("target.db")).unwrap());
        site.write("insert into t values (4)");
        if capture == "trigger" || site.is_postgres() {
            site.dir.fails("run -C copy", 1, &["copied or moved", "--force"]);
        }
        site.dir.ok("run -C copy --full-refresh");
        site.write("insert into t values (8)").dir.ok("run -C copy");
        site.follows("select * from t");
        assert_eq!(site.dir.sqlite("copy/target.db", "select sum(id) from t"), "15");
        site.dir.ok("uninstall --all");
        ["other", "copy"].iter().for_each(|folder| std::fs::remove_dir_all(site.dir.path(folder)).unwrap());
    });
}

/// 40
fn truncate_reaches_every_load(site: Site) {
    both(site, |site, capture| {
        site.write("create table t (id int primary key, v int); insert into t values (1, 1), (2, 2), (3, 3)");
        let flow = |name: &str, load: &str| format!("{name}: {{from: s.t, to: d.{name}, capture: {capture}, {load}}}");
        site.flows(
            &[flow("t", "load: changelog"), flow("plain", "load: upsert"), flow("soft", "deletes: soft")].join("\n  "),
        )
        .run();
        let truncate = if matches!(site.source, super::Place::Sqlite(_)) { "delete from t" } else { "truncate t" };
        site.write(&format!("update t set v = 20 where id = 2; {truncate}; insert into t values (3, 30)")).run();
        assert_eq!(site.rows("select * from plain"), "3|30");
        assert_eq!(site.rows("select id, v, _deleted_at is null from soft"), "1|1|0 2|20|0 3|30|1");
        assert_eq!(site.rows("select id, v from t where _op = 'delete' and id < 3"), "1|1 2|20");
        site.dir.ok("verify");
    });
}

fn a_table_that_starts_to_match_joins_and_one_that_is_dropped_stays(site: Site) {
    both(site, |site, capture| {
        site.write("create table t (id int primary key)")
            .flows(&format!("f: {{from: 's.t*', to: 'd.{{table}}', capture: {capture}}}"))
            .run();
        site.write("create table t2 (id int primary key); insert into t2 values (1); insert into t values (5)")
            .mirrors("select * from t2");
        site.write("insert into t2 values (2)").follows("select * from t2");
        assert!(site.write("insert into t2 values (3); drop table t2").run().contains("is gone"));
        assert_eq!(site.rows("select * from t2"), "1 2 3");
        site.write("create table t2 (id int primary key); insert into t2 values (9)").mirrors("select * from t2");
        site.write("drop table t2").follows("select * from t");
    });
}

fn a_row_that_leaves_the_filter_is_deleted(site: Site) {
    both(site, |site, capture| {
        site.write(
            "create table t (id int primary key, v int); insert into t values (1, 10), (2, 1), (3, 10), (4, 10)",
        );
        let select = "select: 'select id as k, v * 2 as twice from input where v > 5'";
        site.flows(&format!("f: {{from: s.t, to: d.u, capture: {capture}, {select}}}\n  g: {{from: s.t, to: d.t, capture: {capture}, load: changelog, {select}}}")).run();
        site.write("update t set v = 2 where id = 1; update t set v = 7 where id = 2; update t set id = 30 where id = 3; delete from t where id = 4; insert into t values (5, 0)").run();
        assert_eq!(site.rows("select * from u"), "2|14 30|20");
        assert_eq!(site.rows("select k from t where _op = 'delete'"), "1 3 4");
        site.dir.ok("verify");
        for (query, word) in [
            ("id, count(*) from input group by id", "aggregate"),
            ("* from input limit 1", "limit"),
            ("id, rank() over (order by v) from input", "window"),
            ("v from input", "keep the key"),
        ] {
            site.flow(&format!("capture: {capture}, select: 'select {query}'")).dir.fails("check", 2, &[word]);
        }
        site.dir.ok("uninstall --all");
    });
}

fn shards_keep_their_rows_apart(site: Site) {
    both(site, |site, capture| {
        site.write("create table t (id int primary key, v int); create table t2 (id int primary key, v int); insert into t values (1, 1); insert into t2 values (1, 2), (2, 2)");
        site.flows(&format!("f: {{from: 's.t*', to: d.t, capture: {capture}}}")).run();
        site.write("delete from t where id = 1; insert into t values (2, 1); update t2 set v = 3 where id = 1").run();
        assert_eq!(site.rows("select * from t"), "1|3|s.t2 2|1|s.t 2|2|s.t2");
        site.dir.ok("run --full-refresh");
        site.dir.ok("verify");
        site.write("drop table t2");
    });
}

on_each!([
    keys_change_and_rows_come_and_go,
    a_changelog_has_every_state_once,
    a_kill_at_any_point_repeats_nothing,
    two_flows_and_two_targets_each_get_every_change,
    truncate_reaches_every_load,
    a_table_that_starts_to_match_joins_and_one_that_is_dropped_stays,
    a_row_that_leaves_the_filter_is_deleted,
    shards_keep_their_rows_apart,
] on postgres: "POSTGRES", mysql: "MYSQL", mariadb: "MARIADB", sqlite: "SQLITE");
