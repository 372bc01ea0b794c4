use crate::support::{Dir, people};

#[test]
fn every_format_goes_in_every_archive() {
    let dir = Dir::new();
    dir.write("t.csv", people(0..3, "名"));
    for format in ["csv", "jsonl", "xml", "xlsx", "dbf", "orc", "avro", "parquet"] {
        for ending in ["gz", "bz2", "zst", "zip"] {
            dir.ok(&format!("copy t.csv out.{format}.{ending}"));
            assert_eq!(dir.csv(&format!("out.{format}.{ending}")), people(0..3, "名"), "{format}.{ending}");
        }
    }
    dir.write("more.csv", people(3..20_000, "名"));
    ["bz2", "zip"].iter().for_each(|ending| _ = dir.ok(&format!("copy more.csv out.csv.{ending} --load append")));
    let read = "import bz2, zipfile\nprint(bz2.open('out.csv.bz2').read() == zipfile.ZipFile('out.csv.zip').read('out.csv'), len(bz2.open('out.csv.bz2').readlines()))";
    assert_eq!(need!(dir.python_for_files(read)), "True 20001");
}

#[test]
fn a_zip_of_several_files_needs_a_member() {
    let dir = Dir::new();
    need!(dir.python_for_files(
        "import zipfile
with zipfile.ZipFile('t.zip', 'w') as z:
    for name, text in {'../../a.csv': 'id\\n1\\n', 'in/b.csv': 'id\\n2\\n', 'c.json': '{}', '__MACOSX/in/._b.csv': 'x'}.items(): z.writestr(name, text)"
    ));
    dir.fails("copy t.zip -", 1, &["a.csv, c.json, in/b.csv", "member"]);
    assert_eq!(dir.csv("t.zip --member *.csv"), "id\n1\n2\n");
    dir.write("u.csv", "id\n3\n").fails("copy u.csv t.zip --load replace", 1, &["would lose its other files"]);
}

#[test]
fn an_archive_that_inflates_past_its_limit_is_refused() {
    let dir = Dir::new();
    need!(dir.python_for_files(
        "import zipfile, zstandard
zeros = bytes(260 << 20)
open('t.orc.zst', 'wb').write(zstandard.compress(zeros))
with zipfile.ZipFile('t.xlsx', 'w', zipfile.ZIP_DEFLATED) as z: z.writestr('xl/sharedStrings.xml', zeros)"
    ));
    for name in ["t.orc.zst", "t.xlsx"] {
        dir.fails(&format!("copy {name} -"), 1, &["inflates to over 500 times", "max_inflation"]);
    }
    dir.fails("copy t.orc.zst - --max-inflation 100000", 1, &["cannot be read"]);
}
