//! Error events, and each load's figures, as plain tables that `towpath sql` can read.

use rusqlite::params;
use serde::{Deserialize, Serialize};
use towpath_core::{Context, Result, Severity};

use crate::{Fault, FlowReport, Ledger, using};

pub const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS errors (
        id INTEGER PRIMARY KEY, run INTEGER NOT NULL, logged_at DATETIME NOT NULL, flow TEXT NOT NULL, target TEXT, kind TEXT NOT NULL,
        check_name TEXT, severity TEXT NOT NULL, position TEXT, column_name TEXT, reason TEXT NOT NULL, row_data TEXT);
    CREATE TABLE IF NOT EXISTS loads (
        run INTEGER NOT NULL, logged_at DATETIME NOT NULL, business_date DATE NOT NULL, flow TEXT NOT NULL, target TEXT NOT NULL,
        rows_read INTEGER NOT NULL, rows_loaded INTEGER NOT NULL, rows_rejected INTEGER NOT NULL, rows_filtered INTEGER NOT NULL,
        rows_merged INTEGER NOT NULL, rows_warned INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS quality (
        run INTEGER NOT NULL, logged_at DATETIME NOT NULL, business_date DATE NOT NULL, flow TEXT NOT NULL, target TEXT NOT NULL,
        check_name TEXT NOT NULL, severity TEXT NOT NULL, rows_read INTEGER NOT NULL, failures INTEGER NOT NULL);";

/// One failure of one row, of a whole load, or of the system.
#[derive(Default, Serialize, Deserialize)]
pub struct ErrorEvent {
    pub fault: Fault,
    pub check: Option<String>,
    pub severity: String,
    pub position: Option<String>,
    pub column: Option<String>,
    pub reason: String,
    pub row: Option<String>,
}

impl ErrorEvent {
    pub fn of_flow(fault: Fault, severity: Severity, reason: &str) -> Self {
        Self { fault, severity: severity.word().to_owned(), reason: reason.to_owned(), ..Self::default() }
    }
}

fn now() -> String {
    chrono::Utc::now().format("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

impl Ledger {
    pub fn record_errors(
        &self,
        run: i64,
        flow: &str,
        target: Option<&str>,
        events: &mut dyn Iterator<Item = Result<ErrorEvent>>,
    ) -> Result<()> {
        let (transaction, now) = (self.0.unchecked_transaction().context(using)?, now());
        let mut insert = self
            .0
            .prepare_cached("INSERT INTO errors VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
            .context(using)?;
        for event in events {
            let ErrorEvent { fault, check, severity, position, column, reason, row } = event?;
            insert
                .execute(params![run, now, flow, target, fault.word(), check, severity, position, column, reason, row])
                .context(using)?;
        }
        transaction.commit().context(using)
    }

    pub(crate) fn record_figures(&self, run: i64, report: &FlowReport) -> Result<()> {
        let (FlowReport { flow, date, .. }, now) = (report, now());
        for table in &report.tables {
            let (target, counts) = (
                &table.target,
                [
                    table.rows_read,
                    table.rows_loaded,
                    table.rows_rejected,
                    table.rows_filtered,
                    table.rows_merged,
                    table.rows_warned,
                ],
            );
            let [read, loaded, rejected, filtered, merged, warned] = counts.map(|count| count as i64);
            let mut insert =
                self.0.prepare_cached("INSERT INTO loads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)").context(using)?;
            insert
                .execute(params![run, now, date, flow, target, read, loaded, rejected, filtered, merged, warned])
                .context(using)?;
            for check in &table.checks {
                let values =
                    params![run, now, date, flow, target, check.name, check.severity, read, check.failures as i64];
                self.0.execute("INSERT INTO quality VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values).context(using)?;
            }
        }
        Ok(())
    }
}
