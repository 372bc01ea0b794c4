//! A flow's topics as its log. A position counts the offsets that have been read.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;
use towpath_core::{
    Cursor, Emit, Error, Event, Followed, Joining, Log, Notation, Position, Result, ScanRequest, Sink, Table, TableName,
};
use towpath_messages::read::TableReader;

use crate::Kafka;
use crate::consumer::{Span, spans};
use crate::pass::{Pass, Tracked};
use crate::progress::{self, Committed, Progress, TableProgress, advance, lost};
use crate::recent::Recent;
use crate::survey::{Offsets, Survey};

pub struct TopicLog<'a> {
    kafka: &'a Kafka,
    position: Position,
    progress: Progress,
    tracked: Vec<Tracked<'a>>,
    /// By topic and partition.
    recent: HashMap<(String, usize), Recent>,
    /// As of the last `head`.
    ends: Offsets,
    skips_lost: bool,
    has_met_tables: bool,
}

impl<'a> TopicLog<'a> {
    pub fn new(kafka: &'a Kafka) -> Self {
        let (position, progress, tracked, recent, ends) = Default::default();
        Self { kafka, position, progress, tracked, recent, ends, skips_lost: false, has_met_tables: false }
    }

    fn cursor(&mut self) -> Cursor {
        let survey = &mut *self.kafka.survey.lock();
        (survey.has_begun, self.progress.origins) = (true, survey.origins.clone());
        self.progress.passed = survey.passed.iter().cloned().collect();
        Cursor { position: self.position, token: json!(self.progress) }
    }

    /// Where the next read of a topic starts: at the table that is furthest behind.
    fn starts(&self, topic: &str) -> Vec<i64> {
        let tables = || self.tracked.iter().filter(|table| table.home.topic == topic).map(|table| &table.next);
        let own = &self.progress.offsets[topic];
        (0..own.len()).map(|at| tables().map(|next| next[at]).fold(own[at], i64::min)).collect()
    }

    fn spans(&self) -> Vec<Span> {
        self.ends.iter().flat_map(|(topic, ends)| spans(topic, &self.starts(topic), ends)).collect()
    }

    /// Takes in new partitions, and refuses offsets that the topic no longer has.
    fn review(&mut self, topic: &str, ends: &[i64]) -> Result<()> {
        if !self.progress.offsets.contains_key(topic) {
            self.progress.offsets.insert(topic.to_owned(), self.kafka.origin(topic, ends)?);
        }
        let tables = self.tracked.iter_mut().filter(|table| table.home.topic == topic).map(|table| &mut table.next);
        let mut all: Vec<_> = self.progress.offsets.get_mut(topic).into_iter().chain(tables).collect();
        if all.iter().all(|own| *own == ends) {
            return Ok(());
        }
        let firsts = self.kafka.consumer()?.starts(topic, ends.len())?;
        for offsets in &mut all {
            let is_anew = offsets.len() > ends.len() || offsets.iter().zip(ends).any(|(own, end)| own > end);
            offsets.resize(ends.len(), 0);
            match offsets.iter().zip(&firsts).position(|(own, first)| own < first) {
                _ if self.skips_lost && is_anew => offsets.clone_from(&firsts),
                _ if self.skips_lost => advance(offsets, &firsts),
                _ if is_anew => {
                    return Err(lost(format!(
                        "{topic} has fewer messages than this flow has read, so it was deleted and made anew"
                    )));
                }
                Some(at) => {
                    let (from, to) = (offsets[at], firsts[at] - 1);
                    return Err(lost(format!(
                        "{topic} has dropped the offsets {from} to {to} of partition {at}, which this flow has not read"
                    )));
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Notes what a pass has read, in the flow's progress and in that of each table.
    fn settle(&mut self, spans: &[Span], each: Sink<'_>) -> Result<()> {
        for Span { topic, partition, offsets } in spans {
            let tables =
                self.tracked.iter_mut().filter(|table| table.home.topic == *topic).map(|table| &mut table.next);
            for next in self.progress.offsets.get_mut(topic).into_iter().chain(tables) {
                next[*partition] = next[*partition].max(offsets.start);
            }
            self.recent.entry((topic.clone(), *partition)).and_modify(|recent| recent.next = offsets.start);
        }
        self.progress.tables.clear();
        for (at, table) in self.tracked.iter_mut().enumerate() {
            table.reader.flush(&mut |event| each(at, event))?;
            each(at, Event::Layout(json!(Committed { life: table.life.clone(), offsets: table.next.clone() })))?;
            let is_behind =
                table.next.iter().zip(&self.progress.offsets[&table.home.topic]).any(|(own, flows)| own < flows);
            let (home, life, shape) = (table.home.clone(), table.life.clone(), table.reader.shape.clone());
            (!shape.is_empty()).then(|| self.kafka.survey.lock().shapes.insert(home.clone(), Ok(shape.clone())));
            self.progress.tables.push(TableProgress {
                home,
                life,
                shape,
                offsets: is_behind.then(|| table.next.clone()),
            });
        }
        Ok(())
    }
}

impl Log for TopicLog<'_> {
    fn check(&mut self, _tables: &[Table]) -> Result<()> {
        Ok(())
    }

    fn footprint(&self) -> Vec<String> {
        vec!["reads the topic with no consumer group, and keeps its offsets in the target".to_owned()]
    }

    fn consumes(&self) -> bool {
        false
    }

    fn recall(&mut self, cursor: Option<&Cursor>, skips_lost: bool) -> Result<()> {
        self.progress = cursor.map(|cursor| progress::parse(&cursor.token)).transpose()?.unwrap_or_default();
        self.skips_lost = skips_lost;
        let (Progress { origins, offsets, tables, passed, .. }, mut survey) =
            (self.progress.clone(), Survey::default());
        survey.shapes =
            tables.into_iter().filter(|own| !own.shape.is_empty()).map(|own| (own.home, Ok(own.shape))).collect();
        (survey.origins, survey.passed, survey.has_begun) = (origins, passed.into_iter().collect(), cursor.is_some());
        survey.followed = offsets.into_keys().collect();
        *self.kafka.survey.lock() = survey;
        Ok(())
    }

    fn has_met_tables(&self) -> bool {
        self.has_met_tables
    }

    fn begin(&mut self, _start: Option<&str>) -> Result<Cursor> {
        let cluster = self.kafka.consumer()?.cluster()?;
        // A replay starts where the flow first did, which means nothing in another cluster.
        if !self.progress.cluster.is_empty() && self.progress.cluster != cluster {
            self.kafka.survey.lock().origins.clear();
        }
        self.progress = Progress { cluster, ..Progress::default() };
        Ok(self.cursor())
    }

    fn resume(&mut self, cursor: &Cursor) -> Result<Cursor> {
        self.position = cursor.position;
        if self.progress.cluster != self.kafka.consumer()?.cluster()? {
            let error = Error::failed(format!(
                "{} is not the cluster that this flow has read so far, so its offsets mean nothing there",
                self.kafka.address
            ));
            return Err(error.hint("--full-refresh --drop-history reads its topics from their start"));
        }
        Ok(self.cursor())
    }

    fn join(&mut self, tables: &[Table], _how: Joining) -> Result<Vec<Option<(Table, Followed)>>> {
        let join = |Table { name, .. }: &Table| {
            let (kafka, home) = (self.kafka, self.kafka.home(name)?);
            let Some((mut shape, ends)) = kafka.shape(&home)?.zip(kafka.consumer()?.ends(&home.topic)?) else {
                return Ok(None);
            };
            shape.settle();
            kafka.survey.lock().shapes.insert(home.clone(), Ok(shape.clone()));
            let is_new = home.table.is_some() && !kafka.survey.lock().passed.contains(&home);
            let reached = self.progress.offsets.get(&home.topic).filter(|_| is_new).cloned();
            let offsets = reached.map_or_else(|| kafka.origin(&home.topic, &ends), Ok)?;
            let layout = json!(Committed { life: format!("{:08x}", uuid::Uuid::new_v4().as_fields().0), offsets });
            let table = TableReader::new(kafka.reading(), name.clone(), shape).table();
            Ok(Some((table, Followed { name: name.clone(), position: self.position, layout })))
        };
        tables.iter().map(join).collect()
    }

    fn retain(&mut self, _tables: &[TableName], _schemas: &[Option<String>]) -> Result<()> {
        Ok(())
    }

    fn read_exactly(&mut self, _request: &ScanRequest, _followed: &mut Followed, _emit: Emit<'_>) -> Result<()> {
        Err(Error::usage("a topic has only changes, so its table cannot be read whole"))
    }

    fn follow(&mut self, tables: Vec<Followed>) -> Result<()> {
        let track = |Followed { name, layout, .. }| {
            let (home, Committed { life, offsets: mut next }) = (self.kafka.home(&name)?, progress::parse(&layout)?);
            let own = self.progress.tables.iter().find(|own| own.home == home && own.life == life);
            own.and_then(|own| own.offsets.as_ref().or(self.progress.offsets.get(&home.topic)))
                .inspect(|own| advance(&mut next, own));
            let shape = self.kafka.survey.lock().shapes.get(&home).cloned().transpose()?.unwrap_or_default();
            Ok(Tracked { reader: TableReader::new(self.kafka.reading(), name, shape), home, life, next })
        };
        self.tracked = tables.into_iter().map(track).collect::<Result<_>>()?;
        self.recent.clear();
        Ok(())
    }

    fn head(&mut self) -> Result<Position> {
        let mut topics: BTreeSet<_> = self.tracked.iter().map(|table| table.home.topic.clone()).collect();
        topics.extend(self.kafka.survey.lock().shared.iter().cloned());
        self.ends.clear();
        for topic in topics {
            let ends = self
                .kafka
                .consumer()?
                .ends(&topic)?
                .ok_or_else(|| Error::passing(format!("the topic {topic} is gone")))?;
            self.review(&topic, &ends)?;
            self.ends.insert(topic, ends);
        }
        // Only what was lost before the run is given up.
        self.skips_lost = false;
        Ok(Position { offset: self.position.offset + left(&self.spans()), ..self.position })
    }

    fn read(&mut self, head: Position, most_rows: u64, each: Sink<'_>) -> Result<Cursor> {
        let mut spans = self.spans();
        for Span { topic, partition, offsets } in &spans {
            let (place, latest) = ((topic.clone(), *partition), self.progress.latest.unwrap_or(i64::MIN));
            if self.recent.get(&place).is_none_or(|recent| recent.next != offsets.start) {
                self.recent.insert(place, Recent::new(self.ends[topic].len(), offsets.start, latest));
            }
        }
        let mut pass = Pass::new(
            self.kafka,
            &mut self.tracked,
            &mut self.recent,
            &mut self.progress,
            &spans,
            self.position,
            most_rows,
        );
        self.kafka.consumer()?.read(&mut spans, &mut |at, offset, message| pass.take(at, offset, message, each))?;
        let met = pass.finish();
        self.settle(&spans, each)?;
        self.has_met_tables = met.is_some();
        if let Some(topic) = met {
            self.kafka.look(&topic, true, &mut self.starts(&topic), &self.ends[&topic])?;
        }
        self.position.offset = head.offset - left(&spans);
        Ok(self.cursor())
    }

    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    fn agrees(&self, _table: usize, _described: &Table) -> bool {
        true
    }

    fn notation(&self) -> Notation {
        Notation::Offset
    }
}

fn left(spans: &[Span]) -> u64 {
    spans.iter().map(|span| (span.offsets.end - span.offsets.start) as u64).sum()
}
