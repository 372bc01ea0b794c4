//! Serial ids that stay with their rows. The target keeps each id under a hash of what tells its row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use hashbrown::HashMap;
use towpath_core::{
    BATCH_ROWS, Changes, Column, ColumnView, Error, Limits, Result, Room, SOURCE, Spool, Table, TableName, Type, fit,
};

use crate::Cleaner;
use crate::program::named;
use crate::values::identity;

#[derive(Default)]
pub struct Serials {
    known: HashMap<u128, i64>,
    last: Option<i64>,
    /// Those that the target does not have yet.
    pending: Vec<(u128, i64)>,
}

impl Cleaner {
    /// The slots that tell one row from another, and whether equal rows are told apart by their order.
    pub(crate) fn serial_slots(&self) -> Result<(Vec<usize>, bool)> {
        let Some((name, serial)) = self.setting.rules.serial() else { return Ok(Default::default()) };
        let own = self.setting.key.iter().all(|own| !own.eq_ignore_ascii_case(name)).then_some(&self.setting.key);
        let names = Some(&serial.by.0).filter(|by| !by.is_empty()).or(own).cloned().unwrap_or_default();
        let mut slots = names.iter().map(|name| named(&self.working, name)).collect::<Result<Vec<_>>>()?;
        if let Some(&at) =
            slots.iter().find(|&&at| self.program.slots[at].mask.as_ref().is_some_and(|mask| !mask.tells_apart()))
        {
            return Err(Error::usage(format!(
                "`{}` is masked, so it cannot tell the rows of `{name}` apart",
                self.working.columns[at].name
            ))
            .hint("mask it by `hash`, or name other columns in `by`"));
        }
        slots.extend(
            self.working
                .position(SOURCE)
                .filter(|at| serial.by.0.is_empty() && !slots.is_empty() && !slots.contains(at)),
        );
        let keyed = Some(slots).filter(|slots| !slots.is_empty()).or_else(|| self.key_slots());
        Ok(keyed.map_or_else(|| (self.kept()[1..].to_vec(), true), |slots| (slots, false)))
    }
}

impl Serials {
    pub fn table(name: TableName) -> Table {
        let identity = Column {
            limits: Limits { max_chars: Some(40), ..Limits::default() },
            ..Column::new("identity", Type::Text)
        };
        Table {
            key: vec!["id".to_owned()],
            ..Table::new(name, vec![Column { nullable: false, ..Column::new("id", Type::Int64) }, identity])
        }
    }

    pub fn new(stored: &Spool) -> Result<Self> {
        let mut serials = Self::default();
        for batch in stored.batches() {
            let rows = batch?.1.rows;
            let ids = fit::convert(rows.column(0), stored.table().columns[0].ty, Type::Int64, &mut Vec::new())?;
            for (id, identity) in ids.as_primitive::<Int64Type>().iter().zip(rows.column(1).as_string::<i32>()) {
                let identity = identity.and_then(|text| u128::from_str_radix(text.strip_prefix('x')?, 16).ok());
                serials.known.extend(identity.zip(id));
                serials.last = serials.last.max(id);
            }
        }
        Ok(serials)
    }

    /// Takes rows in the masked columns. One that goes, or that is not loaded, gets only an id that it has already.
    /// With `are_more`, the rows come besides those that have ids, so one that is like another is its twin.
    pub fn assign(&mut self, cleaner: &Cleaner, rows: &Spool, are_more: bool) -> Result<Spool> {
        let ((slots, has_twins), mut twins, mut buffer) =
            (cleaner.serial_slots()?, HashMap::<u128, u128>::new(), Vec::new());
        let start = cleaner.setting.rules.serial().map_or(0, |(_, serial)| serial.start);
        rows.map(|_, batch| {
            let (told, is_sound) = (batch.rows.project(&slots)?, fit::sound_rows(batch.rows.num_rows(), &batch.flaws));
            let views = ColumnView::all(&told, &cleaner.masked.project(&slots));
            let id = |row| {
                let (mut own, is_loaded) =
                    (identity(&views, row, &mut buffer), is_sound.value(row) && !batch.mark(row).op.removes());
                if has_twins && is_loaded {
                    own = own.wrapping_add(*twins.entry(own).and_modify(|earlier| *earlier += 1).or_default());
                    while are_more && self.known.contains_key(&own) {
                        own = own.wrapping_add(1);
                    }
                }
                if let known @ Some(_) = self.known.get(&own).copied().filter(|_| is_loaded || !has_twins) {
                    return Ok(known);
                } else if !is_loaded {
                    return Ok(None);
                }
                let id = self
                    .last
                    .map_or(Some(start), |last| last.checked_add(1))
                    .ok_or_else(|| Error::failed("the serial ids have run out"))?
                    .max(start);
                self.last = Some(id);
                self.known.insert(own, id);
                self.pending.push((own, id));
                Ok(Some(id))
            };
            let mut arrays = batch.rows.columns().to_vec();
            arrays[0] = Arc::new((0..told.num_rows()).map(id).collect::<Result<Int64Array>>()?);
            Ok(Changes { rows: RecordBatch::try_new(batch.rows.schema(), arrays)?, ..batch })
        })
    }

    pub fn pending(&self, name: TableName, room: &Room) -> Result<Spool> {
        let mut rows = Spool::new(Self::table(name), room);
        for some in self.pending.chunks(BATCH_ROWS) {
            let ids: ArrayRef = Arc::new(some.iter().map(|(_, id)| *id).collect::<Int64Array>());
            let identities =
                Arc::new(StringArray::from_iter_values(some.iter().map(|(identity, _)| format!("x{identity:032x}"))));
            rows.push(Changes::inserts(RecordBatch::try_new(rows.table().schema(), vec![ids, identities])?))?;
        }
        Ok(rows)
    }

    pub fn committed(&mut self) {
        self.pending.clear();
    }
}
