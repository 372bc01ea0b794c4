//! What is done to a flow from outside its run: checking it, asking its follower for something, and uninstalling it.

use std::time::{Duration, Instant};

use chrono::NaiveDate;
use serde::Serialize;
use towpath_capture::{Capture, Flags, FlowState};
use towpath_core::{Connector, Error, Memo, Owner, Result, TableName};
use towpath_deliver::Missing;
use towpath_project::{Connection, Flow};

use super::tap::{Tap, database, first_state, stored_state};
use super::two_way::former_way_back;
use super::{LOCK_PATIENCE, busy, connections, lock, memo_name};
use crate::query::Sql;
use crate::{Engine, Refresh};

/// What `uninstall` has removed from one connection.
#[derive(Debug, Serialize)]
pub struct Removal {
    pub connection: String,
    pub removed: Vec<String>,
}

/// The memo in which a follower is asked to read tables again: a name for the request, and their targets' labels.
fn requests(state: &TableName) -> TableName {
    state.sibling(format!("{}_request", state.name))
}

pub(super) fn keep(target: &dyn Connector, name: TableName, text: String) -> Result<()> {
    let transaction = target.begin()?;
    transaction.keep_memo(Memo { replaced: target.memo(&name)?, name, text });
    transaction.commit().map(drop)
}

impl Tap<'_> {
    pub fn take_requests(&mut self) -> Result<()> {
        let mut wanted =
            if let Refresh::Tables(labels) = &*self.run.refresh.borrow() { labels.clone() } else { Vec::new() };
        let request = self.run.is_following.then(|| self.run.target.memo(&requests(&self.name))).transpose()?.flatten();
        if let Some((id, labels)) = request
            .and_then(|text| serde_json::from_str::<(String, Vec<String>)>(&text).ok())
            .filter(|(id, _)| *id != self.state.request)
        {
            self.state.request = id;
            wanted.extend(labels);
        }
        for at in 0..self.members.len() {
            if wanted.contains(&self.report(&self.members[at]).target) {
                self.membership(at).stale = Some("it was to be repaired".to_owned());
            }
        }
        Ok(())
    }
}

impl Engine {
    /// The flow's state for a connection, or the one that it would start with. It makes no target that is not there.
    fn state_of(&self, flow: &Flow, connection: &Connection) -> Result<FlowState> {
        let (target, name) = (self.catalog.connector(&flow.to.connection)?, memo_name(flow, connection));
        if crate::catalog::Catalog::is_unmade(&flow.to.connection) {
            return Ok(FlowState::default());
        }
        stored_state(&*target, &name)?.map_or_else(|| first_state(flow, &*target, &name), |(state, _)| Ok(state))
    }

    /// Refuses what a run would, changing nothing. Returns what the capture runs and installs in its sources.
    pub(crate) fn check_capture(&self, flow: &Flow, date: NaiveDate) -> Result<Vec<String>> {
        let (sql, groups, mut notes) =
            (flow.select.as_deref().map(Sql::parse).transpose()?, self.groups(flow, date)?, footprint(flow));
        self.refuse_unlike_tables(flow)?;
        notes.extend(flow.way.map(|_| {
            format!("also reads the log of {} in the same way, and writes its changes to the source", flow.to.label())
        }));
        for connection in connections(flow).into_iter().filter(|_| flow.loads_changes()) {
            let feeds = groups
                .iter()
                .flat_map(|group| group.feeds.iter().map(move |feed| (group.is_sharded, feed)))
                .filter(|(_, (own, _))| *own == connection);
            let tables = feeds.map(|(is_shard, (_, feed))| {
                Ok(self.described(flow, sql.as_ref(), feed.table(), is_shard, date)?.table)
            });
            let (tables, source) = (tables.collect::<Result<Vec<_>>>()?, self.catalog.connector(connection)?);
            let owner = || Ok::<_, Error>(Owner { flow: flow.name.clone(), id: self.state_of(flow, connection)?.id });
            if let Some(kind) = flow.capture.log_kind() {
                let mut log = source.log(kind, &owner()?, None)?;
                log.check(&tables)?;
                notes.extend(log.footprint());
            }
            let Capture::Flag { column, clear } = &flow.capture else { continue };
            for table in tables {
                let whole = towpath_core::Table { key: table.key, ..source.describe(&table.name)?.unwrap_or_default() };
                database(&*source)?.hold_flag(
                    &whole,
                    &Flags::new(whole.clone(), column, clear.as_deref())?.flag,
                    &owner()?,
                    false,
                )?;
            }
        }
        Ok(notes)
    }

    /// Whether a run of the flow is under way.
    pub(crate) fn is_running(&self, flow: &Flow) -> Result<bool> {
        let _turn = self.resources.peeking.lock();
        Ok(lock(flow, &*self.catalog.connector(&flow.to.connection)?, Duration::ZERO)?.is_none())
    }

    /// Waits until the flow's follower has caught up with the source as it is now. False if no run is under way any more.
    pub(crate) fn await_follower(&self, flow: &Flow) -> Result<bool> {
        const PATIENCE: Duration = Duration::from_secs(600);
        let rounds = || {
            connections(flow)
                .into_iter()
                .map(|connection| Ok(self.state_of(flow, connection)?.rounds))
                .collect::<Result<Vec<_>>>()
        };
        let (seen, started) = (rounds()?, Instant::now());
        // The round in hand may have begun earlier.
        while rounds()?.iter().zip(&seen).any(|(now, seen)| *now < seen + 2) {
            if !self.is_running(flow)? {
                return Ok(false);
            }
            if started.elapsed() > PATIENCE {
                return Err(Error::failed("the run that is under way has not caught up in ten minutes"));
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(true)
    }

    /// Has the flow's follower read these tables again.
    pub(crate) fn request_repair(&self, flow: &Flow, labels: &[String]) -> Result<()> {
        let (target, request) = (
            self.catalog.connector(&flow.to.connection)?,
            serde_json::json!((uuid::Uuid::new_v4().to_string(), labels)),
        );
        connections(flow)
            .into_iter()
            .try_for_each(|connection| keep(&*target, requests(&memo_name(flow, connection)), request.to_string()))
    }

    /// Removes what these flows, or all, have put in their sources. Their next run takes a snapshot.
    pub fn uninstall(&self, flows: &[String]) -> Result<Vec<Removal>> {
        self.project.check_flow_names(flows)?;
        let mut removals = Vec::new();
        let installs = |flow: &&Flow| {
            (flow.capture.log_kind().is_some() || matches!(flow.capture, Capture::Flag { .. }))
                && !flow.from.iter().all(|from| from.connection.is_lake() || from.connection.rebuilding.is_some())
        };
        for flow in
            self.project.flows.iter().filter(|flow| flows.is_empty() || flows.contains(&flow.name)).filter(installs)
        {
            let is_two_way = flow.way.is_some() || self.state_of(flow, &flow.from[0].connection)?.marks.is_some();
            removals.extend(self.uninstall_flow(flow)?);
            if let Some(back) = former_way_back(flow).filter(|_| is_two_way) {
                removals.extend(self.uninstall_flow(&back)?);
            }
        }
        Ok(removals)
    }

    pub(super) fn uninstall_flow(&self, flow: &Flow) -> Result<Vec<Removal>> {
        let mut removals = Vec::new();
        let target = self.catalog.connector(&flow.to.connection)?;
        let _lock = lock(flow, &*target, LOCK_PATIENCE)?.ok_or_else(|| busy(flow))?;
        for connection in connections(flow) {
            let name = memo_name(flow, connection);
            let (first, stored) =
                (first_state(flow, &*target, &name)?, stored_state(&*target, &name)?.map(|(state, _)| state));
            // What a copy of a target names is the original's.
            let id = stored
                .as_ref()
                .filter(|stored| stored.home == first.home)
                .map_or(&first.id, |stored| &stored.id)
                .clone();
            stored
                .map(|stored| {
                    keep(
                        &*target,
                        name,
                        serde_json::json!(FlowState { commits: stored.commits + 1, ..first }).to_string(),
                    )
                })
                .transpose()?;
            removals.push(self.remove_from(connection, Some(&id))?);
        }
        Ok(removals)
    }

    /// Removes from every database of the project what the flow with this id, or any flow of any project, has put there.
    pub fn uninstall_strays(&self, id: Option<&str>) -> Result<Vec<Removal>> {
        let is_database = |connection: &&Connection| {
            !crate::catalog::Catalog::is_unmade(connection)
                && self.catalog.connector(connection).is_ok_and(|connector| connector.capturable().is_some())
        };
        self.project.connections.iter().filter(is_database).map(|connection| self.remove_from(connection, id)).collect()
    }

    pub(super) fn remove_from(&self, connection: &Connection, id: Option<&str>) -> Result<Removal> {
        let froms = self.project.flows.iter().flat_map(|flow| &flow.from).filter(|from| from.connection == *connection);
        let mut schemas: Vec<_> = froms.map(|from| from.name.schema.as_deref()).collect();
        schemas.extend(schemas.is_empty().then_some(None));
        schemas.sort();
        schemas.dedup();
        let source = self.catalog.connector(connection)?;
        let removed = source
            .capturable()
            .into_iter()
            .flat_map(|source| schemas.iter().map(move |schema| source.uninstall(*schema, id)))
            .collect::<Result<Vec<_>>>()?;
        Ok(Removal { connection: connection.name.clone(), removed: removed.concat() })
    }
}

/// What a capture that queries does to its source, and what it cannot see.
fn footprint(flow: &Flow) -> Vec<String> {
    let reads = match &flow.capture {
        Capture::Timestamp { columns, by_date: true, .. } => {
            format!("reads the rows whose `{}` is on the business date", columns.join("` or `"))
        }
        Capture::Timestamp { columns, lookback, .. } => format!(
            "reads the rows whose `{}` is NULL, or not older than {} s before the watermark; an index there keeps that quick",
            columns.join("` or `"),
            lookback.as_secs()
        ),
        Capture::Serial { column, lookback } => {
            format!("reads the rows whose `{column}` is at most {lookback} below the watermark; it cannot see updates")
        }
        Capture::Flag { column, .. } => format!(
            "reads the rows whose `{column}` is set, and then UPDATEs them to clear it; notes that in a table _towpath_flags"
        ),
        Capture::Diff => return vec!["reads every row on each run, and installs nothing".to_owned()],
        Capture::Full | Capture::Trigger | Capture::Log { .. } => return Vec::new(),
    };
    let deletes = match flow.strategy.missing {
        Missing::Delete => "reads all the keys on each run, to find the deletes",
        Missing::Keep if flow.capture.is_by_date() => "it cannot see deletes",
        Missing::Keep => "it cannot see deletes; `missing: delete` adds a sweep of the keys",
    };
    vec![reads, deletes.to_owned()]
}
