//! A DataX job as a flow. Its columns go by position, so the writer names them and the reader gives their values.

mod databases;
mod files;
mod places;
mod section;
mod streams;
mod summary;
mod transformers;

use std::path::Path;

use serde_json::json;
use towpath_core::{Error, Result, Table, Type, names};
use towpath_ledger::TableReport;
use towpath_project::Project;

use crate::Runner;
use crate::landing::rounded;
use crate::plan::{Plan, Purpose};
use section::Section;
pub use summary::summary;

/// The name of the writer's connection. The reader's are `reader`, `reader_2` and so on.
const WRITER: &str = "writer";

pub struct Job {
    pub(crate) plan: Plan,
    pub is_dry_run: bool,
    /// Holds a file that nobody is to see.
    _scratch: Option<tempfile::TempDir>,
}

/// What a writer wants of the rows.
#[derive(Default)]
struct Wanted {
    /// `None` if it takes any columns.
    names: Option<Vec<String>>,
    /// It keeps a time as its clock shows it, with no zone.
    is_file: bool,
    /// Patterns for the text of a date, and of a date with its time.
    date_formats: [Option<String>; 2],
    /// The writer's key, if rows that have a stored one are left out.
    unless_stored: Vec<String>,
    /// The table of a database.
    stored: Option<Table>,
    scratch: Option<tempfile::TempDir>,
}

/// What a reader gives.
#[derive(Default)]
struct Given {
    from: Vec<String>,
    /// Each column as an expression. `None` if only the source can tell them.
    values: Option<Vec<String>>,
    /// Its tables have just these columns, under the writer's names.
    is_as_wanted: bool,
    /// What the rows are selected from, if they are made up.
    series: Option<String>,
    /// A rule's key and value for the column at a position.
    rules: Vec<(usize, &'static str, serde_json::Value)>,
}

fn reader_name(count: usize) -> String {
    if count == 0 { "reader".to_owned() } else { format!("reader_{}", count + 1) }
}

fn numbered(count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("column_{number}")).collect()
}

/// A reader's or a writer's name without that ending, and its parameters.
fn plugin(content: &mut Section, role: &str) -> Result<(String, Section)> {
    let mut own = content.section(role)?;
    let (name, parameters) = (own.required("name")?, own.section("parameter")?);
    own.finish()?;
    Ok((name.strip_suffix(role).unwrap_or(&name).to_owned(), parameters.called(&name)))
}

impl Job {
    /// `variables` are as `-p` has them.
    pub fn open(path: &Path, variables: &str) -> Result<Self> {
        Self::read(path, variables, Purpose::Run)
    }

    pub(crate) fn read(path: &Path, variables: &str, purpose: Purpose) -> Result<Self> {
        let text = section::fill(&crate::read(path)?, &section::variables(variables));
        Section::parse(&text)
            .and_then(|root| Self::translate(root, Plan::new(purpose)))
            .map_err(|error| error.about(path.display()))
    }

    fn translate(mut root: Section, mut plan: Plan) -> Result<Self> {
        let mut job = root.section("job")?;
        let (mut contents, mut setting) = (job.sections("content")?, job.section("setting")?);
        let mut content = match contents.len() {
            1 => contents.remove(0),
            0 => return Err(job.missing("content")),
            _ => {
                return Err(Error::usage("`job.content` has several entries, of which DataX runs only the first")
                    .hint("give each a job of its own"));
            }
        };
        let channels = limits(&mut setting, root.section("core")?, &mut plan)?;
        let ((reader, mut reading), (writer, mut writing)) =
            (plugin(&mut content, "reader")?, plugin(&mut content, "writer")?);
        let unknown = |name: &str, role: &str| {
            Error::usage(format!("`{name}{role}` is not supported"))
                .hint("Towpath has mysql, postgresql, sqlite, rdbms, txtfile, hdfs, ftp, oss and stream")
        };
        let mut wanted = match &*writer {
            "mysql" | "postgresql" | "sqlite" | "rdbms" => databases::writer(&mut writing, &mut plan)?,
            "txtfile" | "hdfs" | "ftp" | "oss" => files::writer(&writer, &mut writing, &mut plan)?,
            "stream" => streams::writer(&mut writing, &mut plan)?,
            _ => return Err(unknown(&writer, "writer")),
        };
        let given = match &*reader {
            "mysql" | "postgresql" | "sqlite" | "rdbms" => databases::reader(&mut reading, &wanted, &mut plan)?,
            "txtfile" | "hdfs" | "ftp" | "oss" => files::reader(&reader, &mut reading, &mut plan)?,
            "stream" => streams::reader(&mut reading, channels)?,
            _ => return Err(unknown(&reader, "reader")),
        };
        let (transformers, is_dry_run) = (content.sections("transformer")?, setting.parsed("dryRun")?.unwrap_or(false));
        [reading, writing, content, setting, job, root].into_iter().try_for_each(Section::finish)?;
        select(given, &wanted, transformers, &mut plan)?;
        plan.set(json!({"allow_empty": true}));
        Ok(Self { plan, is_dry_run, _scratch: wanted.scratch.take() })
    }

    pub fn project(&self) -> Result<Project> {
        self.plan.project()
    }

    pub fn run(&self, runner: Runner<'_>) -> Result<TableReport> {
        runner(self.project()?, None)
    }
}

/// Sets the limits on speed and on bad rows. Returns the number of channels.
fn limits(setting: &mut Section, mut core: Section, plan: &mut Plan) -> Result<u64> {
    let (mut speed, mut errors) = (setting.section("speed")?, setting.section("errorLimit")?);
    let mut each = core.section("transport")?.section("channel")?.section("speed")?;
    let positive = |section: &mut Section, key| {
        Ok::<_, Error>(section.parsed::<i64>(key)?.and_then(|own| u64::try_from(own).ok()).filter(|&own| own > 0))
    };
    let (mut by_rate, mut rates) = (None::<u64>, Vec::new());
    for key in ["record", "byte"] {
        let (all, one) = (positive(&mut speed, key)?, positive(&mut each, key)?);
        by_rate = all.zip(one).map(|(all, one)| (all / one).max(1)).into_iter().chain(by_rate).min();
        rates.push((all, one));
    }
    let channels = by_rate.or(positive(&mut speed, "channel")?).unwrap_or(1);
    let mut throttle = json!({"connections": channels});
    for (key, (all, one)) in ["rows_per_second", "bytes_per_second"].into_iter().zip(rates) {
        all.or(one.map(|one| one.saturating_mul(channels))).inspect(|&rate| throttle[key] = json!(rate));
    }
    let most = match (errors.parsed::<u64>("record")?, errors.parsed::<f64>("percentage")?) {
        (Some(rows), _) => (rows > 0).then(|| json!(rows)),
        (None, Some(share)) if !(0.0..=1.0).contains(&share) => {
            return Err(errors.wrong("percentage", &share.to_string()));
        }
        (None, share) => {
            share.filter(|&share| share > 0.0).map(|share| json!(format!("{}%", (share * 1e8).round() / 1e6)))
        }
    };
    plan.set(json!({"throttle": throttle, "on_error": most.as_ref().map(|_| "reject"), "max_rejects": most}));
    speed.finish().and(errors.finish()).map(|()| channels)
}

/// Has the flow give the writer's columns the reader's values.
fn select(given: Given, wanted: &Wanted, transformers: Vec<Section>, plan: &mut Plan) -> Result<()> {
    let Given { from, values, is_as_wanted, series, rules } = given;
    plan.set(json!({"from": if let [only] = &from[..] { json!(only) } else { json!(from) }}));
    let has_formats = wanted.date_formats.iter().any(Option::is_some);
    let is_reshaped = !transformers.is_empty() || from.len() > 1 || has_formats || !wanted.unless_stored.is_empty();
    let has_decimals = wanted.stored.iter().flat_map(|own| &own.columns).any(|own| matches!(own.ty, Type::Decimal(..)));
    let needs_table =
        (values.is_none() && (is_reshaped || !is_as_wanted)) || has_formats || has_decimals || !transformers.is_empty();
    let table = from.first().filter(|_| needs_table).map(|first| plan.describe(first)).transpose()?.flatten();
    let type_of = |value: &String| {
        table.as_ref()?.columns.iter().find(|column| names::quoted(&column.name) == *value).map(|column| column.ty)
    };
    let round = |value: &String, name: &String| rounded(value, type_of(value), wanted.stored.as_ref()?.column(name)?);
    let mut pairs = values.iter().flatten().zip(wanted.names.iter().flatten());
    if is_as_wanted && !is_reshaped && !pairs.any(|(value, name)| round(value, name).is_some()) {
        return Ok(());
    }
    let Some(mut values) = values.or_else(|| Some(table.as_ref()?.column_names().map(names::quoted).collect())) else {
        if is_reshaped {
            return Err(
                Error::usage("only the source can tell this job's columns").hint("list them in the reader's `column`")
            );
        }
        plan.note("The columns go by name, where DataX takes them by position. If the names differ, add a `select`.");
        return Ok(());
    };
    let names = wanted.names.clone().unwrap_or_else(|| numbered(values.len()));
    if names.len() != values.len() {
        return Err(Error::usage(format!(
            "the reader has {}, and the writer {}",
            names::counted(values.len() as u64, "column"),
            names.len()
        )));
    }
    let types: Vec<_> = values.iter().map(type_of).collect();
    let mut conditions = transformers::apply(transformers, &mut values, &types)?;
    if !wanted.unless_stored.is_empty() {
        let same = |name: &String| {
            Some(format!(
                "{} = {}",
                names::quoted(&format!("stored {name}")),
                values[names::find(name, names.iter().map(String::as_str))?]
            ))
        };
        let same: Option<Vec<_>> = wanted.unless_stored.iter().map(same).collect();
        let to = plan.flow["to"].as_str().unwrap_or_default();
        let renamed = wanted
            .unless_stored
            .iter()
            .map(|name| format!("{} as {}", names::quoted(name), names::quoted(&format!("stored {name}"))));
        let stored = format!("(select {} from {to}) stored", renamed.collect::<Vec<_>>().join(", "));
        conditions.extend(same.map(|same| format!("not exists (select 1 from {stored} where {})", same.join(" and "))));
    }
    let columns: Vec<_> = values
        .iter()
        .zip(&names)
        .map(|(value, name)| format!("{} as {}", round(value, name).as_ref().unwrap_or(value), names::quoted(name)))
        .collect();
    let filter = if conditions.is_empty() { String::new() } else { format!(" where {}", conditions.join(" and ")) };
    plan.set(json!({"select": format!("select {} from {}{filter}", columns.join(", "), series.as_deref().unwrap_or("input"))}));
    let mut is_dated: Vec<_> =
        types.iter().map(|ty| ty.filter(|ty| ty.has_date()).map(|ty| usize::from(ty != Type::Date))).collect();
    for (at, key, value) in rules {
        is_dated[at] = is_dated[at].or((key == "date").then_some(1));
        // The writer's own type stands.
        let has_own = plan.flow.get("columns").is_some_and(|columns| !columns[&names[at]][key].is_null());
        (!has_own).then(|| plan.rule(&names[at], key, value));
    }
    for (name, format) in
        names.iter().zip(is_dated).filter_map(|(name, kind)| Some((name, wanted.date_formats[kind?].as_ref()?)))
    {
        plan.rule(name, "format", json!(format));
    }
    (has_formats && table.is_none() && series.is_none())
        .then(|| plan.note("For `dateFormat`, give each column of dates a rule with `format`."));
    Ok(())
}
