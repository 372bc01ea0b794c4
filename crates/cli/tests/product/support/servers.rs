use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use super::Output;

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
pub struct Database {
    pub name: String,
    pub port: String,
    client: String,
    pub is_postgres: bool,
}

impl Database {
    /// `server` is POSTGRES, MYSQL, MYSQL_INFILE or MARIADB.
    pub fn on(server: &str) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let setting = provided(server)?;
        let ((port, client), is_postgres) = (setting.split_once(' ').unwrap(), server == "POSTGRES");
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let admin = Self {
            name: if is_postgres { "postgres" } else { "mysql" }.to_owned(),
            port: port.to_owned(),
            client: client.to_owned(),
            is_postgres,
        };
        admin.sql(&format!("create database {name}"));
        Some(Self { name, ..admin })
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
        let mut child = self.client().spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || input.write_all(sql.as_bytes()));
            Output::from(child.wait_with_output().unwrap())
        });
        assert_eq!(output.code, Some(0), "{}", output.err);
        output.out.trim_end_matches('\n').replace('\t', "|")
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
