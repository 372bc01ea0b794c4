//! Projects: their files, the order of their flows, and their dates.

use crate::support::Dir;

fn shop(flows: &str) -> Dir {
    let dir = Dir::new();
    dir.sqlite("shop.db", "create table orders_1 (id integer primary key, day date); insert into orders_1 values (1, '2026-01-01'), (2, '2026-01-02');
        create table orders_2 (id integer primary key, day date, note text); insert into orders_2 values (1, '2026-01-03', 'x'); create table log (id int)");
    dir.write("towpath.yaml", format!("connections:\n  shop: sqlite:shop.db\n  dw: ./lake\nflows:\n{flows}"));
    dir
}

#[test]
fn flows_follow_their_tables_and_a_failure_stops_only_those_after_it() {
    let dir = shop(
        "  total: {select: select count(*) as n from dw.ods_orders_1, to: dw.total}
  after_broken: {from: dw.broken, to: dw.never}
  broken: {from: shop.nothing, to: dw.broken}\n",
    );
    dir.write("flows/ods.yaml", "flows:\n  ods: {from: shop.*, exclude: log, to: 'dw.ods_{table}'}");
    dir.fails("run", 1, &["there is no table shop.nothing", "after_broken: skipped, as it needs `broken`"]);
    assert_eq!(
        (dir.list("lake"), dir.query("select * from dw.total")),
        (["ods_orders_1", "ods_orders_2", "total"].map(str::to_owned).into(), "2".to_owned())
    );
}

#[test]
fn independent_flows_run_at_once() {
    let dir = shop("  a: {from: shop.orders_1, to: dw.a}\n  b: {from: shop.orders_2, to: dw.b}");
    // One flow is held. The other's table can appear only if it does not wait for that one.
    let run = dir.held_at("staged", "run", || {
        let has_landed = || dir.list("lake").iter().any(|name| name.len() == 1);
        assert!((0..3000).any(|_| has_landed() || {
            std::thread::sleep(std::time::Duration::from_millis(10));
            false
        }));
    });
    assert_eq!(run.code, Some(0));
}

#[test]
fn one_bad_table_keeps_the_whole_flow_from_landing() {
    let dir = shop("  ods: {from: shop.*, to: dw, key: day, load: upsert, exclude: [log]}");
    dir.sqlite("shop.db", "insert into orders_2 values (2, '2026-01-03', 'y')");
    dir.fails("run", 1, &["day = '2026-01-03': 2 rows"]);
    assert_eq!(dir.list("lake"), [""; 0]);
}

#[test]
fn shards_gain_their_source_in_the_key() {
    let dir = shop("  all: {from: shop.orders_*, to: dw.orders, load: upsert}");
    dir.ok("run");
    dir.ok("run");
    dir.ok("verify");
    assert_eq!(
        dir.query("select * from dw.orders order by day"),
        "1,2026-01-01,,shop.orders_1\n2,2026-01-02,,shop.orders_1\n1,2026-01-03,x,shop.orders_2"
    );
}

#[test]
fn a_range_of_dates_loads_each_increment_and_only_the_last_snapshot() {
    let dir = shop(
        "  increments: {from: shop.orders_1, to: dw.increments, load: {partition: day}}
  queried: {select: select id from shop.orders_1 where day = :date, to: dw.queried, load: {partition: dt}}
  snapshots: {from: shop.orders_2, to: dw.snapshots, load: {partition: dt}}",
    );
    for _ in 0..2 {
        assert!(dir.ok("run --from 2026-01-01 --to 2026-01-03").err.contains("2026-01-01 snapshots: skipped"));
        for table in ["increments", "queried"] {
            assert_eq!(dir.query(&format!("select * from dw.{table} order by 1")), "1,2026-01-01\n2,2026-01-02");
        }
        assert_eq!(dir.query("select dt from dw.snapshots"), "2026-01-03");
    }
}

#[test]
fn a_wrong_project_is_refused_with_its_line() {
    for (flows, words) in [
        (
            "  f:\n    form: shop.log\n    to: dw.t",
            &["towpath.yaml:6", "unknown key `form`", "did you mean `from`?"][..],
        ),
        ("  f: {from: shop.log, to: dw.t, load: upsret}", &["towpath.yaml:5", "did you mean `upsert`?"]),
        ("  f: {from: shpo.log, to: dw.t}", &["towpath.yaml:5", "did you mean `shop`?"]),
        ("  f: {from: shop.log}", &["needs `to`"]),
        ("  f: {from: shop.log, to: dw.t, load: upsert}", &["needs a key"]),
        ("  f: {from: shop.log, to: dw.t}\n  f: {from: shop.log, to: dw.u}", &["towpath.yaml:6"]),
        ("  f: {from: dw.a, to: dw.b}\n  g: {from: dw.b, to: dw.a}", &["wait for each other"]),
        ("  f: {from: '${NOT_SET}/a.csv', to: dw.t}", &["NOT_SET is not set"]),
        ("  f: {from: a.csv, to: dw.t, encoding: klingon}", &["no encoding"]),
        ("  f：{from: shop.log}", &["line 5", "wide colon"]),
        ("timezone: Asia/Shangai", &["did you mean `Asia/Shanghai`?"]),
    ] {
        let dir = shop(flows);
        for command in ["check", "run"] {
            dir.fails(command, 2, words);
        }
        assert_eq!(dir.list("lake"), [""; 0]);
    }
}

#[test]
fn a_connection_or_a_flow_names_the_encoding() {
    let dir = Dir::new();
    dir.write("t.csv", b"a\n\xb2\xd6\n")
        .write(
            "towpath.yaml",
            "connections: {file: {url: t.csv, encoding: gbk}}
flows: {a: {from: file, to: a.csv}, b: {from: ./t.csv, encoding: gbk, to: b.csv}}",
        )
        .ok("run");
    assert_eq!([dir.read("a.csv"), dir.read("b.csv")], ["a\n仓\n", "a\n仓\n"]);
    dir.write("towpath.yaml", "connections:\n  file:\n    url: t.csv\n    encodng: gbk").fails(
        "check",
        2,
        &["towpath.yaml:4", "`encoding`"],
    );
}

#[test]
fn an_append_that_missed_a_table_never_skips_new_rows() {
    let dir = shop("  f: {from: shop.orders_*, to: dw, load: append}");
    dir.ok("run");
    std::fs::remove_dir_all(dir.path("lake/orders_2")).unwrap();
    dir.sqlite("shop.db", "delete from orders_1; insert into orders_1 values (9, null)");
    dir.fails("run", 1, &["dw.orders_1", "--force"]);
    dir.ok("run --force");
    assert_eq!(dir.query("select sum(id) from dw.orders_1"), "12");
}

#[test]
fn flows_into_one_table_keep_their_own_rejects() {
    let dir = shop(
        "  a: {from: a.csv, to: dw.t, load: append, on_error: reject}\n  b: {from: b.csv, to: dw.t, load: append, on_error: reject}",
    );
    dir.write("a.csv", "id\n1\n2,2\n").write("b.csv", "id\n3\n").ok("run");
    assert_eq!(dir.query("select load_id from dw._towpath_rejects_t"), "a-1");
}

#[test]
fn a_file_in_a_folder_is_ordered_however_it_is_named() {
    let dir = Dir::new();
    dir.write("in.csv", "id\n1\n").write("towpath.yaml", "connections: {out: {url: out, format: csv}}\nflows: {b: {from: ./out/a.csv, to: b.csv}, a: {from: in.csv, to: out.a}}");
    assert!(dir.ok("plan").out.contains("b: replace, after a"));
}

#[test]
fn a_row_with_no_date_is_a_bad_row_of_a_partition() {
    let dir = shop("  f: {from: shop.orders_1, to: dw.t, load: {partition: day}}");
    dir.sqlite("shop.db", "insert into orders_1 values (3, null)");
    dir.fails("run --date 2026-01-01", 1, &["id = 3", "no date"]);
}
