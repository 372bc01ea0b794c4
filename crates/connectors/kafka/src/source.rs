//! Topics as tables: `topic`, or `topic.table` where the messages name theirs.

use towpath_core::{
    Commit, Emit, Error, Event, Log, LogKind, Owner, Result, Scan, ScanRequest, Source, Split, SplitQueue, Table,
    TableName, fit,
};
use towpath_messages::read::{Shape, TableReader};

use crate::consumer::{Next, spans};
use crate::log::TopicLog;
use crate::survey::Home;
use crate::{Kafka, Role};

impl Kafka {
    /// Has the flow read a topic of several tables, and looks at its start once.
    fn share(&self, topic: &str) -> Result<()> {
        if !matches!(self.role, Role::Follower { .. }) {
            return Err(Error::usage(format!(
                "the tables in {topic} can only be followed, by a flow with `capture: log`"
            )));
        }
        if !self.has_looked(topic) {
            self.look_on(topic, true)?.ok_or_else(|| self.no_topic(topic))?;
        }
        self.survey.lock().shared.insert(topic.to_owned());
        Ok(())
    }

    fn no_topic(&self, topic: &str) -> Error {
        let known = self.consumer().and_then(|consumer| consumer.topics()).unwrap_or_default();
        Error::failed(format!("there is no topic {topic}"))
            .hint(towpath_core::names::suggest(topic, known.iter().map(String::as_str)))
    }

    /// `None` if no message has told of it yet.
    pub(crate) fn shape(&self, home: &Home) -> Result<Option<Shape>> {
        let (topic, is_shared) = (&home.topic, home.table.is_some());
        is_shared.then(|| self.share(topic)).transpose()?;
        if !is_shared && self.options.whole.is_some() && !self.survey.lock().shapes.contains_key(home) {
            self.origin(topic, &self.consumer()?.ends(topic)?.ok_or_else(|| self.no_topic(topic))?)?;
            return Ok(Some(TableReader::new(self.reading(), TableName::default(), Shape::default()).shape));
        }
        // The log stops at a new table of a shared topic, but not again at one that it has passed.
        let mut may_be_ahead = !is_shared || self.survey.lock().passed.contains(home);
        while may_be_ahead && !self.survey.lock().shapes.contains_key(home) {
            may_be_ahead = self.look_on(topic, is_shared)?.ok_or_else(|| self.no_topic(topic))?;
        }
        self.survey.lock().shapes.get(home).cloned().transpose()
    }
}

impl Source for Kafka {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        match schema {
            _ if matches!(self.role, Role::Writer) => Ok(Vec::new()),
            None => self.consumer()?.topics(),
            Some(prefix) if self.is_prefix(prefix)? => {
                let within = |topic: String| Some(topic.strip_prefix(prefix)?.strip_prefix('.')?.to_owned());
                Ok(self.consumer()?.topics()?.into_iter().filter_map(within).collect())
            }
            Some(topic) => {
                self.share(topic)?;
                let survey = self.survey.lock();
                let homes =
                    survey.shapes.keys().chain(survey.passed.iter().filter(|home| !survey.shapes.contains_key(home)));
                Ok(homes.filter(|home| home.topic == topic).filter_map(|home| home.table.clone()).collect())
            }
        }
    }

    /// A topic that is written has no rows that could be read back.
    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        if matches!(self.role, Role::Writer) {
            return Ok(None);
        }
        Ok(self.shape(&self.home(name)?)?.map(|shape| TableReader::new(self.reading(), name.clone(), shape).table()))
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        match self.role {
            Role::Reader => {
                Ok(Box::new(TopicScan { kafka: self, request, splits: SplitQueue::new([Split::Where(None)]) }))
            }
            _ => Err(Error::usage("a topic has only changes, so its table cannot be read whole")),
        }
    }

    fn log(&self, _kind: LogKind, _owner: &Owner, _bound_for: Option<&'static str>) -> Result<Box<dyn Log + '_>> {
        Ok(Box::new(TopicLog::new(self)))
    }
}

/// All that a topic holds now, each message as a row.
struct TopicScan<'a> {
    kafka: &'a Kafka,
    request: ScanRequest,
    splits: SplitQueue,
}

impl Scan for TopicScan<'_> {
    fn readers(&self) -> usize {
        1
    }

    fn next_split(&self) -> Result<Option<Split>> {
        Ok(self.splits.next())
    }

    fn read(&self, _split: Split, emit: Emit<'_>) -> Result<()> {
        let (Self { kafka, request, .. }, name) = (self, &self.request.table.name);
        let (home, consumer) = (kafka.home(name)?, kafka.consumer()?);
        let (mut shape, ends) =
            (kafka.shape(&home)?.unwrap_or_default(), consumer.ends(&name.name)?.unwrap_or_default());
        shape.settle();
        let mut reader = TableReader::new(kafka.reading(), name.clone(), shape);
        let mut pass_on = |event| {
            let Event::Rows(table, mut changes) = event else { return Ok(()) };
            for own in table.columns.iter().filter(|own| !request.unread.contains(&own.name)) {
                match request.table.column(&own.name) {
                    Some(wanted) if wanted.ty.widen(own.ty) == wanted.ty => {}
                    wanted => {
                        request.findings.revise(own.retyped(wanted.map_or(own.ty, |wanted| wanted.ty.widen(own.ty))))
                    }
                }
            }
            changes.marks.clear();
            emit(fit::conform(changes, &table, &request.table)?)
        };
        let mut spans = spans(&name.name, &consumer.starts(&name.name, ends.len())?, &ends);
        let partitions: Vec<_> = spans.iter().map(|span| span.partition).collect();
        consumer.read(&mut spans, &mut |at, offset, message| {
            let taken = match kafka.open(message) {
                Ok(Some(envelope)) if message.value.is_some() => {
                    reader.take(&envelope, Commit::default(), &mut pass_on)?
                }
                opened => opened.map(drop),
            };
            if let Err(why) = taken {
                let reason = format!("partition {}, offset {offset}: {why}", partitions[at]);
                reader.reject(message.value.unwrap_or_default(), reason, Commit::default(), &mut pass_on)?;
            }
            Ok(Next::Go)
        })?;
        reader.flush(&mut pass_on)
    }
}
