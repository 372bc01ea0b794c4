//! What a fact does as a flow's `load`.

use towpath_core::{Error, Result, Table, TableName, Type};

use super::audit::audit_table;
use super::{Accumulating, Fact, Grain, RoleKind};
use crate::model::combinations::check_kept;
use crate::model::screen::{Rules, named};
use crate::model::{Incoming, Pattern, Site, Written, hidden, mirror};

impl Pattern for Fact {
    fn word(&self) -> &'static str {
        "fact"
    }

    fn kind(&self) -> &'static str {
        match self.grain {
            Grain::Transaction => "fact",
            Grain::Periodic(_) => "periodic snapshot",
            Grain::Accumulating(_) => "accumulating snapshot",
        }
    }

    fn main_table(&self, to: &TableName) -> TableName {
        if self.grain == Grain::Transaction { to.clone() } else { hidden("events", to) }
    }

    fn side_tables(&self, to: &TableName) -> Vec<TableName> {
        self.junk.iter().map(|junk| to.sibling(&junk.table)).chain([audit_table(to)]).collect()
    }

    fn keeps_rows(&self) -> bool {
        self.junk.is_empty()
    }

    fn keeps_columns(&self) -> bool {
        self.junk.is_empty()
    }

    fn picks_rows(&self) -> bool {
        !self.order.is_empty()
    }

    fn load(&self, mut incoming: Incoming, site: &mut Site) -> Result<Vec<Written>> {
        let combinations;
        (incoming.rows, combinations) = self.without_flags(incoming.rows, site)?;
        Ok(combinations.into_iter().chain(self.deliver(incoming, site)?).collect())
    }

    fn tend(&self, site: &mut Site) -> Result<()> {
        if site.star.is_torn || self.is_behind(site) {
            self.junk.iter().try_for_each(|junk| check_kept(&site.to.sibling(&junk.table), site))?;
            let written = self.deliver(site.no_rows(), site)?;
            site.commit(written)?;
        }
        self.keep_up(site)
    }

    fn rules(&self, table: &Table) -> Result<Rules> {
        let Some((summary, at)) = self.summary() else {
            let is_text = |name: &&String| table.column(name).is_some_and(|column| column.ty == Type::Text);
            let stamped = self
                .roles
                .iter()
                .filter(|role| role.kind != RoleKind::Member)
                .flat_map(|role| &role.by)
                .filter(is_text);
            let times =
                self.at.iter().chain(self.roles.iter().flat_map(|role| &role.at)).chain(stamped).cloned().collect();
            return Ok(Rules { required: table.key.clone(), times, is_keyless: false });
        };
        if let Grain::Accumulating(Accumulating { step, .. }) = &self.grain {
            named(table, step)?;
        }
        let by = summary.by().iter().map(|name| named(table, name)).collect::<Result<Vec<_>>>()?;
        if !table.key.is_empty() && table.key_positions().iter().all(|at| by.contains(at)) {
            return Err(Error::usage(format!(
                "the key ({}) allows only one event for each `by`, so earlier ones would be lost",
                table.key.join(", ")
            ))
            .hint(
                "`key` tells one event from another; for a table whose rows change, load its changelog and read that",
            ));
        }
        Ok(Rules {
            required: [&table.key[..], summary.by(), &[at.to_owned()]].concat(),
            times: vec![at.to_owned()],
            is_keyless: false,
        })
    }

    fn indexes(&self, site: &Site) -> Vec<(TableName, Vec<String>)> {
        let time = self
            .partition
            .clone()
            .into_iter()
            .chain(self.retention.and(self.clock(site)).map(|clock| clock.column.to_owned()));
        let own = self.lookups().map(|role| role.by.clone()).chain(time.map(|name| vec![name]));
        let events = self.summary().map(|(summary, _)| (self.main_table(&site.to), summary.by().to_vec()));
        own.map(|columns| (site.to.clone(), columns)).chain(events).collect()
    }

    fn verify(&self, mut incoming: Incoming, site: &mut Site) -> Result<()> {
        incoming.rows = self.without_flags(incoming.rows, site)?.0;
        // The table is judged as of its last run.
        site.provenance.today = site.star.horizon.unwrap_or(site.provenance.today);
        if let Some((cutoff, days)) = site.star.cutoff.zip(self.retention) {
            site.provenance.business_date = site.zone.day_of(cutoff) - 1 + i64::from(days);
        }
        let (events, facts) = self.changes(incoming, site)?;
        if events.is_some_and(|events| events.rows.is_empty() && events.removals.is_none_or(|rows| rows.is_empty())) {
            mirror::verify(facts.rows, site)?;
        }
        let stored = site.star.facts.table(&site.to);
        for (role, at) in
            self.roles.iter().filter_map(|role| Some((role, role.span.and(stored.position(&role.column))?)))
        {
            let keys = site.read(stored.project(&[&stored.key_positions()[..], &[at]].concat()), None)?;
            site.find("orphan", role.strays(&keys)?);
        }
        for role in self.lookups() {
            let Some(wrong) = self.wrong_keys(role, site, false)? else { continue };
            site.find("orphan", wrong.orphans);
            site.find("miskeyed", wrong.moved);
        }
        Ok(())
    }
}
