//! What a dimension or a fact has found wrong with itself, as a verdict.

use towpath_core::prints::{Prints, hash_rows};
use towpath_core::{ColumnView, Result};
use towpath_deliver::model::Finding;

use super::compare::{Excuse, SHOWN, Suspects};
use super::{Difference, Verdict};

pub fn judge(mut verdict: Verdict, findings: &[Finding], excuse: Excuse<'_>) -> Result<(Verdict, Suspects)> {
    let mut suspects = Suspects::new();
    for Finding { kind, rows } in findings {
        let (table, prints) = (rows.table(), Prints::of(rows.table())?);
        for batch in rows.batches() {
            let batch = batch?.1.rows;
            let keys = prints.encode(batch.project(&table.key_positions())?.columns())?;
            for (key, suspect) in keys.iter().zip(hash_rows(&ColumnView::all(&batch, table), batch.num_rows())) {
                if excuse(key.data(), suspect) {
                    verdict.changing += 1;
                    continue;
                }
                suspects.insert(suspect);
                *match *kind {
                    "missing" => &mut verdict.missing,
                    "extra" => &mut verdict.extra,
                    "changed" => &mut verdict.changed,
                    _ => &mut verdict.broken,
                } += 1;
                if verdict.differences.len() < SHOWN {
                    verdict.differences.push(Difference { key: prints.show(key.data())?, kind, columns: Vec::new() });
                }
            }
        }
    }
    verdict.target_rows = (verdict.source_rows + verdict.extra).saturating_sub(verdict.missing);
    Ok((verdict, suspects))
}
