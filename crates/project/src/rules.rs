//! A flow's `columns`, `checks` and `dedup`, with the project's standards and secrets filled in.

use indexmap::IndexMap;
use towpath_clean::{Check, ColumnRule, ColumnWord, Dedup, Rules};
use towpath_core::setting::Either;
use towpath_core::{Error, OWN_PREFIX, Result, TableName, names};
use towpath_deliver::{Load, Missing};

use crate::variables::expand;
use crate::{Flow, Project};

/// The shortest limit on names among the targets.
const NAME_BYTES: usize = 63;

pub type Columns = IndexMap<String, Either<ColumnWord, ColumnRule>>;

pub fn rule(entry: &Either<ColumnWord, ColumnRule>) -> ColumnRule {
    match entry {
        Either::Word(word) => (*word).into(),
        Either::Map(rule) => rule.clone(),
    }
}

impl Project {
    pub(crate) fn rules(
        &self,
        columns: Option<&Columns>,
        checks: Option<&Vec<Check>>,
        dedup: Option<&Dedup>,
    ) -> Result<Rules> {
        let complete = |mut rule: ColumnRule| {
            if let Some(name) = &rule.standard {
                let hint = || names::suggest(name, self.standards.keys().map(String::as_str));
                let standard = self
                    .standards
                    .get(name)
                    .ok_or_else(|| Error::usage(format!("there is no standard `{name}`")).hint(hint()))?;
                if standard.standard.is_some() {
                    return Err(Error::usage(format!("the standard `{name}` cannot itself have a `standard`")));
                }
                rule = rule.or(standard);
            }
            if let Some(key) = rule.mask.as_mut().and_then(|mask| mask.hash.as_mut()) {
                *key = expand(key)?;
            }
            Ok(rule)
        };
        let column = |(name, entry): (&String, _)| {
            Ok((name.clone(), complete(rule(entry)).map_err(|error| error.about(format_args!("column `{name}`")))?))
        };
        let columns = columns.into_iter().flatten().map(column).collect::<Result<_>>()?;
        let mut rules = Rules { columns, checks: checks.cloned().unwrap_or_default(), dedup: dedup.cloned() };
        rules.settle().map(|()| rules)
    }
}

impl Flow {
    /// A table of Towpath's own beside one that the flow writes.
    pub fn hidden_table(what: &str, target: &TableName) -> TableName {
        target.sibling(names::prefixed(&format!("{OWN_PREFIX}{what}_"), &target.name, NAME_BYTES))
    }

    /// That of a flow with `match`.
    pub fn matches_table(&self) -> TableName {
        let target = self.to.for_table("");
        if self.to.connection.is_one_table() {
            Self::hidden_table("matches", &target)
        } else {
            target.sibling(format!("{}_matches", target.name))
        }
    }

    pub(crate) fn rules_objection(&self) -> Option<&'static str> {
        let (rules, load) = (&self.rules, &self.strategy.load);
        Some(match rules.matching() {
            _ if self.max_rejects.is_some() && !self.rejects() => {
                "`max_rejects` needs `on_error: reject`, or a rule with `else: reject`"
            }
            _ if rules.dedup.is_some() && self.loads_changes() => {
                "`dedup` needs all the rows each time; mirror the changes in one flow, and read that table with `capture: full` in another"
            }
            _ if (rules.serial().is_some() || rules.matching().is_some())
                && self.to.connection.location == crate::Location::Standard =>
            {
                "`serial` and `match` need a target that can keep their ids"
            }
            Some(_) if self.to.is_per_table() => "`match` goes into one named table",
            Some(_) if rules.serial().is_some() => "`match` gives each member an id, so there is no `serial` beside it",
            Some(_) if matches!(load, Load::Upsert | Load::Model(_)) && self.strategy.missing == Missing::Keep => {
                "under `missing: keep`, a member that is merged into another would stay"
            }
            _ => return None,
        })
    }
}
