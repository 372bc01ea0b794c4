//! Towpath's own tables beside a target's. They are sealed before it, so they commit with it, or in a lake just ahead of it.

use arrow::array::RecordBatch;
use towpath_core::fit::Fitter;
use towpath_core::{Error, Mode, Result, Spool, Stage, Table, Transaction, Write};

/// Writes one part, every row of which must fit.
pub fn write_part(
    stage: &dyn Stage,
    number: usize,
    table: &Table,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let (fitter, mut part) = (Fitter::new(table, stage.layout()), stage.part(number)?);
    for rows in batches {
        let (rows, mut flaws) = fitter.fit(&rows?)?;
        flaws.extend(if flaws.is_empty() { part.write(&rows)? } else { Vec::new() });
        if let Some(flaw) = flaws.pop() {
            return Err(Error::failed(format!("a row cannot be kept in {}: {}", table.name, flaw.reason)));
        }
    }
    part.finish()
}

/// `checkpoint` makes a database commit a new table with the others, and not after them.
pub fn stage(
    transaction: &dyn Transaction,
    rows: &Spool,
    mode: Mode,
    checkpoint: Option<(String, String)>,
) -> Result<()> {
    let existing = transaction.claim(&rows.table().name)?;
    let write = Write {
        needs_checkpoint: checkpoint.is_some(),
        is_unique: true,
        all_differ: true,
        ..Write::new(rows.table().clone(), existing, mode)
    };
    let stage = transaction.stage(write)?;
    write_part(&*stage, 0, rows.table(), rows.batches().map(|batch| Ok(batch?.1.rows)))?;
    stage.seal(checkpoint)
}
