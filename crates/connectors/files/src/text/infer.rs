//! The type that a piece of text has. A spelling that a type would lose, as in 007, keeps it text.

use std::borrow::Cow;

use towpath_core::text::times::{self, DateOrder};
use towpath_core::text::{self, numbers};
use towpath_core::{Column, ColumnBuilder, Findings, Type};

/// How one file spells dates and numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spelling {
    pub order: Option<DateOrder>,
    pub decimal_comma: bool,
    /// Thousands are set off by the mark that is not the decimal one.
    pub grouped: bool,
    /// Some value's point can only be a decimal one.
    pub proves_point: bool,
}

impl Spelling {
    /// Takes from a sample only what it proves. A comma is a decimal mark only between semicolons,
    /// where that is the custom; elsewhere `1,2` may as well be a list.
    pub fn of<'a>(values: impl Iterator<Item = &'a [u8]>, order: Option<DateOrder>, semicolons: bool) -> Self {
        let (mut day_first, mut month_first, mut point, mut comma) = (false, false, false, false);
        let mut grouped = [false; 2];
        for value in values
            .map(<[u8]>::trim_ascii)
            .filter(|value| value.first().is_some_and(|first| first.is_ascii_digit() || *first == b'-'))
        {
            let reads = |order| times::parse_moment(value, Some(order)).is_some();
            let (dmy, mdy) = (reads(DateOrder::Dmy), reads(DateOrder::Mdy));
            (day_first, month_first) = (day_first || (dmy && !mdy), month_first || (mdy && !dmy));
            let is_number = |decimal_comma, grouped| {
                number_type(&Self { decimal_comma, grouped, ..Self::default() }.plain(value)).is_some()
            };
            match (value.contains(&b'.') || !value.is_ascii(), value.contains(&b',')) {
                (true, true) => grouped = [grouped[0] || is_number(false, true), grouped[1] || is_number(true, true)],
                (true, false) => point |= is_number(false, false) && !is_number(true, true),
                (false, true) => comma |= semicolons && is_number(true, false) && !is_number(false, true),
                (false, false) => {}
            }
        }
        let proven = (day_first != month_first).then_some(if day_first { DateOrder::Dmy } else { DateOrder::Mdy });
        let decimal_comma = (comma || grouped[1]) && !point && !grouped[0];
        Self {
            order: order.or(proven),
            decimal_comma,
            grouped: grouped[usize::from(decimal_comma)],
            proves_point: point,
        }
    }

    pub fn has_plain_numbers(self) -> bool {
        !self.decimal_comma && !self.grouped
    }

    /// A number with a decimal point and no grouping. Empty if it is not spelled the file's way.
    fn plain(self, value: &[u8]) -> Cow<'_, [u8]> {
        if self.has_plain_numbers() {
            return value.into();
        }
        let (mark, group) = if self.decimal_comma { (b',', b'.') } else { (b'.', b',') };
        // A space that does not break sets thousands off too.
        let respaced = str::from_utf8(value)
            .ok()
            .filter(|text| !text.is_ascii())
            .map(|text| text.replace(['\u{a0}', '\u{202f}'], char::from(group).encode_utf8(&mut [0])));
        let value = respaced.as_deref().map_or(value, str::as_bytes);
        let (whole, fraction) = value.split_at(value.iter().position(|&byte| byte == mark).unwrap_or(value.len()));
        let groups: Vec<_> = whole.strip_prefix(b"-").unwrap_or(whole).split(|&byte| byte == group).collect();
        let is_grouped_well =
            self.grouped && (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
        if (groups.len() > 1 && !is_grouped_well) || fraction.contains(&group) {
            return Cow::default();
        }
        value.iter().filter(|&&byte| byte != group).map(|&byte| if byte == mark { b'.' } else { byte }).collect()
    }

    /// The narrowest type for a value that is not empty.
    pub fn type_of(self, value: &[u8]) -> Type {
        let value = value.trim_ascii();
        match number_type(&self.plain(value)) {
            // So many digits are a code, which must not be rounded further on.
            Some(Type::Decimal(19.., 0)) => Type::Text,
            Some(Type::Numeric) if value.iter().all(u8::is_ascii_digit) => Type::Text,
            Some(number) => number,
            None if value.eq_ignore_ascii_case(b"true") || value.eq_ignore_ascii_case(b"false") => Type::Bool,
            None if value.len() >= 8 && times::parse_time(value).is_some() => Type::Time,
            None => self.date_type(value).unwrap_or(Type::Text),
        }
    }

    pub fn date_type(self, value: &[u8]) -> Option<Type> {
        let moment = times::parse_moment(value, self.order).filter(|_| !value.iter().all(u8::is_ascii_digit))?;
        Some(if moment.zoned {
            Type::Instant
        } else if moment.has_time {
            Type::Timestamp
        } else {
            Type::Date
        })
    }

    /// The narrowest type for all these values, if there are any.
    pub fn widest<'a>(self, values: impl Iterator<Item = &'a [u8]>) -> Option<Type> {
        let mut types = values.map(|value| self.type_of(value));
        let first = types.next()?;
        let wide = types.try_fold(first, |wide, ty| Some(wide.widen(ty)).filter(|&wide| wide != Type::Text));
        Some(wide.unwrap_or(Type::Text))
    }

    /// Pushes any text, or returns its type if the column cannot hold it. In a column of numbers or dates, a blank is NULL.
    #[inline]
    pub fn push_any(self, builder: &mut ColumnBuilder, value: &[u8]) -> Result<(), Type> {
        match builder.ty() {
            Type::Text | Type::Binary | Type::Json => text::push(builder, value, None).ok_or(Type::Text)?,
            Type::Int64 if let Some(number) = numbers::parse_plain(value, 0) => builder.push_i64(number),
            Type::Decimal(precision, scale)
                if self.has_plain_numbers()
                    && let Some(number) = numbers::parse_plain_decimal(value, precision, scale) =>
            {
                builder.push_decimal(number)
            }
            Type::Date if let Some(days) = times::parse_iso_date(value) => builder.push_i32(days),
            _ if value.trim_ascii().is_empty() => builder.push_null(),
            _ => {
                let found = self.type_of(value);
                self.push(builder, value, found).ok_or(found)?;
            }
        }
        Ok(())
    }

    /// Pushes a value whose own type is `found`, if the column holds it.
    pub fn push(self, builder: &mut ColumnBuilder, value: &[u8], found: Type) -> Option<()> {
        let ty = builder.ty();
        if ty.is_number() && found.is_number() && (ty.digits().is_none() || found.digits().is_some()) {
            return text::push(builder, &self.plain(value.trim_ascii()), None);
        }
        (ty.widen(found) == ty).then(|| text::push(builder, value, self.order))?
    }
}

/// The type of a number as programs print them.
pub fn number_type(value: &[u8]) -> Option<Type> {
    let unsigned = value.strip_prefix(b"-").unwrap_or(value);
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits(unsigned);
    let fraction = unsigned[whole..].strip_prefix(b".").map(digits);
    match (unsigned, &unsigned[whole + fraction.map_or(0, |digits| digits + 1)..]) {
        (b"NaN" | b"Infinity" | b"inf", _) => Some(Type::Float64),
        ([b'0', b'0'..=b'9', ..], _) => None,
        _ if fraction.unwrap_or(whole) == 0 => None,
        (_, [])
            if fraction.is_none()
                && whole == 19
                && str::from_utf8(value).is_ok_and(|value| value.parse::<i64>().is_ok()) =>
        {
            Some(Type::Int64)
        }
        (_, []) => Some(Type::decimal((whole + fraction.unwrap_or(0)) as u32, fraction.unwrap_or(0) as u32)),
        // 12E3 is more often a code.
        (_, [b'e' | b'E', b'0'..=b'9', ..]) if fraction.is_none() => None,
        _ => numbers::parse_float::<f64>(value).map(|_| Type::Float64),
    }
}

/// The column's type for the widest one in a sample, with room for later values.
pub fn with_room(sampled: Option<Type>) -> Type {
    match sampled.unwrap_or(Type::Text) {
        Type::Decimal(..=19, 0) => Type::Int64,
        Type::Decimal(..=16, scale) => Type::Decimal(18, scale),
        Type::Decimal(precision, scale) => Type::Decimal((precision + 8).min(38), scale),
        other => other,
    }
}

/// What one split has learned about a column that turned out too narrow.
#[derive(Default, Clone, Copy)]
pub struct Widening(Option<Type>);

impl Widening {
    /// Asks for a column that also holds `found`, and pushes NULL meanwhile.
    #[cold]
    pub fn ask(&mut self, column: &Column, found: Type, builder: &mut ColumnBuilder, findings: &Findings) {
        let wider = match column.ty.widen(found) {
            same if same != column.ty => same,
            Type::Int64 | Type::Float64 if found.is_number() => Type::Numeric,
            _ => Type::Text,
        };
        if self.0.replace(wider) != Some(wider) {
            findings.revise(column.retyped(wider));
        }
        builder.push_null();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_stay_text() {
        for code in
            ["00731", "40000000000000000007", "+8613800000000", "12E3", "1.", "1,5", "1.2.3", "03/04/2026", "12:30"]
        {
            assert_eq!(Spelling::default().type_of(code.as_bytes()), Type::Text, "{code}");
        }
    }

    #[test]
    fn a_spelling_needs_proof() {
        let of =
            |values: &[&str], semicolons| Spelling::of(values.iter().map(|value| value.as_bytes()), None, semicolons);
        assert_eq!(of(&["03/04/2026", "1,234"], true), Spelling::default());
        assert_eq!(of(&["03/04/2026", "13/04/2026"], false).order, Some(DateOrder::Dmy));
        assert_eq!(of(&["04/13/2026", "13/04/2026"], false).order, None);
        assert!(of(&["1,5"], true).decimal_comma && !of(&["1,5"], false).decimal_comma);
        assert_eq!(of(&["1.234,50"], true).plain(b"12.345.678,9").as_ref(), b"12345678.9");
    }
}
