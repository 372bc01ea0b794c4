//! The project's stars as a Mondrian 3 schema: a cube for each fact.

use std::fmt::Write;

use chrono::NaiveDate;
use towpath_core::{Error, Result, TableName, Type};
use towpath_deliver::model::{AUDIT_KEY, Derivation, Fact, Grain, Measure, Model};
use towpath_project::Flow;

use crate::{Engine, FlowPlan, TablePlan};

/// An element's start, with no end.
fn tag(name: &str, attributes: &[(&str, &str)]) -> String {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
    attributes.iter().fold(format!("<{name}"), |tag, (name, value)| format!("{tag} {name}=\"{}\"", escaped(value)))
}

fn table(name: &TableName) -> String {
    let schema = name.schema.iter().map(|schema| ("schema", schema.as_str()));
    tag("Table", &Vec::from_iter([("name", name.name.as_str())].into_iter().chain(schema))) + "/>"
}

fn type_of(plan: &TablePlan, name: &str) -> Type {
    plan.columns
        .iter()
        .find(|column| column.name == name)
        .and_then(|column| column.ty.parse().ok())
        .unwrap_or(Type::Text)
}

/// A hierarchy for each list of levels.
fn dimension(name: &str, of: &TableName, key: &str, plan: &TablePlan, hierarchies: &[Vec<&str>], out: &mut String) {
    let _ = writeln!(out, "  {}>", tag("Dimension", &[("name", name)]));
    for levels in hierarchies {
        let _ = writeln!(
            out,
            "    {}>\n      {}",
            tag("Hierarchy", &[("name", levels[0]), ("hasAll", "true"), ("primaryKey", key)]),
            table(of)
        );
        for level in levels {
            let ty = match type_of(plan, level) {
                ty if ty.is_number() => "Numeric",
                Type::Bool => "Boolean",
                Type::Date => "Date",
                Type::Time => "Time",
                ty if ty.has_date() => "Timestamp",
                _ => "String",
            };
            let _ = writeln!(out, "      {}/>", tag("Level", &[("name", level), ("column", level), ("type", ty)]));
        }
        out.push_str("    </Hierarchy>\n");
    }
    out.push_str("  </Dimension>\n");
}

fn attributes<'a>(plan: &'a TablePlan, own: &[&str]) -> Vec<Vec<&'a str>> {
    plan.columns
        .iter()
        .map(|column| column.name.as_str())
        .filter(|name| !own.contains(name))
        .map(|name| vec![name])
        .collect()
}

fn cube(flow: &Flow, fact: &Fact, plan: &TablePlan, out: &mut String) {
    let _ = writeln!(out, "  {}>\n    {}", tag("Cube", &[("name", &flow.name)]), table(&flow.to.name));
    let keys = fact
        .roles
        .iter()
        .map(|role| (&role.column, &role.flow))
        .chain(fact.junk.iter().map(|junk| (&junk.column, &junk.table)));
    for (column, source) in keys.clone() {
        let name = column.strip_suffix("_key").unwrap_or(column);
        let _ = writeln!(
            out,
            "    {}/>",
            tag("DimensionUsage", &[("name", name), ("source", source), ("foreignKey", column)])
        );
    }
    let others: Vec<_> = keys
        .map(|(column, _)| column)
        .chain(fact.roles.iter().flat_map(|role| &role.by))
        .chain(&plan.key)
        .chain(&fact.order)
        .collect();
    for name in plan
        .columns
        .iter()
        .map(|column| &column.name)
        .filter(|name| type_of(plan, name).is_number() && *name != AUDIT_KEY)
    {
        // A balance and a lag do not add up.
        let is_averaged = match &fact.grain {
            Grain::Periodic(own) => {
                own.measures.iter().any(|(own, measure, _)| own == name && *measure != Measure::Sum)
            }
            Grain::Accumulating(own) => own.lags.iter().any(|lag| lag.column == *name),
            Grain::Transaction => false,
        };
        if !others.iter().any(|other| other.eq_ignore_ascii_case(name)) {
            let _ = writeln!(
                out,
                "    {}/>",
                tag(
                    "Measure",
                    &[("name", name), ("column", name), ("aggregator", if is_averaged { "avg" } else { "sum" })]
                )
            );
        }
    }
    let _ = writeln!(
        out,
        "    {}/>\n  </Cube>",
        tag("Measure", &[("name", "fact count"), ("column", AUDIT_KEY), ("aggregator", "count")])
    );
}

impl Engine {
    pub fn mondrian(&self, date: NaiveDate) -> Result<String> {
        let (mut dimensions, mut cubes) = (String::new(), String::new());
        for FlowPlan { flow, tables, problem, .. } in self.plan(&[], date)? {
            problem.map_or(Ok(()), |problem| Err(Error::failed(problem).about(format_args!("flow `{flow}`"))))?;
            let flow = self.project.flows.iter().find(|own| own.name == flow);
            let Some((flow, model, plan)) = flow.and_then(|flow| Some((flow, flow.strategy.model()?, tables.first()?)))
            else {
                continue;
            };
            if let Model::Fact(fact) = model {
                for junk in &fact.junk {
                    let name = flow.to.name.sibling(&junk.table);
                    let plans = tables.iter().filter(|plan| plan.target == flow.to.connection.label(&name));
                    plans.for_each(|plan| {
                        dimension(
                            &junk.table,
                            &name,
                            &junk.column,
                            plan,
                            &attributes(plan, &[&junk.column]),
                            &mut dimensions,
                        )
                    });
                }
                cube(flow, fact, plan, &mut cubes);
            }
            let Some(key) = model.key_name(&flow.to.name) else { continue };
            let hierarchies = match (model.dimension().map(|own| &own.names), model.derivation()) {
                (Some(names), _) => attributes(
                    plan,
                    &[&key, &names.valid_from, &names.valid_to, &names.is_current, &names.version, &names.is_inferred],
                ),
                (_, Some(Derivation::Calendar(_))) => {
                    vec![
                        vec!["year", "quarter", "month", "date"],
                        vec!["fiscal_year", "fiscal_quarter", "fiscal_month"],
                        vec!["iso_year", "iso_week"],
                        vec!["is_workday"],
                    ]
                }
                _ => vec![vec!["hour", "minute"]],
            };
            dimension(&flow.name, &flow.to.name, &key, plan, &hierarchies, &mut dimensions);
        }
        if cubes.is_empty() {
            return Err(Error::usage("the project has no fact"));
        }
        Ok(format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Schema name=\"towpath\">\n{dimensions}{cubes}</Schema>"
        ))
    }
}
