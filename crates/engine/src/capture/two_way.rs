//! Two tables that follow each other.
//!
//! The two ways take turns under one lock. Each commit writes its flow's state too, so the other way follows the table
//! of checkpoints beside its own, and knows by that which commits are not to go back.

use std::collections::BTreeSet;

use towpath_core::{CHECKPOINTS, ColumnView, Error, Event, Joining, Position, Result, names};
use towpath_project::{Flow, Reference, Way};

use super::memo_name;
use super::tap::{Tap, database};
use super::upkeep::keep;
use crate::Engine;

/// The commits in a source's log that the other way has made.
pub struct Echoes {
    /// How the id of its state's row starts.
    id: String,
    pub commits: BTreeSet<Position>,
}

impl Echoes {
    /// Takes an event of the table of checkpoints.
    pub fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Rows(table, changes) => {
                let ids = ColumnView::new(changes.rows.column(0), table.columns[0].ty);
                let own =
                    changes.marks.iter().enumerate().filter(|(row, _)| ids.bytes(*row).starts_with(self.id.as_bytes()));
                self.commits.extend(own.map(|(_, mark)| mark.commit.position));
                Ok(())
            }
            Event::Lost(why) => Err(out_of_step(CHECKPOINTS, &why)),
            _ => Ok(()),
        }
    }
}

pub fn out_of_step(label: &str, why: &str) -> Error {
    Error::failed(format!("{label} must be read again, as {why}, and that would undo the other side's changes"))
        .hint("--full-refresh makes `to` the same as `from`; first copy to `from` whatever only `to` has")
}

/// For a flow whose state shows that it has been two-way.
pub fn former_way_back(flow: &Flow) -> Option<Flow> {
    Flow { way: Some(Way::Out), ..flow.clone() }.back()
}

impl Engine {
    /// A change that does not go back must have left both sides with the same row.
    pub(super) fn refuse_unlike_tables(&self, flow: &Flow) -> Result<()> {
        let Some(way) = flow.way else { return Ok(()) };
        let mut sides = Vec::new();
        for (Reference { connection, .. }, name) in
            [(&flow.from[0], flow.from[0].name.clone()), (&flow.to, flow.to.for_table(&flow.from[0].name.name))]
        {
            let (connector, label) = (self.catalog.connector(connection)?, connection.label(&name));
            let Some(table) = connector.describe(&name)? else { return Ok(()) };
            let generated = table
                .columns
                .iter()
                .find(|column| column.generated)
                .map(|column| format!("the generated column `{}`", column.name));
            let trigger = database(&*connector)?
                .rewriting_triggers(&table)?
                .pop()
                .map(|name| format!("the BEFORE trigger `{name}`"));
            if let Some(what) = table.key.is_empty().then(|| "no primary key".to_owned()).or(generated).or(trigger) {
                return Err(Error::usage(format!(
                    "{label} has {what}, so `two_way` cannot keep it equal to the other side"
                )));
            }
            sides.push((label, table));
        }
        if way == Way::Back {
            sides.reverse();
        }
        let [(from_label, from), (to_label, to)] = &sides[..] else { return Ok(()) };
        if let Some(name) = to.column_names().find(|name| from.position(name).is_none()) {
            return Err(Error::failed(format!("{to_label} has the column `{name}`, and {from_label} has not"))
                .hint("add it there, or drop it on both sides"));
        }
        // The way out brings it.
        from.column_names().find(|name| way == Way::Back && to.position(name).is_none()).map_or(Ok(()), |name| {
            Err(Error::passing(format!("{to_label} lacks the column `{name}`"))
                .hint("add it there, or drop it on both sides"))
        })
    }
}

impl Tap<'_> {
    pub fn is_two_way(&self) -> bool {
        self.run.flow.way.is_some()
    }

    pub fn is_way_back(&self) -> bool {
        self.run.flow.way == Some(Way::Back)
    }

    pub fn echoes(&self) -> Echoes {
        let other = self.run.other_way.map(|other| memo_name(other, &other.from[0].connection));
        Echoes { id: other.map(|state| names::digest(&state.name)).unwrap_or_default(), commits: BTreeSet::new() }
    }

    /// Has the log follow the source's checkpoints, before the other way loads any row there.
    pub fn join_marks(&mut self) -> Result<()> {
        if !self.is_two_way() {
            let former = self.state.marks.take().and_then(|_| former_way_back(self.run.flow));
            return former.map_or(Ok(()), |back| self.run.engine.uninstall_flow(&back).map(drop));
        }
        let Some(log) = self.log.as_mut().filter(|_| self.state.marks.is_none()) else { return Ok(()) };
        let name = self.run.flow.from[0].name.sibling(CHECKPOINTS);
        // Keeping any memo makes the table.
        keep(&**self.source, name.clone(), self.run.name.clone())?;
        let joined = log.join(self.source.describe(&name)?.as_slice(), Joining::First)?.pop().flatten();
        self.state.marks = Some(joined.ok_or_else(|| Error::passing(format!("{name} is gone")))?.1);
        self.followed = None;
        self.save()
    }

    /// Only the first read, and one that was asked for, may decide which side is right.
    pub fn refuse_reading_again(&self, members: &[usize]) -> Result<()> {
        let is_again =
            |&&at: &&usize| self.is_two_way() && self.has_been_loaded(&self.members[at]) && self.renewal(at).is_none();
        members.iter().find(is_again).map_or(Ok(()), |&at| {
            Err(out_of_step(
                &self.members[at].label,
                &self.staleness(at).unwrap_or_else(|| "its place in the log is lost".to_owned()),
            ))
        })
    }
}
