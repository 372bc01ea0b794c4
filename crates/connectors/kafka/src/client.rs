//! What a consumer and a producer share: the library's reports, and the cluster's metadata.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use towpath_core::{Error, ErrorKind, Result};

use crate::Address;

/// How long a cluster may say nothing.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// How long the library is given to make all its reports.
pub const REPORTING: Duration = Duration::from_millis(10);

/// A client that is made when it is first needed, and again after it has failed.
pub struct Lazy<T>(Mutex<Option<Arc<T>>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Lazy<T> {
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        match &mut *self.0.lock() {
            Some(client) => Ok(client.clone()),
            none => Ok(none.insert(Arc::new(make()?)).clone()),
        }
    }

    pub fn forget(&self) {
        *self.0.lock() = None;
    }
}

/// What the library has said since it was last asked.
#[derive(Default)]
pub struct Reports {
    /// The most telling failure of a connection, and whether no broker is left.
    trouble: Mutex<(Option<Error>, bool)>,
    /// The first message that could not be delivered.
    pub undelivered: Mutex<Option<Error>>,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        let (code, trouble) = (error.rdkafka_error_code(), &mut *self.trouble.lock());
        match code {
            Some(Code::AllBrokersDown) => trouble.1 = true,
            Some(Code::PartitionEOF) => {}
            _ if trouble.0.as_ref().is_some_and(|earlier| earlier.kind != ErrorKind::Passing) => {}
            _ => trouble.0 = Some(Error::new(kind(code), reason)),
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            let about = format!("the topic {} did not take a message", rdkafka::Message::topic(message));
            self.undelivered.lock().get_or_insert_with(|| failure(error).about(about));
        }
    }
}

impl Reports {
    /// Why the cluster cannot be reached, as far as that has been told.
    pub fn silence(&self, address: &Address) -> Error {
        let error = std::mem::take(&mut *self.trouble.lock()).0.unwrap_or_else(|| Error::passing("it does not answer"));
        error.about(format_args!("cannot reach {address}"))
    }

    fn is_hopeless(&self) -> bool {
        let (error, is_down) = &*self.trouble.lock();
        *is_down || error.as_ref().is_some_and(|error| error.kind != ErrorKind::Passing)
    }
}

fn kind(code: Option<Code>) -> ErrorKind {
    match code {
        Some(
            Code::Authentication
            | Code::SSL
            | Code::SaslAuthenticationFailed
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::MessageSizeTooLarge
            | Code::InvalidTopic
            | Code::InvalidRecord
            | Code::PolicyViolation
            | Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented
            | Code::UnsupportedFeature,
        ) => ErrorKind::Failed,
        _ => ErrorKind::Passing,
    }
}

pub fn failure(error: &KafkaError) -> Error {
    match error.rdkafka_error_code() {
        Some(code) => Error::new(kind(Some(code)), code.to_string()),
        None => Error::failed(error.to_string()),
    }
}

/// Asks in short turns, so that a refusal is told at once. `poll` has the library make its reports.
pub fn metadata(
    client: &Client<Reports>,
    address: &Address,
    topic: Option<&str>,
    poll: impl Fn(Duration),
) -> Result<Metadata> {
    let (started, reports, mut turn) = (Instant::now(), client.context(), Duration::from_millis(500));
    loop {
        if let Ok(metadata) = client.fetch_metadata(topic, turn) {
            poll(Duration::ZERO);
            *reports.trouble.lock() = Default::default();
            return Ok(metadata);
        }
        poll(REPORTING);
        if (reports.is_hopeless() && turn > Duration::from_millis(500)) || started.elapsed() > PATIENCE {
            return Err(reports.silence(address));
        }
        turn *= 2;
    }
}

/// The number of a topic's partitions. `None` if there is no such topic.
pub fn partitions(metadata: &Metadata, topic: &str) -> Result<Option<usize>> {
    let Some(own) = metadata.topics().iter().find(|own| own.name() == topic) else { return Ok(None) };
    match own.error().map(Code::from) {
        None => Ok(Some(own.partitions().len()).filter(|&count| count > 0)),
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::InvalidTopic) => Ok(None),
        Some(code) => Err(failure(&KafkaError::MetadataFetch(code)).about(topic)),
    }
}
