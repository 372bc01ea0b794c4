//! Adds up many commits for a run's report.

use towpath_core::Applied;
use towpath_ledger::TableReport;

#[derive(Default)]
pub struct Totals {
    tables: Vec<TableReport>,
    /// For a target table, something that was counted, and how often.
    counts: Vec<(String, String, u64)>,
}

impl Totals {
    pub fn add(&mut self, more: TableReport) {
        let Some(sum) = self.tables.iter_mut().find(|sum| sum.target == more.target) else {
            return self.tables.push(more);
        };
        sum.rows_read += more.rows_read;
        sum.rows_loaded += more.rows_loaded;
        sum.rows_rejected += more.rows_rejected;
        sum.rows_filtered += more.rows_filtered;
        sum.rows_merged += more.rows_merged;
        sum.rows_warned += more.rows_warned;
        sum.rows_written += more.rows_written;
        for check in more.checks {
            match sum.checks.iter_mut().find(|known| known.name == check.name) {
                Some(known) => known.failures += check.failures,
                None => sum.checks.push(check),
            }
        }
        if let Some(Applied { inserted, updated, deleted }) = more.merged {
            let sum = sum.merged.get_or_insert_default();
            *sum = Applied {
                inserted: sum.inserted + inserted,
                updated: sum.updated + updated,
                deleted: sum.deleted + deleted,
            };
        }
        for note in more.notes {
            sum.notes.extend((!sum.notes.contains(&note)).then_some(note));
        }
    }

    pub fn count(&mut self, target: String, what: String, times: u64) {
        match self.counts.iter_mut().find(|count| count.0 == target && count.1 == what) {
            Some(count) => count.2 += times,
            None => self.counts.push((target, what, times)),
        }
    }

    pub fn reports(&self) -> Vec<TableReport> {
        let mut reports = self.tables.clone();
        for report in &mut reports {
            let counts = self.counts.iter().filter(|count| count.0 == report.target);
            report.notes.extend(counts.map(|(_, what, times)| format!("{what}: {times}")));
        }
        reports
    }
}
