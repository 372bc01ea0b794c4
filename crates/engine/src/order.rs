//! Orders flows by the tables that they read and write.

use towpath_core::{Error, OWN_PREFIX, Result};
use towpath_deliver::model::Model;
use towpath_project::{Extent, Flow, Location, Project, Reference, TABLE};

use crate::query::Sql;

#[derive(Clone)]
pub struct Step<'a> {
    pub flow: &'a Flow,
    /// Earlier steps that write what this one reads. It does not run if one of them fails.
    pub needs: Vec<usize>,
    /// Earlier steps that must have ended, however: those it needs, and those it would get in the way of.
    pub after: Vec<usize>,
    pub uses_date: bool,
    /// It, or a step that it needs, reads other rows on each date.
    pub depends_on_date: bool,
    /// It is a fact that was not asked for, and only follows a dimension that was.
    pub only_tends: bool,
}

struct Access<'a> {
    flow: &'a Flow,
    reads: Vec<Extent>,
    writes: Vec<Extent>,
    /// The SQLite files that it reads or writes.
    files: Vec<Location>,
    uses_date: bool,
}

impl<'a> Access<'a> {
    fn of(flow: &'a Flow, project: &Project) -> Result<Self> {
        let sql = flow.select.as_deref().map(Sql::parse).transpose()?;
        let mut reads = flow.from.clone();
        reads.extend(
            sql.as_ref().map(|sql| sql.references(project, !flow.from.is_empty())).transpose()?.into_iter().flatten(),
        );
        let queries = flow.rules.queries().iter().map(|query| Sql::parse(query)).collect::<Result<Vec<_>>>()?;
        for query in &queries {
            reads.extend(query.references(project, true)?);
        }
        reads.extend(
            project
                .flows
                .iter()
                .filter(|other| uses(flow, &other.name) || joins(flow, &other.name))
                .map(|other| other.to.clone()),
        );
        let written = |from: &Reference| Reference {
            name: flow.to.for_table(if from.connection.is_one_table() { TABLE } else { &from.name.name }),
            ..flow.to.clone()
        };
        let mut writes: Vec<_> =
            if flow.from.is_empty() { vec![flow.to.clone()] } else { flow.from.iter().map(written).collect() };
        let own = flow
            .strategy
            .model()
            .into_iter()
            .flat_map(|model| model.companions(&flow.to.name).into_iter().chain([model.main_table(&flow.to.name)]));
        writes.extend(
            own.filter(|name| !name.name.starts_with(OWN_PREFIX)).map(|name| Reference { name, ..flow.to.clone() }),
        );
        writes.extend(flow.rules.matching().map(|_| Reference { name: flow.matches_table(), ..flow.to.clone() }));
        let places = reads.iter().chain(&writes).map(|table| table.connection.location.clone());
        let files = places.filter(|place| matches!(place, Location::Sqlite(_))).collect();
        let [reads, writes] = [reads, writes].map(|tables| tables.iter().map(Reference::extent).collect());
        Ok(Self {
            flow,
            reads,
            writes,
            files,
            uses_date: sql.iter().chain(&queries).any(Sql::uses_date) || flow.is_read_by_date(),
        })
    }

    fn writes_any(&self, tables: &[Extent]) -> bool {
        self.writes.iter().any(|written| tables.iter().any(|table| written.overlaps(table)))
    }

    /// A writer of a SQLite file locks all of it.
    fn locks_out(&self, other: &Self) -> bool {
        other.files.contains(&self.flow.to.connection.location)
    }
}

fn uses(fact: &Flow, dimension: &str) -> bool {
    fact.strategy.model().is_some_and(|model| model.roles().iter().any(|role| role.flow == dimension))
}

fn joins(aggregate: &Flow, dimension: &str) -> bool {
    aggregate
        .strategy
        .model()
        .and_then(Model::aggregate)
        .is_some_and(|own| own.joins.iter().any(|joined| joined.flow == dimension))
}

/// Like [`steps`], with the flows that must not fall behind those named: their facts, and the tables that only restate them.
pub fn steps_of_run<'a>(project: &'a Project, only: &[String]) -> Result<Vec<Step<'a>>> {
    let mut whole = only.to_vec();
    let feeds = |flow: &Flow, other: &Flow| other.from.iter().any(|from| from.extent().overlaps(&flow.to.extent()));
    loop {
        let chosen = || project.flows.iter().filter(|flow| whole.contains(&flow.name));
        let is_needed = |other: &&Flow| {
            chosen().any(|flow| {
                (other.follows && feeds(flow, other)) || other.name == flow.helper_name() && feeds(other, flow)
            })
        };
        let Some(next) = project.flows.iter().filter(is_needed).find(|other| !whole.contains(&other.name)) else {
            break;
        };
        whole.push(next.name.clone());
    }
    let facts =
        project.flows.iter().filter(|flow| whole.iter().any(|name| uses(flow, name))).map(|flow| flow.name.clone());
    let mut steps = steps(project, &whole.iter().cloned().chain(facts).collect::<Vec<_>>())?;
    steps.iter_mut().for_each(|step| step.only_tends = !(only.is_empty() || whole.contains(&step.flow.name)));
    Ok(steps)
}

/// Whether one flow waits for another, however indirectly.
fn waits_for(feeders: &[Vec<usize>], flow: usize, other: usize) -> bool {
    let (mut open, mut seen) = (vec![flow], vec![false; feeders.len()]);
    while let Some(next) = open.pop() {
        open.extend(feeders[next].iter().filter(|&&feeder| !std::mem::replace(&mut seen[feeder], true)));
    }
    seen[other]
}

/// The flows named in `only`, or all of them, each after those that it needs.
pub fn steps<'a>(project: &'a Project, only: &[String]) -> Result<Vec<Step<'a>>> {
    project.check_flow_names(only)?;
    let chosen = project.flows.iter().filter(|flow| only.is_empty() || only.contains(&flow.name));
    let accesses = chosen.map(|flow| {
        Access::of(flow, project).map_err(|error| {
            if flow.name.is_empty() { error } else { error.about(format_args!("flow `{}`", flow.name)) }
        })
    });
    let accesses = accesses.collect::<Result<Vec<_>>>()?;
    let all = || 0..accesses.len();
    let mut feeders: Vec<Vec<_>> = all()
        .map(|at| all().filter(|&other| other != at && accesses[other].writes_any(&accesses[at].reads)).collect())
        .collect();

    // A fact may infer members, so whatever else reads its dimension comes after it.
    for reader in all().filter(|&at| accesses[at].flow.strategy.model().is_none()) {
        for fact in all() {
            if feeders[reader].iter().any(|&feeder| uses(accesses[fact].flow, &accesses[feeder].flow.name))
                && !feeders[reader].contains(&fact)
                && !waits_for(&feeders, fact, reader)
            {
                feeders[reader].push(fact);
            }
        }
    }

    let (mut steps, mut placed) = (Vec::<Step>::new(), vec![None; accesses.len()]);
    while steps.len() < accesses.len() {
        let Some(next) =
            all().find(|&at| placed[at].is_none() && feeders[at].iter().all(|&feeder| placed[feeder].is_some()))
        else {
            let stuck: Vec<_> =
                all().filter(|&at| placed[at].is_none()).map(|at| accesses[at].flow.name.as_str()).collect();
            let error = Error::usage(format!("these flows wait for each other's tables: `{}`", stuck.join("`, `")));
            return Err(error.hint("narrow a pattern in `from`, or give the targets a prefix; two tables follow each other by one flow with `two_way`"));
        };
        let access = &accesses[next];
        // Two-way flows may write one source.
        let is_in_the_way = |other: &Access| {
            other.writes_any(&access.writes)
                || other.locks_out(access)
                || access.locks_out(other)
                || (other.flow.way.is_some() && access.flow.way.is_some())
        };
        let needs: Vec<_> = feeders[next].iter().filter_map(|&feeder| placed[feeder]).collect();
        let after = all()
            .filter_map(|at| placed[at].filter(|step| needs.contains(step) || is_in_the_way(&accesses[at])))
            .collect();
        placed[next] = Some(steps.len());
        let depends_on_date = access.uses_date
            || access.flow.capture.is_by_date()
            || matches!(access.flow.strategy.load, towpath_deliver::Load::Partition(_))
            || needs.iter().any(|&needed| steps[needed].depends_on_date);
        steps.push(Step {
            flow: access.flow,
            needs,
            after,
            uses_date: access.uses_date,
            depends_on_date,
            only_tends: false,
        });
    }
    Ok(steps)
}
