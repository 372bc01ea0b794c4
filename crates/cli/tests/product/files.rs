//! JSON, Parquet, patterns of files, pipes and full disks.

use std::process::{Command, Stdio};

use crate::support::{Dir, Output, people};

#[test]
fn json_is_read_in_each_of_its_forms_with_no_number_rounded() {
    let [a, b] = [
        r#"{"id":9007199254740993,"big":40000000000000000007,"tags":["a",{"b":1.10}],"zip":"007"}"#,
        r#"{"id":2,"big":1,"tags":null,"zip":"é\"\n"}"#,
    ];
    for json in [
        format!("{a}\n\n{b}"),
        format!("\u{feff}[{a},{b}]"),
        format!(" [\r\n {a} ,\r\n {b}\r\n]\r\n"),
        format!("{a}{b}"),
        format!("{{\n{}\n{b}", &a[1..]),
    ] {
        assert_eq!(
            Dir::new().write("t.json", &json).ok("copy t.json - --format jsonl").out,
            format!("{a}\n{b}\n"),
            "{json}"
        );
    }
}

#[test]
fn a_late_key_or_type_in_json_is_kept() {
    let dir = Dir::new();
    dir.write("t.json", format!("[{}{{\"id\":\"x\",\"late\":1.5}}]", "{\"id\":1},".repeat(150_000)))
        .ok("copy t.json t.parquet");
    assert_eq!(dir.query("select id, late, count(*) from 't.parquet' group by all order by 1"), "1,,150000\nx,1.5,1");
}

#[test]
fn broken_json_says_where() {
    let dir = Dir::new();
    dir.write("t.jsonl", "{\"a\":1}\n{\"a\":\n{\"a\":3}\n").fails(
        "copy t.jsonl t.csv",
        1,
        &["line 2", "not a JSON object"],
    );
    dir.ok("copy t.jsonl t.csv --on-error reject");
    assert_eq!(
        (dir.read("t.csv"), dir.query("select row_data from '_towpath_rejects_t.jsonl'")),
        ("a\n1\n3\n".to_owned(), "\"{\"\"a\"\":\"".to_owned())
    );
    dir.write("t.json", "[{\"a\":1},{\"a\":2}").fails("copy t.json -", 1, &["ends before its array"]);
    dir.write("t.json", "[1, 2]").fails("copy t.json -", 1, &["must be a JSON object"]);
    dir.write("t.parquet", "PAR1 but cut short").fails("copy t.parquet -", 1, &["cannot read t.parquet"]);
    dir.write("t.csv.gz", "plain").fails("copy t.csv.gz -", 1, &["t.csv.gz", "cannot be read"]);
}

#[test]
fn parquet_of_other_programs_is_read_exactly_and_ours_by_them() {
    let dir = Dir::new();
    need!(dir.python(
        "pq.write_table(pa.table({
    'u': pa.array([2**64 - 1], pa.uint64()), 'ns': pa.array([1], pa.timestamp('ns')), 'whole': pa.array([1000], pa.timestamp('ns', 'Asia/Shanghai')),
    'wide': pa.array([decimal.Decimal('1.' + '1' * 50)], pa.decimal256(60, 50)), 'kind': pa.array(['x']).dictionary_encode(),
    'nested': [{'a': [1, None]}], 'nothing': pa.nulls(1)}), 'in.parquet', compression='zstd')"
    ));
    let expected = format!(
        r#"{{"u":18446744073709551615,"ns":"1970-01-01T00:00:00.000000001","whole":"1970-01-01T00:00:00.000001+00:00","wide":1.{},"kind":"x","nested":{{"a":[1,null]}},"nothing":null}}"#,
        "1".repeat(50)
    );
    assert_eq!(dir.ok("copy in.parquet - --format jsonl").out.trim(), expected);
    dir.write("t.csv", "id,price,day,name\n1,2.50,2026-01-31,仓\n2,,,\n").ok("copy t.csv t.parquet");
    let read = dir.python("print(*pq.read_table('t.parquet').to_pylist()[0].values(), pq.ParquetFile('t.parquet').metadata.row_group(0).column(0).statistics.max)");
    assert_eq!(read.unwrap(), "1 2.50 2026-01-31 仓 2");
}

#[test]
fn a_pattern_reads_all_its_files_by_column_name() {
    let dir = Dir::new();
    dir.write("in/sales_1.csv", "id,v\n1,2\n")
        .write("in/sales_2.csv", "v;id;note\n2,5;2;x\n")
        .write("in/.sales_3.csv", "junk")
        .ok("copy in/sales_*.csv lake");
    assert_eq!(dir.ok("copy lake/sales -").out, "id,v,note\n1,2.0,\n2,2.5,x\n");
    dir.write("in/sales_3.csv", "id,v\n1\n").fails("copy in/*.csv -", 1, &["in/sales_3.csv, line 2"]);
}

#[test]
fn each_table_can_have_its_own_file() {
    let dir = Dir::new();
    dir.sqlite("a.db", r#"create table a (x); insert into a values (1); create table "../b" as select * from a"#);
    dir.fails("copy a.db one.csv", 2, &["2 tables", "--table"]);
    dir.fails("copy a.db out/{table}.csv", 1, &["cannot be the name of a file"]);
    dir.ok("copy a.db out/{table}.csv --exclude *b");
    assert_eq!((dir.list("out"), dir.list("")), (vec!["a.csv".to_owned()], vec!["a.db".to_owned(), "out".to_owned()]));
}

#[test]
fn pipes_work_and_a_closed_one_is_a_clean_end() {
    let dir = Dir::new();
    dir.write("t.csv", people(0..100_000, "n"));
    let input = || std::fs::File::open(dir.path("t.csv")).unwrap();
    let output = Output::from(dir.command("copy - - --format jsonl").stdin(input()).output().unwrap());
    assert_eq!(output.out.lines().last(), Some(r#"{"id":99999,"name":"n99999"}"#));
    let mut child = dir.command("copy t.csv -").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_full_disk_leaves_the_target() {
    let dir = Dir::new();
    dir.write("t.csv", "id,name\n1,old\n").write("big/t.csv", people(0..200_000, "n"));
    for target in ["out.csv", "out.parquet", "lake", "out.db"] {
        dir.ok(&format!("copy t.csv {target}"));
        // A limit on the size of files makes writes fail as they do on a full disk.
        let script = format!("trap '' XFSZ; ulimit -f 200; exec \"$0\" copy big/t.csv {target} --load replace");
        let output = Output::from(
            Command::new("sh")
                .args(["-c", &script, env!("CARGO_BIN_EXE_towpath")])
                .current_dir(dir.path(""))
                .output()
                .unwrap(),
        );
        assert_eq!((output.code, output.err.matches("error:").count()), (Some(1), 1), "{}", output.err);
        assert_eq!(dir.ok(&format!("copy {target} -")).out, "id,name\n1,old\n");
    }
    assert_eq!(
        [dir.list(""), dir.list("lake")].concat(),
        ["big", "lake", "out.csv", "out.db", "out.parquet", "t.csv", "t"]
    );
}

#[test]
fn adding_to_a_text_file_leaves_its_values_as_they_are_spelled() {
    let dir = Dir::new();
    dir.write("old.csv", "My list\n\na;b\n1.5;2026/1/2\n;\n2.25;x\n")
        .write("new.csv", "b,a\ny,3\n")
        .ok("copy new.csv old.csv --load append");
    assert_eq!(dir.read("old.csv"), "My list\n\na;b\n1.5;2026/1/2\n;\n2.25;x\n3;y\n");
}

#[test]
fn a_key_in_a_text_file_matches_whatever_type_is_inferred() {
    let dir = Dir::new();
    for target in ["out.csv", "out.jsonl"] {
        for keys in ["1.5,a\n1,a", "1.5,b\n1.25,b", "1,c\nA7,c"] {
            dir.write("t.csv", format!("id,v\n{keys}\n")).ok(&format!("copy t.csv {target} --load upsert --key id"));
        }
        assert_eq!(dir.query(&format!("select v from '{target}' order by v")), "b\nb\nc\nc");
    }
}

#[test]
fn a_pattern_leaves_out_its_own_target_and_casts_no_file() {
    let dir = Dir::new();
    dir.write("a.csv", "id\n7\n").write("b.csv", "id\n007\n").write("c.csv", "");
    for _ in 0..2 {
        dir.ok("copy *.csv all.csv --load replace");
    }
    dir.ok("copy a.csv a.parquet");
    dir.ok("copy b.csv b.parquet");
    assert_eq!([dir.read("all.csv"), dir.ok("copy *.parquet -").out], ["id\n7\n007\n", "id\n7\n007\n"]);
}

#[test]
fn old_timestamps_and_odd_nested_values_in_parquet_are_exact() {
    let dir = Dir::new();
    need!(dir.python(
        "pq.write_table(pa.table({'far': [datetime.datetime(9999, 12, 31)], 'fine': pa.array([1], pa.timestamp('ns')), 'list': [[float('nan'), 1.0]],
    'map': pa.array([[(1, 'a')]], pa.map_(pa.int32(), pa.string()))}), 't.parquet', use_deprecated_int96_timestamps=True, store_schema=False)"
    ));
    let expected =
        r#"{"far":"9999-12-31T00:00:00","fine":"1970-01-01T00:00:00.000000001","list":["NaN",1.0],"map":{"1":"a"}}"#;
    assert_eq!(dir.ok("copy t.parquet - --format jsonl").out.trim(), expected);
}

#[test]
fn small_files_share_a_row_group_and_keep_their_order() {
    let dir = Dir::new();
    for (at, ids) in [0..1, 1..3, 3..20_000, 20_000..20_001, 20_001..20_002].into_iter().enumerate() {
        dir.write(&format!("in/{at}.csv"), people(ids, "n"));
    }
    dir.ok("copy in/*.csv t.parquet");
    assert!(dir.ok("copy t.parquet -").out == people(0..20_002, "n"));
    assert_eq!(need!(dir.python("print(pq.ParquetFile('t.parquet').num_row_groups)")), "3");
}
