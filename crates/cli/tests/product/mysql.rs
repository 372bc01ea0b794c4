//! MySQL and MariaDB, each as a source and as a target.

use std::io::Write;

use crate::support::{Database, Dir};

fn servers() -> impl Iterator<Item = Database> {
    ["MYSQL", "MYSQL_INFILE", "MARIADB"].into_iter().filter_map(Database::on)
}

/// Each column's declaration, its value, and that value as CSV.
const COLUMNS: &[(&str, &str, &str)] = &[
    ("bigint unsigned", "18000000000000000001", "18000000000000000001"),
    ("mediumint unsigned", "16000000", "16000000"),
    ("mediumint", "-8000000", "-8000000"),
    ("int unsigned zerofill", "4000000000", "4000000000"),
    ("smallint unsigned", "65535", "65535"),
    ("tinyint(1)", "-2", "-2"),
    ("tinyint unsigned", "255", "255"),
    ("year", "0", "0"),
    ("time(2)", "'100:20:30'", "100:20:30"),
    ("time(2)", "'-00:00:00.50'", "-00:00:00.5"),
    ("time", "'-600:01:02'", "-600:01:02"),
    ("timestamp(3) null", "'2026-01-01 08:00:00.125'", "2026-01-01 00:00:00.125+00:00"),
    ("datetime", "'2026-01-01 08:00:00'", "2026-01-01 08:00:00"),
    ("enum('red','a,b','it''s')", "'it''s'", "it's"),
    ("enum('red','a,b','x\\\\y')", "'unknown'", "\"\""),
    ("set('x','y','z')", "'z,x'", "\"x,z\""),
    (
        "decimal(65,30)",
        "12345678901234567890123456789012345.123456789012345678901234567891",
        "12345678901234567890123456789012345.123456789012345678901234567891",
    ),
    ("decimal(6,2)", "-0.05", "-0.05"),
    ("float", "1.2345678", "1.2345678"),
    ("double", "0.1e0 + 0.2e0", "0.30000000000000004"),
    ("varchar(9) character set gbk", "'仓库'", "仓库"),
    ("varchar(9) character set latin1", "'é€'", "é€"),
    ("char(4)", "'😀'", "😀"),
    ("bit(1)", "1", "1"),
    ("bit(64)", "18446744073709551615", "18446744073709551615"),
    ("binary(3)", "x'00ff'", "\\x00ff00"),
    ("blob", "x'5c4e09'", "\\x5c4e09"),
    ("geometry", "ST_GeomFromText('POINT(1 2)')", "\\x000000000101000000000000000000f03f0000000000000040"),
];

fn make_all_types(database: &Database) {
    let columns: String =
        COLUMNS.iter().enumerate().map(|(at, (declaration, ..))| format!(", c{at} {declaration}")).collect();
    let values: String = COLUMNS.iter().map(|(_, value, _)| format!(", {value}")).collect();
    database.sql(&format!(
        "set sql_mode = ''; create table `order` (id int primary key {columns}) charset utf8mb4; insert into `order` values (1 {values}); insert into `order` (id) values (2);"
    ));
}

#[test]
fn every_type_is_read_exactly() {
    for database in servers() {
        make_all_types(&database);
        let expected: String = COLUMNS.iter().map(|(.., text)| format!(",{text}")).collect();
        assert_eq!(
            Dir::new().ok(&format!("copy {} -", database.url())).out.lines().nth(1).unwrap(),
            format!("1{expected}")
        );
    }
}

#[test]
fn every_type_reaches_every_target() {
    let (source, dir) = (need!(Database::on("MYSQL")), Dir::new());
    make_all_types(&source);
    for target in servers() {
        for _ in 0..2 {
            dir.ok(&format!("copy {} {} --load upsert --verify", source.url(), target.url()));
        }
        let look =
            "select c0, c7, c9, c11, c13, c14 + 0, c16, c18, c20, hex(c24), hex(c25), ST_AsText(c27) from `order`";
        assert_eq!(target.sql(look), source.sql(look));
    }
    for target in ["lake", "sqlite:a.db", "a.parquet", "a.jsonl"] {
        dir.ok(&format!("copy {} {target} --verify", source.url()));
    }
    let postgres = need!(Database::on("POSTGRES"));
    dir.ok(&format!("copy {} {} --verify", source.url(), postgres.url()));
    assert_eq!(
        postgres.sql(r#"select c0, c8, c9, pg_typeof(c9), c11, c12, c16 from "order" where id = 1"#),
        format!(
            "18000000000000000001|100:20:30|-00:00:00.5|interval|2026-01-01 00:00:00.125+00|2026-01-01 08:00:00|{}",
            COLUMNS[16].2
        )
    );
}

#[test]
fn json_is_the_document_that_select_gives() {
    for database in servers() {
        database.sql("create table t (doc json); insert into t values (json_object('fee', cast(7.10 as decimal(6,2)), 'at', now()))");
        let lines = Dir::new().ok(&format!("copy {} - --format jsonl", database.url())).out;
        assert_eq!(lines.trim(), format!("{{\"doc\":{}}}", database.sql("select doc from t")));
    }
}

#[test]
fn json_that_mysql_would_round_is_kept_as_text() {
    let (database, dir) = (need!(Database::on("MYSQL")), Dir::new());
    dir.write("t.jsonl", r#"{"exact":[0.12345678901234567890123],"plain":[1.5]}"#)
        .ok(&format!("copy t.jsonl {} --verify", database.url()));
    assert_eq!(database.sql("select exact, json_type(plain) from t"), "[0.12345678901234567890123]|ARRAY");
}

#[test]
fn zero_dates_are_kept_between_mysqls_and_accounted_for_elsewhere() {
    for (source, target) in servers().zip(servers()) {
        let dir = Dir::new();
        source.sql(
            "set sql_mode = ''; create table t (id int primary key, at datetime not null);
            insert into t values (1, '0000-00-00 00:00:00'), (2, '2021-07-00'), (3, '2021-07-01 10:00:00')",
        );
        for _ in 0..2 {
            dir.ok(&format!("copy {} {} --load replace --verify", source.url(), target.url()));
        }
        assert_eq!(
            target.sql("select * from t"),
            "1|0000-00-00 00:00:00\n2|2021-07-00 00:00:00\n3|2021-07-01 10:00:00"
        );
        dir.fails(&format!("copy {} t.csv", source.url()), 1, &["column `at`, id = 2: '2021-07-00'"]);
        let report = dir.ok(&format!("copy {} t.csv --on-error reject --json", source.url())).out;
        assert!(
            report.contains("zero dates in `at` read as NULL: 1") && report.contains("\"rows_rejected\": 1"),
            "{report}"
        );
        assert_eq!(dir.read("t.csv"), "id,at\n1,\n3,2021-07-01 10:00:00\n");
    }
}

#[test]
fn a_nul_byte_is_never_cut_off() {
    let (source, target, dir) = (need!(Database::on("MYSQL")), need!(Database::on("POSTGRES")), Dir::new());
    source.sql("create table orders (id int primary key, note text); insert into orders values (4411, concat('ab', char(0), 'cd')), (1, 'x')");
    dir.write(
        "towpath.yaml",
        format!(
            "connections: {{shop: '{}', dw: '{}'}}\nflows: {{ods: {{from: shop.orders, to: dw.orders}}}}",
            source.url(),
            target.url()
        ),
    );
    assert_eq!(
        dir.fails("run", 1, &[]).err,
        "ods: failed
error: shop.orders: 1 row does not fit dw.orders
  column `note`, id = 4411: the text holds a NUL byte, which PostgreSQL cannot store
  nothing was written
hint: set `on_error: reject` on flow `ods` to load the rest and keep these rows for review
"
    );
    assert_eq!(target.tables(), "");
    dir.ok(&format!("copy {} {} --on-error reject --verify", source.url(), target.url()));
    assert_eq!(target.sql("select row_data from _towpath_rejects_orders"), r#"{"id":4411,"note":"ab\u0000cd"}"#);
}

#[test]
fn what_the_server_would_only_warn_of_stops_the_load() {
    for database in servers() {
        let dir = Dir::new();
        database.sql("create table t (id int primary key, name varchar(5), small tinyint, at datetime, kind enum('a','b'), old varchar(5) charset latin1,
            y year, tags set('a','b'), fixed binary(4));
            insert into t (id) values (1)");
        for (header, values, words) in [
            ("name", "twelve chars", "12 characters"),
            ("small", "300", "Out of range"),
            ("small", "1.5", "exactly"),
            ("at", "2026-01-01 10:00:00.6", "rounded"),
            ("kind", "2", "labels"),
            ("tags", "\"b,a\"", "labels"),
            ("y", "26", "another year"),
            ("fixed", "ab", "exactly 4 bytes"),
            ("old", "仓库", "old"),
        ] {
            dir.write("t.csv", format!("id,{header}\n2,\n3,{values}\n")).fails(
                &format!("copy t.csv {} --load append", database.url()),
                1,
                &["line 3", words],
            );
        }
        for duplicate in ["id\n1\n", "id\n2\n2\n"] {
            dir.write("t.csv", duplicate).fails(
                &format!("copy t.csv {} --load append", database.url()),
                1,
                &["Duplicate entry"],
            );
        }
        assert_eq!(database.sql("select id from t"), "1");
        dir.write("t.csv", "id,small\n2,1\n3,300\n4,2\n5,-300\n")
            .ok(&format!("copy t.csv {} --load append --on-error reject", database.url()));
        assert_eq!(
            database.sql("select id from t; select position from _towpath_rejects_t"),
            "1\n2\n4\nline 3, id = 3\nline 5, id = 5"
        );
    }
}

#[test]
fn a_case_blind_key_does_not_merge_distinct_keys() {
    for database in servers() {
        let (dir, load) = (Dir::new(), format!("copy t.csv {} --load upsert", database.url()));
        database.sql("create table t (k varchar(9) collate utf8mb4_general_ci primary key, v int); insert into t values ('ab', 1)");
        dir.write("t.csv", "k,v\nAB,2\n").fails(&load, 1, &["takes 'AB' for 'ab'"]);
        dir.write("t.csv", "k,v\ncd,2\nCD,3\n").fails(&load, 1, &["Duplicate entry"]);
        assert_eq!(database.sql("select * from t"), "ab|1");
    }
}

#[test]
fn replace_keeps_views_grants_indexes_and_children() {
    for database in servers() {
        let name = &database.name;
        database.sql(&format!(
            "create table t (id int primary key, v int, index by_v (v)); create view seen as select * from t; insert into t values (1, 1), (2, 2);
             create table child (t int, foreign key (t) references t (id) on delete cascade); insert into child values (1);
             create user {name}; grant select on t to {name}"
        ));
        Dir::new().write("t.csv", "id,v\n1,10\n3,30\n").ok(&format!("copy t.csv {} --load replace", database.url()));
        assert_eq!(database.sql("select * from seen order by id; select * from child"), "1|10\n3|30\n1");
        let kept = database.sql(&format!("show keys from t; show grants for {name}"));
        assert!(kept.contains("by_v") && kept.contains("GRANT SELECT"), "{kept}");
    }
}

#[test]
fn a_table_that_cannot_roll_back_is_refused() {
    let database = need!(Database::on("MYSQL"));
    database.sql("create table t (id int) engine MyISAM");
    Dir::new().write("t.csv", "id\n1\n").fails(&format!("copy t.csv {}", database.url()), 1, &["MyISAM", "InnoDB"]);
}

const NUMBERS: &str = "create table d (n int); insert into d values (0),(1),(2),(3),(4),(5),(6),(7),(8),(9);
    create table numbers as select a.n + 10 * b.n + 100 * c.n + 1000 * e.n + 10000 * f.n as n from d a, d b, d c, d e, d f;";

#[test]
fn splits_hold_each_row_once_whatever_the_key() {
    for database in ["MYSQL", "MARIADB"].into_iter().filter_map(Database::on) {
        database.sql(&format!(
            "{NUMBERS} create table blind (k varchar(20) collate utf8mb4_general_ci primary key, n int);
             insert into blind select concat(elt(1 + n % 4, '3c', 'B1', 'd9', 'Z0'), n), n from numbers;
             create table skewed (k bigint primary key, n int, a int, b int);
             insert into skewed select if(n = 0, 9e18, n), n, n, n from numbers;
             create table keyless (k bigint, n int, index (k)); insert into keyless select nullif(n % 1000, 0), n from numbers;
             analyze table blind, skewed, keyless"
        ));
        let dir = Dir::new();
        for table in ["blind", "skewed", "keyless"] {
            dir.ok(&format!("copy {} {table}.parquet --table {table}", database.url()));
            assert_eq!(
                dir.query(&format!("select count(*), count(distinct n) from '{table}.parquet'")),
                "100000,100000"
            );
        }
        // Each split, unless it is tiny, is a row group.
        let groups = need!(
            dir.python("print(*[pq.ParquetFile(f'{t}.parquet').num_row_groups > 2 for t in ('blind', 'skewed')])")
        );
        assert_eq!(
            groups == "True True",
            std::thread::available_parallelism().unwrap().get() > 1,
            "{groups} in {}",
            database.url()
        );
    }
}

#[test]
fn all_splits_see_one_moment() {
    for database in ["MYSQL", "MARIADB"].into_iter().filter_map(Database::on) {
        database.sql(&format!("{NUMBERS} create table t (id int primary key, v int); insert into t select n, 1 from numbers; analyze table t"));
        let dir = Dir::new();
        let copy = dir.held_at("batch-written", &format!("copy {} t.parquet --table t", database.url()), || {
            database.sql("update t set id = id + 1000000 where id % 1000 = 0; update t set v = 2 where id % 1000 = 1");
        });
        assert_eq!(copy.code, Some(0), "{}", copy.err);
        assert_eq!(dir.query("select count(*), sum(v), max(id) from 't.parquet'"), "100000,100000,99999");

        // With a writer in the middle of a transaction, the table cannot be locked and is read by one statement.
        let mut writer = database.client().spawn().unwrap();
        writer.stdin.as_mut().unwrap().write_all(b"begin; update t set v = 1000 where id = 5; select 1;\n").unwrap();
        std::io::Read::read_exact(writer.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        dir.ok(&format!("copy {} busy.parquet --table t", database.url()));
        assert!(writer.wait().unwrap().success());
        assert_eq!(dir.query("select count(*), max(v) from 'busy.parquet'"), "100000,2");
    }
}

#[test]
fn a_value_larger_than_a_packet_arrives() {
    let (source, target) = (need!(Database::on("MYSQL")), need!(Database::on("MYSQL_INFILE")));
    source.sql(
        "create table t (id int primary key, v longtext); insert into t values (1, repeat('仓x', 4400000)), (2, 'y')",
    );
    Dir::new().ok(&format!("copy {} {}", source.url(), target.url()));
    assert_eq!(
        target.sql("select length(v), sha2(v, 256) from t"),
        source.sql("select length(v), sha2(v, 256) from t")
    );
}

#[test]
fn filters_find_years_and_zero_dates() {
    for database in servers() {
        database.sql("set sql_mode = ''; create table t (y year, day date, at timestamp null); insert into t values (2026, '0000-00-00', 0)");
        let dir = Dir::new();
        dir.write("towpath.yaml", format!("connections: {{db: '{}'}}", database.url()));
        assert_eq!(dir.query("select y from db.t where y > 50 and day is null and at is null"), "2026");
    }
}
