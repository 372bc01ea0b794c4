//! Columns that are added, widened, renamed and dropped.

use super::Site;

fn alter(site: &Site, column: &str, ty: &str) -> String {
    if site.is_postgres() {
        format!("alter table t alter {column} type {ty}")
    } else {
        format!("alter table t modify {column} {ty}")
    }
}

/// 38, 39
fn is_followed(site: &Site, settings: &str) {
    let insert =
        |columns: &str, values: &str| format!("insert into t (at, {columns}) values (current_timestamp, {values})");
    site.write("create table t (id int primary key, at timestamp null, cost int, name varchar(2), old int not null)");
    site.write(&format!(
        "{}; {}",
        insert("id, cost, name, old", "1, 10, 'a', 7"),
        insert("id, cost, name, old", "2, 20, 'b', 8")
    ))
    .flow(settings)
    .run();
    site.write(&format!(
        "alter table t add tier int not null default 4; alter table t add note text; {}",
        insert("id, old, note", "3, 9, 'n'")
    ));
    site.mirrors("select id, tier, note from t");
    site.write(&format!(
        "{}; {}; {}",
        alter(site, "cost", "bigint"),
        alter(site, "name", "varchar(9)"),
        insert("id, old, cost, name", "4, 0, 5000000000, 'longer'")
    ));
    site.mirrors("select id, cost, name from t");
    assert!(
        site.write("alter table t rename column cost to net")
            .mirrors("select id, net from t")
            .contains("rename `cost` to `net`")
    );
    site.write(&format!("alter table t drop column old; alter table t add other int; {}", insert("id", "5")))
        .mirrors("select id, net, other from t");
    assert_eq!(site.rows("select id, old from t"), "1|7 2|8 3|9 4|0 5|NULL");
    site.dir.ok("verify");
}

macro_rules! followed {
    ($($name:ident: $source:literal, $target:literal, $settings:literal;)*) => {$(
        #[test]
        fn $name() {
            is_followed(&need!(Site::new($source, $target)), $settings);
        }
    )*};
}

followed! {
    binlog_into_postgres: "MYSQL", "POSTGRES", "capture: log";
    binlog_into_mysql: "MARIADB", "MYSQL", "capture: log";
    binlog_into_a_lake: "MYSQL", "LAKE", "capture: log";
    replication_into_mariadb: "POSTGRES", "MARIADB", "capture: log";
    replication_into_sqlite: "POSTGRES", "SQLITE", "capture: log";
    replication_into_parquet: "POSTGRES", "parquet", "capture: log";
    triggers_into_postgres: "POSTGRES", "POSTGRES", "capture: trigger";
    triggers_into_csv: "MYSQL", "csv", "capture: trigger";
    timestamp_into_a_lake: "POSTGRES", "LAKE", "capture: {timestamp: at}";
    diff_into_json: "MYSQL", "jsonl", "capture: diff";
    full_into_a_lake: "MYSQL", "LAKE", "load: upsert";
}

fn what_would_lose_data_stops_the_flow(site: Site) {
    site.write("create table t (id int primary key, price decimal(8,3)); insert into t values (1, 1.255)");
    site.flows("f: {from: s.t, to: d.t, capture: log}\n  g: {from: s.t, to: d.u, capture: diff}\n  h: {from: s.t, to: d.v, capture: trigger}").run();
    site.write(&alter(&site, "price", "decimal(8,1)"));
    for flow in ["f", "g", "h"] {
        site.dir.fails(&format!("run {flow}"), 1, &["`price`", "(8,3) to ", "--full-refresh"]);
    }
    assert_eq!(site.rows("select t.price, u.price from t, u"), "1.255|1.255");
    site.dir.ok("run --full-refresh");
    site.mirrors("select * from t");
    let drop_key = if site.is_postgres() { "drop constraint t_pkey" } else { "drop primary key" };
    site.write(&format!("alter table t {drop_key}, add primary key (id, price)"));
    ["f", "g", "h"]
        .iter()
        .for_each(|flow| _ = site.dir.fails(&format!("run {flow}"), 1, &["the key of s.t has changed"]));
}

fn a_column_that_returns_has_the_values_that_it_has_now(site: Site) {
    site.write("create table t (id int primary key, a int, x int); insert into t values (1, 7, 7)")
        .flow("capture: log")
        .run();
    site.write("alter table t drop column x").run();
    site.write("alter table t add x int").mirrors("select id, x from t");
    site.write("alter table t rename column a to b").dir.killed_at("staged", "run");
    site.write("alter table t rename column b to a; insert into t values (2, 2, 2)").mirrors("select id, a from t");
}

fn a_frozen_flow_alters_nothing(site: Site) {
    site.write("create table t (id int primary key, v int)").flow("capture: log, drift: freeze").run();
    site.write("alter table t add w int; insert into t values (1, 1, 1)").dir.fails(
        "run",
        1,
        &["drift: freeze", "add the column `w`"],
    );
    assert_eq!(site.rows("select count(*) from pragma_table_info('t')"), "2");
    site.flow("capture: log").follows("select * from t");
}

on_each!([what_would_lose_data_stops_the_flow, a_frozen_flow_alters_nothing, a_column_that_returns_has_the_values_that_it_has_now] on postgres: "POSTGRES", mysql: "MYSQL");

#[test]
fn a_file_may_gain_decimals_and_columns_but_a_word_is_a_bad_row() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.flows("f: {from: ./t.csv, to: d.t, key: id, load: upsert}").dir.write("t.csv", "id,price\n1,1.5\n").ok("run");
    site.dir.write("t.csv", "id,price,note\n2,1.255,x\n").ok("run");
    assert_eq!(site.rows("select * from t"), "1|1.500|NULL 2|1.255|x");
    site.dir.write("t.csv", "id,price,note\n3,n/a,x\n").fails("run", 1, &["'n/a'"]);
}

#[test]
fn a_history_takes_no_column_for_renamed_on_a_guess() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    site.write("create table t (id integer primary key, paid int); insert into t values (1, 0), (2, 0)")
        .flow("capture: diff, load: changelog")
        .run();
    site.write("alter table t drop paid; alter table t add banned int default 0").run();
    assert_eq!(site.log("paid, banned"), "snapshot|0|NULL snapshot|0|NULL update|NULL|0 update|NULL|0");
}

#[test]
fn a_view_keeps_a_column_narrow_until_it_is_gone() {
    let site = need!(Site::new("POSTGRES", "POSTGRES"));
    site.write("create table t (id int primary key, n int)").flow("capture: log").run();
    site.target.sql(&site.dir, "create view v as select n from t");
    assert!(
        site.write("alter table t alter n type bigint; insert into t values (1, 1)")
            .mirrors("select * from t")
            .contains("the view v uses it")
    );
    site.write("insert into t values (2, 5000000000)").dir.fails("run", 1, &["5000000000"]);
    site.target.sql(&site.dir, "drop view v");
    site.mirrors("select * from t");
}

#[test]
fn a_word_among_a_files_numbers_is_a_bad_row_for_diff() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    site.dir.write("in.csv", "id,n,code\n1,1,a\n");
    site.flows("f: {from: ./in.csv, to: d.t, capture: diff, key: id}").run();
    site.dir.write("in.csv", "id,n,code\n1,1,1.50\n2,many,2\n");
    site.dir.fails("run", 1, &["many"]);
    site.dir.write("in.csv", "id,n,code\n1,1,1.50\n2,2,2\n");
    site.run();
    assert_eq!(site.rows("select * from t"), "1|1|1.50 2|2|2");
}

#[test]
fn an_alter_that_fills_a_column_has_the_table_read_again() {
    let site = need!(Site::new("MYSQL", "SQLITE"));
    site.write("create table t (id int primary key, n int, x int); insert into t values (1, null, 1)")
        .flow("capture: log")
        .run();
    site.write("set sql_mode = ''; alter table t modify n int not null").mirrors("select * from t");
    site.write("alter table t drop x; alter table t add x int").mirrors("select * from t");
}
