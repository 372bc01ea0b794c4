use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::{Column, Table, Type};

/// What a scan learns while it reads.
///
/// A reader that meets a value which its column cannot hold asks for a wider column, puts NULL in the
/// value's place and reads on. From then on nothing is written: the scan runs to its end to learn every
/// such column, and starts again with the revised table.
#[derive(Debug, Default)]
pub struct Findings {
    revisions: Mutex<Vec<Column>>,
    replacement: Mutex<Option<Table>>,
    counts: Mutex<BTreeMap<String, u64>>,
}

impl Findings {
    /// Asks for a column to be wider, or for a new one. Call it before the batch in question is emitted.
    pub fn revise(&self, column: Column) {
        let mut revisions = self.revisions.lock();
        match revisions.iter_mut().find(|known| known.name == column.name) {
            Some(known) => {
                known.ty = known.ty.widen(column.ty);
                known.nullable |= column.nullable;
            }
            None => revisions.push(column),
        }
    }

    /// Asks to start again with this table, even if it looks the same: what it is made from has changed.
    pub fn replace(&self, table: Table) {
        *self.replacement.lock() = Some(table);
    }

    pub fn has_revisions(&self) -> bool {
        !self.revisions.lock().is_empty() || self.replacement.lock().is_some()
    }

    /// Applies the revisions, and says whether they changed anything.
    pub fn apply(&self, table: &mut Table) -> bool {
        if let Some(replacement) = self.replacement.lock().take() {
            *table = replacement;
            return true;
        }
        let before = table.columns.clone();
        for column in self.revisions.lock().iter() {
            match table.columns.iter_mut().find(|known| known.name == column.name) {
                Some(known) => {
                    let note = format!("`{}` is read as {}, to hold all its values", column.name, column.ty);
                    table.notes.extend(
                        (known.ty != column.ty && matches!(column.ty, Type::Text | Type::Binary)).then_some(note),
                    );
                    *known = column.clone();
                }
                None => table.columns.push(column.clone()),
            }
        }
        table.columns != before
    }

    /// Counts something that the run's record must show, such as zero dates read as NULL.
    pub fn count(&self, what: impl Into<String>, times: u64) {
        *self.counts.lock().entry(what.into()).or_default() += times;
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.counts.lock().clone()
    }

    pub fn note(&self, note: String) {
        self.count(note, 0);
    }

    pub fn notes(&self) -> Vec<String> {
        self.counts
            .lock()
            .iter()
            .map(|(what, &times)| if times == 0 { what.clone() } else { format!("{what}: {times}") })
            .collect()
    }
}
