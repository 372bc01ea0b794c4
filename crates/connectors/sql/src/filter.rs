//! Filters as SQL. What the server might judge otherwise than we do is left out, which only reads more.

use towpath_core::{Column, Comparison, Filter, Table, Type};

use crate::Dialect;

/// Joins conditions in nested groups, as a server limits how deep one long chain may be.
pub fn joined(parts: &[String], by: &str) -> Option<String> {
    const GROUP: usize = 32;
    match parts.len() {
        0 => None,
        1..=GROUP => Some(format!("({})", parts.join(by))),
        _ => joined(&parts.chunks(GROUP).filter_map(|group| joined(group, by)).collect::<Vec<_>>(), by),
    }
}

pub fn condition<D: Dialect>(filter: &Filter, table: &Table) -> Option<String> {
    let of = |part| condition::<D>(part, table);
    match filter {
        Filter::All(parts) => joined(&parts.iter().filter_map(of).collect::<Vec<_>>(), " AND "),
        Filter::Any(parts) => joined(&parts.iter().map(of).collect::<Option<Vec<_>>>()?, " OR "),
        Filter::Null { column, is_null: true } => table.column(column).map(D::is_null),
        Filter::Null { column, is_null: false } => Some(format!("{} IS NOT NULL", D::select(table.column(column)?))),
        Filter::Compare { column, comparison, value } => {
            let column = table.column(column).filter(|column| D::compares(column, value))?;
            let is_ordered = column.ty.digits().is_some() || column.ty.has_date();
            let operator = match comparison {
                Comparison::Equal if is_ordered || (column.ty == Type::Text && !value.contains('\0')) => "=",
                Comparison::NotEqual if is_ordered => "<>",
                Comparison::Less if is_ordered => "<",
                Comparison::LessOrEqual if is_ordered => "<=",
                Comparison::Greater if is_ordered => ">",
                Comparison::GreaterOrEqual if is_ordered => ">=",
                _ => return None,
            };
            Some(format!("{} {operator} {}", D::select(column), literal::<D>(column, value)))
        }
    }
}

/// A value, given in canonical text, as SQL.
pub fn literal<D: Dialect>(column: &Column, value: &str) -> String {
    match column.ty {
        ty if ty.digits().is_some() && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.')) => {
            value.to_owned()
        }
        // Sessions run in UTC, and not every server reads an offset.
        Type::Instant if !D::SYNTAX.times_are_text => D::string(value.trim_end_matches("+00:00")),
        _ => D::string(value),
    }
}
