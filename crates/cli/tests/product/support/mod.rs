mod kafka;
mod places;
mod servers;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub use kafka::Topic;
pub use places::Remote;
pub use servers::{Database, Open, OwnServer, provided};

/// The value, or else an early end of the test: what it needs was left out, and has said so.
macro_rules! need {
    ($value:expr) => {
        match $value {
            Some(value) => value,
            None => return,
        }
    };
}

/// An empty folder in which to run the binary.
pub struct Dir(tempfile::TempDir);

pub struct Output {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!err.contains("panicked"), "{err}");
        Self { code: output.status.code(), out, err }
    }
}

impl Dir {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in a folder, hidden ones too.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `line` is split at spaces, except inside single quotes.
    pub fn command(&self, line: &str) -> Command {
        let words = line
            .split('\'')
            .enumerate()
            .flat_map(|(at, piece)| if at % 2 == 1 { vec![piece] } else { piece.split_whitespace().collect() });
        let mut command = Command::new(env!("CARGO_BIN_EXE_towpath"));
        command.args(words).current_dir(self.0.path()).env("TZ", "America/Los_Angeles").stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Output {
        let output = self.run(line);
        assert_eq!(output.code, Some(0), "{line}\n{}{}", output.out, output.err);
        output
    }

    /// Expects this exit status, and these words in what is printed.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, words: &[&str]) -> Output {
        let output = self.run(line);
        let printed = format!("{}{}", output.out, output.err);
        assert_eq!(output.code, Some(code), "{line}\n{printed}");
        words.iter().for_each(|word| assert!(printed.contains(word), "no `{word}` in:\n{printed}"));
        output
    }

    /// A query's result as CSV, without its header.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        let output = Output::from(self.command("sql --format csv").arg(sql).output().unwrap());
        assert_eq!(output.code, Some(0), "{sql}\n{}", output.err);
        output.out.split_once('\n').unwrap().1.trim_end_matches('\n').to_owned()
    }

    /// Runs until the failpoint kills the process.
    #[track_caller]
    pub fn killed_at(&self, failpoint: &str, line: &str) {
        let output = Output::from(self.command(line).env("TOWPATH_FAILPOINT", failpoint).output().unwrap());
        assert_eq!(output.code, None, "{line} did not reach {failpoint}\n{}", output.err);
    }

    /// Runs `meanwhile` while the process is held at the failpoint.
    pub fn held_at(&self, failpoint: &str, line: &str, meanwhile: impl FnOnce()) -> Output {
        let mut command = self.command(line);
        command.env("TOWPATH_FAILPOINT", format!("{failpoint}:wait"));
        let mut child: Child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut said, mut err) = (String::new(), BufReader::new(child.stderr.take().unwrap()));
        err.read_line(&mut said).unwrap();
        assert_eq!(said.trim(), format!("waiting at {failpoint}"));
        meanwhile();
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        let err = std::io::read_to_string(err).unwrap();
        Output { err, ..child.wait_with_output().unwrap().into() }
    }

    /// Runs statements on a SQLite file, and returns the rows of the last as `a|b` lines.
    pub fn sqlite(&self, file: &str, sql: &str) -> String {
        use rusqlite::types::ValueRef;
        let (connection, (before, last)) =
            (rusqlite::Connection::open(self.path(file)).unwrap(), sql.rsplit_once(';').unwrap_or(("", sql)));
        connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
        connection.execute_batch(before).unwrap();
        let mut statement = connection.prepare(last).unwrap();
        let width = statement.column_count();
        let cell = |value: ValueRef| match value {
            ValueRef::Null => "NULL".to_owned(),
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => number.to_string(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        };
        let rows = statement
            .query_map([], |row| Ok((0..width).map(|at| cell(row.get_ref_unwrap(at))).collect::<Vec<_>>().join("|")));
        rows.unwrap().map(Result::unwrap).collect::<Vec<_>>().join("\n")
    }

    /// Runs Python with its libraries for Excel, Avro, DBF and the like.
    pub fn python_for_files(&self, code: &str) -> Option<String> {
        let program = format!("import datetime as dt, decimal\n{code}");
        let output = Output::from(
            Command::new(provided("FORMATS")?).args(["-c", &program]).current_dir(self.0.path()).output().unwrap(),
        );
        assert_eq!(output.code, Some(0), "{}", output.err);
        Some(output.out.trim_end().to_owned())
    }

    /// A file's rows as CSV, with its header.
    #[track_caller]
    pub fn csv(&self, file_and_flags: &str) -> String {
        self.ok(&format!("copy {file_and_flags} -")).out
    }

    /// Runs Python with `deltalake` and `pyarrow`, which read and write independently of us.
    pub fn python(&self, code: &str) -> Option<String> {
        const PRELUDE: &str = "import datetime, decimal, os, sys, deltalake, pyarrow as pa, pyarrow.parquet as pq
def query(path, sql):
    return pa.table(deltalake.QueryBuilder().register('t', deltalake.DeltaTable(path)).execute(sql).read_all()).to_pylist()
";
        // The package's threads may abort a normal exit.
        let program = format!("{PRELUDE}{code}\nsys.stdout.flush()\nos._exit(0)");
        let output = Output::from(
            Command::new(provided("PYTHON")?).args(["-c", &program]).current_dir(self.0.path()).output().unwrap(),
        );
        assert_eq!(output.code, Some(0), "{}", output.err);
        Some(output.out.trim_end().to_owned())
    }
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Waits for something that another process brings about.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !has_happened() {
        assert!(started.elapsed().as_secs() < 120, "waited in vain for {what}");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

/// CSV of an `id` and a `name` for each of these ids.
pub fn people(ids: std::ops::Range<u32>, name: &str) -> String {
    ids.fold("id,name\n".to_owned(), |text, id| text + &format!("{id},{name}{id}\n"))
}
