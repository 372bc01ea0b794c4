//! Adds a batch to a staging table. The server turns bad values into warnings here, so each one counts.

use arrow::array::RecordBatch;
use towpath_core::text::{times, write_hex};
use towpath_core::{Cells, ColumnView, Error, ErrorKind, Result, Table, Type};
use towpath_sql::{Dialect, Session, tabbed};

use crate::client::{Client, Reply};
use crate::dialect::{MySql, write_string};
use crate::packets::server_error;
use crate::types;

const DUPLICATE_KEY: u16 = 1062;
/// Errors, and not warnings, that one value causes: bad geometry, bad JSON, or JSON that is nested too deep.
const BAD_VALUE: [u16; 6] = [1416, 3140, 3141, 3157, 3643, 4025];
const STATEMENT_BYTES: usize = 1 << 20;

pub fn load(client: &mut Client, staging: &str, layout: &Table, rows: &RecordBatch) -> Result<()> {
    let columns = ColumnView::all(rows, layout);
    let sent = match client.has_local_infile {
        true => load_data(client, staging, layout, &columns, rows.num_rows()),
        false => insert(client, staging, layout, &columns, rows.num_rows()),
    };
    sent.map_err(|error| {
        if BAD_VALUE.contains(&client.error_code) { Error { kind: ErrorKind::Refused, ..error } } else { error }
    })
}

/// Writes the values whose canonical text the server would not read. Binary data goes as hexadecimal.
fn write_special(column: &ColumnView, row: usize, out: &mut Vec<u8>) -> bool {
    match column.cells {
        Cells::Bool(values) => out.push(b'0' + u8::from(values.value(row))),
        Cells::Binary(..) => write_hex(column.bytes(row), out),
        Cells::Instant(values) => times::write_timestamp(values[row], out),
        _ => return false,
    }
    true
}

fn load_data(client: &mut Client, staging: &str, layout: &Table, columns: &[ColumnView], rows: usize) -> Result<()> {
    let (mut fields, mut assignments) = (Vec::new(), Vec::new());
    for (at, column) in layout.columns.iter().enumerate() {
        let name = MySql::quote(&column.name);
        let conversion = match types::type_name(column) {
            _ if column.ty == Type::Binary => Some(format!("UNHEX(@v{at})")),
            // As text, a bit string would be its characters, and the year 0 would be 2000.
            "bit" | "year" => Some(format!("CAST(@v{at} AS DECIMAL(20))")),
            _ => None,
        };
        assignments.extend(conversion.as_ref().map(|conversion| format!("{name} = {conversion}")));
        fields.push(if conversion.is_some() { format!("@v{at}") } else { name });
    }
    let set = if assignments.is_empty() { String::new() } else { format!(" SET {}", assignments.join(", ")) };
    let sql = format!(
        "LOAD DATA LOCAL INFILE 'rows' IGNORE INTO TABLE {staging} CHARACTER SET utf8mb4 ({}){set}",
        fields.join(", ")
    );
    let mut data = Vec::new();
    tabbed::write_rows(columns, rows, &mut data, write_special);
    let reply = client.run(sql.as_bytes(), &data)?;
    check(client, &reply, layout, columns, 0..rows)
}

fn insert(client: &mut Client, staging: &str, layout: &Table, columns: &[ColumnView], rows: usize) -> Result<()> {
    let mut sql = format!("INSERT IGNORE INTO {staging} ({}) VALUES ", MySql::list(layout.column_names())).into_bytes();
    let (head, mut first) = (sql.len(), 0);
    for row in 0..rows {
        sql.push(b'(');
        for column in columns {
            write_literal(column, row, &mut sql);
            sql.push(b',');
        }
        sql.pop();
        sql.extend_from_slice(b"),");
        if sql.len() >= client.max_packet {
            let error =
                format!("the row is larger than the server's max_allowed_packet of {} bytes", client.max_packet);
            return Err(Error::new(ErrorKind::Refused, error));
        }
        if sql.len() >= STATEMENT_BYTES.min(client.max_packet / 2) || row + 1 == rows {
            let reply = client.run(&sql[..sql.len() - 1], &[])?;
            check(client, &reply, layout, columns, first..row + 1)?;
            sql.truncate(head);
            first = row + 1;
        }
    }
    Ok(())
}

fn write_literal(column: &ColumnView, row: usize, out: &mut Vec<u8>) {
    let (open, close): (&[u8], &[u8]) = match column.cells {
        _ if column.is_null(row) => return out.extend_from_slice(b"NULL"),
        Cells::Text(..) => return write_string(column.bytes(row), out),
        Cells::Binary(..) => (b"x'", b"'"),
        Cells::Bool(_) | Cells::Int16(_) | Cells::Int32(_) | Cells::Int64(_) | Cells::Decimal(..) => (b"", b""),
        _ => (b"'", b"'"),
    };
    out.extend_from_slice(open);
    if !write_special(column, row, out) {
        column.write_text(row, out);
    }
    out.extend_from_slice(close);
}

fn check(
    client: &mut Client,
    reply: &Reply,
    layout: &Table,
    columns: &[ColumnView],
    rows: std::ops::Range<usize>,
) -> Result<()> {
    // An ENUM's empty value, which is none of its labels, can only be stored with a warning.
    let has_blank = |at: &usize| {
        types::labels(&layout.columns[*at])
            .filter(|_| types::type_name(&layout.columns[*at]) == "enum")
            .is_some_and(|labels| !labels.contains(&String::new()))
    };
    let blanks =
        |at: usize| rows.clone().filter(|&row| !columns[at].is_null(row) && columns[at].bytes(row).is_empty()).count();
    let expected: usize = (0..columns.len()).filter(has_blank).map(blanks).sum();
    if reply.changed == rows.len() as u64 && usize::from(reply.warnings) <= expected && reply.warnings < u16::MAX {
        return Ok(());
    }
    let warnings = client.query("SHOW WARNINGS")?;
    if let Some(duplicate) = warnings.iter().find(|warning| warning[1].parse() == Ok(DUPLICATE_KEY)) {
        let entry = duplicate[2].rsplit_once(" for key").map_or(&*duplicate[2], |(entry, _)| entry);
        return Err(server_error(DUPLICATE_KEY, format!("{entry} for the key ({})", layout.key.join(", ")).as_bytes()));
    }
    // A server that logs statements and not rows warns that IGNORE is unsafe, which says nothing of the values.
    const UNSAFE_STATEMENT: &str = "1592";
    match warnings.iter().find(|warning| warning[1] != UNSAFE_STATEMENT) {
        None if reply.changed == rows.len() as u64 && warnings.len() == usize::from(reply.warnings) => Ok(()),
        warning => {
            let reason =
                warning.map_or("the server did not take the row", |warning| warning[2].trim_end_matches(" at row 1"));
            Err(Error::new(ErrorKind::Refused, reason))
        }
    }
}
