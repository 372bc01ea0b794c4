//! `--hive-import`, straight into the table's folder and its metastore.

use chrono::NaiveDate;
use serde_json::json;
use towpath_core::{Error, Result, TableName, names};

use super::text::Text;
use super::{Common, FILES, setting};
use crate::plan::literal;
use crate::settings::{Settings, wrong};

/// Returns the date of the partition to replace, if there is one.
pub fn target(
    common: &mut Common,
    flags: &mut Settings,
    source: Option<&str>,
    text: &Text,
    format: &str,
    packing: Option<&str>,
) -> Result<Option<NaiveDate>> {
    let named = flags
        .text("hive-table")
        .or(source.map(str::to_owned))
        .ok_or_else(|| Error::usage("`--query` needs `--hive-table`"))?
        .to_lowercase();
    let (database, table) = named
        .split_once('.')
        .map_or((flags.text("hive-database"), &*named), |(database, table)| (Some(database.to_owned()), table));
    let database = database.unwrap_or("default".into());
    let metastore = setting(&common.hadoop, "hive.metastore.uris").ok_or_else(|| {
        Error::usage("`--hive-import` needs a metastore")
            .hint("set HIVE_CONF_DIR, or give -Dhive.metastore.uris=thrift://HOST:9083")
    })?;
    let warehouse = common
        .folder(&setting(&common.hadoop, "hive.metastore.warehouse.dir").unwrap_or("/user/hive/warehouse".into()));
    let folder = match flags.text("external-table-dir") {
        Some(path) if common.folder(&path).split().1 != table => {
            return Err(wrong("--external-table-dir", &path).hint("its last name must be the table's"));
        }
        Some(path) => common.folder(&path).split().0,
        None if database == "default" => warehouse,
        None => warehouse.join(&format!("{database}.db")),
    };
    if format == "avro" || text.settings["quotes"] == true || !text.settings["line_end"].is_null() {
        return Err(Error::usage("a Hive table is text with no quotes and with plain line ends, or Parquet"));
    }
    let metastore = format!("{}/{database}", metastore.split(',').next().unwrap_or_default().trim_end_matches('/'));
    common.plan.connect(FILES, match format {
        "csv" => json!({"url": folder.url(), "metastore": metastore, "separator": text.settings["separator"], "null_marker": text.nulls.iter().flatten().next(), "compression": packing}),
        _ => json!({"url": folder.url(), "metastore": metastore, "format": format}),
    });
    let exists = towpath_engine::connect(&common.plan.connection(FILES)?)?.describe(&TableName::bare(table))?.is_some();
    if flags.flag("create-hive-table", false)? && exists {
        return Err(Error::failed(format!(
            "{database}.{table} is there already, and `--create-hive-table` asks for a new one"
        )));
    }
    let (overwrites, mut date) = (flags.flag("hive-overwrite", false)?, None);
    let load = match flags.text("hive-partition-key") {
        None => json!(if overwrites { "replace" } else { "append" }),
        Some(key) if exists && !overwrites => {
            common.plan.rule(&key, "sql", json!(literal(&flags.required("hive-partition-value")?)));
            json!("append")
        }
        Some(key) => {
            let value = flags.required("hive-partition-value")?;
            let wrong = || {
                wrong("--hive-partition-value", &value)
                    .hint("a partition that is replaced, or is its table's first, must be a date such as 2026-01-31")
            };
            date = Some(value.parse().ok().filter(|_| value.len() == 10).ok_or_else(wrong)?);
            json!({"partition": key})
        }
    };
    common.plan.set(json!({"to": format!("{FILES}.{}", names::quoted(table)), "load": load}));
    Ok(date)
}
