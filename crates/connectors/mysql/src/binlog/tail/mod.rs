//! A whole server's changes in the order of its log, with all that the log tells of each. A flow's log gives only its
//! own tables, each by itself.

mod rows;
mod schema;

use std::sync::Arc;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use towpath_core::{Cursor, Error, Log, Notation, Op, Position, Result, Table};
use towpath_sql::{Pool, Session};

pub use schema::Schema;

use super::{Binlog, server};
use crate::dialect::MySql;
use rows::Rows;

/// Whether a database's table is wanted. With no table, the question is of the database itself.
pub type Wanted<'a> = &'a (dyn Fn(&str, Option<&str>) -> bool + Sync);

/// A stretch of the log. A long transaction spans several.
#[derive(Default)]
pub struct Chunk {
    pub batches: Vec<Batch>,
    pub entries: Vec<Entry>,
    /// How its positions are written.
    pub notation: Notation,
}

/// One table's rows. Its name has its database.
pub struct Batch {
    pub table: Arc<Table>,
    pub rows: RecordBatch,
    /// In order, the rows and columns of the NULLs that are a date which no calendar has, or a value that is left out.
    pub odd: Vec<(usize, usize, Option<String>)>,
}

pub enum Entry {
    Begin(Transaction),
    /// The statement that the next rows come of.
    Query(String),
    /// An update's earlier values are in the row before.
    Row {
        batch: usize,
        row: usize,
        op: Op,
        moment: Moment,
    },
    Definition(Box<Definition>),
    End,
}

#[derive(Clone, Default)]
pub struct Transaction {
    pub xid: Option<u64>,
    pub thread: Option<u32>,
    pub gtid: Option<String>,
}

/// Of one event.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// In seconds since 1970.
    pub time: u32,
    pub server: u32,
    pub position: Position,
}

/// A database or a table that is made, altered or dropped.
pub struct Definition {
    pub verb: &'static str,
    pub database: String,
    pub table: Option<String>,
    /// The default collation, and for a table its columns and key.
    pub before: Option<(String, Table)>,
    pub after: Option<(String, Table)>,
    pub sql: String,
    pub moment: Moment,
}

/// All that is needed to go on between two transactions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    pub cursor: Cursor,
    /// It is the same allocation for as long as it is the same.
    pub schema: Arc<Schema>,
}

pub enum Start {
    Now,
    /// A file and an offset, or a set of GTIDs. The tables are taken to have had the columns that they have now.
    At(String),
    After(Bookmark),
}

pub struct Server(Pool<MySql>);

impl Server {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self(Pool::new(crate::dialect(url)?, Default::default())))
    }

    pub fn id(&self) -> Result<String> {
        Ok(self.0.lease()?.value("SELECT @@server_id")?.unwrap_or_default())
    }

    pub fn tail<'a>(&'a self, start: Start, wanted: Wanted<'a>) -> Result<Tail<'a>> {
        let mut log = Binlog::new(&self.0, true);
        server::check(&mut *self.0.lease()?, &[])?;
        let schema = match &start {
            Start::After(bookmark) => log.resume(&bookmark.cursor).map(|_| bookmark.schema.clone())?,
            Start::Now => log.begin(None).map(|_| Arc::default())?,
            Start::At(place) => log.begin(Some(place)).map(|_| Arc::default())?,
        };
        let mut rows = Rows::new(&self.0, schema, wanted)?;
        rows.keeper.learn_all(log.position().epoch)?;
        Ok(Tail { log, rows })
    }
}

pub struct Tail<'a> {
    log: Binlog<'a>,
    rows: Rows<'a>,
}

impl Tail<'_> {
    pub fn head(&mut self) -> Result<Position> {
        self.log.head()
    }

    pub fn position(&self) -> Position {
        self.log.position()
    }

    pub fn bookmark(&self) -> Result<Bookmark> {
        let cursor = self.log.stream.as_ref().ok_or_else(Error::cancelled)?.cursor();
        Ok(Bookmark { cursor, schema: self.rows.keeper.schema.clone() })
    }

    /// Gives `each` whole transactions, until `head` is reached or they have about `most_rows` rows.
    pub fn read(&mut self, head: Position, most_rows: u64, each: &mut dyn FnMut(Chunk) -> Result<()>) -> Result<()> {
        let notation = self.log.notation();
        let (stream, mut each) = (self.log.stream.as_mut().ok_or_else(Error::cancelled)?, |chunk| {
            each(Chunk { notation: notation.clone(), ..chunk })
        });
        self.rows.count = 0;
        stream.play(head, &mut (&mut self.rows, &mut each as rows::Each), |(rows, _), _| rows.count >= most_rows)?;
        self.rows.flush(&mut each)?;
        self.rows.forget_old_maps();
        Ok(())
    }
}
