//! Profiles as one page that needs nothing else, and runs no script.

use towpath_clean::profile::{Bin, ColumnProfile, Counted, Profile};
use towpath_core::names;

use super::{about, checks, findings, share};

const STYLE: &str = "
:root { color-scheme: light dark; --line: #8884; --bar: #3b82c4 }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
nav a { margin-right: 1rem } h3 { margin: 0 } small, dt { opacity: .65; font-weight: normal }
.columns { display: grid; grid-template-columns: repeat(auto-fill, minmax(22rem, 1fr)); gap: 1rem }
article, pre { border: 1px solid var(--line); border-radius: 6px; padding: .8rem; overflow-wrap: anywhere; white-space: pre-wrap }
dl { display: grid; grid-template-columns: 6rem 1fr; margin: .5rem 0 0 } dd { margin: 0 }
svg { width: 100%; height: 4rem; fill: var(--bar); border-bottom: 1px solid var(--line); display: block; margin-top: .5rem }
.ends { display: flex; justify-content: space-between } code { background: var(--line); padding: 0 .2em; border-radius: 3px }";

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn histogram(column: &ColumnProfile) -> String {
    let bins = &column.histogram;
    let Some((first, last)) = bins.first().zip(bins.last()) else { return String::new() };
    let (most, what) =
        (bins.iter().map(|bin| bin.rows).max().unwrap_or(1), if column.lengths.is_some() { "length " } else { "" });
    let bar = |(at, bin): (usize, &Bin)| {
        let (height, range) =
            ((100.0 * bin.rows as f64 / most as f64).max(1.0), escaped(&format!("{what}{} to {}", bin.from, bin.to)));
        format!(
            "<rect x=\"{at}.05\" y=\"{:.1}\" width=\".9\" height=\"{height:.1}\"><title>{range}: {}{}</title></rect>",
            100.0 - height,
            about(column),
            bin.rows
        )
    };
    let bars: String = bins.iter().enumerate().filter(|(_, bin)| bin.rows > 0).map(bar).collect();
    format!(
        "<svg role=\"img\" aria-label=\"histogram\" viewBox=\"0 0 {} 100\" preserveAspectRatio=\"none\">{bars}</svg><div class=\"ends\"><small>{what}{}</small><small>{}</small></div>",
        bins.len(),
        escaped(&first.from),
        escaped(&last.to)
    )
}

fn card(column: &ColumnProfile, rows: u64) -> String {
    let code = |text: &str| format!("<code>{}</code>", escaped(text));
    let counted = |all: &[Counted]| {
        all.iter()
            .take(5)
            .map(|own| format!("{} {}", code(&own.value), share(own, column, rows)))
            .collect::<Vec<_>>()
            .join("<br/>")
    };
    let count = |count: u64| if count == 0 { String::new() } else { count.to_string() };
    let quantiles = ["5%", "25%", "50%", "75%", "95%"]
        .iter()
        .zip(&column.quantiles)
        .map(|(at, value)| format!("<small>{at}</small> {}{}", about(column), escaped(value)));
    let facts = [
        ("NULLs", column.nulls.to_string()),
        ("Blanks", count(column.blanks)),
        ("In the future", count(column.future.unwrap_or(0))),
        ("Distinct", format!("{}{}", about(column), column.distinct)),
        (
            "Range",
            column
                .min
                .as_ref()
                .zip(column.max.as_ref())
                .map(|(min, max)| format!("{} to {}", code(min), code(max)))
                .unwrap_or_default(),
        ),
        ("Quantiles", quantiles.collect::<Vec<_>>().join(" ")),
        (
            "Length",
            column
                .lengths
                .as_ref()
                .map(|own| format!("{} to {}, mean {}", own.min, own.max, own.mean))
                .unwrap_or_default(),
        ),
        ("Commonest", counted(&column.top)),
        ("Patterns", counted(&column.patterns)),
    ];
    let facts: String = facts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("<dt>{name}</dt><dd>{value}</dd>"))
        .collect();
    format!(
        "<article><h3>{} <small>{}</small></h3>{}<dl>{facts}</dl></article>\n",
        escaped(&column.name),
        column.type_name,
        histogram(column)
    )
}

pub fn page(profiles: &[Profile]) -> String {
    let link = |(at, profile): (usize, &Profile)| format!("<a href=\"#t{at}\">{}</a> ", escaped(&profile.table));
    let section = |(at, profile): (usize, &Profile)| {
        let findings: String = findings(profile).iter().map(|line| format!("<li>{}</li>", escaped(line))).collect();
        let cards: String = profile.columns.iter().map(|column| card(column, profile.rows)).collect();
        let (name, rows, checks) =
            (escaped(&profile.table), names::counted(profile.rows, "row"), escaped(&checks(profile)));
        format!(
            "<section id=\"t{at}\"><h2>{name} <small>{rows}</small></h2><ul>{findings}</ul><div class=\"columns\">\n{cards}</div><pre>{checks}</pre></section>\n"
        )
    };
    let (links, sections): (String, String) =
        (profiles.iter().enumerate().map(link).collect(), profiles.iter().enumerate().map(section).collect());
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"/><meta name=\"viewport\" content=\"width=device-width\"/><title>Profile</title><style>{STYLE}</style></head>\n\
         <body><h1>Profile</h1><p>~ marks an estimate.</p><nav>{links}</nav>\n{sections}</body></html>"
    )
}
