//! SQL for a flow's rules: expressions that are worked out batch by batch, and the queries of other tables.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use chrono::NaiveDate;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result as Planned;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarUDF, Subquery, Volatility, create_udf, in_list, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::DataFrame;
use parking_lot::Mutex;
use towpath_clean::{Expression, Queries};
use towpath_core::text::numbers::Digits;
use towpath_core::{ColumnView, Error, ErrorKind, Result, Spool, Table, Type, fit};

use super::{Query, RUNTIME, Sql, failed, wrong};
use crate::Engine;
use crate::input::{Feed, Input};
use crate::load::refuse_flaws;
use crate::reader::InputReader;

/// The functions that DataFusion lacks.
pub fn own_functions() -> [ScalarUDF; 2] {
    let of_text = |name, function: fn(&str) -> String| {
        let call = move |values: &[ColumnarValue]| {
            let texts = ColumnarValue::values_to_arrays(values)?;
            let results: StringArray = texts[0].as_string::<i32>().iter().map(|text| text.map(function)).collect();
            Ok(ColumnarValue::Array(Arc::new(results)))
        };
        create_udf(name, vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(call))
    };
    [
        of_text("pinyin", towpath_clean::pinyin),
        of_text("sha1", |text| hex::encode(<sha1::Sha1 as sha1::Digest>::digest(text))),
    ]
}

#[derive(Clone)]
pub struct RuleQueries {
    pub engine: Engine,
    pub date: NaiveDate,
}

/// An expression on one table's columns, as it is planned.
struct Logical {
    query: Query,
    state: SessionState,
    expr: Expr,
    schema: DFSchema,
    ty: Type,
}

fn subquery(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(own) => Some(own),
        Expr::InSubquery(own) => Some(&own.subquery),
        Expr::Exists(own) => Some(&own.subquery),
        Expr::SetComparison(own) => Some(&own.subquery),
        _ => None,
    }
}

impl RuleQueries {
    fn plan(&self, sql: &str, table: &Table) -> Result<Logical> {
        let input = Input::one(Feed::spooled("input", Spool::new(table.clone(), &self.engine.resources.room)));
        let query = self.engine.prepare(
            &Sql::parse(&format!("select ({sql}\n) as _value from input"))?,
            Some(&Arc::new(input)),
            self.date,
        )?;
        let (state, plan) = query.plan()?.into_parts();
        let is_refused = |expr: &Expr| {
            Ok(matches!(expr, Expr::SetComparison(_))
                || subquery(expr).is_some_and(|own| !own.outer_ref_columns.is_empty()))
        };
        match &plan {
            LogicalPlan::Projection(own)
                if own.expr.len() == 1
                    && matches!(*own.input, LogicalPlan::TableScan(_))
                    && query.tables.iter().any(|(name, _)| name.table() == "input") =>
            {
                if own.expr[0].exists(is_refused).map_err(wrong)? {
                    return Err(Error::usage("a subquery here cannot use the row's columns, nor ANY or ALL")
                        .hint("use `in (select ...)`, `references` or `lookup`"));
                }
                let (expr, ty) = (own.expr[0].clone().unalias(), fit::type_for(own.schema.field(0).data_type()));
                Ok(Logical { query, state, expr, schema: DFSchema::clone(own.input.schema()), ty })
            }
            _ => Err(Error::usage(format!("`{sql}` is not one value of one row"))
                .hint("an aggregate or a window belongs in `select`")),
        }
    }

    /// Each subquery is read now, and stands as its values.
    fn compile(&self, sql: &str, table: &Table) -> Result<(Arc<dyn PhysicalExpr>, SchemaRef)> {
        let Logical { query, state, expr, schema, .. } = self.plan(sql, table)?;
        let compile = || {
            let expr = expr.transform_down(|expr| answered(expr, &state))?.data;
            let context = SimplifyContext::builder()
                .with_schema(Arc::new(schema.clone()))
                .with_config_options(state.config_options().clone());
            let simplifier =
                ExprSimplifier::new(context.with_query_execution_start_time(Some(chrono::Utc::now())).build());
            state.create_physical_expr(simplifier.simplify(simplifier.coerce(expr, &schema)?)?, &schema)
        };
        let compiled = compile();
        if let Some(flaw) = query.tables.iter().find_map(|(_, table)| table.flaws.lock().pop()) {
            return Err(Error::failed(flaw.reason));
        }
        if compiled.is_err() && query.tables.iter().any(|(_, table)| table.is_stale.load(Ordering::SeqCst)) {
            return Err(Error::failed("a subquery's table does not have the types that it seemed to")
                .hint("load it into a table first"));
        }
        Ok((compiled.map_err(wrong)?, schema.inner().clone()))
    }
}

fn answered(expr: Expr, state: &SessionState) -> Planned<Transformed<Expr>> {
    let Some(Subquery { subquery: plan, .. }) = subquery(&expr) else { return Ok(Transformed::no(expr)) };
    let batches = RUNTIME.block_on(DataFrame::new(state.clone(), LogicalPlan::clone(plan)).collect())?;
    let values = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|row| ScalarValue::try_from_array(batch.column(0), row).map(lit)));
    let mut values = values.collect::<Planned<Vec<_>>>()?;
    Ok(Transformed::yes(match &expr {
        Expr::InSubquery(own) => in_list(*own.expr.clone(), values, own.negated),
        Expr::Exists(own) => lit(values.is_empty() == own.negated),
        _ if values.len() > 1 => return plan_err!("a subquery gives more than one row"),
        _ => values.pop().map_or_else(|| ScalarValue::try_from(plan.schema().field(0).data_type()).map(lit), Ok)?,
    }))
}

/// An unbounded number is a decimal with the scale that its batch needs.
fn decimal_for(array: &ArrayRef) -> Type {
    let view = ColumnView::new(array, Type::Numeric);
    let scale = (0..array.len()).filter_map(|row| Digits::parse(view.bytes(row))).map(|number| -number.exponent).max();
    Type::Decimal(38, scale.unwrap_or(0).clamp(0, 38) as u8)
}

impl Queries for RuleQueries {
    fn expression(&self, sql: &str, table: &Table) -> Result<Expression> {
        let Logical { expr, schema, ty, .. } = self.plan(sql, table)?;
        let mut columns = expr
            .column_refs()
            .into_iter()
            .map(|column| schema.index_of_column(column))
            .collect::<Planned<Vec<_>>>()
            .map_err(wrong)?;
        columns.sort_unstable();
        // A table needs a column, even if none is read.
        let own = if columns.is_empty() {
            Table::new(table.name.clone(), vec![towpath_core::Column::new("_none", Type::Bool)])
        } else {
            table.project(&columns)
        };
        let is_unbounded = own.columns.iter().any(|column| column.ty == Type::Numeric);
        let ty = if is_unbounded && matches!(ty, Type::Decimal(..)) { Type::Numeric } else { ty };
        let (queries, sql, compiled) = (self.clone(), sql.to_owned(), Mutex::new(HashMap::new()));
        let evaluate = move |inputs: &[ArrayRef], rows: usize| {
            let (mut table, mut arrays, mut misfits) = (own.clone(), inputs.to_vec(), Vec::new());
            arrays.extend(inputs.is_empty().then(|| arrow::array::new_null_array(&DataType::Boolean, rows)));
            for (column, array) in
                table.columns.iter_mut().zip(&mut arrays).filter(|(column, _)| column.ty == Type::Numeric)
            {
                column.ty = decimal_for(array);
                *array = fit::convert(array, Type::Numeric, column.ty, &mut misfits)?;
            }
            misfits.pop().map_or(Ok(()), |(_, reason)| Err(Error::new(ErrorKind::Refused, reason)))?;
            let scales: Vec<_> = table.columns.iter().map(|column| column.ty.digits()).collect();
            let (expr, schema) =
                Result::clone(compiled.lock().entry(scales).or_insert_with(|| queries.compile(&sql, &table)))?;
            let batch = RecordBatch::try_new_with_options(
                schema,
                arrays,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?;
            let values = expr
                .evaluate(&batch)
                .and_then(|values| values.into_array(rows))
                .map_err(|error| failed(ErrorKind::Refused, error))?;
            fit::adopt(&values, ty)?.ok_or_else(|| Error::new(ErrorKind::Refused, format!("its result is no {ty}")))
        };
        Ok(Expression { ty, columns, evaluate: Box::new(evaluate) })
    }

    fn describe(&self, query: &str) -> Result<Table> {
        Ok(self.engine.query(&Sql::parse(query)?, None, self.date)?.table())
    }

    fn read(&self, query: &str) -> Result<Spool> {
        let input = self.engine.query(&Sql::parse(query)?, None, self.date)?;
        let rows = InputReader::new(&input, &[], &self.engine.resources, None).read_all()?;
        rows.batches().try_for_each(|batch| refuse_flaws(&batch?.1, rows.table()))?;
        Ok(rows)
    }
}
