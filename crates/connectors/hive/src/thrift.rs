//! Calls of a Thrift service, with values as plain trees. So what we read and send back keeps the fields that we do not know.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter};
use std::net::TcpStream;

use thrift::protocol::*;

const MOST_DEPTH: usize = 32;

#[derive(Debug, Clone)]
pub enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(BTreeMap<i16, Value>),
    List(TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

static NOTHING: Value = Value::Struct(BTreeMap::new());

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl Value {
    pub fn of<const N: usize>(fields: [(i16, Value); N]) -> Self {
        Self::Struct(fields.into())
    }

    pub fn texts<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self::Map(
            TType::String,
            TType::String,
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        )
    }

    /// An empty struct if it is absent.
    pub fn field(&self, id: i16) -> &Self {
        if let Self::Struct(fields) = self { fields.get(&id).unwrap_or(&NOTHING) } else { &NOTHING }
    }

    pub fn with(mut self, id: i16, value: Self) -> Self {
        if let Self::Struct(fields) = &mut self {
            fields.insert(id, value);
        }
        self
    }

    pub fn text(&self) -> &str {
        if let Self::Bytes(bytes) = self { str::from_utf8(bytes).unwrap_or_default() } else { "" }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(_, items) = self { items } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let Self::Map(_, _, pairs) = self else { return None };
        pairs.iter().find(|(own, _)| own.text() == key).map(|(_, value)| value.text())
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(..) => TType::List,
            Self::Map(..) => TType::Map,
        }
    }

    /// The binary protocol writes nothing around a struct, and nothing after a field, a list or a map.
    fn write(&self, out: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => out.write_bool(*value),
            Self::I8(value) => out.write_i8(*value),
            Self::I16(value) => out.write_i16(*value),
            Self::I32(value) => out.write_i32(*value),
            Self::I64(value) => out.write_i64(*value),
            Self::Double(value) => out.write_double(*value),
            Self::Bytes(bytes) => out.write_bytes(bytes),
            Self::Struct(fields) => {
                for (&id, value) in fields {
                    out.write_field_begin(&TFieldIdentifier::new("", value.kind(), id))?;
                    value.write(out)?;
                }
                out.write_field_stop()
            }
            Self::List(kind, items) => {
                out.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Map(key, value, pairs) => {
                out.write_map_begin(&TMapIdentifier::new(*key, *value, pairs.len() as i32))?;
                pairs.iter().try_for_each(|(key, value)| key.write(out).and_then(|()| value.write(out)))
            }
        }
    }

    fn read(kind: TType, input: &mut dyn TInputProtocol, depth: usize) -> thrift::Result<Self> {
        Ok(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::I8(input.read_i8()?),
            TType::I16 => Self::I16(input.read_i16()?),
            TType::I32 => Self::I32(input.read_i32()?),
            TType::I64 => Self::I64(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct if depth < MOST_DEPTH => {
                let mut fields = BTreeMap::new();
                while let TFieldIdentifier { field_type, id: Some(id), .. } = input.read_field_begin()?
                    && field_type != TType::Stop
                {
                    fields.insert(id, Self::read(field_type, input, depth + 1)?);
                }
                Self::Struct(fields)
            }
            TType::List | TType::Set if depth < MOST_DEPTH => {
                let TListIdentifier { element_type, size } = input.read_list_begin()?;
                Self::List(
                    element_type,
                    (0..size).map(|_| Self::read(element_type, input, depth + 1)).collect::<Result<_, _>>()?,
                )
            }
            TType::Map if depth < MOST_DEPTH => {
                let TMapIdentifier { key_type, value_type, size } = input.read_map_begin()?;
                let (key, value) = (key_type.unwrap_or(TType::String), value_type.unwrap_or(TType::String));
                let pairs =
                    (0..size).map(|_| Ok((Self::read(key, input, depth + 1)?, Self::read(value, input, depth + 1)?)));
                Self::Map(key, value, pairs.collect::<thrift::Result<_>>()?)
            }
            _ => return Err("the answer is not Thrift as a metastore speaks it".into()),
        })
    }
}

/// The reply is a struct with the result at 0, or with one of the method's exceptions at its own number.
pub fn call(server: &TcpStream, method: &str, arguments: &Value) -> thrift::Result<Value> {
    let mut out = TBinaryOutputProtocol::new(BufWriter::new(server), true);
    out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 1))?;
    arguments.write(&mut out)?;
    out.flush()?;
    let mut input = TBinaryInputProtocol::new(BufReader::new(server), true);
    let is_refused = input.read_message_begin()?.message_type == TMessageType::Exception;
    let reply = Value::read(TType::Struct, &mut input, 0)?;
    if is_refused { Err(reply.field(1).text().into()) } else { Ok(reply) }
}
