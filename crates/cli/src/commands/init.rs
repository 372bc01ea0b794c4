use std::path::Path;

use towpath_capture::Capture;
use towpath_core::{Context, Error, Result, hide_passwords};
use towpath_engine::{Engine, Proposal};
use towpath_project::{Connection, FILE, Location, Project, Reference};

use crate::arguments::Layout;
use crate::{Exit, output};

const PASSWORD: &str = "SOURCE_PASSWORD";

const BLANK: &str = "\
timezone: UTC                # for business dates
connections:
  # shop: mysql://etl:${SHOP_PASSWORD}@localhost/shop
  dw: ./warehouse            # a folder is a lake of Delta tables
flows:
  # ods:
  #   from: shop.*
  #   to: dw.ods_{table}
";

pub fn init(folder: &Path, from: Option<&str>, layout: Layout) -> Result<Exit> {
    if folder.join(FILE).exists() {
        return Err(Error::usage(format!("{} already exists", folder.join(FILE).display())));
    }
    let text = from.map_or(Ok(BLANK.to_owned()), |url| propose(url, layout))?;
    write_project(folder, &text)?;
    output::log(format_args!("wrote {}", folder.join(FILE).display()));
    let first = if from.is_none() {
        "add a flow, then ".to_owned()
    } else if text.contains(PASSWORD) {
        format!("set {PASSWORD}, then ")
    } else {
        String::new()
    };
    output::log(format_args!("next: {first}run `towpath check` and `towpath run` in that folder"));
    Ok(Exit::Done)
}

pub fn write_project(folder: &Path, text: &str) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join(FILE), text)?;
        if folder.join(".gitignore").exists() {
            Ok(())
        } else {
            std::fs::write(folder.join(".gitignore"), ".towpath/\nwarehouse/\n")
        }
    };
    write().context(|| format!("cannot write in {}", folder.display()))
}

/// JSON's strings are YAML's too.
fn quoted(text: &str) -> String {
    let is_word = text.starts_with(|letter: char| letter.is_alphabetic() || "_./".contains(letter))
        && text.chars().all(|letter| letter.is_alphanumeric() || "_./".contains(letter));
    let is_keyword =
        ["true", "false", "yes", "no", "on", "off", "null", "y", "n"].contains(&text.to_lowercase().as_str());
    if is_word && !is_keyword { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// `connection.table`, as a project has it.
fn reference(connection: &str, table: &str) -> String {
    quoted(&if table.contains(['.', '"']) {
        format!("{connection}.\"{}\"", table.replace('"', "\"\""))
    } else {
        format!("{connection}.{table}")
    })
}

/// A project with the flows that suit the tables of `url`. Its password stays out of the file.
fn propose(url: &str, layout: Layout) -> Result<String> {
    let here = std::env::current_dir().context(|| "cannot find the current folder")?;
    let source = Connection::unnamed(url, &here, Default::default())?;
    let proposals = Engine::new(Project::default(), None).propose(&Reference::new(source.clone(), "*")?)?;
    let place = match &source.location {
        Location::Server(url) => hide_passwords(url).replace("***", &format!("${{{PASSWORD}}}")),
        path => format!("{path:?}"),
    };
    let mut text = format!("timezone: UTC\nconnections:\n  source: {}\n  dw: ./warehouse\nflows:\n", quoted(&place));
    let reason = |proposal: &Proposal| proposal.reason.replace(char::is_control, " ");
    let (logged, others): (Vec<_>, Vec<_>) =
        proposals.iter().partition(|proposal| matches!(proposal.capture, Capture::Log { .. }));
    if !logged.is_empty() {
        text += "  # The large tables share one stream.\n  ods:\n    from:\n";
        text.extend(logged.iter().map(|proposal| {
            format!("      - {}    # {}\n", reference("source", &proposal.name.name), reason(proposal))
        }));
        text += &settings("{table}", &logged, layout);
    }
    for proposal in others {
        let (name, from) = (&proposal.name.name, reference("source", &proposal.name.name));
        text += &format!("  # {}\n  {}:\n    from: {from}\n", reason(proposal), quoted(&format!("ods_{name}")));
        text += &settings(name, &[proposal], layout);
    }
    Ok(text)
}

/// What follows `from` in a flow of tables that have one capture.
fn settings(table: &str, proposals: &[&Proposal], layout: Layout) -> String {
    let is_free = |name: &&str| {
        proposals.iter().all(|proposal| proposal.columns.iter().all(|column| !column.eq_ignore_ascii_case(name)))
    };
    let (day, capture) = (["dt", "ds"].into_iter().find(is_free).unwrap_or("_dt"), &proposals[0].capture);
    let (ending, load) = match (layout, capture) {
        (Layout::Mirror, _) => ("", None),
        (Layout::Classic, Capture::Full) => ("_full", Some(format!("load: {{partition: {day}}}"))),
        (Layout::Classic, _) => ("_inc", Some(format!("load: {{changelog: {{partition: {day}}}}}"))),
    };
    let capture = match capture {
        Capture::Timestamp { columns, .. } => {
            let columns: Vec<_> = columns.iter().map(|column| quoted(column)).collect();
            let columns = if columns.len() == 1 { columns.concat() } else { format!("[{}]", columns.join(", ")) };
            vec![format!("capture: {{timestamp: {columns}}}"), "missing: delete".to_owned()]
        }
        capture => vec![format!("capture: {capture}")],
    };
    let to = format!("to: {}", reference("dw", &format!("ods_{table}{ending}")));
    [to].into_iter().chain(capture).chain(load).map(|line| format!("    {line}\n")).collect()
}
