//! A dimension that reads its source whole.

use super::{day, versions};
use crate::capture::Site;

fn dimension<'a>(site: &'a Site, flow: &str, settings: &str) -> &'a Site {
    site.write("create table if not exists c (id int, city varchar(9), name varchar(9), at datetime)");
    site.flows(&format!("c: {{from: s.c, to: d.dim_c, key: id, {flow} load: {{dimension: {{{settings}}}}}}}"))
}

/// Makes these the source's rows.
fn has<'a>(site: &'a Site, rows: &str) -> &'a Site {
    site.write(&format!("delete from c; insert into c values {rows}"))
}

/// 52
fn a_key_that_comes_twice_stops_the_run_unless_there_is_an_order(site: Site) {
    has(
        dimension(&site, "", "track: city"),
        "(8, 'A', 'x', '2026-05-02'), (8, 'B', 'x', '2026-05-01'), (9, 'A', 'x', null)",
    );
    site.dir.fails("run", 1, &["more than one row for 1 key", "id = 8: 2 rows", "`order`"]);
    dimension(&site, "", "track: city, order: at").on(3);
    assert_eq!(versions(&site, "city"), "A,3, A,3,");
}

fn a_second_row_is_noticed_though_the_first_is_as_stored(site: Site) {
    has(dimension(&site, "", "track: city"), "(1, 'A', 'x', null), (2, 'A', 'x', null), (3, 'A', 'x', null)").on(1);
    has(&site, "(1, 'B', 'x', null), (2, 'A', 'x', null), (3, 'A', 'x', null)").on(2);
    // A member's old values are a change, and its unchanged twin hides nothing.
    has(&site, "(1, 'A', 'x', null), (2, 'A', 'x', null), (2, 'A', 'x', null)");
    site.dir.fails("run", 1, &["more than one row for 1 key", "id = 2: 2 rows"]);
    has(&site, "(2, 'A', 'x', null), (1, 'A', 'x', null)").on(3);
    assert_eq!(versions(&site, "city"), "A,1,2 B,2,3 A,3, A,1, A,1,3");
}

/// 52
fn of_two_runs_at_once_one_wins(site: Site) {
    has(dimension(&site, "", "track: city"), "(1, 'A', 'x', null)").on(1);
    has(&site, "(1, 'B', 'x', null)");
    let first = site
        .dir
        .held_at("staged", "run --date 2026-05-02", || _ = site.dir.fails("run", 1, &["another run is writing"]));
    assert_eq!((first.code, versions(&site, "city")), (Some(0), "A,1,2 B,2,".to_owned()));
}

/// 53
fn a_zipper_has_whole_days_and_one_open_version(site: Site) {
    has(
        dimension(&site, "", "track: city, zipper: true, names: {valid_from: start_date, valid_to: end_date, key: sk}"),
        "(1, 'A', 'x', null)",
    )
    .on(1);
    has(&site, "(1, 'B', 'x', null)");
    (3..6).for_each(|day| _ = site.on(day));
    assert_eq!(
        site.ask("select sk, city, start_date, end_date from d.dim_c order by sk"),
        "0,,1900-01-01,9999-12-31 1,A,2026-05-01,2026-05-02 2,B,2026-05-03,9999-12-31"
    );
    dimension(&site, "", "track: city").dir.fails("check", 2, &["has no `c_key`", "`names`"]);
}

/// 54, 55
fn each_return_and_each_null_is_a_version(site: Site) {
    dimension(&site, "allow_empty: true,", "track: city");
    for (day, city) in (1..).zip(["null", "'555'", "null", "", "null", "'A'", "'B'", "'A'"]) {
        site.write(&format!(
            "delete from c; insert into c select 1, {}, 'n{day}', null where {}",
            if city.is_empty() { "0" } else { city },
            !city.is_empty()
        ))
        .on(day);
    }
    assert_eq!(versions(&site, "city"), ",1,2 555,2,3 ,3,4 ,5,6 A,6,7 B,7,8 A,8,");
    assert_eq!(site.ask("select distinct name from d.dim_c where id = 1"), "n8");
}

/// 56
fn a_late_change_is_spliced_in_and_keys_stay(site: Site) {
    has(
        dimension(&site, "missing: keep,", "track: city, effective: at"),
        "(1, 'A', 'x', '2026-05-01'), (1, 'C', 'z', '2026-05-20'), (1, 'A', 'x', '2026-05-15')",
    )
    .run();
    has(&site, "(1, 'B', 'y', '2026-05-10')").run();
    assert_eq!(versions(&site, "c_key, city, name"), "1,A,z,1,10 3,B,z,10,15 4,A,z,15,20 2,C,z,20,");
}

fn a_day_that_changed_nothing_is_remembered(site: Site) {
    for missing in ["delete", "keep"] {
        has(dimension(&site, &format!("missing: {missing},"), "track: city"), "(1, 'A', 'x', null)");
        site.dir.ok("run --date 2026-05-01 --full-refresh --drop-history");
        site.on(3);
        has(&site, "(1, 'B', 'x', null)").on(2);
        assert_eq!(versions(&site, "city"), "A,1,2 B,2,3 A,3,");
    }
}

/// 57
fn a_version_never_ends_before_it_starts(site: Site) {
    let now = "(1, 'A', 'x', datetime('now', '+8 hours', '+1 minute')), (2, 'A', 'x', '2026-05-01')";
    has(dimension(&site, "", "track: city, effective: at"), now).run();
    site.write("delete from c where id = 1").run();
    let span = "select date_part('epoch', valid_to) - date_part('epoch', valid_from) between 0 and 1 from d.dim_c where id = 1";
    assert_eq!(site.ask(span), "true");
    site.write("delete from c; insert into c values (3, 'A', 'x', '2026-05-01')").run();
    has(&site, "(2, 'A', 'x', '2026-05-01')").run();
    assert_eq!(site.ask("select version, valid_to is null from d.dim_c where id = 2 order by 1"), "1,false 2,true");
    site.write("update c set city = 'B', name = 'y', at = '2026-05-05'").run();
    assert_eq!(site.ask("select city, name from d.dim_c where id = 2 and valid_to is null"), "B,y");
    site.dir.ok("verify");
}

/// 58
fn a_read_of_no_rows_closes_nothing(site: Site) {
    has(dimension(&site, "", "track: city"), "(1, 'A', 'x', null)").run();
    site.write("delete from c").dir.fails("run", 1, &["no rows", "allow_empty"]);
    has(&site, "(2, 'A', 'x', null)").flows("c: {from: s.c, to: d.dim_c}").dir.fails(
        "run",
        2,
        &["a history from `dimension`"],
    );
}

fn columns_come_and_go_and_history_stays(site: Site) {
    has(dimension(&site, "", "track: city"), "(1, 'A', 'x', null), (2, 'K', 'y', null)").on(1);
    site.write("update c set city = 'B' where id = 1").on(2);
    dimension(
        site.write("alter table c add tier int default 5; alter table c add size int default 7"),
        "",
        "track: [city, tier]",
    )
    .on(3);
    assert_eq!(versions(&site, "c_key, tier, size"), "1,,7,1,2 3,5,7,2, 2,5,7,1,");
    dimension(site.write("alter table c rename name to label; update c set tier = 6 where id = 2"), "", "track: tier")
        .dir
        .fails("run", 2, &["`city` is no longer in `track`"]);
    site.dir.ok("run --date 2026-05-04 --force");
    assert_eq!(versions(&site, "c_key, city, label"), "1,B,x,1,2 3,B,x,2, 2,K,y,1,4 4,K,y,4,");
}

fn a_bad_row_is_kept_apart_and_its_member_stays(site: Site) {
    let settings = "track: city, effective: name";
    has(dimension(&site, "", settings), "(1, 'A', '2026-05-1', null), (2, 'A', '2026-05-1', null)").run();
    has(&site, "(1, 'B', 'soon', null), (2, 'B', '2026-05-2', null), (null, 'C', '2026-05-2', null)");
    site.dir.fails("run", 1, &["2 rows do not fit", "'soon' is not a time", "it is NULL"]);
    assert!(dimension(&site, "on_error: reject,", settings).run().contains("2 rejected"));
    assert_eq!(versions(&site, "city"), "A,1, A,1,2 B,2,");
    assert_eq!(site.ask("select count(*) from d._towpath_rejects_dim_c"), "2");
}

into_each!(
    a_key_that_comes_twice_stops_the_run_unless_there_is_an_order,
    a_second_row_is_noticed_though_the_first_is_as_stored,
    of_two_runs_at_once_one_wins,
    a_zipper_has_whole_days_and_one_open_version,
    each_return_and_each_null_is_a_version,
    a_late_change_is_spliced_in_and_keys_stay,
    a_day_that_changed_nothing_is_remembered,
    a_version_never_ends_before_it_starts,
    a_read_of_no_rows_closes_nothing,
    columns_come_and_go_and_history_stays,
    a_bad_row_is_kept_apart_and_its_member_stays,
);

#[test]
fn hash_keys_are_the_same_wherever_they_are_made() {
    let keys = ["LAKE", "csv", "parquet"].map(|target| {
        let site = Site::new("SQLITE", target).unwrap();
        has(dimension(&site, "", "track: city, keys: hash"), "(1, 'A', 'x', null)").on(1);
        has(&site, "(1, 'B', 'x', null)").on(2);
        site.ask(&format!("select c_key, city, {} from d.dim_c where id = 1 order by version", day("valid_from")))
    });
    // The top 63 bits of XXH3 over `1:116:1777564800000000`, by Python's xxhash.
    assert!(keys[0].starts_with("2205418435611649533,A,1 ") && keys.iter().all(|own| *own == keys[0]), "{keys:?}");
}

#[test]
fn catching_up_does_not_take_today_for_a_past_day() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    has(dimension(&site, "", "track: city"), "(1, 'A', 'x', null)");
    assert!(site.dir.ok("run --from 2026-05-01 --to 2026-05-03").err.contains("only today's state"));
    assert_eq!(versions(&site, "city"), "A,3,");
}

#[test]
fn members_that_do_not_fit_in_memory_are_taken_in_shares() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    dimension(&site, "", "track: city")
        .write(&format!("insert into c select n, 'A', printf('%0400d', n), null from {}", Site::numbers(60_000)));
    site.dir.ok("run --memory 64MiB");
    site.write("update c set city = 'B' where id % 10 = 0; delete from c where id = 1").dir.ok("run --memory 64MiB");
    assert_eq!(site.ask("select count(*), count(distinct c_key), count(valid_to) from d.dim_c"), "66001,66001,6001");
}

#[test]
fn todays_state_is_not_written_over_a_date_that_has_passed() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    has(dimension(&site, "", "track: city"), "(1, 'A', 'x', null)").on(1);
    has(&site, "(1, 'B', 'x', null)").on(20);
    assert!(site.on(1).contains("--force"));
    assert_eq!(versions(&site, "city"), "A,1,20 B,20,");
    site.dir.fails("run --date 2262-01-01", 2, &["in the future"]);
    site.write("alter table c drop name").dir.fails("run --date 2026-05-10", 1, &["had `name`"]);

    site.run();
    let yesterday = chrono::Utc::now() + chrono::TimeDelta::hours(8 - 24);
    site.write("update c set city = 'C'").dir.ok(&format!("run --date {}", yesterday.date_naive()));
    assert_eq!(site.ask("select city from d.dim_c where id = 1 order by version"), "A B C");
}

#[test]
fn a_year_that_was_mistyped_can_be_corrected() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    has(dimension(&site, "", "track: city, effective: at"), "(1, 'A', 'x', '2026-05-01'), (1, 'B', 'x', '2262-05-02')")
        .run();
    has(&site, "(1, 'B', 'x', '2026-05-02'), (1, 'C', 'x', '2026-05-03')").run();
    assert_eq!(versions(&site, "city"), "A,1,2 B,2,3 C,3,");
}

#[test]
fn a_live_dimension_keeps_its_form() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    has(dimension(&site, "", "track: city"), "(1, 'A', 'x', null)").on(1);
    for form in ["history: true", "mini: {city: []}"] {
        dimension(&site, "", form).dir.fails("run", 2, &["is no whole", "--drop-history"]);
    }
    dimension(&site, "", "history: true").dir.ok("run --full-refresh --drop-history");
    dimension(&site, "", "").dir.fails("run", 2, &["is a dimension with a history table"]);
}

#[test]
fn a_files_header_may_change_its_case_and_its_key_become_text() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.flows("c: {from: ./c.csv, to: d.dim_c, key: id, load: {dimension: {track: city}}}")
        .dir
        .write("c.csv", "id,city\n1,A\n");
    site.on(1);
    site.dir.write("c.csv", "ID,City\n1,B\n");
    site.on(2);
    site.dir.write("c.csv", "id,city\n1,B\nA7,C\n").fails("run --date 2026-05-03", 1, &["'A7'"]);
    site.dir.ok("run --date 2026-05-03 --full-refresh");
    assert_eq!(versions(&site, "c_key, city"), "1,A,1,2 2,B,2, 3,C,3,");
}

#[test]
fn stored_text_is_not_taken_for_the_number_that_it_resembles() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    let read = |select: &str, day| {
        site.flows(&format!("c: {{select: \"{select}\", to: d.dim_c, key: id, load: {{dimension: {{track: code}}}}}}"))
            .on(day);
    };
    let rows = |first: &str, second: &str| format!("select 1 as id, {first} as code union all select 2, {second}");
    read(&rows("'007'", "'1.0'"), 1);
    read(&rows("7", "1"), 2);
    assert_eq!(versions(&site, "code"), "007,1,2 7,2, 1.0,1,2 1,2,");
}
