//! What is kept of a row that has failed. Nothing here shows a value that a masked column comes of.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use towpath_core::prints::show_key;
use towpath_core::text::json::ObjectWriter;
use towpath_core::{Breach, Changes, ColumnView, Flaw, Judged, Result, Severity, Table, Type};

use crate::program::{Hit, Judge};
use crate::replay::Withheld;
use crate::{Cleaner, Mask};

const WITHHELD: &str = "its value is masked, so the reason is not shown";

/// Some rows as JSON objects.
pub fn objects(rows: &RecordBatch, table: &Table) -> Vec<String> {
    let (views, writer) = (ColumnView::all(rows, table), ObjectWriter::new(table.column_names()));
    let object = |row| {
        let mut object = Vec::new();
        writer.write(&views, row, &mut object);
        String::from_utf8_lossy(&object).into_owned()
    };
    (0..rows.num_rows()).map(object).collect()
}

impl Cleaner {
    pub(crate) fn is_secret(&self, value: usize) -> bool {
        self.program.sources(value).any(|source| self.hidden.contains(&source))
    }

    /// The source's rows, with no value that is to be masked.
    fn originals(&self, raw: &RecordBatch) -> Result<Vec<String>> {
        let (mut table, mut arrays): (_, Vec<ArrayRef>) = (self.input().clone(), raw.columns().to_vec());
        for &at in &self.hidden {
            arrays[at] = Mask::default().apply(&arrays[at], table.columns[at].ty)?;
            table.columns[at] = table.columns[at].retyped(Type::Text);
        }
        Ok(objects(&RecordBatch::try_new(table.schema(), arrays)?, &table))
    }

    /// The slots whose values a replay cannot work out again.
    pub(crate) fn withheld_slots(&self) -> Vec<usize> {
        let slots = self.program.slots.iter().enumerate();
        slots
            .filter(|(_, slot)| self.is_secret(slot.value) && (slot.mask.is_some() || !slot.is_dropped))
            .map(|(at, _)| at)
            .collect()
    }

    /// Returns a flaw for each row that is not to be loaded, and one for each other that has failed. With no `raw`, the rows are
    /// kept as they would be loaded. `batch` tells their lines.
    pub(crate) fn judge(
        &self,
        mut hits: Vec<Hit>,
        raw: Option<&Changes>,
        working: &RecordBatch,
        batch: &Changes,
    ) -> Result<(Vec<Flaw>, Vec<Flaw>)> {
        let mut unread = std::collections::HashMap::new();
        for flaw in raw.iter().flat_map(|raw| &raw.flaws) {
            let column = flaw.column.map(|at| self.input().columns[at].name.clone());
            let judge = Judge { check: towpath_core::READ.to_owned(), column, severity: self.setting.on_error };
            hits.push(Hit {
                row: flaw.row,
                value: flaw.column.unwrap_or(usize::MAX),
                judge,
                reason: flaw.reason.clone(),
            });
            unread.extend(flaw.column.is_none().then_some((flaw.row, flaw)));
        }
        if hits.is_empty() {
            return Ok(Default::default());
        }
        hits.retain(|hit| hit.value == usize::MAX || !unread.contains_key(&hit.row));
        hits.sort_by_key(|hit| (hit.row, hit.value));
        let failed: UInt32Array = hits.chunk_by(|a, b| a.row == b.row).map(|own| own[0].row as u32).collect();
        let masked = self.mask_rows(&take_record_batch(working, &failed)?)?;
        let rows = match raw {
            Some(raw) => self.originals(&take_record_batch(&raw.rows, &failed)?)?,
            None => objects(&masked.project(&self.kept())?, &self.output),
        };
        let withheld = Some(self.withheld_slots()).filter(|slots| raw.is_some() && !slots.is_empty());
        let withheld = withheld
            .map(|slots| masked.project(&slots).map(|rows| objects(&rows, &self.masked.project(&slots))))
            .transpose()?;
        let (hidden, rules) = (self.hidden_columns(), self.digest(&self.hidden_columns()));
        let (naming, mut flaws, mut warnings) = (self.naming_slots(), Vec::new(), Vec::new());
        for (at, (own, row)) in hits.chunk_by(|a, b| a.row == b.row).zip(rows).enumerate() {
            // A value that could not be read or converted is NULL, and is not to fail again for that.
            let follows = |hit: &Hit, earlier: &Hit| {
                earlier.value < hit.value
                    && earlier.judge.severity >= Severity::Reject
                    && self.program.values.get(hit.value).is_some_and(|value| value.ancestors.contains(&earlier.value))
            };
            let own: Vec<_> = own.iter().filter(|hit| !own.iter().any(|earlier| follows(hit, earlier))).collect();
            let (number, unread) = (own[0].row, unread.get(&own[0].row));
            let key = (!naming.is_empty() && unread.is_none())
                .then(|| show_key(naming.iter().map(|&slot| (&self.masked.columns[slot], masked.column(slot))), at));
            let line = batch.lines.get(number).map(|line| format!("line {line}"));
            let position = [batch.file.clone(), line, key].into_iter().flatten().collect::<Vec<_>>().join(", ");
            let breaches: Vec<_> = own.iter().map(|hit| self.breach(hit)).collect();
            let text = unread
                .and_then(|flaw| flaw.original.as_ref())
                .map(|text| if self.hidden.is_empty() { text.replace('\0', "\\0") } else { String::new() });
            let rejecting =
                || own.iter().filter(|hit| hit.judge.severity >= Severity::Reject && hit.value != usize::MAX);
            let masked = withheld.as_ref().filter(|_| unread.is_none()).map(|values| {
                let sources = rejecting()
                    .flat_map(|hit| self.program.sources(hit.value))
                    .filter(|source| self.hidden.contains(source));
                Withheld::text(
                    &hidden,
                    &rules,
                    &values[at],
                    sources.map(|source| self.input().columns[source].name.clone()).collect(),
                )
            });
            // Where a key is spoiled, the row may be any of the stored ones.
            let is_spoiled = |slot: &usize| {
                working.column(*slot).is_null(number)
                    && rejecting()
                        .any(|hit| self.program.values[self.program.slots[*slot].value].ancestors.contains(&hit.value))
            };
            let (is_loaded, reason) =
                (breaches.iter().all(|breach| breach.severity < Severity::Reject), breaches[0].reason.clone());
            let flaw = Flaw {
                row: number,
                column: naming.iter().copied().find(is_spoiled),
                reason,
                original: unread.map(|_| String::new()),
                judged: Some(Arc::new(Judged {
                    breaches,
                    position,
                    row: text.unwrap_or(row),
                    is_cleaned: raw.is_none(),
                    masked,
                })),
            };
            if is_loaded { warnings.push(flaw) } else { flaws.push(flaw) }
        }
        Ok((flaws, warnings))
    }

    fn breach(&self, hit: &Hit) -> Breach {
        let Judge { check, column, severity } = hit.judge.clone();
        let is_secret = if hit.value == usize::MAX { !self.hidden.is_empty() } else { self.is_secret(hit.value) };
        let has_no_value =
            hit.reason == "it is NULL" || (hit.reason.starts_with('`') && hit.reason.ends_with("` is NULL"));
        let reason = if is_secret && !has_no_value { WITHHELD.to_owned() } else { hit.reason.clone() };
        Breach { check, column, severity, reason }
    }
}
