use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Dir, Output, eventually};

/// What `scripts/with-servers` says about something that it provides.
pub fn provided(name: &str) -> Option<String> {
    let found = std::env::var(format!("TOWPATH_TEST_{name}")).ok();
    if found.is_none() {
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "{name} is missing");
        let _ = writeln!(
            std::io::stderr(),
            "left out: {}, which needs {name}",
            std::thread::current().name().unwrap_or_default()
        );
    }
    found
}

/// A new, empty database on a test server. It is reached by the server's own client, and not by our code.
#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub port: String,
    client: String,
    pub is_postgres: bool,
}

impl Database {
    /// `server` is POSTGRES, MYSQL, MYSQL_INFILE or MARIADB.
    pub fn on(server: &str) -> Option<Self> {
        let setting = provided(server)?;
        let (port, client) = setting.split_once(' ').unwrap();
        Some(Self::at(port, client, server == "POSTGRES"))
    }

    fn at(port: &str, client: &str, is_postgres: bool) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let admin = Self {
            name: if is_postgres { "postgres" } else { "mysql" }.to_owned(),
            port: port.to_owned(),
            client: client.to_owned(),
            is_postgres,
        };
        admin.sql(&format!("create database {name}"));
        Self { name, ..admin }
    }

    pub fn url(&self) -> String {
        self.url_for(if self.is_postgres { "postgres" } else { "root" })
    }

    pub fn url_for(&self, login: &str) -> String {
        format!(
            "{}://{login}@127.0.0.1:{}/{}",
            if self.is_postgres { "postgres" } else { "mysql" },
            self.port,
            self.name
        )
    }

    /// The client, reading statements from its standard input.
    pub fn client(&self) -> Command {
        let mut command = Command::new(&self.client);
        if self.is_postgres {
            command
                .args(["-XAtq", "-vON_ERROR_STOP=1", "-Pnull=NULL", &self.url()])
                .env("PGTZ", "UTC")
                .env("PGCLIENTENCODING", "UTF8");
        } else {
            command.args([
                "--no-defaults",
                "-uroot",
                "-h127.0.0.1",
                "-P",
                &self.port,
                "-NBrn",
                "--default-character-set=utf8mb4",
                &self.name,
            ]);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs statements, and returns their rows as `a|b` lines.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let output = self.try_sql(sql);
        assert_eq!(output.code, Some(0), "{}", output.err);
        output.out.trim_end_matches('\n').replace('\t', "|")
    }

    pub fn try_sql(&self, sql: &str) -> Output {
        let mut child = self.client().spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || input.write_all(sql.as_bytes()));
            Output::from(child.wait_with_output().unwrap())
        })
    }

    /// A session that has run these statements, and stays open.
    pub fn open(&self, sql: &str) -> Open {
        let mut child = self.client().spawn().unwrap();
        let mut open = Open { out: BufReader::new(child.stdout.take().unwrap()), child };
        open.sql(sql);
        open
    }

    /// The names of its tables, on one line.
    pub fn tables(&self) -> String {
        let schema = if self.is_postgres { "public" } else { &self.name };
        let tables =
            self.sql(&format!("select table_name from information_schema.tables where table_schema = '{schema}'"));
        let mut names: Vec<_> = tables.lines().collect();
        names.sort_unstable();
        names.join(" ")
    }
}

pub struct Open {
    child: Child,
    out: BufReader<ChildStdout>,
}

impl Open {
    #[track_caller]
    pub fn sql(&mut self, sql: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{sql}; select 'done';").unwrap();
        if !(&mut self.out).lines().any(|line| line.unwrap() == "done") {
            panic!("{}", std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap());
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}

/// A MySQL or MariaDB server that no other test uses.
pub struct OwnServer {
    process: Child,
    pub database: Database,
    _data: Dir,
}

impl OwnServer {
    pub fn start(server: &str, options: &str) -> Option<Self> {
        let (own, shared, data) = (provided(&format!("{server}_OWN"))?, provided(server)?, Dir::new());
        let (mut words, client) = (own.split(' ').chain(options.split_whitespace()), shared.split_once(' ').unwrap().1);
        assert!(
            Command::new("cp").arg("-r").arg(words.next().unwrap()).arg(data.path("data")).status().unwrap().success()
        );
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args([format!("--port={port}"), format!("--datadir={}", data.path("data").display())]);
        command
            .arg(format!("--socket={}", data.path("socket").display()))
            .args(["--bind-address=127.0.0.1", "--innodb-flush-log-at-trx-commit=0"]);
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let ask = ["--no-defaults", "-uroot", "-h127.0.0.1", "-P", &port, "-e", "select 1"];
        eventually("a server to start", || Command::new(client).args(ask).output().unwrap().status.success());
        let database = Database::at(&port, client, false);
        database.sql("set sql_log_bin = 0; create user towpath@'127.0.0.1'; grant all on *.* to towpath@'127.0.0.1'");
        Some(Self { process, database, _data: data })
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
