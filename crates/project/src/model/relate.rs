//! Settles what one flow's pattern says of another's.

use std::sync::Arc;

use towpath_capture::Capture;
use towpath_core::{Error, Result, names};
use towpath_deliver::model::{
    Conformed, Derivation, Derived, Dimension, EFFECTIVE_FROM, Joined, LOAD_DATE, Model, Part, Role, RoleKind, Vault,
    hash_key,
};
use towpath_deliver::{Load, Missing, Strategy};

use super::Unsettled;
use crate::{Flow, Project, Reference};

fn is_same_table(a: &Reference, b: &Reference) -> bool {
    !a.is_per_table() && !b.is_per_table() && a.name == b.name && a.extent().overlaps(&b.extent())
}

fn vault(flow: &Flow) -> Option<&Part> {
    if let Model::Vault(vault) = flow.strategy.model()? { Some(&vault.part) } else { None }
}

fn in_sql(table: &Reference) -> String {
    [&table.connection.name]
        .into_iter()
        .chain(&table.name.schema)
        .chain([&table.name.name])
        .map(|part| names::quoted(part))
        .collect::<Vec<_>>()
        .join(".")
}

/// The capture that costs least for a table of ours.
pub fn cheapest_capture(table: &Reference) -> Capture {
    if table.connection.is_lake() { Capture::Log { start: None } } else { Capture::Diff }
}

impl Project {
    pub(crate) fn relate_flows(&mut self) -> Result<()> {
        let about = |flow: &Flow, error: Error| error.about(format_args!("flow `{}`", flow.name));
        // Satellites have their hash keys before a point-in-time table asks for them.
        let (pits, others): (Vec<_>, Vec<_>) =
            (0..self.flows.len()).partition(|&at| matches!(self.flows[at].unsettled, Unsettled::Pit(_)));
        for at in others.into_iter().chain(pits) {
            let mut flow = self.flows[at].clone();
            let more = self.relate(&mut flow).map_err(|error| about(&flow, error))?;
            self.flows[at] = flow;
            self.flows.extend(more);
        }
        self.flows.iter().try_for_each(|flow| self.check_writers(flow).map_err(|error| about(flow, error)))
    }

    /// Only a hub or a link may have several flows.
    fn check_writers(&self, flow: &Flow) -> Result<()> {
        let gives_ids = |flow: &Flow| flow.rules.serial().is_some() || flow.rules.matching().is_some();
        if let Some(other) = self.flows.iter().find(|other| {
            other.name != flow.name && gives_ids(flow) && gives_ids(other) && is_same_table(&other.to, &flow.to)
        }) {
            return Err(Error::usage(format!("`{}` gives ids in {} too", other.name, flow.to.label()))
                .hint("list both sources in one `from`"));
        }
        let Some(model) = flow.strategy.model() else { return Ok(()) };
        let may_share = |other: &Flow| {
            model.only_adds() && other.strategy.model().is_some_and(|other| other.word() == model.word())
        };
        let tables = |flow: &Flow| {
            let sides = flow.strategy.model().into_iter().flat_map(|model| model.companions(&flow.to.name));
            Vec::from_iter(sides.map(|name| Reference { name, ..flow.to.clone() }).chain([flow.to.clone()]))
        };
        let own = tables(flow);
        for other in self.flows.iter().filter(|other| other.name != flow.name && !may_share(other)) {
            if let Some(shared) = tables(other).iter().rfind(|theirs| own.iter().any(|own| is_same_table(own, theirs)))
            {
                let hint = if shared.name == flow.to.name {
                    "list several sources in one `from`, or join them in `select`"
                } else {
                    "give one of them another name"
                };
                return Err(Error::usage(format!(
                    "`{}` writes {} too, and this {} has one flow",
                    other.name,
                    shared.label(),
                    model.word()
                ))
                .hint(hint));
            }
        }
        Ok(())
    }

    /// The flow of some kind that has this name, or else writes a table of this name.
    fn find_flow(&self, name: &str, what: &str, is_one: impl Fn(&Flow) -> bool) -> Result<&Flow> {
        let all = || self.flows.iter().filter(|flow| is_one(flow));
        all().find(|flow| flow.name == name).or_else(|| all().find(|flow| flow.to.name.name == name)).ok_or_else(|| {
            Error::usage(format!("there is no {what} `{name}`"))
                .hint(names::suggest(name, all().map(|flow| flow.name.as_str())))
        })
    }

    /// The flow whose pattern writes the one table that `flow` reads.
    fn upstream(&self, flow: &Flow) -> Option<(&Flow, &Model)> {
        let [from] = &flow.from[..] else { return None };
        self.flows
            .iter()
            .filter(|other| is_same_table(&other.to, from))
            .find_map(|other| Some((other, other.strategy.model()?)))
    }

    fn dimension_of(&self, role: &Role) -> Result<(&Flow, String)> {
        let key = |flow: &Flow| flow.strategy.model()?.key_name(&flow.to.name);
        let flow = self
            .find_flow(&role.flow, "dimension", |flow| key(flow).is_some())
            .map_err(|error| error.about(format_args!("`{}`", role.column)))?;
        Ok((flow, key(flow).unwrap_or_default()))
    }

    /// Returns the flow that this one needs besides, if any.
    fn relate(&self, flow: &mut Flow) -> Result<Option<Flow>> {
        match &flow.unsettled {
            Unsettled::Shrunken(columns) => flow.select = Some(self.shrink(flow, columns)?),
            Unsettled::Pit(satellites) => return self.point_in_time(&satellites.clone(), flow).map(|()| None),
            _ => {}
        }
        let (Some(mut model), mut more) = (flow.strategy.model().cloned(), None) else { return Ok(None) };
        match &mut model {
            Model::Fact(fact) => fact.roles.iter_mut().try_for_each(|role| self.relate_role(role))?,
            Model::Vault(Vault { part, .. }) => self.relate_part(part, flow)?,
            Model::Derived(Derived { derivation, keeps_source }) => {
                match derivation {
                    Derivation::Aggregate(aggregate) => aggregate.joins = self.joins(flow)?,
                    Derivation::Hierarchy(hierarchy) if hierarchy.history => {
                        more = Some(keep_versions(flow, &hierarchy.id, &hierarchy.parent))
                    }
                    _ => {}
                }
                let reads_lake_fact =
                    matches!(self.upstream(flow), Some((fact, Model::Fact(_))) if fact.to.connection.is_lake());
                if flow.unsettled == Unsettled::Capture && reads_lake_fact && flow.select.is_none() {
                    flow.capture = Capture::Log { start: None };
                }
                *keeps_source |= flow.loads_changes() || flow.strategy.missing == Missing::Keep;
            }
            Model::Dimension(_) => {}
        }
        flow.strategy.load = Load::Model(Arc::new(model));
        Ok(more)
    }

    fn relate_role(&self, role: &mut Role) -> Result<()> {
        let (dimension, _) = self.dimension_of(role)?;
        role.flow.clone_from(&dimension.name);
        role.conformed =
            self.conformed(role, dimension).map_err(|error| error.about(format_args!("`{}`", role.column)))?;
        role.kind = match dimension.strategy.model().and_then(Model::derivation) {
            Some(Derivation::TimeOfDay(unit)) => RoleKind::Time(*unit),
            Some(Derivation::Calendar(own)) => {
                role.span = Some(own.span());
                RoleKind::Day
            }
            _ => return Ok(()),
        };
        if role.by.len() > 1 || role.at.is_some() {
            Err(Error::usage(format!("`{}` takes one column of times in `by`, and no `at`", role.column)))
        } else {
            Ok(())
        }
    }

    /// Which system's natural keys a role has, if its dimension matches records.
    fn conformed(&self, role: &Role, dimension: &Flow) -> Result<Option<Conformed>> {
        let named = role.conformed.as_ref().map(|own| &own.source);
        let Some(matching) = dimension.rules.matching() else {
            return named.map_or(Ok(None), |_| {
                Err(Error::usage(format!(
                    "`source` is for a dimension with `match`, and `{}` has none",
                    dimension.name
                )))
            });
        };
        if !matching.key.is_empty() && matching.key.len() != role.by.len() {
            return Err(Error::usage(format!(
                "the records of `{}` have the key ({}), and `by` is ({})",
                dimension.name,
                matching.key.join(", "),
                role.by.join(", ")
            )));
        }
        let labels: Vec<_> = dimension.from.iter().map(Reference::label).collect();
        let source = match (named, &dimension.from[..]) {
            (None, []) => "select".to_owned(),
            (None, [only]) if only.connection.is_one_table() || !only.pattern().is_wild() => labels[0].clone(),
            (None, _) => {
                return Err(Error::usage(format!("several systems feed `{}`", dimension.name))
                    .hint(format!("say whose keys `by` has, as in `source: {}`", labels[0])));
            }
            (Some(text), all) => {
                let own = crate::yaml::reference(text, "*", self, &Default::default())?;
                let own = Reference {
                    name: all
                        .iter()
                        .find(|from| !from.pattern().is_wild() && from.extent().overlaps(&own.extent()))
                        .map_or(own.name, |from| from.name.clone()),
                    ..own
                };
                if !all.iter().any(|from| from.extent().overlaps(&own.extent())) {
                    return Err(Error::usage(format!("`{text}` does not feed `{}`", dimension.name))
                        .hint(names::suggest(text, labels.iter().map(String::as_str))));
                }
                own.label()
            }
        };
        Ok(Some(Conformed { source, matches: dimension.matches_table() }))
    }

    /// The dimensions of the fact that an aggregate reads.
    fn joins(&self, flow: &Flow) -> Result<Vec<Joined>> {
        let Some((fact, Model::Fact(own))) = self.upstream(flow) else { return Ok(Vec::new()) };
        let of_role = |role: &Role| {
            let (dimension, key) = self.dimension_of(role)?;
            Ok(Joined {
                column: role.column.clone(),
                flow: dimension.name.clone(),
                table: dimension.to.name.clone(),
                key,
            })
        };
        let junk = own.junk.iter().map(|junk| {
            Ok(Joined {
                column: junk.column.clone(),
                flow: fact.name.clone(),
                table: fact.to.name.sibling(&junk.table),
                key: junk.column.clone(),
            })
        });
        own.roles.iter().map(of_role).chain(junk).collect()
    }

    fn relate_part(&self, part: &mut Part, flow: &Flow) -> Result<()> {
        let settle = |name: &mut String, what: &str, by: &[String]| {
            // A hub that is joined twice has other names there.
            if name.ends_with("_hk") {
                return Ok(());
            }
            let is_one = |flow: &Flow| {
                matches!(vault(flow), Some(Part::Hub)) || (what != "hub" && matches!(vault(flow), Some(Part::Link(_))))
            };
            let other = self.find_flow(name, what, is_one)?;
            let theirs = if let Some(Part::Link(hubs)) = vault(other) {
                hubs.iter().flat_map(|(_, by)| by.clone()).collect()
            } else {
                other.strategy.key.clone()
            };
            let is_shuffled = theirs != by
                && !by.is_empty()
                && by.iter().all(|name| theirs.contains(name))
                && theirs.iter().all(|name| by.contains(name));
            if is_shuffled
                || (!theirs.is_empty() && !by.is_empty() && theirs.len() != by.len())
                || (by.is_empty() && matches!(vault(other), Some(Part::Link(_))))
            {
                return Err(Error::usage(format!(
                    "the hash key of `{name}` is of ({}), and this one would be of ({})",
                    theirs.join(", "),
                    by.join(", ")
                ))
                .hint("name the same columns, in the same order"));
            }
            *name = hash_key(&other.to.name.name);
            Ok(())
        };
        match part {
            Part::Hub => Ok(()),
            Part::Link(hubs) => hubs.iter_mut().try_for_each(|(name, by)| settle(name, "hub", by)),
            Part::Satellite(own) => {
                settle(&mut own.hash_key, "hub or link", if own.by.is_empty() { &flow.strategy.key } else { &own.by })
            }
        }
    }

    /// Each key once. Where the dimension has versions, its values are those of the ones that have ended last.
    fn shrink(&self, flow: &Flow, columns: &[String]) -> Result<String> {
        if flow.strategy.key.is_empty()
            || flow.from.len() != 1
            || flow.select.is_some()
            || flow.capture != Capture::Full
        {
            return Err(Error::usage(
                "a shrunken dimension has one table in `from`, a `key`, and neither `select` nor `capture`",
            ));
        }
        let list = |names: &[String]| names.iter().map(|name| names::quoted(name)).collect::<Vec<_>>();
        let (key, all) = (list(&flow.strategy.key), list(&[&flow.strategy.key, columns].concat()).join(", "));
        let rows = format!("input where {} is not null", key.join(" is not null and "));
        Ok(match self.upstream(flow).and_then(|(_, model)| model.dimension()).filter(|own| own.infers()) {
            Some(Dimension { names, .. }) => format!(
                "select distinct {all} from (select {all}, rank() over (partition by {} order by {} desc nulls first) as _rank from {rows} and not cast({} as boolean)) where _rank = 1",
                key.join(", "),
                names::quoted(&names.valid_to),
                names::quoted(&names.is_inferred)
            ),
            None => format!("select distinct {all} from {rows}"),
        })
    }

    /// A row for each time at which any of a key's satellites has one, with the load date of each one's row then.
    fn point_in_time(&self, satellites: &[String], flow: &mut Flow) -> Result<()> {
        let mut found = Vec::new();
        for name in satellites {
            let own = self.find_flow(
                name,
                "satellite",
                |flow| matches!(vault(flow), Some(Part::Satellite(own)) if own.by.is_empty()),
            )?;
            found.extend(if let Some(Part::Satellite(satellite)) = vault(own) { Some((own, satellite)) } else { None });
        }
        let Some(key) = found
            .first()
            .map(|(_, first)| &first.hash_key)
            .filter(|key| found.iter().all(|(_, own)| own.hash_key == **key))
        else {
            return Err(Error::usage("`pit` takes the satellites of one hub or link"));
        };
        let hash = names::quoted(key);
        let rows = found.iter().enumerate().map(|(at, (own, satellite))| {
            let time = if satellite.effective.is_some() { EFFECTIVE_FROM } else { LOAD_DATE };
            format!("select {hash}, {time} as as_of, {LOAD_DATE}, {at} as place from {}", in_sql(&own.to))
        });
        let lasts = (0..found.len()).map(|at| format!(", max(case when place = {at} then {LOAD_DATE} end) as s{at}"));
        let carried = found.iter().enumerate().map(|(at, (own, _))| {
            let name = names::quoted(&format!("{}_{LOAD_DATE}", own.to.name.name));
            format!(", last_value(s{at}) ignore nulls over (partition by {hash} order by as_of rows between unbounded preceding and current row) as {name}")
        });
        let [rows, lasts, carried] = [rows.collect::<Vec<_>>().join(" union all "), lasts.collect(), carried.collect()];
        flow.select = Some(format!(
            "select {hash}, as_of, lead(as_of) over (partition by {hash} order by as_of) as as_of_end{carried} from (select {hash}, as_of{lasts} from ({rows}) group by {hash}, as_of)"
        ));
        flow.strategy = Strategy {
            key: vec![key.clone(), "as_of".to_owned()],
            missing: Missing::Delete,
            ..Strategy::of(Load::Upsert)
        };
        Ok(())
    }
}

/// Has a hierarchy read a dimension of its nodes, and returns the flow that keeps that.
fn keep_versions(flow: &mut Flow, id: &str, parent: &str) -> Flow {
    let effective = if let Unsettled::Effective(column) = &flow.unsettled { Some(column.clone()) } else { None };
    let dimension = Dimension { track: vec![parent.to_owned()], effective, ..Dimension::default() };
    let to = Reference { name: flow.to.name.sibling(format!("{}_versions", flow.to.name.name)), ..flow.to.clone() };
    let strategy = Strategy {
        load: Load::Model(Arc::new(Model::Dimension(dimension))),
        key: vec![id.to_owned()],
        ..flow.strategy.clone()
    };
    let versions =
        Flow { name: flow.helper_name(), to: to.clone(), strategy, unsettled: Unsettled::Nothing, ..flow.clone() };
    *flow = Flow {
        capture: cheapest_capture(&to),
        follows: true,
        allow_empty: true,
        ..Flow::new(&flow.name, vec![to], flow.to.clone(), Strategy::of(Load::Upsert))
    };
    versions
}
