//! The command line. It runs with the user's rights, and leaves all that needs more to the collector.

mod arguments;
mod client;
mod cluster;
mod convert;
mod counters;
mod doctor;
mod launch;
mod list;
mod mess;
mod run;
mod session;
mod setup;
mod status;
mod top;
mod unprivileged;
mod user;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use arguments::{Arguments, Command};
use clap::CommandFactory;
use client::Collector;

use crate::collector;
use crate::progress::say;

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
        Some(Command::Convert(arguments)) => done(convert::convert(&arguments)),
        Some(Command::List(arguments)) => done(list::list(arguments)),
        Some(Command::Status(arguments)) => done(status::status(&arguments.choice, options.into())),
        Some(Command::Top(arguments)) => done(top::top(&arguments, options.into())),
        Some(Command::Completions { shell }) => {
            let mut text = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_PKG_NAME"), &mut text);
            done(print(&String::from_utf8_lossy(&text)))
        }
        Some(Command::Manual) => {
            done(clap_mangen::Man::new(Arguments::command()).render(&mut io::stdout()).map_err(Into::into))
        }
        Some(Command::Mess(arguments)) => done(mess::mess(&arguments)),
        Some(Command::Doctor) => doctor::doctor(options.into()),
        Some(Command::Collect) => done(collector::serve()),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("error: {error:#}"));
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

/// Prints a subcommand's result. A reader that has left, like `head`, is no failure.
fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
