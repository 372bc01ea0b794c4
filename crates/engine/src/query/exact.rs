//! Keeps DataFusion from two silently wrong answers. Its integers wrap around, and it drops a cast
//! from a comparison even if the cast rounds, so that `cast(price as int) = 1` misses 1.50.

use std::sync::Arc;

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, Volatility, create_udf};
use towpath_core::{Type, fit};

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

#[derive(Debug)]
pub struct Exact;

impl FunctionRewrite for Exact {
    fn name(&self) -> &str {
        "exact"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        // A type that cannot be told yet is reported, or settled, by a later step.
        let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
        let result = type_of(&expr);
        Ok(match expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                right,
            }) if [&result, &type_of(&left), &type_of(&right)].iter().all(|ty| ty.is_integer()) => Transformed::yes(
                checked(op, vec![left.cast_to(&result, schema)?, right.cast_to(&result, schema)?], result),
            ),
            Expr::Cast(cast) if rounds(fit::type_for(&type_of(&cast.expr)), fit::type_for(&result)) => {
                let itself = Arc::new(|values: &[ColumnarValue]| Ok(values[0].clone()));
                let opaque = create_udf("itself", vec![result.clone()], result, Volatility::Immutable, itself);
                Transformed::yes(opaque.call(vec![Expr::Cast(cast)]))
            }
            other => Transformed::no(other),
        })
    }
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
