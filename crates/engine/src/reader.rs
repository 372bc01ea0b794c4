//! Sources and targets as change capture reads them: into a spool, on all the workers.

use std::cell::{OnceCell, RefCell};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use towpath_capture::{Reader, Request};
use towpath_core::{
    Changes, Column, ColumnView, Comparison, Connector, Error, ErrorKind, Filter, Result, Room, Spool, Table, Type,
};
use towpath_deliver::{Load, Strategy};

use crate::input::{Feed, Input, Read, Reading, SOURCE};
use crate::resources::Resources;

pub struct InputReader<'a> {
    pub input: &'a Input,
    pub key: Vec<String>,
    pub resources: &'a Resources,
    /// The target's system, if it is a database.
    pub system: Option<&'static str>,
    pub reading_back: bool,
    /// What a user should know about the last read.
    pub notes: RefCell<Vec<String>>,
}

impl<'a> InputReader<'a> {
    pub fn new(input: &'a Input, key: &[String], resources: &'a Resources, system: Option<&'static str>) -> Self {
        Self { input, key: key.to_vec(), resources, system, reading_back: false, notes: RefCell::default() }
    }

    pub fn read_all(&self) -> Result<Spool> {
        // A text file may turn out to have more columns.
        loop {
            let names: Vec<_> = self.table().column_names().map(str::to_owned).collect();
            let read = self.read(Request::of(&names))?;
            if self.table().columns.len() == names.len() {
                return Ok(read);
            }
        }
    }
}

impl Reader for InputReader<'_> {
    fn table(&self) -> Table {
        let table = self.input.table();
        let key = self.key.iter().map(|name| table.column(name).map_or(name, |column| &column.name).clone());
        Table { key: key.collect(), ..table }
    }

    fn read(&self, Request { columns, filter, keep, uncommitted, is_sample }: Request<'_>) -> Result<Spool> {
        self.input.require_columns()?;
        let workers = if is_sample || uncommitted { 1 } else { self.resources.threads() };
        loop {
            let table = self.table();
            let columns: Vec<_> = columns.iter().map(|name| table.require(name)).collect::<Result<_>>()?;
            let table = table.project(&columns);
            let spool = Mutex::new(Spool::new(table.clone(), self.room()));
            let reading = Reading {
                columns,
                filter: filter.clone(),
                workers,
                bound_for: self.system,
                reading_back: self.reading_back,
                uncommitted,
            };
            let read = self.input.read_batches(&reading, |changes| {
                let kept = keep(&table, changes)?;
                let is_enough = is_sample && kept.rows.num_rows() > 0;
                spool.lock().push(kept)?;
                if is_enough { Err(Error::cancelled()) } else { Ok(()) }
            });
            match read {
                Ok(Read::Revised) => continue,
                Ok(Read::Complete(notes)) => *self.notes.borrow_mut() = notes,
                Err(error) if is_sample && error.kind == ErrorKind::Cancelled => {}
                Err(error) => return Err(error),
            }
            return Ok(spool.into_inner());
        }
    }

    fn room(&self) -> &Room {
        &self.resources.room
    }
}

/// The rows that a target table has of one source table, as they stand.
pub struct TargetReader<'a> {
    pub target: &'a Arc<dyn Connector>,
    pub resources: &'a Resources,
    pub strategy: &'a Strategy,
    /// With the target table's name, the incoming columns and the key.
    pub incoming: Table,
    pub label: String,
    /// The label of the shard whose rows alone count.
    pub shard: Option<&'a str>,
    pub input: OnceCell<Result<Option<Input>>>,
}

impl<'a> TargetReader<'a> {
    /// For all the rows of a table.
    pub fn plain(engine: &'a crate::Engine, target: &'a Arc<dyn Connector>, label: String, incoming: Table) -> Self {
        static APPEND: LazyLock<Strategy> = LazyLock::new(|| Strategy::of(Load::Append));
        Self {
            target,
            resources: &engine.resources,
            strategy: &APPEND,
            incoming,
            label,
            shard: None,
            input: OnceCell::new(),
        }
    }

    /// `None` if there is no such table. Most commits never ask.
    fn input(&self) -> Result<Option<&Input>> {
        let open = || {
            let Some(table) = self.target.describe(&self.incoming.name)?.filter(|table| !table.columns.is_empty())
            else {
                return Ok(None);
            };
            let (is_text, input) =
                (table.inferred, Input::one(Feed::new(self.label.clone(), false, self.target.clone(), table)));
            if is_text {
                // Only a whole read tells all of a JSON file's columns.
                self.reader(&input).read(Request {
                    keep: &|_, changes| changes.keep(|_| false),
                    ..Request::of(input.table().column_names())
                })?;
                let mut spelled = input.table();
                let like = |column: &Column| {
                    self.incoming.column(&column.name).cloned().unwrap_or_else(|| column.retyped(Type::Text))
                };
                spelled.columns = spelled.columns.iter().map(like).collect();
                input.spell_for(&spelled, true);
            }
            Ok(Some(input))
        };
        self.input.get_or_init(open).as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    fn reader<'b>(&'b self, input: &'b Input) -> InputReader<'b> {
        InputReader {
            reading_back: true,
            ..InputReader::new(input, &self.incoming.key, self.resources, self.target.system())
        }
    }

    /// Reads the rows of every shard and of every time.
    pub fn all_versions(&self, request: Request<'_>) -> Result<Spool> {
        self.input()?.map_or_else(
            || Ok(Spool::new(self.incoming.clone(), self.room())),
            |input| self.reader(input).read(request),
        )
    }

    pub fn has_rows(&self) -> Result<bool> {
        Ok(!self
            .all_versions(Request { is_sample: true, ..Request::of(self.table().column_names().take(1)) })?
            .is_empty())
    }
}

impl Reader for TargetReader<'_> {
    /// If it cannot be described, it seems to have the incoming columns, and a read then says why.
    fn table(&self) -> Table {
        self.input().map_or_else(
            |_| self.incoming.clone(),
            |input| input.map(|input| self.reader(input).table()).unwrap_or_default(),
        )
    }

    fn read(&self, mut request: Request<'_>) -> Result<Spool> {
        let Some(input) = self.input()? else { return Ok(Spool::new(self.incoming.clone(), self.room())) };
        let table = input.table();
        let needed = self.strategy.telling_columns().into_iter().chain(self.shard.map(|_| SOURCE));
        for name in needed.filter(|name| table.position(name).is_some()) {
            request.columns.extend((!request.columns.iter().any(|asked| asked == name)).then(|| name.to_owned()));
        }
        let Some(shard) = self.shard else { return self.strategy.current(self.reader(input).read(request)?) };
        let keep = |table: &Table, changes: Changes| {
            let labels = changes.rows.column(table.require(SOURCE)?).clone();
            (request.keep)(
                table,
                changes.keep(|row| ColumnView::new(&labels, Type::Text).bytes(row) == shard.as_bytes())?,
            )
        };
        let filter = Filter::All(vec![request.filter.clone(), Filter::compare(SOURCE, Comparison::Equal, shard)]);
        self.strategy.current(self.reader(input).read(Request {
            filter,
            keep: &keep,
            columns: request.columns.clone(),
            ..request
        })?)
    }

    fn room(&self) -> &Room {
        &self.resources.room
    }
}
