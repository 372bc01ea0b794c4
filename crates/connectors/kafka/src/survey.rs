//! Finds a topic's tables and their columns, by looking ahead at its messages.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towpath_core::{Commit, Error, Result, Source, TableName};
use towpath_messages::read::{Envelope, Reading, Shape, TableReader};
use towpath_messages::{Format, Message};

use crate::consumer::{Consumer, Next, spans};
use crate::{Kafka, Role};

/// A look ends after so many messages, or bytes.
const SAMPLE: (usize, usize) = (20_000, 16 << 20);

/// For each topic, an offset in each partition.
pub type Offsets = BTreeMap<String, Vec<i64>>;

/// Where a table's messages are.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Home {
    pub topic: String,
    /// `None` if the topic is all one table. Otherwise its messages name theirs.
    pub table: Option<String>,
}

#[derive(Default)]
pub struct Survey {
    /// A table that cannot be read matters only to a flow that names it.
    pub shapes: BTreeMap<Home, Result<Shape>>,
    /// Where the flow starts, or has started.
    pub origins: Offsets,
    /// The tables of which it has passed messages.
    pub passed: BTreeSet<Home>,
    /// The topics with several tables that it names.
    pub shared: BTreeSet<String>,
    /// The topics that it has read in earlier runs. The log stops at their new tables.
    pub followed: BTreeSet<String>,
    pub has_begun: bool,
    /// How far each topic has been looked at from its origin.
    looked: Offsets,
}

impl Kafka {
    pub(crate) fn reading(&self) -> Reading<'_> {
        let types = if let Role::Follower { types, .. } = &self.role { types.as_deref() } else { None };
        Reading { options: &self.options, types: types.map(|types| types as &dyn Source) }
    }

    /// Debezium gives each table a topic, whose name is a prefix and the table's.
    pub(crate) fn is_prefix(&self, schema: &str) -> Result<bool> {
        Ok(self.options.format == Format::Debezium
            && !self.survey.lock().shared.contains(schema)
            && self.consumer()?.partitions(schema)?.is_none())
    }

    pub(crate) fn home(&self, name: &TableName) -> Result<Home> {
        Ok(match &name.schema {
            None => Home { topic: name.name.clone(), table: None },
            Some(prefix) if self.is_prefix(prefix)? => Home { topic: name.to_string(), table: None },
            Some(topic) => Home { topic: topic.clone(), table: Some(name.name.clone()) },
        })
    }

    /// `None` for a message that tells nothing, or of another database.
    pub(crate) fn open<'m>(&self, message: Message<'m>) -> Result<Option<Envelope<'m>>, String> {
        let database = self.options.database.as_ref().filter(|_| self.options.format != Format::Json);
        let is_wanted = |own: &Envelope| database.is_none_or(|name| *name == own.database);
        Ok(Envelope::open(self.options.format, message)?.filter(is_wanted))
    }

    /// Whether a message shows that there is such a table.
    pub(crate) fn is_telling(&self, envelope: &Envelope) -> bool {
        envelope.has_rows() || (self.options.whole.is_some() && !envelope.table.is_empty())
    }

    /// Refuses a message of another table than the shape's, as their rows would overwrite each other.
    pub(crate) fn refuse_strangers(&self, topic: &str, shape: &mut Shape, envelope: &Envelope) -> Result<()> {
        let Shape { database, table, .. } = shape;
        if table.is_empty() {
            (*database, *table) = (envelope.database.to_string(), envelope.table.to_string());
        }
        let (own, theirs) = ((&**database, &**table), (&*envelope.database, &*envelope.table));
        if own == theirs || !envelope.has_rows() || self.options.whole.is_some() {
            return Ok(());
        }
        Err(Error::usage(format!("{topic} has both {}.{} and {}.{}", own.0, own.1, theirs.0, theirs.1)).hint(
            match own.1 == theirs.1 {
                true => "choose one with `database`".to_owned(),
                false => format!("name a table after the topic, as in `{topic}.{table}`, or all with `{topic}.*`"),
            },
        ))
    }

    /// Where the flow starts in a topic, or the first of it that is left. It is kept from the first call on.
    pub(crate) fn origin(&self, topic: &str, ends: &[i64]) -> Result<Vec<i64>> {
        let (starts, survey) = (self.consumer()?.starts(topic, ends.len())?, &mut *self.survey.lock());
        let start = match &self.role {
            Role::Follower { start, .. } if !survey.has_begun => start.as_str(),
            _ => "",
        };
        if !survey.origins.contains_key(topic) {
            let origin = match start.strip_prefix("group:") {
                Some(group) => {
                    let committed = Consumer::new(&self.address, Some(group))?.committed(topic, ends.len())?;
                    if committed.iter().all(Option::is_none) {
                        return Err(Error::usage(format!("the group `{group}` has no offsets in {topic}"))
                            .hint("leave `start` out to read the topic from its first message"));
                    }
                    committed.into_iter().zip(&starts).map(|(own, start)| own.unwrap_or(*start)).collect()
                }
                None if start == "latest" => ends.to_vec(),
                None => starts.clone(),
            };
            survey.origins.insert(topic.to_owned(), origin);
        }
        let own = |(at, start): (usize, &i64)| {
            *survey.origins[topic].get(at).filter(|own| (*start..=ends[at]).contains(own)).unwrap_or(start)
        };
        Ok(starts.iter().enumerate().map(own).collect())
    }

    /// Looks at the next messages from a topic's origin. Says whether there are more. `None` if there is no such topic.
    pub(crate) fn look_on(&self, topic: &str, is_shared: bool) -> Result<Option<bool>> {
        let Some(ends) = self.consumer()?.ends(topic)? else { return Ok(None) };
        let mut from = self.origin(topic, &ends)?;
        from.iter_mut()
            .zip(self.survey.lock().looked.get(topic).into_iter().flatten())
            .for_each(|(from, looked)| *from = *looked.max(from));
        self.look(topic, is_shared, &mut from, &ends)?;
        self.survey.lock().looked.insert(topic.to_owned(), from.clone());
        Ok(Some(from.iter().zip(&ends).any(|(from, end)| from < end)))
    }

    pub(crate) fn has_looked(&self, topic: &str) -> bool {
        let survey = self.survey.lock();
        survey.looked.contains_key(topic) || survey.followed.contains(topic)
    }

    /// Learns the tables that are not known yet from the messages at `from`, and moves that past them.
    pub(crate) fn look(&self, topic: &str, is_shared: bool, from: &mut [i64], ends: &[i64]) -> Result<()> {
        let known: BTreeSet<_> = self.survey.lock().shapes.keys().cloned().collect();
        let (mut found, mut left, mut first_fault) = (BTreeMap::<Home, Result<TableReader>>::new(), SAMPLE, None);
        let mut spans = spans(topic, from, ends);
        self.consumer()?.read(&mut spans, &mut |_, _, message| {
            left = (left.0.saturating_sub(1), left.1.saturating_sub(message.value.map_or(0, <[u8]>::len)));
            let envelope = self.open(message).unwrap_or_else(|why| {
                first_fault.get_or_insert(why);
                None
            });
            if let Some(envelope) = envelope.filter(|own| self.is_telling(own))
                && let home = (Home { topic: topic.to_owned(), table: is_shared.then(|| envelope.table.to_string()) })
                && !known.contains(&home)
            {
                let name = TableName::bare(home.table.as_deref().unwrap_or(topic));
                let entry =
                    found.entry(home).or_insert_with(|| Ok(TableReader::new(self.reading(), name, Shape::default())));
                if let Some(reader) = entry.as_mut().ok().filter(|reader| reader.is_learning()) {
                    match reader.take(&envelope, Commit::default(), &mut |_| Ok(())) {
                        Err(error) => *entry = Err(error),
                        Ok(Err(why)) if reader.shape.is_empty() => *entry = Err(Error::failed(why).about(topic)),
                        Ok(_) => {}
                    }
                }
            }
            let is_sure =
                !is_shared && found.values().any(|own| own.as_ref().is_ok_and(|reader| !reader.is_learning()));
            Ok(if left.0 == 0 || left.1 == 0 || is_sure { Next::StopAfter } else { Next::Go })
        })?;
        if let Some(why) = first_fault.filter(|_| found.is_empty() && known.iter().all(|home| home.topic != topic)) {
            return Err(Error::failed(why)
                .about(topic)
                .hint("`messages` names the format: json, maxwell, canal or debezium"));
        }
        spans.iter().for_each(|span| from[span.partition] = span.offsets.start);
        self.survey
            .lock()
            .shapes
            .extend(found.into_iter().map(|(home, reader)| (home, reader.map(|reader| reader.shape))));
        Ok(())
    }
}
