//! Change capture. The numbers in comments are those of the cases that other tools' users have reported.

/// Runs each case on each of some sources.
macro_rules! on_each {
    ($cases:tt on $($name:ident: $source:literal),*) => {$(
        mod $name {
            on_each!(@cases $source, $cases);
        }
    )*};
    (@cases $source:literal, [$($case:ident),* $(,)?]) => {$(
        #[test]
        fn $case() {
            super::$case(need!(crate::capture::Site::new($source, "SQLITE")));
        }
    )*};
}

mod binlog;
mod drift;
mod follow;
mod init;
mod loads;
mod polling;
mod replication;
mod snapshots;
mod streams;
mod torture;
mod triggers;
mod two_way;
mod values;
mod verify;

use std::process::{Child, Command, Stdio};

use crate::support::{Database, Dir, Open, Output, eventually};

/// A source or a target.
#[derive(Clone)]
pub enum Place {
    Server(Database),
    Sqlite(&'static str),
    /// The connection, as a project has it.
    Folder(String),
}

impl Place {
    /// `kind` is a server's name, SQLITE, LAKE, or a format of files.
    fn new(kind: &str, file: &'static str) -> Option<Self> {
        Some(match kind {
            "SQLITE" => Self::Sqlite(file),
            "LAKE" => Self::Folder("./store".to_owned()),
            _ if kind == kind.to_lowercase() => Self::Folder(format!("{{url: ./store, format: {kind}}}")),
            server => Self::Server(Database::on(server)?),
        })
    }

    fn connection(&self) -> String {
        match self {
            Self::Server(database) if database.is_postgres => database.url(),
            // By a user of its own, whose sessions can be told from the test's.
            Self::Server(database) => database.url_for("towpath"),
            Self::Sqlite(file) => format!("sqlite:{file}"),
            Self::Folder(connection) => connection.clone(),
        }
    }

    #[track_caller]
    pub fn sql(&self, dir: &Dir, sql: &str) -> String {
        match self {
            Self::Server(database) => database.sql(sql),
            Self::Sqlite(file) => dir.sqlite(file, sql),
            Self::Folder(_) => {
                let rows = dir.query(&sql.replace(" from ", " from d."));
                let cells = |row: &str| {
                    row.split(',').map(|cell| if cell.is_empty() { "NULL" } else { cell }).collect::<Vec<_>>().join("|")
                };
                rows.lines().map(cells).collect::<Vec<_>>().join("\n")
            }
        }
    }
}

/// A project with a source `s` and a target `d`.
pub struct Site {
    pub dir: Dir,
    pub source: Place,
    pub target: Place,
}

fn sorted(rows: &str) -> String {
    let mut rows: Vec<_> = rows.lines().collect();
    rows.sort_unstable();
    rows.join(" ")
}

impl Site {
    pub fn new(source: &str, target: &str) -> Option<Self> {
        Some(Self {
            dir: Dir::new(),
            source: Place::new(source, "source.db")?,
            target: Place::new(target, "target.db")?,
        })
    }

    pub fn of(source: &Database) -> Self {
        Self { dir: Dir::new(), source: Place::Server(source.clone()), target: Place::Sqlite("target.db") }
    }

    pub fn database(&self) -> &Database {
        let Place::Server(database) = &self.source else { panic!("the source is no server") };
        database
    }

    pub fn is_postgres(&self) -> bool {
        matches!(&self.source, Place::Server(database) if database.is_postgres)
    }

    pub fn flows(&self, flows: &str) -> &Self {
        let (source, target) = (self.source.connection(), self.target.connection());
        self.dir.write(
            "towpath.yaml",
            format!("timezone: Asia/Shanghai\nconnections:\n  s: {source}\n  d: {target}\nflows:\n  {flows}\n"),
        );
        self
    }

    /// One flow `f` of the table `t`.
    pub fn flow(&self, settings: &str) -> &Self {
        self.flows(&format!("f: {{from: s.t, to: d.t, {settings}}}"))
    }

    /// Runs statements in the source.
    #[track_caller]
    pub fn write(&self, sql: &str) -> &Self {
        self.source.sql(&self.dir, sql);
        self
    }

    pub fn open(&self, sql: &str) -> Open {
        self.database().open(sql)
    }

    /// Nothing that a run leaves outside the target may matter to the next.
    #[track_caller]
    pub fn run(&self) -> String {
        let _ = std::fs::remove_dir_all(self.dir.path(".towpath"));
        self.dir.ok("run").err
    }

    /// The rows of a query of the target, sorted, on one line.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> String {
        sorted(&self.target.sql(&self.dir, sql))
    }

    /// Some columns of the changelog `t`, in its order.
    #[track_caller]
    pub fn log(&self, columns: &str) -> String {
        self.target.sql(&self.dir, &format!("select _op, {columns} from t order by _seq")).replace('\n', " ")
    }

    /// Runs the flows, and expects the query to give the same in the source and in the target.
    #[track_caller]
    pub fn mirrors(&self, sql: &str) -> String {
        let said = self.run();
        assert_eq!(self.rows(sql), sorted(&self.source.sql(&self.dir, sql)), "{said}");
        said
    }

    /// Expects the log alone to have brought the target up to date.
    #[track_caller]
    pub fn follows(&self, sql: &str) {
        let said = self.mirrors(sql);
        assert!(!said.contains("read again"), "{said}");
    }

    /// A statement that gives the numbers from 1 to `last` as `n`.
    pub fn numbers(last: u32) -> String {
        let digits = |name: &str| {
            format!(
                "({}) {name}",
                (0..100).map(|digit| format!("select {digit} d")).collect::<Vec<_>>().join(" union all ")
            )
        };
        let thousands = format!(
            "({}) c",
            (0..=last / 10_000).map(|digit| format!("select {digit} d")).collect::<Vec<_>>().join(" union all ")
        );
        format!(
            "(select * from (select 1 + a.d + 100 * b.d + 10000 * c.d as n from {}, {}, {thousands}) x where n <= {last}) numbers",
            digits("a"),
            digits("b")
        )
    }

    /// Starts `run --follow`, and waits until it has caught up.
    pub fn follow(&self) -> Follower {
        let said = std::fs::File::create(self.dir.path("follow.log")).unwrap();
        let follower = Follower(self.dir.command("run --follow").stdout(Stdio::null()).stderr(said).spawn().unwrap());
        eventually("the run to follow", || {
            let said = self.dir.read("follow.log");
            assert!(!said.contains("error"), "{said}");
            said.contains("following")
        });
        follower
    }

    /// Ends Towpath's connections to a server from the server's side.
    pub fn drop_connections(place: &Place) {
        let Place::Server(database) = place else { return };
        if database.is_postgres {
            database.sql("select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'towpath' and datname = current_database()");
            return;
        }
        for id in database
            .sql("select id from information_schema.processlist where db = database() and user = 'towpath'")
            .lines()
        {
            let mut client = database.client();
            client.args(["-e", &format!("kill {id}")]).output().unwrap();
        }
    }
}

impl Drop for Site {
    /// A slot that no one reads would keep the server's WAL.
    fn drop(&mut self) {
        if self.is_postgres() {
            let mut client = self.database().client();
            let _ = client.args(["-c", "select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = current_database()"]).output();
        }
    }
}

pub struct Follower(Child);

impl Follower {
    pub fn terminate(mut self) -> Option<i32> {
        let signalled =
            Output::from(Command::new("sh").args(["-c", &format!("kill -TERM {}", self.0.id())]).output().unwrap());
        assert_eq!(signalled.code, Some(0));
        self.ended()
    }

    pub fn ended(&mut self) -> Option<i32> {
        eventually("the run to end", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
