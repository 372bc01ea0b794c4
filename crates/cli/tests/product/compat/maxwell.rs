use serde_json::{Value, json};

use super::maxwell;
use crate::messages::{EVERY_TYPE, EVERY_VALUE};
use crate::support::{Database, Dir, OwnServer, Running, Topic, eventually};

/// A database, and a folder in which the program has stored its first position.
fn started(server: &str, tables: &str) -> Option<(Database, Dir, String)> {
    let (database, dir) = (Database::on(server)?, Dir::new());
    database.sql(&format!("alter database {} charset utf8mb4; {tables}", database.name));
    let line = format!("{} --once", maxwell(&database));
    assert_eq!(dir.ok(&line).out, "");
    Some((database, dir, line))
}

fn parsed(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The lines, with what differs from run to run left out.
fn steady(text: &str, database: &Database) -> String {
    let blank = |line: &str, name: &str| match line.split_once(name) {
        Some((before, rest)) => {
            format!("{before}{name}0{}", rest.trim_start_matches(|letter: char| letter.is_ascii_digit()))
        }
        None => line.to_owned(),
    };
    text.lines().map(|line| blank(&blank(line, "\"ts\":"), "\"xid\":").replace(&database.name, "shop") + "\n").collect()
}

#[test]
fn values_are_spelled_as_maxwell_does_from_the_log_and_in_a_bootstrap() {
    let (mysql, dir, line) = need!(started("MYSQL", EVERY_TYPE));
    mysql.sql(EVERY_VALUE);
    let logged = dir.ok(&line).out;
    let first = concat!(
        r#"{"database":"shop","table":"t","type":"insert","ts":0,"xid":0,"xoffset":0,"data":{"id":1,"tiny":-128,"big":18446744073709551615,"price":-1234567890.50,"#,
        r#""wide":1234567890123456789012345678901234567890.0123456789,"ratio":1.0E21,"single":0.5,"name":"张三 \"q\" 😀","note":"a\nb\\c","bytes":"AP+A","#,
        r#""day":"1969-12-31","at":"2026-01-31 13:05:00.120","fine":"1960-01-01 00:00:00.000001","stamp":"2026-01-31 13:05:00","span":"-838:59:58.50","yr":2026,"#,
        r#""size":"m","tags":["a","c"],"doc":{"a":[1,"x y"]},"flag":1,"bits":2049}}"#
    );
    assert_eq!(steady(&logged, &mysql).lines().next(), Some(first));
    assert!(
        logged.contains(r#""ratio":0.001,"single":-2.25,"#)
            && logged.contains(r#""at":"2026-01-31 00:00:00.000""#)
            && logged.contains(r#""tags":[],"doc":"text""#)
    );

    mysql.sql(&format!("insert into {0}_maxwell.bootstrap (database_name, table_name, comment) values ('{0}', 'none', null), ('{0}', 't', 'why')", mysql.name));
    let output = dir.ok(&line);
    assert!(output.err.contains("no such table"));
    let data =
        |text: &str| text.lines().map(|line| line.split_once(r#""data":"#).unwrap().1.to_owned()).collect::<Vec<_>>();
    assert_eq!(data(&output.out), [vec!["{}}".to_owned()], data(&logged), vec!["{}}".to_owned()]].concat());
    let kinds: Vec<_> = parsed(&output.out).iter().map(|own| format!("{} {}", own["type"], own["comment"])).collect();
    assert_eq!(
        [&kinds[0], &kinds[1], &kinds[4]],
        [r#""bootstrap-start" "why""#, r#""bootstrap-insert" "why""#, r#""bootstrap-complete" "why""#]
    );
    assert_eq!(dir.ok(&line).out, "");
}

fn a_transaction_keeps_its_order(server: &str) {
    let tables = "create table a (id int primary key, v varchar(9) charset latin1, d datetime(2), g geometry); create table b (n int) engine = MyISAM";
    let (mysql, dir, line) = need!(started(server, &format!("{tables}; create table c (id int primary key)")));
    mysql.sql(
        "set sql_mode = ''; begin; insert into a values (1, '€', '0000-00-00', ST_GeomFromText('MULTIPOLYGON(((0 0, 1.5 0, 0 1, 0 0)))')); insert into c values (1);
        update a set id = 2, v = null, g = point(1, 2); commit; begin; delete from c; rollback; insert into b values (null); delete from c",
    );
    let expected = r#"{"database":"shop","table":"a","type":"insert","ts":0,"xid":0,"xoffset":0,"data":{"id":1,"v":"€","d":"0000-00-00 00:00:00.00","g":"MULTIPOLYGON (((0 0, 1.5 0, 0 1, 0 0)))"}}
{"database":"shop","table":"c","type":"insert","ts":0,"xid":0,"xoffset":1,"data":{"id":1}}
{"database":"shop","table":"a","type":"update","ts":0,"xid":0,"commit":true,"data":{"id":2,"v":null,"d":"0000-00-00 00:00:00.00","g":"POINT (1 2)"},"old":{"id":1,"v":"€","g":"MULTIPOLYGON (((0 0, 1.5 0, 0 1, 0 0)))"}}
{"database":"shop","table":"b","type":"insert","ts":0,"commit":true,"data":{"n":null}}
{"database":"shop","table":"c","type":"delete","ts":0,"xid":0,"commit":true,"data":{"id":1}}
"#;
    assert_eq!(steady(&dir.ok(&format!("{line} --replay")).out, &mysql), expected);
    let flags = "--output_nulls=false --output_null_zerodates --output_commit_info=false --output_primary_keys --output_primary_key_columns true \
        --exclude_columns=g,/x.*/ --output_binlog_position --output_server_id --output_thread_id";
    let update = &parsed(&dir.ok(&format!("{line} {flags}")).out)[2];
    let names: Vec<_> = update.as_object().unwrap().keys().cloned().collect();
    // MariaDB logs no session with a transaction.
    let thread = if server == "MYSQL" { " thread_id" } else { "" };
    assert_eq!(
        names.join(" "),
        format!("database table type ts position server_id{thread} primary_key primary_key_columns data old")
    );
    assert_eq!(
        (&update["data"], &update["old"], &update["primary_key"]),
        (&json!({"id": 2}), &json!({"id": 1, "v": "€"}), &json!([2]))
    );
    let (file, offset) = update["position"].as_str().unwrap().split_once(':').unwrap();
    assert!(mysql.sql(&format!("show binlog events in '{file}' from {offset} limit 1")).contains("Update_rows"));
}

#[test]
fn a_transaction_keeps_its_order_on_mysql() {
    a_transaction_keeps_its_order("MYSQL");
}

#[test]
fn a_transaction_keeps_its_order_on_mariadb() {
    a_transaction_keeps_its_order("MARIADB");
}

#[test]
fn a_long_transaction_commits_with_the_last_row_that_the_filter_keeps() {
    let (mysql, dir, line) = need!(started("MYSQL", "create table t (id int primary key, kind varchar(4))"));
    mysql.sql("set cte_max_recursion_depth = 30000; insert into t with recursive n (id) as (select 1 union all select id + 1 from n where id < 20000) select id, if(id <= 9000, 'keep', null) from n");
    let rows = parsed(
        &dir.ok(&format!(
            "{line} '--filter=exclude: *.*, include: /^{}$/.`t`.kind=*, exclude: *.t.kind=null'",
            mysql.name
        ))
        .out,
    );
    assert_eq!((rows.len(), &rows[8999]["commit"]), (9000, &json!(true)));
    assert!(rows[..8999].iter().enumerate().all(|(at, row)| row["xoffset"] == at && row["commit"].is_null()));
}

#[test]
fn tables_are_followed_through_their_changes_while_it_is_down() {
    let (mysql, dir, line) = need!(started("MYSQL", "create table a (id int primary key, v int)"));
    mysql.sql(
        "insert into a values (1, 1); alter table a add w varchar(3) charset gbk after id, drop v; insert into a values (2, '中');
        create table n (id int unsigned primary key, e enum('x','y'), at timestamp(3) null); insert into n values (4294967295, 'y', null); drop table n;
        rename table a to z; set binlog_row_image = minimal; update z set w = 'b' where id = 2; drop table z",
    );
    let all = parsed(&dir.ok(&format!("{line} --output_ddl")).out);
    let told: Vec<_> =
        all.iter().map(|own| format!("{} {} {}", own["type"], own["table"], own["data"]).replace('"', "")).collect();
    let expected = "insert a {id:1,v:1}; table-alter a null; insert a {id:2,w:中}; table-create n null; insert n {id:4294967295,e:y,at:null}; table-drop n null; \
        table-alter a null; update z {id:2,w:b}; table-drop z null";
    assert_eq!(told.join("; "), expected);
    let columns = json!([{"type": "int", "name": "id", "signed": false}, {"type": "enum", "name": "e", "enum-values": ["x", "y"]}, {"type": "timestamp", "name": "at", "column-length": 3}]);
    assert_eq!(
        all[3]["def"],
        json!({"database": mysql.name, "charset": "utf8mb4", "table": "n", "columns": columns, "primary-key": ["id"]})
    );
    assert_eq!(
        (&all[1]["old"]["columns"][1]["name"], &all[1]["def"]["columns"][1]["charset"], &all[6]["def"]["table"]),
        (&json!("v"), &json!("gbk"), &json!("z"))
    );
    assert!(
        all[1]["ts"].as_i64().unwrap() > 1_000_000_000_000
            && all[1]["sql"].as_str().unwrap().starts_with("alter table a")
    );
}

#[test]
fn it_takes_over_from_maxwells_position_and_reads_its_properties() {
    let (server, dir) = (need!(OwnServer::start("MYSQL", "--gtid-mode=ON --enforce-gtid-consistency=ON")), Dir::new());
    let mysql = &server.database;
    mysql.sql("create table t (id int primary key); insert into t values (1)");
    let status: Vec<_> = mysql.sql("show binary log status").split('|').map(str::to_owned).collect();
    mysql.sql(&format!(
        "create database maxwell; create table maxwell.positions (server_id int unsigned, binlog_file varchar(255), binlog_position int unsigned, gtid_set varchar(4096),
          client_id varchar(255) charset latin1, heartbeat_at bigint, last_heartbeat_read bigint); insert into maxwell.positions values
          (@@server_id, '{}', {}, '{}', 'one', 1, 1), (@@server_id, null, null, '{2}', 'by_gtid', 1, 1), (77, 'other.000001', 4, null, 'moved', 1, 1);
        set binlog_rows_query_log_events = on; insert into t values (2); create user someone",
        status[0], status[1], status[4]
    ));
    let properties = format!(
        "\u{feff}# 注释\r\nlog_level=info\r\nproducer = file \r\noutput_file=out.json\r\nhost=127.0.0.1\r\nport: {}\r\nuser=root\r\npassword=\r\n\
        jdbc_options=useSSL=false&serverTimezone=Asia/Shanghai&allowPublicKeyRetrieval=true\r\nclient_id=one\r\noutput_row_query=true\r\noutput_gtid_position=true\r\n",
        mysql.port
    );
    // A kill has left half a line.
    dir.write("config.properties", properties).write("out.json", "{}\n{\"data");
    assert!(dir.ok("maxwell --once").err.contains("taking over"));
    let lines = parsed(&dir.read("out.json"));
    assert_eq!(
        (lines.len(), &lines[1]["data"], &lines[1]["query"]),
        (2, &json!({"id": 2}), &json!("insert into t values (2)"))
    );
    assert!(lines[1]["gtid"].as_str().unwrap().starts_with(&mysql.sql("select @@server_uuid")));
    assert_eq!(parsed(&dir.ok("maxwell --once --producer=stdout --client_id by_gtid --gtid_mode").out), lines[1..]);
    dir.fails("maxwell --once --client_id moved", 1, &["another server", "--init_position"]);

    let _running = Running::start(&mut dir.command("maxwell"));
    assert!(
        dir.ok(&format!("maxwell bootstrap --database {} --table t --where 'id > 1'", mysql.name))
            .err
            .contains("1 row")
    );
    dir.fails("maxwell --once", 1, &["another program"]);
    mysql.sql("insert into t values (3)");
    eventually("the next row", || dir.read("out.json").contains(r#"{"id":3}"#));
}

/// The numbers are from Java's own `hashCode`, and from Python's mmh3.
#[test]
fn keys_and_partitions_are_maxwells() {
    let (mysql, dir, line) =
        need!(started("MYSQL", "create table orders (ID int, k varchar(9), v int, primary key (ID, k))"));
    mysql.sql("insert into orders values (1, '订单😀', null), (22, 'polygene', 5)");
    for (flags, partitions) in [
        ("--producer_partition_by=table", [2, 2]),
        ("--producer_partition_by=primary_key --kafka_key_format=array", [6, 5]),
        ("--producer_partition_by=table --kafka_partition_hash=murmur3", [4, 4]),
        (
            "--producer_partition_by=column --producer_partition_columns=v --producer_partition_by_fallback=table",
            [2, 4],
        ),
    ] {
        let topic = need!(Topic::new(1));
        let name = topic.name.replace("test", "%{table}");
        let topic = Topic { name: name.replace("%{table}", "orders"), ..topic };
        topic.create(7);
        dir.ok(&format!(
            "{line} --replay --producer=kafka --kafka.bootstrap.servers={} --kafka.acks=1 --kafka_topic={name} {flags}",
            topic.servers
        ));
        let mut messages = topic.read();
        messages.sort_by_key(|own| own.json()["data"]["ID"].as_i64());
        assert_eq!([messages[0].partition, messages[1].partition], partitions, "{flags}");
        let key = if flags.contains("array") {
            r#"["shop","orders",[{"id":22},{"k":"polygene"}]]"#
        } else {
            r#"{"database":"shop","table":"orders","pk.id":22,"pk.k":"polygene"}"#
        };
        assert_eq!(messages[1].key, Some(key.replace("shop", &mysql.name)));
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (flags, words) in [
        ("--javascript=f.js --metrics_type=http", "`javascript`, `metrics_type` are not supported"),
        ("--producer=kinesis", "stdout, file, kafka"),
        (
            "--producer=kafka --kafka.bootstrap.servers=127.0.0.1:1 --kafka.interceptor.classes=x",
            "`kafka.interceptor.classes`",
        ),
        ("--filter=exclude:shop", "cannot be read from `exclude:shop`"),
        ("--output_ddl=maybe", "`output_ddl` is `maybe`"),
        ("--jdbc_options=tinyint=1", "`tinyint`"),
    ] {
        Dir::new().fails(&format!("maxwell --port=1 {flags}"), 2, &[words]);
    }
}

#[test]
fn a_bootstrap_that_fails_midway_holds_nothing_up_and_a_whole_line_stays() {
    let (mysql, dir, line) =
        need!(started("MYSQL", "create table t (id int primary key); insert into t values (1), (2)"));
    let name = &mysql.name;
    mysql.sql(&format!("insert into {name}_maxwell.bootstrap (database_name, table_name, where_clause) values ('{name}', 't', 'id = (select id from {name}.t)')"));
    let line = line + " --producer=file --output_file=out.json";
    assert!(dir.write("out.json", r#"{"mine":1}"#).ok(&line).err.contains("has failed"));
    mysql.sql("insert into t values (3)");
    dir.ok(&line);
    let lines = parsed(&dir.read("out.json"));
    assert_eq!((&lines[0], &lines[lines.len() - 1]["data"]), (&json!({"mine": 1}), &json!({"id": 3})));
}

#[test]
fn the_same_columns_can_be_stored_again() {
    let (_mysql, dir, line) = need!(started("MYSQL", "create table t (id int primary key)"));
    for _ in 0..3 {
        assert_eq!(dir.ok(&format!("{line} --recapture_schema")).out, "");
    }
}
