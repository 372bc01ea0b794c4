//! SQL over any connections, run by DataFusion. To the rest of the engine a query is one more source.

mod exact;
mod expression;
mod filters;
mod navigate;
mod provider;
mod refusals;
mod rowwise;
mod scan;
mod sql;
mod summaries;

use std::sync::{Arc, LazyLock};

use chrono::NaiveDate;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider};
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;

use towpath_core::{Column, Error, ErrorKind, Result, Scan, ScanRequest, Source, Table, TableName, fit};
use towpath_files::parquet::annotated;

pub use expression::RuleQueries;
pub use sql::Sql;

use crate::Engine;
use crate::input::{Feed, Input};
use provider::{Provider, Shared};

static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().build().expect("threads can be started"));

struct Query {
    statement: Statement,
    /// Each table, under the name that the statement has for it.
    tables: Vec<(TableReference, Arc<Shared>)>,
    summaries: Vec<navigate::Summary>,
    memory: u64,
    threads: usize,
}

/// Our own error if that is what DataFusion passed on, and otherwise DataFusion's as one of this kind.
fn failed(kind: ErrorKind, error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(own) = cause.downcast_ref::<Error>() => own.clone(),
        DataFusionError::ResourcesExhausted(_) => {
            Error::failed("the query needs more memory than it may use").hint("raise --memory")
        }
        cause => Error::new(kind, cause.message().trim()),
    }
}

fn wrong(error: DataFusionError) -> Error {
    failed(ErrorKind::Usage, error).about("the query is wrong")
}

impl Query {
    /// The query as it is written, for its tables as they are known now.
    fn unoptimized(&self) -> Result<(SessionState, LogicalPlan)> {
        let plan = || {
            let mut config = SessionConfig::new().with_target_partitions(self.threads);
            let parser = &mut config.options_mut().sql_parser;
            (parser.enable_ident_normalization, parser.parse_float_as_decimal) = (false, true);
            let runtime = RuntimeEnvBuilder::new()
                .with_memory_pool(Arc::new(FairSpillPool::new(self.memory as usize)))
                .build_arc()?;
            let state = SessionStateBuilder::new_with_default_features().with_config(config).with_runtime_env(runtime);
            let context =
                SessionContext::new_with_state(state.with_type_planner(Arc::new(exact::Microseconds)).build());
            expression::own_functions().into_iter().for_each(|function| context.register_udf(function));
            for (reference, shared) in &self.tables {
                let name = reference.clone().resolve("datafusion", "public");
                let catalog = context
                    .catalog(&name.catalog)
                    .unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()) as Arc<dyn CatalogProvider>);
                let schema = catalog.schema(&name.schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
                schema.register_table(name.table.to_string(), Arc::new(Provider::new(shared.clone(), self.threads)))?;
                catalog.register_schema(&name.schema, schema)?;
                context.register_catalog(name.catalog.to_string(), catalog);
            }
            let state = context.state();
            let plan = RUNTIME.block_on(state.statement_to_plan(self.statement.clone()))?;
            datafusion::error::Result::Ok((state, plan))
        };
        plan().map_err(wrong)
    }

    fn plan(&self) -> Result<DataFrame> {
        let (state, plan) = self.unoptimized()?;
        let plan = || {
            let plan = exact::rewrite(rowwise::carry_numbers(plan)?)?;
            let plan = navigate::navigate(plan, &self.summaries, &|name| self.describe_table(name))?;
            // Only once operands have met are the result's types known.
            let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ())?;
            datafusion::error::Result::Ok(DataFrame::new(state, plan))
        };
        plan().map_err(wrong)
    }

    fn table(&self) -> Result<Table> {
        Ok(Self::table_of(&self.plan()?))
    }

    fn table_of(plan: &DataFrame) -> Table {
        let mut table = Table::new(TableName::bare("select"), Vec::new());
        for field in plan.schema().fields() {
            // Two tables of a join may each bring an `id`.
            let numbered = (2..).map(|number| format!("{}_{number}", field.name()));
            let name = [field.name().clone()]
                .into_iter()
                .chain(numbered)
                .find(|name| !table.column_names().any(|taken| taken == name));
            let column = Column::new(name.unwrap_or_default(), fit::type_for(field.data_type()));
            table.columns.push(annotated(column, |key| field.metadata().get(key).cloned()));
        }
        table
    }
}

impl Source for Query {
    fn tables(&self, _schema: Option<&str>) -> Result<Vec<String>> {
        Ok(vec!["select".to_owned()])
    }

    fn describe(&self, _name: &TableName) -> Result<Option<Table>> {
        self.table().map(Some)
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        Ok(Box::new(scan::QueryScan::start(self, request)?))
    }
}

impl Engine {
    /// `from` is what the query sees as `input`.
    pub(crate) fn query(&self, sql: &Sql, from: Option<Arc<Input>>, date: NaiveDate) -> Result<Input> {
        let query = self.with_summaries(self.prepare(sql, from.as_ref(), date)?, date);
        let (label, table) = (from.as_ref().map_or("select".to_owned(), |from| from.label.clone()), query.table()?);
        let is_rowwise = from.is_some() && rowwise::is_rowwise(&query.unoptimized()?.1);
        Ok(Input::one(Feed::new(label, false, Arc::new(query), table)).selected_from(from, is_rowwise))
    }

    fn prepare(&self, sql: &Sql, from: Option<&Arc<Input>>, date: NaiveDate) -> Result<Query> {
        let open = |reference: &TableReference| match (sql::resolve(reference, &self.project, from.is_some())?, from) {
            (None, Some(from)) => Ok(from.clone()),
            (Some(table), _) => {
                let name =
                    if table.connection.is_one_table() { self.catalog.matches(&table)?.remove(0) } else { table.name };
                Ok(Arc::new(Input::one(self.catalog.feed(&table.connection, &name)?)))
            }
            (None, None) => Err(Error::usage("`input` needs `from`")),
        };
        let inputs = sql::tables(&sql.statement(date, &[])?)?
            .iter()
            .map(|reference| Ok((reference.to_string().to_lowercase(), open(reference)?)))
            .collect::<Result<Vec<_>>>()?;
        let columns: Vec<_> =
            inputs.iter().flat_map(|(_, input)| input.table().columns).map(|column| column.name).collect();
        let statement = sql.statement(date, &columns)?;
        // Respelling may have changed the case of a table's name.
        let tables = sql::tables(&statement)?.into_iter().map(|reference| {
            let mut known = inputs.iter().filter(|(name, _)| *name == reference.to_string().to_lowercase());
            let input = known
                .next()
                .filter(|_| known.next().is_none())
                .map_or_else(|| open(&reference), |(_, input)| Ok(input.clone()))?;
            input.require_columns()?;
            Ok((reference, Arc::new(Shared::new(input))))
        });
        Ok(Query {
            tables: tables.collect::<Result<_>>()?,
            statement,
            summaries: Vec::new(),
            memory: self.resources.memory,
            threads: self.resources.threads(),
        })
    }
}
