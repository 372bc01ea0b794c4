//! What a change of the source's columns means for the target.

use serde::{Deserialize, Serialize};
use towpath_core::{Alteration, Column, Error, Limits, Result, Table, Type};

/// A column as it last came.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    pub name: String,
    #[serde(rename = "type")]
    ty: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    declared: Option<String>,
    nullable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    chars: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digits: Option<(u32, i32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fraction: Option<u32>,
}

impl Known {
    fn of(column: &Column) -> Self {
        let Limits { max_chars: chars, digits, fraction_digits: fraction, .. } = column.limits;
        let declared = column.native.as_ref().map(|native| native.declared.clone());
        Self {
            name: column.name.clone(),
            ty: column.ty.to_string(),
            declared,
            nullable: column.nullable,
            chars,
            digits,
            fraction,
        }
    }

    pub fn all(table: &Table) -> Vec<Self> {
        table.columns.iter().map(Self::of).collect()
    }

    pub(crate) fn column(&self) -> Column {
        let limits =
            Limits { max_chars: self.chars, digits: self.digits, fraction_digits: self.fraction, ..Limits::default() };
        Column { limits, ..Column::new(&self.name, self.ty.parse().unwrap_or(Type::Text)) }
    }
}

fn find<'a>(known: &'a [Known], name: &str) -> Option<&'a Known> {
    towpath_core::names::find(name, known.iter().map(|known| known.name.as_str())).map(|at| &known[at])
}

/// The first of a source's columns that is new, or declared otherwise.
pub fn first_change<'a>(known: &[Known], source: &'a Table) -> Option<&'a str> {
    let is_known = |column: &&Column| {
        known.iter().any(|known| known.name == column.name && known.declared == Known::of(column).declared)
    };
    source.columns.iter().find(|column| !is_known(column)).map(|column| column.name.as_str())
}

/// Has a column known as it is in `earlier`.
pub fn keep(known: &mut [Known], earlier: &[Known], name: &str) {
    let at = towpath_core::names::find(name, known.iter().map(|known| known.name.as_str()));
    at.zip(find(earlier, name)).into_iter().for_each(|(at, earlier)| known[at] = earlier.clone());
}

/// Gives columns new names, all at once.
pub fn rename(known: &mut Vec<Known>, renames: &[(String, String)]) {
    known.retain(|column| {
        renames.iter().any(|(old, _)| *old == column.name) || renames.iter().all(|(_, new)| *new != column.name)
    });
    for column in known {
        renames
            .iter()
            .find(|(old, _)| *old == column.name)
            .into_iter()
            .for_each(|(_, new)| column.name.clone_from(new));
    }
}

/// Refuses a new type that would cost the target's values some of what they are. Otherwise names a column whose
/// values may have changed with it.
pub fn review(known: &[Known], source: &Table) -> Result<Option<String>> {
    let mut suspect = None;
    for (new, known) in source.columns.iter().filter_map(|column| Some((column, find(known, &column.name)?))) {
        let Some((was, is)) = known.declared.as_ref().zip(new.native.as_ref()).filter(|(was, is)| **was != is.declared)
        else {
            continue;
        };
        let (old, is) = (known.column(), &is.declared);
        let unlabelled =
            Column { limits: Limits { labels: None, exact_bytes: None, ..new.limits.clone() }, ..new.clone() };
        let is_whole = |column: &Column| column.ty.digits().is_some_and(|(_, scale)| scale == 0);
        // The server refuses, or has kept, a number or a text that is too long.
        let is_shorter = (is_whole(&old) && is_whole(new))
            || (old.ty == new.ty && old.ty == Type::Text)
            || (old.ty, new.ty) == (Type::Text, Type::Json);
        if !(unlabelled.holds_all_of(&old) || is_shorter || (old.ty, new.ty) == (Type::Date, Type::Instant)) {
            return Err(Error::failed(format!(
                "`{}` of {} has changed from {was} to {is}, which may not hold the values that the target has",
                new.name, source.name
            ))
            .hint("copy the target's column if you need those values; --full-refresh then takes the source's"));
        }
        // Labels that were only added to leave the others as they were.
        let keeps_labels = was.split_once("')").is_none_or(|(labels, _)| is.starts_with(&format!("{labels}'")));
        let is_plain = unlabelled.holds_all_of(&old) && (old.ty == new.ty || new.ty.digits().is_some()) && keeps_labels;
        let is_repadded =
            new.limits.exact_bytes.is_some() || (new.limits.padded && was.split(' ').next() != is.split(' ').next());
        if !is_plain || is_repadded || (new.limits.labels.is_some() && !was.contains("')")) {
            suspect = Some(format!("`{}` has changed from {was} to {is}", new.name));
        }
    }
    Ok(suspect)
}

/// The type that a column is known by once values of `incoming` have come too.
fn widest(known: Type, incoming: &Column, is_inferred: bool) -> Type {
    match known.widen(incoming.ty) {
        Type::Text if known.has_date() && incoming.ty.has_date() => {
            if known == Type::Date {
                incoming.ty
            } else {
                known
            }
        }
        // In a file, a word among numbers is a bad row.
        Type::Text | Type::Binary if is_inferred => known,
        Type::Float64 if [known, incoming.ty].iter().any(|ty| matches!(ty, Type::Int64 | Type::Decimal(16.., _))) => {
            Type::Numeric
        }
        wide => wide,
    }
}

/// The columns of a text file, with no type that is known given up for text.
pub fn keep_types(known: &[Known], inferred: &Table) -> Table {
    let kept = |column: &Column| match find(known, &column.name).map(|known| known.column().ty) {
        Some(ty) if column.ty == Type::Text && ty != Type::Text => column.retyped(ty),
        _ => column.clone(),
    };
    Table { columns: inferred.columns.iter().map(kept).collect(), ..inferred.clone() }
}

/// What the target must do to take these columns, and how they are known from then on. A column that the user has
/// made narrow is left so: only a change since `known` widens one.
pub fn follow(known: &[Known], incoming: &Table, existing: &Table) -> (Vec<Alteration>, Vec<Known>) {
    let (mut alterations, mut next) = (Vec::new(), Known::all(incoming));
    for (column, next) in incoming.columns.iter().zip(&mut next) {
        let Some(stored) = existing.column(&column.name) else {
            // JSON shows no sign of a column that has had no value yet.
            let is_new = !existing.inferred || find(known, &column.name).is_none();
            alterations
                .extend(is_new.then(|| Alteration::Add(Column { nullable: true, generated: false, ..column.clone() })));
            continue;
        };
        let Some(known) = find(known, &column.name).filter(|known| *known != next && !existing.inferred) else {
            continue;
        };
        alterations.extend(
            (column.nullable && !known.nullable && !stored.nullable)
                .then(|| Alteration::AllowNull(stored.name.clone())),
        );
        let (old, ty) = (known.column(), widest(known.column().ty, column, incoming.inferred));
        let wide =
            Column { name: stored.name.clone(), ..if ty == column.ty { column.clone() } else { column.retyped(ty) } };
        let is_mirrored = stored.native.as_ref().zip(column.native.as_ref()).is_some_and(|(stored, own)| {
            stored.system == own.system && Some(&stored.declared) == known.declared.as_ref()
        });
        let is_due = match ty == old.ty {
            // The server itself reads a value that only it has, such as an infinite date.
            _ if stored.native.is_some() && stored.native == column.native => false,
            true if ty != column.ty => false,
            true => {
                wide.holds_all_of(stored)
                    && stored.ty.arrow() == ty.arrow()
                    && (is_mirrored || !stored.holds_all_of(&wide))
            }
            false => is_mirrored || !stored.holds_all_of(&wide),
        };
        let wide = if wide.holds_all_of(stored) || ty.has_date() {
            wide
        } else {
            stored.retyped(widest(stored.ty, &wide, false))
        };
        alterations.extend(is_due.then_some(Alteration::Widen(wide)));
        if ty != column.ty {
            *next = Known {
                nullable: column.nullable,
                ..if ty == old.ty { known.clone() } else { Known::of(&column.retyped(ty)) }
            };
        }
    }
    // A column that the source has dropped is kept, and new rows have no value in it.
    let dropped = known
        .iter()
        .filter(|known| incoming.position(&known.name).is_none())
        .filter_map(|known| existing.column(&known.name));
    alterations.extend(
        dropped
            .filter(|stored| !stored.nullable && !existing.key.contains(&stored.name))
            .map(|stored| Alteration::AllowNull(stored.name.clone())),
    );
    (alterations, next)
}

/// Refuses any change of a frozen flow's columns. `alterations` are those that would follow it.
pub fn refuse(known: &[Known], incoming: &Table, alterations: &[Alteration]) -> Result<()> {
    let dropped = known.iter().filter(|known| incoming.position(&known.name).is_none());
    let dropped = dropped.map(|known| format!("the source no longer has `{}`", known.name));
    let changes: Vec<_> =
        dropped.chain(alterations.iter().map(|alteration| format!("the target would have to {alteration}"))).collect();
    if changes.is_empty() {
        return Ok(());
    }
    Err(changes
        .into_iter()
        .fold(Error::failed("the columns have changed, and the flow has `drift: freeze`"), Error::detail)
        .hint("undo the change, name the columns that you want with `select`, or run once with `drift: follow`"))
}
