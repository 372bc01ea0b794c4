//! Finds the header among a sheet's first rows. It may have a title above it, and span several rows.

use calamine::Dimensions;
use towpath_core::text::shown;
use towpath_core::{Error, Result, names};

use super::book::Row;
use super::value::Value;
use crate::FileOptions;
use crate::csv::header::{TITLE_ROWS, unique_names};

pub struct Header {
    /// For each of the sheet's columns, and whether it is spare: nameless, and no column until it holds a value.
    pub names: Vec<(String, bool)>,
    /// The number of the first row below it.
    pub body: u32,
    pub note: Option<String>,
}

struct Top<'a> {
    rows: &'a [Row<'static>],
    merges: &'a [Dimensions],
}

impl Top<'_> {
    fn filled(&self, at: usize) -> usize {
        self.rows[at].values.iter().filter(|value| **value != Value::Empty).count()
    }

    fn merges_from(&self, at: usize) -> impl Iterator<Item = &Dimensions> {
        self.merges.iter().filter(move |merge| merge.start.0 == self.rows[at].number)
    }

    /// The columns that a row's cells cover. One cell alone is a title, however wide.
    fn covered(&self, at: usize) -> usize {
        let more: u32 = self.merges_from(at).map(|merge| merge.end.1.saturating_sub(merge.start.1)).sum();
        if self.filled(at) > 1 { self.filled(at) + more as usize } else { 1 }
    }

    fn is_text(&self, at: usize) -> bool {
        self.rows[at].values.iter().all(|value| matches!(value, Value::Empty | Value::Text(_)))
    }

    /// The position after a header that starts at `first`. A cell merged down, or across names, brings the next row in.
    fn end(&self, first: usize) -> usize {
        let mut last = first;
        while last + 1 < self.rows.len() {
            let (next, below) = (last + 1, &self.rows[last + 1]);
            let reaches = (first..=last).flat_map(|at| self.merges_from(at)).any(|merge| merge.end.0 >= below.number);
            let is_named = |column: u32| below.values.get(column as usize).is_some_and(|value| value.text().is_some());
            let groups = self
                .merges_from(last)
                .any(|merge| merge.end.1 > merge.start.1 && (merge.start.1..=merge.end.1).all(is_named));
            if !(reaches || (groups && self.is_text(next))) {
                break;
            }
            last = next;
        }
        last + 1
    }

    /// Whether a header's second row may be data: it has a value of its own below a name that heads no group.
    fn may_end_sooner(&self, first: usize) -> bool {
        let (top, below) = (&self.rows[first], &self.rows[first + 1]);
        let is_merged = |column: usize| self.merges.iter().any(|merge| merge.contains(top.number, column as u32));
        let mut pairs = top.values.iter().zip(&below.values).enumerate();
        self.merges_from(first).all(|merge| merge.end.0 == top.number)
            && pairs.any(|(column, (name, value))| {
                !is_merged(column) && name != value && ![name, value].contains(&&Value::Empty)
            })
    }

    fn unsure(&self, above: usize, at: usize) -> Error {
        let (above, number) = (self.rows[above].number, self.rows[at].number);
        Error::failed(format!("the header may be in row {} or in row {}", above + 1, number + 1))
            .hint(format!("set `skip_lines` (`--skip-lines`) to the number of rows above it: {above} or {number}"))
    }

    /// A row of data must never be taken for the header, so a title needs evidence.
    fn first(&self, width: usize) -> Result<usize> {
        let count = self.rows.len().min(TITLE_ROWS);
        let tops_values = |at: usize| self.end(at) < self.rows.len() && !self.is_text(self.end(at));
        let follows_gap = |at: usize| at > 0 && self.rows[at].number > self.rows[at - 1].number + 1;
        let is_full = |at: usize| self.covered(at) * 2 > width && self.filled(at) > 1;
        let is_sure = |at: usize| self.covered(at) >= width && self.is_text(at) && tops_values(at);
        // A line such as a unit and a date may stand there too, but no whole row of a table.
        let has_only_titles_above = |at: usize| {
            (0..at).all(|above| {
                self.filled(above) < width && !(is_full(above) && self.is_text(above) && tops_values(above))
            })
        };
        if let Some(at) = (0..count).find(|&at| width > 1 && is_sure(at) && has_only_titles_above(at)) {
            let stands_apart = follows_gap(at) || self.merges_from(at).next().is_some();
            let rival = (0..at).find(|&above| {
                !stands_apart && is_full(above) && self.is_text(above) && !(above + 1..at).any(follows_gap)
            });
            return rival.map_or(Ok(at), |above| Err(self.unsure(above, at)));
        }
        let Some(at @ 1..) = (0..count).find(|&at| is_full(at)) else { return Ok(0) };
        let is_merged = (0..at).any(|above| self.merges_from(above).next().is_some());
        match self.is_text(at) {
            true if follows_gap(at) || tops_values(at) || is_merged => Ok(at),
            false
                if !(follows_gap(at) || is_merged || self.filled(0) == 1 && self.rows[0].values[0] != Value::Empty) =>
            {
                Ok(0)
            }
            _ => Err(self.unsure(0, at)),
        }
    }

    /// The cells above a column, from the top. Where the sheet tells of no merged cells, an upper one reaches to the next.
    fn name(&self, rows: std::ops::Range<usize>, column: usize) -> String {
        let mut parts: Vec<String> = Vec::new();
        for at in rows.clone() {
            let Row { number, values } = &self.rows[at];
            let merge = self.merges.iter().find(|merge| merge.contains(*number, column as u32));
            let value = match merge {
                Some(merge) => values.get(merge.start.1 as usize),
                None if self.merges.is_empty()
                    && at + 1 < rows.end
                    && self.rows[rows.end - 1].values.get(column).is_some_and(|value| *value != Value::Empty) =>
                {
                    values.iter().take(column + 1).rfind(|value| **value != Value::Empty)
                }
                None => values.get(column),
            };
            let mut text = Vec::new();
            value.inspect(|value| value.spell(&mut text));
            let text = String::from_utf8_lossy(&text).split_whitespace().collect::<Vec<_>>().join(" ");
            parts.extend((!text.is_empty() && parts.last() != Some(&text)).then_some(text));
        }
        parts.join("_")
    }
}

impl Header {
    pub fn find(sample: &[Row<'static>], merges: &[Dimensions], options: &FileOptions) -> Result<Self> {
        let skipped = options.skip_lines.unwrap_or(0) as u32;
        let rows = &sample[sample.partition_point(|row| row.number < skipped)..];
        let upper =
            merges.partition_point(|merge| rows.get(2 * TITLE_ROWS).is_none_or(|row| merge.start.0 < row.number));
        let top = Top { rows, merges: &merges[..upper] };
        let (mut given, mut body, mut note) = (Vec::new(), skipped, None);
        if options.has_header() && !rows.is_empty() {
            let width = (0..rows.len().min(2 * TITLE_ROWS)).map(|at| top.filled(at)).max().unwrap_or(0);
            let first = if options.skip_lines.is_some() { 0 } else { top.first(width)? };
            let end = options.header_rows.map_or_else(|| top.end(first), |count| rows.len().min(first + count));
            if options.header_rows.is_none() && end > first + 1 && top.may_end_sooner(first) {
                return Err(Error::failed(format!(
                    "row {} may be part of the header, or data",
                    rows[first + 1].number + 1
                ))
                .hint("set `header_rows` (`--header-rows`) to the number of the header's rows"));
            }
            let columns = rows[first..end]
                .iter()
                .map(|row| row.values.len())
                .chain(top.merges_from(first).map(|merge| merge.end.1 as usize + 1));
            given = (0..columns.max().unwrap_or(0)).map(|column| top.name(first..end, column)).collect();
            // Years and months are usual names.
            let is_data = |(at, value): (usize, &Value)| match value {
                Value::Number(number) => !(1900.0..=2100.0).contains(number),
                Value::Moment(_) => matches!(rows.get(end).and_then(|row| row.values.get(at)), Some(Value::Moment(_))),
                Value::Bool(_) | Value::Time(_) => true,
                Value::Empty | Value::Text(_) | Value::Fault(_) => false,
            };
            if options.header.is_none()
                && options.header_rows.is_none()
                && rows[first].values.iter().enumerate().any(is_data)
            {
                return Err(Error::failed(format!(
                    "the first row, {}, looks like data and not like names",
                    shown(&given.join(","))
                ))
                .hint("set `header` (`--header`) to false if the sheet has none, or else to true"));
            }
            body = rows[end - 1].number + 1;
            note = (first > 0).then(|| {
                format!(
                    "skipped {} above the header; `skip_lines` decides",
                    names::counted(rows[first].number.into(), "row")
                )
            });
        }
        if let Some(names) = &options.names {
            given.clone_from(names);
        }
        given.resize(rows.iter().map(|row| row.values.len()).max().unwrap_or(0).max(given.len()), String::new());
        let names =
            unique_names(&given).into_iter().zip(&given).map(|(name, given)| (name, given.is_empty())).collect();
        Ok(Self { names, body, note })
    }
}
