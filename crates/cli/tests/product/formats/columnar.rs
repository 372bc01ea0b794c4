use crate::support::Dir;

const TABLE: &str = "import pyarrow as pa, pyarrow.orc as orc, pyarrow.parquet as pq, random, fastavro
r = random.Random(8)
n = 40_000
some = lambda make: [None if r.random() < .1 else make(i) for i in range(n)]
t = pa.table({
    'id': range(n), 'steps': [i // 700 * 3 + i // 5000 for i in range(n)], 'rising': sorted(r.randrange(-2**40, 2**40) for _ in range(n)),
    'wild': some(lambda i: r.choice([-2**63, 2**63 - 1, r.randrange(-9, 9)])), 'tiny': pa.array(some(lambda i: i % 2), pa.int32()),
    'flag': some(lambda i: i > 30_000), 'word': some(lambda i: '词%d' % r.randrange(50)), 'text': some(lambda i: '%x' % r.getrandbits(60)),
    'sum': pa.array(some(lambda i: decimal.Decimal(r.randrange(-10**20, 10**20)).scaleb(-4)), pa.decimal128(28, 4)),
    'day': some(lambda i: dt.date(1900, 1, 1) + dt.timedelta(i)), 'x': some(lambda i: r.random()), 'bytes': some(lambda i: r.randbytes(i % 4)),
    'at': some(lambda i: dt.datetime(1960, 1, 1) + dt.timedelta(i, r.randrange(86400), r.choice([0, 5, 120000, 123456]))),
})
";

#[test]
fn orc_goes_both_ways_with_pyarrow() {
    let dir = Dir::new();
    need!(dir.python_for_files(&format!("{TABLE}pq.write_table(t, 't.parquet'); orc.write_table(t.slice(3701), 'theirs.orc', compression='zstd', stripe_size=1 << 18)")));
    dir.ok("copy t.parquet ours.orc");
    dir.ok("copy theirs.orc back.parquet");
    assert_eq!(dir.csv("ours.orc"), dir.csv("t.parquet"));
    let same = "print(orc.read_table('ours.orc').cast(t.schema).equals(t), pq.read_table('back.parquet').equals(t.slice(3701)))";
    assert_eq!(dir.python_for_files(&format!("{TABLE}{same}")).unwrap(), "True True");
}

#[test]
fn orc_times_are_exact_or_refused() {
    let dir = Dir::new();
    need!(dir.python_for_files("import pyarrow as pa, pyarrow.orc as orc\norc.write_table(pa.table({'at': pa.array([1], 'timestamp[ns]'), 'l': [[1, 2]]}), 't.orc')"));
    assert_eq!(dir.csv("t.orc"), "at,l\n1970-01-01T00:00:00.000000001,\"[1,2]\"\n");
    let early = [
        "1960-01-01T01:01:01.123456789",
        "1960-01-01T01:01:01.123456700",
        "1960-01-01T01:01:01.500",
        "1969-12-31T23:59:59.500",
    ];
    for time in early {
        let column = format!("pa.array(['{time}']).cast('timestamp[ns]')");
        dir.python_for_files(&format!("import pyarrow as pa, pyarrow.orc as orc, pyarrow.parquet as pq\nt = pa.table({{'at': {column}}}); orc.write_table(t, 'e.orc'); pq.write_table(t, 'e.parquet')"));
        assert_eq!(dir.csv("e.orc"), dir.csv("e.parquet"));
    }
    dir.fails("copy e.parquet e.orc --load append", 1, &["its own types"]);
    dir.write("u.csv", "id,at\n1,1969-12-31 23:59:59.5\n").fails("copy u.csv u.orc", 1, &["last second of 1969"]);
}

#[test]
fn avro_goes_both_ways_with_fastavro() {
    let dir = Dir::new();
    need!(dir.python_for_files(&format!("{TABLE}pq.write_table(t.slice(0, 20_000), 't.parquet')")));
    dir.ok("copy t.parquet ours.avro");
    let again = "import cramjam
rows = fastavro.reader(open('ours.avro', 'rb')); schema, rows = rows.writer_schema, list(rows)
print(rows == t.slice(0, 20_000).to_pylist())
fastavro.writer(open('theirs.avro', 'wb'), schema, rows, codec='deflate')
nested = {'type': 'record', 'name': 'r', 'fields': [{'name': 'tags', 'type': {'type': 'array', 'items': 'string'}},
    {'name': 'kind', 'type': {'type': 'enum', 'name': 'k', 'symbols': ['A', 'B']}}, {'name': 'id', 'type': {'type': 'string', 'logicalType': 'uuid'}}]}
fastavro.writer(open('nested.avro', 'wb'), nested, [{'tags': ['a'], 'kind': 'B', 'id': '00000000-0000-0000-0000-0000000000ff'}])";
    assert_eq!(dir.python_for_files(&format!("{TABLE}{again}")).unwrap(), "True");
    assert_eq!(dir.csv("theirs.avro"), dir.csv("t.parquet"));
    assert_eq!(dir.csv("nested.avro"), "tags,kind,id\n\"[\"\"a\"\"]\",B,00000000-0000-0000-0000-0000000000ff\n");
}
