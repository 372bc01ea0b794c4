//! `sqoop import`: a table or a query, into a folder or a Hive table.

use serde_json::{Value, json};
use towpath_core::{Error, Result, Table, Type, names};

use super::increment::Increment;
use super::text::Text;
use super::{Common, DATABASE, FILES, compression, hive, list};
use crate::Runner;
use crate::folder::Folder;
use crate::plan::{Plan, literal, rows, with_query};
use crate::settings::{Settings, wrong};

const FROM: &str = "database.rows";

pub fn all(mut common: Common, mut flags: Settings, runner: Runner<'_>, tell: &dyn Fn(&str)) -> Result<()> {
    let left_out = list(flags.text("exclude-tables"));
    let own = ["table", "query", "columns", "where", "split-by", "target-dir", "hive-table", "incremental"];
    crate::settings::refuse(own.iter().filter(|own| flags.has(|name| name == **own)).map(|name| format!("--{name}")))?;
    common.connect(Value::Null);
    let tables =
        towpath_engine::connect(&common.plan.connection(DATABASE)?)?.tables(flags.clone().text("schema").as_deref())?;
    for table in tables.iter().filter(|table| !left_out.contains(table) && !table.starts_with(towpath_core::OWN_PREFIX))
    {
        let mut flags = flags.clone();
        flags.set("table", table);
        one(common.clone(), flags, runner, tell)?;
    }
    Ok(())
}

pub fn one(mut common: Common, mut flags: Settings, runner: Runner<'_>, tell: &dyn Fn(&str)) -> Result<()> {
    let (name, mut increment) = (flags.clone().text("table"), Increment::take(&mut flags)?);
    // A table is cut by its own key, and a query is read whole, which gives the same rows.
    flags.pass_over(&["autoreset-to-one-mapper", "split-limit"]);
    let view = source(&mut common, &mut flags, increment.as_mut())?;
    common.connect(json!({"rows": view}));
    let table = common.plan.describe(FROM)?.unwrap_or_default();
    let is_for_hive = flags.flag("hive-import", false)?;
    let text = Text::take(&mut flags, &[""], if is_for_hive { '\u{1}' } else { ',' })?;
    let format = match [
        flags.flag("as-parquetfile", false)?,
        flags.flag("as-avrodatafile", false)?,
        flags.flag("as-textfile", false)?,
    ] {
        [true, false, false] => "parquet",
        [false, true, false] => "avro",
        [false, false, _] => "csv",
        _ => return Err(Error::usage("the files can have only one format")),
    };
    let codec = flags.text("compression-codec").or(flags.flag("compress", false)?.then(|| "gzip".to_owned()));
    flags.pass_over(&["compress"]);
    // Parquet and Avro are compressed inside, and name their codec to each reader.
    let packing = codec
        .filter(|_| format == "csv")
        .map(|own| {
            compression(&own).ok_or_else(|| wrong("--compression-codec", &own).hint("Towpath has gzip, bzip2 and zstd"))
        })
        .transpose()?;
    spell(&mut common, &mut flags, &table, (format == "csv" && !is_for_hive).then_some(&text))?;
    common.plan.set(json!({"from": FROM}));

    let target = flags
        .text("target-dir")
        .or(flags.text("warehouse-dir").zip(name.as_ref()).map(|(folder, name)| format!("{folder}/{name}")));
    let (deletes, appends) = (flags.flag("delete-target-dir", false)?, flags.flag("append", false)?);
    let rows = if is_for_hive {
        let date = hive::target(&mut common, &mut flags, name.as_deref(), &text, format, packing)?;
        flags.finish("--")?;
        runner(common.plan.project()?, date)?.rows_written
    } else {
        let folder = common.folder(&target.or(name).ok_or_else(|| Error::usage("`--query` needs `--target-dir`"))?);
        let key = list(flags.text("merge-key"));
        flags.finish("--")?;
        let appends = appends || increment.as_ref().is_some_and(|own| own.only_adds);
        let mut output = Output {
            settings: if format == "csv" { text.settings.clone() } else { json!({"format": format}) },
            ending: ending(format, packing),
            folder,
        };
        (format == "csv").then(|| output.settings["null_marker"] = json!(text.null(false)));
        let rows = match output.folder.list()? {
            _ if deletes && increment.is_some() => {
                return Err(Error::usage("`--delete-target-dir` cannot go with `--incremental`"));
            }
            Some(files) if !key.is_empty() && !deletes && !files.is_empty() => {
                output.merge(common.plan, &table, &key, increment.as_ref(), runner)?
            }
            Some(files) if appends && !deletes => {
                let numbers =
                    files.iter().filter_map(|(name, _)| name.strip_prefix("part-")?.get(2..7)?.parse::<u32>().ok());
                output.write(
                    common.plan,
                    &format!("part-m-{:05}", numbers.max().map_or(0, |last| last + 1)),
                    None,
                    runner,
                )?
            }
            Some(files) if !deletes && !files.is_empty() => {
                return Err(Error::failed(format!("{} has files already", output.folder.path))
                    .hint("add --delete-target-dir or --append"));
            }
            Some(files) if files.iter().any(|(_, size)| size.is_none()) => {
                return Err(Error::failed(format!(
                    "{} has folders, which `--delete-target-dir` does not remove",
                    output.folder.path
                )));
            }
            _ => output.write(common.plan, "part-m-00000", Some("*"), runner)?,
        };
        output.folder.touch("_SUCCESS").map(|()| rows)?
    };
    tell(&format!("Retrieved {rows} records."));
    increment.iter().flat_map(Increment::advice).for_each(|line| tell(&line));
    Ok(())
}

/// The view that gives the rows.
fn source(common: &mut Common, flags: &mut Settings, increment: Option<&mut Increment>) -> Result<Value> {
    const MARK: &str = "$CONDITIONS";
    let split_by = flags.text("split-by");
    let (query, mut conditions) = (flags.text("query"), Vec::from_iter(flags.text("where")));
    if query.as_ref().is_some_and(|query| !query.contains(MARK) || !conditions.is_empty()) {
        return Err(Error::usage(format!("`--query` must hold {MARK}, and has no `--where`"))
            .hint("in double quotes, a shell needs a backslash before the `$`"));
    }
    let query = query.map(|query| query.trim_end_matches([';', ' ']).replace(MARK, "(1 = 1)"));
    let from =
        query.as_ref().map_or_else(|| common.table(flags).map(|[_, own]| own), |query| Ok(format!("({query}\n) q")))?;
    let columns = list(flags.text("columns"));
    common.connect(Value::Null);
    // Sqoop reads nothing outside these ends.
    if let Some(ends) = flags.text("boundary-query") {
        let (column, server) =
            (split_by.ok_or_else(|| Error::usage("`--boundary-query` needs `--split-by`"))?, &common.server);
        match rows(&*with_query(&common.plan.connection(DATABASE)?, &ends)?)?.concat().as_slice() {
            [Some(low), Some(high)] => conditions.push(format!(
                "{column} BETWEEN {} AND {} OR {column} IS NULL",
                server.literal(low),
                server.literal(high)
            )),
            [None, None] => {}
            _ => return Err(Error::usage("`--boundary-query` must give one row of two values")),
        }
    }
    conditions.extend(increment.map(|own| own.condition(common, &from, conditions.first())).transpose()?);
    let condition = (!conditions.is_empty()).then(|| format!("({}\n)", conditions.join("\n) AND (")));
    let columns: Vec<_> = columns.iter().map(|name| common.server.quoted(name)).collect();
    Ok(match query {
        Some(query) if condition.is_none() && columns.is_empty() => Plan::view(Some(&query), None, &[], None, &[]),
        _ => Plan::view(None, Some(&from), &columns, condition.as_deref(), &[]),
    })
}

/// Adds the rules by which values come out as Sqoop has them.
fn spell(common: &mut Common, flags: &mut Settings, table: &Table, text: Option<&Text>) -> Result<()> {
    let replacement =
        flags.raw("hive-delims-replacement").or(flags.flag("hive-drop-import-delims", false)?.then(String::new));
    for column in &table.columns {
        let (name, declared, plan) = (&column.name, towpath_mysql::types::declared_type(column), &mut common.plan);
        if declared == "bit(1)" || (declared.starts_with("tinyint(1)") && common.server.has_tiny_booleans) {
            plan.rule(name, "sql", json!(format!("cast({} as int) <> 0", names::quoted(name))));
        }
        if !matches!(column.ty, Type::Text | Type::Json) {
            continue;
        }
        let replaced = |new: &String| {
            format!(
                "regexp_replace({}, '[\\n\\r\\x01]', {}, 'g')",
                names::quoted(name),
                literal(&new.replace('$', "$$"))
            )
        };
        replacement.iter().for_each(|new| plan.rule(name, "sql", json!(replaced(new))));
        text.filter(|text| text.null(true) != text.null(false))
            .inspect(|text| plan.rule(name, "default", json!(text.null(true))));
    }
    for flag in ["map-column-java", "map-column-hive"] {
        let pairs = flags.text(flag).unwrap_or_default().replace("%2C", ";");
        for pair in pairs.split(',').filter(|pair| !pair.is_empty()) {
            let (name, ty) = pair.split_once('=').ok_or_else(|| wrong(&format!("--{flag}"), pair))?;
            let ty = match &*ty.trim().to_lowercase().replace(';', ",") {
                "string" => "text".to_owned(),
                "integer" | "int" => "int32".to_owned(),
                "long" | "bigint" => "int64".to_owned(),
                "double" => "float64".to_owned(),
                "float" => "float32".to_owned(),
                own if ["boolean", "date", "timestamp"].contains(&own) || own.starts_with("decimal(") => own.to_owned(),
                _ => return Err(wrong(&format!("--{flag}"), pair)),
            };
            common.plan.rule(&table.columns[table.require(name.trim())?].name, "type", json!(ty));
        }
    }
    Ok(())
}

fn ending(format: &str, packing: Option<&str>) -> String {
    match packing {
        Some("gzip") => ".gz".to_owned(),
        Some("bzip2") => ".bz2".to_owned(),
        Some(_) => ".zst".to_owned(),
        None if format == "csv" => String::new(),
        None => format!(".{format}"),
    }
}

/// A folder of parts.
struct Output {
    folder: Folder,
    settings: Value,
    ending: String,
}

impl Output {
    fn at(&self, folder: &Folder, file: &str) -> Value {
        let mut settings = self.settings.clone();
        (settings["url"], settings["file"]) = (json!(folder.url()), json!(file));
        settings
    }

    /// Returns the number of rows.
    fn write(&self, mut plan: Plan, part: &str, supersedes: Option<&str>, runner: Runner<'_>) -> Result<u64> {
        let mut settings = self.at(&self.folder, &format!("{part}{}", self.ending));
        settings["supersedes"] = json!(supersedes);
        plan.connect(FILES, settings);
        plan.set(json!({"to": FILES, "load": "replace"}));
        Ok(runner(plan.project()?, None)?.rows_written)
    }

    /// Writes the new rows aside, and then one part with each key's newest row.
    fn merge(
        &self,
        plan: Plan,
        table: &Table,
        key: &[String],
        increment: Option<&Increment>,
        runner: Runner<'_>,
    ) -> Result<u64> {
        let scratch =
            tempfile::tempdir().map_err(|error| Error::failed(format!("cannot make a temporary folder: {error}")))?;
        let aside = Self {
            folder: Folder::new(&scratch.path().to_string_lossy()),
            settings: self.settings.clone(),
            ending: self.ending.clone(),
        };
        let (mut merging, count) = (Plan::new(plan.purpose), aside.write(plan, "new", None, runner)?);
        let (is_text, mut parts) = (self.settings["format"] == "csv", Vec::new());
        let new = (count > 0).then(|| (aside.folder.clone(), format!("new{}", self.ending)));
        for (rank, (folder, file)) in new.into_iter().chain(self.folder.files()?).enumerate() {
            let mut settings = self.at(&folder, &file);
            if is_text {
                (settings["as_text"], settings["skip_lines"], settings["names"]) =
                    (json!(true), json!(0), json!(Vec::from_iter(table.column_names())));
            }
            merging.connect(&format!("part_{rank}"), settings);
            parts.push(format!("select *, {rank} as _rank from part_{rank}.rows"));
        }
        if count == 0 {
            return Ok(0);
        }
        let listed = |names: Vec<&str>| names.into_iter().map(names::quoted).collect::<Vec<_>>().join(", ");
        let newest = increment
            .filter(|own| table.position(&own.column).is_some())
            .map(|own| format!(", {} desc", names::quoted(&own.column)));
        let (columns, key) = (listed(table.column_names().collect()), listed(key.iter().map(String::as_str).collect()));
        let select = format!(
            "select distinct on ({key}) {columns} from ({}) order by {key}, _rank{}",
            parts.join(" union all "),
            newest.unwrap_or_default()
        );
        merging.set(json!({"select": select}));
        self.write(merging, "part-r-00000", Some("*"), runner).map(|_| count)
    }
}
