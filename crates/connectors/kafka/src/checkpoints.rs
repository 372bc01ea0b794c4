//! The checkpoints of the flows that write to a cluster, in a compacted topic of it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Result, TableName};

use crate::Producer;
use crate::consumer::{Consumer, Next, spans};

pub const TOPIC: &str = towpath_core::CHECKPOINTS;
const FORMAT: u32 = 1;

/// A table, and a flow. A memo has no flow.
pub type Key = (TableName, String);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(default)]
    text: String,
}

#[derive(Default)]
pub struct Checkpoints {
    texts: HashMap<Key, String>,
    /// Up to which they have been read. `None` if there is no topic.
    offset: Option<i64>,
    is_compacted: bool,
}

impl Checkpoints {
    /// As they are now.
    pub fn all(&mut self, consumer: &Consumer) -> Result<&HashMap<Key, String>> {
        let end = consumer.ends(TOPIC)?.map(|ends| ends[0]);
        if end < self.offset {
            *self = Self::default();
        }
        let Some(end) = end else { return Ok(&self.texts) };
        let start = self.offset.map_or_else(|| consumer.starts(TOPIC, 1).map(|starts| starts[0]), Ok)?;
        consumer.read(&mut spans(TOPIC, &[start], &[end]), &mut |_, offset, message| {
            let doing = || format!("message {offset} of {TOPIC} is no checkpoint");
            let key = serde_json::from_slice(message.key.unwrap_or_default()).context(doing)?;
            match message.value.map(serde_json::from_slice).transpose().context(doing)? {
                Some(Stored { format: FORMAT, text }) => _ = self.texts.insert(key, text),
                Some(_) => return Err(Error::failed(format!("{TOPIC} was written by a newer Towpath")).hint("upgrade Towpath")),
                None => _ = self.texts.remove(&key),
            }
            Ok(Next::Go)
        })?;
        self.offset = Some(end);
        Ok(&self.texts)
    }

    /// Must follow a call of [`all`](Self::all).
    pub fn prepare(&mut self, producer: &Producer) -> Result<()> {
        if !self.is_compacted {
            producer.keep_compacted(TOPIC, self.offset.is_some())?;
            self.is_compacted = true;
        }
        producer.partitions(TOPIC).map(drop)
    }

    /// They are stored in their order.
    pub fn write(producer: &Producer, entries: impl IntoIterator<Item = (Key, String)>) -> Result<()> {
        for (key, text) in entries {
            let [key, value] =
                [serde_json::json!(key), serde_json::json!(Stored { format: FORMAT, text })].map(|own| own.to_string());
            producer.send(TOPIC, Some(0), Some(key.as_bytes()), Some(value.as_bytes()))?;
        }
        producer.flush()
    }
}
