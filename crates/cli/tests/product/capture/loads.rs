//! Changes into every kind of target.

use super::Site;

fn takes_every_load(site: Site) {
    site.write("create table t (id int primary key, v varchar(9)); insert into t values (1, 'a'), (2, 'b'), (3, 'c')");
    let flow = |name: &str, settings: &str| format!("{name}: {{from: s.t, to: d.{name}, {settings}}}");
    let flows = [
        flow("t", "capture: log, load: {changelog: {partition: dt}}"),
        flow("plain", "capture: log"),
        flow("soft", "capture: log, deletes: soft"),
        flow("added", "capture: log, load: append"),
        flow("compared", "capture: diff, load: changelog"),
    ];
    site.flows(&flows.join("\n  ")).run();
    site.write("update t set v = 'B' where id = 2; delete from t where id = 3").run();
    // The day of the change is that of the source's clock, in the project's zone.
    site.write("set timestamp = 1767283200; update t set id = 4 where id = 1; insert into t values (3, 'back'); delete from t where id = 2").run();
    site.run();
    assert_eq!(site.rows("select * from plain"), "3|back 4|a");
    assert_eq!(site.rows("select id, v from soft where _deleted_at is not null"), "1|a 2|B");
    assert_eq!(site.rows("select * from added"), "1|a 2|B 2|b 3|back 3|c 4|a");
    assert_eq!(site.rows("select _op, id from t where dt = '2026-01-02'"), "delete|1 delete|2 insert|3 insert|4");
    assert_eq!(site.rows("select _op, count(*) from compared group by _op"), "delete|3 insert|2 snapshot|3 update|1");
    site.dir.ok("verify");
}

macro_rules! targets {
    ($($name:ident: $target:literal),*) => {$(
        #[test]
        fn $name() {
            takes_every_load(need!(Site::new("MARIADB", $target)));
        }
    )*};
}

targets!(postgres: "POSTGRES", mysql: "MYSQL", mariadb: "MARIADB", sqlite: "SQLITE", lake: "LAKE", csv: "csv", json: "json", jsonl: "jsonl", parquet: "parquet");

#[test]
fn a_lake_under_a_stream_stays_small_and_readable() {
    let mut site = need!(Site::new("SQLITE", "LAKE"));
    site.target = super::Place::Folder("{url: ./store, retention: 0s}".to_owned());
    site.write(&format!(
        "create table t (id integer primary key, v int); insert into t select n, 0 from {}",
        Site::numbers(100)
    ));
    site.flows("f: {from: s.t, to: d.t, capture: trigger}\n  g: {from: s.t, to: d.log, capture: trigger, load: {changelog: {partition: dt}}}").run();
    for round in 1..=45 {
        site.write(&format!("update t set v = v + 1 where id = {round}; insert into t values (100 + {round}, 1)"))
            .run();
    }
    let committed = site.dir.list("store/t");
    site.write("update t set v = v where id = 1; insert into t values (0, 0)").dir.killed_at("before-commit", "run f");
    let left: Vec<_> = site.dir.list("store/t").into_iter().filter(|name| !committed.contains(name)).collect();
    site.write("delete from t where id = 0").run();
    assert!(
        !left.is_empty() && site.dir.list("store/t").iter().all(|name| !left.contains(name)),
        "the killed commit's file is still there"
    );
    site.dir.ok("verify");
    assert!(site.dir.list("store/t").len() < 45, "{:?}", site.dir.list("store/t"));
    assert!(!site.dir.path("store/t/_delta_log/00000000000000000039.json").exists());
    let read = "for name in ['t', 'log']: print(*query(f'store/{name}', 'select count(*), sum(v) from t')[0].values(), len(deltalake.DeltaTable(f'store/{name}').file_uris()) < 16)";
    assert_eq!(need!(site.dir.python(read)), "145 90 True\n193 91 True");
}

#[test]
fn a_lake_table_that_is_restored_catches_up() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.write("create table t (id integer primary key); insert into t values (1)").flow("capture: trigger").run();
    site.write("insert into t values (2)").run();
    std::fs::remove_file(site.dir.path("store/t/_delta_log/00000000000000000001.json")).unwrap();
    site.mirrors("select * from t");
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.write("create table t (id integer primary key, name blob); create table loose (v int)");
    for (settings, word) in [
        ("capture: log", "no log"),
        ("capture: timestamp", "{timestamp: COLUMN}"),
        ("capture: {timestamp: nam}", "did you mean `name`"),
        ("capture: {serial: name}", "not a whole number"),
        ("capture: {timestamp: id, lookback: 1h}", "belongs inside"),
        ("capture: {timestamp: {column: id, lookback: 5}}", "no length of time"),
        ("capture: trigger, load: replace", "`replace` needs all the rows"),
        ("capture: trigger, load: {partition: dt}", "{changelog: {partition: dt}}"),
        ("capture: {serial: id}, deletes: soft", "sees deletes"),
        ("capture: triger", "did you mean `trigger`"),
    ] {
        site.flow(settings).dir.fails("check", 2, &[word]);
    }
    site.flows("f: {from: s.loose, to: d.t, capture: trigger}").dir.fails("check", 2, &["has no key"]);
    site.flows("f: {from: ./t.csv, to: d.t, capture: log}").dir.write("t.csv", "id\n1\n").fails(
        "check",
        1,
        &["`diff`"],
    );
    site.flow("load: upsert").dir.fails("run --follow", 2, &["no flow to follow"]);
}

#[test]
fn a_history_is_given_up_only_on_request() {
    for history in ["load: changelog", "deletes: soft"] {
        let site = need!(Site::new("SQLITE", "SQLITE"));
        site.write("create table t (id integer primary key); insert into t values (1), (2)")
            .flow(&format!("capture: diff, {history}"))
            .run();
        site.write("delete from t where id = 1").run();
        site.flow("load: replace").dir.fails("run", 2, &[history, "--drop-history"]);
        site.flow("capture: diff").dir.fails("run", 2, &[history, "--drop-history"]);
        site.dir.ok("run --full-refresh --drop-history");
        site.mirrors("select id from t");
    }
}

#[test]
fn rows_swap_the_values_of_a_unique_index() {
    for target in ["POSTGRES", "MYSQL", "SQLITE"] {
        let site = need!(Site::new("SQLITE", target));
        site.write("create table t (id integer primary key, n int); insert into t values (1, 1), (2, 2)")
            .flow("capture: trigger")
            .run();
        site.target.sql(&site.dir, "create unique index n on t (n)");
        let said = site.write("update t set n = 3 - n; insert into t values (3, 3)").mirrors("select * from t");
        assert!(said.contains("1 new, 2 changed"), "{said}");
    }
}

#[test]
fn a_deleted_key_stays_apart_from_one_in_another_case() {
    let site = need!(Site::new("MYSQL", "MYSQL"));
    site.write("create table t (id varchar(5) primary key); insert into t values ('a')")
        .flow("capture: log, deletes: soft")
        .run();
    site.write("delete from t; insert into t values ('A')").run();
    assert_eq!(site.rows("select id, _deleted_at is null from t"), "A|1 a|0");
}

#[test]
fn a_key_that_the_log_leaves_out_has_the_table_read_again() {
    let site = need!(Site::new("MYSQL", "SQLITE"));
    site.write("create table t (id int primary key, code int, n int); insert into t values (1, 10, 0), (2, 20, 0)")
        .flow("capture: log, key: code")
        .run();
    site.write("set binlog_row_image = minimal; update t set n = 1 where id = 1; delete from t where id = 2")
        .mirrors("select * from t");
    site.write("insert into t values (3, 10, 0)").write("delete from t where id = 1").mirrors("select * from t");
}

#[test]
fn the_rows_of_a_shard_that_is_gone_are_no_difference() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    site.write("create table t1 (id integer primary key); create table t2 (id integer primary key); insert into t1 values (1); insert into t2 values (2)");
    site.flows("f: {from: 's.t*', to: d.t, capture: diff}").run();
    site.write("drop table t2").run();
    site.dir.ok("verify");
    assert_eq!(site.rows("select id from t"), "1 2");
}
