//! Many to many: each group's members, with weights that sum to exactly 1.

use serde::Serialize;
use towpath_core::{BATCH_ROWS, Cells, Column, ColumnBuilder, Error, Result, Spool, Table, Type};

use super::aggregate::{GROUP_KEY, group_key, grouping_columns};
use crate::model::Site;
use crate::model::held::{Row, by_key};
use crate::model::rows::{columns, numbers, push_all, required};
use crate::model::screen::{Duplicates, check_names, named};

const DECIMALS: u8 = 9;
const WHOLE: i128 = 10i128.pow(DECIMALS as u32);

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Bridge {
    pub group: Vec<String>,
    pub member: Vec<String>,
    /// With none, the members have equal weights.
    pub weight: Option<String>,
}

/// Shares of the whole in these proportions. What rounding leaves over goes to those that it cost most, and then to the first.
fn shares(weights: &[i128]) -> Option<Vec<i128>> {
    let total = weights.iter().try_fold(0i128, |total, weight| total.checked_add(*weight))?;
    if total == 0 {
        return shares(&vec![1; weights.len()]);
    }
    let scaled = weights.iter().map(|weight| weight.checked_mul(WHOLE)).collect::<Option<Vec<_>>>()?;
    let (mut shares, mut order): (Vec<_>, Vec<_>) =
        (scaled.iter().map(|scaled| scaled / total).collect(), (0..weights.len()).collect());
    order.sort_by_key(|&at| -(scaled[at] % total));
    let left = WHOLE - shares.iter().sum::<i128>();
    order[..left as usize].iter().for_each(|&at| shares[at] += 1);
    Some(shares)
}

impl Bridge {
    pub fn weigh(&self, rows: &Spool, site: &Site) -> Result<Spool> {
        let source = rows.table();
        let (group, member) = (columns(source, &self.group)?, columns(source, &self.member)?);
        if let Some(of) = self
            .weight
            .as_ref()
            .map(|name| named(source, name))
            .transpose()?
            .map(|at| &source.columns[at])
            .filter(|of| !of.ty.is_number())
        {
            return Err(Error::usage(format!("`{}` is {}, and a weight is a number", of.name, of.ty)));
        }
        let (key, weight) = ([&group[..], &member].concat(), required("weight", Type::Decimal(DECIMALS + 1, DECIMALS)));
        let all = [&[required(GROUP_KEY, Type::Int64)], &key[..], std::slice::from_ref(&weight)].concat();
        let table = Table {
            key: key.iter().map(|column: &Column| column.name.clone()).collect(),
            ..Table::new(site.to.clone(), all)
        };
        check_names(&table, "rename the source's with `select`")?;
        let (mut bridge, mut duplicates) = (site.spool(table), Duplicates::default());
        by_key(&[rows], &group, |held, groups| {
            let (ranks, ids, values) = (
                held.ranks(&member)?,
                held.ids(&grouping_columns(&group))?,
                self.weight.as_ref().map(|name| held.values(name)),
            );
            let of = |row: Row| {
                let Some((view, at)) = values.as_ref().and_then(|values| values.at(row)) else { return Some(1) };
                let float = || {
                    view.text(at)?
                        .parse::<f64>()
                        .ok()
                        .filter(|value| (0.0..1e16).contains(value))
                        .map(|value| (value * 1e12).round() as i128)
                };
                if let Cells::Decimal(all, _) = view.cells {
                    Some(all[at])
                } else {
                    view.ordinal(at).map(i128::from).or_else(float)
                }
                .filter(|weight| *weight >= 0)
            };
            let mut weighed = Vec::new();
            for rows in groups.iter() {
                let mut rows = rows.to_vec();
                rows.sort_by(|a, b| ranks.compare(*a, *b));
                rows.chunk_by(|a, b| ranks.compare(*a, *b).is_eq())
                    .filter(|same| same.len() > 1)
                    .for_each(|same| duplicates.add(held, &key, same));
                let shares =
                    rows.iter().map(|&row| of(row)).collect::<Option<Vec<_>>>().and_then(|weights| shares(&weights));
                let wrong = || {
                    Error::failed(format!(
                        "a weight of {} is negative, too large or no number",
                        held.show(&group, rows[0])
                    ))
                };
                weighed.extend(rows.iter().copied().zip(shares.ok_or_else(wrong)?));
            }
            push_all(&mut bridge, weighed.chunks(BATCH_ROWS).collect(), |some| {
                let mut weights = ColumnBuilder::new(weight.ty);
                some.iter().for_each(|(_, share)| weights.push_decimal(*share));
                let own = key.iter().map(|column| held.pick(column, some.iter().map(|(row, _)| Some(*row))));
                [numbers(Type::Int64, some.iter().map(|(row, _)| Some(group_key(ids[*row]))))]
                    .into_iter()
                    .chain(own)
                    .chain([weights.finish()])
                    .collect()
            })
        })?;
        duplicates.refuse(&[]).map_err(|error| error.hint("keep one row for each group and member")).map(|()| bridge)
    }
}
