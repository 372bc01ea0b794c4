//! Reads a history back as the rows that stand now.

use roaring::RoaringTreemap;
use towpath_core::prints::Prints;
use towpath_core::{ColumnView, Mark, Op, Result, Spool, Type, fit};

use crate::history::{DELETED_AT, OP, SEQ};

use crate::{Deletes, Load, Strategy, fold_twins};

impl Strategy {
    /// The columns that [`current`](Self::current) needs besides the key.
    pub fn telling_columns(&self) -> Vec<&str> {
        match (&self.load, self.deletes) {
            (Load::Changelog(_), _) => vec![OP, SEQ],
            (Load::Model(model), _) => model.telling_columns(),
            (_, Deletes::Soft) => vec![DELETED_AT],
            _ => Vec::new(),
        }
    }

    /// The names of the columns that the load adds to the source's.
    pub fn added_columns(&self) -> Vec<String> {
        let added = crate::history::added_columns(&self.load).into_iter().filter(|_| self.keeps_history());
        added.map(|column| column.name).collect()
    }

    /// Of some stored rows, those that no other among them has replaced, and that are not deleted.
    pub fn current(&self, stored: Spool) -> Result<Spool> {
        let table = stored.table().clone();
        if let Some(model) = self.model() {
            return model.current(stored);
        }
        let (Some(op), Load::Changelog(_)) = (table.position(OP), &self.load) else {
            let Some(at) = table.position(DELETED_AT).filter(|_| self.deletes == Deletes::Soft) else {
                return Ok(stored);
            };
            return stored.map(|_, batch| {
                let times = batch.rows.column(at).clone();
                batch.keep(|row| times.is_null(row))
            });
        };
        let marked = stored.map(|_, mut batch| {
            let words = ColumnView::new(batch.rows.column(op), Type::Text);
            let op = |row| if words.bytes(row) == b"delete" { Op::Delete } else { Op::Read };
            batch.marks = (0..batch.rows.num_rows()).map(|row| Mark { op: op(row), ..Mark::default() }).collect();
            Ok(batch)
        })?;
        if table.key.is_empty() {
            let values: Vec<_> =
                table.columns.iter().filter(|column| ![OP, SEQ].contains(&column.name.as_str())).cloned().collect();
            return Ok(fold_twins(&marked, &values)?.0);
        }
        let (prints, seq, mut last) = (Prints::of(&table)?, table.require(SEQ)?, RoaringTreemap::new());
        for batch in marked.batches() {
            let (first, batch) = batch?;
            let numbers = fit::convert(batch.rows.column(seq), table.columns[seq].ty, Type::Int64, &mut Vec::new())?;
            let numbers = ColumnView::new(&numbers, Type::Int64);
            let order: Vec<_> =
                (0..batch.rows.num_rows()).map(|row| numbers.ordinal(row).unwrap_or(0) as u64).collect();
            prints.add(batch.rows.project(&table.key_positions())?.columns(), &order, first..)?;
        }
        prints.compare(None, |rows, _| {
            last.extend(rows.iter().max_by_key(|row| row.values).map(|row| row.position));
            Ok(())
        })?;
        marked.map(|first, mut batch| {
            let marks = std::mem::take(&mut batch.marks);
            batch.keep(|row| last.contains(first + row as u64) && marks[row].op != Op::Delete)
        })
    }
}
