//! DataX's built-in transformers, as SQL.

use towpath_core::text::numbers::Digits;
use towpath_core::{Error, Result, Type};

use super::section::Section;
use crate::plan::literal;

/// Changes the columns' expressions in turn. Returns the conditions that a row must meet to stay.
pub fn apply(transformers: Vec<Section>, values: &mut [String], types: &[Option<Type>]) -> Result<Vec<String>> {
    let (mut conditions, mut types) = (Vec::new(), types.to_vec());
    for mut transformer in transformers {
        let name = transformer.required("name")?;
        if !["dx_substr", "dx_pad", "dx_replace", "dx_filter", "dx_digest"].contains(&&*name) {
            return Err(Error::usage(format!("the transformer `{name}` is not supported"))
                .hint("`towpath import` the job without it, and write it as SQL in the flow's `select`"));
        }
        let mut own = transformer.section("parameter")?.called(&name);
        let at = own.parsed::<usize>("columnIndex")?.ok_or_else(|| own.missing("columnIndex"))?;
        let (value, given) =
            (values.get(at).ok_or_else(|| own.wrong("columnIndex", &at.to_string()))?, own.raw_list("paras")?);
        let wrong = || own.wrong("paras", &given.join(", "));
        let (text, number) = (format!("cast({value} as varchar)"), |text: &str| {
            text.trim().parse::<u16>().map(u32::from).map_err(|_| wrong())
        });
        let changed = match (&*name, &given.iter().map(String::as_str).collect::<Vec<_>>()[..]) {
            ("dx_substr", [start, length]) => format!("substr({text}, {}, {})", number(start)? + 1, number(length)?),
            ("dx_pad", [side @ ("l" | "r"), length, pad]) if !pad.is_empty() => {
                format!("{side}pad(coalesce({text}, ''), {}, {})", number(length)?, literal(pad))
            }
            ("dx_replace", [start, length, new]) => {
                format!("overlay({text} placing {} from {} for {})", literal(new), number(start)? + 1, number(length)?)
            }
            ("dx_digest", [kind, case @ ("toUpperCase" | "toLowerCase")])
                if ["md5", "sha1"].contains(&&*kind.to_lowercase()) =>
            {
                format!(
                    "{}({}(coalesce({text}, '')))",
                    if *case == "toUpperCase" { "upper" } else { "lower" },
                    kind.to_lowercase()
                )
            }
            ("dx_filter", [operator, other]) => {
                conditions.push(staying(value, types[at], &operator.trim().to_lowercase(), other).ok_or_else(wrong)?);
                own.finish().and(transformer.finish())?;
                continue;
            }
            _ => return Err(wrong()),
        };
        (values[at], types[at]) = (changed, Some(Type::Text));
        own.finish().and(transformer.finish())?;
    }
    Ok(conditions)
}

/// `dx_filter` drops the rows that match. A NULL matches only `!=`, `not like`, and `= null`.
fn staying(value: &str, ty: Option<Type>, operator: &str, other: &str) -> Option<String> {
    let (text, is_null) = (format!("cast({value} as varchar)"), other.eq_ignore_ascii_case("null"));
    let is_number = Digits::parse(other.as_bytes()).is_some() && ty.is_none_or(Type::is_number);
    let (own, theirs) = match ty {
        Some(ty) if ty.has_date() && other.parse::<i64>().is_ok() => {
            (value.to_owned(), format!("to_timestamp_millis({other})"))
        }
        None if is_number => (format!("cast({value} as double)"), other.to_owned()),
        _ if is_number => (value.to_owned(), other.to_owned()),
        _ => (text.clone(), literal(other)),
    };
    let matches = format!("regexp_like({text}, {})", literal(&format!("^(?:{other})$")));
    Some(match operator {
        "like" => format!("({matches}) is not true"),
        "not like" => format!("({matches}) is true"),
        "=" | "==" if is_null => format!("{value} is not null"),
        "!=" if is_null => format!("{value} is null"),
        "!=" => format!("({own} = {theirs}) is true"),
        "=" | "==" => format!("({own} = {theirs}) is not true"),
        ">" | "<" | ">=" | "<=" => format!("({own} {operator} {theirs}) is not true"),
        _ => return None,
    })
}
