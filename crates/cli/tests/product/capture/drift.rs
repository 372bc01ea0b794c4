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
    site.flows("f: {from: s.t, to: d.t, capture: log}\n  g: {from: s.t, to: d.u, capture: diff}").run();
    site.write(&alter(&site, "price", "decimal(8,1)"));
    for flow in ["f", "g"] {
        site.dir.fails(&format!("run {flow}"), 1, &["`price`", "(8,3) to ", "--full-refresh"]);
    }
    assert_eq!(site.rows("select t.price, u.price from t, u"), "1.255|1.255");
    site.dir.ok("run --full-refresh");
    site.mirrors("select * from t");
    let drop_key = if site.is_postgres() { "drop constraint t_pkey" } else { "drop primary key" };
    site.write(&format!("alter table t {drop_key}, add primary key (id, price)")).dir.fails(
        "run",
        1,
        &["the key of s.t has changed"],
    );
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

on_each!([what_would_lose_data_stops_the_flow, a_frozen_flow_alters_nothing] on postgres: "POSTGRES", mysql: "MYSQL");

#[test]
fn a_file_may_gain_decimals_and_columns_but_a_word_is_a_bad_row() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.flows("f: {from: ./t.csv, to: d.t, key: id, load: upsert}").dir.write("t.csv", "id,price\n1,1.5\n").ok("run");
    site.dir.write("t.csv", "id,price,note\n2,1.255,x\n").ok("run");
    assert_eq!(site.rows("select * from t"), "1|1.500|NULL 2|1.255|x");
    site.dir.write("t.csv", "id,price,note\n3,n/a,x\n").fails("run", 1, &["'n/a'"]);
}
