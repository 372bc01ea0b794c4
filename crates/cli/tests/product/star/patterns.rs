//! What the other patterns refuse, and their rarer settings.

use crate::capture::Site;

fn with_csv(site: &Site, rows: &str, settings: &str) {
    site.dir.write("in.csv", rows);
    site.flows(&format!("f: {{from: ./in.csv, to: d.t, {settings}}}"));
}

fn a_broken_tree_is_reported_and_changes_nothing(site: Site) {
    let settings = "load: {hierarchy: {id: id, parent: boss}}";
    with_csv(&site, "id,boss\n1,1\n2,1\n", settings);
    site.run();
    let deep = (2..1100).fold("id,boss\n1,\n".to_owned(), |text, id| text + &format!("{id},{}\n", id - 1));
    for (rows, words) in [
        ("id,boss\n1,\n2,4\n3,2\n4,3\n", &["cycle", "2 -> 4 -> 3 -> 2"][..]),
        ("id,boss\n1,\n2,9\n3,2\n", &["missing for 1 node", "id = 2: boss = 9"]),
        ("id,boss\n1,\n2,1\n2,\n", &["more than one row", "id = 2"]),
        (&deep, &["more than 1000 levels"]),
        ("id,boss\n", &["allow_empty"]),
    ] {
        with_csv(&site, rows, settings);
        site.dir.fails("run", 1, words);
        assert_eq!(site.rows("select ancestor, descendant, depth from t"), "1|1|0 1|2|1 2|2|0");
    }
}

fn skipped_levels_are_filled_by_the_rule(site: Site) {
    let rows = "id,boss,rank\nCN,,1\nSH,CN,3\n";
    for (rule, expected) in [("repeat", "CN|CN|SH CN|NULL|NULL"), ("empty", "CN|NULL|NULL CN|NULL|SH")] {
        with_csv(
            &site,
            rows,
            &format!(
                "load: {{hierarchy: {{id: id, parent: boss, levels: [a, b, c], level: rank, skipped: {rule}, ragged: empty}}}}"
            ),
        );
        site.run();
        assert_eq!(site.rows("select a_id, b_id, c_id from t"), expected);
    }
}

fn a_tree_may_come_in_pieces(site: Site) {
    site.write("create table t (id integer primary key, boss int); insert into t values (1, 6), (2, 5), (3, 6), (4, 1), (5, 6), (6, null)");
    site.flow("capture: trigger, snapshot_rows: 2, load: {hierarchy: {id: id, parent: boss}}").run();
    assert_eq!(site.rows("select descendant, depth from t where ancestor = 6"), "1|1 2|2 3|1 4|2 5|1 6|0");
    site.dir.ok("verify");
}

fn a_kept_file_is_checked_before_it_loads(site: Site) {
    let settings = "key: code, load: dimension";
    with_csv(&site, "code,rate\na,1\n", settings);
    site.run();
    for (rows, code, word) in [
        ("code,rate\na,2\na,3\n", 1, "code = 'a'"),
        ("code,rate\n,2\n", 1, "NULL"),
        ("code,rate\na,two\n", 1, "two"),
        ("code,rate\n", 1, "allow_empty"),
        ("id,rate\nb,2\n", 1, "no column `code`"),
    ] {
        with_csv(&site, rows, settings);
        site.dir.fails("run", code, &[word]);
        assert_eq!(site.rows("select code, rate from t where t_key = 1"), "a|1");
    }
}

fn an_empty_table_that_a_kill_left_is_taken(site: Site) {
    if matches!(site.target, crate::capture::Place::Folder(_)) {
        return;
    }
    site.target.sql(&site.dir, "create table t (id bigint)");
    with_csv(&site, "id,city\n1,a\n", "key: id, load: {dimension: {track: city, history: true}}");
    site.run();
    assert_eq!(site.rows("select id, city from t where id = 1"), "1|a");
}

fn repair_mends_each_pattern(site: Site) {
    if matches!(site.target, crate::capture::Place::Folder(_)) {
        return;
    }
    site.write("create table t (id integer primary key, boss int); insert into t values (1, null), (2, 1), (3, 1)");
    for (load, column) in [
        ("{hierarchy: {id: id, parent: boss}}", "descendant"),
        ("{bridge: {group: id, member: id2}}", "id"),
        ("{aggregate: {by: [id], measures: {c: 'count(*)'}}}", "id"),
        ("hub", "id"),
        ("{satellite: {of: x_hk}}", "id"),
    ] {
        for (at, capture) in ["full", "diff"].into_iter().enumerate() {
            let name = format!("t{}_{at}", load.len());
            site.flows(&format!("{name}: {{from: s.t, select: 'select *, id as id2 from input', key: id, to: d.{name}, capture: {capture}, load: {load}}}")).run();
            let count = site.rows(&format!("select count(*) from {name}"));
            site.target.sql(&site.dir, &format!("delete from {name} where {column} = 2"));
            site.dir.fails("verify", 1, &["missing"]);
            site.dir.ok("verify --repair");
            assert_eq!(site.rows(&format!("select count(*) from {name}")), count, "{load} {capture}");
        }
    }
}

into_each!(
    a_broken_tree_is_reported_and_changes_nothing,
    skipped_levels_are_filled_by_the_rule,
    a_tree_may_come_in_pieces,
    a_kept_file_is_checked_before_it_loads,
    an_empty_table_that_a_kill_left_is_taken,
    repair_mends_each_pattern
);

#[test]
fn a_calendar_agrees_with_pythons() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.flows(
        "f: {to: d.t, load: {calendar: {from: 1999-12-01, to: 2033-01-31, fiscal_start: 7, fiscal_year: start}}}",
    )
    .run();
    let wrong = need!(site.dir.python(
        "rows = query('store/t', 'select * from t')
def right(day):
    late = day.month >= 7
    return (int(day.strftime('%Y%m%d')), *day.isocalendar(), day.timetuple().tm_yday, (day.month - 1) // 3 + 1, day.year - (not late), day.month + (-6 if late else 6), day.strftime('%B %A'), day.weekday() < 5)
def ours(row):
    names = 'date_key iso_year iso_week day_of_week day_of_year quarter fiscal_year fiscal_month'.split()
    return (*[row[name] for name in names], row['month_name'] + ' ' + row['day_name'], row['is_workday'])
print(len(rows), [row for row in rows if ours(row) != right(row['date'])][:1])"
    ));
    assert_eq!(wrong, "12116 []");
}

#[test]
fn a_day_key_is_of_the_projects_zone_and_one_past_the_calendar_is_told() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.dir.write("in.csv", "id,at\n1,2026-01-30T16:30:00Z\n2,2026-01-31T16:30:00Z\n");
    let flows = "c: {to: d.c, load: {calendar: {from: 2026-01-01, to: 2026-01-31}}}
  f: {from: ./in.csv, key: id, to: d.t, load: {fact: {dimensions: {date_key: {flow: c, by: at}}}}}";
    assert!(site.flows(flows).run().contains("`c` does not reach the days of 1 fact"));
    assert_eq!(site.rows("select id, date_key from t"), "1|20260131 2|20260201");
    site.dir.fails("verify", 1, &["orphan", "id = 2"]);
    site.flows(&flows.replace("01-31", "02-01")).run();
    site.dir.ok("verify");
}

#[test]
fn different_business_keys_have_different_hashes() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    with_csv(
        &site,
        "a,b\nab,c\na,bc\na|b,c\na,b|c\n1:a,b\nA,bc\n\"a \",bc\n\"\",abc\nabc,\"\"\n",
        "key: [a, b], load: hub",
    );
    site.run();
    assert_eq!(site.ask("select count(distinct t_hk) from d.t"), "9");
    assert_eq!(site.ask("select count(*) from d.t where t_hk = encode(sha256(octet_length(a) || ':' || a || octet_length(b) || ':' || b), 'hex')"), "9");
}

#[test]
fn wrong_settings_are_refused_by_check() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    site.write("create table t (id integer primary key, a int, b text)");
    let junk = "key: id, load: {fact: {junk: {flags_key: a}}}";
    for (flows, word) in [
        ("f: {to: d.t, load: {calendar: {from: 2026-02-01, to: 2026-01-01}}}", "is after its last"),
        ("f: {from: s.t, to: d.t, load: time_of_day}", "makes its own rows"),
        ("f: {rows: [{a: 1}, {aa: 2}], to: d.t}", "row 2 has `aa`"),
        ("f: {from: s.t, to: d.t, load: hierarchy}", "needs its settings"),
        ("f: {from: s.t, to: d.t, load: {hierarchy: {id: id, parent: boss}}}", "no column `boss`"),
        ("f: {from: s.t, to: d.t, load: {bridge: {group: a, member: id, weight: b}}}", "a weight is a number"),
        ("f: {from: s.t, to: d.t, load: {aggregate: {by: [c], measures: {m: 'count(*)'}}}}", "column `c`"),
        ("f: {from: s.t, to: d.t, load: {aggregate: {by: [b], measures: {m: a}}}}", "GROUP BY"),
        ("f: {from: s.t, to: d.t, load: {cube: {by: [a], sets: [[b]], measures: {m: 'count(*)'}}}}", "not in `by`"),
        ("f: {from: s.t, to: d.t, load: {satellite: {of: hub_x}}}", "no hub or link `hub_x`"),
        ("f: {from: s.t, to: d.t, load: {link: {hubs: {a_hk: a}}}}", "two hubs"),
        (&format!("f: {{from: s.t, to: d.t, {junk}}}\n  g: {{from: s.t, to: d.u, {junk}}}"), "writes d.dim_flags too"),
    ] {
        site.flows(flows).dir.fails("check", 2, &[word]);
    }
}

#[test]
fn a_change_of_settings_that_would_spoil_stored_rows_is_refused() {
    let hub = "f: {from: s.t, to: d.hub_a, key: [id, a], load: hub}";
    let link = "f: {from: s.t, to: d.link_ab, load: {link: {hubs: {a_hk: a, b_hk: b}}}}";
    let satellite = "f: {from: s.t, to: d.sat_a, load: {satellite: {of: a_hk}}}";
    let fact = "f: {from: s.t, to: d.f, load: {fact: {junk: {flags_key: [a]}}}}";
    let total = "f: {from: s.t, to: d.f, load: {aggregate: {by: [{d: 'at::date'}], measures: {c: 'sum(b)'}}}}";
    for (flow, old, new, word) in [
        (hub, "id, a", "id, b", "hashed columns"),
        (hub, "hub}", "hub}\n  g: {from: s.t, to: d.sat_a, key: [a, id], load: {satellite: {of: f}}}", "same order"),
        (link, "a_hk: a, b_hk: b", "b_hk: a, a_hk: b", "the hubs of"),
        (link, "a_hk: a", "a_hk: id", "hashed columns"),
        (satellite, "a_hk", "a_hk, effective: at", "effective_from"),
        (satellite, "a_hk", "a_hk, track_deletes: true", "is_deleted"),
        (fact, "[a]", "[a, b]", "stale"),
        (fact, "[a]", "[a], status_key: [c]", "dim_status, which has rows"),
        (total, "sum(b)", "sum(b) filter (where at<=:date)", ":date"),
        (total, "at::date", "now()::date", "`now`"),
    ] {
        let site = Site::new("SQLITE", "SQLITE").unwrap();
        site.target.sql(&site.dir, "create table dim_status as select 1 as own");
        site.write("create table t (id integer primary key, a int, b int, at date); insert into t values (1, 2, 3, '2026-01-01')");
        site.flows(flow).run();
        site.write("alter table t add c int").flows(&flow.replace(old, new)).dir.fails("run", 2, &[word]);
        assert_eq!(site.rows("select * from dim_status"), "1");
    }
}

#[test]
fn date_keys_follow_a_new_time_zone() {
    let site = Site::new("SQLITE", "LAKE").unwrap();
    site.write("create table t (id integer primary key, at text); insert into t values (1, '2026-01-01T20:00:00Z')");
    site.flows("day: {to: d.day, load: {calendar: {from: 2026-01-01, to: 2026-01-02}}}\n  f: {from: s.t, to: d.t, capture: trigger, load: {fact: {dimensions: {date_key: {flow: day, by: at}}}}}").run();
    assert_eq!(site.rows("select date_key from t"), "20260102");
    site.dir.write("towpath.yaml", site.dir.read("towpath.yaml").replace("Asia/Shanghai", "UTC"));
    site.run();
    assert_eq!(site.rows("select date_key from t"), "20260101");
}
