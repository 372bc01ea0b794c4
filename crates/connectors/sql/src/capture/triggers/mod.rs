//! A log made by triggers, which copy each changed row into a change table.
//!
//! Entries commit out of order, so there is no highest one read. The target's checkpoint lists the entries that it
//! has taken, and exactly those are deleted: after the commit, or else by the next run.

mod change_table;
mod entries;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use towpath_core::{
    Cursor, Emit, Error, Event, Followed, Joining, Log, Notation, Owner, Position, Result, ScanRequest, Sink, Table,
    TableName,
};

pub use change_table::{ChangeTable, Triggers, uninstall};

use super::{Capturing, read_notes, write_notes};
use crate::{Pool, Session};

/// How often the catalog is asked whether a table has changed behind its triggers.
const INSPECT_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
struct Layout {
    change_table: String,
    /// Each column's name, declaration, and whether it may be NULL.
    columns: Vec<(String, String, bool)>,
    signature: String,
    /// The first and last numbers of each run of entries that the target has.
    taken: Vec<(i64, i64)>,
}

impl Layout {
    fn columns_of(table: &Table) -> Vec<(String, String, bool)> {
        let declared = |column: &towpath_core::Column| column.native.as_ref().map(|native| native.declared.clone());
        table
            .columns
            .iter()
            .map(|column| (column.name.clone(), declared(column).unwrap_or_default(), column.nullable))
            .collect()
    }
}

struct Tracked {
    name: TableName,
    layout: Layout,
    /// The change table as described. `None` if it is gone.
    entries: Option<Table>,
}

pub struct TriggerLog<'a, D: Capturing> {
    pool: &'a Pool<D>,
    id: String,
    bound_for: Option<&'static str>,
    /// Its `file` counts the reads.
    position: Position,
    tables: Vec<Tracked>,
    inspected: Option<Instant>,
}

impl<'a, D: Capturing> TriggerLog<'a, D> {
    pub fn new(pool: &'a Pool<D>, owner: &Owner, bound_for: Option<&'static str>) -> Self {
        Self {
            pool,
            id: owner.id.clone(),
            bound_for,
            position: Position::default(),
            tables: Vec::new(),
            inspected: None,
        }
    }

    fn cursor(&self) -> Cursor {
        Cursor { position: self.position, ..Cursor::default() }
    }

    fn join_one(&self, wanted: &Table, how: Joining) -> Result<Option<(Table, Followed)>> {
        let mut session = self.pool.lease()?;
        let Some(table) = self.pool.dialect.describe(&mut session, &wanted.name)? else { return Ok(None) };
        let changes = ChangeTable::new(&table, &self.id);
        let signature = D::signature(&mut session, &table.name, &changes.name)?;
        let is_sound = |tracked: &&Tracked| {
            tracked.layout.change_table == changes.name.name && tracked.layout.signature == signature
        };
        match self.tables.iter().find(is_sound).filter(|tracked| how == Joining::Again && tracked.entries.is_some()) {
            // The coming read sees all that these entries tell.
            Some(_) => entries::delete_all::<D>(&mut session, &changes.name)?,
            None => changes.install(self.pool)?,
        }
        let layout = Layout {
            columns: Layout::columns_of(&table),
            signature: D::signature(&mut session, &table.name, &changes.name)?,
            change_table: changes.name.name,
            taken: Vec::new(),
        };
        let followed = Followed { name: table.name.clone(), position: self.position, layout: write_notes(&layout) };
        Ok(Some((table, followed)))
    }

    fn inspect(&self, session: &mut D::Session, each: Sink<'_>) -> Result<()> {
        for (at, Tracked { name, layout, entries }) in self.tables.iter().enumerate() {
            if entries.is_none()
                || D::signature(session, name, &name.sibling(&layout.change_table))? != layout.signature
            {
                each(at, Event::Stale("it was emptied, rebuilt or dropped, or its triggers were changed".to_owned()))?;
            }
        }
        Ok(())
    }
}

impl<D: Capturing> Log for TriggerLog<'_, D> {
    fn check(&mut self, tables: &[Table]) -> Result<()> {
        let mut session = self.pool.lease()?;
        tables.iter().try_for_each(|table| {
            if table.key.is_empty() {
                return Err(Error::usage(format!("`trigger` needs a key, and {} has none", table.name))
                    .hint("name its columns with `key`"));
            }
            D::check_triggers(&mut session, table)
        })
    }

    fn footprint(&self) -> Vec<String> {
        vec![
            format!("installs triggers on each table, and a change table {}*", change_table::prefix(&self.id)),
            "each write to a table also writes its change table; each run deletes what it has loaded from there"
                .to_owned(),
        ]
    }

    fn begin(&mut self, _start: Option<&str>) -> Result<Cursor> {
        Ok(self.cursor())
    }

    fn resume(&mut self, cursor: &Cursor) -> Result<Cursor> {
        self.position = cursor.position;
        Ok(self.cursor())
    }

    fn join(&mut self, tables: &[Table], how: Joining) -> Result<Vec<Option<(Table, Followed)>>> {
        tables.iter().map(|table| self.join_one(table, how).map_err(|error| error.about(&table.name))).collect()
    }

    fn leave(&mut self, table: &TableName) -> Result<()> {
        uninstall(self.pool, table.schema.as_deref(), &change_table::of_table(&self.id, table)).map(drop)
    }

    fn read_exactly(&mut self, request: &ScanRequest, _: &mut Followed, _: Emit<'_>) -> Result<()> {
        self.check(&[Table { key: Vec::new(), ..request.table.clone() }])
    }

    fn follow(&mut self, tables: Vec<Followed>) -> Result<()> {
        let mut session = self.pool.lease()?;
        let track = |Followed { name, layout, .. }| {
            let layout: Layout = read_notes(&layout)?;
            let entries = self.pool.dialect.describe(&mut session, &name.sibling(&layout.change_table))?;
            Ok(Tracked { name, layout, entries })
        };
        (self.tables, self.inspected) = (tables.into_iter().map(track).collect::<Result<_>>()?, None);
        self.confirm()
    }

    fn head(&mut self) -> Result<Position> {
        Ok(Position { file: self.position.file + 1, ..self.position })
    }

    /// Takes all that has committed, as only that is sure to be whole transactions.
    fn read(&mut self, head: Position, _most_rows: u64, each: Sink<'_>) -> Result<Cursor> {
        let mut session = self.pool.lease()?;
        D::BEGIN_SNAPSHOT.iter().try_for_each(|sql| session.execute(sql).map(drop))?;
        for (at, Tracked { name, layout, entries }) in self.tables.iter_mut().enumerate() {
            let Some(entries) = entries else { continue };
            let reader = entries::Reader { name, columns: &layout.columns, bound_for: self.bound_for, round: head };
            layout.taken = reader.read::<D>(&mut session, entries, &mut |event| each(at, event))?;
            if !layout.taken.is_empty() {
                each(at, Event::Layout(write_notes(layout)))?;
            }
        }
        session.execute("COMMIT")?;
        if self.inspected.is_none_or(|last| last.elapsed() > INSPECT_EVERY) {
            self.inspect(&mut session, each)?;
            self.inspected = Some(Instant::now());
        }
        self.position = head;
        Ok(self.cursor())
    }

    fn confirm(&mut self) -> Result<()> {
        let mut session = self.pool.lease()?;
        for Tracked { layout, entries, .. } in &mut self.tables {
            let Some(name) = entries.as_ref().filter(|_| !layout.taken.is_empty()).map(|entries| &entries.name) else {
                continue;
            };
            // A checkpoint still lists those that the last run has deleted.
            let least = session
                .value(&format!("SELECT min(entry) FROM {}", D::table(name)))?
                .and_then(|least| least.parse().ok());
            let taken = layout.taken.drain(..).flat_map(|(first, last)| first.max(least.unwrap_or(i64::MAX))..=last);
            entries::delete::<D>(&mut session, name, taken)?;
        }
        Ok(())
    }

    fn agrees(&self, table: usize, described: &Table) -> bool {
        self.tables[table].layout.columns == Layout::columns_of(described)
    }

    fn notation(&self) -> Notation {
        Notation::Offset
    }
}
