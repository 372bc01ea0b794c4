use std::collections::BTreeSet;

use towpath_core::{Column, Table, Type};

use crate::jobs::Job;

/// A new table's columns start as narrow as the source says. These have had to give.
#[derive(Default)]
pub struct Concessions {
    pub nullable: BTreeSet<String>,
    /// Only text holds their values in this target.
    pub as_text: BTreeSet<String>,
    /// Nothing is deleted, as a row was rejected whose key cannot be told.
    pub keeps_missing: bool,
}

impl Concessions {
    pub fn is_empty(&self) -> bool {
        self.nullable.is_empty() && self.as_text.is_empty() && !self.keeps_missing
    }

    /// Takes on what an attempt asked for, and says whether that was anything.
    pub fn grant(&mut self, asked: Self, job: &Job) -> bool {
        if asked.is_empty() {
            return false;
        }
        let texts = asked.as_text.iter().map(|name| Column::new(name, Type::Text)).collect();
        job.input.spell_for(&Table::new(job.target.clone(), texts), false);
        self.nullable.extend(asked.nullable);
        self.as_text.extend(asked.as_text);
        self.keeps_missing |= asked.keeps_missing;
        true
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let as_text = self
            .as_text
            .iter()
            .map(|name| format!("`{name}` is stored as text, the only type there that holds all its values"));
        as_text.chain(
            self.keeps_missing.then(|| "nothing was deleted, as the key of a rejected row cannot be told".to_owned()),
        )
    }

    /// The table to ask the target for.
    pub fn propose(&self, incoming: &Table, job: &Job) -> Table {
        let mut table = Table { name: job.target.clone(), ..incoming.clone() };
        for column in &mut table.columns {
            if self.as_text.contains(&column.name) {
                *column = column.retyped(Type::Text);
            }
            column.nullable =
                self.nullable.contains(&column.name) || (column.nullable && !incoming.key.contains(&column.name));
        }
        table
    }
}
