use crate::support::{Database, Dir};

#[test]
fn a_select_joins_across_connections_in_any_case() {
    let (database, dir) = (need!(Database::on("MYSQL")), Dir::new());
    database.sql("create table Customer (CustomerId int primary key, `城市` varchar(9)); insert into Customer values (1, 'x'), (2, 'X'), (3, '上海')");
    dir.sqlite("a.db", "create table orders (customerid int, Total decimal(9,2)); insert into orders values (1, 0.1), (1, 0.2), (2, 5), (3, 7)");
    dir.write("rates.csv", "city,rate\nx,1.1\nX,2\n上海,1\n")
        .write("towpath.yaml", format!("connections: {{shop: '{}', old: a.db}}", database.url()));
    let joined = "select C.城市, sum(o.TOTAL * r.rate) as Total from shop.customer c join old.ORDERS o on c.CustomerId = o.customerid
        join 'rates.csv' r on r.city = c.城市 where c.城市 in ('x', '上海') group by 1 order by Total";
    assert_eq!(dir.query(joined), "x,0.330\n上海,7.000");
}

#[test]
fn a_select_sees_its_from_as_input_and_the_date_as_a_value() {
    let dir = Dir::new();
    dir.write("t.csv", "id,at\n1,2026-01-01 23:59:59\n2,2026-01-02 00:00:00\n3,oops,x\n");
    let flow = "from: t.csv, select: \"select id, ':date' as word, :date as day from input where at::date = :date\", to: out.csv";
    dir.write("towpath.yaml", format!("flows: {{f: {{{flow}}}}}")).fails(
        "run --date 2026-01-02",
        1,
        &["t.csv, line 4"],
    );
    dir.write("towpath.yaml", format!("flows: {{f: {{{flow}, on_error: reject}}}}")).ok("run --date 2026-01-02");
    assert_eq!(dir.read("out.csv"), "id,word,day\n2,:date,2026-01-02\n");
    assert_eq!(dir.query("select row_data from '_towpath_rejects_out.jsonl'"), "\"3,oops,x\"");
}

#[test]
fn a_filter_that_goes_down_loses_no_row() {
    let dir = Dir::new();
    dir.write("t.csv", "n,price,at\n1,1.50,2026-01-01 10:00:00\n2,2.25,2026-01-02 00:00:00\n").ok("copy t.csv lake");
    dir.ok("copy t.csv a.db");
    let servers: Vec<_> =
        ["POSTGRES", "MYSQL"].into_iter().filter_map(Database::on).map(|database| database.url()).collect();
    servers.iter().for_each(|url| _ = dir.ok(&format!("copy t.csv {url}")));
    for place in servers.iter().map(String::as_str).chain(["lake", "a.db"]) {
        dir.write("towpath.yaml", format!("connections: {{c: '{place}'}}"));
        for condition in [
            "n < 1.5",
            "1.501 > price",
            "price = 1.5",
            "cast(price as int) = 1",
            "cast(at as date) = '2026-01-01'",
            "at < date '2026-01-02'",
            "n <> 2 or at is null",
        ] {
            assert_eq!(dir.query(&format!("select n from c.t where {condition}")), "1", "{condition} in {place}");
        }
    }
}

#[test]
fn a_wrong_query_is_explained_and_nothing_but_a_query_runs() {
    let dir = Dir::new();
    dir.write("towpath.yaml", "connections: {file: t.csv, dw: lake}").write("t.csv", "a\n1\n").ok("copy t.csv lake");
    dir.fails("sql 'select b from file'", 2, &["No field named b"]);
    dir.fails("sql 'select * from dx.t'", 2, &["no connection `dx`"]);
    dir.fails("sql 'select * from dw.tt'", 1, &["no table dw.tt", "`t`"]);
    dir.fails("sql 'selec 1'", 2, &["query is wrong"]);
    dir.fails("sql 'drop table dw.t'", 2, &["one SELECT"]);
    assert_eq!(dir.ok("sql 'select * from file a join dw.t b on true' --json").out, "[\n{\"a\":1,\"a_2\":1}\n]\n");
}

#[test]
fn integers_do_not_wrap_around() {
    let dir = Dir::new();
    dir.write("t.csv", "n\n4000000000\n").fails("sql 'select n * n from \"t.csv\"'", 1, &["verflow"]);
    assert_eq!(dir.query("select n + 1, sum(n * 2) - 1 from 't.csv' group by n + 1"), "4000000001,7999999999");
}

#[test]
fn floats_sums_and_far_dates_stay_exact() {
    let dir = Dir::new();
    dir.write(
        "t.csv",
        "f,n,ends\n1e-16,9000000000000000000,9999-12-31 00:00:00\n0.1,9000000000000000000,2026-01-01 10:00:00\n",
    );
    for (query, expected) in [
        (
            "count(*) filter (where f > 0.0), min(coalesce(f, 0.5)), min(case when n > 0 then f else 0.5 end)",
            "2,1e-16,1e-16",
        ),
        ("sum(n), sum(n) - 1", "18000000000000000000,17999999999999999999"),
        (
            "count(*) filter (where ends < '9999-12-31' and ends <> timestamp '9999-12-30 00:00:00'), max(coalesce(ends, timestamp '9999-12-31 23:59:59'))",
            "1,9999-12-31 00:00:00",
        ),
        ("distinct arrow_typeof(now()) like '%µs%'", "true"),
    ] {
        assert_eq!(dir.query(&format!("select {query} from 't.csv'")), expected);
    }
    assert_eq!(dir.query("select 1 as v union all select 2.5 order by v"), "1.0\n2.5");
    dir.write("empty.csv", "").fails("sql 'select count(*) from \"empty.csv\"'", 1, &["is empty"]);
}

#[test]
fn numbers_too_wide_for_sql_are_not_sorted_as_text() {
    let dir = Dir::new();
    dir.sqlite("a.db", "create table t (v numeric); insert into t values (9), (10), (1e20), (1e-20)");
    dir.write("towpath.yaml", "connections: {db: a.db}").fails("sql 'select max(v) from db.t'", 2, &["38 digits"]);
    assert_eq!(dir.query("select max(cast(v as double)) from db.t"), "1e+20");
    assert_eq!(dir.query("select v from db.t limit 2"), "9\n10");
}

#[test]
fn times_and_quotients_come_out_as_in_postgresql() {
    let dir = Dir::new();
    dir.write("t.csv", "n,at,tz\n2,2026-01-09 18:00:00,2026-01-09 23:00:00Z\n");
    for (select, expected) in [
        ("at - timestamp '2025-01-01' > interval '70 days', at - timestamp '2026-01-08 12:00:00'", "true,30:00:00"),
        (
            "at >= date '2026-01-10' - interval '8 hours', date '2026-01-10' - interval '1 day', at < '2026-01-09 18:01'",
            "true,2026-01-09,true",
        ),
        ("round(n / 3.0, 4), 1 / 100000.0 = 0.00001, n / 3", "0.6667,true,0"),
        (
            "tz at time zone 'Asia/Shanghai', (tz at time zone 'Asia/Shanghai')::date as day, at at time zone 'Asia/Shanghai'",
            "2026-01-10 07:00:00,2026-01-10,2026-01-09 10:00:00+00:00",
        ),
        ("distinct on (at::date) n", "2"),
    ] {
        assert_eq!(dir.query(&format!("select {select} from 't.csv'")), expected);
    }
    assert_eq!(dir.query("select round(avg(v), 8) from (values (1.0), (0.0), (1.0)) t(v)"), "0.66666667");
    assert_eq!(
        dir.query("select at::date as d, n * 2 from 't.csv' group by rollup (at::date, n * 2) order by 1, 2"),
        "2026-01-09,4\n2026-01-09,\n,"
    );
}

#[test]
fn what_datafusion_would_get_wrong_is_refused() {
    for (query, words) in [
        ("select 1 except all select 2", "not supported"),
        ("select id from (select 1 id) a full join (select 2 id) b using (id)", "join with ON"),
        ("select to_char(:date, 'YYYY-MM')", "%Y"),
    ] {
        let output = crate::support::Output::from(Dir::new().command("sql").arg(query).output().unwrap());
        assert!(output.code == Some(2) && output.err.contains(words), "{query}: {}", output.err);
    }
}
