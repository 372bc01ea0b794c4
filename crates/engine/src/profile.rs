//! Reads tables for their profiles.

use towpath_clean::profile::{Key, KeyTest, Profile, Profiler, find_foreign_keys};
use towpath_core::{Result, Table, Zone};
use towpath_project::Reference;

use crate::input::{Input, Read, Reading};
use crate::{Engine, Watcher};

impl Engine {
    pub fn profile(&self, tables: &[Reference], watcher: &dyn Watcher) -> Result<Vec<Profile>> {
        let mut profiles = tables.iter().map(|table| self.profile_one(table, watcher)).collect::<Result<Vec<_>>>()?;
        find_foreign_keys(&mut profiles);
        profiles.iter_mut().for_each(Profile::propose);
        Ok(profiles)
    }

    fn profile_one(&self, table: &Reference, watcher: &dyn Watcher) -> Result<Profile> {
        let input = Input::one(self.catalog.feed(&table.connection, &table.name)?);
        input.require_columns()?;
        // A time with no zone may be that of any place.
        let now = chrono::Utc::now().timestamp_micros();
        let now = now + Zone(chrono_tz::Pacific::Kiritimati).offset_at(now);
        let reading = |columns| Reading { columns, workers: self.resources.threads(), ..Reading::default() };
        let (table, mut profile) = loop {
            let table = input.table();
            let (profiler, meter) = (Profiler::new(&table, now), watcher.table(&input.label, table.estimated_rows));
            let read = input.read_batches(&reading((0..table.columns.len()).collect()), |changes| {
                meter.rows_read(changes.rows.num_rows() as u64, changes.bytes());
                profiler.add(changes)
            })?;
            if let Read::Complete(_) = read {
                break (table, profiler.finish(&input.label, input.enforces_key()));
            }
        };
        let (unsure, mut keys): (Vec<_>, Vec<_>) = profile.keys.drain(..).partition(|key| key.is_estimate);
        let (singles, pairs): (Vec<_>, _) = unsure.into_iter().partition(|key| key.columns.len() == 1);
        keys.extend(confirmed(&input, &table, singles, &reading)?);
        profile.keys = if keys.is_empty() { confirmed(&input, &table, pairs, &reading)? } else { keys };
        Ok(profile)
    }
}

/// Those that another read finds to be keys.
fn confirmed(
    input: &Input,
    table: &Table,
    keys: Vec<Key>,
    reading: &dyn Fn(Vec<usize>) -> Reading,
) -> Result<Vec<Key>> {
    let is_needed = |&at: &usize| keys.iter().any(|key| key.columns.contains(&table.columns[at].name));
    let columns: Vec<_> = (0..table.columns.len()).filter(is_needed).collect();
    let tests = keys.iter().map(|key| KeyTest::new(&table.project(&columns), key)).collect::<Result<Vec<_>>>()?;
    if !tests.is_empty() {
        input.read_batches(&reading(columns), |changes| tests.iter().try_for_each(|test| test.add(&changes.rows)))?;
    }
    let sure = |(key, test): (Key, KeyTest)| {
        test.holds().map(|holds| holds.then_some(Key { is_estimate: false, ..key })).transpose()
    };
    keys.into_iter().zip(tests).filter_map(sure).collect()
}
