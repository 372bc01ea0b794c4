//! One connection: reading values by their storage class, and binding them.

use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Statement};
use towpath_core::text::{self, numbers, times};
use towpath_core::{
    BatchBuilder, Cells, Column, ColumnBuilder, ColumnView, Emit, Error, ErrorKind, Result, ScanRequest, Table, Type,
};
use towpath_sql::{Row, Session};

/// How long to wait for another program's lock on the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(600);
/// Rows in one INSERT, as far as the limit on bound values allows.
const INSERT_ROWS: usize = 64;
const MOST_VALUES: usize = 32_766;

pub struct File(Connection);

fn failed(error: rusqlite::Error) -> Error {
    let is_duplicate = error.sqlite_error().is_some_and(|error| {
        [rusqlite::ffi::SQLITE_CONSTRAINT_UNIQUE, rusqlite::ffi::SQLITE_CONSTRAINT_PRIMARYKEY]
            .contains(&error.extended_code.get())
    });
    Error::new(
        if is_duplicate { ErrorKind::Duplicate } else { ErrorKind::Failed },
        match error {
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            other => other.to_string(),
        },
    )
}

impl File {
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
        let open = || {
            let connection = Connection::open_with_flags(path, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // SQLite's own default: a table's rules must not delete rows of other tables behind a load.
            connection.execute_batch(
                "PRAGMA foreign_keys = OFF; PRAGMA cache_size = -32768; SELECT count(*) FROM sqlite_schema",
            )?;
            Ok(Self(connection))
        };
        open().map_err(|error| failed(error).about(format_args!("cannot open {}", path.display())))
    }

    fn insert(&self, staging: &str, columns: &[ColumnView], rows: usize) -> rusqlite::Result<()> {
        let (values, mut spelled) = (format!("({})", vec!["?"; columns.len()].join(",")), Vec::new());
        let group = INSERT_ROWS.min(MOST_VALUES / columns.len());
        let prepare =
            |count| self.0.prepare(&format!("INSERT INTO {staging} VALUES {}", vec![&*values; count].join(",")));
        let mut statement = prepare(group.min(rows))?;
        for first in (0..rows).step_by(group) {
            if first > 0 && rows - first < group {
                statement = prepare(rows - first)?;
            }
            let cells =
                (first..rows.min(first + group)).flat_map(|row| columns.iter().map(move |column| (column, row)));
            for (at, (column, row)) in cells.enumerate() {
                bind(&mut statement, at + 1, column, row, &mut spelled)?;
            }
            statement.raw_execute()?;
        }
        Ok(())
    }
}

fn bind(
    statement: &mut Statement,
    at: usize,
    column: &ColumnView,
    row: usize,
    spelled: &mut Vec<u8>,
) -> rusqlite::Result<()> {
    let value = match column.cells {
        _ if column.is_null(row) => ValueRef::Null,
        Cells::Bool(_) | Cells::Int16(_) | Cells::Int32(_) | Cells::Int64(_) => {
            ValueRef::Integer(column.ordinal(row).unwrap_or_default())
        }
        Cells::Float64(values) => ValueRef::Real(values[row]),
        Cells::Decimal(values, scale @ 1..)
            if let Some(value) = numbers::short_decimal_as_float(values[row], scale) =>
        {
            ValueRef::Real(value)
        }
        Cells::Binary(..) => ValueRef::Blob(column.bytes(row)),
        Cells::Text(..) if column.ty != Type::Numeric => ValueRef::Text(column.bytes(row)),
        _ => {
            spelled.clear();
            column.write_text(row, spelled);
            // Parsed here, since SQLite's own conversion may miss the nearest float.
            let number =
                str::from_utf8(spelled).ok().filter(|_| column.ty.is_number() && !numbers::is_special(spelled));
            let integer = number.and_then(|number| number.parse().ok()).map(ValueRef::Integer);
            integer.or_else(|| number?.parse().ok().map(ValueRef::Real)).unwrap_or(ValueRef::Text(spelled))
        }
    };
    statement.raw_bind_parameter(at, value)
}

/// Pushes a value that is not NULL, or returns the type of one that the column cannot hold.
fn push(builder: &mut ColumnBuilder, value: ValueRef, spelled: &mut Vec<u8>) -> Result<(), Type> {
    match (value, builder.ty()) {
        (ValueRef::Integer(number), Type::Int64) => builder.push_i64(number),
        (ValueRef::Real(number), Type::Float64) => builder.push_f64(number),
        (ValueRef::Text(bytes) | ValueRef::Blob(bytes), Type::Binary) => builder.push_bytes(bytes),
        _ => return push_spelled(builder, value, spelled),
    }
    Ok(())
}

fn push_spelled(builder: &mut ColumnBuilder, value: ValueRef, spelled: &mut Vec<u8>) -> Result<(), Type> {
    let ty = builder.ty();
    spelled.clear();
    let (text, own): (&[u8], _) = match value {
        ValueRef::Text(bytes) if simdutf8::basic::from_utf8(bytes).is_ok() => (bytes, Type::Text),
        ValueRef::Integer(number) => {
            numbers::write_integer(number, spelled);
            (spelled, Type::Int64)
        }
        ValueRef::Real(number) => {
            numbers::write_float(number, spelled);
            (spelled, if ty.is_integer() { Type::Float64 } else { Type::Numeric })
        }
        _ => return Err(Type::Binary),
    };
    let is_of_kind = match ty {
        Type::Text | Type::Binary | Type::Json => true,
        Type::Bool => own == Type::Int64,
        Type::Time | Type::Uuid => own == Type::Text,
        _ if ty.has_date() => {
            own == Type::Text
                && times::parse_moment(text, None).is_some_and(|moment| moment.zoned == (ty == Type::Instant))
        }
        _ => own != Type::Text || (ty == Type::Numeric && numbers::is_special(text)),
    };
    is_of_kind.then(|| text::push(builder, text, None)).flatten().ok_or(own)
}

/// A column that holds what `column` does and a value of type `found`.
fn widened(column: &Column, found: Type) -> Column {
    match column.ty.widen(found) {
        ty if ty == column.ty || ty == Type::Text => {
            Column { native: column.native.clone(), ..column.retyped(Type::Text) }
        }
        ty => column.retyped(ty),
    }
}

impl Session for File {
    fn execute(&mut self, sql: &str) -> Result<u64> {
        self.0.execute_batch(sql).map_err(failed)?;
        Ok(self.0.changes())
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        let mut statement = self.0.prepare(sql).map_err(failed)?;
        let width = statement.column_count();
        let text = |value: ValueRef| match value {
            ValueRef::Integer(number) => number.to_string(),
            other => String::from_utf8_lossy(other.as_bytes().unwrap_or_default()).into_owned(),
        };
        let rows = statement.query_map([], |row| (0..width).map(|at| row.get_ref(at).map(text)).collect());
        rows.and_then(Iterator::collect).map_err(failed)
    }

    fn read(&mut self, sql: &str, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let mut statement = self.0.prepare(sql).map_err(failed)?;
        let (mut rows, mut batch, mut spelled) = (statement.raw_query(), BatchBuilder::new(&request.table), Vec::new());
        while let Some(row) = rows.next().map_err(failed)? {
            let mut bytes = 0;
            for (at, (builder, column)) in batch.columns.iter_mut().zip(&request.table.columns).enumerate() {
                let value = row.get_ref(at).map_err(failed)?;
                bytes += if let ValueRef::Text(long) | ValueRef::Blob(long) = value { long.len() } else { 8 };
                let revision = match value {
                    ValueRef::Null => (!column.nullable).then(|| Column { nullable: true, ..column.clone() }),
                    value => match push(builder, value, &mut spelled) {
                        Ok(()) => continue,
                        Err(found) => Some(widened(column, found)),
                    },
                };
                revision.into_iter().for_each(|column| request.findings.revise(column));
                builder.push_null();
            }
            if batch.end_rows(1, bytes) {
                batch.flush(emit)?;
            }
        }
        batch.flush(emit)
    }

    fn load(&mut self, staging: &str, layout: &Table, rows: &RecordBatch) -> Result<()> {
        self.execute("BEGIN")?;
        let inserted = self.insert(staging, &ColumnView::all(rows, layout), rows.num_rows());
        inserted.map_err(failed).inspect_err(|_| _ = self.reset())?;
        self.execute("COMMIT").map(drop)
    }

    fn reset(&mut self) -> bool {
        self.0.is_autocommit() || self.execute("ROLLBACK").is_ok()
    }
}
