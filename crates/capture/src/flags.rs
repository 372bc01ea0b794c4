//! Reads the rows whose flag is set, and clears it in those that are still as they were loaded.

use hashbrown::HashSet;
use towpath_core::{
    Capturable, Changes, ColumnView, Comparison, Error, ErrorKind, Filter, Flag, Result, ScanRequest, Spool, Table,
    Type, fit, text,
};

use crate::keys::Keys;
use crate::{Reader, Request};

/// So many rows are locked at once.
const CLEARED_AT_ONCE: usize = 1000;

pub struct Flags {
    pub flag: Flag,
    /// With the flag's column.
    whole: Table,
}

impl Flags {
    pub fn new(whole: Table, column: &str, clear: Option<&str>) -> Result<Self> {
        let misused = |error: Error| Error { kind: ErrorKind::Usage, ..error };
        let column = &whole.columns[whole.require(column).map_err(misused)?];
        if whole.key.is_empty() || whole.key.contains(&column.name) {
            return Err(Error::usage(format!("`flag` needs a key besides the flag, and {} has none", whole.name))
                .hint("name its columns with `key`"));
        }
        let clear =
            clear.or((column.ty == Type::Bool || column.ty.digits().is_some()).then_some("0")).ok_or_else(|| {
                Error::usage(format!(
                    "`{}` is {}, so the value of a row that has not changed must be given",
                    column.name, column.ty
                ))
                .hint(format!("write {{flag: {{column: {}, clear: 'N'}}}}", column.name))
            })?;
        let clear = ColumnView::new(&text::repeated(Some(clear), column.ty, 1).map_err(misused)?, column.ty)
            .text(0)
            .unwrap_or_default();
        Ok(Self { flag: Flag { column: column.name.clone(), clear }, whole })
    }

    fn filter(&self) -> Filter {
        let Flag { column, clear } = &self.flag;
        Filter::Any(vec![
            Filter::compare(column, Comparison::NotEqual, clear),
            Filter::Null { column: column.clone(), is_null: true },
        ])
    }

    /// The rows whose flag is anything but clear, without it. `source` has the flag's column.
    pub fn read(&self, source: &dyn Reader) -> Result<Spool> {
        let keep = |table: &Table, changes: Changes| {
            let at = table.require(&self.flag.column)?;
            let flags = changes.rows.column(at).clone();
            let flags = ColumnView::new(&flags, table.columns[at].ty);
            changes.keep(|row| flags.text(row).is_none_or(|flag| flag.trim_end() != self.flag.clear))
        };
        let read =
            source.read(Request { filter: self.filter(), keep: &keep, ..Request::of(self.whole.column_names()) })?;
        let others: Vec<_> =
            (0..read.table().columns.len()).filter(|&at| read.table().columns[at].name != self.flag.column).collect();
        read.conformed(read.table().project(&others))
    }

    /// `loaded` is what [`read`](Self::read) gave.
    pub fn clear(&self, loaded: &Spool, database: &dyn Capturable, bound_for: Option<&'static str>) -> Result<()> {
        let table = Table { key: self.whole.key.clone(), ..loaded.table().clone() };
        let hashes = |changes: &Changes| fit::hash_as(&changes.rows, &table, &table.columns);
        for batch in loaded.batches() {
            let batch = batch?.1;
            for first in (0..batch.rows.num_rows()).step_by(CLEARED_AT_ONCE) {
                let mut some = loaded.sibling();
                let rows = batch.clone().keep(|row| (first..first + CLEARED_AT_ONCE).contains(&row))?;
                let known: HashSet<_> = hashes(&rows)?.into_iter().collect();
                some.push(rows)?;
                let filter = Filter::All(vec![Keys::of(&some, &table.key, Ok)?.filter(&table)?, self.filter()]);
                database.clear_flags(
                    &ScanRequest { filter, bound_for, ..ScanRequest::whole(table.clone()) },
                    &self.whole,
                    &self.flag,
                    &|changes| {
                        let hashes = hashes(&changes)?;
                        changes.keep(|row| known.contains(&hashes[row]))
                    },
                )?;
            }
        }
        Ok(())
    }
}
