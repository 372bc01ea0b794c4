//! CSV as people save it.

use crate::support::{Dir, people};

const CLEAN: &str = "[\n{\"id\":1,\"name\":\"张三\",\"day\":\"2026-01-15\",\"total\":1234.50},\n{\"id\":2,\"name\":\"Li, Si\",\"day\":\"2026-02-03\",\"total\":7.25}\n]\n";

fn as_json(csv: impl AsRef<[u8]>, options: &str) -> String {
    Dir::new().write("t.csv", csv).ok(&format!("copy t.csv - --format json {options}")).out
}

#[test]
fn usual_forms_need_no_setting() {
    let clean = "id,name,day,total\n1,张三,2026-01-15,1234.50\n2,\"Li, Si\",2026-02-03,7.25\n";
    for csv in [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.trim_end().to_owned(),
        clean.replace('\n', ",\n"),
        clean.replace('\n', "\n\n,,,\n"),
        format!("Sales report\nExported 2026-03-01, 10:00\n\n{clean}"),
        format!("销售报表,,,\n{clean}"),
format!("Sales,,,\nFrom,2026-01-01,to,2026-02-28\n,,,\n{clean}"),
        clean.replace("id,name,day,total", " id , name,day  ,\"total \""),
        "id, name, day, total\n1, 张三, 2026-01-15, 1234.50\n2, \"Li, Si\", 2026-02-03, 7.25\n".to_owned(),
        "id\tname\tday\ttotal\n1\t张三\t2026/1/15\t1234.5\n2\tLi, Si\t2026/2/3\t7.25\n".to_owned(),
        "sep=;\nid;name;day;total\n1;张三;15.01.2026;1.234,50\n2;Li, Si;03.02.2026;7,25\n".to_owned(),
        "id;name;day;total\n1;张三;15 Jan 2026;1\u{a0}234,50\n2;Li, Si;3 Feb 2026;7,25\n".to_owned(),
"id|name|day|total\n1|张三|2026年1月15日|1,234.50\n2|Li, Si|2026年2月3日|7.25\n".to_owned(),
        "\"id\",\"name\",\"day\",\"total\"\n\"1\",\"张三\",\"1/15/2026\",\"1234.50\"\n\"2\",\"Li, Si\",\"2/3/2026\",\"7.25\"\n".to_owned(),
    ] {
        assert_eq!(as_json(&csv, ""), CLEAN, "{csv}");
    }
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(as_json(utf16, ""), CLEAN);
    for (label, encoding) in [("gbk", encoding_rs::GBK), ("gb18030", encoding_rs::GB18030)] {
        assert_eq!(as_json(encoding.encode(clean).0, &format!("--encoding {label}")), CLEAN);
    }
}

#[test]
fn bytes_are_decoded_before_they_are_split() {
    // The second bytes of these characters are `|` and `\`.
    assert!(as_json(b"a|b\n\x81\x7c|\x81\x5c\n", "--encoding gbk").contains(r#"{"a":"亅","b":"乗"}"#));
    assert!(as_json(b"a\n\xb3\x5c\n", "--encoding big5").contains("許"));
    assert!(as_json(b"a\n\xe9\x80\n", "--encoding windows-1252").contains("é€"));
}

#[test]
fn undecodable_bytes_name_the_setting_and_the_line() {
    let dir = Dir::new();
    dir.write("t.csv", [people(0..40_000, "n").as_bytes(), b"7,\xb2\xd6\xff\n"].concat());
    dir.fails("copy t.csv out.csv", 1, &["line 40002 is not valid UTF-8", "`encoding`"]);
    dir.fails("copy t.csv out.csv --encoding gbk", 1, &["line 40002 is not valid gbk"]);
    dir.write("t.csv", "a\n😀\n").fails("copy t.csv out.csv --to-encoding gbk", 1, &["line 2", "GBK lacks"]);
    assert_eq!(dir.list(""), ["t.csv"]);
}

#[test]
fn codes_and_doubtful_dates_stay_text() {
    let csv = "zip,id,day,empty\n00731,40000000000000000007,03/04/2026,\"\"\n12345,1,05/04/2026,\n";
    assert!(as_json(csv, "").contains(r#"{"zip":"00731","id":"40000000000000000007","day":"03/04/2026","empty":""}"#));
    assert!(as_json(csv, "--date-order dmy").contains(r#""day":"2026-04-05","empty":null"#));
    assert!(Dir::new().write("t.csv", csv).ok("copy t.csv t.parquet").err.contains("`date_order` decides"));
    assert!(
        Dir::new()
            .write("t.csv", "n\n1\n2\nn/a\n")
            .ok("copy t.csv -")
            .err
            .contains("`n` stays text, as it holds 'n/a'")
    );
}

#[test]
fn a_late_value_widens_its_column() {
    let (dir, early) = (Dir::new(), "1,1,1,1.5,2026-01-01,1.5\n".repeat(60_000));
    dir.write(
        "t.csv",
        format!("a,b,c,d,e,f\n{early}0.125,007,40000000000000000007,1e-300,2026-01-01 10:00:00,n/a\n{early}"),
    )
    .ok("copy t.csv t.parquet");
    let rows = dir.query("select distinct * from 't.parquet' order by a");
    assert_eq!(
        rows,
        "0.125,007,40000000000000000007,1e-300,2026-01-01 10:00:00,n/a\n1.000,1,1,1.5,2026-01-01 00:00:00,1.5"
    );
    assert_eq!(dir.query("select sum(a), count(*) from 't.csv'"), "120000.125,120001");
}

#[test]
fn quoted_line_breaks_survive_a_parallel_read_in_order() {
    let (dir, mut random) = (Dir::new(), fastrand::Rng::with_seed(4));
    let mut csv = "id,note\n".to_owned();
    for id in 0..40_000 {
        let note: String =
            (0..random.usize(1..60)).map(|_| ["\n", "\"\"", ",", "7,x\n", "文"][random.usize(..5)]).collect();
        csv += &format!("{id},\"{note},\"\n");
    }
    dir.write("t.csv", &csv).ok("copy t.csv t.csv.zst");
    dir.ok("copy t.csv.zst t.jsonl.gz");
    dir.ok("copy t.jsonl.gz t.parquet");
    assert!(dir.ok("copy t.parquet -").out == csv);
}

#[test]
fn a_broken_file_says_where_and_why() {
    for (csv, words) in [
        ("a,b\n1,2\n3\n", "line 3: the row has 1 field, and the header 2"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "3 rows do not fit"),
        ("a,b,c\nx,y\nz,w\n", "2 rows do not fit"),
        ("a,b\n1,\"x\ny\"\n2,\"open\n3,z\n", "line 4 is never closed"),
        ("a,b\n1,\"x\"y\n", "text follows a closing quote"),
        ("1,张三\n2,李四\n", "looks like data"),
        ("company\nAcme\nGlobex\nInitech, Inc\n", "may be a title or the header"),
        ("tags\na|b\nc|d\ne|f\n", "may be a title or the header"),
        ("name,,\nalice,x,y\nbob,z,w\n", "may be a title or the header"),
        ("", "is empty"),
        ("PK\u{3}\u{4}\0\0", "not CSV"),
    ] {
        Dir::new().write("t.csv", csv).fails("copy t.csv t.parquet", 1, &[words]);
    }
    assert!(as_json("1,张三\n", "--header false").contains(r#"{"column_1":1,"column_2":"张三"}"#));
    assert!(as_json("a,A,,b\n1,2,3,4\n", "").contains(r#"{"a":1,"A_2":2,"column_3":3,"b":4}"#));
}

#[test]
fn a_doubtful_point_stays_text_and_one_column_comes_back() {
    assert!(as_json("name;qty\nA;1.200\nB;950\n", "").contains(r#""qty":"1.200""#));
    let (dir, lines) = (Dir::new(), "{\"tags\":\"a|b\"}\n{\"tags\":\"c|d\"}\n{\"tags\":\"e|f\"}\n");
    dir.write("t.jsonl", lines).ok("copy t.jsonl t.csv");
    assert_eq!(dir.ok("copy t.csv - --format jsonl").out, lines);
}

#[test]
fn a_later_file_keeps_its_leading_zeros_or_stops() {
    let dir = Dir::new();
    dir.write("t.csv", "zip,city\n10001,a\n").ok("copy t.csv lake");
    dir.write("t.csv", "zip\n01001\n").fails(
        "copy t.csv lake --load replace",
        1,
        &["'01001' would lose its leading zeros"],
    );
    assert!(dir.write("t.csv", "zip\n1\n").ok("copy t.csv lake --load replace").err.contains("no values for `city`"));
}
