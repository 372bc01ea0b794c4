mod files;
mod quality;

use std::path::PathBuf;

use chrono::NaiveDate;
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::de::{DeserializeOwned, IntoDeserializer};

use towpath_deliver::{Load, Missing};

use towpath_project::OnError;

pub use files::{FileFlags, TextFlags};
pub use quality::{Errors, Match, Profile, Replay, Report};

/// Moves data from databases and files into a warehouse, and keeps it right.
#[derive(Parser)]
#[command(name = "towpath", version, after_help = "New here? Try: towpath demo")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args, Default)]
#[command(next_help_heading = "For every command")]
pub struct Common {
    /// The project's folder [default: the nearest with a towpath.yaml]
    #[arg(long, short = 'C', global = true, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// Print the report as JSON on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// The memory to plan for, such as 1GiB [default: half the machine's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Build a small shop and its warehouse. Needs no server
    Demo {
        #[arg(default_value = "towpath-demo")]
        dir: PathBuf,
    },
    /// Copy tables or files from one place to another. Needs no project
    Copy(Box<Copy>),
    /// Start a project
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Look at each table of this database, and write the flows that suit them
        #[arg(long, value_name = "URL")]
        from: Option<String>,
        /// How those flows keep the tables
        #[arg(long, value_enum, default_value = "mirror", requires = "from")]
        layout: Layout,
    },
    /// Check the project against its sources and targets, writing nothing
    Check(Flows),
    /// Show what a run would do
    Plan(Flows),
    /// Run the project's flows
    Run(Run),
    /// Query the project's connections, or files
    Sql {
        /// A SELECT over connection.table, or over 'file.csv'
        query: String,
        #[arg(long, value_enum, default_value = "table")]
        format: Shown,
        /// The value of :date [default: yesterday]
        #[arg(long, value_parser = date)]
        date: Option<NaiveDate>,
        /// Read the facts, even where an aggregate has the answer
        #[arg(long)]
        no_navigation: bool,
    },
    /// Describe what tables or files hold, and propose checks for them
    Profile(Profile),
    /// List the failures of past runs, or the rejected rows that wait
    Errors(Errors),
    /// Load rejected rows again, with corrections
    Replay(Replay),
    /// Show why records were matched, or say that two are the same or different
    Match(Match),
    /// Print the project's stars as a Mondrian schema
    Mondrian,
    /// Compare each flow's source with its target, and print the keys that differ
    Verify {
        #[command(flatten)]
        flows: Flows,
        /// Write the rows that differ, and compare again
        #[arg(long)]
        repair: bool,
    },
    /// Remove the slots, publications, triggers and tables that flows have put in their sources
    Uninstall {
        /// Only those of these flows
        #[arg(value_name = "FLOW")]
        flows: Vec<String>,
        /// Those that have this id in their names, of a flow that is no longer in the project
        #[arg(long, conflicts_with = "flows", value_parser = id)]
        id: Option<String>,
        /// Those of every flow of every project, in this project's databases
        #[arg(long, conflicts_with_all = ["flows", "id"])]
        all: bool,
    },
    /// Make a node's secret key, if the file is not there yet, and print the public key that its peers need
    Key { file: PathBuf },
    /// Take in the files that peers have sent, pass them on, and send the project's deliveries
    Exchange,
    /// Show where files went, and when
    Routes {
        /// Only the files whose names match
        pattern: Option<String>,
    },
    /// Show when each peer was last heard from, what it owes, and whether it is late
    Peers,
    /// Stream MySQL's changes as Maxwell does, with its flags and its config.properties
    #[command(
        after_help = "For example:\n  towpath maxwell --user=maxwell --password=… --host=db --producer=stdout\n  towpath maxwell --config config.properties\n  towpath maxwell bootstrap --database shop --table orders --config config.properties"
    )]
    Maxwell {
        /// Maxwell's own; or `bootstrap`, and those of maxwell-bootstrap
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "FLAG")]
        flags: Vec<String>,
    },
    /// Run a DataX job
    Datax(Datax),
    /// Import or export as Sqoop does, with its flags
    Sqoop {
        /// import, import-all-tables or export, and Sqoop's flags
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true, value_name = "TOOL")]
        words: Vec<String>,
    },
    /// Print the towpath.yaml for a DataX job, for Maxwell's or Canal's properties, or for a Flume agent
    Import {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Values for a DataX job's variables, such as "-Dtable=orders"
        #[arg(short = 'p', allow_hyphen_values = true, value_name = "VARIABLES")]
        variables: Vec<String>,
    },
    /// List past runs, or show one
    Runs {
        /// The number of a run
        run: Option<i64>,
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
}

#[derive(Args)]
pub struct Datax {
    pub job: PathBuf,
    /// Values for the job's variables, such as "-Ddt=2026-01-31 -Dtable=orders"
    #[arg(short = 'p', long = "params", allow_hyphen_values = true, value_name = "VARIABLES")]
    pub variables: Vec<String>,
    /// Options for a JVM, of which only the variables (-D) count
    #[arg(short, long, allow_hyphen_values = true, value_name = "OPTIONS")]
    pub jvm: Vec<String>,
    /// These label and tune DataX's own log
    #[arg(long, aliases = ["loglevel"], allow_hyphen_values = true, hide = true)]
    pub jobid: Vec<String>,
    #[arg(short, long, hide = true, value_parser = ["standalone"])]
    pub mode: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Shown {
    Table,
    Csv,
    Json,
    Jsonl,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Layout {
    /// Each table as it is now
    Mirror,
    /// A snapshot of each small table for each day, and each day's changes of the large ones
    Classic,
}

#[derive(Args, Default)]
pub struct Flows {
    /// Only these flows
    #[arg(value_name = "FLOW")]
    pub names: Vec<String>,
    /// The business date [default: yesterday]
    #[arg(long, value_parser = date)]
    pub date: Option<NaiveDate>,
}

#[derive(Args, Default)]
pub struct Run {
    #[command(flatten)]
    pub flows: Flows,
    /// The first of several business dates
    #[arg(long, value_name = "DATE", value_parser = date, conflicts_with = "date")]
    pub from: Option<NaiveDate>,
    /// The last of them [default: yesterday]
    #[arg(long, value_name = "DATE", value_parser = date, requires = "from")]
    pub to: Option<NaiveDate>,
    /// Write today's state as a slice older than the table's newest, or start an interrupted append afresh, or go on with a target that was moved
    #[arg(long)]
    pub force: bool,
    /// After catching up, stay and load changes as they come
    #[arg(long, conflicts_with_all = ["from", "date"])]
    pub follow: bool,
    /// Take a new snapshot, and apply the difference
    #[arg(long, conflicts_with = "from")]
    pub full_refresh: bool,
    /// With that, empty changelogs and tables with soft deletes first
    #[arg(long, requires = "full_refresh")]
    pub drop_history: bool,
}

#[derive(Args)]
pub struct Copy {
    /// A database's URL, a file, a pattern of files, a lake's folder, or - for standard input
    pub from: String,
    /// A database's URL, a file, a lake's folder, or - for standard output
    pub to: String,
    /// The tables to copy, such as orders, sales.orders or 'ods_*' [default: all]
    #[arg(long = "table", value_name = "PATTERN")]
    pub tables: Vec<String>,
    /// Tables to leave out
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
    /// The target table's name; {table} stands for each source table's
    #[arg(long = "as", value_name = "NAME")]
    pub name: Option<String>,
    /// replace, append, upsert or '{partition: COLUMN}'. Needed if the target has rows
    #[arg(long, value_parser = load)]
    pub load: Option<Load>,
    /// The columns that identify a row [default: the source's primary key]
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// keep or delete: what an upsert does with keys that the source lacks [default: keep]
    #[arg(long, value_parser = word::<Missing>)]
    pub missing: Option<Missing>,
    /// stop, or reject to load the rest and keep the bad rows [default: stop]
    #[arg(long, value_name = "ACTION", value_parser = word::<OnError>)]
    pub on_error: Option<OnError>,
    /// Let a read of no rows empty the target
    #[arg(long)]
    pub allow_empty: bool,
    /// The business date of a partition [default: yesterday]
    #[arg(long, value_parser = date)]
    pub date: Option<NaiveDate>,
    /// Write today's state as a slice older than the table's newest, or start an interrupted append afresh
    #[arg(long)]
    pub force: bool,
    /// Afterwards, compare the source with the target
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub files: FileFlags,
}

/// A setting's value, spelled as in a project.
fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(text.into_deserializer())
}

fn load(text: &str) -> Result<Load, String> {
    match text.trim_matches(['{', '}']).split_once([':', '=']).map(|(name, column)| (name.trim(), column.trim())) {
        Some(("partition", column)) if !column.is_empty() => Ok(Load::Partition(column.to_owned())),
        _ => word(text).map_err(|_| "the choices are replace, append, upsert and '{partition: COLUMN}'".to_owned()),
    }
}

fn id(text: &str) -> Result<String, String> {
    let is_id = text.len() == 16 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    is_id
        .then(|| text.to_owned())
        .ok_or_else(|| "write the 16 hexadecimal digits that a slot's or a change table's name has".to_owned())
}

fn date(text: &str) -> Result<NaiveDate, String> {
    let day = towpath_core::text::times::parse_moment(text.as_bytes(), None).and_then(|moment| moment.whole_day());
    day.and_then(NaiveDate::from_epoch_days).ok_or_else(|| "write a date as 2026-01-31".to_owned())
}

fn size(text: &str) -> Result<u64, String> {
    towpath_core::setting::size(text)
        .ok()
        .filter(|&bytes| bytes >= 64 << 20)
        .ok_or_else(|| "write a size of at least 64MiB, such as 512MiB or 2GiB".to_owned())
}
