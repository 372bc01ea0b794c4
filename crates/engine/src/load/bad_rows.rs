//! Rows that cannot be loaded, and how a person is told of them.

use std::sync::Arc;

use towpath_core::prints::show_key;
use towpath_core::text::json::ObjectWriter;
use towpath_core::{Breach, Changes, ColumnView, Error, FIT, Flaw, Judged, READ, Result, Severity, Table};

/// Bad rows shown in a message.
pub const SHOWN: usize = 3;

/// Where a row of a batch of `table` is to be found.
pub fn locate(changes: &Changes, table: &Table, flaw: &Flaw) -> String {
    let key = table.key_positions();
    let line = changes.lines.get(flaw.row).map(|line| format!("line {line}"));
    // With neither a key nor a line, the first column is the best clue.
    let shown = if key.is_empty() && line.is_none() { vec![0] } else { key };
    let key = (!shown.is_empty() && !flaw.is_unread())
        .then(|| show_key(shown.iter().map(|&at| (&table.columns[at], changes.rows.column(at))), flaw.row));
    [changes.file.clone(), line, key].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Fails on a batch's first flaw, for readers that have nowhere to keep bad rows.
pub fn refuse_flaws(changes: &Changes, table: &Table) -> Result<()> {
    describe(changes, table, changes.flaws.iter().take(1), Severity::Stop)
        .pop()
        .map_or(Ok(()), |row| Err(Error::failed(line(&row))))
}

/// `severity` is for the flaws that no rule has judged.
pub fn describe<'a>(
    changes: &Changes,
    table: &Table,
    flaws: impl Iterator<Item = &'a Flaw>,
    severity: Severity,
) -> Vec<Arc<Judged>> {
    let (views, objects) = (ColumnView::all(&changes.rows, table), ObjectWriter::new(table.column_names()));
    let describe = |flaw: &Flaw| {
        let row =
            flaw.original.as_ref().filter(|_| flaw.is_unread()).map(|text| text.replace('\0', "\\0")).unwrap_or_else(
                || {
                    let mut object = Vec::new();
                    objects.write(&views, flaw.row, &mut object);
                    String::from_utf8_lossy(&object).into_owned()
                },
            );
        let (check, column) =
            (if flaw.original.is_some() { READ } else { FIT }, flaw.column.map(|at| table.columns[at].name.clone()));
        let breaches = vec![Breach { check: check.to_owned(), column, severity, reason: flaw.reason.clone() }];
        Arc::new(Judged { breaches, position: locate(changes, table, flaw), row, is_cleaned: true, masked: None })
    };
    flaws.map(|flaw| flaw.judged.clone().unwrap_or_else(|| describe(flaw))).collect()
}

/// A row's gravest failure, as a message shows it.
pub fn line(row: &Judged) -> String {
    let Breach { check, column, reason, .. } = row.gravest();
    let subject = if [READ, FIT].contains(&check.as_str()) {
        column.as_ref().map(|column| format!("column `{column}`"))
    } else {
        Some(format!("`{check}`"))
    };
    let place: Vec<_> =
        subject.iter().chain([&row.position]).filter(|part| !part.is_empty()).map(String::as_str).collect();
    if place.is_empty() { reason.clone() } else { format!("{}: {reason}", place.join(", ")) }
}
