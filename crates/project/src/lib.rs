//! A project's YAML, as validated and typed settings. Nothing here connects to anything.

mod capture;
mod connection;
mod dated;
mod flow;
mod hooks;
mod load;
mod model;
mod node;
mod pattern;
mod routes;
mod rules;
mod topics;
mod variables;
mod yaml;

use std::path::{Path, PathBuf};

use chrono_tz::Tz;
use indexmap::IndexMap;
use towpath_clean::ColumnRule;
use towpath_core::{Context, Error, Result, names};

pub use connection::{Connection, Location, Rebuilding};
pub use flow::{Arriving, Extent, Flow, OnError, Reference, Way};
pub use hooks::{Hooks, Throttle};
pub use pattern::Pattern;
pub use topics::{Role, Topics};
pub use towpath_files::TABLE;

pub const FILE: &str = "towpath.yaml";

#[derive(Debug, Clone)]
pub struct Project {
    pub folder: PathBuf,
    /// For business dates.
    pub timezone: Tz,
    pub connections: Vec<Connection>,
    pub flows: Vec<Flow>,
    /// If it delivers or receives files.
    pub node: Option<towpath_exchange::Node>,
    /// Named rules for columns.
    pub standards: IndexMap<String, ColumnRule>,
    /// The record of its runs, which queries know as `ledger`.
    pub ledger: Option<Connection>,
    /// A hash of the project's files.
    pub version: String,
}

impl Default for Project {
    fn default() -> Self {
        Self {
            folder: PathBuf::new(),
            timezone: Tz::UTC,
            connections: Vec::new(),
            flows: Vec::new(),
            node: None,
            standards: IndexMap::new(),
            ledger: None,
            version: String::new(),
        }
    }
}

impl Project {
    /// The nearest folder with a project file, from the current one upwards, as a relative path.
    pub fn find() -> Option<PathBuf> {
        let depth = std::env::current_dir().ok()?.components().count();
        (0..depth)
            .map(|up| PathBuf::from_iter(std::iter::repeat_n("..", up)))
            .find(|folder| folder.join(FILE).is_file())
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let (mut texts, main) = (String::new(), folder.join(FILE));
        let mut project = Self::of_main(folder, &main, &read(&main, &mut texts)?, &mut texts)?;
        let is_yaml = |path: &PathBuf| path.extension().is_some_and(|end| end == "yaml" || end == "yml");
        for path in towpath_files::disk::entries(&folder.join("flows"))?.into_iter().filter(is_yaml) {
            let file: yaml::FlowsFile = yaml::parse(&path, &read(&path, &mut texts)?)?;
            project.add_flows(&path, file.flows, &mut texts)?;
        }
        project.version = names::digest(&texts);
        project.relate_flows().map(|()| project)
    }

    /// A project that is all in one text. Its paths are taken from the current folder.
    pub fn parse(text: &str) -> Result<Self> {
        let mut project = Self::of_main(Path::new(""), Path::new(""), text, &mut String::new())?;
        project.relate_flows().map(|()| project)
    }

    fn of_main(folder: &Path, main: &Path, text: &str, texts: &mut String) -> Result<Self> {
        let (mut project, main) = (Self { folder: folder.to_owned(), ..Self::default() }, main.to_owned());
        let file: yaml::ProjectFile = yaml::parse(&main, text)?;
        if let Some(zone) = file.timezone {
            project.timezone = zone.value.parse().map_err(|_| {
                let hint = names::suggest(&zone.value, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
                yaml::located(Error::usage(format!("there is no time zone `{}`", zone.value)).hint(hint), &main, &zone)
            })?;
        }
        for (name, entry) in file.connections.unwrap_or_default() {
            let connection = entry
                .value
                .0
                .resolve(&name, folder)
                .map_err(|error| yaml::located(error.about(format_args!("connection `{name}`")), &main, &entry))?;
            project.connections.push(connection);
        }
        let ledger = Connection::unnamed("sqlite:.towpath/ledger.db", folder, Default::default())?;
        project.ledger = Some(Connection { name: "ledger".to_owned(), ..ledger });
        project.standards =
            file.standards.iter().flatten().map(|(name, entry)| (name.clone(), rules::rule(entry))).collect();
        project.node = file
            .node
            .as_ref()
            .map(|node| node.value.resolve(&project).map_err(|error| yaml::located(error.about("node"), &main, node)))
            .transpose()?;
        for (name, entry) in file.deliveries.unwrap_or_default() {
            let node = project.node.as_ref().ok_or_else(|| Error::usage("it needs the project's `node`"));
            let delivery = node.and_then(|node| entry.value.resolve(&name, node, &project));
            let delivery = delivery
                .map_err(|error| yaml::located(error.about(format_args!("delivery `{name}`")), &main, &entry))?;
            project.node.iter_mut().for_each(|node| node.deliveries.push(delivery.clone()));
        }
        project.add_flows(&main, file.flows, texts).map(|()| project)
    }

    fn add_flows(&mut self, path: &Path, flows: yaml::Flows, texts: &mut String) -> Result<()> {
        for (name, entry) in flows.unwrap_or_default() {
            let flow = match self.flows.iter().any(|flow| flow.name == name) {
                true => Err(Error::usage("another file has a flow of this name")),
                false => entry.value.resolve(&name, self, texts),
            };
            let flows = flow.and_then(|flow| Ok([vec![flow.clone()], entry.value.publishers(&flow, self)?].concat()));
            self.flows.extend(
                flows.map_err(|error| yaml::located(error.about(format_args!("flow `{name}`")), path, &entry))?,
            );
        }
        Ok(())
    }

    pub fn connection(&self, name: &str) -> Result<&Connection> {
        let known = self.connections.iter().map(|connection| connection.name.as_str());
        let found = names::find(name, known.clone()).map(|at| &self.connections[at]);
        found.ok_or_else(|| Error::usage(format!("there is no connection `{name}`")).hint(names::suggest(name, known)))
    }

    /// Refuses a name that is no flow's.
    pub fn check_flow_names(&self, wanted: &[String]) -> Result<()> {
        let known = self.flows.iter().map(|flow| flow.name.as_str());
        let unknown = wanted.iter().find(|name| !known.clone().any(|flow| flow == *name));
        unknown.map_or(Ok(()), |name| {
            Err(Error::usage(format!("there is no flow `{name}`")).hint(names::suggest(name, known)))
        })
    }
}

/// Reads one of the project's files, and adds it to `texts`.
fn read(path: &Path, texts: &mut String) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .context(|| format!("cannot read {}", path.display()))
        .map_err(|error| Error::usage(error.message))?;
    texts.push_str(&text);
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
