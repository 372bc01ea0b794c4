use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Type, names};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// `None` is the connection's default schema.
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn bare(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }

    /// Another table in the same schema.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }
}

impl Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(out, "{schema}.{}", self.name),
            None => out.write_str(&self.name),
        }
    }
}

/// A column's type in its own system's words, so that a copy within that system keeps it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Native {
    pub system: &'static str,
    pub declared: String,
}

/// What a column would refuse, or change without a word, beyond what its [`Type`] says.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_chars: Option<u32>,
    /// Precision and scale, for a number that is not a `Decimal`.
    pub digits: Option<(u32, i32)>,
    /// Digits kept of a fraction of a second.
    pub fraction_digits: Option<u32>,
    /// The only values allowed.
    pub labels: Option<Arc<[String]>>,
    /// A value is several of the labels, in their order, with commas between.
    pub is_set: bool,
    /// The only length allowed, in bytes.
    pub exact_bytes: Option<u32>,
    /// A number from 1 to 99 would be taken for a year of this century or the last.
    pub no_short_years: bool,
    /// Text that looks like a number is stored as one.
    pub parses_numbers: bool,
    pub no_nul: bool,
    pub no_nan: bool,
    pub no_infinity: bool,
    /// Numbers are stored as 64-bit integers or floats, whatever the type says.
    pub machine_numbers: bool,
    /// Trailing spaces are padding, and no part of the value.
    pub padded: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    /// The database computes it, so it cannot be written.
    pub generated: bool,
    pub limits: Limits,
    pub native: Option<Native>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, nullable: true, generated: false, limits: Limits::default(), native: None }
    }

    /// The column's declaration, if it comes from `system`.
    pub fn declared_in(&self, system: &str) -> Option<&str> {
        self.native.as_ref().filter(|native| native.system == system).map(|native| native.declared.as_str())
    }

    /// Whether this column has room for every value of `other`, and would keep it as it is.
    pub fn holds_all_of(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.limits, &other.limits);
        let covers =
            |own: Option<u32>, theirs: Option<u32>| own.is_none_or(|own| theirs.is_some_and(|theirs| own >= theirs));
        let digits = |column: &Self| {
            column
                .limits
                .digits
                .map(|(all, scale)| (all as i32 - scale, scale))
                .or_else(|| column.ty.digits().map(|(whole, scale)| (whole as i32, scale as i32)))
        };
        let has_labels = |own: &Arc<[String]>| {
            theirs.labels.as_ref().is_some_and(|theirs| theirs.iter().all(|label| own.contains(label)))
        };
        let is_wide_enough = match (self.ty, other.ty) {
            (Type::Float64, Type::Int64 | Type::Decimal(16.., _)) => false,
            (Type::Binary, theirs) => theirs == Type::Binary,
            (own, theirs) => own.widen(theirs) == own,
        };
        is_wide_enough
            && covers(own.max_chars, theirs.max_chars.or(other.ty.digits().map(|(whole, scale)| whole + scale + 2)))
            && covers(own.fraction_digits, theirs.fraction_digits.or(Some(if other.ty == Type::Date { 0 } else { 6 })))
            && (own.digits.is_none()
                || digits(self).zip(digits(other)).is_some_and(|(own, theirs)| own.0 >= theirs.0 && own.1 >= theirs.1))
            && own.labels.as_ref().is_none_or(has_labels)
            && own.exact_bytes.is_none_or(|bytes| theirs.exact_bytes == Some(bytes))
    }

    /// The same column with another type, and nothing left of the old one.
    pub fn retyped(&self, ty: Type) -> Self {
        Self { nullable: self.nullable, ..Self::new(&self.name, ty) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The names of the columns that identify a row. Empty if there are none.
    pub key: Vec<String>,
    /// Two rows may share a key in the middle of a transaction.
    pub defers_key: bool,
    /// The types were inferred from text, so a scan may ask for any column as text or binary.
    pub inferred: bool,
    pub estimated_rows: Option<u64>,
    /// What a user should know about how the table is read.
    pub notes: Vec<String>,
}

impl Table {
    pub fn new(name: TableName, columns: Vec<Column>) -> Self {
        Self { name, columns, ..Self::default() }
    }

    /// The schema of this table's batches. Every field is nullable: NOT NULL is checked when rows are fitted.
    pub fn schema(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|column| Field::new(&column.name, column.ty.arrow(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// Finds a column by its exact name, or else by the only name that differs in case alone.
    pub fn position(&self, name: &str) -> Option<usize> {
        names::find(name, self.column_names())
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.position(name).map(|at| &self.columns[at])
    }

    pub fn require(&self, name: &str) -> Result<usize> {
        self.position(name).ok_or_else(|| {
            let error = Error::failed(format!("{} has no column `{name}`", self.name));
            error.hint(names::suggest(name, self.column_names()))
        })
    }

    pub fn key_positions(&self) -> Vec<usize> {
        self.key.iter().filter_map(|name| self.position(name)).collect()
    }

    /// Adds and widens columns until this table can hold the rows of `other` too.
    pub fn absorb(&mut self, other: &Table) {
        if self.columns == other.columns {
            return;
        }
        self.columns.iter_mut().for_each(|column| column.nullable |= other.position(&column.name).is_none());
        for column in &other.columns {
            match self.position(&column.name).map(|at| &mut self.columns[at]) {
                Some(known) if known != column => {
                    *known = Column {
                        nullable: known.nullable || column.nullable,
                        ..known.retyped(known.ty.widen(column.ty))
                    }
                }
                Some(_) => {}
                None => self.columns.push(Column { nullable: true, ..column.clone() }),
            }
        }
    }

    /// Gives columns new names, all at once. A column whose name another takes is gone.
    pub fn rename(&mut self, renames: &[(String, String)]) {
        let renamed = |name: &mut String| match renames.iter().find(|(old, _)| old == name) {
            Some((_, new)) => name.clone_from(new),
            // It keeps its place, so that batches still line up.
            None if renames.iter().any(|(_, new)| new == name) => name.insert_str(0, crate::OWN_PREFIX),
            None => {}
        };
        self.columns.iter_mut().map(|column| &mut column.name).chain(&mut self.key).for_each(renamed);
    }

    /// The same table with only these columns.
    pub fn project(&self, positions: &[usize]) -> Self {
        let mut table =
            Self { columns: positions.iter().map(|&at| self.columns[at].clone()).collect(), ..self.clone() };
        if table.key_positions().len() < table.key.len() {
            table.key.clear();
        }
        table
    }

    /// This table's own columns for those of `incoming`, in the order of `incoming` and with its key.
    pub fn columns_for(&self, incoming: &Table) -> Result<Self> {
        let mut positions = Vec::new();
        for name in incoming.column_names() {
            let at = self
                .require(name)
                .map_err(|error| error.hint("add the column to the target, leave it out with `select`, or remove the target to have it made anew"))?;
            if positions.contains(&at) {
                let name = &self.columns[at].name;
                return Err(Error::failed(format!("two incoming columns match `{name}` of {}", self.name)));
            }
            positions.push(at);
        }
        let mut layout = self.project(&positions);
        layout.key = incoming.key_positions().iter().map(|&at| layout.columns[at].name.clone()).collect();
        Ok(layout)
    }
}
