//! One partition's recent messages, to know a repeat by. None of that is stored: the topic has them, and they are read
//! again once a message is no newer than what an earlier run has seen.

use towpath_core::Result;
use towpath_messages::read::{Envelope, Repeats};

use crate::Kafka;
use crate::consumer::{Consumer, Next, Span};

/// The messages that a topic's partitions remember together, at least.
const REMEMBERED: usize = 1_000_000;
const LEAST_IN_PARTITION: usize = 100_000;
/// So many in a row that are older than a message cannot follow its first sending.
const STRETCH: i64 = 1000;

pub struct Recent {
    repeats: Repeats,
    capacity: usize,
    /// The offset that is to come next.
    pub next: i64,
    /// A change that is later than this is remembered if it has come before.
    complete_after: i64,
    /// How many messages were last read again.
    reach: i64,
}

impl Recent {
    /// `latest` is the time of the newest change that has been read.
    pub fn new(partitions: usize, next: i64, latest: i64) -> Self {
        let capacity = (REMEMBERED / partitions).max(LEAST_IN_PARTITION);
        Self { repeats: Repeats::new(capacity, false), capacity, next, complete_after: latest, reach: STRETCH / 2 }
    }

    /// As [`Repeats::take`]. `place` ends at the message. `key_of` gives the key of each table that is followed.
    pub fn take<'k>(
        &mut self,
        kafka: &Kafka,
        place: impl FnOnce() -> Span,
        envelope: &Envelope,
        key: &[String],
        key_of: &dyn Fn(&Envelope) -> Option<&'k [String]>,
    ) -> Result<Option<i64>> {
        if envelope.time <= self.complete_after && Repeats::apply_to(envelope) {
            self.look_back(kafka, place(), envelope.time, key_of)?;
        }
        Ok(self.repeats.take(envelope, key))
    }

    #[cold]
    fn look_back<'k>(
        &mut self,
        kafka: &Kafka,
        place: Span,
        time: i64,
        key_of: &dyn Fn(&Envelope) -> Option<&'k [String]>,
    ) -> Result<()> {
        // The other one is in the middle of a read.
        let consumer = kafka.second_consumer.get(|| Consumer::new(&kafka.address, None))?;
        let (first, end) = (consumer.starts(&place.topic, place.partition + 1)?[place.partition], place.offsets.end);
        while time <= self.complete_after {
            self.reach = (self.reach * 4).min(self.capacity as i64);
            let start = (end - self.reach).max(first);
            let (is_all, mut newest) = (start == first || self.reach == self.capacity as i64, i64::MIN);
            self.repeats = Repeats::new(self.capacity, is_all && start > 0);
            let mut spans = Vec::from_iter((start < end).then(|| Span { offsets: start..end, ..place.clone() }));
            consumer.read(&mut spans, &mut |_, offset, message| {
                if let Ok(Some(envelope)) = kafka.open(message) {
                    newest = newest.max(if offset < start + STRETCH { envelope.time } else { newest });
                    key_of(&envelope).map(|key| self.repeats.take(&envelope, key));
                }
                Ok(Next::Go)
            })?;
            self.complete_after = if is_all {
                i64::MIN
            } else if newest == i64::MIN {
                self.complete_after
            } else {
                newest
            };
        }
        Ok(())
    }
}
