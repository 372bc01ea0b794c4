//! DataX's readers and writers of files.

use serde_json::{Value, json};
use towpath_core::{Error, Result, names};

use super::places::Place;
use super::section::Section;
use super::{Given, WRITER, Wanted, reader_name};
use crate::folder::Folder;
use crate::plan::{Plan, Purpose, literal};

/// Stands for no marker at all, as no text file has it.
const NEVER: &str = "\u{0}";

/// One of ours for a pattern of Java's.
pub fn date_pattern(section: &Section, key: &str, java: &str) -> Result<String> {
    let (mut pattern, mut rest) = (String::new(), java);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\'' => rest[1..].find('\'').map_or(rest.len(), |end| end + 2),
            _ => rest.len() - rest.trim_start_matches(first).len(),
        };
        pattern += &match &rest[..length] {
            "yyyy" => "%Y".to_owned(),
            "MM" => "%m".to_owned(),
            "M" => "%-m".to_owned(),
            "MMM" => "%b".to_owned(),
            "dd" => "%d".to_owned(),
            "d" => "%-d".to_owned(),
            "HH" => "%H".to_owned(),
            "H" => "%-H".to_owned(),
            "mm" => "%M".to_owned(),
            "ss" => "%S".to_owned(),
            "SSS" => "%3f".to_owned(),
            _ if first.is_ascii_alphabetic() => {
                return Err(section.wrong(key, java).hint("Towpath knows yyyy, M, d, H, mm, ss and SSS"));
            }
            text => text.trim_matches('\'').replace('%', "%%"),
        };
        rest = &rest[length..];
    }
    Ok(pattern)
}

fn compression(own: &mut Section, choices: &[&'static str]) -> Result<Option<&'static str>> {
    Ok(Some(own.choice("compress", &[&["none"], choices].concat())?).filter(|word| *word != "none"))
}

fn separator(own: &mut Section, usual: Option<&str>) -> Result<Option<String>> {
    Ok(own.raw("fieldDelimiter")?.filter(|own| !own.is_empty()).or(usual.map(str::to_owned)))
}

pub fn reader(plugin: &str, own: &mut Section, plan: &mut Plan) -> Result<Given> {
    let (place, paths) =
        (Place::take(plugin, own, "reader", plan)?, own.list(if plugin == "oss" { "object" } else { "path" })?);
    let kind =
        own.choice(if plugin == "hdfs" { "fileType" } else { "fileFormat" }, &["text", "csv", "orc", "parquet"])?;
    let (mut csv, skips) = (own.section("csvReaderConfig")?, own.parsed("skipHeader")?.unwrap_or(false));
    csv.choice("textQualifier", &["\"", "34"])?;
    csv.choice("skipEmptyRecords", &["true"])?;
    csv.pass_over(&["safetySwitch"]);
    let text = json!({
        "format": "csv",
        "separator": separator(own, Some(","))?,
        "encoding": own.text("encoding")?.filter(|own| !own.to_lowercase().starts_with("utf")),
        "header": false,
        "skip_lines": usize::from(skips),
        "quotes": csv.parsed("useTextQualifier")?.unwrap_or(true),
        "null_marker": own.raw("nullFormat")?.unwrap_or(NEVER.to_owned()),
        "as_text": true,
        "style": csv.parsed("trimWhitespace")?.unwrap_or(true).then_some("datax"),
    });
    csv.finish()?;
    let is_text = ["text", "csv"].contains(&kind);
    // A text file's name tells how it is compressed, and the other formats tell it inside.
    compression(own, if is_text { &["gzip", "bzip2", "zip"] } else { &["gzip", "snappy", "zlib"] })?;
    let mut settings = if is_text { text } else { json!({"format": kind}) };

    let mut files = Vec::new();
    for path in paths.iter().map(|path| place.at(path)) {
        files.extend(if plan.purpose == Purpose::Run { path.files()? } else { vec![guessed(&path)] });
    }
    if files.is_empty() {
        return Err(Error::failed(format!("there is no file with rows at {}", paths.join(", "))));
    }
    let mut given = Given::default();
    for (count, (folder, file)) in files.into_iter().enumerate() {
        (settings["url"], settings["file"]) = (json!(folder.url()), json!(file));
        plan.connect(&reader_name(count), settings.clone());
        given.from.push(reader_name(count));
    }
    plan.set(json!({"reread": true}));
    let columns = own.sections("column")?;
    let stored = if is_text || columns.is_empty() { None } else { plan.describe(&given.from[0])? };
    for (at, mut column) in columns.into_iter().enumerate() {
        let value = match (column.parsed::<usize>("index")?, column.raw("value")?, &stored) {
            (Some(index), None, Some(table)) => table
                .columns
                .get(index)
                .map(|own| names::quoted(&own.name))
                .ok_or_else(|| column.wrong("index", &index.to_string()))?,
            (Some(index), None, None) if is_text => names::quoted(&format!("column_{}", index + 1)),
            (Some(_), None, None) => {
                return Err(Error::usage("only the files can tell which column an `index` is")
                    .hint("import the job with `\"column\": [\"*\"]`, and add a `select`"));
            }
            (None, Some(value), _) => literal(&value),
            _ => return Err(Error::usage(format!("each of `{}` needs either `index` or `value`", own.name("column")))),
        };
        given.values.get_or_insert_default().push(value);
        column.pass_over(&["name"]);
        let rule = type_rule(&mut column, "format")?.filter(|_| is_text);
        given.rules.extend(rule.map(|(key, value)| (at, key, value)));
        column.finish()?;
    }
    Ok(given)
}

/// A path's folder and pattern, by its looks.
fn guessed(path: &Folder) -> (Folder, String) {
    match path.split() {
        (folder, "*") => (folder, "[!_]*".to_owned()),
        (folder, name) if name.contains(['.', '*', '?']) => (folder, name.to_owned()),
        _ => (path.clone(), "[!_]*".to_owned()),
    }
}

/// The rule that makes one of DataX's types of a text. `format` is the key of a date's pattern.
pub fn type_rule(column: &mut Section, format: &str) -> Result<Option<(&'static str, Value)>> {
    let pattern = column.text(format)?.map(|java| date_pattern(column, format, &java)).transpose()?;
    Ok(match column.choice("type", &["string", "long", "double", "boolean", "bool", "date", "bytes"])? {
        "long" => Some(("type", json!("int"))),
        "boolean" | "bool" => Some(("type", json!("boolean"))),
        "date" => pattern.map(|pattern| ("date", json!(pattern))),
        // DataX keeps a double's digits as they are, and so does its text.
        _ => None,
    })
}

/// A name's ending, as DataX makes one of a UUID. It is the same for the same `seed`.
fn suffix(seed: &str) -> String {
    let digits = names::digest(seed) + &names::digest(&format!("{seed}."));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("_")
}

pub fn writer(plugin: &str, own: &mut Section, plan: &mut Plan) -> Result<Wanted> {
    let place = Place::take(plugin, own, WRITER, plan)?;
    let path = match plugin {
        "oss" => place.at(&own.required("object")?),
        _ => place.at(&own.required("path")?).join(&own.required("fileName")?),
    };
    let ((folder, prefix), is_hadoop) = (path.split(), plugin == "hdfs");
    let (mode, mut wanted) = (
        own.choice("writeMode", &["", "truncate", "append", "nonConflict"])?,
        Wanted { is_file: true, ..Wanted::default() },
    );
    let kind = if is_hadoop {
        own.choice("fileType", &["text", "orc", "parquet"])?
    } else {
        own.choice("fileFormat", &["text", "csv"])?
    };
    let is_text = ["text", "csv"].contains(&kind);
    let packing =
        compression(own, if is_text { &["gzip", "bzip2"] } else { &["snappy", "zlib", "gzip"] })?.filter(|_| is_text);
    let (header, marker) = (own.list("header")?, own.raw("nullFormat")?);
    let text = json!({
        "format": "csv",
        "separator": separator(own, (!is_hadoop || !is_text).then_some(","))?.ok_or_else(|| own.missing("fieldDelimiter"))?,
        "encoding": own.text("encoding")?.filter(|own| !own.to_lowercase().starts_with("utf")),
        "header": !header.is_empty(),
        "quotes": kind == "csv",
        // For HDFS, DataX writes NULL as nothing, whatever the job says, and the tables on those files count on that.
        "null_marker": if is_hadoop { String::new() } else { marker.unwrap_or("null".into()) },
        "style": "datax",
    });
    wanted.names = Some(header).filter(|own| !own.is_empty());
    for mut column in if is_hadoop { own.sections("column")? } else { Vec::new() } {
        let (name, declared) = (column.required("name")?, column.required("type")?.to_lowercase());
        let ty = match declared.split('(').next().unwrap_or_default() {
            "tinyint" | "smallint" => "int16",
            "int" | "integer" => "int32",
            "bigint" | "long" => "int64",
            "float" => "float32",
            "double" => "float64",
            "string" | "varchar" | "char" => "text",
            "boolean" | "date" | "timestamp" => &declared,
            "decimal" if declared.contains(',') => &declared,
            _ => return Err(column.wrong("type", &declared)),
        };
        (!is_text || ["boolean", "date"].contains(&ty)).then(|| plan.rule(&name, "type", json!(ty)));
        wanted.names.get_or_insert_default().push(name);
        column.finish()?;
    }
    let format = own
        .text("dateFormat")?
        .or(own.text("format")?)
        .map(|java| date_pattern(own, "dateFormat", &java))
        .transpose()?;
    wanted.date_formats = [format.clone(), format];

    let is_run = plan.purpose == Purpose::Run;
    let has_any = || Ok::<_, Error>(folder.list()?.into_iter().flatten().any(|(name, _)| name.starts_with(prefix)));
    match mode {
        "" => return Err(own.missing("writeMode")),
        "nonConflict" if is_run && has_any()? => {
            return Err(Error::failed(format!(
                "there are files named {prefix}… already, and `writeMode` is nonConflict"
            )));
        }
        _ => {}
    }
    // A file that replaces others has the name of the last run's, so that a reader finds one of the two.
    let seed = if mode == "truncate" || !is_run { prefix.to_owned() } else { fastrand::u128(..).to_string() };
    let ending = match packing {
        Some("gzip") => ".gz".to_owned(),
        Some(_) => ".bz2".to_owned(),
        None => own.text("suffix")?.unwrap_or_default(),
    };
    let mut settings = json!({"url": folder.url(), "file": format!("{prefix}__{}{ending}", suffix(&seed))});
    settings.as_object_mut().into_iter().for_each(|own| {
        own.extend(
            if is_text { text.clone() } else { json!({"format": kind}) }.as_object().cloned().unwrap_or_default(),
        )
    });
    settings["supersedes"] = json!((mode == "truncate").then(|| format!("{}*", glob::Pattern::escape(prefix))));
    plan.connect(WRITER, settings);
    plan.set(json!({"to": WRITER, "load": if mode == "append" && !is_run { "append" } else { "replace" }}));
    Ok(wanted)
}
