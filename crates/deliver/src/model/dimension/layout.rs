//! A dimension's columns, and where each gets its values.

use towpath_core::text::times;
use towpath_core::{Column, Error, Limits, Result, Table, TableName, Type, Zone};

use super::{Dimension, Form, notes_table};
use crate::model::Site;
use crate::model::rows::{columns, required};
use crate::model::screen::{check_names, named};

pub const SEEN_AT: &str = "_seen_at";
pub const EXACT_AT: &str = "_exact_at";
pub const MOVES_FROM: &str = "_moves_from";
pub const REVISION: &str = "_revision";
/// 1900-01-01, from which the unknown member and the inferred ones are valid.
const FIRST_DAY: i64 = -25_567;
const OPEN_DAY: i64 = *times::DAYS.end() as i64;

/// Which of a member's rows gives a column its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Pick {
    Natural,
    /// The version's own.
    Own,
    Latest,
    /// The first, as the dimension has kept it.
    First,
    /// The first, as it came.
    Original,
    /// The last one that differs in the remembered column with this place.
    Previous(usize),
}

#[derive(Clone, Copy)]
pub enum Fill {
    /// From the incoming column with this place.
    Picked(Pick, usize),
    Key,
    RowKey,
    From,
    To,
    IsCurrent,
    Version,
    IsInferred,
    Change,
}

pub struct Layout {
    pub source: Table,
    pub natural: Vec<Column>,
    /// The columns whose earlier values are needed, though no version may have them.
    pub remembered: Vec<Column>,
    pub order: Vec<Column>,
    /// The table of the versions, and how each of its columns is filled.
    pub versions: Table,
    pub fills: Vec<Fill>,
    pub notes: Table,
}

/// How a dimension writes its times.
#[derive(Clone, Copy)]
pub struct Calendar {
    pub zone: Zone,
    pub is_zipper: bool,
}

impl Calendar {
    pub fn ty(self) -> Type {
        if self.is_zipper { Type::Date } else { Type::Instant }
    }

    pub fn beginning(self) -> i64 {
        self.zone.start_of(FIRST_DAY)
    }

    /// The time from which a version would be valid that came about at `time`.
    #[inline]
    pub fn slot(self, time: i64) -> i64 {
        if self.is_zipper { self.zone.start_of(self.zone.day_of(time)) } else { time }
    }

    #[inline]
    pub fn read_start(self, stored: i64) -> i64 {
        if self.is_zipper { self.zone.start_of(stored) } else { stored }
    }

    #[inline]
    pub fn read_end(self, stored: Option<i64>) -> Option<i64> {
        if self.is_zipper {
            stored.filter(|&day| day < OPEN_DAY).map(|day| self.zone.start_of(day + 1))
        } else {
            stored
        }
    }

    pub fn write_start(self, time: i64) -> i64 {
        if self.is_zipper { self.zone.day_of(time) } else { time }
    }

    pub fn write_end(self, time: Option<i64>) -> Option<i64> {
        if self.is_zipper { Some(time.map_or(OPEN_DAY, |time| self.zone.day_of(time) - 1)) } else { time }
    }
}

impl Layout {
    pub fn new(dimension: &Dimension, source: &Table, to: &TableName, calendar: Calendar) -> Result<Self> {
        let places = |names: &[String]| {
            names.iter().filter(|name| *name != "*").map(|name| named(source, name)).collect::<Result<Vec<_>>>()
        };
        let Dimension { track, fixed, previous, original, current, order, names, form, .. } = dimension;
        let renamed = |error: Error| Error {
            hint: error
                .hint
                .clone()
                .map(|hint| format!("{hint} If the source has renamed or dropped it, change `track`")),
            ..error
        };
        let (natural, tracked, fixed) = (places(&source.key)?, places(track).map_err(renamed)?, places(fixed)?);
        let tracks_all = track.iter().any(|name| name == "*") || (track.is_empty() && *form == Form::History);
        let (effective, deleted) = (places(dimension.effective.as_slice())?, places(dimension.deleted.as_slice())?);
        let (previous, original, order) = (places(previous)?, places(original)?, places(order)?);
        if let Some(&at) = tracked.iter().chain(&previous).find(|at| fixed.contains(at) || natural.contains(at)) {
            return Err(Error::usage(format!(
                "`{}` is `fixed` or of the key, so it has no changes to keep",
                source.columns[at].name
            )));
        }
        let pick = |at: usize| match at {
            _ if natural.contains(&at) => Pick::Natural,
            _ if fixed.contains(&at) => Pick::First,
            _ if tracked.contains(&at) || (tracks_all && !effective.contains(&at) && !order.contains(&at)) => Pick::Own,
            _ => Pick::Latest,
        };
        let mut remembered = [&previous[..], &original, &order].concat();
        remembered.sort_unstable();
        remembered.dedup();
        // The unknown member and the inferred ones have no values.
        let optional = |at: usize| Column { nullable: true, generated: false, ..source.columns[at].clone() };
        let (mut all, key) = (Vec::new(), dimension.key_name(to));
        all.extend((*form != Form::Plain).then(|| (required(&names.history_key, Type::Int64), Fill::RowKey)));
        all.extend((!matches!(form, Form::Mini(_))).then(|| (required(&key, Type::Int64), Fill::Key)));
        all.extend(
            (0..source.columns.len())
                .filter(|at| !deleted.contains(at))
                .map(|at| (optional(at), Fill::Picked(pick(at), at))),
        );
        let mut current = places(current)?;
        current
            .extend(previous.iter().filter(|&&at| pick(at) == Pick::Own && !current.contains(&at)).collect::<Vec<_>>());
        let seconds = (previous
            .iter()
            .map(|&at| ("previous", at, Pick::Previous(remembered.partition_point(|&other| other < at)))))
        .chain(original.iter().map(|&at| ("original", at, Pick::Original)))
        .chain(current.iter().map(|&at| ("current", at, Pick::Latest)));
        all.extend(seconds.map(|(prefix, at, pick)| {
            (Column { name: format!("{prefix}_{}", source.columns[at].name), ..optional(at) }, Fill::Picked(pick, at))
        }));
        let word = Column {
            limits: Limits { max_chars: Some(6), ..Limits::default() },
            ..Column::new(&names.change_type, Type::Text)
        };
        all.extend((*form == Form::History).then_some((word, Fill::Change)));
        all.extend([
            (required(&names.valid_from, calendar.ty()), Fill::From),
            (Column::new(&names.valid_to, calendar.ty()), Fill::To),
            (required(&names.is_current, Type::Bool), Fill::IsCurrent),
            (required(&names.version, Type::Int32), Fill::Version),
            (required(&names.is_inferred, Type::Bool), Fill::IsInferred),
        ]);
        let (own, fills): (Vec<_>, _) = all.into_iter().unzip();
        let versions = Table { key: vec![own[0].name.clone()], ..Table::new(dimension.versions_table(to), own) };
        check_names(&versions, "rename the source's with `select`, or the dimension's with `names`")?;

        let noted = natural.iter().chain(remembered.iter().filter(|at| !natural.contains(at))).map(|&at| optional(at));
        let times = [SEEN_AT, EXACT_AT, MOVES_FROM].map(|name| Column::new(name, Type::Instant));
        Ok(Self {
            natural: columns(source, &source.key)?,
            remembered: source.project(&remembered).columns,
            order: source.project(&order).columns,
            notes: Table::new(notes_table(to), noted.chain(times).chain([required(REVISION, Type::Int64)]).collect()),
            source: source.clone(),
            versions,
            fills,
        })
    }

    /// For each stored column that is picked: its incoming column, itself in that one's type, and how.
    pub fn picked(&self) -> impl Iterator<Item = (&Column, Column, Pick)> {
        self.fills.iter().zip(&self.versions.columns).filter_map(|(fill, stored)| match *fill {
            Fill::Picked(pick, at) => Some((
                &self.source.columns[at],
                Column { name: stored.name.clone(), ..self.source.columns[at].clone() },
                pick,
            )),
            _ => None,
        })
    }

    /// Refuses a load that would take values out of the stored versions.
    pub fn check_history(&self, is_late: bool, site: &Site) -> Result<()> {
        let is_overwritten =
            |name: &&String| self.picked().any(|(_, stored, pick)| stored.name == **name && pick != Pick::Own);
        if let Some(name) = site.star.tracked.iter().find(is_overwritten).filter(|_| !site.is_forced) {
            return Err(Error::usage(format!(
                "`{name}` is no longer in `track`, so its earlier values would be overwritten"
            ))
            .hint("keep it there, or give those values up with --force"));
        }
        match site.star.settled.iter().find(|name| is_late && self.source.position(name).is_none()) {
            Some(name) => {
                Err(Error::failed(format!("these rows are older than the last ones, which had `{name}`, and lack it"))
                    .hint("add it in `select`, as NULL if it had no value then"))
            }
            None => Ok(()),
        }
    }

    /// Refuses a stored table that is not this dimension's.
    pub fn check(&self, stored: &Table) -> Result<()> {
        let own = self.fills.iter().zip(&self.versions.columns).filter(|(fill, _)| !matches!(fill, Fill::Picked(..)));
        let differs = |column: &&Column| {
            stored
                .column(&column.name)
                .is_none_or(|stored| stored.ty.has_date() && (stored.ty == Type::Date) != (column.ty == Type::Date))
        };
        match own.map(|(_, column)| column).find(differs).filter(|_| !stored.inferred) {
            Some(column) => {
                Err(Error::usage(format!("{} has no `{}` of the type {}", stored.name, column.name, column.ty)).hint(
                    "give the dimension a new table, or set `names`, `zipper` and `history` as this one has them",
                ))
            }
            None => Ok(()),
        }
    }
}
