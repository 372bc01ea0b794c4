//! A lake as a log: the rows that each version of a table has taken out and put in.

use std::sync::Arc;

use deltalake_core::kernel::Action;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use towpath_core::prints::{Prints, hash_rows};
use towpath_core::{
    Changes, Column, ColumnView, Commit, Context, Cursor, Emit, Error, Event, Followed, Joining, Log, Mark, Notation,
    Op, Position, Result, Room, ScanRequest, Sink, Spool, Table, TableName, Type, fit,
};
use towpath_files::parquet::{self, DataFile};

use crate::Lake;
use crate::log::{self, LogFile, Snapshot};

const ROOM_BYTES: u64 = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
struct Layout {
    /// Tells the table from another of its name.
    id: String,
    version: u64,
    columns: Vec<(String, String)>,
    /// The flow's key is the table's own, so that alone need be read of a row that has gone.
    is_keyed: bool,
}

impl Layout {
    fn of(snapshot: &Snapshot, is_keyed: bool) -> Self {
        let columns =
            snapshot.table.columns.iter().map(|column| (column.name.clone(), column.ty.to_string())).collect();
        Self { id: snapshot.metadata["id"].to_string(), version: snapshot.version, columns, is_keyed }
    }

    fn read(followed: &Followed) -> Result<Self> {
        Self::deserialize(&followed.layout)
            .context(|| "the checkpoint is not of this source")
            .map_err(|error| error.hint("--full-refresh starts anew"))
    }
}

pub struct LakeLog<'a> {
    lake: &'a Lake,
    /// Its `file` counts the reads. A change's `offset` is its table's version.
    position: Position,
    tables: Vec<(TableName, Layout)>,
}

impl<'a> LakeLog<'a> {
    pub fn new(lake: &'a Lake) -> Self {
        Self { lake, position: Position::default(), tables: Vec::new() }
    }

    fn cursor(&self) -> Cursor {
        Cursor { position: self.position, ..Cursor::default() }
    }
}

/// One version's rows, as files with all their other rows marked as deleted.
#[derive(Default)]
struct Version {
    /// The files that have gone whole, and the rows that have gone from others.
    removed: Vec<DataFile>,
    marked: Vec<DataFile>,
    added: Vec<DataFile>,
    time: i64,
}

impl Version {
    /// `None` if it has expired.
    fn read(table: &Snapshot, version: u64) -> Result<Option<Self>> {
        let Some(committed) = log::committed(&table.folder, version) else { return Ok(None) };
        let time = chrono::DateTime::<chrono::Utc>::from(committed).timestamp_micros();
        let (mut own, mut removed, mut added) = (Self { time, ..Self::default() }, Vec::new(), Vec::new());
        let file = |path, partition, vector| LogFile { path, partition, size: 0, statistics: None, vector };
        for action in log::actions(&log::entry(&table.folder, version))? {
            match action {
                Action::CommitInfo(info) => own.time = info.timestamp.map_or(time, |millis| millis * 1000),
                Action::Add(add) if add.data_change => {
                    added.push(file(add.path, add.partition_values, add.deletion_vector))
                }
                Action::Remove(gone) if gone.data_change => {
                    removed.push(file(gone.path, gone.partition_values.unwrap_or_default(), gone.deletion_vector))
                }
                _ => {}
            }
        }
        let is_whole = |file: &LogFile| {
            !matches!(table.site.stat(&table.folder.join(&file.path)), Ok(None))
                && file.partition.len() == table.partition_columns.len()
        };
        if !removed.iter().chain(&added).all(is_whole) {
            return Ok(None);
        }
        let mut removed: std::collections::HashMap<_, _> = removed.iter().map(|file| (&file.path, file)).collect();
        for file in &added {
            let now = table.data_file(file)?;
            let Some(before) = removed.remove(&file.path).map(|file| table.data_file(file)).transpose()? else {
                own.added.push(now);
                continue;
            };
            let mut all = RoaringTreemap::new();
            all.insert_range(0..parquet::describe(&now.path)?.estimated_rows.unwrap_or(0));
            own.marked.push(DataFile { deleted: &all - (&now.deleted - &before.deleted), ..now.clone() });
            own.added.push(DataFile { deleted: all - (before.deleted - &now.deleted), ..now });
        }
        own.removed = removed.into_values().map(|file| table.data_file(file)).collect::<Result<_>>()?;
        Ok(Some(own))
    }

    /// Emits the deletes, and then the rows that are new or changed. A row that was only written again is neither.
    fn emit(
        &self,
        table: &Table,
        is_keyed: bool,
        position: Position,
        emit: &mut dyn FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (room, whole) = (Room::new(ROOM_BYTES), Arc::new(table.clone()));
        let key =
            if is_keyed { table.project(&table.key_positions()).columns } else { vec![Column::new("", Type::Int64)] };
        let (mut spools, prints) = (
            [Spool::new(table.clone(), &room), Spool::new(table.clone(), &room)],
            [Prints::new(key.clone())?, Prints::new(key)?],
        );
        let has_removals = !(self.removed.is_empty() && self.marked.is_empty());
        let commit = Commit { position, time: self.time };
        for (side, files, only_keys) in
            [(0, &self.removed, false), (0, &self.marked, is_keyed), (1, &self.added, false)]
        {
            let request = if only_keys {
                ScanRequest::columns(table, &table.key_positions())
            } else {
                ScanRequest::whole(table.clone())
            };
            for file in files {
                file.read_positions(&request, |rows, _| {
                    if request.findings.has_revisions() {
                        return Err(Error::failed(format!(
                            "{} holds a value that its column's type cannot",
                            file.path.display()
                        )));
                    }
                    let (rows, count) =
                        (fit::conform(Changes::inserts(rows.clone()), &request.table, table)?.rows, rows.num_rows());
                    if !has_removals {
                        return emit(Event::Rows(
                            whole.clone(),
                            Changes::marked(rows, vec![Mark::new(Op::Insert, commit); count]),
                        ));
                    }
                    let hashes =
                        if only_keys { vec![0; count] } else { hash_rows(&ColumnView::all(&rows, table), count) };
                    let keys = match is_keyed {
                        true => rows.project(&table.key_positions())?.columns().to_vec(),
                        false => {
                            vec![Arc::new(hashes.iter().map(|&hash| hash as i64).collect::<arrow::array::Int64Array>())
                                as _]
                        }
                    };
                    prints[side].add(&keys, &hashes, spools[side].rows()..)?;
                    let mark = Mark { is_partial: only_keys, ..Mark::new([Op::Delete, Op::Insert][side], commit) };
                    spools[side].push(Changes::marked(rows, vec![mark; count]))
                })?;
            }
        }
        let (mut wanted, mut updated) = ([RoaringTreemap::new(), RoaringTreemap::new()], RoaringTreemap::new());
        prints[0].compare(Some(&prints[1]), |old, new| {
            let pairs = old.len().min(new.len());
            wanted[0].extend(old[pairs..].iter().map(|row| row.position));
            wanted[1].extend(new[pairs..].iter().map(|row| row.position));
            updated
                .extend(old.iter().zip(new).filter(|(old, new)| old.values != new.values).map(|(_, new)| new.position));
            Ok(())
        })?;
        wanted[1] |= &updated;
        for (side, (spool, wanted)) in spools.iter().zip(&wanted).enumerate() {
            for batch in spool.batches() {
                let (first, mut batch) = batch?;
                batch
                    .marks
                    .iter_mut()
                    .zip(first..)
                    .filter(|(_, number)| side == 1 && updated.contains(*number))
                    .for_each(|(mark, _)| mark.op = Op::Update);
                emit(Event::Rows(whole.clone(), batch.keep(|row| wanted.contains(first + row as u64))?))?;
            }
        }
        Ok(())
    }
}

impl Log for LakeLog<'_> {
    fn check(&mut self, _tables: &[Table]) -> Result<()> {
        Ok(())
    }

    fn footprint(&self) -> Vec<String> {
        vec!["reads the files that each new version has changed, and installs nothing".to_owned()]
    }

    fn consumes(&self) -> bool {
        false
    }

    fn begin(&mut self, start: Option<&str>) -> Result<Cursor> {
        start.map_or(Ok(self.cursor()), |_| {
            Err(Error::usage("`start` is for MySQL; each table of a lake has versions of its own"))
        })
    }

    fn resume(&mut self, cursor: &Cursor) -> Result<Cursor> {
        self.position = cursor.position;
        Ok(self.cursor())
    }

    fn join(&mut self, tables: &[Table], _how: Joining) -> Result<Vec<Option<(Table, Followed)>>> {
        let join = |wanted: &Table| {
            let joined = self.lake.snapshot(&wanted.name)?.map(|snapshot| {
                let layout = Layout::of(&snapshot, !wanted.key.is_empty() && wanted.key == snapshot.table.key);
                (
                    snapshot.table.clone(),
                    Followed { name: wanted.name.clone(), position: self.position, layout: serde_json::json!(layout) },
                )
            });
            Ok(joined)
        };
        tables.iter().map(join).collect()
    }

    fn retain(&mut self, _tables: &[TableName], _schemas: &[Option<String>]) -> Result<()> {
        Ok(())
    }

    fn read_exactly(&mut self, request: &ScanRequest, followed: &mut Followed, emit: Emit<'_>) -> Result<()> {
        let snapshot = self.lake.snapshot(&request.table.name)?.ok_or_else(|| Error::passing("the table is gone"))?;
        followed.layout = serde_json::json!(Layout { version: snapshot.version, ..Layout::read(followed)? });
        snapshot.files.iter().try_for_each(|file| {
            snapshot.data_file(file)?.read_positions(request, |rows, _| emit(Changes::inserts(rows)))
        })
    }

    fn follow(&mut self, tables: Vec<Followed>) -> Result<()> {
        self.tables = tables
            .iter()
            .map(|followed| Ok((followed.name.clone(), Layout::read(followed)?)))
            .collect::<Result<_>>()?;
        Ok(())
    }

    fn head(&mut self) -> Result<Position> {
        Ok(Position { file: self.position.file + 1, offset: u64::MAX, ..self.position })
    }

    fn read(&mut self, head: Position, _most_rows: u64, each: Sink<'_>) -> Result<Cursor> {
        for (at, (name, layout)) in self.tables.iter_mut().enumerate() {
            let (snapshot, emit) = (self.lake.snapshot(name)?, &mut |event| each(at, event));
            let Some((snapshot, now)) =
                snapshot.map(|snapshot| (snapshot.clone(), Layout::of(&snapshot, layout.is_keyed)))
            else {
                continue;
            };
            if now.id != layout.id || now.version < layout.version {
                emit(Event::Lost("another table has taken its name".to_owned()))?;
                continue;
            }
            if !now.columns.starts_with(&layout.columns) {
                emit(Event::Lost("its columns have changed".to_owned()))?;
                continue;
            }
            (now.columns != layout.columns)
                .then(|| emit(Event::Altered { table: snapshot.table.clone(), renames: Vec::new() }))
                .transpose()?;
            for number in layout.version + 1..=now.version {
                let Some(version) = Version::read(&snapshot, number)? else {
                    emit(Event::Lost(format!("its version {number} has expired")))?;
                    break;
                };
                version.emit(
                    &snapshot.table,
                    layout.is_keyed && !snapshot.table.key.is_empty(),
                    Position { offset: number, ..head },
                    emit,
                )?;
            }
            (now.version > layout.version).then(|| emit(Event::Layout(serde_json::json!(now)))).transpose()?;
            *layout = now;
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
