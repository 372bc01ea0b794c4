//! `sqoop export`: a folder's files, into a table that exists.

use serde_json::{Value, json};
use towpath_core::{Column, Error, Result, Type, names};

use super::text::Text;
use super::{Common, DATABASE, FILES, list};
use crate::Runner;
use crate::landing::{rounded, unique_key};
use crate::plan::literal;
use crate::settings::Settings;

pub fn run(mut common: Common, mut flags: Settings, runner: Runner<'_>, tell: &dyn Fn(&str)) -> Result<()> {
    let ([to, _], folder) = (common.table(&mut flags)?, common.folder(&flags.required("export-dir")?));
    let (text, named, mut key) =
        (Text::take(&mut flags, &["input-", ""], ',')?, list(flags.text("columns")), list(flags.text("update-key")));
    let only_updates = flags.choice("update-mode", &["updateonly", "allowinsert"])? == "updateonly" && !key.is_empty();
    // Every load is staged, and commits whole.
    flags.pass_over(&["staging-table", "clear-staging-table"]);
    flags.finish("--")?;
    common.connect(Value::Null);
    let table = common.plan.describe(&to)?.unwrap_or_default();
    let columns: Vec<&Column> = match &named[..] {
        [] => table.columns.iter().collect(),
        named => named.iter().map(|name| Ok(&table.columns[table.require(name)?])).collect::<Result<_>>()?,
    };
    // MySQL's own keys decide which row is there already, whatever the flag names.
    if !only_updates && !key.is_empty() && common.server.is_mysql() {
        let written: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        key = unique_key(&common.plan, DATABASE, &common.server, &table, &written)?;
    }
    let (files, mut from) = (folder.files()?, Vec::new());
    if files.is_empty() {
        folder.list()?.ok_or_else(|| Error::failed(format!("there is no {}", folder.path)))?;
        tell("Exported 0 records.");
        return Ok(());
    }
    let format =
        files[0].0.list()?.into_iter().flatten().find_map(|(name, _)| {
            ["parquet", "avro", "orc"].into_iter().find(|end| name.ends_with(&format!(".{end}")))
        });
    for (count, (folder, file)) in files.into_iter().enumerate() {
        let mut settings = format.map_or_else(|| text.for_reading(text.null(true)), |format| json!({"format": format}));
        (settings["url"], settings["file"]) = (json!(folder.url()), json!(file));
        from.push(if count == 0 { FILES.to_owned() } else { format!("{FILES}_{count}") });
        common.plan.connect(&from[count], settings);
    }
    let value = |(at, column): (usize, &&Column)| {
        let own = if format.is_some() { names::quoted(&column.name) } else { format!("column_{}", at + 1) };
        let known = format!("nullif(nullif({own}, {}), '')", literal(text.null(false)));
        let value = match column.ty {
            _ if format.is_some() || column.ty == Type::Text => own,
            Type::Binary => format!("decode(replace({known}, ' ', ''), 'hex')"),
            ty if ty.is_integer() => format!("case {own} when 'true' then '1' when 'false' then '0' else {known} end"),
            _ => known,
        };
        format!("{} as {}", rounded(&value, None, column).unwrap_or(value), names::quoted(&column.name))
    };
    let mut select =
        format!("select {} from input", columns.iter().enumerate().map(value).collect::<Vec<_>>().join(", "));
    if only_updates {
        let same = |name: &String| {
            let column = &table.columns[table.require(name)?];
            let (name, ty) = (names::quoted(&column.name), literal(&column.ty.arrow().to_string()));
            Ok(format!("arrow_cast(given.{name}, {ty}) = stored.{name}"))
        };
        select = format!(
            "select given.* from ({select}) given left semi join {to} stored on {}",
            key.iter().map(same).collect::<Result<Vec<_>>>()?.join(" and ")
        );
    }
    common.plan.set(json!({"from": from, "select": select, "to": to, "reread": true, "load": if key.is_empty() { "append" } else { "upsert" }, "key": key}));
    tell(&format!("Exported {} records.", runner(common.plan.project()?, None)?.rows_written));
    Ok(())
}
