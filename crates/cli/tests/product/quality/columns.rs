use super::{lake, with_csv};
use crate::capture::Site;

#[test]
fn each_setting_gives_its_value() {
    for (rule, values, expected) in [
        ("trim", "\u{3000} a b\u{a0}", "a b"),
        ("{case: title}", "o'neil mc-coy", "O'neil Mc-Coy"),
        ("{half_width: true, case: lower}", "ＡＢ　１，上", "\"ab 1,上\""),
        ("{strip_control: true}", "\"a\tb\r\nc\u{200b}\u{7}\"", "a b c"),
        ("{garbled: repair}", "cafÃ©;上海", "café;上海"),
        ("{null_if: [N/A, '-', 0], type: int, default: 9}", "N/A;-;0;007; ", "9;9;9;7;9"),
        ("{null_if: [0]}", "0.00;1.50", ";1.50"),
        ("{map: {y: true, n: false}}", "y;n", "true;false"),
        ("{map: {01: a, 1: b}, else: keep}", "01;1;2", "a;b;2"),
        ("{map: {1: 10, 2: ~}, else: default, default: -1}", "1;2;3", "10;-1;-1"),
        ("{lookup: {table: ./codes.csv, code: Code, value: the rate}, else: null}", "a;b", "1.5;"),
        (
            "{date: ['%d/%m/%y', '%Y%m%d', '%Y-%m'], pivot: 1930}",
            "01/02/29;01/02/30;20260131;2026-02",
            "2029-02-01;1930-02-01;2026-01-31;2026-02-01",
        ),
        (
            "{date: ['%Y-%m-%d', '%Y%m%d'], else: null, default: 2000-01-01}",
            "2026-02-30;80-01-01;2026111;\"\"",
            ";;;2000-01-01",
        ),
        (
            "{date: '%Y-%m-%d', min: 1900-01-01, else: default, default: 1900-01-01}",
            "0000-00-00;1800-01-01",
            "1900-01-01;1900-01-01",
        ),
        ("{date: '%d.%m.%Y %H:%M %z', format: '%F %R'}", "01.02.2026 07:30 +0800", "2026-01-31 23:30"),
        ("{type: 'decimal(6,2)', else: null}", "1.5;1.555;x", "1.50;;"),
        ("{sql: '10 / v', else: null}", "5;0;2", "2;;5"),
        ("{sql: 'v in (select code from ''./codes.csv'')'}", "a;b", "true;false"),
        ("{join: {columns: [id, v], with: '-'}}", "a;", "0-a;1"),
        ("{split: {into: [v, w], by: '/'}}, w: {sql: \"concat(w, '<', v)\"}, '*': upper", "a/b/c;d", "A,B/C<A;D,<D"),
        ("{split: {into: [v, w], after: 2}}", "上海市;0012", "上海,市;00,12"),
        ("{rename: w}, x: {sql: w * 2}", "4", "4,8"),
        ("{mask: {keep_last: 4}}", "0138001;1234;", "***8001;***;"),
        (
            "{mask: {hash: key}}",
            "The quick brown fox jumps over the lazy dog",
            "f7bc83f430538424b13298e6aa6fb143ef4d59a14946175997479dbc2d1a3cd8",
        ),
    ] {
        let (site, rows): (_, String) =
            (lake(), values.split(';').enumerate().map(|(id, value)| format!("{id},{value}\n")).collect());
        site.dir.write("codes.csv", "code,the rate\na,1.5\n");
        with_csv(&site, &format!("id,v\n{rows}"), &format!("columns: {{v: {rule}}}")).run();
        let rows = site.dir.query("select * from d.t order by id");
        assert_eq!(
            rows.lines().map(|row| row.split_once(',').unwrap().1).collect::<Vec<_>>().join(";"),
            expected,
            "{rule}"
        );
        site.dir.ok("verify");
    }
}

#[test]
fn a_wrong_rule_is_refused_with_its_cause() {
    for (settings, word) in [
        ("columns: {vv: trim}", "did you mean `v`"),
        ("columns: {v: {trimm: true}}", "did you mean `trim`"),
        ("columns: {v: {date: '%y%m%d'}}", "pivot"),
        ("columns: {v: {date: yyyy-MM-dd}}", "strftime"),
        ("columns: {v: {format: '%Y'}}", "parse it first"),
        ("columns: {v: {type: money}}", "no type `money`"),
        ("columns: {v: {type: int, else: keep}}", "cannot be kept"),
        ("columns: {v: {type: int, default: x}}", "'x' is no int64"),
        ("columns: {v: {rename: id}}", "two columns `id`"),
        ("columns: {v: {standard: phone}}", "no standard `phone`"),
        ("columns: {v: {sql: 'sum(id)'}}", "not one value of one row"),
        ("columns: {v: {mask: {hash: '${NO_SUCH_KEY}'}}}", "NO_SUCH_KEY"),
        ("columns: {'*': redact}", "stands for all text"),
        ("checks: [{assert: id + 1}]", "no condition"),
        ("checks: [{assert: 'nope > 1'}]", "nope"),
        ("checks: [{column: v, pattern: '('}]", "pattern is wrong"),
        ("checks: [{column: v}]", "just one of"),
        ("checks: [{rows: {min: 1}, else: reject}]", "whole load"),
        ("max_rejects: 5", "needs `on_error: reject`"),
        ("capture: diff, key: id, dedup: {by: v}", "needs all the rows"),
        ("capture: diff, key: id, columns: {id: drop}", "no column `id`"),
        ("dedup: {match: {block: [v], compare: {v: edit}, threshold: 0.5}}", "needs a key"),
    ] {
        with_csv(&lake(), "id,v\n1,a\n", settings).dir.fails("check", 2, &[word]);
    }
}

#[test]
fn a_rule_for_many_tables_must_fit_one() {
    let site = lake();
    site.write("create table a (id int, phone text); create table b (id int); insert into a values (1, 'x'); insert into b values (2)");
    site.flows("f: {from: s.*, to: d, columns: {phone: redact}, checks: [not_null: phone]}").run();
    assert_eq!([site.rows("select * from a"), site.rows("select * from b")], ["1|***", "2"]);
    site.flows("f: {from: s.*, to: d, columns: {phnoe: redact}}").dir.fails(
        "run",
        2,
        &["no table has a column `phnoe`"],
    );
}

fn serial_ids_stay_with_their_rows(site: Site) {
    let settings = "columns: {id: {serial: 100}}, checks: [{assert: \"name <> 'bad'\"}]";
    with_csv(&site, "name\nc\na\nc\n", settings).run();
    assert_eq!(site.rows("select id, name from t"), "100|c 101|a 102|c");
    with_csv(&site, "name\nlost\nbad\n", settings).dir.fails("run", 1, &["'bad'"]);
    with_csv(&site, "name\nb\nc\na\n", settings).dir.killed_at("after-commit", "run");
    site.run();
    assert_eq!(site.rows("select id, name from t"), "100|c 101|a 103|b");
    with_csv(&site, "name\nd\nc\nc\n", settings).run();
    assert_eq!(site.rows("select id, name from t"), "100|c 102|c 104|d");
    site.dir.ok("verify");
}

into_each!(serial_ids_stay_with_their_rows);

#[test]
fn serial_ids_follow_the_order_of_a_large_file_into_a_file() {
    let site = lake();
    site.dir.write("in.csv", crate::support::people(0..400_000, "a long enough name "));
    site.flows("f: {from: ./in.csv, to: ./out.parquet, columns: {number: {serial: {start: 1, by: id}}}}").run();
    site.dir.write("in.csv", crate::support::people(399_999..400_001, "other"));
    assert_eq!(site.dir.query("select count(*) from 'out.parquet' where number = id + 1"), "400000");
    site.run();
    assert_eq!(site.dir.query("select number from 'out.parquet' order by id"), "400000\n400001");
}
