//! What Hadoop's and Hive's own files of settings say.

use std::path::PathBuf;

use quick_xml::events::Event;

const FOLDERS: [(&str, &str); 4] =
    [("HIVE_CONF_DIR", ""), ("HIVE_HOME", "conf"), ("HADOOP_CONF_DIR", ""), ("HADOOP_HOME", "etc/hadoop")];

pub fn setting(name: &str) -> Option<String> {
    let folders =
        FOLDERS.iter().filter_map(|(variable, within)| Some(PathBuf::from(std::env::var_os(variable)?).join(within)));
    let files = folders.flat_map(|folder| ["hive-site.xml", "core-site.xml"].map(|file| folder.join(file)));
    files.filter_map(|path| std::fs::read_to_string(path).ok()).find_map(|text| find(&text, name))
}

fn find(text: &str, wanted: &str) -> Option<String> {
    let (mut reader, mut name, mut value) = (quick_xml::Reader::from_str(text), None, None);
    loop {
        match reader.read_event().ok()? {
            Event::Start(start) if ["name", "value"].contains(&start.name().as_ref()) => {
                let text = reader.read_text(start.name()).ok()?;
                *(if start.name().as_ref() == "name" { &mut name } else { &mut value }) =
                    Some(quick_xml::escape::unescape(&text).ok()?.trim().to_owned());
            }
            Event::End(_) if name.as_deref() == Some(wanted) => return value,
            Event::End(_) => (name, value) = (None, None),
            Event::Eof => return None,
            _ => {}
        }
    }
}

/// A path in a file system, as a path or a URL of ours. With no file system, it is on this machine.
pub fn locate(system: Option<&str>, path: &str) -> String {
    let system = system.unwrap_or_default().trim_end_matches('/');
    let whole = match path.strip_prefix("hdfs://").filter(|rest| rest.starts_with('/')).unwrap_or(path) {
        path if path.contains("://")
            || path.starts_with("file:")
            || system.is_empty()
            || system.starts_with("file:") =>
        {
            path.to_owned()
        }
        // An import leaves its variables in.
        path if path.starts_with(['/', '$']) => format!("{system}{path}"),
        path => format!(
            "{system}/user/{}/{path}",
            ["HADOOP_USER_NAME", "USER"].iter().find_map(|name| std::env::var(name).ok()).unwrap_or_default()
        ),
    };
    let local = whole.strip_prefix("file://").or(whole.strip_prefix("file:"));
    local.unwrap_or(&whole).replacen("s3a://", "s3://", 1)
}
