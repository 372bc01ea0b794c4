//! Sends messages in order, each once, and waits until all the replicas that are in step have them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use towpath_core::{Error, Result};

use crate::Address;
use crate::client::{self, PATIENCE, Reports, failure};

/// How long a topic's number of partitions is trusted, as in Java's client.
const METADATA_AGE: Duration = Duration::from_secs(300);

/// After an error it is of no more use. Dropping it drops what it has not sent.
pub struct Producer {
    inner: BaseProducer<Reports>,
    address: Address,
    partitions: Mutex<HashMap<String, (usize, Instant)>>,
}

impl Producer {
    pub fn new(address: &Address) -> Result<Self> {
        let config = address.config(&[
            ("enable.idempotence", "true"),
            // No message may be given up while later ones go on.
            ("enable.gapless.guarantee", "true"),
            ("message.timeout.ms", "0"),
            // As Java's clients place a key.
            ("partitioner", "murmur2_random"),
            ("delivery.report.only.error", "false"),
            ("queue.buffering.max.kbytes", "65536"),
        ]);
        let inner = config.create_with_context(Reports::default()).map_err(|error| Error::usage(error.to_string()))?;
        Ok(Self { inner, address: address.clone(), partitions: Mutex::default() })
    }

    /// The number of a topic's partitions. A topic that is not there is made, with the cluster's defaults.
    pub fn partitions(&self, topic: &str) -> Result<usize> {
        if let Some((count, _)) = self.partitions.lock().get(topic).filter(|(_, since)| since.elapsed() < METADATA_AGE)
        {
            return Ok(*count);
        }
        if topic.is_empty()
            || topic.len() > 249
            || !topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        {
            return Err(Error::usage(format!("`{topic}` cannot be a topic"))
                .hint("its name has only ASCII letters, digits, `.`, `_` and `-`"));
        }
        let (started, mut is_asked_for) = (Instant::now(), false);
        loop {
            let metadata =
                client::metadata(self.inner.client(), &self.address, Some(topic), |time| self.inner.poll(time))?;
            match client::partitions(&metadata, topic) {
                Ok(Some(count)) => {
                    self.partitions.lock().insert(topic.to_owned(), (count, Instant::now()));
                    return Ok(count);
                }
                Ok(None) if !std::mem::replace(&mut is_asked_for, true) => {
                    self.create(NewTopic::new(topic, -1, TopicReplication::Fixed(-1)))?
                }
                Err(error) if error.kind != towpath_core::ErrorKind::Passing => return Err(error),
                _ if started.elapsed() > PATIENCE => {
                    return Err(Error::passing(format!("the topic {topic} has no partitions")));
                }
                _ => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    fn admin(&self) -> Result<(AdminClient<DefaultClientContext>, AdminOptions)> {
        let admin = self.address.config(&[]).create().map_err(|error| failure(&error))?;
        Ok((admin, AdminOptions::new().request_timeout(Some(PATIENCE))))
    }

    /// A broker that lacks the request makes topics as they are asked for.
    fn create(&self, topic: NewTopic) -> Result<()> {
        let (admin, options) = self.admin()?;
        let code = match futures::executor::block_on(admin.create_topics([&topic], &options)) {
            Ok(mut results) => results.pop().and_then(Result::err).map(|(_, code)| code),
            Err(error) => error.rdkafka_error_code(),
        };
        match code {
            None | Some(Code::TopicAlreadyExists | Code::UnsupportedFeature) => Ok(()),
            Some(code) => {
                Err(Error::failed(format!("there is no topic {}, and it cannot be made: {code}", topic.name)))
            }
        }
    }

    /// Makes a topic of one partition that keeps each key's last message for ever, or checks that it does.
    pub(crate) fn keep_compacted(&self, topic: &str, exists: bool) -> Result<()> {
        const POLICY: &str = "cleanup.policy";
        if !exists {
            return self.create(
                NewTopic::new(topic, 1, TopicReplication::Fixed(-1))
                    .set(POLICY, "compact")
                    .set("segment.bytes", "16777216"),
            );
        }
        // A broker that does not tell is taken on trust.
        let (admin, options) = self.admin()?;
        let options = options.request_timeout(Some(Duration::from_secs(3)));
        let described =
            futures::executor::block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        match described.into_iter().flatten().flatten().find_map(|own| own.get(POLICY)?.value.clone()) {
            Some(policy) if policy != "compact" => {
                Err(Error::failed(format!("{topic} has {POLICY}={policy}, so its checkpoints would expire"))
                    .hint(format!("set {POLICY}=compact for it")))
            }
            _ => Ok(()),
        }
    }

    /// With no `partition`, the key chooses one.
    pub fn send(&self, topic: &str, partition: Option<usize>, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let mut record =
            BaseRecord { partition: partition.map(|at| at as i32), key, payload: value, ..BaseRecord::to(topic) };
        loop {
            match self.inner.send(record) {
                Ok(()) => return Ok(()),
                Err((error, unsent)) if error.rdkafka_error_code() == Some(Code::QueueFull) => {
                    record = unsent;
                    self.wait_until(self.inner.in_flight_count() * 3 / 4)?;
                }
                Err((error, _)) => {
                    return self
                        .check()
                        .and(Err(failure(&error).about(format_args!("the topic {topic} did not take a message"))));
                }
            }
        }
    }

    /// Returns once the cluster has acknowledged all that was sent.
    pub fn flush(&self) -> Result<()> {
        self.wait_until(0)
    }

    fn check(&self) -> Result<()> {
        self.inner.context().undelivered.lock().clone().map_or(Ok(()), Err)
    }

    fn wait_until(&self, most_in_flight: i32) -> Result<()> {
        let (mut left, mut since) = (i32::MAX, Instant::now());
        while left > most_in_flight {
            // Given a time, the library spins through its last millisecond.
            self.inner.poll(Duration::ZERO);
            self.check()?;
            if std::mem::replace(&mut left, self.inner.in_flight_count()) > left {
                since = Instant::now();
            } else if since.elapsed() > PATIENCE {
                return Err(self.inner.context().silence(&self.address));
            } else {
                std::thread::sleep(Duration::from_micros(500));
            }
        }
        Ok(())
    }
}
