//! InnoDB carries out a foreign key's rules with no event and no trigger. Only the parent's change shows.

use towpath_core::{Result, TableName};
use towpath_sql::{Dialect, Session};

use crate::catalog;
use crate::client::Client;
use crate::ddl::{self, Name, Tokens};
use crate::dialect::MySql;

/// One way in which a change of another table reaches a table.
#[derive(Clone, PartialEq)]
pub struct Cascade {
    pub parent: Name,
    /// The parent's columns that are referred to.
    pub referred: Vec<String>,
    pub on_delete: bool,
    pub on_update: bool,
    /// The table's own column, if deleting a parent does no more than delete the rows that have its value there.
    pub erases_by: Option<String>,
}

pub fn qualified((schema, name): &Name) -> TableName {
    TableName { schema: Some(schema.clone()), name: name.clone() }
}

pub fn full_name(client: &mut Client, name: &TableName) -> Result<Name> {
    let schema = name.schema.clone().map_or_else(|| client.value("SELECT DATABASE()"), |schema| Ok(Some(schema)))?;
    Ok((schema.unwrap_or_default(), name.name.clone()))
}

/// A table's CREATE TABLE. It is empty if the table is gone, or hidden from this user.
pub fn definition(client: &mut Client, table: &Name) -> Result<String> {
    match client.query(&format!("SHOW CREATE TABLE {}", MySql::table(&qualified(table)))) {
        Err(_) if catalog::is_out_of_sight(client) => Ok(String::new()),
        rows => Ok(rows?.concat().get(1).cloned().unwrap_or_default()),
    }
}

pub fn reaching(client: &mut Client, table: &Name) -> Result<Vec<Cascade>> {
    // Each table whose deletes matter, or whose updates of some columns do. `None` is all the columns.
    let (mut found, mut waiting) = (Vec::new(), vec![(table.clone(), true, None::<Vec<String>>)]);
    while let Some((child, deletes_matter, columns)) = waiting.pop() {
        let tokens = ddl::tokenize(&definition(client, &child)?, true);
        let body = tokens.iter().find_map(|token| Tokens(std::slice::from_ref(token)).group());
        for mut rule in body.into_iter().flat_map(Tokens::list).filter_map(|element| element.after("foreign key")) {
            let own = rule.group().map(Tokens::names).unwrap_or_default();
            rule.eat("references");
            let Some(parent) = ddl::table_name(&mut rule, &child.0) else { continue };
            let referred = rule.group().map(Tokens::names).unwrap_or_default();
            let updates_matter = columns.as_ref().is_none_or(|columns| own.iter().any(|name| columns.contains(name)));
            let erases = deletes_matter && rule.has("on delete cascade");
            let cascade = Cascade {
                on_delete: erases || (updates_matter && rule.has("on delete set")),
                on_update: updates_matter && (rule.has("on update cascade") || rule.has("on update set")),
                erases_by: own.first().filter(|_| erases && columns.is_none() && own.len() == 1).cloned(),
                parent,
                referred,
            };
            if (cascade.on_delete || cascade.on_update) && !found.contains(&cascade) {
                let changed = if cascade.on_update { cascade.referred.clone() } else { Vec::new() };
                waiting.push((cascade.parent.clone(), cascade.on_delete, Some(changed)));
                found.push(cascade);
            }
        }
    }
    Ok(found)
}
