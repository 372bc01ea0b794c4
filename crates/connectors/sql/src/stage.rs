//! Fills one staging table.

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use towpath_core::{
    Column, Error, ErrorKind, Flaw, InOrder, Limits, Mode, Part, Result, Slot, Stage, Table, TableName, Type, Write,
};

use crate::publish::{Sealed, create_table, key_clause};
use crate::transaction::SqlTransaction;
use crate::{Dialect, References, Session};

pub struct SqlStage<'a, 'p, D: Dialect> {
    transaction: &'a SqlTransaction<'p, D>,
    write: Write,
    layout: Table,
    staging: TableName,
    order: InOrder<()>,
    /// The staging table of the keys to delete, once there is one.
    removals: Mutex<Option<TableName>>,
}

impl<'a, 'p, D: Dialect> SqlStage<'a, 'p, D> {
    pub fn create(transaction: &'a SqlTransaction<'p, D>, write: Write) -> Result<Self> {
        transaction.with_session(|session| {
            let mut layout = match &write.existing {
                Some(existing) => existing.columns_for(&write.table)?,
                None => {
                    check_names::<D>(&write.table)?;
                    Table { columns: transaction.pool.dialect.declare(session, &write.table)?, ..write.table.clone() }
                }
            };
            // A value that only this system has, such as a zero date, comes as text, which the server reads.
            for (column, incoming) in layout.columns.iter_mut().zip(&write.table.columns) {
                if incoming.ty == Type::Text && incoming.native == column.native {
                    (column.ty, column.limits) = (Type::Text, Limits::default());
                }
            }
            let is_local = transaction.pool.options.local_times && write.existing.is_some();
            let leaves_times = is_local && leave_times_to_server::<D>(&mut layout, &write.table);
            let staging = transaction.new_staging(&layout.name);
            let becomes_target = write.existing.is_none() && !D::SYNTAX.stages_privately;
            let create = if becomes_target { "CREATE TABLE" } else { D::SYNTAX.create_scratch };
            let like = write
                .existing
                .as_ref()
                .filter(|_| !leaves_times)
                .and_then(|existing| D::create_like(&staging, existing, &layout));
            session
                .execute(&like.unwrap_or_else(|| create_table::<D>(create, &staging, &layout, D::SYNTAX.clustered)))?;
            Ok(Self { transaction, write, layout, staging, order: InOrder::default(), removals: Mutex::default() })
        })
    }

    /// Loads the rows, and halves a batch that is refused until the rows to blame stand alone.
    fn load(&self, session: &mut D::Session, rows: &RecordBatch, first: usize, flaws: &mut Vec<Flaw>) -> Result<()> {
        match session.load(&D::table(&self.staging), &self.layout, rows) {
            Err(error) if error.kind == ErrorKind::Refused && rows.num_rows() == 1 => {
                flaws.push(Flaw { row: first, column: None, reason: error.message, original: None, judged: None });
                Ok(())
            }
            Err(error) if error.kind == ErrorKind::Refused => {
                let half = rows.num_rows() / 2;
                self.load(session, &rows.slice(0, half), first, flaws)?;
                if self.write.reject || flaws.is_empty() {
                    self.load(session, &rows.slice(half, rows.num_rows() - half), first + half, flaws)?;
                }
                Ok(())
            }
            done => done,
        }
    }
}

/// Stages a time as it comes where only one side has a zone, so that the server converts it. Says whether any is.
fn leave_times_to_server<D: Dialect>(layout: &mut Table, incoming: &Table) -> bool {
    let Some([zoneless, instant]) = D::SYNTAX.settings.map(|settings| settings.time_types) else { return false };
    let mut has_any = false;
    for (column, incoming) in layout.columns.iter_mut().zip(&incoming.columns) {
        let (ty, declaration) = match (incoming.ty, column.ty) {
            (Type::Timestamp | Type::Date | Type::Text, Type::Instant) => (Type::Timestamp, zoneless),
            (Type::Instant, Type::Timestamp) => (Type::Instant, instant),
            _ => continue,
        };
        (*column, has_any) = (crate::declared::<D>(Column { ty, ..column.clone() }, declaration), true);
    }
    has_any
}

pub fn check_names<D: Dialect>(table: &Table) -> Result<()> {
    let (system, most) = (D::SYNTAX.system, D::SYNTAX.name_bytes);
    match table.column_names().chain([table.name.name.as_str()]).find(|name| name.len() > most) {
        None => Ok(()),
        Some(name) => {
            Err(Error::failed(format!("the name `{name}` is longer than the {most} bytes that {system} keeps"))
                .hint("give a column a shorter name with `select`, or a table with `to` or `--as`"))
        }
    }
}

impl<D: Dialect> Stage for SqlStage<'_, '_, D> {
    fn layout(&self) -> &Table {
        &self.layout
    }

    fn waits(&self) -> bool {
        true
    }

    fn part(&self, number: usize) -> Result<Box<dyn Part + '_>> {
        Ok(Box::new(SqlPart { stage: self, turn: D::SYNTAX.stages_privately.then(|| self.order.slot(number)) }))
    }

    fn remove(&self, keys: &RecordBatch) -> Result<()> {
        let (layout, mut removals) = (self.layout.project(&self.layout.key_positions()), self.removals.lock());
        self.transaction.with_session(|session| {
            let name = match &mut *removals {
                Some(name) => name,
                none => {
                    let name = none.insert(self.transaction.new_staging(&layout.name));
                    // With no key of its own, as the target may take two of these for one.
                    session.execute(&create_table::<D>(D::SYNTAX.create_scratch, name, &layout, false))?;
                    name
                }
            };
            session.load(&D::table(name), &layout, keys)
        })
    }

    fn seal(self: Box<Self>, checkpoint: Option<(String, String)>) -> Result<()> {
        let Self {
            transaction,
            write: Write { table, existing, mode, needs_checkpoint, are_stored, .. },
            layout,
            staging,
            removals,
            ..
        } = *self;
        let removals = removals.into_inner();
        let keys = layout.key_positions().into_iter().map(|at| (&layout.columns[at], &table.columns[at]));
        let folds_anew = |(stored, incoming): &(&Column, &Column)| {
            D::folds(stored) && !(incoming.declared_in(D::SYNTAX.system).is_some() && D::folds(incoming))
        };
        let folded_keys = keys.filter(folds_anew).map(|(stored, _)| stored.name.clone()).collect();
        let references = transaction.with_session(|session| {
            let staging = D::table(&staging);
            if existing.is_some() {
                if let Some(analyze) = D::SYNTAX.analyze.filter(|_| !layout.key.is_empty() && mode != Mode::Append) {
                    for staged in removals.iter().map(D::table).chain([staging]) {
                        session.execute(&format!("{analyze} {staged} ({})", D::list(&layout.key)))?;
                    }
                }
                return transaction.pool.dialect.references(session, &layout.name);
            }
            if !D::SYNTAX.clustered && !layout.key.is_empty() {
                let name = D::key_name(session, &layout.name)?.map(|name| format!("CONSTRAINT {} ", D::quote(&name)));
                session.execute(&format!(
                    "ALTER TABLE {staging} ADD {}{}",
                    name.unwrap_or_default(),
                    key_clause::<D>(&layout)
                ))?;
            }
            Ok(References::default())
        })?;
        transaction.sealed.lock().push(Sealed {
            layout,
            existing,
            mode,
            staging,
            removals,
            references,
            folded_keys,
            checkpoint,
            needs_checkpoint,
            are_stored,
        });
        Ok(())
    }
}

struct SqlPart<'a, 'p, D: Dialect> {
    stage: &'a SqlStage<'a, 'p, D>,
    /// With one session for all parts, they may as well keep their order.
    turn: Option<Slot<'a, ()>>,
}

impl<D: Dialect> Part for SqlPart<'_, '_, D> {
    fn write(&mut self, rows: &RecordBatch) -> Result<Vec<Flaw>> {
        self.turn.as_ref().map(Slot::wait_turn).transpose()?;
        let mut flaws = Vec::new();
        self.stage.transaction.with_session(|session| self.stage.load(session, rows, 0, &mut flaws))?;
        Ok(flaws)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.turn.map_or(Ok(()), |turn| turn.finish(Ok))
    }
}
