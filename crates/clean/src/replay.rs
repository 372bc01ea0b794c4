//! Rejected rows on their way back in. What was masked is not kept, so what came of it is taken as it was stored.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towpath_core::{Changes, ColumnBuilder, Flaw, Result, Table, names, text};

use crate::columns::mask::REDACTED;
use crate::program::Hit;
use crate::{Cleaner, Pass};

type Object = BTreeMap<String, Box<RawValue>>;

/// What a rejected row keeps besides its own values.
#[derive(Default, Serialize, Deserialize)]
pub struct Withheld {
    /// Those of the columns that come of masked ones.
    values: Object,
    /// The masked columns that it failed on.
    needs: BTreeSet<String>,
    /// All that were masked, and a hash of their rules.
    hidden: Vec<String>,
    rules: String,
}

impl Withheld {
    pub(crate) fn text(hidden: &[String], rules: &str, values: &str, needs: BTreeSet<String>) -> String {
        serde_json::to_string(&Self {
            values: serde_json::from_str(values).unwrap_or_default(),
            needs,
            hidden: hidden.to_vec(),
            rules: rules.to_owned(),
        })
        .unwrap_or_default()
    }
}

/// A rejected row, and what a user has changed in it.
#[derive(Default)]
pub struct Correction {
    /// As JSON, or the text that could not be read.
    pub row: String,
    pub masked: Option<String>,
    /// The whole row, as JSON.
    pub corrected: Option<String>,
    /// Values by their columns.
    pub set: Vec<(String, String)>,
}

fn spelled(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

type Values = BTreeMap<String, Option<String>>;

fn values(object: &Object) -> Values {
    object.iter().map(|(name, value)| (name.clone(), spelled(value))).collect()
}

impl Correction {
    /// The values as they were kept, and as they are now.
    fn values(&self, table: &Table) -> Result<[Values; 2], String> {
        let parse = |text: &str| serde_json::from_str(text).map(|object| values(&object)).ok();
        let kept = parse(&self.row);
        let corrected = self.corrected.as_deref().map_or(kept.clone(), parse);
        let mut corrected =
            corrected.ok_or("it is no JSON object of columns and values; write it as one in a file for --file")?;
        for (name, value) in &self.set {
            let column = table
                .column(name)
                .ok_or_else(|| format!("it has no column `{name}`; {}", names::suggest(name, table.column_names())))?;
            corrected.insert(column.name.clone(), Some(value.clone()).filter(|value| !value.is_empty()));
        }
        match corrected
            .keys()
            .find(|name| table.position(name).is_none() && !kept.as_ref().is_some_and(|kept| kept.contains_key(*name)))
        {
            Some(name) => Err(format!("it has no column `{name}`; {}", names::suggest(name, table.column_names()))),
            None => Ok([kept.unwrap_or_default(), corrected]),
        }
    }

    /// The rows in the columns of `table`. One that does not fit has a flaw.
    pub fn rows(all: &[&Self], table: &Table) -> Result<Changes> {
        parse(all.iter().map(|own| own.values(table).map(|[_, now]| now)).collect(), table)
    }

    /// The columns that have been given other values.
    pub fn changed(&self, table: &Table) -> Vec<String> {
        let [kept, now] = self.values(table).unwrap_or_default();
        now.into_iter().filter(|(name, value)| kept.get(name) != Some(value)).map(|(name, _)| name).collect()
    }
}

fn parse(rows: Vec<Result<Values, String>>, table: &Table) -> Result<Changes> {
    let (mut builders, mut flaws): (Vec<_>, _) =
        (table.columns.iter().map(|column| ColumnBuilder::new(column.ty)).collect(), Vec::new());
    for (row, values) in rows.into_iter().enumerate() {
        let values = values.unwrap_or_else(|reason| {
            flaws.push(Flaw { row, reason, ..Flaw::default() });
            Values::new()
        });
        for (at, (builder, column)) in builders.iter_mut().zip(&table.columns).enumerate() {
            let value = values.get(&column.name).and_then(Option::as_deref);
            if value.and_then(|value| text::push(builder, value.as_bytes(), None)).is_none() {
                builder.push_null();
                flaws.extend(value.map(|value| Flaw {
                    row,
                    column: Some(at),
                    reason: format!("{} is no {}", text::shown(value), column.ty),
                    ..Flaw::default()
                }));
            }
        }
    }
    let arrays = builders.iter_mut().map(ColumnBuilder::finish).collect::<Result<_>>()?;
    Ok(Changes { flaws, ..Changes::inserts(RecordBatch::try_new(table.schema(), arrays)?) })
}

impl Cleaner {
    /// From rejected rows in the source's columns to the masked ones.
    pub fn replay(&self, all: &[&Correction], pass: &Pass) -> Result<Changes> {
        let (input, slots, rules) = (self.input(), self.withheld_slots(), self.digest(&self.hidden_columns()));
        let (mut rows, mut stored, mut unknown, mut objections) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (row, own) in all.iter().enumerate() {
            let withheld: Withheld =
                own.masked.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            let (mut now, changed) = (own.values(input).map(|[_, now]| now), own.changed(input));
            let name = |at: usize| &input.columns[at].name;
            let is_unknown = |&at: &usize| {
                now.as_ref().is_ok_and(|now| now.get(name(at)).is_some_and(|value| value.as_deref() == Some(REDACTED)))
            };
            let lost: BTreeSet<_> = self
                .hidden
                .iter()
                .copied()
                .chain(withheld.hidden.iter().filter_map(|name| input.position(name)))
                .filter(is_unknown)
                .collect();
            // Whatever comes of a lost value and of a corrected one together must be worked out again.
            let is_mixed = |value: &usize| self.program.sources(*value).any(|source| changed.contains(name(source)));
            let mixed: BTreeSet<_> =
                (0..self.program.values.len()).filter(is_mixed).flat_map(|value| self.program.sources(value)).collect();
            if let Some(&at) = lost
                .iter()
                .find(|&&at| withheld.needs.contains(name(at)) || mixed.contains(&at) || withheld.rules != rules)
            {
                objections.push(Flaw {
                    row,
                    reason: format!("`{}` is masked, so its value was not kept; give it again", name(at)),
                    ..Flaw::default()
                });
            }
            now.iter_mut().for_each(|now| lost.iter().for_each(|&at| _ = now.remove(name(at))));
            rows.push(now);
            stored.push(Ok(values(&withheld.values)));
            unknown.push(lost);
        }
        let is_lost =
            |row: usize, value: usize| self.program.sources(value).any(|source| unknown[row].contains(&source));
        let mut raw = parse(rows, input)?;
        objections.extend(raw.flaws.extract_if(.., |flaw| flaw.column.is_none()));
        let mut masked = self.mask(self.work_excusing(raw, pass, &|hit: &Hit| is_lost(hit.row, hit.value))?)?;
        let (stored, mut arrays) = (parse(stored, &self.masked)?.rows, masked.rows.columns().to_vec());
        for at in slots {
            let is_stored: BooleanArray =
                (0..all.len()).map(|row| Some(is_lost(row, self.program.slots[at].value))).collect();
            arrays[at] = zip(&is_stored, stored.column(at), &arrays[at])?;
        }
        masked.flaws.retain(|flaw| objections.iter().all(|own| own.row != flaw.row));
        masked.flaws.extend(objections);
        Ok(Changes { rows: RecordBatch::try_new(self.masked.schema(), arrays)?, ..masked })
    }
}
