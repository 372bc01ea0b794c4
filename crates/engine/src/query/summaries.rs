//! Finds the aggregates that a query could be answered from.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use towpath_core::{Result, names};
use towpath_deliver::model::{Aggregate, By, Star};
use towpath_project::Flow;

use super::navigate::{Summary, spell, spelling, traced};
use super::provider::{Provider, Shared};
use super::{Query, Sql, exact, wrong};
use crate::Engine;
use crate::input::Input;

impl Query {
    pub(super) fn describe_table(&self, name: &TableReference) -> Option<(String, towpath_core::Table)> {
        self.tables
            .iter()
            .find(|(own, _)| own == name)
            .map(|(_, shared)| (shared.input.label.clone(), shared.input.table()))
    }
}

impl Engine {
    /// Gives a query the aggregates of its tables that are up to date. One that cannot be told to be is passed over.
    pub(super) fn with_summaries(&self, mut query: Query, date: NaiveDate) -> Query {
        let mut found = Vec::new();
        for flow in self.project.flows.iter().filter(|_| self.navigates) {
            let Some(aggregate) =
                flow.strategy.model().and_then(|model| model.aggregate()).filter(|own| own.sets.is_none())
            else {
                continue;
            };
            let is_read = |(_, shared): &&(_, Arc<Shared>)| {
                flow.from.first().is_some_and(|from| from.label() == shared.input.label)
            };
            let Some(fact) = query.tables.iter().find(is_read).map(|(_, shared)| shared.input.clone()) else {
                continue;
            };
            let summary = self
                .fresh_star(flow, date)
                .and_then(|star| star.map(|star| self.summary(flow, aggregate, &star, &fact, date)).transpose());
            found.extend(summary.ok().flatten());
        }
        found.sort_by_key(|(_, rows)| rows.unwrap_or(u64::MAX));
        query.summaries = found.into_iter().map(|(summary, _)| summary).collect();
        query
    }

    /// Also returns its number of rows.
    fn summary(
        &self,
        flow: &Flow,
        aggregate: &Aggregate,
        star: &Star,
        fact: &Arc<Input>,
        date: NaiveDate,
    ) -> Result<(Summary, Option<u64>)> {
        let spelled = |selected: Vec<(&String, String)>| -> Result<HashMap<String, String>> {
            let list: Vec<_> = selected.iter().enumerate().map(|(at, (_, sql))| format!("{sql} as _{at}")).collect();
            if list.is_empty() {
                return Ok(HashMap::new());
            }
            let query =
                self.prepare(&Sql::parse(&format!("select {} from input", list.join(", ")))?, Some(fact), date)?;
            let texts =
                spell(&exact::rewrite(query.unoptimized()?.1).map_err(wrong)?, &|name| query.describe_table(name))
                    .unwrap_or_default();
            Ok(texts.into_iter().zip(selected).filter_map(|(text, (name, _))| Some((text?, name.clone()))).collect())
        };
        let groups = || aggregate.by.iter().zip(&star.joined);
        let in_sql = |of: &String| fact.table().column(of).map_or(of.clone(), |column| names::quoted(&column.name));
        let mut by = spelled(
            groups().filter(|(_, joined)| joined.is_none()).map(|(By { name, of }, _)| (name, in_sql(of))).collect(),
        )?;
        by.extend(groups().filter_map(|(by, joined)| {
            joined.as_ref().map(|(role, column)| (spelling(&traced(role, column)), by.name.clone()))
        }));
        let mut joins = Vec::new();
        for joined in
            aggregate.joins.iter().filter(|joined| star.joined.iter().flatten().any(|(role, _)| *role == joined.column))
        {
            let connection =
                self.project.flows.iter().filter(|flow| flow.name == joined.flow).map(|flow| &flow.to.connection);
            joins.extend(
                connection
                    .map(|connection| [joined.column.clone(), connection.label(&joined.table), joined.key.clone()]),
            );
        }
        let shared =
            Arc::new(Shared::new(Arc::new(Input::one(self.catalog.feed(&flow.to.connection, &flow.to.name)?))));
        let stored = shared.input.table();
        if stored.inferred || stored.columns.iter().any(|column| column.ty == towpath_core::Type::Numeric) {
            return Err(towpath_core::Error::failed("its types are not known until it has been read"));
        }
        let name = TableReference::partial(flow.to.connection.name.as_str(), flow.to.name.name.as_str());
        let source = provider_as_source(Arc::new(Provider::new(shared.clone(), self.resources.threads())));
        let scan = LogicalPlanBuilder::scan(name, source, None).and_then(LogicalPlanBuilder::build).map_err(wrong)?;
        let measures = spelled(aggregate.measures.iter().map(|(name, sql)| (name, sql.clone())).collect())?;
        let summary = Summary {
            fact: fact.label.clone(),
            joins,
            has_orphans: star.has_orphans,
            by,
            measures,
            grain: aggregate.by.len(),
            scan,
        };
        Ok((summary, stored.estimated_rows))
    }
}
