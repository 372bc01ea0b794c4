//! The rejected rows that wait in a flow's target.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use towpath_core::{BatchBuilder, Column, ColumnView, Result, Spool, Table, TableName, Type, text};
use towpath_project::Flow;

use crate::input::{Feed, Input};
use crate::load::{Checkpoint, rejects_table};
use crate::{Engine, Listing};

/// A rejected row's load, and its number in that.
pub type Id = (u64, u64);

/// The rejected rows that have been replayed: for each load, runs of their numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Replayed(BTreeMap<u64, Vec<(u64, u64)>>);

impl Replayed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has(&self, (load, number): Id) -> bool {
        self.0
            .get(&load)
            .is_some_and(|runs| runs.get(runs.partition_point(|run| run.1 < number)).is_some_and(|run| run.0 <= number))
    }

    pub fn add(&mut self, ids: impl Iterator<Item = Id>) {
        ids.for_each(|(load, number)| self.0.entry(load).or_default().push((number, number)));
        for runs in self.0.values_mut() {
            runs.sort_unstable();
            runs.dedup_by(|next, run| (next.0 <= run.1 + 1).then(|| run.1 = run.1.max(next.1)).is_some());
        }
    }
}

pub struct Rejected {
    pub id: Id,
    /// The same row as earlier loads have rejected it.
    pub earlier: Vec<Id>,
    /// Those of the table of rejects.
    values: Vec<Option<String>>,
}

/// Places in the table of rejects.
pub const NAME: usize = 0;
pub const DATE: usize = 2;
pub const ROW: usize = 8;
pub const MASKED: usize = 9;
pub const IS_CLEANED: usize = 10;

impl Rejected {
    pub fn get(&self, at: usize) -> &str {
        self.values[at].as_deref().unwrap_or_default()
    }
}

impl Engine {
    /// In the order in which they were rejected. One that each run rejects again is there once, unless the flow appends.
    pub(super) fn waiting(&self, flow: &Flow, target: &TableName, checkpoint: &Checkpoint) -> Result<Vec<Rejected>> {
        let (stored, mut all) = (self.stored(flow, rejects_table(target))?, Vec::new());
        for batch in stored.batches() {
            let rows = batch?.1.rows;
            let views = ColumnView::all(&rows, stored.table());
            let rejected = |row| {
                let values: Vec<_> = views.iter().map(|view| view.text(row)).collect();
                let (load, number) =
                    values[NAME].as_ref()?.strip_prefix(&flow.name)?.strip_prefix('-')?.split_once('-')?;
                Some(Rejected { id: (load.parse().ok()?, number.parse().ok()?), earlier: Vec::new(), values })
            };
            // In a lake, those of a later load are from a run that was killed.
            all.extend(
                (0..rows.num_rows())
                    .filter_map(rejected)
                    .filter(|own| own.id.0 <= checkpoint.load && !checkpoint.replayed.has(own.id)),
            );
        }
        all.sort_by_key(|own| std::cmp::Reverse(own.id));
        let (mut waiting, mut places) = (Vec::<Rejected>::new(), HashMap::new());
        let (is_appended, is_sliced) = (
            flow.strategy.load == towpath_deliver::Load::Append,
            matches!(flow.strategy.load, towpath_deliver::Load::Partition(_)),
        );
        for own in all {
            let same = [own.get(ROW), own.get(MASKED), if is_sliced { own.get(DATE) } else { "" }].map(str::to_owned);
            let at = *places.entry(same).or_insert(waiting.len());
            match waiting.get_mut(at).filter(|later| later.id.0 > own.id.0 && (!is_appended || flow.loads_changes())) {
                Some(later) => later.earlier.push(own.id),
                None => waiting.push(own),
            }
        }
        waiting.reverse();
        Ok(waiting)
    }

    /// The rejected rows of these flows, or of all, that have not been replayed.
    pub fn rejected(&self, flows: &[String]) -> Result<Listing> {
        self.project.check_flow_names(flows)?;
        let (all, shown) = (rejects_table(&TableName::default()), [NAME, DATE, 3, 4, 5, 6, 7]);
        let columns = all.project(&shown).columns.into_iter().chain([Column::new("row_data", Type::Json)]);
        let table = Table::new(TableName::bare("rejected"), columns.collect());
        let (mut rows, mut batch) = (Spool::new(table.clone(), &self.resources.room), BatchBuilder::new(&table));
        for flow in
            self.project.flows.iter().filter(|flow| flows.contains(&flow.name) || (flows.is_empty() && flow.rejects()))
        {
            let targets = match flow.to.is_per_table() {
                true => self.groups(flow, self.default_date())?.into_iter().map(|group| group.target).collect(),
                false => vec![
                    flow.strategy
                        .model()
                        .map_or_else(|| flow.to.for_table(""), |model| model.main_table(&flow.to.name)),
                ],
            };
            for target in targets {
                for own in self.waiting(flow, &target, &self.checkpoint(flow, &target)?)? {
                    let is_object = own.get(ROW).starts_with('{') && text::json::is_valid(own.get(ROW).as_bytes());
                    let row = if is_object {
                        own.get(ROW).to_owned()
                    } else {
                        serde_json::Value::from(own.get(ROW)).to_string()
                    };
                    let id = Self::reject_id(flow, &target, own.get(NAME));
                    let values = [Some(id)]
                        .into_iter()
                        .chain(shown[1..].iter().map(|&at| own.values[at].clone()))
                        .chain([Some(row)]);
                    for (column, value) in batch.columns.iter_mut().zip(values) {
                        value
                            .and_then(|value| text::push(column, value.as_bytes(), None))
                            .unwrap_or_else(|| column.push_null());
                    }
                    batch
                        .end_rows(1, own.get(ROW).len())
                        .then(|| batch.flush(&mut |changes| rows.push(changes)))
                        .transpose()?;
                }
            }
        }
        batch.flush(&mut |changes| rows.push(changes))?;
        Ok(Listing(Input::one(Feed::spooled("rejected", rows))))
    }

    /// Each table of a flow numbers its own rejects.
    pub(super) fn reject_id(flow: &Flow, target: &TableName, own: &str) -> String {
        if flow.has_many_targets() { format!("{target}/{own}") } else { own.to_owned() }
    }
}
