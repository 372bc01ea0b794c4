//! Kafka as a source and as a target.

mod debezium;
mod files;
mod source;
mod target;

use crate::support::{Database, Dir, Topic};

/// A column of each of MySQL's usual types.
pub const EVERY_TYPE: &str = "create table t (id int primary key, tiny tinyint, big bigint unsigned, price decimal(12,2), wide decimal(50,10), \
    ratio double, single float, name varchar(20), note text, bytes varbinary(8), day date, at datetime(3), fine datetime(6), stamp timestamp(0) null, \
    span time(2), yr year, size enum('s','m','l'), tags set('a','b','c'), doc json, flag bit(1), bits bit(12)) charset utf8mb4";

pub const EVERY_VALUE: &str = r#"insert into t values
    (1, -128, 18446744073709551615, -1234567890.50, 1234567890123456789012345678901234567890.0123456789, 1e21, 0.5, '张三 "q" 😀', 'a\nb\\c', x'00ff80',
     '1969-12-31', '2026-01-31 13:05:00.120', '1960-01-01 00:00:00.000001', '2026-01-31 21:05:00', '-838:59:58.50', 2026, 'm', 'a,c', '{"a": [1, "x y"]}', 1, 2049),
    (2, 0, 0, 0.00, -0.0000000001, 0.001, -2.25, '', '2026-01-31', '', '9999-12-31', '2026-01-31 00:00:00', '2026-01-31 00:00:00', null, '00:00:00', 1901, 'l', '', '"text"', 0, 0);
    insert into t (id) values (3)"#;

pub const SOME_CHANGES: &str = "update t set price = 7.10, name = null, size = 's', at = '2027-01-01 01:02:03' where id = 1; update t set id = 4, doc = '[]' where id = 2; \
    insert into t (id, name) values (5, 'gone'); delete from t where id = 5; update t set day = '2026-03-04' where id = 3";

/// That table, as exactly as its client can show it.
pub fn every_row(database: &Database, table: &str) -> String {
    database.sql(&format!("select id, tiny, big, price, wide, ratio, single, name, hex(note), hex(bytes), day, at, fine, stamp, span, yr, size, tags, doc, flag + 0, bits + 0 from {table} order by id"))
}

/// A project with the connections `bus` and `dw`, and these flows, in which `TOPIC` stands for the topic.
fn project(topic: &Topic, bus: &str, dw: &str, flows: &str) -> Dir {
    let dir = Dir::new();
    dir.write(
        "towpath.yaml",
        format!(
            "connections:\n  bus: {{url: '{}', {bus}}}\n  dw: {dw}\nflows:\n  {}",
            topic.url(),
            flows.replace("TOPIC", &topic.name)
        ),
    );
    dir
}

/// One of Maxwell's messages about a table with the key `id`. The change's time is its number, in seconds after 2026 began.
fn maxwell(table: &str, kind: &str, number: u32, data: &str, old: &str) -> String {
    let (id, old) = (
        data.split(',').next().unwrap().trim_start_matches("\"id\":"),
        if old.is_empty() { String::new() } else { format!(r#","old":{{{old}}}"#) },
    );
    let (head, time) = (format!(r#""database":"shop","table":"{table}""#), 1_767_225_600 + number);
    format!(
        "{{{head},\"pk.id\":{id}}}\t{{{head},\"type\":\"{kind}\",\"ts\":{time},\"xid\":{number},\"commit\":true,\"data\":{{{data}}}{old}}}"
    )
}
