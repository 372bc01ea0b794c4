use std::path::Path;

use towpath_core::{Context, Error, Result, hide_passwords, names};
use towpath_engine::Engine;
use towpath_project::{Connection, FILE, Location, Project, Reference};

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

pub fn init(folder: &Path, from: Option<&str>) -> Result<Exit> {
    if folder.join(FILE).exists() {
        return Err(Error::usage(format!("{} already exists", folder.join(FILE).display())));
    }
    let text = from.map_or(Ok(BLANK.to_owned()), propose)?;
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

/// A project that copies each table of `url` whole. Its password stays out of the file.
fn propose(url: &str) -> Result<String> {
    let here = std::env::current_dir().context(|| "cannot find the current folder")?;
    let source = Connection::unnamed(url, &here, Default::default())?;
    let tables = Engine::new(Project::default(), None).tables(&Reference::new(source.clone(), "*")?)?;
    let place = match &source.location {
        Location::Server(url) => hide_passwords(url).replace("***", &format!("${{{PASSWORD}}}")),
        path => format!("{path:?}"),
    };
    // JSON's strings are YAML's too.
    let quoted = |text: String| {
        if text.chars().all(|letter| letter.is_alphanumeric() || "_./".contains(letter)) {
            text
        } else {
            serde_json::Value::from(text).to_string()
        }
    };
    let mut text = format!("timezone: UTC\nconnections:\n  source: {}\n  dw: ./warehouse\nflows:\n", quoted(place));
    text += &format!("  # {}, each read whole on every run\n", names::counted(tables.len() as u64, "table"));
    for Reference { name, .. } in tables {
        let part = |prefix: &str| {
            if name.name.contains(['.', '"']) {
                format!("\"{prefix}{}\"", name.name.replace('"', "\"\""))
            } else {
                format!("{prefix}{name}")
            }
        };
        let [flow, from, to] =
            [format!("ods_{name}"), format!("source.{}", part("")), format!("dw.{}", part("ods_"))].map(quoted);
        text += &format!("  {flow}:\n    from: {from}\n    to: {to}\n");
    }
    Ok(text)
}
