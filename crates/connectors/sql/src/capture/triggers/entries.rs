//! Reads and deletes a change table's entries.

use std::sync::Arc;

use arrow::array::RecordBatch;

use towpath_core::{
    Changes, Column, ColumnView, Commit, Event, Mark, Native, Op, Position, Result, Room, ScanRequest, Spool, Table,
    TableName,
};

use super::{Runs, Triggers};
use crate::{Capturing, Session};

/// The columns before the source's: `entry`, `op` and `at`.
const OWN: usize = 3;
const DELETED_AT_ONCE: usize = 2000;
const ROOM_BYTES: u64 = 16 << 20;

/// An entry's number and time.
pub type Entry = (i64, i64);

pub struct Reader<'a> {
    pub name: &'a TableName,
    pub columns: &'a [(String, String, bool)],
    pub bound_for: Option<&'static str>,
    pub round: Position,
}

impl Reader<'_> {
    /// Emits every entry, and returns their numbers and the last one.
    pub fn read<D: Triggers>(
        &self,
        session: &mut D::Session,
        entries: &Table,
        emit: &mut dyn FnMut(Event) -> Result<()>,
    ) -> Result<(Runs, Option<Entry>)> {
        let (spool, mut taken) = (self.spool::<D>(session, entries.clone(), emit)?, Runs::default());
        let source =
            spool.table().columns[OWN..].iter().zip(self.columns).map(|(holder, (name, declared, nullable))| {
                let native = holder.native.clone().map(|native| Native { declared: declared.clone(), ..native });
                Column { name: name.clone(), nullable: *nullable, native, ..holder.clone() }
            });
        let table = Arc::new(Table::new(self.name.clone(), source.collect()));
        let (mut unpaired, mut last) = (None::<Changes>, None);
        for batch in spool.batches() {
            let mut changes = batch?.1;
            if let Some(before) = unpaired.take() {
                changes = before.followed_by(changes)?;
            }
            let (views, rows) = (ColumnView::all(&changes.rows, spool.table()), changes.rows.num_rows());
            let mut marks = Vec::new();
            for row in 0..rows {
                let [entry, time] = [0, 2].map(|at| views[at].ordinal(row).unwrap_or_default());
                taken.add(entry);
                last = last.max(Some((entry, time)));
                let op = match views[1].bytes(row) {
                    b"I" => Op::Insert,
                    b"B" => Op::Before,
                    b"U" => Op::Update,
                    b"D" => Op::Delete,
                    b"X" => {
                        emit(Event::Stale("its triggers could not record a change".to_owned())).map(|()| Op::Read)?
                    }
                    _ => Op::Read,
                };
                let position = Position { offset: entry as u64, ..self.round };
                marks.push(Mark::new(op, Commit { position, time }));
            }
            // An update's two rows belong in one batch.
            let is_cut = marks.last().is_some_and(|mark| mark.op == Op::Before);
            unpaired = is_cut.then(|| changes.clone().keep(|row| row + 1 == rows)).transpose()?;
            changes.flaws.iter_mut().for_each(|flaw| flaw.column = flaw.column.map(|at| at.saturating_sub(OWN)));
            let values = RecordBatch::try_new(table.schema(), changes.rows.columns()[OWN..].to_vec())?;
            let is_change = |row: usize| match marks[row].op {
                Op::Before => marks.get(row + 1).is_some_and(|next| next.op == Op::Update),
                op => op != Op::Read,
            };
            emit(Event::Rows(
                table.clone(),
                Changes { rows: values, marks: marks.clone(), ..changes }.keep(is_change)?,
            ))?;
        }
        Ok((taken, last))
    }

    fn spool<D: Triggers>(
        &self,
        session: &mut D::Session,
        mut entries: Table,
        emit: &mut dyn FnMut(Event) -> Result<()>,
    ) -> Result<Spool> {
        loop {
            let request = ScanRequest { bound_for: self.bound_for, ..ScanRequest::whole(entries.clone()) };
            let mut spool = Spool::new(entries.clone(), &Room::new(ROOM_BYTES));
            let sql = format!("{} ORDER BY entry, op", crate::select::<D>(&entries));
            session.read(&sql, &request, &mut |changes| spool.push(changes))?;
            if !request.findings.apply(&mut entries) {
                for (what, times) in request.findings.counts() {
                    let named =
                        self.columns.iter().enumerate().fold(what, |what, (at, (name, ..))| {
                            what.replace(&format!("`c{at}`"), &format!("`{name}`"))
                        });
                    emit(Event::Counted(named, times))?;
                }
                return Ok(spool);
            }
        }
    }
}

/// Whether the change table is a copy from before `last`, so that its numbers are given out a second time.
pub fn is_restored<D: Triggers>(session: &mut D::Session, entries: &Table, (number, time): Entry) -> Result<bool> {
    let (request, mut is_restored) =
        (ScanRequest::columns(entries, &[2]), D::last_entry(session, &entries.name)? < number);
    session.read(
        &format!("{} WHERE entry = {number}", crate::select::<D>(&request.table)),
        &request,
        &mut |changes| {
            let times = ColumnView::new(changes.rows.column(0), request.table.columns[0].ty);
            is_restored |= (0..changes.rows.num_rows()).any(|row| times.ordinal(row) > Some(time));
            Ok(())
        },
    )?;
    Ok(is_restored)
}

pub fn delete<D: Capturing>(
    session: &mut D::Session,
    name: &TableName,
    mut entries: impl Iterator<Item = i64>,
) -> Result<()> {
    loop {
        let some: Vec<_> = entries.by_ref().take(DELETED_AT_ONCE).map(|entry| entry.to_string()).collect();
        if some.is_empty() {
            return Ok(());
        }
        // With locks on gaps, this could deadlock with a writer's trigger.
        D::BEGIN_LOCKING.iter().try_for_each(|sql| session.execute(sql).map(drop))?;
        session.execute(&format!("{} WHERE entry IN ({})", D::delete_entries(name), some.join(",")))?;
        session.execute("COMMIT")?;
    }
}

/// Deletes the entries that have committed by now.
pub fn delete_all<D: Capturing>(session: &mut D::Session, name: &TableName) -> Result<()> {
    let table = D::table(name);
    let last = session
        .value(&format!("SELECT max(entry) FROM {table}"))?
        .and_then(|last| last.parse::<i64>().ok())
        .unwrap_or(0);
    loop {
        let some = session.query(&format!(
            "SELECT entry FROM {table} WHERE entry <= {last} ORDER BY entry LIMIT {DELETED_AT_ONCE}"
        ))?;
        if some.is_empty() {
            return Ok(());
        }
        delete::<D>(session, name, some.concat().iter().filter_map(|entry| entry.parse().ok()))?;
    }
}
