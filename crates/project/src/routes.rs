//! Routes for rows. Each destination is a flow of its own that reads the routing flow's target, so none waits for another.

use serde::Deserialize;
use towpath_core::setting::Short;
use towpath_core::{Error, Result};
use towpath_deliver::{Load, Missing, Strategy};
use towpath_files::FileOptions;

use crate::model::cheapest_capture;
use crate::yaml::reference;
use crate::{Flow, Project, Reference, TABLE};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteEntry {
    to: Short<Vec<String>>,
    #[serde(rename = "where")]
    condition: Option<String>,
}

/// A copy of those rows of a flow's target that meet a condition.
pub fn follower(flow: &Flow, name: String, to: Reference, condition: Option<&str>) -> Result<Flow> {
    let mut own = Flow::new(&name, vec![flow.to.clone()], to, Strategy::of(Load::Upsert));
    own.select = condition.map(|condition| format!("select * from input where {condition}"));
    own.allow_empty = condition.is_some();
    // A rule that reads a table may change while the rows do not.
    if condition.is_some_and(|condition| {
        condition
            .to_lowercase()
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .any(|word| word == "select")
    }) {
        own.strategy.missing = Missing::Delete;
    } else {
        own.capture = cheapest_capture(&flow.to);
    }
    own.objection(false, false).map_or(Ok(own), |why| Err(Error::usage(why)))
}

/// The flow's name and the table, for a destination of its rows.
pub fn destination(flow: &Flow, text: &str, project: &Project) -> Result<(String, Reference)> {
    let mut to = reference(text, TABLE, project, &FileOptions::default())?;
    to.name = to.for_table(&flow.to.name.name);
    Ok((format!("{}_to_{}", flow.name, to.label().replace(|letter: char| !letter.is_alphanumeric(), "_")), to))
}

pub fn flows(routes: &[RouteEntry], flow: &Flow, project: &Project) -> Result<Vec<Flow>> {
    if !routes.is_empty() && (flow.to.is_per_table() || flow.to.connection.is_one_table()) {
        return Err(Error::usage("`routes` lead on from one named table of a lake or a database, which `to` must be"));
    }
    let mut destinations = indexmap::IndexMap::<String, (Reference, Vec<Option<String>>)>::new();
    for route in routes {
        for text in &route.to.0 {
            let (name, to) = destination(flow, text, project)?;
            let own = format!("'{}'", to.connection.name.replace('\'', "''"));
            let condition =
                route.condition.as_ref().map(|condition| format!("({}\n)", condition.replace(":destination", &own)));
            destinations.entry(name).or_insert((to, Vec::new())).1.push(condition);
        }
    }
    let any = |conditions: Vec<Option<String>>| {
        conditions.into_iter().collect::<Option<Vec<_>>>().map(|all| all.join(" or "))
    };
    let routed = any(destinations.values().flat_map(|(_, conditions)| conditions.clone()).collect())
        .filter(|_| !routes.is_empty());
    let unrouted = routed.map(|routed| {
        let to = Reference { name: flow.to.name.sibling(format!("{}_unrouted", flow.to.name.name)), ..flow.to.clone() };
        follower(flow, format!("{}_unrouted", flow.name), to, Some(&format!("not coalesce({routed}, false)")))
    });
    let flows =
        destinations.into_iter().map(|(name, (to, conditions))| follower(flow, name, to, any(conditions).as_deref()));
    flows.chain(unrouted).map(|own| own.map(|own| Flow { follows: true, ..own })).collect()
}
