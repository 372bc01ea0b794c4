//! Spells out as deletes what a log says in one word: a TRUNCATE, or a parent's cascade.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::interleave_record_batch;
use hashbrown::HashMap;
use towpath_core::{BATCH_ROWS, Changes, Column, ColumnView, Erasure, Mark, Op, Result, Spool, Table, Type, fit};

use crate::keys::{Keys, Place, Printer};
use crate::reader::{Reader, look_up};

/// Each erasure comes with the number of changes before it. The table has a key.
pub fn spell_out(mut changes: Spool, erasures: &[(u64, Erasure)], target: &dyn Reader) -> Result<Spool> {
    // The erasures' places, by the column and then the value that they take rows by.
    let (mut of_all, mut by_value) = (Vec::new(), HashMap::<&String, HashMap<i64, Vec<usize>>>::new());
    for (at, (_, erasure)) in erasures.iter().enumerate() {
        match &erasure.of {
            Some((column, value)) => by_value.entry(column).or_default().entry(*value).or_default().push(at),
            None => of_all.push(at),
        }
    }
    let keys = of_all.is_empty().then(|| children(&changes, &by_value, target)).transpose()?;
    let stored = look_up(target, &mut changes, keys.as_ref(), Default::default())?;
    let threats = |spool: &Spool| {
        let mut threats = HashMap::<u64, Vec<&[usize]>>::new();
        for batch in spool.batches() {
            let (first, batch) = batch?;
            for (column, by_value) in &by_value {
                let at = spool.table().require(column)?;
                let values =
                    fit::convert(batch.rows.column(at), spool.table().columns[at].ty, Type::Int64, &mut Vec::new())?;
                let values = ColumnView::new(&values, Type::Int64);
                for row in (0..batch.rows.num_rows()).filter(|&row| !values.is_null(row)) {
                    let found = values.ordinal(row).and_then(|value| by_value.get(&value));
                    found.into_iter().for_each(|places| threats.entry(first + row as u64).or_default().push(places));
                }
            }
        }
        Ok::<_, towpath_core::Error>(threats)
    };
    let (printer, threats) = (Printer::new(changes.table(), &target.table()), [threats(&stored)?, threats(&changes)?]);
    // The erasure, whether the row is among the changes, and its number.
    let mut deletes = Vec::<(usize, bool, u64)>::new();
    printer.print(&changes)?.compare(Some(&printer.print(&stored)?), |rows, stored| {
        let mut states: Vec<_> = rows
            .iter()
            .map(|row| (true, Place(row.position)))
            .chain(stored.first().map(|row| (false, Place(row.position))))
            .collect();
        states.sort_unstable();
        for (at, &(is_change, place)) in states.iter().enumerate().filter(|(_, (_, place))| !place.removes()) {
            let lifetime = if is_change { place.number() + 1 } else { 0 }
                ..=states.get(at + 1).map_or(u64::MAX, |(_, next)| next.number());
            let first_since = |places: &&[usize]| {
                places.get(places.partition_point(|&at| erasures[at].0 < *lifetime.start())).copied()
            };
            let own = threats[usize::from(is_change)].get(&place.number()).into_iter().flatten();
            let first = own
                .chain([&&of_all[..]])
                .filter_map(first_since)
                .min()
                .filter(|&at| lifetime.contains(&erasures[at].0));
            deletes.extend(first.map(|erasure| (erasure, is_change, place.number())));
        }
        Ok(())
    })?;
    deletes.sort_unstable();

    let (mut spelled, mut deletes) = (changes.sibling(), &deletes[..]);
    let mut push_due = |spelled: &mut Spool, before: u64| {
        let due;
        (due, deletes) = deletes.split_at(deletes.partition_point(|delete| erasures[delete.0].0 <= before));
        for some in due.chunks(BATCH_ROWS) {
            let among = |spool: &Spool, wanted| {
                spool.gather(
                    &some
                        .iter()
                        .map(|&(_, is_change, number)| (is_change == wanted).then_some(number))
                        .collect::<Vec<_>>(),
                )
            };
            let order: Vec<_> = some.iter().enumerate().map(|(row, delete)| (usize::from(delete.1), row)).collect();
            let rows = interleave_record_batch(&[&among(&stored, false)?, &among(&changes, true)?], &order)?;
            spelled.push(Changes::marked(
                rows,
                some.iter().map(|delete| Mark::new(Op::Delete, erasures[delete.0].1.commit)).collect(),
            ))?;
        }
        Ok::<_, towpath_core::Error>(deletes.first().map_or(u64::MAX, |next| erasures[next.0].0))
    };
    for batch in changes.batches() {
        let (first, batch) = batch?;
        let mut start = first;
        while start < first + batch.rows.num_rows() as u64 {
            let span = start..push_due(&mut spelled, start)?;
            spelled.push(batch.clone().keep(|row| span.contains(&(first + row as u64)))?)?;
            start = span.end;
        }
    }
    push_due(&mut spelled, u64::MAX).map(|_| spelled)
}

/// The keys of the target's rows that have these values.
fn children(
    changes: &Spool,
    by_value: &HashMap<&String, HashMap<i64, Vec<usize>>>,
    target: &dyn Reader,
) -> Result<Keys> {
    let mut found = changes.sibling();
    for (column, values) in by_value {
        let table = Table::new(changes.table().name.clone(), vec![Column::new(*column, Type::Int64)]);
        let (mut parents, values) =
            (Spool::new(table.clone(), changes.room()), values.keys().copied().collect::<Int64Array>());
        parents.push(Changes::inserts(RecordBatch::try_new(table.schema(), vec![Arc::new(values)])?))?;
        found.append(&look_up(
            target,
            &mut changes.sibling(),
            Some(&Keys::of(&parents, &[(*column).clone()], Ok)?),
            Default::default(),
        )?)?;
    }
    Keys::of(&found, &changes.table().key, Ok)
}
