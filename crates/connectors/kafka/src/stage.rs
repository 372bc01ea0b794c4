//! Keeps one table's messages in a temporary file, so that a load which fails has sent nothing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write as _};
use std::ops::Range;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use towpath_core::{
    Context, Error, Flaw, Mode, OWN_PREFIX, Part, Result, Stage, Table, TableName, Write, failpoint, names,
};
use towpath_messages::MessageOptions;
use towpath_messages::write::Encoder;

use crate::{Kafka, Producer};

/// Stands for the length of a key or a value that a message lacks.
const NONE: u32 = u32::MAX;

/// `topic`, or `topic.table`. Our own tables have topics of their own.
pub fn topic_of(name: &TableName) -> &str {
    name.schema.as_deref().filter(|_| !name.name.starts_with(OWN_PREFIX)).unwrap_or(&name.name)
}

fn doing() -> String {
    format!("cannot use a temporary file in {}", std::env::temp_dir().display())
}

pub struct Staged {
    pub name: TableName,
    pub checkpoint: Option<(String, String)>,
    /// Its changes have no key, so only one partition keeps them in order.
    is_pinned: bool,
    file: File,
    /// Each batch's part, and its bytes.
    batches: Vec<(usize, Range<u64>)>,
}

impl Staged {
    pub fn send(&mut self, producer: &Producer) -> Result<()> {
        let (topic, mut bytes) = (topic_of(&self.name), Vec::new());
        let count = producer.partitions(topic)?;
        let pinned = self
            .is_pinned
            .then(|| usize::from_str_radix(&names::digest(&self.name.name)[..4], 16).unwrap_or(0) % count);
        self.batches.sort_by_key(|(part, _)| *part);
        for (_, range) in &self.batches {
            bytes.resize((range.end - range.start) as usize, 0);
            self.file
                .seek(SeekFrom::Start(range.start))
                .and_then(|_| self.file.read_exact(&mut bytes))
                .context(doing)?;
            let mut rest = &bytes[..];
            let mut next = || {
                let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
                if length == NONE { Some(None) } else { rest.split_off(..length as usize).map(Some) }
            };
            while let Some((key, value)) = next().zip(next()) {
                producer.send(topic, pinned, key, value)?;
            }
            failpoint::reach("batch-sent");
        }
        Ok(())
    }
}

pub struct TopicStage<'a> {
    sealed: &'a Mutex<Vec<Staged>>,
    layout: Table,
    encoder: Encoder,
    largest: usize,
    staged: Mutex<Staged>,
}

impl<'a> TopicStage<'a> {
    pub fn new(
        kafka: &Kafka,
        sealed: &'a Mutex<Vec<Staged>>,
        Write { table, mode, origin, .. }: Write,
    ) -> Result<Self> {
        if !matches!(mode, Mode::Append | Mode::Replace) {
            return Err(Error::usage("a topic can only be appended to"));
        }
        let options = if table.name.name.starts_with(OWN_PREFIX) { &MessageOptions::default() } else { &kafka.options };
        let (name, is_pinned, file) =
            (table.name.clone(), origin.are_changes && origin.key.is_empty(), tempfile::tempfile().context(doing)?);
        Ok(Self {
            sealed,
            encoder: Encoder::new(&table, &origin, options, chrono::Utc::now().timestamp_micros())?,
            layout: table,
            largest: kafka.address.largest_message(),
            staged: Mutex::new(Staged { name, checkpoint: None, is_pinned, file, batches: Vec::new() }),
        })
    }
}

impl Stage for TopicStage<'_> {
    fn layout(&self) -> &Table {
        &self.layout
    }

    fn waits(&self) -> bool {
        false
    }

    fn part(&self, number: usize) -> Result<Box<dyn Part + '_>> {
        Ok(Box::new(TopicPart { stage: self, number }))
    }

    fn remove(&self, _keys: &RecordBatch) -> Result<()> {
        Err(Error::usage("a topic can only be appended to"))
    }

    fn seal(self: Box<Self>, checkpoint: Option<(String, String)>) -> Result<()> {
        self.sealed.lock().push(Staged { checkpoint, ..self.staged.into_inner() });
        Ok(())
    }
}

struct TopicPart<'a, 's> {
    stage: &'a TopicStage<'s>,
    number: usize,
}

impl Part for TopicPart<'_, '_> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        let (mut bytes, mut flaws, largest) = (Vec::new(), Vec::<Flaw>::new(), self.stage.largest);
        self.stage.encoder.encode(rows, |row, key, value| {
            let size = key.unwrap_or_default().len() + value.unwrap_or_default().len();
            if size > largest {
                let reason = format!("its message has {size} bytes, and `message.max.bytes` allows {largest}");
                flaws.push(Flaw { row, reason, ..Flaw::default() });
            }
            for piece in [key, value].into_iter().filter(|_| flaws.last().is_none_or(|flaw| flaw.row != row)) {
                bytes.extend(piece.map_or(NONE, |piece| piece.len() as u32).to_le_bytes());
                bytes.extend_from_slice(piece.unwrap_or_default());
            }
        })?;
        let staged = &mut *self.stage.staged.lock();
        let start = staged.batches.last().map_or(0, |(_, range)| range.end);
        staged.file.write_all(&bytes).context(doing)?;
        staged.batches.push((self.number, start..start + bytes.len() as u64));
        Ok(flaws)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
