use serde_json::Value;

use crate::support::{Database, Dir, people};

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn the_demo_runs_and_so_does_what_it_suggests() {
    let dir = Dir::new();
    let demo = dir.ok("demo .");
    assert!(demo.out.contains("上海") && demo.out.contains("London"), "{}", demo.out);
    let suggested: Vec<_> = demo.err.lines().filter_map(|line| line.trim().strip_prefix("towpath ")).collect();
    assert!(suggested.len() > 3);
    suggested.iter().for_each(|line| _ = dir.ok(&line.split('#').next().unwrap().replace('"', "'")));
    assert_eq!(
        dir.query("select sum(revenue) from dw.sales_by_city"),
        dir.sqlite("shop.db", "select printf('%.2f', sum(total)) from orders")
    );
    let moved = dir.sqlite(
        "shop.db",
        "select printf('%.2f', sum(total)) from orders where customer_id = 1 and ordered_at >= '2026-02-01'",
    );
    assert_eq!(dir.query("select revenue from dw.sales_by_city where city = '杭州'"), moved);
    assert_eq!(demo.out.matches("杭州").count(), 1);
    dir.ok("demo .");
    dir.fails("demo warehouse", 2, &["not empty"]);
}

#[test]
fn init_writes_a_project_that_runs_and_holds_no_password() {
    let dir = Dir::new();
    dir.fails("run", 2, &["towpath init"]);
    dir.ok("init blank");
    dir.ok("check -C blank");
    dir.fails("init blank", 2, &["already exists"]);
    let database = need!(Database::on("POSTGRES"));
    database.sql(r#"create table "a.b: c" (id int); create table 订单 (id int)"#);
    dir.ok(&format!("init --from {}", database.url_for("postgres:hunter2")));
    assert!(!dir.read("towpath.yaml").contains("hunter2"));
    assert!(dir.command("run").env("SOURCE_PASSWORD", "hunter2").output().unwrap().status.success());
    assert_eq!(dir.list("warehouse"), ["ods_a.b: c", "ods_订单"]);
}

#[test]
fn check_and_plan_see_through_tables_that_do_not_exist_yet_and_write_nothing() {
    let dir = Dir::new();
    let project = |column: &str| {
        format!(
            "connections: {{dw: dw.db}}\nflows:\n  b: {{select: select {column} from dw.t, to: dw.u}}\n  a: {{from: t.csv, to: dw.t, key: id}}"
        )
    };
    dir.write("t.csv", people(0..3, "n")).write("towpath.yaml", project("name")).ok("check");
    let plans = json(&dir.ok("plan --json").out);
    assert_eq!((&plans[1]["needs"][0], &plans[1]["tables"][0]["columns"][0]["type"]), (&"a".into(), &"text".into()));
    dir.write("towpath.yaml", project("nmae")).fails("check", 2, &["flow `b`", "nmae"]);
    assert_eq!(dir.list(""), ["t.csv", "towpath.yaml"]);
}

#[test]
fn verify_prints_the_keys_that_differ() {
    let dir = Dir::new();
    dir.write("t.csv", people(0..20_000, "n")).write("towpath.yaml", "connections: {dw: dw.db}\nflows:\n  keyed: {from: t.csv, to: dw.t, key: id}\n  keyless: {from: t.csv, to: dw.u}");
    dir.fails("verify", 1, &["dw.t does not exist"]);
    dir.ok("run");
    dir.ok("verify");
    dir.sqlite("dw.db", "update t set name = null where id = 7; delete from t where id = 19999; insert into t values (-1, 'x'); insert into u values (3, 'n3')");
    assert_eq!(
        dir.fails("verify", 1, &[]).out,
        "t.csv differs from dw.t: 1 changed, 1 missing, 1 extra
  extra    id = -1
  changed  id = 7
             name is 'n7' in the source, NULL in the target
  missing  id = 19999
t.csv differs from dw.u: 0 changed, 0 missing, 1 extra
  extra    id = 3, name = 'n3'
"
    );
    assert_eq!(json(&dir.fails("verify keyed --json", 1, &[]).out)[0]["differences"][1]["key"], "id = 7");
}

#[test]
fn every_run_is_on_record_and_losing_the_record_loses_nothing() {
    let dir = Dir::new();
    dir.write("t.csv", "id\n1\n2,2\n")
        .write("towpath.yaml", "flows: {f: {from: t.csv, to: out.csv, on_error: reject}}")
        .ok("run");
    dir.killed_at("staged", "run");
    dir.write("t.csv", "").fails("run", 1, &[]);
    let runs = json(&dir.ok("runs --json").out);
    assert_eq!([0, 1, 2].map(|at| runs[at]["status"].as_str().unwrap()), ["failed", "unfinished", "done"]);
    assert_eq!(
        ["rows_read", "rows_loaded", "rows_rejected"]
            .map(|count| runs[2]["flows"][0]["tables"][0][count].as_u64().unwrap()),
        [2, 1, 1]
    );
    assert!(dir.ok("runs 3").out.contains("no rows"));
    std::fs::remove_dir_all(dir.path(".towpath")).unwrap();
    dir.write("t.csv", "id\n1\n3,3\n").ok("run");
    assert_eq!(dir.query("select load_id, row_data from '_towpath_rejects_out.jsonl'"), "f-1,\"2,2\"\nf-2,\"3,3\"");
}
