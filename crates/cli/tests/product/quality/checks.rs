use super::{account, lake, with_csv};
use crate::capture::Site;

#[test]
fn each_check_fails_its_rows() {
    let rows =
        "id,n,t,day\n1,5,AB-12,2026-01-01\n2,-1,ab-12,2026-06-01\n3,,AB-１２,\n4,5,,2999-01-01\n5,0,AB-12,2026-01-01\n";
    for (check, expected) in [
        ("assert: n >= 0", "2"),
        ("assert: 10 / n > 0", "2 5"),
        ("assert: 'day <= current_date and day >= :date - interval ''1000 years'''", "4"),
        ("assert: 'n < (select max(id) from ''./keys.csv'')'", "1 4"),
        ("not_null: [n, t]", "3 4"),
        ("unique: [n]", "1 4"),
        ("unique: [t, day]", "1 5"),
        ("column: t, values: [AB-12, \"it's\"]", "2 3"),
        ("column: [n], values: [0, 5]", "2"),
        ("column: [n], min: -0.5, max: 4", "1 2 4"),
        ("column: day, max: 2026-05-31", "2 4"),
        (r"column: t, pattern: '[A-Z]+-\d\d|x'", "2 3"),
        ("column: [n], references: {table: ./keys.csv, column: id}", "2"),
        ("column: [n, t], references: {table: ./keys.csv, column: [id, name]}", "2 5"),
    ] {
        let site = lake();
        site.dir.write("keys.csv", "id,name\n5.0,AB-12\n0.0,x\n");
        with_csv(&site, rows, &format!("key: id, checks: [{{{check}, else: reject}}]")).run();
        let (rejected, count) = (
            site.dir.query("select substr(position, 14) from ledger.errors order by 1").replace('\n', " "),
            expected.split(' ').count(),
        );
        assert_eq!((rejected.as_str(), account(&site)), (expected, format!("5,{},{count},0,0", 5 - count)), "{check}");
        assert_eq!(
            site.rows(&format!("select count(*) from t where id not in ({})", expected.replace(' ', ","))),
            site.rows("select count(*) from t")
        );
        site.dir.ok("verify");
    }
}

fn each_severity_does_its_part(site: Site) {
    let settings = |cap: &str| {
        format!(
            "key: id, load: upsert, missing: delete, max_rejects: {cap}, checks: [{{assert: v > 0, else: reject}}, {{name: small, assert: v < 10, else: warn}}, {{assert: v <> 7}}]"
        )
    };
    with_csv(&site, "id,v\n1,1\n2,2\n3,3\n", &settings("1")).dir.ok("run");
    with_csv(&site, "id,v\n1,-1\n2,20\n4,4\n", &settings("1")).dir.ok("run");
    assert_eq!((site.rows("select * from t").as_str(), account(&site).as_str()), ("1|1 2|20 4|4", "3,2,1,0,0"));
    for (rows, cap, word) in [
        ("1,7\n2,-2", "1", "`v <> 7`, line 2, id = 1"),
        ("1,-1\n2,-2\n4,1", "1", "2 of 3 rows"),
        ("1,-1\n2,2", "49%", "49%"),
        ("1,x\n2,2", "1", "1 row"),
    ] {
        with_csv(&site, &format!("id,v\n{rows}\n"), &settings(cap)).dir.fails("run", 1, &[word]);
        assert_eq!(site.rows("select * from t"), "1|1 2|20 4|4");
        assert_eq!(
            site.rows("select reject_id, row_data from _towpath_rejects_t").replace(['"', '|'], ""),
            if matches!(site.target, crate::capture::Place::Folder(_)) {
                "f-2-1{id:1v:-1}"
            } else {
                "f-2-1{id:1,v:-1}"
            }
        );
    }
    std::fs::remove_file(site.dir.path("in.csv")).unwrap();
    site.dir.fails("run", 1, &["no file"]);
    let events = |flags: &str| {
        site.dir
            .ok(&format!("errors --format csv {flags}"))
            .out
            .lines()
            .skip(1)
            .map(|line| line.split(',').skip(5).take(3).collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(events("--run 2"), ["data v > 0 reject", "data small warn"]);
    assert_eq!(events("f --check small --severity warn --limit 1"), ["data small warn"]);
    assert_eq!(events("--kind system"), ["system  stop"]);
    assert_eq!(events("--severity stop --run 3"), ["data v <> 7 stop"]);
    assert!(events("--check \"or(true)\" --since 2020-01-01").is_empty());
    assert_eq!(
        site.dir.query("select run, failures from ledger.quality where check_name = 'small' order by 1"),
        "1,0\n2,1"
    );
}

fn the_whole_load_is_checked(site: Site) {
    site.write("create table t (id integer primary key, total decimal(8,2), at date); create table control (amount decimal(8,2));
        insert into t values (1, 0.1, '2026-01-01'), (2, 0.2, '2026-03-01'); insert into control values (0.3)");
    for (at, settings) in ["", "capture: trigger,", "load: fact,"].into_iter().enumerate() {
        let checks =
            "{rows: {change: 50%}}, {sum: total, equals: select amount from s.control}, {column: at, fresh: 2d}";
        site.flows(&format!("f{at}: {{from: s.t, to: d.t{at}, {settings} checks: [{checks}]}}"));
        site.dir.fails("run --date 2026-03-03", 1, &["`fresh(at)`", "72.0 hours"]);
        site.dir.ok("run --date 2026-03-02");
        site.write("update t set total = 0.21 where id = 2").dir.fails(
            "run --date 2026-03-02",
            1,
            &["come to 0.31, and the query to 0.30"],
        );
        site.write("update t set total = 0.2 where id = 2; insert into t values (3, 0, null), (4, 0, null)");
        site.dir.fails("run --date 2026-03-02", 1, &["4 rows, which is more than 50% from the usual 2"]);
        assert_eq!(site.rows(&format!("select count(*) from t{at}")), "2");
        assert!(site.dir.ok("run --date 2026-03-02 --force").err.contains("it fails `rows`"));
        assert_eq!(site.rows(&format!("select count(*) from t{at}")), "4");
        site.write("delete from t where id > 2").dir.ok("uninstall");
    }
}

into_each!(each_severity_does_its_part, the_whole_load_is_checked);

#[test]
fn every_row_is_accounted_for() {
    let site = lake();
    let rows = "id,v,dt\n1,1,2026-01-01\n1,2,2026-01-01\n2,-1,2026-01-01\n3,99,2026-01-01\n4,1,2026-01-02\n5,1\n6,1,2026-01-01\n";
    for load in ["{partition: dt}", "dimension"] {
        let settings = format!(
            "select: 'select * from input where v < 50', key: id, on_error: reject, checks: [{{assert: v > 0, else: reject}}], dedup: {{}}, load: {load}"
        );
        site.dir.write("in.csv", rows);
        site.flows(&format!("f: {{from: ./in.csv, to: d.t{}, {settings}}}", load.len()))
            .dir
            .ok("run --date 2026-01-01");
        assert_eq!(account(&site), if load == "dimension" { "7,3,2,1,1" } else { "7,2,2,2,1" });
    }
}

#[test]
fn repeats_are_found_across_a_large_file() {
    let site = lake();
    let rows = crate::support::people(0..300_000, "n") + "7,other\n-1,n299999\n";
    with_csv(&site, &rows, "checks: [{unique: id, else: reject}, {unique: name, else: warn}]").run();
    assert_eq!(
        site.dir.query("select check_name, position from ledger.errors order by 1, 2"),
        "unique(id),line 300002\nunique(id),line 9\nunique(name),line 300001\nunique(name),line 300003"
    );
    assert_eq!(account(&site), "300002,300000,2,0,0");
}

#[test]
fn an_unbounded_number_is_checked_as_a_number() {
    let site = need!(Site::new("POSTGRES", "LAKE"));
    site.write("create table t (id int, v numeric); insert into t values (1, 9), (2, 10.5), (3, 1 / 3.0), (4, 'NaN')");
    site.flow("columns: {w: {sql: v * 2, else: reject}}, checks: [{assert: v < 10, else: reject}]").run();
    assert_eq!(site.rows("select id, w from t"), "1|18.00000000000000000000 3|0.66666666666666666666");
}
