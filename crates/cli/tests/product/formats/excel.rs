use std::process::Command;

use crate::support::{Dir, provided};

/// Runs Python on `s`, the first sheet of the new workbook `w`, and saves that.
fn workbook(dir: &Dir, name: &str, code: &str) -> Option<String> {
    dir.python_for_files(&format!("import openpyxl\nw = openpyxl.Workbook(); s = w.active\n{code}\nw.save('{name}')"))
}

const REPORT: &str = "s.append(['2026年1月销售报表']); s.merge_cells('A1:D1')
s.append(['单位：元', None, None, '日期：1月31日'])
s.append(['地区', '销售', None, '日期']); s.append([None, '数量', '金额'])
s.append(['华北', 3, 10.5, dt.date(2026, 1, 30)]); s.append([None, '4', 0.25, dt.date(2026, 1, 31)])
for span in 'A3:A4', 'B3:C3', 'D3:D4', 'A5:A6': s.merge_cells(span)
w.create_sheet('Codes').append(['code', 'at']); w['Codes'].append(['00731', dt.time(13, 5)]); w['Codes'].append(['12', dt.time(0, 0, 1)])";

const REPORT_ROWS: &str = "地区,销售_数量,销售_金额,日期\n华北,3,10.50,2026-01-30\n华北,4,0.25,2026-01-31\n";

#[test]
fn a_title_merged_cells_and_sheets() {
    let dir = Dir::new();
    need!(workbook(&dir, "t.xlsx", REPORT));
    let read = dir.ok("copy t.xlsx -");
    assert_eq!(read.out, REPORT_ROWS);
    assert!(read.err.contains("skipped 2 rows above") && read.err.contains("Sheet, Codes"), "{}", read.err);
    assert_eq!(dir.csv("t.xlsx --sheet codes"), "code,at\n00731,13:05:00\n12,00:00:01\n");
    dir.fails("copy t.xlsx - --sheet none", 1, &["no sheet `none`", "Sheet, Codes"]);
    dir.write("u.csv", "a\n1\n").fails("copy u.csv t.xlsx --load replace", 1, &["would lose its other sheets"]);
}

/// Pitfalls 66 and 67.
#[test]
fn dates_are_the_same_in_every_system_and_format() {
    let dir = Dir::new();
    let fill = "s.append(['day', 'at']); s.append([dt.date(2023, 10, 1), dt.datetime(2023, 10, 1, 13, 5, 59, 123000)])";
    need!(workbook(&dir, "a.xlsx", &format!("{fill}; s.append([dt.date(1900, 2, 10)])")));
    workbook(&dir, "b.xlsx", &format!("w.epoch = openpyxl.utils.datetime.CALENDAR_MAC_1904\n{fill}"));
    let rows = "day,at\n2023-10-01,2023-10-01 13:05:59.123\n";
    assert_eq!([dir.csv("a.xlsx"), dir.csv("b.xlsx")], [format!("{rows}1900-02-10,\n"), rows.to_owned()]);

    let formats = "s.append(['day'])
for row, id in enumerate([27, 28, 29, 30, 31, 36, 50, 51, 52, 53, 54, 57, 58], 2):
    s.cell(row, 1, 45200).number_format = '0'; s.cell(row, 1)._style.numFmtId = id";
    workbook(&dir, "c.xlsx", formats);
    assert_eq!(dir.csv("c.xlsx"), format!("day\n{}", "2023-10-01\n".repeat(13)));
}

/// Pitfall 68.
#[test]
fn long_numbers_are_plain_digits_or_flagged() {
    let dir = Dir::new();
    need!(workbook(&dir, "a.xlsx", "s.append(['id']); s.append([123456789012]); s.append([1.10101199003071e17])"));
    let read = dir.ok("copy a.xlsx -");
    assert_eq!(read.out, "id\n123456789012\n110101199003071000\n");
    assert!(read.err.contains("numbers of over 15 digits"), "{}", read.err);
    workbook(&dir, "b.xlsx", "s.append(['id']); s.append([110101199003071234])");
    dir.fails("copy b.xlsx -", 1, &["line 2", "store it as text"]);
}

#[test]
fn errors_and_formulas_with_no_result_are_bad_rows() {
    let dir = Dir::new();
    need!(workbook(&dir, "t.xlsx", "for row in ['id', 'n'], [1, '#N/A'], [2, '=1+1'], [3, 5]: s.append(row)"));
    dir.fails("copy t.xlsx -", 1, &["2 rows", "#N/A", "formula"]);
    dir.fails("copy t.xlsx - --null-marker #N/A", 1, &["1 row"]);
}

#[test]
fn late_values_widen_and_no_row_is_taken_for_the_header() {
    let dir = Dir::new();
    need!(workbook(
        &dir,
        "t.xlsx",
        "s.append(['id', 'n'])\nfor i in range(1500): s.append([i, 1])\ns.append(['x', 0.1 + 0.2, 'late'])"
    ));
    dir.ok("copy t.xlsx t.parquet");
    assert_eq!(dir.query("select count(*), max(id), min(n), max(column_3) from 't.parquet'"), "1501,x,0.3,late");
    workbook(&dir, "bare.xlsx", "s.append(['a', 1]); s.append(['b', 2])");
    dir.fails("copy bare.xlsx -", 1, &["looks like data"]);
    assert_eq!(dir.csv("bare.xlsx --names k,v"), "k,v\na,1\nb,2\n");
}

#[test]
fn text_among_numbers_is_a_number_or_is_named() {
    let dir = Dir::new();
    need!(workbook(&dir, "t.xlsx", "for row in ['a', 'b'], ['1,234.5', 'n/a'], [7.25, 1]: s.append(row)"));
    let read = dir.ok("copy t.xlsx -");
    assert!(
        read.out == "a,b\n1234.50,n/a\n7.25,1\n" && read.err.contains("`b` stays text, as it holds 'n/a'"),
        "{}{}",
        read.out,
        read.err
    );
}

const WRITTEN: &str = "id,note,sum,day,at,ok\n123456789012,=1+1,0.10,2026-01-31,2026-01-31 13:05:00.5,true\n\
    110101199003071234,007,-1234567.89,1899-01-01,2026-01-31 13:05:00.000001,\n";

#[test]
fn what_we_write_is_exact_and_never_a_formula() {
    let dir = Dir::new();
    dir.write("t.csv", WRITTEN).ok("copy t.csv t.xlsx --sheet 订单");
    assert_eq!(dir.csv("t.xlsx"), WRITTEN);
    dir.fails("copy t.csv t.xls", 2, &["only .xlsx"]);
    dir.write("long.csv", format!("a\n{}\n", "x".repeat(32_768))).fails("copy long.csv long.xlsx", 1, &["32,767"]);
    let read = "import openpyxl\ns = openpyxl.load_workbook('t.xlsx')['订单']\nprint([''.join(c.data_type for c in r) for r in s.rows], s['B2'].value, s['E2'].value)";
    assert_eq!(need!(dir.python_for_files(read)), "['ssssss', 'nsnddb', 'ssnssn'] =1+1 2026-01-31 13:05:00.500000");
}

#[test]
fn libreoffice_reads_ours_and_we_read_its() {
    let (dir, office) = (Dir::new(), need!(provided("OFFICE")));
    let convert = |to: &str, files: &[&str]| {
        let profile = format!("-env:UserInstallation=file://{}", dir.path("profile").display());
        let mut command = Command::new(&office);
        command
            .args([&profile, "--headless", "--convert-to", to, "--outdir", "out"])
            .args(files)
            .env_remove("LD_LIBRARY_PATH");
        assert!(command.current_dir(dir.path("")).output().unwrap().status.success());
    };
    need!(workbook(&dir, "report.xlsx", REPORT));
    for ending in ["xlsx", "xls", "ods"] {
        convert(ending, &["report.xlsx"]);
        assert_eq!(dir.csv(&format!("out/report.{ending}")), REPORT_ROWS, "{ending}");
        assert_eq!(
            dir.csv(&format!("out/report.{ending} --sheet Codes")),
            "code,at\n00731,13:05:00\n12,00:00:01\n",
            "{ending}"
        );
    }
    dir.write("t.csv", WRITTEN).ok("copy t.csv ours.xlsx");
    convert("csv", &["ours.xlsx"]);
    let shown = dir.read("out/ours.csv");
    assert!(
        shown.contains("123456789012,=1+1,0.1,2026-01-31,2026-01-31 13:05:0")
            && shown.contains("110101199003071234,007,-1234567.89,1899-01-01"),
        "{shown}"
    );
}

#[test]
fn a_header_that_is_in_doubt_is_asked_for() {
    let dir = Dir::new();
    for (rows, more, complaint) in [
        ("['姓名', '地址'], ['张', '北京', '朝阳'], ['李', '上海', '浦东']", "s.merge_cells('B1:C1')", "header_rows"),
        ("[None, 'city', 'phone'], ['a', 'x', '010-1'], ['b', 'y', 138]", "", "row 1 or in row 2"),
        ("['报表'], ['地区', 2024, 2025], ['华北', 1, 2]", "", "row 1 or in row 2"),
        ("[dt.date(2026, 1, 1), 'a'], [dt.date(2026, 1, 2), 'b']", "", "looks like data"),
    ] {
        need!(workbook(&dir, "t.xlsx", &format!("for row in {rows}: s.append(row)\n{more}")));
        dir.fails("copy t.xlsx -", 1, &[complaint]);
    }
}

#[test]
fn what_is_not_rows_is_never_written_over() {
    let dir = Dir::new();
    need!(workbook(&dir, "t.xlsx", "s.append(['a']); s.append([1])"));
    dir.write("u.csv", "a\n1\n").fails("copy u.csv t.xlsx --load append", 1, &["its own layout"]);
    workbook(
        &dir,
        "two.xlsx",
        "w.create_sheet('b')\nw.save('two.xlsx'); import gzip; open('two.xlsx.gz', 'wb').write(gzip.compress(open('two.xlsx', 'rb').read()))",
    );
    dir.fails("copy u.csv two.xlsx.gz --load replace", 1, &["its other sheets"]);
}
