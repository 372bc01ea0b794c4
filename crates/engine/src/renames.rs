//! Has a flow's target follow the columns that its source has renamed.

use std::sync::Arc;

use towpath_capture::infer_renames;
use towpath_core::{Result, Spool, TableName};

use towpath_project::Flow;

use crate::Engine;
use crate::input::{Feed, Input};
use crate::load::{Checkpoint, rename_columns};
use crate::reader::{InputReader, TargetReader};

impl Engine {
    /// Finds by their values the columns that have been renamed since a table's last load.
    pub(crate) fn find_renames(
        &self,
        flow: &Flow,
        last: &Checkpoint,
        rows: Spool,
        target: &TargetReader,
    ) -> Result<(Spool, Vec<(String, String)>)> {
        let (own, mut known) = (flow.strategy.added_columns(), last.columns.clone());
        let is_sources = |name: &String| {
            last.star.as_ref().is_none_or(|star| star.source.columns.iter().any(|(own, _)| own == name))
        };
        known.retain(|known| !own.contains(&known.name) && is_sources(&known.name));
        if flow.strategy.model().is_some_and(|model| !model.keeps_columns())
            || known.iter().all(|known| rows.table().position(&known.name).is_some())
        {
            return Ok((rows, Vec::new()));
        }
        let (table, rows) = (rows.table().clone(), Arc::new(rows));
        let input = Input::one(Feed::new(target.label.clone(), true, rows.clone(), table.clone()));
        let source = InputReader::new(&input, &table.key, &self.resources, None);
        let renames = infer_renames(&known, &source, target, flow.strategy.keeps_only_the_present())?;
        drop(input);
        Ok((Arc::into_inner(rows).expect("the input that shared them is gone"), renames))
    }

    /// Renames columns of a table and of its companions. Returns notes on that, or `None` if a new name was taken.
    pub(crate) fn rename(
        &self,
        flow: &Flow,
        table: &TableName,
        renames: &[(String, String)],
    ) -> Result<Option<Vec<String>>> {
        let (target, mut are_free) = (self.catalog.connector(&flow.to.connection)?, true);
        let companions = flow.strategy.model().map(|model| model.companions(&flow.to.name)).unwrap_or_default();
        for name in companions.iter().chain([table]).filter(|_| !renames.is_empty()) {
            let transaction = target.begin()?;
            let Some(existing) = transaction.claim(name)? else { continue };
            let renamed = rename_columns(flow, &*transaction, existing, renames);
            are_free &= renamed.map_err(|error| error.about(flow.to.connection.label(name)))?.1;
        }
        Ok(are_free
            .then(|| renames.iter().map(|(from, to)| format!("the table had to rename `{from}` to `{to}`")).collect()))
    }
}
