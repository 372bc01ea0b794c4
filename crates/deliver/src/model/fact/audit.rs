//! A fact table's audit dimension: a row for each load that wrote any of its rows.

use arrow::array::RecordBatch;
use towpath_core::{Changes, Column, Result, Table, TableName, Type, text};

use crate::model::rows::{numbers, required};
use crate::model::{Quality, Site, Written, suffixed};

pub const AUDIT_KEY: &str = "audit_key";

pub fn audit_table(to: &TableName) -> TableName {
    suffixed(to, "audit")
}

#[derive(Default)]
pub struct Audit {
    pub rows_read: u64,
    pub rows_rejected: u64,
    pub rows_loaded: u64,
    pub rows_deleted: u64,
    pub unknown_keys: u64,
    pub inferred_members: u64,
}

impl Audit {
    pub fn written(&self, site: &Site) -> Result<Written> {
        let run = &site.provenance;
        let number = |name, ty, value| (Column::new(name, ty), numbers(ty, [value]));
        let word = |name, value: &str| (Column::new(name, Type::Text), text::repeated(Some(value), Type::Text, 1));
        let Quality { rows_filtered, rows_merged, rows_warned, ref checks } = run.quality;
        // In ten-thousandths, and never rounded up to all.
        let score = (10_000 * self.rows_read.saturating_sub(self.rows_rejected + rows_warned))
            .checked_div(self.rows_read)
            .unwrap_or(10_000);
        let (score, ty) = (format!("{}.{:04}", score / 10_000, score % 10_000), Type::Decimal(5, 4));
        let counts = [
            ("rows_read", self.rows_read + rows_filtered + rows_merged),
            ("rows_filtered", rows_filtered),
            ("rows_merged", rows_merged),
            ("rows_warned", rows_warned),
            ("rows_rejected", self.rows_rejected),
            ("rows_loaded", self.rows_loaded),
            ("rows_deleted", self.rows_deleted),
            ("unknown_keys", self.unknown_keys),
            ("inferred_members", self.inferred_members),
        ];
        let facts = [
            (required(AUDIT_KEY, Type::Int64), numbers(Type::Int64, [Some(site.revision() as i64)])),
            word("flow", &run.flow),
            number("run_id", Type::Int64, run.run),
            number("loaded_at", Type::Instant, Some(run.now)),
            number("business_date", Type::Date, Some(run.business_date)),
            word("project_version", &run.project_version),
            (Column::new("quality", ty), text::repeated(Some(&score), ty, 1)),
            (
                Column::new("failed_checks", Type::Text),
                text::repeated(Some(checks.join("; ")).filter(|names| !names.is_empty()).as_deref(), Type::Text, 1),
            ),
        ];
        let (columns, arrays): (_, Vec<_>) =
            facts.into_iter().chain(counts.map(|(name, count)| number(name, Type::Int64, Some(count as i64)))).unzip();
        let mut row =
            site.spool(Table { key: vec![AUDIT_KEY.to_owned()], ..Table::new(audit_table(&site.to), columns) });
        row.push(Changes::inserts(RecordBatch::try_new(
            row.table().schema(),
            arrays.into_iter().collect::<Result<_>>()?,
        )?))?;
        // The rows of loads that were killed half-way.
        let mut void = site.spool(crate::model::mirror::keys(row.table()));
        let keys = site
            .star
            .void
            .iter()
            .filter(|_| site.star.is_torn)
            .flat_map(|&(first, last)| first..=last)
            .map(|key| Some(key as i64));
        void.push(Changes::inserts(RecordBatch::try_new(void.table().schema(), vec![numbers(Type::Int64, keys)?])?))?;
        Ok(Written::merge(row, Some(void)))
    }
}
