//! `verify` beside a source that is being written, and `--repair`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Site;

const DAMAGE: &str = "update t set v = -1 where id = 1; delete from t where id = 2; insert into t values (0, 0)";

fn site(source: &str, settings: &str) -> Option<Site> {
    let site = Site::new(source, "POSTGRES")?;
    site.write(&format!(
        "create table t (id int primary key, v int); insert into t select n, 0 from {}",
        Site::numbers(1000)
    ))
    .flow(settings)
    .run();
    Some(site)
}

#[test]
fn a_repair_writes_only_the_rows_that_differ() {
    for settings in
        ["capture: log", "capture: trigger", "capture: diff", "capture: {serial: id}, missing: delete", "load: replace"]
    {
        let site = need!(site("MYSQL", settings));
        let versions = || site.rows("select sum(xmin::text::bigint) from t where id > 2");
        let before = versions();
        site.target.sql(&site.dir, DAMAGE);
        site.dir.fails("verify", 1, &["1 changed, 1 missing, 1 extra"]);
        assert!(site.dir.ok("verify --repair").out.contains("1,000 rows, 3 repaired"), "{settings}");
        assert_eq!(versions(), before);
        site.write("insert into t values (2000, 0)").dir.fails("verify", 1, &["1 missing"]);
    }
}

fn beside_a_writer(source: &str) {
    let (site, is_done) = (need!(site(source, "capture: log")), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut session = site.open("select 1");
            for round in (0..).take_while(|_| !is_done.load(Relaxed)) {
                session.sql(&format!(
                    "update t set v = v + 1 where id = {}; insert into t values ({}, 0)",
                    3 + round % 900,
                    2000 + round
                ));
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            site.dir.ok("verify");
            site.target.sql(&site.dir, DAMAGE);
            site.dir.fails("verify", 1, &["1 changed, 1 missing, 1 extra"]);
            let _follower = site.follow();
            assert!(site.dir.ok("verify --repair").out.contains("3 repaired"));
        }));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn beside_a_writer_of_mysql() {
    beside_a_writer("MYSQL");
}

#[test]
fn beside_a_writer_of_postgres() {
    beside_a_writer("POSTGRES");
}
