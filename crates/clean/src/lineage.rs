//! What a flow's rules do to a table's key, and which of its columns come of which.

use towpath_core::{Column, Error, Result, SOURCE, Severity, Table};

use crate::program::{Slot, named};
use crate::unique::Unique;
use crate::{ALL, Cleaner};

impl Cleaner {
    pub fn input(&self) -> &Table {
        &self.program.input
    }

    pub(crate) fn kept(&self) -> Vec<usize> {
        (0..self.program.slots.len()).filter(|&at| !self.program.slots[at].is_dropped).collect()
    }

    /// The slots that stand for the source's key, if all still tell its rows apart.
    pub(crate) fn key_slots(&self) -> Option<Vec<usize>> {
        let stands_for = |at| {
            self.program
                .slots
                .iter()
                .position(|slot| slot.origin == Some(at) && slot.mask.as_ref().is_none_or(|mask| mask.tells_apart()))
        };
        self.input()
            .key_positions()
            .into_iter()
            .map(stands_for)
            .collect::<Option<Vec<_>>>()
            .filter(|key| !key.is_empty())
    }

    pub(crate) fn carried_key(&self) -> Option<Vec<String>> {
        if let Some(matching) = self.setting.rules.matching() {
            return Some(vec![matching.member.clone()]);
        }
        let slots = self.key_slots().filter(|slots| slots.iter().all(|&at| !self.program.slots[at].is_dropped));
        let serial = self
            .setting
            .rules
            .serial()
            .map(|(name, _)| vec![name.clone()])
            .filter(|_| slots.is_none() && self.key_slots().is_some());
        serial.or_else(|| Some(slots?.iter().map(|&at| self.working.columns[at].name.clone()).collect()))
    }

    /// The source's columns that these of the output come of, and whether their values are those of the source.
    pub fn origins(&self, names: &[String]) -> Result<(Vec<String>, bool)> {
        let (mut sources, mut is_exact) = (Vec::new(), true);
        for name in names {
            named(&self.output, name)?;
            let is_serial = self.setting.rules.serial().is_some_and(|(own, _)| own.eq_ignore_ascii_case(name));
            for at in if is_serial { self.serial_slots()?.0 } else { vec![named(&self.working, name)?] } {
                let slot = &self.program.slots[at];
                is_exact &= !is_serial && slot.mask.is_none() && slot.value < self.input().columns.len();
                for source in self.program.sources(slot.value).map(|at| &self.input().columns[at].name) {
                    sources.extend((!sources.contains(source)).then(|| source.clone()));
                }
            }
        }
        Ok((sources, is_exact))
    }

    /// The columns that are to be unique, as the output has them. It fails if it has not.
    pub fn unique_columns(&self) -> Result<Vec<Vec<Column>>> {
        let is_stored = |&at: &usize| self.program.slots[at].mask.is_none() && !self.program.slots[at].is_dropped;
        let stored = |unique: &Unique| match unique.places.iter().all(is_stored) {
            true => Ok(unique.columns.clone()),
            false => Err(Error::usage(format!(
                "on changes `{}` looks into the target, so its columns can be neither masked nor dropped",
                unique.judge.check
            ))),
        };
        self.uniques.iter().map(stored).collect()
    }

    /// Those of the output that are not masked.
    pub fn clear_columns(&self) -> Table {
        self.masked
            .project(&Vec::from_iter(self.kept().into_iter().filter(|&at| self.program.slots[at].mask.is_none())))
    }

    /// The source's columns that a masked one comes of.
    pub fn hidden_columns(&self) -> Vec<String> {
        self.hidden.iter().map(|&at| self.input().columns[at].name.clone()).collect()
    }

    /// A hash of the rules for these of the source's columns, and for all that comes of them.
    pub fn digest(&self, sources: &[String]) -> String {
        let comes_of =
            |slot: &&Slot| self.program.sources(slot.value).any(|at| sources.contains(&self.input().columns[at].name));
        let all: Vec<_> =
            self.program.slots.iter().filter(comes_of).map(|slot| &slot.column.name).chain(sources).collect();
        let is_among = |name: &String| name == ALL || all.iter().any(|own| own.eq_ignore_ascii_case(name));
        let rules =
            self.setting.rules.columns.iter().filter(|(name, rule)| is_among(name) || rule.made().any(is_among));
        towpath_core::names::digest(
            &serde_json::json!(Vec::from_iter(rules.map(|(name, rule)| (name, rule.without_tests())))).to_string(),
        )
    }

    /// The name and severity of each check.
    pub fn checks(&self) -> Vec<(String, Severity)> {
        let steps = self.program.steps.iter().filter_map(|step| step.judge.as_ref());
        let all =
            steps.chain(self.uniques.iter().map(|own| &own.judge)).chain(self.surveys.iter().map(|own| &own.judge));
        all.map(|judge| (judge.check.clone(), judge.severity)).collect()
    }

    /// The slots of the key by which messages name a row.
    pub(crate) fn naming_slots(&self) -> Vec<usize> {
        let own = self.setting.rules.matching().map_or(&self.setting.key, |matching| &matching.key);
        let own = own
            .iter()
            .filter_map(|name| self.working.position(name))
            .filter(|&at| self.program.sources(self.program.slots[at].value).next().is_some());
        let mut slots =
            Some(Vec::from_iter(own)).filter(|own| !own.is_empty()).or(self.key_slots()).unwrap_or_default();
        slots.extend(self.working.position(SOURCE).filter(|at| !slots.is_empty() && !slots.contains(at)));
        slots
    }
}
