//! Random transactions and DDL, while Towpath is killed and cut off. In the end the target equals the source.
//!
//! `TOWPATH_TORTURE_KILLS` is the number of kills for each pair of a capture and a target, and `TOWPATH_TORTURE_SEED` the seed.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{Place, Site, sorted};
use crate::support::Output;

const FAILPOINTS: [&str; 7] =
    ["batch-written", "staged", "before-commit", "after-commit", "before-confirm", "joined", "snapshot-piece"];

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(format!("TOWPATH_TORTURE_{name}")).map_or(usual, |value| value.parse().unwrap())
}

/// Writes two tables as an application would: it stamps, flags and numbers its rows.
struct Application {
    random: Rng,
    next_id: u32,
    /// The columns that it has added, under the names that they have now.
    extra: Vec<String>,
    changes: u32,
    only_inserts: bool,
    is_sqlite: bool,
    is_postgres: bool,
    /// SQLite refuses to drop a column that a trigger names.
    may_drop: bool,
}

impl Application {
    fn write(&mut self) -> String {
        let (table, id) = (["t", "t2"][self.random.usize(..2)], self.random.u32(..self.next_id));
        let (stamp, wide) = ("at = current_timestamp, dirty = 1", self.random.u32(..30_000));
        self.next_id += 1;
        match self.random.u8(..if self.only_inserts { 4 } else { 10 }) {
            ..4 => format!("insert into {table} (id, n, at) values ({}, {wide}, current_timestamp)", self.next_id),
            4 => format!("delete from {table} where id between {id} and {id} + 2"),
            5 => format!("update {table} set id = {}, {stamp} where id = {id}", self.next_id),
            6 if !self.extra.is_empty() => format!(
                "update t set {} = {wide}, {stamp} where id % 50 = {id} % 50",
                self.extra[self.random.usize(..self.extra.len())]
            ),
            _ => format!("update {table} set n = n + 1, word = 'é{wide}', {stamp} where id between {id} and {id} + 5"),
        }
    }

    fn change_columns(&mut self) -> String {
        self.changes += 1;
        let name = format!("c{}", self.changes);
        match (self.random.u8(..5), self.extra.len()) {
            (0, count @ 1..) => format!(
                "alter table t rename column {} to {name}",
                std::mem::replace(&mut self.extra[self.random.usize(..count)], name.clone())
            ),
            (1, count @ 1..) if self.may_drop => {
                format!("alter table t drop column {}", self.extra.remove(self.random.usize(..count)))
            }
            (2, _) if self.is_postgres => format!("alter table t alter word type varchar({})", 10 + self.changes),
            (2, _) if !self.is_sqlite => format!(
                "alter table t modify word varchar({}) {}",
                10 + self.changes,
                ["first", "after n"][self.random.usize(..2)]
            ),
            (3, _) if !self.is_sqlite && !self.only_inserts => {
                "truncate t2; insert into t2 (id, n, at) values (0, 0, current_timestamp)".to_owned()
            }
            (_, 6..) => "select 1".to_owned(),
            _ => {
                self.extra.push(name.clone());
                format!("alter table t add {name} int{}", if self.random.bool() { " default 4" } else { "" })
            }
        }
    }

    fn next(&mut self) -> String {
        if self.random.u8(..40) == 0 {
            return self.change_columns();
        }
        let writes: Vec<_> = (0..self.random.u8(1..6)).map(|_| self.write()).collect();
        let begin = if self.is_sqlite { "begin immediate" } else { "begin" };
        format!("{begin}; {}; {}", writes.join("; "), if self.random.u8(..8) == 0 { "rollback" } else { "commit" })
    }
}

/// MySQL may give a deadlock to a statement that meets the installing of triggers. An application then tries again.
fn write(site: &Site, statements: &[String]) {
    let script = statements.join(";\n");
    let Place::Server(database) = &site.source else {
        site.write(&script);
        return;
    };
    let Output { code, err, .. } = database.try_sql(&script);
    match err.strip_prefix("ERROR 1213 (40001) at line ").and_then(|rest| rest.split(':').next()?.parse::<usize>().ok())
    {
        Some(line) if site.dir.read("towpath.yaml").contains("capture: trigger") => {
            write(site, &statements[line - 1..])
        }
        _ => assert_eq!(code, Some(0), "{err}"),
    }
}

/// Starts a run, and kills it at a failpoint or at a random moment. Says whether it was still there to be killed.
fn kill_a_run(site: &Site, random: &mut Rng) -> bool {
    let mut command = site.dir.command("run --follow");
    let is_named = random.bool();
    if is_named {
        command
            .env("TOWPATH_FAILPOINT", format!("{}:{}", FAILPOINTS[random.usize(..FAILPOINTS.len())], random.u8(1..4)));
    }
    let mut run =
        command.stdout(Stdio::null()).stderr(std::fs::File::create(site.dir.path("run.log")).unwrap()).spawn().unwrap();
    let (started, life) = (Instant::now(), Duration::from_millis(if is_named { 1500 } else { random.u64(..1200) }));
    let mut cut = (random.u8(..3) == 0).then(|| life.mul_f64(random.f64()));
    while started.elapsed() < life && run.try_wait().unwrap().is_none() {
        if cut.take_if(|cut| started.elapsed() > *cut).is_some() {
            Site::drop_connections(if random.bool() { &site.source } else { &site.target });
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let status = run.kill().and_then(|()| run.wait()).unwrap();
    let said = site.dir.read("run.log");
    assert!(status.code().is_none() || said.contains("another run is writing"), "{said}");
    status.code().is_none()
}

fn torture(source: &str, target: &str, capture: &str) {
    let (site, seed) =
        (need!(Site::new(source, target)), setting("SEED", 1) ^ hash(&format!("{source} {target} {capture}")));
    let is_sqlite = matches!(site.source, Place::Sqlite(_));
    for table in ["t", "t2"] {
        let columns = "id int primary key, n int, word varchar(10), at timestamp null, dirty int default 1";
        site.write(&format!(
            "create table {table} ({columns}); insert into {table} (id, n, at) select n, 0, current_timestamp from {}",
            Site::numbers(300)
        ));
    }
    let flow = |name: &str, settings: &str| {
        format!(
            "{name}: {{from: 's.t*', to: 'd.{name}{{table}}', capture: {capture}, interval: 30ms, snapshot_rows: 100, allow_empty: true, {settings}}}"
        )
    };
    // A flag serves one flow, and a full read has a history only as a changelog.
    let flows = [
        flow("m", if capture == "full" { "load: replace" } else { "missing: delete" }),
        flow("h", "load: changelog, missing: delete"),
    ];
    let has_history = !capture.contains("flag");
    site.flows(&flows[..1 + usize::from(has_history)].join("\n  "));

    let (only_inserts, may_drop) = (capture.contains("serial"), !(is_sqlite && capture == "trigger"));
    let mut application = Application {
        random: Rng::with_seed(seed),
        next_id: 300,
        extra: Vec::new(),
        changes: 0,
        only_inserts,
        is_sqlite,
        is_postgres: site.is_postgres(),
        may_drop,
    };
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                write(&site, &Vec::from_iter((0..5).map(|_| application.next())));
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut random = Rng::with_seed(!seed);
            (0..setting("KILLS", 4)).for_each(|_| while !kill_a_run(&site, &mut random) {});
        }));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });

    crate::support::eventually("the last run's locks to go", || {
        !site.dir.run("run").err.contains("another run is writing")
    });
    site.run();
    for (table, extra) in [("t", &application.extra[..]), ("t2", &[])] {
        let columns =
            ["id", "n", "word"].into_iter().chain(extra.iter().map(String::as_str)).collect::<Vec<_>>().join(", ");
        let expected = sorted(&site.source.sql(&site.dir, &format!("select {columns} from {table}")));
        assert!(
            site.rows(&format!("select {columns} from m{table}")) == expected,
            "seed {seed}: {}",
            site.dir.run("verify").out
        );
        if has_history {
            let history =
                site.target.sql(&site.dir, &format!("select _seq, _op, {columns} from h{table} order by _seq"));
            assert!(replayed(&history, capture == "log") == expected, "seed {seed}: {}", site.dir.run("verify").out);
        }
    }
}

/// The rows that a changelog leaves. A change that is doubled or missing shows as a row that starts or ends twice.
fn replayed(history: &str, is_strict: bool) -> String {
    let mut rows = std::collections::HashMap::new();
    for line in history.lines() {
        let [_, op, row] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let id = row.split('|').next().unwrap();
        let was_there = if op == "delete" { rows.remove(id) } else { rows.insert(id, row) }.is_some();
        assert!(!is_strict || was_there == ["update", "delete"].contains(&op), "{line}");
    }
    sorted(&rows.into_values().collect::<Vec<_>>().join("\n"))
}

fn hash(text: &str) -> u64 {
    u64::from_str_radix(&towpath_core::names::digest(text), 16).unwrap()
}

macro_rules! pairs {
    ($($name:ident: $source:literal, $capture:literal;)*) => {$(
        mod $name {
            pairs!(@targets $source, $capture; postgres: "POSTGRES", mysql: "MYSQL", sqlite: "SQLITE", lake: "LAKE");
        }
    )*};
    (@targets $source:literal, $capture:literal; $($name:ident: $target:literal),*) => {$(
        #[test]
        fn $name() {
            super::torture($source, $target, $capture);
        }
    )*};
}

pairs! {
    mysql_log: "MYSQL", "log";
    mariadb_log: "MARIADB", "log";
    postgres_log: "POSTGRES", "log";
    mysql_trigger: "MYSQL", "trigger";
    postgres_trigger: "POSTGRES", "trigger";
    sqlite_trigger: "SQLITE", "trigger";
    timestamp: "MYSQL", "{timestamp: at}";
    serial: "POSTGRES", "{serial: id}";
    flag: "MARIADB", "{flag: dirty}";
    diff: "SQLITE", "diff";
    full: "POSTGRES", "full";
}
