//! The commands of a node that delivers files.

use std::path::Path;

use parking_lot::Mutex;
use towpath_core::{Error, Result};
use towpath_engine::Engine;
use towpath_exchange::{Event, Happening, Node, SecretKey};
use towpath_project::Project;

use crate::arguments::Common;
use crate::{Exit, output};

const MOST_RULES: usize = 100_000;
const TIME: &str = "%Y-%m-%d %H:%M:%S";

fn node(common: &Common) -> Result<(Node, Project)> {
    let project = Project::load(&common.project_folder()?)?;
    Ok((project.node.clone().ok_or_else(|| Error::usage("the project has no `node`"))?, project))
}

pub fn key(file: &Path) -> Result<Exit> {
    output::print(SecretKey::read_or_make(file)?.public()).map(|()| Exit::Done)
}

fn word(what: Happening) -> String {
    format!("{what:?}").to_lowercase()
}

fn line(Event { what, file, peer, detail, .. }: &Event) -> String {
    let way = match what {
        _ if peer.is_empty() => "",
        Happening::Received => "from",
        Happening::Failed => "with",
        _ => "to",
    };
    let words = [&word(*what), &output::tame(file), way, peer]
        .into_iter()
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    if detail.is_empty() { words } else { format!("{words}: {detail}") }
}

pub fn exchange(common: &Common) -> Result<Exit> {
    let ((node, project), events) = (node(common)?, Mutex::new(Vec::new()));
    let engine = Engine::new(project, common.memory);
    let lookup = |query: &str| {
        let preview = engine.listing(query, engine.default_date())?.preview(MOST_RULES)?;
        let rule = |row: Vec<Option<String>>| match <[_; 2]>::try_from(row) {
            Ok([Some(pattern), Some(peer)]) if !preview.has_more => Ok((pattern, peer)),
            _ => Err(Error::failed(
                "a rule's query must give a pattern and a peer in each row, and at most 100,000 rows",
            )),
        };
        preview.rows.iter().cloned().map(rule).collect()
    };
    node.exchange(&lookup, &|event| {
        output::log(line(event));
        events.lock().push(event.clone());
    })?;
    let events = events.into_inner();
    if common.json {
        output::print_json(&events)?;
    } else if events.is_empty() {
        output::log("nothing new has come or gone");
    }
    Ok(Exit::of(events.iter().any(|event| event.what == Happening::Failed), false))
}

pub fn routes(pattern: Option<&str>, common: &Common) -> Result<Exit> {
    let (node, project) = node(common)?;
    let events = node.routes(pattern)?;
    let row = |Event { at, what, origin, file, peer, detail, .. }| {
        vec![at.with_timezone(&project.timezone).format(TIME).to_string(), file, origin, word(what), peer, detail]
    };
    match common.json {
        true => output::print_json(&events),
        false => output::print_table(
            &["when", "file", "origin", "what", "peer", "detail"].map(|name| (name, false)),
            events.into_iter().map(row),
        ),
    }
    .map(|()| Exit::Done)
}

pub fn peers(common: &Common) -> Result<Exit> {
    let (node, project) = node(common)?;
    let standings = node.standings()?;
    let rows = standings.iter().map(|own| {
        let heard = own
            .last_heard
            .map_or("never".to_owned(), |at| at.with_timezone(&project.timezone).format(TIME).to_string());
        vec![own.peer.clone(), heard, if own.is_late { "late" } else { "" }.to_owned(), own.owes.join(", ")]
    });
    match common.json {
        true => output::print_json(&standings)?,
        false => output::print_table(&["peer", "last heard", "late", "owes"].map(|name| (name, false)), rows)?,
    }
    Ok(Exit::of(standings.iter().any(|own| own.is_late), false))
}
