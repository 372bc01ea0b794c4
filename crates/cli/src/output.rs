//! Data goes to standard output, and everything else to standard error. A closed pipe is no error.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use towpath_core::{Context, Result, names};
use towpath_ledger::{FlowReport, Status, TableReport};

pub fn log(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot write to standard output"),
    }
}

pub fn print_json(report: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(report).context(|| "cannot write JSON")?)
}

/// A value must not move the cursor or colour the terminal.
pub fn tame(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

/// Each column is a name, and whether it holds numbers.
pub fn print_table(columns: &[(&str, bool)], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_preset(presets::UTF8_FULL_CONDENSED).set_style(comfy_table::TableComponent::VerticalLines, '│');
    table.set_header(columns.iter().map(|(name, _)| tame(name)));
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| tame(cell)).collect::<Vec<_>>()));
    for (column, _) in table.column_iter_mut().zip(columns).filter(|(_, (_, is_number))| *is_number) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    print(table)
}

fn table_lines(table: &TableReport) -> String {
    let mut text = format!("{} -> {}: {}", table.source, table.target, names::counted(table.rows_written, "row"));
    if let Some(merged) = table.merged {
        text += &format!(" ({} new, {} changed, {} deleted)", merged.inserted, merged.updated, merged.deleted);
    }
    let others = [
        (table.rows_rejected, "rejected"),
        (table.rows_filtered, "filtered"),
        (table.rows_merged, "merged"),
        (table.rows_warned, "with warnings"),
    ];
    text.extend(others.iter().filter(|(rows, _)| *rows > 0).map(|(rows, what)| format!(", {rows} {what}")));
    let failed = table
        .checks
        .iter()
        .filter(|check| check.failures > 0 && ![towpath_core::READ, towpath_core::FIT].contains(&check.name.as_str()));
    text.extend(
        failed.map(|check| {
            format!("\n  {}: `{}`, {}", check.severity, check.name, names::counted(check.failures, "time"))
        }),
    );
    table.notes.iter().fold(text, |text, note| format!("{text}\n  note: {note}"))
}

/// How a flow ended, in words. The one flow of a copy has no name.
pub fn flow_lines(report: &FlowReport, with_date: bool) -> String {
    let name = if with_date { format!("{} {}", report.date, report.flow) } else { report.flow.clone() };
    let (message, tables) = (report.message.as_deref().unwrap_or_default(), report.tables.iter().map(table_lines));
    let rows = names::counted(report.tables.iter().map(|table| table.rows_written).sum(), "row");
    match report.status {
        Status::Failed if report.flow.is_empty() => format!("error: {message}"),
        Status::Failed => format!("{name}: failed\nerror: {message}"),
        Status::Done if report.flow.is_empty() => {
            tables.chain([format!("copied {rows} in {:.2} s", report.seconds)]).collect::<Vec<_>>().join("\n")
        }
        Status::Done => tables.fold(format!("{name}: {rows} in {:.2} s", report.seconds), |text, table| {
            format!("{text}\n  {}", table.replace('\n', "\n  "))
        }),
        status => format!("{name}: {}, as {message}", status.word()),
    }
}
