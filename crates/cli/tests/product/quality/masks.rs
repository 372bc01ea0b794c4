//! A masked value is nowhere in clear.

use std::path::Path;

use crate::capture::Site;

const SECRET: &str = "9876543";

fn files_with_secret(folder: &Path) -> Vec<String> {
    let of_entry = |path: std::path::PathBuf| match std::fs::read(&path) {
        Err(_) => files_with_secret(&path),
        Ok(bytes) => Vec::from_iter(
            bytes
                .windows(SECRET.len())
                .any(|part| part == SECRET.as_bytes())
                .then(|| path.file_name().unwrap().display().to_string()),
        ),
    };
    std::fs::read_dir(folder).unwrap().flat_map(|entry| of_entry(entry.unwrap().path())).collect()
}

#[track_caller]
fn says_nothing(site: &Site, line: &str, code: i32) -> String {
    let output = site.dir.fails(line, code, &[]);
    let said = output.out + &output.err;
    assert!(!said.contains(SECRET), "{line}\n{said}");
    said
}

#[test]
fn whatever_goes_wrong_with_a_file() {
    let site = Site::new("SQLITE", "jsonl").unwrap();
    let rows = format!(
        "phone,card,v\n{SECRET}1,{SECRET}1,1\n{SECRET}2,{SECRET}x,1\n{SECRET}3,{SECRET}3,-1\n{SECRET}4,{SECRET}4\n{SECRET}5,{SECRET}5,200\n{SECRET}5,{SECRET}6,1\n"
    );
    let columns = "columns: {phone: {mask: {hash: k}}, card: {type: int, mask: {keep_last: 2}}}";
    let checks = |action| {
        format!(
            "checks: [{{assert: v > 0 and card > 0, else: {action}}}, {{assert: v < 100, else: warn}}, {{column: phone, pattern: '.*1', else: warn}}, {{unique: card}}]"
        )
    };
    for (settings, code) in [
        (checks("stop"), 1),
        (format!("on_error: reject, key: phone, {}", checks("reject")), 1),
        ("on_error: reject, select: 'select phone, cast(card as bigint) as card, v from input'".to_owned(), 1),
        ("on_error: reject, select: 'select * from input', dedup: {by: phone}".to_owned(), 0),
        (format!("on_error: reject, {}", checks("reject")), 0),
    ] {
        super::with_csv(&site, &rows, &format!("{columns}, {settings}"));
        says_nothing(&site, "run", code);
    }
    says_nothing(&site, "verify", 0);
    says_nothing(&site, "errors --json", 0);
    assert!(
        says_nothing(&site, "errors --rejected --format jsonl", 0).contains(r#"{"phone":"***","card":"***","v":-1}"#)
    );

    // The failures involve `card`, but not `phone`.
    site.dir.fails("replay f --id f-2-2 --set v=3", 1, &["`card` is masked"]);
    says_nothing(&site, &format!("replay f --id f-2-2 --set v=3 --set card={SECRET}3"), 0);
    let replayed = site.rows("select phone, card from t where v = 3");
    super::with_csv(&site, &rows.replace(",-1", ",3"), &format!("{columns}, on_error: reject")).dir.ok("run");
    assert_eq!((site.rows("select phone, card from t where v = 3"), &replayed[64..]), (replayed.clone(), "|******33"));
    assert_eq!(files_with_secret(&site.dir.path("")), ["in.csv"]);
}

#[test]
fn a_key_that_is_captured() {
    let site = Site::new("SQLITE", "jsonl").unwrap();
    site.write(&format!("create table t (id integer primary key, v int); insert into t values ({SECRET}1, 1), ({SECRET}2, 2), ({SECRET}3, -3)"));
    site.flow(
        "capture: trigger, snapshot_rows: 1, columns: {id: {mask: {hash: k}}}, checks: [{assert: v > 0, else: reject}]",
    );
    says_nothing(&site, "run", 0);
    site.write(&format!("delete from t where v = 1; update t set v = 5, id = {SECRET}9 where v = 2"));
    says_nothing(&site, "run", 0);
    assert_eq!(site.rows("select length(id), v from t"), "64|5");
    says_nothing(&site, "verify", 0);
    assert_eq!(files_with_secret(&site.dir.path("")), [""; 0]);
    site.flow("capture: trigger, columns: {id: redact}").dir.fails("run", 2, &["must keep a key"]);
}

#[test]
fn a_change_of_masks_leaves_nothing_stale() {
    let (site, rows) = (super::lake(), format!("id,phone,v\n1,p{SECRET},1\n2,p{SECRET},-1\n"));
    let flow = |settings: &str| {
        super::with_csv(&site, &rows, &format!("key: id, checks: [{{assert: v > 0, else: reject}}], {settings}"))
    };
    flow("load: upsert").run();
    flow("load: upsert, columns: {phone: redact}").dir.fails("run", 2, &["before `phone` was masked"]);
    flow("load: upsert, columns: {id: {sql: id + 5}}").dir.fails("run", 2, &["under other keys"]);
    flow("load: upsert, missing: delete, columns: {phone: {mask: redact, rename: hidden}}").dir.fails(
        "run",
        2,
        &["stay in clear"],
    );
    flow("load: upsert, missing: delete, columns: {phone: {assert: value = '' or value is NULL, else: warn, mask: {hash: a}}}").run();
    says_nothing(&site, "errors --json", 0);
    for columns in ["{}", "{phone: {mask: {hash: b}}}", "{pre: {sql: 'left(phone, 1)'}, phone: {mask: {hash: a}}}"] {
        flow(&format!("load: upsert, columns: {columns}")).dir.fails(
            "replay f --id f-2-1 --set v=1",
            1,
            &["give it again"],
        );
    }
    site.write("create table t (id integer primary key)")
        .flow("capture: {serial: id}, columns: {id: {mask: {hash: a}}}");
    site.dir.fails("check", 2, &["the checkpoint would have"]);
}
