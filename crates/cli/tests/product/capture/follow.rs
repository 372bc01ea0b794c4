//! `run --follow`.

use super::Site;
use crate::support::eventually;

fn follows(site: Site, capture: &str) {
    site.write("create table t (id int primary key, v int); insert into t values (1, 0), (2, 0)");
    site.flows(&format!("f: {{from: 's.t*', to: d, capture: {capture}, interval: 50ms}}\n  sum: {{select: select sum(id) as total from d.t, to: d.sum}}"));
    let mut follower = site.follow();
    let arrives = |sql: &str, rows: &str| eventually(rows, || site.rows(sql) == rows);
    site.dir.fails("run f", 1, &["another run is writing"]);

    // Whole transactions keep the sum at 0.
    let mut session = site.open("select 1");
    for _ in 0..30 {
        session.sql("begin; update t set v = v + 1 where id = 1; update t set v = v - 1 where id = 2; commit");
        assert_eq!(site.rows("select sum(v) from t"), "0");
    }
    drop(session);
    for (id, place) in [(3, &site.source), (4, &site.target)] {
        Site::drop_connections(place);
        site.write(&format!("insert into t values ({id}, 0)"));
        arrives("select max(id) from t", &id.to_string());
    }
    arrives("select * from sum", "10");
    site.write("create table t2 (id int primary key); insert into t2 values (7); alter table t add w int default 5");
    arrives("select count(*) from information_schema.tables where table_name = 't2'", "1");
    arrives("select * from t2", "7");
    arrives("select count(*) from information_schema.columns where table_name = 't' and column_name = 'w'", "1");
    arrives("select sum(w) from t", "20");
    assert_eq!(follower.terminate(), Some(0), "{}", site.dir.read("follow.log"));
    site.dir.ok("verify");

    follower = site.follow();
    let narrow = if site.is_postgres() { "alter w type real" } else { "modify w float" };
    site.write(&format!("alter table t {narrow}"));
    assert_eq!(follower.ended(), Some(1));
}

#[test]
fn the_binlog() {
    follows(need!(Site::new("MYSQL", "POSTGRES")), "log");
}

#[test]
fn logical_replication() {
    follows(need!(Site::new("POSTGRES", "POSTGRES")), "log");
}

#[test]
fn triggers() {
    follows(need!(Site::new("MARIADB", "POSTGRES")), "trigger");
}
