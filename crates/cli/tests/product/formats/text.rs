use crate::support::Dir;

const AWKWARD: &str = "id,note\n1,\"a\nb\rc\td\u{1}e\\f\"\n2,\n3,\"\"\n4,\\N\n5,a|\n6,\"x|+|\"\"y\"\"\"\n";

#[test]
fn any_separator_carries_any_value() {
    let dir = Dir::new();
    dir.write("t.csv", AWKWARD);
    for flags in [
        "--separator |+|",
        "--separator || --null-marker NULL",
        r"--separator \001 --escapes --null-marker \N",
        "--separator ， --escapes --quotes true",
    ] {
        dir.ok("copy t.csv t.parquet --load replace");
        dir.ok(&format!("copy t.parquet t.dat --load replace {flags}"));
        assert_eq!(dir.csv(&format!("t.dat {flags}")), AWKWARD, "{flags}");
    }
}

/// Pitfall 61.
#[test]
fn a_line_break_is_escaped_or_refused() {
    let dir = Dir::new();
    dir.write("t.csv", AWKWARD).ok("copy t.csv t.parquet");
    dir.ok(r"copy t.parquet t.txt --separator \x01 --escapes --null-marker \N --header false");
    assert_eq!(
        dir.read("t.txt"),
        "1\u{1}a\\nb\\rc\td\\\u{1}e\\\\f\n2\u{1}\\N\n3\u{1}\n4\u{1}\\\\N\n5\u{1}a|\n6\u{1}x|+|\"y\"\n"
    );
    dir.fails(
        r"copy t.parquet u.txt --separator || --quotes false --null-marker \N",
        1,
        &["3 rows", "line break", "taken for NULL"],
    );
}

#[test]
fn a_file_with_no_header_takes_names() {
    let dir = Dir::new();
    dir.write("t.txt", "1\u{1}a\n\\N\u{1}\\N\n3\u{1}\n");
    assert_eq!(dir.csv(r"t.txt --names id,name --null-marker \N"), "id,name\n1,a\n,\n3,\"\"\n");
}

/// Pitfall 65, with a separator of two bytes.
#[test]
fn a_character_is_never_taken_for_a_separator() {
    let dir = Dir::new();
    dir.write("t.dat", b"a||b\n\x81\x7C||\x81\x5C\n");
    assert_eq!(dir.csv("t.dat --separator || --escapes --encoding gbk"), "a,b\n亅,乗\n");
}

#[test]
fn fixed_widths_count_bytes_or_characters() {
    let dir = Dir::new();
    let rows = "id,name,sum\n007,张三,12.50\n8,ab,\n";
    dir.write("bytes.txt", b"007\xD5\xC5\xC8\xFD   12.50\r\n  8ab\r\n")
        .write("chars.txt", "007张三     12.50\n  8ab\n\x1a");
    assert_eq!(dir.csv("bytes.txt --widths 3,6,6 --names id,name,sum --encoding gbk"), rows);
    assert_eq!(dir.csv("chars.txt --widths 3,6,6 --names id,name,sum"), rows);
    dir.fails(
        "copy bytes.txt - --widths 3,3,9 --names id,name,sum --encoding gbk",
        1,
        &["line 1", "inside a character"],
    );
    dir.fails(
        "copy bytes.txt - --widths 3,6,4 --names id,name,sum --encoding gbk --width-unit bytes",
        1,
        &["longer than the widths"],
    );
    dir.write("short.txt", "007张三\n").fails(
        "copy short.txt - --widths 3,6,6 --names id,name,sum",
        1,
        &["width_unit"],
    );

    dir.write("t.csv", rows).ok("copy t.csv out.txt --to-widths 3,6,6 --to-encoding gbk");
    assert_eq!(
        std::fs::read(dir.path("out.txt")).unwrap(),
        b"id name  sum   \n007\xD5\xC5\xC8\xFD   12.50\n8  ab          \n"
    );
    assert_eq!(dir.csv("out.txt --widths 3,6,6 --encoding gbk"), rows);
    dir.fails("copy t.csv narrow.txt --to-widths 3,5,6", 1, &["'张三' is wider than its field of 5"]);
}
