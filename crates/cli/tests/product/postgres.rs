use std::io::{BufRead, BufReader, Write};

use crate::support::{Database, Dir};

const OWN_TYPES: &str =
    "create type mood as enum ('sad', 'it''s ok'); create domain cents as numeric(9,2) check (value >= 0);
    create domain price as cents; create type pair as (a int, b text);";

/// Each column's type and a value, as PostgreSQL prints it.
const COLUMNS: &[(&str, &str)] = &[
    ("numeric", "0.000000000000000000025"),
    ("numeric(50,2)", "123456789012345678901234567890123456789012345678.90"),
    ("numeric(38,37)", "-9.9999999999999999999999999999999999999"),
    ("numeric(12,3)", "100000000.000"),
    ("numeric(5,-2)", "1200"),
    ("price", "12.50"),
    ("money", "$1,234.56"),
    ("real", "-Infinity"),
    ("double precision", "NaN"),
    ("character(4)", "ab  "),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", "{\"b\": 1.10,  \"a\": 123456789012345678901234567890}"),
    ("jsonb", "{\"a\": [1.10, null, \"仓\"]}"),
    ("integer[]", "[0:1][1:2]={{1,NULL},{3,4}}"),
    ("text[]", "{\"a,b\",\"\",NULL,\"q\\\"\"}"),
    ("mood", "it's ok"),
    ("mood[]", "{sad}"),
    ("pair", "(,)"),
    ("bit(3)", "101"),
    ("bit varying", "00010"),
    ("bytea", "\\x005c"),
    ("inet", "10.0.0.1"),
    ("macaddr", "08:00:2b:01:02:03"),
    ("interval", "1 year 2 mons -3 days +04:05:06.5"),
    ("time with time zone", "10:00:00+08"),
    ("time", "24:00:00"),
    ("int4range", "[1,5)"),
    ("point", "(1.5,0.30000000000000004)"),
    ("polygon", "((0,0),(1,1),(2,0))"),
    ("xml", "<a>仓</a>"),
    ("tsvector", "'a' 'b'"),
    ("oid", "4000000000"),
    ("numeric(6,2)", "NaN"),
    ("numeric", "Infinity"),
    ("timestamp", "-infinity"),
    ("timestamptz", "infinity"),
    ("date", "0300-06-01 BC"),
];

fn all_types() -> Option<Database> {
    let database = Database::on("POSTGRES")?;
    let columns: String = COLUMNS.iter().enumerate().map(|(at, (ty, _))| format!(", c{at} {ty}")).collect();
    let values: String = COLUMNS.iter().map(|(_, value)| format!(", $${value}$$")).collect();
    database.sql(&format!("{OWN_TYPES} create table t (id int primary key {columns}); insert into t values (1 {values}); insert into t values (2)"));
    Some(database)
}

#[test]
fn every_type_stays_itself_between_postgresqls() {
    let (source, dir) = (need!(all_types()), Dir::new());
    for has_types in [true, false] {
        let target = need!(Database::on("POSTGRES"));
        target.sql(if has_types { OWN_TYPES } else { "" });
        dir.ok(&format!("copy {} {} --verify", source.url(), target.url()));
        let again = dir.ok(&format!("copy {} {} --load upsert --verify", source.url(), target.url())).err;
        assert!(again.contains("0 new, 0 changed"), "{again}");
        assert_eq!(target.sql("select * from t order by id"), source.sql("select * from t order by id"));
        let types =
            target.sql("select pg_typeof(c13), pg_typeof(c15), pg_typeof(c32), pg_typeof(c36) from t where id = 1");
        assert_eq!(types, format!("integer[]|{}|numeric|date", if has_types { "mood" } else { "text" }));
    }
}

#[test]
fn every_type_is_exact_elsewhere() {
    let (source, dir) = (need!(all_types()), Dir::new());
    let servers: Vec<_> = ["MYSQL", "MARIADB"].into_iter().filter_map(Database::on).collect();
    for target in
        servers.iter().map(Database::url).chain(["lake", "sqlite:a.db", "a.parquet", "a.csv"].map(str::to_owned))
    {
        dir.ok(&format!("copy {} {target} --verify", source.url()));
    }
    let printed = need!(
        dir.python("for value in list(query('lake/t', 'select * from t where id = 1')[0].values())[1:]: print(value)")
    );
    let in_python = |value: &'static str| match value {
        "$1,234.56" => "1234.56",
        "-Infinity" => "-inf",
        "\\x005c" => r"b'\x00\\'",
        _ => value,
    };
    let mut expected: Vec<_> = COLUMNS.iter().map(|(_, value)| in_python(value)).collect();
    expected[8] = "nan";
    assert_eq!(printed, expected.join("\n"));
}

#[test]
fn decimals_cross_binary_copy_at_every_scale() {
    let (source, target) = (need!(Database::on("POSTGRES")), need!(Database::on("POSTGRES")));
    let scales = || [0, 1, 2, 3, 4, 5, 9, 18, 19, 37, 38].into_iter();
    let columns: Vec<_> =
        scales().map(|scale| format!("(digits::numeric * 1e-{scale})::numeric(38,{scale}) as s{scale}")).collect();
    source.sql(&format!(
        "create table t as select {} from (select sign || left(pattern, length) as digits from generate_series(1, 38) length,
         unnest(array['', '-']) sign, unnest(array[repeat('9', 38), '1' || repeat('0', 37), repeat('1020003', 6), '0']) pattern) v",
        columns.join(", ")
    ));
    Dir::new().ok(&format!("copy {} {}", source.url(), target.url()));
    assert_eq!(target.sql("select * from t order by 1"), source.sql("select * from t order by 1"));
}

#[test]
fn a_numeric_is_a_number_in_sql_and_no_sample_sets_its_scale() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    database.sql("create table t as select n::numeric as v from generate_series(1, 20000) n; insert into t values (0.000000000000000000025)");
    dir.write("towpath.yaml", format!("connections: {{pg: '{}'}}", database.url()));
    assert_eq!(dir.query("select sum(v), count(*) from pg.t where v < 10"), "45.000000000000000000025,10");
    assert!(dir.ok(&format!("copy {} -", database.url())).out.ends_with("\n20000\n0.000000000000000000025\n"));
}

#[test]
fn keys_and_not_null_carry_over_and_an_existing_table_keeps_its_own_types() {
    let (source, target, dir) = (need!(Database::on("MYSQL")), need!(Database::on("POSTGRES")), Dir::new());
    source.sql("create table `用户` (`Group` int, b varchar(3), c int not null, d int, primary key (b, `Group`)); insert into `用户` values (1, 'x', 2, 3)");
    dir.ok(&format!("copy {} {}", source.url(), target.url()));
    let catalog = r#"select pg_get_constraintdef(oid), conname from pg_constraint where conrelid = '"用户"'::regclass;
        select attname, attnotnull, format_type(atttypid, atttypmod) from pg_attribute where attrelid = '"用户"'::regclass and attnum > 0"#;
    assert_eq!(
        target.sql(catalog),
        "PRIMARY KEY (b, \"Group\")|用户_pkey\nGroup|t|integer\nb|t|character varying(3)\nc|t|integer\nd|f|integer"
    );

    target.sql("create table t (id int generated always as identity, code text, price numeric(5,1), at inet, twice int generated always as (id * 2) stored, note text default 'none')");
    dir.write("t.csv", "Price,CODE,id,at,twice\n2,1.50,7,10.0.0.1,0\n").ok(&format!("copy t.csv {}", target.url()));
    assert_eq!(target.sql("select * from t"), "7|1.50|2.0|10.0.0.1|14|none");
    let append = format!("copy t.csv {} --load append", target.url());
    dir.write("t.csv", "id,price\n1,0.25\n").fails(&append, 1, &["column `price`, line 2", "0.25"]);
    dir.write("t.csv", "id,at\n1,::1\n2,nowhere\n").fails(&append, 1, &["line 3", "nowhere"]);
    dir.write("t.csv", "id,other\n1,2\n").fails(&append, 1, &["no column `other`"]);
    dir.write("u.csv", format!("{}\n1\n", "长".repeat(22))).fails(
        &format!("copy u.csv {}", target.url()),
        1,
        &["63 bytes"],
    );
}

#[test]
fn a_row_that_fails_a_check_can_be_rejected() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    database.sql(&format!(
        "{OWN_TYPES} create table t (id int primary key, v int check (v > 0), p price, other int not null default 1)"
    ));
    dir.write("t.csv", "id,v,p\n1,1,1\n2,-1,1\n3,1,-1\n")
        .ok(&format!("copy t.csv {} --on-error reject", database.url()));
    assert_eq!(
        database.sql("select id from t; select position from _towpath_rejects_t"),
        "1\nline 3, id = 2\nline 4, id = 3"
    );
}

#[test]
fn replace_keeps_views_grants_and_indexes_and_an_older_snapshot_its_rows() {
    for key in ["primary key", ""] {
        let database = need!(Database::on("POSTGRES"));
        let name = &database.name;
        database.sql(&format!(
            "create table t (id int {key}, v int unique); insert into t values (1, 1), (2, 2); create view seen as select * from t;
             create role {name}; grant select on t to {name}"
        ));
        let mut reader = database.client().spawn().unwrap();
        let (mut input, mut output) =
            (reader.stdin.take().unwrap(), BufReader::new(reader.stdout.take().unwrap()).lines());
        writeln!(input, "begin isolation level repeatable read; select 1;").unwrap();
        output.next();
        Dir::new().write("t.csv", "id,v\n1,2\n2,1\n3,3\n").ok(&format!("copy t.csv {} --load replace", database.url()));
        writeln!(input, "select count(*) from t;").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), "2");
        drop(input);
        assert!(reader.wait().unwrap().success());
        let kept = format!(
            "select sum(id * v) from seen; select has_table_privilege('{name}', 't', 'select'), to_regclass('t_v_key')"
        );
        assert_eq!(database.sql(&kept), "13\nt|t_v_key");
    }
}

#[test]
fn tables_with_foreign_keys_load_in_their_order() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    database.sql("create table z (id int primary key); create table a (id int primary key, z int references z); insert into z values (1); insert into a values (1, 1)");
    dir.sqlite("in.db", "create table z (id int); create table a (id int, z int); insert into z values (2); insert into a values (1, 2)");
    dir.ok(&format!("copy sqlite:in.db {} --load replace --verify", database.url()));
    assert_eq!(database.sql("select * from a; select * from z"), "1|2\n2");
}

#[test]
fn upsert_leaves_unchanged_rows_alone() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    let load = format!("copy t.csv {} --load upsert --key id", database.url());
    dir.write("t.csv", "id,v\n1,a\n2,b\n").ok(&load);
    let before = database.sql("select xmin from t where id = 1");
    dir.write("t.csv", "id,v\n1,a\n2,c\n").ok(&load);
    assert_eq!(database.sql(&format!("select v, xmin::text = '{before}' from t order by id")), "a|t\nc|f");
}

#[test]
fn all_splits_see_one_moment() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    database
        .sql("create table t as select n as id, 1 as v, repeat('x', 100) as filler from generate_series(1, 150000) n");
    let copy = dir.held_at("batch-written", &format!("copy {} t.parquet", database.url()), || {
        _ = database.sql("update t set v = 2 where id % 10 = 0")
    });
    assert_eq!(copy.code, Some(0), "{}", copy.err);
    assert_eq!(dir.query("select count(*), count(distinct id), sum(v) from 't.parquet'"), "150000,150000,150000");
}

#[test]
fn a_source_that_fails_half_way_leaves_the_target() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    database.sql("create view t as select 1 / (50000 - n) as v from generate_series(1, 60000) n");
    dir.write("t.csv", "v\n7\n").fails(
        &format!("copy {} t.csv --table t --load replace", database.url()),
        1,
        &["division by zero"],
    );
    assert_eq!((dir.read("t.csv").as_str(), dir.list("")), ("v\n7\n", vec!["t.csv".to_owned()]));
}

#[test]
fn filters_and_columns_go_down_to_the_source() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    // Reading `trap` at all, or `v` where `id` is 3, divides by zero.
    database.sql("create table n as select generate_series(1, 5) as id; create schema s;
        create view s.t as select id, 'k' || id as code, date '2026-01-01' + id as day, 6 / (id - 3) as v, id / 0 as trap from n");
    dir.write("towpath.yaml", format!("connections: {{pg: '{}'}}", database.url()));
    for condition in [
        "id > 4",
        "id in (5, 7)",
        "code = 'k5' or code = 'it''s'",
        "day between '2026-01-06' and '2026-02-01'",
        "id = 5 and code like '%5'",
    ] {
        assert_eq!(dir.query(&format!("select v from pg.s.t where {condition}")), "3");
    }
    dir.fails("sql 'select v from pg.s.t'", 1, &["division by zero"]);
}

#[test]
fn an_existing_column_rounds_and_cuts_nothing() {
    let (database, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    for (at, (ty, exact, lossy)) in [
        ("numeric(5,2)[]", "{1.23}", "{1.239}"),
        ("real[]", "{0.1}", "{1.23456789012}"),
        ("interval day", "1 day", "1 day 05:00:00"),
        ("timetz(0)", "10:00:00+08", "10:00:00.7+08"),
        ("\"char\"", "a", "abc"),
    ]
    .into_iter()
    .enumerate()
    {
        database.sql(&format!("create table t{at} (id int, v {ty})"));
        let load = format!("copy t.csv {} --as t{at} --load upsert --key id --verify", database.url());
        dir.write("t.csv", format!("id,v\n1,{exact}\n")).ok(&load);
        dir.write("t.csv", format!("id,v\n1,{lossy}\n")).fails(&load, 1, &["line 2", "exact value of v"]);
    }
}

#[test]
fn a_referenced_table_can_give_a_unique_value_to_a_new_row() {
    let database = need!(Database::on("POSTGRES"));
    database.sql("create table t (id int primary key, v text unique); create table child (t int references t); insert into t values (1, 'a')");
    Dir::new().write("t.csv", "id,v\n2,a\n").ok(&format!("copy t.csv {} --load replace --verify", database.url()));
}

#[test]
fn a_key_that_inheritance_breaks_is_not_trusted() {
    let database = need!(Database::on("POSTGRES"));
    database.sql("create table t (id int primary key); create table u () inherits (t); insert into t values (1); insert into u values (1)");
    Dir::new().fails(&format!("copy {} lake --table t --load upsert --key id", database.url()), 1, &["id = 1: 2 rows"]);
}
