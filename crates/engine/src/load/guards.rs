//! Refuses loads that would wipe or misdate stored rows by accident.

use arrow::array::AsArray;
use arrow::datatypes::Date32Type;
use towpath_core::{Comparison, Error, ErrorKind, Result, ScanRequest, Table, Type, fit, text};
use towpath_deliver::Slice;

use super::{Checkpoint, Loading};
use crate::Refresh;
use crate::jobs::{Job, Shape};

impl Loading<'_> {
    /// Whether the table has any row, or any whose date compares so with a slice's.
    fn has_rows(&self, existing: &Table, within: Option<(&Slice, Comparison)>) -> Result<bool> {
        if existing.columns.is_empty() {
            return Ok(true);
        }
        let mut request =
            ScanRequest::columns(existing, &[within.map_or(Ok(0), |(slice, _)| existing.require(&slice.column))?]);
        let column = &mut request.table.columns[0];
        column.ty = if existing.inferred { Type::Text } else { column.ty };
        let (ty, date) = (column.ty, text::ordinal(&self.day.date.to_string(), Type::Date).unwrap_or_default());
        request.filter =
            within.filter(|_| ty == Type::Date).map(|(slice, comparison)| slice.filter(comparison)).unwrap_or_default();
        request.reading_back = true;
        let found = self.target.scan(request)?.read_all(&mut |changes| {
            let is_found = match within {
                None => changes.rows.num_rows() > 0,
                Some((_, comparison)) => {
                    let days = fit::convert(changes.rows.column(0), ty, Type::Date, &mut Vec::new())?;
                    let is_wanted = |day: i32| {
                        if comparison == Comparison::Equal { i64::from(day) == date } else { i64::from(day) > date }
                    };
                    days.as_primitive::<Date32Type>().iter().flatten().any(is_wanted)
                }
            };
            if is_found { Err(Error::cancelled()) } else { Ok(()) }
        });
        found.map(|()| false).or_else(|error| if error.kind == ErrorKind::Cancelled { Ok(true) } else { Err(error) })
    }

    /// Whether the table is to be loaded for this date.
    pub(super) fn may_load(&self, job: &Job, shape: &Shape, existing: Option<&Table>) -> Result<bool> {
        let (label, date) = (&job.target_label, self.day.date);
        if self.options.only_into_empty && existing.map_or(Ok(false), |existing| self.has_rows(existing, None))? {
            return Err(Error::usage(format!("{label} already has rows"))
                .hint("say what to do with them: --load replace, append or upsert"));
        }
        let Some(slice) = shape.delivery.slice.as_ref().filter(|_| !shape.depends_on_date && !self.options.force)
        else {
            return Ok(true);
        };
        let is_past = !self.day.is_last
            || existing.map_or(Ok(false), |existing| self.has_rows(existing, Some((slice, Comparison::Greater))))?;
        if is_past && !self.day.is_catching_up {
            let error = Error::failed(format!(
                "{label} has a later slice than {date}, and {} has only today's state",
                job.input.label
            ));
            return Err(error.hint("--force writes today's state as that date's"));
        }
        Ok(!is_past)
    }

    /// Refuses a load that would take a history for plain rows.
    pub(super) fn check_history(&self, job: &Job, stored: &Checkpoint) -> Result<()> {
        let model = stored.star.as_ref().filter(|_| job.starred().is_none()).map(|star| star.kind.as_str());
        match stored.capture.as_ref().and_then(|state| state.history.as_deref()).or(model) {
            Some(was) if Some(was) != job.strategy.history() && self.options.refresh != Refresh::DropHistory => Err(
                Error::usage(format!("{} has a history from `{was}`, which this load would destroy", job.target_label))
                    .hint("load into another table, or give that history up with --full-refresh --drop-history"),
            ),
            _ => Ok(()),
        }
    }

    /// Refuses rules that do not go with the stored rows.
    pub(super) fn check_rules(&self, job: &Job, existing: &Table, stored: &Checkpoint) -> Result<()> {
        let is_anew = self.options.refresh == Refresh::DropHistory && (job.captured.is_some());
        let Some(ruled) = job.cleaning.as_ref().map_or(Some(Default::default()), |cleaning| cleaning.ruled()) else {
            return Ok(());
        };
        if self.options.force || is_anew || job.owner(self.flow) != self.flow.name {
            return Ok(());
        }
        let followed = ruled.follow(
            &stored.ruled.clone().unwrap_or_default(),
            self.flow,
            [existing, &job.input.table()],
            &job.target_label,
        );
        followed.or_else(|error| if self.has_rows(existing, None)? { Err(error) } else { Ok(()) })
    }

    /// Refuses a load of no rows that would take stored ones away.
    pub(super) fn check_empty(&self, job: &Job, shape: &Shape, existing: Option<&Table>) -> Result<()> {
        let Some(existing) = existing.filter(|_| shape.delivery.empties() && !self.flow.allow_empty) else {
            return Ok(());
        };
        let slice = shape.delivery.slice.as_ref();
        if !self.has_rows(existing, slice.map(|slice| (slice, Comparison::Equal)))? {
            return Ok(());
        }
        let what = slice.map_or(String::new(), |_| format!("the {} slice of ", self.day.date));
        Err(would_empty(&job.input.label, &format!("{what}{}", job.target_label)))
    }
}

pub fn would_empty(source: &str, target: &str) -> Error {
    Error::new(ErrorKind::Refused, format!("{source} gave no rows to load, which would empty {target}"))
        .hint("if that is meant, set `allow_empty: true` (--allow-empty)")
}
