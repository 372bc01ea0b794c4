//! Two tables that follow each other.

use super::Site;
use crate::support::eventually;

const ALL: &str = "select * from t";

fn on_each(case: impl Fn(&Site)) {
    for site in ["POSTGRES", "MYSQL", "MARIADB"].into_iter().filter_map(|server| Site::new(server, server)) {
        site.write("create table t (id int primary key, v int, note text); insert into t (id, v) values (1, 0), (2, 0), (3, 0)");
        site.flow("capture: log, two_way: true").run();
        case(&site);
        site.dir.ok("uninstall");
        let slots = "select count(*) from pg_replication_slots where database = current_database()";
        assert!(!site.is_postgres() || site.rows(slots) == "0");
    }
}

#[test]
fn changes_go_both_ways_and_none_comes_back() {
    on_each(|site| {
        site.write("update t set v = 1 where id in (1, 2); insert into t (id, v) values (4, 1)");
        site.target.sql(&site.dir, "update t set v = 2 where id = 2; update t set id = 5, v = 2 where id = 3");
        site.mirrors(ALL);
        assert_eq!(site.rows("select id, v from t"), "1|1 2|1 4|1 5|2");
        // An echo of the last run would undo this.
        site.target.sql(&site.dir, "delete from t where id = 5");
        site.mirrors(ALL);
        assert_eq!(site.rows("select id from t"), "1 2 4");
        assert_eq!(site.run().matches(".t: 0 rows").count(), 2);

        site.write("alter table t add w int; update t set w = 7").mirrors(ALL);
        site.target.sql(&site.dir, "update t set w = 8 where id = 1");
        site.mirrors(ALL);
        assert_eq!(site.rows("select w from t"), "7 7 8");
        site.dir.ok("verify");
    });
}

#[test]
fn neither_side_is_read_again_unasked() {
    on_each(|site| {
        site.target.sql(&site.dir, "truncate table t");
        (0..2).for_each(|_| _ = site.dir.fails("run", 1, &["TRUNCATE", "--full-refresh"]));
        site.dir.ok("run --full-refresh --drop-history");
        site.target.sql(&site.dir, "delete from t where id = 1");
        site.mirrors(ALL);
        assert_eq!(site.rows("select id from t"), "2 3");
        site.write("alter table t drop note").dir.fails("run", 1, &["d.t has the column `note`"]);
        site.target.sql(&site.dir, "alter table t drop note; truncate table t");
        site.dir.fails("run", 1, &["`note` was dropped"]);
        site.dir.killed_at("snapshot-piece", "run --full-refresh");
        site.mirrors(ALL);
        assert_eq!(site.rows("select id from t"), "2 3");
        site.flow("capture: log").run();
        site.target.sql(&site.dir, "update t set v = 9");
        site.flow("capture: log, two_way: true").dir.fails("run", 1, &["the flow has changed"]);
        site.dir.fails("verify", 1, &[]);
        site.flow("capture: log").run();
    });
}

#[test]
fn both_sides_agree_after_kills_and_conflicts() {
    on_each(|site| {
        let mut random = fastrand::Rng::with_seed(8);
        let long = "(select string_agg(md5(random()::text), '') from generate_series(1, 200))";
        let mut write = |step: u32| {
            for (side, own) in [(&site.source, 100), (&site.target, 200)] {
                let (id, note) = (random.u32(1..4), if site.is_postgres() { long } else { "uuid()" });
                let contested = match random.u8(..4) {
                    0 => format!("delete from t where id = {id}"),
                    1 => format!("update t set note = {note} where id = {id}"),
                    2 => format!("update t set v = {} where id = {id}", own + step),
                    _ if site.is_postgres() => {
                        format!("insert into t values ({id}, {own}, {note}) on conflict do nothing")
                    }
                    _ => format!("insert ignore into t values ({id}, {own}, {note})"),
                };
                side.sql(&site.dir, &format!("{contested}; insert into t (id) values ({})", own + step));
            }
        };
        for (step, failpoint) in
            (0..12).zip(["before-commit", "after-commit", "after-commit:2", "before-confirm"].iter().cycle())
        {
            write(step);
            site.dir.killed_at(failpoint, "run");
        }
        site.mirrors(ALL);
        let follower = site.follow();
        (12..40).for_each(&mut write);
        eventually("both sides to have all", || site.rows("select count(*) from t where id >= 100") == "80");
        drop(follower);
        site.mirrors(ALL);
        assert_eq!(site.rows("select count(*) from t where id >= 100"), "80");
    });
}

#[test]
fn three_tables_meet_in_one() {
    on_each(|site| {
        let flow = |name: &str| format!("{{from: s.t, to: d.{name}, capture: log, two_way: true}}");
        site.flows(&format!("f: {}\n  g: {}", flow("t"), flow("u"))).run();
        site.target.sql(&site.dir, "update t set v = 1 where id = 1; update u set v = 2 where id = 2");
        site.run();
        site.mirrors(ALL);
        assert_eq!([site.rows("select v from t"), site.rows("select v from u")], ["0 1 2"; 2]);
    });
}

#[test]
fn a_table_that_changes_its_rows_is_refused() {
    on_each(|site| {
        site.flow("capture: trigger, two_way: true").dir.fails("check", 2, &["`two_way` is for"]);
        site.flow("capture: log, two_way: true").write(if site.is_postgres() {
            "create trigger stamp before update on t for each row execute function suppress_redundant_updates_trigger()"
        } else {
            "create trigger stamp before update on t for each row set new.v = 1"
        });
        site.dir.fails("run", 2, &["BEFORE trigger `stamp`"]);
        site.target.sql(&site.dir, "delete from t where id = 1");
        site.dir.fails("verify", 1, &[]);
        site.write("alter table t add g int generated always as (v * 2) stored").dir.fails(
            "check",
            2,
            &["generated column `g`"],
        );
    });
}
