//! A `select` on changes. Each row's number is carried through the plan, so that its result can take its place.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::kernels::zip::zip;
use chrono::NaiveDate;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, plan_err};
use datafusion::error::Result as Planned;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, ident};
use towpath_capture::keep_paired;
use towpath_core::{Changes, Column, ColumnView, Error, Flaw, Mark, Op, Result, Spool, Table, Type, fit};

use super::{Sql, wrong};
use crate::Engine;
use crate::input::{Feed, Input};
use crate::reader::InputReader;

const ROW: &str = "_towpath_row";

fn is_input(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(scan) if scan.table_name.schema().is_none() && scan.table_name.table().eq_ignore_ascii_case("input"))
}

fn input_scans(plan: &LogicalPlan) -> Planned<usize> {
    let mut count = 0;
    plan.apply_with_subqueries(|node| {
        count += usize::from(is_input(node));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(count)
}

/// For each column of the result, the column of `input` that it passes on. It refuses a plan in which one row's
/// result depends on the other rows.
fn origins(plan: &LogicalPlan) -> Planned<Vec<Option<String>>> {
    let unrelated = |plan: &LogicalPlan| vec![None; plan.schema().fields().len()];
    if is_input(plan) {
        return Ok(plan.schema().fields().iter().map(|field| Some(field.name().clone())).collect());
    }
    if input_scans(plan)? == 0 {
        return Ok(unrelated(plan));
    }
    let refuse = |what: &str| {
        plan_err!(
            "on changes it works row by row, so it cannot have {what}; put that in a flow that reads this one's table"
        )
    };
    match plan {
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            let below = origins(input)?;
            let origin = |expr: &Expr| {
                let mut expr = expr.clone().unalias();
                while let Expr::Cast(cast) = expr {
                    expr = *cast.expr;
                }
                below[input.schema().maybe_index_of_column(expr.try_as_col()?)?].clone()
            };
            Ok(expr.iter().map(origin).collect())
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => origins(plan.inputs()[0]),
        LogicalPlan::Join(join)
            if join.join_type == JoinType::Inner
                || (join.join_type == JoinType::Left && input_scans(&join.right)? == 0) =>
        {
            Ok([origins(&join.left)?, origins(&join.right)?].concat())
        }
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => refuse("an aggregate, GROUP BY or DISTINCT"),
        LogicalPlan::Window(_) => refuse("a window"),
        LogicalPlan::Limit(_) => refuse("a limit"),
        LogicalPlan::Join(_) => refuse("an outer join that keeps the other side's rows"),
        _ => refuse("a UNION, or anything that makes several rows of one"),
    }
}

pub fn is_rowwise(plan: &LogicalPlan) -> bool {
    input_scans(plan).is_ok_and(|scans| scans == 1) && origins(plan).is_ok()
}

/// Has every step of a plan pass the row's number on, if `input` has that.
pub fn carry_numbers(plan: LogicalPlan) -> Planned<LogicalPlan> {
    let has_number = |plan: &LogicalPlan| plan.schema().has_column_with_unqualified_name(ROW);
    let carried = plan.transform_up(|node| match node {
        _ if !node.inputs().into_iter().any(has_number) => Ok(Transformed::no(node)),
        LogicalPlan::Projection(Projection { mut expr, input, schema, .. })
            if !schema.has_column_with_unqualified_name(ROW) =>
        {
            expr.push(ident(ROW));
            Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(expr, input)?)))
        }
        _ => node.recompute_schema().map(Transformed::yes),
    });
    carried.map(|carried| carried.data)
}

impl Engine {
    /// The key's columns in `input` and in the result. `wanted` names them in the result, or is empty for the table's own.
    pub(crate) fn carried_key(
        &self,
        sql: &Sql,
        input: Table,
        wanted: &[String],
        date: NaiveDate,
    ) -> Result<(Vec<String>, Vec<String>)> {
        let from = Input::one(Feed::spooled("input", Spool::new(input.clone(), &self.resources.room)));
        let query = self.prepare(sql, Some(&Arc::new(from)), date)?;
        let (result, plan) = (query.table()?, query.unoptimized()?.1);
        let traced = input_scans(&plan).and_then(|scans| {
            if scans == 1 { origins(&plan) } else { plan_err!("on changes it must read `input`, and only once") }
        });
        let origins = traced.map_err(wrong)?;
        let lost = |name: &String| {
            Error::usage(format!("a `select` on changes must keep the key as it is, and `{name}` is not passed on"))
                .hint("select that column, under any name")
        };
        let pair = |name: &String| {
            let at = if wanted.is_empty() {
                origins.iter().position(|origin| origin.as_ref() == Some(name))
            } else {
                result.position(name)
            };
            at.and_then(|at| Some((origins[at].clone()?, result.columns[at].name.clone()))).ok_or_else(|| lost(name))
        };
        if wanted.is_empty() { &input.key } else { wanted }.iter().map(pair).collect()
    }

    /// `key` names the key of `changes` in the result. With `is_mirror`, a row that the filter drops is always deleted.
    /// Also returns the number of changes that nothing is left of.
    pub(crate) fn select_changes(
        &self,
        sql: &Sql,
        changes: &Spool,
        key: &[String],
        is_mirror: bool,
        date: NaiveDate,
    ) -> Result<(Spool, u64)> {
        let numbers = |first: u64, rows: &RecordBatch| {
            Ok(Arc::new((first as i64..).take(rows.num_rows()).collect::<Int64Array>()) as ArrayRef)
        };
        let whole = changes.with_column(Column::new(ROW, Type::Int64), numbers)?.map(|_, batch| {
            let is_whole: Vec<_> = (0..batch.rows.num_rows()).map(|row| !batch.mark(row).is_partial).collect();
            Ok(Changes::inserts(batch.keep(|row| is_whole[row])?.rows))
        })?;
        let input = self.query(sql, Some(Arc::new(Input::one(Feed::spooled("input", whole)))), date)?;
        let results = InputReader::new(&input, key, &self.resources, None).read_all()?;
        let (number, mut places) = (results.table().require(ROW)?, vec![u64::MAX; changes.rows() as usize]);
        for batch in results.batches() {
            let (first, batch) = batch?;
            crate::load::refuse_flaws(&batch, results.table())?;
            let numbers = ColumnView::new(batch.rows.column(number), Type::Int64);
            for row in 0..batch.rows.num_rows() {
                if std::mem::replace(&mut places[numbers.ordinal(row).unwrap_or(0) as usize], first + row as u64)
                    != u64::MAX
                {
                    return Err(Error::failed("the `select` makes several rows of one change")
                        .hint("join only with tables that have one row for each value"));
                }
            }
        }
        let columns: Vec<_> = (0..results.table().columns.len()).filter(|&at| at != number).collect();
        let mut selected = Spool::new(results.table().project(&columns), changes.room());
        for batch in changes.batches() {
            let (first, batch) = batch?;
            let places: Vec<_> = places[first as usize..][..batch.rows.num_rows()]
                .iter()
                .map(|&place| (place != u64::MAX).then_some(place))
                .collect();
            let mut arrays = results.gather(&places)?.project(&columns)?.columns().to_vec();
            let has_result: BooleanArray = places.iter().map(Option::is_some).collect();
            for (own, at) in changes.table().key_positions().into_iter().zip(selected.table().key_positions()) {
                let keys = fit::convert(
                    batch.rows.column(own),
                    changes.table().columns[own].ty,
                    selected.table().columns[at].ty,
                    &mut Vec::new(),
                )?;
                arrays[at] = zip(&has_result, &arrays[at], &keys)?;
            }
            let rows = RecordBatch::try_new(selected.table().schema(), arrays)?;
            let flaws = batch
                .flaws
                .iter()
                .filter(|flaw| has_result.value(flaw.row))
                .map(|flaw| Flaw { column: None, ..flaw.clone() })
                .collect();
            let marks = (0..rows.num_rows()).map(|row| batch.mark(row)).collect();
            selected.push(without_results(
                Changes { rows, flaws, marks, ..batch },
                &has_result,
                is_mirror && !key.is_empty(),
                !key.is_empty(),
            )?)?;
        }
        let filtered = count(changes)?.saturating_sub(count(&selected)?);
        Ok((selected, filtered))
    }
}

fn count(changes: &Spool) -> Result<u64> {
    changes.batches().map(|batch| Ok(batch?.1.count())).sum()
}

/// Deals with the rows that the filter has dropped, of which only the key is left.
fn without_results(
    mut changes: Changes,
    has_result: &BooleanArray,
    always_deletes: bool,
    has_key: bool,
) -> Result<Changes> {
    let mut is_kept = vec![true; changes.marks.len()];
    for row in (0..is_kept.len()).filter(|&row| !has_result.value(row)) {
        let Mark { op, is_partial, commit } = changes.marks[row];
        let follows_before = row > 0 && op == Op::Update && changes.marks[row - 1].op == Op::Before;
        // Otherwise it is known that the target does not have the row, or that its `Before` will take it away.
        is_kept[row] =
            has_key && op != Op::Insert && !follows_before && (always_deletes || is_partial || !op.removes());
        changes.marks[row] =
            Mark { op: if op == Op::Before || follows_before { op } else { Op::Delete }, is_partial: true, commit };
    }
    keep_paired(changes, |row| is_kept[row])
}
