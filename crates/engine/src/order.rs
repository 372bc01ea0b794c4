//! Orders flows by the tables that they read and write.

use towpath_core::{Error, Result};
use towpath_project::{Extent, Flow, Location, Project, Reference, TABLE};

use crate::query::Sql;

pub struct Step<'a> {
    pub flow: &'a Flow,
    /// Earlier steps that write what this one reads. It does not run if one of them fails.
    pub needs: Vec<usize>,
    /// Earlier steps that must have ended, however: those it needs, and those it would get in the way of.
    pub after: Vec<usize>,
    pub uses_date: bool,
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
        let written = |from: &Reference| Reference {
            name: flow.to.for_table(if from.connection.is_one_table() { TABLE } else { &from.name.name }),
            ..flow.to.clone()
        };
        let writes: Vec<_> =
            if flow.from.is_empty() { vec![flow.to.clone()] } else { flow.from.iter().map(written).collect() };
        let places = reads.iter().chain(&writes).map(|table| table.connection.location.clone());
        let files = places.filter(|place| matches!(place, Location::Sqlite(_))).collect();
        let [reads, writes] = [reads, writes].map(|tables| tables.iter().map(Reference::extent).collect());
        Ok(Self { flow, reads, writes, files, uses_date: sql.is_some_and(|sql| sql.uses_date()) })
    }

    fn writes_any(&self, tables: &[Extent]) -> bool {
        self.writes.iter().any(|written| tables.iter().any(|table| written.overlaps(table)))
    }

    /// A writer of a SQLite file locks all of it.
    fn locks_out(&self, other: &Self) -> bool {
        other.files.contains(&self.flow.to.connection.location)
    }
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
    let feeders: Vec<Vec<_>> = all()
        .map(|at| all().filter(|&other| other != at && accesses[other].writes_any(&accesses[at].reads)).collect())
        .collect();

    let (mut steps, mut placed) = (Vec::<Step>::new(), vec![None; accesses.len()]);
    while steps.len() < accesses.len() {
        let Some(next) =
            all().find(|&at| placed[at].is_none() && feeders[at].iter().all(|&feeder| placed[feeder].is_some()))
        else {
            let stuck: Vec<_> =
                all().filter(|&at| placed[at].is_none()).map(|at| accesses[at].flow.name.as_str()).collect();
            let error = Error::usage(format!("these flows wait for each other's tables: `{}`", stuck.join("`, `")));
            return Err(error.hint("narrow a pattern in `from`, or give the targets a prefix"));
        };
        let access = &accesses[next];
        let is_in_the_way =
            |other: &Access| other.writes_any(&access.writes) || other.locks_out(access) || access.locks_out(other);
        let needs: Vec<_> = feeders[next].iter().filter_map(|&feeder| placed[feeder]).collect();
        let after = all()
            .filter_map(|at| placed[at].filter(|step| needs.contains(step) || is_in_the_way(&accesses[at])))
            .collect();
        placed[next] = Some(steps.len());
        steps.push(Step { flow: access.flow, needs, after, uses_date: access.uses_date });
    }
    Ok(steps)
}
