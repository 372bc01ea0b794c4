//! A log made by triggers, which copy each changed row into a change table.
//!
//! Entries commit out of order, so there is no highest one read. The target's checkpoint lists the entries that it
//! has taken, and exactly those are deleted: after the commit, or else by the next run.

mod change_table;
mod entries;
mod runs;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use towpath_core::{
    Cursor, Emit, Error, Event, Followed, Joining, Log, Notation, Owner, Position, Result, ScanRequest, Sink, Table,
    TableName,
};

pub use change_table::{ChangeTable, Triggers, prefix, uninstall};
use entries::Entry;
use runs::Runs;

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
    /// The entries that the target has.
    taken: Runs,
    /// The number and time of the last one that it has had.
    last: Option<Entry>,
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
    /// The change table as described. `None` if it is gone, or is an earlier copy.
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
        let Some(mut table) = self.pool.dialect.describe(&mut session, &wanted.name)? else { return Ok(None) };
        let changes = ChangeTable::new(&table, &self.id);
        let signature = D::signature(&mut session, &table.name, &changes.name)?;
        let is_sound = |tracked: &&Tracked| {
            tracked.layout.change_table == changes.name.name && tracked.layout.signature == signature
        };
        match self.tables.iter().find(is_sound).filter(|tracked| how == Joining::Again && tracked.entries.is_some()) {
            // The coming read sees all that these entries tell.
            Some(_) => entries::delete_all::<D>(&mut session, &changes.name)?,
            None => match change_table::install(self.pool, &table.name, &self.id)? {
                Some(now) => table = now,
                None => return Ok(None),
            },
        }
        let changes = ChangeTable::new(&table, &self.id);
        let layout = Layout {
            columns: Layout::columns_of(&table),
            signature: D::signature(&mut session, &table.name, &changes.name)?,
            change_table: changes.name.name,
            taken: Runs::default(),
            last: None,
        };
        let followed = Followed { name: table.name.clone(), position: self.position, layout: write_notes(&layout) };
        Ok(Some((table, followed)))
    }

    fn inspect(&self, session: &mut D::Session, each: Sink<'_>) -> Result<()> {
        for (at, Tracked { name, layout, entries }) in self.tables.iter().enumerate() {
            if entries.is_none()
                || D::signature(session, name, &name.sibling(&layout.change_table))? != layout.signature
            {
                each(
                    at,
                    Event::Stale(
                        "it was emptied, rebuilt, restored or dropped, or its triggers were changed".to_owned(),
                    ),
                )?;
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

    fn retain(&mut self, tables: &[TableName], schemas: &[Option<String>]) -> Result<()> {
        // Two names may mean one schema, so a table's name spares its change table in any.
        let own: Vec<_> =
            tables.iter().map(|table| change_table::prefix(&change_table::of_table(&self.id, table))).collect();
        let is_stray = |name: &str| {
            name.starts_with(&change_table::prefix(&self.id)) && !own.iter().any(|own| name.starts_with(own))
        };
        schemas.iter().try_for_each(|schema| uninstall(self.pool, schema.as_deref(), &is_stray).map(drop))
    }

    fn read_exactly(&mut self, request: &ScanRequest, _: &mut Followed, _: Emit<'_>) -> Result<()> {
        self.check(&[Table { key: Vec::new(), ..request.table.clone() }])
    }

    fn follow(&mut self, tables: Vec<Followed>) -> Result<()> {
        let mut session = self.pool.lease()?;
        let track = |Followed { name, layout, .. }| {
            let layout: Layout = read_notes(&layout)?;
            let mut entries = self.pool.dialect.describe(&mut session, &name.sibling(&layout.change_table))?;
            if let Some((table, last)) = entries.as_ref().zip(layout.last)
                && entries::is_restored::<D>(&mut session, table, last)?
            {
                entries = None;
            }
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
            let (taken, last) = reader.read::<D>(&mut session, entries, &mut |event| each(at, event))?;
            (layout.taken, layout.last) = (taken, layout.last.max(last));
            if !layout.taken.0.is_empty() {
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
            let Some(name) = entries.as_ref().filter(|_| !layout.taken.0.is_empty()).map(|entries| &entries.name)
            else {
                continue;
            };
            // A checkpoint still lists those that the last run has deleted.
            let least = session
                .value(&format!("SELECT min(entry) FROM {}", D::table(name)))?
                .and_then(|least| least.parse().ok());
            let taken = layout.taken.0.drain(..).flat_map(|(first, last)| first.max(least.unwrap_or(i64::MAX))..=last);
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
