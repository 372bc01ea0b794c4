//! Finds the header among a file's first rows, and names the columns.

use std::collections::HashSet;

use towpath_core::text::shown;
use towpath_core::{Error, Result, Type};

use super::sniff::Row;
use super::tokens::Field;
use crate::text::infer::Spelling;

/// The most rows that may stand above a header.
pub const TITLE_ROWS: usize = 20;

/// How many rows stand above the header. A row of data must never be taken for the header: without
/// evidence there is no title, so that rows which do not match the first are reported.
pub(super) fn title_rows(rows: &[Row], width: usize, bytes: &[u8]) -> Result<usize> {
    let is_full = |row: &Row| row.fields.len() >= width && row.filled > 1 && row.filled * 2 > width;
    let is_text = |field: &Field| field.is_blank(bytes) || Spelling::default().type_of(field.raw(bytes)) == Type::Text;
    let is_names = |at: usize| rows[at].fields.iter().all(is_text);
    let follows_gap =
        |at: usize| at > 0 && rows.get(at).is_some_and(|row| row.record.line > rows[at - 1].last_line(bytes) + 1);
    let tops_values = |at: usize| at + 1 < rows.len() && !is_names(at + 1);
    let mut candidates = (0..rows.len().min(TITLE_ROWS))
        .take_while(|&at| at == 0 || !is_full(&rows[at - 1]) || !tops_values(at - 1) || !is_names(at - 1));

    // However wide the lines above it are, a row of names between a gap and values is the header.
    let is_sure = |at: usize| {
        follows_gap(at) && !follows_gap(at + 1) && rows[at].filled == width && is_names(at) && tops_values(at)
    };
    let is_table_above =
        |at: usize| at > 1 && rows[..at].iter().all(|row| row.filled == width) && !(0..at).all(is_names);
    if let Some(at) = candidates.find(|&at| width > 1 && is_sure(at) && !is_table_above(at)) {
        return Ok(at);
    }
    let Some(at) = rows.iter().take(TITLE_ROWS).position(is_full).filter(|&at| at > 0) else { return Ok(0) };
    if is_names(at) && (follows_gap(at) || tops_values(at)) {
        return Ok(at);
    }
    if !rows[..at].iter().all(|row| row.filled == 1 && !row.fields[0].is_blank(bytes)) {
        return Ok(0);
    }
    // One word may as well be the name of the only column, or of the first.
    let first = String::from_utf8_lossy(rows[0].fields[0].raw(bytes));
    let is_phrase = first.trim().contains([' ', ':', '#']) || (!first.is_ascii() && first.chars().count() > 3);
    match is_phrase && at + 1 < rows.len() && (is_names(at) || width > 2) {
        true => Ok(at),
        false if is_names(at) => {
            Err(Error::failed(format!("the first line, {}, may be a title or the header", shown(&first))).hint(
                format!("set `skip_lines` (`--skip-lines`) to {} if it is a title, or else to 0", rows[at].record.line),
            ))
        }
        false => Ok(0),
    }
}

/// Whether each column of numbers or dates has one for its name, too. Years and 0, 1, 2 are usual names.
pub fn is_data(names: &[String], types: &[Option<Type>], spelling: Spelling) -> bool {
    let is_usual = |at: usize| {
        names[at].parse().is_ok_and(|number: usize| (1900..=2100).contains(&number))
            || (0..names.len()).all(|at| names[at] == at.to_string())
    };
    let typed: Vec<_> =
        (0..names.len()).filter(|&at| types[at].is_some_and(|ty| ty != Type::Text) && !names[at].is_empty()).collect();
    typed.iter().all(|&at| spelling.type_of(names[at].as_bytes()) != Type::Text) && !typed.into_iter().all(is_usual)
}

/// A column with no name is `column_3`, and a second `note` is `note_2`.
pub fn unique_names(given: &[String]) -> Vec<String> {
    let reserved: HashSet<_> = given.iter().map(|name| name.to_lowercase()).collect();
    let mut taken = HashSet::new();
    let unique = given.iter().enumerate().map(|(at, name)| {
        let base = if name.is_empty() { format!("column_{}", at + 1) } else { name.clone() };
        let numbered =
            (2..).map(|number| format!("{base}_{number}")).filter(|other| !reserved.contains(&other.to_lowercase()));
        [base.clone()]
            .into_iter()
            .chain(numbered)
            .find(|candidate| taken.insert(candidate.to_lowercase()))
            .unwrap_or_default()
    });
    unique.collect()
}
