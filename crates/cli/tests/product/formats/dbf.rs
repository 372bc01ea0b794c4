use crate::support::Dir;

#[test]
fn dbase_and_foxpro_tables_read_with_their_memos() {
    let dir = Dir::new();
    need!(dir.python_for_files(
        "import dbf
t = dbf.Table('a.dbf', 'name C(6); sum N(18,2); day D; ok L; note M', codepage='cp936').open(dbf.READ_WRITE)
t.append(('张三丰', 1.5, dt.date(2026, 1, 31), True, '长' * 600))
t.append(('gone', 0, None, None, ''))
t.append(('', None, None, None, ''))
dbf.delete(t[1]); t.close()
data = open('a.dbf', 'rb').read().replace(b'              1.50', b'999999999999999.99'); open('a.dbf', 'wb').write(data)
t = dbf.Table('b.dbf', 'id I; price Y; at T; x B; n N(5,0) null; note M', dbf_type='vfp', codepage='cp1252').open(dbf.READ_WRITE)
t.append((-7, decimal.Decimal('12.3456'), dt.datetime(2026, 1, 31, 13, 5, 1), 0.1, dbf.Null, 'café')); t.close()"
    ));
    assert_eq!(
        dir.query("select \"NAME\", \"SUM\", \"DAY\", \"OK\", length(\"NOTE\") from 'a.dbf' limit 1"),
        "张三丰,999999999999999.99,2026-01-31,true,600"
    );
    assert!(dir.ok("copy a.dbf a.parquet").err.contains("records marked as deleted skipped: 1"));
    assert_eq!(dir.csv("b.dbf"), "ID,PRICE,AT,X,N,NOTE\n-7,12.3456,2026-01-31 13:05:01,0.1,,café\n");
    std::fs::remove_file(dir.path("a.dbt")).unwrap();
    dir.fails("copy a.dbf -", 1, &["no .dbt or .fpt"]);
}

/// Pitfall 69.
#[test]
fn a_missing_code_page_is_never_guessed() {
    let dir = Dir::new();
    let rows = "id,name,sum,day\n1,张三丰,-2.50,2026-01-31\n22,a,,\n";
    dir.write("t.csv", rows).ok("copy t.csv t.dbf --to-encoding gbk");
    assert_eq!(dir.csv("t.dbf"), rows);
    let read =
        "import dbfread\nt = dbfread.DBF('t.dbf')\nprint([f.length for f in t.fields], [list(r.values()) for r in t])";
    assert_eq!(
        need!(dir.python_for_files(read)),
        "[2, 6, 5, 8] [[1, '张三丰', -2.5, datetime.date(2026, 1, 31)], [22, 'a', None, None]]"
    );

    let mut bytes = std::fs::read(dir.path("t.dbf")).unwrap();
    bytes[29] = 0;
    dir.write("t.dbf", bytes).fails("copy t.dbf -", 1, &["not valid UTF-8", "encoding"]);
    assert_eq!(dir.csv("t.dbf --encoding gbk"), rows);
    assert_eq!(dir.write("t.cpg", "936").csv("t.dbf"), rows);
}

#[test]
fn what_dbf_cannot_hold_is_refused() {
    let dir = Dir::new();
    dir.write("a.csv", "a_very_long_name\n1\n").fails("copy a.csv a.dbf", 1, &["a_very_long_name", "10 bytes"]);
    dir.write("b.csv", format!("note\n{}\n", "长".repeat(85))).fails("copy b.csv b.dbf", 1, &["254 bytes"]);
}

#[test]
fn what_we_write_is_read_in_its_encoding() {
    let (dir, rows) = (Dir::new(), "city\n北京\n");
    dir.write("t.csv", rows).write("a.cpg", "936").ok("copy t.csv a.dbf");
    dir.ok("copy t.csv b.dbf --to-encoding gb18030");
    assert_eq!([dir.csv("a.dbf"), dir.csv("b.dbf")], [rows; 2]);
    dir.fails("copy t.csv a.dbf --load replace --to-encoding utf-8", 1, &["says GBK"]);
}
