//! Which source tables a tap has, and what the target says of each.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use towpath_capture::drift::Known;
use towpath_capture::{Capture, MemberState, Membership, Renewal};
use towpath_core::{Column, Error, ErrorKind, Result, Severity, Table, TableName, Type, names};
use towpath_deliver::Load;
use towpath_ledger::TableReport;
use towpath_project::{Flow, Reference};

use super::rules::Carried;
use super::tap::Tap;
use crate::Engine;
use crate::input::{Feed, SOURCE};
use crate::jobs::Group;
use crate::load::Checkpoint;
use crate::query::Sql;
use crate::reader::TargetReader;
use crate::resources::Failure;

/// How often a follower looks for new tables, if that is quick.
const DISCOVER_EVERY: Duration = Duration::from_secs(2);

pub struct Member {
    pub name: TableName,
    pub label: String,
    pub target: TableName,
    pub is_shard: bool,
    /// `None` if the table is gone, though the log may still have its changes.
    pub source: Option<Described>,
    /// `None` until it has had a snapshot, or a part of one.
    pub state: Option<MemberState>,
}

impl Member {
    /// Its name in its table's state.
    pub fn shard(&self) -> &str {
        if self.is_shard { &self.label } else { "" }
    }
}

#[derive(Clone)]
pub struct Described {
    /// With the key that the flow uses, and without a flag.
    pub table: Table,
    /// The columns as the catalog had them.
    pub described: Vec<Known>,
    /// The table's primary key, and whether it is the one that the flow uses.
    pub own_key: Vec<String>,
    pub is_primary: bool,
    /// Its names after the `select`, and after the rules.
    pub ruled_key: Vec<String>,
    pub selected_key: Vec<String>,
    /// The rules change its values.
    pub is_key_changed: bool,
}

pub fn source_column() -> Column {
    Column { nullable: false, ..Column::new(SOURCE, Type::Text) }
}

impl Engine {
    /// A source table as a flow that loads changes sees it.
    pub(super) fn described(
        &self,
        flow: &Flow,
        sql: Option<&Sql>,
        mut table: Table,
        is_shard: bool,
        date: chrono::NaiveDate,
    ) -> Result<Described> {
        let described = Known::all(&table);
        let Carried { in_source: key, selected: ruled_key, in_target: selected_key, is_exact } =
            self.carried(flow, sql, table.clone(), is_shard, date)?;
        let takes_twins = matches!(flow.capture, Capture::Log { .. } | Capture::Diff | Capture::Full)
            && !is_shard
            && flow.strategy.deletes == Default::default()
            && flow.strategy.model().is_none();
        let is_appended = flow.strategy.load == Load::Append
            || (matches!(flow.strategy.load, Load::Changelog(_)) && !flow.sees_deletes());
        let (key, selected_key) = match &flow.capture {
            Capture::Serial { column, .. } if key.is_empty() && sql.is_none() && !flow.rules.touches(column) => {
                (vec![column.clone()], vec![column.clone()])
            }
            _ if key.is_empty() && !takes_twins && !is_appended => {
                return Err(Error::usage(format!("{} has no key, and this flow needs one", table.name))
                    .hint("name its columns with `key`, or leave it out with `exclude`"));
            }
            _ => (key, selected_key),
        };
        let is_primary = is_exact && key.len() == table.key.len() && key.iter().all(|name| table.key.contains(name));
        let own_key = std::mem::take(&mut table.key);
        Ok(Described {
            table: Table { key, ..table },
            described,
            own_key,
            is_primary,
            ruled_key,
            selected_key,
            is_key_changed: !is_exact,
        })
    }
}

impl Tap<'_> {
    /// Finds the tables that the flow names now, and lets go of those that it no longer does.
    pub fn discover(&mut self) -> Result<()> {
        let started = Instant::now();
        let left = self.find_members()?;
        (!left.is_empty()).then(|| self.leave(&left)).transpose()?;
        for at in 0..self.members.len() {
            if !self.state.members.contains_key(&self.members[at].label) {
                self.rejoin(at);
            }
        }
        self.next_discovery = Instant::now()
            + if self.log.is_some() { DISCOVER_EVERY.max(20 * started.elapsed()) } else { Duration::ZERO };
        Ok(())
    }

    /// Returns the label of each table that the state has, and the flow no longer.
    pub fn find_members(&mut self) -> Result<Vec<String>> {
        let (run, mut left) = (self.run, Vec::new());
        // A table may be in the middle of being replaced.
        let groups = run.engine.groups(run.flow, run.day.date).map_err(|error| match error.kind {
            ErrorKind::Failed if self.state.cursor.is_some() && error.message.starts_with("there is no table") => {
                Error { kind: ErrorKind::Passing, ..error }
            }
            _ => error,
        })?;
        let (mut members, mut earlier) = (Vec::new(), std::mem::take(&mut self.members));
        let order: Vec<_> = earlier.iter().map(|member| member.label.clone()).collect();
        for Group { target, is_sharded, feeds } in groups {
            for (_, feed) in feeds.into_iter().filter(|(connection, _)| *connection == self.connection) {
                let source = Some(self.described(&feed, is_sharded)?);
                members.push(Member {
                    name: feed.table().name,
                    label: feed.label,
                    target: target.clone(),
                    is_shard: is_sharded,
                    source,
                    state: None,
                });
            }
        }
        for (label, Membership { name, target, .. }) in self.state.members.clone() {
            let is_named = |from: &Reference| {
                from.connection == *self.connection
                    && from.name.schema == name.schema
                    && from.pattern().matches(&name.name)
            };
            let is_wanted = run.flow.from.iter().any(is_named)
                && !run.flow.exclude.iter().any(|pattern| pattern.matches(&name.name));
            match members.iter().find(|member| member.label == label) {
                Some(member) if member.target == target => {}
                None if is_wanted && self.log.is_some() => {
                    let is_shard = !run.flow.to.is_per_table() || members.iter().any(|member| member.target == target);
                    members.push(Member { name, label, target, is_shard, source: None, state: None });
                }
                _ => left.push(label),
            }
        }
        self.read_checkpoints(&members)?;
        for member in &mut members {
            let known = earlier.iter_mut().find(|known| known.label == member.label && known.target == member.target);
            member.state = known.map_or_else(|| self.stored_state(member), |known| known.state.take());
            run.totals.borrow_mut().add(self.report(member));
        }
        if !order.iter().eq(members.iter().map(|member| &member.label)) {
            self.followed = None;
        }
        self.members = members;
        Ok(left)
    }

    fn described(&self, feed: &Feed, is_shard: bool) -> Result<Described> {
        let run = self.run;
        let mut source = run.engine.described(run.flow, run.sql.as_ref(), feed.table(), is_shard, run.day.date)?;
        if let Capture::Flag { .. } = run.flow.capture {
            source.described = self.source.describe(&source.table.name)?.as_ref().map(Known::all).unwrap_or_default();
        }
        Ok(source)
    }

    fn read_checkpoints(&self, members: &[Member]) -> Result<()> {
        let run = self.run;
        let mut unread: Vec<_> = members
            .iter()
            .map(|member| &member.target)
            .filter(|name| !run.tables.borrow().contains_key(name))
            .collect();
        unread.sort();
        unread.dedup();
        if unread.is_empty() {
            return Ok(());
        }
        let (transaction, flow) = (run.target.begin()?, &run.flow.name);
        let read = Failure::default().map(run.engine.resources.tables, &unread, |&name| {
            let existing = transaction.claim(name)?;
            Ok((name.clone(), (existing.is_some(), Checkpoint::read(&*transaction, existing.as_ref(), flow)?)))
        });
        read.map(|read| run.tables.borrow_mut().extend(read))
    }

    /// What the table's checkpoint has for a member, if that is of this life and not from before a restore.
    pub fn stored_state(&self, member: &Member) -> Option<MemberState> {
        let (tables, membership) = (self.run.tables.borrow(), self.state.members.get(&member.label)?);
        let (_, checkpoint) =
            tables.get(&member.target).filter(|(_, checkpoint)| checkpoint.load >= membership.load)?;
        checkpoint.capture.as_ref()?.members.get(member.shard()).filter(|state| state.life == membership.life).cloned()
    }

    /// Whether this flow has ever put a member's rows in its target.
    pub fn has_been_loaded(&self, member: &Member) -> bool {
        let tables = self.run.tables.borrow();
        tables
            .get(&member.target)
            .and_then(|(_, checkpoint)| checkpoint.capture.as_ref())
            .is_some_and(|state| state.members.contains_key(member.shard()))
    }

    /// Forgets how far a member has come, so that it takes a snapshot.
    pub fn rejoin(&mut self, at: usize) -> &mut Membership {
        let Member { name, label, target, state, .. } = &mut self.members[at];
        (*state, self.followed) = (None, None);
        let life = format!("{:08x}", uuid::Uuid::new_v4().as_fields().0);
        let membership = Membership { name: name.clone(), target: target.clone(), life, ..Membership::default() };
        self.state.members.entry(label.clone()).and_modify(|own| *own = membership.clone()).or_insert(membership)
    }

    /// Stops capturing the tables with these labels, and any that has been renamed away.
    pub fn leave(&mut self, labels: &[String]) -> Result<()> {
        let mut schemas: Vec<_> =
            self.state.members.values().map(|membership| membership.name.schema.clone()).collect();
        schemas.sort();
        schemas.dedup();
        self.state.members.retain(|label, _| !labels.contains(label));
        // A state that still counts on a table must not outlive what captures its changes.
        (!labels.is_empty()).then(|| self.save()).transpose()?;
        let marks = self.state.marks.iter().map(|marks| marks.name.clone());
        let staying: Vec<_> = self.members.iter().map(|member| member.name.clone()).chain(marks).collect();
        self.log.as_mut().map_or(Ok(()), |log| log.retain(&staying, &schemas))
    }

    /// What the user has asked of a member's snapshot, until a part of it is committed.
    pub fn renewal(&self, at: usize) -> Option<Renewal> {
        self.state
            .members
            .get(&self.members[at].label)?
            .renewal
            .clone()
            .filter(|_| self.members[at].state.is_none() || self.run.flow.follows_topics())
    }

    pub fn membership(&mut self, at: usize) -> &mut Membership {
        self.state.members.get_mut(&self.members[at].label).expect("every member has joined")
    }

    /// A hash of the settings that decide which rows the target has.
    pub fn recipe(&self) -> String {
        let Flow { select, strategy, capture, rules, .. } = self.run.flow;
        let columns = towpath_capture::Cursor::of(capture, self.run.engine.project.timezone)
            .map(|cursor| cursor.columns)
            .unwrap_or_default();
        let select = select
            .as_deref()
            .or(self.run.flow.way.map(|_| "two-way"))
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        names::digest(
            &serde_json::json!([
                select,
                rules.columns,
                rules.checks.iter().filter(|check| check.otherwise == Severity::Reject).collect::<Vec<_>>(),
                strategy.key,
                strategy.keeps_history(),
                capture.to_string(),
                columns,
                strategy.model().map(|model| (model.recipe(), self.run.engine.project.timezone))
            ])
            .to_string(),
        )
    }

    /// Why a member that has had its snapshot must be read again.
    pub fn staleness(&self, at: usize) -> Option<String> {
        let (member, state) =
            (&self.members[at], self.members[at].state.as_ref().filter(|_| !self.run.flow.follows_topics())?);
        let is_changed = (state.recipe != self.recipe()).then(|| "the flow has changed".to_owned());
        let is_gone = member.source.is_none().then(|| "it is gone".to_owned());
        state.stale.clone().or_else(|| self.state.members.get(&member.label)?.stale.clone()).or(is_changed).or(is_gone)
    }

    pub fn report(&self, member: &Member) -> TableReport {
        let flow = self.run.flow;
        let source = if member.is_shard { flow.source_label() } else { member.label.clone() };
        TableReport {
            source,
            target: flow.to.connection.label(if self.model().is_some() { &flow.to.name } else { &member.target }),
            ..TableReport::default()
        }
    }

    pub fn note(&self, at: usize, notes: impl IntoIterator<Item = String>) {
        self.run
            .totals
            .borrow_mut()
            .add(TableReport { notes: notes.into_iter().collect(), ..self.report(&self.members[at]) });
    }

    /// The target's rows of a member, for rows that come as those of `incoming`.
    pub fn target_reader(&self, at: usize, incoming: &Table) -> TargetReader<'_> {
        let (run, member) = (self.run, &self.members[at]);
        TargetReader {
            target: &run.target,
            resources: &run.engine.resources,
            strategy: &run.flow.strategy,
            incoming: Table { name: member.target.clone(), ..incoming.clone() },
            label: run.flow.to.connection.label(&member.target),
            shard: member.is_shard.then_some(&member.label),
            input: OnceCell::new(),
        }
    }
}
