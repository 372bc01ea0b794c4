//! Files that arrive: each once, whole, and as its flag file says.

use std::time::{Duration, SystemTime};

use crate::support::{Database, Dir};

fn project(dir: &Dir, to: &str, flow: &str) {
    dir.write("towpath.yaml", format!("connections:\n  dw: {to}\nflows:\n  f: {{to: dw.t, {flow}}}"));
}

fn rows(dir: &Dir) -> String {
    dir.query("select id, v from dw.t order by 1, 2").replace('\n', " ")
}

/// With pitfall 72.
#[test]
fn each_file_loads_once_and_a_changed_one_replaces_its_rows() {
    let servers: Vec<_> =
        ["POSTGRES", "MYSQL"].into_iter().filter_map(Database::on).map(|database| database.url()).collect();
    for to in servers.iter().map(String::as_str).chain(["lake", "'sqlite:t.db'", "{url: out, format: csv}"]) {
        let dir = Dir::new();
        project(&dir, to, "from: in/*.csv, settle: 0s");
        dir.write("in/b's.csv", "id,v\n1,a\n2,a\n").write("in/c.csv", "id,v\n3,a\n");
        ["staged", "after-commit"].iter().for_each(|failpoint| dir.killed_at(failpoint, "run"));
        assert!(dir.ok("run").err.contains("0 rows"));
        dir.write("in/a.csv", "id,v\n4,a\n").write("in/c.csv", "id,v\n3,a\n");
        let late = std::fs::File::options().write(true).open(dir.path("in/a.csv")).unwrap();
        late.set_modified(SystemTime::now() - Duration::from_secs(86_400)).unwrap();
        assert!(dir.ok("run").err.contains("1 row in"));
        dir.write("in/b's.csv", "id,v\n2,changed\n").ok("run");
        assert_eq!(rows(&dir), "2,changed 3,a 4,a", "{to}");
        dir.ok("verify");
        std::fs::remove_file(dir.path("in/c.csv")).unwrap();
        dir.ok("run --full-refresh");
        assert_eq!(dir.query("select _file from dw.t order by id").replace('\n', " "), "b's.csv c.csv a.csv", "{to}");
    }
}

#[test]
fn with_a_key_the_last_file_wins_however_they_are_batched() {
    let servers: Vec<_> =
        ["POSTGRES", "MYSQL"].into_iter().filter_map(Database::on).map(|database| database.url()).collect();
    for to in servers.iter().map(String::as_str).chain(["lake", "'sqlite:t.db'"]) {
        let dir = Dir::new();
        project(&dir, to, "from: in/*.csv, key: id, settle: 0s");
        dir.write("in/1.csv", "id,v\n1,a\n2,a\n3,a\n")
            .write("in/2.csv", "id,v\n2,b\n")
            .write("in/3.csv", "id,v\n2,c\n4,c\n")
            .ok("run");
        assert_eq!(rows(&dir), "1,a 2,c 3,a 4,c");
        dir.write("in/3.csv", "id,v\n2,d\n5,d\n").ok("run");
        assert_eq!(rows(&dir), "1,a 2,d 3,a 5,d");
        dir.write("in/4.csv", "id,v\n6,a\n6,b\n").fails(
            "run",
            1,
            &[if to == "lake" { "4.csv has more than one row" } else { "id" }],
        );
    }
}

#[test]
fn files_of_one_name_on_other_days_or_in_other_flows_are_other_files() {
    for from in ["'in/{date}/*.csv'", "'in/{date}/s.csv', load: append"] {
        let dir = Dir::new();
        project(&dir, "lake", &format!("from: {from}, settle: 0s"));
        dir.write("in/2026-01-01/s.csv", "id,v\n1,a\n").write("in/2026-01-02/s.csv", "id,v\n1,a\n");
        (0..2).for_each(|_| _ = dir.ok("run --from 2026-01-01 --to 2026-01-02"));
        assert_eq!(dir.query("select _file from dw.t order by 1"), "2026-01-01/s.csv\n2026-01-02/s.csv");
    }
    let dir = Dir::new();
    project(&dir, "lake", "from: a/*.csv, settle: 0s");
    dir.write("a/s.csv", "id,v\n1,a\n").write("b/s.csv", "id,v\n2,b\n").ok("run");
    project(&dir, "lake", "from: a/*.csv, settle: 0s}\n  g: {to: dw.t, from: b/*.csv, settle: 0s");
    dir.ok("run");
    dir.write("a/s.csv", "id,v\n1,changed\n").ok("run");
    assert_eq!(rows(&dir), "1,changed 2,b");
    project(&dir, "lake", "from: a/*.csv, archive: done}\n  g: {to: dw.u, from: a/*.csv");
    dir.fails("run f", 2, &["the flow g reads too"]);
}

#[test]
fn a_replacing_load_takes_every_flagged_file_and_no_stale_flag() {
    let dir = Dir::new();
    project(&dir, "lake", "from: in/*.csv, flag_file: '{stem}.ok', load: replace");
    dir.write("in/a.csv", "id,v\n1,a\n")
        .write("in/a.ok", "rows=2")
        .write("in/b.csv", "id,v\n2,b\n")
        .write("in/b.ok", "");
    dir.write("in/c.csv", "id,v\n3,c\n").fails("run", 1, &["a.csv", "number of rows is 1"]);
    dir.write("in/a.ok", "rows=1").ok("run");
    assert_eq!(rows(&dir), "1,a 2,b");
    dir.write("in/c.ok", "# sent").ok("run");
    assert_eq!(rows(&dir), "1,a 2,b 3,c");
    assert!(dir.write("in/b.csv", "id,v\n2,hal").ok("run").err.contains("no new flag file"));
    assert_eq!(rows(&dir), "1,a 2,b 3,c");
    for part in ["d", "e"] {
        dir.write(&format!("in/{part}.csv"), "id,v\n4,d\n").write(&format!("in/{part}.ok"), "date=20260101\nkind=full");
    }
    dir.fails("run", 1, &["e.csv would replace d.csv"]);
}

/// Pitfall 71.
#[test]
fn a_file_that_is_being_written_is_not_read() {
    let dir = Dir::new();
    project(&dir, "lake", "from: in/*, format: csv, settle: 1s");
    dir.write("in/a.csv", "id,v\n1,a\n").write("in/b.csv.part", "id,v\n9,").write("in/c.csv", "id,v\n2,hal");
    let (mut run, mut text) =
        (dir.command("run").stderr(std::process::Stdio::null()).spawn().unwrap(), "id,v\n2,hal".to_owned());
    while run.try_wait().unwrap().is_none() {
        text.push('f');
        dir.write("in/c.csv", &text);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(rows(&dir), "1,a");
    dir.write("in/c.csv", "id,v\n2,half\n");
    let held = dir.held_at("batch-written", "run", || _ = dir.write("in/c.csv", "id,v\n2,half\n3,rest\n"));
    assert!(held.code == Some(1) && held.err.contains("changed while it was read"), "{}", held.err);
    dir.ok("run");
    assert_eq!(rows(&dir), "1,a 2,half 3,rest");
}

#[test]
fn loaded_files_go_to_the_archive_even_after_a_kill() {
    let dir = Dir::new();
    project(&dir, "lake", "from: in/*.csv, archive: done, settle: 0s");
    dir.fails("run", 1, &["there is no folder in"]);
    dir.write("in/a.csv", "id,v\n1,a\n").killed_at("after-commit", "run");
    dir.ok("run");
    dir.ok("check");
    dir.write("in/a.csv", "id,v\n1,b\n").ok("run");
    assert_eq!((rows(&dir), dir.list("in"), dir.list("in/done").len()), ("1,b".to_owned(), vec!["done".to_owned()], 2));
}

#[test]
fn a_table_with_rows_of_unknown_files_is_not_appended_to_by_default() {
    let dir = Dir::new();
    project(&dir, "lake", "from: in/*.csv, load: replace");
    dir.write("in/a.csv", "id,v\n1,a\n").ok("run");
    project(&dir, "lake", "from: in/*.csv, settle: 0s");
    dir.fails("run", 2, &["no record of the files", "load: replace"]);
}

#[test]
fn a_flag_file_is_checked_and_decides_the_load() {
    let dir = Dir::new();
    project(&dir, "'sqlite:t.db'", "from: 'in/t_{yyyymmdd}.csv', flag_file: '{stem}.flg', key: id, wait: 1s");
    dir.write("in/t_20260101.csv", "id,v\n1,a\n2,a\n").fails(
        "run --date 2026-01-01",
        1,
        &["no flag file yet", "wait of 1s"],
    );
    for (flag, complaint) in [
        ("size=12", "size is 13"),
        ("rows=3", "number of rows is 2"),
        ("date=2026-01-02", "business date"),
        ("file=u.csv", "name"),
        (&format!("md5={}", "0".repeat(32)), "MD5"),
        ("row=2", "unknown key"),
    ] {
        dir.write("in/t_20260101.flg", flag).fails("run --date 2026-01-01", 1, &[complaint]);
    }
    dir.write("in/t_20260101.flg", "t_20260101.csv 13 2 20260101 F");
    dir.write("in/t_20260102.csv", "id,v\n2,b\n")
        .write("in/t_20260102.flg", "kind=incremental\ndate=20260102")
        .ok("run --from 2026-01-01 --to 2026-01-02");
    assert_eq!(rows(&dir), "1,a 2,b");
    dir.write("in/t_20260103.csv", "id,v\n3,c\n")
        .write("in/t_20260103.flg", "kind=full\ndate=20260103")
        .ok("run --from 2026-01-01 --to 2026-01-03");
    assert_eq!(rows(&dir), "3,c");
    dir.write("in/t_20260102.csv", "id,v\n2,late\n").write("in/t_20260102.flg", "date=20260102").fails(
        "run --date 2026-01-02",
        1,
        &["has later data"],
    );
}

#[test]
fn a_receiver_waits_for_the_flag_that_a_sender_writes_last() {
    let (sender, receiver) = (Dir::new(), Dir::new());
    let file = format!("'{}/t.csv.gz', flag_file: '{{name}}.ok'", receiver.path("in").display());
    sender
        .write("t.csv", "id,v\n1,a\n")
        .write("towpath.yaml", format!("flows:\n  f: {{select: \"select * from 't.csv'\", to: {file}}}"));
    project(&receiver, "lake", &format!("from: {file}, wait: 2m"));
    sender.ok("run --date 2026-01-01");
    let flag = receiver.read("in/t.csv.gz.ok");
    assert!(
        flag.starts_with("file=t.csv.gz\nsize=")
            && flag.contains("\nrows=1\nsha256=")
            && flag.ends_with("date=2026-01-01\nkind=full\n"),
        "{flag}"
    );
    // Yesterday's pair is still there when the wait begins.
    let mut waiting = receiver.command("run --date 2026-01-02").stderr(std::process::Stdio::null()).spawn().unwrap();
    sender.write("t.csv", "id,v\n2,b\n").killed_at("after-commit", "run --date 2026-01-02");
    assert!(!receiver.path("in/t.csv.gz.ok").exists());
    sender.ok("run --date 2026-01-02");
    assert!(waiting.wait().unwrap().success());
    assert_eq!(rows(&receiver), "2,b");
}
