//! SQLite adds and renames columns in place. For any other change the table is made anew.

use towpath_core::{Alteration, Error, ErrorKind, Result, Table};
use towpath_sql::{Dialect, Session, create_table, definition};

use crate::dialect::Sqlite;
use crate::session::File;

pub fn alter(file: &mut File, table: &Table, alterations: &[Alteration]) -> Result<()> {
    let (name, mut altered, mut is_rebuilt) = (Sqlite::table(&table.name), table.clone(), false);
    file.execute(Sqlite::SYNTAX.begin)?;
    for alteration in alterations {
        alteration.apply(&mut altered)?;
        let change = match alteration {
            Alteration::Add(column) => format!("ADD COLUMN {}", definition::<Sqlite>(column)),
            Alteration::Rename { from, to } => {
                format!("RENAME COLUMN {} TO {}", Sqlite::quote(from), Sqlite::quote(to))
            }
            Alteration::Widen(_) | Alteration::AllowNull(_) => {
                is_rebuilt = true;
                continue;
            }
        };
        file.execute(&format!("ALTER TABLE {name} {change}"))?;
    }
    if is_rebuilt {
        rebuild(file, &altered)?;
    }
    file.execute("COMMIT").map(drop)
}

fn rebuild(file: &mut File, table: &Table) -> Result<()> {
    let sql = format!(
        "SELECT type, sql FROM sqlite_schema WHERE tbl_name = {} COLLATE NOCASE AND sql IS NOT NULL",
        Sqlite::string(&table.name.name)
    );
    let (own, others): (Vec<_>, Vec<_>) = file.query(&sql)?.into_iter().partition(|row| row[0] == "table");
    let unquoted = own.concat().concat().to_uppercase().split('"').step_by(2).collect::<String>();
    let mut words = unquoted.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let rules = ["AS", "AUTOINCREMENT", "CHECK", "COLLATE", "CONFLICT", "DEFAULT", "REFERENCES", "STRICT", "WITHOUT"];
    if let Some(rule) = words.find(|word| rules.contains(word) || (*word == "UNIQUE" && !table.key.is_empty())) {
        return Err(Error::new(
            ErrorKind::Refused,
            format!("SQLite changes a column only by making its table anew, which would lose the table's {rule}"),
        )
        .hint("make that change yourself, and run again"));
    }
    let (next, name) = (table.name.sibling("_towpath_rebuilt"), Sqlite::table(&table.name));
    file.execute(&create_table::<Sqlite>("CREATE TABLE", &next, table, true))?;
    // The pragma leaves the views that name the table alone.
    file.execute(&format!(
        "INSERT INTO {} SELECT * FROM {name}; DROP TABLE {name}; PRAGMA legacy_alter_table = ON; {}; PRAGMA legacy_alter_table = OFF",
        Sqlite::table(&next),
        Sqlite::rename(&next, &table.name)
    ))?;
    others.iter().try_for_each(|index_or_trigger| file.execute(&index_or_trigger[1]).map(drop))
}
