//! Writes one file from many parts: each encodes its rows on its own thread, and the pieces land in order.

use std::fs::File;
use std::io;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use parking_lot::Mutex;
use towpath_core::fit::sound_rows;
use towpath_core::{ColumnView, Context, Error, Flaw, InOrder, Part, Result, Slot, Table};

pub trait Encoder: Send + Sync {
    type Piece: Piece;
    type Lander: Lander<Self::Piece>;

    /// A part holds its batches back until they are this large.
    const PIECE_BYTES: usize = 0;

    fn start(&self, file: File) -> io::Result<Self::Lander>;

    /// `None` if it [refuses](Self::refusal) a value.
    fn encode(&self, batches: &[RecordBatch]) -> Result<Option<Self::Piece>>;

    /// Whether it surely refuses no value. A format that holds batches back must know before it encodes them.
    fn takes(&self, _rows: &RecordBatch) -> bool {
        true
    }

    /// Why the format cannot hold a value, in words that follow that value.
    fn refusal(&self, _position: usize, _column: &ColumnView, _row: usize) -> Option<String> {
        None
    }
}

pub trait Piece: Send {
    /// Its size in memory.
    fn bytes(&self) -> usize;
}

impl Piece for Vec<u8> {
    fn bytes(&self) -> usize {
        self.len()
    }
}

pub trait Lander<P>: Send {
    fn land(&mut self, piece: P) -> io::Result<()>;

    fn finish(self) -> io::Result<()>;
}

pub trait Writer: Send + Sync {
    fn part(&self, number: usize) -> Box<dyn Part + '_>;

    fn finish(self: Box<Self>) -> Result<()>;
}

struct Ordered<E: Encoder> {
    table: Table,
    encoder: E,
    lander: Mutex<E::Lander>,
    order: InOrder<E::Piece>,
    doing: String,
}

/// `doing` is what a failed write says.
pub fn writer<E: Encoder + 'static>(encoder: E, table: Table, file: File, doing: String) -> Result<Box<dyn Writer>> {
    let lander = Mutex::new(encoder.start(file).context(|| &doing)?);
    Ok(Box::new(Ordered { table, encoder, lander, order: InOrder::default(), doing }))
}

impl<E: Encoder> Ordered<E> {
    fn land(&self, piece: E::Piece) -> Result<()> {
        self.lander.lock().land(piece).context(|| &self.doing)
    }

    fn refusals(&self, rows: &RecordBatch) -> Vec<Flaw> {
        let columns = ColumnView::all(rows, &self.table);
        let refusal = |row| {
            columns.iter().enumerate().filter(|(_, column)| !column.is_null(row)).find_map(|(at, column)| {
                let reason = self.encoder.refusal(at, column, row).map(|why| format!("{} {why}", column.shown(row)))?;
                Some(Flaw { row, column: Some(at), reason, ..Flaw::default() })
            })
        };
        (0..rows.num_rows()).filter_map(refusal).collect()
    }
}

impl<E: Encoder> Writer for Ordered<E> {
    fn part(&self, number: usize) -> Box<dyn Part + '_> {
        Box::new(OrderedPart { output: self, slot: self.order.slot(number), held: Vec::new(), held_bytes: 0 })
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.lander.into_inner().finish().context(|| &self.doing)
    }
}

struct OrderedPart<'a, E: Encoder> {
    output: &'a Ordered<E>,
    slot: Slot<'a, E::Piece>,
    held: Vec<RecordBatch>,
    held_bytes: usize,
}

impl<E: Encoder> OrderedPart<'_, E> {
    /// Says whether every value was taken. If not, no row was.
    fn pass_on(&mut self) -> Result<bool> {
        let (output, held) = (self.output, std::mem::take(&mut self.held));
        self.held_bytes = 0;
        if held.iter().all(|rows| rows.num_rows() == 0) {
            return Ok(true);
        }
        let Some(piece) = output.encoder.encode(&held)? else { return Ok(false) };
        let bytes = piece.bytes();
        self.slot.push(piece, bytes, |piece| output.land(piece)).map(|()| true)
    }

    fn hold(&mut self, rows: RecordBatch) -> Result<bool> {
        self.held_bytes += rows.get_array_memory_size();
        self.held.push(rows);
        Ok(self.held_bytes < E::PIECE_BYTES || self.pass_on()?)
    }
}

fn all_taken(are_taken: bool) -> Result<()> {
    are_taken.then_some(()).ok_or_else(|| Error::failed("a value cannot be written in this format"))
}

impl<E: Encoder> Part for OrderedPart<'_, E> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        if self.output.encoder.takes(rows) && self.hold(rows.clone())? {
            return Ok(Vec::new());
        }
        let flaws = self.output.refusals(rows);
        self.hold(filter_record_batch(rows, &sound_rows(rows.num_rows(), &flaws))?).and_then(all_taken).map(|()| flaws)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.pass_on().and_then(all_taken)?;
        self.slot.finish(|piece| self.output.land(piece))
    }
}
