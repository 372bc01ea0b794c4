//! A flow's rules for one table's columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use parking_lot::Mutex;
use towpath_core::{Breach, Changes, Column, ColumnView, Error, Limits, Result, Severity, Table, Type, Zone, fit};

use crate::program::{Hit, Judge, Program, Slot};
use crate::survey::{Measure, Survey, Surveyed};
use crate::unique::{Seen, Unique};
use crate::{ALL, Queries, Rules, Test, checks, columns};

/// What the rules need to know of their flow.
#[derive(Clone)]
pub struct Setting {
    pub rules: Arc<Rules>,
    pub queries: Arc<dyn Queries>,
    /// The severity of a bad value whose rule has no `else`.
    pub on_error: Severity,
    /// The flow's `key`, in the columns that it writes.
    pub key: Vec<String>,
    /// The flow has many tables, so a rule for a column that this one lacks is passed over.
    pub is_lenient: bool,
    /// A column of dates, and the only day of it that is loaded.
    pub slice: Option<(String, i64)>,
    pub zone: Zone,
}

pub struct Cleaner {
    pub(crate) setting: Setting,
    pub(crate) program: Program,
    /// The number of values before the first check's.
    ruled: usize,
    pub(crate) uniques: Vec<Unique>,
    pub(crate) surveys: Vec<Survey>,
    /// The source's columns that a masked one comes of.
    pub(crate) hidden: BTreeSet<usize>,
    /// A column for each slot: in clear, and masked.
    pub working: Table,
    pub masked: Table,
    /// Those that are not dropped. Its key is the source's, if that is carried.
    pub output: Table,
}

/// One reading of all the rows, or of one commit's changes.
pub struct Pass {
    seen: Vec<Seen>,
    measures: Mutex<(u64, Vec<Measure>)>,
    filtered: Mutex<u64>,
}

impl Pass {
    pub fn rows(&self) -> u64 {
        self.measures.lock().0
    }

    /// The rows that were of another business date.
    pub fn filtered(&self) -> u64 {
        *self.filtered.lock()
    }
}

impl Cleaner {
    pub fn new(setting: Setting, input: &Table) -> Result<Self> {
        let (rules, mut program) = (setting.rules.clone(), Program::new(input, setting.queries.clone()));
        let lacks = |program: &Program, name: &String| setting.is_lenient && name != ALL && program.slot(name).is_err();
        for (name, rule) in rules.columns.iter().filter(|(_, rule)| rule.serial.is_none()) {
            if rule.adds() || !lacks(&program, name) {
                columns::apply(&mut program, name, rule, setting.on_error)
                    .map_err(|error| error.about(format_args!("column `{name}`")))?;
            }
        }
        let (ruled, mut uniques, mut surveys) = (program.values.len(), Vec::new(), Vec::new());
        for check in &rules.checks {
            let (test, name) = (check.test()?, check.name.clone().unwrap_or_default());
            if test.columns().iter().any(|name| lacks(&program, name)) {
                continue;
            }
            let column = if let [only] = test.columns() { Some(only.clone()) } else { None };
            let judge = Judge { check: name.clone(), column, severity: check.otherwise };
            let mut add = || {
                if let Some((inputs, kernel)) = checks::step(&program, test)? {
                    program.add(inputs, Type::Bool, kernel, Some(judge.clone()));
                } else if let Test::Unique(names) = test {
                    let places = names.iter().map(|name| program.slot(name)).collect::<Result<Vec<_>>>()?;
                    let value = program.add(
                        program.values_of(names)?,
                        Type::Bool,
                        Box::new(|inputs, _, _| Ok(inputs[0].clone())),
                        None,
                    );
                    uniques.push((places, value, judge.clone()));
                }
                surveys.extend(Survey::new(&mut program, test, judge.clone())?);
                Ok(())
            };
            add().map_err(|error: Error| error.about(format_args!("check `{name}`")))?;
        }
        // Ids are given later. They come first in the table.
        let ids: Vec<_> =
            rules.serial().map(|(name, _)| name).into_iter().chain(rules.matching().map(|own| &own.member)).collect();
        for name in ids.iter().rev() {
            let value = program.add(
                Vec::new(),
                Type::Int64,
                Box::new(|_, rows, _| Ok(new_null_array(&Type::Int64.arrow(), rows))),
                None,
            );
            program.slots.insert(
                0,
                Slot { column: Column::new(*name, Type::Int64), value, origin: None, mask: None, is_dropped: false },
            );
        }
        let working = program.table();
        let unique = |(places, value, judge): (Vec<usize>, _, _)| {
            let places: Vec<_> = places.into_iter().map(|at| at + ids.len()).collect();
            Unique::new(places.clone(), working.project(&places).columns, value, judge)
        };
        let hidden = program
            .slots
            .iter()
            .filter(|slot| slot.mask.is_some())
            .flat_map(|slot| program.sources(slot.value))
            .collect();
        let masked = |slot: &Slot| match &slot.mask {
            Some(mask) => Column {
                limits: Limits { max_chars: mask.tells_apart().then_some(64), ..Limits::default() },
                ..Column::new(&slot.column.name, Type::Text)
            },
            None => slot.column.clone(),
        };
        let masked = Table { columns: program.slots.iter().map(masked).collect(), ..working.clone() };
        let uniques = uniques.into_iter().map(unique).collect();
        let mut cleaner =
            Self { setting, program, ruled, uniques, surveys, hidden, output: masked.clone(), working, masked };
        cleaner.output =
            Table { key: cleaner.carried_key().unwrap_or_default(), ..cleaner.masked.project(&cleaner.kept()) };
        cleaner.check_names().map(|()| cleaner)
    }

    fn check_names(&self) -> Result<()> {
        let names: Vec<_> = self.working.column_names().map(str::to_lowercase).collect();
        let is_new =
            |name: &String| self.program.input.column_names().filter(|own| own.to_lowercase() == *name).count() < 2;
        match names.iter().enumerate().find(|(at, name)| names[..*at].contains(name) && is_new(name)) {
            Some((_, name)) => Err(Error::usage(format!("the rows would have two columns `{name}`"))
                .hint("`rename` one of them, even if it is dropped")),
            None if self.output.columns.is_empty() && !self.working.columns.is_empty() => {
                Err(Error::usage("every column is dropped"))
            }
            None => Ok(()),
        }
    }

    pub fn start(&self) -> Result<Pass> {
        let (seen, measures) = (
            self.uniques.iter().map(Unique::start).collect::<Result<_>>()?,
            vec![Measure::default(); self.surveys.len()],
        );
        Ok(Pass { seen, measures: Mutex::new((0, measures)), filtered: Mutex::default() })
    }

    /// From the source's columns to the working ones, with a flaw or a warning for each row that fails.
    pub fn work(&self, raw: Changes, pass: &Pass) -> Result<Changes> {
        self.work_excusing(raw, pass, &|_| false)
    }

    pub(crate) fn work_excusing(
        &self,
        raw: Changes,
        pass: &Pass,
        is_excused: &dyn Fn(&Hit) -> bool,
    ) -> Result<Changes> {
        let (rows, mut arrays, mut hits) = (raw.rows.num_rows(), raw.rows.columns().to_vec(), Vec::new());
        self.program.run(&mut arrays, self.ruled, rows, &mut hits)?;
        if let Some(days) = self.days(&arrays)? {
            let (days, day) = (ColumnView::new(&days, Type::Date), self.setting.slice.as_ref().map(|(_, day)| *day));
            let belongs = |row: usize| days.is_null(row) || days.ordinal(row) == day;
            let others = (0..rows).filter(|&row| !belongs(row)).count();
            if others > 0 {
                *pass.filtered.lock() += others as u64;
                return self.work_excusing(raw.keep(belongs)?, pass, is_excused);
            }
        }
        self.program.run(&mut arrays, self.program.values.len(), rows, &mut hits)?;
        let measures =
            self.surveys.iter().map(|own| own.measure(&arrays, self.setting.zone)).collect::<Result<Vec<_>>>()?;
        let mut sums = pass.measures.lock();
        sums.0 += rows as u64;
        sums.1.iter_mut().zip(measures).for_each(|(sum, more)| sum.add(more));
        drop(sums);

        let columns = self.program.slots.iter().map(|slot| arrays[slot.value].clone()).collect();
        let working = RecordBatch::try_new(self.working.schema(), columns)?;
        hits.retain(|hit| !raw.mark(hit.row).op.removes() && !is_excused(hit));
        if self.setting.rules.dedup.is_none() {
            self.see_uniques(&working, &raw, pass, &mut hits)?;
        }
        let (flaws, warnings) = self.judge(hits, Some(&raw), &working, &raw)?;
        Ok(Changes { rows: working, flaws, warnings, absent: Vec::new(), ..raw })
    }

    fn days(&self, arrays: &[ArrayRef]) -> Result<Option<ArrayRef>> {
        let slot = self
            .setting
            .slice
            .as_ref()
            .and_then(|(name, _)| self.working.position(name))
            .map(|at| &self.program.slots[at]);
        let slot = slot.filter(|slot| slot.value < arrays.len());
        slot.map(|slot| fit::convert(&arrays[slot.value], slot.column.ty, Type::Date, &mut Vec::new())).transpose()
    }

    /// A row that is not loaded takes no value from another. Changes are noted by [`see_stored`](Self::see_stored) instead.
    fn see_uniques(&self, working: &RecordBatch, batch: &Changes, pass: &Pass, hits: &mut Vec<Hit>) -> Result<()> {
        if self.uniques.is_empty() {
            return Ok(());
        }
        let mut counts = vec![true; working.num_rows()];
        let failed = hits.iter().filter(|hit| hit.judge.severity >= Severity::Reject).map(|hit| hit.row);
        let gone = batch.marks.iter().enumerate().filter(|(_, mark)| mark.op.removes()).map(|(row, _)| row);
        failed.chain(gone).chain(batch.flaws.iter().map(|flaw| flaw.row)).for_each(|row| counts[row] = false);
        self.uniques
            .iter()
            .zip(&pass.seen)
            .try_for_each(|(unique, seen)| unique.see(working.project(&unique.places)?.columns(), &counts, seen, hits))
    }

    /// Checks that merged rows are unique, and that those whose values come of several records still pass.
    pub fn recheck(&self, mut merged: Changes, pass: &Pass) -> Result<Changes> {
        let (mut hits, rows) = (Vec::new(), merged.rows.num_rows());
        if self.setting.rules.dedup.as_ref().is_some_and(|dedup| dedup.matching.is_some() || !dedup.survive.is_empty())
        {
            let mut arrays = vec![new_null_array(&arrow::datatypes::DataType::Null, rows); self.ruled];
            for (slot, array) in
                self.program.slots.iter().zip(merged.rows.columns()).filter(|(slot, _)| slot.value < self.ruled)
            {
                arrays[slot.value] = array.clone();
            }
            self.program.run(&mut arrays, self.program.values.len(), rows, &mut hits)?;
            let is_sound = fit::sound_rows(rows, &merged.flaws);
            hits.retain(|hit| hit.judge.severity >= Severity::Reject && is_sound.value(hit.row));
        }
        self.see_uniques(&merged.rows, &merged, pass, &mut hits)?;
        let (flaws, warnings) = self.judge(hits, None, &merged.rows, &merged)?;
        merged.flaws.extend(flaws);
        merged.warnings.extend(warnings);
        Ok(merged)
    }

    /// Notes rows in the columns of one of [`unique_columns`](Self::unique_columns).
    pub fn see_stored(&self, unique: usize, rows: &RecordBatch, pass: &Pass) -> Result<()> {
        self.uniques[unique].see(rows.columns(), &vec![true; rows.num_rows()], &pass.seen[unique], &mut Vec::new())
    }

    /// Whether the pass has found repeated values, whose rows only another can mark.
    pub fn learn(&self, pass: &mut Pass) -> Result<bool> {
        self.uniques
            .iter()
            .zip(pass.seen.drain(..))
            .try_fold(false, |any, (unique, seen)| Ok(unique.learn(seen)? || any))
    }

    pub fn forget(&self) {
        self.uniques.iter().for_each(Unique::forget);
    }

    /// The checks of the whole load that fail.
    pub fn conclude(&self, pass: &Pass, load: &Surveyed) -> Result<Vec<Breach>> {
        let (rows, measures) = pass.measures.lock().clone();
        let conclude =
            |(own, measure): (&Survey, _)| own.conclude(rows, measure, load, &*self.setting.queries).transpose();
        self.surveys.iter().zip(measures).filter_map(conclude).collect()
    }

    pub(crate) fn mask_rows(&self, working: &RecordBatch) -> Result<RecordBatch> {
        let mask = |(array, slot): (&ArrayRef, &Slot)| {
            slot.mask.as_ref().map_or(Ok(array.clone()), |mask| mask.apply(array, slot.column.ty))
        };
        Ok(RecordBatch::try_new(
            self.masked.schema(),
            working.columns().iter().zip(&self.program.slots).map(mask).collect::<Result<_>>()?,
        )?)
    }

    /// From the working columns to the masked ones.
    pub fn mask(&self, working: Changes) -> Result<Changes> {
        Ok(Changes { rows: self.mask_rows(&working.rows)?, ..working })
    }

    /// From the masked columns to some of the output's. A flaw stays, even if its column does not.
    pub fn project(&self, mut masked: Changes, columns: &[usize]) -> Result<Changes> {
        let kept = self.kept();
        let places: Vec<_> = columns.iter().map(|&at| kept[at]).collect();
        masked.flaws.iter_mut().for_each(|flaw| flaw.column = places.iter().position(|&at| Some(at) == flaw.column));
        Ok(Changes { rows: masked.rows.project(&places)?, ..masked })
    }
}
