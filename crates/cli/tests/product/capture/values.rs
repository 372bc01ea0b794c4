//! Each value goes through the snapshot, the log and the triggers, and must come out the same.

use super::{Place, Site};

/// Each case is a type, and a value of it with the text that it must arrive as. `~` is any, as long as the paths agree.
type Case<'a> = (&'a str, &'a [(&'a str, &'a str)]);

fn through_every_path(site: &Site, setup: &str, cases: &[Case]) {
    let (mut create, mut insert) = (String::new(), String::new());
    for (at, (ty, values)) in cases.iter().enumerate() {
        create += &format!("create table t{at} (id int primary key, v {ty});");
        insert.extend(
            values.iter().enumerate().map(|(id, (value, _))| format!("insert into t{at} values ({id}, {value});")),
        );
    }
    let flow =
        |name: &str, capture: &str| format!("{name}: {{from: 's.t*', to: 'd.{name}_{{table}}', capture: {capture}}}");
    site.write(&format!("{setup}; {create}"))
        .flows(&[flow("log", "log"), flow("trigger", "trigger"), flow("snapshot", "log")].join("\n  "));
    site.dir.ok("run log trigger");
    let said = site.write(&format!("{setup}; {insert}")).run();
    assert!(
        said.lines()
            .filter(|line| line.contains("read again"))
            .all(|line| line.contains("has become text") || line.contains("could not record")),
        "{said}"
    );
    let mut faults = Vec::new();
    for (at, (ty, values)) in cases.iter().enumerate() {
        let read = |path: &str| site.dir.query(&format!("select v from d.{path}_t{at} order by id"));
        let [snapshot, log, trigger] = ["snapshot", "log", "trigger"].map(read);
        let expected: Vec<_> = values.iter().map(|(_, expected)| *expected).collect();
        if snapshot != log || snapshot != trigger || (!expected.contains(&"~") && snapshot != expected.join("\n")) {
            faults.push(format!("{ty}:\n{snapshot:?}\n{log:?}\n{trigger:?}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    site.dir.ok("verify");
}

const WIDE: &str = "-12345678901234567890123456789012345.123456789012345678901234567890";

/// 1, 2, 3, 4, 5, 6, 7, 9, 13, 15
const MYSQL: &[Case] = &[
    ("bigint unsigned", &[("18000000000000000001", "18000000000000000001")]),
    ("mediumint unsigned", &[("16000000", "16000000")]),
    ("mediumint", &[("-8388608", "-8388608"), ("-1", "-1")]),
    ("int unsigned", &[("4000000000", "4000000000")]),
    ("smallint unsigned", &[("65535", "65535")]),
    ("tinyint(1)", &[("0", "0"), ("1", "1"), ("3", "3"), ("-2", "-2")]),
    ("bigint", &[("-9223372036854775808", "-9223372036854775808")]),
    ("datetime not null", &[("'0000-00-00 00:00:00'", ""), ("'2026-03-08 02:30:00'", "2026-03-08 02:30:00")]),
    ("datetime(6)", &[("'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999")]),
    ("datetime(1)", &[("'1000-01-01 00:00:00.5'", "1000-01-01 00:00:00.5")]),
    ("timestamp(3) null", &[("'0000-00-00'", ""), ("'2026-01-01 08:00:00.123'", "2026-01-01 00:00:00.123+00:00")]),
    ("date", &[("'0000-00-00'", ""), ("'2024-02-29'", "2024-02-29")]),
    ("year", &[("0", "0"), ("2155", "2155")]),
    ("time(2)", &[("'100:20:30'", "100:20:30"), ("'-00:00:00.50'", "-00:00:00.5"), ("'-600:01:02'", "-600:01:02")]),
    ("time(6)", &[("'-838:59:58.000001'", "-838:59:58.000001")]),
    ("time", &[("'-00:00:01'", "-00:00:01"), ("0", "00:00:00")]),
    (
        "enum('red','a,b','it''s','仓') charset utf8mb4",
        &[("1", "red"), ("2", "\"a,b\""), ("3", "it's"), ("4", "仓"), ("'none'", "\"\"")],
    ),
    ("set('a','b','c','d','e','f','g','h','i')", &[("'i,a'", "\"a,i\""), ("''", "\"\"")]),
    ("decimal(65,30)", &[(WIDE, WIDE), ("0.5", "0.500000000000000000000000000000")]),
    ("decimal(38,10)", &[("-9999999999999999999999999999.9999999999", "-9999999999999999999999999999.9999999999")]),
    ("decimal(5,2)", &[("-0.01", "-0.01"), ("0", "0.00")]),
    ("decimal(9,9)", &[("0.000000001", "0.000000001")]),
    ("float", &[("0.1", "0.1")]),
    ("double", &[("1.7976931348623157e308", "1.7976931348623157e+308")]),
    ("bit(10)", &[("513", "513")]),
    ("bit(64)", &[("18446744073709551615", "18446744073709551615")]),
    ("varchar(9) character set gbk", &[("'仓库 a'", "仓库 a")]),
    ("char(9) character set latin1", &[("'é€'", "é€")]),
    ("varchar(9) character set utf16", &[("'a😀'", "a😀")]),
    ("varchar(9) character set sjis", &[("'ｱ表'", "ｱ表")]),
    ("char(255) character set utf8mb4", &[("'😀 '", "😀")]),
    ("varchar(300)", &[("''", "\"\""), ("null", ""), ("'NULL'", "NULL"), (r"'\\N'", r"\N")]),
    ("binary(4)", &[("x'0100'", r"\x01000000")]),
    ("longblob", &[("x'00ff'", r"\x00ff")]),
    ("point", &[("point(1, 2)", "~")]),
    // 8
    (
        "json",
        &[
            ("json_object('fee', cast(7.10 as decimal(6,2)), 'at', timestamp '2026-01-02 03:04:05')", "~"),
            ("'null'", "null"),
        ],
    ),
];

fn mysql_values(site: Site, more: &[Case]) {
    through_every_path(&site, "set sql_mode = ''", &[MYSQL, more].concat());
}

#[test]
fn mysql() {
    let documents = [
        r#"'[1, -1, 70000, -3000000000, 18446744073709551615, true, false, {}, [], "\\"\\\\\\b\\u0001\\u001f\\u007f/é"]'"#,
        "'[1.0, -0.0, 1e14, 1e15, 1.5e15, 123456789012345.6, 1234567890123456.5, 1e-15, 1.5e-16, 1e-7, 1e300, 0.1]'",
        "json_array(time '-838:00:00.5', date '2026-01-02', x'00ff', cast(repeat('z', 80) as binary), cast(-0.5 as decimal(30,20)))",
        "json_object('long', repeat('x', 70000), 'small', 1, 'wide', 70000)",
    ];
    mysql_values(
        need!(Site::new("MYSQL", "LAKE")),
        &[
            ("json", &documents.map(|document| (document, "~"))),
            ("text character set gb18030", &[("'𠀀€仓'", "𠀀€仓")]),
        ],
    );
}

#[test]
fn mariadb() {
    let uuids = ["123e4567-e89b-12d3-a456-426655440000", "00000001-0002-4003-8004-000000000000"]
        .map(|uuid| (format!("'{uuid}'"), uuid));
    let addresses = ["::1", "1:0:2:3:4:5:6:7", "::ffff:1.2.3.4", "::1.2.3.4", "2001:db8::", "1:0:0:2:0:0:3:4"]
        .map(|address| format!("'{address}'"));
    let (uuids, addresses) =
        (uuids.each_ref().map(|(sql, uuid)| (&**sql, *uuid)), addresses.each_ref().map(|sql| (&**sql, "~")));
    mysql_values(
        need!(Site::new("MARIADB", "LAKE")),
        &[("uuid", &uuids), ("inet6", &addresses), ("inet4", &[("'10.0.0.0'", "10.0.0.0")])],
    );
}

/// 6, 10, 11, 12, 15
#[test]
fn postgres() {
    let cases: &[Case] = &[
        ("numeric", &[("5000", "~"), ("0.000000000000000000025", "~")]),
        ("numeric", &[("'NaN'", "NaN"), ("'Infinity'", "Infinity")]),
        ("numeric(6,2)", &[("1.5", "1.50"), ("'NaN'", "NaN")]),
        ("timestamp", &[("'2026-01-01 08:00:00.5'", "2026-01-01 08:00:00.5"), ("'-infinity'", "-infinity")]),
        (
            "timestamptz",
            &[
                ("'2026-01-01 08:00:00+08'", "2026-01-01 00:00:00+00:00"),
                ("'0300-06-01 00:00+00 BC'", "0300-06-01 00:00:00+00:00 BC"),
            ],
        ),
        ("timestamptz", &[("'2026-01-01 08:00:00+08'", "2026-01-01 00:00:00+00:00")]),
        (
            "date",
            &[("'0300-06-01 BC'", "0300-06-01 BC"), ("'12026-01-01'", "12026-01-01"), ("'0001-01-01'", "0001-01-01")],
        ),
        ("time", &[("'24:00'", "24:00:00"), ("'00:00:00.000001'", "00:00:00.000001")]),
        ("float8", &[("'NaN'", "NaN"), ("'-Infinity'", "~"), ("5e-324", "5e-324")]),
        ("real", &[("0.1", "0.1")]),
        ("money", &[("-1234567.89", "-1234567.89"), ("0", "0.00")]),
        ("boolean", &[("true", "true"), ("false", "false")]),
        ("text", &[("''", "\"\""), ("null", ""), ("'NULL'", "NULL"), (r"'\N'", r"\N")]),
        ("char(4)", &[("'a'", "~")]),
        ("bytea", &[(r"'\x00ff'", r"\x00ff"), ("''", r"\x")]),
        ("jsonb", &[("'null'", "null"), (r#"'{"a": 1.10}'"#, "~")]),
        ("uuid", &[("'123E4567-e89b-12d3-a456-426655440000'", "123e4567-e89b-12d3-a456-426655440000")]),
        ("inet", &[("'10.0.0.1'", "10.0.0.1")]),
        ("interval", &[("'1 year -2 days 3 seconds'", "~")]),
        ("timestamptz[]", &[("'[2:2]={2026-01-01 08:00+08}'", "~")]),
        ("mood", &[("'it''s'", "it's")]),
        ("amount", &[("1.5", "1.500")]),
    ];
    let site = need!(Site::new("POSTGRES", "LAKE"));
    site.write("create type mood as enum ('it''s'); create domain amount as numeric(8,3)");
    through_every_path(&site, "set timezone = 'Asia/Tokyo'; set datestyle = 'German'", cases);
}

/// 3
#[test]
fn odd_dates_are_kept_between_mysqls_and_are_bad_rows_elsewhere() {
    let mut site = need!(Site::new("MYSQL", "MARIADB"));
    site.write("create table t (id int primary key, v datetime not null)").flow("capture: log").run();
    site.write("set sql_mode = ''; insert into t values (1, '0000-00-00'), (2, '2021-07-00'), (3, '2021-07-01')")
        .follows("select * from t");
    site.target = Place::Sqlite("target.db");
    site.write("delete from t").flow("capture: log").run();
    site.write("set sql_mode = ''; insert into t values (1, '0000-00-00'), (2, '2021-07-00')").dir.fails(
        "run",
        1,
        &["id = 2", "2021-07-00", "on_error"],
    );
    assert!(site.flow("capture: log, on_error: reject").run().contains("zero dates in `v` read as NULL: 1"));
    assert_eq!(site.rows("select id, v, (select position from _towpath_rejects_t) from t"), "1|NULL|id = 2");
}

/// 14, 21
#[test]
fn what_a_target_cannot_hold_is_not_changed() {
    let site = need!(Site::new("MYSQL", "POSTGRES"));
    site.write("create table t (id int primary key, v text)").flow("capture: log").run();
    site.write("insert into t values (1, concat('ab', char(0), 'cd'))").dir.fails("run", 1, &["NUL", "id = 1"]);

    let site = need!(Site::new("POSTGRES", "MYSQL"));
    site.write("create table t (id text primary key); insert into t values ('ab')").flow("capture: log").run();
    site.write("insert into t values ('AB'), ('ab '), ('Ab')").run();
    site.write("delete from t where id = 'Ab'").follows("select concat(id, '.') from t");
}

/// 16
#[test]
fn sqlite_values_keep_their_storage_class() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.write("create table t (id integer primary key, at datetime, n integer); insert into t values (1, '2026-01-01 00:00:00', 1)");
    site.flow("capture: trigger").run();
    site.write("insert into t values (2, 0, 'n/a'), (3, null, 2.5)").mirrors("select * from t");
}
