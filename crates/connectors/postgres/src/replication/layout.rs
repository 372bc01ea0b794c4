//! A table as the stream knows it. The stream names columns, and only the catalog tells which is which.

use serde::{Deserialize, Serialize};
use towpath_core::{Column, Position, Result, Table, TableName};
use towpath_sql::Session;

use crate::client::Client;
use crate::{catalog, types};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub oid: u32,
    /// In the order of their numbers. From the catalog, the dropped ones are among them, with no type.
    pub columns: Vec<Attribute>,
    /// Its file, and the versions of its columns. If both change, its values may have been rewritten.
    pub file: String,
    pub versions: String,
    /// Its place in the publication, and its partitions and their files.
    pub parts: String,
    pub sight: Option<Sight>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub number: i32,
    pub name: String,
    pub ty: (u32, i32),
    pub declared: String,
    pub nullable: bool,
    pub generated: bool,
    /// Adding it gave the rows a value.
    pub is_filled: bool,
    /// Its place in the primary key, from 1.
    pub in_key: Option<u32>,
}

/// The transactions that a snapshot saw.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Sight {
    until: Position,
    next: u32,
    running: Vec<u32>,
}

impl Sight {
    /// From `xmin:xmax:running`. The stream has only the low halves of these numbers.
    pub fn parse(snapshot: &str, until: Position) -> Option<Self> {
        let mut numbers =
            snapshot.split([':', ',']).filter_map(|number| number.parse::<u64>().ok()).map(|number| number as u32);
        Some(Self { until, next: numbers.nth(1)?, running: numbers.collect() })
    }

    pub fn saw(&self, transaction: u32, position: Position) -> bool {
        position <= self.until
            && (transaction.wrapping_sub(self.next) as i32) < 0
            && !self.running.contains(&transaction)
    }
}

/// The tables as the catalog has them now.
pub fn read(client: &mut Client, names: &[TableName], publication: &str) -> Result<Vec<Option<Layout>>> {
    let oids = names.iter().map(catalog::oid).collect::<Vec<_>>().join(", ");
    let rows = client.query(&format!(
        "WITH tables AS MATERIALIZED (SELECT place, c.oid, relfilenode, concat((SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid \
         WHERE pubname = '{publication}' AND prrelid = c.oid), (SELECT string_agg(' ' || l.oid || ':' || l.relfilenode, '' ORDER BY l.oid) \
         FROM pg_partition_tree(c.oid) JOIN pg_class l ON l.oid = relid WHERE isleaf AND relid <> c.oid)) AS parts \
         FROM unnest(ARRAY[{oids}]::oid[]) WITH ORDINALITY wanted(oid, place) JOIN pg_class c USING (oid)) \
         SELECT place, tables.oid, relfilenode, parts, a.xmin, attnum, attname, atttypid, atttypmod, format_type(atttypid, atttypmod), typtype = 'd', \
         attnotnull, attgenerated <> '', atthasdef OR atthasmissing OR attidentity <> '' OR typdefault IS NOT NULL, \
         (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p') \
         FROM tables JOIN pg_attribute a ON attrelid = tables.oid AND attnum > 0 LEFT JOIN pg_type t ON t.oid = atttypid ORDER BY place, attnum"
    ))?;
    let mut layouts = vec![None; names.len()];
    for row in &rows {
        let [place, oid, file, parts, version, number, name, ty, modifier, declared, flags @ .., in_key] = &row[..]
        else {
            continue;
        };
        let [is_domain, not_null, generated, is_filled] = [0, 1, 2, 3].map(|at| flags[at] == "t");
        let layout = layouts[place.parse().unwrap_or(1) - 1].get_or_insert_with(|| Layout {
            oid: oid.parse().unwrap_or(0),
            file: file.clone(),
            parts: parts.clone(),
            ..Layout::default()
        });
        layout.versions = towpath_core::names::digest(&format!("{} {version}", layout.versions));
        layout.columns.push(Attribute {
            number: number.parse().unwrap_or(0),
            name: name.clone(),
            ty: (ty.parse().unwrap_or(0), modifier.parse().unwrap_or(-1)),
            declared: if is_domain { catalog::base_type(client, ty)? } else { declared.clone() },
            nullable: !not_null,
            generated,
            is_filled,
            in_key: in_key.parse().ok(),
        });
    }
    Ok(layouts)
}

impl Attribute {
    pub fn is_dropped(&self) -> bool {
        self.ty.0 == 0
    }
}

impl Layout {
    pub fn live(&self) -> impl Iterator<Item = &Attribute> + Clone {
        self.columns.iter().filter(|column| !column.is_dropped())
    }

    pub fn has_partition(&self, oid: u32) -> bool {
        self.parts.contains(&format!(" {oid}:"))
    }

    pub fn table(&self, name: &TableName) -> Table {
        let column = |own: &Attribute| Column {
            generated: own.generated,
            ..types::column(&own.name, &own.declared, own.nullable)
        };
        let mut key: Vec<_> = self.live().filter_map(|column| Some((column.in_key?, column.name.clone()))).collect();
        key.sort();
        Table {
            key: key.into_iter().map(|(_, name)| name).collect(),
            ..Table::new(name.clone(), self.live().map(column).collect())
        }
    }

    /// The columns at a moment between these and those of `now`, at which the stream gave them these names and
    /// types. It lists them in the order of their numbers, less the generated ones.
    pub fn between(&self, now: &Self, listed: &[(String, (u32, i32))]) -> Option<Vec<Attribute>> {
        let known = |number| self.live().find(|column| column.number == number);
        let last = self.columns.last().map_or(0, |column| column.number);
        let candidates: Vec<_> =
            now.columns.iter().filter(|column| column.number > last || known(column.number).is_some()).collect();
        let has_name = |column: &Attribute, name: &str| {
            column.name == name || known(column.number).is_some_and(|known| known.name == name)
        };
        let (mut columns, mut listed) = (Vec::new(), listed);
        for (at, column) in candidates.iter().enumerate() {
            let template = known(column.number).unwrap_or(column);
            if template.generated {
                columns.extend(known(column.number).cloned());
                continue;
            }
            let Some(((name, ty), rest)) = listed.split_first() else { continue };
            // A column that is dropped now may have been so then.
            let later = &candidates[at + 1..];
            let is_needed = later.iter().filter(|column| !column.generated).count() < listed.len();
            let is_anothers = later.iter().any(|column| has_name(column, name));
            if column.is_dropped() && !is_needed && is_anothers && !(has_name(column, name) && template.ty == *ty) {
                continue;
            }
            let declared = [template, column].into_iter().find(|like| like.ty == *ty).map(|like| like.declared.clone());
            let is_filled = template.is_filled && !template.is_dropped();
            columns.push(Attribute {
                name: name.clone(),
                ty: *ty,
                declared: declared.unwrap_or_default(),
                is_filled,
                ..template.clone()
            });
            listed = rest;
        }
        listed.is_empty().then_some(columns)
    }
}
