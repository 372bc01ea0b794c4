//! With `missing: delete`, the key of a rejected row is not missing. Its stored row is loaded again as it is.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use towpath_core::fit::Fitter;
use towpath_core::prints::Prints;
use towpath_core::{Error, Flaw, Result, Stage, Table};
use towpath_files::merge::keep;

use super::{Loading, refuse_flaws};
use crate::input::{Feed, Input, Read, Reading};

pub struct HeldKeys {
    key: Vec<usize>,
    prints: Prints,
    /// `None` once a row was rejected whose key cannot be told.
    keys: Mutex<Option<HashSet<Vec<u8>>>>,
}

impl HeldKeys {
    pub fn new(layout: &Table) -> Result<Self> {
        Ok(Self { key: layout.key_positions(), prints: Prints::of(layout)?, keys: Mutex::new(Some(HashSet::new())) })
    }

    fn encode(&self, rows: &RecordBatch) -> Result<arrow::row::Rows> {
        self.prints.encode(rows.project(&self.key)?.columns())
    }

    /// Notes the keys of the rejected rows of a fitted batch.
    pub fn hold(&self, rows: &RecordBatch, flaws: &[Flaw]) -> Result<()> {
        let (encoded, mut keys) = (self.encode(rows)?, self.keys.lock());
        keys.take_if(|_| flaws.iter().any(|flaw| flaw.is_unread()));
        // A key that does not fit the target is not stored there.
        let unfit: HashSet<_> = flaws
            .iter()
            .filter(|flaw| flaw.column.is_some_and(|at| self.key.contains(&at)))
            .map(|flaw| flaw.row)
            .collect();
        if let Some(keys) = &mut *keys {
            keys.extend(
                flaws
                    .iter()
                    .filter(|flaw| !unfit.contains(&flaw.row))
                    .map(|flaw| encoded.row(flaw.row).data().to_vec()),
            );
        }
        Ok(())
    }

    pub fn are_known(&self) -> bool {
        self.keys.lock().is_some()
    }

    /// Writes the stored rows that have the held keys, as the part with this number.
    pub fn load_again(self, loading: &Loading, existing: &Table, stage: &dyn Stage, number: usize) -> Result<()> {
        let Some(keys) = self.keys.lock().take().filter(|keys| !keys.is_empty()) else { return Ok(()) };
        let stored = Input::one(Feed::new(existing.name.to_string(), false, loading.target.clone(), existing.clone()));
        stored.spell_for(stage.layout(), true);
        let found = loop {
            let (table, found) = (stored.table(), Mutex::new(Vec::new()));
            let columns: Vec<_> =
                stage.layout().column_names().map(|name| table.require(name)).collect::<Result<_>>()?;
            let table = table.project(&columns);
            let fitter = Fitter::new(&table, stage.layout());
            let reading = Reading {
                columns,
                workers: 1,
                bound_for: loading.target.system(),
                reading_back: true,
                ..Reading::default()
            };
            let read = stored.read_batches(&reading, |changes| {
                refuse_flaws(&changes, &table)?;
                let (rows, flaws) = fitter.fit(&changes.rows)?;
                let is_held: Vec<_> = self.encode(&rows)?.iter().map(|key| keys.contains(key.data())).collect();
                if let Some(flaw) = flaws.iter().find(|flaw| is_held[flaw.row]) {
                    return Err(Error::failed(format!(
                        "the stored row of a rejected key cannot be kept: {}",
                        flaw.reason
                    )));
                }
                found.lock().push(keep(&rows, is_held.into_iter())?);
                Ok(())
            });
            if let Read::Complete(_) = read? {
                break found.into_inner();
            }
        };
        let mut part = stage.part(number)?;
        found.iter().filter(|rows| rows.num_rows() > 0).try_for_each(|rows| part.write_all(rows))?;
        part.finish()
    }
}
