//! Turns each column's rule into steps.

mod codes;
mod dates;
mod garbled;
pub mod mask;
mod text;

use arrow::array::{Array, AsArray, Scalar};
use arrow::compute::kernels::{cmp, zip::zip};
use arrow::compute::{and, is_not_null, is_null, nullif, or};
use towpath_core::{Column, ColumnBuilder, ColumnView, Error, Result, Severity, Type, fit};

use crate::program::{Judge, Kernel, Program, Slot, evaluate};
use crate::values::{Made, as_text, map_text, with_nulls};
use crate::{ALL, ColumnRule, Else, checks};

/// One column's rule, as far as it has been turned into steps.
struct Chain<'a> {
    program: &'a mut Program,
    name: &'a str,
    otherwise: Else,
    value: usize,
    /// It has been checked, but no value has been changed.
    is_untouched: bool,
    /// Each value that a failure makes NULL, with the one before it.
    nulled: Vec<[usize; 2]>,
}

impl Chain<'_> {
    fn ty(&self) -> Type {
        self.program.values[self.value].ty
    }

    fn judge(&self, what: &str, severity: Severity) -> Option<Judge> {
        Some(Judge { check: format!("{what}({})", self.name), column: Some(self.name.to_owned()), severity })
    }

    /// A step that cannot fail.
    fn then(&mut self, ty: Type, kernel: Kernel) {
        (self.value, self.is_untouched) = (self.program.add(vec![self.value], ty, kernel, None), false);
    }

    fn then_text(&mut self, make: impl for<'a> Fn(&'a str, &mut String) -> Made<'a> + Send + Sync + 'static) {
        self.then(Type::Text, text_kernel(self.ty(), make));
    }

    /// A step whose failures go by `else`.
    fn attempt(&mut self, what: &str, inputs: Vec<usize>, ty: Type, kernel: Kernel) {
        let (before, outcome) = (self.value, if self.otherwise == Else::Null { "NULL" } else { "the default" });
        let nulls = matches!(self.otherwise, Else::Null | Else::Default);
        let kernel: Kernel = match nulls {
            true => Box::new(move |inputs, rows, misfits| {
                let made = kernel(inputs, rows, misfits)?;
                misfits.iter_mut().for_each(|(_, reason)| *reason += &format!("; it is loaded as {outcome}"));
                with_nulls(&made, misfits.iter().map(|(row, _)| *row))
            }),
            false => kernel,
        };
        let judge = match self.otherwise {
            Else::Keep => None,
            Else::Stop => self.judge(what, Severity::Stop),
            Else::Reject => self.judge(what, Severity::Reject),
            Else::Null | Else::Default | Else::Warn => self.judge(what, Severity::Warn),
        };
        (self.value, self.is_untouched) = (self.program.add(inputs, ty, kernel, judge), false);
        self.nulled.extend((self.otherwise == Else::Null && before != usize::MAX).then_some([before, self.value]));
    }

    fn convert(&mut self, what: &str, ty: Type, kernel: Kernel) {
        self.attempt(what, vec![self.value], ty, kernel);
    }

    fn check(&mut self, what: &str, kernel: Kernel) {
        let stays = self.is_untouched && !matches!(self.otherwise, Else::Null | Else::Default);
        self.convert(what, self.ty(), kernel);
        self.is_untouched = stays;
    }

    fn tidy(&mut self, rule: &ColumnRule) {
        if self.ty() == Type::Text {
            if let Some(setting) = rule.garbled {
                self.convert(
                    "garbled",
                    Type::Text,
                    text_kernel(Type::Text, move |text, out| garbled::mend(text, setting, out)),
                );
            }
            (rule.strip_control == Some(true)).then(|| self.then_text(text::strip_control));
            (rule.half_width == Some(true)).then(|| self.then_text(text::half_width));
            (rule.trim == Some(true)).then(|| self.then_text(|text, _| Made::Text(text.trim())));
            if let Some(case) = rule.case {
                self.then_text(move |text, out| text::recase(text, case, out));
            }
        }
        let Some(marks) = &rule.null_if else { return };
        // A mark that is no value of this type cannot occur.
        let marks = marks.iter().filter_map(|mark| towpath_core::text::repeated(Some(mark), self.ty(), 1).ok());
        let marks: Vec<_> = marks.map(Scalar::new).collect();
        self.then(
            self.ty(),
            Box::new(move |inputs, _, _| {
                marks.iter().try_fold(inputs[0].clone(), |array, mark| Ok(nullif(&array, &cmp::eq(&array, mark)?)?))
            }),
        );
    }

    fn interpret(&mut self, rule: &ColumnRule) -> Result<()> {
        let keeps = matches!(self.otherwise, Else::Keep | Else::Warn);
        let default = rule.default.as_deref();
        if let Some((ty, kernel)) = codes::step(rule, self.ty(), keeps, default, &self.program.queries)? {
            self.convert("map", ty, kernel);
        }
        if let Some(spellings) = &rule.date {
            let (ty, kernel) = dates::parse(&spellings.0, rule.pivot, self.ty())?;
            self.convert("date", ty, kernel);
        }
        if let Some(ty) = rule.parsed_type()?.filter(|ty| *ty != self.ty()) {
            self.convert("type", ty, cast(self.ty(), ty));
        }
        Ok(())
    }

    fn test(&mut self, rule: &ColumnRule) -> Result<()> {
        let (queries, ty) = (self.program.queries.clone(), self.ty());
        if let Some(values) = &rule.values {
            self.check("values", checks::among(&*queries, ty, values)?);
        }
        if rule.min.is_some() || rule.max.is_some() {
            self.check("range", checks::within(&*queries, ty, rule.min.as_deref(), rule.max.as_deref())?);
        }
        if let Some(pattern) = &rule.pattern {
            self.check("pattern", checks::matches(ty, pattern)?);
        }
        if let Some(sql) = &rule.assert {
            self.check("assert", checks::of_value(&*queries, ty, sql, format!("fails {sql}"))?);
        }
        Ok(())
    }

    /// Under `else: null`, the default is only for the values that were missing already.
    fn complete(&mut self, rule: &ColumnRule, on_error: Severity) -> Result<()> {
        if let Some(default) = &rule.default {
            let default = towpath_core::text::repeated(Some(default), self.ty(), 1);
            let default = Scalar::new(default.map_err(|error| Error::usage(format!("the default {}", error.message)))?);
            let inputs = [self.value].into_iter().chain(self.nulled.iter().flatten().copied()).collect();
            let kernel: Kernel = Box::new(move |inputs, _, _| {
                let mut wanted = is_null(&inputs[0])?;
                for pair in inputs[1..].chunks(2) {
                    let was_missing = match pair[0].as_string_opt::<i32>() {
                        Some(texts) => {
                            texts.iter().map(|text| Some(text.is_none_or(|text| text.trim().is_empty()))).collect()
                        }
                        None => is_null(&pair[0])?,
                    };
                    wanted = and(&wanted, &or(&was_missing, &is_not_null(&pair[1])?)?)?;
                }
                Ok(zip(&wanted, &default, &inputs[0])?)
            });
            (self.value, self.is_untouched) = (self.program.add(inputs, self.ty(), kernel, None), false);
        }
        if rule.not_null == Some(true) {
            let severity = match self.otherwise {
                Else::Stop => Severity::Stop,
                Else::Reject => Severity::Reject,
                Else::Warn | Else::Keep => Severity::Warn,
                Else::Null | Else::Default => on_error,
            };
            let (kernel, judge) = (checks::not_null(vec![self.name.to_owned()]), self.judge("not_null", severity));
            self.value = self.program.add(vec![self.value], self.ty(), kernel, judge);
        }
        if let Some(pattern) = &rule.format {
            self.then(Type::Text, dates::format(pattern, self.ty())?);
        }
        Ok(())
    }
}

fn text_kernel(ty: Type, make: impl for<'a> Fn(&'a str, &mut String) -> Made<'a> + Send + Sync + 'static) -> Kernel {
    Box::new(move |inputs, _, misfits| Ok(map_text(&as_text(&inputs[0], ty)?, misfits, &make)))
}

/// It has been asked for, so leading zeros may go, and a blank is NULL.
fn cast(from: Type, to: Type) -> Kernel {
    Box::new(move |inputs, rows, misfits| {
        if from != Type::Text {
            return fit::convert(&inputs[0], from, to, misfits);
        }
        let (view, mut made) = (ColumnView::new(&inputs[0], from), ColumnBuilder::new(to));
        for row in 0..rows {
            if inputs[0].is_null(row) || view.bytes(row).trim_ascii().is_empty() {
                made.push_null();
            } else if towpath_core::text::push(&mut made, view.bytes(row), None).is_none() {
                made.push_null();
                misfits.push((row, format!("{} is no {to}", view.shown(row))));
            }
        }
        made.finish()
    })
}

/// `on_error` is the severity of a failure where the rule has no `else`.
pub fn apply(program: &mut Program, name: &str, rule: &ColumnRule, on_error: Severity) -> Result<()> {
    if name == ALL {
        let texts = program
            .slots
            .iter()
            .filter(|slot| slot.column.ty == Type::Text && slot.column.name != towpath_core::SOURCE);
        let names: Vec<_> = texts.map(|slot| slot.column.name.clone()).collect();
        return names.iter().filter(|name| *name != ALL).try_for_each(|name| apply(program, name, rule, on_error));
    }
    let known = program.slot(name);
    let at = if rule.adds() { known.ok() } else { Some(known?) };
    let mut slot = at.map_or_else(
        || Slot {
            column: Column::new(name, Type::Text),
            value: usize::MAX,
            origin: None,
            mask: None,
            is_dropped: false,
        },
        |at| program.slots[at].clone(),
    );
    let otherwise = rule.otherwise.unwrap_or(if on_error == Severity::Reject { Else::Reject } else { Else::Stop });
    let mut chain = Chain { program, name, otherwise, value: slot.value, is_untouched: true, nulled: Vec::new() };
    if let Some(sql) = &rule.sql {
        let (inputs, expression) = chain.program.expression(sql)?;
        chain.value = usize::MAX;
        chain.attempt(
            "sql",
            inputs,
            expression.ty,
            Box::new(move |inputs, rows, misfits| evaluate(&expression, inputs, rows, misfits)),
        );
    }
    if let Some(join) = &rule.join {
        let inputs = chain.program.values_of(&join.columns)?;
        let kernel = text::join(chain.program.types(&inputs), join.with.clone());
        (chain.value, chain.is_untouched) = (chain.program.add(inputs, Type::Text, kernel, None), false);
    }
    chain.tidy(rule);
    chain.interpret(rule)?;
    chain.test(rule)?;
    chain.complete(rule, on_error)?;

    if !chain.is_untouched {
        slot.column = Column::new(&slot.column.name, chain.ty());
    }
    slot.value = chain.value;
    slot.mask = rule.mask.clone().or(slot.mask);
    slot.is_dropped |= rule.drop == Some(true);
    rule.rename.iter().for_each(|name| slot.column.name.clone_from(name));
    let mut slots = vec![slot.clone()];
    if let Some(split) = &rule.split {
        slots.clear();
        for (part, name) in split.into.iter().enumerate() {
            let own = split.clone();
            chain.value = slot.value;
            let kernel = text_kernel(chain.ty(), move |text, _| text::part(text, &own, part));
            if part == 0 {
                chain.convert("split", Type::Text, kernel)
            } else {
                chain.then(Type::Text, kernel)
            }
            slots.push(Slot {
                column: Column::new(name, Type::Text),
                value: chain.value,
                origin: None,
                ..slot.clone()
            });
        }
    }
    let end = program.slots.len();
    program.slots.splice(at.map_or(end..end, |at| at..at + 1), slots);
    Ok(())
}
