//! What change capture asks of a database, as far as all databases answer it alike.

mod flags;
mod triggers;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use towpath_core::text::{self, times};
use towpath_core::{
    Capturable, Changes, Clock, Column, ColumnView, Context, Error, Flag, Log, Owner, Result, ScanRequest, Table, Type,
};

pub use triggers::{ChangeTable, TriggerLog, Triggers};

use crate::{Database, Pool, Session, filter};

pub trait Capturing: Triggers {
    /// A query for the time in UTC, and for the seconds by which the server's own zone is ahead of that.
    const CLOCK: &str;
    /// Start a transaction in which a statement locks only the rows that it reads or changes.
    const BEGIN_LOCKING: &[&str];
    /// Ends a query that locks the rows that no one else has locked, and leaves the others out.
    const LOCK_FREE_ROWS: &str;

    fn server_log<'a>(
        pool: &'a Pool<Self>,
        owner: &Owner,
        bound_for: Option<&'static str>,
    ) -> Result<Box<dyn Log + 'a>>;

    /// Removes what the server's log keeps for one owner or for all, and says what that was.
    fn uninstall_log(_session: &mut Self::Session, _id: Option<&str>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// As [`Capturable::open_transactions`].
    fn open_transactions(session: &mut Self::Session) -> Result<Option<Vec<String>>>;

    /// Whether the first column of a key of so many parts is never NULL, and ordered as it compares with our literals.
    fn can_cut(column: &Column, parts: usize) -> bool;

    fn changes_per_day(session: &mut Self::Session, table: &Table) -> Result<Option<u64>>;

    /// A query for the names of a table's BEFORE triggers of rows, if those can change a row.
    fn rewriting_triggers(_table: &Table) -> Option<String> {
        None
    }
}

impl<D: Capturing> Capturable for Database<D> {
    fn key_bounds(&self, table: &Table, from: Option<&str>, rows: u64, count: usize) -> Result<Vec<String>> {
        let Some(&at) = table.key_positions().first().filter(|&&at| D::can_cut(&table.columns[at], table.key.len()))
        else {
            return Ok(Vec::new());
        };
        let (request, column) = (ScanRequest::columns(table, &[at]), &table.columns[at]);
        let (name, mut session, mut bounds) = (D::table(&table.name), self.0.lease()?, Vec::<String>::new());
        // The name is qualified, or ORDER BY would mean the expression that is selected.
        let (select, key) = (crate::select::<D>(&request.table), format!("{name}.{}", D::quote(&column.name)));
        while bounds.len() < count {
            let last = bounds.last().map(String::as_str).or(from);
            let after =
                last.map_or(String::new(), |last| format!(" WHERE {key} > {}", filter::literal::<D>(column, last)));
            let (sql, mut found) = (format!("{select}{after} ORDER BY {key} LIMIT 1 OFFSET {rows}"), None);
            session.read(&sql, &request, &mut |changes| {
                found = ColumnView::new(changes.rows.column(0), column.ty).text(0);
                Ok(())
            })?;
            let Some(bound) = found else { break };
            bounds.push(bound);
        }
        Ok(bounds)
    }

    fn clock(&self) -> Result<Clock> {
        let row = self.0.lease()?.query(D::CLOCK)?.concat();
        let read = || {
            let (now, offset) = (text::ordinal(row.first()?, Type::Instant)?, row.get(1)?.parse::<i64>().ok()?);
            Some(Clock { now, offset: offset * times::SECOND })
        };
        read().ok_or_else(|| Error::failed("the server's clock cannot be read"))
    }

    fn open_transactions(&self) -> Result<Option<Vec<String>>> {
        D::open_transactions(&mut *self.0.lease()?)
    }

    fn hold_flag(&self, table: &Table, flag: &Flag, owner: &Owner, takes: bool) -> Result<()> {
        flags::hold(&self.0, table, flag, owner, takes)
    }

    fn clear_flags(
        &self,
        request: &ScanRequest,
        whole: &Table,
        flag: &Flag,
        unchanged: &dyn Fn(Changes) -> Result<Changes>,
    ) -> Result<()> {
        flags::clear::<D>(&mut *self.0.lease()?, request, whole, flag, unchanged)
    }

    fn uninstall(&self, schema: Option<&str>, id: Option<&str>) -> Result<Vec<String>> {
        let mut removed = D::uninstall_log(&mut *self.0.lease()?, id)?;
        removed.extend(triggers::uninstall(&self.0, schema, &|name| {
            name.starts_with(&triggers::prefix(id.unwrap_or_default()))
        })?);
        removed.extend(flags::uninstall(&self.0, schema, id)?);
        Ok(removed)
    }

    fn changes_per_day(&self, table: &Table) -> Result<Option<u64>> {
        D::changes_per_day(&mut *self.0.lease()?, table)
    }

    fn rewriting_triggers(&self, table: &Table) -> Result<Vec<String>> {
        D::rewriting_triggers(table).map_or(Ok(Vec::new()), |sql| Ok(self.0.lease()?.query(&sql)?.concat()))
    }
}

/// Whether two tables have the same columns and key, in all that decides how a value is read.
pub fn has_same_columns(a: &Table, b: &Table) -> bool {
    let is_same = |(a, b): (&Column, &Column)| a.name == b.name && a.ty == b.ty && a.limits == b.limits;
    a.key == b.key && a.columns.len() == b.columns.len() && a.columns.iter().zip(&b.columns).all(is_same)
}

/// A log's own notes, from a cursor or a followed table.
pub fn read_notes<T: DeserializeOwned>(notes: &Value) -> Result<T> {
    T::deserialize(notes)
        .context(|| "the checkpoint is not of this source")
        .map_err(|error| error.hint("--full-refresh starts anew"))
}

pub fn write_notes(notes: &impl Serialize) -> Value {
    serde_json::json!(notes)
}
