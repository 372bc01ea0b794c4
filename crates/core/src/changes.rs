use arrow::array::RecordBatch;

/// The one currency between a source and a target. In a snapshot every row is an insert.
#[derive(Debug, Clone)]
pub struct Changes {
    pub rows: RecordBatch,
    /// Rows that the source could not read whole. They hold NULL where it could not.
    pub flaws: Vec<Flaw>,
    /// For a text file, the line on which each row starts. Otherwise empty.
    pub lines: Vec<u64>,
    /// The file that the rows come from, where a table has several.
    pub file: Option<String>,
}

impl Changes {
    pub fn inserts(rows: RecordBatch) -> Self {
        Self { rows, flaws: Vec::new(), lines: Vec::new(), file: None }
    }
}

/// Why one row of a batch cannot be loaded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    pub row: usize,
    /// `None` if the fault is the whole row's.
    pub column: Option<usize>,
    pub reason: String,
    /// The value, or the row, as the source had it, if the batch cannot hold it.
    pub original: Option<String>,
}
