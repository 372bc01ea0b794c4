//! One read of a flow's topics: deals each message to its table.

use std::collections::HashMap;

use towpath_core::{Commit, Error, Position, Result, Sink};
use towpath_messages::Message;
use towpath_messages::read::{Envelope, TableReader};

use crate::Kafka;
use crate::consumer::{Next, Span};
use crate::progress::Progress;
use crate::recent::Recent;
use crate::survey::Home;

pub struct Tracked<'a> {
    pub home: Home,
    pub life: String,
    pub reader: TableReader<'a>,
    /// In each partition, the first offset that its target lacks.
    pub next: Vec<i64>,
}

/// The tables of one topic, by their places among the tracked.
#[derive(Default)]
struct Routes {
    /// Those that are all of it.
    whole: Option<usize>,
    /// `None` for one that is not followed.
    named: HashMap<String, Option<usize>>,
    is_shared: bool,
}

impl Routes {
    fn of(&self, envelope: &Envelope) -> Option<usize> {
        self.whole.or_else(|| *self.named.get(&*envelope.table)?)
    }
}

pub struct Pass<'p, 'a> {
    kafka: &'a Kafka,
    tracked: &'p mut [Tracked<'a>],
    progress: &'p mut Progress,
    /// For each span: itself, the place of its topic's routes, and its recent messages.
    spans: Vec<(Span, usize, &'p mut Recent)>,
    routes: Vec<Routes>,
    position: Position,
    messages_left: u64,
    /// For each table, whether it has had a message.
    has_had: Vec<bool>,
    /// The topic in which a table has turned up.
    met: Option<String>,
}

impl<'p, 'a> Pass<'p, 'a> {
    pub fn new(
        kafka: &'a Kafka,
        tracked: &'p mut [Tracked<'a>],
        recent: &'p mut HashMap<(String, usize), Recent>,
        progress: &'p mut Progress,
        spans: &[Span],
        position: Position,
        most_messages: u64,
    ) -> Self {
        let mut topics: Vec<_> = spans.iter().map(|span| &span.topic).collect();
        topics.dedup();
        let routes = |topic: &&String| {
            let mut routes = Routes { is_shared: kafka.survey.lock().shared.contains(*topic), ..Routes::default() };
            for (at, table) in tracked.iter().enumerate().filter(|(_, table)| table.home.topic == **topic) {
                match &table.home.table {
                    Some(name) => _ = routes.named.insert(name.clone(), Some(at)),
                    None => routes.whole = Some(at),
                }
            }
            routes
        };
        let (routes, mut recent): (_, HashMap<_, _>) =
            (topics.iter().map(routes).collect(), recent.iter_mut().collect());
        let own = |span: &Span| {
            Some((
                span.clone(),
                topics.iter().position(|topic| **topic == span.topic)?,
                recent.remove(&(span.topic.clone(), span.partition))?,
            ))
        };
        tracked.iter_mut().for_each(|table| table.reader.bytes = 0);
        let (spans, has_had) = (spans.iter().filter_map(own).collect(), vec![false; tracked.len()]);
        Self { kafka, tracked, progress, spans, routes, position, messages_left: most_messages, has_had, met: None }
    }

    pub fn take(&mut self, span: usize, offset: i64, message: Message, each: Sink<'_>) -> Result<Next> {
        self.position.offset += 1;
        self.messages_left -= 1;
        let routes = self.spans[span].1;
        let (table, taken) = match self.kafka.open(message) {
            Ok(None) => (None, Ok(())),
            Err(why) => (None, Err(why)),
            Ok(Some(envelope)) => match self.routes[routes].of(&envelope) {
                Some(table) => (Some(table), self.load(span, offset, table, &envelope, each)?),
                None if self.is_new(span, &envelope) => return Ok(Next::StopBefore),
                None => (None, Ok(())),
            },
        };
        if let Err(why) = taken {
            self.reject(span, offset, table, message, why, each)?;
        }
        let roll_bytes = self.kafka.options.whole.as_ref().map_or(u64::MAX, |whole| whole.roll_bytes);
        let is_full = table.is_some_and(|at| self.tracked[at].reader.bytes >= roll_bytes);
        Ok(if is_full || self.messages_left == 0 { Next::StopAfter } else { Next::Go })
    }

    /// Whether the flow has not yet had the choice to follow the message's table.
    fn is_new(&mut self, span: usize, envelope: &Envelope) -> bool {
        let (Span { topic, .. }, routes, _) = &self.spans[span];
        let routes = &mut self.routes[*routes];
        if !routes.is_shared || routes.named.contains_key(&*envelope.table) || !self.kafka.is_telling(envelope) {
            return false;
        }
        let (home, survey) =
            (Home { topic: topic.clone(), table: Some(envelope.table.to_string()) }, &mut *self.kafka.survey.lock());
        if !survey.shapes.contains_key(&home) && !survey.passed.contains(&home) {
            self.met = Some(topic.clone());
            return true;
        }
        survey.passed.insert(home);
        routes.named.insert(envelope.table.to_string(), None);
        false
    }

    /// The inner error says why the message is a bad row.
    fn load(
        &mut self,
        span: usize,
        offset: i64,
        at: usize,
        envelope: &Envelope,
        each: Sink<'_>,
    ) -> Result<Result<(), String>> {
        let ((span, routes, recent), tracked) = (&mut self.spans[span], &*self.tracked);
        let key_of =
            |envelope: &Envelope| self.routes[*routes].of(envelope).map(|at| &tracked[at].reader.shape.key[..]);
        let place = || Span { offsets: offset..offset, ..span.clone() };
        let time = recent.take(self.kafka, place, envelope, &tracked[at].reader.shape.key, &key_of)?;
        let table = &mut self.tracked[at];
        (self.progress.latest, self.has_had[at]) = (self.progress.latest.max(Some(envelope.time)), true);
        match time {
            _ if offset < table.next[span.partition] => Ok(Ok(())),
            None => {
                table.reader.repeats += 1;
                Ok(Ok(()))
            }
            Some(time) => {
                self.kafka.refuse_strangers(&span.topic, &mut table.reader.shape, envelope)?;
                table.reader.take(envelope, Commit { position: self.position, time }, &mut |event| each(at, event))
            }
        }
    }

    /// A message that names no table is a bad row of its topic's first.
    fn reject(
        &mut self,
        span: usize,
        offset: i64,
        table: Option<usize>,
        message: Message,
        why: String,
        each: Sink<'_>,
    ) -> Result<()> {
        let (Span { topic, partition, .. }, routes, _) = &self.spans[span];
        let reason = format!("partition {partition}, offset {offset}: {why}");
        if table.is_none() && self.routes[*routes].whole.is_none() && offset < self.progress.offsets[topic][*partition]
        {
            return Ok(());
        }
        let first =
            || self.tracked.iter().position(|table| table.home.topic == *topic && !table.reader.shape.is_empty());
        let at = table.or_else(first).ok_or_else(|| Error::failed(reason.clone()).about(topic))?;
        let (table, commit) = (&mut self.tracked[at], Commit { position: self.position, time: message.time });
        if offset < table.next[*partition] {
            return Ok(());
        }
        table.reader.reject(message.value.unwrap_or_default(), reason, commit, &mut |event| each(at, event))
    }

    /// Returns the topic in which a table has turned up, if that has ended it.
    pub fn finish(self) -> Option<String> {
        let passed =
            self.tracked.iter().zip(self.has_had).filter(|(_, has_had)| *has_had).map(|(table, _)| table.home.clone());
        self.kafka.survey.lock().passed.extend(passed);
        self.met
    }
}
