//! The incoming rows that a model cannot place: those without a key or a time, and those that share a key.

use towpath_core::{Column, ColumnView, Error, ErrorKind, Flaw, Result, Table, Type, clock_reading, names};

use super::held::{Held, Row};
use super::{Incoming, Site};

const SHOWN: usize = 3;

#[derive(Default)]
pub struct Rules {
    /// Columns that cannot be NULL.
    pub required: Vec<String>,
    /// Columns whose values are times.
    pub times: Vec<String>,
    pub is_keyless: bool,
}

/// The place of a column that a setting names.
pub fn named(table: &Table, name: &str) -> Result<usize> {
    table.require(name).map_err(|error| Error {
        kind: ErrorKind::Usage,
        message: format!("the rows have no column `{name}`"),
        ..error
    })
}

pub fn check_time(table: &Table, name: &str) -> Result<usize> {
    let at = named(table, name)?;
    match table.columns[at].ty {
        ty if ty.has_date() || ty == Type::Text => Ok(at),
        ty => Err(Error::usage(format!("`{name}` is {ty}, and not a time"))
            .hint("convert it in `select`, as with to_timestamp or to_date")),
    }
}

/// Refuses a table in which two columns have one name.
pub fn check_names(table: &Table, hint: &str) -> Result<()> {
    let names: Vec<_> = table.column_names().map(str::to_lowercase).collect();
    match names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
        Some((_, name)) => Err(Error::usage(format!("{} would have two columns `{name}`", table.name)).hint(hint)),
        None => Ok(()),
    }
}

pub fn screen(incoming: &mut Incoming, rules: &Rules, site: &Site) -> Result<()> {
    let table = incoming.rows.table().clone();
    if table.key.is_empty() && !rules.is_keyless {
        return Err(Error::usage(format!("this {} needs a key, and the rows have none", site.model.word()))
            .hint("name its columns with `key`"));
    }
    let key = table.key.iter().map(|name| named(&table, name)).collect::<Result<Vec<_>>>()?;
    let was = &site.star.source.key;
    if !(was.is_empty() || site.is_blank || rules.is_keyless || site.model.only_adds())
        && (was.len() != key.len() || was.iter().zip(&key).any(|(name, &at)| table.position(name) != Some(at)))
    {
        return Err(Error::usage(format!(
            "the key has changed from ({}) to ({})",
            was.join(", "),
            table.key.join(", ")
        ))
        .hint("keep the old one with `key`, or start anew with --full-refresh --drop-history"));
    }
    let required = rules.required.iter().map(|name| named(&table, name)).collect::<Result<Vec<_>>>()?;
    let times = rules.times.iter().map(|name| check_time(&table, name)).collect::<Result<Vec<_>>>()?;
    let mut is_whole = incoming.is_whole;
    incoming.rows.amend(|batch| {
        let (views, marks) = (ColumnView::all(&batch.rows, &table), &batch.marks);
        let counts = |row: &usize| marks.get(*row).is_none_or(|mark| !mark.op.removes());
        let flaw = |row, at, reason| Flaw { row, column: Some(at), reason, original: None, judged: None };
        let mut flaws = batch.flaws.clone();
        for &at in required.iter().filter(|&&at| batch.rows.column(at).null_count() > 0) {
            let rows = (0..batch.rows.num_rows()).filter(|&row| views[at].is_null(row));
            flaws.extend(
                rows.map(|row| flaw(row, at, format!("it is NULL, and the {} needs a value", site.model.word()))),
            );
        }
        // A row whose key cannot be told may be any of the stored ones.
        is_whole &= batch
            .flaws
            .iter()
            .all(|flaw| flaw.column.map_or(flaw.judged.is_some() && !flaw.is_unread(), |at| !key.contains(&at)));
        for &at in times.iter().filter(|&&at| views[at].ty == Type::Text) {
            let rows = (0..batch.rows.num_rows())
                .filter(|&row| !views[at].is_null(row) && clock_reading(&views[at], row).is_none());
            flaws.extend(rows.map(|row| {
                flaw(
                    row,
                    at,
                    format!(
                        "{} is not a time, or needs `date_order` to say whether its day comes first",
                        views[at].shown(row)
                    ),
                )
            }));
        }
        flaws.retain(|flaw| counts(&flaw.row));
        flaws.sort_by_key(|flaw| flaw.row);
        flaws.dedup_by_key(|flaw| flaw.row);
        flaws
    })?;
    incoming.is_whole = is_whole;
    Ok(())
}

/// The keys that have come more than once, with nothing to say which row counts.
#[derive(Default)]
pub struct Duplicates {
    count: u64,
    shown: Vec<String>,
}

impl Duplicates {
    pub fn add(&mut self, held: &Held, key: &[Column], rows: &[Row]) {
        self.count += 1;
        self.shown
            .extend((self.shown.len() < SHOWN).then(|| format!("{}: {} rows", held.show(key, rows[0]), rows.len())));
    }

    /// `alike` is what else the rows have in common.
    pub fn refuse(self, alike: &[String]) -> Result<()> {
        let alike = if alike.is_empty() { String::new() } else { format!(", with the same `{}`", alike.join("`, `")) };
        let error = Error::new(
            ErrorKind::Duplicate,
            format!("there is more than one row for {}{alike}", names::counted(self.count, "key")),
        );
        let error = self
            .shown
            .into_iter()
            .fold(error, Error::detail)
            .hint("set `key` to columns that are unique, or say with `order` which row counts");
        if self.count == 0 { Ok(()) } else { Err(error) }
    }
}
