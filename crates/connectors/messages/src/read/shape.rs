//! What is known of a table that only messages tell of. It is stored with a flow's offsets.

use serde::{Deserialize, Serialize};
use towpath_core::{Column, Table, TableName, Type};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// As its messages have them.
    pub database: String,
    pub table: String,
    pub(super) fields: Vec<Field>,
    pub key: Vec<String>,
    /// A hash of the declaration that the fields are from.
    pub(super) declaration: u64,
    /// Its first columns are all there. Later ones are added with their first value.
    pub(super) is_settled: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// `None` while it has had no value.
    #[serde(rename = "type")]
    pub ty: Option<Type>,
    #[serde(default, skip_serializing_if = "Coding::is_plain")]
    pub coding: Coding,
}

/// How a message spells a column's values, beyond what its format and the type say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coding {
    #[default]
    Plain,
    /// The type follows the values.
    Inferred,
    /// A time is a count of so many nanoseconds.
    Nanos(i64),
    /// The bytes of a decimal's digits, which has this scale.
    Unscaled(u8),
    /// Bytes, the lowest first.
    Bits,
    /// A number past 63 bits has wrapped around.
    Unsigned,
    /// A label's position, from 1.
    Label(Vec<String>),
    /// A bit for each label.
    Labels(Vec<String>),
    /// JSON that is not in a string.
    Embedded,
}

impl Coding {
    fn is_plain(&self) -> bool {
        *self == Self::Plain
    }
}

impl Field {
    pub fn new(name: &str, ty: Type, coding: Coding) -> Self {
        Self { name: name.to_owned(), ty: Some(ty), coding }
    }
}

impl Shape {
    pub fn table(&self, name: &TableName) -> Table {
        let column = |field: &Field| Column {
            nullable: !self.key.contains(&field.name),
            ..Column::new(&field.name, field.ty.unwrap_or(Type::Text))
        };
        Table { key: self.key.clone(), ..Table::new(name.clone(), self.fields.iter().map(column).collect()) }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Makes text of the columns that have had no value, as a table is about to be made.
    pub fn settle(&mut self) {
        self.fields.iter_mut().for_each(|field| _ = field.ty.get_or_insert(Type::Text));
        self.is_settled = true;
    }
}
