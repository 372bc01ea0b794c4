//! Arguments and printing.

mod arguments;
mod commands;
mod output;
mod progress;

use std::process::ExitCode;

use clap::Parser;
use towpath_core::{ErrorKind, hide_passwords};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How a command ended, as its exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// The run failed, or the data differs.
    Failed = 1,
    /// The call or the project is wrong.
    Misused = 2,
}

impl Exit {
    pub fn of(has_failed: bool, is_misused: bool) -> Self {
        match (has_failed, is_misused) {
            (false, _) => Self::Done,
            (true, false) => Self::Failed,
            (true, true) => Self::Misused,
        }
    }
}

fn main() -> ExitCode {
    // A thread that dies must not look like a source that has ended. Stopping dead is always safe.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(Exit::Failed as i32);
    }));
    // A flow keeps a lock file open for each of its tables.
    let _ = rlimit::increase_nofile_limit(1 << 16);

    let exit = match arguments::Arguments::try_parse() {
        Ok(arguments) => commands::dispatch(arguments).unwrap_or_else(|error| {
            output::log(format_args!("error: {error}"));
            Exit::of(true, error.kind == ErrorKind::Usage)
        }),
        // The message may quote a URL.
        Err(error) if error.use_stderr() => {
            output::log(hide_passwords(error.to_string().trim_end()));
            Exit::Misused
        }
        Err(help) => help.exit(),
    };
    ExitCode::from(exit as u8)
}
