use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Output, provided};

/// A message as another client has read it.
#[derive(serde::Deserialize, Debug)]
pub struct Received {
    pub partition: usize,
    pub key: Option<String>,
    pub value: Option<String>,
}

impl Received {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.value.as_deref().unwrap_or("null")).unwrap()
    }
}

/// A topic that no other test uses.
pub struct Topic {
    pub name: String,
    pub servers: String,
}

impl Topic {
    pub fn new(partitions: i32) -> Option<Self> {
        Self::on("KAFKA", partitions)
    }

    pub fn on(broker: &str, partitions: i32) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let topic = Self { name, servers: format!("127.0.0.1:{}", provided(broker)?) };
        topic.create(partitions);
        Some(topic)
    }

    fn client<T: FromClientConfig>(&self) -> T {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.servers)
            .set("group.id", &self.name)
            .set("enable.idempotence", "true")
            .create()
            .unwrap()
    }

    pub fn create(&self, partitions: i32) {
        let (admin, topic) = (
            self.client::<AdminClient<DefaultClientContext>>(),
            NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1)),
        );
        futures::executor::block_on(admin.create_topics([&topic], &AdminOptions::new()))
            .unwrap()
            .pop()
            .unwrap()
            .unwrap();
    }

    pub fn delete(&self) {
        let admin = self.client::<AdminClient<DefaultClientContext>>();
        futures::executor::block_on(admin.delete_topics(&[&self.name], &AdminOptions::new()))
            .unwrap()
            .pop()
            .unwrap()
            .unwrap();
    }

    /// Has the group of the topic's name stand there in the first partition.
    pub fn commit(&self, offset: i64) {
        let mut offsets = rdkafka::TopicPartitionList::new();
        offsets.add_partition_offset(&self.name, 0, rdkafka::Offset::Offset(offset)).unwrap();
        self.client::<BaseConsumer>().commit(&offsets, CommitMode::Sync).unwrap();
    }

    pub fn url(&self) -> String {
        format!("kafka://{}", self.servers)
    }

    /// Each line is a value, or a key, a tab and a value. `null` is none.
    pub fn send<S: AsRef<str>>(&self, partition: i32, lines: impl IntoIterator<Item = S>) {
        let producer: BaseProducer = self.client();
        for line in lines {
            let (key, value) = line.as_ref().split_once('\t').unwrap_or(("null", line.as_ref()));
            let [key, payload] = [key, value].map(|own| Some(own).filter(|own| *own != "null"));
            producer.send(BaseRecord { key, payload, ..BaseRecord::to(&self.name).partition(partition) }).unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    /// All its messages, a partition after the other, by a client that shares no code with ours.
    pub fn read(&self) -> Vec<Received> {
        const PROGRAM: &str = "import json, sys, kafka
client = kafka.KafkaConsumer(bootstrap_servers=sys.argv[1], fetch_max_wait_ms=20)
for number in sorted(client.partitions_for_topic(sys.argv[2])):
    own = kafka.TopicPartition(sys.argv[2], number)
    client.assign([own])
    client.seek(own, 0)
    end = client.end_offsets([own])[own]
    while client.position(own) < end:
        for message in client.poll(1000).get(own, []):
            key, value = (text and text.decode() for text in (message.key, message.value))
            print(json.dumps({'partition': number, 'key': key, 'value': value}))";
        let mut command = std::process::Command::new(provided("KAFKA_PYTHON").unwrap());
        let output = Output::from(command.args(["-c", PROGRAM, &self.servers, &self.name]).output().unwrap());
        assert_eq!(output.code, Some(0), "{}", output.err);
        output.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
