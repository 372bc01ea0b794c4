use std::fmt::{self, Display};
use std::str::FromStr;

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a column means, in terms that every connector maps to and from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    /// Precision (up to 38) and scale.
    Decimal(u8, u8),
    /// An exact number of any size, or NaN or an infinity, carried as text.
    Numeric,
    Text,
    Json,
    Uuid,
    Binary,
    /// A day in the years 1 to 9999.
    Date,
    /// A time of day, in microseconds.
    Time,
    /// Signed `hours:minutes:seconds`, carried as text.
    Duration,
    /// A wall-clock time with no zone, in microseconds.
    Timestamp,
    /// A point in time, in microseconds since 1970 UTC.
    Instant,
}

const NAMES: [(Type, &str); 16] = [
    (Type::Bool, "boolean"),
    (Type::Int16, "int16"),
    (Type::Int32, "int32"),
    (Type::Int64, "int64"),
    (Type::Float32, "float32"),
    (Type::Float64, "float64"),
    (Type::Numeric, "numeric"),
    (Type::Text, "text"),
    (Type::Json, "json"),
    (Type::Uuid, "uuid"),
    (Type::Binary, "binary"),
    (Type::Date, "date"),
    (Type::Time, "time"),
    (Type::Duration, "duration"),
    (Type::Timestamp, "timestamp"),
    (Type::Instant, "instant"),
];

impl Type {
    pub fn arrow(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(precision, scale as i8),
            Self::Numeric | Self::Text | Self::Json | Self::Uuid | Self::Duration => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    /// A decimal where 38 digits can hold it, else a `Numeric`.
    pub fn decimal(precision: u32, scale: u32) -> Self {
        if (1..=38).contains(&precision) && scale <= precision {
            Self::Decimal(precision as u8, scale as u8)
        } else {
            Self::Numeric
        }
    }

    pub fn is_carried_as_text(self) -> bool {
        matches!(self, Self::Numeric | Self::Text | Self::Json | Self::Uuid | Self::Duration)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub fn is_number(self) -> bool {
        self.digits().is_some() || self.is_float() || self == Self::Numeric
    }

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Instant)
    }

    /// The digits before and after the point, for integers and decimals.
    pub fn digits(self) -> Option<(u32, u32)> {
        match self {
            Self::Int16 => Some((5, 0)),
            Self::Int32 => Some((10, 0)),
            Self::Int64 => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((u32::from(precision - scale), scale.into())),
            _ => None,
        }
    }

    /// The narrowest type for values of both. A float is only a candidate: each value is still checked.
    pub fn widen(self, other: Self) -> Self {
        let either = |ty| self == ty || other == ty;
        match (self.digits(), other.digits()) {
            _ if self == other => self,
            (Some(a), Some(b)) if self.is_integer() && other.is_integer() => {
                if a > b {
                    self
                } else {
                    other
                }
            }
            (Some(a), Some(b)) => Self::decimal(a.0.max(b.0) + a.1.max(b.1), a.1.max(b.1)),
            _ if self.is_number() && other.is_number() => {
                if either(Self::Numeric) {
                    Self::Numeric
                } else {
                    Self::Float64
                }
            }
            _ if either(Self::Date) && either(Self::Timestamp) => Self::Timestamp,
            _ if either(Self::Binary) => Self::Binary,
            _ => Self::Text,
        }
    }
}

impl Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(out, "decimal({precision},{scale})"),
            _ => out.write_str(NAMES.iter().find(|(ty, _)| ty == self).map_or("", |(_, name)| name)),
        }
    }
}

/// Reads a type as it is displayed.
impl FromStr for Type {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        if let Some((precision, scale)) =
            name.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')?.split_once(','))
        {
            return Ok(Self::decimal(precision.parse().map_err(drop)?, scale.parse().map_err(drop)?));
        }
        NAMES.iter().find(|(_, known)| *known == name).map(|(ty, _)| *ty).ok_or(())
    }
}

impl Serialize for Type {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(|()| serde::de::Error::custom("no such type"))
    }
}

#[cfg(test)]
mod tests {
    use super::Type::*;

    #[test]
    fn widening_holds_both_sides() {
        for (a, b, wide) in [
            (Int16, Int64, Int64),
            (Int32, Decimal(4, 3), Decimal(13, 3)),
            (Decimal(38, 0), Decimal(2, 1), Numeric),
            (Int64, Float32, Float64),
            (Date, Timestamp, Timestamp),
            (Timestamp, Instant, Text),
            (Bool, Int16, Text),
        ] {
            assert_eq!((a.widen(b), b.widen(a)), (wide, wide));
        }
    }
}
