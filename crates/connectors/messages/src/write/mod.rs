//! From rows and changes to messages.

mod canal;
mod debezium;
pub mod maxwell;
mod rows;
mod values;
mod wkt;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use towpath_core::text::json::ObjectWriter;
use towpath_core::{ColumnBuilder, ColumnView, Error, Op, Origin, Result, Table, Type, text};
use towpath_deliver::{COMMITTED_AT, OLD, OP, POSITION, SEQ};
use towpath_files::json::{Members, parse_object, unquoted};

pub use rows::{Image, Rows};

use crate::{Format, MessageOptions};

/// One row's change, as a flow knows it.
struct Change<'a> {
    op: Op,
    row: Image<'a>,
    earlier: Option<Image<'a>>,
    /// In microseconds since 1970.
    time: i64,
    position: Option<&'a str>,
    /// Counts its table's changes.
    number: Option<i64>,
}

enum Writer {
    /// The row with all its columns, and the key.
    Json(ObjectWriter, ObjectWriter),
    Maxwell(maxwell::Writer),
    Canal(canal::Writer),
    Debezium(debezium::Writer),
}

/// Writes the messages of one table of a flow.
pub struct Encoder {
    /// As its batches come.
    incoming: Table,
    /// Without what a changelog adds, and with the key.
    own: Table,
    are_changes: bool,
    writer: Writer,
    now: i64,
}

impl Encoder {
    pub fn new(incoming: &Table, origin: &Origin, options: &MessageOptions, now: i64) -> Result<Self> {
        let width = if origin.are_changes { incoming.require(OP)? } else { incoming.columns.len() };
        let own = Table { key: origin.key.clone(), ..incoming.clone() }.project(&Vec::from_iter(0..width));
        let writer = match options.format {
            Format::Json => Writer::Json(
                ObjectWriter::new(incoming.column_names()),
                ObjectWriter::new(own.key.iter().map(String::as_str)),
            ),
            Format::Maxwell => {
                Writer::Maxwell(maxwell::Writer::new(&origin.database, &origin.table, &own, &Default::default()))
            }
            Format::Canal => Writer::Canal(canal::Writer::new(origin, &own, options.timezone)),
            Format::Debezium => Writer::Debezium(debezium::Writer::new(origin, &own, !options.leaves_out_schemas)),
        };
        Ok(Self { incoming: incoming.clone(), own, are_changes: origin.are_changes, writer, now })
    }

    /// Gives `each` a row's number, the message's key if the table has one, and its value unless it is a tombstone.
    pub fn encode(&self, batch: &RecordBatch, mut each: impl FnMut(usize, Option<&[u8]>, Option<&[u8]>)) -> Result<()> {
        let (all, key) = (ColumnView::all(batch, &self.incoming), self.own.key_positions());
        let added = |name| self.incoming.position(name).filter(|_| self.are_changes).map(|at| &all[at]);
        let [ops, numbers, times, positions, old] = [OP, SEQ, COMMITTED_AT, POSITION, OLD].map(added);
        let earlier =
            old.filter(|_| !matches!(self.writer, Writer::Json(..))).map(|old| self.earlier(batch, old)).transpose()?;
        let (rows, earlier) = (Rows::new(batch, &self.own), earlier.as_ref().map(|batch| Rows::new(batch, &self.own)));
        let key_views: Vec<_> =
            key.iter().map(|&at| ColumnView::new(batch.column(at), self.own.columns[at].ty)).collect();
        let (mut spelled_key, mut value) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            let has = |view: &&ColumnView| !view.is_null(row);
            let change = Change {
                op: match ops.map(|ops| ops.bytes(row)) {
                    Some(b"insert") => Op::Insert,
                    Some(b"update") => Op::Update,
                    Some(b"delete") => Op::Delete,
                    _ => Op::Read,
                },
                row: rows.image(row),
                earlier: old.filter(has).and(earlier.as_ref()).map(|earlier| earlier.image(row)),
                time: times.and_then(|times| times.ordinal(row)).unwrap_or(self.now),
                position: positions.filter(has).and_then(|positions| str::from_utf8(positions.bytes(row)).ok()),
                number: numbers.and_then(|numbers| numbers.ordinal(row)),
            };
            spelled_key.clear();
            value.clear();
            match &self.writer {
                Writer::Json(whole, key) => {
                    key.write(&key_views, row, &mut spelled_key);
                    whole.write(&all, row, &mut value);
                }
                Writer::Maxwell(writer) => writer.write_change(&change, &mut spelled_key, &mut value),
                Writer::Canal(writer) => writer.write(&change, self.now, &mut spelled_key, &mut value),
                Writer::Debezium(writer) => writer.write(&change, self.now, &mut spelled_key, &mut value),
            }
            let spelled_key = (!key.is_empty()).then_some(&spelled_key[..]);
            each(row, spelled_key, Some(&value));
            if change.op == Op::Delete && spelled_key.is_some() && matches!(self.writer, Writer::Debezium(_)) {
                each(row, spelled_key, None);
            }
        }
        Ok(())
    }

    /// The rows as they were before their updates, from the values that a changelog keeps of that.
    fn earlier(&self, batch: &RecordBatch, old: &ColumnView) -> Result<RecordBatch> {
        let (count, mut members) = (batch.num_rows(), Members::new());
        let mut changed: Vec<Vec<(usize, &str)>> = vec![Vec::new(); self.own.columns.len()];
        for row in (0..count).filter(|&row| !old.is_null(row)) {
            parse_object(str::from_utf8(old.bytes(row)).unwrap_or_default(), &mut members).map_err(Error::failed)?;
            for (name, value) in members.drain(..) {
                changed[self.own.require(&name)?].push((row, value));
            }
        }
        let column = |((column, now), changed): ((&towpath_core::Column, &Arc<_>), Vec<(usize, &str)>)| {
            if changed.is_empty() {
                return Ok(Arc::clone(now));
            }
            let (mut builder, mut mask, mut next) = (ColumnBuilder::new(column.ty), vec![false; count], 0);
            for (row, value) in changed {
                builder.push_nulls(row - next);
                (mask[row], next) = (true, row + 1);
                let spelled = if column.ty == Type::Json { Some(value.into()) } else { unquoted(value) };
                let pushed =
                    spelled.filter(|_| value != "null").and_then(|own| text::push(&mut builder, own.as_bytes(), None));
                pushed.unwrap_or_else(|| builder.push_null());
            }
            builder.push_nulls(count - next);
            Ok(zip(&BooleanArray::from(mask), &builder.finish()?, now)?)
        };
        let arrays = self.own.columns.iter().zip(batch.columns()).zip(changed).map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.own.schema(), arrays)?)
    }
}
