//! An accumulating snapshot: a row for each process, with the time at which it first reached each milestone.

use arrow::array::RecordBatch;
use towpath_core::text::times::SECOND;
use towpath_core::{BATCH_ROWS, Changes, Column, Result, Table, Type};

use super::events::{Group, Summary, Summing};
use super::{Accumulating, LagUnit};
use crate::model::Site;
use crate::model::held::{Held, Row};
use crate::model::rows::{columns, numbers};
use crate::model::screen::named;

impl Accumulating {
    /// The events' columns that a process has too, each with its last value.
    fn carried(&self, events: &Table, at: &str) -> Vec<Column> {
        let own: Vec<_> = self
            .by
            .iter()
            .chain(&events.key)
            .map(String::as_str)
            .chain([at])
            .filter_map(|name| events.position(name))
            .collect();
        let carried = (0..events.columns.len()).filter(|at| !own.contains(at));
        carried.map(|at| Column { nullable: true, ..events.columns[at].clone() }).collect()
    }
}

impl Summary for Accumulating {
    fn by(&self) -> &[String] {
        &self.by
    }

    fn table(&self, events: &Table, at: &str, site: &Site) -> Result<Table> {
        let (mut own, time) = (columns(events, &self.by)?, &events.columns[named(events, at)?]);
        let key = own.iter().map(|column| column.name.clone()).collect();
        own.push(time.clone());
        own.extend(self.carried(events, at));
        own.extend(self.milestones.iter().map(|(name, _)| Column {
            name: name.clone(),
            nullable: true,
            ..time.clone()
        }));
        own.extend(self.lags.iter().map(|lag| Column::new(&lag.column, Type::Int64)));
        Ok(Table { key, ..Table::new(site.to.clone(), own) })
    }

    fn summarise(&self, held: &Held, groups: &mut dyn Iterator<Item = Group>, summing: &mut Summing) -> Result<()> {
        let (events, zone) = (&summing.events, summing.site.zone);
        let (by, time, carried) = (
            columns(events, &self.by)?,
            &events.columns[events.require(summing.at)?],
            self.carried(events, summing.at),
        );
        let (steps, values): (_, Vec<_>) =
            (held.values(&self.step), carried.iter().map(|column| held.values(&column.name)).collect());
        let lag = |from: i64, to: i64| match self.lag_unit {
            LagUnit::Days => zone.day_of(to) - zone.day_of(from),
            LagUnit::Hours => (to - from) / (3600 * SECOND),
            LagUnit::Minutes => (to - from) / (60 * SECOND),
            LagUnit::Seconds => (to - from) / SECOND,
        };
        loop {
            let (gone, some): (Vec<_>, Vec<_>) = groups.take(BATCH_ROWS).partition(|group| group.events.is_empty());
            if gone.is_empty() && some.is_empty() {
                return Ok(());
            }
            held.copy(&Vec::from_iter(gone.iter().map(|group| group.key)), &mut summing.removed)?;
            let reach = |group: &Group| {
                let mut reached = vec![None::<(i64, Row)>; self.milestones.len()];
                for &event in group.events.iter().rev() {
                    let step = steps.text(event.1);
                    reached
                        .iter_mut()
                        .zip(&self.milestones)
                        .filter(|(_, (_, own))| step.as_ref() == Some(own))
                        .for_each(|(reached, _)| *reached = Some(event));
                }
                reached
            };
            let reached: Vec<_> = some.iter().map(reach).collect();
            let firsts = by
                .iter()
                .chain([time])
                .map(|column| held.pick(column, some.iter().map(|group| Some(group.events[0].1))));
            let lasts = carried.iter().zip(&values).map(|(column, values)| {
                held.pick(
                    column,
                    some.iter()
                        .map(|group| group.events.iter().map(|event| event.1).rfind(|&row| values.at(row).is_some())),
                )
            });
            let milestones = (0..self.milestones.len())
                .map(|at| held.pick(time, reached.iter().map(|reached| Some(reached[at]?.1))));
            let lags = self.lags.iter().map(|own| {
                let [from, to] = own.between;
                numbers(Type::Int64, reached.iter().map(|reached| Some(lag(reached[from]?.0, reached[to]?.0))))
            });
            let arrays = firsts.chain(lasts).chain(milestones).chain(lags).collect::<Result<_>>()?;
            summing.rows.push(Changes::inserts(RecordBatch::try_new(summing.rows.table().schema(), arrays)?))?;
        }
    }
}
