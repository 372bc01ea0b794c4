//! What a dimension does as a flow's `load`.

use towpath_core::{Error, Result, Spool, Table, TableName, Type};

use super::layout::{Layout, REVISION};
use super::stored::Stored;
use super::{Dimension, Form, notes_table};
use crate::model::combinations::Combining;
use crate::model::held::by_key;
use crate::model::rows::columns;
use crate::model::screen::{Rules, named};
use crate::model::{Finding, Incoming, Pattern, Site, Written, mirror};

impl Pattern for Dimension {
    fn word(&self) -> &'static str {
        "dimension"
    }

    fn kind(&self) -> &'static str {
        match self.form {
            Form::Plain => "dimension",
            Form::History => "dimension with a history table",
            Form::Mini(_) => "mini-dimension",
        }
    }

    fn main_table(&self, to: &TableName) -> TableName {
        self.versions_table(to)
    }

    fn side_tables(&self, to: &TableName) -> Vec<TableName> {
        vec![notes_table(to)]
    }

    fn keeps_rows(&self) -> bool {
        self.effective.is_none() && self.keeps_columns()
    }

    fn keeps_columns(&self) -> bool {
        !matches!(self.form, Form::Mini(_))
    }

    fn picks_rows(&self) -> bool {
        self.is_dated() || !self.order.is_empty()
    }

    fn is_dated(&self) -> bool {
        self.effective.is_some()
    }

    fn counts_changes(&self) -> bool {
        self.keeps_rows()
    }

    fn telling_columns(&self) -> Vec<&str> {
        self.flag_names().into()
    }

    fn current(&self, stored: Spool) -> Result<Spool> {
        let key = stored.table().key_positions();
        stored.map(|_, batch| {
            let (are_current, rows) = (self.are_current(&batch.rows, stored.table())?, batch.rows.clone());
            // The unknown member has no key.
            batch.keep(|row| are_current.value(row) && key.iter().all(|&at| rows.column(at).is_valid(row)))
        })
    }

    fn tend(&self, site: &mut Site) -> Result<()> {
        let written =
            (site.star.is_torn || site.is_thorough).then(|| self.deliver(site.no_rows(), site)).transpose()?;
        written.map_or(Ok(()), |written| site.commit(written))
    }

    fn rules(&self, table: &Table) -> Result<Rules> {
        Ok(Rules {
            is_keyless: false,
            required: [&table.key[..], self.effective.as_slice()].concat(),
            times: Vec::from_iter(self.effective.clone()),
        })
    }

    fn indexes(&self, site: &Site) -> Vec<(TableName, Vec<String>)> {
        let (natural, notes) = (site.star.source.key.clone(), notes_table(&site.to));
        let mut indexes = vec![
            (self.versions_table(&site.to), natural.clone()),
            (notes.clone(), natural.clone()),
            (notes, vec![REVISION.to_owned()]),
        ];
        indexes.extend((self.form == Form::History).then(|| (site.to.clone(), natural)));
        indexes
    }

    fn load(&self, mut incoming: Incoming, site: &mut Site) -> Result<Vec<Written>> {
        if let Some(name) = &self.deleted {
            let (mut table, at) = (incoming.rows.table().clone(), named(incoming.rows.table(), name)?);
            if !(table.columns[at].ty == Type::Bool || table.columns[at].ty.is_integer()) {
                table.columns[at] = table.columns[at].retyped(Type::Bool);
                incoming.rows = incoming.rows.conformed(table)?;
                incoming.rows.batches().try_for_each(|batch| {
                    match batch?.1.flaws.iter().find(|flaw| flaw.column == Some(at)) {
                        Some(flaw) => Err(Error::failed(format!("`{name}` must be true or false: {}", flaw.reason))
                            .hint("make it so in `select`")),
                        None => Ok(()),
                    }
                })?;
            }
        }
        let Form::Mini(bands) = &self.form else { return self.deliver(incoming, site) };
        let source = incoming.rows.table();
        let mut kept = [&source.key[..], self.effective.as_slice(), self.deleted.as_slice()].concat();
        kept.extend(self.order.iter().filter(|name| !kept.contains(name)).cloned().collect::<Vec<_>>());
        let kept = Table { columns: columns(source, &kept)?, ..source.clone() };
        let combinations;
        (incoming.rows, combinations) = Combining {
            table: site.to.clone(),
            key: &self.key_name(&site.to),
            bands,
            kept,
            deleted: self.deleted.as_deref(),
        }
        .combine(&incoming.rows, site)?;
        Ok([combinations].into_iter().chain(self.deliver(incoming, site)?).collect())
    }

    fn verify(&self, incoming: Incoming, site: &mut Site) -> Result<()> {
        let source = site.star.source.table(&site.to);
        let (calendar, key) = (self.calendar(site), self.key_name(&site.to));
        let bare = Self { form: self.form.clone(), names: self.names.clone(), ..Self::default() };
        let layout = Layout::new(&bare, &source, &site.to, calendar)?;
        let stored = site.read(layout.versions.clone(), None)?;
        let natural = Table { columns: columns(stored.table(), &source.key)?, ..source };
        let mut broken = [site.spool(natural.clone()), site.spool(natural.clone())];
        by_key(&[&stored], &natural.columns, |held, groups| {
            let (stored, mut versions, mut rows) =
                (Stored::new(self, &key, calendar, held), Vec::new(), [Vec::new(), Vec::new()]);
            for group in groups.iter() {
                stored.read(group, &mut versions);
                let is_backwards =
                    versions.iter().any(|keyed| keyed.version.to.is_some_and(|to| to <= keyed.version.from));
                let overlaps =
                    versions.windows(2).any(|pair| pair[0].version.to.is_none_or(|to| to > pair[1].version.from));
                let is_current_wrong = versions
                    .iter()
                    .rev()
                    .enumerate()
                    .any(|(at, keyed)| keyed.is_current && (at > 0 || keyed.version.to.is_some()));
                rows[0].extend((is_backwards || overlaps).then_some(group[0]));
                rows[1].extend(is_current_wrong.then_some(group[0]));
            }
            broken.iter_mut().zip(&rows).try_for_each(|(spool, rows)| held.copy(rows, spool))
        })?;
        ["overlap", "current"].into_iter().zip(broken).for_each(|(kind, rows)| site.find(kind, rows));

        let is_same = |findings: &[Finding]| findings.iter().all(|finding| finding.rows.is_empty());
        let written = self.load(incoming, site)?;
        let members =
            written.into_iter().find(|table| self.form == Form::History && table.rows.table().name == site.to);
        members
            .filter(|_| site.findings.as_deref().is_some_and(is_same))
            .map_or(Ok(()), |table| mirror::verify(table.rows, site))
    }
}
