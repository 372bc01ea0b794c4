//! A table's columns at one position. Row events have no names, so each ALTER TABLE is played on this.

use serde::{Deserialize, Serialize};
use towpath_core::{Column, Position, Result, Table, TableName, Type};
use towpath_sql::Dialect;

use super::charsets::Charsets;
use crate::ddl::{Clause, Definition, Place};
use crate::dialect::MySql;
use crate::types;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub fields: Vec<Field>,
    /// The ids of the key's fields.
    pub key: Vec<u32>,
    /// The table's default.
    pub collation: String,
    /// The columns were described at this later position, and are taken to have been the same before it.
    pub assumed_until: Option<Position>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Stays through a rename.
    pub id: u32,
    pub name: String,
    pub declared: String,
    pub nullable: bool,
    pub generated: bool,
}

fn is_same(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// A type with a collation, if it is one of text.
fn spelled(ty: &str, collation: &str) -> String {
    let word = ty.split('(').next().unwrap_or_default();
    match collation {
        _ if !(word.ends_with("char") || word.ends_with("text") || word == "enum" || word == "set") => ty.to_owned(),
        "binary" if word.ends_with("char") => ty.replacen("char", "binary", 1),
        "binary" if word.ends_with("text") => ty.replacen("text", "blob", 1),
        _ => types::collated(ty, collation),
    }
}

impl Layout {
    pub fn of(table: &Table, collation: String) -> Self {
        let fields = table.columns.iter().zip(0..).map(|(column, id)| Field {
            id,
            name: column.name.clone(),
            declared: column.declared_in(MySql::SYNTAX.system).unwrap_or_default().to_owned(),
            nullable: column.nullable,
            generated: column.generated,
        });
        let key = table.key_positions().into_iter().map(|at| at as u32).collect();
        Self { fields: fields.collect(), key, collation, assumed_until: None }
    }

    pub fn table(&self, name: &TableName, is_mariadb: bool) -> Table {
        let column = |field: &Field| Column {
            generated: field.generated,
            ..types::column(&field.name, &field.declared, field.nullable, is_mariadb)
        };
        let key = self
            .key
            .iter()
            .filter_map(|id| self.fields.iter().find(|field| field.id == *id))
            .map(|field| field.name.clone());
        Table { key: key.collect(), ..Table::new(name.clone(), self.fields.iter().map(column).collect()) }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| is_same(&field.name, name))
    }

    /// Gives the fields the ids of those of the same names in `other`, and otherwise new ones.
    pub fn match_ids(&mut self, other: &Self) {
        let (ids, unused): (Vec<_>, _) = (self.fields.iter().map(|field| field.id).collect(), other.next_id());
        for (field, id) in self.fields.iter_mut().zip(unused..) {
            field.id = other.position(&field.name).map_or(id, |at| other.fields[at].id);
        }
        self.key =
            self.key.iter().filter_map(|id| Some(self.fields[ids.iter().position(|old| old == id)?].id)).collect();
    }

    fn next_id(&self) -> u32 {
        self.fields.iter().map(|field| field.id + 1).max().unwrap_or(0)
    }

    /// The layout after a statement, and whether that changed rows. As on the server, all the clauses name
    /// the columns as they were, and only then are columns added and moved.
    pub fn altered(&self, clauses: &[Clause], charsets: &Charsets) -> Result<(Self, bool)> {
        let (mut next, mut changes_rows, mut next_id) = (self.clone(), false, self.next_id());
        for clause in clauses {
            let Clause::Spelling(spelling, converts) = clause else { continue };
            next.collation = charsets.collation(spelling, &next.collation)?;
            for field in next.fields.iter_mut().filter(|_| *converts) {
                // Text that is converted to a smaller character set may lose letters.
                changes_rows |= !next.collation.starts_with("utf8mb4");
                field.declared = spelled(types::split_collation(&field.declared).0, &next.collation);
            }
        }
        let field = |definition: &Definition, id, inherited: &str| {
            let declared = spelled(&definition.ty, &charsets.collation(&definition.spelling, inherited)?);
            let Definition { name, nullable, generated, .. } = definition;
            Ok::<_, towpath_core::Error>(Field {
                id,
                name: name.clone(),
                declared,
                nullable: *nullable,
                generated: *generated,
            })
        };
        let (mut kept, mut placed): (Vec<_>, _) = (next.fields.drain(..).map(Some).collect(), Vec::new());
        for clause in clauses {
            match clause {
                Clause::Drop(name) if let Some(at) = self.position(name) => kept[at] = None,
                Clause::Rename(old, new) if let Some(field) = self.position(old).and_then(|at| kept[at].as_mut()) => {
                    field.name.clone_from(new)
                }
                Clause::Change(old, definition) if let Some(at) = self.position(old) => {
                    let (old, new) = (&self.fields[at], field(definition, self.fields[at].id, &next.collation)?);
                    let is_text = types::column("", &new.declared, true, false).ty == Type::Text;
                    let [was, is] = [old, &new]
                        .map(|field| types::split_collation(&field.declared).1.map(super::charsets::charset_of));
                    let holds_all = is == Some("utf8mb4")
                        || (is == Some("utf8mb3")
                            && was.is_some_and(|was| {
                                !["utf8mb4", "utf16", "utf16le", "utf32", "gb18030"].contains(&was)
                            }));
                    // A NULL may have become a zero, and a zero a new number.
                    let is_filled = (old.nullable && !new.nullable) || definition.is_numbered;
                    changes_rows |= definition.generated || is_filled || (is_text && was != is && !holds_all);
                    kept[at] = definition.place.is_none().then(|| new.clone());
                    placed.extend(definition.place.as_ref().map(|place| (new, Some(place), false)));
                }
                Clause::Add(definition) => {
                    placed.push((
                        field(definition, next_id, &next.collation)?,
                        definition.place.as_ref(),
                        definition.is_filled,
                    ));
                    next_id += 1;
                }
                Clause::ChangesRows => changes_rows = true,
                _ => {}
            }
        }
        next.fields = kept.into_iter().flatten().collect();
        for (field, place, is_filled) in placed {
            // MariaDB logs an ADD IF NOT EXISTS that did nothing.
            if next.position(&field.name).is_some() {
                continue;
            }
            let at = match place {
                Some(Place::First) => Some(0),
                Some(Place::After(name)) => next.position(name).map(|at| at + 1),
                None => None,
            };
            changes_rows |= is_filled;
            next.fields.insert(at.unwrap_or(next.fields.len()), field);
        }
        for clause in clauses {
            let Clause::Key(names) = clause else { continue };
            next.key = names.iter().filter_map(|name| Some(next.fields[next.position(name)?].id)).collect();
        }
        next.key.retain(|id| next.fields.iter().any(|field| field.id == *id));
        next.fields.iter_mut().for_each(|field| field.nullable &= !next.key.contains(&field.id));
        Ok((next, changes_rows))
    }
}
