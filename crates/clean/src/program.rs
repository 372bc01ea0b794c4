//! Rules as steps. Each makes one array from earlier ones, of which the first are the source's columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use towpath_core::fit::Misfit;
use towpath_core::{Column, Error, ErrorKind, Result, Severity, Table, Type};

use crate::{Expression, Mask, Queries};

/// Takes its inputs and their length, and reports the rows that fail.
pub type Kernel = Box<dyn Fn(&[ArrayRef], usize, &mut Vec<Misfit>) -> Result<ArrayRef> + Send + Sync>;

pub struct Value {
    pub ty: Type,
    /// The values that it comes of, and itself.
    pub ancestors: BTreeSet<usize>,
}

/// What it means when a row fails a step.
#[derive(Clone)]
pub struct Judge {
    pub check: String,
    pub column: Option<String>,
    pub severity: Severity,
}

pub struct Step {
    pub inputs: Vec<usize>,
    pub kernel: Kernel,
    pub judge: Option<Judge>,
}

/// A column on its way.
#[derive(Clone)]
pub struct Slot {
    pub column: Column,
    pub value: usize,
    /// The source's column that it stands for.
    pub origin: Option<usize>,
    pub mask: Option<Mask>,
    pub is_dropped: bool,
}

/// A row that has failed the step which makes a value.
pub struct Hit {
    pub row: usize,
    pub value: usize,
    pub judge: Judge,
    pub reason: String,
}

pub struct Program {
    pub input: Table,
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
    pub slots: Vec<Slot>,
    pub queries: Arc<dyn Queries>,
}

impl Program {
    pub fn new(input: &Table, queries: Arc<dyn Queries>) -> Self {
        let columns = || input.columns.iter().enumerate();
        let slot = |(at, column): (usize, &Column)| Slot {
            column: column.clone(),
            value: at,
            origin: Some(at),
            mask: None,
            is_dropped: false,
        };
        Self {
            input: input.clone(),
            values: columns().map(|(at, column)| Value { ty: column.ty, ancestors: [at].into() }).collect(),
            steps: Vec::new(),
            slots: columns().map(slot).collect(),
            queries,
        }
    }

    /// The columns as they are so far.
    pub fn table(&self) -> Table {
        Table {
            columns: self.slots.iter().map(|slot| slot.column.clone()).collect(),
            key: Vec::new(),
            ..self.input.clone()
        }
    }

    pub fn slot(&self, name: &str) -> Result<usize> {
        named(&self.table(), name)
    }

    pub fn values_of(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| Ok(self.slots[self.slot(name)?].value)).collect()
    }

    pub fn types(&self, values: &[usize]) -> Vec<Type> {
        values.iter().map(|&value| self.values[value].ty).collect()
    }

    /// The source's columns that a value comes of.
    pub fn sources(&self, value: usize) -> impl Iterator<Item = usize> {
        self.values[value].ancestors.range(..self.input.columns.len()).copied()
    }

    /// Returns the new value.
    pub fn add(&mut self, inputs: Vec<usize>, ty: Type, kernel: Kernel, judge: Option<Judge>) -> usize {
        let value = self.values.len();
        let ancestors =
            inputs.iter().flat_map(|&input| &self.values[input].ancestors).copied().chain([value]).collect();
        self.values.push(Value { ty, ancestors });
        self.steps.push(Step { inputs, kernel, judge });
        value
    }

    /// SQL on the columns as they are so far, with the values that it reads.
    pub fn expression(&self, sql: &str) -> Result<(Vec<usize>, Expression)> {
        let expression = self.queries.expression(sql, &self.table())?;
        Ok((expression.columns.iter().map(|&at| self.slots[at].value).collect(), expression))
    }

    /// Makes the values after those in `arrays`, up to `end`.
    pub fn run(&self, arrays: &mut Vec<ArrayRef>, end: usize, rows: usize, hits: &mut Vec<Hit>) -> Result<()> {
        for value in arrays.len()..end {
            let (step, mut misfits) = (&self.steps[value - self.input.columns.len()], Vec::new());
            let inputs: Vec<_> = step.inputs.iter().map(|&input| arrays[input].clone()).collect();
            arrays.push((step.kernel)(&inputs, rows, &mut misfits)?);
            if let Some(judge) = &step.judge {
                hits.extend(misfits.into_iter().map(|(row, reason)| Hit { row, value, judge: judge.clone(), reason }));
            }
        }
        Ok(())
    }
}

/// The place of a column that a rule names.
pub fn named(table: &Table, name: &str) -> Result<usize> {
    table.require(name).map_err(|error| Error {
        kind: ErrorKind::Usage,
        message: format!("the rows have no column `{name}`"),
        ..error
    })
}

/// A row on which the expression fails, as by dividing by zero, is found by halving, and gets NULL.
pub fn evaluate(
    expression: &Expression,
    inputs: &[ArrayRef],
    rows: usize,
    misfits: &mut Vec<Misfit>,
) -> Result<ArrayRef> {
    match (expression.evaluate)(inputs, rows) {
        Err(error) if error.kind == ErrorKind::Refused && rows <= 1 => {
            misfits.extend((rows == 1).then_some((0, error.message)));
            Ok(new_null_array(&expression.ty.arrow(), rows))
        }
        Err(error) if error.kind == ErrorKind::Refused => {
            let half = |(first, rows)| {
                let (inputs, known): (Vec<_>, _) =
                    (inputs.iter().map(|input| input.slice(first, rows)).collect(), misfits.len());
                let made = evaluate(expression, &inputs, rows, misfits);
                misfits[known..].iter_mut().for_each(|(row, _)| *row += first);
                made
            };
            let [left, right] = [(0, rows / 2), (rows / 2, rows - rows / 2)].map(half);
            Ok(arrow::compute::concat(&[&left?, &right?])?)
        }
        made => made,
    }
}
