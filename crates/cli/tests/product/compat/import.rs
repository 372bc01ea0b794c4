use serde_json::json;

use super::datax::{database, job};
use crate::support::{Database, Dir, Output, Topic};

/// Imports files into the folder's project.
fn import(dir: &Dir, files: &str) -> String {
    let text = dir.ok(&format!("import {files}")).out;
    dir.write("towpath.yaml", &text);
    text
}

#[test]
fn a_datax_job_becomes_a_project_without_its_password() {
    let (mysql, pg, dir) = (need!(Database::on("MYSQL")), need!(Database::on("POSTGRES")), Dir::new());
    mysql.sql("create table t (id int, v text); insert into t values (1, 'a'), (2, 'b')");
    pg.sql("create table u (n int primary key, w text); insert into u values (9, 'old')");
    let reader = database(
        &mysql,
        "reader",
        json!({"table": ["t"]}),
        json!({"column": ["id", "upper(v)"], "where": "id > ${least}"}),
    );
    let writer = database(
        &pg,
        "writer",
        json!({"table": ["u"]}),
        json!({"column": ["n", "w"], "password": "hunter2", "preSql": ["delete from u"]}),
    );
    let text = import(dir.write("t-to-u.json", job(reader, writer, json!({})).to_string()), "t-to-u.json");
    assert!(text.contains("WRITER_PASSWORD") && !text.contains("hunter2"), "{text}");
    let output =
        Output::from(dir.command("run t_to_u").envs([("WRITER_PASSWORD", "x"), ("least", "1")]).output().unwrap());
    assert_eq!(pg.sql("select * from u"), "2|B", "{}", output.err);
}

#[test]
fn maxwells_and_canals_properties_become_flows() {
    let (mysql, maxwells, canals) = (need!(Database::on("MYSQL")), need!(Topic::new(1)), need!(Topic::new(1)));
    let (Database { name, port, .. }, servers, dir) = (&mysql, &maxwells.servers, Dir::new());
    mysql.sql("create table t (id int primary key, secret int); create table log_1 like t; insert into t values (1, 5); insert into log_1 values (2, 5)");
    let properties = format!(
        "producer=kafka\nkafka.bootstrap.servers={servers}\nkafka_topic={}\nhost=127.0.0.1\nport={port}\nuser=root\nproducer_partition_by=primary_key\n\
        exclude_columns=secret\nfilter=exclude: *.*, include: {name}.*, exclude: {name}./^log_/\n",
        maxwells.name
    );
    import(dir.write("config.properties", &properties), "config.properties");
    dir.ok("run");
    assert_eq!(maxwells.read().iter().map(|own| own.json()["data"].clone()).collect::<Vec<_>>(), [json!({"id": 1})]);
    dir.write("config.properties", properties + "output_ddl=true").fails(
        "import config.properties",
        2,
        &["`output_ddl`", "towpath maxwell"],
    );

    let instance = format!(
        "canal.instance.gtidon=false\ncanal.instance.master.address=127.0.0.1:{port}\ncanal.instance.master.journal.name=\ncanal.instance.rds.accesskey=\n\
        canal.instance.tsdb.enable=true\ncanal.instance.dbUsername=root\ncanal.instance.connectionCharset = UTF-8\ncanal.instance.enableDruid=false\n\
        canal.instance.filter.regex={name}\\\\..*\ncanal.instance.filter.black.regex=mysql\\\\.slave_.*,{name}\\\\.log_.*\ncanal.mq.topic={}\ncanal.mq.partition=0\n",
        canals.name
    );
    dir.write("instance.properties", &instance).write(
        "canal.properties",
        format!(
            "canal.port = 11111\ncanal.serverMode = kafka\nkafka.bootstrap.servers = {servers}\nkafka.acks = all\n"
        ),
    );
    import(&dir, "instance.properties canal.properties");
    dir.ok("run");
    assert_eq!(
        canals.read().iter().map(|own| own.json()["data"].clone()).collect::<Vec<_>>(),
        [json!([{"id": "1", "secret": "5"}])]
    );
    dir.write("instance.properties", instance + "canal.instance.filter.field=a.b:c").fails(
        "import instance.properties",
        2,
        &["`canal.instance.filter.field`"],
    );
}

pub fn agent(topic: &Topic, path: &str) -> String {
    let Topic { name, servers } = topic;
    format!(
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.sources.r1.type = org.apache.flume.source.kafka.KafkaSource\na1.sources.r1.batchSize = 5000\n\
        a1.sources.r1.kafka.bootstrap.servers = {servers}\na1.sources.r1.kafka.topics = {name}\na1.sources.r1.kafka.consumer.group.id = {name}\n\
        a1.sources.r1.interceptors = i1\na1.sources.r1.interceptors.i1.type = com.example.TimestampAndTableNameInterceptor$Builder\n\
        a1.channels.c1.type = file\na1.channels.c1.capacity = 1000000\na1.sinks.k1.type = hdfs\na1.sinks.k1.hdfs.path = {path}\na1.sinks.k1.hdfs.filePrefix = db\n\
        a1.sinks.k1.hdfs.round = false\na1.sinks.k1.hdfs.rollInterval = 1\na1.sinks.k1.hdfs.rollSize = 134217728\na1.sinks.k1.hdfs.rollCount = 0\na1.sinks.k1.hdfs.timeZone = Asia/Shanghai\n\
        a1.sinks.k1.hdfs.fileType = CompressedStream\na1.sinks.k1.hdfs.codeC = gzip\na1.sources.r1.channels = c1\na1.sinks.k1.channel = c1\n"
    )
}

#[test]
fn a_flume_agent_of_logs() {
    let (dir, topic) = (Dir::new(), Topic { name: "topic_log".to_owned(), servers: "a:9092, b:9092".to_owned() });
    let text = import(dir.write("log.conf", agent(&topic, "/origin_data/gmall/log/topic_log/%Y-%m-%d")), "log.conf");
    for words in [
        "is Java, and is not run",
        "kafka://a:9092,b:9092",
        "hdfs://${NAMENODE}/origin_data/gmall/log/",
        "to: files.topic_log",
        "time: ts",
        "group:topic_log",
    ] {
        assert!(text.contains(words), "{words}\n{text}");
    }
    for (from, to, words) in [
        ("%d", "%d/%H", "hdfs.path"),
        ("codeC = gzip", "codeC = lzop", "lzop"),
        ("hdfs.round =", "serializer =", "`a1.sinks.k1.serializer`"),
    ] {
        dir.write("log.conf", agent(&topic, "/log/t/%Y-%m-%d").replace(from, to)).fails("import log.conf", 2, &[words]);
    }
    dir.write("other.txt", "hello\n").fails("import other.txt", 2, &["no DataX job"]);
}

#[test]
fn a_filter_is_kept_exactly_or_refused() {
    let dir = Dir::new();
    let write =
        |filter: &str| dir.write("config.properties", format!("host=db\nfilter=exclude: *.*, include: a.*, {filter}"));
    let text = import(write("include: b.*, exclude: b.*, exclude: a.x, exclude: c.y"), "config.properties");
    assert!(
        text.contains("from:\n    - source.a.*\n    capture") && text.contains("exclude:\n    - x\n    load"),
        "{text}"
    );
    write("include: b.*, exclude: b.x").fails("import config.properties", 2, &["leave out x in b alone"]);
    write("\ninit_position=binlog.000001:4").fails("maxwell", 2, &["only a flag"]);
    let instance =
        "canal.instance.master.address=db:3306\ncanal.mq.topic=t\ncanal.instance.filter.black.regex=hr\\\\..*";
    assert!(import(dir.write("i.properties", instance), "i.properties").contains("leaves out the database hr"));
}
