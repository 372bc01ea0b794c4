mod compat;
mod copy;
mod demo;
mod errors;
mod exchange;
mod init;
mod plan;
mod profile;
mod run;
mod runs;
mod sql;
mod uninstall;
mod verify;

use std::path::PathBuf;

use towpath_core::{Error, Result};
use towpath_project::Project;

use crate::Exit;
use crate::arguments::{Arguments, Command, Common};

pub fn dispatch(Arguments { command, common }: Arguments) -> Result<Exit> {
    match command {
        Command::Demo { dir } => demo::demo(&dir),
        Command::Copy(arguments) => copy::copy(*arguments, &common),
        Command::Init { dir, from, layout } => init::init(&dir, from.as_deref(), layout),
        Command::Check(flows) => plan::check(&flows, &common),
        Command::Plan(flows) => plan::plan(&flows, &common),
        Command::Run(arguments) => run::run(&arguments, &common),
        Command::Sql { query, format, date, no_navigation } => sql::sql(&query, format, date, !no_navigation, &common),
        Command::Profile(arguments) => profile::profile(arguments, &common),
        Command::Errors(arguments) => errors::errors(&arguments, &common),
        Command::Replay(arguments) => errors::replay(&arguments, &common),
        Command::Match(arguments) => errors::matches(&arguments, &common),
        Command::Mondrian => plan::mondrian(&common),
        Command::Uninstall { flows, id, all } => uninstall::uninstall(&flows, id.as_deref(), all, &common),
        Command::Verify { flows, repair: true } => verify::repair(&flows, &common),
        Command::Verify { flows, .. } => verify::verify(&common.engine()?, &flows, common.json),
        Command::Key { file } => exchange::key(&file),
        Command::Exchange => exchange::exchange(&common),
        Command::Routes { pattern } => exchange::routes(pattern.as_deref(), &common),
        Command::Peers => exchange::peers(&common),
        Command::Maxwell { flags } => compat::maxwell(&flags),
        Command::Datax(arguments) => compat::datax(&arguments, &common),
        Command::Sqoop { words } => compat::sqoop(&words, &common),
        Command::Import { files, variables } => compat::import(&files, &variables),
        Command::Runs { run, limit } => runs::runs(run, limit, &common),
    }
}

impl Common {
    fn find_project(&self) -> Option<PathBuf> {
        self.project.clone().or_else(Project::find)
    }

    fn project_folder(&self) -> Result<PathBuf> {
        let missing = || Error::usage(format!("there is no {} here or above", towpath_project::FILE));
        self.find_project()
            .ok_or_else(|| missing().hint("start a project with `towpath init`, or name one with --project"))
    }

    fn engine(&self) -> Result<towpath_engine::Engine> {
        Ok(towpath_engine::Engine::new(Project::load(&self.project_folder()?)?, self.memory))
    }
}
