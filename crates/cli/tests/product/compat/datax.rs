use serde_json::{Value, json};

use super::{jdbc, path, user};
use crate::support::{Database, Dir, Remote};

pub fn job(reader: Value, writer: Value, setting: Value) -> Value {
    let plugin = |mut own: Value| json!({"name": own.as_object_mut().unwrap().remove("name"), "parameter": own});
    json!({"job": {"setting": setting, "content": [{"reader": plugin(reader), "writer": plugin(writer)}]}})
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// `role` is reader or writer, and `entry` has its table or its query.
pub fn database(own: &Database, role: &str, entry: Value, more: Value) -> Value {
    let (name, url) = (format!("{}{role}", if own.is_postgres { "postgresql" } else { "mysql" }), jdbc(own));
    let entry = with(json!({"jdbcUrl": if role == "reader" { json!([url]) } else { json!(url) }}), entry);
    with(json!({"name": name, "username": user(own), "password": "", "column": ["*"], "connection": [entry]}), more)
}

fn text_file(more: Value) -> Value {
    with(json!({"name": "txtfilewriter", "path": "out", "fileName": "t", "writeMode": "truncate"}), more)
}

fn printer() -> Value {
    json!({"name": "streamwriter", "fieldDelimiter": "|"})
}

#[track_caller]
fn run(dir: &Dir, job: &Value) -> String {
    dir.write("job.json", job.to_string()).ok("datax job.json").out
}

/// What a job has printed before its summary.
#[track_caller]
fn printed(dir: &Dir, job: &Value) -> String {
    run(dir, job).split("\n任务启动时刻").next().unwrap().trim_end().to_owned()
}

#[test]
fn a_job_as_people_write_it() {
    let (mysql, dir) = (need!(Database::on("MYSQL")), Dir::new());
    mysql.sql(r"create table t (id int primary key, name varchar(9), price decimal(6,2), at timestamp null, ok tinyint(1));
        insert into t values (1, 'a\\b', 1.50, '2026-01-31 00:00:00', 1), (2, '', null, '2026-01-31 07:00:00', 0), (3, null, 3, '2026-01-30 23:59:59', null)");
    let job = r#"{ // the day's rows
      "job": {"setting": {"speed": {"channel": "2"}, "errorLimit": {"record": 0, "percentage": 0.02}}, "content": [{
        "reader": {"name": "mysqlreader", "parameter": {"username": "root", "password": "", "splitPk": "",
          "column": ["`id`", "name", "price", "at", "ok", "'$dt'", "'${other}'"], "where": "at >= '${dt}'
             and 1 = 1;",
          "connection": [{"table": ["t"], "jdbcUrl": ["jdbc:mysql://127.0.0.1:1/none", "URL?useUnicode=true&characterEncoding=utf-8&useSSL=false"]}]}},
        "writer": {"name": "hdfswriter", "parameter": {"defaultFS": "file:///", "path": "${targetdir}", "fileName": "t", "fileType": "text", /* as ever */
          "fieldDelimiter": "\t", "writeMode": "truncate", "nullFormat": "\\N", "column": [COLUMNS],}}}]}}"#;
    let types = ["bigint", "string", "decimal(16,2)", "string", "boolean", "string", "string"];
    let columns: Vec<_> =
        types.iter().zip(0..).map(|(ty, at)| format!(r#"{{"name": "c{at}", "type": "{ty}"}}"#)).collect();
    let job = format!("\u{feff}{job}")
        .replace('\n', "\r\n")
        .replace("URL", &jdbc(&mysql))
        .replace("COLUMNS", &columns.join(","));
    dir.write("job.json", job).write("out/t__of_datax", "old\n").write("out/other", "stays\n");
    let line = "datax job.json '-p-Ddt=2026-01-31 -Dtargetdir=out' --jvm=-Xmx1g";
    dir.killed_at("staged", line);
    assert_eq!(dir.read("out/t__of_datax"), "old\n");
    let summary = dir.ok(line).out;
    assert!(
        summary.contains(&format!("\n读出记录总数{}:{}2\n", " ".repeat(20), " ".repeat(19)))
            && summary.contains("rec/s"),
        "{summary}"
    );
    let names = dir.list("out");
    assert_eq!((names.len(), names[1].len()), (2, "t__".len() + 36), "{names:?}");
    let rows = "1\ta\\b\t1.50\t2026-01-31 00:00:00\ttrue\t2026-01-31\t${other}\n2\t\t\t2026-01-31 07:00:00\tfalse\t2026-01-31\t${other}\n";
    assert_eq!(dir.read(&format!("out/{}", names[1])), rows);
    // DataX would make two rows of this one.
    mysql.sql(r"update t set name = 'a\nb' where id = 1");
    dir.fails(line, 1, &["line break"]);
    assert_eq!((dir.read(&format!("out/{}", names[1])), dir.list("out")), (rows.to_owned(), names));
}

#[test]
fn columns_go_by_position_and_times_by_the_servers_clocks() {
    let (mysql, pg, dir) = (need!(Database::on("MYSQL")), need!(Database::on("POSTGRES")), Dir::new());
    mysql.sql("create table t_00 (id int, plain datetime, stamp timestamp null); create table t_01 like t_00;
        insert into t_00 values (1, '2026-01-31 08:00:00', '2026-01-31 08:00:00'); insert into t_01 values (2, null, null)");
    pg.sql("create table u (n int primary key, zoned timestamptz, local timestamp); insert into u values (9); create table done (n bigint)");
    let statements =
        json!({"preSql": ["truncate table @table"], "postSql": ["insert into done select count(*) from @table"]});
    let there = job(
        database(&mysql, "reader", json!({"table": ["t_[00-01]"]}), json!({})),
        database(&pg, "writer", json!({"table": ["U"]}), statements),
        json!({}),
    );
    dir.write("job.json", there.to_string()).killed_at("before-commit", "datax job.json");
    assert_eq!(pg.sql("select n from u"), "9");
    run(&dir, &there);
    assert_eq!(
        pg.sql("select *, (select n from done) from u order by 1"),
        "1|2026-01-31 00:00:00+00|2026-01-31 08:00:00|2\n2|NULL|NULL|2"
    );

    mysql.sql("create table back (id int primary key, a datetime, b timestamp null, kept int); insert into back values (1, null, null, 7)");
    let query = database(
        &pg,
        "reader",
        json!({"querySql": ["select n, zoned, local from u"]}),
        json!({"session": ["set statement_timeout = 60000"]}),
    );
    let back = |mode: &str| {
        let more = json!({"column": ["id", "`a`", "b"], "writeMode": mode, "session": ["set session sql_mode='ANSI'"]});
        job(query.clone(), database(&mysql, "writer", json!({"table": ["back"]}), more), json!({}))
    };
    dir.write("job.json", back("insert").to_string()).fails("datax job.json", 1, &["Duplicate"]);
    run(&dir, &back("insert ignore"));
    assert_eq!(mysql.sql("select * from back"), "1|NULL|NULL|7\n2|NULL|NULL|NULL");
    run(&dir, &back("UPDATE"));
    assert_eq!(mysql.sql("select * from back where id = 1"), "1|2026-01-31 08:00:00|2026-01-31 08:00:00|7");
}

#[test]
fn files_into_a_table_with_a_limit_on_bad_rows() {
    let (mysql, dir) = (need!(Database::on("MYSQL")), Dir::new());
    mysql.sql("create table t (id int primary key, name varchar(9), day date, source varchar(9)); insert into t values (7, '', '2026-01-01', 'x'), (8, '', null, 'stays')");
    dir.write("in/a.txt", "id;name;day\n1; 007 ;31/01/2026\nx;b;NULL\n")
        .write("in/_SUCCESS", "done")
        .write("in/empty.txt", "");
    dir.write("in/dt=2/part", encoding_rs::GBK.encode("id;name;day\r\n2;\" 张;三\";NULL\r\n3;;NULL\r\n").0);
    let columns = json!([{"index": 0, "type": "long"}, {"index": "1", "type": "string"}, {"index": 2, "type": "date", "format": "dd/MM/yyyy"}, {"value": "x", "type": "string"}]);
    let reader = json!({"name": "txtfilereader", "path": ["in"], "encoding": "GBK", "fieldDelimiter": ";", "skipHeader": "true", "nullFormat": "NULL", "column": columns});
    let writer =
        database(&mysql, "writer", json!({"table": ["t"]}), json!({"preSql": ["delete from t where source = 'x'"]}));
    for limit in [json!({}), json!({"record": 0}), json!({"percentage": 0.2})] {
        dir.write("job.json", job(reader.clone(), writer.clone(), json!({"errorLimit": limit})).to_string()).fails(
            "datax job.json",
            1,
            &[],
        );
        assert_eq!(mysql.sql("select id from t"), "7\n8");
    }
    for limit in [json!({"record": 1}), json!({"percentage": 0.25})] {
        assert!(
            run(&dir, &job(reader.clone(), writer.clone(), json!({"errorLimit": limit}))).trim_end().ends_with(" 1")
        );
        assert_eq!(mysql.sql("select * from t"), "1|007|2026-01-31|x\n2| 张;三|NULL|x\n3||NULL|x\n8||NULL|stays");
    }
}

#[test]
fn streams_and_transformers() {
    let dir = Dir::new();
    let made = json!({"name": "streamreader", "sliceRecordCount": 2, "column": [{"value": "你好", "type": "string"}, {"type": "long", "random": "5, 5"}, {"random": "3,3"}, {"type": "bool", "random": "0,1"}]});
    let rows = printed(&dir, &job(made, printer(), json!({"speed": {"channel": 2}})));
    assert!(
        rows.lines().count() == 4
            && rows
                .lines()
                .all(|row| row.starts_with("你好|5|") && row.ends_with("|true") && row.chars().count() == 13),
        "{rows}"
    );

    dir.sqlite("s.db", "create table t (n int, a text, b text, c text, d text); insert into t values (1, 'abcdef', '7', 'abcdef', 'a'), (2, null, null, null, null), (10, 'x', 'x', 'x', 'x'), (3, 'drop me', '', '', '')");
    let reader = json!({"name": "sqlitereader", "column": ["*"], "connection": [{"jdbcUrl": ["jdbc:sqlite:s.db"], "table": ["t"]}]});
    let mut own = job(reader, printer(), json!({}));
    let transformers = [
        ("dx_filter", 0, json!([">", "9"])),
        ("dx_filter", 1, json!(["like", "drop.*"])),
        ("dx_substr", 1, json!(["1", "3"])),
        ("dx_pad", 2, json!(["l", "3", "0"])),
        ("dx_replace", 3, json!(["2", "3", "**"])),
        ("dx_digest", 4, json!(["sha1", "toUpperCase"])),
        ("dx_substr", 4, json!([0, 6])),
    ];
    own["job"]["content"][0]["transformer"] = transformers
        .map(|(name, at, given)| json!({"name": name, "parameter": {"columnIndex": at, "paras": given}}))
        .into();
    assert_eq!(printed(&dir, &own), "1|bcd|007|ab**f|86F7E4\n2|null|000|null|DA39A3");
    own["job"]["content"][0]["transformer"][0]["name"] = json!("dx_groovy");
    dir.write("job.json", own.to_string()).fails("datax job.json", 2, &["`dx_groovy` is not supported"]);
}

#[test]
fn text_files_and_their_modes() {
    let dir = Dir::new();
    dir.sqlite(
        "s.db",
        "create table t (name text, at datetime); insert into t values ('a,b', '2026-01-31 13:05:00'), (null, null)",
    );
    let reader = json!({"name": "rdbmsreader", "column": ["name", "at"], "connection": [{"jdbcUrl": ["jdbc:sqlite:s.db"], "table": ["t"]}]});
    let write = |more| {
        job(
            reader.clone(),
            text_file(with(json!({"fileFormat": "csv"}), more)),
            json!({"speed": {"record": 10000, "byte": -1}}),
        )
    };
    run(&dir, &write(json!({"header": ["名", "时"], "dateFormat": "yyyy/MM/dd'T'HH"})));
    assert_eq!(dir.read(&format!("out/{}", dir.list("out")[0])), "名,时\n\"a,b\",2026/01/31T13\nnull,null\n");
    run(&dir, &write(json!({"writeMode": "append", "compress": "gzip"})));
    assert_eq!(dir.list("out").iter().filter(|name| name.ends_with(".gz")).count(), 1);
    dir.write("job.json", write(json!({"writeMode": "nonConflict"})).to_string()).fails(
        "datax job.json",
        1,
        &["nonConflict"],
    );
    run(&dir, &write(json!({})));
    assert_eq!(dir.list("out").len(), 1);
    let mut dry = write(json!({"path": "dry"}));
    dry["job"]["setting"]["dryRun"] = json!(true);
    assert_eq!((run(&dir, &dry), dir.path("dry").exists()), (String::new(), false));
}

#[test]
fn every_place_and_the_typed_formats() {
    let (hdfs, ftp, s3, dir) =
        (need!(Remote::on("hdfs")), need!(Remote::on("ftp")), need!(Remote::on("s3")), Dir::new());
    let source = json!({"name": "streamreader", "sliceRecordCount": 1, "column": [{"value": "7", "type": "long"}, {"value": "2026-01-31 13:05:00", "type": "date"}]});
    let pair = json!({"dfs.nameservices": "pair", "dfs.ha.namenodes.pair": "a,b", "dfs.namenode.rpc-address.pair.a": "127.0.0.1:1", "dfs.namenode.rpc-address.pair.b": format!("127.0.0.1:{}", hdfs.port)});
    let columns = json!({"fileName": "t", "fieldDelimiter": "\u{1}", "column": [{"name": "id", "type": "INT"}, {"name": "at", "type": "TIMESTAMP"}]});
    let places = [
        (
            "hdfs",
            json!({"defaultFS": "hdfs://pair", "hadoopConfig": pair, "path": path(&hdfs) + "/orc", "fileType": "orc", "compress": "SNAPPY"}),
            columns.clone(),
        ),
        (
            "hdfs",
            json!({"defaultFS": format!("hdfs://127.0.0.1:{}", hdfs.port), "path": path(&hdfs) + "/parquet", "fileType": "parquet"}),
            columns,
        ),
        (
            "ftp",
            json!({"protocol": "ftp", "host": "127.0.0.1", "port": ftp.port, "username": "etl", "password": "p@ss word", "path": path(&ftp)}),
            json!({"fileName": "t"}),
        ),
        (
            "oss",
            json!({"endpoint": format!("http://127.0.0.1:{}", s3.port), "accessId": "towpath", "accessKey": "secret-key", "bucket": "bucket", "object": [path(&s3) + "/t*"]}),
            json!({"object": path(&s3)[1..].to_owned() + "/t"}),
        ),
    ];
    for (name, place, writing) in places {
        run(
            &dir,
            &job(
                source.clone(),
                with(with(place.clone(), writing), json!({"name": format!("{name}writer"), "writeMode": "truncate"})),
                json!({}),
            ),
        );
        let reader = with(
            place,
            json!({"name": format!("{name}reader"), "column": [{"index": 1, "type": "date"}, {"index": 0, "type": "long"}]}),
        );
        assert_eq!(printed(&dir, &job(reader, printer(), json!({}))), "2026-01-31 13:05:00|7", "{name}");
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let (dir, made) = (Dir::new(), json!({"name": "streamreader", "sliceRecordCount": 1, "column": [{"value": "1"}]}));
    for (job, words) in [
        (
            job(made.clone(), json!({"name": "hbase11xwriter"}), json!({})).to_string(),
            "`hbase11xwriter` is not supported",
        ),
        (
            job(made.clone(), text_file(json!({"maxFileSize": 9, "blank": ""})), json!({})).to_string(),
            "`txtfilewriter.maxFileSize` is not supported",
        ),
        (
            job(made.clone(), text_file(json!({"compress": "lzo"})), json!({})).to_string(),
            "`txtfilewriter.compress` is `lzo`",
        ),
        (
            job(made.clone(), text_file(json!({"header": ["a", "b"]})), json!({})).to_string(),
            "the reader has 1 column, and the writer 2",
        ),
        (
            job(made, printer(), json!({"speed": {"channel": "many"}})).to_string(),
            "`job.setting.speed.channel` is `many`",
        ),
        ("{\"job\": {\n\"content\": [}".to_owned(), "line 2"),
        ("[".repeat(100_000), "nested"),
    ] {
        dir.write("job.json", job).fails("datax job.json", 2, &["job.json", words]);
    }
}

#[test]
fn decimals_are_rounded_and_any_unique_key_finds_the_row() {
    let (mysql, dir) = (need!(Database::on("MYSQL")), Dir::new());
    mysql.sql("create table t (k int, d decimal(9,4), f double, s text); insert into t values (1, 1.005, 1.005, '-2.675'), (2, 10 / 3, 1e-9, null);
        create table u (id int auto_increment primary key, k int not null unique, d decimal(9,2), f decimal(9,2), s decimal(9,2)); insert into u (k) values (1);
        create table bare as select k, d, f, s from u");
    let load = |table: &str, mode: &str| {
        let writer = database(
            &mysql,
            "writer",
            json!({"table": [table]}),
            json!({"column": ["k", "d", "f", "s"], "writeMode": mode}),
        );
        run(&dir, &job(database(&mysql, "reader", json!({"table": ["t"]}), json!({})), writer, json!({})));
        mysql.sql(&format!("select k, d, f, s from {table} order by k, d"))
    };
    assert_eq!(load("u", "insert ignore"), "1|NULL|NULL|NULL\n2|3.33|0.00|NULL");
    assert_eq!(load("u", "replace"), "1|1.01|1.01|-2.68\n2|3.33|0.00|NULL");
    assert_eq!(load("bare", "replace").lines().count(), 3);
}
