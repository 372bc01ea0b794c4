//! Maxwell's flags, environment variables and `config.properties`, in that order of rank.

use std::path::{Path, PathBuf};

use regex::Regex;
use towpath_core::{Error, OWN_PREFIX, Result};
use towpath_messages::write::maxwell::Style;

use super::filter::Filter;
use super::partition::Partitioning;
use crate::jdbc::Jdbc;
use crate::plan::{Plan, Purpose};
use crate::settings::{Settings, wrong};

/// They size or pick parts of the Java program. Each reader of the binlog has an id of its own, and its heartbeats.
const OF_THE_JVM: [&str; 7] = [
    "log_level",
    "kafka_version",
    "buffer_memory_usage",
    "max_schemas",
    "replica_server_id",
    "binlog_heartbeat",
    "binlog_event_queue_size",
];

#[derive(PartialEq)]
pub enum Producer {
    Stdout,
    File(PathBuf),
    Kafka { url: String, topic: String, ddl_topic: String },
}

/// The optional members of a message.
pub struct Members {
    pub commit: bool,
    pub xoffset: bool,
    pub position: bool,
    pub gtid: bool,
    pub server_id: bool,
    pub thread_id: bool,
    pub query: bool,
    pub push_time: bool,
}

pub struct Config {
    /// Of the server that has the binlog, and of the one that has the position. They name no database.
    pub(super) source_url: String,
    pub(super) store_url: String,
    pub(super) schema_database: String,
    pub(super) client_id: String,
    pub(super) producer: Producer,
    pub(super) filter: Filter,
    pub(super) hidden: Vec<Regex>,
    pub(super) style: Style,
    pub(super) members: Members,
    pub(super) has_ddl: bool,
    pub(super) partitioning: Partitioning,
    pub(super) start: Option<String>,
    pub(super) uses_gtids: bool,
    pub(super) bootstraps: bool,
    pub(super) recaptures: bool,
    /// It stores nothing.
    pub(super) replays: bool,
    /// It stops once it has caught up.
    pub(super) ends: bool,
    pub is_daemon: bool,
    pub(super) notes: Vec<String>,
}

/// `--name=value`, `--name value`, or `--name` alone for true.
pub fn gather(arguments: &[String]) -> Result<Settings> {
    let (mut flags, mut words) = (Settings::default(), arguments.iter().peekable());
    while let Some(word) = words.next() {
        let flag =
            word.strip_prefix("--").ok_or_else(|| Error::usage("each of Maxwell's settings starts with `--`"))?;
        let (name, value) = flag.split_once('=').unwrap_or_else(|| {
            (
                flag,
                words
                    .next_if(|next| !next.starts_with(if flag.ends_with("password") { "--" } else { "-" }))
                    .map_or("true", String::as_str),
            )
        });
        flags.set(name, value);
    }
    let mut settings = Settings::default();
    let usual = Some("config.properties".to_owned()).filter(|name| Path::new(name).exists());
    flags.text("config").or(usual).map(|path| settings.read(Path::new(&path))).transpose()?;
    if settings.text("init_position").is_some() {
        return Err(Error::usage("`init_position` is only a flag, as in a file it would apply at every start"));
    }
    if let Some(prefix) = flags.text("env_config_prefix").or(settings.text("env_config_prefix")) {
        for (name, value) in
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        {
            name.to_lowercase().strip_prefix(&prefix.to_lowercase()).inspect(|name| settings.set(name, &value));
        }
    }
    settings.extend(flags);
    Ok(settings)
}

/// The URL of the server whose settings start with `prefix`. `None` if it has no host.
fn server(settings: &mut Settings, prefix: &str, plan: &mut Plan) -> Result<Option<String>> {
    let mut take = |name: &str| settings.text(&format!("{prefix}{name}"));
    let Some(host) = take("host").or(prefix.is_empty().then(|| "localhost".to_owned())) else { return Ok(None) };
    let mode = take("ssl").map(|mode| format!("&sslMode={mode}")).unwrap_or_default();
    let url = format!(
        "jdbc:mysql://{host}:{}/?{}{mode}",
        take("port").unwrap_or("3306".into()),
        take("jdbc_options").unwrap_or_default()
    );
    Ok(Some(Jdbc::parse(&url, "mysql", take("user"), take("password"), plan)?.url))
}

impl Config {
    pub fn from_arguments(arguments: &[String]) -> Result<Self> {
        Self::new(gather(arguments)?, &mut Plan::new(Purpose::Run))
    }

    pub(super) fn new(mut settings: Settings, plan: &mut Plan) -> Result<Self> {
        let own = &mut settings;
        let store_url = server(own, "", plan)?.unwrap_or_default();
        let (mut kafka, topic) = (own.within("kafka."), own.text("kafka_topic").unwrap_or("maxwell".into()));
        let (ddl_topic, file) = (own.text("ddl_kafka_topic").unwrap_or(topic.clone()), own.text("output_file"));
        let producer = match own.choice("producer", &["stdout", "file", "kafka"])? {
            "file" => Producer::File(file.ok_or_else(|| Error::usage("`producer=file` needs `output_file`"))?.into()),
            "kafka" => {
                let servers = kafka
                    .text("bootstrap.servers")
                    .ok_or_else(|| Error::usage("`producer=kafka` needs `kafka.bootstrap.servers`"))?;
                Producer::Kafka { url: crate::kafka::url(&servers, kafka, "kafka.", plan)?, topic, ddl_topic }
            }
            _ => Producer::Stdout,
        };
        let hidden = own.text("exclude_columns").unwrap_or_default();
        let hidden = hidden.split(',').map(str::trim).filter(|name| !name.is_empty()).map(|name| {
            Regex::new(&format!("^(?:{})$", name.trim_matches('/'))).map_err(|_| wrong("exclude_columns", name))
        });
        // A heartbeat may follow the offset.
        let start = own.text("init_position").map(|start| start.splitn(3, ':').take(2).collect::<Vec<_>>().join(":"));
        let notes = own.flag("ignore_producer_error", false)?.then(|| {
            "`ignore_producer_error` is not followed: a message that fails is sent again, or stops the program"
                .to_owned()
        });
        for name in ["output_schema_id", "master_recovery"] {
            own.choice(name, &["false"])?;
        }
        own.choice("producer_ack_timeout", &["0"])?;
        own.choice("encrypt", &["none"])?;
        own.pass_over(&OF_THE_JVM);
        let config = Self {
            source_url: server(own, "replication_", plan)?.unwrap_or(store_url.clone()),
            store_url,
            schema_database: own.text("schema_database").unwrap_or("maxwell".into()),
            client_id: own.text("client_id").unwrap_or("maxwell".into()),
            producer,
            filter: Filter::parse(&own.text("filter").unwrap_or_default())?,
            hidden: hidden.collect::<Result<_>>()?,
            style: Style {
                leaves_out_nulls: !own.flag("output_nulls", true)?,
                has_null_zero_dates: own.flag("output_null_zerodates", false)?,
                has_key_values: own.flag("output_primary_keys", false)?,
                has_key_names: own.flag("output_primary_key_columns", false)?,
                has_array_keys: own.choice("kafka_key_format", &["hash", "array"])? == "array",
                hidden: Vec::new(),
            },
            members: Members {
                commit: own.flag("output_commit_info", true)?,
                xoffset: own.flag("output_xoffset", true)?,
                position: own.flag("output_binlog_position", false)?,
                gtid: own.flag("output_gtid_position", false)?,
                server_id: own.flag("output_server_id", false)?,
                thread_id: own.flag("output_thread_id", false)?,
                query: own.flag("output_row_query", false)?,
                push_time: own.flag("output_push_timestamp", false)?,
            },
            has_ddl: own.flag("output_ddl", false)?,
            partitioning: Partitioning::new(own)?,
            start,
            uses_gtids: own.flag("gtid_mode", false)?,
            bootstraps: own.choice("bootstrapper", &["async", "sync", "none"])? != "none",
            recaptures: own.flag("recapture_schema", false)?,
            replays: own.flag("replay", false)?,
            ends: own.flag("once", false)?,
            is_daemon: own.flag("daemon", false)?,
            notes: Vec::from_iter(notes),
        };
        settings.finish("").map(|()| config)
    }

    /// Whether any of a table's rows may be sent. With no table, whether a database's own statements are.
    pub(super) fn wants(&self, database: &str, table: Option<&str>) -> bool {
        database != self.schema_database
            && !table.is_some_and(|table| table.starts_with(OWN_PREFIX))
            && self.filter.may_include(database, table)
    }
}
