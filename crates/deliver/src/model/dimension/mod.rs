//! Slowly changing dimensions, of every type.

mod keys;
mod layout;
mod lookup;
mod members;
mod output;
mod pattern;
mod settings;
mod stored;
mod timeline;
mod unchanged;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use hashbrown::HashSet;
use towpath_core::{Changes, Column, ColumnView, Error, Result, Spool, Table, TableName, Type, fit};

pub use settings::{Band, Dimension, Form, Keys, Names};

use super::combinations::check_kept;
use super::held::by_key;
use super::rows::{numbers, unify};
use super::screen::Duplicates;
use super::site::Shape;
use super::{Incoming, Site, Written, hidden, suffixed};
use keys::Issuer;
use layout::{Calendar, Layout, Pick};
use members::{Load, Members};
use output::Output;
use unchanged::Unchanged;

pub fn notes_table(to: &TableName) -> TableName {
    hidden("seen", to)
}

impl Dimension {
    pub fn versions_table(&self, to: &TableName) -> TableName {
        match self.form {
            Form::Plain => to.clone(),
            Form::History => suffixed(to, "history"),
            Form::Mini(_) => suffixed(to, "members"),
        }
    }

    pub fn key_name(&self, to: &TableName) -> String {
        let name =
            to.name.get(..4).filter(|start| start.eq_ignore_ascii_case("dim_")).map_or(&*to.name, |_| &to.name[4..]);
        self.names.key.clone().unwrap_or_else(|| format!("{name}_key"))
    }

    fn calendar(&self, site: &Site) -> Calendar {
        Calendar { zone: site.zone, is_zipper: self.zipper }
    }

    fn flag_names(&self) -> [&str; 2] {
        [&self.names.is_current, &self.names.is_inferred]
    }

    /// Which stored rows stand for the source's now.
    fn are_current(&self, rows: &RecordBatch, table: &Table) -> Result<BooleanBuffer> {
        let [is_current, is_inferred] = self.flag_names().map(|name| {
            let at = table.require(name)?;
            let flags = fit::convert(rows.column(at), table.columns[at].ty, Type::Bool, &mut Vec::new())?;
            Ok::<_, Error>(flags.as_boolean().values().clone())
        });
        Ok(&is_current? & &!&is_inferred?)
    }

    /// Takes rows as the table of the versions has them.
    pub(super) fn deliver(&self, incoming: Incoming, site: &mut Site) -> Result<Vec<Written>> {
        check_kept(&site.to, site)?;
        let tracking_its_key =
            matches!(self.form, Form::Mini(_)).then(|| Self { track: vec![self.key_name(&site.to)], ..self.clone() });
        tracking_its_key.as_ref().unwrap_or(self).revise(incoming, false, site)
    }

    /// Gives each of these natural keys a member, unless it has one.
    pub fn infer(&self, keys: Spool, site: &mut Site) -> Result<()> {
        let Self { form, zipper, keys: kind, names, .. } = self.clone();
        let bare = Self { form, zipper, keys: kind, names, ..Self::default() };
        let mut written = bare.revise(Incoming::changes(keys, site.provenance.now), true, site)?;
        written.retain(|table| !table.rows.is_empty());
        if written.is_empty() { Ok(()) } else { site.commit(written) }
    }

    fn revise(
        &self,
        Incoming { mut rows, is_whole, is_state, time, is_dated, .. }: Incoming,
        infers: bool,
        site: &mut Site,
    ) -> Result<Vec<Written>> {
        let (calendar, natural) = (self.calendar(site), rows.table().key.clone());
        let first_layout = Layout::new(self, rows.table(), &site.to, calendar)?;
        if let Some(stored) = site.store.describe(&first_layout.versions.name)?.filter(|_| !site.is_blank) {
            first_layout.check(&stored)?;
        }
        site.is_adopted.then(|| self.find_last_keys(site)).transpose()?;
        let star = site.star.clone();
        let (time, is_dated) = site.dating(time, is_dated);
        let is_late = is_dated && star.latest.is_some_and(|latest| time < latest);
        (!infers && site.findings.is_none())
            .then(|| first_layout.check_history(is_late && self.effective.is_none(), site))
            .transpose()?;
        let is_in_order =
            self.effective.is_none() && (!is_dated || (is_whole && star.latest.is_none_or(|latest| time > latest)));
        // An old read says nothing of the members that have come since, where times are the rows' own.
        let is_whole = is_whole && !(is_late && self.effective.is_some());
        let takes_all = !infers && (site.is_thorough || (star.is_torn && self.form == Form::History));
        let is_settled = is_in_order && !takes_all && star.recipe == site.model.recipe();
        let is_read =
            rows.batches().next().transpose()?.is_some_and(|(_, first)| first.mark(0).op == towpath_core::Op::Read);
        let sifted = (is_whole && is_settled && !site.is_blank && Unchanged::has_room(&rows))
            .then(|| Unchanged::sift(self, &first_layout, &mut rows, site));
        let among = (!(is_whole || takes_all)).then_some((&rows, &natural[..]));
        let mut stored = sifted.unwrap_or_else(|| site.read(first_layout.versions.clone(), among))?;
        let needs_notes = !(infers || (is_in_order && first_layout.remembered.is_empty()));
        let mut notes =
            if needs_notes { site.read(first_layout.notes, among)? } else { site.spool(first_layout.notes) };
        unify(&mut [&mut rows, &mut stored, &mut notes]);

        let layout = Layout::new(self, rows.table(), &site.to, calendar)?;
        let has_new_columns = layout
            .source
            .column_names()
            .any(|name| towpath_core::names::find(name, star.settled.iter().map(String::as_str)).is_none());
        let load = Load {
            dimension: self,
            layout: &layout,
            key_name: self.key_name(&site.to),
            calendar,
            time,
            is_whole,
            is_dated,
            is_state: is_state && !is_late,
            now: site.provenance.now,
            infers,
            takes_all,
            is_settled,
            settled: (is_read && has_new_columns && !star.settled.is_empty()).then_some(&star.settled),
            reads: &star.reads,
            void: &star.void,
        };
        let mut issuer = Issuer {
            keys: self.keys,
            form: &self.form,
            last_key: star.last_key,
            last_row_key: star.last_row_key,
            hashed: Vec::new(),
        };
        let (mut output, mut duplicates) =
            (Output::new(self, &layout, calendar, takes_all, site), Duplicates::default());
        output.has_unknown = self.infers() && (site.is_blank || site.is_adopted || takes_all);
        by_key(&[&rows, &stored, &notes], &layout.natural, |held, groups| {
            Members::new(&load, held)?.take(groups, &mut issuer, &mut duplicates, &mut output)?;
            output.flush(held)
        })?;
        duplicates.refuse(&[self.effective.as_slice(), &self.order].concat())?;
        refuse_taken(&issuer.hashed, &layout.versions, site)?;

        let (revision, star) = (site.revision(), &mut site.star);
        (star.last_key, star.last_row_key) = (issuer.last_key, issuer.last_row_key);
        match (output.has_moves, output.keeps_moves) {
            (true, true) => star.moved = revision,
            (true, false) => star.life = format!("{}-{revision}", site.provenance.now),
            _ => {}
        }
        if !infers {
            let has_read = is_whole || !rows.is_empty();
            if has_read {
                star.tracked = layout
                    .picked()
                    .filter(|(.., pick)| *pick == Pick::Own)
                    .map(|(column, ..)| column.name.clone())
                    .collect();
            }
            if has_read && !site.awaits_values {
                (star.settled, star.recipe) =
                    (layout.source.column_names().map(str::to_owned).collect(), site.model.recipe());
            }
            (star.source, star.is_torn) = (Shape::of(&layout.source), false);
            has_read.then(|| {
                site.note_read(time, is_dated, (is_whole && self.effective.is_none()).then(|| calendar.slot(time)))
            });
        }
        for (kind, rows) in
            ["missing", "extra", "changed"].into_iter().zip(output.spools.touched.take().into_iter().flatten())
        {
            site.find(kind, rows);
        }
        let mut written = output.written();
        let note = (is_late && self.effective.is_none())
            .then(|| "a later date has been loaded, so these rows are history and not the present".to_owned());
        written.last_mut().into_iter().for_each(|versions| versions.notes.extend(note.clone()));
        Ok(written)
    }

    fn find_last_keys(&self, site: &mut Site) -> Result<()> {
        let like = [self.key_name(&site.to), self.names.history_key.clone()].map(|name| Column::new(name, Type::Int64));
        for batch in site.read(Table::new(self.versions_table(&site.to), like.to_vec()), None)?.batches() {
            let rows = batch?.1.rows;
            for (array, last) in rows.columns().iter().zip([&mut site.star.last_key, &mut site.star.last_row_key]) {
                let keys = ColumnView::new(array, Type::Int64);
                *last = (0..rows.num_rows())
                    .filter(|&row| !keys.is_null(row) && self.keys == Keys::Sequence)
                    .filter_map(|row| keys.ordinal(row))
                    .fold(*last, i64::max);
            }
        }
        Ok(())
    }
}

/// Refuses new hashes that are keys already.
fn refuse_taken(hashed: &[i64], versions: &Table, site: &Site) -> Result<()> {
    let (mut keys, mut seen) = (site.spool(versions.project(&versions.key_positions())), HashSet::new());
    for some in hashed.chunks(towpath_core::BATCH_ROWS) {
        let array = numbers(Type::Int64, some.iter().copied().map(Some))?;
        keys.push(Changes::inserts(RecordBatch::try_new(keys.table().schema(), vec![array])?))?;
    }
    let mut twice = hashed.iter().copied().find(|&key| !seen.insert(key));
    for batch in site.read(keys.table().clone(), Some((&keys, &versions.key)))?.batches() {
        let rows = batch?.1.rows;
        let stored = ColumnView::new(rows.column(0), Type::Int64);
        twice = twice.or((0..rows.num_rows()).filter_map(|row| stored.ordinal(row)).find(|key| seen.contains(key)));
    }
    twice.map_or(Ok(()), |key| {
        Err(Error::failed(format!("two versions have the hash {key} for their key"))
            .hint("use `keys: sequence`, in a new table"))
    })
}
