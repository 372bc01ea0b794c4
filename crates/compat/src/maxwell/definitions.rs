//! Maxwell's messages about a database's or a table's definition.

use serde_json::{Value, json};
use towpath_core::{Column, Table};
use towpath_mysql::tail::Definition;
use towpath_mysql::types;

fn charset(collation: &str) -> &str {
    collation.split('_').next().unwrap_or_default()
}

fn column(column: &Column) -> Value {
    let word = types::type_name(column);
    let mut own = json!({"type": word, "name": column.name});
    match (types::labels(column), types::collation(column), column.limits.fraction_digits) {
        (Some(labels), ..) => own["enum-values"] = json!(labels),
        (_, Some(collation), _) => own["charset"] = json!(charset(collation)),
        (.., Some(digits)) => own["column-length"] = json!(digits),
        _ if word.ends_with("blob") || word.ends_with("binary") => own["charset"] = json!("binary"),
        _ if word.ends_with("int") && !types::is_geometry(column) => own["signed"] = json!(!types::is_unsigned(column)),
        _ => {}
    }
    own
}

fn table((collation, table): &(String, Table)) -> Value {
    let columns: Vec<_> = table.columns.iter().map(column).collect();
    json!({"database": table.name.schema, "charset": charset(collation), "table": table.name.name, "columns": columns, "primary-key": table.key})
}

pub fn message(own: &Definition, position: Option<&String>, gtid: Option<&str>) -> Value {
    let is_table = own.table.is_some();
    let mut message = json!({
        "type": format!("{}-{}", if is_table { "table" } else { "database" }, own.verb),
        "database": own.database,
        "table": own.table,
        "charset": own.after.as_ref().filter(|_| !is_table).map(|(collation, _)| charset(collation)),
        "old": own.before.as_ref().map(table),
        "def": own.after.as_ref().filter(|_| is_table).map(table),
        "ts": u64::from(own.moment.time) * 1000,
        "sql": own.sql,
        "position": position,
        "gtid": gtid,
    });
    message.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
    message
}
