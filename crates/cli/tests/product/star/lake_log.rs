//! A lake's table as a source for `capture: log`.

use crate::capture::Site;

fn lake(stage: &str) -> Site {
    let site = Site::new("SQLITE", "LAKE").unwrap();
    site.write(&format!(
        "create table s (id integer primary key, n int); insert into s select n, 0 from {}",
        Site::numbers(20)
    ));
    site.flows(&format!("stage: {{from: s.s, to: d.stage, {stage}}}\n  log: {{from: d.stage, to: d.t, capture: log, load: changelog}}\n  copy: {{from: d.stage, to: d.u, capture: log}}"));
    site.run();
    site
}

fn changes(site: &Site) -> String {
    site.ask("select _op, id from d.t where _op <> 'snapshot' order by _seq")
}

#[test]
fn each_version_gives_only_the_rows_that_differ() {
    for stage in ["load: replace", "load: upsert, missing: delete"] {
        let site = lake(stage);
        for change in [
            "update s set n = 1 where id = 3",
            "delete from s where id = 3",
            "insert into s values (30, 0)",
            "select 1",
        ] {
            site.write(change).dir.ok("run stage");
        }
        assert!(!site.run().contains("read again"));
        assert_eq!(changes(&site), "update,3 delete,3 insert,30");
        assert!(!site.write("alter table s add m int; update s set m = 1 where id = 4").run().contains("read again"));
        assert_eq!(site.ask("select id from d.u where m = 1"), "4");
        site.dir.ok("verify");
    }
}

#[test]
fn a_table_with_no_key_gives_its_twins() {
    let site = lake("select: 'select id % 2 as id, n from input'");
    site.write("delete from s where id in (2, 4); insert into s values (41, 0)").run();
    assert_eq!(changes(&site), "delete,0 delete,0 insert,1");
    site.dir.ok("verify");
}

#[test]
fn a_table_whose_versions_are_gone_is_read_again() {
    let site = lake("load: replace");
    let first = site.dir.list("store/stage").into_iter().find(|name| name.ends_with(".parquet")).unwrap();
    site.write("update s set n = 1 where id = 3").dir.ok("run stage");
    std::fs::remove_file(site.dir.path("store/stage").join(first)).unwrap();
    assert!(site.run().contains("has expired"));
    std::fs::remove_dir_all(site.dir.path("store/stage")).unwrap();
    assert!(site.write("delete from s where id = 4").run().contains("another table has taken its name"));
    assert_eq!(changes(&site), "update,3 delete,4");
}

#[test]
fn another_programs_changes_are_read() {
    let site = lake("load: replace");
    need!(site.dir.python(
        "t = deltalake.DeltaTable('store/stage')\nt.update({'n': '5'}, predicate='id = 7')\nt.delete('id = 8')"
    ));
    site.dir.ok("run log");
    assert_eq!(changes(&site), "update,7 delete,8");
}
