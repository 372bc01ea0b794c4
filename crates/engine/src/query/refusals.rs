//! Refuses the SQL to which DataFusion would give a wrong answer, where no rewrite mends it.

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinConstraint, JoinType, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use towpath_core::{Column, Type};
use towpath_files::parquet::annotated;

/// DataFusion plans these as if they had no ALL, but keeps the twins of one side.
pub fn check_words(tokens: &[TokenWithSpan]) -> Result<()> {
    let words = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
    let keywords: Vec<_> = words
        .map(|token| if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword })
        .collect();
    if keywords.windows(2).any(|pair| matches!(pair, [Keyword::EXCEPT | Keyword::INTERSECT, Keyword::ALL])) {
        return plan_err!(
            "EXCEPT ALL and INTERSECT ALL are not supported; leave ALL out, or number the twins with row_number()"
        );
    }
    Ok(())
}

/// `schema` is that of the node's inputs.
pub fn check(node: &LogicalPlan, schema: &DFSchema) -> Result<()> {
    if let LogicalPlan::Join(join) = node
        && join.join_constraint == JoinConstraint::Using
        && matches!(join.join_type, JoinType::Right | JoinType::Full)
    {
        return plan_err!(
            "a RIGHT or FULL JOIN with USING would lose the right side's keys; join with ON, and coalesce them"
        );
    }
    let only_passes =
        |expr: &Expr| matches!(node, LogicalPlan::Projection(_)) && matches!(expr.clone().unalias(), Expr::Column(_));
    node.expressions()
        .iter()
        .filter(|expr| !only_passes(expr))
        .try_for_each(|expr| refuse_wide_numbers(expr, schema).and_then(|()| refuse_other_patterns(expr)))
}

/// A pattern such as YYYY-MM would be printed as it stands.
fn refuse_other_patterns(expr: &Expr) -> Result<()> {
    let walked = expr.apply(|expr| match expr {
        Expr::ScalarFunction(call) if call.name() == "to_char" => {
            match call.args.get(1).and_then(Expr::as_literal).and_then(|pattern| pattern.try_as_str()?) {
                Some(pattern) if !pattern.contains('%') => {
                    plan_err!("to_char takes a pattern such as '%Y-%m-%d %H:%M:%S', and not '{pattern}'")
                }
                _ => Ok(TreeNodeRecursion::Continue),
            }
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    walked.map(drop)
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
