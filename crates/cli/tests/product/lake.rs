//! The lake, as Python's `deltalake` sees it.

use crate::support::{Dir, people};

fn count(dir: &Dir, ending: &str) -> usize {
    dir.list("lake/t").iter().filter(|name| name.ends_with(ending)).count()
}

const SUMMARY: &str = "print(*query('lake/t', \"select count(*), count(distinct id), count(*) filter (where name like 'new%') from t\")[0].values(),
    deltalake.DeltaTable('lake/t').protocol().reader_features)";

#[test]
fn a_small_change_is_marked_and_a_large_one_rewritten() {
    let (dir, upsert) = (Dir::new(), "copy t.csv lake --load upsert --key id --verify");
    dir.write("t.csv", people(0..1000, "old")).ok(upsert);
    dir.ok(upsert);
    assert_eq!(dir.list("lake/t/_delta_log").len(), 1);
    assert_eq!(need!(dir.python(SUMMARY)), "1000 1000 0 None");

    dir.write("t.csv", people(995..1005, "new")).ok(upsert);
    dir.write("t.csv", people(0..5, "new")).ok(upsert);
    assert_eq!((count(&dir, ".bin"), count(&dir, ".parquet")), (2, 3));
    assert_eq!(need!(dir.python(SUMMARY)), "1005 1005 15 ['deletionVectors']");

    dir.write("t.csv", people(0..600, "new")).ok(upsert);
    assert_eq!(count(&dir, ".bin"), 2);
    assert_eq!(need!(dir.python(SUMMARY)), "1005 1005 610 ['deletionVectors']");
}

#[test]
fn without_deletion_vectors_a_table_stays_plain() {
    let dir = Dir::new();
    dir.write("towpath.yaml", "connections: {dw: {url: lake, deletion_vectors: false}}\nflows: {f: {from: t.csv, to: dw.t, key: id, load: upsert}}");
    dir.write("t.csv", people(0..1000, "old")).ok("run");
    dir.write("t.csv", people(0..5, "new")).ok("run");
    assert_eq!(need!(dir.python(SUMMARY)), "1000 1000 5 None");
}

#[test]
fn statistics_never_hide_a_microsecond_also_after_a_checkpoint() {
    let (dir, upsert) = (Dir::new(), "copy t.csv lake --load upsert --key ends,at");
    for round in 0..23 {
        dir.write("t.csv", format!("ends,at,v\n9999-12-31 23:59:59.999999,2026-01-01 00:00:00.000500Z,{round}\n"))
            .ok(upsert);
    }
    assert!(dir.list("lake/t/_delta_log").iter().any(|name| name.ends_with("checkpoint.parquet")));
    let ends = "ends = arrow_cast('9999-12-31 23:59:59.999999', 'Timestamp(Microsecond, None)')";
    let found = dir.python(&format!(
        "print(query('lake/t', \"select v from t where {ends} and at > '2026-01-01T00:00:00.000400Z'\"))"
    ));
    assert_eq!(need!(found), "[{'v': 22}]");
    assert_eq!(
        dir.write("towpath.yaml", "connections: {dw: lake}").query(&format!("select v from dw.t where {ends}")),
        "22"
    );
}

#[test]
fn slices_are_partitions_for_other_readers() {
    let dir = Dir::new();
    for day in ["01", "02", "02"] {
        dir.write("t.csv", people(0..2, day))
            .ok(&format!("copy t.csv lake --load partition:日期 --date 2026-01-{day} --verify"));
    }
    let read = dir.python("print(deltalake.DeltaTable('lake/t').metadata().partition_columns, query('lake/t', \"select name from t where \\\"日期\\\" = '2026-01-02' order by 1\"))");
    assert_eq!(need!(read), "['日期'] [{'name': '020'}, {'name': '021'}]");
}

#[test]
fn tables_of_other_writers_are_read_and_their_rules_respected() {
    let dir = Dir::new();
    need!(dir.python(
        "deltalake.write_deltalake('lake/parts', pa.table({'id': [1, 2, 3], 'city': ['上 海/a', None, 'b%20'], 'tags': [[1], [], None]}), partition_by=['city'])
deltalake.DeltaTable('lake/parts').delete('id = 3')
deltalake.write_deltalake('lake/t', pa.table({'id': [1], 'name': ['a']}))
deltalake.write_deltalake('lake/strict', pa.table({'id': [1], 'name': ['a']}), configuration={'delta.appendOnly': 'true'})"
    ));
    dir.write("towpath.yaml", "connections: {dw: lake}").write("t.csv", "id,name\n1,b\n2,c\n");
    assert_eq!(dir.query("select id, city, tags from dw.parts order by 1"), "1,上 海/a,[1]\n2,,[]");
    dir.fails("copy t.csv lake --as strict --load replace", 1, &["delta.appendOnly"]);
    dir.ok("copy t.csv lake --load upsert --key id");
    assert_eq!(
        dir.python("print([row['name'] for row in query('lake/t', 'select * from t order by id')])").unwrap(),
        "['b', 'c']"
    );
    dir.fails("copy t.csv lake --load append", 1, &["already has a row with id"]);
}

#[test]
fn a_commit_by_another_program_is_not_overwritten() {
    let dir = Dir::new();
    dir.write("t.csv", "id\n1\n").ok("copy t.csv lake");
    need!(dir.python(""));
    let ours = dir.held_at("before-commit", "copy t.csv lake --load replace", || {
        _ = dir.python("deltalake.write_deltalake('lake/t', pa.table({'id': [2]}), mode='append')")
    });
    assert!(ours.code == Some(1) && ours.err.contains("another program changed"), "{}", ours.err);
    assert_eq!(dir.ok("copy lake/t -").out, "id\n1\n2\n");
}

#[test]
fn a_date_s_run_opens_only_its_slice_and_still_finds_undated_rows() {
    let dir = Dir::new();
    for day in ["01", "02"] {
        dir.write("t.csv", "id\n1\n").ok(&format!("copy t.csv lake --load partition:dt --date 2026-01-{day}"));
    }
    std::fs::remove_dir_all(dir.path("lake/t/dt=2026-01-01")).unwrap();
    assert_eq!(dir.ok("copy lake/t - --load partition:dt --date 2026-01-02").out, "id,dt\n1,2026-01-02\n");
    dir.write("t.csv", "id,dt\n1,2026-01-01\n2,\n").ok("copy t.csv t.parquet");
    dir.fails("copy t.parquet - --load partition:dt --date 2026-01-02", 1, &["id = 2", "no date"]);
}
