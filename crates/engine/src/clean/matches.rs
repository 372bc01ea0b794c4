//! What a user sees of a flow's matches, and says about them.

use towpath_clean::dedup::{Record, Verdict, matches_table};
use towpath_core::{ColumnView, Error, Mode, Result, Spool, names};
use towpath_project::Flow;

use super::whole::verdicts_of;
use crate::input::{Feed, Input};
use crate::{Engine, Listing};

/// A record, its member, and whether its source still has it.
type Entry = (Record, Option<i64>, bool);

fn records(matches: &Spool) -> Result<Vec<Entry>> {
    let mut records = Vec::new();
    for batch in matches.batches() {
        let rows = batch?.1.rows;
        let views = ColumnView::all(&rows, matches.table());
        let text = |at: usize, row| views[at].text(row).unwrap_or_default();
        records.extend((0..rows.num_rows()).map(|row| {
            (
                Record { source: text(0, row), key: text(1, row) },
                views[2].ordinal(row),
                views[5].ordinal(row) == Some(1),
            )
        }));
    }
    Ok(records)
}

/// `name` is `SOURCE:KEY`, or a key that only one source has.
fn find<'a>(records: &'a [Entry], name: &str) -> Result<&'a Entry> {
    let is_named = |(record, ..): &&Entry| {
        record.key == name
            || name.trim_start_matches("./").strip_suffix(&record.key).and_then(|rest| rest.strip_suffix(':'))
                == Some(&record.source)
    };
    match records.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [(first, ..), ..] => {
            Err(Error::usage(format!("several sources have a record `{name}`"))
                .hint(format!("say which, as in {first}")))
        }
        [] => Err(Error::usage(format!("there is no record `{name}`")).hint(
            records.first().map_or("run the flow first".to_owned(), |(record, ..)| {
                format!("write its source and its key, as in {record}")
            }),
        )),
    }
}

impl Engine {
    fn matching_flow(&self, name: &str) -> Result<(&Flow, Spool)> {
        let all = || self.project.flows.iter().filter(|flow| flow.rules.matching().is_some());
        let flow = all().find(|flow| flow.name == name).ok_or_else(|| {
            Error::usage(format!("there is no flow `{name}` with a `match`"))
                .hint(names::suggest(name, all().map(|flow| flow.name.as_str())))
        })?;
        Ok((flow, self.stored(flow, matches_table(flow.matches_table()))?))
    }

    /// The records of one record's member, or else of every member that has several.
    pub fn matches(&self, flow: &str, record: Option<&str>) -> Result<Listing> {
        let (_, matches) = self.matching_flow(flow)?;
        let wanted = match record {
            Some(name) => format!("= {}", find(&records(&matches)?, name)?.1.unwrap_or_default()),
            None => "in (select member_id from input where matched_key is not null)".to_owned(),
        };
        let sql = format!(
            "select member_id, source || ':' || natural_key as record, matched_source || ':' || matched_key as matched, score, reason, gives, is_present \
             from input where member_id {wanted} order by member_id, matched_key is not null, source, natural_key"
        );
        let input = Input::one(Feed::spooled("matches", matches));
        self.query(&crate::query::Sql::parse(&sql)?, Some(input.into()), self.default_date()).map(Listing)
    }

    /// Keeps in the target that two records are the same, or are not. The flow's next run follows it.
    pub fn decide(&self, flow: &str, names: [&str; 2], is_same: bool) -> Result<[String; 2]> {
        let (flow, matches) = self.matching_flow(flow)?;
        let known = records(&matches)?;
        let [a, b] = [find(&known, names[0])?, find(&known, names[1])?];
        if let Some((gone, ..)) =
            [a, b].into_iter().find(|(.., is_present)| !is_present).filter(|_| !(is_same && (a.2 || b.2)))
        {
            return Err(Error::usage(format!(
                "{gone} has left its source, so it can only be made the same as a record that is there"
            )));
        }
        let records = [a.0.clone(), b.0.clone()];
        if records[0] == records[1] {
            return Err(Error::usage("name two records, and not one twice"));
        }
        let (target, table) = (self.catalog.connector(&flow.to.connection)?, verdicts_of(flow));
        let _lock = crate::capture::claim_all(
            &*target,
            &[table.name.sibling(format!("{}_lock", table.name.name))],
            crate::capture::LOCK_PATIENCE,
        )?
        .ok_or_else(|| Error::busy(&table.name))?;
        let verdict = Verdict { records, is_same };
        let row =
            verdict.row(&self.stored(flow, table)?, chrono::Utc::now().timestamp_micros(), &self.resources.room)?;
        let transaction = target.begin()?;
        crate::load::stage_beside(&*transaction, &row, Mode::Append, None)?;
        transaction.commit()?;
        Ok(verdict.records.map(|record| record.to_string()))
    }
}
