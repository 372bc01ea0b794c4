//! What only MySQL's and MariaDB's log does.

use super::{Place, Site};
use crate::support::OwnServer;

fn start(site: &Site) -> &Site {
    site.write("create table t (id int primary key, a int default 7, b int unsigned, doc json); insert into t values (1, -1, 1, '{\"k\": [1, 2], \"z\": 0}')");
    site.flow("capture: log").run();
    site
}

fn is_mariadb(site: &Site) -> bool {
    site.database().sql("select version()").contains("MariaDB")
}

fn position(site: &Site) -> String {
    let status = site.database().sql(if is_mariadb(site) { "show master status" } else { "show binary log status" });
    status.split('|').take(2).collect::<Vec<_>>().join(":")
}

/// 26
fn absent_is_not_null(site: Site) {
    start(&site).write("set binlog_row_image = MINIMAL; update t set b = 4000000000; insert into t (id, b) values (2, 2); update t set id = 10 where id = 1");
    site.follows("select * from t");
    assert_eq!(site.rows("select id, a, b from t"), "10|-1|4000000000 2|7|2");
}

/// 28
fn a_logged_statement_stops_the_flow(site: Site) {
    start(&site).write("set binlog_format = STATEMENT; update t set a = 5");
    site.dir.fails("run", 1, &["binlog_format = STATEMENT", "--full-refresh"]);
    site.dir.ok("run --full-refresh");
    site.write("update t set b = 6").follows("select * from t");
}

/// 30
fn what_is_rolled_back_does_not_arrive(site: Site) {
    start(&site).write("create table plain (id int) engine = MyISAM");
    site.write("begin; insert into t (id) values (2); savepoint s; insert into t (id) values (3); insert into plain values (1); rollback to s; commit");
    site.write("begin; insert into t (id) values (4); insert into plain values (2); rollback")
        .follows("select * from t");
    assert_eq!(site.rows("select id from t"), "1 2");
}

/// 22
fn children_leave_with_their_parents(site: Site) {
    site.write(
        "create table parent (id int unsigned primary key, name text); insert into parent values (1, ''), (2, ''), (4000000000, '');
         create table t (id int primary key, p int unsigned, foreign key (p) references parent (id) on delete cascade on update cascade);
         create table t2 (id int primary key, t int, foreign key (t) references t (id) on delete set null);
         insert into t values (1, 1), (2, 2), (3, 4000000000), (4, 1); insert into t2 values (1, 1), (2, 2)",
    );
    site.flows("f: {from: s.t, to: d.t, capture: log}\n  g: {from: s.t, to: d.log, capture: log, load: changelog}")
        .run();
    site.write("update parent set name = 'x'; insert into t values (5, 1); update t set p = 2 where id = 4; delete from parent where id in (1, 4000000000)");
    site.write("insert into parent values (1, ''); insert into t values (6, 1)").follows("select * from t");
    assert_eq!(site.rows("select id from log where _op = 'delete'"), "1 3 5");

    site.flows("f: {from: 's.t*', to: d, capture: log}\n  g: {from: s.t, to: d.u, capture: trigger}").run();
    site.write("update parent set id = 9 where id = 1; delete from parent where id = 2").mirrors("select * from t2");
    site.dir.ok("verify");
}

fn a_start_needs_no_snapshot(site: Site) {
    let before_all = position(&site);
    site.write("create table t (id int primary key, v enum('a', 'b')); insert into t values (1, 'a')");
    let middle = position(&site);
    site.write("insert into t values (2, 'b')").flow(&format!("capture: {{log: {{start: '{middle}'}}}}")).run();
    assert_eq!(site.rows("select * from t"), "2|b");
    site.write("alter table t modify v enum('x', 'b', 'a') first; insert into t values ('x', 3)");

    std::fs::remove_file(site.dir.path("target.db")).unwrap();
    site.dir.fails("run", 1, &["has been altered since `start`"]);
    std::fs::remove_file(site.dir.path("target.db")).unwrap();
    site.flow(&format!("capture: {{log: {{start: '{before_all}'}}}}, load: changelog")).run();
    assert_eq!(site.log("id, v"), "insert|1|a insert|2|b insert|3|x");
    site.flows("g: {from: s.t, to: d.u, capture: {log: {start: 'none.000001:4'}}}").dir.fails(
        "run",
        1,
        &["has no none.000001:4"],
    );
}

fn a_missing_grant_is_named(site: Site) {
    let (user, url) = (site.database().name.clone(), site.source.connection());
    site.write(&format!("create table t (id int primary key); create user {user}@'127.0.0.1'; grant select on {user}.* to {user}@'127.0.0.1'"));
    site.flow("capture: log")
        .dir
        .write("towpath.yaml", site.dir.read("towpath.yaml").replace(&url, &site.database().url_for(&user)));
    let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'@'127.0.0.1'");
    site.dir.fails("check", 1, &[&grant]);
    site.write(&grant).run();
    site.write("insert into t values (1)").follows("select * from t");
}

/// 37
fn every_way_to_alter_a_table_is_followed(site: Site) {
    site.write("create table t (id int primary key, a varchar(5), b varchar(5)) default charset gbk")
        .flow("capture: log")
        .run();
    let statements = [
        "insert into t values (1, 'a', '仓'); alter table t modify b varchar(5) after id; insert into t values (2, 'b', 'a')",
        "alter table `t` add (c tinyint unsigned, d set('x', 'y')), add index (a), /* add e int, */ algorithm = copy; insert into t values (3, '库', 'a', 200, 'y')",
        "alter table t change column a `名 字` national varchar(9) comment 'not null, first', add column e char(3) charset latin1 first; insert into t values ('é', 4, 'b', '名', 1, 'x')",
        "alter table t modify d set('x', 'y', 'z'), modify c integer unsigned, add f numeric(6, 2), add g bool, drop index a; insert into t values ('e', 5, 'b', 'a', 4000000000, 'z', 1.5, 1)",
        "alter table t convert to character set utf8mb4; optimize table t; insert into t (id, b, e) values (6, '😀', '😀')",
        "set sql_mode = 'ANSI_QUOTES'; alter table \"t\" /*!50100 add \"h\" double precision */, rename column g to i; update t set h = 1.5, i = 0",
    ];
    statements.iter().for_each(|sql| _ = site.write(sql));
    site.follows("select id, `名 字`, b, c, d, e, f * 100 = 150, h, i from t");
    site.dir.ok("verify");
}

/// 39
fn a_shadow_table_that_is_swapped_in_is_followed(site: Site) {
    site.write("create table t (id int primary key, cost int); insert into t values (1, 10), (2, 20)")
        .flow("capture: log")
        .run();
    let swap = "insert into _t_new select * from t; rename table t to _t_old, _t_new to t; drop table _t_old";
    site.write(&format!(
        "create table _t_new like t; alter table _t_new change cost net bigint; {swap}; insert into t values (3, 30)"
    ));
    site.mirrors("select * from t");
    // A run in between has not seen how the copy was made.
    site.write("create table _t_new like t; alter table _t_new rename column net to gross").run();
    site.write(&format!("{swap}; insert into t values (4, 40)")).mirrors("select * from t");
    assert_eq!(site.rows("select name from pragma_table_info('t')"), "gross id");
}

fn a_table_that_is_made_anew_is_never_read_with_its_old_columns(site: Site) {
    site.write("create table t (id int primary key, a int, b int); create table t2 (id int primary key)");
    site.flows("f: {from: 's.t*', to: d, capture: log, load: changelog}").run();
    site.write("drop table t; create table t (id int primary key, b int, a int); insert into t2 values (1)")
        .dir
        .killed_at("before-confirm", "run");
    site.write("insert into t values (1, 200, 100)").run();
    assert_eq!(site.log("a, b"), "insert|100|200");
}

fn a_change_that_the_log_lacks_is_noticed(site: Site) {
    start(&site).write("set sql_log_bin = 0; alter table t add c int default 3 after id; set sql_log_bin = 1; insert into t (id) values (2)");
    site.mirrors("select id, a, b, c from t");
}

on_each!([
    absent_is_not_null,
    a_logged_statement_stops_the_flow,
    what_is_rolled_back_does_not_arrive,
    children_leave_with_their_parents,
    a_start_needs_no_snapshot,
    a_missing_grant_is_named,
    every_way_to_alter_a_table_is_followed,
    a_shadow_table_that_is_swapped_in_is_followed,
    a_change_that_the_log_lacks_is_noticed,
    a_table_that_is_made_anew_is_never_read_with_its_old_columns,
] on mysql: "MYSQL", mariadb: "MARIADB");

/// 25, 27
#[test]
fn compressed_transactions_and_partial_documents_are_read() {
    let site = need!(Site::new("MYSQL", "SQLITE"));
    start(&site).write(&format!("set binlog_transaction_compression = ON; insert into t (id, doc) select n + 1, json_object('k', repeat('x', 99)) from {}", Site::numbers(500)));
    site.write(
        r#"update t set doc = json_set(doc, '$."a b"', repeat('y', 200), '$.long', repeat('z', 200)) where id = 1;
           set binlog_row_value_options = PARTIAL_JSON; update t set doc = json_set(doc, '$.z', 5, '$."a b"', 'c') where id = 1;
           update t set doc = json_remove(doc, '$.k[0]') where id = 1; update t set doc = json_set(json_remove(doc, '$.z'), '$.k[0]', true) where id = 1"#,
    );
    site.follows("select * from t");
}

/// 29
fn prepared_transactions_wait_for_their_outcome(site: &Site) {
    for (id, outcome, ids) in [(2, "rollback", "1 12"), (3, "commit", "1 12 13 3")] {
        site.write(&format!("xa start 'x'; insert into t (id) values ({id}); xa end 'x'; xa prepare 'x'"));
        site.write(&format!("insert into t (id) values (1{id})")).follows("select * from t");
        site.write(&format!("xa {outcome} 'x'")).follows("select * from t");
        assert_eq!(site.rows("select id from t"), ids);
    }
    site.write("xa start 'y'; delete from t where id > 1; xa end 'y'; xa commit 'y' one phase")
        .follows("select * from t");
}

/// 32, 33
fn a_lost_log_is_a_hard_error(site: &Site, reset: &str) {
    let purge = || {
        site.write(&format!(
            "flush binary logs; do sleep(1.1); purge binary logs to '{}'",
            {
                site.write("flush binary logs");
                position(site)
            }
            .split(':')
            .next()
            .unwrap()
        ))
    };
    site.write("update t set a = 1");
    purge().dir.fails("run", 1, &["--full-refresh", "changes may be missing"]);
    site.dir.ok("run --full-refresh");
    site.write(&format!("{reset} to 999999")).dir.fails("run", 1, &["changes may be missing"]);
    site.dir.ok("run --full-refresh");
    site.write("update t set a = 2; flush binary logs; update t set a = 3").follows("select * from t");
    assert!(position(site).contains(".1000000:"));

    // The same file grows to the same length again.
    site.write(reset).dir.ok("run --full-refresh");
    site.write("update t set a = 4").follows("select * from t");
    site.write(&format!("{reset}; update t set a = 5; update t set a = 6")).dir.fails(
        "run",
        1,
        &["is not the file that this flow has read"],
    );
}

#[test]
fn mysql_on_a_server_of_its_own() {
    let server = need!(OwnServer::start("MYSQL", "--binlog-checksum=NONE"));
    let site = Site::of(&server.database);
    prepared_transactions_wait_for_their_outcome(start(&site));

    // 36: the commit is in the log a second before a read can see it.
    let late = Site::of(&server.database);
    late.write("set global binlog_group_commit_sync_delay = 1000000").flow("capture: log");
    std::thread::scope(|scope| {
        scope.spawn(|| late.write("insert into t (id) values (50)"));
        std::thread::sleep(std::time::Duration::from_millis(100));
        late.run();
    });
    late.write("set global binlog_group_commit_sync_delay = 0").mirrors("select * from t");
    a_lost_log_is_a_hard_error(&site, "reset binary logs and gtids");
    site.write("set global binlog_format = MIXED").dir.fails("check", 1, &["SET GLOBAL binlog_format = 'ROW'"]);
}

/// 25
#[test]
fn mariadb_on_a_server_of_its_own() {
    let server = need!(OwnServer::start("MARIADB", "--server-id=1 --log-bin-compress --log-bin-compress-min-len=10"));
    let site = Site::of(&server.database);
    prepared_transactions_wait_for_their_outcome(start(&site));
    site.write(
        "alter table t add note text comment 'a statement that is long enough'; update t set note = repeat('x', 999)",
    )
    .follows("select * from t");
    a_lost_log_is_a_hard_error(&site, "reset master");
}

fn takes_over_by_gtid(server: &str, options: &str, replicate: &str, caught_up: impl Fn(&Site) -> String) {
    let [first, second] = [1, 2].map(|id| OwnServer::start(server, &format!("--server-id={id} {options}")));
    let (first, second) = (need!(first), need!(second));
    let mut site = Site::of(&first.database);
    site.write("create table t (id int primary key); insert into t values (1)")
        .flow("capture: log, load: changelog")
        .run();
    let mut replica = second.database.clone();
    replica.name.clone_from(&first.database.name);
    second.database.sql(&format!(
        "set sql_log_bin = 0; create database if not exists {0}; create table {0}.t (id int primary key)",
        replica.name
    ));
    let stranger = Site::of(&replica).flow("capture: log, load: changelog").dir.read("towpath.yaml");
    let own = site.dir.read("towpath.yaml");
    site.dir.write("towpath.yaml", stranger).fails("run", 1, &["changes may be missing"]);
    site.dir.write("towpath.yaml", own);

    second.database.sql(&format!(
        "set sql_log_bin = 0; drop database {}; {}",
        replica.name,
        replicate.replace("PORT", &first.database.port)
    ));
    site.write("insert into t values (2)").run();
    second.database.sql(&caught_up(site.write("insert into t values (3)")));
    drop(first);
    site.source = Place::Server(replica);
    site.write("insert into t values (4)").flow("capture: log, load: changelog").run();
    site.write("insert into t values (5)").run();
    assert_eq!(site.log("id"), "snapshot|1 insert|2 insert|3 insert|4 insert|5");
}

#[test]
fn a_mysql_replica_takes_over() {
    let replicate = "change replication source to source_host = '127.0.0.1', source_port = PORT, source_user = 'root', source_auto_position = 1; start replica";
    takes_over_by_gtid("MYSQL", "--gtid-mode=ON --enforce-gtid-consistency", replicate, |site| {
        site.write("set gtid_next = 'AUTOMATIC:tagged'; create table other (id int)");
        format!("select wait_for_executed_gtid_set('{}', 60)", site.database().sql("select @@gtid_executed"))
    });
}

#[test]
fn a_mariadb_replica_takes_over() {
    let replicate = "reset master; change master to master_host = '127.0.0.1', master_port = PORT, master_user = 'root', master_use_gtid = slave_pos; start slave";
    takes_over_by_gtid("MARIADB", "--log-slave-updates", replicate, |site| {
        format!("select master_gtid_wait('{}', 60)", site.database().sql("select @@gtid_binlog_pos"))
    });
}
