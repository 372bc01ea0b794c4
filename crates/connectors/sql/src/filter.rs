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

fn is_ordered(column: &Column) -> bool {
    column.ty.digits().is_some() || column.ty.has_date()
}

pub fn condition<D: Dialect>(filter: &Filter, table: &Table) -> Option<String> {
    let of = |part| condition::<D>(part, table);
    match filter {
        Filter::All(parts) => joined(&parts.iter().filter_map(of).collect::<Vec<_>>(), " AND "),
        Filter::Any(parts) => joined(&parts.iter().map(of).collect::<Option<Vec<_>>>()?, " OR "),
        Filter::Null { column, is_null: true } => table.column(column).map(D::is_null),
        Filter::Null { column, is_null: false } => Some(format!("{} IS NOT NULL", D::select(table.column(column)?))),
        Filter::Among { column, values } => {
            let column = table.column(column)?;
            let is_comparable = is_ordered(column) || matches!(column.ty, Type::Text | Type::Uuid | Type::Binary);
            let is_sound = |value: &String| D::compares(column, value) && !value.contains('\0');
            let literals =
                values.iter().map(|value| (is_comparable && is_sound(value)).then(|| literal::<D>(column, value)));
            // A UUID is selected as text, which its index does not have.
            let name = if column.ty == Type::Uuid { D::quote(&column.name) } else { D::select(column) };
            let literals = literals.collect::<Option<Vec<_>>>()?.join(", ");
            Some(if values.is_empty() { "1 = 0".to_owned() } else { format!("{name} IN ({literals})") })
        }
        Filter::Compare { column, comparison, value } => {
            let column = table.column(column).filter(|column| D::compares(column, value))?;
            let is_ordered = is_ordered(column);
            let operator = match comparison {
                Comparison::Equal if is_ordered || (column.ty == Type::Text && !value.contains('\0')) => "=",
                Comparison::NotEqual if is_ordered || column.ty == Type::Bool => "<>",
                Comparison::NotEqual
                    if column.limits.max_chars == Some(1) && value.bytes().all(|byte| byte.is_ascii_alphanumeric()) =>
                {
                    return Some(D::differs(column, &D::quote(&column.name), &D::string(value)));
                }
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
        Type::Bool if ["true", "false"].contains(&value) => value.to_owned(),
        Type::Binary
            if let Some(hex) =
                value.strip_prefix("\\x").filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit())) =>
        {
            D::bytes(hex)
        }
        // Sessions run in UTC, and not every server reads an offset.
        Type::Instant if !D::SYNTAX.times_are_text => D::string(value.trim_end_matches("+00:00")),
        _ => D::string(value),
    }
}
