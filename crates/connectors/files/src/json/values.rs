//! An object's members, and the types of their values.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use towpath_core::text::{self, numbers, times};
use towpath_core::{ColumnBuilder, Type};

use crate::text::infer::{Spelling, number_type};

/// Each name, with its value as it is spelled.
pub type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

#[derive(Default)]
pub struct Typing {
    pub(crate) spelling: Spelling,
}

/// Appends an object's members, or none of them.
pub fn parse_object<'a>(text: &'a str, members: &mut Members<'a>) -> Result<(), String> {
    struct Collect<'a, 'm>(&'m mut Members<'a>);

    #[derive(Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

    impl<'a> Visitor<'a> for Collect<'a, '_> {
        type Value = ();

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
            while let Some((Key(name), value)) = map.next_entry::<Key, &RawValue>()? {
                self.0.push((name, value.get()));
            }
            Ok(())
        }
    }

    let (mut parser, before) = (serde_json::Deserializer::from_str(text), members.len());
    parser.deserialize_map(Collect(members)).and_then(|()| parser.end()).map_err(|error| {
        members.truncate(before);
        let message = error.to_string();
        message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
    })
}

/// A string's text, or any other value's spelling. `None` for an escape that is no character.
#[inline]
pub fn unquoted(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')) {
        Some(inner) if inner.bytes().fold(false, |has, byte| has | (byte == b'\\')) => {
            serde_json::from_str(value).ok().map(Cow::Owned)
        }
        inner => Some(inner.unwrap_or(value).into()),
    }
}

impl Typing {
    /// `None` for null.
    pub fn type_of(&self, value: &str) -> Option<Type> {
        Some(match value.as_bytes().first()? {
            b'n' => return None,
            b't' | b'f' => Type::Bool,
            b'{' | b'[' => Type::Json,
            b'"' => unquoted(value)
                // A string such as 2026.3.4 is as likely a version.
                .filter(|text| text.as_bytes().get(4) != Some(&b'.') || text.len() >= 10)
                .and_then(|text| self.spelling.date_type(text.as_bytes()))
                .unwrap_or(Type::Text),
            _ => match number_type(value.as_bytes()) {
                Some(Type::Decimal(19, 0)) => Type::Decimal(20, 0),
                Some(ty) => ty,
                None => numbers::parse_float::<f64>(value.as_bytes()).map_or(Type::Numeric, |_| Type::Float64),
            },
        })
    }

    /// Pushes a value, or returns its type if the column cannot hold it.
    #[inline]
    pub fn push(&self, builder: &mut ColumnBuilder, value: &str) -> Result<(), Type> {
        let (bytes, string) = (value.as_bytes(), || value.as_bytes().strip_prefix(b"\"")?.strip_suffix(b"\""));
        match builder.ty() {
            _ if value == "null" => builder.push_null(),
            Type::Json => builder.push_bytes(bytes),
            Type::Int64 if let Some(number) = numbers::parse_plain(bytes, 0) => builder.push_i64(number),
            Type::Decimal(precision, scale)
                if let Some(number) = numbers::parse_plain_decimal(bytes, precision, scale) =>
            {
                builder.push_decimal(number)
            }
            Type::Date if let Some(days) = string().and_then(times::parse_iso_date) => builder.push_i32(days),
            Type::Timestamp if let Some(micros) = string().and_then(times::parse_iso_timestamp) => {
                builder.push_i64(micros)
            }
            Type::Text | Type::Binary => {
                // A broken escape has no text but its own spelling.
                text::push(builder, unquoted(value).unwrap_or(value.into()).as_bytes(), None).ok_or(Type::Text)?;
            }
            _ => {
                let found = self.type_of(value).unwrap_or(Type::Text);
                unquoted(value).and_then(|text| self.spelling.push(builder, text.as_bytes(), found)).ok_or(found)?;
            }
        }
        Ok(())
    }
}
