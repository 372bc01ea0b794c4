//! DataFusion's conditions as filters that a source can use. DataFusion still checks every row.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use towpath_core::{ColumnView, Comparison, Filter, Table, Type, fit};

/// `None` for a condition that no source could use.
pub fn translate(condition: &Expr, table: &Table) -> Option<Filter> {
    let null = |operand: &Expr, is_null| Some(Filter::Null { column: operand.try_as_col()?.name.clone(), is_null });
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            Some(Filter::All([left, right].into_iter().filter_map(|side| translate(side, table)).collect()))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(Filter::Any(vec![translate(left, table)?, translate(right, table)?]))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            compare(left, *op, right, table).or_else(|| compare(right, op.swap()?, left, table))
        }
        Expr::InList(list) if !list.negated => list
            .list
            .iter()
            .map(|value| compare(&list.expr, Operator::Eq, value, table))
            .collect::<Option<_>>()
            .map(Filter::Any),
        Expr::IsNull(operand) => null(operand, true),
        Expr::IsNotNull(operand) => null(operand, false),
        _ => None,
    }
}

fn compare(column: &Expr, operator: Operator, value: &Expr, table: &Table) -> Option<Filter> {
    let comparison = match operator {
        Operator::Eq => Comparison::Equal,
        Operator::NotEq => Comparison::NotEqual,
        Operator::Lt => Comparison::Less,
        Operator::LtEq => Comparison::LessOrEqual,
        Operator::Gt => Comparison::Greater,
        Operator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    };
    let value = value.as_literal()?.to_array().ok()?;
    // DataFusion widens one side to meet the other. That keeps the order of exact numbers and of times.
    let keeps_order = |a: Type, b: Type| {
        a == b || (a.digits().is_some() && b.digits().is_some()) || (a.has_date() && b.has_date() && b != Type::Date)
    };
    let (column, is_cast) = match column {
        Expr::Cast(cast) => (&*cast.expr, true),
        other => (other, false),
    };
    let (column, own) = (table.column(&column.try_as_col()?.name)?, fit::type_for(value.data_type()));
    let is_narrowed =
        is_cast && (column.ty.digits().zip(own.digits()).is_some_and(|(from, to)| to.1 < from.1) || own.has_date());
    if !keeps_order(column.ty, own) || is_narrowed {
        return None;
    }
    let value = fit::adopt(&value, column.ty).ok()??;
    Some(Filter::compare(&column.name, comparison, ColumnView::new(&value, column.ty).text(0)?))
}
