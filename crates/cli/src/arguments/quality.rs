//! The commands that look at the rows themselves.

use chrono::NaiveDate;
use clap::{Args, ValueEnum};
use towpath_files::Format;

use super::{Shown, TextFlags, date, word};

#[derive(Clone, Copy, ValueEnum)]
pub enum Report {
    Table,
    Json,
    /// One page with histograms
    Html,
}

#[derive(Args)]
pub struct Profile {
    /// A project's connection or connection.table, or anything that `copy` reads
    pub from: String,
    /// The tables, such as orders or 'ods_*' [default: all]
    #[arg(long = "table", value_name = "PATTERN")]
    pub tables: Vec<String>,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Report,
    /// The format of FROM, if its name does not tell
    #[arg(long, value_name = "FORMAT", value_parser = word::<Format>)]
    pub from_format: Option<Format>,
    #[command(flatten)]
    pub files: TextFlags,
}

#[derive(Args)]
pub struct Errors {
    /// Only those of these flows
    #[arg(value_name = "FLOW")]
    pub flows: Vec<String>,
    /// In place of the ledger's events, the rejected rows that wait in the targets
    #[arg(long, conflicts_with_all = ["run", "check", "severity", "kind", "since", "limit"])]
    pub rejected: bool,
    /// The number of a run
    #[arg(long)]
    pub run: Option<i64>,
    /// The name of a check
    #[arg(long, value_name = "NAME")]
    pub check: Option<String>,
    /// [default: all but merge]
    #[arg(long, value_parser = ["stop", "reject", "warn", "merge"])]
    pub severity: Option<String>,
    #[arg(long, value_parser = ["data", "system"])]
    pub kind: Option<String>,
    /// The first day, in UTC
    #[arg(long, value_name = "DATE", value_parser = date)]
    pub since: Option<NaiveDate>,
    /// The most events, from the last run back [default: 50 in a table, and otherwise all]
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Shown,
}

#[derive(Args)]
pub struct Replay {
    pub flow: String,
    /// A rejected row, as `errors --rejected` names it [default: all]
    #[arg(long = "id", value_name = "REJECT_ID")]
    pub ids: Vec<String>,
    /// A value for a column of each of the rows. An empty one is NULL
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// What `errors --rejected` has printed as jsonl, json or csv, with `row_data` corrected
    #[arg(long, conflicts_with = "ids")]
    pub file: Option<String>,
    /// Load a row even if a later load may have replaced it
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Match {
    pub flow: String,
    /// Only the member that has this record, which is SOURCE:KEY
    #[arg(conflicts_with_all = ["same", "different"])]
    pub record: Option<String>,
    /// These two records are one member, for good
    #[arg(long, num_args = 2, value_name = "RECORD", action = clap::ArgAction::Set, conflicts_with = "different")]
    pub same: Vec<String>,
    /// These two records are never one member
    #[arg(long, num_args = 2, value_name = "RECORD", action = clap::ArgAction::Set)]
    pub different: Vec<String>,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Shown,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "write COLUMN=VALUE".to_owned())
}
