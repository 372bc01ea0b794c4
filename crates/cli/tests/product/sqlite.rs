use crate::support::Dir;

#[test]
fn values_that_defy_their_declared_type_are_not_cast() {
    let dir = Dir::new();
    dir.sqlite("a.db", "create table t (id integer primary key, at datetime, n integer, half integer, price decimal(5,2), data text, anything);
        insert into t values (1, 0, 'n/a', 1, 1.5, 'a', 1), (2, '2026-01-01T10:00:00', 2.5, 2.5, 0.125, x'ff', 2), (3, null, 7, 3, 2, null, null)");
    assert_eq!(
        dir.ok("copy a.db -").out,
        "id,at,n,half,price,data,anything\n1,0,n/a,1.0,1.5,\\x61,1\n2,2026-01-01T10:00:00,2.5,2.5,0.125,\\xff,2\n3,,7,3.0,2,,\n"
    );
    dir.ok("copy a.db lake --verify");
    dir.ok("copy a.db b.db --verify");
    let look = "select at, typeof(at), n, typeof(n), half, price from t";
    assert_eq!(dir.sqlite("b.db", look), dir.sqlite("a.db", look));
}

#[test]
fn a_decimal_is_a_number_unless_sqlite_would_round_it() {
    let dir = Dir::new();
    dir.write("t.csv", "price,long\n19.90,12345678901234567.89\n5,1\n").ok("copy t.csv a.db --verify");
    assert_eq!(dir.sqlite("a.db", "select typeof(price), long from t where price > 6"), "real|12345678901234567.89");
}

#[test]
fn replace_keeps_views_and_indexes() {
    let dir = Dir::new();
    dir.sqlite("a.db", "create table t (id integer primary key, v text); create index by_v on t (v); create view seen as select * from t; insert into t values (1, 'old')");
    dir.write("t.csv", "id,v\n2,007\n").ok("copy t.csv a.db --load replace");
    assert_eq!(
        dir.sqlite("a.db", "select *, (select count(*) from sqlite_schema where name = 'by_v') from seen"),
        "2|007|1"
    );
}

#[test]
fn flows_may_read_and_write_one_file() {
    let dir = Dir::new();
    dir.sqlite("a.db", "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 30000) select i from n");
    dir.write("towpath.yaml", "connections: {db: 'sqlite:a.db'}\nflows:\n  all: {from: db.t, to: db.u}\n  joined: {select: 'select b.i from db.t join db.t as b using (i) where b.i > 10', to: db.v}");
    dir.ok("run");
    assert_eq!(dir.sqlite("a.db", "select (select count(*) from u), (select count(*) from v)"), "30000|29990");
}

#[test]
fn reading_a_missing_file_does_not_make_it() {
    let dir = Dir::new();
    dir.fails("copy sqlite:none.db t.csv --table t", 1, &["none.db does not exist"]);
    assert_eq!(dir.list(""), [""; 0]);
}

#[test]
fn a_table_s_own_habits_change_and_drop_nothing() {
    let dir = Dir::new();
    dir.sqlite("a.db", "create table t (code string, v text unique on conflict ignore)");
    dir.write("t.csv", "code\n007\n").fails("copy t.csv a.db", 1, &["turn '007' into a number"]);
    dir.write("t.csv", "code,v\n7,a\n0.05,a\n").fails("copy t.csv a.db", 1, &["UNIQUE", "nothing was written"]);
}

#[test]
fn a_time_matches_however_the_table_spells_it() {
    let dir = Dir::new();
    dir.sqlite("a.db", "create table t (at datetime primary key, v int); insert into t values ('2026-01-01 10:00:00.000000', 1), ('2026-01-02T10:00:00.500', 1);
        create table days (v int, dt datetime)");
    dir.write("t.csv", "at,v\n2026-01-01 10:00:00,2\n2026-01-02 10:00:00.5,2\n").ok("copy t.csv a.db --load upsert");
    for _ in 0..2 {
        dir.write("days.csv", "v\n1\n").ok("copy days.csv a.db --load partition:dt");
    }
    assert_eq!(dir.sqlite("a.db", "select count(*), sum(v), (select count(*) from days) from t"), "2|4|1");
}

#[test]
fn a_table_of_a_thousand_columns_can_be_upserted() {
    let (dir, names) = (Dir::new(), (0..1100).map(|at| format!("c{at}")).collect::<Vec<_>>().join(","));
    for value in ["1", "2"] {
        dir.write("t.csv", format!("id,{names}\n1,{}\n", [value; 1100].join(",")))
            .ok("copy t.csv a.db --load upsert --key id --verify");
    }
}
