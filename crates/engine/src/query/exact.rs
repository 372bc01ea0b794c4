//! Rewrites the expressions to which DataFusion would give a silently wrong answer.

use std::sync::Arc;

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::datetime::to_local_time;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Volatility, binary_expr, cast, create_udf,
    lit,
};
use datafusion::sql::sqlparser::ast;
use towpath_core::text::times;
use towpath_core::{Type, fit};

use super::refusals;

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
        refusals::check(&node, &schema)?;
        // Its lists of expressions must stay alike to the letter.
        if matches!(node, LogicalPlan::Distinct(_)) {
            return node.recompute_schema().map(Transformed::yes);
        }
        let keeping_name = |expr: Expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|expr| rewrite_one(expr, &schema))?.update_data(|expr| name.restore(expr)))
        };
        let node = node.map_expressions(|expr| {
            if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(keeping_name) } else { keeping_name(expr) }
        })?;
        node.map_data(LogicalPlan::recompute_schema)
    });
    Ok(rewritten?.data)
}

fn rewrite_one(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    // A type that cannot be told yet is reported, or settled, by a later step.
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let result = type_of(&expr);
    let aggregated = match &mut expr {
        Expr::AggregateFunction(call) => Some(call.func.name().to_owned()).zip(call.params.args.first_mut()),
        Expr::WindowFunction(call) => Some(call.fun.name().to_owned()).zip(call.params.args.first_mut()),
        _ => None,
    };
    if let Some((function, operand)) = aggregated {
        match (function.as_str(), type_of(operand)) {
            // Integers wrap around, in a sum and in arithmetic.
            ("sum", DataType::Int64) => *operand = cast(operand.clone(), DataType::Decimal128(19, 0)),
            ("avg", ty @ DataType::Decimal128(..)) => *operand = for_division(operand.clone(), &ty),
            _ => {}
        }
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
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right })
            if matches!(result, DataType::Decimal128(..))
                && ![&left, &right].iter().any(|side| type_of(side).is_floating()) =>
        {
            let ty = type_of(&left);
            Transformed::yes(for_division(*left, &ty) / *right)
        }
        // A date would drop the hours that are added to it.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right })
            if type_of(&left) == DataType::Date32
                && matches!(type_of(&right), DataType::Interval(_))
                && interval(&right).is_none_or(|(_, micros)| micros != 0) =>
        {
            Transformed::yes(binary_expr(cast(*left, Type::Timestamp.arrow()), op, *right))
        }
        // AT TIME ZONE gives an instant's wall clock there, or a wall clock's instant.
        Expr::Cast(zoned) if let DataType::Timestamp(TimeUnit::Nanosecond, zone @ Some(_)) = &result => {
            let is_instant = matches!(type_of(&zoned.expr), DataType::Timestamp(_, Some(_)));
            let there = cast(*zoned.expr, DataType::Timestamp(TimeUnit::Microsecond, zone.clone()));
            Transformed::yes(if is_instant {
                to_local_time().call(vec![there])
            } else {
                cast(there, Type::Instant.arrow())
            })
        }
        // A cast is dropped from a comparison even if it rounds, so that `cast(price as int) = 1` misses 1.50.
        Expr::Cast(cast) if rounds(fit::type_for(&type_of(&cast.expr)), fit::type_for(&result)) => {
            let itself = Arc::new(|values: &[ColumnarValue]| Ok(values[0].clone()));
            let opaque = create_udf("itself", vec![result.clone()], result, Volatility::Immutable, itself);
            Transformed::yes(opaque.call(vec![Expr::Cast(cast)]))
        }
        // A rounded quotient would keep all its decimals, as zeros.
        Expr::ScalarFunction(call)
            if call.name() == "round"
                && let DataType::Decimal128(_, scale) = result =>
        {
            let kept = match call.args.get(1).map(Expr::as_literal) {
                None => 0,
                Some(Some(ScalarValue::Int64(Some(digits)))) => (*digits).clamp(0, scale.max(0).into()) as i8,
                Some(_) => scale,
            };
            Transformed::yes(cast(Expr::ScalarFunction(call), DataType::Decimal128(38, kept)))
        }
        // Its nanoseconds would make the column text.
        Expr::ScalarFunction(call) if call.name() == "now" => {
            Transformed::yes(cast(Expr::ScalarFunction(call), Type::Instant.arrow()))
        }
        expr if meets(&expr) => follow_the_lead(expr, &type_of)?,
        other => Transformed::no(other),
    })
}

/// A quotient is cut off four decimals after its dividend's last, so the dividend is given twelve.
fn for_division(dividend: Expr, ty: &DataType) -> Expr {
    if fit::type_for(ty).digits().is_some_and(|(_, scale)| scale < 12) {
        cast(dividend, DataType::Decimal128(38, 12))
    } else {
        dividend
    }
}

/// A constant interval's days, with thirty to a month, and its microseconds.
fn interval(expr: &Expr) -> Option<(i64, i64)> {
    let ScalarValue::IntervalMonthDayNano(Some(span)) = expr.as_literal()? else { return None };
    Some((i64::from(span.months) * 30 + i64::from(span.days), span.nanoseconds / 1000))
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

/// A float beside a decimal would be cut to 15 decimals, a time beside text would be put in nanoseconds,
/// and any difference of times would be less than an interval of a day.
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
    let has_duration = types.iter().any(|ty| matches!(ty, DataType::Duration(_)));
    expr.map_children(|operand| {
        if let Some((days, micros)) = interval(&operand).filter(|_| has_duration) {
            return Ok(Transformed::yes(lit(ScalarValue::DurationMicrosecond(Some(
                days.saturating_mul(times::DAY).saturating_add(micros),
            )))));
        }
        let moment = operand.as_literal().and_then(|text| times::parse_moment(text.try_as_str()??.as_bytes(), None));
        if let Some((moment, DataType::Timestamp(_, zone))) = moment.zip(time).filter(|_| !is_case) {
            return Ok(Transformed::yes(lit(ScalarValue::TimestampMicrosecond(Some(moment.micros), zone.clone()))));
        }
        let lead = match type_of(&operand) {
            DataType::Decimal128(..) if has_float => Some(DataType::Float64),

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
