//! Rows for a person to look at, or to have printed.

use std::path::Path;

use chrono::NaiveDate;
use parking_lot::Mutex;
use towpath_core::{Column, ColumnView, Error, ErrorKind, Result};
use towpath_deliver::{Load, Strategy};
use towpath_files::{FileOptions, Format};
use towpath_project::{Connection, Flow, Reference};

use crate::input::{Input, Read, Reading};
use crate::jobs::Job;
use crate::load::{Day, refuse_flaws};
use crate::query::Sql;
use crate::watch::Unwatched;
use crate::{Engine, RunOptions};

pub struct Listing(pub(crate) Input);

/// The start of a listing, as text. NULL is `None`.
pub struct Preview {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Option<String>>>,
    pub has_more: bool,
}

impl Engine {
    pub fn listing(&self, sql: &str, date: NaiveDate) -> Result<Listing> {
        self.query(&Sql::parse(sql)?, None, date).map(Listing)
    }

    /// Writes all the rows to standard output.
    pub fn print(&self, Listing(input): Listing, format: Format) -> Result<()> {
        let to = Reference::new(
            Connection::unnamed("-", Path::new(""), FileOptions { format: Some(format), ..FileOptions::default() })?,
            "result",
        )?;
        let (flow, date) = (
            Flow { allow_empty: true, ..Flow::new("", Vec::new(), to, Strategy::of(Load::Replace)) },
            self.default_date(),
        );
        let job = Job::new(&flow, input, flow.to.for_table(""));
        self.load_jobs(&flow, &[job], Day::only(date), &RunOptions::on(date), &Unwatched, None).map(drop)
    }
}

impl Listing {
    pub fn preview(&self, most_rows: usize) -> Result<Preview> {
        let input = &self.0;
        loop {
            let (table, rows) = (input.table(), Mutex::new(Vec::new()));
            let reading = Reading { columns: (0..table.columns.len()).collect(), workers: 1, ..Reading::default() };
            let read = input.read_batches(&reading, |changes| {
                refuse_flaws(&changes, &table)?;
                let (views, mut rows) = (ColumnView::all(&changes.rows, &table), rows.lock());
                rows.extend(
                    (0..changes.rows.num_rows())
                        .take(most_rows + 1)
                        .map(|row| views.iter().map(|view| view.text(row)).collect()),
                );
                if rows.len() > most_rows { Err(Error::cancelled()) } else { Ok(()) }
            });
            match read {
                Ok(Read::Revised) => continue,
                Err(error) if error.kind != ErrorKind::Cancelled => return Err(error),
                _ => {}
            }
            let mut rows = rows.into_inner();
            let has_more = rows.len() > most_rows;
            rows.truncate(most_rows);
            return Ok(Preview { columns: table.columns, rows, has_more });
        }
    }
}
