//! DataX's reader of made-up rows, and its writer to standard output.

use serde_json::json;
use towpath_core::{Context, Error, Result};

use super::files::type_rule;
use super::section::Section;
use super::{Given, WRITER, Wanted};
use crate::plan::{Plan, Purpose, literal};

const LONGEST_RANDOM_TEXT: i64 = 1 << 20;

pub fn reader(own: &mut Section, channels: u64) -> Result<Given> {
    let count =
        own.parsed::<u64>("sliceRecordCount")?.ok_or_else(|| own.missing("sliceRecordCount"))?.saturating_mul(channels);
    let mut given = Given { series: Some(format!("generate_series(1, {count})")), ..Given::default() };
    for (at, mut column) in own.sections("column")?.into_iter().enumerate() {
        let kind = column.peek("type").to_lowercase();
        let rule = type_rule(&mut column, "dateFormat")?;
        let value = match (column.raw("value")?, column.text("random")?) {
            (Some(value), _) => {
                given.rules.extend(rule.map(|(key, value)| (at, key, value)));
                literal(&value)
            }
            (None, Some(range)) => random(&kind, &range).ok_or_else(|| column.wrong("random", &range))?,
            (None, None) => return Err(column.missing("value")),
        };
        given.values.get_or_insert_default().push(value);
        column.finish()?;
    }
    given.values.as_ref().ok_or_else(|| own.missing("column"))?;
    Ok(given)
}

/// An expression for a value between two ends. For a text they are lengths, and for a boolean the odds of false and true.
fn random(kind: &str, range: &str) -> Option<String> {
    let end = |text: &str| match kind {
        "date" => Some(towpath_core::text::times::parse_moment(text.trim().as_bytes(), None)?.micros / 1_000_000),
        _ => text.trim().parse::<i32>().ok().map(i64::from),
    };
    let (low, high) = range.split_once(',').and_then(|(low, high)| end(low).zip(end(high)))?;
    let whole = format!("({low} + cast(floor(random() * {}) as bigint))", high - low + 1);
    Some(match kind {
        "bool" | "boolean" => format!("random() * {} >= {low}", low + high),
        _ if low > high => return None,
        "long" => whole,
        "double" => format!("{low} + random() * {}", high - low),
        "date" => format!("to_timestamp_seconds({whole})"),
        _ if low < 0 || high > LONGEST_RANDOM_TEXT => return None,
        _ => format!("left(repeat(md5(cast(random() as varchar)), {}), {whole})", high / 32 + 1),
    })
}

pub fn writer(own: &mut Section, plan: &mut Plan) -> Result<Wanted> {
    let separator = own.raw("fieldDelimiter")?.unwrap_or("\t".into());
    let mut settings = json!({"url": "-", "format": "csv", "separator": separator, "header": false, "quotes": false, "null_marker": "null", "style": "datax"});
    let (prints, mut wanted) = (own.parsed("print")?.unwrap_or(true), Wanted { is_file: true, ..Wanted::default() });
    own.choice("encoding", &["UTF-8", "utf8"])?;
    match (own.text("path")?.zip(own.text("fileName")?), prints) {
        (Some((path, file)), _) => (settings["url"], settings["file"]) = (json!(format!("{path}/")), json!(file)),
        // Nothing but a person reads these lines, and standard output has no place for rejected rows.
        (None, true) => {
            settings["escapes"] = json!(true);
            plan.flow.retain(|key, _| !["on_error", "max_rejects"].contains(&key.as_str()));
        }
        (None, false) if plan.purpose == Purpose::Import => {
            return Err(Error::usage("the job writes nothing, as `print` is false"));
        }
        (None, false) => {
            let scratch = wanted.scratch.insert(tempfile::tempdir().context(|| "cannot make a temporary folder")?);
            settings = json!({"url": scratch.path().join("rows.parquet")});
        }
    }
    plan.connect(WRITER, settings);
    plan.set(json!({"to": WRITER, "load": "replace"}));
    Ok(wanted)
}
