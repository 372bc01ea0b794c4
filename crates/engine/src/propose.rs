//! Which capture suits each table of a source, and why.

use towpath_capture::Capture;
use towpath_core::{Column, Connector, LogKind, Owner, Result, Table, TableName, Type, names};
use towpath_project::Reference;

use crate::Engine;
use crate::input::{Input, Reading};

/// A table with fewer rows is read whole in about a second.
const LARGE_ROWS: u64 = 100_000;
/// Once this share of the rows changes in a day, finding the changes costs as much as reading them all.
const BUSY_PERCENT: u64 = 50;

pub struct Proposal {
    pub name: TableName,
    pub columns: Vec<String>,
    pub capture: Capture,
    pub reason: String,
}

impl Engine {
    /// It changes nothing in the source.
    pub fn propose(&self, tables: &Reference) -> Result<Vec<Proposal>> {
        let source = self.catalog.connector(&tables.connection)?;
        let propose = |name: TableName| {
            let input = Input::one(self.catalog.feed(&tables.connection, &name)?);
            let table = input.table();
            // A server's estimate may be old, or missing.
            let (rows, size) = match table.estimated_rows.filter(|&rows| rows >= LARGE_ROWS) {
                Some(rows) => (rows, format!("about {}", names::counted(rows, "row"))),
                None => count(&input).map(|rows| {
                    (
                        rows,
                        format!(
                            "{}{}",
                            if rows >= LARGE_ROWS { "over " } else { "" },
                            names::counted(rows.min(LARGE_ROWS), "row")
                        ),
                    )
                })?,
            };
            let (capture, why) = match source.capturable().filter(|_| rows >= LARGE_ROWS) {
                Some(_) => choose(&*source, &table, table.estimated_rows.unwrap_or(0).max(rows))?,
                None if rows < LARGE_ROWS => (Capture::Full, "small enough to read whole".to_owned()),
                None => (Capture::Full, "a file can only be read whole".to_owned()),
            };
            Ok(Proposal {
                name,
                columns: table.column_names().map(str::to_owned).collect(),
                capture,
                reason: format!("{size}; {why}"),
            })
        };
        self.catalog.matches(tables)?.into_iter().map(propose).collect()
    }
}

/// The number of rows, up to a little more than makes a table large.
fn count(input: &Input) -> Result<u64> {
    let rows = std::sync::atomic::AtomicU64::new(0);
    let read = input.read_batches(&Reading { columns: vec![0], workers: 1, ..Reading::default() }, |changes| {
        let more = changes.rows.num_rows() as u64;
        if rows.fetch_add(more, std::sync::atomic::Ordering::Relaxed) + more >= LARGE_ROWS {
            Err(towpath_core::Error::cancelled())
        } else {
            Ok(())
        }
    });
    match read {
        Err(error) if error.kind != towpath_core::ErrorKind::Cancelled => Err(error),
        _ => Ok(rows.into_inner()),
    }
}

fn choose(source: &dyn Connector, table: &Table, rows: u64) -> Result<(Capture, String)> {
    let pace = match source.capturable().map_or(Ok(None), |database| database.changes_per_day(table))? {
        Some(changes) if changes * 100 >= rows * BUSY_PERCENT => {
            return Ok((
                Capture::Full,
                format!("{} a day, so reading it whole costs no more", names::counted(changes, "change")),
            ));
        }
        Some(changes) => format!(
            "{} a day; ",
            names::counted(changes, "update or delete").replace("update or deletes", "updates or deletes")
        ),
        None => String::new(),
    };
    if table.key.is_empty() {
        return Ok((Capture::Full, format!("{pace}with no key, changes cannot be applied cheaply")));
    }
    let owner = Owner { flow: String::new(), id: String::new() };
    let obstacle = match source
        .log(LogKind::Server, &owner, None)
        .and_then(|mut log| log.check(std::slice::from_ref(table)))
    {
        Ok(()) => return Ok((Capture::Log { start: None }, format!("{pace}the log has every change, deletes too"))),
        Err(error) => error.message,
    };
    let named = |words: &[&str]| {
        let is_time = |column: &&Column| column.ty.has_date() || column.ty == Type::Text || column.ty.is_integer();
        let fits = |column: &&Column| {
            let name = column.name.to_lowercase();
            words.iter().any(|word| name.contains(word))
                && (column.ty.has_date() || ["time", "_at", "date", "时间"].iter().any(|word| name.contains(word)))
        };
        table.columns.iter().filter(is_time).find(fits).cloned()
    };
    Ok(match named(&["update", "modif", "change", "operate", "更新", "修改"]) {
        Some(updated) => {
            let created = named(&["creat", "insert", "创建"]).filter(|_| updated.nullable);
            let columns = created.into_iter().chain([updated.clone()]).map(|column| column.name).collect();
            let capture = Capture::Timestamp { columns, lookback: Default::default(), by_date: false };
            (
                capture,
                format!(
                    "{pace}{obstacle}; `{}` tells the changed rows, and a sweep of keys the deleted ones",
                    updated.name
                ),
            )
        }
        None => (
            Capture::Diff,
            format!(
                "{pace}{obstacle}, and no column tells when a row changed; `diff` writes only what differs, and installs nothing"
            ),
        ),
    })
}
