//! Answers a query on a fact from an aggregate of it.
//!
//! Under each GROUP BY, every column is traced to the fact or to one role of a dimension. If each expression is then one of the
//! aggregate's, or can be had from them, the GROUP BY reads the aggregate. Expressions are told apart by their text.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, TableReference};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::{max, sum};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, cast, ident, lit,
};
use towpath_core::{Table, Type};

/// An aggregate that is up to date.
pub struct Summary {
    /// The label of its fact, and for each role that it is grouped by: the fact's column, the dimension's label and its key.
    pub fact: String,
    pub joins: Vec<[String; 3]>,
    /// Some facts have no member, so an inner join would leave them out.
    pub has_orphans: bool,
    /// Its groups' and its measures' expressions, each with its column.
    pub by: HashMap<String, String>,
    pub measures: HashMap<String, String>,
    /// The number of its columns in `by`.
    pub grain: usize,
    pub scan: LogicalPlan,
}

/// The label and the columns of a query's table.
pub type Tables<'a> = &'a dyn Fn(&TableReference) -> Option<(String, Table)>;

/// A column of the fact has no role.
pub fn traced(role: &str, column: &str) -> Expr {
    ident(format!("{role}\0{column}"))
}

/// The text of an expression and of each of its parts, as the whole's alone leaves parentheses out.
pub fn spelling(expr: &Expr) -> String {
    let mut parts = Vec::new();
    let _ = expr.apply_children(|part| {
        parts.push(spelling(part));
        Ok(TreeNodeRecursion::Continue)
    });
    towpath_core::names::digest(&format!("{expr}{parts:?}"))
}

#[derive(Default)]
struct Traced {
    /// Each table's label, and whether it is the right side of a left join.
    scans: Vec<(String, bool)>,
    /// Those of the left joins are among them, with `true`.
    conditions: Vec<(Expr, bool)>,
    fields: Vec<Field>,
}

/// An expression on a plan's columns as one on its tables'. `None` if it is more than a function of a row.
fn substitute(expr: &Expr, schema: &DFSchema, columns: &[Option<Expr>]) -> Option<Expr> {
    let mut is_sound = !expr.is_volatile();
    let traced = expr.clone().unalias_nested().data.transform_up(|expr| {
        let own =
            expr.try_as_col().map(|column| schema.maybe_index_of_column(column).and_then(|at| columns[at].clone()));
        let looks_out = matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::GroupingSet(_)
                | Expr::SetComparison(_)
        );
        is_sound &= !looks_out && !matches!(own, Some(None));
        Ok(own.flatten().map_or(Transformed::no(expr), Transformed::yes))
    });
    traced.ok().filter(|_| is_sound).map(|traced| traced.data)
}

impl Traced {
    /// Each column of the plan, on those of its tables, which have their places for roles.
    fn columns(&mut self, plan: &LogicalPlan, tables: Tables) -> Option<Vec<Option<Expr>>> {
        match plan {
            LogicalPlan::TableScan(scan) if scan.filters.is_empty() && scan.fetch.is_none() => {
                let ((label, table), place) = (tables(&scan.table_name)?, self.scans.len().to_string());
                self.scans.push((label, false));
                let fields = plan.schema().fields().iter();
                self.fields.extend(
                    fields
                        .clone()
                        .map(|field| Field::new(format!("{place}\0{}", field.name()), field.data_type().clone(), true)),
                );
                // The type of a number with no bounds is not known until all of it has been read.
                Some(
                    fields
                        .map(|field| {
                            table
                                .column(field.name())
                                .filter(|own| own.ty != Type::Numeric)
                                .map(|_| traced(&place, field.name()))
                        })
                        .collect(),
                )
            }
            LogicalPlan::SubqueryAlias(alias) => self.columns(&alias.input, tables),
            LogicalPlan::Projection(projection) => {
                let below = self.columns(&projection.input, tables)?;
                Some(projection.expr.iter().map(|expr| substitute(expr, projection.input.schema(), &below)).collect())
            }
            LogicalPlan::Filter(filter) => {
                let below = self.columns(&filter.input, tables)?;
                let condition = substitute(&filter.predicate, filter.input.schema(), &below)?;
                self.conditions.extend(split_conjunction_owned(condition).into_iter().map(|part| (part, false)));
                Some(below)
            }
            LogicalPlan::Join(join) if matches!(join.join_type, JoinType::Inner | JoinType::Left) => {
                let (left, is_outer) = (self.columns(&join.left, tables)?, join.join_type == JoinType::Left);
                let counts = (self.scans.len() + 1, self.conditions.len());
                let right = self.columns(&join.right, tables)?;
                let is_plain = counts == (self.scans.len(), self.conditions.len())
                    && right.iter().flatten().all(|expr| expr.try_as_col().is_some());
                let (all, schema) = ([left, right].concat(), join.left.schema().join(join.right.schema()).ok()?);
                let conditions = join
                    .on
                    .iter()
                    .map(|(a, b)| a.clone().eq(b.clone()))
                    .chain(join.filter.clone().into_iter().flat_map(split_conjunction_owned));
                let conditions = conditions
                    .map(|expr| Some((substitute(&expr, &schema, &all)?, is_outer)))
                    .collect::<Option<Vec<_>>>()?;
                if is_outer {
                    self.scans.last_mut().filter(|_| is_plain && conditions.len() == 1)?.1 = true;
                }
                self.conditions.extend(conditions);
                Some(all)
            }
            _ => None,
        }
    }

    /// Each table's role, by the conditions that join it to the fact. Those are taken out.
    fn roles(&mut self, summary: &Summary) -> Option<Vec<String>> {
        let fact = self.scans.iter().position(|scan| *scan == (summary.fact.clone(), false))?;
        let mut roles = vec![String::new(); self.scans.len()];
        for (place, (label, is_outer)) in self.scans.iter().enumerate().filter(|(place, _)| *place != fact) {
            let (at, [role, ..]) = summary.joins.iter().filter(|[_, own, _]| own == label && (*is_outer || !summary.has_orphans)).find_map(|join| {
                let ends = [traced(&fact.to_string(), &join[0]), traced(&place.to_string(), &join[2])];
                let is_join = |(condition, own): &(Expr, bool)| {
                    own == is_outer && matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if ends.contains(left) && ends.contains(right) && left != right)
                };
                Some((self.conditions.iter().position(is_join)?, join))
            })?;
            roles[place].clone_from(role);
            self.conditions.remove(at);
        }
        Some(roles)
    }
}

/// Gives the tables' columns their roles in place of their tables' places.
fn with_roles(expr: Expr, roles: &[String]) -> Option<Expr> {
    let named = |expr: Expr| {
        let own = expr
            .try_as_col()
            .and_then(|column| column.name.split_once('\0'))
            .and_then(|(place, name)| Some(traced(&roles[place.parse::<usize>().ok()?], name)));
        Ok(own.map_or(Transformed::no(expr), Transformed::yes))
    };
    expr.transform_up(named).ok().map(|named| named.data)
}

/// The text of each column of a query on the fact alone that is one of its groups or aggregates, or a function of a row.
pub fn spell(plan: &LogicalPlan, tables: Tables) -> Option<Vec<Option<String>>> {
    let LogicalPlan::Projection(projection) = plan else { return None };
    let (exprs, input): (Vec<_>, _) = match &*projection.input {
        LogicalPlan::Aggregate(own) => {
            let of = |expr: &Expr| {
                own.aggr_expr
                    .get(own.schema.maybe_index_of_column(expr.clone().unalias_nested().data.try_as_col()?)?)
                    .cloned()
            };
            (projection.expr.iter().map(of).collect(), &own.input)
        }
        _ => (projection.expr.iter().cloned().map(Some).collect(), &projection.input),
    };
    let columns = Traced::default().columns(input, tables)?;
    Some(
        exprs
            .iter()
            .map(|expr| {
                Some(spelling(&with_roles(substitute(expr.as_ref()?, input.schema(), &columns)?, &[String::new()])?))
            })
            .collect(),
    )
}

/// One GROUP BY on its way to a summary.
struct Rollup<'a> {
    summary: &'a Summary,
    schema: DFSchema,
    /// Each group is one row of the summary.
    is_exact: bool,
    aggregates: Vec<Expr>,
}

impl Rollup<'_> {
    /// The summary's column for an expression, in that one's type. A target may store it in another.
    fn stored(&self, expr: &Expr, names: &HashMap<String, String>) -> Option<Expr> {
        ident(names.get(&spelling(expr))?).cast_to(&expr.get_type(&self.schema).ok()?, self.summary.scan.schema()).ok()
    }

    /// An expression on the summary's groups.
    fn grouped(&self, expr: Expr) -> Option<Expr> {
        let mut is_whole = true;
        let translated = expr.transform_down(|expr| match self.stored(&expr, &self.summary.by) {
            Some(own) => Ok(Transformed::new(own, true, TreeNodeRecursion::Jump)),
            None => {
                is_whole &= expr.try_as_col().is_none();
                Ok(Transformed::no(expr))
            }
        });
        translated.ok().filter(|_| is_whole).map(|translated| translated.data)
    }

    fn add(&mut self, aggregate: Expr) -> Expr {
        let at = self.aggregates.iter().position(|known| *known == aggregate).unwrap_or(self.aggregates.len());
        self.aggregates.extend((at == self.aggregates.len()).then_some(aggregate));
        ident(format!("_measure_{at}"))
    }

    /// An aggregate of the facts as an expression on aggregates of the summary.
    fn measure(&mut self, expr: &Expr) -> Option<Expr> {
        let Expr::AggregateFunction(call @ AggregateFunction { func, params }) = expr else { return None };
        let ty = expr.get_type(&self.schema).ok()?;
        let again = |args| {
            Expr::AggregateFunction(AggregateFunction::new_udf(func.clone(), args, false, None, Vec::new(), None))
        };
        let is_extreme = ["min", "max", "bool_and", "bool_or"].contains(&func.name());
        match (self.stored(expr, &self.summary.measures), func.name(), &params.args[..]) {
            (Some(own), ..) if is_extreme => Some(self.add(again(vec![own]))),
            (Some(own), ..) if self.is_exact && (ty.is_numeric() || ty.is_temporal()) => Some(self.add(max(own))),
            // The order in which floats are added decides their sum.
            (Some(own), "sum", _) if !params.distinct && !ty.is_floating() => Some(self.add(sum(own))),
            (Some(own), "count", _) if !params.distinct => Some(coalesce(vec![self.add(sum(own)), lit(0i64)])),
            _ if params.distinct || is_extreme => {
                let own = self.grouped(Expr::AggregateFunction(call.clone())).filter(|_| {
                    params.order_by.is_empty() && (is_extreme || ["count", "sum", "avg"].contains(&func.name()))
                })?;
                Some(self.add(own))
            }
            (_, "avg", [operand]) => {
                // It has been given more decimals, as the operand of a sum has been given more digits.
                let bare = match operand {
                    Expr::Cast(wide) if operand.get_type(&self.schema).ok()? == DataType::Decimal128(38, 12) => {
                        &wide.expr
                    }
                    _ => operand,
                };
                let summed = if bare.get_type(&self.schema).ok()? == DataType::Int64 {
                    cast(bare.clone(), DataType::Decimal128(19, 0))
                } else {
                    bare.clone()
                };
                let like = |func, operand| {
                    Expr::AggregateFunction(AggregateFunction {
                        func,
                        params: datafusion::logical_expr::expr::AggregateFunctionParams {
                            args: vec![operand],
                            ..params.clone()
                        },
                    })
                };
                let total = self
                    .measure(&like(datafusion::functions_aggregate::sum::sum_udaf(), summed))
                    .filter(|_| bare.get_type(&self.schema).is_ok_and(|ty| !ty.is_floating()))?;
                let count = self.measure(&like(datafusion::functions_aggregate::count::count_udaf(), bare.clone()))?;
                let (over, under) = if ty.is_floating() {
                    (ty.clone(), ty)
                } else {
                    (operand.get_type(&self.schema).ok()?, DataType::Decimal128(20, 0))
                };
                Some(cast(total, over) / cast(datafusion::functions::core::expr_fn::nullif(count, lit(0i64)), under))
            }
            _ => None,
        }
    }
}

fn roll_up(aggregate: &Aggregate, summary: &Summary, tables: Tables) -> Option<LogicalPlan> {
    let mut traced = Traced::default();
    let columns = traced.columns(&aggregate.input, tables)?;
    let roles = traced.roles(summary)?;
    let trace = |expr: &Expr| with_roles(substitute(expr, aggregate.input.schema(), &columns)?, &roles);
    let named = |field: &Field| {
        Some((with_roles(ident(field.name()), &roles)?.try_as_col()?.name.clone(), field.data_type().clone()))
    };
    let fields: HashMap<_, _> = traced.fields.iter().map(named).collect::<Option<_>>()?;
    let schema = DFSchema::from_unqualified_fields(
        fields.into_iter().map(|(name, ty)| Field::new(name, ty, true)).collect(),
        HashMap::new(),
    )
    .ok()?;
    let groups = aggregate.group_expr.iter().map(trace).collect::<Option<Vec<_>>>()?;
    let met: std::collections::HashSet<_> =
        groups.iter().filter_map(|group| summary.by.get(&spelling(group))).collect();
    let mut rollup =
        Rollup { summary, schema, is_exact: !met.is_empty() && met.len() == summary.grain, aggregates: Vec::new() };

    let conditions = traced
        .conditions
        .into_iter()
        .map(|(condition, is_outer)| rollup.grouped(with_roles(condition, &roles).filter(|_| !is_outer)?));
    let condition = conjunction(conditions.collect::<Option<Vec<_>>>()?);
    let groups = groups
        .into_iter()
        .enumerate()
        .map(|(at, group)| Some(rollup.grouped(group)?.alias(format!("_group_{at}"))))
        .collect::<Option<Vec<_>>>()?;
    let mut results: Vec<_> = (0..groups.len()).map(|at| ident(format!("_group_{at}"))).collect();
    results.extend(aggregate.aggr_expr.iter().map(|expr| rollup.measure(&trace(expr)?)).collect::<Option<Vec<_>>>()?);
    let build = || {
        let rows = condition
            .into_iter()
            .try_fold(LogicalPlanBuilder::from(summary.scan.clone()), LogicalPlanBuilder::filter)?;
        let grouped = rows.aggregate(
            groups,
            rollup.aggregates.into_iter().enumerate().map(|(at, own)| own.alias(format!("_measure_{at}"))),
        )?;
        let results = results.into_iter().zip(aggregate.schema.iter()).map(|(result, (table, field))| {
            let is_typed = result.get_type(grouped.schema()).is_ok_and(|ty| ty == *field.data_type());
            let Column { relation, name, .. } = Column::from((table, field));
            if is_typed { result } else { cast(result, field.data_type().clone()) }.alias_qualified(relation, name)
        });
        let results: Vec<_> = results.collect();
        grouped.project(results)?.build()
    };
    build().ok()
}

/// `summaries` has the smallest first.
pub fn navigate(plan: LogicalPlan, summaries: &[Summary], tables: Tables) -> Result<LogicalPlan> {
    let navigated = plan.transform_up_with_subqueries(|node| {
        let own = if let LogicalPlan::Aggregate(own) = &node {
            summaries.iter().find_map(|summary| roll_up(own, summary, tables))
        } else {
            None
        };
        Ok(own.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(navigated?.data)
}
