//! Reads ranges of partitions, merged in the order in which their messages were sent.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use towpath_core::{Error, Result};
use towpath_messages::Message;

use crate::Address;
use crate::client::{self, PATIENCE, REPORTING, Reports, failure};

pub struct Consumer {
    inner: Arc<BaseConsumer<Reports>>,
    address: Address,
    /// It has one assignment at a time.
    reading: Mutex<()>,
}

/// Some of one partition. A read moves its start past what it has taken.
#[derive(Clone)]
pub struct Span {
    pub topic: String,
    pub partition: usize,
    pub offsets: Range<i64>,
}

/// What a reader says of a message.
#[derive(PartialEq)]
pub enum Next {
    Go,
    StopAfter,
    StopBefore,
}

/// For each partition of a topic that has any.
pub fn spans(topic: &str, starts: &[i64], ends: &[i64]) -> Vec<Span> {
    let span = |(partition, (&start, &end))| Span { topic: topic.to_owned(), partition, offsets: start..end };
    starts.iter().zip(ends).enumerate().map(span).filter(|span| !span.offsets.is_empty()).collect()
}

impl Consumer {
    /// The library wants a group, but only one whose offsets are asked for is ever named to the cluster.
    pub fn new(address: &Address, group: Option<&str>) -> Result<Self> {
        let config = address.config(&[
            ("group.id", group.unwrap_or("towpath")),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            // These hold for each partition.
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.max.bytes", "16777216"),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.wait.max.ms", "20"),
        ]);
        let inner = config.create_with_context(Reports::default()).map_err(|error| Error::usage(error.to_string()))?;
        Ok(Self { inner: Arc::new(inner), address: address.clone(), reading: Mutex::default() })
    }

    fn take_reports(&self, time: Duration) {
        while self.inner.poll(time).is_some() {}
    }

    fn metadata(&self, topic: Option<&str>) -> Result<rdkafka::metadata::Metadata> {
        client::metadata(self.inner.client(), &self.address, topic, |time| self.take_reports(time))
    }

    pub fn cluster(&self) -> Result<String> {
        self.metadata(Some(crate::checkpoints::TOPIC))?;
        Ok(self.inner.client().fetch_cluster_id(PATIENCE).unwrap_or_default())
    }

    pub fn topics(&self) -> Result<Vec<String>> {
        let mut topics: Vec<_> = self.metadata(None)?.topics().iter().map(|topic| topic.name().to_owned()).collect();
        topics.retain(|topic| !topic.starts_with('_'));
        topics.sort();
        Ok(topics)
    }

    /// `None` if there is no such topic.
    pub fn partitions(&self, topic: &str) -> Result<Option<usize>> {
        client::partitions(&self.metadata(Some(topic))?, topic)
    }

    fn list(topic: &str, count: usize, offset: Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        (0..count as i32)
            .try_for_each(|at| list.add_partition_offset(topic, at, offset))
            .map_err(|error| failure(&error))?;
        Ok(list)
    }

    /// `None` for a partition that has no such offset.
    fn offsets(topic: &str, list: rdkafka::error::KafkaResult<TopicPartitionList>) -> Result<Vec<Option<i64>>> {
        let list = list.map_err(|error| failure(&error).about(topic))?;
        let mut offsets = vec![None; list.count()];
        for own in list.elements() {
            own.error().map_err(|error| failure(&error).about(topic))?;
            offsets[own.partition() as usize] = own.offset().to_raw().filter(|&offset| offset >= 0);
        }
        Ok(offsets)
    }

    fn bounds(&self, topic: &str, count: usize, side: Offset) -> Result<Vec<i64>> {
        let offsets = Self::offsets(topic, self.inner.offsets_for_times(Self::list(topic, count, side)?, PATIENCE))?;
        offsets
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::passing(format!("{topic} has a partition with no leader")))
    }

    /// Of each partition's first message that is still there.
    pub fn starts(&self, topic: &str, count: usize) -> Result<Vec<i64>> {
        self.bounds(topic, count, Offset::Beginning)
    }

    /// The offset after each partition's last message. `None` if there is no such topic.
    pub fn ends(&self, topic: &str) -> Result<Option<Vec<i64>>> {
        self.partitions(topic)?.map(|count| self.bounds(topic, count, Offset::End)).transpose()
    }

    /// Where its group goes on.
    pub fn committed(&self, topic: &str, count: usize) -> Result<Vec<Option<i64>>> {
        Self::offsets(topic, self.inner.committed_offsets(Self::list(topic, count, Offset::Invalid)?, PATIENCE))
    }

    /// Gives `each` the place of a span, an offset and its message. A key's messages stay in order even when the
    /// topic has gained partitions.
    pub fn read(&self, spans: &mut [Span], each: &mut dyn FnMut(usize, i64, Message) -> Result<Next>) -> Result<()> {
        if spans.is_empty() {
            return Ok(());
        }
        let (_turn, mut list, mut queues) = (self.reading.lock(), TopicPartitionList::new(), Vec::new());
        for Span { topic, partition, offsets } in &*spans {
            list.add_partition_offset(topic, *partition as i32, Offset::Offset(offsets.start))
                .map_err(|error| failure(&error))?;
            // Before the assignment, so that no message reaches the common queue.
            let queue = self.inner.split_partition_queue(topic, *partition as i32);
            queues.push(queue.ok_or_else(|| Error::passing(format!("{topic} has no partition {partition}")))?);
        }
        self.inner.assign(&list).map_err(|error| failure(&error))?;
        let merged = self.merge(&queues, spans, each);
        merged.and(self.inner.unassign().map_err(|error| failure(&error)))
    }

    fn merge(
        &self,
        queues: &[PartitionQueue<Reports>],
        spans: &mut [Span],
        each: &mut dyn FnMut(usize, i64, Message) -> Result<Next>,
    ) -> Result<()> {
        let time = |message: &BorrowedMessage| message.timestamp().to_millis().unwrap_or(0);
        let (mut heads, mut order) = (Vec::new(), BinaryHeap::new());
        for (at, (queue, span)) in queues.iter().zip(&mut *spans).enumerate() {
            heads.push(self.next(queue, span)?);
            order.extend(heads[at].as_ref().map(|message| Reverse((time(message), at))));
        }
        while let Some(Reverse((time_sent, at))) = order.pop() {
            let Some(message) = heads[at].take() else { continue };
            let own = Message { key: message.key(), value: message.payload(), time: time_sent.saturating_mul(1000) };
            let next = each(at, message.offset(), own)?;
            spans[at].offsets.start = message.offset() + i64::from(next != Next::StopBefore);
            if next != Next::Go {
                break;
            }
            heads[at] = self.next(&queues[at], &mut spans[at])?;
            order.extend(heads[at].as_ref().map(|message| Reverse((time(message), at))));
        }
        Ok(())
    }

    /// `None` at the span's end. Its last offsets may be those of a transaction's marks, which are not passed on.
    fn next<'q>(&self, queue: &'q PartitionQueue<Reports>, span: &mut Span) -> Result<Option<BorrowedMessage<'q>>> {
        let mut since = None;
        while !span.offsets.is_empty() {
            match queue.poll(if since.is_some() { Duration::from_millis(100) } else { Duration::ZERO }) {
                Some(Ok(message)) if message.offset() < span.offsets.start => {}
                Some(Ok(message)) if message.offset() < span.offsets.end => return Ok(Some(message)),
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => span.offsets.start = span.offsets.end,
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    return Err(Error::passing(format!(
                        "partition {} of {} has lost messages during the read",
                        span.partition, span.topic
                    )));
                }
                Some(Err(error)) => return Err(failure(&error).about(&span.topic)),
                None if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE => {
                    self.take_reports(REPORTING);
                    return Err(self.inner.context().silence(&self.address));
                }
                None => {}
            }
        }
        Ok(None)
    }
}
