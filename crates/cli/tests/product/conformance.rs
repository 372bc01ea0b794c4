//! What every connector must do. A new one adds a line to the list at the end.

use crate::support::{Database, Dir, Remote, people};

/// A connector under test, with a folder for the files that go in and come out.
struct Store {
    dir: Dir,
    /// The connection, as a project has it.
    connection: String,
    /// The same, as `copy` has it.
    to: String,
    database: Option<Database>,
}

impl Store {
    fn server(name: &str) -> Option<Self> {
        let database = Database::on(name)?;
        Some(Self { to: database.url(), database: Some(database), ..Self::local("")? }.connected())
    }

    fn local(to: &str) -> Option<Self> {
        Some(Self { dir: Dir::new(), connection: String::new(), to: to.to_owned(), database: None }.connected())
    }

    fn files(format: &str) -> Option<Self> {
        Some(
            Self {
                connection: format!("{{url: store, format: {format}}}"),
                to: format!("store --to-format {format}"),
                ..Self::local("")?
            }
            .with_flows(""),
        )
    }

    /// A folder on a server, which is a lake unless it has a format.
    fn remote(scheme: &str, format: Option<&str>) -> Option<Self> {
        let url = Remote::on(scheme)?.url("store");
        let Some(format) = format else { return Self::local(&url) };
        let (connection, to) = (format!("{{url: '{url}', format: {format}}}"), format!("{url} --to-format {format}"));
        Some(Self { connection, to, ..Self::local("")? }.with_flows(""))
    }

    fn hive(scheme: &str, format: &str) -> Option<Self> {
        let url = if scheme.is_empty() { "store".to_owned() } else { Remote::on(scheme)?.url("store") };
        let (connection, to) = (
            format!("{{url: '{url}', format: {format}, layout: hive}}"),
            format!("{url} --to-format {format} --layout hive"),
        );
        Some(Self { connection, to, ..Self::local("")? }.with_flows(""))
    }

    fn connected(self) -> Self {
        Self { connection: format!("'{}'", self.to), ..self }.with_flows("")
    }

    fn with_flows(self, flows: &str) -> Self {
        self.dir.write(
            "towpath.yaml",
            format!("connections:\n  s: {}\n  staging: sqlite:staging.db\nflows:\n  {flows}", self.connection),
        );
        self
    }

    /// The command that loads `csv` into the table `t`.
    fn loading(&self, csv: &str, options: &str) -> String {
        let file = format!("in{}/t.csv", self.dir.list("").len());
        self.dir.write(&file, csv);
        format!("copy {file} {} {options}", self.to)
    }

    fn load(&self, csv: &str, options: &str) -> String {
        self.dir.ok(&self.loading(csv, options)).err
    }

    fn rows(&self) -> String {
        let rows = self.dir.query("select * from s.t");
        let mut rows: Vec<_> = rows.lines().collect();
        rows.sort_unstable();
        rows.join(" ")
    }

    fn count(&self, table: &str) -> String {
        self.dir.query(&format!("select count(*), count(distinct id), min(name), max(name) from s.{table}"))
    }

    /// No staging table, temporary file or lock is left.
    fn assert_tidy(&self) {
        let files = [self.dir.list("store"), self.dir.list("")].concat().join(" ");
        let names = self.database.as_ref().map_or(files, Database::tables);
        assert!(["_towpath_stage", "towpath-tmp", "lock"].iter().all(|mark| !names.contains(mark)), "{names}");
    }
}

const TYPES: &str = r#"
select id, flag, cast(small as smallint) as small, cast(big as bigint) as "Select", cast(single as float) as single, cast(double as double) as "双精度",
  cast(price as decimal(38,10)) as price, note as "a note", decode(bytes, 'hex') as bytes, cast(day as date) as day,
  arrow_cast(clock, 'Time64(Microsecond)') as clock, arrow_cast(wall, 'Timestamp(Microsecond, None)') as wall,
  arrow_cast(instant, 'Timestamp(Microsecond, Some("UTC"))') as instant
from (values
  (1, true, '-32768', '-9223372036854775808', '-3.4e38', '1.7976931348623157e308', '-9999999999999999999999999999.9999999999', '', '', '0001-01-01', '00:00:00', '0001-01-01 00:00:00', '1969-12-31 23:59:59.999999Z'),
  (2, false, '32767', '9223372036854775807', '0.1', '5e-324', '0.0000000001', concat('仓库😀 "a",''b''', chr(9), chr(13), chr(10), '\ '), '00ff0a5c', '9999-12-31', '23:59:59.999999', '9999-12-31 23:59:59.999999', '2040-03-08 10:30:00+08:00'),
  (3, null, null, null, null, null, null, null, null, null, null, null, null),
  (4, true, '0', '0', '0', '0.30000000000000004', '10000.5', 'NULL', '5c4e', '1582-10-10', '12:00:00.5', '2026-03-08 02:30:00', '2026-11-01 09:30:00Z'),
  (5, true, '1', '1', '1', '1', '1', '\N', '09', '2024-02-29', '01:02:03', '1970-01-01 00:00:00', '1970-01-01 00:00:00Z')
) as v(id, flag, small, big, single, double, price, note, bytes, day, clock, wall, instant)"#;

const TYPES_AS_CSV: &str = "\
1,true,-32768,-9223372036854775808,-3.4e+38,1.7976931348623157e+308,-9999999999999999999999999999.9999999999,\"\",\\x,0001-01-01,00:00:00,0001-01-01 00:00:00,1969-12-31 23:59:59.999999+00:00
2,false,32767,9223372036854775807,0.1,5e-324,0.0000000001,\"仓库😀 \"\"a\"\",'b'\t\r\n\\ \",\\x00ff0a5c,9999-12-31,23:59:59.999999,9999-12-31 23:59:59.999999,2040-03-08 02:30:00+00:00
3,,,,,,,,,,,,
4,true,0,0,0.0,0.30000000000000004,10000.5000000000,NULL,\\x5c4e,1582-10-10,12:00:00.5,2026-03-08 02:30:00,2026-11-01 09:30:00+00:00
5,true,1,1,1.0,1.0,1.0000000000,\\N,\\x09,2024-02-29,01:02:03,1970-01-01 00:00:00,1970-01-01 00:00:00+00:00";

/// Extreme values go in, and come back into a table that has their first types.
fn types(store: Store) {
    let store = store.with_flows(
        "in: {select: all.sql, to: s.订单 Types, key: id}\n  empty: {select: none.sql, to: back.parquet}\n  \
         back: {from: s.订单 Types, to: back.parquet, load: append}",
    );
    // ORC refuses the last second of 1969.
    let [all, expected] = [TYPES, TYPES_AS_CSV]
        .map(|text| if store.to.contains("orc") { text.replace("1969-12-31", "1969-12-30") } else { text.to_owned() });
    store.dir.write("all.sql", all).write("none.sql", format!("{TYPES} where false")).ok("run");
    assert_eq!(store.dir.query("select * from 'back.parquet' order by id"), expected);
    store.dir.ok("verify in");
}

fn replace_and_append(store: Store) {
    store.load("id,name\n1,a\n2,b\n", "");
    store.dir.fails(&store.loading("id,name\n9,z\n", ""), 2, &["already has rows", "--load"]);
    store.load("NAME,id\nc,3\n", "--load append");
    store.load("id\n3\n", "--load append");
    assert_eq!(store.rows(), "1,a 2,b 3, 3,c");
    store.load("id,name\n7,x\n", "--load replace");
    assert_eq!(store.rows(), "7,x");
    store.assert_tidy();
}

fn upsert(store: Store) {
    store.load("id,name,city\n1,a,x\n2,b,y\n3,,z\n", "--load upsert --key id");
    let said = store.load("id,name\n1,a\n2,B\n3,c\n4,d\n", "--load upsert --key id");
    assert!(said.contains("(1 new, 2 changed, 0 deleted)"), "{said}");
    assert_eq!(store.rows(), "1,a,x 2,B,y 3,c,z 4,d,");
    let said = store.load("id,name\n2,B\n4,\n", "--load upsert --key id --missing delete");
    assert!(said.contains("(0 new, 1 changed, 2 deleted)"), "{said}");
    assert_eq!(store.rows(), "2,B,y 4,,");
}

/// Keys that differ only in case or padding stay apart, and one with a NULL part matches itself.
fn awkward_keys(store: Store) {
    for value in [1, 2] {
        store.load(
            &format!("a,b,v\n1,ab,{value}\n1,AB,{value}\n1,ab ,{value}\n,k,{value}\n"),
            "--load upsert --key a,b",
        );
        assert_eq!(store.rows(), format!(",k,{value} 1,AB,{value} 1,ab ,{value} 1,ab,{value}"));
    }
}

fn duplicate_keys_stop(store: Store) {
    store.load("id,name\n1,a\n", "--key id");
    for load in ["upsert", "replace"] {
        store.dir.fails(
            &store.loading("id,name\n5,a\n6,b\n5,c\n", &format!("--load {load} --key id")),
            1,
            &["5", "nothing was written"],
        );
    }
    assert_eq!(store.rows(), "1,a");
}

fn partition(store: Store) {
    let day = |date: &str| format!("--load partition:dt --key id --date 2026-01-{date}");
    store.load("id\n1\n2\n", &day("01"));
    store.load("id\n1\n", &day("02"));
    store.load("id\n2\n3\n", &day("02"));
    assert_eq!(store.rows(), "1,2026-01-01 2,2026-01-01 2,2026-01-02 3,2026-01-02");
    store.dir.fails(&store.loading("id\n9\n", &day("01")), 1, &["later slice", "--force"]);
    store.load("id\n9\n", &format!("{} --force", day("01")));
    // Rows that have their own date are an increment, which may be of any day.
    store.load("id,dt\n8,2026-01-01\n7,2026-01-02\n", &day("01"));
    assert_eq!(store.rows(), "2,2026-01-02 3,2026-01-02 8,2026-01-01");
}

fn an_empty_read_wipes_nothing(store: Store) {
    store.load("id,name\n1,a\n", "");
    for empty in ["id,name\n", ""] {
        store.dir.fails(&store.loading(empty, "--load replace"), 1, &["no rows", "allow_empty"]);
    }
    store.dir.fails(&format!("copy 'none/*.csv' {} --as t --load replace", store.to), 1, &["no file"]);
    assert_eq!(store.rows(), "1,a");
    store.load("id,name\n", "--load replace --allow-empty");
    store.load("id,name\n2,b\n", "");
    assert_eq!(store.rows(), "2,b");
}

fn abort(store: Store) {
    let broken = people(0..30_000, "new") + "1,too,long\n";
    store.dir.fails(&store.loading(&broken, ""), 1, &["line 30002", "3 fields", "nothing was written"]);
    store.dir.fails("sql 'select * from s.t'", 1, &["t"]);
    store.load(&people(0..10, "old"), "--key id");
    for load in ["replace", "append", "upsert --key id"] {
        store.dir.fails(
            &store.loading(&broken.replacen(&people(0..10, "new"), "id,name\n", 1), &format!("--load {load}")),
            1,
            &["1 row does not fit"],
        );
        assert_eq!(store.count("t"), "10,10,old0,old9");
    }
    store.assert_tidy();
}

fn kill_and_rerun(store: Store) {
    for (load, whole) in [
        ("replace", "9000,9000,new1000,new9999"),
        ("append", "9010,9010,new1000,old9"),
        ("upsert --key id", "9010,9010,new1000,old9"),
    ] {
        let (old, new) = (
            store.loading(&people(0..10, "old"), "--load replace"),
            store.loading(&people(1000..10_000, "new"), &format!("--load {load}")),
        );
        store.dir.ok(&old);
        for failpoint in ["batch-written", "staged", "before-commit"] {
            store.dir.killed_at(failpoint, &new);
            assert_eq!(store.count("t"), "10,10,old0,old9", "{load} at {failpoint}");
        }
        store.dir.killed_at("after-commit", &new);
        assert_eq!(store.count("t"), whole);
        store.dir.ok(if load == "append" { &old } else { &new });
        store.assert_tidy();
    }
}

fn a_killed_first_load_leaves_no_table(store: Store) {
    let load = store.loading(&people(0..9000, "new"), "--key id");
    for failpoint in ["batch-written:2", "before-commit"] {
        store.dir.killed_at(failpoint, &load);
        store.dir.fails("sql 'select * from s.t'", 1, &["there is no"]);
    }
    store.dir.ok(&load);
    assert_eq!(store.count("t"), "9000,9000,new0,new999");
    store.assert_tidy();
}

/// A lake commits table by table, so a kill can come between two tables of one append.
fn a_killed_append_of_two_tables_lands_once(store: Store) {
    let store = store.with_flows("f: {from: staging.*, to: s, load: append}");
    store.dir.sqlite(
        "staging.db",
        "create table a (id int, name text); insert into a values (1, 'x'); create table b as select * from a",
    );
    store.dir.ok("run");
    store.dir.killed_at(
        if store.database.is_some() || store.to.starts_with("sqlite") { "before-commit" } else { "after-commit" },
        "run",
    );
    store.dir.ok("run");
    assert_eq!([store.count("a"), store.count("b")], ["2,1,x,x", "2,1,x,x"]);
}

fn two_writers(store: Store) {
    store.load("id,name\n1,a\n", "");
    let first = store.dir.held_at("before-commit", &store.loading("id,name\n2,b\n", "--load append"), || {
        store.dir.fails(&store.loading("id,name\n3,c\n", "--load append"), 1, &["another run is writing"]);
        assert_eq!(store.rows(), "1,a");
    });
    assert_eq!(first.code, Some(0), "{}", first.err);
    assert_eq!(store.rows(), "1,a 2,b");
}

fn rejected_rows_are_kept_once(store: Store) {
    let load = store.loading("id,name\n1,a\n2,b,c\n3,d\n", "--load append --on-error reject");
    store.dir.ok(&load);
    store.dir.killed_at(
        if store.database.is_some() || store.to.starts_with("sqlite") { "before-commit" } else { "after-commit" },
        &load,
    );
    store.dir.ok(&load);
    assert_eq!(store.rows(), "1,a 1,a 3,d 3,d");
    let kept = store.dir.query("select load_id, position, reason, row_data from s._towpath_rejects_t order by 1");
    assert_eq!(
        kept,
        [1, 2]
            .map(|load| format!("copy-{load},line 3,\"the row has 3 fields, and the header 2\",\"2,b,c\""))
            .join("\n")
    );
}

fn a_rejected_row_is_not_a_missing_one(store: Store) {
    let sync = "--load upsert --key id --missing delete --on-error reject";
    store.load("id,n\n1,1\n2,2\n3,3\n", sync);
    assert!(store.load("id,n\n1,1\n2,2,2\n", sync).contains("nothing was deleted"));
    assert_eq!(store.rows(), "1,1 2,2 3,3");
    let said = store.load("id,n\n1,1\n2,x\n", &format!("{sync} --verify"));
    // A text file has no types, and takes the row.
    assert_eq!(store.rows(), if said.contains("1 rejected") { "1,1 2,2" } else { "1,1 2,x" });
}

fn upsert_into_a_table_with_no_key(store: Store) {
    store.load("id,name\n1,a\n2,b\n", "");
    store.load("id,name\n3,b\n4,c\n", "--load upsert --key name");
    store.load("id,name\n1,A\n5,d\n", "--load upsert --key id");
    assert_eq!(store.rows(), "1,A 3,b 4,c 5,d");
}

macro_rules! suite {
    ($($name:ident: $store:expr,)*) => {$(
        mod $name {
            use super::Store;
            suite!(@cases $store; types, replace_and_append, upsert, upsert_into_a_table_with_no_key, awkward_keys, duplicate_keys_stop, partition, an_empty_read_wipes_nothing,
                abort, kill_and_rerun, a_killed_first_load_leaves_no_table, a_killed_append_of_two_tables_lands_once, two_writers,
                rejected_rows_are_kept_once, a_rejected_row_is_not_a_missing_one);
        }
    )*};
    (only $cases:tt; $($name:ident: $store:expr,)*) => {$(
        mod $name {
            use super::Store;
            suite!(@listed $store; $cases);
        }
    )*};
    (@listed $store:expr; [$($case:ident),*]) => {
        suite!(@cases $store; $($case),*);
    };
    (@cases $store:expr; $($case:ident),*) => {$(
        #[test]
        fn $case() {
            super::$case(need!($store));
        }
    )*};
}

suite! {
    postgres: Store::server("POSTGRES"),
    mysql: Store::server("MYSQL"),
    mysql_infile: Store::server("MYSQL_INFILE"),
    mariadb: Store::server("MARIADB"),
    sqlite: Store::local("sqlite:store.db"),
    lake: Store::local("store"),
    csv: Store::files("csv"),
    tsv: Store::files("tsv"),
    json: Store::files("json"),
    jsonl: Store::files("jsonl"),
    parquet: Store::files("parquet"),
    orc: Store::files("orc"),
    avro: Store::files("avro"),
    xml: Store::files("xml"),
    ftp: Store::remote("ftp", Some("csv")),
    ftps: Store::remote("ftps", Some("parquet")),
    sftp: Store::remote("sftp", Some("jsonl")),
    s3: Store::remote("s3", Some("parquet")),
    hdfs: Store::remote("hdfs", Some("orc")),
    lake_on_sftp: Store::remote("sftp", None),
    lake_on_s3: Store::remote("s3", None),
    lake_on_hdfs: Store::remote("hdfs", None),
}

// These have no empty string, and DBF no space at a text's end.
suite! {
    only [replace_and_append, upsert, upsert_into_a_table_with_no_key, duplicate_keys_stop, partition, an_empty_read_wipes_nothing, abort, kill_and_rerun,
        a_killed_first_load_leaves_no_table, a_killed_append_of_two_tables_lands_once, two_writers, rejected_rows_are_kept_once];
    xlsx: Store::files("xlsx"),
    dbf: Store::files("dbf"),
}

// Hive's layout has no upsert.
suite! {
    only [types, replace_and_append, partition, an_empty_read_wipes_nothing, a_killed_first_load_leaves_no_table, a_killed_append_of_two_tables_lands_once,
        two_writers, rejected_rows_are_kept_once];
    hive_text: Store::hive("", "tsv"),
    hive_on_hdfs: Store::hive("hdfs", "orc"),
    hive_on_s3: Store::hive("s3", "parquet"),
}
