//! Facts, their keys, and what looks after them.

use crate::capture::Site;

const DIMENSION: &str =
    "dim_c: {from: s.c, to: d.dim_c, key: id, missing: keep, load: {dimension: {track: city, effective: at}}}";
const BUYER: &str = "c_key: {flow: dim_c, by: buyer}";

fn star<'a>(site: &'a Site, settings: &str) -> &'a Site {
    site.write("create table if not exists c (id int, city text, at datetime); create table if not exists o (id integer primary key, buyer int, seller int, at datetime, total decimal(8,2))");
    site.flows(&format!("{DIMENSION}\n  f: {{from: s.o, to: d.f, load: {{fact: {{at: at, {settings}}}}}}}"))
}

fn shop(site: &Site) -> &Site {
    star(site, &format!("dimensions: {{{BUYER}, seller_key: {{flow: dim_c, by: seller}}}}")).write(
        "insert into c values (1, 'A', '2026-05-05'); \
         insert into o values (1, 1, null, '2026-05-01', 1), (2, 1, 7, '2026-05-10', 2), (3, 7, 1, '2026-05-20', 4)",
    )
}

fn cities(site: &Site) -> String {
    site.ask("select b.city, s.city as other from d.f join d.dim_c b using (c_key) join d.dim_c s on s.c_key = seller_key order by f.id")
}

fn an_unseen_member_is_inferred_and_completed_in_place(site: Site) {
    shop(&site).run();
    assert_eq!(site.ask("select c_key, seller_key from d.f order by id"), "1,0 1,2 2,1");
    assert_eq!(site.ask("select c_key, id from d.dim_c where cast(is_inferred as int) = 1"), "2,7");
    site.write("insert into c values (7, 'X', '2026-05-02')").run();
    assert_eq!(site.ask("select c_key, city, cast(is_inferred as int) as i from d.dim_c where id = 7"), "2,X,0");
    assert_eq!(cities(&site), "A, A,X X,A");
    let audit = "select distinct flow, run_id, rows_read, rows_loaded, unknown_keys, inferred_members from d.f join d.f_audit using (audit_key)";
    assert_eq!(site.ask(audit), "f,1,3,3,1,1");
}

fn facts_follow_a_late_change_though_the_run_was_killed_between_them(site: Site) {
    shop(&site).run();
    site.write("insert into c values (1, 'B', '2026-05-08')");
    site.dir.killed_at(
        if matches!(site.target, crate::capture::Place::Folder(_)) { "after-commit:2" } else { "after-commit" },
        "run",
    );
    site.dir.fails("verify", 1, &["miskeyed", "id = 2"]);
    // The dimension alone is asked for, and the fact's source is not read.
    assert!(
        site.write("delete from o where id = 1").dir.ok("run dim_c").err.contains("1 row got another `seller_key`")
    );
    assert_eq!(cities(&site), "A, B, ,B");
}

fn old_facts_expire_and_stay_out(site: Site) {
    star(shop(&site), "partition: dt, retention: 12d").on(20);
    assert_eq!(site.ask("select id, dt from d.f order by id"), "2,2026-05-10 3,2026-05-20");
    site.write("update o set at = '2026-05-21 00:30:00' where id = 3").on(22);
    assert_eq!(site.ask("select id, dt from d.f order by id"), "3,2026-05-21");
    site.dir.ok("verify");
}

fn a_late_fact_restates_the_periods_after_it(site: Site) {
    star(shop(&site), "periodic: {every: week, by: buyer, balance: {so_far: total}}").on(20);
    site.write("insert into o values (4, 1, 1, '2026-05-05', 0.25)").on(25);
    assert_eq!(
        site.ask("select period, period_end, so_far from d.f where buyer = 1 order by 1"),
        "2026-04-27,2026-05-03,1.00 2026-05-04,2026-05-10,3.25 2026-05-11,2026-05-17,3.25 2026-05-18,2026-05-24,3.25 2026-05-25,2026-05-31,3.25"
    );
}

into_each!(
    an_unseen_member_is_inferred_and_completed_in_place,
    facts_follow_a_late_change_though_the_run_was_killed_between_them,
    old_facts_expire_and_stay_out,
    a_late_fact_restates_the_periods_after_it,
);

#[test]
fn verify_proves_the_invariants_and_repair_restores_them() {
    let site = need!(Site::new("SQLITE", "POSTGRES"));
    shop(&site).write("insert into c values (1, 'B', '2026-05-08')").run();
    site.dir.ok("verify");
    for (damage, found) in [
        ("update dim_c set valid_to = valid_to + interval '1 day' where city = 'A'", "overlap"),
        ("update dim_c set is_current = true", "current"),
        ("update f set c_key = 99 where id = 1", "miskeyed"),
        ("delete from dim_c where is_inferred", "orphan"),
        ("update f set total = 0", "changed"),
    ] {
        site.target.sql(&site.dir, damage);
        site.dir.fails("verify", 1, &[found]);
        site.dir.ok("verify --repair");
        assert_eq!(cities(&site), "A, B, ,B");
    }
    let indexed = site.rows("select tablename, substring(indexdef from '\\(.*') from pg_indexes where indexname like '_towpath_index%' and tablename in ('f', 'dim_c')");
    assert_eq!(indexed, "dim_c|(id) f|(buyer) f|(seller)");
}

#[test]
fn check_refuses_a_grain_or_a_lookup_that_cannot_hold() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    for (settings, words) in [
        ("dimensions: {k: {flow: dim_d, by: buyer}}", "did you mean `dim_c`"),
        ("dimensions: {k: {flow: dim_c, by: [buyer, seller]}}", "its key is (id)"),
        ("dimensions: {k: {flow: dim_c, by: at}}", "`at` is timestamp, and `id` is int"),
        ("dimensions: {k: {flow: dim_c, by: buyr}}", "did you mean `buyer`"),
        ("dimensions: {total: {flow: dim_c, by: buyer}}", "two columns `total`"),
        ("dimensions: {k: {flow: dim_c, by: buyer, at: total}}", "not a time"),
        ("periodic: {every: day, by: id}", "only one event"),
        ("periodic: {every: day, by: buyer, sum: {n: at}}", "can be added up"),
        ("periodic: {every: day, by: buyer}, dimensions: {k: {flow: dim_c, by: seller}}", "no column `seller`"),
        ("accumulating: {by: buyer, step: seller, milestones: {a: x}, lags: {l: [a, b]}}", "no milestone `b`"),
    ] {
        star(&site, settings).dir.fails("check", 2, &[words]);
    }
    site.flows("f: {select: 'select * from s.o', to: d.f, load: fact}").dir.fails("check", 2, &["needs a key"]);
    let plan = shop(&site).dir.ok("plan").out;
    assert!(plan.contains("bus matrix") && plan.contains("c_key, seller_key") && plan.contains("d.f_audit"), "{plan}");
    assert_eq!(site.dir.list("store"), [""; 0]);
}

#[test]
fn a_dimension_is_published_with_its_keys_and_its_inferred_members() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    let project = shop(&site).dir.read("towpath.yaml");
    site.dir.write(
        "towpath.yaml",
        project
            .replace("track: city", "track: city, publish: m")
            .replace("connections:", "connections:\n  m: sqlite:mart.db"),
    );
    site.run();
    assert_eq!(site.dir.sqlite("mart.db", "select c_key, id from dim_c order by 1"), "0|NULL\n1|1\n2|7");
    site.write("insert into c values (1, 'B', '2026-05-08')").run();
    assert_eq!(site.dir.sqlite("mart.db", "select c_key from dim_c where city = 'B'"), "3");
}

#[test]
fn a_first_run_may_catch_up_over_several_dates() {
    let site = need!(Site::new("SQLITE", "LAKE"));
    let project = shop(&site)
        .dir
        .read("towpath.yaml")
        .replace("from: s.o,", "select: 'select * from s.o where at::date = :date', key: id, missing: keep,");
    site.dir.write("towpath.yaml", project).ok("run --from 2026-05-09 --to 2026-05-11");
    assert_eq!(cities(&site), "A,");
}

#[test]
fn a_role_that_returns_gets_its_keys() {
    let site = need!(Site::new("SQLITE", "SQLITE"));
    shop(&site).run();
    star(site.write("insert into o values (4, 1, 1, null, 1)"), "").run();
    star(&site, &format!("dimensions: {{{BUYER}}}")).run();
    assert_eq!(site.ask("select c_key from d.f where id = 4"), "1");
}
