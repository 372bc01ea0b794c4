//! Sqoop's `import`, `import-all-tables` and `export`, as flows.

mod arguments;
mod export;
mod hive;
mod import;
mod increment;
mod text;

use serde_json::{Value, json};
use towpath_core::{Error, Result};

use crate::folder::Folder;
use crate::jdbc::Jdbc;
use crate::plan::{Plan, Purpose};
use crate::settings::Settings;
use crate::{Runner, hadoop};

const DATABASE: &str = "database";
const FILES: &str = "files";

/// What all of Sqoop's tools have.
#[derive(Clone)]
struct Common {
    plan: Plan,
    server: Jdbc,
    /// Hadoop's settings that were given with `-D`, and have a meaning here.
    hadoop: Vec<(String, String)>,
}

/// Our name for one of Hadoop's codecs, by its class or its short name.
pub(crate) fn compression(codec: &str) -> Option<&'static str> {
    let name = codec.rsplit('.').next().unwrap_or(codec).to_lowercase();
    match name.trim_end_matches("codec") {
        "gzip" => Some("gzip"),
        "bzip2" => Some("bzip2"),
        "zstd" | "zstandard" => Some("zstd"),
        _ => None,
    }
}

/// `tell` takes what a person or a script is to read.
pub fn run(words: &[String], runner: Runner<'_>, tell: &dyn Fn(&str)) -> Result<()> {
    let (tool, mut flags, hadoop) = arguments::parse(words)?;
    let mut plan = Plan::new(Purpose::Run);
    let mut password = flags.raw("password");
    if flags.flag("P", false)? {
        password = Some(
            rpassword::prompt_password("Enter password: ")
                .map_err(|error| Error::usage(format!("cannot ask for the password: {error}")))?,
        );
    }
    let (url, user, file) = (flags.required("connect")?, flags.text("username"), flags.text("password-file"));
    let file = file
        .map(|path| Folder::new(&hadoop::locate(setting(&hadoop, "fs.defaultFS").as_deref(), &path)).text())
        .transpose()?;
    let server = Jdbc::parse(
        &url,
        DATABASE,
        user,
        file.map(|own| own.trim_end_matches(['\r', '\n']).to_owned()).or(password),
        &mut plan,
    )?;
    let mappers = flags.parsed::<u64>("num-mappers")?.unwrap_or(4).max(1);
    plan.set(json!({"throttle": {"connections": mappers}, "allow_empty": true}));
    // These pick Java's classes and folders, or ask for what every load here is anyway.
    flags.pass_over(&[
        "driver",
        "verbose",
        "direct",
        "batch",
        "fetch-size",
        "bindir",
        "outdir",
        "class-name",
        "package-name",
        "mapreduce-job-name",
        "validate",
    ]);
    let common = Common { plan, server, hadoop };
    match &*tool {
        "import" => import::one(common, flags, runner, tell),
        "import-all-tables" => import::all(common, flags, runner, tell),
        _ => export::run(common, flags, runner, tell),
    }
}

fn setting(given: &[(String, String)], name: &str) -> Option<String> {
    given.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone()).or_else(|| hadoop::setting(name))
}

impl Common {
    fn folder(&self, path: &str) -> Folder {
        Folder::new(&hadoop::locate(setting(&self.hadoop, "fs.defaultFS").as_deref(), path))
    }

    fn connect(&mut self, views: Value) {
        self.plan.connect(
            DATABASE,
            json!({"url": self.server.url, "session": self.server.session, "local_times": true, "views": views}),
        );
    }

    /// The table as a flow names it, and as the server's SQL does. Sqoop takes a name exactly as it is given.
    fn table(&self, flags: &mut Settings) -> Result<[String; 2]> {
        let (schema, name) = (flags.text("schema"), flags.required("table")?);
        let parts: Vec<_> = schema.iter().chain([&name]).map(|part| crate::plan::unquoted(part)).collect();
        let joined =
            |quoted: &dyn Fn(&str) -> String| parts.iter().map(|part| quoted(part)).collect::<Vec<_>>().join(".");
        Ok([format!("{DATABASE}.{}", joined(&towpath_core::names::quoted)), joined(&|part| self.server.quoted(part))])
    }
}

fn list(text: Option<String>) -> Vec<String> {
    text.iter().flat_map(|own| own.split(',')).map(crate::plan::unquoted).filter(|name| !name.is_empty()).collect()
}
