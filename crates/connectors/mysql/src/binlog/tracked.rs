//! One followed table: its layout as of the event in hand, and its changes so far.

use towpath_core::{ChangeBuilder, Commit, Error, Event, Followed, Mark, Op, Position, Result, TableName};
use towpath_sql::{read_notes, write_notes};

use super::charsets::Charsets;
use super::json;
use super::layout::Layout;
use super::table_map::{Cell, Stored};
use super::values::{Outcome, Read};
use crate::ddl::Name;
use crate::decode::{Stamp, zero_dates};
use crate::packets::garbled;

pub type Emit<'a> = &'a mut dyn FnMut(Event) -> Result<()>;

pub struct Tracked {
    pub name: TableName,
    pub full_name: Name,
    position: Position,
    pub layout: Layout,
    pub builder: ChangeBuilder,
    /// The stored columns for which `reads` was made.
    stored: Vec<Stored>,
    reads: Vec<Read>,
    /// Its changes cannot be read until it has joined again.
    is_lost: bool,
    pub has_had_rows: bool,
    is_mariadb: bool,
    /// The target is a MySQL too, which takes any date.
    keeps_odd_dates: bool,
    zero_dates: Vec<u64>,
}

impl Tracked {
    pub fn new(
        Followed { name, position, layout }: Followed,
        full_name: Name,
        is_mariadb: bool,
        keeps_odd_dates: bool,
    ) -> Result<Self> {
        let layout: Layout = read_notes(&layout)?;
        let builder = ChangeBuilder::new(layout.table(&name, is_mariadb));
        let (stored, reads, is_lost, has_had_rows, zero_dates) = Default::default();
        Ok(Self {
            name,
            full_name,
            position,
            layout,
            builder,
            stored,
            reads,
            is_lost,
            has_had_rows,
            is_mariadb,
            keeps_odd_dates,
            zero_dates,
        })
    }

    /// Whether the target lacks what is committed here.
    #[inline]
    pub fn wants(&self, position: Position) -> bool {
        position > self.position && !self.is_lost
    }

    pub fn is_assumed(&self, position: Position) -> bool {
        self.layout.assumed_until.is_some_and(|until| position <= until)
    }

    pub fn unknown_before_start(&self) -> Error {
        Error::failed(format!(
            "{} has been altered since `start`, and the binlog does not say what its columns were before",
            self.name
        ))
        .hint("start after that change, or take a snapshot by leaving `start` out")
    }

    pub fn lose(&mut self, why: &str, emit: Emit<'_>) -> Result<()> {
        self.is_lost = true;
        emit(Event::Lost(why.to_owned()))
    }

    pub fn change_to(&mut self, next: Layout, emit: Emit<'_>) -> Result<()> {
        if next.key != self.layout.key {
            return self.lose("its key has changed", emit);
        }
        let mut renames = Vec::new();
        for field in &next.fields {
            match self.layout.fields.iter().find(|old| old.id == field.id) {
                Some(old) => renames.extend((old.name != field.name).then(|| (old.name.clone(), field.name.clone()))),
                None if self.builder.table.position(&field.name).is_some() => {
                    emit(Event::Stale(format!("`{}` was dropped and added again", field.name)))?
                }
                None => {}
            }
        }
        self.flush(emit)?;
        let table = next.table(&self.name, self.is_mariadb);
        (self.builder, self.layout) = (ChangeBuilder::new(table.clone()), next);
        self.stored.clear();
        emit(Event::Altered { table, renames })?;
        emit(Event::Layout(write_notes(&self.layout)))
    }

    /// Gets ready for rows that are stored so, and says whether they fit the layout.
    #[inline]
    pub fn prepare(&mut self, stored: &[Stored], charsets: &mut Charsets) -> bool {
        if self.stored != stored {
            let columns = &self.builder.table.columns;
            // MariaDB ends a row with a hidden hash for each unique index on long text.
            let is_whole = stored
                .get(columns.len()..)
                .is_some_and(|hidden| hidden.iter().all(|&stored| self.is_mariadb && stored == Stored::Integer(8)));
            let reads = stored
                .iter()
                .zip(columns)
                .map(|(&stored, column)| Read::of(stored, column, charsets))
                .collect::<Option<_>>();
            let Some(reads) = reads.filter(|_| is_whole) else { return false };
            (self.stored, self.reads) = (stored.to_vec(), reads);
            self.zero_dates.resize(columns.len(), 0);
        }
        true
    }

    /// Adds one image of a row. What it lacks is taken from `before`, the image that an update started from.
    #[inline]
    pub fn push(
        &mut self,
        bytes: &[u8],
        cells: &[Cell],
        before: &[Cell],
        op: Op,
        commit: Commit,
        charsets: &mut Charsets,
    ) -> Result<()> {
        let mut size = 0;
        for (at, cell) in cells.iter().enumerate().take(self.reads.len()) {
            let is_kept = *cell == Cell::Absent && !self.builder.table.columns[at].generated;
            let column = &mut self.builder.batch.columns[at];
            match (if is_kept { before.get(at).unwrap_or(cell) } else { cell }, before.get(at)) {
                (Cell::Null, _) => column.push_null(),
                (Cell::Absent, _) => self.builder.push_absent(at, op),
                (Cell::Value(range), _) => {
                    size += range.len();
                    match self.reads[at].push(&bytes[range.clone()], column, charsets)? {
                        Outcome::Pushed => {}
                        Outcome::Odd(stamp) => self.push_odd_date(at, stamp, op),
                        Outcome::Garbled => {
                            return Err(garbled()
                                .about(format_args!("{}, column `{}`", self.name, self.layout.fields[at].name)));
                        }
                    }
                }
                (Cell::Differences(range), Some(Cell::Value(document))) => {
                    let mut written = None;
                    column.push_with(|out| written = json::write(&bytes[document.clone()], &bytes[range.clone()], out));
                    written.ok_or_else(garbled)?;
                    size += document.len();
                }
                (Cell::Differences(_), _) => {
                    return Err(super::server::lost(format!(
                        "the binlog has only what changed in `{}` of {}, and not the document",
                        self.layout.fields[at].name, self.name
                    ))
                    .hint(
                        "set binlog_row_image = FULL or binlog_row_value_options = '', and run with --full-refresh",
                    ));
                }
            }
        }
        self.builder.end_row(Mark::new(op, commit), size);
        Ok(())
    }

    /// As a snapshot treats it.
    #[cold]
    fn push_odd_date(&mut self, at: usize, stamp: Stamp, op: Op) {
        if self.keeps_odd_dates {
            return self.builder.push_odd(at, stamp.spelled(!matches!(self.reads[at], Read::Date)).as_bytes());
        }
        let batch = &mut self.builder.batch;
        batch.columns[at].push_null();
        match stamp == Stamp::default() {
            _ if op.removes() => {}
            true => self.zero_dates[at] += 1,
            false => batch.flaws.push(stamp.flaw(batch.rows(), at)),
        }
    }

    pub fn flush(&mut self, emit: Emit<'_>) -> Result<()> {
        for (count, column) in
            self.zero_dates.iter_mut().zip(&self.builder.table.columns).filter(|(count, _)| **count > 0)
        {
            emit(Event::Counted(zero_dates(column), std::mem::take(count)))?;
        }
        self.builder.flush(emit)
    }
}
