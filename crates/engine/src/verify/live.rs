//! Tells a target that is wrong from one that is only behind a source that is being written.

use std::collections::HashSet;

use chrono::NaiveDate;
use towpath_core::fit::Normal;
use towpath_core::{Result, Spool, Table, fit};
use towpath_project::Flow;

use super::Verdict;
use super::compare::{self, Excuse};
use crate::Engine;
use crate::jobs::Job;

/// One look may catch the target ahead of its own read of the source, so it takes two to blame a key.
const RECHECKS: usize = 2;

impl Engine {
    pub(super) fn verify_live(&self, flow: &Flow, job: &Job, date: NaiveDate) -> Result<Verdict> {
        let look =
            |excuse: Excuse<'_>| self.resources.with_turn(|workers| self.verify_job(flow, job, date, workers, excuse));
        let (mut verdict, mut suspects, common) = look(&|_, _| false)?;
        if !flow.loads_changes() {
            return Ok(verdict);
        }
        for recheck in 0..RECHECKS {
            let Some(earlier) = suspects.take().filter(|suspects| !suspects.is_empty()) else { break };
            // A follower loads what was under way. With none, the changes that wait for a run are looked up.
            let waiting =
                if self.await_follower(flow)? { None } else { self.waiting_changes(flow, &job.target, date)? };
            let keys = waiting.as_ref().map(|waiting| keys(waiting, &common)).transpose()?.unwrap_or_default();
            let (again, still, _) = look(&|key, suspect| !earlier.contains(&suspect) || keys.contains(key))?;
            // If the source is at rest, the target is simply not equal to it.
            if waiting.is_some() && recheck == 0 && again.digest == verdict.digest {
                break;
            }
            (verdict, suspects) = (again, still);
        }
        Ok(verdict)
    }
}

/// The keys of some changes, as a comparison in the columns of `common` has them.
fn keys(changes: &[Spool], common: &Table) -> Result<HashSet<Vec<u8>>> {
    let (prints, mut keys) = (compare::prints(common)?, HashSet::new());
    for spool in changes.iter().filter(|spool| common.key.iter().all(|name| spool.table().position(name).is_some())) {
        for batch in spool.batches() {
            let rows = fit::conform(batch?.1, spool.table(), common)?.rows;
            let normal =
                |&at: &usize| Ok(Normal::new(rows.column(at), common.columns[at].ty, &common.columns[at])?.values);
            let arrays = match &common.key_positions()[..] {
                [] => vec![std::sync::Arc::new(
                    fit::hash_as(&rows, common, &common.columns)?
                        .into_iter()
                        .map(|hash| hash as i64)
                        .collect::<arrow::array::Int64Array>(),
                ) as _],
                key => key.iter().map(normal).collect::<Result<_>>()?,
            };
            keys.extend(prints.encode(&arrays)?.iter().map(|key| key.data().to_vec()));
        }
    }
    Ok(keys)
}
