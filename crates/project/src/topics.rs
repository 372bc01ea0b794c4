//! The settings of a flow that reads or writes messages.

use std::time::Duration;

use serde::Deserialize;
use towpath_capture::Capture;
use towpath_core::setting::{duration, size};
use towpath_core::{Error, Result, names};
use towpath_deliver::Load;
use towpath_messages::{DAY, Format, MESSAGE, MessageOptions, Whole};

use crate::{Connection, Flow, Location, Project};

const ROLL_BYTES: u64 = 128 << 20;
const ROLL_TIME: Duration = Duration::from_secs(60);

/// What a connection to a cluster has beyond its URL.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Topics {
    pub options: MessageOptions,
    pub role: Role,
    /// As it is written, until a flow has found that connection.
    pub(crate) types: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Reader,
    /// Each flow has a connector of its own, as that keeps what the flow has learned of its topics.
    Follower {
        flow: String,
        start: String,
        types: Option<Box<Connection>>,
    },
    Writer,
}

/// As a connection or a flow has them.
#[derive(Default, PartialEq)]
pub struct TopicSettings {
    pub messages: Option<Format>,
    pub types: Option<String>,
    pub database: Option<String>,
    pub schemas: Option<bool>,
}

/// `load: {messages: ...}`
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WholeEntry {
    time: Option<String>,
    roll_size: Option<String>,
    roll_time: Option<String>,
}

impl Topics {
    /// `None` for a URL of another system.
    pub(crate) fn of(location: &Location) -> Result<Option<Self>> {
        let Location::Server(url) = location else { return Ok(None) };
        if !url.to_lowercase().starts_with("kafka:") {
            return Ok(None);
        }
        let mut topics = Self::default();
        if let Some(word) = url.split(['?', '&']).skip(1).find_map(|pair| pair.strip_prefix("messages=")) {
            let known = Format::ALL.map(|format| format.to_string());
            let wrong = || {
                Error::usage(format!("`messages` cannot be `{word}`"))
                    .hint(names::suggest(word, known.iter().map(String::as_str)))
            };
            topics.options.format = Format::ALL[known.iter().position(|own| own == word).ok_or_else(wrong)?];
        }
        Ok(Some(topics))
    }
}

impl TopicSettings {
    /// They win over those that the connection has.
    pub fn apply(&self, Topics { options, types, .. }: &mut Topics) {
        options.format = self.messages.unwrap_or(options.format);
        options.database = self.database.clone().or(options.database.take());
        options.leaves_out_schemas = self.schemas.map_or(options.leaves_out_schemas, |has| !has);
        *types = self.types.clone().or(types.take());
    }
}

impl Flow {
    pub fn reads_topics(&self) -> bool {
        self.from.iter().any(|from| from.connection.topics.is_some())
    }

    /// Whether it reads them as a log, which has no tables that could be read whole.
    pub fn follows_topics(&self) -> bool {
        self.reads_topics() && matches!(self.capture, Capture::Log { .. })
    }

    pub fn writes_topics(&self) -> bool {
        self.to.connection.topics.is_some()
    }

    /// Whether it loads each message as one value, with its day.
    pub fn keeps_messages(&self) -> bool {
        self.from.iter().flat_map(|from| &from.connection.topics).any(|topics| topics.options.whole.is_some())
    }

    /// Tells its connections what it does with them. Its own `settings` are for what it reads, or else for what it writes.
    pub(crate) fn settle_topics(
        &mut self,
        settings: &TopicSettings,
        whole: Option<&WholeEntry>,
        project: &Project,
    ) -> Result<()> {
        let reads = self.reads_topics();
        if let Some(topics) = &mut self.to.connection.topics {
            (!reads).then(|| settings.apply(topics));
            (topics.role, topics.options.timezone) = (Role::Writer, project.timezone);
        } else if !reads && *settings != TopicSettings::default() {
            return Err(Error::usage("it has settings for messages, but neither `from` nor `to` is a topic"));
        }
        if whole.is_some() && !self.follows_topics() {
            return Err(Error::usage("`load: messages` is for a topic, with `capture: log`"));
        }
        for topics in self.from.iter_mut().filter_map(|from| from.connection.topics.as_mut()) {
            settings.apply(topics);
            let Capture::Log { start } = &self.capture else { continue };
            let start = start.clone().unwrap_or_default();
            if !["", "earliest", "latest"].contains(&&*start) && start.strip_prefix("group:").is_none_or(str::is_empty)
            {
                return Err(Error::usage(format!("`start` is `{start}`"))
                    .hint("for a topic it is earliest, latest or group:NAME"));
            }
            topics.options.infers_types = topics.types.take_if(|word| word == "inferred").is_some();
            let types =
                topics.types.as_deref().map(|name| project.connection(name).cloned().map(Box::new)).transpose()?;
            topics.role = Role::Follower { flow: self.name.clone(), start, types };
            (topics.options.key, topics.options.timezone) = (self.strategy.key.clone(), project.timezone);
            let roll_bytes = whole.and_then(|own| own.roll_size.as_deref()).map_or(Ok(ROLL_BYTES), size)?;
            topics.options.whole = whole.map(|own| Whole { time: own.time.clone(), roll_bytes });
        }
        if let Some(whole) = whole {
            self.interval = whole.roll_time.as_deref().map(duration).transpose()?.or(self.interval).or(Some(ROLL_TIME));
            // Each line is a message as it was sent.
            let options = &mut self.to.connection.options;
            if options.is_hive() && options.format.is_none() {
                options.escapes.get_or_insert(false);
                options.names.get_or_insert_with(|| vec![MESSAGE.to_owned()]);
            }
        }
        Ok(())
    }

    /// The column by whose days its target is partitioned, if it appends to such.
    pub fn day_column(&self) -> Option<String> {
        match &self.strategy.load {
            Load::Changelog(day) => day.clone(),
            _ => self.keeps_messages().then(|| DAY.to_owned()),
        }
    }

    pub(crate) fn topics_objection(&self) -> Option<&'static str> {
        let is_plain = |table: &crate::Reference| {
            table.connection.topics.as_ref().is_some_and(|own| own.options.format == Format::Json)
        };
        let is_sent_so = match self.capture {
            Capture::Log { .. } | Capture::Trigger | Capture::Flag { .. } => {
                matches!(self.strategy.load, Load::Changelog(None) | Load::Append)
            }
            _ => self.strategy.load == Load::Append,
        };
        Some(match &self.capture {
            _ if self.from.iter().chain([&self.to]).any(|table| is_plain(table) && table.name.schema.is_some()) => {
                "plain JSON names no table, so it has none after its topic; set `messages`, or put a topic's dots in double quotes"
            }
            Capture::Log { .. }
                if self.reads_topics() && self.from.iter().any(|from| from.connection.topics.is_none()) =>
            {
                "topics and other sources need flows of their own"
            }
            Capture::Full
                if self.reads_topics()
                    && !self.from.iter().all(|from| is_plain(from) || from.connection.topics.is_none()) =>
            {
                "a topic of changes needs `capture: log`"
            }
            capture if self.reads_topics() && !matches!(capture, Capture::Full | Capture::Log { .. }) => {
                "a topic is read with `capture: log`, or whole with `full`"
            }
            Capture::Diff | Capture::Serial { .. } | Capture::Timestamp { by_date: false, .. }
                if self.writes_topics() =>
            {
                "this capture compares with its target's rows, which a topic does not keep; use `log`, `trigger` or `flag`"
            }
            _ if self.writes_topics() && !is_sent_so => {
                "a topic takes rows and changes as they come, so it needs no `load`"
            }
            _ => return None,
        })
    }
}
