//! Calendars, hierarchies, bridges, aggregates and cubes.

use chrono::NaiveDate;
use serde::Deserialize;
use towpath_core::{Error, Result, names};
use towpath_deliver::model::{Aggregate, Bridge, By, Calendar, Fill, FiscalYear, Hierarchy, Language, Levels, Orphans};

use super::{List, Named};
use towpath_core::setting::Either;

/// A cube of all their sets has 4,096.
const MOST_CUBED: usize = 12;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CalendarEntry {
    from: String,
    to: String,
    fiscal_start: Option<u32>,
    #[serde(default)]
    fiscal_year: FiscalYear,
    #[serde(default)]
    language: Language,
    pub holidays: Option<String>,
}

impl CalendarEntry {
    pub fn resolve(&self) -> Result<Calendar> {
        let day = |text: &String| {
            let date = towpath_core::text::ordinal(text, towpath_core::Type::Date)
                .and_then(|day| NaiveDate::from_epoch_days(day as i32));
            date.ok_or_else(|| Error::usage(format!("`{text}` is no date")).hint("write it as 2026-01-31"))
        };
        let (from, to, fiscal_start) = (day(&self.from)?, day(&self.to)?, self.fiscal_start.unwrap_or(1));
        if from > to {
            return Err(Error::usage(format!("the calendar's first day, {from}, is after its last, {to}")));
        }
        if !(1..=12).contains(&fiscal_start) {
            return Err(Error::usage("`fiscal_start` is a month, from 1 to 12"));
        }
        Ok(Calendar {
            from,
            to,
            fiscal_start,
            fiscal_year: self.fiscal_year,
            language: self.language,
            has_holidays: self.holidays.is_some(),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HierarchyEntry {
    id: String,
    parent: String,
    levels: Option<List>,
    label: Option<String>,
    level: Option<String>,
    ragged: Option<Fill>,
    skipped: Option<Fill>,
    #[serde(default)]
    orphans: Orphans,
    #[serde(default)]
    history: bool,
    pub effective: Option<String>,
}

impl HierarchyEntry {
    pub fn resolve(&self) -> Result<Hierarchy> {
        let levels = self.levels.as_ref().filter(|names| !names.0.is_empty()).map(|names| Levels {
            names: names.0.clone(),
            label: self.label.clone(),
            level: self.level.clone(),
            ragged: self.ragged.unwrap_or_default(),
            skipped: self.skipped.unwrap_or_default(),
        });
        match &levels {
            None if self.label.is_some() || self.level.is_some() || self.ragged.or(self.skipped).is_some() => {
                Err("`label`, `level`, `ragged` and `skipped` go with `levels`")
            }
            Some(_) if self.history => {
                Err("`history` is for the bridge; for that of `levels`, read their table into a dimension")
            }
            _ if self.effective.is_some() && !self.history => Err("`effective` goes with `history: true`"),
            _ => Ok(Hierarchy {
                id: self.id.clone(),
                parent: self.parent.clone(),
                levels,
                history: self.history,
                orphans: self.orphans,
            }),
        }
        .map_err(Error::usage)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BridgeEntry {
    group: List,
    member: List,
    weight: Option<String>,
}

impl BridgeEntry {
    pub fn resolve(&self) -> Result<Bridge> {
        let bridge = Bridge { group: self.group.0.clone(), member: self.member.0.clone(), weight: self.weight.clone() };
        if bridge.group.is_empty() || bridge.member.is_empty() {
            Err(Error::usage("`group` and `member` each need a column"))
        } else {
            Ok(bridge)
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AggregateEntry {
    #[serde(default)]
    by: Vec<Either<String, OneNamed>>,
    measures: Named<String>,
    sets: Option<Vec<Vec<String>>>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct OneNamed(Named<String>);

/// Refuses SQL whose value can change while its row does not. A group that no change touches would go stale.
fn require_steady(sql: &str) -> Result<()> {
    const FLEETING: [&str; 9] =
        [":date", "now(", "today(", "current_date", "current_time", "current_timestamp", "random(", "uuid(", "select"];
    let code = sql
        .to_lowercase()
        .split(['\'', '"'])
        .step_by(2)
        .collect::<Vec<_>>()
        .join(" ")
        .replace("::", " ")
        .replace(':', " :")
        .replace('(', "( ");
    let mut words = code.split(|letter: char| !(letter.is_alphanumeric() || "_:(".contains(letter)));
    match words.find(|word| FLEETING.contains(word) || FLEETING.contains(&word.trim_end_matches('('))) {
        Some(word) => Err(Error::usage(format!(
            "`{sql}` depends on more than its rows, as it has `{}`",
            word.trim_end_matches('(')
        ))
        .hint("work that out in a query on the aggregate, or in a flow with `select`")),
        None => Ok(()),
    }
}

impl AggregateEntry {
    pub fn resolve(&self, is_cube: bool) -> Result<Aggregate> {
        let each = |entry: &Either<String, OneNamed>| match entry {
            Either::Word(of) => vec![By { name: of.rsplit('.').next().unwrap_or(of).to_owned(), of: of.clone() }],
            Either::Map(named) => named.0.iter().map(|(name, of)| By { name: name.clone(), of: of.clone() }).collect(),
        };
        let by: Vec<_> = self.by.iter().flat_map(each).collect();
        if let Some(by) = by.iter().find(|by| by.of.contains('(') && by.of.ends_with(&by.name)) {
            return Err(Error::usage(format!("`{}` needs a name", by.of))
                .hint("write {month: \"date_trunc('month', ordered_at)\"}"));
        }
        by.iter().map(|by| &by.of).chain(self.measures.values()).try_for_each(|sql| require_steady(sql))?;
        let place = |name: &String| {
            let known = by.iter().map(|by| by.name.as_str());
            names::find(name, known.clone()).ok_or_else(|| {
                Error::usage(format!("`{name}` of `sets` is not in `by`")).hint(names::suggest(name, known))
            })
        };
        let mut sets: Option<Vec<Vec<_>>> = match &self.sets {
            _ if self.measures.is_empty() => return Err(Error::usage("it needs `measures`")),
            Some(_) if !is_cube => return Err(Error::usage("`sets` goes with `cube`")),
            None if !is_cube => None,
            _ if !(1..=MOST_CUBED).contains(&by.len()) => {
                return Err(Error::usage(format!("a cube has from 1 to {MOST_CUBED} columns in `by`")));
            }
            Some(sets) => Some(sets.iter().map(|set| set.iter().map(place).collect()).collect::<Result<_>>()?),
            None => {
                Some((0..1 << by.len()).map(|bits| (0..by.len()).filter(|at| bits >> at & 1 == 1).collect()).collect())
            }
        };
        if let Some(sets) = &mut sets {
            sets.iter_mut().for_each(|set| (set.sort_unstable(), set.dedup()).0);
            sets.sort();
            sets.dedup();
            if let Some(unused) = (0..by.len()).find(|at| sets.iter().all(|set| !set.contains(at))) {
                return Err(Error::usage(format!("`{}` is in none of the `sets`", by[unused].name)));
            }
        }
        Ok(Aggregate { by, measures: self.measures.clone().into_iter().collect(), sets, joins: Vec::new() })
    }
}
