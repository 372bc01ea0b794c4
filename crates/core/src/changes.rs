use std::io::Write;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use serde::{Deserialize, Serialize};

use crate::{Judged, Result, Table};

/// The one currency between a source and a target. A snapshot has no marks, and pays nothing for them.
#[derive(Debug, Clone)]
pub struct Changes {
    pub rows: RecordBatch,
    /// Rows that the source could not read whole. They hold NULL where it could not.
    pub flaws: Vec<Flaw>,
    /// Rows that have failed a rule, and are loaded all the same.
    pub warnings: Vec<Flaw>,
    /// For a text file, the line on which each row starts. Otherwise empty.
    pub lines: Vec<u64>,
    /// The file that the rows come from, where a table has several.
    pub file: Option<String>,
    /// What happened to each row. Empty if the rows were merely read.
    pub marks: Vec<Mark>,
    /// The rows and columns of the values that a log left out. They hold NULL, but are not NULL.
    pub absent: Vec<(u32, u32)>,
}

/// Takes a batch of the given table, and gives back the rows to keep. It may be called on many threads.
pub type Keep<'a> = &'a (dyn Fn(&Table, Changes) -> Result<Changes> + Sync);

impl Changes {
    pub fn inserts(rows: RecordBatch) -> Self {
        let (flaws, warnings, lines, file, marks, absent) = Default::default();
        Self { rows, flaws, warnings, lines, file, marks, absent }
    }

    pub fn marked(rows: RecordBatch, marks: Vec<Mark>) -> Self {
        Self { marks, ..Self::inserts(rows) }
    }

    pub fn mark(&self, row: usize) -> Mark {
        self.marks.get(row).copied().unwrap_or_default()
    }

    /// The number of changes, of which an update is one.
    pub fn count(&self) -> u64 {
        (self.rows.num_rows() - self.marks.iter().filter(|mark| mark.op == Op::Before).count()) as u64
    }

    /// The size of its values, whatever memory they share with others.
    pub fn bytes(&self) -> u64 {
        self.rows.columns().iter().filter_map(|array| array.to_data().get_slice_memory_size().ok()).sum::<usize>()
            as u64
    }

    /// These rows and then those of `more`. Either both have marks and lines, or neither.
    pub fn followed_by(mut self, mut more: Self) -> Result<Self> {
        let first = self.rows.num_rows();
        self.flaws.extend(more.flaws.into_iter().map(|flaw| Flaw { row: first + flaw.row, ..flaw }));
        self.warnings.extend(more.warnings.into_iter().map(|flaw| Flaw { row: first + flaw.row, ..flaw }));
        self.absent.extend(more.absent.iter().map(|&(row, column)| (first as u32 + row, column)));
        self.lines.append(&mut more.lines);
        self.marks.append(&mut more.marks);
        Ok(Self { rows: concat_batches(&self.rows.schema(), [&self.rows, &more.rows])?, ..self })
    }

    /// The rows for which `wanted` is true, with all that is known of them.
    pub fn keep(self, mut wanted: impl FnMut(usize) -> bool) -> Result<Self> {
        let kept: Vec<u32> = (0..self.rows.num_rows()).filter(|&row| wanted(row)).map(|row| row as u32).collect();
        if kept.len() == self.rows.num_rows() {
            return Ok(self);
        }
        fn pick<T: Copy>(all: &[T], kept: &[u32]) -> Vec<T> {
            kept.iter().map_while(|&row| all.get(row as usize).copied()).collect()
        }
        let moved = |row: u32| kept.binary_search(&row).ok();
        let follow = |all: Vec<Flaw>| {
            all.into_iter().filter_map(|flaw| Some(Flaw { row: moved(flaw.row as u32)?, ..flaw })).collect()
        };
        Ok(Self {
            flaws: follow(self.flaws),
            warnings: follow(self.warnings),
            lines: pick(&self.lines, &kept),
            marks: pick(&self.marks, &kept),
            absent: self.absent.iter().filter_map(|&(row, column)| Some((moved(row)? as u32, column))).collect(),
            file: self.file,
            rows: take_record_batch(&self.rows, &UInt32Array::from(kept))?,
        })
    }
}

/// Why one row of a batch cannot be loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Flaw {
    pub row: usize,
    /// `None` if the fault is the whole row's.
    pub column: Option<usize>,
    pub reason: String,
    /// The value, or the row, as the source had it, if the batch cannot hold it.
    pub original: Option<String>,
    /// What is kept of it, if a flow's rules have seen it.
    pub judged: Option<Arc<Judged>>,
}

impl Flaw {
    /// Whether none of the row's values could be told.
    pub fn is_unread(&self) -> bool {
        self.column.is_none() && self.original.is_some()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Op {
    /// The row as it was found. How it came to be so is not known.
    #[default]
    Read,
    Insert,
    /// The row as it was before the `Update` that follows it in its batch.
    Before,
    /// The row as an update left it. With no `Before`, its key is the same.
    Update,
    Delete,
}

impl Op {
    pub const ALL: [Self; 5] = [Self::Read, Self::Insert, Self::Before, Self::Update, Self::Delete];

    /// Whether the row is one that ceases to be.
    pub fn removes(self) -> bool {
        matches!(self, Self::Before | Self::Delete)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    pub op: Op,
    /// Of a row that ceases to be, only the key is sure to be known.
    pub is_partial: bool,
    pub commit: Commit,
}

impl Mark {
    pub fn new(op: Op, commit: Commit) -> Self {
        Self { op, is_partial: false, commit }
    }
}

/// The source's transaction that made a change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Commit {
    pub position: Position,
    /// In microseconds since 1970 UTC.
    pub time: i64,
}

/// A place in a log. Later commits have greater ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Counts the servers that the log has been read from, whose files are unrelated.
    pub epoch: u32,
    pub file: u32,
    pub offset: u64,
}

/// How a log's own system writes a position.
#[derive(Debug, Clone, Default)]
pub enum Notation {
    /// `NAME.000012:345`
    File(String),
    /// `0/16B3748`
    Lsn,
    #[default]
    Offset,
}

impl Notation {
    pub fn write(&self, Position { file, offset, .. }: Position, out: &mut Vec<u8>) {
        let _ = match self {
            Self::File(name) => write!(out, "{name}.{file:06}:{offset}"),
            Self::Lsn => write!(out, "{:X}/{:X}", offset >> 32, offset as u32),
            Self::Offset => write!(out, "{offset}"),
        };
    }

    pub fn show(&self, position: Position) -> String {
        let mut text = Vec::new();
        self.write(position, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}
