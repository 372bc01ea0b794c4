//! Rewrites the expressions to which DataFusion would give a silently wrong answer.

use std::sync::Arc;

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Volatility, cast, create_udf,
};
use datafusion::sql::sqlparser::ast;
use towpath_core::{Column, Type, fit};
use towpath_files::parquet::annotated;

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

/// Gives SQL's TIMESTAMP microseconds. In nanoseconds it would end in 2262.
#[derive(Debug)]
pub struct Microseconds;

impl TypePlanner for Microseconds {
    fn plan_type_field(&self, declared: &ast::DataType) -> Result<Option<FieldRef>> {
        let ty = match declared {
            ast::DataType::Timestamp(None, ast::TimezoneInfo::Tz | ast::TimezoneInfo::WithTimeZone) => Type::Instant,
            ast::DataType::Timestamp(None, _) | ast::DataType::Datetime(_) => Type::Timestamp,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", ty.arrow(), true))))
    }
}

pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let only_passes = matches!(node, LogicalPlan::Projection(_));
        let node = node.map_expressions(|expr| {
            if !(only_passes && matches!(expr.clone().unalias(), Expr::Column(_))) {
                refuse_wide_numbers(&expr, &schema)?;
            }
            let name = names.save(&expr);
            Ok(expr.transform_up(|expr| rewrite_one(expr, &schema))?.update_data(|expr| name.restore(expr)))
        })?;
        node.map_data(LogicalPlan::recompute_schema)
    });
    Ok(rewritten?.data)
}

/// A number that no decimal holds is text here, which would sort and compare as text.
fn refuse_wide_numbers(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let is_wide = |field: &Field| {
        *field.data_type() == DataType::Utf8
            && annotated(Column::new("", Type::Text), |key| field.metadata().get(key).cloned()).ty == Type::Numeric
    };
    let walked = expr.apply(|expr| match expr {
        Expr::Cast(_) | Expr::TryCast(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => Ok(TreeNodeRecursion::Jump),
        Expr::Column(column) if schema.qualified_field_from_column(column).is_ok_and(|(_, field)| is_wide(field)) => {
            plan_err!(
                "`{}` holds NaN or more than 38 digits; cast it to double or to text to compute with it",
                column.name
            )
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    walked.map(drop)
}

fn rewrite_one(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    // A type that cannot be told yet is reported, or settled, by a later step.
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let result = type_of(&expr);
    let summed = match &mut expr {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.first_mut(),
        Expr::WindowFunction(call) if call.fun.name() == "sum" => call.params.args.first_mut(),
        _ => None,
    };
    // Integers wrap around, in a sum and in arithmetic.
    if let Some(summed) = summed.filter(|summed| type_of(summed) == DataType::Int64) {
        *summed = cast(summed.clone(), DataType::Decimal128(19, 0));
        return Ok(Transformed::yes(expr));
    }
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if [&result, &type_of(&left), &type_of(&right)].iter().all(|ty| ty.is_integer()) => {
            Transformed::yes(checked(op, vec![left.cast_to(&result, schema)?, right.cast_to(&result, schema)?], result))
        }
        // A cast is dropped from a comparison even if it rounds, so that `cast(price as int) = 1` misses 1.50.
        Expr::Cast(cast) if rounds(fit::type_for(&type_of(&cast.expr)), fit::type_for(&result)) => {
            let itself = Arc::new(|values: &[ColumnarValue]| Ok(values[0].clone()));
            let opaque = create_udf("itself", vec![result.clone()], result, Volatility::Immutable, itself);
            Transformed::yes(opaque.call(vec![Expr::Cast(cast)]))
        }
        // Its nanoseconds would make the column text.
        Expr::ScalarFunction(call) if call.name() == "now" => {
            Transformed::yes(cast(Expr::ScalarFunction(call), Type::Instant.arrow()))
        }
        expr if meets(&expr) => follow_the_lead(expr, &type_of)?,
        other => Transformed::no(other),
    })
}

/// Whether an expression brings its operands to one type.
fn meets(expr: &Expr) -> bool {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(binary) => matches!(
            binary.op,
            Eq | NotEq
                | Lt
                | LtEq
                | Gt
                | GtEq
                | IsDistinctFrom
                | IsNotDistinctFrom
                | Plus
                | Minus
                | Multiply
                | Divide
                | Modulo
        ),
        Expr::ScalarFunction(call) => ["coalesce", "nvl", "nullif", "greatest", "least"].contains(&call.name()),
        other => matches!(other, Expr::Between(_) | Expr::InList(_) | Expr::Case(_)),
    }
}

/// A float beside a decimal would be cut to 15 decimals, and a time beside text would be put in nanoseconds.
fn follow_the_lead(expr: Expr, type_of: &dyn Fn(&Expr) -> DataType) -> Result<Transformed<Expr>> {
    let mut types = Vec::new();
    expr.apply_children(|operand| {
        types.push(type_of(operand));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_arithmetic = matches!(&expr, Expr::BinaryExpr(binary) if binary.op.is_numerical_operators());
    let time = types.iter().find(|ty| matches!(ty, DataType::Timestamp(TimeUnit::Microsecond, _)) && !is_arithmetic);
    let has_float = types.iter().any(DataType::is_floating);
    let is_case = matches!(&expr, Expr::Case(case) if case.expr.is_some());
    expr.map_children(|operand| {
        let lead = match type_of(&operand) {
            DataType::Decimal128(..) if has_float => Some(DataType::Float64),
            DataType::Utf8 if !is_case && operand.as_literal().is_some() => time.cloned(),
            DataType::Date32 if !is_case => time.cloned(),
            _ => None,
        };
        Ok(match lead {
            Some(ty) => Transformed::yes(cast(operand, ty)),
            None => Transformed::no(operand),
        })
    })
}

fn rounds(from: Type, to: Type) -> bool {
    from.digits().zip(to.digits()).is_some_and(|(from, to)| to.1 < from.1)
        || (from.has_date() && from != to && to == Type::Date)
}

/// Arithmetic that fails where it would overflow.
fn checked(operator: Operator, operands: Vec<Expr>, ty: DataType) -> Expr {
    let (name, kernel): (_, Kernel) = match operator {
        Operator::Plus => ("add", numeric::add),
        Operator::Minus => ("subtract", numeric::sub),
        _ => ("multiply", numeric::mul),
    };
    let compute = move |values: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(values)?;
        Ok(ColumnarValue::Array(kernel(&arrays[0], &arrays[1])?))
    };
    create_udf(name, vec![ty.clone(); 2], ty, Volatility::Immutable, Arc::new(compute)).call(operands)
}
