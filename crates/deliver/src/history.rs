//! The columns by which a changelog, or a table with soft deletes, tells what happened to a row and when.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use chrono::DateTime;
use chrono_tz::Tz;
use towpath_core::prints::hash_rows;
use towpath_core::text::json;
use towpath_core::{
    Changes, Column, ColumnBuilder, ColumnView, Commit, Error, Limits, Mark, Notation, Op, Result, Table, Type,
};

use crate::Load;

pub const OP: &str = "_op";
pub const SEQ: &str = "_seq";
pub const COMMITTED_AT: &str = "_committed_at";
pub const POSITION: &str = "_position";
pub const OLD: &str = "_old";
pub const DELETED_AT: &str = "_deleted_at";

/// What a load knows of its changes beyond the changes themselves.
#[derive(Clone)]
pub struct Stamps {
    /// The time of the rows that have no marks.
    pub now: i64,
    pub timezone: Tz,
    /// `None` if the changes come from no log.
    pub notation: Option<Notation>,
    /// The last number that a changelog's row has had.
    pub sequence: Arc<AtomicI64>,
}

pub struct History {
    source: Table,
    stamps: Stamps,
    is_changelog: bool,
}

pub fn added_columns(load: &Load) -> Vec<Column> {
    let Load::Changelog(day) = load else { return vec![Column::new(DELETED_AT, Type::Instant)] };
    let required = |name: &str, ty| Column { nullable: false, ..Column::new(name, ty) };
    let op = Column { limits: Limits { max_chars: Some(8), ..Limits::default() }, ..required(OP, Type::Text) };
    let own = [
        op,
        required(SEQ, Type::Int64),
        required(COMMITTED_AT, Type::Instant),
        Column::new(POSITION, Type::Text),
        Column::new(OLD, Type::Json),
    ];
    own.into_iter().chain(day.iter().map(|day| required(day, Type::Date))).collect()
}

impl History {
    /// Adds its columns to `table`.
    pub(crate) fn new(table: &mut Table, load: &Load, stamps: Stamps) -> Result<Self> {
        let source = table.clone();
        let mut added = added_columns(load);
        if let Load::Changelog(_) = load {
            // A delete may bring nothing but its key.
            table.columns.iter_mut().for_each(|column| column.nullable = true);
        } else {
            // A deleted row keeps its key, which the source's collation might take for a later one.
            for at in source.key_positions().into_iter().filter(|&at| source.columns[at].ty == Type::Text) {
                table.columns[at].native = None;
            }
        }
        if let Some(twice) = added.iter().find(|column| table.position(&column.name).is_some()) {
            return Err(Error::usage(format!("the rows have a column `{}`, and the load adds its own", twice.name))
                .hint("rename theirs with `select`"));
        }
        table.columns.append(&mut added);
        Ok(Self { source, stamps, is_changelog: matches!(load, Load::Changelog(_)) })
    }

    /// The mask is false for the rows that only tell an update's earlier values.
    pub(crate) fn shape(&self, changes: &mut Changes, table: &Table) -> Result<Option<BooleanArray>> {
        let unmarked = Mark::new(Op::Read, Commit { time: self.stamps.now, ..Commit::default() });
        let marks: Vec<_> =
            (0..changes.rows.num_rows()).map(|row| changes.marks.get(row).copied().unwrap_or(unmarked)).collect();
        let column = |ty, push: &mut dyn FnMut(&mut ColumnBuilder, &Mark)| {
            let mut builder = ColumnBuilder::new(ty);
            marks.iter().for_each(|mark| push(&mut builder, mark));
            builder.finish()
        };
        let mut arrays = changes.rows.columns().to_vec();
        if !self.is_changelog {
            arrays.push(column(Type::Instant, &mut |out, mark| {
                if mark.op.removes() { out.push_i64(mark.commit.time) } else { out.push_null() }
            })?);
            changes.rows = RecordBatch::try_new(table.schema(), arrays)?;
            return Ok(None);
        }
        let (old, ops) = self.compare(&changes.rows, &marks)?;
        let (count, mut words) = (ops.iter().flatten().count() as i64, ops.iter());
        let mut number = self.stamps.sequence.fetch_add(count, Relaxed);
        arrays.push(column(Type::Text, &mut |out, _| {
            out.push_bytes(words.next().and_then(|word| *word).unwrap_or_default().as_bytes())
        })?);
        let mut words = ops.iter();
        arrays.push(column(Type::Int64, &mut |out, _| {
            number += i64::from(words.next().is_some_and(Option::is_some));
            out.push_i64(number);
        })?);
        arrays.push(column(Type::Instant, &mut |out, mark| out.push_i64(mark.commit.time))?);
        arrays.push(column(Type::Text, &mut |out, mark| match &self.stamps.notation {
            Some(notation) if mark.commit.position != Default::default() => {
                out.push_with(|out| notation.write(mark.commit.position, out))
            }
            _ => out.push_null(),
        })?);
        arrays.push(old);
        if arrays.len() < table.columns.len() {
            let day = |time| {
                DateTime::from_timestamp_micros(time)
                    .unwrap_or_default()
                    .with_timezone(&self.stamps.timezone)
                    .date_naive()
                    .to_epoch_days()
            };
            arrays.push(column(Type::Date, &mut |out, mark| out.push_i32(day(mark.commit.time)))?);
        }
        changes.rows = RecordBatch::try_new(table.schema(), arrays)?;
        Ok(Some(ops.iter().map(Option::is_some).collect()))
    }

    /// Each update's earlier values, and each row's word. A row whose key changes is deleted and inserted,
    /// so that the last row of each key tells its state. So is any row of a table that has no key.
    fn compare(&self, rows: &RecordBatch, marks: &[Mark]) -> Result<(ArrayRef, Vec<Option<&'static str>>)> {
        let (views, key) = (ColumnView::all(rows, &self.source), self.source.key_positions());
        let has_updates = marks.iter().any(|mark| mark.op == Op::Before);
        let hashes: Vec<_> = views.chunks(1).filter(|_| has_updates).map(|view| hash_rows(view, marks.len())).collect();
        let (mut old, mut words) = (ColumnBuilder::new(Type::Json), Vec::<Option<&str>>::new());
        for (row, mark) in marks.iter().enumerate() {
            let before = row.checked_sub(1).filter(|&before| marks[before].op == Op::Before);
            let differs = |at: usize| hashes[at][row] != hashes[at][row - 1];
            let moves = before.is_some() && (key.is_empty() || key.iter().any(|&at| differs(at)));
            before.filter(|_| moves).into_iter().for_each(|before| words[before] = Some("delete"));
            words.push(match mark.op {
                Op::Read => Some("snapshot"),
                Op::Before => None,
                Op::Update if !moves => Some("update"),
                Op::Insert | Op::Update => Some("insert"),
                Op::Delete => Some("delete"),
            });
            let Some(before) = before else {
                old.push_null();
                continue;
            };
            old.push_with(|out| {
                let is_known = |at: usize| !(marks[before].is_partial && views[at].is_null(before));
                out.push(b'{');
                for (count, at) in (0..views.len()).filter(|&at| differs(at) && is_known(at)).enumerate() {
                    out.extend((count > 0).then_some(b','));
                    json::write_string(self.source.columns[at].name.as_bytes(), out);
                    out.push(b':');
                    json::write_value(&views[at], before, out);
                }
                out.push(b'}');
            });
        }
        Ok((old.finish()?, words))
    }
}
