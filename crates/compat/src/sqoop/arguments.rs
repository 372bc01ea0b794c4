//! Sqoop's command line.

use std::collections::VecDeque;

use towpath_core::{Error, Result};

use crate::settings::{Settings, refuse};

const TOOLS: [&str; 3] = ["import", "import-all-tables", "export"];
const SHORT: [(&str, &str); 4] = [("-m", "num-mappers"), ("--m", "num-mappers"), ("-e", "query"), ("-z", "compress")];
const MOST_FILES: usize = 16;

/// The flags that take no value.
const SWITCHES: [&str; 22] = [
    "P",
    "append",
    "as-avrodatafile",
    "as-parquetfile",
    "as-sequencefile",
    "as-textfile",
    "autoreset-to-one-mapper",
    "batch",
    "clear-staging-table",
    "compress",
    "create-hcatalog-table",
    "create-hive-table",
    "delete-target-dir",
    "direct",
    "hbase-create-table",
    "hive-drop-import-delims",
    "hive-import",
    "hive-overwrite",
    "mysql-delimiters",
    "relaxed-isolation",
    "validate",
    "verbose",
];

/// Those of Hadoop's settings that say where things are. The others that are taken only place or size a job's JVMs.
const PLACES: [&str; 3] = ["fs.defaultFS", "hive.metastore.uris", "hive.metastore.warehouse.dir"];
const OF_THE_CLUSTER: [&str; 7] = [
    "mapreduce.job.",
    "mapreduce.map.",
    "mapred.job.",
    "mapred.child.",
    "yarn.",
    "org.apache.sqoop.splitter.",
    "sqoop.export.",
];

/// The tool, its flags without their dashes, and Hadoop's settings.
pub type Parsed = (String, Settings, Vec<(String, String)>);

pub fn parse(words: &[String]) -> Result<Parsed> {
    let (mut words, mut files) = (VecDeque::from(words.to_vec()), 0..MOST_FILES);
    let (mut tool, mut flags, mut hadoop) = (None, Settings::default(), Vec::new());
    while let Some(word) = words.pop_front() {
        let mut value = || words.pop_front().ok_or_else(|| Error::usage(format!("`{word}` needs a value")));
        match (
            &*word,
            SHORT.iter().find(|(short, _)| *short == word).map(|(_, long)| *long).or(word.strip_prefix("--")),
        ) {
            ("--options-file", _) => {
                let text = crate::read(value()?.as_ref())?;
                files.next().ok_or_else(|| Error::usage("the files of options name each other"))?;
                options(&text).into_iter().rev().for_each(|word| words.push_front(word));
            }
            // What follows is for the database's own manager.
            ("--", _) => {}
            ("-P", _) => flags.set("P", "true"),
            ("-fs", _) => hadoop.push((PLACES[0].to_owned(), value()?)),
            (_, Some(name)) if SWITCHES.contains(&name) => flags.set(name, "true"),
            (_, Some(name)) if let Some((name, value)) = name.split_once('=') => flags.set(name, value),
            (_, Some(name)) => flags.set(name, &value()?),
            _ if let Some(pair) = word.strip_prefix("-D") => {
                let pair = if pair.is_empty() { value()? } else { pair.to_owned() };
                let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
                hadoop.push((name.to_owned(), value.to_owned()));
            }
            _ if let Some(count) = word.strip_prefix("-m").filter(|count| count.parse::<u32>().is_ok()) => {
                flags.set("num-mappers", count)
            }
            _ if tool.is_none() && !word.starts_with('-') => tool = Some(word),
            // The rest of it may be a password.
            _ if word.starts_with("-p") => refuse(["-p".to_owned()].into_iter())?,
            _ if word.starts_with('-') => refuse([word].into_iter())?,
            _ => {
                return Err(Error::usage("a word on the command line follows no flag")
                    .hint("put a value that has spaces in quotes"));
            }
        }
    }
    let is_known =
        |name: &String| PLACES.contains(&&**name) || OF_THE_CLUSTER.iter().any(|start| name.starts_with(start));
    refuse(hadoop.iter().filter(|(name, _)| !is_known(name)).map(|(name, _)| format!("-D{name}")))?;
    match tool.unwrap_or_default() {
        tool if TOOLS.contains(&&*tool) => Ok((tool, flags, hadoop)),
        other => {
            Err(Error::usage(format!("`sqoop {other}` is not supported"))
                .hint(format!("Towpath has {}", TOOLS.join(", "))))
        }
    }
}

/// One word a line, which may be in quotes, and go on after a backslash.
fn options(text: &str) -> Vec<String> {
    let text = text.replace("\r\n", "\n").replace("\\\n", "");
    let bare = |line: &str| {
        ['"', '\''].iter().find_map(|&mark| line.strip_prefix(mark)?.strip_suffix(mark)).unwrap_or(line).to_owned()
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(bare).collect()
}
