//! A changelog's rows, in the order of their numbers, as the changes that they were.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towpath_core::{
    BATCH_ROWS, Changes, Commit, Context, Cursor, Emit, Error, Event, Followed, Joining, Log, Mark, Notation, Op,
    Position, Result, ScanRequest, Sink, Source, Table, TableName,
};

use super::{Changelog, Entries, Entry};

/// The last entry that has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reached {
    number: i64,
    time: i64,
    /// Of the entries up to it.
    count: u64,
    columns: Vec<(String, String)>,
}

impl Reached {
    pub fn start(table: &Table) -> Self {
        Self { columns: columns(table), ..Self::default() }
    }

    pub(super) fn pass(&mut self, entry: &Entry, row: usize) {
        (self.number, self.time) = (self.number, self.time).max((entry.number(row), entry.time(row)));
        self.count += 1;
    }
}

fn columns(table: &Table) -> Vec<(String, String)> {
    table.columns.iter().map(|column| (column.name.clone(), column.ty.to_string())).collect()
}

pub struct EntryLog<'a> {
    changelog: &'a Changelog,
    /// Its `file` counts the reads. A change's `offset` is its number.
    position: Position,
    tables: Vec<(TableName, Reached)>,
}

impl<'a> EntryLog<'a> {
    pub fn new(changelog: &'a Changelog) -> Self {
        Self { changelog, position: Position::default(), tables: Vec::new() }
    }

    fn cursor(&self) -> Cursor {
        Cursor { position: self.position, ..Cursor::default() }
    }
}

impl Log for EntryLog<'_> {
    fn check(&mut self, _tables: &[Table]) -> Result<()> {
        Ok(())
    }

    fn footprint(&self) -> Vec<String> {
        vec!["reads the changelog's rows in the order of `_seq`, and installs nothing".to_owned()]
    }

    fn consumes(&self) -> bool {
        false
    }

    fn begin(&mut self, _start: Option<&str>) -> Result<Cursor> {
        Ok(self.cursor())
    }

    fn resume(&mut self, cursor: &Cursor) -> Result<Cursor> {
        self.position = cursor.position;
        Ok(self.cursor())
    }

    fn join(&mut self, tables: &[Table], how: Joining) -> Result<Vec<Option<(Table, Followed)>>> {
        let join = |wanted: &Table| {
            let Some(table) = self.changelog.describe(&wanted.name)? else { return Ok(None) };
            let layout = serde_json::json!(if how == Joining::AtStart {
                Reached::start(&table)
            } else {
                self.changelog.state(&wanted.name)?.1
            });
            Ok(Some((table, Followed { name: wanted.name.clone(), position: self.position, layout })))
        };
        tables.iter().map(join).collect()
    }

    fn retain(&mut self, _tables: &[TableName], _schemas: &[Option<String>]) -> Result<()> {
        Ok(())
    }

    fn read_exactly(&mut self, request: &ScanRequest, followed: &mut Followed, emit: Emit<'_>) -> Result<()> {
        let (rows, reached) = self.changelog.state(&request.table.name)?;
        followed.layout = serde_json::json!(reached);
        rows.conformed(request.table.clone())?.batches().try_for_each(|batch| emit(batch?.1))
    }

    fn follow(&mut self, tables: Vec<Followed>) -> Result<()> {
        let reached = |followed: &Followed| {
            Reached::deserialize(&followed.layout).context(|| "the checkpoint is not of this source")
        };
        self.tables =
            tables.iter().map(|followed| Ok((followed.name.clone(), reached(followed)?))).collect::<Result<_>>()?;
        Ok(())
    }

    fn head(&mut self) -> Result<Position> {
        Ok(Position { file: self.position.file + 1, offset: u64::MAX, ..self.position })
    }

    fn read(&mut self, head: Position, _most_rows: u64, each: Sink<'_>) -> Result<Cursor> {
        for (at, (name, reached)) in self.tables.iter_mut().enumerate() {
            if self.changelog.rebuilding.until.is_some_and(|until| reached.time >= until) {
                return Err(Error::usage(format!("the target has changes of {name} from after this date"))
                    .hint("--full-refresh takes it back to this date"));
            }
            let Entries { spool, end, earlier, last_read } = self.changelog.entries(name, reached.number)?;
            if reached.number > 0 && last_read.is_some_and(|last| last != (reached.number, reached.time)) {
                return Err(Error::failed(format!(
                    "{name} has started anew: it lacks change {} as that was loaded",
                    reached.number
                ))
                .hint("--full-refresh makes the target from the changelog as it is now"));
            }
            if earlier > reached.count {
                each(at, Event::Lost("earlier changes have come late".to_owned()))?;
                continue;
            }
            let own = Vec::from_iter(0..spool.table().columns.len() - 3);
            let (table, mut order) = (Arc::new(spool.table().project(&own)), Vec::new());
            for batch in spool.batches() {
                let (first, Changes { rows, .. }) = batch?;
                order.extend(
                    (0..rows.num_rows())
                        .map(|row| (Entry(&rows).number(row), first + row as u64))
                        .filter(|(number, _)| *number < end),
                );
            }
            order.sort_unstable();
            let count = earlier + order.len() as u64;
            // A file may be there twice.
            order.dedup_by_key(|(number, _)| *number);
            if !order.is_empty() && reached.columns != columns(&table) {
                each(at, Event::Altered { table: Table::clone(&table), renames: Vec::new() })?;
            }
            for places in order.chunks(BATCH_ROWS) {
                let rows = spool.gather(&places.iter().map(|(_, place)| Some(*place)).collect::<Vec<_>>())?;
                let (entry, last) = (Entry(&rows), rows.num_rows() - 1);
                let marks = (0..=last).map(|row| {
                    let commit = Commit {
                        position: Position { offset: entry.number(row) as u64, ..head },
                        time: entry.time(row),
                    };
                    match entry.op(row) {
                        "snapshot" | "insert" => Ok(Mark::new(Op::Insert, commit)),
                        "update" if table.key.is_empty() => {
                            Err(Error::usage(format!("{name} has updates, so the flow needs its `key`")))
                        }
                        "update" => Ok(Mark::new(Op::Update, commit)),
                        "delete" => Ok(Mark { is_partial: !table.key.is_empty(), ..Mark::new(Op::Delete, commit) }),
                        other => Err(Error::failed(format!("{name} has the unknown operation `{other}`"))),
                    }
                });
                each(
                    at,
                    Event::Rows(table.clone(), Changes::marked(rows.project(&own)?, marks.collect::<Result<_>>()?)),
                )?;
                *reached =
                    Reached { number: entry.number(last), time: entry.time(last), count, columns: columns(&table) };
            }
            (!order.is_empty()).then(|| each(at, Event::Layout(serde_json::json!(reached)))).transpose()?;
        }
        self.position = head;
        Ok(self.cursor())
    }

    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    fn agrees(&self, _table: usize, _described: &Table) -> bool {
        true
    }

    fn notation(&self) -> Notation {
        Notation::Offset
    }
}
