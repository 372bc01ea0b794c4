//! Makes one row of each group of duplicates.

mod cluster;
mod compare;
mod members;
mod survive;
mod verdicts;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::row::{RowConverter, SortField};
use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;
use towpath_core::prints::show_key;
use towpath_core::{Breach, Changes, ColumnView, Flaw, Judged, Result, SOURCE, Severity, Spool, fit};

pub use members::{Known, Matches, matches_table};
pub use verdicts::{Record, Verdict, verdicts_table};

use crate::judge::objects;
use crate::program::named;
use crate::values::{identity, with_nulls};
use crate::{ALL, Cleaner, Dedup, Keep};

pub const DEDUP: &str = "dedup";

/// A row's number among all that came.
type Number = u32;

pub struct Merged {
    /// In the working columns.
    pub rows: Spool,
    pub merged: u64,
    pub matches: Option<Matches>,
    pub notes: Vec<String>,
}

/// The rows that came, and what decides between them.
struct Records<'a> {
    cleaner: &'a Cleaner,
    dedup: &'a Dedup,
    rows: &'a Spool,
    is_sound: Vec<bool>,
    /// The place of each one's source in `from`.
    source: Vec<u16>,
    /// Grows with `order`. It is 0 where that is NULL, or there is none.
    age: Vec<u32>,
}

impl Cleaner {
    /// The slots in which exact duplicates are equal, and whether NULLs are then equal too.
    fn duplicate_slots(&self, dedup: &Dedup) -> Result<(Vec<usize>, bool)> {
        let key: Vec<_> =
            self.naming_slots().into_iter().filter(|&at| self.working.columns[at].name != SOURCE).collect();
        let all = || self.kept().into_iter().filter(|&at| self.working.columns[at].name != SOURCE).collect();
        let by = dedup.by.0.iter().map(|name| named(&self.working, name)).collect::<Result<Vec<_>>>()?;
        Ok(if by.is_empty() { (if key.is_empty() { all() } else { key }, true) } else { (by, false) })
    }

    /// Refuses settings that these columns cannot meet.
    pub fn check_dedup(&self) -> Result<()> {
        let Some(dedup) = &self.setting.rules.dedup else { return Ok(()) };
        let mut names = dedup.order.0.iter().chain(&dedup.by.0).chain(dedup.survive.keys().filter(|name| *name != ALL));
        if let Some(name) = dedup
            .survive
            .keys()
            .find(|name| self.working.position(name).is_some_and(|at| self.naming_slots().contains(&at)))
        {
            return Err(towpath_core::Error::usage(format!(
                "`{name}` is in the key, so it is that of the row that is kept, and takes no rule in `survive`"
            )));
        }
        let checked = names.try_for_each(|name| named(&self.working, name).map(drop)).and_then(|()| {
            dedup
                .matching
                .as_ref()
                .map_or(Ok(()), |own| members::key_slots(self, own).and(compare::expressions(self, own)).map(drop))
        });
        checked.map_err(|error| error.about("`dedup`"))
    }

    /// Takes all the rows, in the working columns. `sources` has the label of each source, in order.
    pub fn merge(&self, rows: &Spool, sources: &[String], known: Option<Known>) -> Result<Merged> {
        let dedup = self.setting.rules.dedup.as_ref().expect("only a flow with `dedup` merges");
        if rows.rows() > u64::from(Number::MAX) {
            return Err(towpath_core::Error::failed("`dedup` takes at most 4 billion rows"));
        }
        let records = Records::new(self, dedup, rows, sources)?;
        let Some((matching, known)) = dedup.matching.as_ref().zip(known) else { return records.merge_exactly() };
        let mut resolved = members::resolve(&records, matching, sources, known)?;
        let (rows, gives) = records.survivors(&resolved.groups, &|mut batch, numbers| {
            let ids: Int64Array = numbers.iter().map(|&number| resolved.member_of(number)).collect();
            batch.rows = replaced(&batch.rows, named(&self.working, &matching.member)?, Arc::new(ids))?;
            Ok(batch)
        })?;
        let (merged, notes) = (records.rows.rows() - rows.rows(), std::mem::take(&mut resolved.notes));
        Ok(Merged { rows, merged, matches: Some(resolved.matches(&gives, records.rows.room())?), notes })
    }
}

fn replaced(rows: &RecordBatch, at: usize, array: ArrayRef) -> Result<RecordBatch> {
    let mut arrays = rows.columns().to_vec();
    arrays[at] = array;
    Ok(RecordBatch::try_new(rows.schema(), arrays)?)
}

impl<'a> Records<'a> {
    fn new(cleaner: &'a Cleaner, dedup: &'a Dedup, rows: &'a Spool, sources: &[String]) -> Result<Self> {
        let table = rows.table();
        let order = dedup.order.0.iter().map(|name| named(table, name)).collect::<Result<Vec<_>>>()?;
        let converter =
            RowConverter::new(order.iter().map(|&at| SortField::new(table.columns[at].ty.arrow())).collect())?;
        let (mut is_sound, mut source, mut keys, mut dated) =
            (Vec::new(), Vec::new(), converter.empty_rows(0, 0), Vec::new());
        for batch in rows.batches() {
            let (first, batch) = batch?;
            is_sound.extend(fit::sound_rows(batch.rows.num_rows(), &batch.flaws).values().iter());
            let labels = table.position(SOURCE).map(|at| ColumnView::new(batch.rows.column(at), table.columns[at].ty));
            let place = |row| {
                sources.iter().position(|label| labels.as_ref().is_some_and(|own| own.bytes(row) == label.as_bytes()))
            };
            source.extend((0..batch.rows.num_rows()).map(|row| place(row).unwrap_or(0) as u16));
            if let Some(&lead) = order.first() {
                converter.append(&mut keys, batch.rows.project(&order)?.columns())?;
                dated.extend(
                    (0..batch.rows.num_rows())
                        .filter(|&row| batch.rows.column(lead).is_valid(row))
                        .map(|row| first as usize + row),
                );
            }
        }
        dated.par_sort_unstable_by_key(|&number| keys.row(number));
        let mut age = vec![0; source.len()];
        for (alike, rank) in dated.chunk_by(|a, b| keys.row(*a) == keys.row(*b)).zip(1..) {
            alike.iter().for_each(|&number| age[number] = rank);
        }
        Ok(Self { cleaner, dedup, rows, is_sound, source, age })
    }

    fn merge_exactly(&self) -> Result<Merged> {
        let ((slots, are_nulls_equal), table) = (self.cleaner.duplicate_slots(self.dedup)?, self.rows.table());
        let (mut ids, mut buffer) = (Vec::new(), Vec::new());
        for batch in self.rows.batches() {
            let (first, batch) = batch?;
            let told = batch.rows.project(&slots)?;
            let views = ColumnView::all(&told, &table.project(&slots));
            // Two people with no email are not one person.
            let rows = (0..told.num_rows())
                .filter(|&row| are_nulls_equal || !views.iter().any(|view| survive::is_missing(view, row)));
            let rows = rows
                .map(|row| (row, (first as usize + row) as Number))
                .filter(|(_, number)| self.is_sound[*number as usize]);
            ids.extend(rows.map(|(row, number)| (identity(&views, row, &mut buffer), number)));
        }
        ids.par_sort_unstable();
        let preferred = |&number: &Number| {
            let (age, sign) =
                (i64::from(self.age[number as usize]), if self.dedup.keep == Some(Keep::Last) { -1 } else { 1 });
            (age == 0, sign * age, sign * i64::from(number))
        };
        let group = |alike: &[(u128, Number)]| {
            let mut group: Vec<_> = alike.iter().map(|(_, number)| *number).collect();
            group.sort_unstable_by_key(preferred);
            group
        };
        let groups: Vec<_> = ids.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1).map(group).collect();
        let (rows, _) = self.survivors(&groups, &|batch, _| Ok(batch))?;
        let (merged, events) = (self.rows.rows() - rows.rows(), self.merge_events(&groups, &slots)?);
        Ok(Merged {
            rows: self.without_held_keys(with_warnings(rows, events)?)?,
            merged,
            matches: None,
            notes: Vec::new(),
        })
    }

    /// For each row that has given way, which one it gave way to.
    fn merge_events(&self, groups: &[Vec<Number>], by: &[usize]) -> Result<Vec<Flaw>> {
        let (cleaner, mut positions, mut texts) = (self.cleaner, HashMap::new(), HashMap::new());
        let wanted: HashSet<_> = groups.iter().flatten().collect();
        let shown = Some(cleaner.naming_slots()).filter(|key| !key.is_empty()).unwrap_or_else(|| by[..1].to_vec());
        for batch in self.rows.batches().filter(|_| !wanted.is_empty()) {
            let (first, batch) = batch?;
            let numbers: Vec<_> =
                (first as Number..).take(batch.rows.num_rows()).filter(|number| wanted.contains(number)).collect();
            let batch = cleaner.mask(batch.keep(|row| wanted.contains(&((first as usize + row) as Number)))?)?;
            for (row, (number, text)) in
                numbers.into_iter().zip(objects(&batch.rows.project(&cleaner.kept())?, &cleaner.output)).enumerate()
            {
                let key = show_key(shown.iter().map(|&at| (&cleaner.masked.columns[at], batch.rows.column(at))), row);
                let parts = [batch.file.clone(), batch.lines.get(row).map(|line| format!("line {line}")), Some(key)];
                positions.insert(number, parts.into_iter().flatten().collect::<Vec<_>>().join(", "));
                texts.insert(number, text);
            }
        }
        let by = by.iter().map(|&at| cleaner.working.columns[at].name.as_str()).collect::<Vec<_>>().join(", ");
        let event = |(leader, number): (&Number, &Number)| {
            let reason = format!("it has the same {by} as the row that is kept: {}", positions[leader]);
            let breaches = vec![Breach { check: DEDUP.to_owned(), column: None, severity: Severity::Merge, reason }];
            let (position, row) = (positions[number].clone(), texts.remove(number).unwrap_or_default());
            Flaw {
                judged: Some(Arc::new(Judged { breaches, position, row, is_cleaned: true, masked: None })),
                ..Flaw::default()
            }
        };
        Ok(groups.iter().flat_map(|group| group[1..].iter().map(|number| (&group[0], number))).map(event).collect())
    }

    /// A rejected row keeps the stored row of its key as it is. That must not be so if another row with the key loads.
    fn without_held_keys(&self, rows: Spool) -> Result<Spool> {
        let own = self.cleaner.naming_slots();
        let key = if own.is_empty() { self.cleaner.duplicate_slots(self.dedup)?.0 } else { own };
        let key: Vec<_> = key.into_iter().filter(|&at| rows.table().columns[at].name != SOURCE).collect();
        if self.is_sound.iter().all(|is_sound| *is_sound) {
            return Ok(rows);
        }
        let identities = |batch: &Changes| {
            let (told, mut buffer) = (batch.rows.project(&key)?, Vec::new());
            let views = ColumnView::all(&told, &rows.table().project(&key));
            Result::<Vec<_>>::Ok((0..told.num_rows()).map(|row| identity(&views, row, &mut buffer)).collect())
        };
        let mut loaded = HashSet::new();
        for batch in rows.batches() {
            let batch = batch?.1;
            let is_sound = fit::sound_rows(batch.rows.num_rows(), &batch.flaws);
            loaded.extend(
                identities(&batch)?
                    .into_iter()
                    .zip(is_sound.values())
                    .filter(|(_, is_sound)| *is_sound)
                    .map(|(id, _)| id),
            );
        }
        rows.map(|_, mut batch| {
            let ids = identities(&batch)?;
            for &at in &key {
                let taken = batch.flaws.iter().map(|flaw| flaw.row).filter(|&row| loaded.contains(&ids[row]));
                batch.rows = replaced(&batch.rows, at, with_nulls(batch.rows.column(at), taken)?)?;
            }
            Ok(batch)
        })
    }
}

/// Has the first row carry warnings that are of rows which have gone.
fn with_warnings(rows: Spool, mut warnings: Vec<Flaw>) -> Result<Spool> {
    if warnings.is_empty() {
        return Ok(rows);
    }
    rows.map(|_, mut batch| {
        batch.warnings.extend(warnings.drain(..).map(|warning| Flaw { row: 0, ..warning }));
        Ok(batch)
    })
}
