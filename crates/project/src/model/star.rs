//! The settings of `dimension` and `fact`, as they are written.

use serde::Deserialize;
use towpath_core::{Error, Result, names};
use towpath_deliver::model::{
    Accumulating, Band, Conformed, Dimension, Every, Fact, Form, Grain, Junk, Keys, Lag, LagUnit, Measure, Names,
    Periodic, Role, RoleKind,
};

use super::{List, Named};
use towpath_core::setting::duration;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DimensionEntry {
    track: List,
    fixed: List,
    previous: List,
    original: List,
    current: List,
    effective: Option<String>,
    deleted: Option<String>,
    order: List,
    history: bool,
    mini: Option<Named<Option<Vec<f64>>>>,
    zipper: bool,
    keys: Keys,
    names: Names,
    pub publish: List,
}

impl DimensionEntry {
    pub fn resolve(&self) -> Result<Dimension> {
        let [track, fixed, previous, original, current, order] =
            [&self.track, &self.fixed, &self.previous, &self.original, &self.current, &self.order]
                .map(|list| list.0.clone());
        let band = |(column, bounds): (&String, &Option<Vec<f64>>)| {
            let bounds = bounds.clone().unwrap_or_default();
            let is_rising = bounds.is_sorted_by(|a, b| a < b) && bounds.iter().all(|bound| bound.abs() < 1e15);
            is_rising
                .then(|| Band { column: column.clone(), bounds })
                .ok_or_else(|| Error::usage(format!("the bounds of `{column}` must be rising numbers")))
        };
        let form = match &self.mini {
            Some(_)
                if self.history
                    || [&track, &fixed, &previous, &original, &current].iter().any(|list| !list.is_empty()) =>
            {
                return Err(Error::usage("a mini-dimension has only the columns in `mini`")
                    .hint("keep the others in a dimension of their own"));
            }
            Some(bands) if bands.is_empty() => {
                return Err(Error::usage("`mini` needs columns").hint("write {age: [18, 30, 50], segment: []}"));
            }
            Some(_) if self.keys == Keys::Hash => {
                return Err(Error::usage("a mini-dimension numbers its rows, so it has no `keys: hash`"));
            }
            Some(bands) => Form::Mini(bands.iter().map(band).collect::<Result<_>>()?),
            None if self.history => Form::History,
            None => Form::Plain,
        };
        let (effective, deleted, names) = (self.effective.clone(), self.deleted.clone(), self.names.clone());
        Ok(Dimension {
            track,
            fixed,
            previous,
            original,
            current,
            effective,
            deleted,
            order,
            form,
            zipper: self.zipper,
            keys: self.keys,
            names,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FactEntry {
    at: Option<String>,
    dimensions: Named<RoleEntry>,
    junk: Named<List>,
    periodic: Option<PeriodicEntry>,
    accumulating: Option<AccumulatingEntry>,
    order: List,
    partition: Option<String>,
    retention: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RoleEntry {
    flow: String,
    by: List,
    at: Option<String>,
    source: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PeriodicEntry {
    every: Every,
    by: List,
    #[serde(default)]
    sum: Named<String>,
    #[serde(default)]
    balance: Named<String>,
    #[serde(default)]
    last: Named<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AccumulatingEntry {
    by: List,
    step: String,
    milestones: Named<String>,
    #[serde(default)]
    lags: Named<[String; 2]>,
    #[serde(default)]
    lag_unit: LagUnit,
}

impl PeriodicEntry {
    fn resolve(&self) -> Periodic {
        let kinds = [(Measure::Sum, &self.sum), (Measure::Balance, &self.balance), (Measure::Last, &self.last)];
        let measures = kinds
            .into_iter()
            .flat_map(|(kind, named)| named.iter().map(move |(name, of)| (name.clone(), kind, of.clone())));
        Periodic { every: self.every, by: self.by.0.clone(), measures: measures.collect() }
    }
}

impl AccumulatingEntry {
    fn resolve(&self) -> Result<Accumulating> {
        let place = |name: &String| {
            self.milestones.get_index_of(name).ok_or_else(|| {
                Error::usage(format!("there is no milestone `{name}`"))
                    .hint(names::suggest(name, self.milestones.keys().map(String::as_str)))
            })
        };
        let lags = self
            .lags
            .iter()
            .map(|(column, [from, to])| Ok(Lag { column: column.clone(), between: [place(from)?, place(to)?] }));
        let (by, step, milestones) =
            (self.by.0.clone(), self.step.clone(), self.milestones.clone().into_iter().collect());
        Ok(Accumulating { by, step, milestones, lags: lags.collect::<Result<_>>()?, lag_unit: self.lag_unit })
    }
}

impl FactEntry {
    pub fn resolve(&self) -> Result<Fact> {
        let grain = match (&self.periodic, &self.accumulating) {
            (Some(_), Some(_)) => return Err(Error::usage("a fact has one grain: `periodic` or `accumulating`")),
            (Some(periodic), None) => Grain::Periodic(periodic.resolve()),
            (None, Some(accumulating)) => Grain::Accumulating(accumulating.resolve()?),
            (None, None) => Grain::Transaction,
        };
        let role = |(column, own): (&String, &RoleEntry)| Role {
            column: column.clone(),
            flow: own.flow.clone(),
            by: own.by.0.clone(),
            at: own.at.clone(),
            kind: RoleKind::Member,
            span: None,
            conformed: own.source.clone().map(|source| Conformed { source, matches: Default::default() }),
        };
        let roles: Vec<_> = self.dimensions.iter().map(role).collect();
        let groups = self.periodic.iter().map(|own| &own.by.0).chain(self.accumulating.iter().map(|own| &own.by.0));
        if groups
            .chain(roles.iter().map(|role| &role.by))
            .chain(self.junk.values().map(|flags| &flags.0))
            .any(Vec::is_empty)
        {
            return Err(Error::usage("`by` and `junk` need a column"));
        }
        if self.at.is_none() && (grain != Grain::Transaction || self.partition.is_some() || self.retention.is_some()) {
            return Err(Error::usage("this fact needs `at`, the column that says when a row happened"));
        }
        let days = |text: &String| {
            let seconds = duration(text)?.as_secs();
            (seconds > 0 && seconds % 86_400 == 0)
                .then_some((seconds / 86_400) as u32)
                .ok_or_else(|| Error::usage("`retention` is in whole days, such as 400d"))
        };
        let (at, order, partition) = (self.at.clone(), self.order.0.clone(), self.partition.clone());
        let junk = |(column, flags): (&String, &List)| Junk {
            column: column.clone(),
            table: format!("dim_{}", column.strip_suffix("_key").unwrap_or(column)),
            flags: flags.0.clone(),
        };
        Ok(Fact {
            at,
            roles,
            junk: self.junk.iter().map(junk).collect(),
            grain,
            order,
            partition,
            retention: self.retention.as_ref().map(days).transpose()?,
        })
    }
}
