//! The command line. It runs with the user's rights, and leaves all that needs more to the collector.

mod arguments;
mod client;
mod doctor;
mod launch;
mod list;
mod run;
mod status;
mod user;
mod watch;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use arguments::{Arguments, Backends, Command};
use client::Collector;

use crate::progress::say;
use crate::recording::Recording;
use crate::{backends, collector};

/// Marks an error as a mistake in what the user wrote, which has an exit status of its own.
#[derive(Debug)]
struct Usage(anyhow::Error);

impl std::fmt::Display for Usage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Usage {}

pub fn main() -> ExitCode {
    let Arguments { command, run, options } = Arguments::read();
    let done = |result: Result<()>| result.map(|()| ExitCode::SUCCESS);
    let outcome = match command {
        None => run::run(run, options.into()),
        Some(Command::Convert { folders, backends }) => done(convert(&folders, &backends)),
        Some(Command::List(arguments)) => done(list::list(arguments)),
        Some(Command::Status { pid }) => done(status::status(&pid, options.into())),
        Some(Command::Doctor) => doctor::doctor(options.into()),
        Some(Command::Collect) => done(collector::serve()),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("error: {error:#}"));
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

fn convert(folders: &[PathBuf], chosen: &Backends) -> Result<()> {
    user::become_caller()?;
    // A limit on file size is then an error like a full disk.
    collector::ignore(libc::SIGXFSZ)?;
    folders.iter().try_for_each(|folder| backends::write_all(&Recording::open_all(folder)?, folder, &chosen.get()))
}

/// Prints a subcommand's result. A reader that has left, like `head`, is no failure.
fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
