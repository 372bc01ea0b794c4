//! A user's word that two records are the same, or are not.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use towpath_core::{BatchBuilder, Column, ColumnView, Error, Result, Room, Spool, Table, TableName, Type};

use super::cluster::Sets;

/// A record of one source, by its natural key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Record {
    pub source: String,
    pub key: String,
}

impl Display for Record {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.source, self.key)
    }
}

pub struct Verdict {
    pub records: [Record; 2],
    pub is_same: bool,
}

pub fn verdicts_table(name: TableName) -> Table {
    let texts = ["source", "natural_key", "other_source", "other_key"].map(|name| Column::new(name, Type::Text));
    let rest = [("is_same", Type::Bool), ("number", Type::Int64), ("decided_at", Type::Instant)]
        .map(|(name, ty)| Column::new(name, ty));
    Table::new(name, texts.into_iter().chain(rest).collect())
}

impl Verdict {
    /// The last one on each pair.
    pub fn standing(stored: &Spool) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for batch in stored.batches() {
            let rows = batch?.1.rows;
            let views = ColumnView::all(&rows, stored.table());
            for row in 0..rows.num_rows() {
                let text = |at: usize| views[at].text(row).unwrap_or_default();
                let mut records = [0, 2].map(|at| Record { source: text(at), key: text(at + 1) });
                records.sort();
                all.push((views[5].ordinal(row), records, views[4].ordinal(row) == Some(1)));
            }
        }
        all.sort();
        let last: BTreeMap<_, _> = all.into_iter().map(|(_, records, is_same)| (records, is_same)).collect();
        Ok(last.into_iter().map(|(records, is_same)| Self { records, is_same }).collect())
    }

    /// Its row, unless it contradicts those of other pairs.
    pub fn row(&self, stored: &Spool, now: i64, room: &Room) -> Result<Spool> {
        let mut others = Self::standing(stored)?;
        others.retain(|other| !self.records.iter().all(|record| other.records.contains(record)));
        let all = || others.iter().chain([self]);
        let places: BTreeMap<_, _> = all().flat_map(|verdict| &verdict.records).zip(0..).collect();
        let (mut sets, ends) = (Sets::new(2 * all().count(), &[]), |verdict: &Self| {
            verdict.records.each_ref().map(|record| places[record])
        });
        all().filter(|verdict| verdict.is_same).for_each(|verdict| _ = sets.join(ends(verdict)));
        if let Some(Self { records: [a, b], .. }) =
            all().find(|verdict| !verdict.is_same && sets.root(ends(verdict)[0]) == sets.root(ends(verdict)[1]))
        {
            return Err(Error::usage(format!(
                "with the earlier verdicts, {a} and {b} would be both the same and different"
            ))
            .hint("reverse one of those first"));
        }
        let (mut rows, mut batch) = (
            Spool::new(verdicts_table(stored.table().name.clone()), room),
            BatchBuilder::new(&verdicts_table(Default::default())),
        );
        let texts = self.records.iter().flat_map(|record| [&record.source, &record.key]);
        batch.columns.iter_mut().zip(texts).for_each(|(column, text)| column.push_bytes(text.as_bytes()));
        batch.columns[4].push_i32(self.is_same.into());
        batch.columns[5].push_i64(stored.rows() as i64 + 1);
        batch.columns[6].push_i64(now);
        batch.end_rows(1, 0);
        batch.flush(&mut |changes| rows.push(changes))?;
        Ok(rows)
    }
}
