//! A spool's batches in a temporary file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::mem::take;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use crate::{Changes, Commit, Context, Error, Mark, Op, Position, Result};

const MARK_WORDS: usize = 4;

#[derive(Default)]
pub struct Spill(Mutex<Option<File>>);

/// Where one batch is: its marks, absences and lines as 64-bit words, and then its rows.
#[derive(Clone, Copy)]
pub struct Piece {
    offset: u64,
    bytes: usize,
    words: [usize; 3],
}

fn doing() -> String {
    format!("cannot use a temporary file in {}", std::env::temp_dir().display())
}

impl Spill {
    /// Moves all but the flaws out of `changes`.
    pub fn write(&mut self, changes: &mut Changes) -> Result<Piece> {
        let words = [changes.marks.len() * MARK_WORDS, changes.absent.len(), changes.lines.len()];
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let marks = take(&mut changes.marks).into_iter().flat_map(|Mark { op, is_partial, commit }| {
            let Commit { position, time } = commit;
            [pair(op as u32, is_partial.into()), pair(position.epoch, position.file), position.offset, time as u64]
        });
        let absent = take(&mut changes.absent).into_iter().map(|(row, column)| pair(row, column));
        let mut bytes = Vec::new();
        marks.chain(absent).chain(take(&mut changes.lines)).for_each(|word| bytes.extend(word.to_le_bytes()));
        let mut writer = StreamWriter::try_new(&mut bytes, &changes.rows.schema())?;
        writer.write(&changes.rows)?;
        writer.finish()?;
        changes.rows = RecordBatch::new_empty(changes.rows.schema());

        let file = match self.0.get_mut() {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().context(doing)?),
        };
        let offset = file.seek(SeekFrom::End(0)).context(doing)?;
        file.write_all(&bytes).context(doing)?;
        Ok(Piece { offset, bytes: bytes.len(), words })
    }

    pub fn read(&self, piece: Piece, changes: &mut Changes) -> Result<()> {
        let mut bytes = Vec::with_capacity(piece.bytes);
        if let Some(file) = &mut *self.0.lock() {
            file.seek(SeekFrom::Start(piece.offset)).context(doing)?;
            file.take(piece.bytes as u64).read_to_end(&mut bytes).context(doing)?;
        }
        let (words, rows) = bytes.split_at(piece.words.iter().sum::<usize>() * 8);
        let mut words = words.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word));
        let [marks, absent, lines] = piece.words.map(|count| words.by_ref().take(count).collect::<Vec<_>>());
        let halves = |word: u64| ((word >> 32) as u32, word as u32);
        let marks = marks.as_chunks::<MARK_WORDS>().0.iter().map(|&[kind, file, offset, time]| {
            let ((op, is_partial), (epoch, file)) = (halves(kind), halves(file));
            let commit = Commit { position: Position { epoch, file, offset }, time: time as i64 };
            Mark { op: Op::ALL[op as usize], is_partial: is_partial == 1, commit }
        });
        (changes.marks, changes.absent, changes.lines) =
            (marks.collect(), absent.into_iter().map(halves).collect(), lines);
        changes.rows = StreamReader::try_new(rows, None)?.next().ok_or_else(|| Error::failed(doing()))??;
        Ok(())
    }
}
