//! A changelog read as the table that it tells of: its rows as they stand, and its changes as a log.

mod log;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use towpath_core::prints::{Prints, hash_rows};
use towpath_core::{
    Changes, Column, ColumnView, Comparison, Connector, Error, Filter, Log, LogKind, Owner, Result, Room, Scan,
    ScanRequest, Source, Spool, Table, TableName, Target, Transaction, Type,
};
use towpath_deliver::{COMMITTED_AT, OLD, OP, POSITION, SEQ};
use towpath_project::Rebuilding;

const ROOM_BYTES: u64 = 64 << 20;

pub struct Changelog {
    pub inner: Box<dyn Connector>,
    pub rebuilding: Rebuilding,
    pub is_in_files: bool,
}

/// Some rows of a changelog. Its last three columns are the operation, the number and the time.
struct Entries {
    spool: Spool,
    /// The number of the first that is too late for the business date.
    end: i64,
    /// How many were passed over as read already. Only files are counted, which may come out of order.
    earlier: u64,
    /// The number and the time of the last of those.
    last_read: Option<(i64, i64)>,
}

struct Entry<'a>(&'a RecordBatch);

impl Entry<'_> {
    fn own(&self, from_end: usize) -> &arrow::array::ArrayRef {
        self.0.column(self.0.num_columns() - from_end)
    }

    fn op(&self, row: usize) -> &str {
        self.own(3).as_string::<i32>().value(row)
    }

    fn number(&self, row: usize) -> i64 {
        self.own(2).as_primitive::<Int64Type>().value(row)
    }

    fn time(&self, row: usize) -> i64 {
        self.own(1).as_primitive::<TimestampMicrosecondType>().value(row)
    }
}

impl Changelog {
    /// The table without the columns that the load has added.
    fn rebuilt(&self, stored: &Table) -> Result<Table> {
        [OP, SEQ, COMMITTED_AT].iter().try_for_each(|name| stored.require(name).map(drop)).map_err(|error| {
            error.hint("it must be a table that `load: changelog` has written; `diff` finds the changes of any other")
        })?;
        let day = stored.position(OLD).map(|old| old + 1).filter(|&at| {
            stored
                .columns
                .get(at)
                .is_some_and(|day| day.ty == Type::Date && (!day.nullable || stored.inferred || day.name == "dt"))
        });
        let is_own = |&at: &usize| {
            Some(at) != day && ![OP, SEQ, COMMITTED_AT, POSITION, OLD].contains(&stored.columns[at].name.as_str())
        };
        let table = stored.project(&(0..stored.columns.len()).filter(is_own).collect::<Vec<_>>());
        let key = self.rebuilding.key.iter().filter_map(|name| Some(table.column(name)?.name.clone())).collect();
        Ok(Table { key, estimated_rows: None, inferred: false, ..table })
    }

    /// Those after the number `after`.
    fn entries(&self, name: &TableName, after: i64) -> Result<Entries> {
        let mut stored = self.inner.describe(name)?.ok_or_else(|| Error::passing(format!("{name} is gone")))?;
        loop {
            let mut table = self.rebuilt(&stored)?;
            table.columns.extend(
                [(OP, Type::Text), (SEQ, Type::Int64), (COMMITTED_AT, Type::Instant)]
                    .map(|(name, ty)| Column::new(name, ty)),
            );
            let unread =
                stored.column_names().filter(|name| table.position(name).is_none()).map(str::to_owned).collect();
            let filter = if self.is_in_files {
                Filter::default()
            } else {
                Filter::compare(SEQ, Comparison::Greater, (after - i64::from(after > 0)).to_string())
            };
            let request = ScanRequest { unread, filter, reading_back: true, ..ScanRequest::whole(table.clone()) };
            let (mut spool, mut end, mut earlier) = (Spool::new(table, &Room::new(ROOM_BYTES)), i64::MAX, 0);
            let mut last_read = None;
            self.inner.scan(request.clone())?.read_all(&mut |changes| {
                if let Some(flaw) = changes.flaws.first() {
                    return Err(Error::failed(format!("{name}: {}", flaw.reason)));
                }
                let rows = changes.rows.clone();
                let entry = Entry(&rows);
                spool.push(Changes::inserts(changes.rows).keep(|row| {
                    let is_late = self.rebuilding.until.is_some_and(|until| entry.time(row) >= until);
                    end = if is_late && entry.number(row) > after { end.min(entry.number(row)) } else { end };
                    earlier += u64::from(self.is_in_files && entry.number(row) <= after);
                    last_read =
                        last_read.max((entry.number(row) <= after).then(|| (entry.number(row), entry.time(row))));
                    entry.number(row) > after && !is_late
                })?)
            })?;
            if !request.findings.apply(&mut stored) {
                return Ok(Entries { spool, end, earlier, last_read });
            }
        }
    }

    /// The rows as they stand, and how far that is.
    fn state(&self, name: &TableName) -> Result<(Spool, log::Reached)> {
        let Entries { spool, end, .. } = self.entries(name, 0)?;
        let own = spool.table().project(&Vec::from_iter(0..spool.table().columns.len() - 3));
        // Without a key, a row is known by its values, and may be there several times.
        let key = if own.key.is_empty() {
            vec![Column::new("", Type::Int64)]
        } else {
            own.project(&own.key_positions()).columns
        };
        let (prints, mut reached) = (Prints::new(key)?, log::Reached::start(&own));
        for batch in spool.batches() {
            let (first, Changes { rows, .. }) = batch?;
            let (entry, count) = (Entry(&rows), rows.num_rows());
            let keys = match own.key.is_empty() {
                true => vec![std::sync::Arc::new(
                    hash_rows(&ColumnView::all(&rows, &own), count)
                        .into_iter()
                        .map(|hash| hash as i64)
                        .collect::<Int64Array>(),
                ) as _],
                false => rows.project(&own.key_positions())?.columns().to_vec(),
            };
            (0..count).filter(|&row| entry.number(row) < end).for_each(|row| reached.pass(&entry, row));
            let values: Vec<_> =
                (0..count).map(|row| (entry.number(row) as u64) << 1 | u64::from(entry.op(row) == "delete")).collect();
            prints.add(&keys, &values, first..)?;
        }
        let mut standing = roaring::RoaringTreemap::new();
        prints.compare(None, |entries, _| {
            let entries = entries.iter().filter(|entry| ((entry.values >> 1) as i64) < end);
            let is_row = |entry: &&towpath_core::prints::Print| entry.values & 1 == 0;
            match own.key.is_empty() {
                true => standing.extend(
                    entries
                        .clone()
                        .filter(is_row)
                        .skip(entries.filter(|entry| !is_row(entry)).count())
                        .map(|entry| entry.position),
                ),
                false => {
                    standing.extend(entries.max_by_key(|entry| entry.values).filter(is_row).map(|entry| entry.position))
                }
            }
            Ok(())
        })?;
        Ok((spool.map(|first, changes| changes.keep(|row| standing.contains(first + row as u64)))?, reached))
    }
}

impl Source for Changelog {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        self.inner.tables(schema)
    }

    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        self.inner.describe(name)?.map(|stored| self.rebuilt(&stored)).transpose()
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        let (rows, _) = self.state(&request.table.name)?;
        for (wanted, own) in
            request.table.columns.iter().filter_map(|wanted| Some((wanted, rows.table().column(&wanted.name)?)))
        {
            if wanted.ty.widen(own.ty) != wanted.ty {
                request.findings.revise(wanted.retyped(wanted.ty.widen(own.ty)));
            }
        }
        Ok(rows.into_scan(request))
    }

    fn log(&self, _kind: LogKind, _owner: &Owner, _bound_for: Option<&'static str>) -> Result<Box<dyn Log + '_>> {
        Ok(Box::new(log::EntryLog::new(self)))
    }
}

/// Only a flow's source is ever read so.
impl Target for Changelog {
    fn system(&self) -> Option<&'static str> {
        None
    }

    fn identity(&self) -> Result<String> {
        self.inner.identity()
    }

    fn memo(&self, name: &TableName) -> Result<Option<String>> {
        self.inner.memo(name)
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        self.inner.checkpoint(name, flow)
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        self.inner.begin()
    }
}
