//! The commands that stand in for other programs.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;

use chrono::{Local, NaiveDate};
use towpath_compat::{datax, maxwell};
use towpath_core::{Context, Error, ErrorKind, Result};
use towpath_engine::{Engine, RunOptions, Watcher};
use towpath_ledger::{Status, TableReport};
use towpath_project::Project;

use crate::arguments::{Common, Datax};
use crate::progress::Progress;
use crate::{Exit, output};

const DAEMON_LOG: &str = "logs/MaxwellDaemon.out";

impl maxwell::Host for Progress {
    fn tell(&self, news: &str) {
        output::log(news);
    }

    fn is_stopping(&self) -> bool {
        Watcher::is_stopping(self)
    }
}

pub fn maxwell(flags: &[String]) -> Result<Exit> {
    if let Some(flags) = flags.strip_prefix(&["bootstrap".to_owned()]) {
        output::log(format_args!("the bootstrap has sent {} rows", maxwell::request_bootstrap(flags)?));
        return Ok(Exit::Done);
    }
    let config = maxwell::Config::from_arguments(flags)?;
    if config.is_daemon {
        let spawn = || {
            std::fs::create_dir_all("logs")?;
            let log = std::fs::OpenOptions::new().create(true).append(true).open(DAEMON_LOG)?;
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("maxwell").args(flags).arg("--daemon=false").process_group(0);
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()
        };
        output::log(format_args!(
            "running as process {}; its output is in {DAEMON_LOG}",
            spawn().context(|| "cannot start in the background")?.id()
        ));
        return Ok(Exit::Done);
    }
    let progress = Progress::new(None);
    progress.stop_on_signals()?;
    maxwell::run(&config, &progress).map(|()| Exit::Done)
}

/// Runs a project's only flow. A failure has been printed by the time that it is returned.
fn run(project: Project, date: Option<NaiveDate>, progress: &Progress, common: &Common) -> Result<TableReport> {
    let engine = Engine::new(project, common.memory);
    let options = RunOptions { force: date.is_some(), ..RunOptions::on(date.unwrap_or_else(|| engine.default_date())) };
    let mut outcome = engine.run(&options, progress)?;
    let kind = if outcome.is_misused { ErrorKind::Usage } else { ErrorKind::Failed };
    let done = outcome.flows.pop().filter(|flow| flow.status == Status::Done);
    done.and_then(|mut flow| flow.tables.pop()).ok_or_else(|| Error::new(kind, ""))
}

fn exit(ended: Result<()>) -> Result<Exit> {
    match ended {
        Err(error) if error.message.is_empty() => Ok(Exit::of(true, error.kind == ErrorKind::Usage)),
        ended => ended.map(|()| Exit::Done),
    }
}

pub fn datax(arguments: &Datax, common: &Common) -> Result<Exit> {
    let (started, progress) = (Local::now(), Progress::new(None));
    let job = datax::Job::open(&arguments.job, &[&arguments.jvm[..], &arguments.variables].concat().join(" "))?;
    if job.is_dry_run {
        let engine = Engine::new(job.project()?, common.memory);
        return engine
            .plan(&[], engine.default_date())?
            .pop()
            .and_then(|plan| plan.problem)
            .map_or(Ok(Exit::Done), |why| Err(Error::failed(why)));
    }
    exit(
        job.run(&mut |project, date| run(project, date, &progress, common)).and_then(|report| {
            output::print(datax::summary(started, Local::now(), progress.bytes.load(Relaxed), &report))
        }),
    )
}

pub fn sqoop(words: &[String], common: &Common) -> Result<Exit> {
    let progress = Progress::new(None);
    exit(towpath_compat::sqoop::run(words, &mut |project, date| run(project, date, &progress, common), &|news| {
        output::log(news)
    }))
}

pub fn import(files: &[PathBuf], variables: &[String]) -> Result<Exit> {
    output::print(towpath_compat::import(files, &variables.join(" "))?.trim_end()).map(|()| Exit::Done)
}
