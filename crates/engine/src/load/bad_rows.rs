//! Rows that cannot be loaded, and how a person is told of them.

use towpath_core::prints::show_key;
use towpath_core::text::json::ObjectWriter;
use towpath_core::{Changes, ColumnView, Error, Flaw, Result, Table, names};

/// Bad rows shown in a message.
pub const SHOWN: usize = 3;

pub struct BadRow {
    /// The row's key or line.
    pub position: String,
    pub column: Option<String>,
    pub reason: String,
    /// The row as JSON, or as the text that could not be read.
    pub data: String,
}

/// Where a row of a batch of `table` is to be found.
pub fn locate(changes: &Changes, table: &Table, flaw: &Flaw) -> String {
    let key = table.key_positions();
    let line = changes.lines.get(flaw.row).map(|line| format!("line {line}"));
    let is_unread = flaw.column.is_none() && flaw.original.is_some();
    // With neither a key nor a line, the first column is the best clue.
    let shown = if key.is_empty() && line.is_none() { vec![0] } else { key };
    let key = (!shown.is_empty() && !is_unread)
        .then(|| show_key(shown.iter().map(|&at| (&table.columns[at], changes.rows.column(at))), flaw.row));
    [changes.file.clone(), line, key].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Fails on a batch's first flaw, for readers that have nowhere to keep bad rows.
pub fn refuse_flaws(changes: &Changes, table: &Table) -> Result<()> {
    describe(changes, table, changes.flaws.iter().take(1)).pop().map_or(Ok(()), |row| Err(Error::failed(row.line())))
}

pub fn describe<'a>(changes: &Changes, table: &Table, flaws: impl Iterator<Item = &'a Flaw>) -> Vec<BadRow> {
    let (views, objects) = (ColumnView::all(&changes.rows, table), ObjectWriter::new(table.column_names()));
    let describe = |flaw: &Flaw| {
        let data = flaw
            .original
            .as_ref()
            .filter(|_| flaw.column.is_none())
            .map(|text| text.replace('\0', "\\0"))
            .unwrap_or_else(|| {
                let mut object = Vec::new();
                objects.write(&views, flaw.row, &mut object);
                String::from_utf8_lossy(&object).into_owned()
            });
        let column = flaw.column.map(|at| table.columns[at].name.clone());
        BadRow { position: locate(changes, table, flaw), column, reason: flaw.reason.clone(), data }
    };
    flaws.map(describe).collect()
}

impl BadRow {
    fn line(&self) -> String {
        let column = self.column.as_ref().map(|column| format!("column `{column}`"));
        let place: Vec<_> =
            column.iter().chain([&self.position]).filter(|part| !part.is_empty()).map(String::as_str).collect();
        if place.is_empty() { self.reason.clone() } else { format!("{}: {}", place.join(", "), self.reason) }
    }
}

/// The error of a load that stops for its bad rows. `is_all` is false if not every row was looked at.
pub fn refusal(source: &str, target: &str, count: u64, is_all: bool, shown: &[BadRow], flow: &str) -> Error {
    let (at_least, verb) = (if is_all { "" } else { "at least " }, if count == 1 { "does" } else { "do" });
    let error = Error::failed(format!("{source}: {at_least}{} {verb} not fit {target}", names::counted(count, "row")));
    let setting = if flow.is_empty() {
        "add --on-error reject".to_owned()
    } else {
        format!("set `on_error: reject` on flow `{flow}`")
    };
    shown
        .iter()
        .take(SHOWN)
        .fold(error, |error, row| error.detail(row.line()))
        .hint(format!("{setting} to load the rest and keep these rows for review"))
}
