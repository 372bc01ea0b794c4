//! Builds one table's changes from its messages, and follows its columns.

use std::collections::HashMap;
use std::mem::take;

use towpath_core::text::times;
use towpath_core::{ChangeBuilder, Commit, Error, Event, Flaw, Mark, Op, Result, Source, TableName, Type, Zone, names};
use towpath_deliver::{COMMITTED_AT, OLD, OP, POSITION, SEQ};
use towpath_files::json::{Members, unquoted};

use super::declared;
use super::envelope::{Action, Envelope, counted_time, hash, member, members};
use super::shape::{Coding, Field, Shape};
use super::values::{self, Outcome};
use crate::{DAY, Format, MESSAGE, MessageOptions, Whole};

/// A producer that makes up names would otherwise make a column of each.
const MOST_COLUMNS: usize = 4096;
const LONGEST_NAME: usize = 64;

type Emit<'a> = &'a mut dyn FnMut(Event) -> Result<()>;

/// What all the tables of a flow share.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub options: &'a MessageOptions,
    /// A database whose tables are declared as those in the messages.
    pub types: Option<&'a dyn Source>,
}

pub struct TableReader<'a> {
    reading: Reading<'a>,
    name: TableName,
    pub shape: Shape,
    builder: ChangeBuilder,
    positions: HashMap<String, usize>,
    zero_dates: u64,
    /// The messages that were left out as repeats.
    pub repeats: u64,
    /// Of the messages so far.
    pub bytes: u64,
}

/// Why a message's rows were not pushed.
enum Setback {
    Malformed(String),
    /// The shape has changed, so they are to be pushed again.
    Reshaped,
}

impl<'a> TableReader<'a> {
    pub fn new(reading: Reading<'a>, name: TableName, shape: Shape) -> Self {
        let builder = ChangeBuilder::new(Default::default());
        let mut reader =
            Self { reading, name, shape, builder, positions: HashMap::new(), zero_dates: 0, repeats: 0, bytes: 0 };
        if reading.options.whole.is_some() {
            reader.shape.fields =
                vec![Field::new(MESSAGE, Type::Text, Coding::Plain), Field::new(DAY, Type::Date, Coding::Plain)];
        }
        reader.rebuild();
        reader
    }

    /// Whether further messages could tell more of its first columns.
    pub fn is_learning(&self) -> bool {
        let Shape { fields, is_settled, .. } = &self.shape;
        !is_settled && (fields.is_empty() || fields.iter().any(|field| field.coding == Coding::Inferred))
    }

    pub fn table(&self) -> towpath_core::Table {
        towpath_core::Table::clone(&self.builder.table)
    }

    fn rebuild(&mut self) {
        let mut table = self.shape.table(&self.name);
        table.key.retain(|_| self.reading.options.whole.is_none());
        self.positions = table.column_names().map(str::to_owned).zip(0..).collect();
        self.builder = ChangeBuilder::new(table);
    }

    pub fn flush(&mut self, emit: Emit<'_>) -> Result<()> {
        let counts = [
            ("a zero date became NULL", &mut self.zero_dates),
            ("a message that came again was left out", &mut self.repeats),
        ];
        for (what, times) in counts.into_iter().filter(|(_, times)| **times > 0) {
            emit(Event::Counted(what.to_owned(), take(times)))?;
        }
        self.builder.flush(emit)
    }

    /// Takes back the rows from `first` on, and goes on with the shape as it is now.
    fn restart(&mut self, first: usize, emit: Emit<'_>) -> Result<()> {
        self.flush(&mut |event| match event {
            Event::Rows(_, _) if first == 0 => Ok(()),
            Event::Rows(table, changes) => emit(Event::Rows(table, changes.keep(|row| row < first)?)),
            other => emit(other),
        })?;
        self.rebuild();
        Ok(())
    }

    /// Adds a bad row for a message that cannot be read.
    pub fn reject(&mut self, text: &[u8], reason: String, commit: Commit, emit: Emit<'_>) -> Result<()> {
        let (batch, original) = (&mut self.builder.batch, Some(String::from_utf8_lossy(text).into_owned()));
        batch.columns.iter_mut().for_each(|column| column.push_null());
        batch.flaws.push(Flaw { row: batch.rows(), reason, original, ..Flaw::default() });
        self.builder.end_row(Mark::new(Op::Insert, commit), text.len());
        if self.builder.is_full() { self.flush(emit) } else { Ok(()) }
    }

    /// The inner error says why the message is a bad row. Nothing of it has been added then.
    pub fn take(&mut self, envelope: &Envelope, commit: Commit, emit: Emit<'_>) -> Result<Result<(), String>> {
        self.bytes += envelope.text.len() as u64 + 1;
        let taken = match (envelope.action, &self.reading.options.whole) {
            (_, Some(_)) if envelope.text.is_empty() => Ok(()),
            (_, Some(whole)) => self.push_whole(envelope, whole, commit),
            // A tombstone deletes only from a table that has a key.
            (Action::Rows(_), _) if envelope.text.is_empty() && self.shape.key.is_empty() => Ok(()),
            (Action::Rows(op), _) => self.take_rows(envelope, op, commit, emit)?,
            (Action::Truncate, _) => Ok(emit(self.builder.erasure(None, commit))?),
            (Action::Nothing, _) => Ok(()),
        };
        self.builder.is_full().then(|| self.flush(emit)).transpose().map(|_| taken)
    }

    fn push_whole(&mut self, envelope: &Envelope, whole: &Whole, commit: Commit) -> Result<(), String> {
        let (zone, mut time) = (Zone(self.reading.options.timezone), envelope.time);
        if let Some(path) = &whole.time {
            let value = path.split('.').try_fold(envelope.text, |within, name| member(&members(within).ok()?, name));
            let spelled = |value| {
                let moment = times::parse_moment(unquoted(value)?.as_bytes(), None)?;
                Some(if moment.zoned { moment.micros } else { zone.instant(moment.micros) })
            };
            time = value
                .and_then(|value| spelled(value).or_else(|| counted_time(value)))
                .ok_or(format!("the message has no time in `{path}`"))?;
        }
        if self.shape.key.is_empty() && self.builder.batch.rows() == 0 {
            self.shape.key = envelope.key(self.reading.options.format);
        }
        let columns = &mut self.builder.batch.columns;
        // In valid JSON a line break can only be spacing.
        columns[0]
            .push_with(|out| envelope.text.split(['\r', '\n']).for_each(|line| out.extend_from_slice(line.as_bytes())));
        columns[1].push_i32(zone.day_of(time) as i32);
        self.builder.end_row(Mark::new(Op::Insert, commit), envelope.text.len());
        Ok(())
    }

    fn take_rows(&mut self, envelope: &Envelope, op: Op, commit: Commit, emit: Emit<'_>) -> Result<Result<(), String>> {
        let parsed = envelope.rows.iter().map(|row| Ok((members(row.members)?, row.earlier.map(members).transpose()?)));
        let rows: Vec<_> = match parsed.collect::<Result<_, String>>() {
            Ok(rows) => rows,
            Err(why) => return Ok(Err(format!("the message's row is no JSON object: {why}"))),
        };
        loop {
            let first = self.builder.batch.rows();
            let pushed = self.follow(envelope, &rows)?.and_then(|()| {
                rows.iter().try_for_each(|(row, earlier)| self.push_change(envelope, op, row, earlier.as_ref(), commit))
            });
            match pushed {
                Ok(()) => return Ok(Ok(())),
                Err(Setback::Reshaped) => self.restart(first, emit)?,
                Err(Setback::Malformed(why)) => return self.restart(first, emit).map(|()| Err(why)),
            }
        }
    }

    /// Whether a member only tells what happened to the row.
    fn is_remark(&self, envelope: &Envelope, name: &str) -> bool {
        match self.reading.options.format {
            Format::Json => {
                !self.reading.options.keeps_remarks
                    && envelope.identity.is_some()
                    && [OP, SEQ, COMMITTED_AT, POSITION, OLD].contains(&name)
            }
            format => format == Format::Debezium && name.starts_with("__"),
        }
    }

    /// Has the shape hold the message's columns.
    fn follow(&mut self, envelope: &Envelope, rows: &[(Members, Option<Members>)]) -> Result<Result<(), Setback>> {
        let (options, declaration) = (self.reading.options, envelope.declared.map_or(0, |own| hash([Some(own)])));
        let is_known = |(at, (name, _)): &(usize, &(std::borrow::Cow<str>, &str))| {
            self.shape.fields.get(*at).is_some_and(|field| field.name == *name) || self.positions.contains_key(&**name)
        };
        let new: Vec<_> = rows
            .iter()
            .flat_map(|(row, _)| row.iter().enumerate())
            .filter(|member| !is_known(member))
            .map(|(_, member)| member)
            .filter(|(name, value)| {
                !self.is_remark(envelope, name)
                    && (*value != "null" || !self.shape.is_settled || self.reading.types.is_some() && declaration == 0)
            })
            .collect();
        if new.is_empty() && (declaration == self.shape.declaration || envelope.declared.is_none()) {
            return Ok(Ok(()));
        }
        let mut fields = match envelope.declared {
            Some(own) if options.format == Format::Canal => declared::of_canal(own),
            Some(own) => declared::of_debezium(own, envelope.is_from_mysql),
            None => Some(self.shape.fields.clone()),
        };
        let Some(fields) = &mut fields else {
            return Ok(Err(Setback::Malformed("the message's types cannot be read".to_owned())));
        };
        let described =
            self.reading.types.filter(|_| declaration == 0).map(|types| self.describe(types, envelope)).transpose()?;
        for (name, _) in new {
            if let Some(why) = unfit(name, fields).filter(|_| options.format == Format::Json) {
                return Ok(Err(Setback::Malformed(why)));
            }
            let column = described.as_ref().and_then(|table| table.column(name));
            fields.extend(
                match column
                    .map(|column| Field { name: name.to_string(), ..declared::of_column(options.format, column) })
                {
                    _ if fields.iter().any(|field| field.name == *name) => None,
                    None if options.format == Format::Debezium && !options.infers_types => return Err(untyped(name)),
                    field => field.or(Some(Field { name: name.to_string(), ty: None, coding: Coding::Inferred })),
                },
            );
        }
        if fields.len() > MOST_COLUMNS {
            return Ok(Err(Setback::Malformed(format!(
                "with this message the table would have more than {MOST_COLUMNS} columns"
            ))));
        }
        let within = |key: &[String]| {
            let find =
                |name: &String| Some(fields[names::find(name, fields.iter().map(|field| &*field.name))?].name.clone());
            key.iter().map(find).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())
        };
        let keys = [
            &options.key,
            &self.shape.key,
            &envelope.key(options.format),
            &described.map(|table| table.key).unwrap_or_default(),
        ];
        let key = keys.into_iter().find_map(|key| within(key)).unwrap_or_default();
        self.shape = Shape { fields: take(fields), key, declaration, ..take(&mut self.shape) };
        Ok(Err(Setback::Reshaped))
    }

    fn describe(&self, types: &dyn Source, envelope: &Envelope) -> Result<towpath_core::Table> {
        let name = if envelope.table.is_empty() { &*self.name.name } else { &envelope.table };
        let within = TableName { schema: Some(envelope.database.to_string()), name: name.to_owned() };
        let found = match types.describe(&within) {
            Ok(Some(table)) => Some(table),
            _ => types.describe(&TableName::bare(name))?,
        };
        found.ok_or_else(|| {
            Error::failed(format!("the connection in `types` has no table `{name}`"))
                .hint("if it has been dropped, name it in the flow's `exclude`")
        })
    }

    fn values<'m>(&self, row: &Members<'m>) -> Result<Vec<Option<&'m str>>, Setback> {
        let mut values = vec![None; self.shape.fields.len()];
        for (guess, (name, value)) in row.iter().enumerate() {
            let is_guessed = self.shape.fields.get(guess).is_some_and(|field| field.name == *name);
            let at = if is_guessed { Some(guess) } else { self.positions.get(&**name).copied() };
            if at.and_then(|at| values[at].replace(*value)).is_some() {
                return Err(Setback::Malformed(format!("the row has `{name}` twice")));
            }
        }
        Ok(values)
    }

    fn push_change(
        &mut self,
        envelope: &Envelope,
        op: Op,
        row: &Members,
        earlier: Option<&Members>,
        commit: Commit,
    ) -> Result<(), Setback> {
        let (format, key) = (self.reading.options.format, &self.shape.key);
        let (has_key, values) = (!key.is_empty(), self.values(row)?);
        // Maxwell leaves out NULLs if it is told to, and what has not changed if the server logs no more.
        let is_minimal = format == Format::Maxwell
            && op == Op::Update
            && earlier.is_none_or(|earlier| earlier.iter().all(|(name, _)| key.iter().any(|own| own == name)));
        let op = match earlier {
            Some(earlier) if op == Op::Update => {
                let earlier: Vec<_> =
                    self.values(earlier)?.into_iter().zip(&values).map(|(earlier, now)| earlier.or(*now)).collect();
                self.push_row(&earlier, Op::Before, has_key && (envelope.is_partial || is_minimal), commit)?;
                op
            }
            None if op == Op::Update && !has_key && format == Format::Json => Op::Insert,
            None if op == Op::Update && !has_key => {
                return Err(Setback::Malformed(
                    "the update tells no earlier values, so the flow needs a `key`".to_owned(),
                ));
            }
            _ => op,
        };
        let is_short = values.contains(&None);
        self.push_row(
            &values,
            op,
            has_key && if op == Op::Delete { envelope.is_partial || is_short } else { is_minimal },
            commit,
        )
    }

    /// With `is_partial`, a value that the message lacks is not known to be NULL.
    fn push_row(&mut self, values: &[Option<&str>], op: Op, is_partial: bool, commit: Commit) -> Result<(), Setback> {
        let (format, row, mut is_reshaped) = (self.reading.options.format, self.builder.batch.rows(), false);
        for (at, (field, value)) in self.shape.fields.iter_mut().zip(values).enumerate() {
            let builder = &mut self.builder.batch.columns[at];
            let outcome = match value {
                Some("null") | None if is_partial && (op.removes() || value.is_none()) => Outcome::Absent,
                Some("null") | None => {
                    builder.push_null();
                    continue;
                }
                Some(value) => values::push(format, field.ty, &field.coding, value, builder),
            };
            match outcome {
                Outcome::Pushed => continue,
                Outcome::Absent => {
                    self.builder.push_absent(at, op);
                    continue;
                }
                Outcome::ZeroDate => self.zero_dates += u64::from(!op.removes()),
                Outcome::Widen(ty) => (field.ty, is_reshaped) = (Some(ty), true),
                Outcome::Misfit if op.removes() && !self.shape.key.contains(&field.name) => {}
                Outcome::Misfit => {
                    let (original, reason) = (
                        value.and_then(unquoted).map(String::from),
                        format!("the message's value is no {}", builder.ty()),
                    );
                    self.builder.batch.flaws.push(Flaw { row, column: Some(at), reason, original, judged: None });
                }
            }
            self.builder.batch.columns[at].push_null();
        }
        self.builder.end_row(Mark::new(op, commit), values.iter().flatten().map(|value| value.len()).sum());
        if is_reshaped { Err(Setback::Reshaped) } else { Ok(()) }
    }
}

/// Why a member cannot be a column. The target would refuse the whole table, and for ever.
fn unfit(name: &str, fields: &[Field]) -> Option<String> {
    if name.trim().is_empty() || name.chars().count() > LONGEST_NAME {
        return Some(format!("a member's name must have 1 to {LONGEST_NAME} characters"));
    }
    let twin = fields.iter().find(|field| field.name != name && field.name.eq_ignore_ascii_case(name))?;
    Some(format!("`{name}` differs from the column `{}` only in case", twin.name))
}

fn untyped(column: &str) -> Error {
    Error::usage(format!("the messages have no schema for `{column}`, and without one Debezium's dates are numbers and its decimals bytes"))
        .hint("name the source's connection in `types`; or, to take the values as they are, set `types: inferred`")
}
