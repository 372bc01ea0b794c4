//! Kafka, through librdkafka. A source keeps its offsets in its target, so it joins no consumer group.

mod address;
mod checkpoints;
mod client;
mod consumer;
mod log;
mod pass;
mod producer;
mod progress;
mod recent;
mod source;
mod stage;
mod survey;
mod target;

use parking_lot::Mutex;
use towpath_core::{Connector, Result};
use towpath_messages::MessageOptions;

pub use address::Address;
pub use producer::Producer;

use client::Lazy;

/// What a flow does with a connection.
pub enum Role {
    /// Reads what the topics hold now, each message as one row of JSON.
    Reader,
    /// Reads them as a log, from this start. The connector's tables are declared as those in the messages.
    Follower {
        start: String,
        types: Option<Box<dyn Connector>>,
    },
    Writer,
}

pub struct Kafka {
    address: Address,
    options: MessageOptions,
    role: Role,
    consumer: Lazy<consumer::Consumer>,
    second_consumer: Lazy<consumer::Consumer>,
    producer: Lazy<Producer>,
    survey: Mutex<survey::Survey>,
    checkpoints: Mutex<checkpoints::Checkpoints>,
}

impl Kafka {
    /// Checks the URL, but reaches nothing.
    pub fn new(url: &str, mut options: MessageOptions, role: Role) -> Result<Self> {
        if matches!(role, Role::Reader) {
            options = MessageOptions { keeps_remarks: true, ..MessageOptions::default() };
        }
        let (consumer, second_consumer, producer, survey, checkpoints) = Default::default();
        Ok(Self {
            address: Address::parse(url)?,
            options,
            role,
            consumer,
            second_consumer,
            producer,
            survey,
            checkpoints,
        })
    }

    fn consumer(&self) -> Result<std::sync::Arc<consumer::Consumer>> {
        self.consumer.get(|| consumer::Consumer::new(&self.address, None))
    }
}
