//! The settings of Maxwell, Canal, DataX, Sqoop and Flume. Each setting is either taken or refused by its name.

mod canal;
pub mod datax;
mod flume;
mod folder;
mod hadoop;
mod jdbc;
mod kafka;
mod landing;
pub mod maxwell;
mod plan;
mod selection;
mod settings;
pub mod sqoop;

use std::path::{Path, PathBuf};

use towpath_core::{Error, Result};
use towpath_ledger::TableReport;
use towpath_project::Project;

use plan::Purpose;
use settings::Settings;

/// Runs a project's only flow for a business date, and gives its table's report.
pub type Runner<'a> = &'a mut dyn FnMut(Project, Option<chrono::NaiveDate>) -> Result<TableReport>;

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The text of a project that does what a DataX job does, or the properties of Maxwell, Canal or Flume.
pub fn import(paths: &[PathBuf], variables: &str) -> Result<String> {
    let first = paths.first().ok_or_else(|| Error::usage("name a file"))?;
    let name =
        first.file_stem().unwrap_or_default().to_string_lossy().replace(|letter: char| !letter.is_alphanumeric(), "_");
    let is_job = first.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
        || read(first).is_ok_and(|text| text.trim_start().starts_with('{'));
    let plan = match is_job {
        true if paths.len() > 1 => return Err(Error::usage("import one DataX job at a time")),
        true => datax::Job::read(first, variables, Purpose::Import)?.plan,
        false => {
            let mut settings = Settings::default();
            paths.iter().try_for_each(|path| settings.read(path))?;
            match () {
                () if settings.has(|key| key.starts_with("canal.")) => canal::translate(settings),
                () if settings.has(|key| key.ends_with(".sinks") || key.ends_with(".channels")) => {
                    flume::translate(settings)
                }
                () if settings.has(|key| ["host", "user", "producer"].contains(&key)) => maxwell::translate(settings),
                () => Err(Error::usage("it is no DataX job, nor the properties of Maxwell, Canal or Flume")),
            }
            .map_err(|error| error.about(first.display()))?
        }
    };
    plan.text(&name)
}
