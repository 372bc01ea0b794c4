//! The record of runs, in a SQLite file. It is only a record: losing it loses no data and repeats none.

mod quality;
mod report;

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, params};
use towpath_core::{Context, Error, Result, Severity};

pub use quality::ErrorEvent;
pub use report::{CheckCount, Fault, FlowReport, Run, Status, TableReport};

/// Each format so far has only added tables.
const FORMAT: u32 = 2;
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS runs (
        id INTEGER PRIMARY KEY, started_at TEXT NOT NULL, ended_at TEXT, command TEXT NOT NULL,
        user TEXT NOT NULL, project_version TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS flows (run INTEGER NOT NULL REFERENCES runs, flow TEXT NOT NULL, report TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS flows_by_run ON flows (run);";

pub struct Ledger(Connection);

fn using() -> &'static str {
    "cannot use the ledger in .towpath"
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

impl Ledger {
    pub fn open(project: &Path) -> Result<Self> {
        let folder = project.join(".towpath");
        std::fs::create_dir_all(&folder).context(using)?;
        let ledger = Connection::open(folder.join("ledger.db")).context(using)?;
        ledger.busy_timeout(Duration::from_secs(60)).context(using)?;
        ledger.execute_batch("PRAGMA synchronous = NORMAL").context(using)?;
        match ledger.pragma_query_value(None, "user_version", |row| row.get(0)).context(using)? {
            ..FORMAT => ledger
                .execute_batch(&format!(
                    "BEGIN IMMEDIATE; {TABLES} {} PRAGMA user_version = {FORMAT}; COMMIT",
                    quality::TABLES
                ))
                .context(using)?,
            FORMAT => {}
            _ => return Err(Error::failed("the ledger in .towpath is from a newer Towpath").hint("upgrade Towpath")),
        }
        Ok(Self(ledger))
    }

    /// Records that a run has started, and returns its number.
    pub fn start(&self, command: &str, project_version: &str) -> Result<i64> {
        let user =
            ["USER", "USERNAME", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or_default();
        let sql = "INSERT INTO runs (started_at, command, user, project_version) VALUES (?, ?, ?, ?)";
        self.0.execute(sql, params![now(), command, user, project_version]).context(using)?;
        Ok(self.0.last_insert_rowid())
    }

    pub fn record(&self, run: i64, flow: &FlowReport) -> Result<()> {
        let report = serde_json::to_string(flow).context(using)?;
        let transaction = self.0.unchecked_transaction().context(using)?;
        self.0.execute("INSERT INTO flows VALUES (?, ?, ?)", params![run, flow.flow, report]).context(using)?;
        self.record_figures(run, flow)?;
        transaction.commit().context(using)?;
        let fault = flow
            .fault
            .zip(flow.message.as_deref())
            .map(|(fault, message)| Ok(ErrorEvent::of_flow(fault, Severity::Stop, message)));
        fault.map_or(Ok(()), |event| self.record_errors(run, &flow.flow, None, &mut [event].into_iter()))
    }

    pub fn end(&self, run: i64) -> Result<()> {
        self.0.execute("UPDATE runs SET ended_at = ? WHERE id = ?", params![now(), run]).map(drop).context(using)
    }

    /// The newest runs, newest first, or only the one numbered `only`.
    pub fn runs(&self, only: Option<i64>, limit: u32) -> Result<Vec<Run>> {
        let sql = "SELECT id, started_at, ended_at, command, user, project_version,
                (SELECT '[' || coalesce(group_concat(report ORDER BY rowid), '') || ']' FROM flows WHERE run = id)
            FROM runs WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?";
        let mut statement = self.0.prepare(sql).context(using)?;
        let rows = statement
            .query_map(params![only.unwrap_or(0), only.unwrap_or(i64::MAX), limit], |row| row.try_into())
            .context(using)?;
        let runs = rows.map(|row| {
            let (id, started_at, ended_at, command, user, project_version, flows): (
                _,
                _,
                Option<String>,
                _,
                _,
                _,
                String,
            ) = row.context(using)?;
            let flows: Vec<FlowReport> = serde_json::from_str(&flows).context(using)?;
            let status = if ended_at.is_some() { Status::of(&flows) } else { Status::Unfinished };
            Ok(Run { id, status, started_at, ended_at, command, user, project_version, flows })
        });
        runs.collect()
    }
}
