use super::{jdbc, path, user};
use crate::support::{Database, Dir, Output, Remote, provided};

fn sqoop(tool: &str, database: &Database) -> String {
    format!("sqoop {tool} --connect {} --username {}", jdbc(database), user(database))
}

const TABLE: &str = "create table t (id int primary key, name varchar(20), ratio double, at timestamp null, ok tinyint(1), b varbinary(4))";
const ROWS: &str = "insert into t values (1, 'plain', 1e7, '2026-01-31 13:05:00', 1, x'00ff'), (2, null, null, null, null, null), (3, '', 0.5, '2026-01-31 00:00:00', 0, null)";

#[test]
fn import_writes_its_layout_and_export_reads_it() {
    let (mysql, dir) = (need!(Database::on("MYSQL")), Dir::new());
    mysql.sql(&format!("{TABLE}; {ROWS}; create table back like t"));
    let (import, export) =
        (sqoop("import", &mysql) + " --table t", sqoop("export", &mysql) + " --table back --export-dir t");
    assert!(dir.ok(&import).err.contains("Retrieved 3 records."));
    assert_eq!(dir.list("t"), ["_SUCCESS", "part-m-00000"]);
    assert_eq!(
        dir.read("t/part-m-00000"),
        "1,plain,1.0E7,2026-01-31 13:05:00.0,true,00 ff\n2,null,null,null,null,null\n3,,0.5,2026-01-31 00:00:00.0,false,null\n"
    );
    dir.fails(&import, 1, &["has files already"]);
    let rows = |table: &str| mysql.sql(&format!("select id, hex(name), ratio, at, ok, hex(b) from {table}"));
    assert!(dir.ok(&export).err.contains("Exported 3 records."));
    assert_eq!(rows("back"), rows("t"));

    mysql.sql(r#"update t set name = 'a,"b"\nc\'' where id = 1; delete from back"#);
    dir.write("t/part-m-00001", "old").fails(&format!("{import} --delete-target-dir"), 1, &["line break"]);
    assert_eq!(dir.list("t").len(), 3);
    for (flags, text) in [
        (
            r"--hive-drop-import-delims --fields-terminated-by \001 --null-string \\N --null-non-string -",
            "1\u{1}a,\"b\"c'\n2\u{1}\\N\n3\u{1}\n",
        ),
        ("--mysql-delimiters --lines-terminated-by ;", "1,'a,\"b\"\\nc\\'';2,null;3,;"),
        ("--enclosed-by \" --escaped-by \\", "\"1\",\"a,\\\"b\\\"\\nc'\"\n\"2\",null\n\"3\",\"\"\n"),
    ] {
        dir.ok(&format!("{import} --delete-target-dir --columns id,name -m 1 {flags}"));
        assert_eq!((dir.list("t").len(), dir.read("t/part-m-00000")), (2, text.to_owned()));
    }
    for (flags, name) in [
        ("--optionally-enclosed-by \" -z", "part-m-00000.gz"),
        ("--as-parquetfile", "part-m-00000.parquet"),
        ("--as-avrodatafile", "part-m-00000.avro"),
    ] {
        dir.ok(&format!("{import} --delete-target-dir {flags}"));
        assert_eq!(dir.list("t")[1], name);
        mysql.sql("delete from back");
        dir.ok(&format!("{export} --input-optionally-enclosed-by \" --staging-table s --batch"));
        assert_eq!(rows("back"), rows("t"), "{flags}");
    }
}

#[test]
fn export_updates_by_a_key() {
    let (pg, dir) = (need!(Database::on("POSTGRES")), Dir::new());
    pg.sql(
        "create schema s; create table s.t (id int primary key, v text, n int); insert into s.t values (1, 'old', 5)",
    );
    dir.write("in/000000_0", "new\t1\n\\N\t2\n").write("in/000001_0", "");
    let export = sqoop("export", &pg)
        + r" --table t --columns v,id --export-dir in --input-fields-terminated-by \t --input-null-string \\N --update-key id";
    dir.ok(&format!("{export} -- --schema s"));
    assert_eq!(pg.sql("select * from s.t"), "1|new|5");
    dir.ok(&format!("{export} --update-mode allowinsert -- --schema s"));
    assert_eq!(pg.sql("select * from s.t order by 1"), "1|new|5\n2|NULL|NULL");
}

#[test]
fn queries_increments_and_all_tables_on_hdfs() {
    let (mysql, hdfs, dir) = (need!(Database::on("MYSQL")), need!(Remote::on("hdfs")), Dir::new());
    mysql.sql(
        "create table a (id int primary key, v varchar(9), at datetime); create table b like a; create table c like a;
        insert into a values (1, 'x', '2026-01-01'), (2, 'y', '2026-01-01'); insert into b values (9, 'z', null)",
    );
    let (root, import) = (path(&hdfs), sqoop("import", &mysql));
    dir.write("conf/core-site.xml", format!("<configuration><property>\n<name>fs.defaultFS</name>\n<value>hdfs://127.0.0.1:{}</value></property></configuration>", hdfs.port));
    let run = |line: String| {
        let output = Output::from(dir.command(&line).env("HADOOP_CONF_DIR", dir.path("conf")).output().unwrap());
        assert_eq!(output.code, Some(0), "{}", output.err);
        output.err
    };
    let rows = |folder: &str| {
        dir.csv(&format!("{} --format csv --names id,v,at --to-format csv", hdfs.url(&format!("{folder}/part-*"))))
            .replace(" 00:00:00", "")
    };
    run(format!("{} --warehouse-dir {root} --exclude-tables c", sqoop("import-all-tables", &mysql)));
    assert_eq!(rows("b"), "id,v,at\n9,z,null\n");
    dir.write(
        "options",
        format!("# the query\n--query\n'select * from a \\\nwhere id > 1 and $CONDITIONS'\n--target-dir\n{root}/q\n"),
    );
    run(format!("{import} -Dmapreduce.job.queuename=etl --options-file options --split-by id"));
    assert_eq!(rows("q"), "id,v,at\n2,y,2026-01-01\n");

    mysql.sql("insert into a values (3, 'w', '2026-01-02')");
    assert!(
        run(format!("{import} --table a --warehouse-dir {root} --incremental append --check-column id --last-value 2"))
            .contains("--last-value 3")
    );
    mysql.sql("update a set v = 'new', at = '2026-01-03' where id = 1");
    run(format!(
        "{import} --table a --warehouse-dir {root} --incremental lastmodified --check-column at --last-value 2026-01-03 --merge-key id"
    ));
    assert_eq!(rows("a"), "id,v,at\n1,new,2026-01-03\n2,y,2026-01-01\n3,w,2026-01-02\n");
}

#[test]
fn import_into_hive() {
    let (mysql, hdfs, dir) = (need!(Database::on("MYSQL")), need!(Remote::on("hdfs")), Dir::new());
    let metastore = format!("thrift://127.0.0.1:{}", need!(provided("HIVE")).split(' ').next().unwrap());
    mysql.sql(r"create table t (id int primary key, v varchar(9)); insert into t values (1, 'a\nb'), (2, null)");
    let (name, places) = (
        &mysql.name,
        format!("-Dhive.metastore.uris={metastore} -D hive.metastore.warehouse.dir={}", hdfs.url("warehouse")),
    );
    let import = format!(
        "{} {places} --table t --hive-import --hive-database {name} --hive-partition-key dt --hive-partition-value",
        sqoop("import", &mysql)
    );
    dir.ok(&format!("{import} 2026-01-02 --create-hive-table"));
    dir.ok(&format!("{import} 2026-01-01 --hive-overwrite"));
    dir.ok(&format!("{import} 2026-01-01 --hive-overwrite --where id=1"));
    dir.ok(&format!("{import} 2026-01-02"));
    dir.fails(&format!("{import} 2026-01-02 --create-hive-table"), 1, &["is there already"]);
    dir.write(
        "towpath.yaml",
        format!(
            "connections:\n  hive: {{url: '{}', metastore: '{metastore}/{name}'}}",
            hdfs.url(&format!("warehouse/{name}.db"))
        ),
    );
    assert_eq!(
        dir.query("select dt, count(*), count(v), max(length(v)) from hive.t group by 1 order by 1"),
        "2026-01-01,1,1,3\n2026-01-02,4,2,3"
    );
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let dir = Dir::new();
    dir.sqlite("s.db", "create table t (id int)");
    for (flags, words) in [
        ("job --list x", "`sqoop job` is not supported"),
        (
            "import --table t --as-sequencefile --hbase-table h",
            "`--as-sequencefile`, `--hbase-table` are not supported",
        ),
        ("import --table t --compression-codec com.hadoop.compression.lzo.LzopCodec", "LzopCodec"),
        ("import -Dfs.trash.interval=1 --table t", "`-Dfs.trash.interval`"),
        ("import --query 'select 1' --target-dir d", "$CONDITIONS"),
        ("export --table t --export-dir d --call p", "`--call`"),
    ] {
        dir.fails(&format!("sqoop {flags} --connect jdbc:sqlite:s.db"), 2, &[words]);
    }
    dir.fails("sqoop import --connect jdbc:derby:d --table t", 2, &["jdbc:derby"]);
}

#[test]
fn mysqls_own_keys_decide_an_upsert_and_the_last_value_never_goes_back() {
    let (mysql, dir) = (need!(Database::on("MYSQL")), Dir::new());
    mysql.sql("create table t (day int, kind int, rate decimal(6,2), state tinyint(1), primary key (day, kind)); insert into t values (1, 1, 0, 2), (1, 2, 0, 0)");
    dir.write("in/part", "1,2,0.125,0\n1,3,null,1\n")
        .ok(&(sqoop("export", &mysql) + " --table t --export-dir in --update-key day --update-mode allowinsert"));
    dir.ok(&(sqoop("import", &mysql) + " --table t"));
    assert_eq!(dir.read("t/part-m-00000"), "1,1,0.00,true\n1,2,0.13,false\n1,3,null,true\n");
    let advice =
        dir.ok(&(sqoop("import", &mysql) + " --table t --incremental append --check-column kind --last-value 100")).err;
    assert!(advice.contains("--last-value 100"), "{advice}");
    dir.write("in/part", "2,1,x,0\n").fails(&(sqoop("export", &mysql) + " --table t --export-dir in"), 1, &["rate"]);
}
